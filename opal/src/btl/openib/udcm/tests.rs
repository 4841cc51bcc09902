//! Two connection managers on a simulated network, in virtual time.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const KEY: [u8; 16] = [7; 16];
const NAMES: [PeerId; 2] = [PeerId(1, 0), PeerId(1, 1)];

/// One lane's queue pairs, as the owner sees them.
#[derive(Clone, Debug, Default, PartialEq)]
struct Pairs {
    ours: Option<Vec<u8>>,
    theirs: Option<Vec<u8>>,
    connected: bool,
}

struct World {
    ends: [Udcm; 2],
    pairs: BTreeMap<(usize, u8), Pairs>,
    /// Whether each end knows the other, and whether it has been told its address.
    knows: [bool; 2],
    addressed: [bool; 2],
    /// Datagrams with their destinations: those under way, and all that were ever sent.
    flying: Vec<(usize, Vec<u8>)>,
    history: Vec<(usize, Vec<u8>)>,
    /// Every (ours, theirs) that reached RTS.
    joins: BTreeSet<(Vec<u8>, Vec<u8>)>,
    opens: u32,
    rejections: Vec<String>,
    /// The percentage of opens and joins that fail.
    failing: u32,
    rng: Rng,
    now: Instant,
}

fn lane(side: usize, number: u8) -> Lane {
    Lane { peer: NAMES[1 - side], number }
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            ends: [0, 1].map(|side| Udcm::new(KEY, NAMES[side], vec![side as u8; MAX_ADDRESS])),
            pairs: BTreeMap::new(),
            knows: [true; 2],
            addressed: [false; 2],
            flying: Vec::new(),
            history: Vec::new(),
            joins: BTreeSet::new(),
            opens: 0,
            rejections: Vec::new(),
            failing: 0,
            rng: Rng::with_seed(seed),
            now: Instant::now(),
        }
    }

    fn connect(&mut self, side: usize, number: u8) {
        self.ends[side].connect(lane(side, number));
        self.addressed[side] = true;
    }

    fn serve(&mut self, side: usize) {
        while let Some(action) = self.ends[side].next_action() {
            let works = self.rng.u32(..100) >= self.failing;
            match action {
                Action::Address { peer, address } => {
                    assert_eq!((peer, address), (NAMES[1 - side], vec![1 - side as u8; 600]));
                    self.addressed[side] = true;
                }
                Action::Open { lane } => {
                    assert!(self.addressed[side]);
                    self.opens += 1;
                    let ours = works.then(|| self.opens.to_le_bytes().repeat(MAX_QUEUE_PAIRS / 4));
                    let pairs = Pairs { ours: ours.clone(), ..Pairs::default() };
                    self.pairs.insert((side, lane.number), pairs);
                    self.ends[side].opened(lane, ours, self.now);
                }
                Action::Join { lane, theirs } => {
                    let pairs = self.pairs.get_mut(&(side, lane.number)).unwrap();
                    assert_eq!(pairs.theirs.replace(theirs.clone()), None, "joined twice");
                    self.joins.extend(works.then_some((pairs.ours.clone().unwrap(), theirs)));
                    self.ends[side].joined(lane, works, self.now);
                }
                Action::Connected { lane } => {
                    let pairs = self.pairs.get_mut(&(side, lane.number)).unwrap();
                    let (ours, theirs) = pairs.ours.clone().zip(pairs.theirs.clone()).unwrap();
                    assert!(self.joins.contains(&(ours.clone(), theirs.clone())));
                    assert!(self.joins.contains(&(theirs, ours)), "the peer is not ready");
                    assert!(!std::mem::replace(&mut pairs.connected, true), "connected twice");
                }
                Action::Send { datagram, .. } | Action::Refuse { datagram } => {
                    assert!(datagram.len() <= 1000);
                    self.history.push((1 - side, datagram.clone()));
                    self.flying.push((1 - side, datagram));
                }
                Action::Deferred { .. } => unreachable!("no end defers"),
                Action::Rejected { lane, why } => {
                    self.pairs.remove(&(side, lane.number));
                    self.rejections.push(why);
                }
            }
        }
    }

    fn serve_both(&mut self) {
        self.serve(0);
        self.serve(1);
    }

    fn deliver(&mut self, (side, datagram): (usize, Vec<u8>)) {
        self.ends[side].receive(&datagram, |_| self.knows[side]);
    }

    /// Moves to the next deadline, if there is one.
    fn wait(&mut self) -> bool {
        let Some(due) = self.ends.iter().filter_map(Udcm::deadline).min() else { return false };
        self.now = due;
        self.ends.iter_mut().for_each(|end| end.tick(due));
        true
    }

    /// Delivers the oldest datagram, or else waits. False when nothing is left to happen.
    fn step(&mut self) -> bool {
        self.serve_both();
        if self.flying.is_empty() {
            return self.wait();
        }
        let next = self.flying.remove(0);
        self.deliver(next);
        true
    }

    fn settle(&mut self) {
        assert!((0..5000).any(|_| !self.step()), "it never comes to rest");
    }

    #[track_caller]
    fn assert_connected(&self, number: u8) {
        let (a, b) = (&self.pairs[&(0, number)], &self.pairs[&(1, number)]);
        assert!(a.connected && b.connected && a.ours == b.theirs && b.ours == a.theirs);
    }
}

#[test]
fn one_end_or_both_connect_with_no_timeout_and_leave_none_behind() {
    for callers in [&[0][..], &[1], &[0, 1]] {
        let mut world = World::new(0);
        let start = world.now;
        callers.iter().for_each(|&side| world.connect(side, 0));
        world.settle();
        world.assert_connected(0);
        assert_eq!((world.opens, world.history.len(), world.now), (2, 6, start));
    }
}

#[test]
fn any_datagrams_of_a_handshake_may_be_lost() {
    for lost in 0..1 << 10 {
        let mut world = World::new(0);
        world.connect(0, 0);
        for bit in 0..10 {
            world.serve_both();
            if lost >> bit & 1 == 1 && !world.flying.is_empty() {
                world.flying.remove(0);
            } else {
                world.step();
            }
        }
        world.settle();
        world.assert_connected(0);
        assert_eq!(world.opens, 2);
    }
}

#[test]
fn a_new_attempt_may_start_at_every_step() {
    let starts = || (0..9).flat_map(|steps| [&[0][..], &[1], &[0, 1], &[1, 1]].map(|s| (steps, s)));
    for (first, second) in starts().flat_map(|first| starts().map(move |second| (first, second))) {
        let mut world = World::new(0);
        world.connect(0, 0);
        for (steps, sides) in [first, second] {
            (0..steps).for_each(|_| _ = world.step());
            sides.iter().for_each(|&side| world.connect(side, 0));
        }
        world.settle();
        world.assert_connected(0);
    }
}

#[test]
fn the_ends_converge_after_any_disorder_and_old_datagrams_change_nothing() {
    for seed in 0..1000 {
        let mut world = World::new(seed);
        world.failing = [0, 30][seed as usize % 2];
        for _ in 0..150 {
            let (side, number) = (world.rng.usize(..2), world.rng.u8(..2));
            let pick = world.rng.usize(..1 << 20);
            match world.rng.u32(..40) {
                0..2 => world.connect(side, number),
                2 if seed % 4 > 1 => world.knows[side] ^= true,
                3 if seed % 8 > 5 => {
                    world.ends[side].abandon(lane(side, number));
                    world.pairs.remove(&(side, number));
                }
                3..7 => _ = world.wait(),
                7..10 if !world.history.is_empty() => {
                    world.deliver(world.history[pick % world.history.len()].clone());
                }
                roll @ 10..28 if !world.flying.is_empty() => {
                    let datagram = world.flying.swap_remove(pick % world.flying.len());
                    if roll >= 14 {
                        world.deliver(datagram);
                    }
                }
                _ => world.serve(side),
            }
        }
        (world.failing, world.knows) = (0, [true; 2]);
        world.settle();
        for number in 0..2 {
            // A lane that was never used, or was rejected or abandoned, can be connected from either end.
            if (0..2).any(|side| !world.pairs.contains_key(&(side, number))) {
                world.connect(seed as usize / 4 % 2, number);
                world.settle();
            }
            world.assert_connected(number);
        }

        let before = world.pairs.clone();
        world.flying = world.history.clone();
        world.rng.shuffle(&mut world.flying);
        world.settle();
        assert_eq!(world.pairs, before, "seed {seed}");
    }
}

#[test]
fn repeats_back_off_to_a_second_until_the_lane_is_abandoned() {
    let mut world = World::new(0);
    world.connect(0, 0);
    for (sent, wait) in (1..).zip([50, 100, 200, 400, 800].into_iter().chain([1000; 40])) {
        world.serve(0);
        let before = world.now;
        assert!(world.wait());
        assert_eq!((world.flying.len(), (world.now - before).as_millis()), (sent, wait));
    }
    world.ends[0].abandon(lane(0, 0));
    assert_eq!((world.ends[0].deadline(), world.ends[0].next_action()), (None, None));
}

#[test]
fn an_unknown_peer_is_rejected_and_may_be_called_later() {
    let mut world = World::new(0);
    world.knows[1] = false;
    for _ in 0..3 {
        world.connect(0, 0);
        world.settle();
    }
    assert_eq!(world.rejections, [explain(UNKNOWN_PEER); 3]);
    assert!(world.ends[1].ends.is_empty());

    world.knows[1] = true;
    world.connect(1, 0);
    world.settle();
    world.assert_connected(0);
}

#[test]
fn another_process_or_version_is_rejected() {
    let mut world = World::new(0);
    world.ends[1] = Udcm::new(KEY, PeerId(9, 9), Vec::new());
    world.connect(0, 0);
    world.settle();
    assert_eq!(world.rejections, [explain(WRONG_PROCESS)]);

    let mut world = World::new(0);
    world.connect(0, 0);
    world.serve(0);
    let ours = Message::decode(&KEY, &world.history[0].1).unwrap();
    world.flying[0].1 = Message { body: Body::Foreign, ..ours }.encode(&KEY);
    world.settle();
    assert_eq!(world.rejections, [explain(WRONG_VERSION)]);
}

#[test]
fn a_lane_to_oneself_joins_its_own_queue_pairs() {
    let (me, now) = (NAMES[0], Instant::now());
    let (mut udcm, lane) = (Udcm::new(KEY, me, vec![5]), Lane { peer: me, number: 3 });
    for ours in [vec![1], vec![2]] {
        udcm.connect(lane);
        assert_eq!(udcm.next_action(), Some(Action::Open { lane }));
        udcm.opened(lane, Some(ours.clone()), now);
        assert_eq!(udcm.next_action(), Some(Action::Address { peer: me, address: vec![5] }));
        assert_eq!(udcm.next_action(), Some(Action::Join { lane, theirs: ours }));
        udcm.joined(lane, true, now);
        assert_eq!(udcm.next_action(), Some(Action::Connected { lane }));
        assert_eq!((udcm.next_action(), udcm.deadline()), (None, None));
    }
}

#[test]
fn an_answer_to_an_earlier_attempt_is_ignored() {
    let World { ends: [mut udcm, _], now, .. } = World::new(0);
    let lane = lane(0, 0);
    udcm.connect(lane);
    assert_eq!(udcm.next_action(), Some(Action::Open { lane }));
    udcm.connect(lane);
    udcm.opened(lane, Some(vec![1]), now);
    assert_eq!((udcm.next_action(), udcm.next_action()), (Some(Action::Open { lane }), None));
}

#[test]
fn damaged_and_unsigned_datagrams_are_dropped() {
    let mut world = World::new(0);
    world.connect(0, 0);
    world.serve(0);
    let good = world.flying.remove(0).1;
    let signed = |bytes: &[u8]| [bytes, &crate::net::sign(&KEY, &[bytes])].concat();
    let mut bad = vec![Message::decode(&KEY, &good).unwrap().encode(&[8; 16])];
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 1;
        bad.extend([flipped, good[..at].to_vec()]);
    }
    // Signed, but cut off before the address ends, or too long.
    bad.extend((0..good.len() - 16 - MAX_QUEUE_PAIRS).map(|length| signed(&good[..length])));
    bad.push(signed(&good));
    bad.into_iter().for_each(|datagram| world.deliver((1, datagram)));
    assert!(world.ends[1].ends.is_empty() && world.ends[1].next_action().is_none());
}
