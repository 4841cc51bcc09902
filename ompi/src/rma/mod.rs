//! The protocol of remote memory access: puts, gets and atomic updates on a peer's memory.
//!
//! It is a state machine beside `mtl`. It uses RDMA where the link has it, and else sends requests,
//! which the target or its service thread checks and applies. It knows no windows and no epochs.

mod area;
pub(crate) mod batch;
mod change;
pub(crate) mod origin;
mod packet;
mod rdma;
mod target;
#[cfg(test)]
mod tests;

use opal::btl::{Btl, Header, LinkId, Rdma};
use opal::class::FastMap;

pub(crate) use area::{Area, UpdateLock};
pub(crate) use change::copy;
pub use change::{Change, WIDEST_SWAP};
pub use origin::OpId;

use crate::Error;
use crate::mtl::Fault;
use origin::Origin;
use packet::Packet;
use rdma::InFlight;
use target::Target;

/// The endpoints through which operations leave this process.
pub(crate) struct Paths<'a> {
    pub main: &'a mut dyn Btl,
    /// The second endpoint, if there is one.
    pub channel: Option<&'a mut dyn Rdma>,
}

impl Paths<'_> {
    pub fn rdma(&mut self) -> &mut dyn Rdma {
        match &mut self.channel {
            Some(channel) => *channel,
            None => self.main,
        }
    }
}

#[derive(Default)]
struct Peer {
    origin: Origin,
    target: Target,
    /// Whether the link is in [`Rma::unflushed`], and whether it is in [`Rma::active`].
    unflushed: bool,
    active: bool,
    /// Why the link was lost for good, if it was.
    lost: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Rma {
    /// The state for each peer, indexed by link.
    peers: Vec<Peer>,
    /// The links that have something to send.
    unflushed: Vec<LinkId>,
    /// The links on which an operation of ours may not be complete at its target.
    active: Vec<LinkId>,
    /// The operations that are not complete.
    open: FastMap<OpId, ()>,
    last_id: u64,
    in_flight: InFlight,
    /// Our memory that peers may ask for, by the number under which they know it.
    areas: FastMap<u64, Area>,
    areas_opened: u64,
    /// The labels of the areas that have refused a request of ours.
    refused: FastMap<u64, ()>,
    /// The lost links on which an operation of ours has been dropped, each with its error.
    failures: Vec<(LinkId, Error)>,
}

impl Rma {
    /// Whether a frame is one of this protocol's.
    #[inline(always)]
    pub fn owns(header: &Header) -> bool {
        header.is_urgent()
    }

    fn peer(&mut self, link: LinkId) -> &mut Peer {
        let index = link.0 as usize;
        if index >= self.peers.len() {
            self.peers.resize_with(index + 1, Peer::default);
        }
        &mut self.peers[index]
    }

    /// Lists `link` for the next flush, and returns its peer so that the caller can add the work.
    fn schedule_flush(&mut self, link: LinkId) -> &mut Peer {
        if !std::mem::replace(&mut self.peer(link).unflushed, true) {
            self.unflushed.push(link);
        }
        self.peer(link)
    }

    /// Takes in a frame that arrived on `link`.
    #[inline(never)]
    pub fn on_frame(&mut self, link: LinkId, header: &Header, payload: &[u8]) -> Result<(), Fault> {
        match Packet::decode(header).ok_or(Fault("a one-sided request of an unknown kind"))? {
            Packet::Put(span) => self.on_put(link, span, payload),
            Packet::Get(span) => self.on_get(link, span),
            Packet::Update { span, change, fetch } => {
                self.on_update(link, span, (change, fetch), payload)
            }
            Packet::Batch { span, change, fetch } => {
                self.on_batch(link, span, (change, fetch), payload)
            }
            Packet::Refusal { label, answers } => self.on_refusal(link, label, answers),
            Packet::Flush => {
                self.on_flush(link);
                Ok(())
            }
            Packet::Answer => self.on_answer(link, payload),
        }
    }

    /// Whether nothing waits to be sent.
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.unflushed.is_empty()
    }

    /// Sends what can go, and says whether anything moved.
    #[inline(never)]
    pub fn flush(&mut self, paths: &mut Paths<'_>) -> bool {
        let mut moved = false;
        for at in (0..self.unflushed.len()).rev() {
            let link = self.unflushed[at];
            let answered = self.peer(link).target.answer(paths.main, link, &mut moved);
            if answered.and(self.issue(paths, link, &mut moved)).is_some() {
                self.peer(link).unflushed = false;
                self.unflushed.swap_remove(at);
            }
        }
        moved
    }
}
