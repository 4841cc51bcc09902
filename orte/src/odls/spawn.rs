//! Starts one process without copying our memory. `posix_spawn` cannot bind a child, restore its
//! limits or tie its life to ours, and `fork` costs several times as much. Knows nothing of ranks.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use nix::errno::Errno;
use nix::sched::{CloneFlags, CpuSet, clone, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpid, getppid, setpgid};

use crate::journal::watch::Filter;

/// Everything that is set up for a new process.
pub struct Child<'a> {
    pub file: &'a CStr,
    pub argv: &'a [CString],
    pub environment: Vec<&'a CStr>,
    pub directory: Option<&'a CStr>,
    /// With `None`, the process inherits our standard input.
    pub stdin: Option<BorrowedFd<'a>>,
    pub stdout: BorrowedFd<'a>,
    pub stderr: BorrowedFd<'a>,
    /// A socket for the process to inherit, and the descriptor number that it gets there.
    pub socket: Option<(BorrowedFd<'a>, RawFd)>,
    pub cpus: Option<CpuSet>,
    pub group: Pid,
    /// Our controlling terminal, if we have one.
    pub terminal: Option<BorrowedFd<'a>>,
    /// The soft and hard limits on descriptors.
    pub descriptors: (u64, u64),
    /// A signal that is ignored and blocked when the process starts.
    pub ignored: Option<Signal>,
    /// The seccomp filter that holds the process's changes to files until they are recorded.
    pub filter: Option<&'a Filter>,
}

impl Child<'_> {
    /// Starts the process, and returns once its program runs. It is killed when the calling thread
    /// ends.
    pub fn spawn(&self) -> Result<Pid, Errno> {
        let argv = pointers(self.argv.iter().map(CString::as_c_str));
        let environment = pointers(self.environment.iter().copied());
        // For a script without `#!`, `execvpe` copies the argument pointers onto the stack.
        let mut stack = vec![0; (64 << 10) + size_of_val(&argv[..])];
        let parent = getpid();
        let mut failure = None;
        let run = Box::new(|| {
            let Err(errno) = self.become_program(parent, &argv, &environment);
            failure = Some(errno);
            127
        });
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: this thread sleeps until the child has called exec or ended, so the child has its
        // memory to itself. The child only makes system calls, on a stack with room for them.
        let pid = unsafe { clone(run, &mut stack, flags, Some(libc::SIGCHLD)) }?;
        let Some(errno) = failure else { return Ok(pid) };
        let _ = waitpid(pid, None);
        Err(errno)
    }

    /// Runs in the child, which shares our memory: it must not allocate, lock or panic.
    fn become_program(
        &self,
        parent: Pid,
        argv: &[*const c_char],
        environment: &[*const c_char],
    ) -> Result<Infallible, Errno> {
        let myself = Pid::from_raw(0);
        setpgid(myself, self.group)?;
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != parent {
            return Err(Errno::ESRCH);
        }
        if let Some(terminal) = self.terminal {
            // Outside the foreground group, reading its controlling terminal would stop the child.
            // SAFETY: this request takes no argument.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
        }
        self.stdin.map(dup2_stdin).transpose()?;
        dup2_stdout(self.stdout)?;
        dup2_stderr(self.stderr)?;
        if let Some((socket, number)) = self.socket {
            // SAFETY: the child has its own table of descriptors, and needs none under this number.
            Errno::result(unsafe { libc::dup2(socket.as_raw_fd(), number) })?;
            // SAFETY: this touches no memory. It is needed if the socket had this number already,
            // since `dup2` then leaves close-on-exec set.
            Errno::result(unsafe { libc::fcntl(number, libc::F_SETFD, 0) })?;
        }
        if let Some(directory) = self.directory {
            // SAFETY: the path is a C string.
            Errno::result(unsafe { libc::chdir(directory.as_ptr()) })?;
        }
        if let Some(cpus) = &self.cpus {
            // Where binding is forbidden, an unbound rank is better than none.
            let _ = sched_setaffinity(myself, cpus);
        }
        // Nothing answers held calls yet, so no call that the filter holds may follow. The filter
        // comes before `setrlimit`, since its listener needs a descriptor within our own limit.
        self.filter.map(Filter::enter).transpose()?;
        setrlimit(Resource::RLIMIT_NOFILE, self.descriptors.0, self.descriptors.1)?;
        // SAFETY: no handler is installed. Rust ignores SIGPIPE, and exec would pass that on.
        unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }?;
        // SAFETY: no handler is installed.
        self.ignored.map(|ignored| unsafe { signal(ignored, SigHandler::SigIgn) }).transpose()?;
        // The signal is blocked too, or a handler that the program installs would run only on the
        // hosts where the scheduler signals the ranks.
        SigSet::from_iter(self.ignored).thread_set_mask()?;
        // SAFETY: both arrays hold C strings that outlive the call, and end in a null pointer.
        unsafe { libc::execvpe(self.file.as_ptr(), argv.as_ptr(), environment.as_ptr()) };
        Err(Errno::last())
    }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([std::ptr::null()]).collect()
}
