//! Owners of mapped pages, also of those whose address matters: aligned beyond a page, or moved
//! into the place of other memory.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::{self, null_mut};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use nix::errno::Errno;

use super::registry::{Entry, Resource};

/// Pages that are unmapped when this is dropped. No method allocates or takes a lock.
#[derive(Debug)]
pub struct Pages(Range<usize>);

impl Pages {
    fn map(len: usize, access: c_int, flags: c_int, fd: c_int) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        match unsafe { libc::mmap(null_mut(), len, access, flags, fd, 0) } {
            MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start.expose_provenance()..start.addr() + len)),
        }
    }

    /// The first `len` bytes of `file`, shared with all who map it.
    pub fn shared(file: &File, len: usize) -> io::Result<Self> {
        Self::map(len, libc::PROT_READ | libc::PROT_WRITE, MAP_SHARED, file.as_raw_fd())
    }

    /// Private zeros, which take memory only once they are touched.
    pub fn private(len: usize) -> io::Result<Self> {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        Self::map(len, libc::PROT_READ | libc::PROT_WRITE, flags, -1)
    }

    /// Address space that cannot be read or written, and has no memory behind it.
    pub fn reserve(len: usize) -> io::Result<Self> {
        Self::map(len, libc::PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)
    }

    /// Gives the kernel the advice `MADV_DONTDUMP` or `MADV_DONTFORK` about these pages.
    pub(crate) fn advise(&self, advice: c_int) -> nix::Result<()> {
        assert!(matches!(advice, libc::MADV_DONTDUMP | libc::MADV_DONTFORK));
        // SAFETY: the range is ours, and neither advice changes what this process sees there.
        Errno::result(unsafe { libc::madvise(self.start().cast(), self.0.len(), advice) }).map(drop)
    }

    /// The addresses of the pages.
    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.start)
    }

    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Moves the pages to `address` in one step, where they stay. A failure changes nothing there.
    ///
    /// # Safety
    /// Whatever uses the memory at that address must be right with these pages in its place.
    pub unsafe fn replace(self, address: usize) -> io::Result<()> {
        let (len, flags) = (self.0.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        let to: *mut c_void = ptr::with_exposed_provenance_mut(address);
        // SAFETY: the pages are ours, and the caller vouches for the target.
        if unsafe { libc::mremap(self.start().cast(), len, len, flags, to) } == MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever keeps a pointer into it keeps the `Pages` too.
        unsafe { libc::munmap(self.start().cast(), self.0.len()) };
    }
}

/// Lists a mapping in the registry until it is dropped.
#[derive(Debug)]
pub struct Listed {
    _entry: Entry,
}

impl Listed {
    /// Lists `range`.
    pub fn new(range: &Range<usize>) -> Self {
        Self { _entry: Entry::new(Resource::Mapping { address: range.start, len: range.len() }) }
    }
}

/// A shared mapping that starts at a multiple of a power of two. Core dumps leave it out.
#[derive(Debug)]
pub struct Aligned {
    _listed: Listed,
    pages: Pages,
}

impl Aligned {
    /// Maps the first `len` bytes of `file`. Both `len` and `align` are multiples of the page size.
    pub fn new(file: &File, len: usize, align: usize) -> io::Result<Self> {
        let room = len.checked_add(align).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut pages = Pages::reserve(room)?;
        let start = pages.0.start.next_multiple_of(align);
        let reserved = std::mem::replace(&mut pages.0, start..start + len);
        drop([Pages(reserved.start..start), Pages(start + len..reserved.end)]);

        let (at, access) = (pages.start().cast(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: only our own reservation is replaced.
        if unsafe { libc::mmap(at, len, access, MAP_SHARED | MAP_FIXED, file.as_raw_fd(), 0) } != at
        {
            return Err(io::Error::last_os_error());
        }
        let _ = pages.advise(libc::MADV_DONTDUMP);
        Ok(Self { _listed: Listed::new(&pages.0), pages })
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.pages.start()
    }
}

/// The parts of `range` that were ever touched in a memory file. All else there is zero.
/// It neither allocates nor takes a lock.
pub fn touched(file: &File, mut range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let seek = |from: usize, whence| {
        // SAFETY: the call takes no pointer.
        let found = unsafe { libc::lseek(file.as_raw_fd(), from as libc::off_t, whence) };
        usize::try_from(found).map_err(|_| io::Error::last_os_error())
    };
    std::iter::from_fn(move || {
        let start = match seek(range.start, libc::SEEK_DATA) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => return None,
            found => Some(found.unwrap_or(range.start)).filter(|&start| start < range.end)?,
        };
        let hole = seek(start, libc::SEEK_HOLE).ok().filter(|&hole| hole > start);
        range.start = hole.unwrap_or(range.end).min(range.end);
        Some(start..range.start)
    })
}

#[cfg(test)]
mod tests {
    use super::super::memfd;
    use super::*;

    #[test]
    fn an_aligned_mapping_touches_only_what_is_written() {
        const MIB: usize = 1 << 20;
        let file = memfd::create(64 * MIB).unwrap();
        let mapping = Aligned::new(&file, 64 * MIB, 1 << 30).unwrap();
        assert!(mapping.start().addr().is_multiple_of(1 << 30));
        assert_eq!(touched(&file, 0..64 * MIB).count(), 0);
        // SAFETY: the byte is inside the mapping.
        unsafe { mapping.start().add(32 * MIB).write(1) };
        let found: Vec<_> = touched(&file, 0..64 * MIB).collect();
        assert!(matches!(&found[..], [one] if one.start == 32 * MIB && one.len() <= 2 * MIB));
        assert_eq!(touched(&file, 0..32 * MIB).count(), 0);
    }
}
