//! Endpoints on a simulated network with virtual time.

mod faults;
mod rules;

use fastrand::Rng;

use super::*;

const KEY: [u8; 16] = [7; 16];
/// The longest body of a datagram.
const ROOM: usize = 16;
const MS: Duration = Duration::from_millis(1);

fn name(host: usize) -> PeerId {
    PeerId(9, host as u64)
}

fn endpoint(host: usize, incarnation: u64) -> Endpoint<usize> {
    let incarnation = NonZeroU64::new(incarnation).unwrap();
    Endpoint::new(Config { key: KEY, me: name(host), incarnation, datagram_size: OVERHEAD + ROOM })
}

/// Hosts whose addresses are their indices. A datagram for any other address vanishes.
struct Sim {
    random: Rng,
    now: Duration,
    hosts: Vec<Endpoint<usize>>,
    /// What each host has been told.
    events: Vec<Vec<(PeerId, Event)>>,
    /// Each datagram in flight: its time of arrival, source, destination and bytes.
    in_flight: Vec<(Duration, usize, usize, Vec<u8>)>,
    /// The percentage of datagrams that are lost. The same percentages are doubled and delayed.
    fault_rate: u8,
    /// Longer datagrams vanish.
    mtu: usize,
    sent: usize,
}

impl Sim {
    /// Every other host looks for host 0, also at an address that leads nowhere.
    fn new(seed: u64, hosts: usize, fault_rate: u8) -> Self {
        let mut hosts: Vec<_> = (0..hosts).map(|host| endpoint(host, 1)).collect();
        hosts[1..].iter_mut().for_each(|host| host.connect(name(0), vec![99, 0]));
        Self {
            random: Rng::with_seed(seed),
            now: Duration::ZERO,
            events: vec![Vec::new(); hosts.len()],
            hosts,
            in_flight: Vec::new(),
            fault_rate,
            mtu: usize::MAX,
            sent: 0,
        }
    }

    /// Runs every host, then moves to the next moment at which something happens, if there is one.
    fn step(&mut self) -> bool {
        let now = self.now;
        for (index, host) in self.hosts.iter_mut().enumerate() {
            let due = self.in_flight.extract_if(.., |(at, _, to, _)| *to == index && *at <= now);
            let batch: Vec<_> = due.collect();
            host.receive(now, batch.iter().map(|(_, from, _, bytes)| (*from, &bytes[..])));
            host.expire(now);
            self.events[index].extend(host.events());
            host.transmit(now, |&to, bytes| {
                assert!(bytes.len() <= OVERHEAD + ROOM);
                self.sent += 1;
                let mut unlucky = || self.random.u8(..100) < self.fault_rate;
                let (lost, doubled, late) = (unlucky(), unlucky(), unlucky());
                if !lost && to < self.events.len() && bytes.len() <= self.mtu {
                    for _ in 0..=usize::from(doubled) {
                        let delay = if late { self.random.u32(1..80) } else { 1 };
                        self.in_flight.push((now + MS * delay, index, to, bytes.to_vec()));
                    }
                }
            });
        }
        let deadlines = self.hosts.iter().filter_map(Endpoint::deadline);
        let next = self.in_flight.iter().map(|(at, ..)| *at).chain(deadlines).min();
        self.now = next.unwrap_or(now);
        assert!(self.now < Duration::from_secs(600), "the hosts never fall silent");
        next.is_some()
    }

    fn run(&mut self) {
        while self.step() {}
    }

    /// What `host` has been told of `peer`.
    fn events_from(&self, host: usize, peer: usize) -> Vec<Event> {
        let about = self.events[host].iter().filter(|(from, _)| *from == name(peer));
        about.map(|(_, event)| event.clone()).collect()
    }

    /// Queues a message of each length, and returns the events that they should become.
    fn say(&mut self, host: usize, peer: usize, lengths: &[usize]) -> Vec<Event> {
        let say = |&length: &usize| {
            let mut message = vec![0; length];
            self.random.fill(&mut message);
            self.hosts[host].send(name(peer), message.clone());
            Event::Message(message)
        };
        lengths.iter().map(say).collect()
    }
}
