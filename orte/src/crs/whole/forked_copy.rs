//! A forked copy of this process that only sleeps. The kernel copies a page when either process
//! writes to it, so the child keeps the memory as it was at the fork, for as long as the writing of
//! the image takes.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{Signal, kill};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid, getppid};

use super::no_malloc;

/// A byte that every forked copy has, which is read to see whether the copy still lives.
static PRESENT: u8 = 1;

/// The forked process. Dropping this value ends it.
pub struct ForkedCopy {
    pid: Pid,
    /// The child's own `/proc/self/mem`, which the child opens since no ptrace policy forbids that.
    memory: File,
}

impl ForkedCopy {
    /// Forks the child, without allocating. The child ends with the calling thread, and sends no
    /// signal when it does. It shares our table of descriptors, so that it keeps no file open which
    /// the program has closed.
    pub fn make() -> nix::Result<Self> {
        let ready = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        let (memory, parent) = (no_malloc::open(format_args!("/proc/self"))?, getpid());
        // SAFETY: the child has its own memory and only makes system calls. It changes nothing but
        // the stack below its caller, and `errno`.
        let pid = Errno::result(unsafe {
            libc::syscall(libc::SYS_clone, libc::CLONE_FILES, 0, 0, 0, 0)
        })?;
        if pid == 0 {
            super::threads::block_signals();
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            let _ = nix::sys::prctl::set_name(c"skein-snapshot");
            if let Ok(own) = no_malloc::open(format_args!("/proc/self/mem")) {
                // SAFETY: the target is the descriptor that was made for this.
                unsafe { libc::dup3(own.as_raw_fd(), memory.as_raw_fd(), libc::O_CLOEXEC) };
            }
            let _ = ready.write(1);
            while getppid() == parent {
                nix::unistd::pause();
            }
            // SAFETY: it has no precondition.
            unsafe { libc::_exit(0) };
        }
        let child = Self { pid: Pid::from_raw(pid as i32), memory: memory.into() };
        // Wait until the child is ready, since the descriptors that it opens before then would be
        // taken for the program's.
        let mut waited = [PollFd::new(ready.as_fd(), PollFlags::POLLIN)];
        let timeout = super::threads::STOP_TIMEOUT.as_millis() as u16;
        loop {
            match poll(&mut waited, timeout) {
                Err(Errno::EINTR) => {}
                Ok(0) => return Err(Errno::ETIMEDOUT),
                outcome => return outcome.map(|_| child),
            }
        }
    }

    /// The number of the descriptor that this value holds in our process.
    pub fn descriptor(&self) -> i32 {
        self.memory.as_raw_fd()
    }

    /// The path of one of the child's files in `/proc`.
    pub fn path(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.pid)
    }

    pub fn is_alive(&self) -> bool {
        self.read((&raw const PRESENT).addr(), &mut [0]).is_ok()
    }

    /// Fills `into` from the child's memory, whatever that memory's protection.
    pub fn read(&self, address: usize, into: &mut [u8]) -> io::Result<()> {
        let theirs = RemoteIoVec { base: address, len: into.len() };
        let done = process_vm_readv(self.pid, &mut [IoSliceMut::new(into)], &[theirs]).unwrap_or(0);
        self.memory.read_exact_at(&mut into[done..], (address + done) as u64)
    }
}

impl Drop for ForkedCopy {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        while waitpid(self.pid, Some(WaitPidFlag::__WALL)) == Err(Errno::EINTR) {}
    }
}
