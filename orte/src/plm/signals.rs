//! The signals that `mpirun` or a daemon itself receives, as a descriptor to wait on. Knows nothing
//! of ranks.
//!
//! In a job with other hosts, the process that the user started is only a *relay*, which passes its
//! signals to a child. That child is the head. It goes on sending heartbeats to the daemons while
//! the relay is stopped, and ends the job in good order if the relay is killed. Debuggers attach to
//! the relay, so the head passes it their table of the ranks.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setpgid};
use opal::help::Result;
use opal::mca::Settings;

use crate::diagnosis::mpir::{self, Table};
use crate::error;
use crate::proto::frame;
use crate::sys::{self, host_variables};

/// The head sends this signal to tell the relay of a new table of ranks. By default it is ignored.
const NEW_TABLE: Signal = Signal::SIGURG;

/// The signals that end the job if `mpirun` gets them.
pub const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP];

/// The signals that are forwarded to the ranks by default.
const USUAL: [Signal; 14] = {
    use Signal::*;
    [
        SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGTSTP, SIGCONT, SIGURG, SIGXCPU, SIGXFSZ, SIGPWR,
        SIGVTALRM, SIGPROF, SIGTRAP, SIGSYS,
    ]
};

#[derive(Debug, Clone, Copy)]
pub struct SignalPolicy {
    pub forwarded: SigSet,
    /// The signal that asks for a snapshot.
    pub snapshot: Option<Signal>,
    /// Whether there is a scheduler, which may signal any of the job's processes.
    pub is_scheduled: bool,
}

impl SignalPolicy {
    pub fn new(settings: &Settings, snapshot: Option<Signal>) -> Result<Self> {
        let name = "ess_base_forward_signals";
        let forwarded = forwarded(settings.ess_base_forward_signals.as_deref().unwrap_or_default());
        let forwarded = forwarded.map_err(|error| error.at(settings.source(name)))?;
        Ok(Self { forwarded, snapshot, is_scheduled: host_variables::is_scheduled() })
    }

    /// The signals that `mpirun` catches, besides those that end or suspend the job.
    pub fn of_mpirun(&self) -> SigSet {
        self.forwarded.iter().chain(self.snapshot).collect()
    }

    /// The signals that a daemon reports to the head, whoever has sent them.
    pub fn of_daemons(&self) -> SigSet {
        let snapshot = self.snapshot.filter(|_| self.is_scheduled);
        self.forwarded.iter().chain(USUAL).chain(snapshot).collect()
    }

    /// The snapshot signal, which ranks must ignore if a scheduler may send it to all processes.
    pub fn ignored_by_ranks(&self) -> Option<i32> {
        self.snapshot.filter(|_| self.is_scheduled).map(|signal| signal as i32)
    }
}

/// The signals to forward to the ranks: the usual ones, and those in the user's `list`.
fn forwarded(list: &str) -> Result<SigSet> {
    use Signal::{SIGCHLD, SIGKILL, SIGPIPE, SIGSTOP, SIGTTIN, SIGTTOU};
    if list.trim().eq_ignore_ascii_case("none") {
        return Ok(SigSet::empty());
    }
    let more = |word: &str| match sys::parse_signal(word) {
        Some(signal) if ENDING.contains(&signal) => {
            Err(error!("{signal} ends the job, and cannot be forwarded; leave it out"))
        }
        Some(signal @ (SIGKILL | SIGSTOP | SIGCHLD | SIGPIPE | SIGTTIN | SIGTTOU)) => {
            Err(error!("{signal} cannot be forwarded; leave it out"))
        }
        Some(signal) => Ok(signal),
        None => Err(error!(
            "\"{word:.40}\" is no signal to forward; write names such as SIGWINCH, numbers up to \
             31, or none"
        )),
    };
    let words = list.split(',').map(str::trim).filter(|word| !matches!(*word, "" | "all"));
    words.map(more).chain(USUAL.map(Ok)).collect()
}

pub enum Signals {
    Own(SignalFd),
    /// The relay writes each signal to the pipe as one byte, and its death reads as SIGKILL. The
    /// socket carries the debuggers' table to the relay, whose process id comes last.
    Relayed(PipeReader, UnixStream, Pid),
}

impl Signals {
    /// Blocks the signals that we handle, and `also` these. Call it before any thread starts.
    pub fn catch(also: SigSet) -> io::Result<Self> {
        let set = handled(also);
        set.thread_block()?;
        Self::of(&set)
    }

    /// Forks, and catches the signals in the child. The calling process becomes the relay.
    pub fn catch_through_relay(also: SigSet) -> io::Result<Self> {
        let set = handled(also) | Signal::SIGCHLD | NEW_TABLE;
        // SAFETY: no handler is installed. Were SIGCHLD left ignored, the status would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        set.thread_block()?;
        let ((reader, writer), (to_relay, tables), own) =
            (io::pipe()?, UnixStream::pair()?, getpid());
        // SAFETY: there is no other thread, so the child may do anything.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            std::process::exit(relay(&set, writer, &tables, child)?);
        }
        // With another name and process group, the head survives a user who kills every `mpirun` or
        // the whole group. It keeps a terminal's group, though, since only there can ssh ask
        // questions.
        let _ = nix::sys::prctl::set_name(c"skein-head");
        if File::open("/dev/tty").is_err() {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        }
        (Signal::SIGTTIN | Signal::SIGTTOU).thread_block()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self::Relayed(reader, to_relay, own))
    }

    fn of(set: &SigSet) -> io::Result<Self> {
        Ok(Self::Own(SignalFd::with_flags(set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    pub fn next(&mut self) -> Option<Signal> {
        self.next_with_sender().map(|(signal, _)| signal)
    }

    /// The next signal, with the id of the process that sent it, or 0 if that is not known.
    pub fn next_with_sender(&mut self) -> Option<(Signal, u32)> {
        let mut byte = [0];
        let (number, sender) = match self {
            Self::Own(signals) => {
                let mut all = std::iter::from_fn(|| signals.read_signal().ok()?);
                all.find(|it| !is_about_this_process(it))
                    .map(|it| (it.ssi_signo as i32, it.ssi_pid))?
            }
            Self::Relayed(relay, ..) => match relay.read(&mut byte).ok()? {
                0 => {
                    // The ended pipe would be readable for ever.
                    *self = Self::of(&SigSet::empty()).ok()?;
                    (libc::SIGKILL, 0)
                }
                _ => (byte[0].into(), 0),
            },
        };
        Some((Signal::try_from(number).ok()?, sender))
    }

    /// Puts the table of ranks where debuggers look for it.
    pub fn publish(&self, table: &Table) {
        match self {
            Self::Own(_) => mpir::publish(table),
            Self::Relayed(_, socket, relay) => {
                if let (Ok(mut socket), true) = (socket.try_clone(), getppid() == *relay) {
                    // A thread writes the table, which may not fit the socket while the relay is
                    // stopped.
                    let frame = frame::encode(table);
                    let _ =
                        opal::sys::threads::spawn("skein-mpir", move || socket.write_all(&frame));
                    let _ = kill(*relay, NEW_TABLE);
                }
            }
        }
    }

    /// Stops this process until it is continued, unless the relay stops in its place.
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
            Self::Relayed(relay, ..) => relay.as_fd(),
        }
    }
}

/// The relay's main loop. Returns its exit status.
fn relay(set: &SigSet, mut to_head: PipeWriter, tables: &UnixStream, head: Pid) -> io::Result<i32> {
    tables.set_read_timeout(Some(Duration::from_secs(1)))?;
    let signals = SignalFd::with_flags(set, SfdFlags::SFD_CLOEXEC)?;
    loop {
        let about = match signals.read_signal() {
            Ok(None) | Err(nix::errno::Errno::EINTR) => continue,
            Ok(Some(about)) => about,
            Err(errno) => return Err(errno.into()),
        };
        let signal = Signal::try_from(about.ssi_signo as i32)?;
        match signal {
            Signal::SIGCHLD => {}
            _ if is_about_this_process(&about) => {}
            NEW_TABLE if about.ssi_pid == head.as_raw() as u32 => {
                if let Ok(table) = frame::receive_exactly(tables, usize::MAX) {
                    mpir::publish(&table);
                }
            }
            _ => _ = to_head.write_all(&[signal as u8]),
        }
        if signal == Signal::SIGTSTP {
            raise(Signal::SIGSTOP)?;
        }
        match waitpid(head, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, status) => return Ok(status),
            WaitStatus::Signaled(_, signal, _) => {
                crate::util::say(
                    "mpirun",
                    format_args!("the job's head process was killed by {signal}"),
                );
                return Ok(128 + signal as i32);
            }
            _ => {}
        }
    }
}

/// Whether a signal is about this process's own limits or its profiler, and so not for the ranks.
fn is_about_this_process(about: &siginfo) -> bool {
    use libc::{SIGPROF, SIGVTALRM, SIGXCPU, SIGXFSZ};
    matches!(about.ssi_signo as i32, SIGXCPU | SIGXFSZ | SIGPROF | SIGVTALRM)
        && (about.ssi_code != libc::SI_USER || about.ssi_pid == std::process::id())
}

fn handled(mut set: SigSet) -> SigSet {
    use Signal::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
    set.extend([SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT]);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_adds_to_the_usual_signals() {
        let set = forwarded("winch, 29,SIGUSR1").unwrap();
        assert!(
            [Signal::SIGWINCH, Signal::SIGIO, Signal::SIGALRM].iter().all(|&it| set.contains(it))
        );
        assert_eq!(forwarded("none").unwrap().iter().count(), 0);
        for list in ["SIGTERM", "9", "SIGUSR1,nothing", "0", "99"] {
            assert!(forwarded(list).is_err(), "{list}");
        }
    }
}
