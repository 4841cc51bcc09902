//! `--check` for collectives: before each one, its members tell each other their arguments. The first
//! disagreement ends the job.

use opal::buffer::Buffer;
use opal::datatype::Primitive;
use serde::{Deserialize, Serialize};

use super::{Deferred, Reduction, Root, movement};
use crate::Result;
use crate::core::{Core, CoreGuard, Task};
use crate::group::Group;
use crate::mtl::primitive_name;
use crate::request::{CommId, RequestId, Status};

/// The room for what one member tells another.
const SLOT: usize = 160;

const COLLECTIVES: &str = "barrier bcast gather gatherv scatter scatterv allgather allgatherv \
    alltoall alltoallv alltoallw reduce allreduce reduce_scatter reduce_scatter_block scan exscan";

/// How many checks of collectives are under way.
#[derive(Default)]
pub(crate) struct PendingChecks(pub usize);

/// Whether the present call is a collective that has yet to be checked.
#[derive(Clone, Copy, Default)]
pub(crate) struct CheckDue(pub bool);

pub(crate) fn is_collective(call: &str) -> bool {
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
    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        if core.is_pending(self.exchange) {
            return None;
        }
        core.upper.get_mut::<PendingChecks>().0 -= 1;
        if let Err(error) = core.take_outcome(self.exchange) {
            return Some(Err(error));
        }
        for (peer, slot) in (0..).zip(self.incoming.chunks(SLOT)) {
            if let Some((subject, ours, theirs)) = self.dispute(peer, slot) {
                let [me, peer] =
                    [core.job().name(), self.peers.name(peer)].map(|it| core.describe_rank(it));
                let title = &self.title;
                report(
                    core,
                    &format!(
                        "ranks disagree on {subject} in a collective on {title}: {me} {ours}, and {peer} {theirs}"
                    ),
                );
            }
        }
        Some(Ok(Status::EMPTY))
    }
}

/// Whether the call is a collective whose terms have yet to be given to [`CoreGuard::agree`].
#[inline(always)]
pub(crate) fn is_due(core: &Core) -> bool {
    core.call.upper.get::<CheckDue>().0
}

pub(crate) fn report(core: &Core, finding: &str) -> ! {
    core.client.abort(1, &format!("--check: {finding}"))
}

/// Checks a collective's terms against the other members'. Unless it `blocks`, that goes on
/// beside the collective itself.
#[cold]
#[inline(never)]
pub(crate) fn compare_arguments(
    core: &mut CoreGuard,
    comm: CommId,
    blocks: bool,
    terms: Terms<'_>,
) -> Result<()> {
    let verdict = start_comparison(core, comm, terms)?;
    if blocks { core.wait(verdict).map(drop) } else { core.free_request(verdict) }
}

pub(crate) fn start_comparison(
    core: &mut CoreGuard,
    comm: CommId,
    terms: Terms<'_>,
) -> Result<RequestId> {
    *core.call.upper.get_mut() = CheckDue(false);
    let root = terms.root.map(|root| match root {
        Root::Rank(rank) => RootArgument::Rank(rank),
        Root::Here => RootArgument::Here,
        Root::Null => RootArgument::Null,
    });
    let operation = terms.reduction.filter(|_| terms.root != Some(Root::Null)).map(Reduction::name);
    let claim = Claim { call: core.call.name.trim_end_matches("_c").into(), root, operation };
    let record = core.comm(comm)?;
    let (rank, is_inter, count) = (record.rank(), record.is_inter(), record.peers() as usize);
    let peers = record.remote_group().unwrap_or(record.group()).clone();
    let (mut outgoing, mut incoming) = (vec![0; count * SLOT], vec![0; count * SLOT]);
    for (peer, slot) in outgoing.chunks_mut(SLOT).enumerate() {
        postcard::to_slice(&(&claim, terms.gives.of(peer, count)), slot).expect("a slot has room");
    }
    // SAFETY: the task keeps both, and leaves them alone until the exchange is over.
    let [send, recv] = [&mut outgoing, &mut incoming]
        .map(|it| unsafe { Buffer::bytes(it.as_mut_ptr(), it.len()) });
    let exchange = movement::alltoall_as(core, Deferred::Immediate, comm, Some(send), recv)?;
    let takes = (0..count).map(|peer| terms.takes.of(peer, count)).collect();
    let title = core.describe_comm(Some(comm));
    core.upper.get_mut::<PendingChecks>().0 += 1;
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
    Ok(core.start_task(comm, verdict))
}
