//! Progress: it hands the transports' frames and events to the two protocols, `mtl` and `rma`, and
//! sends what those have queued.

use opal::btl::{Frame, Header, LinkEvent, LinkId, Sink, Transports};
use opal::buffer::Buffer;

use super::Core;
use crate::mtl::{BtlEvents, Component, Fault, Mtl};
use crate::rma::{Paths, Rma};

/// The most polls in one call that must not block: enough to empty a ring.
const BATCH: usize = 256;

/// Hands a frame to the protocol that it belongs to.
#[inline(always)]
fn dispatch(
    mtl: &mut Component,
    rma: &mut Rma,
    link: LinkId,
    frame: Frame<'_>,
) -> Result<(), Fault> {
    match frame {
        Frame::Full(header, bytes) if Rma::owns(&header) => rma.on_frame(link, &header, bytes),
        _ => mtl.on_frame(link, frame),
    }
}

struct Receiver<'a> {
    mtl: &'a mut Component,
    rma: &'a mut Rma,
    fault: Option<(LinkId, Fault)>,
    arrivals: &'a mut u64,
}

impl Sink for Receiver<'_> {
    #[inline]
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) {
        *self.arrivals += 1;
        if self.fault.is_none() {
            let outcome = dispatch(self.mtl, self.rma, link, frame);
            self.fault = outcome.err().map(|fault| (link, fault));
        }
    }

    fn destination(&mut self, link: LinkId, header: &Header) -> Option<Buffer> {
        self.mtl.destination(link, header)
    }

    fn on_placed(&mut self, link: LinkId, header: &Header, len: usize) {
        *self.arrivals += 1;
        self.mtl.on_placed(link, header, len);
    }
}

impl Core {
    /// Takes at most one frame from each link, sends what can go, and says if anything moved.
    #[inline]
    pub(crate) fn poll(&mut self) -> bool {
        let Self { transports, mtl, rma, .. } = self;
        let mut fault = None;
        let received = transports.poll(
            #[inline(always)]
            |link, frame| {
                if let Err(what) = dispatch(mtl, rma, link, frame) {
                    fault = Some((link, what));
                }
            },
        );
        if let Some((link, fault)) = fault {
            self.on_fault(link, fault);
        }
        match self.transports.network.is_open() {
            true => received | self.poll_network(),
            false => received | self.mtl.flush(&mut self.transports) | self.flush_one_sided(),
        }
    }

    /// Polls until nothing moves, but not for ever, and says if anything did.
    pub(crate) fn drain(&mut self) -> bool {
        (0..BATCH).take_while(|_| self.poll()).count() != 0
    }

    /// The one-sided protocol, and the transports that it sends on.
    pub(crate) fn rma_with_paths(&mut self) -> (&mut Rma, Paths<'_>) {
        let endpoint = self.rdma_endpoint.as_mut().map(|endpoint| &mut endpoint.transports as _);
        (&mut self.rma, Paths { main: &mut self.transports, channel: endpoint })
    }

    /// Sends what the one-sided protocol has waiting, and says whether anything moved.
    #[inline(always)]
    pub(crate) fn flush_one_sided(&mut self) -> bool {
        !self.rma.is_flushed() && {
            let (rma, mut paths) = self.rma_with_paths();
            rma.flush(&mut paths)
        }
    }

    /// Asks the service threads of our targets on this host to answer for them.
    pub(crate) fn wake_targets(&mut self) {
        self.rma.active_links().iter().for_each(|&link| self.transports.wake_service_thread(link));
    }

    fn receiver(&mut self) -> (Receiver<'_>, &mut Transports) {
        let Self { mtl, rma, arrivals, transports, .. } = self;
        (Receiver { mtl, rma, fault: None, arrivals }, transports)
    }

    /// Polls every transport in full, and counts the frames from shared memory as arrivals too.
    pub(crate) fn poll_and_count(&mut self) -> bool {
        let (mut receiver, transports) = self.receiver();
        let received = transports.poll(|link, frame| receiver.frame(link, frame));
        if let Some((link, fault)) = receiver.fault {
            self.on_fault(link, fault);
        }
        self.transports.network.request_full_poll();
        received | self.poll_network()
    }

    /// Takes what the network has brought, sends the answers, and says if anything moved.
    #[inline(never)]
    pub(super) fn poll_network(&mut self) -> bool {
        let (mut receiver, transports) = self.receiver();
        let moved = transports.poll_network(&mut receiver);
        if let Some((link, fault)) = receiver.fault {
            self.on_fault(link, fault);
        }
        self.wait_policy.network_polls += u64::from(moved.is_some());
        while let Some((link, event)) = self.transports.network.next_event() {
            self.on_event(link, event);
        }
        let moved = moved.is_some_and(|moved| {
            moved | (self.rdma_endpoint.is_some() && self.poll_rdma_endpoint())
        });
        let moved = moved | self.mtl.flush(&mut self.transports) | self.flush_one_sided();
        self.transports.network.flush();
        moved
    }

    #[inline(never)]
    fn poll_rdma_endpoint(&mut self) -> bool {
        let moved = self.rdma_endpoint.as_mut().is_some_and(|endpoint| endpoint.poll());
        while let Some(endpoint) = &mut self.rdma_endpoint
            && let Some((link, event)) = endpoint.next_event()
        {
            let peer = endpoint.transports.network.peer(link);
            match (event, peer) {
                (LinkEvent::Unreachable, Some((peer, _))) => self.on_endpoint_unreachable(peer),
                (LinkEvent::Unreachable | LinkEvent::FailedOver(_), _) => {}
                (event, peer) => {
                    let main = peer.and_then(|(peer, _)| self.transports.network.link(peer));
                    self.on_event(main.unwrap_or(LinkId::NONE), event);
                }
            }
        }
        moved
    }

    #[inline(never)]
    fn on_event(&mut self, link: LinkId, event: LinkEvent) {
        if self.mtl.link_error(link).is_some() {
            return;
        }
        self.mtl.add_link(link, self.transports.network.capabilities(link));
        let outcome = match event {
            LinkEvent::Transferred(token) if Rma::owns_token(token) => {
                return self.rma.on_transferred(token);
            }
            LinkEvent::Unreachable => return self.on_unreachable(link),
            LinkEvent::FailedOver(why) => return self.on_failed_over(link, why),
            LinkEvent::TransferAborted(token) if Rma::owns_token(token) => {
                return self.rma.on_transfer_aborted(token);
            }
            LinkEvent::Fetched(token, Some(old)) => return self.rma.on_fetched(token, old),
            LinkEvent::Fetched(_, None) => {
                let peer = self.describe_peer(link);
                self.fail(format_args!(
                    "lost its link to {peer} during an atomic operation, and cannot tell whether \
                     it was done; to survive that, leave atomics out of btl_openib_flags"
                ))
            }
            LinkEvent::Failed(_) if self.has_left(link) && !self.mtl.has_sends(link) => return,
            LinkEvent::Failed(why) => return self.lose_link(link, why),
            _ => self.mtl.on_link_event(&mut self.transports, link, &event),
        };
        if let Err(fault) = outcome {
            self.on_fault(link, fault);
        }
    }

    #[cold]
    pub(super) fn on_fault(&mut self, link: LinkId, Fault(what): Fault) -> ! {
        let peer = self.describe_peer(link);
        self.fail(format_args!("cannot go on: it received {what} from {peer}"))
    }
}
