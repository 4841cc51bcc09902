//! A process's share of a device's queue pairs: which links hold some, and which wait for them.
//! It owns no queue pair or clock.
//!
//! A connection needs queue pairs at both ends, and the end that calls holds its own while it waits
//! for the other's. So calls may take only half of the budget. The rest is held by links that will
//! connect and can then be closed, and no circle of processes waits for ever.

use std::collections::VecDeque;

/// One part in this many of a device's queue pairs is left to the kernel and to other programs.
const SPARED: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Claim {
    None,
    /// We want a connection, and wait for queue pairs.
    Requested,
    /// The peer has called, and we wait for queue pairs.
    Called,
    /// We hold queue pairs and have called, and the peer has not answered.
    Calling,
    Held,
}

/// A link that may now make its queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Grant {
    pub link: usize,
    /// Whether it is for us to call the peer.
    pub calls: bool,
}

/// The links that wait, oldest first, and the queue pairs that they need. The entry of a link that
/// has stopped waiting stays until it is the first.
#[derive(Default)]
struct WaitQueue {
    links: VecDeque<usize>,
    need: u32,
}

#[derive(Default)]
pub(super) struct Budget {
    limit: u32,
    /// Each link's claim, with the number of queue pairs that it needs.
    claims: Vec<(Claim, u32)>,
    max_cost: u32,
    holders: Vec<usize>,
    held: u32,
    calling: u32,
    requested: WaitQueue,
    called: WaitQueue,
    /// Whether our own requests go next. The two queues take turns.
    request_first: bool,
}

/// What each of `sharers` processes may take of a device that has so many queue pairs.
pub(super) fn share(of_device: u32, sharers: u32) -> u32 {
    (of_device - of_device / SPARED) / sharers.max(1)
}

impl Budget {
    pub fn set_limit(&mut self, limit: u32) {
        self.limit = limit;
    }

    /// The limit in force. It always has room for one call of ours and one of a peer's.
    fn limit(&self) -> u32 {
        self.limit.max(2 * self.max_cost)
    }

    /// Adds the next link, which needs `cost` queue pairs.
    pub fn add(&mut self, cost: u32) {
        self.claims.push((Claim::None, cost));
        self.max_cost = self.max_cost.max(cost);
    }

    pub fn cost(&self, link: usize) -> u32 {
        self.claims[link].1
    }

    /// Whether a link holds queue pairs or waits for them.
    #[inline]
    pub fn is_claimed(&self, link: usize) -> bool {
        self.claims[link].0 != Claim::None
    }

    pub fn is_held(&self, link: usize) -> bool {
        matches!(self.claims[link].0, Claim::Calling | Claim::Held)
    }

    pub fn holders(&self) -> &[usize] {
        &self.holders
    }

    /// Whether the holders may make their queue pairs while `failed` others wait to be destroyed.
    pub fn has_room_beside(&self, failed: u32) -> bool {
        failed == 0 || self.held + failed <= self.limit()
    }

    /// Notes that we want a connection.
    pub fn request(&mut self, link: usize) {
        if !self.is_claimed(link) {
            self.change(link, Claim::Requested);
        }
    }

    /// Notes that the peer has called or answered, and so has made its queue pairs.
    pub fn on_peer_call(&mut self, link: usize) {
        match self.claims[link].0 {
            Claim::None | Claim::Requested => self.change(link, Claim::Called),
            Claim::Calling => self.change(link, Claim::Held),
            Claim::Called | Claim::Held => {}
        }
    }

    pub fn release(&mut self, link: usize) {
        self.change(link, Claim::None);
    }

    fn change(&mut self, link: usize, new: Claim) {
        let was_held = self.is_held(link);
        let (old, cost) = self.claims[link];
        self.claims[link].0 = new;
        match old {
            Claim::Requested => self.requested.need -= cost,
            Claim::Called => self.called.need -= cost,
            Claim::Calling => self.calling -= cost,
            Claim::None | Claim::Held => {}
        }
        match new {
            Claim::Requested | Claim::Called => {
                let queue =
                    if new == Claim::Requested { &mut self.requested } else { &mut self.called };
                queue.links.push_back(link);
                queue.need += cost;
            }
            Claim::Calling => self.calling += cost,
            Claim::None | Claim::Held => {}
        }
        if self.is_held(link) && !was_held {
            self.holders.push(link);
            self.held += cost;
        } else if was_held && !self.is_held(link) {
            self.holders.retain(|&other| other != link);
            self.held -= cost;
        }
    }

    fn first(&mut self, claim: Claim) -> Option<usize> {
        let queue = if claim == Claim::Requested { &mut self.requested } else { &mut self.called };
        while queue.links.pop_front_if(|link| self.claims[*link].0 != claim).is_some() {}
        queue.links.front().copied()
    }

    /// The first of our own requests, if calls have not used up their half of the budget.
    fn next_call(&mut self) -> Option<usize> {
        let link = self.first(Claim::Requested)?;
        (self.calling + self.cost(link) <= self.limit() / 2).then_some(link)
    }

    /// The next link whose turn it is, if there is room for it.
    pub fn grant(&mut self) -> Option<Grant> {
        let requested = self.next_call().map(|link| Grant { link, calls: true });
        let called = self.first(Claim::Called).map(|link| Grant { link, calls: false });
        let next = if self.request_first { requested.or(called) } else { called.or(requested) };
        let grant = next.filter(|it| self.held + self.cost(it.link) <= self.limit())?;
        self.change(grant.link, if grant.calls { Claim::Calling } else { Claim::Held });
        self.request_first = !grant.calls;
        Some(grant)
    }

    /// How many queue pairs the holders should give back. Half of the budget is enough at a time.
    pub fn deficit(&mut self) -> u32 {
        let half = self.limit() / 2;
        let calls = self.next_call().map_or(0, |_| self.requested.need.min(half - self.calling));
        (self.held + (calls + self.called.need).min(half)).saturating_sub(self.limit())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every process calls every other at once, and closes a connection only when it is short.
    #[test]
    fn processes_that_all_call_each_other_never_wait_in_a_circle() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.usize(3..14);
            let cost = |a: usize, b: usize| 4 + 4 * ((a + b + seed as usize) % 3 / 2) as u32;
            let mut all: Vec<Budget> = (0..size).map(|_| Budget::default()).collect();
            for (me, budget) in all.iter_mut().enumerate() {
                budget.set_limit(random.u32(..40));
                (0..size).for_each(|peer| budget.add(cost(me, peer)));
                (1..size).for_each(|step| budget.request((me + step) % size));
            }
            let (mut calls, mut joined, mut met) = (Vec::new(), Vec::new(), 0);
            for _ in 0..100_000 {
                let me = random.usize(..size);
                calls.extend(all[me].grant().map(|grant| (me, grant.link)));
                assert!(all[me].held <= all[me].limit(), "seed {seed}");
                if !calls.is_empty() && random.bool() {
                    let (from, to) = calls.swap_remove(random.usize(..calls.len()));
                    all[to].on_peer_call(from);
                    if all[from].claims[to].0 == Claim::Held && all[to].is_held(from) {
                        calls.retain(|&call| call != (to, from));
                        all[from].on_peer_call(to);
                        joined.push([from, to]);
                        met += 2;
                    }
                }
                let ours = joined.iter().position(|ends| ends.contains(&me));
                if let Some(at) = ours.filter(|_| all[me].deficit() != 0) {
                    let [a, b] = joined.swap_remove(at);
                    all[a].release(b);
                    all[b].release(a);
                }
                if met == size * (size - 1) {
                    break;
                }
            }
            assert_eq!(met, size * (size - 1), "seed {seed}");
        }
    }
}
