//! Gives a forked child a private copy of symmetric memory, like the copy that it gets of all other
//! memory. Symmetric memory is a shared mapping, so the child would otherwise write to its
//! parent's.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{ptr, slice};

use nix::errno::Errno;
use opal::sys::placed::{Pages, touched};

/// The contents of a shared mapping at the time of a `fork`. The parent makes the copy, since it
/// may change the memory again before the child runs.
pub(super) struct PrivateCopy {
    mapping: Range<usize>,
    used: io::Result<Option<Pages>>,
}

impl PrivateCopy {
    /// Copies the first `used` bytes of `file`, which is mapped at `mapping`. `used` is a whole
    /// number of pages. Pages that were never touched stay untouched in the copy.
    pub fn of(file: &File, mapping: Range<usize>, used: usize) -> Self {
        let copy = || {
            let pages = Pages::private(used)?;
            // SAFETY: the pages are new, and that long.
            let bytes = unsafe { slice::from_raw_parts_mut(pages.start(), used) };
            for part in touched(file, 0..used) {
                file.read_exact_at(&mut bytes[part.clone()], part.start as u64)?;
            }
            Ok(pages)
        };
        Self { mapping, used: (used != 0).then(copy).transpose() }
    }

    /// Puts the copy in the place of the mapping, whose unused rest becomes inaccessible.
    ///
    /// # Safety
    /// This must be the only thread of a forked child, in which the mapping still exists.
    pub unsafe fn install(self) {
        let used = self.used.unwrap_or_else(|_| end_child());
        let rest = self.mapping.start + used.as_ref().map_or(0, Pages::size)..self.mapping.end;
        // SAFETY: the copy holds what the mapping held at the fork, and nothing uses the rest.
        unsafe {
            used.map_or(Ok(()), |it| it.replace(self.mapping.start))
                .unwrap_or_else(|_| end_child());
            protect(rest, libc::PROT_NONE);
        }
    }
}

/// Limits a forked child's access to some pages of a shared mapping.
///
/// # Safety
/// The pages must be symmetric memory to which the child has no right beyond `access`.
pub(super) unsafe fn protect(pages: Range<usize>, access: c_int) {
    let start = ptr::with_exposed_provenance_mut(pages.start);
    // SAFETY: the caller's promise.
    let outcome = Errno::result(unsafe { libc::mprotect(start, pages.len(), access) });
    // ENOMEM says that the child lacks the pages, as it does if libibverbs keeps them from
    // children.
    if !matches!(outcome, Ok(_) | Err(Errno::ENOMEM)) {
        end_child();
    }
}

/// Ends a forked child that cannot be given its copy, since it would write to the memory of a PE.
fn end_child() -> ! {
    let message = b"Skein MPI: there is no memory for a forked child's copy of symmetric memory; \
                    start programs with posix_spawn or system, which need no copy\n";
    // SAFETY: the message is valid, and `_exit` has no precondition.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(127);
    }
}
