//! The `orted` program: one host's part of a job, at the far end of the control channel. It follows
//! the head's orders, and acts on its own only when the head is gone.
//!
//! Once the head has answered, nothing here depends on the session that started it.

mod clock;
mod outbox;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use opal::help::Result;
use opal::mca::Settings;

use self::clock::Clock;
use self::outbox::Outbox;
use crate::error;
use crate::journal::{CLOCK_OFFSET, own_time};
use crate::odls::Host;
use crate::oob::{self, Oob};
use crate::plm::agents::Agents;
use crate::plm::heartbeat::{BEATS, Heartbeat};
use crate::plm::method;
use crate::plm::signals::{ENDING, Signals};
use crate::plm::ticket::{self, Ticket};
use crate::plm::{LAUNCHER_EXIT_TIMEOUT, invitation};
use crate::proto::host::{Command, Event, Failure, Order, Report};
use crate::proto::to_bytes;
use crate::reactor::{Interest, Reactor, Watched};
use crate::sys::host_variables::HostVariables;
use crate::sys::topology::Topology;

const HEAD: u32 = 0;
/// How long the daemon still waits for the head's first answer after its launch agent has hung up.
const GRACE_AFTER_HANG_UP: Duration = Duration::from_millis(500);

/// Runs the daemon that this process's environment describes.
///
/// # Safety
/// The process must have no other thread, since the program forks and goes on in the child.
pub unsafe fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let invited = match &words[..] {
        [.., flag, number, word] if flag == invitation::FLAG => number.parse().ok().zip(Some(word)),
        _ => None,
    };
    let Some(number) = invited.map(|(number, _)| number).or_else(ticket::own_number) else {
        let _ =
            writeln!(io::stderr(), "orted: mpirun starts this program on other hosts; run mpirun");
        return ExitCode::FAILURE;
    };
    let ticket =
        invited.map_or_else(Ticket::received, |(_, word)| invitation::accept(number, word));
    let daemon = ticket.and_then(|ticket| Daemon::new(number, ticket, invited.is_none()));
    let Err(error) = daemon.and_then(Daemon::run) else { return ExitCode::SUCCESS };
    let _ = io::stderr().write_all(ticket::error_line(number, error).as_bytes());
    ExitCode::FAILURE
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The head has not answered yet. Once the launch agent has hung up, this holds the deadline.
    Connecting(Option<Duration>),
    Serving,
    Leaving(Duration),
}

struct Daemon {
    ticket: Ticket,
    host: Host,
    reactor: Reactor,
    signals: Watched<Signals>,
    oob: Oob,
    agents: Agents,
    outbox: Outbox,
    phase: Phase,
    /// Our standard input, while its end would mean that the launch agent has hung up.
    agent_input: Option<Watched<io::Stdin>>,
    heartbeat: Heartbeat,
    clock: Clock,
    /// The number of heartbeats since the head's last message.
    missed: u32,
    started: Instant,
}

impl Daemon {
    fn new(number: u32, ticket: Ticket, has_input: bool) -> Result<Self> {
        let settings = Settings::load_with(&ticket.parameters)?;
        // This fails if we lead a process group already, as under Slurm, which serves as well.
        let _ = nix::unistd::setsid();
        let reported = ticket.signals.iter().filter_map(|&number| Signal::try_from(number).ok());
        let signals = Signals::catch(SigSet::from_iter(reported)).map_err(system)?;
        let reactor = Reactor::new().map_err(system)?;
        let signals = reactor.watch(signals, Interest::Read).map_err(system)?;
        let agent_input = has_input.then(|| reactor.watch(io::stdin(), Interest::Read));
        let variables = HostVariables::of_daemon(ticket.is_scheduled);
        let host =
            Host::new(&reactor, ticket.key, variables, ticket.is_scheduled).map_err(system)?;
        let mut oob =
            Oob::open(&reactor, &settings, ticket.job, ticket.key, number, Some(&ticket.head))?;
        oob.connect(HEAD, &ticket.head)?;
        Ok(Self {
            host,
            signals,
            oob,
            agents: Agents::new(&reactor),
            reactor,
            outbox: Outbox::default(),
            phase: Phase::Connecting(None),
            agent_input: agent_input.transpose().map_err(system)?,
            heartbeat: Heartbeat::new(ticket.silence),
            clock: Clock::default(),
            missed: 0,
            started: Instant::now(),
            ticket,
        })
    }

    fn run(mut self) -> Result<()> {
        self.report(&Report::Hello {
            hostname: crate::sys::hostname(),
            topology: Topology::of_this_host(),
        });
        loop {
            match (self.step(), self.phase) {
                (Ok(()), Phase::Leaving(until))
                    if self.started.elapsed() < until
                        && (self.oob.backlog(HEAD) > 0 || !self.agents.is_empty()) => {}
                (_, Phase::Leaving(_)) => return Ok(()),
                (Ok(()), _) => {}
                (Err(error), _) => {
                    self.host.on_command(Command::Finish { strays: true });
                    return Err(error);
                }
            }
        }
    }

    fn step(&mut self) -> Result<()> {
        let reading = self.outbox.has_room();
        self.wait(reading).map_err(system)?;
        // Signals come first, so that the head knows of one before it learns that a rank has died
        // of it.
        self.take_signals();
        self.host.poll(reading).map_err(system)?;
        self.pass_events(reading);
        for ending in self.agents.poll(self.host.take_other_children()) {
            self.report(&Report::Ended(ending));
        }
        for event in self.oob.poll() {
            match event {
                oob::Event::Message { bytes, .. } => {
                    let order = postcard::from_bytes(&bytes);
                    self.on_order(order.map_err(|_| error!("mpirun sent a damaged message"))?);
                }
                _ if matches!(self.phase, Phase::Leaving(_)) => {}
                oob::Event::Closed { .. } => return Err(error!("mpirun has left")),
                oob::Event::Lost { why, .. } => return Err(unreachable(&why)),
            }
        }
        self.on_tick()
    }

    fn take_signals(&mut self) {
        while let Some((signal, sender)) = self.signals.next_with_sender() {
            let name = std::fs::read(format!("/proc/{sender}/comm")).unwrap_or_default();
            if self.ticket.signals.contains(&(signal as i32)) || name == b"slurmstepd\n" {
                self.report(&Report::Host(Event::Signalled(signal as i32)));
            } else if ENDING.contains(&signal) && signal != Signal::SIGHUP {
                let failure =
                    Failure::fault(128 + signal as u8, format!("the daemon got {signal}"));
                self.report(&Report::Host(Event::Failed(failure)));
            }
        }
    }

    fn wait(&mut self, reading: bool) -> io::Result<()> {
        let phase_end = match self.phase {
            Phase::Connecting(until) => until,
            Phase::Serving => None,
            Phase::Leaving(until) => Some(until),
        };
        let deadline = phase_end.into_iter().chain(self.outbox.deadline());
        let deadline = deadline.fold(self.heartbeat.deadline(), Duration::min);
        let left = deadline.saturating_sub(self.started.elapsed());
        let timeouts = [self.oob.timeout(), self.host.timeout(reading)].into_iter().flatten();
        self.reactor.wait(Some(timeouts.fold(left, Duration::min)))?;
        // No input follows the script, so the descriptor can only be ready because it has ended.
        if self.agent_input.take_if(|input| input.take_ready()).is_some() {
            self.phase = Phase::Connecting(Some(self.started.elapsed() + GRACE_AFTER_HANG_UP));
        }
        Ok(())
    }

    fn on_order(&mut self, order: Order) {
        self.missed = 0;
        if let Phase::Connecting(_) = self.phase {
            (self.phase, self.agent_input) = (Phase::Serving, None);
            self.report(&Report::Time(own_time()));
        }
        match order {
            Order::Beat => {}
            Order::Time { asked, head } => {
                CLOCK_OFFSET.store(self.clock.offset(asked, head, own_time()), Relaxed);
            }
            Order::Start { method, logins } => {
                for ending in self.agents.start(method::calls(&method, &self.ticket, None, &logins))
                {
                    self.report(&Report::Ended(ending));
                }
            }
            Order::Host(command) => {
                let is_last = matches!(command, Command::Finish { .. });
                self.host.on_command(command);
                self.pass_events(false);
                if is_last {
                    self.report(&Report::Finished);
                }
            }
            Order::Credit(bytes) => self.outbox.credit(bytes),
            Order::Leave => {
                self.oob.close(HEAD);
                self.agents.dismiss();
                self.phase = Phase::Leaving(self.started.elapsed() + LAUNCHER_EXIT_TIMEOUT);
            }
        }
    }

    fn on_tick(&mut self) -> Result<()> {
        let now = self.started.elapsed();
        if matches!(self.phase, Phase::Connecting(Some(until)) if until <= now) {
            return Err(error!("its standard input ended early; the launcher must keep that open"));
        }
        // Until the head has answered, only the channel's own timeout applies, since its error says
        // which addresses were tried.
        if self.heartbeat.beats(now) && self.phase == Phase::Serving {
            self.missed += 1;
            self.report(&Report::Beat);
            if self.host.is_watching() {
                self.report(&Report::Time(own_time()));
            }
        }
        match self.missed {
            ..BEATS => Ok(()),
            _ => {
                Err(unreachable(&format!("it was silent for {} s", self.ticket.silence.as_secs())))
            }
        }
    }

    fn pass_events(&mut self, was_read: bool) {
        for event in self.outbox.pass(self.host.take_events(), was_read, self.started.elapsed()) {
            self.report(&Report::Host(event));
        }
    }

    fn report(&mut self, report: &Report) {
        if !matches!(self.phase, Phase::Leaving(_)) {
            self.oob.send(HEAD, to_bytes(report));
        }
    }
}

fn system(error: io::Error) -> opal::help::Error {
    error!("the daemon cannot go on: {error}")
}

fn unreachable(why: &str) -> opal::help::Error {
    error!("mpirun cannot be reached from there: {why}")
}
