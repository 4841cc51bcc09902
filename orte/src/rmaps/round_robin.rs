//! Assigns a program's ranks to its nodes, one at a time, and numbers them. Programs with the same
//! hosts share a mapper, and each goes on where the last one stopped.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::iter::repeat_n;

use opal::help::{Error, Result};

use super::host::Host;
use super::policy::{Order, Policy, Spread};
use crate::cli::Dialect;
use crate::error;
use crate::ras::{Candidate, Choice};
use crate::util::{RANK_LIMIT, counted};

/// How full nodes may get. The next stage begins when all nodes are that full.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Up to the ranks that each node would get without `-n`.
    Shares,
    Slots,
    /// Past the slots, on the nodes that may be oversubscribed.
    Beyond,
}

pub struct Mapper<'a> {
    hosts: &'a [Host<'a>],
    policy: &'a Policy,
    candidates: Vec<Candidate>,
    /// How many ranks this mapper has assigned to each candidate.
    taken: Vec<u32>,
    /// Whether nodes take their counts in turn, round after round, as under Hydra.
    wraps: bool,
    stage: Stage,
    /// The candidates that may have room. It is the first one's turn.
    ring: VecDeque<usize>,
    /// How many ranks the first candidate has had in this turn.
    run: u32,
    /// The candidates still to come, if the user has listed one for each rank.
    listed: Option<VecDeque<usize>>,
}

impl<'a> Mapper<'a> {
    /// `used` has the ranks that each node runs already, and `demand` is how many are to come.
    pub fn new(
        choice: &Choice,
        hosts: &'a [Host],
        used: &[u32],
        policy: &'a Policy,
        demand: u64,
    ) -> Result<Self> {
        let allowed =
            choice.candidates.iter().filter(|s| !(policy.no_local && hosts[s.node].node.here));
        let (mut empty, mut candidates): (Vec<Candidate>, Vec<Candidate>) =
            allowed.partition(|it| it.if_empty);
        empty.retain(|it| used[it.node] == 0);
        let wanted = choice.empty_wanted.map_or(empty.len(), |wanted| wanted as usize);
        if wanted > empty.len() {
            let left = counted(empty.len() as u32, "empty host");
            return Err(error!("+e asks for {wanted}, but the job has {left}; ask for fewer"));
        }
        match policy.largest_first {
            Some(true) => candidates.sort_by_key(|it| Reverse(hosts[it.node].slots)),
            Some(false) => candidates.sort_by_key(|it| hosts[it.node].slots),
            None => {}
        }
        candidates.truncate(policy.most_hosts.unwrap_or(u32::MAX) as usize);
        let named = candidates.len();
        candidates.extend(&empty[..wanted]);
        if candidates.is_empty() {
            let cause = if policy.no_local { "--nolocal" } else { "+e" };
            return Err(error!("{cause} leaves no host to run on; give the job another"));
        }

        let candidate_of: HashMap<_, _> = candidates.iter().map(|it| it.node).zip(0..).collect();
        let slots = |it: &Candidate| u64::from(it.slots.unwrap_or(hosts[it.node].slots));
        let is_hydras = match choice.dialect {
            Dialect::Either => {
                policy.oversubscribe.is_none() && demand > candidates.iter().map(slots).sum()
            }
            _ => candidates.iter().all(|it| !hosts[it.node].node.limited),
        };
        // Hydra follows the hostfile's lines, even where a later line names a host again.
        let runs = choice.sequence.chunk_by(|a, b| a.0 == b.0).count();
        let comes_back = runs > choice.candidates.len();
        let is_plain = !(policy.is_counted() || policy.span || policy.largest_first.is_some());
        let follows_lines =
            is_hydras && is_plain && (comes_back || choice.dialect == Dialect::Either);

        let listed = match &policy.spread {
            Spread::Slot if follows_lines => {
                let line =
                    |&(node, count)| Some(repeat_n(*candidate_of.get(&node)?, count as usize));
                let turns =
                    choice.sequence.iter().filter_map(line).flatten().take(RANK_LIMIT as usize);
                Some(turns.collect()).filter(|turns: &VecDeque<_>| !turns.is_empty())
            }
            Spread::Sequence if !choice.sequence.is_empty() => {
                let lines =
                    choice.sequence.iter().filter_map(|it| candidate_of.get(&it.0).copied());
                Some(lines.chain(named..candidates.len()).collect())
            }
            Spread::Vector(nodes) => {
                if let Some(node) = nodes.iter().find(|&&node| node >= candidates.len()) {
                    let last = candidates.len() - 1;
                    return Err(error!(
                        "-rankmap: there is no host {node}; choose from 0 to {last}"
                    ));
                }
                Some(nodes.iter().copied().collect())
            }
            _ => None,
        };
        Ok(Self {
            hosts,
            policy,
            taken: vec![0; candidates.len()],
            wraps: policy.takes_turns() || is_hydras,
            stage: Stage::Shares,
            ring: (0..candidates.len()).collect(),
            run: 0,
            listed,
            candidates,
        })
    }

    /// The ranks that a program without `-n` would get if it were the only one left.
    pub fn room(&self, used: &[u32]) -> u32 {
        let free =
            (0..self.candidates.len()).map(|candidate| self.free(candidate, Stage::Shares, used));
        let listed = self.listed.as_ref().map(|listed| listed.len() as u32);
        listed.unwrap_or_else(|| free.fold(0, u32::saturating_add))
    }

    /// The nodes of a program's ranks, in rank order.
    pub fn assign(&mut self, count: u32, used: &mut [u32]) -> Result<Vec<usize>> {
        // Each rank's candidate, and how many of the program's ranks came there before it.
        let mut ranks: Vec<(usize, u32)> = Vec::new();
        let mut turns: HashMap<usize, u32> = HashMap::new();
        for assigned in 0..count {
            let candidate = self.next(used).ok_or_else(|| self.refusal(count - assigned, used))?;
            self.taken[candidate] += 1;
            used[self.candidates[candidate].node] += 1;
            let turn = turns.entry(candidate).and_modify(|turn| *turn += 1).or_default();
            ranks.push((candidate, *turn));
        }
        let keeps_order = self.wraps || self.listed.is_some() || self.policy.spread == Spread::Node;
        match self.policy.order {
            None if keeps_order && !self.policy.span => {}
            Some(Order::Node) => ranks.sort_unstable_by_key(|&(candidate, turn)| (turn, candidate)),
            Some(Order::Span) => ranks.sort_unstable_by_key(|&(candidate, turn)| {
                (turn / self.host(candidate).objects, candidate)
            }),
            _ => ranks.sort_unstable(),
        }
        Ok(ranks.into_iter().map(|(candidate, _)| self.candidates[candidate].node).collect())
    }

    fn host(&self, candidate: usize) -> &Host<'a> {
        &self.hosts[self.candidates[candidate].node]
    }

    /// How many more ranks a candidate takes in a stage.
    fn free(&self, candidate: usize, stage: Stage, used: &[u32]) -> u32 {
        let (Candidate { node, slots, .. }, host) =
            (self.candidates[candidate], self.host(candidate));
        let own = slots.map_or(u32::MAX, |slots| slots.saturating_sub(self.taken[candidate]));
        let up_to = |limit: u32| limit.saturating_sub(used[node]);
        let max_slots = up_to(host.node.max_slots.unwrap_or(RANK_LIMIT));
        let is_counted = self.policy.is_counted();
        match stage {
            // A count that the user gives for each node is obeyed here, and refused later if it
            // does not fit.
            Stage::Shares if is_counted => up_to(host.share),
            Stage::Shares => up_to(host.share).min(own).min(max_slots),
            Stage::Slots if is_counted => 0,
            Stage::Beyond if self.policy.is_capped() => 0,
            Stage::Beyond if host.may_oversubscribe => max_slots,
            Stage::Slots | Stage::Beyond => up_to(host.slots).min(own).min(max_slots),
        }
    }

    /// How many ranks a candidate gets before it is the next one's turn.
    fn turn(&self, candidate: usize) -> u32 {
        match self.stage {
            _ if self.policy.spread == Spread::Node => 1,
            _ if self.policy.span => self.host(candidate).objects,
            Stage::Shares => u32::MAX,
            Stage::Beyond if self.wraps => self.host(candidate).share,
            Stage::Slots | Stage::Beyond => 1,
        }
    }

    fn next(&mut self, used: &[u32]) -> Option<usize> {
        if let Some(listed) = &mut self.listed {
            let candidate = listed.pop_front()?;
            if self.policy.spread != Spread::Sequence {
                listed.push_back(candidate);
            }
            return Some(candidate);
        }
        loop {
            let Some(&candidate) = self.ring.front() else {
                self.stage = match self.stage {
                    Stage::Shares => Stage::Slots,
                    Stage::Slots => Stage::Beyond,
                    Stage::Beyond => return None,
                };
                self.ring.extend(0..self.candidates.len());
                continue;
            };
            if self.free(candidate, self.stage, used) == 0 {
                self.ring.pop_front();
                self.run = 0;
                continue;
            }
            self.run += 1;
            if self.run == self.turn(candidate) {
                self.ring.rotate_left(1);
                self.run = 0;
            }
            return Some(candidate);
        }
    }

    /// Why the last `missing` ranks have no place.
    fn refusal(&self, missing: u32, used: &[u32]) -> Error {
        let placed: u32 = self.candidates.iter().map(|it| used[it.node]).sum();
        let asked = format!("{} ranks are asked for", placed + missing);
        if self.listed.is_some() {
            return error!(
                "{asked}, but --map-by seq places one for each host listed, which is {missing} too \
                 few; list more, or leave out -n"
            );
        }
        if self.policy.is_capped() {
            return error!(
                "{asked}, but the count for each host or object (-N, ppr) places only {placed}; \
                 raise it, or leave out -n"
            );
        }
        let first = self.host(0).node;
        let (who, origin) = match self.candidates.len() {
            1 => (format!("{} has", first.name), first.origin.clone()),
            hosts => {
                (format!("the {hosts} hosts have"), format!("{}'s {}", first.name, first.origin))
            }
        };
        let is_capped =
            |it: &Candidate| self.hosts[it.node].node.max_slots.is_some_and(|m| used[it.node] >= m);
        if self.candidates.iter().all(is_capped) {
            return error!(
                "{asked}, but {who} max_slots={placed} ({origin}); raise that, or ask for fewer"
            );
        }
        let slots = counted(placed, "slot");
        error!("{asked}, but {who} {slots} ({origin}); add --oversubscribe to run them anyway")
    }
}
