//! What a process publishes of its ports, and which of two processes' ports are joined.

use std::cmp::Reverse;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

use crate::btl::RemoteKey;

/// The version of the address, and of all that travels on a queue pair.
const VERSION: u8 = 2;

pub(super) const MAX_RAILS: usize = 6;
/// The most devices that a process uses, since a remote key holds one rkey for each.
pub(super) const MAX_DEVICES: usize = size_of::<RemoteKey>() / size_of::<u32>();

/// The bit of a P_Key that a full member of the partition has.
pub(super) const FULL_MEMBER: u16 = 0x8000;

/// One port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rail {
    /// Which of the process's devices has the port, and so which rkey of a remote key applies to
    /// it.
    pub device: u8,
    pub ethernet: bool,
    pub lid: u16,
    pub gid: [u8; 16],
    pub needs_grh: bool,
    pub pkey: u16,
    pub megabits: u32,
    /// The NUMA distance from the process's cores.
    pub distance: u8,
    /// The LID of the port to migrate to, or zero.
    pub alternate_lid: u16,
    pub mtu: u32,
    pub max_message: u32,
    pub reads_served: u8,
    /// Where its connection manager listens.
    pub manager: Vec<u8>,
}

/// What a lane costs: the least is the best. Rate counts first, and then nearness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    link_local: bool,
    megabits: Reverse<u32>,
    /// Beside InfiniBand, Ethernet is usually there for something else.
    ethernet: bool,
    distance: u16,
}

impl Cost {
    /// The cost without the distance, which is then the same for every process of the host.
    pub fn anywhere(self) -> Self {
        Self { distance: 0, ..self }
    }
}

impl Rail {
    fn is_ipv4(&self) -> bool {
        Ipv6Addr::from(self.gid).to_ipv4_mapped().is_some()
    }

    /// Whether the port has only a link-local address. An Ethernet port has one as soon as it is
    /// up, whatever it is plugged into.
    pub fn is_link_local(&self) -> bool {
        self.ethernet && is_link_local(self.gid)
    }

    /// The port's subnet. On Ethernet this is a guess, since a GID has no prefix length.
    pub fn subnet(&self) -> (bool, &[u8]) {
        (self.ethernet, &self.gid[..if self.is_ipv4() { 15 } else { 8 }])
    }

    /// The cost of a lane between this port and `far`. Both ends get the same.
    pub fn cost(&self, far: &Self) -> Cost {
        Cost {
            link_local: self.is_link_local(),
            megabits: Reverse(self.megabits.min(far.megabits)),
            ethernet: self.ethernet,
            distance: u16::from(self.distance) + u16::from(far.distance),
        }
    }

    /// The cost of a lane to a port like itself.
    pub fn own_cost(&self) -> Cost {
        self.cost(self)
    }
}

/// Whether an Ethernet port's GID is in `fe80::/10` or `169.254.0.0/16`.
pub(super) fn is_link_local(gid: [u8; 16]) -> bool {
    let address = Ipv6Addr::from(gid);
    address.to_ipv4_mapped().map_or(address.is_unicast_link_local(), |v4| v4.is_link_local())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Address {
    pub host: String,
    /// The bits of the process's `RdmaOps`.
    pub rdma_ops: u8,
    /// A digest of its receive queues. Only processes with the same can be joined.
    pub queues: u64,
    pub rails: Vec<Rail>,
}

impl Address {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("a Vec has room")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let address: Self = postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()?;
        let is_sound =
            |rail: &Rail| usize::from(rail.device) < MAX_DEVICES && rail.max_message >= 4096;
        (address.rails.len() <= MAX_RAILS && address.rails.iter().all(is_sound)).then_some(address)
    }

    /// The lanes between this process and `other`, each as the indices of its two ports, cheapest
    /// first. To get the same list, both processes must pass the same address as `self`.
    pub fn lanes(&self, other: &Self) -> Vec<(usize, usize)> {
        if self.queues != other.queues {
            return Vec::new();
        }
        let cost = |lane: &(usize, usize)| self.cost(other, *lane);
        let mut lanes = self.join(other, |a, b| !a.is_link_local() && a.subnet() == b.subnet());
        // RoCE can be routed. That is a guess, so it is made only for a gain in rate.
        let fastest = lanes.iter().map(|lane| cost(lane).megabits).min();
        let is_routable = |rail: &Rail| rail.ethernet && !rail.is_link_local();
        let routed =
            self.join(other, |a, b| is_routable(a) && is_routable(b) && a.is_ipv4() == b.is_ipv4());
        lanes
            .extend(routed.iter().filter(|it| fastest.is_none_or(|best| cost(it).megabits < best)));
        if lanes.is_empty() {
            lanes = self.join(other, |a, b| {
                a.is_link_local() && b.is_link_local() && a.is_ipv4() == b.is_ipv4()
            });
        }
        lanes.sort_by_key(cost);
        lanes
    }

    /// The cost of the lane between these ports of this process and of `other`.
    pub fn cost(&self, other: &Self, (ours, theirs): (usize, usize)) -> Cost {
        self.rails[ours].cost(&other.rails[theirs])
    }

    /// Pairs the two sides' ports in order, within each class of ports that are `alike`. It also
    /// pairs the best ports of each side, if that gives a cheaper lane.
    ///
    /// Separate fabrics often share one prefix. A lane between the best ports may then never
    /// connect, but the lanes that are paired in order do.
    fn join(&self, other: &Self, alike: impl Fn(&Rail, &Rail) -> bool) -> Vec<(usize, usize)> {
        let alike = |a: &Rail, b: &Rail| alike(a, b) && (a.pkey ^ b.pkey) & !FULL_MEMBER == 0;
        let best = |rails: &[Rail], class: &[usize]| -> Vec<usize> {
            let least = class.iter().map(|&at| rails[at].own_cost()).min();
            class.iter().copied().filter(|&at| Some(rails[at].own_cost()) == least).collect()
        };
        let mut lanes = Vec::new();
        for (first, model) in self.rails.iter().enumerate() {
            let class = |rails: &[Rail]| -> Vec<usize> {
                (0..rails.len()).filter(|&at| alike(model, &rails[at])).collect()
            };
            let (ours, theirs) = (class(&self.rails), class(&other.rails));
            if ours.first() != Some(&first) {
                continue;
            }
            let least = in_order(&ours, &theirs).map(|lane| self.cost(other, lane)).min();
            let (our_best, their_best) = (best(&self.rails, &ours), best(&other.rails, &theirs));
            let cheaper = in_order(&our_best, &their_best)
                .filter(|&lane| Some(self.cost(other, lane)) < least);
            lanes.extend(in_order(&ours, &theirs).chain(cheaper));
        }
        lanes.retain(|&(a, b)| (self.rails[a].pkey | other.rails[b].pkey) & FULL_MEMBER != 0);
        lanes
    }
}

/// Pairs two lists, going round again on the shorter.
fn in_order(ours: &[usize], theirs: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    let pairs = ours.iter().copied().cycle().zip(theirs.iter().copied().cycle());
    pairs.take(ours.len().max(theirs.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(gids: &[&str]) -> Address {
        let rail = |gid: &&str| Rail {
            ethernet: !gid.starts_with("fe80"),
            gid: gid.parse::<Ipv6Addr>().unwrap().octets(),
            pkey: 0xffff,
            max_message: 1 << 30,
            ..Rail::default()
        };
        Address { rails: gids.iter().map(rail).collect(), ..Address::default() }
    }

    #[test]
    fn ports_are_joined_within_their_subnets_and_else_wherever_routing_may_lead() {
        let lanes = |ours, theirs| address(ours).lanes(&address(theirs));
        let two = &["::ffff:10.0.1.1", "::ffff:10.0.2.1"];
        assert_eq!(lanes(two, &["::ffff:10.0.2.2", "::ffff:10.0.1.2"]), [(0, 1), (1, 0)]);
        assert_eq!(lanes(two, &["::ffff:10.9.9.9"]), [(0, 0), (1, 0)]);
        assert_eq!(lanes(&["fe80::1"], &["fe80::2", "fe80::3"]), [(0, 0), (0, 1)]);
        assert_eq!(lanes(two, &["fe80::2"]), []);
        assert_eq!(lanes(&["fe80::1"], &["fe80:0:0:1::2"]), []);
    }

    #[test]
    fn link_local_ports_are_joined_only_where_no_others_can_be() {
        let lanes = |ours, theirs| {
            let [mut ours, mut theirs] = [address(ours), address(theirs)];
            ours.rails.iter_mut().chain(&mut theirs.rails).for_each(|rail| rail.ethernet = true);
            ours.lanes(&theirs)
        };
        let ours = &["fe80::1", "::ffff:169.254.0.1", "::ffff:10.0.1.1"];
        assert_eq!(lanes(ours, &["fe80::2", "::ffff:169.254.0.2", "::ffff:10.0.2.1"]), [(2, 2)]);
        assert_eq!(lanes(ours, &["fe80::2"]), [(0, 0)]);
        assert_eq!(lanes(&["fe80::1"], &["fd00::2"]), []);
    }

    #[test]
    fn ports_are_joined_within_a_partition_of_which_one_is_a_full_member() {
        for (pkeys, lanes) in [([0x8001, 1], 1), ([1, 1], 0), ([0x8001, 0x8002], 0)] {
            let [ours, theirs] = pkeys.map(|pkey| {
                let mut address = address(&["fe80::1"]);
                address.rails[0].pkey = pkey;
                address
            });
            assert_eq!(ours.lanes(&theirs).len(), lanes, "{pkeys:x?}");
        }
    }

    #[test]
    fn an_address_survives_its_encoding_and_no_part_of_it_decodes() {
        let address = address(&["fe80::1", "fd00::1"]);
        let bytes = address.to_bytes();
        assert_eq!(Address::from_bytes(&bytes), Some(address));
        assert!((0..bytes.len()).all(|len| Address::from_bytes(&bytes[..len]).is_none()));
    }
}
