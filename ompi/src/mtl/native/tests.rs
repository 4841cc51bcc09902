//! The protocol between three processes, on links whose room, fragments, timing and resets are
//! random.

use std::time::Duration;

use opal::btl::{
    Capabilities, Direction, Frame, FrameKey, Header, LinkEvent, Rdma, RdmaOps, Reconnect,
    RemoteKey, Signal, WHOLE_PAYLOAD,
};

use super::*;
use crate::mtl::*;
use crate::request::{
    Action, CommId, Context, Peer, Request, RequestId, RequestState, Status, Tag,
};
use crate::{Error, ErrorClass};

const PROCESSES: usize = 3;
const KEY: RemoteKey = RemoteKey(*b"0123456789abcdef");
const NETWORK: Capabilities = Capabilities {
    name: "simulated",
    eager_limit: EAGER_LIMIT,
    rdma: RdmaOps::PUT.union(RdmaOps::GET),
    reads_after_send: true,
    needs_replay: true,
    poll_is_syscall: false,
    uses_device: false,
};
const EAGER_LIMIT: usize = 6000;

fn loss() -> Error {
    Error::new(ErrorClass::Other, "the link is lost")
}

/// One end of a link.
#[derive(Default)]
struct End {
    sent: Vec<(Result<Header, FrameKey>, Vec<u8>)>,
    /// The index of the next frame to arrive. After a reset it is meaningless until the replay.
    next: usize,
    paused: bool,
    epoch: u64,
    signal: Option<Signal>,
    received: u64,
}

struct Net {
    /// This process's end of each link, by the peer's index.
    ends: [End; PROCESSES],
    depth: usize,
    pulls: bool,
    rdma_ops: RdmaOps,
    registrations: Slab<()>,
    /// The RDMA transfers under way, each with its link, its token, its source and its destination.
    transfers: Vec<(LinkId, u32, Buffer, Buffer)>,
    random: fastrand::Rng,
}

impl Net {
    fn push(&mut self, link: LinkId, head: Result<Header, FrameKey>, payload: &Buffer) -> bool {
        let depth = self.depth;
        let end = self.end(link);
        let room = end.sent.len() - end.next < depth;
        end.sent.extend(room.then(|| (head, payload.to_vec())));
        room
    }

    fn end(&mut self, link: LinkId) -> &mut End {
        &mut self.ends[(link.0 - LinkId::local(0).0) as usize]
    }
}

impl Reconnect for Net {
    fn received(&mut self, link: LinkId) -> u64 {
        self.end(link).received
    }

    fn signal(&mut self, link: LinkId, signal: Signal) {
        assert_eq!(self.end(link).signal.replace(signal), None);
    }

    fn replay(&mut self, link: LinkId, number: u64) -> bool {
        let end = self.end(link);
        (end.next, end.paused) = (number as usize, false);
        true
    }
}

/// A fifth of all registrations fail.
impl Rdma for Net {
    fn rdma_ops(&self, _: LinkId) -> RdmaOps {
        self.rdma_ops
    }

    fn register(&mut self, buffer: &Buffer, _: RdmaOps) -> Option<(u32, MemoryHandle)> {
        let address = buffer.contiguous().filter(|_| self.random.u8(..5) != 0)?.expose_provenance();
        Some((
            self.registrations.insert(()) as u32,
            MemoryHandle { address: address as u64, key: KEY },
        ))
    }

    fn deregister(&mut self, number: u32) {
        self.registrations.remove(number as usize);
    }

    fn transfer(
        &mut self,
        link: LinkId,
        way: Direction,
        ours: &Buffer,
        at: MemoryHandle,
        token: u32,
    ) -> bool {
        assert_eq!(at.key, KEY);
        let start = std::ptr::with_exposed_provenance_mut(at.address as usize);
        // SAFETY: every operation's memory lives until the end of the test.
        let (ours, theirs) = (ours.clone(), unsafe { Buffer::bytes(start, ours.len()) });
        let (from, to) = if way == Direction::Put { (ours, theirs) } else { (theirs, ours) };
        let registered = self.random.u8(..5) != 0;
        self.transfers.extend(registered.then_some((link, token, from, to)));
        registered
    }
}

impl Btl for Net {
    fn send_short(&mut self, link: LinkId, key: FrameKey, payload: &Buffer) -> bool {
        self.push(link, Err(key), payload)
    }

    fn send(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: &Buffer,
        at: usize,
    ) -> Option<usize> {
        let len = (payload.len() - at).min(WHOLE_PAYLOAD + self.random.usize(..1000));
        self.push(link, Ok(*header), &payload.window(at, len)).then_some(len)
    }

    fn reads_after_send(&mut self, _: LinkId) -> bool {
        !self.pulls
    }

    fn stream(&mut self, link: LinkId, head: &Header, data: &Buffer, at: usize) -> Option<usize> {
        self.send(link, head, data, at)
    }

    fn request_polling(&mut self, _: LinkId, _: bool) {}

    fn pull(&mut self, _: LinkId, address: u64, into: &Buffer) -> bool {
        let start = std::ptr::with_exposed_provenance_mut(address as usize);
        if self.pulls {
            // SAFETY: every send's memory lives until the end of the test.
            into.copy_from(&unsafe { Buffer::bytes(start, into.len()) });
        }
        self.pulls
    }

    fn set_backlog(&mut self, _: LinkId, _: bool) {}
}

struct Operation {
    process: usize,
    envelope: Envelope,
    memory: Vec<u8>,
    /// What a send's memory held. The memory is spoilt as soon as the send completes.
    original: Vec<u8>,
    request: Option<RequestId>,
    status: Status,
}

struct World {
    processes: Vec<(Native, Net)>,
    sends: Vec<Operation>,
    receives: Vec<Operation>,
    /// Whether the link between processes 0 and 1 is lost.
    lost: bool,
    random: fastrand::Rng,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (depth, pulls) = (random.usize(1..5), random.bool());
        let rdma_ops = RdmaOps::from_bits_truncate(if pulls { 0 } else { random.u8(..8) });
        let budget = [0, 3000, 20_000, 1 << 30][random.usize(..4)];
        let tuning = Tuning {
            eager_limit: EAGER_LIMIT,
            first_remote: LinkId::local(if pulls { PROCESSES } else { 0 }),
            limits: Limits { budget, cap: None, stall: Duration::MAX },
            pull_first: random.bool(),
        };
        let process = |rank| {
            let net = Net {
                ends: Default::default(),
                depth,
                pulls,
                rdma_ops,
                registrations: Slab::new(),
                transfers: Vec::new(),
                random: random.fork(),
            };
            let mut mtl = Native::new(tuning, (rank, PROCESSES as u32));
            let network = (!pulls).then_some(NETWORK);
            mtl.add_link(LinkId::local(PROCESSES), network);
            (0..PROCESSES).for_each(|peer| mtl.use_link(LinkId::local(peer), network));
            (mtl, net)
        };
        let processes = (0..PROCESSES as u32).map(process).collect();
        Self { processes, sends: Vec::new(), receives: Vec::new(), lost: false, random }
    }

    /// Starts a send to process 0, or a receive there.
    fn start(&mut self, process: usize, action: Action, envelope: Envelope, len: usize) {
        let mut memory = vec![0; len];
        self.random.fill(&mut memory);
        let original = memory.clone();
        // SAFETY: the memory lives until the end, and is touched only once the request is complete.
        let buffer = unsafe { Buffer::bytes(memory.as_mut_ptr(), len) };
        let (mtl, net) = &mut self.processes[process];
        let link = if action == Action::Send { LinkId::local(0) } else { LinkId::NONE };
        let mut request = Request::new(action, CommId::WORLD, link, envelope, buffer);
        (request.synchronous, request.blocking) = (self.random.u8(..4) == 0, self.random.bool());
        let id = mtl.requests.insert(request);
        let (request, status) = (Some(id), Status::EMPTY);
        let operation = Operation { process, envelope, memory, original, request, status };
        if action == Action::Send {
            mtl.restart_send(net, id);
            self.sends.push(operation);
        } else {
            mtl.start_receive(id);
            self.receives.push(operation);
        }
    }

    /// Gives the link between process 0 and `other` a new connection. What was in flight is lost.
    fn reset(&mut self, other: usize) {
        for (me, peer) in [(0, other), (other, 0)] {
            let (mtl, net) = &mut self.processes[me];
            let end = &mut net.ends[peer];
            (end.next, end.paused, end.signal) = (end.sent.len(), true, None);
            end.epoch += 1;
            let epoch = end.epoch;
            mtl.on_link_event(
                net,
                LinkId::local(peer),
                &LinkEvent::Connected { epoch, leads: me == 0 },
            )
            .unwrap();
        }
    }

    /// Loses the link between processes 0 and 1 for good, with all that is in flight on it.
    fn lose_link(&mut self) {
        self.lost = true;
        for (me, peer) in [(0, 1), (1, 0)] {
            let (mtl, net) = &mut self.processes[me];
            net.ends[peer] = End::default();
            net.transfers.retain(|transfer| transfer.0 != LinkId::local(peer));
            mtl.on_link_lost(net, LinkId::local(peer), &loss());
            mtl.fail_receives(&loss(), |receive| receive.envelope.source == peer as u32);
        }
    }

    fn deliver(&mut self, from: usize, to: usize) {
        let listening = !self.processes[to].1.ends[from].paused;
        let end = &mut self.processes[from].1.ends[to];
        if let Some(signal) = end.signal.take() {
            let (mtl, net) = &mut self.processes[to];
            mtl.on_link_event(net, LinkId::local(from), &LinkEvent::Signal(signal)).unwrap();
        } else if let Some((head, payload)) = end.sent.get(end.next).cloned()
            && listening
            && !end.paused
        {
            end.next += 1;
            let frame =
                head.map_or_else(|k| Frame::Short(k, &payload), |h| Frame::Full(h, &payload));
            let (mtl, net) = &mut self.processes[to];
            net.ends[from].received += 1;
            mtl.on_frame(LinkId::local(from), frame).unwrap();
        }
    }

    fn step(&mut self) {
        let (from, to) = (self.random.usize(..PROCESSES), self.random.usize(..PROCESSES));
        self.deliver(from, to);
        let (mtl, net) = &mut self.processes[self.random.usize(..PROCESSES)];
        if !net.transfers.is_empty() && self.random.bool() {
            let next = self.random.usize(..net.transfers.len());
            let (link, token, from, to) = net.transfers.swap_remove(next);
            if self.random.u8(..4) == 0 {
                to.window(0, to.len() / 2).copy_from(&from.window(0, to.len() / 2));
                mtl.on_transfer_aborted(link, token);
            } else {
                to.copy_from(&from);
                mtl.on_transferred(link, token);
            }
        }
        _ = if self.random.u8(..20) == 0 { mtl.pull_stalled(net) } else { mtl.flush(net) };
        for (index, operation) in self.sends.iter_mut().chain(&mut self.receives).enumerate() {
            let mtl = &mut self.processes[operation.process].0;
            let Some(id) = operation.request else { continue };
            if mtl.requests[id].state() == RequestState::Complete {
                let is_send = mtl.requests[id].action == Action::Send;
                (operation.status, operation.request) = (mtl.requests.finish(id), None);
                assert!(
                    !operation.status.failed || (self.lost && mtl.requests.error(id) == loss())
                );
                if is_send {
                    operation.memory.fill(index as u8);
                }
            }
        }
    }

    fn cancel_a_send(&mut self) {
        let send = self.random.choice(&self.sends);
        if let Some((send, id)) = send.and_then(|send| Some((send, send.request?))) {
            self.processes[send.process].0.cancel(id);
        }
    }

    fn run_until_idle(&mut self) {
        let busy = |(mtl, net): &(Native, Net)| {
            !mtl.is_flushed()
                || !net.transfers.is_empty()
                || net.ends.iter().any(|end| end.paused || end.next < end.sent.len())
        };
        while self.processes.iter().any(busy) {
            self.step();
        }
        self.step();
    }

    /// Checks that each receive, in posting order, got its sender's oldest remaining message that
    /// matches.
    fn check(&self, seed: u64) {
        assert!(
            self.processes[0].1.registrations.is_empty(),
            "seed {seed}: a registration outlives its receive"
        );
        let mut left: Vec<_> = self.sends.iter().filter(|send| !send.status.cancelled).collect();
        for receive in &self.receives {
            let fits = |send: &Operation| receive.envelope.accepts(&send.envelope);
            if receive.request.is_some() {
                let is_due = |send: &&Operation| fits(send) && !(self.lost && send.process == 1);
                assert!(!left.iter().any(is_due), "seed {seed}: a receive starves");
                continue;
            }
            if receive.status.failed && receive.status.source == Peer::Any {
                assert_eq!(receive.envelope.source, 1, "seed {seed}: the wrong receive failed");
                continue;
            }
            let sender =
                |send: &Operation| Peer::Rank(send.envelope.source) == receive.status.source;
            let send =
                left.remove(left.iter().position(|send| fits(send) && sender(send)).unwrap());
            if receive.status.failed {
                assert_eq!(send.process, 1, "seed {seed}: the wrong receive failed");
                continue;
            }
            let len = send.original.len().min(receive.memory.len());
            assert_eq!(receive.status.tag, Tag::Is(send.envelope.tag), "seed {seed}");
            assert_eq!(receive.status.bytes, len, "seed {seed}");
            assert_eq!(receive.status.truncated, len < send.original.len(), "seed {seed}");
            assert!(receive.memory[..len] == send.original[..len], "seed {seed}: wrong bytes");
            assert!(receive.memory[len..] == receive.original[len..], "seed {seed}: overrun");
            assert!(send.request.is_none(), "seed {seed}: a received send is still pending");
        }
    }
}

#[test]
fn messages_arrive_whole_and_in_mpi_order_whatever_the_timing() {
    let (mut received, mut cancelled) = (0, 0);
    for seed in 0..150 {
        let mut world = World::new(seed);
        let mut random = world.random.fork();
        for _ in 0..400 {
            let source = random.usize(1..PROCESSES);
            let context = Context::from_bits(2);
            let envelope = Envelope { context, source: source as u32, tag: random.u32(..4) };
            let longest = [0, 44, 100, EAGER_LIMIT, 20_000, 20_000][random.usize(..6)];
            let len = random.usize(longest / 2..=longest);
            match random.u8(..20) {
                0..2 => world.start(source, Action::Send, envelope, len),
                2..4 => world.start(0, Action::Receive, envelope.in_shape(random.usize(..4)), len),
                4 => world.cancel_a_send(),
                _ => world.step(),
            }
            if random.u64(..100) < [0, 5, 100][seed as usize % 3] {
                world.reset(source);
            }
        }
        world.run_until_idle();
        world.check(seed);
        received += world.receives.iter().filter(|receive| receive.request.is_none()).count();
        cancelled += world.sends.iter().filter(|send| send.status.cancelled).count();
    }
    assert!(received > 2000 && cancelled > 200, "{received} received, {cancelled} cancelled");
}

#[test]
fn a_link_that_is_lost_at_any_step_fails_its_requests_and_no_others() {
    const STEPS: usize = 100;
    let (mut failed, mut received_later) = (0, 0);
    for (seed, lost_at) in (0..24).flat_map(|seed| (0..STEPS).map(move |step| (seed, step))) {
        let mut world = World::new(seed);
        let mut random = world.random.fork();
        let context = Context::from_bits(2);
        for step in 0..STEPS {
            if step == lost_at {
                world.lose_link();
            }
            let source = random.usize(1..=PROCESSES) / PROCESSES + 1;
            let envelope = Envelope { context, source: source as u32, tag: random.u32(..2) };
            let len = [0, 44, 2000, EAGER_LIMIT, 9000, 9000][random.usize(..6)];
            match random.u8(..10) {
                0..2 => world.start(source, Action::Send, envelope, len),
                2 => world.start(0, Action::Receive, envelope.in_shape(random.usize(..4)), len),
                _ => (0..3).for_each(|_| world.step()),
            }
        }
        world.run_until_idle();
        let before = world.receives.len();
        while world.processes[0].0.unexpected_messages() != 0 {
            let any = Envelope { context, source: Envelope::ANY, tag: Envelope::ANY };
            world.start(0, Action::Receive, any, 9000);
            world.run_until_idle();
        }
        world.check(seed);
        for send in &world.sends {
            assert!(send.request.is_none(), "seed {seed}, step {lost_at}: a send is stuck");
            assert!(!send.status.failed || send.process == 1, "seed {seed}, step {lost_at}");
        }
        for (mtl, net) in &world.processes {
            assert!(
                mtl.waits_for_input() && !mtl.may_be_stalled() && mtl.awaited_links().count() == 0
            );
            assert!(mtl.unexpected_bytes() == 0 && net.registrations.is_empty(), "seed {seed}");
        }
        assert!(world.processes[0].1.ends[1].sent.is_empty(), "a frame went over the lost link");
        assert!(world.processes[1].1.ends[0].sent.is_empty(), "a frame went over the lost link");
        let of_lost = |receive: &&Operation| receive.status.source == Peer::Rank(1);
        failed += world.receives.iter().filter(of_lost).filter(|it| it.status.failed).count();
        let later = world.receives[before..].iter().filter(of_lost);
        received_later += later.filter(|receive| !receive.status.failed).count();
    }
    assert!(failed > 500 && received_later > 100, "{failed} failed, {received_later} received");
}

#[test]
fn the_buffer_of_a_freed_send_may_be_unmapped_once_it_is_received() {
    use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect};

    const LEN: usize = 1 << 16;
    let can_pull = |world: &World| world.processes[0].1.pulls;
    for mut world in (0..100).map(World::new).filter(can_pull) {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let len = LEN.try_into().unwrap();
        // SAFETY: the mapping is new, and has that many bytes.
        let (memory, buffer) = unsafe {
            let memory = mmap_anonymous(None, len, access, MapFlags::MAP_PRIVATE).unwrap();
            (memory, Buffer::bytes(memory.as_ptr().cast(), LEN))
        };
        let message = Vec::from_iter((0..LEN).map(|at| (at % 251) as u8));
        buffer.write(0, &message);
        let envelope = Envelope { context: Context::from_bits(2), source: 1, tag: 0 };
        let send = Request::new(Action::Send, CommId::WORLD, LinkId::local(0), envelope, buffer);
        let (sender, net) = &mut world.processes[1];
        let id = sender.requests.insert(Request { detached: true, ..send });
        sender.start_send(net, id, 0);
        world.start(0, Action::Receive, envelope, LEN);
        while world.receives[0].request.is_some() {
            world.step();
        }
        // SAFETY: the message has been received, so the memory is ours again.
        unsafe { mprotect(memory, LEN, ProtFlags::PROT_NONE) }.unwrap();
        world.run_until_idle();
        assert!(world.receives[0].memory == message);
        assert_eq!(world.processes[1].0.requests.pending(), 0);
    }
}

#[test]
fn spilled_messages_arrive_whole_and_in_mpi_order() {
    let mut merged = 0;
    for seed in 0..100 {
        let mut world = World::new(seed);
        let mut random = world.random.fork();
        let limits = Limits { budget: 8000, cap: Some(1 << 30), stall: Duration::MAX };
        world.processes[0].0.flow = Flow::new(limits, (0, PROCESSES as u32));
        for round in 0..1200 {
            let source = random.usize(1..PROCESSES);
            let context = Context::from_bits(2 * random.u64(..=seed % 2));
            let envelope = Envelope { context, source: source as u32, tag: random.u32(..9) / 7 };
            let longest = [0, 44, 100, 100, 1000, 2 * EAGER_LIMIT][random.usize(..6)];
            let (len, pattern) = (random.usize(..=longest), envelope.in_shape(random.usize(..4)));
            match random.u8(..20) {
                0..3 if round < 800 => world.start(source, Action::Send, envelope, len),
                3..7 if round > 500 => world.start(0, Action::Receive, pattern, len),
                7 => world.cancel_a_send(),
                _ => world.step(),
            }
            let receiver = &mut world.processes[0].0;
            if round % 100 == 99 {
                receiver.grow_budget(true);
                merged += receiver.unexpected_messages() - receiver.messages.len();
            }
        }
        world.run_until_idle();
        world.check(seed);
        let receiver = &world.processes[0].0;
        let sent = world.sends.iter().filter(|send| !send.status.cancelled).count();
        let received = world.receives.iter().filter(|receive| receive.request.is_none()).count();
        let unmatched: usize = receiver.unmatched().map(|it| it.count).sum();
        assert_eq!(unmatched, sent - received, "seed {seed}");
        assert!(sent > received || receiver.unexpected_bytes() == 0, "seed {seed}");
    }
    assert!(merged > 500, "only {merged} messages were in runs; is TMPDIR full?");
}

#[test]
fn a_frame_that_breaks_the_protocol_is_a_fault_and_no_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut faults = 0;
    for seed in 0..300 {
        let mut world = World::new(seed);
        let envelope = Envelope { context: Context::from_bits(0), source: 0, tag: 0 };
        world.start(0, Action::Send, envelope, 10_000);
        world.start(0, Action::Receive, envelope, 50);
        let (mtl, net) = &mut world.processes[0];
        (net.pulls, net.rdma_ops) = (false, RdmaOps::empty());
        for _ in 0..20 {
            let words = [0; 3].map(|_| [0, 1, 2, 60, 20_000, u64::MAX][random.usize(..6)]);
            let header = Header { kind: random.u8(1..22), key: envelope.to_key(), words };
            let frame = Frame::Full(header, &[0; 100][..random.usize(..100)]);
            if mtl.on_frame(LinkId::local(0), frame).is_err() {
                faults += 1;
                break;
            }
            mtl.flush(net);
        }
    }
    assert!(faults > 250);
}

#[test]
fn a_flood_stays_in_the_budget_and_is_received_last_first() {
    const MESSAGES: u32 = 150;
    let mut throttled = 0;
    for seed in 0..12 {
        let mut world = World::new(seed);
        let envelope = |tag| Envelope { context: Context::from_bits(2), source: 1, tag };
        for tag in 0..MESSAGES {
            world.start(1, Action::Send, envelope(tag), 1000);
        }
        world.run_until_idle();
        let (budget, depth) = (world.processes[0].0.limits().budget, world.processes[0].1.depth);
        let buffered = world.sends.iter().filter(|send| send.request.is_none()).count();
        assert!(buffered <= budget / 1000 + 20 + 2 * depth, "seed {seed}: {buffered} buffered");
        if budget < 100_000 {
            throttled += 1;
            assert!(world.processes[0].0.oldest_deferred_link().is_some());
            assert_eq!(world.processes[1].0.flow.throttled, 1);
        }
        for tag in (0..MESSAGES).rev() {
            world.start(0, Action::Receive, envelope(tag), 1000);
            world.run_until_idle();
            assert!(world.receives.last().unwrap().request.is_none(), "seed {seed}: tag {tag}");
        }
        world.check(seed);
        assert_eq!(world.processes[1].0.flow.throttled, 0, "seed {seed}: never reopened");
    }
    assert!(throttled > 4);
}

#[test]
fn quiescing_brings_every_message_to_its_receiver_even_through_resets() {
    for seed in 0..60 {
        let mut world = World::new(seed);
        let mut random = world.random.fork();
        let trees = [0, 1, 2].map(|rank| {
            let (parent, children) = neighbours(rank, PROCESSES as u32);
            let link = |rank| LinkId::local(rank as usize);
            Tree { parent: parent.map(link), children: children.map(link).collect() }
        });
        for round in 1..=2 {
            for tag in 0..10 {
                let source = random.u32(1..PROCESSES as u32);
                let envelope = Envelope { context: Context::from_bits(2), source, tag };
                world.start(source as usize, Action::Send, envelope, random.usize(..9000));
            }
            let mut quiesced = [false; PROCESSES];
            while quiesced != [true; PROCESSES] {
                let rank = random.usize(..PROCESSES);
                quiesced[rank] = quiesced[rank] || world.processes[rank].0.quiesce(&trees[rank]);
                let arrived = world.processes[0].0.messages.len();
                assert!(!quiesced.contains(&true) || arrived == 10 * round, "seed {seed}");
                world.step();
                if random.u8(..100) == 0 {
                    world.reset(random.usize(1..PROCESSES));
                }
            }
            assert_eq!(world.processes[0].0.unmatched().count(), 10 * round, "seed {seed}");
        }
    }
}
