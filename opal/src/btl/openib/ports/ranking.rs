//! Which of a host's usable ports a process keeps.

use std::collections::BTreeSet;

use super::Selected;
use crate::btl::openib::address::{MAX_DEVICES, MAX_RAILS};
use crate::btl::openib::config::Config;

/// Leaves the fastest and nearest ports in `usable`, in their order, and says why the others went.
/// At least one is left.
pub(super) fn keep_best<T>(usable: &mut Vec<(Selected, T)>, config: &Config) -> Vec<String> {
    let mut ranked = Vec::new();
    for (device, (one, _)) in usable.iter().enumerate() {
        ranked.extend(one.ports.iter().map(|port| ((device, port.number), port.rail())));
    }
    ranked.sort_by_key(|(_, rail)| rail.own_cost());
    let has_address = ranked.iter().any(|(_, rail)| !rail.is_link_local());
    let drops_idle = has_address && config.if_include.is_empty();
    ranked.retain(|(_, rail)| !(drops_idle && rail.is_link_local()));

    // Processes on different sockets may have no network in common among their nearest ports. So
    // all of them keep the one that is the best wherever they run.
    let room = config.max_btls.unwrap_or(MAX_RAILS).min(MAX_RAILS);
    let common = (0..ranked.len())
        .min_by_key(|&at| (ranked[at].1.own_cost().anywhere(), ranked[at].0))
        .expect("a device has a port");
    if room > 1 || ranked[0].1.subnet() != ranked[common].1.subnet() {
        ranked[..=common].rotate_right(1);
    }

    let (mut devices, mut kept) = (BTreeSet::new(), Vec::new());
    for &((device, port), _) in &ranked {
        if kept.len() < room && (devices.len() < MAX_DEVICES || devices.contains(&device)) {
            devices.insert(device);
            kept.push((device, port));
        }
    }
    let mut skipped = Vec::new();
    for (index, (Selected { device, ports, .. }, _)) in usable.iter_mut().enumerate() {
        for port in ports.extract_if(.., |port| !kept.contains(&(index, port.number))) {
            let why = match drops_idle && port.rail().is_link_local() {
                true => "has only a link-local address",
                false => "is not among the fastest and nearest",
            };
            skipped.push(format!("{}:{} {why}", device.name(), port.number));
        }
    }
    usable.retain(|(one, _)| !one.ports.is_empty());
    skipped
}
