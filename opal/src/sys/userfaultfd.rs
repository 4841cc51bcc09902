//! The kernel's reports of memory that leaves this process.
//!
//! Ranges are registered in write-protect mode and no page is ever protected, so no fault is ever
//! handed to us. A thread that unmaps such a range sleeps until its report has been read.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

const USER_MODE_ONLY: libc::c_int = 1;
const VERSION: u64 = 0xAA;
/// Write protection, and the reports of `mremap`, `madvise` and `munmap`.
const FEATURES: u64 = 1 | 1 << 2 | 1 << 3 | 1 << 6;
const MODE_WRITE_PROTECT: u64 = 2;

const REGISTER: u32 = 0x00;
const UNREGISTER: u32 = 0x01;
const WRITE_PROTECT: u32 = 0x06;
const API: u32 = 0x3F;

/// The `ioctl` that starts a watch.
pub const WATCH: u32 = libc::_IOWR::<[u64; 4]>(VERSION as u32, REGISTER) as u32;
/// The `ioctl` that ends a watch.
pub const UNWATCH: u32 = libc::_IOR::<[u64; 2]>(VERSION as u32, UNREGISTER) as u32;

const EVENT_REMAP: u8 = 0x14;

/// One `struct uffd_msg`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Report {
    event: u8,
    reserved: [u8; 7],
    arguments: [u64; 3],
}

impl Report {
    /// The addresses that have lost their pages, or are about to.
    pub fn range(&self) -> Range<usize> {
        let [start, end, len] = self.arguments.map(|word| word as usize);
        if self.event == EVENT_REMAP { start..start.saturating_add(len) } else { start..end }
    }
}

/// An open descriptor, readable while reports wait. Closing it ends every watch.
#[derive(Debug)]
pub struct Userfaultfd(OwnedFd);

impl Userfaultfd {
    /// Opens a descriptor. This needs no privilege, but Linux 5.11 and a sandbox that allows the
    /// call.
    pub fn open() -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call takes no pointer.
        let fd = Errno::result(unsafe { libc::syscall(libc::SYS_userfaultfd, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        let this = Self(unsafe { OwnedFd::from_raw_fd(fd as libc::c_int) });
        this.control(API, [VERSION, FEATURES, 0])?;
        Ok(this)
    }

    fn control<const N: usize>(&self, number: u32, words: [u64; N]) -> nix::Result<()> {
        control(self.as_fd(), libc::_IOWR::<[u64; N]>(VERSION as u32, number) as u32, words)
    }

    /// Asks for reports about these whole pages, for as long as they are mapped.
    pub fn watch(&self, pages: &Range<usize>) -> io::Result<()> {
        Ok(watch(self.as_fd(), pages)?)
    }

    /// Whether every change to watched memory so far has had its report read.
    ///
    /// `probe` is any watched page. This asks the kernel to lift that page's write protection,
    /// although it has none. The kernel refuses from before a change takes effect until its report
    /// has been read.
    pub fn all_reports_read(&self, probe: &Range<usize>) -> bool {
        self.control(WRITE_PROTECT, [probe.start as u64, probe.len() as u64, 0]).is_ok()
    }

    /// Takes the reports that wait, which releases the threads that made them. Never blocks.
    pub fn read<'a>(&self, room: &'a mut [Report]) -> nix::Result<&'a [Report]> {
        // SAFETY: `room` has that many bytes, and any bytes make a `Report`.
        let read =
            unsafe { libc::read(self.0.as_raw_fd(), room.as_mut_ptr().cast(), size_of_val(room)) };
        match Errno::result(read) {
            Ok(bytes) => Ok(&room[..bytes as usize / size_of::<Report>()]),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(&[]),
            Err(error) => Err(error),
        }
    }
}

fn control<const N: usize>(
    fd: BorrowedFd<'_>,
    request: u32,
    mut words: [u64; N],
) -> nix::Result<()> {
    // SAFETY: the request encodes the size of `words`, and ours change no byte of other memory.
    Errno::result(unsafe { libc::ioctl(fd.as_raw_fd(), request as _, &raw mut words) }).map(drop)
}

fn watch(fd: BorrowedFd<'_>, pages: &Range<usize>) -> nix::Result<()> {
    control(fd, WATCH, [pages.start as u64, pages.len() as u64, MODE_WRITE_PROTECT, 0])
}

/// Makes the userfaultfd `fd` stop watching these whole pages. It fails if another watches any.
#[cfg(feature = "verbs")]
pub(crate) fn unwatch(fd: BorrowedFd<'_>, pages: &Range<usize>) -> nix::Result<()> {
    // An older kernel would end the watch of another userfaultfd too. Every kernel refuses to start
    // a second watch, so starting one first finds that case.
    watch(fd, pages)?;
    control(fd, UNWATCH, [pages.start as u64, pages.len() as u64])
}

impl AsFd for Userfaultfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
