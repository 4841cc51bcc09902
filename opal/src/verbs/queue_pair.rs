//! Queue pairs: making them, and posting to them. Their states are in `state`.

use std::mem::zeroed;
use std::sync::Arc;
use std::{io, ptr};

use nix::errno::Errno;
use rdma_sys::*;

use super::raw::Owned;
use super::xrc::extended;
use super::{
    CompletionQueue, Device, Domain, Id, Operation, Partial, SharedQueue, Span, Work, XrcDomain,
    work,
};

/// The service that a queue pair gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One end of a reliable connection.
    Rc,
    /// Unreliable datagrams.
    Ud,
    /// The sending end of an XRC connection.
    XrcSend,
    /// The receiving end of an XRC connection, which has no queues of its own.
    XrcReceive,
}

/// The size of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    /// Work requests in its send queue.
    pub sends: u32,
    /// Work requests in its own receive queue: zero if it uses a shared one.
    pub receives: u32,
    /// The bytes in an inline post. A device refuses more than it can do, some without an errno.
    pub inline: u32,
}

/// What a queue pair keeps alive.
#[derive(Debug, Default)]
struct Parts {
    shared: Option<Arc<SharedQueue>>,
    _completions: [Option<Arc<CompletionQueue>>; 2],
    _domain: Option<Arc<Domain>>,
    _xrc: Option<Arc<XrcDomain>>,
}

/// A queue pair. It starts in the state RESET.
#[derive(Debug)]
pub struct QueuePair {
    pub(super) raw: Owned<ibv_qp>,
    parts: Parts,
    device: Arc<Device>,
    kind: Kind,
    number: u32,
    /// The size that was granted, which is at least what was asked for.
    pub capacity: Capacity,
}

impl QueuePair {
    /// Makes one end of a reliable connection, which receives from `shared` if that is given.
    pub fn rc(
        domain: &Arc<Domain>,
        sends: &Arc<CompletionQueue>,
        receives: &Arc<CompletionQueue>,
        shared: Option<&Arc<SharedQueue>>,
        wanted: Capacity,
    ) -> io::Result<Self> {
        Self::create(Kind::Rc, domain, sends, Some(receives), shared, wanted)
    }

    /// Makes a queue pair for datagrams.
    pub fn ud(
        domain: &Arc<Domain>,
        sends: &Arc<CompletionQueue>,
        receives: &Arc<CompletionQueue>,
        wanted: Capacity,
    ) -> io::Result<Self> {
        Self::create(Kind::Ud, domain, sends, Some(receives), None, wanted)
    }

    /// Makes the sending end of an XRC connection.
    pub fn xrc_send(
        domain: &Arc<Domain>,
        sends: &Arc<CompletionQueue>,
        wanted: Capacity,
    ) -> io::Result<Self> {
        Self::create(Kind::XrcSend, domain, sends, None, None, wanted)
    }

    fn create(
        kind: Kind,
        domain: &Arc<Domain>,
        sends: &Arc<CompletionQueue>,
        receives: Option<&Arc<CompletionQueue>>,
        shared: Option<&Arc<SharedQueue>>,
        wanted: Capacity,
    ) -> io::Result<Self> {
        let device = domain.device();
        device.owns(sends.device())?;
        receives.map_or(Ok(()), |queue| device.owns(queue.device()))?;
        shared.map_or(Ok(()), |queue| device.owns(queue.domain().device()))?;
        let own_queue = receives.is_some() && shared.is_none();
        let mut attr = ibv_qp_init_attr {
            qp_context: ptr::null_mut(),
            send_cq: sends.raw.get(),
            recv_cq: receives.map_or(ptr::null_mut(), |queue| queue.raw.get()),
            srq: shared.map_or(ptr::null_mut(), |queue| queue.raw.get()),
            cap: ibv_qp_cap {
                max_send_wr: wanted.sends,
                max_recv_wr: if own_queue { wanted.receives } else { 0 },
                max_send_sge: 1,
                max_recv_sge: own_queue.into(),
                max_inline_data: wanted.inline,
            },
            qp_type: kind.to_raw(),
            sq_sig_all: 0,
        };
        let api = device.api;
        // SAFETY: all that it names is alive on this context, and we keep it so.
        let raw =
            unsafe { Owned::new(|| (api.create_qp)(domain.raw.get(), &mut attr), api.destroy_qp) }?;
        let granted = Capacity {
            sends: attr.cap.max_send_wr,
            receives: if own_queue { attr.cap.max_recv_wr } else { 0 },
            inline: attr.cap.max_inline_data,
        };
        let parts = Parts {
            shared: shared.cloned(),
            _completions: [Some(sends.clone()), receives.cloned()],
            _domain: Some(domain.clone()),
            _xrc: None,
        };
        Ok(Self::new(raw, parts, device, kind, granted))
    }

    /// Makes the receiving end of an XRC connection, which fills the shared queues of `xrc`.
    pub fn xrc_receive(xrc: &Arc<XrcDomain>) -> io::Result<Self> {
        let device = xrc.device();
        let create = extended!(device, create_qp_ex)?;
        let mut attr = ibv_qp_init_attr_ex {
            qp_type: Kind::XrcReceive.to_raw(),
            comp_mask: ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_XRCD.0,
            xrcd: xrc.raw.get(),
            // SAFETY: it holds only integers and pointers.
            ..unsafe { zeroed() }
        };
        // SAFETY: the domain is alive on this context, and we keep it so.
        let raw =
            unsafe { Owned::new(|| create(device.context(), &mut attr), device.api.destroy_qp) }?;
        Ok(Self::in_domain(raw, xrc))
    }

    pub(super) fn in_domain(raw: Owned<ibv_qp>, xrc: &Arc<XrcDomain>) -> Self {
        let parts = Parts { _xrc: Some(xrc.clone()), ..Parts::default() };
        Self::new(raw, parts, xrc.device(), Kind::XrcReceive, Capacity::default())
    }

    fn new(
        raw: Owned<ibv_qp>,
        parts: Parts,
        device: &Arc<Device>,
        kind: Kind,
        capacity: Capacity,
    ) -> Self {
        // SAFETY: the queue pair is alive.
        let number = unsafe { (*raw.get()).qp_num };
        Self { raw, parts, device: device.clone(), kind, number, capacity }
    }

    /// The device that it is on.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// Its name in events.
    pub fn id(&self) -> Id {
        self.raw.id()
    }

    /// The service that it gives.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The number by which peers and completions name it.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Posts to the send queue. The error is ENOMEM if that is full.
    ///
    /// # Safety
    /// An inline span must be readable now. Any other must stay registered until the request or a
    /// later one completes, or the queue pair is gone: unchanged if it is a source, and otherwise
    /// unused. An address handle must be of this domain, and last as long.
    #[inline(always)]
    pub unsafe fn post(&self, work: &Work<'_>) -> io::Result<()> {
        // A provider would follow a null pointer if the operation did not suit the kind of queue
        // pair.
        let suits = match work.operation {
            Operation::Datagram { .. } => self.kind == Kind::Ud,
            _ => matches!(self.kind, Kind::Rc | Kind::XrcSend),
        };
        if !suits {
            return Err(Errno::EINVAL.into());
        }
        // SAFETY: the queue pair is alive; the rest is the caller's promise.
        unsafe { work.post(self.raw.get()) }
    }

    /// Posts one receive to its own queue.
    ///
    /// # Safety
    /// The span must stay registered and otherwise unused until it completes or the queue pair is
    /// gone.
    #[inline]
    pub unsafe fn receive(&self, wr_id: u64, span: Span) -> io::Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.receive_all([(wr_id, span)]) }?)
    }

    /// Posts receives in order, many to a call of the provider.
    ///
    /// # Safety
    /// Each span must meet the conditions of [`Self::receive`].
    #[inline]
    pub unsafe fn receive_all(
        &self,
        receives: impl IntoIterator<Item = (u64, Span)>,
    ) -> Result<(), Partial> {
        if self.parts.shared.is_some() || !matches!(self.kind, Kind::Rc | Kind::Ud) {
            return Err(Partial { posted: 0, error: Errno::EINVAL.into() });
        }
        // SAFETY: the queue is alive and the chain is whole; the rest is the caller's promise.
        work::post_receives(receives, |chain, refused| unsafe {
            ibv_post_recv(self.raw.get(), chain, refused)
        })
    }
}

impl Kind {
    fn to_raw(self) -> ibv_qp_type::Type {
        match self {
            Self::Rc => ibv_qp_type::IBV_QPT_RC,
            Self::Ud => ibv_qp_type::IBV_QPT_UD,
            Self::XrcSend => ibv_qp_type::IBV_QPT_XRC_SEND,
            Self::XrcReceive => ibv_qp_type::IBV_QPT_XRC_RECV,
        }
    }
}
