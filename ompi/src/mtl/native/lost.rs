//! A link that is lost for good: every request that depends on it ends in an error.

use opal::btl::LinkId;

use super::Native;
use super::endpoint::{Endpoint, Sink};
use crate::Error;
use crate::mtl::Mtl;
use crate::request::RequestId;

impl Native {
    /// Fails what depends on `link`, and leaves its registrations for the next flush to end.
    #[cold]
    pub(super) fn fail_link(&mut self, link: LinkId, error: &Error) {
        let endpoint = self.schedule_flush(link);
        if endpoint.lost.is_some() {
            return;
        }
        let fresh = Endpoint {
            lost: Some(error.clone()),
            listed: true,
            to_deregister: std::mem::take(&mut endpoint.to_deregister),
            flow: endpoint.flow.take(),
            blocked: endpoint.blocked,
            network: endpoint.network,
            ..Endpoint::default()
        };
        let old = std::mem::replace(endpoint, fresh);
        self.flow.throttled -= usize::from(old.throttled);
        self.flow.throttled += usize::from(old.network.is_none());

        let sends = self.requests.iter().filter(|(_, it)| it.link == link && it.stage.is_sending());
        let streams = old.inbound.iter().chain(&old.pulls).map(|inbound| inbound.sink);
        let receives = streams.chain(old.partial.map(|it| it.sink)).filter_map(|sink| match sink {
            Sink::Receive(id) => Some(id),
            Sink::Unexpected(_) => None,
        });
        for id in Vec::from_iter(sends.map(|(id, _)| id).chain(receives)) {
            self.release_registration(link, id);
            self.requests.fail(id, error.clone());
        }

        // All messages are marked before any budget is freed, since that would fetch the deferred
        // ones.
        let messages = self.messages.iter_mut().filter(|(_, message)| message.link == link);
        for charged in Vec::from_iter(messages.filter_map(|(_, message)| message.mark_lost())) {
            self.discharge(link, charged);
        }
        self.forget_question(link);
    }

    /// Fails a pending request with the error of its lost link.
    #[cold]
    pub(super) fn fail_on(&mut self, link: LinkId, id: RequestId) {
        let error = self.link_error(link).expect("the link is lost").clone();
        self.requests.fail(id, error);
    }
}
