//! Memory and files for code that must not call `malloc`, since a stopped thread may hold its lock.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::io::Write;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

const SMALLEST: usize = 64 << 10;

/// A vector that takes its memory from `mmap`. By default a forked copy of the process, and so an
/// image, lacks that memory, and a restored process must forget the vector and not drop it.
pub struct MmapVec<T> {
    start: NonNull<T>,
    len: usize,
    /// The length of the mapping, in bytes.
    mapped: usize,
    is_inherited: bool,
}

// SAFETY: the vector owns its items.
unsafe impl<T: Send> Send for MmapVec<T> {}
// SAFETY: a shared reference to the vector gives only shared references to its items.
unsafe impl<T: Sync> Sync for MmapVec<T> {}

impl<T> Default for MmapVec<T> {
    fn default() -> Self {
        let mut this = Self::inherited();
        this.is_inherited = false;
        this
    }
}

impl<T> MmapVec<T> {
    /// An empty vector whose memory a forked copy of the process does inherit.
    pub const fn inherited() -> Self {
        let start = NonNull::dangling();
        Self { start, len: 0, mapped: 0, is_inherited: true }
    }
}

impl<T: Copy> MmapVec<T> {
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// The addresses of the vector's mapping.
    pub fn extent(&self) -> Range<usize> {
        self.start.addr().get()..self.start.addr().get() + self.mapped
    }

    pub fn reserve(&mut self, more: usize) -> nix::Result<()> {
        let wanted = (self.len + more) * size_of::<T>();
        if wanted <= self.mapped {
            return Ok(());
        }
        let len = (wanted + wanted / 4).next_multiple_of(SMALLEST);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the old mapping is ours, and nothing borrows it. Advice changes no contents.
        unsafe {
            let start = match self.mapped {
                0 => libc::mmap(ptr::null_mut(), len, access, flags, -1, 0),
                old => libc::mremap(self.start.as_ptr().cast(), old, len, libc::MREMAP_MAYMOVE),
            };
            let start = NonNull::new(Errno::result(start)?).ok_or(Errno::ENOMEM)?;
            if !self.is_inherited {
                libc::madvise(start.as_ptr(), len, libc::MADV_DONTFORK);
                libc::madvise(start.as_ptr(), len, libc::MADV_HUGEPAGE);
            }
            (self.start, self.mapped) = (start.cast(), len);
        }
        Ok(())
    }

    pub fn push(&mut self, item: T) -> nix::Result<()> {
        self.reserve(1)?;
        // SAFETY: there is room for it.
        unsafe { self.start.add(self.len).write(item) };
        self.len += 1;
        Ok(())
    }
}

impl MmapVec<u8> {
    /// Offers `room` bytes to `fill`, which returns how many it has written, and appends those.
    /// Returns their range in the vector.
    pub fn append(
        &mut self,
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> nix::Result<usize>,
    ) -> nix::Result<Range<usize>> {
        self.reserve(room)?;
        let start = self.len;
        // SAFETY: there is room, and the kernel's memory always has contents.
        let spare = unsafe { std::slice::from_raw_parts_mut(self.start.add(start).as_ptr(), room) };
        self.len += fill(spare)?.min(room);
        Ok(start..self.len)
    }

    /// Adds the contents of a file, and says where they are.
    pub fn append_file(&mut self, path: fmt::Arguments<'_>) -> nix::Result<Range<usize>> {
        let (file, start) = (open(path)?, self.len);
        while !self.append(16 << 10, |room| nix::unistd::read(&file, room))?.is_empty() {}
        Ok(start..self.len)
    }

    /// Adds the target of a link, and says where it is.
    pub fn append_link(&mut self, path: fmt::Arguments<'_>) -> nix::Result<Range<usize>> {
        self.append(libc::PATH_MAX as usize + 16, |room| {
            let (start, len) = (room.as_mut_ptr().cast(), room.len());
            // SAFETY: the path is a C string, and the room has that length.
            let read = |path: &CStr| unsafe { libc::readlink(path.as_ptr(), start, len) };
            Errno::result(with_path(path, read)).map(|len| len as usize)
        })
    }
}

impl<T> Deref for MmapVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` items have been written.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for MmapVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` items have been written.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for MmapVec<T> {
    fn drop(&mut self) {
        if self.mapped != 0 {
            // SAFETY: the mapping is ours.
            unsafe { libc::munmap(self.start.as_ptr().cast::<c_void>(), self.mapped) };
        }
    }
}

/// Formats a short path, such as one in `/proc`, on the stack, and passes it to `work`.
fn with_path<T>(path: fmt::Arguments<'_>, work: impl FnOnce(&CStr) -> T) -> T {
    let mut text = [0; 64];
    let _ = (&mut text[..63]).write_fmt(path);
    work(CStr::from_bytes_until_nul(&text).unwrap_or_default())
}

/// Opens a short path for reading.
pub fn open(path: fmt::Arguments<'_>) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
    with_path(path, |path| nix::fcntl::open(path, flags, Mode::empty()))
}

/// Reads the next entries of a directory into `room`, and returns them. At the end there are none.
pub fn read_entries<'a>(directory: BorrowedFd, room: &'a mut [u8]) -> nix::Result<&'a [u8]> {
    let (number, start) = (directory.as_raw_fd(), room.as_mut_ptr());
    // SAFETY: the room has that length.
    let len = unsafe { libc::syscall(libc::SYS_getdents64, number, start, room.len()) };
    Ok(&room[..Errno::result(len)? as usize])
}

/// Calls `visit` with each numeric name in a directory, and with the directory's descriptor.
pub fn each_number(
    path: fmt::Arguments<'_>,
    mut visit: impl FnMut(i32, RawFd) -> nix::Result<()>,
) -> nix::Result<()> {
    /// The offsets in a `linux_dirent64` of its length and its name.
    const LENGTH: usize = 16;
    const NAME: usize = 19;
    let (directory, mut room) = (open(path)?, [0u8; 4096]);
    let number = directory.as_raw_fd();
    loop {
        let mut entries = read_entries(directory.as_fd(), &mut room)?;
        if entries.is_empty() {
            return Ok(());
        }
        while let Some(&[low, high]) = entries.get(LENGTH..LENGTH + 2) {
            let entry;
            (entry, entries) = entries.split_at(u16::from_ne_bytes([low, high]).into());
            let name = CStr::from_bytes_until_nul(&entry[NAME..]).unwrap_or_default();
            if let Some(name) = name.to_str().ok().and_then(|it| it.parse().ok()) {
                visit(name, number)?;
            }
        }
    }
}
