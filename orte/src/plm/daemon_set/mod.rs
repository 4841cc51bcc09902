//! The life of a job's daemons: who starts whom, which have answered, which are lost, how much
//! output each may send, and how they are shut down. A state machine with no clock or descriptor.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::heartbeat::{BEATS, Heartbeat};
use super::method;
use super::ticket::find_error_line;
use crate::proto::host::{Command, Ending, Event, Exit, Failure, Login, Method, Order, Report};
use crate::sys::topology::Topology;

/// How long a daemon that has sent its last report may take to close its connection.
const GOODBYE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Rules {
    /// The launch methods to try for a host, in order.
    pub methods: Vec<Method>,
    /// How many daemons one process starts.
    pub fan_out: usize,
    /// Whether daemons start daemons. If not, `fan_out` bounds the logins under way.
    pub tree: bool,
    pub startup: Duration,
    pub silence: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// The head is to start these daemons itself.
    Start(Method, Vec<Login>),
    Send(u32, Order),
    /// Pass on this event from a daemon's host.
    Deliver(u32, Event),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Queued,
    Starting { waited: Duration },
    Up { missed: u32 },
    Leaving { until: Duration },
    Gone,
}

#[derive(Debug)]
struct Daemon {
    login: Login,
    state: State,
    /// The index of the method that last started the daemon.
    method: usize,
    /// How earlier methods have failed.
    failures: Vec<String>,
    /// The name that the daemon's host has for itself, and its CPUs.
    host_info: Option<(String, Topology)>,
    /// Bytes of output that the daemon has sent, and has not yet had credit for.
    owed: usize,
}

#[derive(Debug)]
pub struct DaemonSet {
    rules: Rules,
    daemons: BTreeMap<u32, Daemon>,
    queue: VecDeque<u32>,
    /// The index of the method that has last worked, with which new hosts begin.
    method: usize,
    heartbeat: Heartbeat,
    /// Whether the user has suspended the job. Launchers may be stopped too, so no start times out.
    pub suspended: bool,
    actions: VecDeque<Action>,
}

impl DaemonSet {
    pub fn new(rules: Rules) -> Self {
        let (daemons, queue, actions) = Default::default();
        let heartbeat = Heartbeat::new(rules.silence);
        Self { heartbeat, rules, daemons, queue, method: 0, suspended: false, actions }
    }

    pub fn start_daemons(&mut self, logins: Vec<Login>) {
        for login in logins {
            if !self.daemons.contains_key(&login.daemon) {
                self.queue.push_back(login.daemon);
            }
            let (state, failures) = (State::Queued, Vec::new());
            let daemon = Daemon { login, state, method: 0, failures, host_info: None, owed: 0 };
            self.daemons.insert(daemon.login.daemon, daemon);
        }
        self.start(None, self.rules.fan_out);
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The name and CPUs of a daemon's host, once it has answered.
    pub fn host_info(&self, number: u32) -> Option<&(String, Topology)> {
        self.daemons.get(&number)?.host_info.as_ref()
    }

    pub fn is_ready(&self) -> bool {
        self.daemons.values().all(|daemon| matches!(daemon.state, State::Up { .. }))
    }

    /// Whether some daemon has yet to answer or to fail.
    pub fn is_starting(&self) -> bool {
        self.daemons.values().any(|daemon| matches!(daemon.state, State::Starting { .. }))
    }

    pub fn has_gone(&self, number: u32) -> bool {
        self.daemons.get(&number).is_some_and(|daemon| daemon.state == State::Gone)
    }

    pub fn is_gone(&self) -> bool {
        self.daemons.values().all(|daemon| daemon.state == State::Gone)
    }

    /// When [`tick`](Self::tick) is next due.
    pub fn deadline(&self) -> Duration {
        let leaving = self.daemons.values().filter_map(|daemon| match daemon.state {
            State::Leaving { until } => Some(until),
            _ => None,
        });
        leaving.fold(self.heartbeat.deadline(), Duration::min)
    }

    pub fn command(&mut self, number: u32, command: Command) {
        if self.daemons.get(&number).is_some_and(|d| matches!(d.state, State::Up { .. })) {
            self.actions.push_back(Action::Send(number, Order::Host(command)));
        }
    }

    /// Sends a command to every daemon that is up. `Finish` also abandons those that are not up yet.
    pub fn broadcast(&mut self, command: &Command) {
        let finishing = matches!(command, Command::Finish { .. });
        if finishing {
            self.queue.clear();
        }
        for (&number, daemon) in &mut self.daemons {
            match daemon.state {
                State::Up { .. } => {
                    self.actions.push_back(Action::Send(number, Order::Host(command.clone())));
                }
                State::Queued | State::Starting { .. } if finishing => daemon.state = State::Gone,
                _ => {}
            }
        }
    }

    /// Gives the daemons credit for the output that they have sent, so that they may send more.
    /// Returns false if no daemon needs credit.
    pub fn give_credit(&mut self) -> bool {
        let before = self.actions.len();
        for (&number, daemon) in &mut self.daemons {
            if daemon.owed > 0 && matches!(daemon.state, State::Up { .. }) {
                let credit = Order::Credit(std::mem::take(&mut daemon.owed));
                self.actions.push_back(Action::Send(number, credit));
            }
        }
        self.actions.len() > before
    }

    pub fn on_report(&mut self, number: u32, report: Report, now: Duration) {
        let Some(daemon) = self.daemons.get_mut(&number) else { return };
        if let State::Up { missed } = &mut daemon.state {
            *missed = 0;
        }
        match (daemon.state, report) {
            (State::Starting { .. }, Report::Hello { hostname, topology }) => {
                tracing::info!("the daemon on {} is up", daemon.login.host);
                (daemon.state, daemon.host_info) =
                    (State::Up { missed: 0 }, Some((hostname, topology)));
                self.actions.push_back(Action::Send(number, Order::Beat));
                self.method = daemon.method;
                match self.rules.tree && !method::invites(&self.rules.methods[self.method]) {
                    true => self.start(Some(number), self.rules.fan_out),
                    false => self.start(None, 1),
                }
            }
            (State::Gone, Report::Hello { .. }) => {
                self.actions.push_back(Action::Send(number, Order::Leave));
            }
            (State::Up { .. }, Report::Host(event)) => {
                if let Event::Output { bytes, .. } = &event {
                    daemon.owed += bytes.len();
                }
                self.actions.push_back(Action::Deliver(number, event));
            }
            (State::Up { .. }, Report::Ended(ending)) => self.on_launcher_exit(&ending),
            (State::Up { .. }, Report::Finished) => {
                daemon.state = State::Leaving { until: now + GOODBYE };
                self.actions.push_back(Action::Send(number, Order::Leave));
            }
            _ => {}
        }
    }

    /// Handles the exit of a launcher. A daemon that is up is lost only if the launcher's output
    /// says so.
    pub fn on_launcher_exit(&mut self, ending: &Ending) {
        if let Some((number, why)) = find_error_line(&ending.said) {
            return self.lose(number, why);
        }
        let last_line = ending.said.lines().map(str::trim).rfind(|line| !line.is_empty());
        let how = match ending.exit {
            Exit::Status(status) => format!("{} exited with status {status}", ending.program),
            Exit::Signal(signal) => format!("{} was killed by signal {signal}", ending.program),
        };
        let why = last_line.map_or(how.clone(), |line| format!("{line} ({how})"));
        let (mut again, mut next) = (Vec::new(), 0);
        for &number in &ending.daemons {
            let Some(daemon) = self.daemons.get_mut(&number) else { continue };
            let State::Starting { .. } = daemon.state else { continue };
            let methods = &self.rules.methods[daemon.method..];
            if methods.len() > 1 && method::allows_fallback(&methods[0], ending.exit) {
                tracing::info!("no daemon on {} yet: {why}", daemon.login.host);
                daemon.failures.extend(method::invites(&methods[0]).then(|| why.clone()));
                daemon.method += 1;
                next = daemon.method;
                again.push(daemon.login.clone());
            } else {
                daemon.failures.push(why.clone());
                daemon.failures.dedup();
                let all = daemon.failures.join("; then ");
                self.lose(number, &all);
            }
        }
        if !again.is_empty() {
            self.actions.push_back(Action::Start(self.rules.methods[next].clone(), again));
        }
    }

    /// Gives up on a daemon, and reports its host as failed.
    pub fn lose(&mut self, number: u32, why: &str) {
        let Some(daemon) = self.daemons.get_mut(&number) else { return };
        let what = match std::mem::replace(&mut daemon.state, State::Gone) {
            State::Queued | State::Starting { .. } => "cannot start the daemon",
            State::Up { .. } => "lost the host",
            State::Leaving { .. } | State::Gone => return,
        };
        let failure = Failure::fault(1, format!("{what}: {why}"));
        self.actions.push_back(Action::Deliver(number, Event::Failed(failure)));
    }

    pub fn tick(&mut self, now: Duration) {
        let beats = self.heartbeat.beats(now);
        let mut overdue = Vec::new();
        for (&number, daemon) in &mut self.daemons {
            match &mut daemon.state {
                State::Starting { waited } if beats && !self.suspended => {
                    *waited += self.heartbeat.interval();
                    if *waited > self.rules.startup {
                        overdue.push((number, self.rules.startup, "orte_startup_timeout"));
                    }
                }
                State::Up { missed } if beats => {
                    *missed += 1;
                    self.actions.push_back(Action::Send(number, Order::Beat));
                    if *missed >= BEATS {
                        overdue.push((number, self.rules.silence, "orte_heartbeat_timeout"));
                    }
                }
                State::Leaving { until } if *until <= now => daemon.state = State::Gone,
                _ => {}
            }
        }
        for (number, limit, parameter) in overdue {
            let seconds = limit.as_secs();
            self.lose(
                number,
                &format!("it was silent for {seconds} s; {parameter} sets this limit"),
            );
        }
    }

    /// Has a daemon, or else the head, start the next `count` in the queue.
    fn start(&mut self, parent: Option<u32>, count: usize) {
        let mut logins = Vec::new();
        for number in self.queue.drain(..count.min(self.queue.len())) {
            if let Some(daemon) = self.daemons.get_mut(&number) {
                daemon.state = State::Starting { waited: Duration::ZERO };
                daemon.method = self.method;
                logins.push(daemon.login.clone());
            }
        }
        let method = self.rules.methods[self.method].clone();
        self.actions.extend((!logins.is_empty()).then_some(match parent {
            Some(parent) => Action::Send(parent, Order::Start { method, logins }),
            None => Action::Start(method, logins),
        }));
    }
}
