//! The schedule of one dial: when each of the peer's addresses is tried, and what became of it.
//! Knows nothing of the handshake.

use std::net::SocketAddr;
use std::time::Duration;

/// The head start that an address has over the next.
const STAGGER: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Numbers a connection in the making. No number is used twice, and older attempts have lower ones.
pub(super) type AttemptId = u64;

struct Route {
    address: SocketAddr,
    attempt: Option<AttemptId>,
    due: Duration,
    pause: Duration,
    outcome: Option<String>,
}

pub(super) struct Dial {
    /// The user wants a generation above this.
    pub after: u64,
    pub deadline: Duration,
    /// The attempt that has sent its proof. While there is one, no other attempt is open.
    proven: Option<AttemptId>,
    routes: Vec<Route>,
}

impl Dial {
    pub fn new(addresses: &[SocketAddr], after: u64, now: Duration, timeout: Duration) -> Self {
        let stagger = STAGGER.min(timeout / (2 * addresses.len() as u32).max(1));
        let routes = addresses.iter().zip(0..).map(|(&address, place)| Route {
            address,
            attempt: None,
            due: now + stagger * place,
            pause: FIRST_PAUSE,
            outcome: None,
        });
        Self { after, deadline: now + timeout, proven: None, routes: routes.collect() }
    }

    pub fn is_proven(&self) -> bool {
        self.proven.is_some()
    }

    /// Whether every address has been tried, and has failed.
    pub fn is_exhausted(&self) -> bool {
        self.routes.iter().all(|route| route.attempt.is_none() && route.outcome.is_some())
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.routes.iter().filter_map(|route| route.attempt)
    }

    /// When there is next something to do.
    pub fn due(&self) -> Duration {
        let idle = self.routes.iter().filter(|route| route.attempt.is_none() && !self.is_proven());
        idle.map(|route| route.due).fold(self.deadline, Duration::min)
    }

    /// Assigns `attempt` to an address whose turn has come, and returns that address.
    pub fn start(&mut self, attempt: AttemptId, now: Duration) -> Option<SocketAddr> {
        if self.is_proven() {
            return None;
        }
        let route = self.routes.iter_mut().find(|r| r.attempt.is_none() && r.due <= now)?;
        route.attempt = Some(attempt);
        Some(route.address)
    }

    /// Ends the race in favour of `winner`, and returns the attempts that lost.
    pub fn prove(&mut self, winner: AttemptId) -> Vec<AttemptId> {
        self.proven = Some(winner);
        self.routes
            .iter_mut()
            .filter_map(|r| r.attempt.take_if(|attempt| *attempt != winner))
            .collect()
    }

    /// Notes why `attempt` ended, and lets the next untried address start at once.
    pub fn fail(&mut self, attempt: AttemptId, why: &str, now: Duration) {
        self.proven.take_if(|proven| *proven == attempt);
        if let Some(route) = self.routes.iter_mut().find(|route| route.attempt == Some(attempt)) {
            route.attempt = None;
            route.outcome = Some(why.into());
            route.due = now + route.pause;
            route.pause = LONGEST_PAUSE.min(route.pause * 2);
        }
        let fresh = self.routes.iter_mut().find(|r| r.attempt.is_none() && r.outcome.is_none());
        if let Some(route) = fresh {
            route.due = now;
        }
    }

    /// Lists each address and what became of it. `state` describes an attempt that is still open.
    pub fn report(&self, state: impl Fn(AttemptId) -> &'static str) -> String {
        if self.routes.is_empty() {
            return "no address (each of the peer's is loopback, also this host's, or IPv6, which \
                    this host lacks; check btl_tcp_if_include and btl_tcp_if_exclude)"
                .into();
        }
        let routes = self.routes.iter().map(|route| {
            let outcome = route.outcome.as_deref().or(route.attempt.map(&state));
            format!("{} ({})", route.address, outcome.unwrap_or("not tried"))
        });
        routes.collect::<Vec<_>>().join(", ")
    }
}
