//! Keeping within the `budget`: links connect when it is their turn, and those that have been idle
//! for longest are closed to make room. A closed link connects again when it is next used.

use std::time::{Duration, Instant};

use super::budget::{self, Grant};
use super::pairs::Pairs;
use super::transport::Openib;
use crate::btl::Sink;

/// A new connection is left alone for this long, and idle ones are looked for this often.
const MIN_LIFETIME: Duration = Duration::from_millis(2);

/// A peer that has not agreed to close by then may be stopped, and another link is closed too.
const OVERDUE: Duration = Duration::from_millis(250);

/// When a link was last seen to be used. It is sampled during eviction, and costs messages nothing.
pub(super) struct Usage {
    activity: u64,
    /// When `activity` was found to have grown, and by how much.
    last: (Instant, u64),
    connected_at: Instant,
    /// When we began to close it.
    evicted: Option<Instant>,
}

impl Usage {
    pub fn new(activity: u64, now: Instant) -> Self {
        Self { activity, last: (now, 0), connected_at: now, evicted: None }
    }
}

impl Openib {
    /// Limits this endpoint to a fair share of each device's queue pairs. `endpoints` is how many
    /// share them.
    pub fn share_devices(&mut self, endpoints: u32) {
        let share = |(index, adapter): (usize, &super::adapter::Adapter)| {
            let most = adapter.domain.device().attributes.max_queue_pairs;
            let share = self.config.max_queue_pairs.unwrap_or(budget::share(most, endpoints));
            let managers = self.rails.iter().filter(|rail| rail.adapter == index).count();
            share.saturating_sub(managers as u32)
        };
        let least = self.adapters.iter().enumerate().map(share).min();
        self.budget.set_limit(least.unwrap_or(0));
    }

    /// The most queue pairs that these lanes need on any one device.
    pub(super) fn pairs_needed(&self, lanes: std::ops::Range<usize>) -> u32 {
        let lanes = &self.lanes[lanes];
        let on = |(index, adapter)| {
            lanes.iter().filter(|lane| lane.adapter == index).count() as u32 * Pairs::count(adapter)
        };
        self.adapters.iter().enumerate().map(on).max().unwrap_or(0)
    }

    /// Starts the links for which there is room. Run the connection manager's actions afterwards.
    pub(super) fn admit(&mut self) {
        while let Some(Grant { link, calls }) = self.budget.grant() {
            self.links[link].down_for = Duration::ZERO;
            self.down.push(link);
            for lane in self.links[link].lanes.clone() {
                self.udcm.resume(self.name(lane));
                if calls {
                    self.udcm.connect(self.name(lane));
                }
            }
        }
    }

    /// When [`Openib::evict`] is next due, if links wait for room.
    pub(super) fn eviction_deadline(&mut self) -> Option<Instant> {
        (self.budget.deficit() != 0).then_some(self.next_eviction)
    }

    /// Begins to close enough idle links to make room for the links that wait.
    pub(super) fn evict(&mut self, now: Instant) {
        let mut deficit = self.budget.deficit();
        if deficit == 0 || now < self.next_eviction {
            return;
        }
        let mut idle = Vec::new();
        for &index in self.budget.holders() {
            let link = &mut self.links[index];
            let (activity, usage) = (link.activity(), &mut link.usage);
            if activity != usage.activity {
                (usage.last, usage.activity) = ((now, activity - usage.activity), activity);
            }
            if link.tx.is_closing() {
                if now - *usage.evicted.get_or_insert(now) < OVERDUE {
                    deficit = deficit.saturating_sub(self.budget.cost(index));
                }
            } else if link.tx.is_open() && link.peer != self.me {
                idle.push((usage.last, index));
            }
        }
        idle.sort_unstable();
        for (_, index) in idle {
            if deficit == 0 || now - self.links[index].usage.connected_at < MIN_LIFETIME {
                break;
            }
            deficit = deficit.saturating_sub(self.budget.cost(index));
            self.links[index].usage.evicted = Some(now);
            self.links[index].tx.begin_closing();
            self.schedule(index);
        }
        self.next_eviction = now + if deficit == 0 { OVERDUE } else { MIN_LIFETIME };
    }

    /// Takes the next step with a link that either end has begun to close, and says if it is over.
    #[cold]
    pub(super) fn close(&mut self, index: usize, sink: &mut impl Sink) -> bool {
        let link = &mut self.links[index];
        let lanes = &self.lanes[link.lanes.clone()];
        let mut all = lanes.iter().flat_map(|lane| &lane.connection).map(|it| &it.pairs);
        if !link.controls.is_empty() || all.any(Pairs::awaits_answer) {
            return false;
        }
        link.controls.extend(link.tx.close(link.rx.delivered.count()));
        if !link.controls.is_empty() || !link.tx.is_closed() {
            return false;
        }
        tracing::info!("the connection to rank {} is closed to make room", link.peer.1);
        let ended = self.disconnect(index);
        self.links[index].tx.on_disconnected();
        // Destroying a queue pair may drop its completions, and with them buffers of a shared queue.
        self.drain(sink);
        drop(ended);
        if !self.links[index].transfers.is_empty() {
            self.budget.request(index);
        }
        self.next_eviction = self.next_eviction.min(Instant::now() + MIN_LIFETIME);
        self.admit();
        self.run_udcm(None);
        true
    }
}
