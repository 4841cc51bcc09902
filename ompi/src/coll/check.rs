//! `--check` for collectives: before each one, its members tell each other their arguments. The first
//! disagreement ends the job.

use opal::buffer::Buffer;
use opal::datatype::Primitive;
use serde::{Deserialize, Serialize};

use super::members::{Members, Role};
use super::{Deferred, Reduction, Root, movement};
use crate::Result;
use crate::core::{Core, CoreGuard, Task};
use crate::group::Group;
use crate::mtl::primitive_name;
use crate::request::{CommId, RequestId, Status};

/// The number of bytes in which one member describes its arguments to another.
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

/// The data that a member sends to each peer in a collective, or receives from each.
#[derive(Clone, Copy, Default)]
pub(crate) enum Payload<'a> {
    #[default]
    Nothing,
    Whole(&'a Buffer),
    /// An equal part for each peer.
    Part(&'a Buffer),
    Blocks(&'a [Buffer]),
    Bytes(usize),
    EachBytes(&'a [usize]),
}

impl<'a> Payload<'a> {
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
pub(crate) struct Arguments<'a> {
    pub root: Option<Root>,
    pub reduction: Option<&'a Reduction<'a>>,
    pub sends: Payload<'a>,
    pub receives: Payload<'a>,
}

impl<'a> Arguments<'a> {
    pub fn among_all(sends: Payload<'a>, receives: Payload<'a>) -> Self {
        Self { sends, receives, ..Self::default() }
    }

    /// The arguments of a reduction in which every member sends and receives a whole `vector`.
    pub fn of_vector(vector: &'a Buffer) -> Self {
        Self::among_all(Payload::Whole(vector), Payload::Whole(vector))
    }

    pub fn with(self, reduction: &'a Reduction<'a>) -> Self {
        Self { reduction: Some(reduction), ..self }
    }
}

impl Members {
    /// The arguments of a collective in which the root sends and the other members receive.
    pub fn one_to_all<'a>(
        self,
        root: Root,
        role: Role,
        sends: Payload<'a>,
        receives: Payload<'a>,
    ) -> Arguments<'a> {
        let faces_root = matches!(role, Role::Member { .. } | Role::Opposite { .. });
        let arguments =
            Arguments::among_all(sends.only_if(self.is_root(role)), receives.only_if(faces_root));
        Arguments { root: Some(root), ..arguments }
    }

    /// The arguments of a collective in which the members send and the root receives.
    pub fn all_to_one<'a>(
        self,
        root: Root,
        role: Role,
        sends: Payload<'a>,
        receives: Payload<'a>,
    ) -> Arguments<'a> {
        let reversed = self.one_to_all(root, role, receives, sends);
        Arguments { sends: reversed.receives, receives: reversed.sends, ..reversed }
    }

    /// The arguments of a reduce-scatter into blocks of these lengths. The two groups of an
    /// intercommunicator may divide the vector differently, so there only the total is compared.
    pub fn reduce_scatter_arguments(self, lens: &[usize]) -> Arguments<'_> {
        let whole = Payload::Bytes(lens.iter().fold(0, |sum, &len| len.saturating_add(sum)));
        match lens.get(self.team.rank as usize).filter(|_| self.remote.is_none()) {
            Some(&own) => Arguments::among_all(Payload::EachBytes(lens), Payload::Bytes(own)),
            None => Arguments::among_all(whole, whole),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Amount {
    bytes: usize,
    /// The name of the basic type, if the data consists of only one.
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

/// The arguments that must be the same on all members.
#[derive(Clone, Serialize, Deserialize)]
struct CallSummary {
    call: String,
    root: Option<Root>,
    operation: Option<String>,
}

impl std::fmt::Display for Root {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "root {rank}"),
            Self::Here => f.write_str("root MPI_ROOT"),
            Self::Null => f.write_str("root MPI_PROC_NULL"),
        }
    }
}

/// A task that compares the peers' arguments with this member's, once all of them have arrived.
struct Comparison {
    exchange: RequestId,
    _outgoing: Vec<u8>,
    incoming: Vec<u8>,
    summary: CallSummary,
    receives: Vec<Option<Amount>>,
    rank: u32,
    peers: Group,
    is_inter: bool,
    title: String,
}

impl Comparison {
    /// The subject of a disagreement with a peer, and what this member and that one say of it.
    fn disagreement(&self, peer: u32, slot: &[u8]) -> Option<(&'static str, String, String)> {
        let (theirs, sends): (CallSummary, Option<Amount>) = postcard::from_bytes(slot).ok()?;
        let ours = &self.summary;
        if ours.call != theirs.call {
            let [own, other] = [ours, &theirs].map(|it| format!("calls {}", it.call));
            return Some(("the call", own, other));
        }
        let both = |subject, own: &dyn std::fmt::Display, other: &dyn std::fmt::Display| {
            Some((subject, format!("calls {} with {own}", ours.call), format!("with {other}")))
        };
        if let (Some(own), Some(other)) = (ours.root, theirs.root) {
            let suit = match (own, other) {
                _ if !self.is_inter => own == other,
                (Root::Rank(root), other) => is_expected_root(root, peer, other),
                (own, Root::Rank(root)) => is_expected_root(root, self.rank, own),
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
        let (receives, sends) =
            self.receives[peer as usize].as_ref().zip(sends).filter(|(a, b)| !a.suits(b))?;
        let subject =
            if receives.bytes == sends.bytes { "the datatype" } else { "the amount of data" };
        Some((subject, format!("calls {} for {receives}", ours.call), format!("gives {sends}")))
    }
}

/// Whether the member `rank` of the root's group has passed the root `argument` that suits the
/// `root` which the other group has passed.
fn is_expected_root(root: u32, rank: u32, argument: Root) -> bool {
    argument == if root == rank { Root::Here } else { Root::Null }
}

impl Task for Comparison {
    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        if core.is_pending(self.exchange) {
            return None;
        }
        core.upper.get_mut::<PendingChecks>().0 -= 1;
        if let Err(error) = core.take_outcome(self.exchange) {
            return Some(Err(error));
        }
        for (peer, slot) in (0..).zip(self.incoming.chunks(SLOT)) {
            if let Some((subject, ours, theirs)) = self.disagreement(peer, slot) {
                let [me, peer] =
                    [core.job().name(), self.peers.name(peer)].map(|it| core.describe_rank(it));
                let subject = format!("{subject} in a collective on {}", self.title);
                let finding = format!("{me} {ours}, and {peer} {theirs}");
                report(core, &format!("ranks disagree on {subject}: {finding}"));
            }
        }
        Some(Ok(Status::EMPTY))
    }
}

pub(crate) fn report(core: &Core, finding: &str) -> ! {
    core.client.abort(1, &format!("--check: {finding}"))
}

/// Compares a collective's `arguments` with the other members', if `--check` asks for that. Unless
/// the call `blocks`, the comparison runs beside the collective itself.
#[inline(always)]
pub(super) fn if_due<'a>(
    core: &mut CoreGuard,
    comm: CommId,
    blocks: bool,
    arguments: impl FnOnce() -> Arguments<'a>,
) -> Result<()> {
    if core.call.upper.get::<CheckDue>().0 {
        compare(core, comm, blocks, arguments())?;
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn compare(
    core: &mut CoreGuard,
    comm: CommId,
    blocks: bool,
    arguments: Arguments<'_>,
) -> Result<()> {
    let comparison = start_comparison(core, comm, arguments)?;
    if blocks { core.wait(comparison).map(drop) } else { core.free_request(comparison) }
}

pub(crate) fn start_comparison(
    core: &mut CoreGuard,
    comm: CommId,
    arguments: Arguments<'_>,
) -> Result<RequestId> {
    *core.call.upper.get_mut() = CheckDue(false);
    let root = arguments.root;
    let operation = arguments.reduction.filter(|_| root != Some(Root::Null)).map(Reduction::name);
    let summary =
        CallSummary { call: core.call.name.trim_end_matches("_c").into(), root, operation };
    let record = core.comm(comm)?;
    let (rank, is_inter, count) = (record.rank(), record.is_inter(), record.peers() as usize);
    let peers = record.remote_group().unwrap_or(record.group()).clone();
    let (mut outgoing, mut incoming) = (vec![0; count * SLOT], vec![0; count * SLOT]);
    for (peer, slot) in outgoing.chunks_mut(SLOT).enumerate() {
        postcard::to_slice(&(&summary, arguments.sends.of(peer, count)), slot)
            .expect("a slot has room");
    }
    // SAFETY: the task keeps both, and leaves them alone until the exchange is over.
    let [send, recv] = [&mut outgoing, &mut incoming]
        .map(|it| unsafe { Buffer::bytes(it.as_mut_ptr(), it.len()) });
    let exchange = movement::alltoall_as(core, Deferred::Immediate, comm, Some(send), recv)?;
    let receives = (0..count).map(|peer| arguments.receives.of(peer, count)).collect();
    let title = core.describe_comm(Some(comm));
    core.upper.get_mut::<PendingChecks>().0 += 1;
    let comparison = Comparison {
        exchange,
        _outgoing: outgoing,
        incoming,
        summary,
        receives,
        rank,
        peers,
        is_inter,
        title,
    };
    Ok(core.start_task(comm, comparison))
}
