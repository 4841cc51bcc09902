//! Opening a path that may name a pipe, or a file on which a server holds a lease.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Opens a file without waiting for the other end of a pipe.
pub fn without_blocking(options: &OpenOptions, path: &Path) -> io::Result<File> {
    match options.clone().custom_flags(libc::O_NONBLOCK).open(path) {
        // Somebody, such as a file server, holds a lease. The kernel has asked for it back, and
        // takes it by force if that lasts too long.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock && path.is_file() => {
            options.open(path)
        }
        outcome => outcome,
    }
}

/// Opens a file for reading, without waiting for the other end of a pipe.
pub fn to_read(path: &Path) -> io::Result<File> {
    without_blocking(File::options().read(true), path)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_lease_is_waited_for_and_a_pipe_is_not() {
        /// `F_SETSIG`, which the crate `libc` lacks.
        const SET_SIGNAL: i32 = 10;
        let directory = tempfile::tempdir().unwrap();
        let [pipe, leased] = ["pipe", "leased"].map(|name| directory.path().join(name));
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        to_read(&pipe).unwrap();

        let holder = File::create(&leased).unwrap();
        // SAFETY: these commands take a number, and touch no memory.
        let control =
            |command, value: i32| unsafe { libc::fcntl(holder.as_raw_fd(), command, value) };
        // The holder is told of a break by a signal, and this one is ignored.
        assert_eq!(control(SET_SIGNAL, libc::SIGURG), 0);
        assert_eq!(control(libc::F_SETLEASE, libc::F_WRLCK), 0);
        let reader = std::thread::spawn(move || to_read(&leased));
        while control(libc::F_GETLEASE, 0) == libc::F_WRLCK && !reader.is_finished() {
            std::thread::yield_now();
        }
        control(libc::F_SETLEASE, libc::F_UNLCK);
        reader.join().unwrap().unwrap();
    }
}
