//! A link that is lost for good: every request that depends on it ends in an error.

use opal::btl::{Btl, LinkId};

use super::Mtl;
use super::endpoint::{Endpoint, Sink};
use crate::Error;
use crate::request::{Request, RequestId, Stage};

#[allow(dead_code)]
impl Mtl {
    /// Fails every request that depends on `link`, and every later send on it, with `error`.
    /// Messages that have arrived whole can still be received.
    ///
    /// From now on the caller must pass on no frame or event of that link, and its transport must
    /// not touch the buffers of those requests.
    #[cold]
    pub fn on_link_lost(&mut self, btl: &mut impl Btl, link: LinkId, error: &Error) {
        let endpoint = self.work_for(link);
        if endpoint.lost.is_some() {
            return;
        }
        let fresh = Endpoint {
            lost: Some(error.clone()),
            listed: true,
            recalled: std::mem::take(&mut endpoint.recalled),
            machines: endpoint.machines.take(),
            blocked: endpoint.blocked,
            network: endpoint.network,
            ..Endpoint::default()
        };
        let old = std::mem::replace(endpoint, fresh);
        self.flow.throttled -= usize::from(old.throttled);
        self.flow.throttled += usize::from(old.network.is_none());

        let sends = self.requests.iter().filter(|(_, request)| {
            let is_sending = matches!(
                request.stage,
                Stage::Queued | Stage::Announced | Stage::Streaming | Stage::Lent
            );
            is_sending && request.link == link
        });
        let streams = old.inbound.iter().chain(&old.pulls).map(|inbound| inbound.sink);
        let receives = streams.chain(old.partial.map(|it| it.sink)).filter_map(|sink| match sink {
            Sink::Receive(id) => Some(id),
            Sink::Unexpected(_) => None,
        });
        for id in Vec::from_iter(sends.map(|(id, _)| id).chain(receives)) {
            self.recall(link, id);
            self.requests.fail(id, error.clone());
        }

        // All are marked before any budget is freed, since that would fetch the withheld ones.
        let messages = self.messages.iter_mut().filter(|(_, message)| message.link == link);
        for charged in Vec::from_iter(messages.filter_map(|(_, message)| message.mark_lost())) {
            self.discharge(link, charged);
        }
        self.forget_question(link);
        self.flush(btl);
    }

    /// Why `link` was lost, if it was.
    #[inline]
    pub fn link_error(&self, link: LinkId) -> Option<&Error> {
        self.endpoints.get(link.0 as usize)?.lost.as_ref()
    }

    /// Fails, with `error`, each receive that no message has matched and that `picks` accepts.
    pub fn fail_receives(&mut self, error: &Error, mut picks: impl FnMut(&Request) -> bool) {
        let posted = self.requests.iter().filter(|(_, it)| it.stage == Stage::Posted && picks(it));
        for (id, pattern) in Vec::from_iter(posted.map(|(id, request)| (id, request.envelope))) {
            self.posted.remove(pattern, id.0);
            self.requests.fail(id, error.clone());
        }
    }

    /// Fails a pending request with the error of its lost link.
    #[cold]
    pub(super) fn fail_on(&mut self, link: LinkId, id: RequestId) {
        let error = self.link_error(link).expect("the link is lost").clone();
        self.requests.fail(id, error);
    }
}
