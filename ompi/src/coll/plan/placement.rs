//! Which ranks of a communicator share a host, and the two teams that follow from it: a rank's
//! host, and the hosts' leaders.
//!
//! Hosts are numbered in the order of their lowest ranks. A rank's *place* is its position when the
//! ranks are listed host by host, ascending on each.

use std::ops::Range;

use opal::class::FastMap;

use super::team::{Address, Team};

/// The ranks of a communicator, by host.
#[derive(Debug)]
pub(crate) struct Placement {
    /// The first place of each host, followed by the number of ranks.
    starts: Box<[u32]>,
    /// The rank at each place and the place of each rank. Both are empty if every place is its rank.
    ranks: Box<[u32]>,
    places: Box<[u32]>,
    max_per_host: u32,
}

impl Placement {
    /// Builds the placement from the node of each rank. Returns `None` where leaders would change
    /// nothing: on one host, or with one rank on each host.
    pub fn of(nodes: impl Iterator<Item = u32>) -> Option<Placement> {
        let (mut numbers, mut sizes) = (FastMap::default(), Vec::new());
        let host_of = |node| {
            let host = *numbers.entry(node).or_insert(sizes.len());
            sizes.resize(numbers.len(), 0);
            sizes[host] += 1;
            host
        };
        let hosts: Vec<usize> = nodes.map(host_of).collect();
        let max_per_host = *sizes.iter().max()?;
        if sizes.len() == 1 || max_per_host == 1 {
            return None;
        }
        let ends = sizes.iter().scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        let starts: Box<[u32]> = std::iter::once(0).chain(ends).collect();
        let (mut ranks, mut places) = (Vec::new(), Vec::new());
        if !hosts.is_sorted() {
            let mut next = starts.clone();
            ranks.resize(hosts.len(), 0);
            for (rank, host) in (0..).zip(hosts) {
                ranks[next[host] as usize] = rank;
                places.push(next[host]);
                next[host] += 1;
            }
        }
        Some(Placement { starts, ranks: ranks.into(), places: places.into(), max_per_host })
    }

    pub fn hosts(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.starts[self.hosts() as usize]
    }

    /// The most ranks that one host has.
    pub fn max_per_host(&self) -> u32 {
        self.max_per_host
    }

    /// Whether every host holds consecutive ranks, so that going host by host keeps rank order.
    pub fn is_consecutive(&self) -> bool {
        self.ranks.is_empty()
    }

    pub fn rank_at(&self, place: u32) -> u32 {
        self.ranks.get(place as usize).copied().unwrap_or(place)
    }

    /// The places of the ranks on a run of hosts.
    pub fn places_on(&self, hosts: Range<u32>) -> Range<u32> {
        self.starts[hosts.start as usize]..self.starts[hosts.end as usize]
    }

    /// The part of `rank` in a collective. The root leads its own host, which saves a hop, and the
    /// lowest rank leads every other. A collective without a root passes 0.
    pub fn position(&self, rank: u32, root: u32) -> Position<'_> {
        let (host, root_host) = (self.host_of(rank), self.host_of(root));
        let leader = if host.number == root_host.number { root_host.me } else { 0 };
        let leaders =
            Leaders { placement: self, me: host.number, root, root_host: root_host.number };
        Position { placement: self, host, leader, leaders: (host.me == leader).then_some(leaders) }
    }

    /// The team of the ranks that share a host with `rank`.
    pub fn host_of(&self, rank: u32) -> Host<'_> {
        let place = self.places.get(rank as usize).copied().unwrap_or(rank);
        let number = self.starts.partition_point(|&start| start <= place) as u32 - 1;
        let Range { start, end } = self.places_on(number..number + 1);
        Host { placement: self, number, first: start, size: end - start, me: place - start }
    }
}

/// One rank's part in a collective that goes through leaders.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    pub placement: &'a Placement,
    pub host: Host<'a>,
    /// The member of `host` that leads it.
    pub leader: u32,
    /// The team of leaders, if this rank is one.
    pub leaders: Option<Leaders<'a>>,
}

/// The ranks on one host, ascending.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    placement: &'a Placement,
    number: u32,
    first: u32,
    size: u32,
    me: u32,
}

impl Host<'_> {
    pub fn places(self) -> Range<u32> {
        self.first..self.first + self.size
    }
}

impl Team for Host<'_> {
    fn me(self) -> u32 {
        self.me
    }

    fn size(self) -> u32 {
        self.size
    }

    fn address(self, member: u32) -> Address {
        Address::Local(self.placement.rank_at(self.first + member))
    }
}

/// One rank of each host.
#[derive(Clone, Copy)]
pub(crate) struct Leaders<'a> {
    placement: &'a Placement,
    me: u32,
    root: u32,
    /// The member that is the root.
    pub root_host: u32,
}

impl Leaders<'_> {
    pub fn is_root(self) -> bool {
        self.me == self.root_host
    }
}

impl Team for Leaders<'_> {
    fn me(self) -> u32 {
        self.me
    }

    fn size(self) -> u32 {
        self.placement.hosts()
    }

    fn address(self, host: u32) -> Address {
        let lowest = || self.placement.rank_at(self.placement.starts[host as usize]);
        Address::Local(if host == self.root_host { self.root } else { lowest() })
    }
}
