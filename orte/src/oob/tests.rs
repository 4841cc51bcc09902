//! Both transports over loopback sockets. An end is polled only when its own reactor or
//! timeout calls for that, so that a missing wake-up shows.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags};
use opal::net::Contact;

use super::*;

pub const KEY: Key = [3; 16];

pub fn settings(oob: &str) -> Settings {
    let given = [
        ("mca_base_param_files", "none"),
        ("btl_tcp_if_include", "lo"),
        ("oob", oob),
        ("oob_ud_carrier", "udp"),
    ];
    Settings::load_with(&given.map(|(name, value)| (name.into(), value.into()))).unwrap()
}

pub fn message(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed((seed + length) as u64).fill(&mut bytes);
    bytes
}

/// An end of a channel, with the reactor of its process.
pub struct End<T>(Reactor, T, fn(&T) -> Option<Duration>);

impl<T> End<T> {
    pub fn new(open: impl FnOnce(&Reactor) -> T, timeout: fn(&T) -> Option<Duration>) -> Self {
        let reactor = Reactor::new().unwrap();
        Self(reactor.clone(), open(&reactor), timeout)
    }
}

impl<T> std::ops::Deref for End<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.1
    }
}

impl<T> std::ops::DerefMut for End<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.1
    }
}

/// The indices of the ends that wake up within the time limit.
fn woken<T>(ends: &[End<T>], milliseconds: u64) -> Vec<usize> {
    let timeout = |End(_, end, timeout): &End<T>| timeout(end);
    let limit = ends.iter().filter_map(timeout).fold(Duration::from_millis(milliseconds), Ord::min);
    let mut fds: Vec<_> =
        ends.iter().map(|end| PollFd::new(end.0.as_fd(), PollFlags::POLLIN)).collect();
    crate::reactor::sleep_on(&mut fds, Some(limit)).unwrap();
    let is_due = |&index: &usize| {
        fds[index].any() == Some(true) || timeout(&ends[index]) == Some(Duration::ZERO)
    };
    let woken = Vec::from_iter((0..ends.len()).filter(is_due));
    woken.iter().for_each(|&index| ends[index].0.wait(Some(Duration::ZERO)).unwrap());
    woken
}

/// Blocks until some ends have work, and returns their indices.
pub fn wait<T>(ends: &[End<T>]) -> Vec<usize> {
    let ready = woken(ends, 20_000);
    assert!(!ready.is_empty(), "nothing happens");
    ready
}

fn open(oob: &str, key: Key, me: u32) -> End<Oob> {
    End::new(|it| Oob::open(it, &settings(oob), JobId(1), key, me, None).unwrap(), Oob::timeout)
}

/// A head and its daemons, and what each has been told.
struct Job {
    ends: Vec<End<Oob>>,
    events: Vec<Vec<Event>>,
}

impl Job {
    fn new(oob: &str, daemons: u32) -> Self {
        let mut ends: Vec<_> = (0..=daemons).map(|me| open(oob, KEY, me)).collect();
        let contact = ends[0].contact();
        ends[1..].iter_mut().for_each(|end| end.connect(0, &contact).unwrap());
        Self { events: ends.iter().map(|_| Vec::new()).collect(), ends }
    }

    fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            for index in wait(&self.ends) {
                self.events[index].extend(self.ends[index].poll());
            }
        }
    }
}

#[test]
fn messages_of_every_size_go_both_ways_and_then_the_end() {
    const LENGTHS: [usize; 8] = [1, 0, 1166, 1167, 65_536, 65_537, 1 << 20, 2];
    let said = |peer: u32| {
        let bytes = LENGTHS.map(|length| message(peer as usize, length));
        bytes
            .map(|bytes| Event::Message { peer, bytes })
            .into_iter()
            .chain([Event::Closed { peer }])
    };
    for oob in ["tcp", "ud"] {
        let mut job = Job::new(oob, 3);
        for daemon in 1..=3 {
            for length in LENGTHS {
                job.ends[0].send(daemon as u32, message(0, length));
                job.ends[daemon].send(0, message(daemon, length));
            }
            job.ends[daemon].close(0);
            // Over datagrams, the key exchange counts too.
            let backlog = job.ends[daemon].backlog(0) - if oob == "ud" { 48 } else { 0 };
            assert_eq!(backlog, LENGTHS.iter().sum::<usize>() + 2);
        }
        job.run_until(|job| job.events.iter().flatten().count() == 6 * (LENGTHS.len() + 1));
        job.run_until(|job| {
            (1..=3).all(|n| job.ends[0].backlog(n) + job.ends[n as usize].backlog(0) == 0)
        });
        for daemon in 1..=3 {
            let from_daemon = job.events[0].extract_if(.., |event| {
                matches!(event, Event::Message { peer, .. } | Event::Closed { peer } if *peer == daemon)
            });
            assert!(from_daemon.eq(said(daemon)), "{oob}");
            assert!(job.events[daemon as usize].drain(..).eq(said(0)), "{oob}");
        }
    }
}

#[test]
fn an_idle_channel_sleeps() {
    for oob in ["tcp", "ud"] {
        let mut job = Job::new(oob, 1);
        job.ends[1].send(0, vec![1]);
        job.run_until(|job| job.ends[1].backlog(0) == 0);
        let sleeps = (0..20).any(|_| {
            let ready = woken(&job.ends, 600);
            ready.iter().for_each(|&index| assert_eq!(job.ends[index].poll(), []));
            ready.is_empty()
        });
        assert!(sleeps, "{oob}");
    }
}

#[test]
fn other_jobs_and_garbage_do_not_disturb_a_job() {
    for oob in ["tcp", "ud"] {
        let mut job = Job::new(oob, 1);
        let contact = job.ends[0].contact();
        let port = contact.split_once('-').unwrap().1.parse::<Contact>().unwrap().port();
        let head = (Ipv4Addr::LOCALHOST, port);
        let mut callers = Vec::new();
        // More than two batches.
        for index in 0..90 {
            let garbage = message(index, [0, 1, 66, 300, 2000][index % 5]);
            if oob == "ud" {
                UdpSocket::bind((head.0, 0)).unwrap().send_to(&garbage, head).unwrap();
            } else if index < 20 {
                callers.push(TcpStream::connect(head).unwrap());
                callers[index].write_all(&garbage).unwrap();
            }
        }
        let mut other_job = open(oob, [4; 16], 1);
        other_job.connect(0, &contact).unwrap();
        other_job.send(0, b"another job".into());
        job.ends.push(other_job);
        job.events.push(Vec::new());

        for round in 0..10 {
            job.ends[1].send(0, vec![round]);
            job.run_until(|job| job.ends[1].backlog(0) == 0);
        }
        let expected = (0..10).map(|round| Event::Message { peer: 1, bytes: vec![round] });
        assert_eq!(job.events[0], expected.collect::<Vec<_>>(), "{oob}");
    }
}

#[test]
fn a_message_past_the_limit_loses_the_peer() {
    for oob in ["tcp", "ud"] {
        let mut job = Job::new(oob, 1);
        job.ends[1].send(0, vec![0; opal::datagram::MESSAGE_LIMIT + 1]);
        job.run_until(|job| !job.events[1].is_empty());
        assert!(matches!(&job.events[1][..], [Event::Lost { why, .. }] if why.contains("256 MiB")));
    }
}

#[test]
fn the_parameter_chooses_the_transport_and_both_ends_must_agree() {
    for (oob, name) in [("", "tcp-"), ("UD", "ud-"), ("^tcp", "ud-"), ("^ud", "tcp-")] {
        assert!(open(oob, KEY, 0).contact().starts_with(name), "{oob}");
    }
    let reactor = Reactor::new().unwrap();
    let error = Oob::open(&reactor, &settings("udp"), JobId(1), KEY, 0, None).err().unwrap();
    assert!(error.to_string().contains("write tcp or ud"));
    let error = open("tcp", KEY, 1).connect(0, &open("ud", KEY, 0).contact()).unwrap_err();
    assert!(error.to_string().contains("the same value on every host"));
    assert!(open("ud", KEY, 1).connect(0, "ud-01").is_err());
}
