//! The protocol between two origins and a target, on links whose room, fragments and timing are
//! random, and whose device finishes its transfers in any order, or gives them back.

use std::collections::VecDeque;

use opal::btl::{Atomic, Direction, FrameKey, MemoryHandle, RdmaOps, WHOLE_PAYLOAD};
use opal::buffer::Buffer;
use opal::datatype::Primitive;
use opal::op::Op;

use super::origin::{Action, Operand, RemoteAddress, Update};
use super::packet::Span;
use super::*;
use crate::scratch::Aligned;

const ADD: Change = Change::Apply(Op::Sum, Primitive::U64);
/// The target's memory: a counter that both origins share, and a block for each.
const BLOCK: usize = 6000;

enum DeviceWork {
    Copy(Buffer, Buffer),
    Atomic(Atomic, Buffer),
}

struct Net {
    /// By link.
    frames: [VecDeque<(Header, Vec<u8>)>; 2],
    device_work: Vec<(u32, DeviceWork)>,
    abilities: RdmaOps,
    /// The target's memory. A memory handle's address is an offset in it.
    memory: Buffer,
    random: fastrand::Rng,
}

impl Rdma for Net {
    fn rdma_ops(&self, _: LinkId) -> RdmaOps {
        self.abilities
    }

    fn register(&mut self, _: &Buffer, _: RdmaOps) -> Option<(u32, MemoryHandle)> {
        unreachable!()
    }

    fn deregister(&mut self, _: u32) {
        unreachable!()
    }

    fn transfer(
        &mut self,
        _: LinkId,
        way: Direction,
        ours: &Buffer,
        at: MemoryHandle,
        token: u32,
    ) -> bool {
        let (ours, theirs) = (ours.clone(), self.memory.window(at.address as usize, ours.len()));
        let (from, to) = if way == Direction::Put { (ours, theirs) } else { (theirs, ours) };
        let registered = self.random.u8(..5) != 0;
        self.device_work.extend(registered.then_some((token, DeviceWork::Copy(from, to))));
        registered
    }

    fn atomic(&mut self, _: LinkId, atomic: Atomic, word: MemoryHandle, token: u32) -> bool {
        assert!(self.abilities.contains(RdmaOps::COHERENT));
        let (room, word) = (self.random.bool(), self.memory.window(word.address as usize, 8));
        self.device_work.extend(room.then_some((token, DeviceWork::Atomic(atomic, word))));
        room
    }
}

impl Btl for Net {
    fn send(&mut self, link: LinkId, header: &Header, all: &Buffer, at: usize) -> Option<usize> {
        let frames = Some(&mut self.frames[link.0 as usize]).filter(|frames| frames.len() < 3)?;
        let len = (all.len() - at).min(self.random.usize(WHOLE_PAYLOAD..2 * WHOLE_PAYLOAD));
        frames.push_back((*header, all.window(at, len).to_vec()));
        Some(len)
    }

    fn pull(&mut self, _: LinkId, _: u64, _: &Buffer) -> bool {
        false
    }

    fn send_short(&mut self, _: LinkId, _: FrameKey, _: &Buffer) -> bool {
        unreachable!()
    }

    fn reads_after_send(&mut self, _: LinkId) -> bool {
        unreachable!()
    }

    fn stream(&mut self, _: LinkId, _: &Header, _: &Buffer, _: usize) -> Option<usize> {
        unreachable!()
    }

    fn request_polling(&mut self, _: LinkId, _: bool) {}

    fn set_backlog(&mut self, _: LinkId, _: bool) {}
}

/// Origins 0 and 1 reach the target on link 0, and it reaches each on the link of that number.
struct Job {
    processes: [(Rma, Net); 3],
    memory: Buffer,
    area: u64,
    kept: Vec<Aligned>,
    random: fastrand::Rng,
}

impl Job {
    fn new(seed: u64) -> Self {
        let (mut random, mut kept) = (fastrand::Rng::with_seed(seed), vec![Aligned::default()]);
        kept[0].grow_to(8 + 2 * BLOCK);
        let (memory, abilities) = (kept[0].window(0, 8 + 2 * BLOCK), random.u8(..));
        let mut processes = std::array::from_fn(|_| {
            let (frames, device_work) = Default::default();
            let (abilities, memory) = (RdmaOps::from_bits_truncate(abilities), memory.clone());
            (Rma::default(), Net { frames, device_work, abilities, memory, random: random.fork() })
        });
        let area = processes[2].0.open_area(Area::of(memory.clone()));
        Self { processes, memory, area, kept, random }
    }

    fn buffer(&mut self, bytes: &[u8]) -> Buffer {
        let mut memory = Aligned::default();
        memory.grow_to(bytes.len());
        let buffer = memory.window(0, bytes.len());
        buffer.write(0, bytes);
        self.kept.push(memory);
        buffer
    }

    fn place(&self, offset: usize) -> RemoteAddress {
        let handle =
            Some((LinkId(0), MemoryHandle { address: offset as u64, key: Default::default() }));
        RemoteAddress { area: self.area, offset: offset as u64, address: None, handle }
    }

    fn submit(&mut self, origin: usize, action: Action) -> OpId {
        self.processes[origin].0.submit(LinkId(0), action)
    }

    fn step(&mut self) {
        let (who, origin) = (self.random.usize(..3), self.random.usize(..2));
        let (osc, net) = &mut self.processes[who];
        match self.random.u8(..3) {
            0 => _ = osc.flush(&mut Paths { main: net, channel: None }),
            1 if !net.device_work.is_empty() => {
                match net.device_work.swap_remove(self.random.usize(..net.device_work.len())) {
                    (token, DeviceWork::Copy(..)) if self.random.u8(..3) == 0 => {
                        osc.on_transfer_aborted(token)
                    }
                    (token, DeviceWork::Copy(from, to)) => {
                        to.copy_from(&from);
                        osc.on_transferred(token);
                    }
                    (token, DeviceWork::Atomic(Atomic::FetchAdd(add), word)) => {
                        let old = word_of(&word);
                        word.write(0, &(old + add).to_ne_bytes());
                        osc.on_fetched(token, old);
                    }
                    (_, DeviceWork::Atomic(..)) => unreachable!(),
                }
            }
            _ => {
                let (out, to, link) = if who == 2 { (origin, origin, 0) } else { (0, 2, who) };
                if let Some((header, bytes)) = net.frames[out].pop_front() {
                    self.processes[to].0.on_frame(LinkId(link as u32), &header, &bytes).unwrap();
                }
            }
        }
    }

    fn complete(&mut self, origin: usize, op_id: OpId) {
        let done = (0..1_000_000).any(|_| {
            self.step();
            self.processes[origin].0.is_complete(op_id)
        });
        assert!(done, "an operation is stuck");
    }
}

fn word_of(buffer: &Buffer) -> u64 {
    u64::from_ne_bytes(buffer.window(0, 8).to_vec().try_into().unwrap())
}

#[test]
fn fenced_operations_apply_in_order_and_atomics_exactly_once() {
    for seed in 0..200 {
        let mut job = Job::new(seed);
        let (mut blocks, mut fetched, mut total) = ([[0; BLOCK]; 2], Vec::new(), 0);
        for _ in 0..60 {
            let origin = job.random.usize(..2);
            let len = 8 * job.random.choice([1, 2, 40, 300, BLOCK / 8]).unwrap();
            let (place, block) = (job.place(8 + origin * BLOCK), &mut blocks[origin][..len]);
            let data = job.buffer(&vec![job.random.clone().u8(..2); len]);
            match job.random.u8(..4) {
                0 => {
                    job.random.fill(block);
                    block.iter_mut().for_each(|byte| *byte /= 2);
                    data.write(0, block);
                    job.submit(origin, Action::Put(place, data));
                }
                1 => {
                    let op_id = job.submit(origin, Action::Get(place, data.clone()));
                    job.complete(origin, op_id);
                    assert_eq!(data.to_vec(), block, "seed {seed}");
                }
                2 => {
                    block.iter_mut().zip(data.to_vec()).for_each(|(sum, add)| *sum += add);
                    let update =
                        Update { change: ADD, len, operand: Operand::new(data), old: None };
                    job.submit(origin, Action::Update(place, update));
                }
                _ => {
                    let (one, old) = (job.buffer(&1u64.to_ne_bytes()), job.buffer(&[0xff; 8]));
                    let old = job.random.bool().then_some(old);
                    fetched.extend(old.clone());
                    let update = Update { change: ADD, len: 8, operand: Operand::new(one), old };
                    job.submit(origin, Action::Update(job.place(0), update));
                    total += 1;
                    continue;
                }
            }
            job.submit(origin, Action::Fence);
            (0..job.random.u8(..20)).for_each(|_| job.step());
        }
        for (origin, block) in blocks.iter().enumerate() {
            let op_id = job.submit(origin, Action::Flush);
            job.complete(origin, op_id);
            assert_eq!(job.memory.window(8 + origin * BLOCK, BLOCK).to_vec(), block);
            assert!(job.processes[origin].0.active_links().is_empty());
        }
        assert_eq!(word_of(&job.memory), total, "seed {seed}");
        let mut seen: Vec<_> = fetched.iter().map(word_of).collect();
        seen.sort_unstable();
        assert!(seen.is_sorted_by(|a, b| a < b) && seen.iter().all(|&old| old < total));
    }
}

#[test]
fn a_link_that_is_lost_at_any_step_ends_its_operations_and_no_others() {
    let error = Error::new(crate::ErrorClass::Other, "the link is lost");
    let mut failures = 0;
    for (seed, lost_at) in (0..16).flat_map(|seed| (0..200).map(move |step| (seed, step))) {
        let mut job = Job::new(seed);
        let op_ids = [0, 1].map(|origin| {
            let (place, data) = (job.place(8 + origin * BLOCK), job.buffer(&[1; BLOCK]));
            let (operand, old) = (Operand::new(data.window(0, 8)), Some(job.buffer(&[0; 8])));
            let update = Action::Update(job.place(0), Update { change: ADD, len: 8, operand, old });
            let get = Action::Get(place, job.buffer(&[0; BLOCK]));
            [Action::Put(place, data), Action::Fence, get, update, Action::Flush]
                .map(|action| job.submit(origin, action))
        });
        (0..lost_at).for_each(|_| job.step());
        let was_applied = job.processes[0].0.is_idle(LinkId(0), true);
        job.processes[0].1.device_work.clear();
        for (osc, net) in job.processes.iter_mut().step_by(2) {
            net.frames[0].clear();
            osc.on_link_lost(LinkId(0), &error);
        }
        let osc = &mut job.processes[0].0;
        assert!(op_ids[0].iter().all(|&op_id| osc.is_complete(op_id)), "seed {seed}");
        assert!(osc.active_links().is_empty() && osc.in_flight.abandon(LinkId(0)).is_empty());
        assert_eq!(osc.failures().is_empty(), was_applied, "seed {seed}");
        failures += usize::from(!was_applied);

        assert_eq!(job.submit(0, Action::Flush), OpId::DONE);
        assert_eq!(job.processes[0].0.failures(), [(LinkId(0), error.clone())]);
        job.complete(1, op_ids[1][4]);
        assert_eq!(job.memory.window(8 + BLOCK, BLOCK).to_vec(), [1; BLOCK]);
        assert!(
            job.processes[1].0.failures().is_empty() && job.processes[2].0.failures().is_empty()
        );
        assert!(job.processes[0].1.frames[0].is_empty() && job.processes[2].1.frames[0].is_empty());
    }
    assert!((1000..3200).contains(&failures), "{failures} of the cases lost an operation");
}

#[test]
fn a_request_outside_the_open_memory_is_refused_and_changes_nothing() {
    let mut job = Job::new(0);
    let (area, end) = (job.area, job.memory.len() as u64);
    let span = |area, offset| Span { area, offset, len: 8 };
    for span in [span(area + 1, 0), span(area, end - 7), span(area, u64::MAX - 3)] {
        let update = Packet::Update { span, change: ADD, fetch: false };
        for packet in [Packet::Put(span), Packet::Get(span), update] {
            assert!(job.processes[2].0.on_frame(LinkId(0), &packet.encode(), &[1; 8]).is_err());
        }
    }
    let short = Packet::Update { span: span(area, 0), change: ADD, fetch: true };
    for (packet, len) in [(Packet::Put(span(area, 0)), 9), (short, 4), (Packet::Answer, 0)] {
        assert!(job.processes[2].0.on_frame(LinkId(0), &packet.encode(), &vec![1; len]).is_err());
    }
    assert!(job.memory.to_vec().iter().all(|&byte| byte == 0));
}

#[test]
fn every_change_survives_its_encoding() {
    for &it in Primitive::ALL {
        let all = [Change::Read(it), Change::Replace(it), Change::CompareSwap(it)];
        for change in all.into_iter().chain([Op::Max, Op::NoOp].map(|op| Change::Apply(op, it))) {
            assert_eq!(Change::decode(change.encode()), Some(change));
        }
    }
}
