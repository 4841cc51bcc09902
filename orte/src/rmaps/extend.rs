//! Places the processes of a spawned job among those that run already. It binds them only if the
//! spawn asks for that.

use opal::help::Result;

use super::host::{Hardware, Host};
use super::round_robin::Mapper;
use super::spawn_keys::SpawnKeys;
use super::{Load, Map, Placement, Policy, bind};
use crate::cli::Dialect;
use crate::error;
use crate::proto::rank::SpawnApp;
use crate::ras::{Allocation, Candidate, Choice};
use crate::sys::topology::Topology;
use crate::util::RANK_LIMIT;

/// The map of the new job alone. `busy` has the node of each process that runs.
pub fn extend(
    apps: &[SpawnApp],
    busy: &[u32],
    allocation: &Allocation,
    topologies: &[&Topology],
    policy: &Policy,
    is_lost: impl Fn(usize) -> bool,
) -> Result<Map> {
    let total: u64 = apps.iter().map(|app| u64::from(app.count)).sum();
    if !(1..=RANK_LIMIT.into()).contains(&total) || apps.iter().any(|it| it.argv.is_empty()) {
        return Err(error!("{total} processes are asked for; a job has from 1 to {RANK_LIMIT}"));
    }
    let hardware = Hardware::new(topologies.iter().copied(), policy);
    let hosts = Host::all(allocation, &hardware, policy)?;
    let mut used = vec![0; hosts.len()];
    busy.iter().for_each(|&node| used[node as usize] += 1);

    let mut ranks = Vec::new();
    for (number, app) in (0..).zip(apps) {
        let keys = SpawnKeys::of(app)?;
        let is_open = |node: usize| {
            let is_barred = keys.hosts.is_empty() && policy.no_local && hosts[node].node.here;
            !(is_lost(node) || is_barred)
        };
        let choice = choose(&keys, allocation, is_open)?;
        let own = keys.policy.clone().unwrap_or_default();
        let may_exceed = keys.adds_slots || own.oversubscribe == Some(true);
        let own = Policy {
            oversubscribe: may_exceed
                .then_some(true)
                .or(own.oversubscribe)
                .or(policy.oversubscribe),
            cpu_set: own.cpu_set.or(policy.cpu_set.clone()),
            hwthreads: own.hwthreads || policy.hwthreads,
            ..own
        };
        let hardware = Hardware::new(topologies.iter().copied(), &own);
        let before = used.clone();
        let is_counted = choice.candidates.iter().any(|candidate| candidate.slots.is_some());
        let nodes = match keys.policy.is_some() || is_counted || may_exceed {
            true => {
                assign(app.count, choice, &Host::all(allocation, &hardware, &own)?, &mut used, &own)
            }
            false => fill(app.count, &choice, &hosts, &mut used),
        }?;

        let mut sets = vec![Vec::new().into_iter(); hosts.len()];
        for node in (0..hosts.len()).filter(|&node| used[node] > before[node]) {
            let (running, new) = (before[node] as usize, (used[node] - before[node]) as usize);
            let bound = match hardware.of(node) {
                // Bind the new processes as if they came after those that run already.
                Ok((_, topology)) if own.binds() => {
                    let skipped = if own.per_object.is_some() { 0 } else { running };
                    bind::bind(skipped + new, topology, &own).map(|mut all| all.split_off(skipped))
                }
                _ if own.cpu_set.is_none() => Ok(vec![None; new]),
                found => found.map(|(_, topology)| vec![Some(topology.cpus().clone()); new]),
            };
            sets[node] = bound.map_err(|error| error.at(&hosts[node].node.name))?.into_iter();
        }
        let placement = |node: usize| Placement {
            app: number,
            node: node as u32,
            cpus: sets[node].next().flatten(),
        };
        ranks.extend(nodes.into_iter().map(placement));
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

/// The nodes that a spawn names, or else all, with the counts that it gives them.
fn choose(keys: &SpawnKeys, all: &Allocation, is_open: impl Fn(usize) -> bool) -> Result<Choice> {
    let (find, mut named, mut excluded) = (all.finder(), Vec::new(), Vec::new());
    for entry in &keys.hosts {
        match find(&entry.target) {
            found if entry.excluded => excluded.extend(found),
            found => named.push((found.map_err(|error| error.at(&entry.place))?, entry.slots)),
        }
    }
    let is_listed = !named.is_empty();
    if !is_listed {
        named.extend((0..all.nodes.len()).map(|node| (node, None)));
    }
    named.retain(|&(node, _)| is_open(node) && !excluded.contains(&node));
    if named.is_empty() {
        return Err(error!("each host that it may use is lost; name another"));
    }
    let mut choice = Choice { dialect: Dialect::Either, ..Choice::default() };
    let mut candidate_of = vec![None; all.nodes.len()];
    for &(node, slots) in &named {
        let at = *candidate_of[node].get_or_insert(choice.candidates.len());
        match choice.candidates.get_mut(at) {
            Some(old) => {
                old.slots = Some(old.slots.unwrap_or(1).saturating_add(slots.unwrap_or(1)))
            }
            None => choice.candidates.push(Candidate { node, slots, if_empty: false }),
        }
    }
    if is_listed {
        choice.sequence = named.iter().map(|&(node, slots)| (node, slots.unwrap_or(1))).collect();
    }
    Ok(choice)
}

/// Free slots are filled in order, and then the hosts that allow it are oversubscribed evenly.
fn fill(count: u32, choice: &Choice, hosts: &[Host], used: &mut [u32]) -> Result<Vec<usize>> {
    let next = |_| {
        let cost = |&at: &usize| {
            let (ranks, slots) = (used[at] + 1, hosts[at].slots);
            let is_free = ranks <= slots;
            let load = if is_free { 0 } else { (u64::from(ranks) << 16) / u64::from(slots.max(1)) };
            (!hosts[at].has_room_for(ranks), load)
        };
        let node = choice.candidates.iter().map(|candidate| candidate.node).min_by_key(cost);
        let node = node.expect("a choice has a candidate");
        used[node] += 1;
        hosts[node].admit(used[node]).map(|()| node)
    };
    (0..count).map(next).collect()
}

/// Maps the processes as a command line would, onto the slots that are free.
fn assign(
    count: u32,
    mut choice: Choice,
    hosts: &[Host],
    used: &mut [u32],
    policy: &Policy,
) -> Result<Vec<usize>> {
    for Candidate { node, slots, .. } in &mut choice.candidates {
        slots.get_or_insert(hosts[*node].slots.saturating_sub(used[*node]));
    }
    // Counts for each host or object are those of the new job alone.
    let mut new = vec![0; hosts.len()];
    let nodes = Mapper::new(&choice, hosts, &new, policy, count.into())?.assign(count, &mut new)?;
    for &node in &nodes {
        used[node] += 1;
        hosts[node].admit(used[node])?;
    }
    Ok(nodes)
}
