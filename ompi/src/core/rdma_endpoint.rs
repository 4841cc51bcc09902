//! The second endpoint, `hw_rdma_channel`. It has its own address and connections, and carries
//! only what a device does alone, which then never waits behind a message.

use opal::btl::{Frame, Header, Kind, LinkEvent, LinkId, Sink, Transports};
use opal::buffer::Buffer;

use super::Core;
use crate::mtl::{Fault, Mtl};

pub(crate) struct RdmaEndpoint {
    pub transports: Transports,
    /// It has no messages, and serves to join broken links again.
    recovery: Mtl,
}

/// Nobody sends frames here.
struct Deaf;

impl Sink for Deaf {
    fn frame(&mut self, _: LinkId, _: Frame<'_>) {}

    fn destination(&mut self, _: LinkId, _: &Header) -> Option<Buffer> {
        None
    }

    fn on_placed(&mut self, _: LinkId, _: &Header, _: usize) {}
}

impl Core {
    /// Makes `transports` the second endpoint, if there are any.
    pub(crate) fn open_rdma_endpoint(&mut self, transports: Option<Transports>) {
        let place = (self.job().name().rank, self.job().size());
        let channel =
            |transports| RdmaEndpoint { transports, recovery: Mtl::new(self.mtl.tuning(), place) };
        self.rdma_endpoint = transports.map(channel).map(Box::new);
    }
}

impl RdmaEndpoint {
    /// Polls the endpoint, and says whether anything moved.
    pub fn poll(&mut self) -> bool {
        self.transports.poll_network(&mut Deaf).unwrap_or(false)
    }

    /// The next news that is not about joining a link, which is seen to here.
    pub fn next_event(&mut self) -> Option<(LinkId, LinkEvent)> {
        loop {
            let (link, event) = self.transports.network.next_event()?;
            self.recovery.add_link(link, Some(Kind::Openib));
            let btl = &mut self.transports;
            let outcome = match event {
                LinkEvent::Connected { epoch, leads } => {
                    self.recovery.on_connected(btl, link, epoch, leads)
                }
                LinkEvent::Signal(signal) => self.recovery.on_signal(btl, link, signal),
                other => return Some((link, other)),
            };
            if let Err(Fault(what)) = outcome {
                return Some((link, LinkEvent::Failed(format!("it sent {what}"))));
            }
        }
    }
}
