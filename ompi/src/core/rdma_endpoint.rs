//! The second verbs endpoint that `hw_rdma_channel` opens. It has its own address and connections,
//! and carries only RDMA, which thus never waits behind a message.

use opal::btl::{Frame, LinkEvent, LinkId, Sink, Transports};

use super::Core;
use crate::mtl::{Fault, Reconnects};

pub(crate) struct RdmaEndpoint {
    pub transports: Transports,
    reconnects: Reconnects,
}

/// Nobody sends frames here.
struct NoFrames;

impl Sink for NoFrames {
    fn frame(&mut self, _: LinkId, _: Frame<'_>) {}
}

impl Core {
    /// Makes `transports` the second endpoint, if there are any.
    pub(crate) fn open_rdma_endpoint(&mut self, transports: Option<Transports>) {
        let endpoint = |transports| RdmaEndpoint { transports, reconnects: Reconnects::default() };
        self.rdma_endpoint = transports.map(endpoint).map(Box::new);
    }
}

impl RdmaEndpoint {
    /// Polls the endpoint, and says whether anything moved.
    pub fn poll(&mut self) -> bool {
        self.transports.poll_network(&mut NoFrames).unwrap_or(false)
    }

    /// The next event of a link. Those of reconnections are handled here, and are not returned.
    pub fn next_event(&mut self) -> Option<(LinkId, LinkEvent)> {
        loop {
            let (link, event) = self.transports.network.next_event()?;
            if !matches!(event, LinkEvent::Connected { .. } | LinkEvent::Signal(_)) {
                return Some((link, event));
            }
            let outcome = self.reconnects.on_link_event(&mut self.transports, link, &event);
            if let Err(Fault(what)) = outcome {
                return Some((link, LinkEvent::Failed(format!("it sent {what}"))));
            }
        }
    }
}
