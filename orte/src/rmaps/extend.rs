//! Places the processes of a spawned job among those that run already. It binds none of them.

use opal::help::Result;

use super::host::{Hardware, Host};
use super::{Load, Map, Placement, Policy, Topology};
use crate::cli::RANK_LIMIT;
use crate::error;
use crate::ras::{Allocation, Target};
use crate::wire::Brood;

/// The map of the new job alone. `busy` has the node of each process that runs. Free slots are
/// filled in order, and then the hosts that allow it are oversubscribed evenly.
pub fn extend(
    broods: &[Brood],
    busy: &[u32],
    allocation: &Allocation,
    topologies: &[&Topology],
    policy: &Policy,
    is_lost: impl Fn(usize) -> bool,
) -> Result<Map> {
    let total: u64 = broods.iter().map(|brood| u64::from(brood.count)).sum();
    if !(1..=RANK_LIMIT.into()).contains(&total) || broods.iter().any(|it| it.argv.is_empty()) {
        return Err(error!("{total} processes are asked for; a job has from 1 to {RANK_LIMIT}"));
    }
    let hardware = Hardware::new(topologies.iter().copied(), policy);
    let hosts = Host::all(allocation, &hardware, policy)?;
    let mut used = vec![0; hosts.len()];
    busy.iter().for_each(|&node| used[node as usize] += 1);

    let (find, mut ranks) = (allocation.finder(), Vec::new());
    for (app, brood) in (0..).zip(broods) {
        let named = brood.hosts.iter().map(|name| find(&Target::parse(name)?));
        let mut nodes = named.collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() {
            nodes.extend((0..hosts.len()).filter(|&at| !(policy.no_local && hosts[at].node.here)));
        }
        nodes.retain(|&node| !is_lost(node));
        for _ in 0..brood.count {
            let cost = |&at: &usize| {
                let (ranks, slots) = (used[at] + 1, hosts[at].slots);
                let load = if ranks <= slots {
                    0
                } else {
                    (u64::from(ranks) << 16) / u64::from(slots.max(1))
                };
                (!hosts[at].has_room_for(ranks), load)
            };
            let node = nodes.iter().copied().min_by_key(cost);
            let node =
                node.ok_or_else(|| error!("each host that it may use is lost; name another"))?;
            used[node] += 1;
            hosts[node].admit(used[node])?;
            let cpus =
                policy.cpu_set.as_ref().map(|_| hardware.of(node).map(|of| of.1.cpus().clone()));
            ranks.push(Placement { app, node: node as u32, cpus: cpus.transpose()? });
        }
    }
    let mut nodes: Vec<_> = (hosts.iter().zip(used).enumerate())
        .map(|(at, (host, used))| Load {
            name: host.node.name.clone(),
            slots: host.slots,
            ranks: 0,
            oversubscribed: hardware
                .of(at)
                .is_ok_and(|(_, it)| used as usize > it.usable.min(it.cpus().len())),
        })
        .collect();
    ranks.iter().for_each(|at| nodes[at.node as usize].ranks += 1);
    Ok(Map { nodes, ranks })
}
