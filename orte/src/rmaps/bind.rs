//! Which CPUs each rank of one host is bound to. Knows nothing of programs or slots.

use std::collections::{BTreeSet, HashMap, HashSet};

use opal::help::Result;

use super::policy::{Binding, Order, Policy};
use crate::error;
use crate::sys::topology::{Cpus, Level, Topology, format_list};
use crate::util::counted;

/// The CPUs of each of `ranks` ranks; `None` leaves a rank with `mpirun`'s own mask.
pub fn bind(ranks: usize, topology: &Topology, policy: &Policy) -> Result<Vec<Option<Cpus>>> {
    let sets = choose(ranks, topology, policy)?;
    if policy.no_overload && is_oversubscribed(&sets, topology) {
        return Err(error!("--bind-to: {ranks} ranks would overload their CPUs; ask for fewer"));
    }
    Ok(sets)
}

/// Binds the ranks of one host when their programs are pinned in different ways. `programs` has the
/// index of each rank's program.
pub fn bind_each(
    programs: &[u32],
    topology: &Topology,
    policy: &Policy,
) -> Result<Vec<Option<Cpus>>> {
    let mut sets: Vec<Option<Cpus>> = Vec::new();
    for ranks in programs.chunk_by(|a, b| a == b) {
        let taken = Vec::from_iter(sets.iter().flatten().flatten().copied());
        sets.extend(match &policy.pinnings[ranks[0] as usize] {
            Some(pinning) => {
                pinning.pin(ranks.len(), programs.len() - sets.len(), topology, &taken)?
            }
            None => vec![None; ranks.len()],
        });
    }
    Ok(sets)
}

fn choose(ranks: usize, topology: &Topology, policy: &Policy) -> Result<Vec<Option<Cpus>>> {
    let mut unit = policy.unit();
    let level = match (&policy.binding, policy.cpus_per_rank, policy.map_by) {
        (Some(Binding::Listed(sets)), ..) => return listed(ranks, sets, topology),
        (Some(Binding::Pinned(pinning)), ..) => return pinning.pin(ranks, ranks, topology, &[]),
        (Some(Binding::ByNumber), ..) => {
            let each = Vec::from_iter(topology.cpus().iter().map(|&cpu| vec![cpu]));
            return listed(ranks, &each, topology);
        }
        (Some(Binding::None), ..) => None,
        (Some(Binding::To(level)), ..) => Some(*level),
        (None, Some(_), _) => Some(unit),
        _ if ranks > topology.usable => None,
        (None, None, Some(level)) if level != Level::Node => Some(level),
        // By default, bind only a job that fills the host. A smaller job may have threads, or share
        // the host with other jobs that would choose the same cores.
        _ if ranks == topology.objects(unit).len() => Some(unit),
        _ if ranks == topology.cpus().len() => {
            unit = Level::Hwthread;
            Some(unit)
        }
        _ => None,
    };
    let Some(level) = level else { return Ok(unbound(ranks, topology, policy)) };

    if policy.map_width.or(policy.bind_width).is_some() {
        return Ok(by_groups(ranks, level, topology, policy));
    }
    let targets = topology.objects(level);
    let target_of: HashMap<usize, &Cpus> =
        targets.iter().flat_map(|target| target.iter().map(move |&cpu| (cpu, target))).collect();
    let widen = |cpus: Cpus| Some(union(cpus.iter().map(|cpu| target_of[cpu])));
    let map_by = policy.map_by.unwrap_or(level);
    Ok(place(ranks, map_by, unit, topology, policy)?.into_iter().map(widen).collect())
}

/// The CPUs of ranks that are not bound: they are only kept within the policy's CPU set, if any.
pub fn unbound(ranks: usize, topology: &Topology, policy: &Policy) -> Vec<Option<Cpus>> {
    vec![policy.cpu_set.is_some().then(|| topology.cpus().clone()); ranks]
}

/// The CPUs that a scheduler has `set_aside` for each slot, if there are enough, the job may use
/// them, and the user asks for no other binding.
pub fn reserved(
    ranks: usize,
    set_aside: &[Cpus],
    topology: &Topology,
    policy: &Policy,
) -> Option<Vec<Option<Cpus>>> {
    let is_asked = policy.binds() || !policy.pinnings.is_empty();
    listed(ranks, set_aside.get(..ranks).filter(|_| !is_asked)?, topology).ok()
}

/// Whether ranks that are bound to these `sets` outnumber the CPUs that they can use.
pub fn is_oversubscribed(sets: &[Option<Cpus>], topology: &Topology) -> bool {
    let in_use = || match sets.contains(&None) {
        true => topology.cpus().len(),
        false => sets.iter().flatten().flatten().collect::<HashSet<_>>().len(),
    };
    sets.len() > topology.usable || sets.len() > in_use()
}

/// Assigns ranks to objects in turn, and gives each rank the next free units of its object,
/// wrapping around.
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
    let mut places: Vec<(usize, usize)> = (0..ranks)
        .map(|rank| match policy.per_object.map(|each| each as usize) {
            Some(each) => (rank / each % objects.len(), rank % each),
            None => (rank % objects.len(), rank / objects.len()),
        })
        .collect();
    match policy.order {
        Some(Order::Fill) => places.sort_unstable(),
        Some(Order::Objects | Order::Span) => {
            places.sort_unstable_by_key(|&(object, turn)| (turn, object))
        }
        Some(Order::Slot | Order::Node) | None => {}
    }
    let cpus_of = |(object, turn): (usize, usize)| {
        let units = &objects[object];
        (0..width).flat_map(|at| units[(turn * width + at) % units.len()]).copied().collect()
    };
    Ok(places.into_iter().map(cpus_of).collect())
}

/// Hydra's `-map-by OBJECT:M -bind-to OBJECT:N`. Groups of M objects take the ranks in turn. A rank
/// gets the next N objects in its group, or, if the group has no more than N, the N objects from
/// the group's start.
fn by_groups(
    ranks: usize,
    level: Level,
    topology: &Topology,
    policy: &Policy,
) -> Vec<Option<Cpus>> {
    let (targets, objects) =
        (topology.objects(level), topology.objects(policy.map_by.unwrap_or(level)));
    let unasked = policy.map_width.filter(|_| policy.binding.is_none());
    let width = policy.bind_width.or(policy.cpus_per_rank).or(unasked).unwrap_or(1) as usize;
    let step =
        policy.map_width.map_or(if policy.map_by.is_some() { 1 } else { width }, |it| it as usize);
    let (width, step) = (width.min(targets.len()), step.min(objects.len()));
    let groups = (1..).find(|groups| groups * step % objects.len() == 0).unwrap_or(1);
    let cpus_of = |rank: usize| {
        let group = (0..step).map(|at| &objects[(rank % groups * step + at) % objects.len()]);
        let mut inside = Vec::new();
        for object in group {
            let overlaps = |&at: &usize| targets[at].iter().any(|cpu| object.contains(cpu));
            inside.extend((0..targets.len()).filter(overlaps));
        }
        inside.dedup();
        let target = |at: usize| match inside.len() > width {
            true => &targets[inside[(rank / groups * width + at) % inside.len()]],
            false => &targets[(inside[0] + at) % targets.len()],
        };
        Some(union((0..width).map(target)))
    };
    (0..ranks).map(cpus_of).collect()
}

fn union<'a>(sets: impl Iterator<Item = &'a Cpus>) -> Cpus {
    Vec::from_iter(BTreeSet::from_iter(sets.flatten().copied()))
}

/// Gives each rank the next of `sets`, wrapping around. An empty one leaves its rank unbound.
pub fn listed(ranks: usize, sets: &[Cpus], topology: &Topology) -> Result<Vec<Option<Cpus>>> {
    if sets.is_empty() {
        return Err(error!("--bind-to: every listed CPU is excluded; list others"));
    }
    if let Some(cpu) = sets.iter().take(ranks).flatten().find(|cpu| !topology.cpus().contains(cpu))
    {
        let allowed = format_list(topology.cpus());
        return Err(error!("--bind-to: this job may not use CPU {cpu}; choose from {allowed}"));
    }
    Ok(sets.iter().cycle().take(ranks).map(|set| (!set.is_empty()).then(|| set.clone())).collect())
}

#[cfg(test)]
mod tests {
    use opal::mca::Settings;

    use super::*;
    use crate::sys::topology::{numbered, two_packages};

    fn bound(ranks: usize, flags: &str, cpus: &[usize], usable: usize) -> String {
        bound_on(&two_packages(cpus, usable), ranks, flags)
    }

    fn bound_on(topology: &Topology, ranks: usize, flags: &str) -> String {
        let options = crate::cli::parse(flags.split_whitespace().map(Into::into)).unwrap();
        let policy = Policy::new(&options, &Settings::default()).unwrap();
        let sets = bind(ranks, topology, &policy).unwrap().into_iter();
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
        assert_eq!(bound(8, "", ALL, 8), "0 4 1 5 2 6 3 7");
        assert_eq!(bound(4, "", ALL, 2), "- - - -");
        assert_eq!(bound(2, "", &[1, 6], 2), "1 6");
    }

    #[test]
    fn cores_count_package_by_package_where_their_numbers_alternate() {
        let host = |cpus| numbered(cpus, 8, |cpu| ["0,2,4,6", "1,3,5,7"][cpu % 2]);
        for (ranks, flags, expected) in [
            (2, "--map-by slot:pe=2", "0,2,4,6 1,3,5,7"),
            (4, "", "0,4 2,6 1,5 3,7"),
            (3, "--bind-to hwthread", "0 4 2"),
            (3, "-bind-to rr", "0 1 2"),
            (2, "-binding domain=4:platform", "0-3 4-7"),
            (3, "-binding domain=core;order=range", "0,4 1,5 2,6"),
        ] {
            assert_eq!(bound_on(&host(ALL), ranks, flags), expected, "{flags}");
        }
        assert_eq!(bound_on(&host(&[1, 2, 3]), 3, ""), "2 1 3");
        assert_eq!(host(ALL).only(&[0, 1], Level::Core).unwrap().cpus(), &[0, 2, 4, 6]);
    }

    #[test]
    fn hydras_counts_and_intels_domains_have_their_meaning() {
        for (ranks, flags, expected) in [
            (3, "-bind-to hwthread:1 -map-by hwthread:1", "0 4 1"),
            (4, "-bind-to core -map-by core:2", "0,4 2,6 1,5 3,7"),
            (2, "-bind-to hwthread:2 -map-by socket:1", "0,4 2,6"),
            (2, "-bind-to core:3 -map-by core:3", "0-2,4-6 0-1,3-5,7"),
            (2, "-bind-to socket:2", "0-7 0-7"),
            (2, "-bind-to numa:1", "0-7 0-7"),
            (4, "-bind-to user:0-1+4x2,3", "0-1,4 0-1,4 3 0-1,4"),
            (2, "--map-by pack --bind-to hwt:overload", "0 2"),
            (3, "-N 3 --map-by socket --bind-to core", "0,4 2,6 1,5"),
            (2, "--map-by :pe=2 --map-by node", "0-1,4-5 2-3,6-7"),
            (2, "-binding pin=on", "0-1,4-5 2-3,6-7"),
            (4, "-binding pin=off", "- - - -"),
            (2, "-binding domain=omp;threads=2", "0,4 2,6"),
            (2, "-binding domain=omp;threads=2;order=compact", "0,4 1,5"),
            (2, "-binding domain=omp;threads=2;cell=core", "0-1,4-5 2-3,6-7"),
            (2, "-binding domain=omp", "0-7 0-7"),
            (3, "-binding domain=core", "0,4 1,5 2,6"),
            (4, "-binding domain=1;order=scatter", "0 2 1 3"),
            (4, "-binding domain=1;order=spread", "0 1 2 3"),
            (1, "-binding domain=2:scatter", "0,2"),
            (3, "-binding domain=socket", "0-1,4-5 2-3,6-7 0-1,4-5"),
            (2, "-binding domain=[f0,0x3]", "4-7 0-1"),
            (3, "-binding map=5,-1,0-2", "5 - 0-2"),
            (2, "-binding map=scatter", "0,4 2,6"),
            (3, "-binding list=5,1-900", "5 1 2"),
            (3, "-binding list=allcores:offset=1", "1 2 3"),
            (2, "-binding exclude=0,4", "1-2,5 3,6-7"),
            (2, "-cpu-bind list:0-1,7:3", "0-1,7 3"),
        ] {
            assert_eq!(bound(ranks, flags, ALL, 8), expected, "{flags}");
        }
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
