//! Queue pairs: their making, their states and paths, and what failing does to them.

use super::hardware::Link;
use super::model::{Id, Kind, Model, Result};
use super::queues::Receive;
use super::sends::{Send, Stall};
use libc::{EINVAL, ENOMEM, EOPNOTSUPP};
use rdma_sys::ibv_event_type::*;
use rdma_sys::ibv_mig_state::*;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_qp_type::*;
use rdma_sys::ibv_wc_status::IBV_WC_WR_FLUSH_ERR;
use rdma_sys::{ibv_qp_attr, ibv_qp_attr_mask, ibv_qp_cap};
use std::collections::VecDeque;
use std::time::Instant;
use std::{fmt, mem};

/// Queue pair numbers and sequence numbers have 24 bits.
pub(super) const BITS_24: u32 = 0xff_ffff;

macro_rules! masks {
    ($($short:ident = $long:ident,)*) => {
        $(const $short: u32 = ibv_qp_attr_mask::$long.0;)*
    };
}

masks! {
    STATE = IBV_QP_STATE,
    CURRENT = IBV_QP_CUR_STATE,
    NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY,
    ACCESS = IBV_QP_ACCESS_FLAGS,
    PKEY = IBV_QP_PKEY_INDEX,
    PORT = IBV_QP_PORT,
    QKEY = IBV_QP_QKEY,
    PATH = IBV_QP_AV,
    MTU = IBV_QP_PATH_MTU,
    TIMEOUT = IBV_QP_TIMEOUT,
    RETRY = IBV_QP_RETRY_CNT,
    RNR_RETRY = IBV_QP_RNR_RETRY,
    RQ_PSN = IBV_QP_RQ_PSN,
    READS = IBV_QP_MAX_QP_RD_ATOMIC,
    ALTERNATE = IBV_QP_ALT_PATH,
    RNR_TIMER = IBV_QP_MIN_RNR_TIMER,
    SQ_PSN = IBV_QP_SQ_PSN,
    THEIR_READS = IBV_QP_MAX_DEST_RD_ATOMIC,
    MIGRATION = IBV_QP_PATH_MIG_STATE,
    DESTINATION = IBV_QP_DEST_QPN,
}

/// The attributes that a change of state requires, and those that it allows besides.
fn masks(kind: u32, from: u32, to: u32) -> Option<(u32, u32)> {
    let datagram = kind == IBV_QPT_UD;
    let only = |wanted: bool, mask: u32| if wanted { mask } else { 0 };
    let sends = !datagram && kind != IBV_QPT_XRC_RECV;
    let receives = !datagram && kind != IBV_QPT_XRC_SEND;
    let init = PKEY | PORT | if datagram { QKEY } else { ACCESS };
    let retries = only(sends, RETRY | RNR_RETRY | READS);
    let running = match datagram {
        true => CURRENT | QKEY,
        false => CURRENT | ACCESS | ALTERNATE | MIGRATION | only(receives, RNR_TIMER),
    };
    Some(match (from, to) {
        (IBV_QPS_RESET, IBV_QPS_ERR) => return None,
        (_, IBV_QPS_RESET | IBV_QPS_ERR) => (0, 0),
        (IBV_QPS_RESET, IBV_QPS_INIT) => (init, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, init),
        (IBV_QPS_INIT, IBV_QPS_RTR) if datagram => (0, PKEY | QKEY),
        (IBV_QPS_INIT, IBV_QPS_RTR) => (
            PATH | MTU | DESTINATION | RQ_PSN | only(receives, THEIR_READS | RNR_TIMER),
            ALTERNATE | ACCESS | PKEY,
        ),
        (IBV_QPS_RTR, IBV_QPS_RTS) => (SQ_PSN | only(!datagram, TIMEOUT) | retries, running),
        (IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_SQE, IBV_QPS_RTS) => (0, running),
        (IBV_QPS_RTS, IBV_QPS_SQD) => (0, NOTIFY),
        (IBV_QPS_SQD, IBV_QPS_SQD) => {
            let path = only(!datagram, PORT | PATH | TIMEOUT) | only(receives, THEIR_READS);
            (0, PKEY | path | retries | (running & !CURRENT))
        }
        _ => return None,
    })
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PairKey {
    pub adapter: usize,
    pub number: u32,
}

impl fmt::Display for PairKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue pair {}", self.number)
    }
}

/// The way from a local port to a remote one.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub port: u8,
    pub source_bits: u8,
    pub lid: u16,
    /// The index of the local GID, and the remote GID.
    pub global: Option<(u8, [u8; 16])>,
    pub class: u8,
}

/// What a queue pair is made with.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub kind: u32,
    /// Its protection domain; for an XRC receiver, its XRC domain.
    pub domain: Id,
    pub send_queue: Option<Id>,
    pub receive_queue: Option<Id>,
    pub shared: Option<Id>,
    pub limits: ibv_qp_cap,
    pub signals_all: bool,
}

pub(super) struct Pair {
    pub shape: Shape,
    /// The handles on this queue pair. Only an XRC receiver can have more than one.
    pub handles: Vec<Id>,
    pub xrc: Option<u64>,
    /// The sequence numbers in here count messages.
    pub attributes: ibv_qp_attr,
    pub receives: VecDeque<Receive>,
    /// Sends that have not yet reached the other side.
    pub waiting: VecDeque<Send>,
    /// Sends that have reached the other side, and wait for their acknowledgement.
    pub sent: VecDeque<Send>,
    /// Slots of the send queue that are in use.
    pub occupied: u32,
    /// Finished sends whose slots the next completion will free.
    pub unsignalled: u32,
    /// Why the oldest send is stuck, and since when.
    pub stalled: Option<(Stall, Instant)>,
    pub established: bool,
}

impl Pair {
    pub fn state(&self) -> u32 {
        self.attributes.qp_state
    }

    pub fn snapshot(&self) -> ibv_qp_attr {
        ibv_qp_attr { cur_qp_state: self.state(), ..self.attributes }
    }

    pub fn path(&self) -> Path {
        Path::from(&self.attributes.ah_attr)
    }

    pub fn is_receiving(&self) -> bool {
        (IBV_QPS_RTR..=IBV_QPS_SQE).contains(&self.state())
    }

    fn new(shape: Shape, handles: Vec<Id>, xrc: Option<u64>) -> Self {
        Self {
            shape,
            handles,
            xrc,
            attributes: ibv_qp_attr { cap: shape.limits, ..super::c::blank_attributes() },
            receives: VecDeque::new(),
            waiting: VecDeque::new(),
            sent: VecDeque::new(),
            occupied: 0,
            unsignalled: 0,
            stalled: None,
            established: false,
        }
    }
}

impl Model {
    pub fn pair(&mut self, key: PairKey) -> &mut Pair {
        self.pairs.get_mut(&key).expect("the queue pair is live")
    }

    pub fn key_of(&mut self, id: Id) -> Result<PairKey> {
        self.adapter_of(id)?;
        match self.objects[&id].kind {
            Kind::Pair(key) => Ok(key),
            _ => Err(EINVAL),
        }
    }

    pub fn create_pair(&mut self, mut shape: Shape) -> Result<(Id, u32)> {
        let adapter = self.working(shape.domain)?;
        let hardware = self.hardware(adapter).clone();
        let (sends, receives) = match shape.kind {
            IBV_QPT_RC => (true, true),
            IBV_QPT_UD if hardware.link != Link::Iwarp => (true, true),
            IBV_QPT_XRC_SEND if hardware.xrc => (true, false),
            IBV_QPT_XRC_RECV if hardware.xrc => (false, false),
            _ => return Err(EOPNOTSUPP),
        };
        shape.send_queue = shape.send_queue.filter(|_| sends);
        shape.receive_queue = shape.receive_queue.filter(|_| receives);
        shape.shared = shape.shared.filter(|_| receives);
        if sends != shape.send_queue.is_some() || receives != shape.receive_queue.is_some() {
            return self.refuse(adapter, EINVAL, "a queue pair lacks a completion queue");
        }
        let limits = &mut shape.limits;
        if !receives || shape.shared.is_some() {
            (limits.max_recv_wr, limits.max_recv_sge) = (0, 0);
        }
        if limits.max_send_wr.max(limits.max_recv_wr) > hardware.max_depth
            || limits.max_send_sge.max(limits.max_recv_sge) > hardware.max_entries
        {
            return self.refuse(adapter, EINVAL, "a queue pair is larger than the device allows");
        }
        // No attribute gives the inline limit, so trying is the only way to learn it.
        if limits.max_inline_data > hardware.max_inline {
            return Err(hardware.inline_errno);
        }
        if self.adapters[adapter].counters.live_pairs >= u64::from(hardware.max_pairs) {
            return Err(ENOMEM);
        }
        let xrc = (!sends).then(|| self.xrc_number(shape.domain)).transpose()?;
        let number = self.adapters[adapter].last_pair + 1;
        let key = PairKey { adapter, number };
        let under = [Some(shape.domain), shape.send_queue, shape.receive_queue, shape.shared];
        let id = self.create(Kind::Pair(key), &Vec::from_iter(under.into_iter().flatten()))?;
        self.adapters[adapter].last_pair = number;
        self.pairs.insert(key, Pair::new(shape, vec![id], xrc));
        self.count(adapter, |c| c.live_pairs += 1);
        self.count(adapter, |c| c.most_pairs = c.most_pairs.max(c.live_pairs));
        Ok((id, number))
    }

    /// Makes another handle on an XRC receiver, which lives until its last handle goes.
    pub fn open_pair(&mut self, xrc_domain: Id, number: u32) -> Result<Id> {
        let adapter = self.working(xrc_domain)?;
        let (key, xrc) = (PairKey { adapter, number }, self.xrc_number(xrc_domain)?);
        self.pairs.get(&key).filter(|p| p.xrc == Some(xrc)).ok_or(EINVAL)?;
        let id = self.create(Kind::Pair(key), &[xrc_domain])?;
        self.pair(key).handles.push(id);
        Ok(id)
    }

    pub fn release_pair(&mut self, key: PairKey, handle: Id) {
        let handles = &mut self.pair(key).handles;
        handles.retain(|&id| id != handle);
        if handles.is_empty() {
            self.disown_completions(key);
            self.pairs.remove(&key);
            self.busy.remove(&key);
            self.count(key.adapter, |c| c.live_pairs -= 1);
        }
    }

    fn path_fault(&self, adapter: usize, path: Path) -> Option<&'static str> {
        let hardware = self.hardware(adapter);
        let empty = |index: u8| hardware.gid(adapter, path.port, index.into()).is_none();
        match path.global {
            _ if !hardware.has_port(path.port) => Some("the path's port does not exist"),
            _ if path.source_bits >> hardware.lmc != 0 => Some("the path bits exceed the LMC"),
            Some((index, _)) if empty(index) => Some("the path's GID entry is empty"),
            None if hardware.link != Link::InfiniBand => Some("an Ethernet path has no GRH"),
            None if hardware.grh_required => Some("the port requires a GRH"),
            _ => None,
        }
    }

    pub fn create_address(&mut self, domain: Id, path: Path) -> Result<Id> {
        let adapter = self.working(domain)?;
        if let Some(timeout) = self.hardware(adapter).neighbour_timeout
            && !self.carries(adapter, path)
        {
            std::thread::sleep(timeout);
            self.count(adapter, |c| c.neighbour_timeouts += 1);
            return Err(libc::ETIMEDOUT);
        }
        match self.path_fault(adapter, path) {
            Some(fault) => self.refuse(adapter, EINVAL, format!("an address handle: {fault}")),
            None => self.create(Kind::Address(path), &[domain]),
        }
    }

    /// What is wrong with a change, if anything.
    fn change_fault(&self, key: PairKey, to: u32, new: &ibv_qp_attr, mask: u32) -> Option<String> {
        let (pair, hardware) = (&self.pairs[&key], self.hardware(key.adapter));
        let Some((required, optional)) = masks(pair.shape.kind, pair.state(), to) else {
            return Some("there is no such change".into());
        };
        let (missing, extra) = (required & !mask, mask & !(required | optional | STATE));
        if missing | extra != 0 {
            return Some(format!("the mask lacks {missing:#x} and has {extra:#x} too much"));
        }
        let port = if mask & PORT != 0 { new } else { &pair.attributes }.port_num;
        let values = [
            (CURRENT, new.cur_qp_state == pair.state(), "current state"),
            (PORT, hardware.has_port(new.port_num), "port"),
            (PKEY, hardware.pkey(new.pkey_index).is_some(), "P_Key index"),
            (PATH, new.ah_attr.port_num == port, "path's port"),
            (MTU, (1..=hardware.mtu_code()).contains(&new.path_mtu), "MTU"),
            (TIMEOUT, new.timeout < 32, "timeout"),
            (RETRY, new.retry_cnt < 8, "retry count"),
            (RNR_RETRY, new.rnr_retry < 8, "RNR retry count"),
            (RNR_TIMER, new.min_rnr_timer < 32, "RNR timer"),
            (READS, new.max_rd_atomic <= hardware.max_reads, "number of reads"),
            (THEIR_READS, new.max_dest_rd_atomic <= hardware.max_reads, "number of reads"),
            (DESTINATION, new.dest_qp_num <= BITS_24, "destination"),
            (ALTERNATE, new.alt_port_num == new.alt_ah_attr.port_num, "alternate port"),
            (ALTERNATE, hardware.pkey(new.alt_pkey_index).is_some(), "alternate P_Key index"),
            (ALTERNATE, new.alt_timeout < 32, "alternate timeout"),
            (MIGRATION, new.path_mig_state <= IBV_MIG_REARM, "migration state"),
        ];
        if let Some((.., name)) = values.iter().find(|(bit, ok, _)| mask & bit != 0 && !ok) {
            return Some(format!("the {name} is wrong"));
        }
        let loaded = mask & ALTERNATE != 0 || pair.attributes.alt_port_num != 0;
        if mask & MIGRATION != 0 && new.path_mig_state == IBV_MIG_REARM && !loaded {
            return Some("migration is armed with no alternate path".into());
        }
        [(PATH, &new.ah_attr), (ALTERNATE, &new.alt_ah_attr)]
            .into_iter()
            .filter(|(bit, _)| mask & bit != 0)
            .find_map(|(_, path)| self.path_fault(key.adapter, path.into()))
            .map(String::from)
    }

    pub fn modify_pair(&mut self, id: Id, new: &ibv_qp_attr, mask: u32) -> Result<()> {
        let adapter = self.working(id)?;
        let key = self.key_of(id)?;
        let pair = &self.pairs[&key];
        let from = pair.state();
        let to = if mask & STATE != 0 { new.qp_state } else { from };
        let migration = (mask & MIGRATION != 0).then_some(new.path_mig_state);
        let armed = pair.attributes.path_mig_state == IBV_MIG_ARMED;
        // A correct program can meet these: a false advertisement, and a race with another
        // process that shares the queue pair.
        if (mask & (ALTERNATE | MIGRATION) != 0 && !self.hardware(adapter).migrates)
            || (pair.xrc.is_some() && armed && migration == Some(IBV_MIG_REARM))
        {
            return Err(EINVAL);
        }
        // A correct program can also meet an error state that it has not heard of yet, and a
        // half-made queue pair.
        let excused = from == IBV_QPS_ERR || to == IBV_QPS_ERR || pair.handles.len() > 1;
        match self.change_fault(key, to, new, mask) {
            Some(_) if excused => return Err(EINVAL),
            Some(fault) => {
                let what = format!("{key}, from state {from} to {to}: {fault}");
                return self.refuse(adapter, EINVAL, what);
            }
            None => {}
        }

        let old = &mut self.pair(key).attributes;
        macro_rules! take {
            ($($bit:ident => $($field:ident)+,)*) => {
                $(if mask & $bit != 0 { $(old.$field = new.$field;)+ })*
            };
        }
        take! {
            ACCESS => qp_access_flags, PORT => port_num, QKEY => qkey, PATH => ah_attr,
            MTU => path_mtu, TIMEOUT => timeout, RETRY => retry_cnt, RNR_RETRY => rnr_retry,
            RQ_PSN => rq_psn, SQ_PSN => sq_psn, RNR_TIMER => min_rnr_timer,
            READS => max_rd_atomic, THEIR_READS => max_dest_rd_atomic, DESTINATION => dest_qp_num,
            ALTERNATE => alt_ah_attr alt_port_num alt_timeout alt_pkey_index, PKEY => pkey_index,
            NOTIFY => en_sqd_async_notify,
        }
        old.rq_psn &= BITS_24;
        old.sq_psn &= BITS_24;
        match migration {
            Some(IBV_MIG_REARM) => old.path_mig_state = IBV_MIG_ARMED,
            Some(_) => drop(self.migrate(key)),
            None => {}
        }
        match to {
            IBV_QPS_ERR => self.fail(key, None),
            IBV_QPS_RESET => {
                self.disown_completions(key);
                let pair = self.pair(key);
                *pair = Pair::new(pair.shape, mem::take(&mut pair.handles), pair.xrc);
            }
            _ => {
                self.pair(key).attributes.qp_state = to;
                self.busy.insert(key);
            }
        }
        Ok(())
    }

    /// Raises an event on every handle of a queue pair.
    pub fn raise_on_pair(&mut self, key: PairKey, number: u32) {
        for handle in self.pairs[&key].handles.clone() {
            self.raise(handle, number, 0);
        }
    }

    /// Moves an armed queue pair to its alternate path, and its peer with it.
    pub fn migrate(&mut self, key: PairKey) -> bool {
        let peer = self.peer(key);
        let now = &mut self.pair(key).attributes;
        if now.path_mig_state != IBV_MIG_ARMED || now.qp_state == IBV_QPS_ERR {
            return false;
        }
        now.path_mig_state = IBV_MIG_MIGRATED;
        (now.ah_attr, now.port_num) = (now.alt_ah_attr, now.alt_port_num);
        (now.timeout, now.pkey_index) = (now.alt_timeout, now.alt_pkey_index);
        self.pair(key).stalled = None;
        self.count(key.adapter, |c| c.migrations += 1);
        self.raise_on_pair(key, IBV_EVENT_PATH_MIG as u32);
        if let Some(peer) = peer.filter(|&peer| self.peer(peer) == Some(key)) {
            self.migrate(peer);
        }
        true
    }

    /// Moves a queue pair to the error state, with an event unless it was there already.
    pub fn fail(&mut self, key: PairKey, event: Option<u32>) {
        let pair = self.pair(key);
        if mem::replace(&mut pair.attributes.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR {
            return;
        }
        let shares = pair.shape.shared.is_some() || pair.xrc.is_some();
        self.finish_writes(key.adapter);
        if let Some(event) = event {
            self.raise_on_pair(key, event);
        }
        self.flush(key);
        if shares && self.hardware(key.adapter).last_wqe_event {
            self.raise_on_pair(key, IBV_EVENT_QP_LAST_WQE_REACHED as u32);
        }
    }

    /// Completes in error whatever the queue pair's state forbids it to carry out.
    pub fn flush(&mut self, key: PairKey) {
        let pair = self.pair(key);
        let (state, queue) = (pair.state(), pair.shape.receive_queue);
        if state == IBV_QPS_ERR || state == IBV_QPS_SQE {
            let (sent, waiting) = (mem::take(&mut pair.sent), mem::take(&mut pair.waiting));
            for send in sent.into_iter().chain(waiting) {
                self.finish(key, &send, IBV_WC_WR_FLUSH_ERR);
            }
        }
        if let (IBV_QPS_ERR, Some(queue)) = (state, queue) {
            for receive in mem::take(&mut self.pair(key).receives) {
                self.complete(queue, receive.failed(key, IBV_WC_WR_FLUSH_ERR));
            }
        }
    }
}
