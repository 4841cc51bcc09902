//! Everything that leads to one peer on this host.

use nix::unistd::Pid;

use super::cells::Cells;
use super::contact::Address;
use super::ring::{Consumer, Offer, Producer};
use super::segment::{Doorbell, Segment};
use crate::btl::frame::{Frame, FrameKey, Header};
use crate::buffer::Buffer;
use crate::sys::cma;

/// Whether the kernel copies from this peer for us.
#[derive(Clone, Copy)]
enum Pulling {
    Untried,
    From(Pid),
    Refused,
}

/// The two rings shared with a peer, and its doorbell.
pub struct Port {
    producer: Producer,
    pub(super) consumer: Consumer,
    cells: Cells,
    pub(super) doorbell: Doorbell,
    /// Our own index, by which the peer knows us.
    me: usize,
    pub(super) address: Address,
    pulling: Pulling,
    push_refused: bool,
    /// Whether the peer has ever sent. Until then its ring is not touched, and takes no memory.
    pub(super) known: bool,
    /// Whether each poll looks at the peer's ring.
    pub(crate) active: bool,
}

impl Port {
    pub(super) fn new(segment: &Segment, me: usize, peer: usize, address: Address) -> Self {
        let (producer, consumer) = segment.rings(me, peer);
        let (doorbell, pulling) = (segment.doorbell(peer), Pulling::Untried);
        Self {
            producer,
            consumer,
            cells: segment.cells(me, peer),
            doorbell,
            me,
            address,
            pulling,
            push_refused: false,
            known: false,
            active: false,
        }
    }

    #[inline(always)]
    fn announce(&self) {
        if !self.producer.is_watched() {
            self.doorbell.ring(self.me);
        }
    }

    /// The port, ready for a send from a payload of `total` bytes that fails only if the ring is full.
    #[inline(always)]
    pub(crate) fn refreshed(&mut self, total: usize) -> &mut Self {
        self.producer.refresh(total);
        self
    }

    #[inline(always)]
    pub(crate) fn is_called(&self) -> bool {
        self.producer.is_called()
    }

    pub(crate) fn set_calling(&self, calling: bool) {
        self.consumer.set_calling(calling);
    }

    /// As [`Btl::send_short`](crate::btl::Btl::send_short), but it also fails once in each lap of
    /// the ring, so that the caller's general path can [listen](crate::btl::Transports::should_poll).
    #[inline(always)]
    pub fn send_short(&mut self, key: FrameKey, payload: &Buffer) -> bool {
        let sent = self.producer.push_short(key, payload);
        if sent {
            self.announce();
        }
        sent
    }

    /// As [`Btl::send`](crate::btl::Btl::send), and failing as [`Port::send_short`] does.
    #[inline(always)]
    pub fn send(&mut self, header: &Header, payload: &Buffer, at: usize) -> Option<usize> {
        self.producer.push(&mut self.cells, header, payload, at).inspect(|_| self.announce())
    }

    /// Prepares for the sends after the next. It pays where each send ends in a locked instruction,
    /// which waits for the slot that the peer is polling.
    #[inline(always)]
    pub fn claim_ahead(&self) {
        self.producer.claim_ahead();
    }

    /// Shows the peer's next frame to `take`, and moves past it if that returns true.
    #[inline(always)]
    pub fn offer(&mut self, take: impl FnOnce(Frame<'_>) -> bool) -> Offer {
        self.consumer.offer(&mut self.cells, take, || self.doorbell.wake())
    }

    /// Stores the peer's next frame, if it is a short one with this key that fits, and gives its length.
    #[inline(always)]
    pub fn take_short(&mut self, key: FrameKey, into: &Buffer) -> Option<usize> {
        self.consumer.take_short(key, into, || self.doorbell.wake())
    }

    /// Whether the peer's next frame has arrived.
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.consumer.has_frame()
    }

    /// Wakes the peer if it sleeps.
    #[inline(always)]
    pub fn wake(&self) {
        self.doorbell.wake();
    }

    pub(crate) fn set_backlog(&self, backlog: bool) {
        self.producer.set_backlog(backlog);
    }

    fn process(&mut self) -> Option<Pid> {
        if let Pulling::Untried = self.pulling {
            self.pulling = self.address.readable_process().map_or(Pulling::Refused, Pulling::From);
        }
        if let Pulling::From(pid) = self.pulling { Some(pid) } else { None }
    }

    /// # Safety
    /// As for [`Btl::push`](crate::btl::Btl::push).
    pub(super) unsafe fn push(&mut self, address: u64, from: &Buffer) -> bool {
        let (Some(bytes), Some(pid)) = (from.as_bytes(), self.process()) else { return false };
        // SAFETY: the caller's promise.
        self.push_refused =
            self.push_refused || unsafe { cma::write(pid, address, bytes) }.is_err();
        !self.push_refused
    }

    /// One refusal is final: a sandbox that starts to deny the call in mid-run goes on denying it.
    pub(super) fn pull(&mut self, address: u64, into: &Buffer) -> bool {
        let Some(start) = into.contiguous() else { return false };
        let Some(pid) = self.process() else { return false };
        // SAFETY: the buffer's maker vouched for its bytes.
        let result = unsafe { cma::read(pid, address, start, into.len()) };
        if let Err(error) = &result {
            tracing::debug!("no more single copies from process {pid}: {error}");
            self.pulling = Pulling::Refused;
        }
        result.is_ok()
    }
}
