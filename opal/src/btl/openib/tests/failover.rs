//! Verbs on the simulator beside TCP on the loopback device, and links that move between them.

use super::*;
use crate::btl::tcp::Tcp;
use crate::net::{self, Connector};

/// Lanes are given up after about a second.
const SHORT_TIMEOUT: (&str, &str) = ("connect_timeout", "5");

const TCP_EAGER_LIMIT: usize = 1000;

struct Rank {
    transports: Transports,
    frames: Frames,
    sent: u64,
    epochs: FastMap<u32, (u64, bool)>,
    events: Vec<LinkEvent>,
}

impl Rank {
    fn open(adapter: &Adapter, rank: u64, settings: &[(&str, &str)]) -> Self {
        let local = Settings::load_with(&[("btl_tcp_if_include".into(), "lo".into())]).unwrap();
        let (network, me) = (net::Network::new(&local).unwrap(), PeerId(7, rank));
        let connector = Connector::open(&network, [9; 16], me, Duration::from_secs(60)).unwrap();
        let numbering = Numbering::new(LinkId::local(1), Kind::Tcp);
        let tcp = Tcp::open(connector, me, "host", numbering, TCP_EAGER_LIMIT).unwrap();
        let openib = End::open(&adapter.verbs(), rank, settings).openib;
        let network =
            Network::new(Components { openib: Some(openib.into()), tcp: Some(tcp.into()) });
        let (frames, sent, epochs, events) = Default::default();
        Self {
            transports: Transports::new(Default::default(), network),
            frames,
            sent,
            epochs,
            events,
        }
    }

    fn address(&mut self, kind: Kind) -> Vec<u8> {
        self.transports.network.address(kind).unwrap().to_vec()
    }

    fn send(&mut self, link: LinkId) -> bool {
        let header = Header { kind: 1, key: [self.sent, 0], words: [0; 3] };
        let send = |bytes: &Buffer| self.transports.send(link, &header, bytes, 0).is_some();
        // SAFETY: the send copies the bytes before it returns.
        let sent = unsafe { Buffer::reading(&payload(self.sent, usize::MAX), send) };
        self.sent += u64::from(sent);
        sent
    }

    /// Checks that just the frames up to `total` have come, in order. TCP delivers some in pieces.
    fn has_received(&mut self, total: u64) -> bool {
        let frames = &mut self.frames.0;
        frames.dedup_by(|next, last| {
            let is_piece = next.0 == last.0 && last.1.len() < payload(last.0, usize::MAX).len();
            last.1.extend(next.1.iter().filter(|_| is_piece));
            is_piece
        });
        let last = (total - 1, payload(total - 1, usize::MAX));
        let is_over = frames.last() == Some(&last);
        let all = (0..total).map(|number| (number, payload(number, usize::MAX)));
        assert!(!is_over || frames.iter().cloned().eq(all), "frames were lost, doubled or mixed");
        is_over
    }
}

struct Job {
    ranks: Vec<Rank>,
    tcp: Vec<Vec<u8>>,
}

impl Job {
    fn on(adapters: &[&Adapter], settings: &[(&str, &str)]) -> Self {
        let open = |(rank, adapter)| Rank::open(adapter, rank, settings);
        let mut ranks = Vec::from_iter((0..).zip(adapters.iter().copied()).map(open));
        Self { tcp: ranks.iter_mut().map(|rank| rank.address(Kind::Tcp)).collect(), ranks }
    }

    fn link(&mut self, from: usize, to: usize) -> LinkId {
        let (peer, address) = (PeerId(7, to as u64), self.ranks[to].address(Kind::Openib));
        let network = &mut self.ranks[from].transports.network;
        network.link(peer).or_else(|| network.add(Kind::Openib, peer, &address)).unwrap()
    }

    /// Polls, and plays the part of the layer above.
    fn poll(&mut self, rank: usize) {
        let Rank { transports, frames, epochs, events, .. } = &mut self.ranks[rank];
        transports.network.request_full_poll();
        transports.poll_network(frames);
        while let Some((link, event)) = transports.network.next_event() {
            let received = transports.received(link);
            let ours = epochs.entry(link.0).or_default();
            match event {
                LinkEvent::Connected { epoch, leads } => {
                    *ours = (epoch, leads);
                    if !leads {
                        transports.signal(link, [epoch, received]);
                    }
                }
                LinkEvent::Signal([epoch, theirs]) if epoch >= ours.0 => {
                    if ours.1 {
                        transports.signal(link, [epoch, received]);
                    }
                    assert!(transports.replay(link, theirs));
                }
                LinkEvent::Unreachable => {
                    let (peer, _) = transports.network.peer(link).unwrap();
                    transports.network.try_fallback(peer, &self.tcp[peer.1 as usize]);
                }
                LinkEvent::Signal(_) | LinkEvent::Ready => {}
                LinkEvent::Failed(why) => panic!("{why}"),
                other => events.push(other),
            }
        }
        transports.network.flush();
    }

    fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let started = Instant::now();
        while !done(self) {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "stuck: {:?}",
                self.ranks[0].events
            );
            (0..self.ranks.len()).for_each(|rank| self.poll(rank));
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Rank 0 sends `total` frames to another.
    fn stream(&mut self, to: usize, total: u64) {
        let link = self.link(0, to);
        self.ranks[0].sent = 0;
        self.run_until(|Job { ranks, .. }| {
            _ = ranks[0].sent < total && ranks[0].send(link);
            ranks[to].has_received(total)
        });
    }

    fn route(&mut self, from: usize, to: usize) -> &'static str {
        let link = self.link(from, to);
        self.ranks[from].transports.name_of(link)
    }
}

/// The peers do nothing but poll, and have never heard of rank 0.
#[test]
fn peers_whose_active_ports_cannot_be_reached_get_their_frames_over_tcp() {
    let fabric = Fabric::manual();
    let [near, far] =
        [0, 1].map(|at| fabric.add(Hardware { subnets: [at; 2], ..Hardware::roce() }));
    let mut job = Job::on(&[&near, &far, &far, &near], &[SHORT_TIMEOUT]);
    job.stream(1, 20);
    let why = &job.ranks[0].events[..];
    assert!(matches!(why, [LinkEvent::FailedOver(Some(why))] if why.contains("sim0:1")), "{why:?}");
    assert_eq!(job.ranks[1].events, [LinkEvent::FailedOver(None)]);

    // Another rank of that host is not even called, and one that can be reached stays on verbs.
    let datagrams = near.counters().datagrams;
    job.stream(2, 20);
    assert_eq!(near.counters().datagrams, datagrams);
    job.stream(3, 20);
    let [moved, kept] = [1, 3].map(|peer| job.link(0, peer));
    let network = &job.ranks[0].transports.network;
    let [moved, kept] = [moved, kept].map(|link| network.capabilities(link).unwrap());
    assert!(moved.rdma.is_empty() && moved.eager_limit == TCP_EAGER_LIMIT);
    assert!(kept.rdma.contains(RdmaOps::PUT) && network.poll_is_syscall());
    let routes = [1, 2, 3].map(|peer| [job.route(0, peer), job.route(peer, 0)]);
    assert_eq!(routes, [["tcp"; 2], ["tcp"; 2], ["openib"; 2]]);
    drop(job);
    fabric.assert_clean();
}

#[test]
fn a_link_whose_last_lane_dies_loses_and_doubles_nothing() {
    const TOTAL: u64 = 300;
    let cut: fn(&Adapter) = |adapter| adapter.set_port(1, false);
    let lose_acks: fn(&Adapter) = |adapter| adapter.lose_acknowledgements(true);
    let run = |seed: u64, harm: fn(&Adapter), queues| {
        let (fabric, adapters) = fabric(one_port(), seed);
        fabric.set_faults(Faults { seed, delay: 3, loss: 0.0, duplication: 0.2 });
        let mut job = Job::on(&adapters.each_ref(), &[SHORT_TIMEOUT, ("receive_queues", queues)]);
        let links = [job.link(0, 1), job.link(1, 0)];
        let mut memory = [vec![1; 1 << 20], vec![2; 1 << 20]];
        // SAFETY: the memory is left alone until the job has been dropped.
        let [ours, theirs] =
            memory.each_mut().map(|it| unsafe { Buffer::bytes(it.as_mut_ptr(), 1 << 20) });
        let (_, handle) = job.ranks[1].transports.register(&theirs, RdmaOps::PUT).unwrap();
        let mut harm = Some(harm);
        job.run_until(|Job { ranks, .. }| {
            for (rank, link) in ranks.iter_mut().zip(links) {
                (0..5).find(|_| rank.sent == TOTAL || !rank.send(link));
            }
            if let Some(harm) = harm.take_if(|_| ranks[0].sent > 60 + 7 * seed) {
                // Some frames have been acknowledged by now, and not yet been seen.
                (0..8).for_each(|_| fabric.step());
                assert!(ranks[0].transports.transfer(links[0], Direction::Put, &ours, handle, 5));
                harm(&adapters[seed as usize % 2]);
            }
            ranks.iter_mut().all(|rank| rank.has_received(TOTAL) && !rank.events.is_empty())
        });
        assert_eq!([job.route(0, 1), job.route(1, 0)], ["tcp"; 2], "seed {seed}");
        assert_eq!(job.ranks[0].transports.rdma_ops(links[0]), RdmaOps::empty());
        assert_eq!(job.ranks[0].events[1..], [LinkEvent::TransferAborted(5)], "seed {seed}");
        drop(job);
        fabric.assert_clean();
    };
    let cases =
        [(cut, ""), (cut, PER_PEER), (Adapter::kill, XRC), (Adapter::kill, ""), (lose_acks, "")];
    std::thread::scope(|scope| {
        for (seed, (harm, queues)) in (0..).zip(cases) {
            scope.spawn(move || run(seed, harm, queues));
        }
    });
}

#[test]
fn a_peer_that_is_only_late_stays_on_verbs() {
    let fabric = Fabric::manual();
    let adapters = [0, 1].map(|_| fabric.add(one_port()));
    let mut job = Job::on(&adapters.each_ref(), &[("connect_timeout", "10")]);
    let (link, started) = (job.link(0, 1), Instant::now());
    assert!(!job.ranks[0].send(link));
    while started.elapsed() < Duration::from_millis(2400) {
        job.poll(0);
        std::thread::sleep(Duration::from_millis(10));
    }
    job.stream(1, 20);
    job.run_until(|job| {
        job.ranks[0].transports.network.traffic().iter().all(|it| it.1 + it.2 != 0)
    });
    assert_eq!([job.route(0, 1), job.route(1, 0)], ["openib"; 2]);
    assert!(
        job.ranks.iter().all(|it| it.events.is_empty() && !it.transports.network.poll_is_syscall())
    );
}

#[test]
fn beside_tcp_a_device_does_atomics_only_if_the_user_asks() {
    let adapter = Fabric::manual().add(one_port());
    for (settings, expected) in [(&[][..], 0), (&[("flags", "send,atomics")], 1)] {
        let mut openib = End::open(&adapter.verbs(), 0, settings).openib;
        openib.own.rdma_ops |= RdmaOps::COHERENT.bits();
        openib.allow_failover(false);
        assert_eq!((openib.own.rdma_ops & RdmaOps::COHERENT.bits()).count_ones(), expected);
    }
}
