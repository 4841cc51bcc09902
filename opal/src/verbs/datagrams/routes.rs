//! The address handles of one local port, which are slow to make and so are kept.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Address;
use crate::verbs::{AddressHandle, Domain, Gid, Global, Path};

/// Once this many remote ports are known, all are forgotten.
const LIMIT: usize = 4096;
/// The pause after a failure to make a handle. Such a try may have blocked for a second, so the
/// next is not made at once.
const PAUSE: Duration = Duration::from_millis(500);
/// After each try that does block for this long, the pause doubles, up to a limit. A port that is
/// never reached then takes little from a job that runs on another.
const SLOW: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);

/// When to try again, and the pause after that try.
type Retry = (Instant, Duration);

pub(super) struct Routes {
    domain: Arc<Domain>,
    template: Path,
    known: HashMap<(u16, Gid), Result<Arc<AddressHandle>, Retry>>,
}

impl Routes {
    pub fn new(domain: Arc<Domain>, template: Path) -> Self {
        Self { domain, template, known: HashMap::new() }
    }

    pub fn to(&mut self, address: &Address) -> Option<Arc<AddressHandle>> {
        let (key, mut pause) = ((address.lid, address.gid), PAUSE);
        match self.known.get(&key) {
            Some(Ok(handle)) => return Some(handle.clone()),
            Some(&Err((again, _))) if Instant::now() < again => return None,
            Some(&Err((_, next))) => pause = next,
            None if self.known.len() >= LIMIT => self.known.clear(),
            None => {}
        }
        // An address does not say whether its port needs a route header, and every port takes one.
        let global = self.template.global.map(|it| Global { gid: address.gid, ..it });
        let path = Path { lid: address.lid, global, ..self.template };
        let started = Instant::now();
        let made = AddressHandle::new(&self.domain, &path).map(Arc::new).map_err(|error| {
            tracing::debug!("there is no route to {address}: {error}");
            let next = if started.elapsed() < SLOW { PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
            (Instant::now() + pause, next)
        });
        self.known.insert(key, made.clone());
        made.ok()
    }
}
