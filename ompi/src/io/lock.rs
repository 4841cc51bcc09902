//! The kernel's locks on ranges of a file.

use std::fs::File;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::system::Kind;
use super::{Direction, locked};

const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Repeats a system call that a signal interrupts.
pub(super) fn retry_on_eintr<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            outcome => return outcome,
        }
    }
}

fn request(span: &Range<u64>, direction: Option<Direction>) -> libc::flock {
    libc::flock {
        l_type: match direction {
            Some(Direction::Read) => libc::F_RDLCK,
            Some(Direction::Write) => libc::F_WRLCK,
            None => libc::F_UNLCK,
        } as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: span.start as i64,
        l_len: (span.end - span.start) as i64,
        l_pid: 0,
    }
}

/// Locks or unlocks without waiting. Returns false if another lock is in the way.
fn try_set(file: &File, span: &Range<u64>, direction: Option<Direction>) -> nix::Result<bool> {
    match retry_on_eintr(|| fcntl(file, FcntlArg::F_OFD_SETLK(&request(span, direction)))) {
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Whether locks work on the `device` that holds the file. NFS 3 refuses them unless the services
/// for them run on both ends. That answer can take many seconds, so it is remembered.
pub(super) fn probe(file: &File, device: u64, direction: Direction) -> bool {
    static REFUSING: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    if locked(&REFUSING).contains(&device) {
        return false;
    }
    let unused = i64::MAX as u64 - 2..i64::MAX as u64 - 1;
    let checked =
        try_set(file, &unused, Some(direction)).and_then(|_| try_set(file, &unused, None));
    checked.inspect_err(|_| locked(&REFUSING).push(device)).is_ok()
}

/// A lock on some bytes, which lasts until it is dropped.
pub(super) struct Lock<'a> {
    file: &'a File,
    span: Range<u64>,
    /// The kernel's locks exclude other descriptors. This guard excludes threads that share ours.
    _guard: MutexGuard<'a, ()>,
}

impl<'a> Lock<'a> {
    /// Waits for the lock. Returns `None` if the program itself has locked some of the bytes, since
    /// that wait would never end.
    pub fn take(
        file: &'a File,
        kind: Kind,
        guard: MutexGuard<'a, ()>,
        span: Range<u64>,
        direction: Direction,
    ) -> nix::Result<Option<Self>> {
        let (wanted, mut pause) = (request(&span, Some(direction)), FIRST_PAUSE);
        while !try_set(file, &span, Some(direction))? {
            let mut conflict = wanted;
            retry_on_eintr(|| fcntl(file, FcntlArg::F_OFD_GETLK(&mut conflict)))?;
            if conflict.l_pid == std::process::id() as i32 {
                return Ok(None);
            }
            if kind != Kind::Network {
                retry_on_eintr(|| fcntl(file, FcntlArg::F_OFD_SETLKW(&wanted)))?;
                break;
            }
            // An NFS client's own wait can oversleep by 30 seconds.
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(Some(Self { file, span, _guard: guard }))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = try_set(self.file, &self.span, None);
    }
}
