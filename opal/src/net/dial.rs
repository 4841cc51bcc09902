//! The schedule of one dial: when each of the peer's addresses is tried, and what became of it.
//! Knows nothing of the handshake.

use std::net::SocketAddr;
use std::time::Duration;

/// The head start that an address has over the next.
const STAGGER: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The number of a connection in the making. None is used twice, and older ones are lower.
pub(super) type LineId = u64;

struct Route {
    address: SocketAddr,
    line: Option<LineId>,
    due: Duration,
    pause: Duration,
    outcome: Option<String>,
}

pub(super) struct Dial {
    /// The user wants a generation above this.
    pub after: u64,
    pub deadline: Duration,
    /// The line that has sent its proof. While there is one, no other is open.
    proven: Option<LineId>,
    routes: Vec<Route>,
}

impl Dial {
    pub fn new(addresses: &[SocketAddr], after: u64, now: Duration, patience: Duration) -> Self {
        let stagger = STAGGER.min(patience / (2 * addresses.len() as u32).max(1));
        let routes = addresses.iter().zip(0..).map(|(&address, place)| Route {
            address,
            line: None,
            due: now + stagger * place,
            pause: FIRST_PAUSE,
            outcome: None,
        });
        Self { after, deadline: now + patience, proven: None, routes: routes.collect() }
    }

    pub fn is_proven(&self) -> bool {
        self.proven.is_some()
    }

    /// Whether every address has been tried, and has failed.
    pub fn is_exhausted(&self) -> bool {
        self.routes.iter().all(|route| route.line.is_none() && route.outcome.is_some())
    }

    pub fn lines(&self) -> impl Iterator<Item = LineId> {
        self.routes.iter().filter_map(|route| route.line)
    }

    /// When there is next something to do.
    pub fn due(&self) -> Duration {
        let idle = self.routes.iter().filter(|route| route.line.is_none() && !self.is_proven());
        idle.map(|route| route.due).fold(self.deadline, Duration::min)
    }

    /// An address whose turn has come, which `line` now tries.
    pub fn start(&mut self, line: LineId, now: Duration) -> Option<SocketAddr> {
        if self.is_proven() {
            return None;
        }
        let route = self.routes.iter_mut().find(|r| r.line.is_none() && r.due <= now)?;
        route.line = Some(line);
        Some(route.address)
    }

    /// Ends the race in favour of `winner`, and gives the lines that lost.
    pub fn prove(&mut self, winner: LineId) -> Vec<LineId> {
        self.proven = Some(winner);
        self.routes.iter_mut().filter_map(|r| r.line.take_if(|line| *line != winner)).collect()
    }

    /// Notes why `line` ended, and gives its turn to the next address that has had none.
    pub fn fail(&mut self, line: LineId, why: &str, now: Duration) {
        self.proven.take_if(|proven| *proven == line);
        if let Some(route) = self.routes.iter_mut().find(|route| route.line == Some(line)) {
            route.line = None;
            route.outcome = Some(why.into());
            route.due = now + route.pause;
            route.pause = LONGEST_PAUSE.min(route.pause * 2);
        }
        let fresh = self.routes.iter_mut().find(|r| r.line.is_none() && r.outcome.is_none());
        if let Some(route) = fresh {
            route.due = now;
        }
    }

    /// Each address and what became of it. `state` describes a line that is still open.
    pub fn report(&self, state: impl Fn(LineId) -> &'static str) -> String {
        if self.routes.is_empty() {
            return "no address (each of the peer's is loopback, also this host's, or IPv6, which \
                    this host lacks; check btl_tcp_if_include and btl_tcp_if_exclude)"
                .into();
        }
        let routes = self.routes.iter().map(|route| {
            let outcome = route.outcome.as_deref().or(route.line.map(&state));
            format!("{} ({})", route.address, outcome.unwrap_or("not tried"))
        });
        routes.collect::<Vec<_>>().join(", ")
    }
}
