//! Cartesian grids, numbered in row-major order: the last axis varies fastest.

use crate::{Error, ErrorClass, Result};

/// One dimension of a Cartesian grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of ranks along the axis.
    pub len: usize,
    /// Whether the two ends of the axis are neighbours.
    pub periodic: bool,
}

impl Axis {
    /// Wraps a coordinate on a periodic axis. Returns `None` if it lies past the end of another.
    fn place(self, coord: i64) -> Option<usize> {
        let len = self.len as i64;
        (self.periodic || (0..len).contains(&coord)).then(|| coord.rem_euclid(len) as usize)
    }
}

/// A grid of ranks. With no axes it holds one rank.
///
/// ```
/// use ompi::{Axis, Cartesian};
///
/// let grid = Cartesian::new(vec![Axis { len: 2, periodic: false }, Axis { len: 3, periodic: true }])?;
/// assert_eq!(grid.coords(5)?, [1, 2]);
/// assert_eq!(grid.shift(5, 1, 1)?, (Some(4), Some(3)));
/// # Ok::<(), ompi::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    axes: Vec<Axis>,
    size: u32,
}

impl Cartesian {
    /// Makes a grid with these axes.
    pub fn new(axes: Vec<Axis>) -> Result<Self> {
        if let Some(at) = axes.iter().position(|axis| axis.len == 0) {
            return Err(Error::new(ErrorClass::Dims, format_args!("dimension {at} has no ranks")));
        }
        let grow = |size: u32, axis: &Axis| size.checked_mul(axis.len.try_into().ok()?);
        let size = axes.iter().try_fold(1, grow).ok_or_else(|| {
            Error::new(ErrorClass::Arg, "the grid has more ranks than any communicator")
        })?;
        Ok(Self { axes, size })
    }

    /// The axes, starting with the one whose coordinate varies most slowly.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The coordinates of a rank.
    pub fn coords(&self, rank: u32) -> Result<Vec<usize>> {
        if rank >= self.size {
            let why = format_args!("rank {rank} is outside a grid of {}", self.size);
            return Err(Error::new(ErrorClass::Rank, why));
        }
        let mut coords = vec![0; self.axes.len()];
        let mut rest = rank as usize;
        for (coord, axis) in coords.iter_mut().zip(&self.axes).rev() {
            *coord = rest % axis.len;
            rest /= axis.len;
        }
        Ok(coords)
    }

    /// The rank at these coordinates, which wrap around on periodic axes.
    pub fn rank(&self, coords: &[i64]) -> Result<u32> {
        self.check_one_per_axis(coords.len())?;
        let mut rank = 0;
        for (at, (&coord, axis)) in coords.iter().zip(&self.axes).enumerate() {
            let place = axis.place(coord).ok_or_else(|| {
                let extent = format_args!("which has {} ranks and is not periodic", axis.len);
                let why = format_args!("coordinate {coord} is outside dimension {at}, {extent}");
                Error::new(ErrorClass::Arg, why)
            })?;
            rank = rank * axis.len + place;
        }
        Ok(rank as u32)
    }

    /// The ranks `distance` steps behind and ahead of `rank` along an axis, or `None` past an end.
    pub fn shift(
        &self,
        rank: u32,
        axis: usize,
        distance: i32,
    ) -> Result<(Option<u32>, Option<u32>)> {
        let Some(along) = self.axes.get(axis) else {
            let count = self.axes.len();
            let why = format_args!("direction {axis} is outside a grid of {count} dimensions");
            return Err(Error::new(ErrorClass::Arg, why));
        };
        let here = self.coords(rank)?[axis];
        let stride: usize = self.axes[axis + 1..].iter().map(|axis| axis.len).product();
        let step = |distance: i64| {
            let there = along.place(here as i64 + distance)?;
            Some((rank as usize - here * stride + there * stride) as u32)
        };
        Ok((step(-i64::from(distance)), step(distance.into())))
    }

    /// The slice through `rank` along the kept axes: its shape, and its members' ranks in this grid.
    pub fn slice(&self, rank: u32, keep: &[bool]) -> Result<(Self, Vec<u32>)> {
        self.check_one_per_axis(keep.len())?;
        let mut ranks = vec![0];
        let mut axes = Vec::new();
        for ((&axis, &kept), here) in self.axes.iter().zip(keep).zip(self.coords(rank)?) {
            let (len, here) = (axis.len as u32, here as u32);
            let coords = if kept { 0..len } else { here..here + 1 };
            ranks = ranks
                .iter()
                .flat_map(|outer| coords.clone().map(move |at| outer * len + at))
                .collect();
            axes.extend(kept.then_some(axis));
        }
        Ok((Self::new(axes)?, ranks))
    }

    fn check_one_per_axis(&self, given: usize) -> Result<()> {
        let count = self.axes.len();
        if given != count {
            let why = format_args!("{given} values were given for a grid of {count} dimensions");
            return Err(Error::new(ErrorClass::Dims, why));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(coords: &[usize]) -> Vec<i64> {
        coords.iter().map(|&coord| coord as i64).collect()
    }

    #[test]
    fn ranks_are_row_major() {
        let axes = vec![Axis { len: 2, periodic: false }, Axis { len: 3, periodic: true }];
        let grid = Cartesian::new(axes).unwrap();
        assert_eq!(grid.coords(5).unwrap(), [1, 2]);
        assert_eq!(grid.rank(&[1, -3]), Ok(3));
        assert_eq!(grid.rank(&[2, 0]).unwrap_err().class(), ErrorClass::Arg);
        assert_eq!(grid.rank(&[0]).unwrap_err().class(), ErrorClass::Dims);
        assert_eq!(grid.coords(6).unwrap_err().class(), ErrorClass::Rank);
        assert_eq!(grid.shift(0, 2, 1).unwrap_err().class(), ErrorClass::Arg);
    }

    #[test]
    fn impossible_grids_are_refused() {
        let grid =
            |len| Cartesian::new(vec![Axis { len, periodic: false }; 3]).unwrap_err().class();
        assert_eq!(grid(0), ErrorClass::Dims);
        assert_eq!(grid(1 << 11), ErrorClass::Arg);
    }

    #[test]
    fn shifts_and_slices_agree_with_coordinates() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let axes =
                (0..rng.usize(..5)).map(|_| Axis { len: rng.usize(1..5), periodic: rng.bool() });
            let grid = Cartesian::new(axes.collect()).unwrap();
            let rank = rng.u32(..grid.size());
            let here = grid.coords(rank).unwrap();
            assert_eq!(grid.rank(&signed(&here)), Ok(rank));

            for axis in 0..here.len() {
                let distance = rng.i32(-6..7);
                let moved = |by: i32| {
                    let mut coords = signed(&here);
                    coords[axis] += i64::from(by);
                    grid.rank(&coords).ok()
                };
                assert_eq!(
                    grid.shift(rank, axis, distance),
                    Ok((moved(-distance), moved(distance)))
                );
            }

            let keep: Vec<_> = here.iter().map(|_| rng.bool()).collect();
            let in_slice = |&other: &u32| {
                let there = grid.coords(other).unwrap();
                (0..here.len()).all(|axis| keep[axis] || here[axis] == there[axis])
            };
            let (shape, ranks) = grid.slice(rank, &keep).unwrap();
            assert_eq!(ranks, (0..grid.size()).filter(in_slice).collect::<Vec<_>>());
            assert_eq!(shape.size() as usize, ranks.len());
        }
    }
}
