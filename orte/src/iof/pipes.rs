//! The pipes that `mpirun` was given to read as descriptors above 2, as by the shell's `<(command)`. A
//! pipe cannot be read twice, so this module only detects reads, and then refuses a restart.

use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use opal::help::{Error, Result};

use super::inherited::{duplicate, link};
use crate::error;

pub struct Pipe {
    number: RawFd,
    /// An inotify instance, which is readable if the pipe has been read since the last cut.
    watch: File,
    /// The first cut after the latest read, if any cut has followed a read.
    read_before: Option<u64>,
}

/// Watches all inherited input pipes. A pipe that we can also write, such as `make`'s jobserver, is
/// no input.
pub fn watch() -> Vec<Pipe> {
    let about = |number| {
        let file = duplicate(number)?;
        let inode = file.metadata().ok().filter(|it| it.file_type().is_fifo())?.ino();
        let mode = fcntl(&file, FcntlArg::F_GETFL).ok()? & libc::O_ACCMODE;
        Some((number, inode, mode == libc::O_RDONLY))
    };
    let all = Vec::from_iter(crate::sys::open_numbers().into_iter().filter_map(about));
    // A pipe that is also a standard stream is left out, since standard input is tracked elsewhere.
    let is_input = |inode| all.iter().all(|it| it.1 != inode || it.0 > 2 && it.2);
    all.iter().filter(|it| is_input(it.1)).filter_map(|it| Pipe::new(it.0)).collect()
}

impl Pipe {
    fn new(number: RawFd) -> Option<Self> {
        let path = CString::new(link(number)).ok()?;
        // SAFETY: nothing else owns the new descriptor, and the path is a C string.
        unsafe {
            let made = libc::inotify_init1(libc::IN_CLOEXEC | libc::IN_NONBLOCK);
            let watch = (made >= 0).then(|| File::from_raw_fd(made))?;
            let added = libc::inotify_add_watch(watch.as_raw_fd(), path.as_ptr(), libc::IN_ACCESS);
            (added >= 0).then_some(Self { number, watch, read_before: None })
        }
    }

    /// Notes a cut. Returns the descriptor's number if the pipe has been read in part.
    pub fn cut(&mut self, number: u64) -> Option<RawFd> {
        while self.watch.read(&mut [0; 4096]).is_ok_and(|count| count > 0) {
            self.read_before = Some(number);
        }
        let is_spent = duplicate(self.number).is_some_and(|it| state(&it) == PollFlags::POLLHUP);
        self.read_before.filter(|_| !is_spent).map(|_| self.number)
    }

    /// Fails if the pipe has been read since `cut`. Nothing is changed.
    pub fn check(&self, cut: u64) -> Result<()> {
        match self.read_before > Some(cut) || !state(&self.watch).is_empty() {
            true => Err(refusal(self.number)),
            false => Ok(()),
        }
    }
}

pub fn refusal(number: RawFd) -> Error {
    error!(
        "the job has read from a pipe as descriptor {number}, and that cannot be read again; give \
         it a file instead"
    )
}

fn state(file: &File) -> PollFlags {
    let mut polled = [PollFd::new(file.as_fd(), PollFlags::POLLIN)];
    let _ = poll(&mut polled, PollTimeout::ZERO);
    polled[0].revents().unwrap_or(PollFlags::empty())
}
