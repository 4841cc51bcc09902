//! Puts and gets of evenly spaced elements.

use ompi::core::CoreGuard;
use ompi::osc::{self, Location};
use ompi::rma::OpId;
use opal::buffer::Buffer;

use super::Completion::Blocking;
use super::rma::transfer;
use crate::engine::misuse::check_local;
use crate::engine::segment::{Remote, Route};
use crate::engine::{Checked, Misuse, Pe};

/// The most elements that are in flight on the network at a time.
const WINDOW: usize = 1024;

/// The layout of the elements on one side of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Layout {
    /// The bytes from one element to the next.
    step: isize,
    /// The bytes from the lowest element to the first, which differ if the stride is negative.
    first: usize,
    /// The bytes from the lowest element to the end of the highest.
    len: usize,
}

impl Layout {
    /// `count` is at least 1.
    fn new(argument: &'static str, stride: isize, width: usize, count: usize) -> Checked<Self> {
        let layout = || {
            let step = stride.checked_mul(width.try_into().ok()?)?;
            let reach = step.checked_mul((count - 1).try_into().ok()?)?.unsigned_abs();
            let len = reach.checked_add(width)?;
            Some(Self { step, first: if step < 0 { reach } else { 0 }, len })
        };
        layout().ok_or_else(|| {
            let problem = format_args!("is {stride}, so {count} elements do not fit in memory");
            Misuse::new(argument, problem)
        })
    }

    /// The bytes from the first element to element `index`.
    #[inline(always)]
    fn to(self, index: usize) -> isize {
        self.step * index as isize
    }
}

/// # Safety
/// Each side must have `count` elements of `width` bytes, from the first at its pointer.
unsafe fn copy(from: (*const u8, Layout), to: (*mut u8, Layout), width: usize, count: usize) {
    #[inline(always)]
    unsafe fn each<const N: usize>(from: (*const u8, Layout), to: (*mut u8, Layout), count: usize) {
        for index in 0..count {
            // SAFETY: the caller's promise.
            unsafe {
                std::ptr::copy(from.0.offset(from.1.to(index)), to.0.offset(to.1.to(index)), N);
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            1 => each::<1>(from, to, count),
            2 => each::<2>(from, to, count),
            4 => each::<4>(from, to, count),
            8 => each::<8>(from, to, count),
            16 => each::<16>(from, to, count),
            _ => (0..count).for_each(|index| {
                transfer(from.0.offset(from.1.to(index)), to.0.offset(to.1.to(index)), width);
            }),
        }
    }
}

impl Pe {
    /// Copies `count` elements of `width` bytes to `pe`. The strides count elements.
    ///
    /// # Safety
    /// As for [`Pe::put`], for every element.
    #[expect(clippy::too_many_arguments, reason = "they are the specification's")]
    pub unsafe fn put_strided(
        &self,
        dest: *mut u8,
        source: *const u8,
        dst_stride: isize,
        src_stride: isize,
        width: usize,
        count: usize,
        pe: i32,
    ) -> Checked<()> {
        if count == 0 || (dst_stride, src_stride) == (1, 1) {
            // SAFETY: the caller's promise.
            return unsafe { self.put(dest, source, width.saturating_mul(count), pe, Blocking) };
        }
        let to = Layout::new("dst", dst_stride, width, count)?;
        let from = Layout::new("sst", src_stride, width, count)?;
        let route = self.route("dest", dest.wrapping_sub(to.first), to.len, pe)?;
        check_local("source", source)?;
        // SAFETY: the caller's promise, and the route leads to all the elements.
        unsafe {
            match route {
                Route::Mapped(there) => {
                    copy((source, from), (there.add(to.first), to), width, count)
                }
                Route::Network(remote) => self.transfer_each(
                    (remote, to),
                    (source.cast_mut(), from),
                    width,
                    count,
                    osc::put,
                ),
            }
        }
        Ok(())
    }

    /// Copies `count` elements of `width` bytes from `pe`. The strides count elements.
    ///
    /// # Safety
    /// As for [`Pe::get`], for every element.
    #[expect(clippy::too_many_arguments, reason = "they are the specification's")]
    pub unsafe fn get_strided(
        &self,
        dest: *mut u8,
        source: *const u8,
        dst_stride: isize,
        src_stride: isize,
        width: usize,
        count: usize,
        pe: i32,
    ) -> Checked<()> {
        if count == 0 || (dst_stride, src_stride) == (1, 1) {
            // SAFETY: the caller's promise.
            return unsafe { self.get(dest, source, width.saturating_mul(count), pe, Blocking) };
        }
        let to = Layout::new("dst", dst_stride, width, count)?;
        let from = Layout::new("sst", src_stride, width, count)?;
        let route = self.route_to_read("source", source.wrapping_sub(from.first), from.len, pe)?;
        check_local("dest", dest)?;
        // SAFETY: the caller's promise, and the route leads to all the elements.
        unsafe {
            match route {
                Route::Mapped(there) => {
                    copy((there.add(from.first), from), (dest, to), width, count)
                }
                Route::Network(remote) => {
                    self.transfer_each((remote, from), (dest, to), width, count, osc::get)
                }
            }
        }
        Ok(())
    }

    /// Starts `operation` for each element, and waits until all are complete.
    ///
    /// # Safety
    /// The local elements must be valid for the operation.
    unsafe fn transfer_each(
        &self,
        (remote, there): (Remote<'_>, Layout),
        (local, here): (*mut u8, Layout),
        width: usize,
        count: usize,
        operation: impl Fn(&mut CoreGuard<'static>, Location, Buffer) -> OpId,
    ) {
        let mut core = self.network(remote);
        let mut op_ids = Vec::with_capacity(count.min(WINDOW));
        for index in 0..count {
            let place = remote.place(there.first.wrapping_add_signed(there.to(index)));
            // SAFETY: the caller's promise, and the ID is complete before we return.
            let element = unsafe { Buffer::bytes(local.offset(here.to(index)), width) };
            op_ids.push(operation(&mut core, place, element));
            if op_ids.len() == WINDOW || index + 1 == count {
                self.or_end_job(osc::complete_all(&mut core, &op_ids));
                op_ids.clear();
            }
        }
        self.or_end_job(osc::ensure_delivery(&mut core, remote.place(0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_covers_exactly_its_elements() {
        assert_eq!(Layout::new("dst", 3, 4, 5), Ok(Layout { step: 12, first: 0, len: 52 }));
        assert_eq!(Layout::new("dst", -3, 4, 5), Ok(Layout { step: -12, first: 48, len: 52 }));
        assert_eq!(Layout::new("dst", 0, 8, 5), Ok(Layout { step: 0, first: 0, len: 8 }));
        assert_eq!(Layout::new("sst", isize::MAX / 8, 8, 3).unwrap_err().argument, "sst");
    }
}
