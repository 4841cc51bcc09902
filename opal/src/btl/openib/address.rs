//! What a process publishes of its ports, and which of two processes' ports are joined.

use serde::{Deserialize, Serialize};

/// The version of the address, and of all that travels on a queue pair.
const VERSION: u8 = 1;

/// The most ports that a process uses.
pub(super) const MAX_RAILS: usize = 6;

/// One port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rail {
    /// Which of the process's devices has it, and so which of a loan's keys opens memory to it.
    pub device: u8,
    pub ethernet: bool,
    pub lid: u16,
    pub gid: [u8; 16],
    /// The LID of the port to migrate to, or zero.
    pub alternate_lid: u16,
    pub mtu: u32,
    pub max_message: u32,
    pub reads_served: u8,
    /// Where its connection manager listens.
    pub manager: Vec<u8>,
}

impl Rail {
    /// The IPv4 address in the GID, if it has one.
    fn is_ipv4(&self) -> bool {
        std::net::Ipv6Addr::from(self.gid).to_ipv4_mapped().is_some()
    }

    /// On InfiniBand the subnet. On Ethernet a guess at it, since a GID has no prefix length.
    fn subnet(&self) -> (bool, &[u8]) {
        (self.ethernet, &self.gid[..if self.is_ipv4() { 15 } else { 8 }])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Address {
    pub host: String,
    /// The bits of its `Abilities`.
    pub abilities: u8,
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
        let is_sound = |rail: &Rail| usize::from(rail.device) < 4 && rail.max_message >= 4096;
        (address.rails.len() <= MAX_RAILS && address.rails.iter().all(is_sound)).then_some(address)
    }

    /// The lanes between this process and `other`, as the indices of a port of each. Both must ask
    /// with the same one as `self`. Every port that has a counterpart is in one at least.
    pub fn lanes(&self, other: &Self) -> Vec<(usize, usize)> {
        if self.queues != other.queues {
            return Vec::new();
        }
        let near = self.pair(other, |a, b| a.subnet() == b.subnet());
        if !near.is_empty() {
            return near;
        }
        // RoCE can be routed.
        self.pair(other, |a, b| a.ethernet && b.ethernet && a.is_ipv4() == b.is_ipv4())
    }

    /// Joins the ports of each class in order, going round again on the side that has fewer.
    fn pair(&self, other: &Self, alike: impl Fn(&Rail, &Rail) -> bool) -> Vec<(usize, usize)> {
        let mut lanes = Vec::new();
        for (first, model) in self.rails.iter().enumerate() {
            let class = |rails: &[Rail]| -> Vec<usize> {
                (0..rails.len()).filter(|&at| alike(model, &rails[at])).collect()
            };
            let (ours, theirs) = (class(&self.rails), class(&other.rails));
            if ours.first() == Some(&first) && !theirs.is_empty() {
                let count = ours.len().max(theirs.len());
                lanes.extend(ours.into_iter().cycle().zip(theirs.into_iter().cycle()).take(count));
            }
        }
        lanes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(gids: &[&str]) -> Address {
        let rail = |gid: &&str| Rail {
            ethernet: !gid.starts_with("fe80"),
            gid: gid.parse::<std::net::Ipv6Addr>().unwrap().octets(),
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
    fn an_address_survives_its_encoding_and_no_part_of_it_decodes() {
        let address = address(&["fe80::1", "fd00::1"]);
        let bytes = address.to_bytes();
        assert_eq!(Address::from_bytes(&bytes), Some(address));
        assert!((0..bytes.len()).all(|len| Address::from_bytes(&bytes[..len]).is_none()));
    }
}
