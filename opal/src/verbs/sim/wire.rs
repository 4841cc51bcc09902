//! The wire and the far end of it: routes, seeded faults, and what a responder does.

use super::hardware::{Atomics, GID_TABLE, Link};
use super::memory::Span;
use super::model::{Id, LOCAL_WRITE, Model, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE};
use super::pairs::{BITS_24, PairKey, Path};
use super::queues::{Completion, Receive};
use super::sends::{Operation, Reply, Send, Stall};
use rdma_sys::ibv_event_type::*;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_qp_type::*;
use rdma_sys::ibv_sge;
use rdma_sys::ibv_wc_opcode::*;
use rdma_sys::ibv_wc_status::*;
use std::mem;
use std::time::Duration;

/// The room for a routing header at the start of every received datagram.
const HEADER: usize = 40;

#[derive(Clone)]
pub(super) struct Datagram {
    to: PairKey,
    port: u8,
    qkey: u32,
    pkey: u16,
    /// The payload, after the room for its routing header.
    bytes: Vec<u8>,
    completion: Completion,
    due: u64,
}

/// Where a responder's receives and memory come from, and where its completions go.
#[derive(Clone, Copy)]
struct Target {
    key: PairKey,
    domain: Id,
    shared: Option<Id>,
    queue: Id,
}

/// The pause that an RNR timer's code stands for: 10 µs, 20, 30, 40, 60, 80, 120 and so on.
fn rnr_pause(code: u8) -> Duration {
    let tens = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

/// A GRH, or for RoCE v2 between IPv4 addresses an IPv4 header in the second half.
fn header(from: [u8; 16], to: [u8; 16], ipv4: bool) -> [u8; HEADER] {
    let mut header = [0; HEADER];
    if ipv4 {
        (header[20], header[28], header[29]) = (0x45, 64, 17);
        header[32..36].copy_from_slice(&from[12..]);
        header[36..].copy_from_slice(&to[12..]);
        let words = header[20..].chunks(2).map(|w| (u32::from(w[0]) << 8) | u32::from(w[1]));
        let sum = (words.sum::<u32>() % 0xffff) as u16;
        header[30..32].copy_from_slice(&(!sum).to_be_bytes());
    } else {
        header[0] = 0x60;
        header[8..24].copy_from_slice(&from);
        header[24..].copy_from_slice(&to);
    }
    header
}

impl Model {
    /// SplitMix64.
    pub fn random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    fn chance(&mut self, probability: f64) -> bool {
        ((self.random() >> 11) as f64) < probability * (1u64 << 53) as f64
    }

    /// The step at which something that starts now arrives.
    pub fn later(&mut self) -> u64 {
        self.clock + self.random() % (u64::from(self.faults.delay) + 1)
    }

    /// The adapter and port that a path leads to, whether or not they are up.
    fn route(&self, from: usize, path: Path) -> Option<(usize, u8)> {
        let ours = Some(self.hardware(from)).filter(|h| h.has_port(path.port))?;
        let ports = |adapter| (1..=self.hardware(adapter).ports).map(move |port| (adapter, port));
        (0..self.adapters.len()).flat_map(ports).find(|&(adapter, port)| {
            let theirs = self.hardware(adapter);
            let has_gid = |(index, gid): (u8, [u8; 16])| {
                let kind = ours.gid(from, path.port, index.into()).map(|ours| ours.kind);
                let mut table = (0..GID_TABLE).filter_map(|i| theirs.gid(adapter, port, i));
                table.any(|entry| entry.raw == gid && Some(entry.kind) == kind)
            };
            theirs.network(port) == ours.network(path.port)
                && (ours.link != Link::InfiniBand
                    || path.lid >> theirs.lmc == theirs.lid(adapter, port) >> theirs.lmc)
                && path.global.map_or(!theirs.grh_required, has_gid)
        })
    }

    fn pkey(&self, key: PairKey) -> u16 {
        self.hardware(key.adapter).pkey(self.pairs[&key].attributes.pkey_index).unwrap_or(0)
    }

    /// Whether a queue pair takes packets with this P_Key.
    fn admits(&self, key: PairKey, pkey: u16) -> bool {
        let own = self.pkey(key);
        (own ^ pkey) & 0x7fff == 0 && (own | pkey) & 0x8000 != 0
    }

    fn count_if_lossy(&mut self, adapter: usize, path: Path) {
        let lossy = self.hardware(adapter).lossless_class.is_some_and(|class| class != path.class);
        self.count(adapter, |c| c.lossy_packets += u64::from(lossy));
    }

    pub fn is_up(&self, adapter: usize, port: u8) -> bool {
        let adapter = &self.adapters[adapter];
        !adapter.dead && adapter.up[usize::from(port - 1)]
    }

    /// Whether packets get through on a path.
    pub fn carries(&self, from: usize, path: Path) -> bool {
        (self.route(from, path))
            .is_some_and(|(adapter, port)| self.is_up(adapter, port) && self.is_up(from, path.port))
    }

    /// The live queue pair that a connected one names.
    pub fn peer(&self, key: PairKey) -> Option<PairKey> {
        let pair = &self.pairs[&key];
        let (adapter, _) = self.route(key.adapter, pair.path())?;
        let number = pair.attributes.dest_qp_num;
        Some(PairKey { adapter, number }).filter(|peer| self.pairs.contains_key(peer))
    }

    pub fn spans(&self, domain: Id, entries: &[ibv_sge], access: u32) -> Result<Vec<Span>, String> {
        (entries.iter().filter(|e| e.length > 0))
            .map(|e| self.reach(domain, e.lkey, e.addr, e.length as usize, access))
            .collect()
    }

    /// For XRC, `shared` is the number of the queue that the request names.
    fn target(&self, key: PairKey, shared: u32) -> Option<Target> {
        let pair = &self.pairs[&key];
        let (shared, queue) = match pair.xrc {
            None => (pair.shape.shared, pair.shape.receive_queue?),
            Some(ours) => {
                let (theirs, queue) = self.shared.get(&shared)?.xrc?;
                let same = theirs == ours && self.objects[&shared].adapter == key.adapter;
                (Some(shared), same.then_some(queue)?)
            }
        };
        let domain = pair.xrc.and(shared).map_or(pair.shape.domain, |id| self.shared[&id].domain);
        Some(Target { key, domain, shared, queue })
    }

    fn take_receive(&mut self, target: Target) -> Option<Receive> {
        match target.shared {
            Some(shared) => self.take_shared(shared),
            None => self.pair(target.key).receives.pop_front(),
        }
    }

    /// Fills a receive and completes it. Returns the status that the sender gets.
    fn fill(&mut self, target: Target, receive: &Receive, bytes: &[u8], done: Completion) -> u32 {
        let key = target.key;
        self.finish_writes(key.adapter);
        let domain = target.shared.map_or(target.domain, |id| self.shared[&id].domain);
        let (ours, theirs, what) = match self.spans(domain, &receive.entries, LOCAL_WRITE) {
            Err(why) => (IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR, format!("a receive into {why}")),
            Ok(spans) if spans.iter().map(|s| s.len()).sum::<usize>() < bytes.len() => {
                let what = format!("a receive is too small for {} bytes", bytes.len());
                (IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR, what)
            }
            Ok(spans) => {
                spans.iter().fold(bytes, |rest, span| span.write(rest));
                self.complete(target.queue, Completion { id: receive.id, pair: key, ..done });
                return IBV_WC_SUCCESS;
            }
        };
        self.blame(key.adapter, format!("{key}: {what}"));
        self.complete(target.queue, receive.failed(key, ours));
        self.fail(key, None);
        theirs
    }

    /// Fails the responder over a bad request.
    fn reject(&mut self, key: PairKey, status: u32, what: &str) -> Result<Reply, Stall> {
        self.blame(key.adapter, format!("{key} was asked for {what}"));
        let event = match status {
            IBV_WC_REM_ACCESS_ERR => IBV_EVENT_QP_ACCESS_ERR,
            _ => IBV_EVENT_QP_REQ_ERR,
        };
        self.fail(key, Some(event as u32));
        Ok(Reply::status(status))
    }

    /// The queue pair that would accept this one's next request, and answer it.
    fn responder(&self, key: PairKey) -> Result<PairKey, Stall> {
        let ours = &self.pairs[&key];
        let peer = self.peer(key).filter(|_| self.carries(key.adapter, ours.path()));
        let peer = peer.ok_or(Stall::Silence)?;
        let theirs = &self.pairs[&peer];
        if theirs.state() < IBV_QPS_RTR {
            return Err(Stall::Early);
        }
        let kinds = (ours.shape.kind, theirs.shape.kind);
        let accepts =
            matches!(kinds, (IBV_QPT_RC, IBV_QPT_RC) | (IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV))
                && theirs.is_receiving()
                && self.admits(peer, self.pkey(key))
                && theirs.attributes.rq_psn == ours.attributes.sq_psn
                && self.route(key.adapter, ours.path()) == Some((peer.adapter, theirs.path().port))
                && self.route(peer.adapter, theirs.path()) == Some((key.adapter, ours.path().port))
                && self.peer(peer) == Some(key);
        accepts.then_some(peer).ok_or(Stall::Silence)
    }

    /// Carries out a reliable request at the other side, while `reads` others are in flight.
    pub fn request(
        &mut self,
        key: PairKey,
        send: &Send,
        reads: usize,
        gather: impl Fn() -> Vec<u8>,
    ) -> Result<Reply, Stall> {
        let peer = self.responder(key)?;
        let (ours, theirs) = (self.pairs[&key].snapshot(), self.pairs[&peer].snapshot());
        if !mem::replace(&mut self.pair(peer).established, true) && theirs.qp_state == IBV_QPS_RTR {
            self.raise_on_pair(peer, IBV_EVENT_COMM_EST as u32);
        }
        let (len, invalid) = (send.len(), IBV_WC_REM_INV_REQ_ERR);
        let Some(target) = self.target(peer, send.remote_shared) else {
            return self.reject(peer, invalid, "a shared queue that is not in its XRC domain");
        };
        if ours.path_mtu != theirs.path_mtu && len > 128 << ours.path_mtu.min(theirs.path_mtu) {
            return self.reject(peer, invalid, "packets of another MTU");
        }
        let access = match send.operation {
            Operation::Send => 0,
            Operation::Write => REMOTE_WRITE,
            Operation::Read => REMOTE_READ,
            Operation::FetchAdd(_) | Operation::CompareSwap(..) => REMOTE_ATOMIC,
        };
        if theirs.qp_access_flags & access != access {
            return self.reject(peer, invalid, "an access that it does not allow");
        }
        if access & !REMOTE_WRITE != 0 && reads >= theirs.max_dest_rd_atomic.into() {
            return self.reject(peer, invalid, "more reads at once than it allows");
        }
        let lacking = self.hardware(peer.adapter).atomics == Atomics::None;
        if access == REMOTE_ATOMIC && (lacking || !send.remote_address.is_multiple_of(8)) {
            return self.reject(peer, invalid, "an atomic that is unaligned or unsupported");
        }
        let span = (access != 0 && len > 0)
            .then(|| self.reach(target.domain, send.remote_key, send.remote_address, len, access));
        let span = match span.transpose() {
            Ok(span) => span,
            Err(why) => return self.reject(peer, IBV_WC_REM_ACCESS_ERR, &why),
        };
        let receive = match access == 0 || send.immediate.is_some() {
            true => {
                let stall = Stall::NotReady(rnr_pause(theirs.min_rnr_timer));
                Some(self.take_receive(target).ok_or(stall)?)
            }
            false => None,
        };

        let next = (ours.sq_psn + 1) & BITS_24;
        self.pair(key).attributes.sq_psn = next;
        self.pair(peer).attributes.rq_psn = next;
        self.count(key.adapter, |c| match access {
            0 => c.sent_bytes += len as u64,
            REMOTE_WRITE => c.written_bytes += len as u64,
            REMOTE_READ => c.read_bytes += len as u64,
            _ => c.atomics += 1,
        });
        self.count_if_lossy(key.adapter, self.pairs[&key].path());
        let mut reply = Reply::default();
        match span {
            Some(span) if access == REMOTE_WRITE => {
                self.place(peer.adapter, send.remote_key, span, gather());
            }
            Some(span) => {
                self.finish_writes(peer.adapter);
                span.append_to(&mut reply.bytes);
                self.apply_atomic(key, send.operation, span, &mut reply.bytes);
            }
            None => {}
        }
        if let Some(receive) = receive {
            let done = Completion {
                id: receive.id,
                opcode: if access == 0 { IBV_WC_RECV } else { IBV_WC_RECV_RDMA_WITH_IMM },
                len: len as u32,
                immediate: send.immediate,
                pair: peer,
                solicited: send.solicited,
                ..Completion::default()
            };
            match access {
                0 => reply.status = self.fill(target, &receive, &gather(), done),
                _ => {
                    self.finish_writes(peer.adapter);
                    self.complete(target.queue, done);
                }
            }
        }
        Ok(reply)
    }

    /// For an atomic, updates `span`, and puts its `old` value in the requester's byte order.
    fn apply_atomic(&self, requester: PairKey, operation: Operation, span: Span, old: &mut [u8]) {
        let Some(old) = old.first_chunk_mut() else {
            return;
        };
        let value = u64::from_ne_bytes(*old);
        match operation {
            Operation::FetchAdd(add) => _ = span.write(&value.wrapping_add(add).to_ne_bytes()),
            Operation::CompareSwap(compare, new) if compare == value => {
                span.write(&new.to_ne_bytes());
            }
            Operation::CompareSwap(..) => {}
            _ => return,
        }
        if self.hardware(requester.adapter).atomics == Atomics::BigEndian {
            *old = value.to_be_bytes();
        }
    }

    /// Puts a datagram on the wire, where it may be lost, doubled or overtaken.
    pub fn launch(&mut self, key: PairKey, send: &Send, path: Path, payload: Vec<u8>) {
        self.count(key.adapter, |c| c.datagrams += 1);
        self.count_if_lossy(key.adapter, path);
        let route = self.route(key.adapter, path).filter(|_| self.carries(key.adapter, path));
        let Some((adapter, port)) = route.filter(|_| !self.chance(self.faults.loss)) else {
            return self.count(key.adapter, |c| c.datagrams_lost += 1);
        };
        let hardware = self.hardware(key.adapter);
        let routed = path.global.and_then(|(index, to)| {
            let from = hardware.gid(key.adapter, path.port, index.into())?;
            Some(header(from.raw, to, from.kind == 2 && from.raw[0] == 0))
        });
        let bytes = [&routed.unwrap_or([0xa5; HEADER])[..], &payload].concat();
        let (_, number, qkey) = send.destination;
        let completion = Completion {
            opcode: IBV_WC_RECV,
            len: bytes.len() as u32,
            immediate: send.immediate,
            source: key.number,
            source_lid: hardware.lid(key.adapter, path.port) | u16::from(path.source_bits),
            has_header: routed.is_some(),
            solicited: send.solicited,
            ..Completion::default()
        };
        // A Q_Key with its top bit set stands for the sender's own.
        let qkey = if qkey >> 31 == 1 { self.pairs[&key].attributes.qkey } else { qkey };
        let (to, pkey) = (PairKey { adapter, number }, self.pkey(key));
        let datagram = Datagram { to, port, qkey, pkey, bytes, completion, due: self.later() };
        if self.chance(self.faults.duplication) {
            let due = self.later();
            self.datagrams.push(Datagram { due, ..datagram.clone() });
        }
        self.datagrams.push(datagram);
    }

    pub fn land_datagrams(&mut self) {
        let clock = self.clock;
        for datagram in Vec::from_iter(self.datagrams.extract_if(.., |d| d.due <= clock)) {
            let Datagram { to, port, qkey, pkey, .. } = datagram;
            let accepts = self.pairs.get(&to).is_some_and(|pair| {
                (pair.shape.kind, pair.attributes.port_num, pair.attributes.qkey)
                    == (IBV_QPT_UD, port, qkey)
                    && pair.is_receiving()
                    && self.admits(to, pkey)
                    && self.is_up(to.adapter, port)
            });
            if accepts
                && let Some(target) = self.target(to, 0)
                && let Some(receive) = self.take_receive(target)
            {
                self.fill(target, &receive, &datagram.bytes, datagram.completion);
            } else {
                self.count(to.adapter, |c| c.datagrams_lost += 1);
            }
        }
    }
}
