//! C's standard streams in a program that names its state. What they have buffered is in no
//! snapshot, so it must be written, or counted as not yet read.

use std::io::{self, Write};

use libc::{FILE, c_char, c_int};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Whence, lseek};

unsafe extern "C" {
    static mut stdin: *mut FILE;
    static mut stdout: *mut FILE;
    static mut stderr: *mut FILE;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
}

/// The start of glibc's `FILE`, which its public macros have fixed.
#[repr(C)]
struct Buffers {
    flags: c_int,
    read: *const c_char,
    read_end: *const c_char,
    _others: [*const c_char; 6],
    save_base: *const c_char,
    _backup_base: *const c_char,
    save_end: *const c_char,
}

/// The flag of a stream that is reading what `ungetc` pushed back, and has saved its main buffer.
const IN_BACKUP: c_int = 0x100;

/// Writes what standard output and error hold.
pub fn flush() {
    let _ = io::stdout().flush();
    // SAFETY: the C library keeps both streams valid, also once they are closed.
    unsafe {
        libc::fflush(stdout);
        libc::fflush(stderr);
    }
}

/// How many bytes `stdin` has buffered that the program has not used. It is 0 if another thread
/// holds the stream's lock, since that thread is waiting for more input.
pub fn read_ahead() -> u64 {
    // SAFETY: in glibc the stream begins with these fields, and we hold its lock to read them.
    unsafe {
        if !cfg!(target_env = "gnu") || ftrylockfile(stdin) != 0 {
            return 0;
        }
        let buffers = stdin.cast::<Buffers>().read();
        funlockfile(stdin);
        let saved = buffers.save_end.addr().saturating_sub(buffers.save_base.addr());
        let saved = if buffers.flags & IN_BACKUP != 0 { saved } else { 0 };
        (buffers.read_end.addr().saturating_sub(buffers.read.addr()) + saved) as u64
    }
}

/// Skips input up to the byte that lies `lag` bytes after the descriptor's position.
pub fn skip(lag: i64) {
    for _ in 0..read_ahead() as i64 + lag.min(0) {
        // SAFETY: the C library keeps the stream valid. It has the byte, and so does not wait.
        unsafe { libc::fgetc(stdin) };
    }
    if lag <= 0 || lseek(io::stdin(), lag, Whence::SeekCur).is_ok() {
        return;
    }
    let (mut left, mut chunk, input) = (lag as usize, vec![0; 64 << 10], io::stdin());
    while left > 0 {
        let most = left.min(chunk.len());
        match nix::unistd::read(&input, &mut chunk[..most]) {
            Ok(count @ 1..) => left -= count,
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let input = std::os::fd::AsFd::as_fd(&input);
                let _ = poll(&mut [PollFd::new(input, PollFlags::POLLIN)], PollTimeout::NONE);
            }
            Ok(0) | Err(_) => return,
        }
    }
}
