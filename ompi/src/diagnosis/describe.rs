//! Describes waits, messages and communicators to the user. Ranks are those of the whole job.

use opal::btl::LinkId;
use orte::proto::name::Name;
use orte::proto::note::Wait;

use crate::core::{Awaited, Core};
use crate::mtl::{Checking, Mtl, Unmatched};
use crate::request::{Action, Envelope, RequestId, Stage};

/// How many unmatched messages a rank names, and how many it compares with how many receives.
const MOST_NAMED: usize = 3;
const MOST_MESSAGES: usize = 4096;
const MOST_RECEIVES: usize = 64;

/// Describes a message's tag and communicator. The text follows the name of the peer.
pub(super) fn tag_and_comm(core: &Core, envelope: Envelope) -> String {
    let title = core.describe_comm(core.comm_with(envelope.context));
    match envelope.tag {
        Envelope::ANY => format!(", any tag, on {title}"),
        tag => format!(", tag {tag}, on {title}"),
    }
}

/// Describes a message with `peer` at its other end. The text follows the name of the call.
fn exchange(core: &Core, way: String, peer: Option<Name>, envelope: Envelope) -> Wait {
    let mut after = tag_and_comm(core, envelope);
    let comm = core.comm_with(envelope.context).and_then(|id| core.comm(id).ok());
    let there = peer.zip(comm).and_then(|(peer, comm)| {
        comm.remote_group().unwrap_or(comm.group()).rank_of(peer).filter(|&it| it != peer.rank)
    });
    after.extend(there.map(|rank| format!(", where that is rank {rank}")));
    let (before, peer) = match peer {
        Some(peer) if peer.job == core.job().name().job => (way, Some(peer.rank)),
        Some(peer) => (format!("{way} {}", core.describe_rank(peer)), None),
        None if envelope.source == Envelope::ANY => (format!("{way} any rank"), None),
        None => (format!("{way} its rank {}", envelope.source), None),
    };
    Wait { call: String::new(), before, peer, after }
}

fn receive(core: &Core, noun: &str, pattern: Envelope) -> Wait {
    let comm = core.comm_with(pattern.context).and_then(|id| core.comm(id).ok());
    let peer = comm.filter(|_| pattern.source != Envelope::ANY).map(|it| it.peer(pattern.source));
    exchange(core, format!("{noun} from"), peer, pattern)
}

/// Describes a request. With a `lead`, the text starts with that and the kind of request.
pub(super) fn request(core: &mut Core, id: RequestId, lead: Option<&str>) -> Wait {
    let request = &core.mtl.requests()[id];
    let (envelope, link, len) = (request.envelope, request.link, request.buffer.len());
    let noun = |kind: &str| lead.map_or(String::new(), |lead| format!("{lead} {kind}"));
    match request.action {
        Action::Receive if !envelope.context.is_collective() => {
            receive(core, &noun("a receive"), envelope)
        }
        Action::Send if !envelope.context.is_collective() => {
            let peer = core.peer_of(link);
            exchange(core, format!("{} of {len} bytes to", noun("a send")), Some(peer), envelope)
        }
        _ => {
            plain(format!("{} on {}", noun("an operation"), core.describe_comm(Some(request.comm))))
        }
    }
}

pub(super) fn waits(core: &mut Core) -> Vec<Wait> {
    let sleepers = Vec::from_iter(core.sleepers.all.iter().map(|(_, it)| (it.call, it.awaited)));
    let describe = |(call, awaited): (&&str, Awaited)| {
        let wait = match awaited {
            Awaited::Request(id) => {
                request(core, id, call.starts_with("MPI_Wait").then_some(" for"))
            }
            Awaited::AnyRequest | Awaited::BufferedSends => {
                let mut ids = core.mtl.requests().iter().map(|(id, _)| id);
                let first = ids.find(|&id| core.is_pending(id));
                drop(ids);
                let lead = Some(" for requests such as");
                first.map_or_else(|| plain(String::new()), |id| request(core, id, lead))
            }
            Awaited::Probe(_, pattern) => receive(core, "", pattern),
            Awaited::Collective(comm) => plain(format!(" on {}", core.describe_comm(Some(comm)))),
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

pub(super) fn message(core: &mut Core, link: LinkId, envelope: Envelope, len: usize) -> String {
    let sender = core.peer_of(link);
    let (sender, place) = (core.describe_rank(sender), tag_and_comm(core, envelope));
    format!("message of {len} bytes from {sender}{place}")
}

/// Says why a send waits, and lists unmatched messages, starting with near misses of a receive.
pub(super) fn hints(core: &mut Core) -> Vec<String> {
    let awaited = || core.sleepers.all.iter().map(|(_, sleeper)| sleeper.awaited);
    let probes =
        awaited().filter_map(|it| if let Awaited::Probe(_, it) = it { Some(it) } else { None });
    let posted = core.mtl.requests().iter().filter(|(_, request)| request.stage == Stage::Posted);
    let patterns = probes.chain(posted.map(|(_, request)| request.envelope));
    let patterns = patterns.filter(|pattern| !pattern.context.is_collective());
    let patterns = Vec::from_iter(patterns.take(MOST_RECEIVES));
    let near = |it: Unmatched| (patterns.iter().find_map(|p| only_difference(p, &it.envelope)), it);
    let mut messages = Vec::from_iter(core.mtl.unmatched().take(MOST_MESSAGES).map(near));
    messages.sort_by_key(|(difference, _)| difference.is_none());
    let sends = awaited().filter_map(|awaited| match awaited {
        Awaited::Request(id) => core.mtl.why_unbuffered(id),
        _ => None,
    });
    let sends = Vec::from_iter(sends.map(String::from));

    messages.truncate(MOST_NAMED);
    let more = core.mtl.unmatched().map(|it| it.count).sum::<usize>() - messages.len();
    let mut hints = Vec::new();
    for (difference, Unmatched { link, envelope, len, .. }) in messages {
        let fit = difference.map(|part| format!("; only its {part} differs from a receive's"));
        let message = message(core, link, envelope, len);
        hints.push(format!("holds an unmatched {message}{}", fit.unwrap_or_default()));
    }
    hints.extend((more != 0).then(|| format!("holds {more} more unmatched messages")));
    [sends, hints].concat()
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
