//! MPI's rules for a datatype's bounds, with overflow checked. It does not know the layout.

use super::Error;

/// The displacements from `low` up to `high`.
#[derive(Clone, Copy, Debug)]
struct Span {
    low: isize,
    high: isize,
}

impl Span {
    /// What the span covers when it is moved by every amount from `least` to `most`.
    fn swept(self, least: isize, most: isize) -> Result<Span, Error> {
        let low = self.low.checked_add(least).ok_or(Error::Overflow)?;
        let high = self.high.checked_add(most).ok_or(Error::Overflow)?;
        Ok(Span { low, high })
    }

    fn join(a: Option<Span>, b: Option<Span>) -> Option<Span> {
        match (a, b) {
            (Some(a), Some(b)) => Some(Span { low: a.low.min(b.low), high: a.high.max(b.high) }),
            _ => a.or(b),
        }
    }
}

/// The default is the bounds of an empty type map.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounds {
    data: Option<Span>,
    /// Data, padding and markers: the bounds on any side that has no marker.
    natural: Option<Span>,
    /// Markers, which outrank data in every type derived from this one.
    lower_marker: Option<isize>,
    upper_marker: Option<isize>,
    align: usize,
}

impl Bounds {
    pub fn scalar(size: usize, align: usize) -> Bounds {
        let span = Some(Span { low: 0, high: size as isize });
        Bounds { data: span, natural: span, align, ..Bounds::default() }
    }

    pub fn lower_marker() -> Bounds {
        Bounds { lower_marker: Some(0), data: None, ..Bounds::scalar(0, 0) }
    }

    pub fn upper_marker() -> Bounds {
        Bounds { upper_marker: Some(0), data: None, ..Bounds::scalar(0, 0) }
    }

    pub fn lb(&self) -> isize {
        self.lower_marker.unwrap_or(self.natural.map_or(0, |span| span.low))
    }

    fn ub(&self) -> isize {
        self.upper_marker.unwrap_or(self.natural.map_or(0, |span| span.high))
    }

    /// Fails if the extent or the true extent overflows.
    pub fn extent(&self) -> Result<isize, Error> {
        if let Some(data) = self.data {
            data.high.checked_sub(data.low).ok_or(Error::Overflow)?;
        }
        self.ub().checked_sub(self.lb()).ok_or(Error::Overflow)
    }

    pub fn true_lb(&self) -> isize {
        self.data.map_or(0, |span| span.low)
    }

    pub fn true_extent(&self) -> isize {
        self.data.map_or(0, |span| span.high - span.low)
    }

    /// The bounds of `count` copies, the first at `first` and the others `stride` apart.
    pub fn repeated(&self, first: isize, count: usize, stride: isize) -> Result<Bounds, Error> {
        if count == 0 {
            return Ok(Bounds::default());
        }
        let last = first as i128 + (count - 1) as i128 * stride as i128;
        let last = isize::try_from(last).map_err(|_| Error::Overflow)?;
        let (least, most) = (first.min(last), first.max(last));
        let moved = |marker: isize, by| marker.checked_add(by).ok_or(Error::Overflow);
        Ok(Bounds {
            data: self.data.map(|span| span.swept(least, most)).transpose()?,
            natural: self.natural.map(|span| span.swept(least, most)).transpose()?,
            lower_marker: self.lower_marker.map(|marker| moved(marker, least)).transpose()?,
            upper_marker: self.upper_marker.map(|marker| moved(marker, most)).transpose()?,
            align: self.align,
        })
    }

    pub fn join(&self, other: &Bounds) -> Bounds {
        Bounds {
            data: Span::join(self.data, other.data),
            natural: Span::join(self.natural, other.natural),
            lower_marker: self.lower_marker.into_iter().chain(other.lower_marker).min(),
            upper_marker: self.upper_marker.max(other.upper_marker),
            align: self.align.max(other.align),
        }
    }

    /// Rounds the extent up to the strictest member's alignment, as C does for a struct.
    pub fn padded(mut self) -> Result<Bounds, Error> {
        let align = self.align.max(1) as isize;
        let padding = (align - self.extent()?.rem_euclid(align)) % align;
        if let (Some(natural), None) = (self.natural, self.upper_marker) {
            self.natural = Some(natural.swept(0, padding)?);
        }
        Ok(self)
    }

    pub fn resized(&self, lb: isize, extent: isize) -> Result<Bounds, Error> {
        let ub = lb.checked_add(extent).ok_or(Error::Overflow)?;
        Ok(Bounds { lower_marker: Some(lb), upper_marker: Some(ub), ..*self })
    }
}
