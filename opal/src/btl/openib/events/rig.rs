//! One process on a simulated adapter, for the tests of events and of what they drive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, unbounded};

use super::{Events, Notice};
use crate::verbs::sim::{Adapter, Fabric, Hardware};
use crate::verbs::*;

pub const CAPACITY: Capacity = Capacity { sends: 16, receives: 1, inline: 64 };
/// What notices call the device.
pub const DEVICE: usize = 7;

pub struct Rig {
    pub events: Events,
    pub adapter: Adapter,
    pub device: Arc<Device>,
    pub domain: Arc<Domain>,
    pub completions: Arc<CompletionQueue>,
    lines: Receiver<String>,
}

/// Runs `test` on a new fabric, which it must leave clean.
pub fn on_fabric(test: impl FnOnce(&Fabric)) {
    let fabric = Fabric::manual();
    test(&fabric);
    fabric.assert_clean();
}

/// Runs `test` on one InfiniBand adapter.
pub fn on_rig(test: impl FnOnce(&mut Rig)) {
    on_fabric(|fabric| test(&mut Rig::new(&fabric.add(Hardware::infiniband()))));
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(20), "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

impl Rig {
    pub fn new(adapter: &Adapter) -> Self {
        let (sink, lines) = unbounded();
        let sink = Box::new(move |line: &str| _ = sink.send(line.to_owned()));
        let (mut events, device) = (Events::start("node3", sink).unwrap(), adapter.open());
        events.watch(DEVICE, &device).unwrap();
        let domain = Domain::new(&device).unwrap();
        let completions = CompletionQueue::new(&device, 1024, None).unwrap();
        Self { events, adapter: adapter.clone(), device, domain, completions, lines }
    }

    /// Waits until every event that was raised on the adapter has been acknowledged.
    #[track_caller]
    pub fn settle(&self) {
        eventually(|| {
            let counters = self.adapter.counters();
            counters.events_acknowledged == counters.events_raised
        });
    }

    /// The reports since the last call, once the events have settled.
    #[track_caller]
    pub fn reports(&self) -> Vec<String> {
        self.settle();
        self.lines.try_iter().collect()
    }

    #[track_caller]
    pub fn report(&self) -> String {
        let [line] = self.reports().try_into().unwrap();
        line
    }

    #[track_caller]
    pub fn notices(&self) -> Vec<Notice> {
        self.settle();
        std::iter::from_fn(|| self.events.next_notice()).collect()
    }

    pub fn pair(&self, shared: Option<&Arc<SharedQueue>>) -> QueuePair {
        QueuePair::rc(&self.domain, &self.completions, &self.completions, shared, CAPACITY).unwrap()
    }

    pub fn lid(&self, port: u8) -> u16 {
        self.device.port(port).unwrap().lid
    }
}

/// Brings two queue pairs to RTS, on the first ports of their devices.
pub fn connect(a: &QueuePair, b: &QueuePair) {
    for (ours, theirs) in [(a, b), (b, a)] {
        let port = theirs.device().port(1).unwrap();
        let path = Path { port: 1, lid: port.lid, service_level: 5, rate: 3, ..Path::default() };
        let receiving = Receiving {
            path,
            mtu: port.active_mtu,
            remote_qpn: theirs.number(),
            remote_psn: 0,
            rnr_timer: 1,
            read_depth: 1,
        };
        let sending = Sending { psn: 0, timeout: 13, retries: 6, rnr_retries: 7, read_depth: 1 };
        ours.to_init(1, 0, Access::empty()).unwrap();
        ours.to_rtr(&receiving).unwrap();
        ours.to_rts(&sending).unwrap();
    }
}

/// Posts a signalled, inline send.
pub fn send(pair: &QueuePair, remote_srq: u32, bytes: &[u8]) {
    let (span, flags) = (Span::inline(bytes), Flags::INLINE | Flags::SIGNALLED);
    let work = Work { wr_id: 0, operation: Operation::Send, span, flags, remote_srq };
    // SAFETY: the bytes are copied during the call.
    unsafe { pair.post(&work) }.unwrap();
}

/// The next completion, which must be a success.
#[track_caller]
pub fn completion(queue: &CompletionQueue) -> Completion {
    let mut entry = [Completion::default()];
    eventually(|| queue.poll(&mut entry).unwrap() == 1);
    assert!(entry[0].is_ok(), "{}", entry[0].status);
    entry[0]
}
