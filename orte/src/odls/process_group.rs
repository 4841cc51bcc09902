//! The processes of a job on this host, descendants included: signalling them, reaping them, and
//! making sure that none outlives a job that fails.
//!
//! The processes share a process group, led by a *keeper*. The keeper is a child that sleeps on a
//! pipe from us, the *lifeline*. If that closes because we were killed, the keeper kills the group
//! and seals our log in the journal.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, PipeWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, killpg, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpid, setpgid};

use super::seen_signals::{self, SeenSignals};
use crate::journal::{self, Journal};
use crate::proto::host::Exit;
use crate::reactor::{Interest, Reactor, Watched, sleep_on};

/// How long the keeper waits for the processes that it has killed.
const LAST_PROCESS: Duration = Duration::from_secs(2);

pub struct ProcessGroup {
    keeper: Pid,
    /// Until the keeper is reaped, no other group can have its number.
    has_keeper: bool,
    lifeline: PipeWriter,
    seen: SeenSignals,
    /// An entry of the environment that all descendants inherit, and no other process has.
    mark: String,
    ranks: HashMap<Pid, u32>,
    exits: Watched<SignalFd>,
    /// Children that have been reaped and were not ranks.
    pub others: Vec<(Pid, Exit)>,
}

impl ProcessGroup {
    /// Call this before any thread starts.
    pub fn new(reactor: &Reactor, mark: String) -> io::Result<Self> {
        // SAFETY: no handler is installed. Were SIGCHLD left ignored, exit statuses would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let child_ended = SigSet::from(Signal::SIGCHLD);
        child_ended.thread_block()?;

        let ((watched, lifeline), (seen, reporter)) = (io::pipe()?, seen_signals::pair()?);
        // The keeper starts with all signals blocked, since signals for the ranks go to its whole
        // group.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: there is no other thread, so the child may do anything.
        let keeper = match unsafe { fork() }? {
            ForkResult::Parent { child } => child,
            ForkResult::Child => {
                drop(lifeline);
                // Under another name, the keeper survives a user who kills every `mpirun`.
                let _ = nix::sys::prctl::set_name(c"skein-keeper");
                run_keeper(&reporter.read_to_end(watched), &mark)
            }
        };
        mask.thread_set_mask()?;
        setpgid(keeper, keeper)?;
        let exits =
            SignalFd::with_flags(&child_ended, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            keeper,
            has_keeper: true,
            lifeline,
            seen,
            mark,
            ranks: HashMap::new(),
            exits: reactor.watch(exits, Interest::Read)?,
            others: Vec::new(),
        })
    }

    /// The process group for new ranks. If the keeper was killed, each rank starts its own.
    pub fn group(&self) -> Pid {
        if self.has_keeper { self.keeper } else { Pid::from_raw(0) }
    }

    /// Fails if a process that a rank has started is running and has been orphaned.
    pub fn require_no_orphan(&self) -> Result<(), String> {
        let children = std::fs::read_to_string(format!("/proc/self/task/{}/children", getpid()));
        let children = children.unwrap_or_default();
        let pids = children.split_whitespace().filter_map(|it| it.parse().ok()).map(Pid::from_raw);
        let mut others = pids.filter(|pid| *pid != self.keeper && !self.ranks.contains_key(pid));
        let is_orphan = |&pid: &Pid| {
            is_alive(pid) && (getpgid(Some(pid)) == Ok(self.keeper) || is_marked(pid, &self.mark))
        };
        let Some(pid) = others.find(is_orphan) else { return Ok(()) };
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        Err(format!(
            "a rank has left `{}` running in the background, which a restart cannot bring back; \
             start it outside mpirun",
            name.trim_end()
        ))
    }

    /// Tells the keeper the job's directory and the name of our logs in its journal. From now on
    /// the ranks' orphans become our children, so that the watcher may still read their memory.
    pub fn set_journal(&self, job: &OsStr, name: &str) {
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let _ =
            (&self.lifeline).write_all(&[job.as_bytes(), b"\0", name.as_bytes(), b"\0"].concat());
    }

    pub fn adopt(&mut self, pid: Pid, rank: u32) {
        self.ranks.insert(pid, rank);
    }

    pub fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }

    /// Reaps children until one is a rank, and returns that. Call it until it returns `None`.
    pub fn reap(&mut self) -> Option<(u32, Exit)> {
        let _ = self.exits.read_signal();
        loop {
            let (pid, exit) = next_exit()?;
            self.has_keeper &= pid != self.keeper;
            if let Some(rank) = self.ranks.remove(&pid) {
                return Some((rank, exit));
            }
            self.others.push((pid, exit));
        }
    }

    /// Whether somebody else has just sent `signal` to all the processes. A SIGCONT never counts,
    /// since they may have been stopped again.
    pub fn has_received(&mut self, signal: Signal) -> bool {
        self.seen.has_seen(signal) && signal != Signal::SIGCONT
    }

    /// Sends `signal` to every process once.
    pub fn signal(&self, signal: Signal) {
        for &pid in self.ranks.keys() {
            // Programs such as `timeout` start a group of their own.
            let _ = match getpgid(Some(pid)) {
                Ok(group) if group == self.keeper && self.has_keeper => continue,
                Ok(group) if group == pid => killpg(group, signal),
                _ => kill(pid, signal),
            };
        }
        if self.has_keeper {
            let _ = killpg(self.keeper, signal);
        }
    }

    pub fn pid(&self, rank: u32) -> Option<Pid> {
        self.ranks.iter().find(|(_, it)| **it == rank).map(|(&pid, _)| pid)
    }

    /// Kills the chosen ranks, and the process groups that they lead.
    pub fn kill_ranks(&self, is_chosen: impl Fn(u32) -> bool) {
        for (&pid, _) in self.ranks.iter().filter(|(_, rank)| is_chosen(**rank)) {
            let leads = getpgid(Some(pid)) == Ok(pid);
            let _ = if leads { killpg(pid, Signal::SIGKILL) } else { kill(pid, Signal::SIGKILL) };
        }
    }

    /// Kills every process except the keeper, which could not be forked again now that there are
    /// threads.
    pub fn clear(&mut self) {
        self.kill_ranks(|_| true);
        if self.has_keeper {
            kill_group_members(self.keeper);
        }
        kill_marked(&self.mark);
    }

    /// Kills the keeper and the ranks that are left, and with `strays` all their descendants too.
    pub fn kill(&mut self, strays: bool) {
        if strays {
            kill_marked(&self.mark);
            self.signal(Signal::SIGKILL);
        } else {
            self.kill_ranks(|_| true);
            let _ = self.has_keeper.then(|| kill(self.keeper, Signal::SIGKILL));
        }
        // The ranks are reaped so that their memory is free when the next job starts. A rank that
        // is stuck in the kernel must not keep us for ever.
        let deadline = Instant::now() + Duration::from_secs(5);
        loop {
            while self.reap().is_some() {}
            let left = deadline.saturating_duration_since(Instant::now());
            if (self.is_empty() && !self.has_keeper) || left.is_zero() {
                return;
            }
            let mut exits = [PollFd::new(self.exits.as_fd(), PollFlags::POLLIN)];
            let _ = sleep_on(&mut exits, Some(left));
        }
    }
}

/// Reaps a child, if one has ended. nix cannot report death by a real-time signal.
fn next_exit() -> Option<(Pid, Exit)> {
    let mut status = 0;
    // SAFETY: the pointer is valid for the call.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    let exit = match libc::WIFSIGNALED(status) {
        true => Exit::Signal(libc::WTERMSIG(status)),
        false => Exit::Status(libc::WEXITSTATUS(status) as u8),
    };
    (pid > 0).then_some((Pid::from_raw(pid), exit))
}

/// The keeper's work once the launcher is gone. `received` is all that came through the lifeline.
fn run_keeper(received: &[u8], mark: &str) -> ! {
    let mut killed = kill_marked(mark);
    if let [.., job, name, _] = Vec::from_iter(received.split(|&byte| byte == 0))[..] {
        killed.extend(kill_group_members(getpid()));
        let deadline = Instant::now() + LAST_PROCESS;
        while killed.iter().copied().any(is_alive) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let journal = Journal::of(OsStr::from_bytes(job).as_ref());
        let _ = journal::seal(&journal, &String::from_utf8_lossy(name));
    }
    let _ = killpg(getpid(), Signal::SIGKILL);
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(0) }
}

fn all_processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Kills every process in the keeper's group except the keeper, and returns their ids.
fn kill_group_members(keeper: Pid) -> HashSet<Pid> {
    // A process may fork while the list is read, so this repeats until it finds no new one.
    let mut seen = HashSet::new();
    let follows = |pid: &Pid| *pid != keeper && getpgid(Some(*pid)) == Ok(keeper);
    while all_processes()
        .filter(|pid| follows(pid) && seen.insert(*pid))
        .map(|pid| kill(pid, Signal::SIGKILL))
        .fold(false, |any, sent| any | sent.is_ok())
    {}
    seen
}

/// Whether a process can still write files. A dying one closes its files before it loses its `cwd`.
fn is_alive(pid: Pid) -> bool {
    std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
}

/// Whether a process was started with `mark` in its environment.
fn is_marked(pid: Pid, mark: &str) -> bool {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|variable| variable == mark.as_bytes())
}

/// Kills every process that has `mark` in its environment, and returns their ids.
fn kill_marked(mark: &str) -> HashSet<Pid> {
    all_processes()
        .filter(|&pid| is_marked(pid, mark) && kill(pid, Signal::SIGKILL).is_ok())
        .collect()
}
