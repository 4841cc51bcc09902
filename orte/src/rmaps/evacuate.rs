//! Moves ranks off lost hosts, and brings together ranks that must share a host. All other ranks
//! stay where they are.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use opal::help::Result;

use super::host::Hardware;
use super::{Map, Policy, bind};
use crate::error;
use crate::ras::Allocation;
use crate::sys::topology::Topology;

/// Returns `map` with no rank on a lost node, and each set of `ties` on one node. A rank or a set
/// that moves takes free slots among its program's hosts, or else goes to the host with the fewest
/// ranks for its slots. A node that gains ranks is bound anew.
pub fn evacuate(
    map: &Map,
    ties: &[Vec<u32>],
    allocation: &Allocation,
    topologies: &[&Topology],
    policy: &Policy,
    is_lost: impl Fn(u32) -> bool,
) -> Result<Map> {
    let Map { mut nodes, mut ranks } = map.clone();
    let node_of = |&rank: &u32| map.ranks[rank as usize].node;
    let ties = ties.iter().filter(|set| set.iter().all(|&rank| (rank as usize) < ranks.len()));
    let mut moving = Vec::from_iter(ties.cloned());
    let tied = BTreeSet::from_iter(moving.iter().flatten().copied());
    moving.extend((0..ranks.len() as u32).filter(|it| !tied.contains(it)).map(|rank| vec![rank]));
    moving.retain(|set| set.iter().map(node_of).any(|it| is_lost(it) || it != node_of(&set[0])));
    moving.iter().flatten().for_each(|rank| nodes[node_of(rank) as usize].ranks -= 1);

    let mut grown = BTreeSet::new();
    for set in moving {
        let (first, count) = (set[0], set.len() as u32);
        let choice = &allocation.choices[allocation.programs[ranks[first as usize].app as usize]];
        let has_room = |&at: &usize| {
            let (node, load) = (&allocation.nodes[at], &nodes[at]);
            !(is_lost(at as u32) || policy.no_local && node.here)
                && node.max_slots.is_none_or(|max_slots| load.ranks + count <= max_slots)
                && (load.ranks + count <= load.slots || policy.oversubscribe != Some(false))
        };
        // Prefer a free slot on a host that is in use, since that needs no new daemon.
        let cost = |&at: &usize| match &nodes[at] {
            load if load.ranks + count <= load.slots => (0, Reverse(load.ranks.min(1))),
            load => {
                ((u64::from(load.ranks + count) << 16) / u64::from(load.slots.max(1)), Reverse(0))
            }
        };
        let candidates = choice.candidates.iter().map(|candidate| candidate.node);
        let to = candidates.filter(has_room).min_by_key(cost).ok_or_else(|| match count {
            1 => error!("no host that is left may take rank {first}; give the job a spare host"),
            _ => error!(
                "no host may take rank {first} and the {} that share memory with it; give the job \
                 a host with {count} slots",
                count - 1
            ),
        })?;
        nodes[to].ranks += count;
        set.iter().for_each(|&rank| ranks[rank as usize].node = to as u32);
        grown.insert(to);
    }

    let hardware = Hardware::new(topologies.iter().copied(), policy);
    for node in grown {
        let (count, name) = (nodes[node].ranks as usize, &nodes[node].name);
        let (_, topology) = hardware.of(node).map_err(|error| error.at(name))?;
        // A binding that was asked for may not suit so many ranks. Running unbound is better than
        // failing.
        let sets = bind::bind(count, topology, policy).ok().filter(|_| policy.rankfile.is_none());
        let sets = sets.unwrap_or_else(|| bind::unbound(count, topology, policy));
        nodes[node].oversubscribed = bind::is_oversubscribed(&sets, topology);
        let local = ranks.iter_mut().filter(|at| at.node as usize == node);
        local.zip(sets).for_each(|(at, cpus)| at.cpus = cpus);
    }
    Ok(Map { nodes, ranks })
}
