//! Two devices that reach each other, and short ways to use them.

use crate::verbs::sim::{Adapter, Fabric, Hardware};
use crate::verbs::*;
use nix::poll::{PollFd, PollFlags, poll};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

pub const SLOT: usize = 16384;
pub const QKEY: u32 = 0x1234;
pub const SIZE: Capacity = Capacity { sends: 16, receives: 16, inline: 64 };
pub const SENDING: Sending =
    Sending { psn: 77, timeout: 14, retries: 6, rnr_retries: 7, read_depth: 4 };
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Rig {
    pub a: End,
    pub b: End,
    /// The simulated fabric, unless the devices are real.
    pub sim: Option<(Fabric, [Adapter; 2])>,
}

impl Rig {
    pub fn real() -> Self {
        let list = Verbs::load().unwrap().list().unwrap();
        let [a, b] = ["rxe0", "rxe1"].map(|name| {
            End::new(list.iter().find(|device| device.name() == name).expect(name).open().unwrap())
        });
        Self { a, b, sim: None }
    }

    pub fn simulated(fabric: Fabric, hardware: Hardware) -> Self {
        let adapters = [hardware.clone(), hardware].map(|hardware| fabric.add(hardware));
        let [a, b] = adapters.each_ref().map(|adapter| End::new(adapter.open()));
        Self { a, b, sim: Some((fabric, adapters)) }
    }

    pub fn fabric(&self) -> &Fabric {
        &self.sim.as_ref().unwrap().0
    }

    pub fn adapter(&self, index: usize) -> &Adapter {
        &self.sim.as_ref().unwrap().1[index]
    }

    /// Checks that each line of misuse has its words, and that nothing is left.
    pub fn finish(self, misuse: &[&str]) {
        drop((self.a, self.b));
        if let Some((fabric, _)) = self.sim {
            let found = fabric.misuse();
            let same = found.iter().zip(misuse).all(|(line, words)| line.contains(words));
            assert!(same && found.len() == misuse.len(), "{found:#?} is not {misuse:?}");
            assert_eq!(fabric.counters().live_objects, 0);
        }
    }

    /// Cuts or mends the link at `b`.
    pub fn link(&self, up: bool) {
        if self.sim.is_some() {
            return self.adapter(1).set_port(1, up);
        }
        assert!(std::env::var_os("SKEIN_TEST_VERBS_VM").is_some(), "the link is the VM's");
        let words = ["link", "set", "veth1", if up { "up" } else { "down" }];
        assert!(Command::new("ip").args(words).status().unwrap().success());
        until(|| [&self.a, &self.b].iter().all(|end| end.port().active == up).then_some(()));
    }

    pub fn connect(&self) -> (QueuePair, QueuePair) {
        self.join(self.a.rc(None), self.b.rc(None), SENDING)
    }

    pub fn join(&self, a: QueuePair, b: QueuePair, with: Sending) -> (QueuePair, QueuePair) {
        self.a.start(&a, &self.b, b.number(), with);
        self.b.start(&b, &self.a, a.number(), with);
        (a, b)
    }
}

pub struct End {
    pub device: Arc<Device>,
    pub domain: Arc<Domain>,
    pub channel: Arc<Channel>,
    pub queue: Arc<CompletionQueue>,
    pub pool: Pool,
    gid: GidEntry,
}

impl End {
    pub fn new(device: Arc<Device>) -> Self {
        let (domain, channel) = (Domain::new(&device).unwrap(), Channel::new(&device).unwrap());
        let queue = CompletionQueue::new(&device, 256, Some(&channel)).unwrap();
        let pool = Pool::new(&domain, 32, SLOT, Access::all()).unwrap();
        let gid = *device.gids(1).unwrap().last().unwrap();
        Self { device, domain, channel, queue, pool, gid }
    }

    pub fn port(&self) -> Port {
        self.device.port(1).unwrap()
    }

    pub fn gid(&self) -> Gid {
        self.gid.gid
    }

    pub fn path_to(&self, other: &Self) -> Path {
        let port = other.port();
        let global = Some(Global::new(other.gid.gid, self.gid.index));
        let global = global.filter(|_| port.link_layer == LinkLayer::Ethernet);
        Path { port: 1, lid: port.lid, global, ..Path::default() }
    }

    pub fn rc(&self, shared: Option<&Arc<SharedQueue>>) -> QueuePair {
        QueuePair::rc(&self.domain, &self.queue, &self.queue, shared, SIZE).unwrap()
    }

    pub fn ud(&self) -> QueuePair {
        let pair = QueuePair::ud(&self.domain, &self.queue, &self.queue, SIZE).unwrap();
        pair.start_datagrams(1, 0, QKEY).unwrap();
        pair
    }

    pub fn receiving(&self, other: &Self, remote_qpn: u32) -> Receiving {
        let (path, mtu) = (self.path_to(other), self.port().active_mtu);
        Receiving { path, mtu, remote_qpn, remote_psn: SENDING.psn, rnr_timer: 12, read_depth: 4 }
    }

    pub fn start(&self, pair: &QueuePair, other: &Self, remote_qpn: u32, with: Sending) {
        pair.to_init(1, 0, Access::all()).unwrap();
        pair.to_rtr(&self.receiving(other, remote_qpn)).unwrap();
        pair.to_rts(&with).unwrap();
    }

    /// Puts bytes in an idle slot.
    pub fn put(&self, slot: usize, bytes: &[u8]) -> Span {
        // SAFETY: the cases touch a slot only while no device does.
        unsafe { self.pool.bytes_mut(slot)[..bytes.len()].copy_from_slice(bytes) };
        self.pool.span(slot, bytes.len())
    }

    pub fn get(&self, slot: usize, len: usize) -> Vec<u8> {
        // SAFETY: the cases touch a slot only while no device does.
        unsafe { self.pool.bytes(slot)[..len].to_vec() }
    }

    pub fn word(&self, slot: usize) -> u64 {
        u64::from_ne_bytes(self.get(slot, 8).try_into().unwrap())
    }

    pub fn remote(&self, slot: usize) -> Remote {
        Remote { address: self.pool.span(slot, 0).address, rkey: self.pool.region().rkey() }
    }

    /// Posts a receive whose id is its slot.
    pub fn offer(&self, pair: &QueuePair, slot: usize, len: usize) -> io::Result<()> {
        // SAFETY: the pool outlives the cases' queues.
        unsafe { pair.receive(slot as u64, self.pool.span(slot, len)) }
    }

    pub fn offer_shared(&self, queue: &SharedQueue, slot: usize) -> io::Result<()> {
        // SAFETY: the pool outlives the cases' queues.
        Ok(unsafe { queue.receive_all([(slot as u64, self.pool.span(slot, SLOT))]) }?)
    }

    pub fn poll(&self) -> Option<Completion> {
        let mut one = [Completion::default()];
        (self.queue.poll(&mut one).unwrap() == 1).then_some(one[0])
    }

    #[track_caller]
    pub fn expect(&self, wr_id: u64, status: Status) -> Completion {
        let done = until(|| self.poll());
        assert_eq!((done.wr_id, done.status), (wr_id, status), "{}", done.status);
        done
    }

    #[track_caller]
    pub fn done(&self, wr_id: u64) -> Completion {
        self.expect(wr_id, Status::SUCCESS)
    }

    /// Gives work time to go wrong, and checks that nothing has completed.
    #[track_caller]
    pub fn quiet(&self) {
        thread::sleep(Duration::from_millis(30));
        assert_eq!(self.poll().map(|done| (done.wr_id, done.status)), None);
    }

    /// Sleeps on the device's descriptor until an event of this kind comes.
    #[track_caller]
    pub fn event(&self, kind: EventKind) -> Element {
        loop {
            assert!(readable(&*self.device, TIMEOUT), "no {kind}");
            if let Some(event) = self.device.next_event().unwrap().filter(|e| e.kind() == kind) {
                return event.element();
            }
        }
    }

    /// The kinds of the events that wait.
    pub fn events(&self) -> Vec<EventKind> {
        std::iter::from_fn(|| self.device.next_event().unwrap().map(|e| e.kind())).collect()
    }

    pub fn woken(&self) -> bool {
        readable(&*self.channel, TIMEOUT)
    }
}

pub fn readable(what: &impl AsFd, within: Duration) -> bool {
    let mut fds = [PollFd::new(what.as_fd(), PollFlags::POLLIN)];
    poll(&mut fds, within.as_millis() as u16).unwrap() == 1
}

#[track_caller]
pub fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < TIMEOUT, "it never came");
        thread::sleep(Duration::from_micros(100));
    }
}

/// Signalled work.
pub fn work(wr_id: u64, operation: Operation<'_>, span: Span) -> Work<'_> {
    Work { wr_id, operation, span, flags: Flags::SIGNALLED, remote_srq: 0 }
}

pub fn send(wr_id: u64, span: Span) -> Work<'static> {
    work(wr_id, Operation::Send, span)
}

pub fn try_post(pair: &QueuePair, work: Work<'_>) -> io::Result<()> {
    // SAFETY: the cases post from pools that outlive their queue pairs, or inline.
    unsafe { pair.post(&work) }
}

#[track_caller]
pub fn post(pair: &QueuePair, work: Work<'_>) {
    try_post(pair, work).unwrap();
}

#[track_caller]
pub fn errno<T>(result: io::Result<T>) -> i32 {
    result.err().and_then(|error| error.raw_os_error()).expect("an errno")
}

pub fn state(pair: &QueuePair) -> State {
    pair.query().unwrap().state
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251) as u8).collect()
}
