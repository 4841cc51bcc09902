//! The ranks that a program is asking for messages, when it is not simply blocked in one call.

use std::collections::BTreeSet;

use orte::proto::name::Name;

use super::watch;
use crate::core::{Awaited, Core};
use crate::diagnosis;
use crate::mtl::Mtl;
use crate::request::{Envelope, Stage};

/// The most patterns of probes that are remembered. More count as a wildcard.
const MOST_PATTERNS: usize = 16;

/// What the program has polled for without a request, since this was last cleared.
#[derive(Default)]
pub(crate) struct Polls {
    patterns: Vec<Envelope>,
    /// Whether the program has polled for something that any rank may bring about.
    pub(super) for_anybody: bool,
}

impl Polls {
    /// Notes a probe that found nothing.
    #[inline]
    pub fn probed(&mut self, pattern: Envelope) {
        if !self.for_anybody && !self.patterns.contains(&pattern) {
            self.patterns.push(pattern);
            self.for_anybody = self.patterns.len() > MOST_PATTERNS;
        }
    }

    pub(super) fn clear(&mut self) {
        self.patterns.clear();
        self.for_anybody = false;
    }
}

/// The ranks behind the program's pending requests, sleeping calls and recent probes.
#[derive(Default)]
pub(super) struct Partners {
    /// The ranks that the program has named.
    pub named: BTreeSet<Name>,
    /// Whether the program also waits for something that any rank may bring about.
    pub anybody: bool,
}

pub(super) fn current_partners(core: &mut Core) -> Partners {
    let mut partners = Partners { anybody: watch(core).polls.for_anybody, ..Partners::default() };
    let (mut patterns, mut links) = (watch(core).polls.patterns.clone(), Vec::new());
    for (_, request) in core.mtl.requests().iter() {
        match request.stage {
            Stage::Posted => patterns.push(request.envelope),
            Stage::Announced => links.push(request.link),
            _ => {}
        }
    }
    for awaited in core.sleepers.awaited() {
        match awaited {
            Awaited::Probe(_, pattern) => patterns.push(pattern),
            Awaited::Collective(comm) => {
                partners.named.extend(core.comm(comm).iter().flat_map(|it| it.group().names()));
            }
            Awaited::Request(_) | Awaited::AnyRequest | Awaited::BufferedSends => {}
            _ => partners.anybody = true,
        }
    }
    patterns.dedup_by_key(|pattern| (pattern.context, pattern.source));
    for pattern in patterns {
        match (pattern.source != Envelope::ANY).then(|| diagnosis::senders(core, pattern)).flatten()
        {
            Some(names) => partners.named.extend(names),
            None => partners.anybody = true,
        }
    }
    partners.named.extend(links.into_iter().map(|link| core.peer_of(link)));
    partners
}
