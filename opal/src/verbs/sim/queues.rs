//! Completion queues and receive queues, and the posting of receives.

use super::model::{Event, Id, Kind, Model, Result};
use super::pairs::PairKey;
use libc::{EINVAL, ENOMEM, EOPNOTSUPP};
use rdma_sys::ibv_event_type::*;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_wc_opcode::IBV_WC_RECV;
use rdma_sys::ibv_wc_status::*;
use rdma_sys::{ibv_sge, ibv_srq_attr, ibv_srq_attr_mask};
use std::collections::VecDeque;

#[derive(Clone, Copy, Default)]
pub(super) struct Completion {
    pub id: u64,
    pub status: u32,
    pub opcode: u32,
    pub len: u32,
    pub immediate: Option<u32>,
    pub pair: PairKey,
    pub source: u32,
    pub source_lid: u16,
    pub has_header: bool,
    pub solicited: bool,
    /// The slots of the send queue that polling this frees.
    pub frees: u32,
}

pub(super) struct Completions {
    entries: VecDeque<Completion>,
    capacity: usize,
    channel: Option<Id>,
    /// Present if the queue is armed, and true if only solicited completions raise the event.
    armed: Option<bool>,
    overrun: bool,
}

pub(super) struct Receive {
    pub id: u64,
    pub entries: Vec<ibv_sge>,
}

impl Receive {
    /// A failed completion's opcode is undefined, so it gets one that misleads.
    pub fn failed(&self, pair: PairKey, status: u32) -> Completion {
        let (id, opcode) = (self.id, !IBV_WC_RECV);
        Completion { id, status, opcode, pair, ..Completion::default() }
    }
}

pub(super) struct Shared {
    pub posted: VecDeque<Receive>,
    pub attributes: ibv_srq_attr,
    pub domain: Id,
    /// The number of its XRC domain, and its completion queue.
    pub xrc: Option<(u64, Id)>,
}

impl Model {
    pub fn create_completions(
        &mut self,
        context: Id,
        size: i32,
        channel: Option<Id>,
    ) -> Result<Id> {
        let adapter = self.working(context)?;
        if size < 1 || size as u32 > self.hardware(adapter).max_completions {
            return self.refuse(adapter, EINVAL, format!("a queue of {size} completions"));
        }
        let rests_on: Vec<_> = [context].into_iter().chain(channel).collect();
        let id = self.create(Kind::Completions, &rests_on)?;
        let queue = Completions {
            entries: VecDeque::new(),
            capacity: size as usize,
            channel,
            armed: None,
            overrun: false,
        };
        self.completions.insert(id, queue);
        Ok(id)
    }

    /// Asks for one event at the next completion. Those already queued raise none.
    pub fn arm(&mut self, id: Id, solicited_only: bool) -> Result<()> {
        self.adapter_of(id)?;
        let queue = self.completions.get_mut(&id).ok_or(EINVAL)?;
        queue.armed = Some(solicited_only && queue.armed != Some(false));
        Ok(())
    }

    pub fn complete(&mut self, id: Id, completion: Completion) {
        let Some(queue) = self.completions.get_mut(&id).filter(|q| !q.overrun) else {
            return;
        };
        if queue.entries.len() == queue.capacity {
            return self.overrun(id);
        }
        queue.entries.push_back(completion);
        let urgent = completion.solicited || completion.status != IBV_WC_SUCCESS;
        if queue.armed.take_if(|only| urgent || !*only).is_some()
            && let Some(mailbox) = queue.channel.and_then(|c| self.mailboxes.get_mut(&c))
        {
            mailbox.push(Event { number: 0, object: id, port: 0 });
        }
    }

    #[cold]
    fn overrun(&mut self, id: Id) {
        self.completions.entry(id).and_modify(|q| q.overrun = true);
        self.blame(self.objects[&id].adapter, "a completion queue overran");
        self.raise(id, IBV_EVENT_CQ_ERR as u32, 0);
        let users = self.pairs.iter().filter(|(_, pair)| {
            pair.state() != IBV_QPS_RESET
                && [pair.shape.send_queue, pair.shape.receive_queue].contains(&Some(id))
        });
        for key in users.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.fail(key, Some(IBV_EVENT_QP_FATAL as u32));
        }
    }

    pub fn poll(&mut self, id: Id, most: usize) -> Result<Vec<Completion>> {
        let adapter = self.adapter_of(id)?;
        self.step();
        let entries = &mut self.completions.get_mut(&id).ok_or(EINVAL)?.entries;
        let taken: Vec<_> = entries.drain(..most.min(entries.len())).collect();
        for completion in &taken {
            if let Some(pair) = self.pairs.get_mut(&completion.pair) {
                pair.occupied -= completion.frees;
            }
        }
        self.count(adapter, |c| c.completions += taken.len() as u64);
        Ok(taken)
    }

    /// Deals with the unpolled completions of a queue pair that is reset or destroyed.
    pub fn disown_completions(&mut self, key: PairKey) {
        let purges = self.hardware(key.adapter).purges_completions;
        let shape = self.pairs[&key].shape;
        for id in [shape.send_queue, shape.receive_queue].into_iter().flatten() {
            self.completions.entry(id).and_modify(|queue| {
                queue.entries.retain(|c| !purges || c.pair != key);
                let own = queue.entries.iter_mut().filter(|c| c.pair == key);
                own.for_each(|c| c.frees = 0);
            });
        }
    }

    /// `xrc` is an XRC domain and a completion queue. The limit starts unarmed.
    pub fn create_shared(
        &mut self,
        domain: Id,
        attributes: ibv_srq_attr,
        xrc: Option<(Id, Id)>,
    ) -> Result<Id> {
        let adapter = self.working(domain)?;
        let hardware = self.hardware(adapter);
        if !hardware.shared_queues {
            return Err(EOPNOTSUPP);
        }
        let ibv_srq_attr { max_wr, max_sge, .. } = attributes;
        if !(1..=hardware.max_depth).contains(&max_wr) || max_sge > hardware.max_entries {
            let what = format!("a shared queue of {max_wr} receives with {max_sge} entries");
            return self.refuse(adapter, EINVAL, what);
        }
        let mut rests_on = vec![domain];
        rests_on.extend(xrc.into_iter().flat_map(<[Id; 2]>::from));
        let shared = Shared {
            posted: VecDeque::new(),
            attributes: ibv_srq_attr { srq_limit: 0, ..attributes },
            domain,
            xrc: match xrc {
                Some((xrc, queue)) => Some((self.xrc_number(xrc)?, queue)),
                None => None,
            },
        };
        let id = self.create(Kind::Shared, &rests_on)?;
        self.shared.insert(id, shared);
        Ok(id)
    }

    pub fn modify_shared(&mut self, id: Id, new: ibv_srq_attr, mask: u32) -> Result<()> {
        let adapter = self.working(id)?;
        let attributes = &mut self.shared.get_mut(&id).ok_or(EINVAL)?.attributes;
        if mask != ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 {
            return self.refuse(adapter, EINVAL, "a shared queue cannot be resized");
        }
        if new.srq_limit > attributes.max_wr {
            return self.refuse(adapter, EINVAL, "a shared queue's limit is above its size");
        }
        attributes.srq_limit = new.srq_limit;
        Ok(())
    }

    pub fn post_shared(&mut self, id: Id, receive: Receive) -> Result<()> {
        let adapter = self.adapter_of(id)?;
        let shared = self.shared.get_mut(&id).ok_or(EINVAL)?;
        if receive.entries.len() > shared.attributes.max_sge as usize {
            return self.refuse(adapter, EINVAL, "a receive has too many entries");
        }
        if shared.posted.len() == shared.attributes.max_wr as usize {
            return self.refuse(adapter, ENOMEM, "a post to a full shared queue");
        }
        shared.posted.push_back(receive);
        self.count(adapter, |c| c.receive_posts += 1);
        Ok(())
    }

    pub fn take_shared(&mut self, id: Id) -> Option<Receive> {
        let shared = self.shared.get_mut(&id)?;
        let receive = shared.posted.pop_front()?;
        if shared.posted.len() < shared.attributes.srq_limit as usize {
            shared.attributes.srq_limit = 0;
            self.raise(id, IBV_EVENT_SRQ_LIMIT_REACHED as u32, 0);
        }
        Some(receive)
    }

    pub fn post_receive(&mut self, id: Id, receive: Receive) -> Result<()> {
        let key = self.key_of(id)?;
        let pair = self.pair(key);
        let limits = pair.shape.limits;
        let (errno, what) = if pair.shape.shared.is_some() || pair.shape.receive_queue.is_none() {
            (EINVAL, "a receive on a queue pair without a receive queue")
        } else if pair.state() == IBV_QPS_RESET {
            (EINVAL, "a receive in the reset state")
        } else if receive.entries.len() > limits.max_recv_sge as usize {
            (EINVAL, "a receive has too many entries")
        } else if pair.receives.len() == limits.max_recv_wr as usize {
            (ENOMEM, "a post to a full receive queue")
        } else {
            pair.receives.push_back(receive);
            self.count(key.adapter, |c| c.receive_posts += 1);
            self.flush(key);
            return Ok(());
        };
        self.refuse(key.adapter, errno, format!("{key}: {what}"))
    }
}
