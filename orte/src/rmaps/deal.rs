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
use crate::ras::{Choice, Seat};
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

pub struct Dealer<'a> {
    hosts: &'a [Host<'a>],
    policy: &'a Policy,
    seats: Vec<Seat>,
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

impl<'a> Dealer<'a> {
    /// `used` has the ranks that each node runs already, and `demand` is how many are to come.
    pub fn new(
        choice: &Choice,
        hosts: &'a [Host],
        used: &[u32],
        policy: &'a Policy,
        demand: u64,
    ) -> Result<Self> {
        let allowed = choice.seats.iter().filter(|s| !(policy.no_local && hosts[s.node].node.here));
        let (mut empty, mut seats): (Vec<Seat>, Vec<Seat>) = allowed.partition(|seat| seat.spare);
        empty.retain(|seat| used[seat.node] == 0);
        let wanted = choice.spares.map_or(empty.len(), |wanted| wanted as usize);
        if wanted > empty.len() {
            let left = counted(empty.len() as u32, "empty host");
            return Err(error!("+e asks for {wanted}, but the job has {left}; ask for fewer"));
        }
        match policy.largest_first {
            Some(true) => seats.sort_by_key(|seat| Reverse(hosts[seat.node].slots)),
            Some(false) => seats.sort_by_key(|seat| hosts[seat.node].slots),
            None => {}
        }
        seats.truncate(policy.most_hosts.unwrap_or(u32::MAX) as usize);
        let named = seats.len();
        seats.extend(&empty[..wanted]);
        if seats.is_empty() {
            let cause = if policy.no_local { "--nolocal" } else { "+e" };
            return Err(error!("{cause} leaves no host to run on; give the job another"));
        }

        let seat_of: HashMap<_, _> = seats.iter().map(|seat| seat.node).zip(0..).collect();
        let slots = |seat: &Seat| u64::from(seat.slots.unwrap_or(hosts[seat.node].slots));
        let is_hydras = match choice.dialect {
            Dialect::Either => {
                policy.oversubscribe.is_none() && demand > seats.iter().map(slots).sum()
            }
            _ => seats.iter().all(|seat| !hosts[seat.node].node.limited),
        };
        // Hydra follows the hostfile's lines, even where a later line names a host again.
        let runs = choice.sequence.chunk_by(|a, b| a.0 == b.0).count();
        let comes_back = runs > choice.seats.len();
        let is_plain = !(policy.is_counted() || policy.span || policy.largest_first.is_some());
        let follows_lines =
            is_hydras && is_plain && (comes_back || choice.dialect == Dialect::Either);

        let listed = match &policy.spread {
            Spread::Slot if follows_lines => {
                let line = |&(node, count)| Some(repeat_n(*seat_of.get(&node)?, count as usize));
                let turns =
                    choice.sequence.iter().filter_map(line).flatten().take(RANK_LIMIT as usize);
                Some(turns.collect()).filter(|turns: &VecDeque<_>| !turns.is_empty())
            }
            Spread::Sequence if !choice.sequence.is_empty() => {
                let lines = choice.sequence.iter().filter_map(|it| seat_of.get(&it.0).copied());
                Some(lines.chain(named..seats.len()).collect())
            }
            Spread::Vector(nodes) => {
                if let Some(node) = nodes.iter().find(|&&node| node >= seats.len()) {
                    let last = seats.len() - 1;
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
            taken: vec![0; seats.len()],
            wraps: policy.takes_turns() || is_hydras,
            stage: Stage::Shares,
            ring: (0..seats.len()).collect(),
            run: 0,
            listed,
            seats,
        })
    }

    /// The ranks that a program without `-n` would get if it were the only one left.
    pub fn room(&self, used: &[u32]) -> u32 {
        let free = (0..self.seats.len()).map(|seat| self.free(seat, Stage::Shares, used));
        let listed = self.listed.as_ref().map(|listed| listed.len() as u32);
        listed.unwrap_or_else(|| free.fold(0, u32::saturating_add))
    }

    /// The nodes of a program's ranks, in rank order.
    pub fn deal(&mut self, count: u32, used: &mut [u32]) -> Result<Vec<usize>> {
        // Each rank's candidate, and how many of the program's ranks came there before it.
        let mut ranks: Vec<(usize, u32)> = Vec::new();
        let mut turns: HashMap<usize, u32> = HashMap::new();
        for dealt in 0..count {
            let seat = self.next(used).ok_or_else(|| self.refusal(count - dealt, used))?;
            self.taken[seat] += 1;
            used[self.seats[seat].node] += 1;
            ranks.push((seat, *turns.entry(seat).and_modify(|turn| *turn += 1).or_default()));
        }
        let keeps_order = self.wraps || self.listed.is_some() || self.policy.spread == Spread::Node;
        match self.policy.order {
            None if keeps_order && !self.policy.span => {}
            Some(Order::Node) => ranks.sort_unstable_by_key(|&(seat, turn)| (turn, seat)),
            Some(Order::Span) => {
                ranks.sort_unstable_by_key(|&(seat, turn)| (turn / self.host(seat).objects, seat))
            }
            _ => ranks.sort_unstable(),
        }
        Ok(ranks.into_iter().map(|(seat, _)| self.seats[seat].node).collect())
    }

    fn host(&self, seat: usize) -> &Host<'a> {
        &self.hosts[self.seats[seat].node]
    }

    /// How many more ranks a candidate takes in a stage.
    fn free(&self, seat: usize, stage: Stage, used: &[u32]) -> u32 {
        let (Seat { node, slots, .. }, host) = (self.seats[seat], self.host(seat));
        let own = slots.map_or(u32::MAX, |slots| slots.saturating_sub(self.taken[seat]));
        let up_to = |limit: u32| limit.saturating_sub(used[node]);
        let most = up_to(host.node.most.unwrap_or(RANK_LIMIT));
        let is_counted = self.policy.is_counted();
        match stage {
            // A count that the user gives for each node is obeyed here, and refused later if it
            // does not fit.
            Stage::Shares if is_counted => up_to(host.share),
            Stage::Shares => up_to(host.share).min(own).min(most),
            Stage::Slots if is_counted => 0,
            Stage::Beyond if self.policy.is_capped() => 0,
            Stage::Beyond if host.elastic => most,
            Stage::Slots | Stage::Beyond => up_to(host.slots).min(own).min(most),
        }
    }

    /// How many ranks a candidate gets before it is the next one's turn.
    fn turn(&self, seat: usize) -> u32 {
        match self.stage {
            _ if self.policy.spread == Spread::Node => 1,
            _ if self.policy.span => self.host(seat).objects,
            Stage::Shares => u32::MAX,
            Stage::Beyond if self.wraps => self.host(seat).share,
            Stage::Slots | Stage::Beyond => 1,
        }
    }

    fn next(&mut self, used: &[u32]) -> Option<usize> {
        if let Some(listed) = &mut self.listed {
            let seat = listed.pop_front()?;
            if self.policy.spread != Spread::Sequence {
                listed.push_back(seat);
            }
            return Some(seat);
        }
        loop {
            let Some(&seat) = self.ring.front() else {
                self.stage = match self.stage {
                    Stage::Shares => Stage::Slots,
                    Stage::Slots => Stage::Beyond,
                    Stage::Beyond => return None,
                };
                self.ring.extend(0..self.seats.len());
                continue;
            };
            if self.free(seat, self.stage, used) == 0 {
                self.ring.pop_front();
                self.run = 0;
                continue;
            }
            self.run += 1;
            if self.run == self.turn(seat) {
                self.ring.rotate_left(1);
                self.run = 0;
            }
            return Some(seat);
        }
    }

    /// Why the last `missing` ranks have no place.
    fn refusal(&self, missing: u32, used: &[u32]) -> Error {
        let placed: u32 = self.seats.iter().map(|seat| used[seat.node]).sum();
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
        let (who, origin) = match self.seats.len() {
            1 => (format!("{} has", first.name), first.origin.clone()),
            hosts => {
                (format!("the {hosts} hosts have"), format!("{}'s {}", first.name, first.origin))
            }
        };
        let is_capped =
            |seat: &Seat| self.hosts[seat.node].node.most.is_some_and(|m| used[seat.node] >= m);
        if self.seats.iter().all(is_capped) {
            return error!(
                "{asked}, but {who} max_slots={placed} ({origin}); raise that, or ask for fewer"
            );
        }
        let slots = counted(placed, "slot");
        error!("{asked}, but {who} {slots} ({origin}); add --oversubscribe to run them anyway")
    }
}
