//! Which CPUs each rank of one host is bound to. Knows nothing of programs or slots.

use std::collections::{HashMap, HashSet};

use opal::help::Result;

use super::policy::{Binding, Order, Policy};
use super::topology::{Cpus, Level, Topology, format_list};
use crate::{counted, error};

/// The CPUs of each of `ranks` ranks; `None` leaves a rank with `mpirun`'s own mask.
pub fn bind(ranks: usize, topology: &Topology, policy: &Policy) -> Result<Vec<Option<Cpus>>> {
    let mut unit = policy.unit();
    let level = match (&policy.binding, policy.cpus_per_rank, policy.map_by) {
        (Some(Binding::Listed(sets)), ..) => return listed(ranks, sets, topology),
        (Some(Binding::None), ..) => None,
        (Some(Binding::To(level)), ..) => Some(*level),
        (None, Some(_), _) => Some(unit),
        _ if ranks > topology.usable => None,
        (None, None, Some(level)) if level != Level::Node => Some(level),
        // Unasked, bind only a job that fills the host. A smaller one may have threads, or
        // neighbours that would choose the same cores.
        _ if ranks == topology.objects(unit).len() => Some(unit),
        _ if ranks == topology.cpus().len() => {
            unit = Level::Hwthread;
            Some(unit)
        }
        _ => None,
    };
    let Some(level) = level else {
        return Ok(vec![policy.cpu_set.is_some().then(|| topology.cpus().clone()); ranks]);
    };

    let targets = topology.objects(level);
    let target_of: HashMap<usize, &Cpus> =
        targets.iter().flat_map(|target| target.iter().map(move |&cpu| (cpu, target))).collect();
    let widen = |cpus: Cpus| {
        let mut widened: Cpus = cpus.iter().flat_map(|cpu| target_of[cpu]).copied().collect();
        widened.sort_unstable();
        widened.dedup();
        Some(widened)
    };
    let map_by = policy.map_by.unwrap_or(level);
    Ok(place(ranks, map_by, unit, topology, policy)?.into_iter().map(widen).collect())
}

/// The CPUs that a scheduler has `set_aside` for each slot, if they serve and the user asks for no
/// others.
pub fn reserved(
    ranks: usize,
    set_aside: &[Cpus],
    topology: &Topology,
    policy: &Policy,
) -> Option<Vec<Option<Cpus>>> {
    let is_asked = policy.binding.is_some()
        || policy.cpus_per_rank.is_some()
        || policy.map_by.is_some_and(|level| level != Level::Node);
    listed(ranks, set_aside.get(..ranks).filter(|_| !is_asked)?, topology).ok()
}

/// Whether ranks that are bound so outnumber the CPUs that they can use.
pub fn is_crowded(sets: &[Option<Cpus>], topology: &Topology) -> bool {
    let in_use = || match sets.contains(&None) {
        true => topology.cpus().len(),
        false => sets.iter().flatten().flatten().collect::<HashSet<_>>().len(),
    };
    sets.len() > topology.usable || sets.len() > in_use()
}

/// Deals ranks out to objects, and gives each the next free units of its object, wrapping around.
fn place(
    ranks: usize,
    map_by: Level,
    unit: Level,
    topology: &Topology,
    policy: &Policy,
) -> Result<Vec<Cpus>> {
    let in_sequence = policy.per_object.is_none() && map_by == unit;
    let units = topology.objects(unit);
    let objects: Vec<Vec<&Cpus>> = topology
        .objects(if in_sequence { Level::Node } else { map_by })
        .iter()
        .map(|object| {
            units.iter().filter(|unit| unit.iter().any(|cpu| object.contains(cpu))).collect()
        })
        .collect();

    let width = policy.cpus_per_rank.unwrap_or(1) as usize;
    if let Some(small) = objects.iter().find(|units| units.len() < width) {
        return Err(error!(
            "each rank is to have {width} cores, but it is mapped to an object with {}; ask for \
             fewer, or --map-by something larger",
            counted(small.len() as u32, "core")
        ));
    }

    // Each rank's object, and how many ranks came to that object before it.
    let mut seats: Vec<(usize, usize)> = (0..ranks)
        .map(|rank| match policy.per_object.map(|each| each as usize) {
            Some(each) => (rank / each % objects.len(), rank % each),
            None => (rank % objects.len(), rank / objects.len()),
        })
        .collect();
    match policy.order {
        Some(Order::Fill) => seats.sort_unstable(),
        Some(Order::Objects | Order::Span) => {
            seats.sort_unstable_by_key(|&(object, turn)| (turn, object))
        }
        Some(Order::Slot | Order::Node) | None => {}
    }
    let cpus_of = |(object, turn): (usize, usize)| {
        let units = &objects[object];
        (0..width).flat_map(|at| units[(turn * width + at) % units.len()]).copied().collect()
    };
    Ok(seats.into_iter().map(cpus_of).collect())
}

fn listed(ranks: usize, sets: &[Cpus], topology: &Topology) -> Result<Vec<Option<Cpus>>> {
    if let Some(cpu) = sets.iter().flatten().find(|cpu| !topology.cpus().contains(cpu)) {
        let allowed = format_list(topology.cpus());
        return Err(error!("--bind-to: this job may not use CPU {cpu}; choose from {allowed}"));
    }
    Ok(sets.iter().cycle().take(ranks).cloned().map(Some).collect())
}

#[cfg(test)]
mod tests {
    use opal::mca::Settings;

    use super::*;

    fn bound(ranks: usize, flags: &str, cpus: &[usize], usable: usize) -> String {
        let topology = crate::rmaps::topology::two_packages(cpus, usable);
        let options = crate::cli::parse(flags.split_whitespace().map(Into::into)).unwrap();
        let policy = Policy::new(&options, &Settings::default()).unwrap();
        let sets = bind(ranks, &topology, &policy).unwrap().into_iter();
        sets.map(|set| set.map_or("-".into(), |set| format_list(&set)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];

    #[test]
    fn by_default_only_a_job_that_fills_the_host_is_bound() {
        assert_eq!(bound(1, "", ALL, 8), "-");
        assert_eq!(bound(4, "", ALL, 8), "0,4 1,5 2,6 3,7");
        assert_eq!(bound(5, "", ALL, 8), "- - - - -");
        assert_eq!(bound(8, "", ALL, 8), "0 1 2 3 4 5 6 7");
        assert_eq!(bound(4, "", ALL, 2), "- - - -");
        assert_eq!(bound(2, "", &[1, 6], 2), "1 6");
    }

    #[test]
    fn policies_place_ranks_as_asked() {
        for (ranks, flags, expected) in [
            (2, "--map-by socket", "0-1,4-5 2-3,6-7"),
            (2, "--bind-to package", "0-1,4-5 2-3,6-7"),
            (3, "--map-by socket --bind-to core", "0,4 2,6 1,5"),
            (3, "--map-by socket --bind-to core --rank-by fill", "0,4 1,5 2,6"),
            (4, "--map-by ppr:2:package --bind-to core", "0,4 1,5 2,6 3,7"),
            (4, "--map-by ppr:2:package --bind-to core --rank-by span", "0,4 2,6 1,5 3,7"),
            (2, "--map-by slot:PE=2", "0-1,4-5 2-3,6-7"),
            (2, "-bind-to core:2", "0-1,4-5 2-3,6-7"),
            (2, "--map-by core --bind-to hwthread", "0 1"),
            (5, "--bind-to core:overload-allowed", "0,4 1,5 2,6 3,7 0,4"),
            (3, "-bind-to user:3,0+1", "3 0-1 3"),
            (4, "--bind-to none", "- - - -"),
        ] {
            assert_eq!(bound(ranks, flags, ALL, 8), expected, "{flags}");
        }
    }
}
