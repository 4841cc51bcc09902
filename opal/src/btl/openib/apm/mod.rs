//! Automatic path migration: keeping an alternate path loaded in a queue pair.
//!
//! It is only a short cut. A connection that fails without it is made again by the transport.

mod path;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use path::Hop;
pub use path::{PeerPort, Plan};

use super::events::{Events, Subscription};
use crate::verbs::{Alternate, Kind, Migration, Path, QueuePair};

/// Loads the first alternate path of a queue pair in RTS, and has the service thread load the next
/// after each migration. The subscription holds the queue pair, so drop it at tear-down. If the
/// plan has no path or the device refuses it, this returns `None` and reports nothing.
pub fn arm(events: &Events, pair: &Arc<QueuePair>, plan: &Plan) -> Option<Subscription> {
    if !plan.is_enabled() || !pair.device().attributes.migration {
        return None;
    }
    // Subscribe first, since a path may fail as soon as its alternate is loaded.
    let (held, kept) = (Arc::clone(pair), plan.clone());
    let migrated = move || match load_next(&held, &kept) {
        Ok(Hop { port, destination, .. }) => {
            format!("the next is from port {port} to LID {destination}")
        }
        Err(failure) => format!("{failure}; if this one fails, the connection will be made again"),
    };
    let subscription = events.on_migration(pair.id(), Box::new(migrated));
    load_next(pair, plan)
        .inspect_err(|failure| tracing::debug!("queue pair {}: {failure}", pair.number()))
        .ok()
        .map(|_| subscription)
}

/// Loads the path that follows the one in use. The error says why there is none.
fn load_next(pair: &QueuePair, plan: &Plan) -> Result<Hop, String> {
    let refused = |error| format!("the device refuses another path: {error}");
    let now = pair.query().map_err(refused)?;
    let current = Hop { port: now.port, path_bits: now.path.path_bits, destination: now.path.lid };
    let next =
        plan.after(current).map_err(|why| format!("no path is left, as {}", why.reason()))?;
    let path = Path {
        port: next.port,
        lid: next.destination,
        path_bits: next.path_bits,
        // The GIDs in a route header are those of the old pair of ports.
        global: now.path.global.filter(|_| next.port == now.port),
        ..now.path
    };
    let alternate = Alternate { path, pkey_index: now.pkey_index, timeout: now.timeout };
    match pair.load_alternate(&alternate) {
        Err(error) if !another_was_first(pair) => Err(refused(error)),
        _ => Ok(next),
    }
}

/// Every process that shares a receiving end of XRC hears of its migration, and all try to re-arm it.
fn another_was_first(pair: &QueuePair) -> bool {
    pair.kind() == Kind::XrcReceive
        && pair.query().is_ok_and(|now| now.migration != Migration::Migrated)
}
