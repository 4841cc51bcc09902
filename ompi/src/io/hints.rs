//! The hints that a file takes, and which ranks aggregate by default.

use std::sync::Arc;

use opal::class::FastMap;

use super::Direction;
use crate::core::Core;
use crate::group::Group;
use crate::info::{Info, MEMORY_KINDS};

/// By default a stripe holds this much for each rank, so that messages stay long.
const STRIPE_PER_RANK: u64 = 256 << 10;
const LONGEST_DEFAULT_STRIPE: u64 = 16 << 20;
pub(super) const LONGEST_STRIPE: u64 = 1 << 30;

/// A host's writes to one file are serialized, so more aggregators would only wait.
const AGGREGATORS_PER_HOST: u32 = 4;

#[derive(Clone)]
pub(super) struct Hints {
    pub stripe: u64,
    pub aggregators: u32,
    /// Whether the ranks are known to lie on several hosts.
    pub spans_hosts: bool,
    /// The ranks in the order in which they become aggregators: one of each host first.
    pub candidates: Arc<[u32]>,
    /// Whether reads and writes use collective buffering, if the program has chosen.
    buffering: [Option<bool>; 2],
    /// Whether small pieces may be written by data sieving. That rewrites the bytes between them,
    /// which is safe only if every other writer takes locks, so the program must ask for it.
    pub sieves: bool,
    pub permissions: Option<u32>,
}

const BUFFERING_KEYS: [&str; 2] = ["romio_cb_read", "romio_cb_write"];

/// The values of ROMIO's three-way hints.
const SWITCHES: [(&str, Option<bool>); 3] =
    [("enable", Some(true)), ("disable", Some(false)), ("automatic", None)];

impl Hints {
    pub fn new(core: &Core, group: &Group) -> Self {
        // Ranks may come here on either side of a restore.
        let job = core.client.first_job();
        // All ranks must compute the same answer, and none knows the hosts of another job.
        let is_one_job = group.names().all(|name| name.job == job.name().job);
        let mut seen: FastMap<u64, u32> = FastMap::default();
        let local_index = |(name, rank): (orte::proto::name::Name, u32)| {
            let host = if is_one_job { job.node_of(name.rank).into() } else { name.job.0 };
            (*seen.entry(host).and_modify(|count| *count += 1).or_default(), rank)
        };
        let mut order: Vec<(u32, u32)> = group.names().zip(0..).map(local_index).collect();
        order.sort_unstable();
        let stripe = (STRIPE_PER_RANK * u64::from(group.size())).next_power_of_two();
        Self {
            stripe: stripe.min(LONGEST_DEFAULT_STRIPE),
            aggregators: order
                .partition_point(|&(local_index, _)| local_index < AGGREGATORS_PER_HOST)
                as u32,
            spans_hosts: is_one_job && seen.len() > 1,
            candidates: order.into_iter().map(|(_, rank)| rank).collect(),
            buffering: [None; 2],
            sieves: false,
            permissions: None,
        }
    }

    pub fn buffering(&self, direction: Direction) -> Option<bool> {
        self.buffering[usize::from(direction == Direction::Write)]
    }

    pub fn update(&mut self, info: &Info) {
        let text = |key| Some(str::from_utf8(info.get(key)?).ok()?.trim().to_ascii_lowercase());
        let number = |key| text(key)?.parse::<u64>().ok().filter(|&number| number > 0);
        if let Some(stripe) = number("cb_buffer_size") {
            self.stripe = stripe.min(LONGEST_STRIPE);
        }
        if let Some(count) = number("cb_nodes") {
            self.aggregators = count.min(self.candidates.len() as u64) as u32;
        }
        let permissions = text("file_perm").and_then(|text| u32::from_str_radix(&text, 8).ok());
        self.permissions = permissions.filter(|&bits| bits <= 0o7777).or(self.permissions);
        match text("collective_buffering").as_deref() {
            Some("true") => self.buffering = [None; 2],
            Some("false") => self.buffering = [Some(false); 2],
            _ => {}
        }
        let switch = |key| SWITCHES.iter().find(|it| text(key).is_some_and(|text| text == it.0));
        self.sieves = switch("romio_ds_write").map_or(self.sieves, |it| it.1 == Some(true));
        for (key, buffering) in BUFFERING_KEYS.into_iter().zip(&mut self.buffering) {
            *buffering = switch(key).map_or(*buffering, |it| it.1);
        }
    }

    pub fn report(&self) -> Info {
        let mut info = Info::new();
        info.set("cb_buffer_size", self.stripe.to_string());
        info.set("cb_nodes", self.aggregators.to_string());
        info.set("collective_buffering", (self.buffering != [Some(false); 2]).to_string());
        for (key, buffering) in BUFFERING_KEYS.into_iter().zip(self.buffering) {
            let value = buffering.map_or("automatic", |on| if on { "enable" } else { "disable" });
            info.set(key, value);
        }
        info.set("romio_ds_write", if self.sieves { "enable" } else { "disable" });
        if let Some(bits) = self.permissions {
            info.set("file_perm", format!("{bits:04o}"));
        }
        info.set(MEMORY_KINDS.0, MEMORY_KINDS.1);
        info
    }
}
