//! The states of a queue pair. Each change passes just the attributes that its kind takes.

use std::io;
use std::mem::zeroed;

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::{ibv_mig_state, ibv_qp_attr};

use super::raw::check;
use super::{Access, Alternate, Kind, Mtu, Path, QueuePair};

/// Packet sequence numbers have 24 bits.
const PSN_MASK: u32 = (1 << 24) - 1;

/// What a connection needs in order to receive.
#[derive(Clone, Copy, Debug)]
pub struct Receiving {
    /// The way to the peer.
    pub path: Path,
    /// The largest packet, which both ends must agree on.
    pub mtu: Mtu,
    /// The peer's queue pair.
    pub remote_qpn: u32,
    /// The peer's first packet number. Its top 8 bits are dropped.
    pub remote_psn: u32,
    /// The code, below 32, for how long the peer waits when we have no receive posted.
    pub rnr_timer: u8,
    /// How many of the peer's reads and atomics we serve at once.
    pub read_depth: u8,
}

/// What a connection needs in order to send.
#[derive(Clone, Copy, Debug)]
pub struct Sending {
    /// Our first packet number. Its top 8 bits are dropped.
    pub psn: u32,
    /// A packet is sent again after 4.096 µs times two to this power. Zero waits for ever.
    pub timeout: u8,
    /// How often a packet is sent again before the connection fails, up to 7.
    pub retries: u8,
    /// How often a send that found no receive is tried again. 7 is for ever.
    pub rnr_retries: u8,
    /// How many reads and atomics we have outstanding at once.
    pub read_depth: u8,
}

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The state in which a queue pair is made.
    Reset,
    /// Receives may be posted.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// Its send queue is paused.
    Drained,
    /// A datagram failed, and later ones are flushed.
    SendError,
    /// All its work is flushed.
    Error,
}

/// How far a connection is from being able to change its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    /// It has no alternate path, or has moved to it.
    Migrated,
    /// It has an alternate path, and waits for the peer to have one.
    Rearm,
    /// It moves when its path fails.
    Armed,
}

/// A queue pair as it was when asked. The paths of a UD one mean nothing.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    /// Its state.
    pub state: State,
    /// Whether it can change its path.
    pub migration: Migration,
    /// The local port in use.
    pub port: u8,
    /// The path in use.
    pub path: Path,
    /// The partition key's index.
    pub pkey_index: u16,
    /// The timeout, coded as in [`Sending`].
    pub timeout: u8,
    /// The peer's queue pair.
    pub remote_qpn: u32,
    /// The alternate path that was last loaded.
    pub alternate: Alternate,
}

fn attributes(qp_state: Type) -> ibv_qp_attr {
    // SAFETY: it holds only integers.
    ibv_qp_attr { qp_state, ..unsafe { zeroed() } }
}

impl QueuePair {
    fn modify(&self, mut attr: ibv_qp_attr, mask: Mask) -> io::Result<()> {
        // SAFETY: the queue pair is alive, and the attributes hold no pointer.
        check(unsafe { (self.device().api.modify_qp)(self.raw.get(), &mut attr, mask.0 as i32) })
    }

    /// Takes a connection from RESET to INIT. `access` is what the peer may do through it.
    pub fn to_init(&self, port: u8, pkey_index: u16, access: Access) -> io::Result<()> {
        let qp_access_flags = (access - Access::LOCAL_WRITE).bits();
        self.modify(
            ibv_qp_attr { port_num: port, pkey_index, qp_access_flags, ..attributes(IBV_QPS_INIT) },
            Mask::IBV_QP_STATE
                | Mask::IBV_QP_PORT
                | Mask::IBV_QP_PKEY_INDEX
                | Mask::IBV_QP_ACCESS_FLAGS,
        )
    }

    /// Takes a connection from INIT to RTR.
    pub fn to_rtr(&self, with: &Receiving) -> io::Result<()> {
        let mut mask = Mask::IBV_QP_STATE
            | Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN;
        if self.kind() != Kind::XrcSend {
            mask |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        }
        let attr = ibv_qp_attr {
            ah_attr: with.path.to_raw(),
            path_mtu: with.mtu.0.into(),
            dest_qp_num: with.remote_qpn,
            rq_psn: with.remote_psn & PSN_MASK,
            max_dest_rd_atomic: with.read_depth,
            min_rnr_timer: with.rnr_timer,
            ..attributes(IBV_QPS_RTR)
        };
        self.modify(attr, mask)
    }

    /// Takes a connection from RTR to RTS. The receiving end of XRC needs this only to migrate.
    pub fn to_rts(&self, with: &Sending) -> io::Result<()> {
        let mut mask = Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_TIMEOUT;
        if self.kind() != Kind::XrcReceive {
            mask |= Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        }
        let attr = ibv_qp_attr {
            sq_psn: with.psn & PSN_MASK,
            timeout: with.timeout,
            retry_cnt: with.retries,
            rnr_retry: with.rnr_retries,
            max_rd_atomic: with.read_depth,
            ..attributes(IBV_QPS_RTS)
        };
        self.modify(attr, mask)
    }

    /// Takes a UD queue pair from RESET to RTS. It receives only datagrams that carry `qkey`.
    pub fn start_datagrams(&self, port: u8, pkey_index: u16, qkey: u32) -> io::Result<()> {
        self.modify(
            ibv_qp_attr { port_num: port, pkey_index, qkey, ..attributes(IBV_QPS_INIT) },
            Mask::IBV_QP_STATE | Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY,
        )?;
        self.modify(attributes(IBV_QPS_RTR), Mask::IBV_QP_STATE)?;
        self.modify(attributes(IBV_QPS_RTS), Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN)
    }

    /// Takes a UD queue pair back to RTS after a send has failed.
    pub fn resume_datagrams(&self) -> io::Result<()> {
        self.modify(attributes(IBV_QPS_RTS), Mask::IBV_QP_STATE)
    }

    /// Puts the queue pair in the error state, so that all its work completes with `WR_FLUSH_ERR`.
    pub fn to_error(&self) -> io::Result<()> {
        self.modify(attributes(IBV_QPS_ERR), Mask::IBV_QP_STATE)
    }

    /// Takes the queue pair back to RESET, dropping its work with no completions.
    pub fn to_reset(&self) -> io::Result<()> {
        self.modify(attributes(IBV_QPS_RESET), Mask::IBV_QP_STATE)
    }

    /// Gives a connection in RTS an alternate path, and re-arms migration.
    pub fn load_alternate(&self, alternate: &Alternate) -> io::Result<()> {
        let attr = ibv_qp_attr {
            alt_ah_attr: alternate.path.to_raw(),
            alt_port_num: alternate.path.port,
            alt_pkey_index: alternate.pkey_index,
            alt_timeout: alternate.timeout,
            path_mig_state: ibv_mig_state::IBV_MIG_REARM,
            ..attributes(IBV_QPS_RTS)
        };
        self.modify(attr, Mask::IBV_QP_ALT_PATH | Mask::IBV_QP_PATH_MIG_STATE)
    }

    /// Asks the device for the queue pair's present state.
    pub fn query(&self) -> io::Result<Snapshot> {
        let mask = Mask::IBV_QP_STATE
            | Mask::IBV_QP_PATH_MIG_STATE
            | Mask::IBV_QP_PORT
            | Mask::IBV_QP_AV
            | Mask::IBV_QP_PKEY_INDEX
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_ALT_PATH;
        let (query, mut attr) = (self.device().api.query_qp, attributes(IBV_QPS_RESET));
        // SAFETY: the queue pair is alive, and both results hold only integers and pointers.
        check(unsafe { query(self.raw.get(), &mut attr, mask.0 as i32, &mut zeroed()) })?;
        Ok(Snapshot {
            state: match attr.qp_state {
                IBV_QPS_RESET => State::Reset,
                IBV_QPS_INIT => State::Init,
                IBV_QPS_RTR => State::Rtr,
                IBV_QPS_RTS => State::Rts,
                IBV_QPS_SQD => State::Drained,
                IBV_QPS_SQE => State::SendError,
                _ => State::Error,
            },
            migration: match attr.path_mig_state {
                ibv_mig_state::IBV_MIG_REARM => Migration::Rearm,
                ibv_mig_state::IBV_MIG_ARMED => Migration::Armed,
                _ => Migration::Migrated,
            },
            port: attr.port_num,
            path: Path::from_raw(&attr.ah_attr),
            pkey_index: attr.pkey_index,
            timeout: attr.timeout,
            remote_qpn: attr.dest_qp_num,
            alternate: Alternate {
                path: Path { port: attr.alt_port_num, ..Path::from_raw(&attr.alt_ah_attr) },
                pkey_index: attr.alt_pkey_index,
                timeout: attr.alt_timeout,
            },
        })
    }
}
