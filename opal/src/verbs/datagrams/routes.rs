//! The address handles of one local port, which are slow to make and so are kept.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Address;
use crate::verbs::{AddressHandle, Domain, Gid, Global, Path};

/// Past so many remote ports, all are forgotten.
const LIMIT: usize = 4096;
/// A try that fails may have blocked for a second, so the next is not made at once.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Routes {
    domain: Arc<Domain>,
    /// What every path has in common.
    template: Path,
    /// A handle, or when to try again.
    known: HashMap<(u16, Gid), Result<Arc<AddressHandle>, Instant>>,
}

impl Routes {
    pub fn new(domain: Arc<Domain>, template: Path) -> Self {
        Self { domain, template, known: HashMap::new() }
    }

    pub fn to(&mut self, address: &Address) -> Option<Arc<AddressHandle>> {
        let key = (address.lid, address.gid);
        match self.known.get(&key) {
            Some(Ok(handle)) => return Some(handle.clone()),
            Some(&Err(again)) if Instant::now() < again => return None,
            None if self.known.len() >= LIMIT => self.known.clear(),
            _ => {}
        }
        // An address does not say whether its port needs a route header, and every port takes one.
        let global = self.template.global.map(|it| Global { gid: address.gid, ..it });
        let path = Path { lid: address.lid, global, ..self.template };
        let made = AddressHandle::new(&self.domain, &path).map(Arc::new).map_err(|error| {
            tracing::debug!("there is no route to {address}: {error}");
            Instant::now() + PAUSE
        });
        self.known.insert(key, made.clone());
        made.ok()
    }
}
