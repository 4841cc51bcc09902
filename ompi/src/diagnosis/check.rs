//! `--check`: before each collective its members tell each other their terms, and at the end a rank
//! looks for what it has left. The first finding ends the job. Messages are checked in `mtl`.

use opal::buffer::Buffer;
use opal::datatype::Primitive;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::engine::{
    Awaited, CommId, Deferred, Inside, Reduction, RequestId, Root, State, Status, Task,
};
use crate::group::Group;
use crate::mtl::{Mismatch, Unmatched, primitive_name};
use crate::request::{Action, Stage};

/// The room for what one member tells another.
const SLOT: usize = 160;

const COLLECTIVES: &str = "barrier bcast gather gatherv scatter scatterv allgather allgatherv \
    alltoall alltoallv alltoallw reduce allreduce reduce_scatter reduce_scatter_block scan exscan";

pub(super) fn is_collective(call: &str) -> bool {
    let call = call.to_lowercase();
    let Some(call) = call.strip_prefix("mpi_") else { return false };
    let call = call.trim_end_matches("_c").trim_end_matches("_init");
    let call = call.trim_start_matches('i').trim_start_matches("neighbor_");
    COLLECTIVES.split(' ').any(|known| known == call)
}

/// What a member gives to each peer in a collective, or takes from each.
#[derive(Clone, Copy, Default)]
pub(crate) enum Share<'a> {
    #[default]
    Nothing,
    Whole(&'a Buffer),
    /// An equal part for each peer.
    Part(&'a Buffer),
    Blocks(&'a [Buffer]),
    Bytes(usize),
    EachBytes(&'a [usize]),
}

impl<'a> Share<'a> {
    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::Nothing }
    }

    pub fn whole(buffer: &'a Option<Buffer>) -> Self {
        buffer.as_ref().map_or(Self::Nothing, Self::Whole)
    }

    fn of(self, peer: usize, peers: usize) -> Option<Amount> {
        let amount = |buffer: &Buffer, parts: usize| {
            let primitive = buffer.datatype().and_then(|datatype| datatype.primitive());
            let primitive = primitive.filter(|it| *it != Primitive::Byte && it.pair().is_none());
            Amount { bytes: buffer.len() / parts, kind: primitive.map(primitive_name) }
        };
        match self {
            Self::Nothing => None,
            Self::Whole(buffer) => Some(amount(buffer, 1)),
            Self::Part(buffer) => Some(amount(buffer, peers)),
            Self::Blocks(blocks) => blocks.get(peer).map(|block| amount(block, 1)),
            Self::Bytes(bytes) => Some(Amount { bytes, kind: None }),
            Self::EachBytes(lens) => lens.get(peer).map(|&bytes| Amount { bytes, kind: None }),
        }
    }
}

/// A member's arguments to a collective.
#[derive(Default)]
pub(crate) struct Terms<'a> {
    pub root: Option<Root>,
    pub reduction: Option<&'a Reduction<'a>>,
    pub gives: Share<'a>,
    pub takes: Share<'a>,
}

impl<'a> Terms<'a> {
    pub fn among_all(gives: Share<'a>, takes: Share<'a>) -> Self {
        Self { gives, takes, ..Self::default() }
    }

    /// Of a reduction in which every member has a vector as long as this.
    pub fn of_vector(vector: &'a Buffer) -> Self {
        Self::among_all(Share::Whole(vector), Share::Whole(vector))
    }

    pub fn with(self, reduction: &'a Reduction<'a>) -> Self {
        Self { reduction: Some(reduction), ..self }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Amount {
    bytes: usize,
    /// The one type that it is made of.
    kind: Option<String>,
}

impl Amount {
    fn suits(&self, other: &Self) -> bool {
        let kinds = self.kind.as_ref().zip(other.kind.as_ref()).filter(|_| self.bytes != 0);
        self.bytes == other.bytes && kinds.is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.bytes)?;
        self.kind.iter().try_for_each(|kind| write!(f, " of {kind}"))
    }
}

/// What all members must say alike.
#[derive(Clone, Serialize, Deserialize)]
struct Claim {
    call: String,
    root: Option<RootArgument>,
    operation: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum RootArgument {
    Rank(u32),
    Here,
    Null,
}

impl std::fmt::Display for RootArgument {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "root {rank}"),
            Self::Here => f.write_str("root MPI_ROOT"),
            Self::Null => f.write_str("root MPI_PROC_NULL"),
        }
    }
}

/// Compares what the peers have said with this member's terms, once all of it has come.
struct Verdict {
    exchange: RequestId,
    _outgoing: Vec<u8>,
    incoming: Vec<u8>,
    claim: Claim,
    takes: Vec<Option<Amount>>,
    rank: u32,
    peers: Group,
    is_inter: bool,
    title: String,
}

impl Verdict {
    /// The subject of a disagreement with a peer, and what this member and that one say of it.
    fn dispute(&self, peer: u32, slot: &[u8]) -> Option<(&'static str, String, String)> {
        let (theirs, gives): (Claim, Option<Amount>) = postcard::from_bytes(slot).ok()?;
        let ours = &self.claim;
        if ours.call != theirs.call {
            return Some((
                "the call",
                format!("calls {}", ours.call),
                format!("calls {}", theirs.call),
            ));
        }
        let both = |subject, own: &dyn std::fmt::Display, other: &dyn std::fmt::Display| {
            Some((subject, format!("calls {} with {own}", ours.call), format!("with {other}")))
        };
        if let (Some(own), Some(other)) = (ours.root, theirs.root) {
            let suit = match (own, other) {
                _ if !self.is_inter => own == other,
                (RootArgument::Rank(root), other) => names_rightly(root, peer, other),
                (own, RootArgument::Rank(root)) => names_rightly(root, self.rank, own),
                _ => false,
            };
            if !suit {
                return both("the root", &own, &other);
            }
        }
        if let (Some(own), Some(other)) = (&ours.operation, &theirs.operation)
            && own != other
        {
            return both("the operation", own, other);
        }
        let (takes, gives) =
            self.takes[peer as usize].as_ref().zip(gives).filter(|(a, b)| !a.suits(b))?;
        let subject =
            if takes.bytes == gives.bytes { "the datatype" } else { "the amount of data" };
        Some((subject, format!("calls {} for {takes}", ours.call), format!("gives {gives}")))
    }
}

/// Whether a member of the group that has the root says of itself what the other group does.
fn names_rightly(root: u32, rank: u32, argument: RootArgument) -> bool {
    argument == if root == rank { RootArgument::Here } else { RootArgument::Null }
}

impl Task for Verdict {
    fn advance(&mut self, inside: &mut Inside<'_>) -> Option<Result<Status>> {
        if inside.is_pending(self.exchange) {
            return None;
        }
        inside.finish(self.exchange);
        for (peer, slot) in (0..).zip(self.incoming.chunks(SLOT)) {
            if let Some((subject, ours, theirs)) = self.dispute(peer, slot) {
                let [me, peer] =
                    [inside.job().name(), self.peers.name(peer)].map(|it| inside.rank_words(it));
                let title = &self.title;
                inside.report(&format!(
                    "ranks disagree on {subject} in a collective on {title}: {me} {ours}, and {peer} {theirs}"
                ));
            }
        }
        inside.observer.iter_mut().for_each(|observer| observer.verdicts -= 1);
        Some(Ok(Status::EMPTY))
    }
}

impl State {
    /// Whether the call is a collective whose terms have yet to be given to [`Inside::agree`].
    #[inline(always)]
    pub(crate) fn must_agree(&self) -> bool {
        self.call.unchecked
    }

    fn report(&self, finding: &str) -> ! {
        self.client.abort(1, &format!("--check: {finding}"))
    }

    /// Ends the job if a receive has taken a message of other types.
    pub(super) fn check_types(&mut self) {
        let Some(Mismatch { link, envelope, sent, received }) = self.mtl.take_mismatch() else {
            return;
        };
        let [sender, me] =
            [self.name_behind(link), self.job().name()].map(|it| self.rank_words(it));
        let place = self.envelope_words(envelope);
        self.report(&format!(
            "the datatypes of a message differ: {sender} sends {sent}{place}, and {me} receives it as {received}"
        ))
    }

    fn check_messages_left(&mut self, is_final: impl Fn(&Unmatched) -> bool) {
        let Some(Unmatched { link, envelope, len, .. }) = self.mtl.unmatched().find(is_final)
        else {
            return;
        };
        let (message, me) = (self.message_words(link, envelope, len), self.job().name().rank);
        self.report(&format!(
            "rank {me} calls MPI_Finalize with an unreceived {message}; receive it first"
        ))
    }

    fn check_requests_left(&mut self) {
        let left = self.mtl.requests.iter().filter(|(_, request)| {
            let is_own = request.action == Action::Task
                || self.mtl.is_checked(&request.envelope, &request.buffer);
            is_own && !request.detached && request.stage != Stage::Inactive
        });
        let left = Vec::from_iter(left.map(|(id, _)| id));
        let Some(&first) = left.first() else { return };
        let words = self.request_words(first, Some(""));
        let peer = words.peer.map_or(String::new(), |rank| format!(" rank {rank}"));
        let count = match left.len() {
            1 => "a pending request,".into(),
            count => format!("{count} pending requests, such as"),
        };
        self.report(&format!(
            "rank {} calls MPI_Finalize with {count}{}{peer}{}; complete it with MPI_Wait, or free it",
            self.job().name().rank,
            words.before,
            words.after
        ))
    }
}

impl Inside<'_> {
    /// Checks a collective's terms against the other members'. Unless it `blocks`, that goes on
    /// beside the collective itself.
    #[cold]
    #[inline(never)]
    pub(crate) fn agree(&mut self, comm: CommId, blocks: bool, terms: Terms<'_>) -> Result<()> {
        let verdict = self.start_verdict(comm, terms)?;
        if blocks { self.wait(verdict).map(drop) } else { self.free_request(verdict) }
    }

    fn start_verdict(&mut self, comm: CommId, terms: Terms<'_>) -> Result<RequestId> {
        self.call.unchecked = false;
        let root = terms.root.map(|root| match root {
            Root::Rank(rank) => RootArgument::Rank(rank),
            Root::Here => RootArgument::Here,
            Root::Null => RootArgument::Null,
        });
        let operation =
            terms.reduction.filter(|_| terms.root != Some(Root::Null)).map(Reduction::name);
        let claim = Claim { call: self.call.name.trim_end_matches("_c").into(), root, operation };
        let record = self.comm(comm)?;
        let (rank, is_inter, count) = (record.rank(), record.is_inter(), record.peers() as usize);
        let peers = record.remote_group().unwrap_or(record.group()).clone();
        let (mut outgoing, mut incoming) = (vec![0; count * SLOT], vec![0; count * SLOT]);
        for (peer, slot) in outgoing.chunks_mut(SLOT).enumerate() {
            postcard::to_slice(&(&claim, terms.gives.of(peer, count)), slot)
                .expect("a slot has room");
        }
        // SAFETY: the task keeps both, and leaves them alone until the exchange is over.
        let [send, recv] = [&mut outgoing, &mut incoming]
            .map(|it| unsafe { Buffer::bytes(it.as_mut_ptr(), it.len()) });
        let exchange = self.alltoall_as(Deferred::Immediate, comm, Some(send), recv)?;
        let takes = (0..count).map(|peer| terms.takes.of(peer, count)).collect();
        let title = self.title(Some(comm));
        self.observer.iter_mut().for_each(|observer| observer.verdicts += 1);
        let verdict = Verdict {
            exchange,
            _outgoing: outgoing,
            incoming,
            claim,
            takes,
            rank,
            peers,
            is_inter,
            title,
        };
        Ok(self.start_task(comm, verdict))
    }

    /// The checks of `MPI_Finalize`.
    pub(super) fn check_leftovers(&mut self) -> Result<()> {
        let is_settled = |state: &mut State| {
            // Only a blocking send cannot be cancelled.
            state.check_messages_left(|message| message.holds_up_its_sender);
            state.observer.as_ref().is_none_or(|observer| observer.verdicts == 0)
        };
        self.wait_until(Awaited::Collective(CommId::WORLD), is_settled);
        self.check_requests_left();
        let verdict = self.start_verdict(CommId::WORLD, Terms::default())?;
        self.wait_until(Awaited::Request(verdict), is_settled);
        self.finish(verdict);
        if self.least(self.dpm.obstacle_to_snapshot().is_none().into())? == 1 {
            self.quiesce()?;
        }
        self.check_types();
        self.check_messages_left(|_| true);
        Ok(())
    }
}
