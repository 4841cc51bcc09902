//! Waits, messages and communicators, as the user knows them. Ranks are those of the job.

use opal::btl::LinkId;
use orte::proto::name::Name;
use orte::proto::note::Wait;

use crate::engine::{Awaited, CommId, Context, RequestId, State};
use crate::mtl::Unmatched;
use crate::request::{Action, Envelope, Stage};

/// How many unmatched messages a rank names, and how many it compares with how many receives.
const MOST_NAMED: usize = 3;
const MOST_MESSAGES: usize = 4096;
const MOST_RECEIVES: usize = 64;

impl State {
    /// The communicator whose messages or collectives have this context.
    pub(super) fn comm_with(&self, context: Context) -> Option<CommId> {
        let fits = |comm: &crate::engine::Comm| comm.context().collective() == context.collective();
        self.comms.iter().find(|(_, comm)| fits(comm)).map(|(id, _)| CommId(id as u32))
    }

    /// A communicator in words. One that is hidden goes by its owner's.
    pub(super) fn title(&self, id: Option<CommId>) -> String {
        let id = id.map(|id| self.owner_of(id));
        match (id, id.and_then(|id| self.comm(id).ok())) {
            (_, None) => "a communicator that it has freed, or not yet made".into(),
            (_, Some(comm)) if !comm.name.is_empty() => format!("\"{}\"", comm.name),
            (Some(CommId::WORLD), _) => "MPI_COMM_WORLD".into(),
            (Some(CommId::SELF), _) => "MPI_COMM_SELF".into(),
            (_, Some(comm)) if comm.is_inter() => {
                format!("an intercommunicator from {}", comm.origin)
            }
            (_, Some(comm)) => format!("a communicator of {} from {}", comm.size(), comm.origin),
        }
    }

    pub(crate) fn rank_words(&self, name: Name) -> String {
        let whose = if name.job == self.job().name().job { "" } else { " of another job" };
        format!("rank {}{whose}", name.rank)
    }

    /// Where a message is on its way to or from, after the peer.
    pub(super) fn envelope_words(&self, envelope: Envelope) -> String {
        let title = self.title(self.comm_with(envelope.context));
        match envelope.tag {
            Envelope::ANY => format!(", any tag, on {title}"),
            tag => format!(", tag {tag}, on {title}"),
        }
    }

    /// What follows a call's name, for a message with `peer` at its other end.
    fn exchange(&self, way: String, peer: Option<Name>, envelope: Envelope) -> Wait {
        let mut after = self.envelope_words(envelope);
        let comm = self.comm_with(envelope.context).and_then(|id| self.comm(id).ok());
        let there = peer.zip(comm).and_then(|(peer, comm)| {
            comm.remote_group().unwrap_or(comm.group()).rank_of(peer).filter(|&it| it != peer.rank)
        });
        after.extend(there.map(|rank| format!(", where that is rank {rank}")));
        let (before, peer) = match peer {
            Some(peer) if peer.job == self.job().name().job => (way, Some(peer.rank)),
            Some(peer) => (format!("{way} {}", self.rank_words(peer)), None),
            None if envelope.source == Envelope::ANY => (format!("{way} any rank"), None),
            None => (format!("{way} its rank {}", envelope.source), None),
        };
        Wait { call: String::new(), before, peer, after }
    }

    fn receive_words(&self, noun: &str, pattern: Envelope) -> Wait {
        let comm = self.comm_with(pattern.context).and_then(|id| self.comm(id).ok());
        let peer =
            comm.filter(|_| pattern.source != Envelope::ANY).map(|it| it.peer(pattern.source));
        self.exchange(format!("{noun} from"), peer, pattern)
    }

    /// A request in words. With a `lead`, they start with that and the kind of request.
    pub(super) fn request_words(&mut self, id: RequestId, lead: Option<&str>) -> Wait {
        let request = &self.mtl.requests[id];
        let (envelope, link, len) = (request.envelope, request.link, request.buffer.len());
        let noun = |kind: &str| lead.map_or(String::new(), |lead| format!("{lead} {kind}"));
        match request.action {
            Action::Receive if !envelope.context.is_collective() => {
                self.receive_words(&noun("a receive"), envelope)
            }
            Action::Send if !envelope.context.is_collective() => {
                let peer = self.name_behind(link);
                self.exchange(format!("{} of {len} bytes to", noun("a send")), Some(peer), envelope)
            }
            _ => plain(format!("{} on {}", noun("an operation"), self.title(Some(request.comm)))),
        }
    }

    pub(super) fn waits(&mut self) -> Vec<Wait> {
        let sleepers =
            Vec::from_iter(self.sleepers.all.iter().map(|(_, it)| (it.call, it.awaited)));
        let describe = |(call, awaited): (&&str, Awaited)| {
            let wait = match awaited {
                Awaited::Request(id) => {
                    self.request_words(id, call.starts_with("MPI_Wait").then_some(" for"))
                }
                Awaited::AnyRequest | Awaited::BufferedSends => {
                    let mut ids = self.mtl.requests.iter().map(|(id, _)| id);
                    let first = ids.find(|&id| self.is_pending(id));
                    drop(ids);
                    let lead = Some(" for requests such as");
                    first.map_or_else(|| plain(String::new()), |id| self.request_words(id, lead))
                }
                Awaited::Probe(pattern) => self.receive_words("", pattern),
                Awaited::Collective(comm) => plain(format!(" on {}", self.title(Some(comm)))),
                Awaited::Memory => plain(", until another rank changes its memory".into()),
                Awaited::Connections => plain(", until its connections are made".into()),
                Awaited::Targets => plain(", until the targets answer".into()),
                Awaited::Outside | Awaited::Flush => plain(String::new()),
            };
            Wait { call: (*call).into(), ..wait }
        };
        let mut waits = Vec::from_iter(sleepers.into_iter().map(describe));
        waits.sort();
        waits
    }

    pub(super) fn message_words(&mut self, link: LinkId, envelope: Envelope, len: usize) -> String {
        let sender = self.name_behind(link);
        format!(
            "message of {len} bytes from {}{}",
            self.rank_words(sender),
            self.envelope_words(envelope)
        )
    }

    /// Why a send waits, and the unmatched messages, those that nearly fit a receive first.
    pub(super) fn hints(&mut self) -> Vec<String> {
        let awaited = || self.sleepers.all.iter().map(|(_, sleeper)| sleeper.awaited);
        let probes =
            awaited().filter_map(|it| if let Awaited::Probe(it) = it { Some(it) } else { None });
        let posted = self.mtl.requests.iter().filter(|(_, request)| request.stage == Stage::Posted);
        let patterns = probes.chain(posted.map(|(_, request)| request.envelope));
        let patterns = patterns.filter(|pattern| !pattern.context.is_collective());
        let patterns = Vec::from_iter(patterns.take(MOST_RECEIVES));
        let near =
            |it: Unmatched| (patterns.iter().find_map(|p| only_difference(p, &it.envelope)), it);
        let mut messages = Vec::from_iter(self.mtl.unmatched().take(MOST_MESSAGES).map(near));
        messages.sort_by_key(|(difference, _)| difference.is_none());
        let sends = awaited().filter_map(|awaited| match awaited {
            Awaited::Request(id) => self.mtl.why_unbuffered(id),
            _ => None,
        });
        let sends = Vec::from_iter(sends.map(String::from));

        messages.truncate(MOST_NAMED);
        let more = self.mtl.unmatched().map(|it| it.count).sum::<usize>() - messages.len();
        let mut hints = Vec::new();
        for (difference, Unmatched { link, envelope, len, .. }) in messages {
            let fit = difference.map(|part| format!("; only its {part} differs from a receive's"));
            let message = self.message_words(link, envelope, len);
            hints.push(format!("holds an unmatched {message}{}", fit.unwrap_or_default()));
        }
        hints.extend((more != 0).then(|| format!("holds {more} more unmatched messages")));
        [sends, hints].concat()
    }
}

fn plain(before: String) -> Wait {
    Wait { call: String::new(), before, peer: None, after: String::new() }
}

/// The one part of a message's envelope that keeps `pattern` from taking it.
fn only_difference(pattern: &Envelope, message: &Envelope) -> Option<&'static str> {
    let variants = [
        ("tag", Envelope { tag: pattern.tag, ..*message }),
        ("source", Envelope { source: pattern.source, ..*message }),
        ("communicator", Envelope { context: pattern.context, ..*message }),
    ];
    variants.into_iter().find(|(_, variant)| pattern.accepts(variant)).map(|(part, _)| part)
}
