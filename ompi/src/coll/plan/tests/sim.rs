//! Runs the schedules of a whole job in one thread, in a seeded random order.
//!
//! Every send waits for its receive, so a schedule that counts on buffering deadlocks here. It also
//! fails a step that touches bytes in flight, or writes to an input.

use super::super::schedule::Cutoffs;
use super::super::{Address, Schedule, Slot, Span, Step};

/// The bytes of one element of a reduction.
pub const WIDTH: usize = 4;

pub type Op = fn(u32, u32) -> u32;

/// What no buffer holds unless a step has failed to fill it.
const UNSET: u8 = 0xEE;

/// One simulated process.
#[derive(Default)]
pub struct Rank {
    pub plan: Schedule,
    buffers: Vec<Vec<u8>>,
    read_only: Vec<Slot>,
    expected: Vec<(Span, Vec<u8>)>,
    scratch: Vec<u8>,
    next: usize,
    sends: Vec<(Address, Span)>,
    recvs: Vec<(Address, Span)>,
}

impl Rank {
    /// A buffer that the schedule may only read.
    pub fn input(&mut self, bytes: &[u8]) -> Span {
        let span = self.in_place(bytes);
        self.read_only.push(span.slot);
        span
    }

    /// A buffer that must come to hold `expected`.
    pub fn output(&mut self, expected: &[u8]) -> Span {
        let span = self.in_place(&vec![UNSET; expected.len()]);
        self.expect(span, expected);
        span
    }

    /// A buffer that the schedule may read and write.
    pub fn in_place(&mut self, bytes: &[u8]) -> Span {
        self.buffers.push(bytes.to_vec());
        Span::given(self.buffers.len() as u32 - 1, bytes.len())
    }

    pub fn expect(&mut self, span: Span, bytes: &[u8]) {
        self.expected.push((span, bytes.to_vec()));
    }

    /// This rank's input: a buffer of its own, or else stored at `place` in its output.
    pub fn input_or_at(&mut self, in_place: bool, place: Span, bytes: &[u8]) -> Span {
        if !in_place {
            return self.input(bytes);
        }
        self.bytes(place).copy_from_slice(bytes);
        place
    }

    pub fn bytes(&mut self, span: Span) -> &mut [u8] {
        let buffer = match span.slot {
            Slot::Given(index) => &mut self.buffers[index as usize],
            Slot::Scratch => &mut self.scratch,
        };
        &mut buffer[span.offset..span.offset + span.len]
    }

    fn check_readable(&self, span: Span) {
        assert!(!self.recvs.iter().any(|recv| overlap(recv.1, span)), "{span:?} is arriving");
    }

    fn check_writable(&self, span: Span) {
        self.check_readable(span);
        assert!(!self.sends.iter().any(|send| overlap(send.1, span)), "{span:?} is leaving");
        assert!(!self.read_only.contains(&span.slot), "{span:?} is an input");
    }

    /// Takes the next step, unless there is none or it must wait.
    fn step(&mut self, op: Op) -> bool {
        let Some(&step) = self.plan.steps().get(self.next) else { return false };
        match step {
            Step::Wait if self.sends.len() + self.recvs.len() > 0 => return false,
            Step::Wait => {}
            Step::OnHost(_) => panic!("the simulator delegates nothing"),
            Step::Send(to, span) => {
                self.check_readable(span);
                self.sends.push((to, span));
            }
            Step::Recv(from, span) | Step::RecvUpTo(from, span) => {
                self.check_writable(span);
                self.recvs.push((from, span));
            }
            Step::Copy { from, to } => {
                self.check_readable(from);
                self.check_writable(to);
                assert!(!overlap(from, to));
                let bytes = self.bytes(from).to_vec();
                self.bytes(to).copy_from_slice(&bytes);
            }
            Step::Reduce { left, right, out } => {
                self.check_writable(out);
                assert!(!overlap(left, right));
                for operand in [left, right] {
                    self.check_readable(operand);
                    assert!(operand == out || !overlap(operand, out));
                    assert!(operand.offset % WIDTH == 0 && operand.len % WIDTH == 0);
                }
                let left = self.bytes(left).to_vec();
                let result = combine(op, &left, self.bytes(right));
                self.bytes(out).copy_from_slice(&result);
            }
        }
        self.next += 1;
        true
    }
}

fn overlap(a: Span, b: Span) -> bool {
    a.slot == b.slot && a.offset.max(b.offset) < (a.offset + a.len).min(b.offset + b.len)
}

pub fn combine(op: Op, left: &[u8], right: &[u8]) -> Vec<u8> {
    let pairs = left.as_chunks().0.iter().zip(right.as_chunks().0);
    pairs
        .flat_map(|(a, b)| op(u32::from_le_bytes(*a), u32::from_le_bytes(*b)).to_le_bytes())
        .collect()
}

/// One group of ranks, or the two groups of an intercommunicator.
pub struct Job {
    pub ranks: Vec<Rank>,
    /// The size of the first group.
    first: usize,
}

impl Job {
    /// With `long`, the cutoffs are so low that small cases take the algorithms for large ones.
    pub fn new(first: u32, second: u32, long: bool) -> Job {
        let low = Cutoffs {
            few_members: 1,
            batch: 3,
            long_bcast: 0,
            long_gather_block: 0,
            long_allgather_block: 0,
            long_alltoall_block: 0,
            many_alltoall_members: 0,
            swap_space: 10,
            long_reduce: 0,
        };
        let mut ranks: Vec<Rank> = (0..first + second).map(|_| Rank::default()).collect();
        if long {
            ranks.iter_mut().for_each(|rank| rank.plan.cutoffs = low);
        }
        Job { ranks, first: first as usize }
    }

    /// Runs every schedule to its end, and checks every expected output.
    pub fn run(&mut self, op: Op, random: &mut fastrand::Rng) {
        self.run_without(None, op, random);
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            assert_eq!(rank.next, rank.plan.steps().len(), "rank {index} is stuck");
            assert!(rank.sends.is_empty() && rank.recvs.is_empty(), "rank {index} left too soon");
            for (span, expected) in std::mem::take(&mut rank.expected) {
                assert_eq!(rank.bytes(span), expected, "on rank {index}");
            }
        }
    }

    /// Runs all ranks but `absent` as far as they can go, and tells which of them finished.
    pub fn run_without(
        &mut self,
        absent: Option<usize>,
        op: Op,
        random: &mut fastrand::Rng,
    ) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.ranks.len()).filter(|&at| Some(at) != absent).collect();
        for rank in &mut self.ranks {
            rank.scratch.resize(rank.plan.scratch_len(), UNSET);
        }
        let mut moved = true;
        while std::mem::take(&mut moved) {
            random.shuffle(&mut order);
            for &index in &order {
                for _ in 0..random.u32(1..8) {
                    moved |= self.ranks[index].step(op) || self.deliver_to(index);
                }
            }
        }
        order.retain(|&index| self.ranks[index].next == self.ranks[index].plan.steps().len());
        order
    }

    /// Completes one of a rank's receives, matching in order as the library does.
    fn deliver_to(&mut self, receiver: usize) -> bool {
        for posted in 0..self.ranks[receiver].recvs.len() {
            let (from, into) = self.ranks[receiver].recvs[posted];
            let sender = self.resolve(receiver, from);
            let sends = &self.ranks[sender].sends;
            if let Some(at) = sends.iter().position(|to| self.resolve(sender, to.0) == receiver) {
                let (_, span) = self.ranks[sender].sends.remove(at);
                let bytes = self.ranks[sender].bytes(span).to_vec();
                self.ranks[receiver].recvs.remove(posted);
                self.ranks[receiver].bytes(into).copy_from_slice(&bytes);
                return true;
            }
        }
        false
    }

    fn resolve(&self, seen_from: usize, address: Address) -> usize {
        match (address, seen_from < self.first) {
            (Address::Local(rank), true) | (Address::Remote(rank), false) => rank as usize,
            (Address::Local(rank), false) | (Address::Remote(rank), true) => {
                self.first + rank as usize
            }
        }
    }
}
