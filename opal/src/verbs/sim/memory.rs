//! The simulated adapter's access to the process's memory.
//!
//! It works by address and pins nothing: it notices a registered range that is no longer mapped,
//! but not one that was mapped again.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

/// Memory that the user of the verbs has handed to the adapter.
#[derive(Clone, Copy)]
pub(super) struct Span {
    address: u64,
    len: usize,
}

impl Span {
    /// # Safety
    /// While it is mapped and the span is in use, the adapter may read the range, and write it
    /// if it was registered for writing.
    pub unsafe fn new(address: u64, len: usize) -> Self {
        Self { address, len }
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// The `len` bytes at `address`, if they lie within this span.
    pub fn part(self, address: u64, len: usize) -> Option<Self> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        (offset.checked_add(len)? <= self.len).then_some(Self { address, len })
    }

    /// What follows its first `len` bytes.
    pub fn after(self, len: usize) -> Self {
        let len = len.min(self.len);
        Self { address: self.address + len as u64, len: self.len - len }
    }

    /// The first and last page numbers.
    fn page_range(self) -> (u64, u64) {
        let last = self.address.saturating_add(self.len.max(1) as u64 - 1);
        (self.address / page(), last / page())
    }

    /// The bytes that pinning it counts against the locked-memory limit.
    pub fn pinned(self) -> u64 {
        let (first, last) = self.page_range();
        (last - first + 1).saturating_mul(page())
    }

    pub fn is_mapped(self) -> bool {
        let start = (self.page_range().0 * page()) as *mut libc::c_void;
        // SAFETY: an asynchronous msync changes nothing, and fails where nothing is mapped.
        unsafe { libc::msync(start, self.pinned() as usize, libc::MS_ASYNC) == 0 }
    }

    /// Whether pinning it for writing would succeed. Kernels before 5.14 cannot tell.
    pub fn is_writable(self) -> bool {
        let start = (self.page_range().0 * page()) as *mut libc::c_void;
        // SAFETY: this faults pages in, as pinning does, and leaves their contents alone. With
        // no length it only says whether the kernel knows the advice.
        let populate = |len| unsafe { libc::madvise(start, len, libc::MADV_POPULATE_WRITE) == 0 };
        !populate(0) || populate(self.pinned() as usize)
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        if self.len > 0 {
            // SAFETY: the contract of `new`.
            bytes
                .extend(unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) });
        }
    }

    /// Writes as many of `bytes` as fit, and returns the rest. The last word lands last and in
    /// one piece, so another thread may poll it.
    pub fn write(self, bytes: &[u8]) -> &[u8] {
        let (bytes, rest) = bytes.split_at(bytes.len().min(self.len));
        let to = self.address as *mut u8;
        let end = self.address + bytes.len() as u64;
        let word = [8, 4, 2, 1]
            .into_iter()
            .find(|&size| size <= bytes.len() && end.is_multiple_of(size as u64));
        if let Some(size) = word {
            let (body, last) = bytes.split_at(bytes.len() - size);
            let from = last.as_ptr();
            // SAFETY: the contract of `new`; `last` holds `size` bytes, and its place is aligned.
            unsafe {
                ptr::copy_nonoverlapping(body.as_ptr(), to, body.len());
                fence(Ordering::Release);
                let to = to.add(body.len());
                match size {
                    8 => ptr::write_volatile(to.cast(), from.cast::<u64>().read_unaligned()),
                    4 => ptr::write_volatile(to.cast(), from.cast::<u32>().read_unaligned()),
                    2 => ptr::write_volatile(to.cast(), from.cast::<u16>().read_unaligned()),
                    _ => ptr::write_volatile(to, *from),
                }
            }
        }
        rest
    }
}

fn page() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
