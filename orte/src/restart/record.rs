//! What a restart repeats of a job's command line and placement, in the form that snapshots keep.

use crate::ras::Allocation;
use crate::rmaps::{Map, Policy, Spread};

/// The flags whose effect a snapshot holds elsewhere: in its programs, hosts and parameters.
const HELD_ELSEWHERE: &str = "-n --hostfile --host -f -hosts --default-hostfile --wdir --path -x \
    -genv -env -genvlist -envlist -genvnone -envnone -genvall -envall --mca -am --tune --app \
    -genvexcl -envexcl --prepend-env --append-env -gwdir -gpath -hosts-group -machine \
    --checkpoint-dir --sstore-load --sstore-fall-back";

/// Whether a restart repeats the flag that has this usual spelling.
pub fn is_repeated(flag: &str) -> bool {
    !HELD_ELSEWHERE.split_whitespace().any(|held| held == flag)
}

/// For each program, the lines of a hostfile that places its ranks as `map` does. If all programs
/// share their hosts, only the first has any.
pub fn hosts(allocation: &Allocation, policy: &Policy, map: &Map) -> Vec<Vec<String>> {
    let line = |node: u32, slots: Option<u32>| {
        let node = &allocation.nodes[node as usize];
        let words = [
            Some(node.address.clone()),
            slots.map(|slots| format!("slots={slots}")),
            node.user.as_ref().map(|user| format!("username={user}")),
            node.port.map(|port| format!("port={port}")),
            node.binding.as_ref().map(|binding| format!("binding={binding}")),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    };
    let is_shared = allocation.programs.windows(2).all(|pair| pair[0] == pair[1]);
    let mut nodes = vec![Vec::new(); allocation.programs.len()];
    for rank in &map.ranks {
        nodes[if is_shared { 0 } else { rank.app as usize }].push(rank.node);
    }
    let lines = |nodes: Vec<u32>| {
        if policy.spread == Spread::Sequence {
            return nodes.into_iter().map(|node| line(node, None)).collect();
        }
        if is_shared && !nodes.is_empty() {
            // Idle hosts stay, as spares for recovery.
            let slots = map.nodes.iter().map(|load| load.slots.max(load.ranks).max(1));
            return (0..).zip(slots).map(|(node, slots)| line(node, Some(slots))).collect();
        }
        let mut counts = vec![0; map.nodes.len()];
        nodes.iter().for_each(|&node| counts[node as usize] += 1);
        let counted = |node: u32| (node, std::mem::take(&mut counts[node as usize]));
        let firsts = nodes.into_iter().map(counted).filter(|&(_, count)| count > 0);
        firsts.map(|(node, count)| line(node, Some(count))).collect()
    };
    nodes.into_iter().map(lines).collect()
}
