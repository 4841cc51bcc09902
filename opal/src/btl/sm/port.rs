//! A port: everything that leads to one peer on this host.

use nix::unistd::Pid;

use super::cells::Cells;
use super::contact::Address;
use super::doorbell::Doorbell;
use super::ring::{Consumer, Offer, Producer};
use super::segment::Segment;
use crate::btl::frame::{Frame, FrameKey, Header};
use crate::buffer::Buffer;
use crate::sys::cma;

/// Whether the kernel may copy straight between this peer's memory and ours.
#[derive(Clone, Copy)]
enum SingleCopy {
    Untried,
    Allowed(Pid),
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
    single_copy: SingleCopy,
    push_refused: bool,
    /// Whether the peer has ever sent. Until then its ring is not touched, and takes no memory.
    pub(super) has_sent: bool,
    /// Whether each poll looks at the peer's ring.
    pub(crate) watched: bool,
}

impl Port {
    pub(super) fn new(
        segment: &Segment,
        me: usize,
        peer: usize,
        address: Address,
        may_copy: bool,
    ) -> Self {
        let (producer, consumer) = segment.rings(me, peer);
        Self {
            producer,
            consumer,
            cells: segment.cells(me, peer),
            doorbell: segment.doorbell(peer),
            me,
            address,
            single_copy: if may_copy { SingleCopy::Untried } else { SingleCopy::Refused },
            push_refused: false,
            has_sent: false,
            watched: false,
        }
    }

    #[inline(always)]
    fn notify_reader(&self) {
        if !self.producer.is_watched() {
            self.doorbell.ring(self.me);
        }
    }

    /// Looks at the reader's position if that is needed, so that the next send from a payload of
    /// `total` bytes fails only if the ring is really full.
    #[inline(always)]
    pub(crate) fn refreshed(&mut self, total: usize) -> &mut Self {
        self.producer.refresh(total);
        self
    }

    #[inline(always)]
    pub(crate) fn is_poll_requested(&self) -> bool {
        self.producer.is_poll_requested()
    }

    pub(crate) fn request_poll(&self, requested: bool) {
        self.consumer.request_poll(requested);
    }

    /// Sends a short frame, as [`Btl::send_short`](crate::btl::Btl::send_short) does. It also fails
    /// once in each lap of the ring, so that the caller takes its general path, which
    /// [polls](crate::btl::Transports::should_poll) for incoming frames.
    #[inline(always)]
    pub fn send_short(&mut self, key: FrameKey, payload: &Buffer) -> bool {
        let sent = self.producer.push_short(key, payload);
        if sent {
            self.notify_reader();
        }
        sent
    }

    /// Sends a full frame, as [`Btl::send`](crate::btl::Btl::send) does. It also fails once in each
    /// lap of the ring, for the reason that [`Port::send_short`] gives.
    #[inline(always)]
    pub fn send(&mut self, header: &Header, payload: &Buffer, at: usize) -> Option<usize> {
        self.producer.push(&mut self.cells, header, payload, at).inspect(|_| self.notify_reader())
    }

    /// Prefetches the ring slot of a later send for writing. This pays where each send ends in a
    /// locked instruction, which would otherwise wait for the slot that the peer is polling.
    #[inline(always)]
    pub fn prefetch_slot(&self) {
        self.producer.prefetch_slot();
    }

    /// Shows the peer's next frame to `take`, and moves past it if that returns true.
    #[inline(always)]
    pub fn offer(&mut self, take: impl FnOnce(Frame<'_>) -> bool) -> Offer {
        self.consumer.offer(&mut self.cells, take, || self.doorbell.wake())
    }

    /// Copies the peer's next frame to `into`, if it is a short one with this key that fits, and
    /// gives its length.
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
        if let SingleCopy::Untried = self.single_copy {
            let pid = self.address.readable_process();
            self.single_copy = pid.map_or(SingleCopy::Refused, SingleCopy::Allowed);
        }
        if let SingleCopy::Allowed(pid) = self.single_copy { Some(pid) } else { None }
    }

    /// # Safety
    /// The caller must meet the conditions of [`Btl::push`](crate::btl::Btl::push).
    pub(super) unsafe fn push(&mut self, address: u64, from: &Buffer) -> bool {
        let (Some(bytes), Some(pid)) = (from.as_bytes(), self.process()) else { return false };
        // SAFETY: the caller's promise.
        self.push_refused =
            self.push_refused || unsafe { cma::write(pid, address, bytes) }.is_err();
        !self.push_refused
    }

    /// Has the kernel copy the peer's bytes at `address` to `into`. One refusal is final, because a
    /// sandbox that starts to deny the call in mid-run goes on denying it.
    pub(super) fn pull(&mut self, address: u64, into: &Buffer) -> bool {
        let Some(start) = into.contiguous() else { return false };
        let Some(pid) = self.process() else { return false };
        // SAFETY: the buffer's maker vouched for its bytes.
        let result = unsafe { cma::read(pid, address, start, into.len()) };
        if let Err(error) = &result {
            tracing::debug!("no more single copies from process {pid}: {error}");
            self.single_copy = SingleCopy::Refused;
        }
        result.is_ok()
    }
}
