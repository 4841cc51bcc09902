//! How many ranks each program has, and the node of each. Knows nothing of CPUs.

use opal::help::Result;

use super::Placement;
use super::host::Host;
use super::policy::Policy;
use super::round_robin::Mapper;
use crate::cli::App;
use crate::error;
use crate::ras::Allocation;
use crate::util::RANK_LIMIT;

/// Every rank, in order and not yet bound.
pub fn place(
    apps: &[App],
    allocation: &Allocation,
    hosts: &[Host],
    policy: &Policy,
) -> Result<Vec<Placement>> {
    // A rankfile serves all programs alike.
    let choice_of =
        |app: usize| if policy.rankfile.is_some() { 0 } else { allocation.programs[app] };
    let mut demands = vec![Demand::default(); allocation.choices.len()];
    for (index, app) in apps.iter().enumerate() {
        let demand = &mut demands[choice_of(index)];
        demand.ranks += u64::from(app.count.unwrap_or(0));
        demand.uncounted += u64::from(app.count.is_none());
    }
    let mut mappers: Vec<Option<Mapper>> = demands.iter().map(|_| None).collect();
    let rankfile = policy.rankfile.as_ref().map(|file| (file, allocation.finder()));
    let mut used = vec![0; hosts.len()];
    let mut ranks = Vec::new();

    for (index, app) in apps.iter().enumerate() {
        let (choice, first) = (choice_of(index), ranks.len());
        let nodes = if let Some((file, find)) = &rankfile {
            let room = || file.ranks().saturating_sub(first) as u32;
            let count = demands[choice].take(app, first, room)? as usize;
            let nodes = (first..first + count).map(|rank| file.node(rank, find));
            let nodes: Vec<_> = nodes.collect::<Result<_>>()?;
            if policy.no_local && nodes.iter().any(|&node| hosts[node].node.here) {
                return Err(error!("the rankfile uses this host, against --nolocal; drop either"));
            }
            nodes.iter().for_each(|&node| used[node] += 1);
            nodes
        } else {
            let mapper = match &mut mappers[choice] {
                Some(mapper) => mapper,
                none => {
                    let (candidates, demand) = (&allocation.choices[choice], demands[choice].ranks);
                    none.insert(Mapper::new(candidates, hosts, &used, policy, demand)?)
                }
            };
            let count = demands[choice].take(app, first, || mapper.room(&used))?;
            mapper.assign(count, &mut used)?
        };
        let placement = |node| Placement { app: index as u32, node: node as u32, cpus: None };
        ranks.extend(nodes.into_iter().map(placement));
    }
    hosts.iter().zip(used).try_for_each(|(host, ranks)| host.admit(ranks))?;
    Ok(ranks)
}

/// What the programs that are still to be placed on the same hosts ask for.
#[derive(Default, Clone)]
struct Demand {
    ranks: u64,
    /// The programs without `-n`.
    uncounted: u64,
}

impl Demand {
    /// The number of ranks of the next program, which follow `placed` other ranks. Programs without
    /// `-n` share the room that the rest leave, and get at least one rank each.
    fn take(&mut self, app: &App, placed: usize, room: impl FnOnce() -> u32) -> Result<u32> {
        let count = if let Some(count) = app.count {
            self.ranks -= u64::from(count);
            count.into()
        } else {
            let share = u64::from(room()).saturating_sub(self.ranks) / self.uncounted;
            self.uncounted -= 1;
            share.max(1)
        };
        if placed as u64 + count > RANK_LIMIT.into() {
            return Err(error!("a job has at most {RANK_LIMIT} ranks; ask for fewer with -n"));
        }
        Ok(count as u32)
    }
}
