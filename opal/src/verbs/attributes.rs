//! What a device and its ports say of themselves, as plain values.

use std::fmt;
use std::net::Ipv6Addr;

use rdma_sys::*;

/// `IBV_LINK_LAYER_ETHERNET`. rdma-sys omits it, because its enum has no name.
const LINK_LAYER_ETHERNET: u8 = 2;
/// `IBV_QPF_GRH_REQUIRED`, in a port's flags.
const GRH_REQUIRED: u8 = 1;

/// A device's identity and limits.
#[derive(Clone, Debug)]
pub struct Attributes {
    /// The maker's IEEE number.
    pub vendor_id: u32,
    /// The maker's number for this model.
    pub part_id: u32,
    /// The node's GUID, in host byte order.
    pub guid: u64,
    /// The number of ports. They are numbered from 1.
    pub ports: u8,
    /// The most queue pairs.
    pub max_queue_pairs: u32,
    /// The most work requests in either queue of a pair.
    pub max_queue_depth: u32,
    /// The most entries in a completion queue.
    pub max_completions: u32,
    /// The most shared receive queues: zero if it has none.
    pub max_shared_queues: u32,
    /// The most work requests in one shared receive queue.
    pub max_shared_depth: u32,
    /// The most reads and atomics that a queue pair can serve at once.
    pub max_reads_served: u8,
    /// The most reads and atomics that a queue pair can have outstanding.
    pub max_reads_started: u8,
    /// Whether it has fetch-add and compare-swap.
    pub atomics: bool,
    /// Whether its atomics are also atomic against the processor and other devices.
    pub global_atomics: bool,
    /// Whether it advertises XRC.
    pub xrc: bool,
    /// Whether it advertises path migration. It may still refuse it.
    pub migration: bool,
}

impl Attributes {
    pub(super) fn new(raw: &ibv_device_attr) -> Self {
        let count = |value: i32| value.max(0) as u32;
        let has = |flag: ibv_device_cap_flags| raw.device_cap_flags & flag.0 != 0;
        Self {
            vendor_id: raw.vendor_id,
            part_id: raw.vendor_part_id,
            guid: u64::from_be(raw.node_guid),
            ports: raw.phys_port_cnt,
            max_queue_pairs: count(raw.max_qp),
            max_queue_depth: count(raw.max_qp_wr),
            max_completions: count(raw.max_cqe),
            max_shared_queues: count(raw.max_srq),
            max_shared_depth: count(raw.max_srq_wr),
            max_reads_served: raw.max_qp_rd_atom.clamp(0, 255) as u8,
            max_reads_started: raw.max_qp_init_rd_atom.clamp(0, 255) as u8,
            atomics: raw.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
            global_atomics: raw.atomic_cap == ibv_atomic_cap::IBV_ATOMIC_GLOB,
            xrc: has(ibv_device_cap_flags::IBV_DEVICE_XRC),
            migration: has(ibv_device_cap_flags::IBV_DEVICE_AUTO_PATH_MIG),
        }
    }
}

/// The protocol that a device speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// InfiniBand's, which RoCE also uses.
    InfiniBand,
    /// RDMA over TCP.
    Iwarp,
    /// Any other, such as usNIC's.
    Other,
}

/// What a port is plugged into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// A fabric with LIDs.
    InfiniBand,
    /// A network on which every path needs a GID.
    Ethernet,
}

/// A packet size that verbs can express.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mtu(pub(super) u8);

impl Mtu {
    /// The size of `bytes`, if that is 256, 512, 1024, 2048 or 4096.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        (1..=5).map(Self).find(|mtu| mtu.bytes() == bytes)
    }

    /// Its size in bytes.
    pub fn bytes(self) -> u32 {
        128 << self.0
    }

    fn new(raw: ibv_mtu::Type) -> Self {
        Self(raw.clamp(ibv_mtu::IBV_MTU_256, ibv_mtu::IBV_MTU_4096) as u8)
    }
}

/// A port's state when it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// Whether it can carry traffic.
    pub active: bool,
    /// What it is plugged into.
    pub link_layer: LinkLayer,
    /// Whether every packet from it and to it needs a global route header. That is so on Ethernet,
    /// and on the virtual ports of InfiniBand, which share a LID.
    pub needs_grh: bool,
    /// Its base LID: zero on Ethernet.
    pub lid: u16,
    /// The LID mask count: the port answers to two to the power of this many LIDs.
    pub lmc: u8,
    /// The largest packet on its link.
    pub active_mtu: Mtu,
    /// The longest message, in bytes.
    pub max_message: u32,
    /// The length of its table of GIDs.
    pub gids: u32,
    /// The length of its table of partition keys.
    pub pkeys: u16,
    /// The link's nominal rate in Mbit/s, or zero for a width or speed that we do not know.
    pub megabits: u32,
}

impl Port {
    pub(super) fn new(raw: &ibv_port_attr) -> Self {
        // Each of the two codes is one bit.
        let decode = |code: u8, values: &[u32]| {
            values.get(code.trailing_zeros() as usize).copied().unwrap_or(0)
        };
        let lanes = decode(raw.active_width, &[1, 4, 8, 12, 2]);
        let speeds = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
        let ethernet = raw.link_layer == LINK_LAYER_ETHERNET;
        Self {
            active: raw.state == ibv_port_state::IBV_PORT_ACTIVE,
            link_layer: if ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            needs_grh: ethernet || raw.flags & GRH_REQUIRED != 0,
            lid: raw.lid,
            lmc: raw.lmc,
            active_mtu: Mtu::new(raw.active_mtu),
            max_message: raw.max_msg_sz,
            gids: raw.gid_tbl_len.max(0) as u32,
            pkeys: raw.pkey_tbl_len,
            megabits: lanes * decode(raw.active_speed, &speeds),
        }
    }
}

/// A port's global address, in network byte order. It prints as an IPv6 address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

/// How packets from a GID are framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// On InfiniBand.
    InfiniBand,
    /// In Ethernet frames, which cannot be routed.
    RoceV1,
    /// In UDP.
    RoceV2,
}

/// An entry that is in use in a port's table of GIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    /// Its place in the table.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// Its framing.
    pub kind: GidKind,
}
