//! Receive queues that many connections draw on.

use std::mem::zeroed;
use std::sync::Arc;
use std::{io, ptr};

use rdma_sys::*;

use super::raw::{Owned, check};
use super::xrc::extended;
use super::{CompletionQueue, Domain, Id, Partial, Span, XrcDomain, work};

/// A shared receive queue, basic or XRC.
#[derive(Debug)]
pub struct SharedQueue {
    pub(super) raw: Owned<ibv_srq>,
    _xrc: Option<(Arc<XrcDomain>, Arc<CompletionQueue>)>,
    domain: Arc<Domain>,
    /// The receives that it really has room for.
    pub depth: u32,
    number: Option<u32>,
}

impl SharedQueue {
    /// Makes a basic queue for at least `depth` receives.
    pub fn new(domain: &Arc<Domain>, depth: u32) -> io::Result<Arc<Self>> {
        let api = domain.device().api;
        let attr = ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let mut wanted = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        // SAFETY: the domain is alive, and we keep it so.
        let raw = unsafe {
            Owned::new(|| (api.create_srq)(domain.raw.get(), &mut wanted), api.destroy_srq)
        }?;
        let depth = wanted.attr.max_wr;
        Ok(Arc::new(Self { raw, _xrc: None, domain: domain.clone(), depth, number: None }))
    }

    /// Makes an XRC queue for at least `depth` receives, which end in `completions`.
    pub fn xrc(
        domain: &Arc<Domain>,
        depth: u32,
        xrc: &Arc<XrcDomain>,
        completions: &Arc<CompletionQueue>,
    ) -> io::Result<Arc<Self>> {
        use ibv_srq_init_attr_mask as Mask;
        let device = domain.device();
        device.owns(xrc.device())?;
        device.owns(completions.device())?;
        let (create, ask) = (extended!(device, create_srq_ex)?, extended!(device, get_srq_num)?);
        let mask = Mask::IBV_SRQ_INIT_ATTR_TYPE
            | Mask::IBV_SRQ_INIT_ATTR_PD
            | Mask::IBV_SRQ_INIT_ATTR_XRCD
            | Mask::IBV_SRQ_INIT_ATTR_CQ;
        let mut wanted = ibv_srq_init_attr_ex {
            attr: ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 },
            comp_mask: mask.0,
            srq_type: ibv_srq_type::IBV_SRQT_XRC,
            pd: domain.raw.get(),
            xrcd: xrc.raw.get(),
            cq: completions.raw.get(),
            // SAFETY: it holds only integers and pointers.
            ..unsafe { zeroed() }
        };
        let release = device.api.destroy_srq;
        // SAFETY: all that it names is alive on this context, and we keep it so.
        let raw = unsafe { Owned::new(|| create(device.context(), &mut wanted), release) }?;
        let mut number = 0;
        // SAFETY: the queue is alive, and is an XRC one.
        check(unsafe { ask(raw.get(), &mut number) })?;
        Ok(Arc::new(Self {
            raw,
            _xrc: Some((xrc.clone(), completions.clone())),
            domain: domain.clone(),
            depth: wanted.attr.max_wr,
            number: Some(number),
        }))
    }

    /// The domain that its buffers must be in.
    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    /// Its name in events.
    pub fn id(&self) -> Id {
        self.raw.id()
    }

    /// The number by which senders name it, if it is an XRC queue.
    pub fn number(&self) -> Option<u32> {
        self.number
    }

    /// Asks for one `SRQ_LIMIT_REACHED` when fewer than `limit` receives are left. Zero disarms.
    pub fn arm(&self, limit: u32) -> io::Result<()> {
        let mut attr = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit: limit };
        let mask = ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 as i32;
        // SAFETY: the queue is alive.
        check(unsafe { (self.domain.device().api.modify_srq)(self.raw.get(), &mut attr, mask) })
    }

    /// The limit that is armed, or zero.
    pub fn limit(&self) -> io::Result<u32> {
        let mut attr = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit: 0 };
        // SAFETY: the queue is alive.
        check(unsafe { (self.domain.device().api.query_srq)(self.raw.get(), &mut attr) })?;
        Ok(attr.srq_limit)
    }

    /// Posts receives in order, many to a call of the provider.
    ///
    /// # Safety
    /// Each span must stay registered and otherwise unused until it completes or the queue is gone.
    #[inline]
    pub unsafe fn receive_all(
        &self,
        receives: impl IntoIterator<Item = (u64, Span)>,
    ) -> Result<(), Partial> {
        // SAFETY: the queue is alive and the chain is whole; the rest is the caller's promise.
        work::post_receives(receives, |chain, refused| unsafe {
            ibv_post_srq_recv(self.raw.get(), chain, refused)
        })
    }
}
