//! Moves memory that is in use onto a memory file.
//!
//! The copies are made by raw system calls, because a sanitizer that intercepts `memcpy` and
//! `write` would report the reading of the gaps between the program's variables.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr;

use nix::sys::signal::{SigSet, SigmaskHow};
use opal::sys::maps::page_size;
use opal::sys::memfd;
use opal::sys::placed::{Listed, Pages};
use opal::sys::registry::Held;

/// Pages that are now a shared mapping of a file.
pub struct Remapped {
    pub pages: Range<usize>,
    pub file: Held<File>,
    _listed: Listed,
}

/// Says which pages of anonymous memory were never touched, without touching them.
struct PageMap(Option<File>);

impl PageMap {
    const BATCH: usize = 512;

    fn open() -> Self {
        let map = Self(File::open("/proc/self/pagemap").ok());
        // A sandbox may imitate the file and report no page as in use, so test it on the stack.
        let page = (&raw const map).addr() / page_size();
        if map.in_use(page)[0] { map } else { Self(None) }
    }

    /// For each page from the number `page` on, whether it is in memory or in swap. True if
    /// unknown.
    fn in_use(&self, page: usize) -> [bool; Self::BATCH] {
        let mut entries = [[0; 8]; Self::BATCH];
        let read = |file: &File| file.read_exact_at(entries.as_flattened_mut(), page as u64 * 8);
        let known = self.0.as_ref().map(read).is_some_and(|outcome| outcome.is_ok());
        entries.map(|entry| !known || u64::from_ne_bytes(entry) >> 62 != 0)
    }
}

/// Writes `part` of the memory at `start` to the same part of the file.
///
/// # Safety
/// The memory must be readable.
unsafe fn transfer(file: &File, start: usize, mut part: Range<usize>) -> io::Result<()> {
    let call = libc::SYS_pwrite64;
    while !part.is_empty() {
        // SAFETY: the caller's promise.
        match unsafe {
            libc::syscall(call, file.as_raw_fd(), start + part.start, part.len(), part.start)
        } {
            ..0 => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            done => part.start += done as usize,
        }
    }
    Ok(())
}

/// Writes all pages that are not zero to `file`. It changes no static and allocates nothing.
///
/// # Safety
/// As for [`Remapped::new`].
unsafe fn save(pages: &Range<usize>, zeros: usize, file: &File, map: &PageMap) -> io::Result<()> {
    let page = page_size();
    let is_zero = |at: usize| {
        let words = ptr::with_exposed_provenance::<u64>(at);
        // SAFETY: the page is readable.
        (0..page / 8).all(|index| unsafe { words.add(index).read_volatile() } == 0)
    };
    let write = |run: Range<usize>| {
        let part = run.start - pages.start..run.end - pages.start;
        // SAFETY: the pages are readable.
        unsafe { transfer(file, pages.start, part) }
    };
    let mut run = pages.start;
    for batch in pages.clone().step_by(PageMap::BATCH * page) {
        for (at, in_use) in (batch..pages.end).step_by(page).zip(map.in_use(batch / page)) {
            if (at >= zeros && !in_use) || is_zero(at) {
                write(run..at)?;
                run = at + page;
            }
        }
    }
    write(run..pages.end)
}

impl Remapped {
    /// Maps a memory file over `pages`, keeping their contents. The pages from the address `zeros`
    /// on must be anonymous. A failure changes nothing.
    ///
    /// # Safety
    /// The pages must be readable and writable, and no other thread may write to them meanwhile.
    pub unsafe fn new(pages: Range<usize>, zeros: usize) -> io::Result<Self> {
        let file = memfd::create(pages.len())?;
        let (shared, map) = (Pages::shared(&file, pages.len())?, PageMap::open());
        let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: nothing writes to the pages between the copy and the move, not even a handler.
        let moved =
            unsafe { save(&pages, zeros, &file, &map).and_then(|()| shared.replace(pages.start)) };
        _ = signals.thread_set_mask();
        moved.map(|()| Self { _listed: Listed::new(&pages), pages, file })
    }
}

#[cfg(test)]
mod tests {
    use opal::sys::placed::touched;

    use super::*;

    #[test]
    fn contents_survive_and_untouched_pages_stay_so() {
        const LEN: usize = 64 << 20;
        let memory = Pages::private(LEN).unwrap();
        let (start, marks) = (memory.start().addr(), [0, 5000, LEN / 2 + 1, LEN - 1]);
        // SAFETY: the marks are inside the memory, which is this test's own.
        unsafe {
            marks.iter().for_each(|&at| memory.start().add(at).write(7));
            let remapped = Remapped::new(start..start + LEN, start).unwrap();
            let kept: usize = touched(&remapped.file, 0..LEN).map(|part| part.len()).sum();
            assert!(kept <= LEN / 8, "{kept}");

            remapped.file.write_at(&[8], 1).unwrap();
            assert_eq!(marks.map(|at| memory.start().add(at).read_volatile()), [7; 4]);
            assert_eq!(memory.start().add(1).read_volatile(), 8);
        }
    }
}
