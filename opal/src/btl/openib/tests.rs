//! The transport at its own interface, between endpoints in one process. Those that take a `Rig`
//! run on the simulator and on real devices.

mod eviction;
mod failover;

use std::time::{Duration, Instant};

use super::Openib;
use crate::btl::transport::NetworkTransport;
use crate::btl::*;
use crate::buffer::Buffer;
use crate::class::FastMap;
use crate::mca::Settings;
use crate::net::PeerId;
use crate::verbs::Verbs;
use crate::verbs::sim::{Adapter, Atomics, Fabric, Faults, Hardware};

const PER_PEER: &str = "P,256,8,4,2:P,65536,4";
const XRC: &str = "X,256,64:X,65536,16";

/// What has arrived: the number and the payload of each frame.
#[derive(Default)]
pub(super) struct Frames(pub Vec<(u64, Vec<u8>)>);

impl Sink for Frames {
    fn frame(&mut self, _: LinkId, frame: Frame<'_>) {
        let (Frame::Short(key, bytes) | Frame::Full(Header { key, .. }, bytes)) = frame;
        self.0.push((key[0], bytes.to_vec()));
    }
}

pub(super) struct End {
    pub openib: Openib,
    pub frames: Frames,
    sent: u64,
    /// The latest epoch and whether this end leads it: of any link, and then of each link.
    epoch: (u64, bool),
    epochs: FastMap<usize, (u64, bool)>,
    /// The events that are not the recovery's.
    pub events: Vec<LinkEvent>,
}

fn payload(number: u64, longest: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let longest = [40, 40, 200, 3000, 40_000][random.usize(..5)].min(longest);
    let mut bytes = vec![0; random.usize(..=longest)];
    random.fill(&mut bytes);
    bytes
}

impl End {
    pub fn open(verbs: &Verbs, rank: u64, settings: &[(&str, &str)]) -> Self {
        let always = [("use_eager_rdma", "1"), ("warn_no_device_params_found", "0")];
        let named = |&(name, value): &(&str, &str)| (format!("btl_openib_{name}"), value.into());
        let settings = always.iter().chain(settings).map(named).collect::<Vec<_>>();
        let (settings, me) = (Settings::load_with(&settings).unwrap(), PeerId(7, rank));
        let numbering = Numbering::new(LinkId::local(1), Kind::Openib);
        let openib = Openib::open_on(verbs, &settings, [9; 16], me, "host", numbering).unwrap();
        let (frames, sent, epoch, epochs, events) = Default::default();
        Self { openib, frames, sent, epoch, epochs, events }
    }

    fn meet(&mut self, rank: u64, address: &[u8]) -> LinkId {
        self.openib.add(PeerId(7, rank), address).unwrap()
    }

    /// Polls, and plays the part of the layer above in a recovery.
    fn poll(&mut self) {
        self.openib.poll(true, &mut self.frames);
        while let Some((link, event)) = self.openib.next_event() {
            let index = self.openib.index(link).unwrap();
            let ours = self.openib.received(index);
            match event {
                LinkEvent::Connected { epoch, leads } => {
                    self.epoch = (epoch, leads);
                    self.epochs.insert(index, self.epoch);
                    if !leads {
                        self.openib.signal(index, [epoch, ours]);
                    }
                }
                LinkEvent::Signal([epoch, theirs]) if epoch >= self.epochs[&index].0 => {
                    if self.epochs[&index].1 {
                        self.openib.signal(index, [epoch, ours]);
                    }
                    assert!(self.openib.replay(index, theirs));
                }
                LinkEvent::Signal(_) => {}
                other => self.events.push(other),
            }
        }
    }

    fn send(&mut self, link: usize, longest: usize) -> bool {
        let key = [self.sent, 0];
        // SAFETY: the send copies the bytes before it returns.
        let sent = unsafe {
            Buffer::reading(&payload(self.sent, longest), |bytes| match bytes.len() {
                ..=SHORT_PAYLOAD => self.openib.send_short(link, key, bytes),
                _ => {
                    let header = Header { kind: 1, key, words: [0; 3] };
                    self.openib.send(link, &header, (bytes, 0), false).is_some()
                }
            })
        };
        self.sent += u64::from(sent);
        sent
    }
}

/// Two ends, each the other's first link.
pub(super) struct Rig(pub [End; 2], pub LinkId);

impl Rig {
    pub fn new(mut ends: [End; 2]) -> Self {
        let addresses = ends.each_ref().map(|end| end.openib.address().to_vec());
        ends[1].meet(0, &addresses[0]);
        let link = ends[0].meet(1, &addresses[1]);
        Self(ends, link)
    }

    pub fn on(adapters: &[Adapter; 2], settings: &[(&str, &str)]) -> Self {
        Self::new([0, 1].map(|at| End::open(&adapters[at].verbs(), at as u64, settings)))
    }

    pub fn run_until(&mut self, mut done: impl FnMut(&mut [End; 2]) -> bool) {
        let started = Instant::now();
        while !done(&mut self.0) {
            assert!(started.elapsed() < Duration::from_secs(60), "stuck: {:?}", self.0[0].events);
            self.0.iter_mut().for_each(End::poll);
        }
    }

    /// Each end sends `more` frames, with `interfere` run between polls, and all must come in order.
    pub fn trade(&mut self, more: u64, longest: usize, mut interfere: impl FnMut(u64)) {
        let (first, total) = (self.0[0].sent, self.0[0].sent + more);
        self.run_until(|ends| {
            for end in &mut *ends {
                (0..5).find(|_| end.sent == total || !end.send(0, longest));
            }
            interfere(ends[0].sent - first);
            ends.iter().all(|end| end.frames.0.len() as u64 >= more)
        });
        for end in &mut self.0 {
            let expected = (first..total).map(|number| (number, payload(number, longest)));
            assert!(end.frames.0.drain(..).eq(expected));
            assert_eq!(end.events, []);
        }
    }

    /// Puts and then gets `len` bytes.
    pub fn transfer(&mut self, len: usize, mut interfere: impl FnMut()) {
        for (way, to) in [(Direction::Put, RdmaOps::PUT), (Direction::Get, RdmaOps::GET)] {
            let mut memory = [1, 2].map(|seed| vec![seed; len]);
            let from = usize::from(way == Direction::Get);
            fastrand::Rng::with_seed(len as u64).fill(&mut memory[from]);
            let expected = memory[from].clone();
            // SAFETY: the memory is left alone until the transfer is over.
            let [ours, theirs] =
                memory.each_mut().map(|it| unsafe { Buffer::bytes(it.as_mut_ptr(), len) });
            let (number, handle) = self.0[1].openib.register(&theirs, to).unwrap();
            assert!(self.0[0].openib.transfer(self.1, way, &ours, handle, 5));
            self.run_until(|ends| (interfere(), !ends[0].events.is_empty()).1);
            assert_eq!(std::mem::take(&mut self.0[0].events), [LinkEvent::Transferred(5)]);
            self.0[1].openib.deregister(number);
            assert!(memory.iter().all(|bytes| *bytes == expected));
        }
    }

    /// Runs atomics on a word of the peer, and on one of the end's own through a link to itself.
    fn count_atomically(&mut self) {
        let own = self.0[0].openib.address().to_vec();
        for (link, owner) in [(self.1, 1), (self.0[0].meet(0, &own), 0)] {
            let mut word = Box::new(40u64);
            // SAFETY: the word is left alone until it is deregistered.
            let buffer = unsafe { Buffer::bytes((&raw mut *word).cast(), 8) };
            let (number, handle) =
                self.0[owner].openib.register(&buffer, RdmaOps::ATOMICS).unwrap();
            let steps =
                [Atomic::FetchAdd(2), Atomic::CompareSwap(41, 0), Atomic::CompareSwap(42, 9)];
            for (atomic, old) in steps.into_iter().zip([40, 42, 42]) {
                self.run_until(|ends| ends[0].openib.atomic(link, atomic, handle, 1));
                self.run_until(|ends| !ends[0].events.is_empty());
                assert_eq!(
                    std::mem::take(&mut self.0[0].events),
                    [LinkEvent::Fetched(1, Some(old))]
                );
            }
            self.0[owner].openib.deregister(number);
            assert_eq!(*word, 9);
        }
    }

    pub fn exercise(mut self) {
        self.trade(600, usize::MAX, |_| {});
        self.transfer(9 << 20, || {});
        self.count_atomically();
    }
}

fn fabric(hardware: Hardware, seed: u64) -> (Fabric, [Adapter; 2]) {
    let fabric = Fabric::manual();
    fabric.set_faults(Faults { seed, delay: 3, loss: 0.2, duplication: 0.2 });
    fabric.set_longest_retry(Duration::from_millis(5));
    let adapters = [0, 1].map(|_| fabric.add(hardware.clone()));
    (fabric, adapters)
}

pub(super) fn one_port() -> Hardware {
    Hardware { ports: 1, ..Hardware::infiniband() }
}

#[test]
#[ignore = "runs in the verbs VM"]
fn frames_transfers_and_atomics_cross_real_devices() {
    for queues in ["", PER_PEER] {
        let open = |(rank, device)| {
            End::open(
                &Verbs::load().unwrap(),
                rank,
                &[("if_include", device), ("receive_queues", queues)],
            )
        };
        Rig::new([(0, "rxe0"), (1, "rxe1")].map(open)).exercise();
    }
}

#[test]
fn frames_transfers_and_atomics_cross_every_kind_of_queue() {
    let reversed = Hardware { atomics: Atomics::BigEndian, ..Hardware::infiniband() };
    for (hardware, queues) in [(Hardware::soft_roce(), ""), (reversed, PER_PEER), (one_port(), XRC)]
    {
        let (fabric, adapters) = fabric(hardware, 1);
        Rig::on(&adapters, &[("receive_queues", queues)]).exercise();
        assert!(queues != PER_PEER || fabric.counters().not_ready == 0, "a credit was overdrawn");
        fabric.assert_clean();
    }
}

#[test]
fn a_link_has_the_rdma_operations_and_the_mtu_that_both_ends_have() {
    let fabric = Fabric::manual();
    let lesser = Hardware { atomics: Atomics::None, mtu: 1024, ..one_port() };
    let [a, b] = [one_port(), lesser].map(|hardware| fabric.add(hardware).verbs());
    let mut rig = Rig::new([
        End::open(&a, 0, &[("flags", "send,get,atomics"), ("mtu", "4096")]),
        End::open(&b, 1, &[]),
    ]);
    assert!(rig.0.iter().all(|end| end.openib.rdma_ops(rig.1) == RdmaOps::GET));
    rig.trade(50, usize::MAX, |_| {});
    fabric.assert_no_misuse();
}

#[test]
fn queue_pairs_that_fail_at_any_moment_lose_and_double_nothing() {
    for seed in 0..9 {
        let hardware = Hardware { ports: 1 + seed as u8 % 2, ..Hardware::infiniband() };
        let (fabric, adapters) = fabric(hardware, seed);
        fabric.set_faults(Faults { seed, delay: 3, loss: 0.0, duplication: 0.2 });
        let queues = ["", PER_PEER, XRC][seed as usize % 3];
        let mut rig = Rig::on(&adapters, &[("receive_queues", queues)]);
        let (mut random, mut failures) = (fastrand::Rng::with_seed(seed), 0);
        let mut fail = |chance: u32| {
            let adapter = &adapters[random.usize(..2)];
            if let Some(pair) =
                random.choice(adapter.connections()).filter(|_| random.u32(..chance) == 0)
            {
                failures += u32::from(failures < 40 && adapter.fail_pair(pair));
            }
        };
        rig.trade(600, usize::MAX, |_| fail(20));
        rig.transfer(3 << 20, || fail(10));
        assert!(failures > 2 && rig.0[0].epoch.0 > 1, "seed {seed}");
        drop(rig);
        fabric.assert_clean();
    }
}

#[test]
fn frames_whose_acknowledgements_were_lost_are_not_delivered_again() {
    let (fabric, adapters) = fabric(one_port(), 1);
    let (mut rig, mut since) = (Rig::on(&adapters, &[]), None);
    rig.trade(400, usize::MAX, |sent| {
        let lately = || since.get_or_insert_with(Instant::now).elapsed().as_millis() < 100;
        adapters[0].lose_acknowledgements(sent > 100 && { lately }());
    });
    assert!(rig.0[0].epoch.0 > 1);
    fabric.assert_no_misuse();
}

#[test]
fn transfers_are_striped_and_outlive_a_port_and_a_device() {
    let fabric = Fabric::manual();
    let adapters = [0; 6].map(|_| fabric.add(one_port()));
    let host = |at: usize| fabric.host(&adapters[3 * at..][..3].iter().collect::<Vec<_>>());
    let mut rig = Rig::new([0, 1].map(|at| End::open(&host(at), at as u64, &[])));
    rig.trade(100, usize::MAX, |_| {});
    rig.transfer(6 << 20, || {});
    let used = adapters[..3].iter().filter(|adapter| adapter.counters().read_bytes >= 1 << 20);
    assert_eq!(used.count(), if rig.0[0].openib.adapters[0].is_caching() { 3 } else { 1 });
    rig.trade(300, usize::MAX, |sent| adapters[0].set_port(1, sent < 100));
    let mut kill = Some(&adapters[4]);
    rig.transfer(6 << 20, || kill.take().into_iter().for_each(Adapter::kill));
    rig.trade(300, usize::MAX, |_| {});
    drop(rig);
    fabric.assert_clean();
}

#[test]
fn a_migrating_connection_goes_on_without_a_recovery() {
    let (fabric, adapters) = fabric(one_port(), 1);
    let mut rig = Rig::on(&adapters, &[("apm_lmc", "2")]);
    rig.trade(50, usize::MAX, |_| {});
    assert!(adapters[0].connections().into_iter().all(|pair| adapters[0].migrate(pair)));
    rig.trade(200, usize::MAX, |_| {});
    assert_eq!(rig.0[0].epoch.0, 1);
    fabric.assert_no_misuse();
}

#[test]
fn a_link_that_stays_down_is_reported_with_its_port() {
    let (_fabric, adapters) = fabric(one_port(), 1);
    let mut rig = Rig::on(&adapters, &[("connect_timeout", "2")]);
    rig.trade(10, 40, |_| {});
    adapters[0].set_port(1, false);
    rig.run_until(|ends| !ends[0].events.is_empty());
    assert!(matches!(&rig.0[0].events[0], LinkEvent::Failed(why) if why.contains("sim0:1")));
}

#[test]
fn a_short_send_is_one_inline_post_and_a_cached_buffer_is_registered_once() {
    let (fabric, adapters) = fabric(one_port(), 1);
    let mut rig = Rig::on(&adapters, &[]);
    rig.trade(100, 40, |_| {});
    fabric.set_faults(Faults::default());
    let before = adapters[0].counters();
    for _ in 0..1600 {
        assert!(rig.0[0].send(0, 40));
        rig.0.iter_mut().for_each(End::poll);
    }
    let after = adapters[0].counters();
    assert_eq!(
        (after.posts - before.posts, after.inline_posts - before.inline_posts),
        (1600, 1600)
    );
    assert_eq!(after.signalled_posts - before.signalled_posts, 100);
    assert_eq!((after.registrations, after.sent_bytes), (before.registrations, before.sent_bytes));

    let mut memory = [vec![1; 40 << 20], vec![0; 40 << 20]];
    // SAFETY: the memory is left alone until the transfers are over.
    let [ours, theirs] =
        memory.each_mut().map(|it| unsafe { Buffer::bytes(it.as_mut_ptr(), 1 << 20) });
    let (_, handle) = rig.0[1].openib.register(&theirs, RdmaOps::PUT).unwrap();
    for round in 1..=5 {
        assert!(rig.0[0].openib.transfer(rig.1, Direction::Put, &ours, handle, 0));
        rig.run_until(|ends| ends[0].events.len() == round);
    }
    let last = adapters[0].counters();
    assert_eq!(
        (last.written_bytes - after.written_bytes, last.sent_bytes),
        (5 << 20, after.sent_bytes)
    );
    let cached = rig.0[0].openib.adapters[0].is_caching();
    assert_eq!(last.registrations - after.registrations, if cached { 1 } else { 5 });
    drop(rig);
}

#[test]
fn a_sleeping_process_is_sent_nothing_through_its_ring() {
    let (_fabric, adapters) = fabric(one_port(), 1);
    let mut rig = Rig::on(&adapters, &[]);
    rig.trade(100, 40, |_| {});
    rig.0[1].openib.prepare_to_sleep();
    (0..50).for_each(|_| rig.0.iter_mut().for_each(End::poll));
    let written = adapters[0].counters().written_bytes;
    rig.trade(10, 40, |_| {});
    assert!(written > 0 && adapters[0].counters().written_bytes == written);
    rig.trade(200, 40, |_| {});
    assert!(adapters[0].counters().written_bytes > written);
}

#[test]
fn registered_memory_does_not_grow_with_the_peers() {
    let fabric = Fabric::manual();
    let (centre, others) = (fabric.add(one_port()), fabric.add(one_port()));
    let mut hub = End::open(&centre.verbs(), 0, &[("max_eager_rdma", "2")]);
    let (at_first, address) = (centre.counters().registered_bytes, hub.openib.address().to_vec());
    for rank in 1..=8 {
        let mut spoke = End::open(&others.verbs(), rank, &[]);
        spoke.meet(0, &address);
        hub.frames.0.clear();
        let mut rig = Rig([hub, spoke], LinkId::NONE);
        rig.run_until(|[hub, spoke]| {
            (spoke.sent < 50 && spoke.send(0, 40), hub.frames.0.len() == 50).1
        });
        [hub, _] = rig.0;
    }
    assert_eq!(centre.counters().registered_bytes - at_first, 2 * 64 * 256);
}
