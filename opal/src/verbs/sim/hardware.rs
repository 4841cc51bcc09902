//! What a simulated adapter is made of, and the addresses that the fabric gives its ports.

use std::path::PathBuf;
use std::time::Duration;

/// The kind of network that an adapter is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Routed by LID.
    InfiniBand,
    /// Routed by GID. Entries 0 and 1 of a port's table are link-local, 2 and 3 are IPv4, and
    /// the odd ones are RoCE v2.
    Roce,
    /// Routed by GID, with no datagrams.
    Iwarp,
}

/// What an adapter does with fetch-and-add and compare-and-swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomics {
    /// It has none.
    None,
    /// The old value comes back in host byte order.
    Host,
    /// The old value comes back big-endian. No attribute says so.
    BigEndian,
}

/// An adapter's features and limits. Start from one of the constructors and change what matters.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// The kind of network.
    pub link: Link,
    /// The number of ports: one or two.
    pub ports: u8,
    /// The subnet of each port. Ports reach each other only within one, unless they have a `switch`.
    pub subnets: [u8; 2],
    /// What its ports are plugged into, if that does not go by their subnets: there are routers
    /// between Ethernet subnets, and separate InfiniBand fabrics that have the same prefix.
    pub switch: Option<u8>,
    /// Whether an Ethernet port has an IP address. An idle one has only its link-local GIDs.
    pub addressed: bool,
    /// If it is set, making an address handle for a GID that is out of reach blocks for this long
    /// and fails, as the search for a neighbour does on Ethernet.
    pub neighbour_timeout: Option<Duration>,
    /// Each port's rate in Gbit/s: 10, 25, 50, 100, 200 or 400.
    pub gigabits: u32,
    /// Whether its InfiniBand ports are virtual ones, which send and receive only with a GRH.
    pub grh_required: bool,
    /// Each port's table of P_Keys. Two limited members of a partition do not hear each other.
    pub pkeys: Vec<u16>,
    /// The one traffic class that its network keeps from being dropped, if there is one.
    pub lossless_class: Option<u8>,
    /// Whether a write's bytes reach memory in order and at once. If not, its end comes first, and
    /// a region with relaxed ordering gets all of it late.
    pub places_in_order: bool,
    /// Its directory in a sysfs that the test has made, or none.
    pub directory: PathBuf,
    /// Whether its host's libibverbs lacks all the functions that we can do without.
    pub old_library: bool,
    /// A port answers to `1 << lmc` LIDs. At most 5.
    pub lmc: u8,
    /// The MTU in bytes: a power of two from 256 to 4096.
    pub mtu: u32,
    /// The vendor's number.
    pub vendor: u32,
    /// The vendor's number for the model.
    pub part: u32,
    /// The most bytes in one work request.
    pub max_message: u32,
    /// The most inline bytes that a queue pair may ask for.
    pub max_inline: u32,
    /// The errno with which it refuses more than `max_inline`. With zero it sets no errno.
    pub inline_errno: i32,
    /// The most scatter entries in one work request.
    pub max_entries: u32,
    /// The deepest send, receive or shared queue.
    pub max_depth: u32,
    /// The deepest completion queue.
    pub max_completions: u32,
    /// The most queue pairs at one time.
    pub max_pairs: u32,
    /// The most reads and atomics in flight on one queue pair.
    pub max_reads: u8,
    /// Whether it has atomics, and in which byte order they answer.
    pub atomics: Atomics,
    /// Whether it has shared receive queues.
    pub shared_queues: bool,
    /// Whether it has XRC.
    pub xrc: bool,
    /// Whether it advertises path migration.
    pub advertises_migration: bool,
    /// Whether it accepts an alternate path.
    pub migrates: bool,
    /// Whether it raises `QP_LAST_WQE_REACHED`.
    pub last_wqe_event: bool,
    /// Whether resetting or destroying a queue pair removes its unpolled completions, as the
    /// Mellanox providers do. The receive buffers that they name are then never reported.
    pub purges_completions: bool,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy)]
pub(super) struct Gid {
    pub raw: [u8; 16],
    /// An `ibv_gid_type`.
    pub kind: u32,
}

/// The length of every GID table. Most of it is empty, as on real ports.
pub(super) const GID_TABLE: u32 = 8;

impl Hardware {
    /// Two ports, four LIDs on each, and every feature.
    pub fn infiniband() -> Self {
        Self {
            link: Link::InfiniBand,
            ports: 2,
            subnets: [0; 2],
            switch: None,
            addressed: true,
            neighbour_timeout: None,
            gigabits: 100,
            grh_required: false,
            pkeys: vec![0xffff],
            lossless_class: None,
            places_in_order: true,
            directory: PathBuf::new(),
            old_library: false,
            lmc: 2,
            mtu: 4096,
            vendor: 0x02c9,
            part: 4119,
            max_message: 1 << 30,
            max_inline: 512,
            inline_errno: libc::EINVAL,
            max_entries: 30,
            max_depth: 32768,
            max_completions: (1 << 22) - 1,
            max_pairs: 1 << 17,
            max_reads: 16,
            atomics: Atomics::Host,
            shared_queues: true,
            xrc: true,
            advertises_migration: true,
            migrates: true,
            last_wqe_event: true,
            purges_completions: true,
        }
    }

    /// One Ethernet port, without path migration.
    pub fn roce() -> Self {
        Self {
            link: Link::Roce,
            ports: 1,
            lmc: 0,
            mtu: 1024,
            advertises_migration: false,
            migrates: false,
            ..Self::infiniband()
        }
    }

    /// The features and limits of Linux's Soft-RoCE, but strict about its queues.
    pub fn soft_roce() -> Self {
        Self {
            mtu: 4096,
            vendor: 0xff_ffff,
            part: 0,
            max_message: 8 << 20,
            max_entries: 32,
            max_completions: 32767,
            max_reads: 128,
            xrc: false,
            advertises_migration: true,
            last_wqe_event: false,
            purges_completions: false,
            ..Self::roce()
        }
    }

    /// A 25 Gbit/s Ethernet card under Broadcom's `bnxt_re` of rdma-core 37 to 57.
    pub fn broadcom() -> Self {
        Self {
            vendor: 0x14e4,
            part: 0x16d7,
            gigabits: 25,
            max_inline: 96,
            inline_errno: 0,
            xrc: false,
            ..Self::roce()
        }
    }

    /// One Ethernet port, without datagrams, shared queues or atomics.
    pub fn iwarp() -> Self {
        Self {
            link: Link::Iwarp,
            vendor: 0x1425,
            part: 0x5401,
            max_inline: 128,
            max_entries: 4,
            atomics: Atomics::None,
            shared_queues: false,
            xrc: false,
            ..Self::roce()
        }
    }

    pub(super) fn has_port(&self, port: u8) -> bool {
        (1..=self.ports).contains(&port)
    }

    /// The MTU as an `ibv_mtu`.
    pub(super) fn mtu_code(&self) -> u32 {
        self.mtu.ilog2() - 7
    }

    pub(super) fn subnet(&self, port: u8) -> u8 {
        self.subnets[usize::from(port - 1)]
    }

    /// Ports reach each other if this is the same for both.
    pub(super) fn network(&self, port: u8) -> (Link, u8) {
        (self.link, self.switch.unwrap_or(self.subnet(port)))
    }

    /// The codes of a port's width and of its lanes' speed.
    pub(super) fn rate_codes(&self) -> (u8, u8) {
        match self.gigabits {
            10 => (1, 4),
            25 => (1, 32),
            50 => (16, 32),
            100 => (2, 32),
            200 => (2, 64),
            400 => (2, 128),
            other => panic!("no port has {other} Gbit/s"),
        }
    }

    /// An entry of the table of P_Keys, unless it is empty.
    pub(super) fn pkey(&self, index: u16) -> Option<u16> {
        self.pkeys.get(usize::from(index)).copied().filter(|key| key & 0x7fff != 0)
    }

    /// The base LID of a port, on the fabric's adapter number `adapter`.
    pub(super) fn lid(&self, adapter: usize, port: u8) -> u16 {
        match self.link {
            Link::InfiniBand => serial(adapter, port) << 5,
            Link::Roce | Link::Iwarp => 0,
        }
    }

    /// An entry of a port's table, unless it is empty.
    pub(super) fn gid(&self, adapter: usize, port: u8, index: u32) -> Option<Gid> {
        let subnet = u128::from(self.subnet(port));
        let serial = u128::from(serial(adapter, port));
        let local = (0xfe80 << 112) | u128::from(guid(adapter) + u64::from(port));
        let (raw, kind) = match (self.link, index) {
            (Link::InfiniBand, 0) => (local | (subnet << 64), 0),
            (Link::Iwarp, 0) => ((0x02 << 120) | (serial << 80), 0),
            (Link::Roce, 0 | 1) => (local, 1 + index),
            (Link::Roce, 2 | 3) if self.addressed => {
                (0xffff_0a00_0000 | (subnet << 16) | serial, index - 1)
            }
            _ => return None,
        };
        let raw = raw.to_be_bytes();
        Some(Gid { raw, kind })
    }
}

fn serial(adapter: usize, port: u8) -> u16 {
    adapter as u16 * 2 + u16::from(port)
}

pub(super) fn guid(adapter: usize) -> u64 {
    0x0202_c903_0000_0000 + ((adapter as u64 + 1) << 4)
}
