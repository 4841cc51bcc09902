//! What one rank does in one collective: a list of steps, and the scratch memory that they need.

use super::span::{Slot, Span};
use super::team::Address;

/// Steps start in order. Sends and receives stay in flight until the next [`Step::Wait`], which
/// ends a round; copies and reductions are done at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Send(Address, Span),
    /// Receives a message that must fill the span, because its place or its reuse depends on that.
    Recv(Address, Span),
    /// Receives one block straight into its final place, where a shorter message does no harm.
    RecvUpTo(Address, Span),
    /// Copies as much as fits. Only a caller's mismatched counts make the lengths differ.
    Copy {
        from: Span,
        to: Span,
    },
    /// `out = left op right`, where `out` is one of the operands or apart from both.
    Reduce {
        left: Span,
        right: Span,
        out: Span,
    },
    /// A collective of this host's ranks, which the caller carries out as a whole.
    OnHost(HostStep),
    Wait,
}

/// A collective of the ranks of one host. `root` is a member's number among those ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostStep {
    Barrier,
    /// No rank goes on before the host's first rank has reached this step.
    Release,
    Bcast {
        data: Span,
        root: u32,
    },
    /// `output` matters only at the root. With `for_allreduce`, the result will go to every rank.
    Reduce {
        input: Span,
        output: Span,
        root: u32,
        for_allreduce: bool,
    },
}

impl HostStep {
    /// The same step with each distinct span replaced, for use in another schedule.
    pub fn map_spans(self, mut map: impl FnMut(Span) -> Span) -> Self {
        match self {
            Self::Barrier | Self::Release => self,
            Self::Bcast { data, root } => Self::Bcast { data: map(data), root },
            Self::Reduce { input, output, root, for_allreduce } => {
                let mapped = map(output);
                let input = if input == output { mapped } else { map(input) };
                Self::Reduce { input, output: mapped, root, for_allreduce }
            }
        }
    }
}

/// The sizes at which the algorithms change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cutoffs {
    /// Up to this many members, direct messages beat a tree.
    pub few_members: u32,
    /// The most peers that a rank has messages in flight with.
    pub batch: usize,
    /// From this many bytes, a broadcast is scattered and gathered again.
    pub long_bcast: usize,
    /// From this many bytes a block, gather and scatter do not forward blocks.
    pub long_gather_block: usize,
    /// From this many bytes a block, allgather uses a ring.
    pub long_allgather_block: usize,
    /// From this many bytes a block, alltoall does not forward blocks.
    pub long_alltoall_block: usize,
    /// From this many members, alltoall forwards short blocks.
    pub many_alltoall_members: u32,
    /// The bytes that an in-place alltoall sets aside at a time, unless one block is longer.
    pub swap_space: usize,
    /// From this many bytes, each member reduces only a slice of the vector.
    pub long_reduce: usize,
}

impl Default for Cutoffs {
    fn default() -> Self {
        Cutoffs {
            few_members: 4,
            batch: 32,
            long_bcast: 256 << 10,
            long_gather_block: 2 << 10,
            long_allgather_block: 32 << 10,
            long_alltoall_block: 256,
            many_alltoall_members: 12,
            swap_space: 1 << 20,
            long_reduce: 16 << 10,
        }
    }
}

/// One rank's part in a collective.
///
/// Empty messages are left out by sender and receiver alike, except those of [`Schedule::signal`].
#[derive(Debug, Default)]
pub(crate) struct Schedule {
    steps: Vec<Step>,
    scratch_len: usize,
    in_flight: usize,
    pub(super) cutoffs: Cutoffs,
    /// Whether the steps within a host are left to the caller, who may have shared memory for them.
    pub delegates_host: bool,
}

impl Schedule {
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The bytes that [`Slot::Scratch`] must have.
    pub fn scratch_len(&self) -> usize {
        self.scratch_len
    }

    /// Empties the schedule and keeps its memory.
    pub fn clear(&mut self) {
        self.steps.clear();
        self.scratch_len = 0;
        self.delegates_host = false;
        self.in_flight = 0;
    }

    /// Sets aside `len` bytes of scratch.
    pub(super) fn scratch(&mut self, len: usize) -> Span {
        let offset = self.scratch_len;
        self.scratch_len += len.next_multiple_of(crate::scratch::ALIGN);
        Span { slot: Slot::Scratch, offset, len }
    }

    pub(super) fn send(&mut self, to: Address, span: Span) {
        if span.len > 0 {
            self.post(Step::Send(to, span));
        }
    }

    pub(super) fn recv(&mut self, from: Address, span: Span) {
        if span.len > 0 {
            self.post(Step::Recv(from, span));
        }
    }

    pub(super) fn recv_up_to(&mut self, from: Address, span: Span) {
        if span.len > 0 {
            self.post(Step::RecvUpTo(from, span));
        }
    }

    /// A round that trades one message each way with `peer`.
    pub(super) fn swap(&mut self, peer: Address, outgoing: Span, incoming: Span) {
        self.recv(peer, incoming);
        self.send(peer, outgoing);
        self.wait();
    }

    /// A round that sends one empty message and receives one.
    pub(super) fn signal(&mut self, to: Address, from: Address) {
        self.post(Step::Send(to, Span::EMPTY));
        self.post(Step::Recv(from, Span::EMPTY));
        self.wait();
    }

    pub(super) fn copy(&mut self, from: Span, to: Span) {
        if from != to && from.len > 0 {
            self.steps.push(Step::Copy { from, to });
        }
    }

    pub(super) fn reduce(&mut self, left: Span, right: Span, out: Span) {
        debug_assert!(left.len == out.len && right.len == out.len);
        if out.len > 0 {
            self.steps.push(Step::Reduce { left, right, out });
        }
    }

    pub(super) fn delegate(&mut self, step: HostStep) {
        self.wait();
        self.steps.push(Step::OnHost(step));
    }

    /// Ends the round, if anything is in flight.
    pub(super) fn wait(&mut self) {
        if self.in_flight > 0 {
            self.in_flight = 0;
            self.steps.push(Step::Wait);
        }
    }

    /// Ends the round if a full batch of messages is in flight.
    pub(super) fn wait_if_full(&mut self) {
        if self.in_flight >= self.cutoffs.batch {
            self.wait();
        }
    }

    fn post(&mut self, step: Step) {
        self.in_flight += 1;
        self.steps.push(step);
    }
}
