//! Mapping: how many ranks each program gets, on which nodes, whether they fit, and where each is
//! bound. Starts nothing.
//!
//! `place` gives each rank its node, with the help of `round_robin`. `bind` then works on one node
//! at a time. A `rankfile` does the work of both.

mod bind;
mod display;
mod evacuate;
mod extend;
mod host;
mod pinning;
mod place;
mod policy;
mod rankfile;
mod round_robin;
mod spawn_keys;

use std::collections::{HashMap, HashSet};

use opal::help::Result;

pub use self::evacuate::evacuate;
pub use self::extend::extend;
use self::host::{Hardware, Host};
pub use self::policy::{Policy, Spread};
use crate::cli::App;
use crate::ras::Allocation;
use crate::sys::topology::{Cpus, Topology};

/// Where every rank goes.
#[derive(Debug, Clone)]
pub struct Map {
    /// One for each node of the allocation, in its order.
    pub nodes: Vec<Load>,
    /// In rank order.
    pub ranks: Vec<Placement>,
}

/// What one node is given.
#[derive(Debug, Clone)]
pub struct Load {
    pub name: String,
    pub slots: u32,
    /// How many ranks run there, which may be none.
    pub ranks: u32,
    /// Whether the node's ranks outnumber the CPUs that they can use.
    pub oversubscribed: bool,
}

#[derive(Debug, Clone)]
pub struct Placement {
    /// The index of its program.
    pub app: u32,
    /// The index of its node.
    pub node: u32,
    pub cpus: Option<Cpus>,
}

impl Map {
    /// The slots of all nodes.
    pub fn slots(&self) -> u32 {
        self.nodes.iter().map(|node| node.slots).fold(0, u32::saturating_add)
    }
}

/// The ranks on each of the `nodes`, in order.
fn ranks_by_node(ranks: &[Placement], nodes: usize) -> Vec<Vec<usize>> {
    let mut by_node = vec![Vec::new(); nodes];
    for (rank, placement) in ranks.iter().enumerate() {
        by_node[placement.node as usize].push(rank);
    }
    by_node
}

/// Checks a job before anything starts, and gives the nodes whose topology [`map`] needs: those
/// that get ranks, or all if that depends on their hardware. For the others any topology will do.
pub fn needed(
    apps: &[App],
    allocation: &Allocation,
    own: &Topology,
    policy: &Policy,
) -> Result<Vec<usize>> {
    let all = 0..allocation.nodes.len();
    let mut others = allocation.nodes.iter().filter(|node| !node.here);
    if others.any(|node| node.slots.is_none() || policy.counts_objects()) {
        return Ok(all.collect());
    }
    let hardware = Hardware::new(all.clone().map(|_| own), policy);
    let ranks = place::place(apps, allocation, &Host::all(allocation, &hardware, policy)?, policy)?;
    let used: HashSet<_> = ranks.iter().map(|rank| rank.node as usize).collect();
    Ok(all.filter(|node| used.contains(node)).collect())
}

/// Places and binds every rank, given a topology for each node.
pub fn map<'a>(
    apps: &[App],
    allocation: &Allocation,
    topologies: impl IntoIterator<Item = &'a Topology>,
    policy: &Policy,
) -> Result<Map> {
    let hardware = Hardware::new(topologies.into_iter(), policy);
    let hosts = Host::all(allocation, &hardware, policy)?;
    let mut ranks = place::place(apps, allocation, &hosts, policy)?;
    let by_node = ranks_by_node(&ranks, hosts.len());

    // Nodes of one kind that have the same number of ranks are bound alike, so cache the result.
    let mut known = HashMap::new();
    let mut nodes = Vec::new();
    for (index, (Host { node, slots, .. }, local)) in hosts.iter().zip(by_node).enumerate() {
        let mut bind = || -> Result<bool> {
            let (kind, topology) = hardware.of(index)?;
            let sets = if let Some(file) = &policy.rankfile {
                let cpus = |&rank| file.cpus(rank, topology, policy.unit()).map(Some);
                local.iter().map(cpus).collect::<Result<_>>()?
            } else if let Some(binding) = &node.binding {
                bind::bind(local.len(), topology, &policy.with_binding(binding)?)?
            } else if let Some(sets) = bind::reserved(local.len(), &node.affinity, topology, policy)
            {
                sets
            } else if !policy.pinnings.is_empty() {
                let programs = Vec::from_iter(local.iter().map(|&rank| ranks[rank].app));
                bind::bind_each(&programs, topology, policy)?
            } else {
                let bound = known.entry((kind, local.len()));
                bound.or_insert_with(|| bind::bind(local.len(), topology, policy)).clone()?
            };
            let oversubscribed = bind::is_oversubscribed(&sets, topology);
            local.iter().zip(sets).for_each(|(&rank, cpus)| ranks[rank].cpus = cpus);
            Ok(oversubscribed)
        };
        let oversubscribed = !local.is_empty() && bind().map_err(|error| error.at(&node.name))?;
        let (name, ranks) = (node.name.clone(), local.len() as u32);
        nodes.push(Load { name, slots: *slots, ranks, oversubscribed });
    }
    Ok(Map { nodes, ranks })
}

#[cfg(test)]
mod tests {
    use opal::mca::Settings;

    use super::*;
    use crate::sys::topology::{format_list, two_packages};

    fn job(flags: &str) -> (Vec<App>, Allocation, Policy) {
        let options = crate::cli::parse(flags.split(' ').map(Into::into)).unwrap();
        let settings = Settings::load_with(&[("ras".into(), "hostfile".into())]).unwrap();
        let allocation = crate::ras::allocate(&options, &settings).unwrap();
        let policy = Policy::new(&options, &settings).unwrap();
        (options.apps, allocation, policy)
    }

    /// Maps onto a host of four cores in two packages, and one of two cores in one.
    fn mapped(flags: &str) -> (String, Vec<bool>) {
        let (apps, allocation, policy) = job(flags);
        let topologies = [two_packages(&[0, 1, 2, 3], 4), two_packages(&[0, 1], 2)];
        let map = map(&apps, &allocation, &topologies, &policy).unwrap();
        let show = |rank: &Placement| {
            let cpus = rank.cpus.as_deref().map(format_list).unwrap_or_default();
            map.nodes[rank.node as usize].name.clone() + &cpus
        };
        let ranks: Vec<_> = map.ranks.iter().map(show).collect();
        (ranks.join(" "), map.nodes.iter().map(|node| node.oversubscribed).collect())
    }

    #[test]
    fn each_node_is_judged_by_its_own_hardware() {
        assert_eq!(mapped("-H a:2,b:2 x"), ("a a b0 b1".into(), vec![false, false]));
        assert_eq!(mapped("-H a:4,b:3 x"), ("a0 a1 a2 a3 b b b".into(), vec![false, true]));
        for (flags, expected) in [
            ("--map-by ppr:1:package", "a0-1 a2-3 b0-1"),
            ("--map-by package -n 4 --bind-to core", "a0 a2 a1 a3"),
            ("--map-by package:span -n 4 --bind-to core", "a0 a2 a1 b0"),
            ("--map-by ppr:2:package --bind-to core", "a0 a1 a2 a3 b0 b1"),
            ("--map-by ppr:2:package --bind-to core --rank-by package", "a0 a2 a1 a3 b0 b1"),
            ("--map-by ppr:2:package --bind-to core --rank-by span", "a0 a2 b0 a1 a3 b1"),
            ("--map-by slot:pe=2", "a0-1 a2-3 b0-1"),
            ("--map-by pe-list=1,0:ordered", "a1 a0 b1 b0"),
            ("--map-by pe-list=1,0 -n 3", "a0-1 a0-1 b0-1"),
            ("--cpu-list 1,0 --bind-to cpu-list:ordered -n 2", "a1 a0"),
            ("-N 2 --map-by package --bind-to core", "a0 a2 b0 b1"),
            ("-ppn allcores -n 7 --bind-to none", "a a a a b b a"),
        ] {
            assert_eq!(mapped(&format!("-H a:4,b:2 {flags} x")).0, expected, "{flags}");
        }
    }

    #[test]
    fn a_spawns_keys_place_and_bind_its_processes() {
        let (_, allocation, policy) = job("-H a:4,b:2 x");
        let topologies = [&two_packages(&[0, 1, 2, 3], 4), &two_packages(&[0, 1], 2)];
        let spawned = |count, keys: &str, hostfile: &str| {
            let keys = keys.split(' ').filter_map(|pair| pair.split_once('='));
            let app = crate::proto::rank::SpawnApp {
                argv: vec!["x".into()],
                count,
                directory: "/".into(),
                path: None,
                keys: keys.map(|(key, value)| (key.into(), value.into())).collect(),
                hostfiles: vec![("file".into(), hostfile.into())],
            };
            let show = |rank: &Placement| {
                let cpus = rank.cpus.as_deref().map(format_list).unwrap_or_default();
                allocation.nodes[rank.node as usize].name.clone() + &cpus
            };
            match extend(&[app], &[0], &allocation, &topologies, &policy, |_| false) {
                Ok(map) => Vec::from_iter(map.ranks.iter().map(show)).join(" "),
                Err(error) => error.to_string(),
            }
        };
        for (count, keys, hostfile, expected) in [
            (4, "soft=1:4", "", "a a a b"),
            (3, "", "b\na", "b b a"),
            (2, "", "b slots=1\na slots=1", "b a"),
            (4, "hosts=b:1,a:1", "", "b a b a"),
            (3, "add-host=b:3", "", "b b b"),
            (4, "map_by=node", "", "a b a b"),
            (2, "pernode=true", "", "a b"),
            (2, "PMIX_BINDTO=core", "", "a1 a2"),
            (2, "ppr=1:package", "", "a0-1 a2-3"),
        ] {
            assert_eq!(spawned(count, keys, hostfile), expected, "{keys} {hostfile}");
        }
        for (count, keys, hostfile, expected) in [
            (1, "", "far", "file:1: far is not among"),
            (3, "host=b:3", "", "--oversubscribe"),
            (1, "ompi_non_mpi=true", "", "ompi_non_mpi: not supported"),
            (1, "ompi_stdin_target=0", "", "ompi_stdin_target: not supported"),
        ] {
            let error = spawned(count, keys, hostfile);
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn other_hosts_are_not_refused_for_what_this_one_lacks() {
        let needs = |flags| {
            let (apps, allocation, policy) = job(flags);
            needed(&apps, &allocation, &two_packages(&[0], 1), &policy)
        };
        assert_eq!(needs("-H a:64,b:64 -n 2 --map-by slot:pe=8 --cpu-set 0-31 x"), Ok(vec![0]));
        assert_eq!(needs("-H a:64,b:64 -n 16 --map-by ppr:4:package x"), Ok(vec![0, 1]));
        assert!(needs("-H a,b -n 3 x").is_err());
    }
}
