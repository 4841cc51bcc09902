//! The protocol in a restored process, which has the same peers behind the same links, over new
//! transports. Nothing was in flight when it was saved.

use opal::btl::LinkId;

use super::Mtl;

impl Mtl {
    /// Forgets what it knew of the old transports. Gives the links on which it may have to send
    /// before any frame has come, each of which must be added again.
    pub fn change_transports(&mut self, pull_first: bool) -> Vec<LinkId> {
        self.tuning.pull_first = pull_first;
        self.registrations.clear();
        self.forget_questions();
        let mut links = Vec::from_iter(self.messages.iter_mut().map(|(_, it)| it.forget_keys()));
        for (link, endpoint) in (0..).map(LinkId).zip(&mut self.endpoints) {
            endpoint.network = None;
            endpoint.machines.iter_mut().for_each(|machines| machines.forget_connections());
            links.extend((endpoint.used || endpoint.machines.is_some()).then_some(link));
        }
        links.sort_unstable_by_key(|link| link.0);
        links.dedup();
        links
    }
}
