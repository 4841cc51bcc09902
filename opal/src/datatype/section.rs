//! Applies a datatype to an array that is not contiguous, such as a section of a Fortran array.
//!
//! The datatype's displacements then count in the array's packed form, as if the array had first
//! been copied to contiguous memory. Nothing is copied: the two layouts are composed into one.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::construct::assemble;
use super::layout::{Layout, Sequence};
use super::{Datatype, Error};

impl Datatype {
    /// The datatype of `count` elements that start `offset` bytes into the packed form of `array`.
    /// Its displacements count from the same address as those of `array`, whose bounds it has.
    ///
    /// ```
    /// use opal::datatype::{Datatype, Primitive};
    ///
    /// // The second and third number in a column of a 4 x 3 matrix stored by rows.
    /// let number = Datatype::of(Primitive::F64);
    /// let middle = number.within(&Datatype::vector(4, 1, 3, number)?, 8, 2)?;
    /// let mut blocks = Vec::new();
    /// middle.for_each_block(0, middle.size(), |at, len| blocks.push((at, len)));
    /// assert_eq!(blocks, [(24, 8), (48, 8)]);
    /// # Ok::<(), opal::datatype::Error>(())
    /// ```
    pub fn within(&self, array: &Datatype, offset: isize, count: usize) -> Result<Datatype, Error> {
        let all = Datatype::contiguous(count, self)?;
        let start = offset as i128 + all.true_lb() as i128;
        let (end, room) = (start + all.true_extent() as i128, array.size());
        if all.size() > 0 && (start < 0 || end > room as i128) {
            return Err(Error::Invalid(format!(
                "the count and datatype reach from byte {start} to byte {end}, \
                 but the section has {room} bytes"
            )));
        }
        all.first_bytes_within(array, offset, all.size())
    }

    /// The datatype of up to `count` elements at the start of the packed form of `array`. Unlike
    /// [`within`](Self::within), it ends before the first byte that would lie outside. That suits a
    /// receive, whose count is only a limit.
    ///
    /// ```
    /// use opal::datatype::{Datatype, Primitive};
    ///
    /// let number = Datatype::of(Primitive::F64);
    /// assert_eq!(number.up_to_end_of(&Datatype::vector(4, 1, 3, number)?, 100)?.size(), 32);
    /// # Ok::<(), opal::datatype::Error>(())
    /// ```
    pub fn up_to_end_of(&self, array: &Datatype, count: usize) -> Result<Datatype, Error> {
        let room = array.size();
        let all = Datatype::contiguous(count, self)?;
        let (mut bytes, mut is_inside) = (0, true);
        all.for_each_block(0, all.size().min(room), |at, len| {
            if is_inside {
                let left = usize::try_from(at).map_or(0, |at| room.saturating_sub(at));
                bytes += len.min(left);
                is_inside = len <= left;
            }
        });
        all.first_bytes_within(array, 0, bytes)
    }

    /// Places the first `bytes` of one element, all of which must lie in `array`.
    fn first_bytes_within(
        &self,
        array: &Datatype,
        offset: isize,
        bytes: usize,
    ) -> Result<Datatype, Error> {
        let layout = if self.is_dense() && bytes == array.size() {
            Layout::clone(&array.0.layout)
        } else {
            let mut parts = Sequence::default();
            self.for_each_block(0, bytes, |at, len| {
                let _ = array.runs::<()>(offset.wrapping_add(at) as usize, len, |run| {
                    let block = Arc::new(Layout::block(run.offset, run.len));
                    parts.push(Layout::repeat(&block, run.count, run.stride));
                    ControlFlow::Continue(())
                });
            });
            parts.finish()
        };
        assemble(array.0.bounds, layout, self.0.signature.clone(), array.0.depth + 2)
    }
}
