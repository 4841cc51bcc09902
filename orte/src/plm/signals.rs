//! The signals that `mpirun` or a daemon itself receives, as a descriptor to wait on. Knows nothing
//! of ranks.
//!
//! In a job with other hosts, the process that the user started is only a *front*, which passes its
//! signals to a child. That child is the head. It keeps the daemons company while the front is
//! stopped, and ends the job in good order if the front is killed. Debuggers attach to the
//! front, so the head passes it their table of the ranks.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setpgid};

use crate::diagnosis::mpir::{self, Table};
use crate::{snapc, wire};

/// Tells the front that there is a new table. Other processes ignore it.
const NEW_TABLE: Signal = Signal::SIGURG;

pub enum Signals {
    Own(SignalFd),
    /// From the front, a byte each. Its death reads as SIGKILL. The socket takes it the table.
    Relayed(PipeReader, UnixStream, Pid),
}

impl Signals {
    /// Blocks the signals that we handle, and `also` one more. Call it before any thread starts.
    pub fn catch(also: Option<Signal>) -> io::Result<Self> {
        let set = handled(also);
        set.thread_block()?;
        Self::of(&set)
    }

    /// As [`catch`](Self::catch), but returns in a new process, with the caller's as its front.
    pub fn catch_in_front(also: Option<Signal>) -> io::Result<Self> {
        let set = handled(also) | Signal::SIGCHLD | NEW_TABLE;
        // SAFETY: no handler is installed. Were SIGCHLD left ignored, the status would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        set.thread_block()?;
        let ((reader, writer), (to_front, tables), own) =
            (io::pipe()?, UnixStream::pair()?, getpid());
        // SAFETY: there is no other thread, so the child may do anything.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            std::process::exit(front(&set, writer, &tables, child)?);
        }
        // Under another name, and in another group, it survives a user who kills every `mpirun` or
        // the whole group. But ssh can ask a question only in the terminal's own group.
        let _ = nix::sys::prctl::set_name(c"skein-head");
        if File::open("/dev/tty").is_err() {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        }
        (Signal::SIGTTIN | Signal::SIGTTOU).thread_block()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self::Relayed(reader, to_front, own))
    }

    fn of(set: &SigSet) -> io::Result<Self> {
        Ok(Self::Own(SignalFd::with_flags(set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    pub fn next(&mut self) -> Option<Signal> {
        let mut byte = [0];
        let number = match self {
            Self::Own(signals) => signals.read_signal().ok()??.ssi_signo as i32,
            Self::Relayed(front, ..) => match front.read(&mut byte).ok()? {
                0 => {
                    // The ended pipe would be readable for ever.
                    *self = Self::of(&SigSet::empty()).ok()?;
                    libc::SIGKILL
                }
                _ => byte[0].into(),
            },
        };
        Signal::try_from(number).ok()
    }

    /// Puts the table of ranks where debuggers look for it.
    pub fn publish(&self, table: &Table) {
        match self {
            Self::Own(_) => mpir::publish(table),
            Self::Relayed(_, socket, front) => {
                if let (Ok(mut socket), true) = (socket.try_clone(), getppid() == *front) {
                    // A large table does not fit the socket, and the front may be stopped.
                    let frame = wire::encode(table);
                    let _ = snapc::spawn("skein-mpir", move || socket.write_all(&frame));
                    let _ = kill(*front, NEW_TABLE);
                }
            }
        }
    }

    /// Stops this process until it is continued, unless the front stops in its place.
    pub fn suspend(&self) {
        if let Self::Own(_) = self {
            let _ = raise(Signal::SIGSTOP);
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Own(signals) => signals.as_fd(),
            Self::Relayed(front, ..) => front.as_fd(),
        }
    }
}

/// The front's whole life. Gives its exit status.
fn front(set: &SigSet, mut relay: PipeWriter, tables: &UnixStream, head: Pid) -> io::Result<i32> {
    tables.set_read_timeout(Some(Duration::from_secs(1)))?;
    loop {
        let signal = set.wait()?;
        match signal {
            Signal::SIGCHLD => {}
            NEW_TABLE => {
                if let Ok(table) = wire::receive_exactly(tables, usize::MAX) {
                    mpir::publish(&table);
                }
            }
            _ => _ = relay.write_all(&[signal as u8]),
        }
        if signal == Signal::SIGTSTP {
            raise(Signal::SIGSTOP)?;
        }
        match waitpid(head, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, status) => return Ok(status),
            WaitStatus::Signaled(_, signal, _) => {
                crate::mpirun::say(format_args!("the job's head process was killed by {signal}"));
                return Ok(128 + signal as i32);
            }
            _ => {}
        }
    }
}

fn handled(also: Option<Signal>) -> SigSet {
    use Signal::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
    let mut set = SigSet::from_iter([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT]);
    set.extend(also);
    // Under `nohup` a hang-up must stay ignored.
    if !is_ignored(SIGHUP) {
        set.add(SIGHUP);
    }
    set
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action `sigaction` only writes the old one, and zeroes are a valid one.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
