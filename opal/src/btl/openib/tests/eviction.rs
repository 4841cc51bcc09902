//! More peers than a process has queue pairs for.

use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};

use super::*;

/// The ranks of a job, of which each knows those that it has been introduced to.
struct Job {
    ends: Vec<End>,
    /// What is still to be sent: from whom, on which of its links, and the frames' numbers.
    errands: Vec<(usize, usize, std::ops::Range<u64>)>,
    /// Which ranks are polled.
    is_awake: fn(&[End], usize) -> bool,
}

impl Job {
    fn new(ends: Vec<End>) -> Self {
        Self { ends, errands: Vec::new(), is_awake: |_, _| true }
    }

    fn link(&mut self, from: usize, to: usize) -> LinkId {
        let address = self.ends[to].openib.address().to_vec();
        self.ends[from].meet(to as u64, &address)
    }

    /// The numbers of a rank's frames start at its own multiple of 1000.
    fn order(&mut self, from: usize, to: usize, frames: u64) {
        let (link, first) = (self.link(from, to), 1000 * from as u64);
        let index = self.ends[from].openib.index(link).unwrap();
        self.errands.push((from, index, first..first + frames));
    }

    fn run_until(&mut self, mut done: impl FnMut(&mut [End]) -> bool) {
        let started = Instant::now();
        while !done(&mut self.ends) {
            assert!(started.elapsed() < Duration::from_secs(60), "stuck: {:?}", self.errands);
            for rank in 0..self.ends.len() {
                if (self.is_awake)(&self.ends, rank) {
                    self.ends[rank].poll();
                }
            }
            self.errands.retain_mut(|(from, link, numbers)| {
                self.ends[*from].sent = numbers.start;
                let went =
                    numbers.clone().take(3).take_while(|_| self.ends[*from].send(*link, 3000));
                numbers.start += went.count() as u64;
                !numbers.is_empty()
            });
        }
    }

    /// Runs until `total` frames have come, and checks that each rank's came in order.
    fn deliver(&mut self, total: usize) {
        self.run_until(|ends| ends.iter().map(|end| end.frames.0.len()).sum::<usize>() >= total);
        assert_eq!(self.errands, []);
        for end in &mut self.ends {
            let mut next = std::collections::HashMap::new();
            for (number, bytes) in end.frames.0.drain(..) {
                let next = next.entry(number / 1000).or_insert(0);
                assert!(number % 1000 == *next && bytes == payload(number, 3000));
                *next += 1;
            }
        }
    }
}

/// Each rank has room for two to five of its eleven peers.
#[test]
fn an_all_to_all_completes_within_the_queue_pairs_of_the_device() {
    const RANKS: usize = 12;
    for (seed, ports, queues, max_pairs) in [(1, 1, "", 96), (2, 2, PER_PEER, 72), (3, 1, XRC, 80)]
    {
        let (fabric, adapters) = fabric(Hardware { ports, max_pairs, ..one_port() }, seed);
        fabric.set_faults(Faults { seed, delay: 3, loss: 0.02, duplication: 0.2 });
        let open = |rank: usize| {
            let verbs = adapters[rank % 2].verbs();
            let mut end = End::open(&verbs, rank as u64, &[("receive_queues", queues)]);
            end.openib.share_devices(RANKS as u32 / 2);
            end
        };
        let mut job = Job::new((0..RANKS).map(open).collect());
        let pairs =
            (0..RANKS).flat_map(|from| (1..RANKS).map(move |by| (from, (from + by) % RANKS)));
        let mut memory = vec![[0u64; 512]; RANKS];
        let source = [7u64; 256];
        // SAFETY: the memory is left alone until the transfers are over, and the source is only read.
        let (theirs, ours) = unsafe {
            let whole = |it: &mut [u64; 512]| Buffer::bytes(it.as_mut_ptr().cast(), 4096);
            let source = Buffer::bytes(source.as_ptr().cast_mut().cast(), 2048);
            (Vec::from_iter(memory.iter_mut().map(whole)), source)
        };
        let expose = |(end, buffer): (&mut End, _)| end.openib.register(buffer, RdmaOps::all());
        let registered = Vec::from_iter(job.ends.iter_mut().zip(&theirs).flat_map(expose));
        let mut atomics = Vec::new();
        for (from, to) in pairs {
            let (link, handle) = (job.link(from, to), registered[to].1);
            let half = MemoryHandle { address: handle.address + 2048, ..handle };
            assert!(job.ends[from].openib.transfer(link, Direction::Put, &ours, half, 0));
            atomics.push((from, link, handle));
            job.order(from, to, 8);
        }
        job.run_until(|ends| {
            atomics.retain(|&(from, link, word)| {
                !ends[from].openib.atomic(link, Atomic::FetchAdd(1), word, 0)
            });
            ends.iter().all(|end| end.events.len() >= 2 * (RANKS - 1))
        });
        job.deliver(8 * RANKS * (RANKS - 1));
        let is_good =
            |it: &_| matches!(it, LinkEvent::Transferred(_) | LinkEvent::Fetched(_, Some(_)));
        assert!(job.ends.iter().all(|end| end.events.iter().all(is_good)), "seed {seed}");
        drop(job);
        assert!(memory.iter().all(|it| it[0] == RANKS as u64 - 1 && it[256..] == source));
        let most = adapters.each_ref().map(|adapter| adapter.counters().most_pairs as u32);
        assert!(most.iter().all(|&most| most <= max_pairs - max_pairs / 8), "{most:?}");
        fabric.assert_clean();
    }
}

/// One rank of the job is run. It talks to more peers than it has room for, and then calls all the
/// rest, which are only addresses.
#[test]
fn a_rank_among_128_on_each_of_1000_hosts_keeps_to_its_share_of_the_queue_pairs() {
    let (_, most_descriptors) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, most_descriptors, most_descriptors).unwrap();
    for (device, max_pairs, peers, expected) in
        [("qedr", 8568, 20, 57), ("mlx5", 131_072, 230, 893)]
    {
        let fabric = Fabric::manual();
        let ours = fabric.add(Hardware { max_pairs, ..one_port() });
        let theirs = fabric.add(one_port());
        let few = [("receive_queues", "S,256,8,4:S,2048,8,4:S,12288,8,4:S,65536,8,4")];
        let open = |rank| End::open(&[&theirs, &ours][usize::from(rank == 0)].verbs(), rank, &few);
        let mut job = Job::new((0..=peers as u64).map(open).collect());
        job.ends[0].openib.share_devices(128);
        // Each poll takes a step of the whole fabric, so peers with nothing to do are left out.
        job.is_awake = |ends, rank| {
            let links = &ends[0].openib.links;
            rank == 0
                || links.get(rank - 1).is_some_and(|it| rank == links.len() || it.tx.is_closing())
        };
        for peer in 1..=peers {
            job.order(0, peer, 1);
            job.run_until(|ends| !ends[peer].frames.0.is_empty());
        }
        job.deliver(peers);

        let absent = job.ends[1].openib.address().to_vec();
        for rank in 1000..1000 + 127_872 - peers as u64 {
            let link = job.ends[0].meet(rank, &absent);
            let index = job.ends[0].openib.index(link).unwrap();
            assert!(!job.ends[0].openib.connect(index));
        }
        let mut rounds = 0..6;
        job.run_until(|_| rounds.next().is_none());
        let most = ours.counters().most_pairs;
        println!(
            "{device}: {most} queue pairs for a rank, and {} of {max_pairs} for 128",
            128 * most
        );
        assert!(most == expected && 128 * most <= max_pairs.into(), "{most} on {device}");
        fabric.assert_no_misuse();
    }
}

#[test]
fn a_neighbour_keeps_its_connection_while_other_peers_come_and_go() {
    let (fabric, adapters) = fabric(one_port(), 1);
    fabric.set_faults(Faults::default());
    let open =
        |rank| End::open(&adapters[rank as usize % 2].verbs(), rank, &[("max_queue_pairs", "17")]);
    let mut job = Job::new((0..12).map(open).collect());
    for newcomer in 2..12 {
        for (peer, frames) in [(1, 5), (newcomer, 1)] {
            job.order(0, peer, frames);
            job.deliver(frames as usize);
        }
    }
    let is_connected = |end: &&End| end.openib.links[0].current.is_some();
    assert!(job.ends[1..].iter().filter(is_connected).count() <= 5);
    assert_eq!(job.ends[1].epoch.0, 1);
}

#[test]
fn queue_pairs_that_fail_while_a_connection_is_being_closed_lose_nothing() {
    const RANKS: usize = 6;
    let run = |seed: u64| {
        let hardware = Hardware { ports: 1 + seed as u8 % 2, ..one_port() };
        let (fabric, adapters) = fabric(hardware, seed);
        fabric.set_faults(Faults { seed, delay: 3, loss: 0.0, duplication: 0.2 });
        let few = [("max_queue_pairs", "9")];
        let open = |rank: usize| End::open(&adapters[rank % 2].verbs(), rank as u64, &few);
        let mut job = Job::new((0..RANKS).map(open).collect());
        for from in 0..RANKS {
            (1..RANKS).for_each(|by| job.order(from, (from + by) % RANKS, 8));
        }
        let (mut random, mut failures) = (fastrand::Rng::with_seed(seed), 0);
        job.run_until(|ends| {
            let rank = random.usize(..RANKS);
            let openib = &ends[rank].openib;
            let closing = openib.links.iter().filter(|link| link.tx.is_closing());
            let lanes = closing.flat_map(|link| &openib.lanes[link.lanes.clone()]);
            let pairs = lanes.flat_map(|lane| &lane.connection).flat_map(|it| it.pairs.all());
            if let Some(pair) = random.choice(Vec::from_iter(pairs)).filter(|_| failures < 6) {
                failures += u32::from(adapters[rank % 2].fail_pair(pair.number()));
            }
            std::thread::sleep(Duration::from_millis(1));
            ends.iter().all(|end| end.frames.0.len() >= 8 * (RANKS - 1))
        });
        job.deliver(8 * RANKS * (RANKS - 1));
        assert!(failures > 1 && job.ends.iter().all(|end| end.events.is_empty()), "seed {seed}");
        drop(job);
        fabric.assert_clean();
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || run(seed))));
}
