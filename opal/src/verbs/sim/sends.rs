//! The send queue: what may be posted, and the order and time in which it is carried out.
//!
//! A send takes effect at the other side in one step and is acknowledged in the same step or a
//! later one, so a send that fails may have arrived all the same.

use super::hardware::Atomics;
use super::model::{Id, Kind, LOCAL_WRITE, Model, Result};
use super::pairs::{PairKey, Path};
use super::queues::Completion;
use libc::{EINVAL, ENOMEM};
use rdma_sys::ibv_event_type::IBV_EVENT_SQ_DRAINED;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_qp_type::*;
use rdma_sys::ibv_sge;
use rdma_sys::ibv_wc_opcode::*;
use rdma_sys::ibv_wc_status::*;
use std::mem;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Operation {
    #[default]
    Send,
    Write,
    Read,
    FetchAdd(u64),
    CompareSwap(u64, u64),
}

impl Operation {
    /// Whether data comes back.
    fn fetches(self) -> bool {
        !matches!(self, Self::Send | Self::Write)
    }
}

#[derive(Default)]
pub(super) struct Send {
    pub id: u64,
    pub operation: Operation,
    pub entries: Vec<ibv_sge>,
    /// The bytes as they were at the post.
    pub inline: Option<Vec<u8>>,
    pub signalled: bool,
    pub solicited: bool,
    pub fenced: bool,
    pub immediate: Option<u32>,
    pub remote_address: u64,
    pub remote_key: u32,
    pub remote_shared: u32,
    /// A datagram's address handle, queue pair and Q_Key.
    pub destination: (Id, u32, u32),
    /// The step before which nothing more happens to it.
    pub due: u64,
    pub reply: Reply,
}

impl Send {
    pub fn len(&self) -> usize {
        self.entries.iter().map(|e| e.length as usize).sum()
    }
}

#[derive(Default)]
pub(super) struct Reply {
    pub status: u32,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn status(status: u32) -> Self {
        Self { status, bytes: Vec::new() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stall {
    /// Nothing answers.
    Silence,
    /// Nothing answers, as the other side has not yet reached RTR.
    Early,
    /// It has no receive posted, and asks for this pause between tries.
    NotReady(Duration),
}

impl Model {
    pub fn post_send(&mut self, id: Id, mut send: Send) -> Result<()> {
        let key = self.key_of(id)?;
        if let Some((errno, what)) = self.post_fault(key, &send) {
            return self.refuse(key.adapter, errno, format!("{key}: {what}"));
        }
        send.signalled |= self.pairs[&key].shape.signals_all;
        send.due = self.later();
        self.count(key.adapter, |c| {
            c.posts += 1;
            c.inline_posts += u64::from(send.inline.is_some());
            c.signalled_posts += u64::from(send.signalled);
        });
        let pair = self.pair(key);
        pair.occupied += 1;
        pair.waiting.push_back(send);
        self.busy.insert(key);
        self.flush(key);
        Ok(())
    }

    fn post_fault(&self, key: PairKey, send: &Send) -> Option<(i32, &'static str)> {
        let pair = &self.pairs[&key];
        let (limits, datagram) = (pair.shape.limits, pair.shape.kind == IBV_QPT_UD);
        let atomic = send.operation.fetches() && send.operation != Operation::Read;
        Some(if pair.shape.send_queue.is_none() {
            (EINVAL, "a send on a queue pair without a send queue")
        } else if pair.state() < IBV_QPS_RTS {
            (EINVAL, "a send before RTS")
        } else if pair.occupied == limits.max_send_wr {
            (ENOMEM, "a post to a full send queue")
        } else if send.entries.len() > limits.max_send_sge as usize {
            (EINVAL, "a send has too many entries")
        } else if send.inline.is_some() && send.operation.fetches() {
            (EINVAL, "an inline read or atomic")
        } else if send.inline.is_some() && send.len() > limits.max_inline_data as usize {
            (ENOMEM, "an inline send is over the limit")
        } else if datagram && send.operation != Operation::Send {
            (EINVAL, "RDMA on a datagram queue pair")
        } else if datagram && self.destination(key, send).is_none() {
            (EINVAL, "a datagram has no address handle of its domain and port")
        } else if atomic && self.hardware(key.adapter).atomics == Atomics::None {
            (EINVAL, "an atomic on a device that has none")
        } else if atomic && send.len() != 8 {
            (EINVAL, "an atomic's result is not 8 bytes")
        } else {
            return None;
        })
    }

    fn destination(&self, key: PairKey, send: &Send) -> Option<Path> {
        let (pair, handle) = (&self.pairs[&key], self.objects.get(&send.destination.0)?);
        match handle.kind {
            Kind::Address(path) if handle.rests_on == [pair.shape.domain] => {
                Some(path).filter(|path| path.port == pair.attributes.port_num)
            }
            _ => None,
        }
    }

    /// Ends a send. Its slot stays taken until a completion that covers it is polled.
    pub fn finish(&mut self, key: PairKey, send: &Send, status: u32) {
        let pair = self.pair(key);
        pair.unsignalled += 1;
        let reported = send.signalled || status != IBV_WC_SUCCESS;
        let Some(queue) = pair.shape.send_queue.filter(|_| reported) else {
            return;
        };
        let opcode = match send.operation {
            // Verbs leaves this value undefined, so the simulator gives one that misleads.
            _ if status != IBV_WC_SUCCESS => u32::MAX,
            Operation::Send => IBV_WC_SEND,
            Operation::Write => IBV_WC_RDMA_WRITE,
            Operation::Read => IBV_WC_RDMA_READ,
            Operation::FetchAdd(_) => IBV_WC_FETCH_ADD,
            Operation::CompareSwap(..) => IBV_WC_COMP_SWAP,
        };
        let completion = Completion {
            id: send.id,
            status,
            opcode,
            len: send.reply.bytes.len() as u32,
            pair: key,
            frees: mem::take(&mut pair.unsignalled),
            ..Completion::default()
        };
        self.complete(queue, completion);
    }

    pub fn has_work(&self) -> bool {
        !(self.held
            || (self.busy.is_empty() && self.datagrams.is_empty() && self.writes.is_empty()))
    }

    /// Carries out everything that is due.
    pub fn step(&mut self) {
        if !self.has_work() {
            return;
        }
        self.clock += 1;
        let mut busy = Vec::from_iter(mem::take(&mut self.busy));
        if self.faults.delay > 0 {
            busy.sort_by_cached_key(|_| self.random());
        }
        for key in busy {
            let stall = self.transmit(key);
            let stall =
                self.acknowledge_sends(key).or(stall.filter(|_| self.pairs[&key].sent.is_empty()));
            if let Some(stall) = stall {
                self.retry(key, stall);
            }
            let pair = self.pair(key);
            if !pair.sent.is_empty() || (pair.state() == IBV_QPS_RTS && !pair.waiting.is_empty()) {
                self.busy.insert(key);
            } else if pair.state() == IBV_QPS_SQD
                && mem::take(&mut pair.attributes.en_sqd_async_notify) != 0
            {
                self.raise_on_pair(key, IBV_EVENT_SQ_DRAINED as u32);
            }
        }
        self.land_datagrams();
        self.land_due_writes();
    }

    /// Takes sends to the other side in order, until one must wait.
    fn transmit(&mut self, key: PairKey) -> Option<Stall> {
        loop {
            let (clock, due) = (self.clock, self.pairs[&key].waiting.front()?.due);
            let pair = self.pair(key);
            let next = &pair.waiting[0];
            let reads = match next.fenced || next.operation.fetches() {
                true => pair.sent.iter().filter(|s| s.operation.fetches()).count(),
                false => 0,
            };
            if pair.state() != IBV_QPS_RTS
                || due > clock
                || pair.sent.back().is_some_and(|s| s.reply.status != IBV_WC_SUCCESS)
                || (reads > 0 && (next.fenced || reads >= pair.attributes.max_rd_atomic.into()))
            {
                return None;
            }
            let mut send = pair.waiting.pop_front()?;
            match self.carry_out(key, &send, reads) {
                Ok(reply) => send.reply = reply,
                Err(stall) => {
                    self.pair(key).waiting.push_front(send);
                    return Some(stall);
                }
            }
            send.due = self.later();
            self.pair(key).sent.push_back(send);
            // Its own delivery may have failed the queue pair.
            self.flush(key);
        }
    }

    fn carry_out(
        &mut self,
        key: PairKey,
        send: &Send,
        reads: usize,
    ) -> std::result::Result<Reply, Stall> {
        let (pair, hardware) = (&self.pairs[&key], self.hardware(key.adapter));
        let (datagram, fetches) = (pair.shape.kind == IBV_QPT_UD, send.operation.fetches());
        let most = if datagram { hardware.mtu } else { hardware.max_message };
        let spans = match send.inline {
            Some(_) => Ok(Vec::new()),
            None => {
                self.spans(pair.shape.domain, &send.entries, if fetches { LOCAL_WRITE } else { 0 })
            }
        };
        let (status, what) = match (spans, self.destination(key, send)) {
            _ if send.len() > most as usize => {
                let what = format!("a message of {} bytes, over {most}", send.len());
                (IBV_WC_LOC_LEN_ERR, what)
            }
            _ if fetches && pair.attributes.max_rd_atomic == 0 => {
                (IBV_WC_LOC_QP_OP_ERR, "a read or atomic, with none allowed".into())
            }
            (Err(why), _) => (IBV_WC_LOC_PROT_ERR, format!("a send of {why}")),
            (_, None) if datagram => {
                (IBV_WC_LOC_QP_OP_ERR, "an address handle went before its send".into())
            }
            (Ok(spans), path) => {
                let gather = || {
                    let mut bytes = send.inline.clone().unwrap_or_default();
                    spans.iter().for_each(|span| span.append_to(&mut bytes));
                    bytes
                };
                let Some(path) = path else {
                    return self.request(key, send, reads, gather);
                };
                self.launch(key, send, path, gather());
                return Ok(Reply::default());
            }
        };
        self.blame(key.adapter, format!("{key}: {what}"));
        Ok(Reply::status(status))
    }

    /// Finishes the sends whose acknowledgements have come.
    fn acknowledge_sends(&mut self, key: PairKey) -> Option<Stall> {
        loop {
            let pair = &self.pairs[&key];
            let (oldest, domain) = (pair.sent.front()?, pair.shape.domain);
            let local = [IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR, IBV_WC_LOC_PROT_ERR];
            let needs_wire = pair.shape.kind != IBV_QPT_UD && !local.contains(&oldest.reply.status);
            if oldest.due > self.clock {
                return None;
            }
            if needs_wire
                && (self.adapters[key.adapter].deaf || !self.carries(key.adapter, pair.path()))
            {
                return Some(Stall::Silence);
            }
            self.pair(key).stalled = None;
            let send = self.pair(key).sent.pop_front()?;
            let mut status = send.reply.status;
            if status == IBV_WC_SUCCESS && send.operation.fetches() {
                match self.spans(domain, &send.entries, LOCAL_WRITE) {
                    Ok(spans) => {
                        _ = spans.iter().fold(&send.reply.bytes[..], |rest, s| s.write(rest))
                    }
                    Err(why) => {
                        self.blame(key.adapter, format!("{key}: a read into {why}"));
                        status = IBV_WC_LOC_PROT_ERR;
                    }
                }
            }
            self.finish(key, &send, status);
            if status != IBV_WC_SUCCESS {
                self.stop_sending(key);
            }
        }
    }

    /// After a failed send, a datagram queue pair still receives; any other is in error.
    fn stop_sending(&mut self, key: PairKey) {
        let pair = self.pair(key);
        if pair.shape.kind == IBV_QPT_UD && pair.state() != IBV_QPS_ERR {
            pair.attributes.qp_state = IBV_QPS_SQE;
            self.flush(key);
        } else {
            self.fail(key, None);
        }
    }

    /// Fails the oldest send, or migrates, once it has used up its tries.
    fn retry(&mut self, key: PairKey, stall: Stall) {
        let (now, longest) = (Instant::now(), self.longest_retry);
        let pair = self.pair(key);
        let ongoing = pair.stalled.filter(|(why, _)| *why == stall);
        let (_, since) = *pair.stalled.insert(ongoing.unwrap_or((stall, now)));
        let tries = pair.snapshot();
        let silence =
            Duration::from_nanos(4096 << tries.timeout) * (u32::from(tries.retry_cnt) + 1);
        let (timeout, status) = match stall {
            Stall::NotReady(pause) => {
                let timeout = (tries.rnr_retry < 7).then(|| pause * tries.rnr_retry.into());
                self.count(key.adapter, |c| c.not_ready += u64::from(ongoing.is_none()));
                (timeout, IBV_WC_RNR_RETRY_EXC_ERR)
            }
            _ if tries.timeout == 0 => return,
            Stall::Early => (Some(silence), IBV_WC_RETRY_EXC_ERR),
            Stall::Silence => (Some(silence.min(longest)), IBV_WC_RETRY_EXC_ERR),
        };
        if timeout.is_none_or(|timeout| now - since < timeout)
            || (status == IBV_WC_RETRY_EXC_ERR && self.migrate(key))
        {
            return;
        }
        let pair = self.pair(key);
        if let Some(send) = pair.sent.pop_front().or_else(|| pair.waiting.pop_front()) {
            self.finish(key, &send, status);
            self.fail(key, None);
        }
    }
}
