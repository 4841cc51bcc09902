//! One host's part of a job: it starts the processes, reads their output, serves their requests and
//! reports their exits. It carries out the head's [`Command`]s, reports [`Event`]s, and decides
//! nothing.

mod input;
mod journaling;
pub mod limits;
mod pmi;
mod pmi_service;
mod process_group;
pub mod program;
pub mod restore;
mod seen_signals;
mod server;
mod spawn;
mod stacks;
mod streams;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::iter::repeat_n;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::sched::CpuSet;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use self::input::RankInput;
use self::journaling::Journaling;
use self::pmi::PmiSockets;
use self::process_group::ProcessGroup;
use self::program::{Contacts, NOT_EXECUTABLE, Prepared};
use self::server::Server;
use self::spawn::Child;
use self::streams::Streams;
use crate::journal::watch::Watch;
use crate::proto::host::{Command, Event, Exit, Failure, Launch, Process, Started, Stream};
use crate::proto::snapc::{Note, Order, Report};
use crate::proto::{Key, rank};
use crate::reactor::Reactor;
use crate::sys;
use crate::sys::host_variables::HostVariables;

/// Descriptors that we need besides the ranks' own.
const SPARE_DESCRIPTORS: u64 = 32;

pub struct Host {
    reactor: Reactor,
    /// The job's key. No command carries it, since commands may cross the network in the clear.
    key: Key,
    server_name: String,
    processes: ProcessGroup,
    server: Server,
    pmi: PmiSockets,
    streams: Streams,
    input: Option<RankInput>,
    journaling: Journaling,
    events: Vec<Event>,
    /// Each launch owes the head one [`Event::AllExited`] and one [`Event::Quiet`]. These count
    /// them.
    owed: [usize; 2],
    /// The attempt whose [`Command::Clear`] waits for the ranks to be gone.
    clearing: Option<u32>,
    pub variables: HostVariables,
    /// Whether a scheduler may send the ranks the same signals as the head does.
    is_scheduled: bool,
}

/// What all the ranks of a launch start with.
struct Common {
    /// Only the programs that run on this host, since the others may not exist here.
    programs: BTreeMap<u32, Prepared>,
    dev_null: File,
    terminal: Option<File>,
    descriptors: (u64, u64),
    /// The descriptor number of each rank's PMI socket.
    pmi_number: RawFd,
    /// Whether the limit on descriptors leaves room for the PMI sockets.
    serves_pmi: bool,
}

impl Host {
    /// Call this before any thread starts.
    pub fn new(
        reactor: &Reactor,
        key: Key,
        variables: HostVariables,
        is_scheduled: bool,
    ) -> io::Result<Self> {
        let unique = u128::from_be_bytes(sys::random().map_err(io::Error::other)?);
        let server_name = format!("skein-{unique:032x}");
        let mark = format!("{}={server_name}", rank::SERVER_VARIABLE);
        Ok(Self {
            // This forks the keeper, which must inherit none of the descriptors that follow.
            processes: ProcessGroup::new(reactor, mark)?,
            server: Server::new(reactor, &server_name)?,
            pmi: PmiSockets::new(reactor),
            streams: Streams::new(reactor),
            journaling: Journaling::new(reactor)?,
            reactor: reactor.clone(),
            key,
            input: None,
            server_name,
            events: Vec::new(),
            owed: [0; 2],
            clearing: None,
            variables,
            is_scheduled,
        })
    }

    /// How long the loop may sleep before it calls [`poll`](Self::poll) with this `read_output`.
    pub fn timeout(&self, read_output: bool) -> Option<Duration> {
        (read_output && self.streams.has_ready()).then_some(Duration::ZERO)
    }

    /// Serves what the reactor has found ready. Without `read_output`, output stays in the ranks'
    /// pipes and slows them down.
    pub fn poll(&mut self, read_output: bool) -> io::Result<()> {
        let exits = Vec::from_iter(std::iter::from_fn(|| self.processes.reap()));
        if !exits.is_empty() {
            // A rank may have sent a last request since the wait, which must precede its exit.
            self.reactor.wait(Some(Duration::ZERO))?;
        }
        if read_output {
            self.streams.poll(&mut self.events)?;
        }
        self.pmi.poll(|rank| self.server.is_taken(rank), &mut self.events);
        let known = self.events.len();
        self.server.poll(|rank| self.pmi.is_member(rank), &mut self.events)?;
        self.journaling.poll(&mut self.events);
        for event in &self.events[known..] {
            match *event {
                Event::Snapc { rank, note: Note { report: Report::AskLag, .. } } => {
                    let lag = self.input.as_ref().and_then(|input| input.lag(rank));
                    self.server.order(&[rank], &Order::Lag(lag));
                }
                Event::Snapc { note: Note { report: Report::RanOn, .. }, .. } => {
                    self.journaling.has_run_on = true;
                }
                // Here a failure means that the journal's fence has been raised. The head may be
                // out of reach then, so the host ends its processes by itself.
                Event::Failed(_) => self.processes.clear(),
                _ => {}
            }
        }
        self.events.extend(self.input.as_mut().and_then(RankInput::write));
        self.events.extend(exits.into_iter().map(|(rank, exit)| Event::Exited { rank, exit }));
        self.report_end();
        Ok(())
    }

    /// Whether some rank is past the first byte of its input.
    pub fn has_read_input(&self) -> bool {
        let offsets = self.input.as_ref().map_or(Ok(Vec::new()), RankInput::offsets);
        !offsets.is_ok_and(|all| all.iter().all(|&(_, offset)| offset == 0))
    }

    /// Whether the processes' changes to files are being recorded.
    pub fn is_watching(&self) -> bool {
        self.journaling.watch.is_some()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// The children of this process that have ended and were not ranks.
    pub fn take_other_children(&mut self) -> Vec<(Pid, Exit)> {
        std::mem::take(&mut self.processes.others)
    }

    pub fn on_command(&mut self, command: Command) {
        match command {
            Command::Launch(launch) => {
                let mut started = Vec::new();
                match self.launch(&launch, &mut started) {
                    Ok(()) => {}
                    Err(failure) if launch.first.is_none() => {
                        self.events.push(Event::Failed(failure))
                    }
                    Err(Failure { message, .. }) => {
                        let unstarted =
                            |it: &Process| Event::Unstarted { rank: it.rank, why: message.clone() };
                        self.events.extend(launch.processes[started.len()..].iter().map(unstarted));
                    }
                }
                self.events.push(Event::Started(started));
                self.owed = self.owed.map(|count| count + 1);
                self.report_end();
            }
            Command::Reply { ranks, reply } => {
                let (by_pmi, ours): (Vec<_>, Vec<_>) =
                    ranks.iter().partition(|&&rank| self.pmi.is_member(rank));
                self.server.reply(&ours, &reply);
                self.pmi.reply(&by_pmi, &reply, &mut self.events);
            }
            Command::Snapc { ranks, order } => {
                if order == Order::Exit && !self.journaling.has_run_on {
                    self.journaling.watch.iter().for_each(Watch::note_still);
                }
                self.server.order(&ranks, &order);
            }
            Command::Cut { number, is_whole } => {
                self.streams.drain(&mut self.events);
                let (input, result) = match self.input.as_ref().map(RankInput::offsets).transpose()
                {
                    Ok(input) => (input.unwrap_or_default(), Ok(())),
                    Err(error) => {
                        (Vec::new(), Err(format!("cannot tell how much input was read: {error}")))
                    }
                };
                self.events.push(Event::Drained { number, input });
                let result =
                    if is_whole { result.and(self.processes.require_no_orphan()) } else { result };
                if let Err(error) = self.journaling.cut(number, is_whole, result) {
                    self.events.push(Event::Cut { number, result: Err(error.to_string()) });
                }
            }
            Command::Restore(restore) => {
                let epoch = restore.epoch;
                if let Err(error) = self.journaling.restore(restore) {
                    self.events.push(Event::Restorable { epoch, result: Err(error.to_string()) });
                }
            }
            Command::Trace { ranks } => {
                let running =
                    ranks.into_iter().filter_map(|it| Some((it, self.processes.pid(it)?)));
                self.events.push(Event::Traced(stacks::trace(&Vec::from_iter(running))));
            }
            Command::Survey { ranks, survey } => self.server.survey(&ranks, survey),
            Command::Input(bytes) => {
                self.events.extend(self.input.as_mut().and_then(|input| input.offer(bytes)));
            }
            Command::Signal(number) => {
                if let Ok(signal) = Signal::try_from(number)
                    && !(self.is_scheduled && self.processes.has_received(signal))
                {
                    self.processes.signal(signal);
                }
            }
            Command::Kill { ranks } => self.processes.kill_ranks(|rank| ranks.contains(&rank)),
            Command::Finish { strays } => {
                self.processes.kill(strays);
                self.journaling
                    .close(strays.then_some(|| while self.processes.reap().is_some() {}));
                self.streams.finish(&mut self.events);
            }
            Command::Clear { attempt } => {
                self.processes.clear();
                self.server.clear();
                self.pmi.clear();
                (self.input, self.owed, self.clearing) = (None, [0; 2], Some(attempt));
                self.report_end();
            }
        }
    }

    fn report_end(&mut self) {
        if let Some(attempt) = self.clearing.take_if(|_| self.processes.is_empty()) {
            self.journaling.close(Some(|| while self.processes.reap().is_some() {}));
            self.streams.finish(&mut self.events);
            self.events.push(Event::Cleared { attempt });
        }
        if self.processes.is_empty() {
            self.events.extend(repeat_n(Event::AllExited, std::mem::take(&mut self.owed[0])));
        }
        if self.processes.is_empty() && self.streams.is_empty() {
            self.events.extend(repeat_n(Event::Quiet, std::mem::take(&mut self.owed[1])));
        }
    }

    fn launch(&mut self, launch: &Launch, started: &mut Vec<Started>) -> Result<(), Failure> {
        let system = |error: io::Error| Failure::new(1, format!("cannot start the ranks: {error}"));
        let used = launch.processes.iter().map(|process| process.program);
        let used: BTreeMap<_, _> = used.map(|at| (at, &launch.programs[at as usize])).collect();
        if let Some(directory) = &launch.directory {
            program::enter(directory.as_ref(), used.values().copied())?;
        }
        // Each attempt has its own key, so that no survivor of another can join it.
        let key = u128::from_be_bytes(self.key).wrapping_add(launch.attempt.into()).to_be_bytes();
        let listeners = launch.watch.as_ref().map_or(0, |_| launch.processes.len() as u64);
        let descriptors = raise_descriptor_limit(launch.processes.len() as u64, listeners)?;
        if let Some(setup) = &launch.watch {
            self.events.extend(self.journaling.open(setup).map_err(system)?.map(Event::Unwatched));
            if let Some(watch) = &self.journaling.watch {
                self.processes.set_journal(&setup.job, &watch.name);
            }
        }
        let dev_null = File::open("/dev/null").map_err(system)?;
        let pmi_number = pmi_number(descriptors.0);
        let contacts = Contacts { server: &self.server_name, key, pmi: pmi_number };
        let prepare =
            |(at, each)| Ok((at, program::prepare(each, launch, &contacts, &self.variables)?));
        let common = Common {
            programs: used.into_iter().map(prepare).collect::<Result<_, _>>()?,
            descriptors,
            dev_null,
            pmi_number,
            serves_pmi: 4 * launch.processes.len() as u64 + listeners + SPARE_DESCRIPTORS
                <= descriptors.1,
            terminal: File::open("/dev/tty").ok(),
        };
        self.server.expect(key, launch.processes.iter().map(|process| process.rank));

        if launch.first.is_none() {
            self.input = Some(RankInput::new(launch.reading.clone()));
        }
        for (local_rank, process) in launch.processes.iter().enumerate() {
            let reads = launch.input.reaches(process.rank);
            let mut pipe = None;
            match self.input.as_mut().filter(|_| reads) {
                Some(input) if launch.copied_input => {
                    pipe = Some(input.open(&self.reactor, process.rank).map_err(system)?)
                }
                Some(input) => input.note_inherited(process.rank),
                None => {}
            }
            let stdin = match &pipe {
                Some(reader) => Some(reader.as_fd()),
                // The rank inherits our own descriptor, so that input which it does not read stays
                // there.
                None if reads => None,
                None => Some(common.dev_null.as_fd()),
            };
            let running = self.start(launch, &common, local_rank, stdin).map_err(|error| {
                let name = launch.programs[process.program as usize].argv[0].display();
                let hint = match error.kind() {
                    io::ErrorKind::NotFound => "check the interpreter on its #! line",
                    io::ErrorKind::PermissionDenied => "check its permissions",
                    _ => "check the limits that ulimit -a shows",
                };
                let rank = process.rank - launch.first.unwrap_or(0);
                Failure::new(
                    NOT_EXECUTABLE,
                    format!("cannot start \"{name}\" as rank {rank}: {error}; {hint}"),
                )
            })?;
            started.push(running);
        }
        Ok(())
    }

    fn start(
        &mut self,
        launch: &Launch,
        common: &Common,
        local_rank: usize,
        stdin: Option<BorrowedFd>,
    ) -> io::Result<Started> {
        let process = &launch.processes[local_rank];
        let (rank, program) = (process.rank, &common.programs[&process.program]);
        let stdout = self.streams.open(rank, Stream::Stdout, launch.terminal)?;
        let stderr: Option<OwnedFd> =
            (!launch.merge).then(|| self.streams.open(rank, Stream::Stderr, false)).transpose()?;
        let variables = program::rank_variables(rank, rank - launch.first.unwrap_or(0), local_rank);
        let pmi = common.serves_pmi.then(|| self.pmi.open(rank)).transpose()?;
        let child = Child {
            file: &program.file,
            argv: &program.argv,
            environment: variables
                .iter()
                .chain(&program.environment)
                .map(CString::as_c_str)
                .collect(),
            directory: program.directory.as_deref(),
            stdin,
            stdout: stdout.as_fd(),
            stderr: stderr.as_ref().unwrap_or(&stdout).as_fd(),
            socket: pmi.as_ref().map(|socket| (socket.as_fd(), common.pmi_number)),
            cpus: process.cpus.as_deref().map(cpu_set),
            group: self.processes.group(),
            terminal: common.terminal.as_ref().map(File::as_fd),
            descriptors: common.descriptors,
            ignored: launch.ignored_signal.and_then(|number| number.try_into().ok()),
            filter: self.journaling.watch.as_ref().and_then(|watch| watch.filter().ok()),
        };
        let spawned = child.spawn();
        // A process whose `exec` has failed has sent its seccomp listener too, which must be taken.
        let adopted = self.journaling.watch.as_mut().map_or(Ok(()), |it| it.adopt(spawned.ok()));
        let pid = spawned?;
        tracing::info!("rank {rank} is process {pid}");
        self.processes.adopt(pid, rank);
        adopted?;
        Ok(Started { rank, pid: pid.as_raw() as u32, file: program.file.as_bytes().into() })
    }
}

/// The descriptor number for the ranks' PMI socket, given their soft `limit` on descriptors.
///
/// A descendant may inherit `PMI_FD` without the socket, and other MPI libraries write to that
/// number unchecked. Files get the lowest free number, so we take the highest that ranks do not
/// inherit.
fn pmi_number(limit: u64) -> RawFd {
    // Shell scripts use low numbers, and the kernel's table of descriptors grows with the highest.
    let (lowest, end) = (20, limit.min(4096) as RawFd);
    // SAFETY: this touches no memory, and fails if the number is not open.
    let is_inherited = |number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0;
    (lowest..end).rfind(|&number| !is_inherited(number)).unwrap_or(lowest)
}

fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        // This fails only for a number too large for a mask, and these numbers came from a mask.
        let _ = set.set(cpu);
    }
    set
}

/// Raises our limit on descriptors to the hard one, and returns the original limits for the ranks.
fn raise_descriptor_limit(ranks: u64, listeners: u64) -> Result<(u64, u64), Failure> {
    let failed = |errno| Failure::new(1, format!("cannot raise the limit on open files: {errno}"));
    let (soft, hard) = limits::raise().map_err(failed)?;
    // A rank that does not use MPI costs only two descriptors, for its output.
    if 2 * ranks + listeners + SPARE_DESCRIPTORS > hard {
        let wanted = 3 * ranks + listeners + SPARE_DESCRIPTORS;
        let message = format!(
            "{ranks} ranks need {wanted} open files, but the hard limit is {hard}; raise ulimit -Hn, \
             or ask for fewer"
        );
        return Err(Failure::new(1, message));
    }
    Ok((soft, hard))
}
