use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::rig::*;
use super::*;
use crate::progress::handover::Owner;
use crate::verbs::sim::Hardware;
use crate::verbs::{Element, EventKind as Kind, SharedQueue, XrcDomain};

fn is_readable(source: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

#[test]
fn any_number_of_devices_are_watched_until_they_are_removed() {
    on_fabric(|fabric| {
        let mut rig = Rig::new(&fabric.add(Hardware::infiniband()));
        let others: Vec<_> =
            (100..170).map(|number| (number, fabric.add(Hardware::roce()))).collect();
        for (number, adapter) in &others {
            rig.events.watch(*number, &adapter.open()).unwrap();
            adapter.set_port(1, false);
        }
        eventually(|| rig.events.errors() == 70);
        for (number, adapter) in &others {
            assert!(rig.events.is_down(*number, 1));
            rig.events.unwatch(*number).unwrap();
            // The acknowledgement means that the thread has let go of the device.
            assert_eq!(adapter.counters().live_objects, 0);
        }
    });
}

#[test]
fn a_wrong_command_is_an_error_and_the_thread_lives_on() {
    on_rig(|rig| {
        assert_eq!(rig.events.unwatch(99).unwrap_err().kind(), io::ErrorKind::NotFound);
        let again = rig.events.watch(DEVICE, &rig.device);
        assert_eq!(again.unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        rig.adapter.set_port(1, false);
        assert_eq!(rig.notices(), [Notice::PortDown { device: DEVICE, port: 1 }]);
    });
}

#[test]
fn endpoints_share_the_thread_and_outlive_each_other() {
    on_fabric(|fabric| {
        let adapter = fabric.add(Hardware::infiniband());
        let (sink, threads) = crossbeam::channel::unbounded();
        let endpoint = || {
            let sink = sink.clone();
            let sink = Box::new(move |_: &str| sink.send(std::thread::current().id()).unwrap());
            let mut events = Events::start("here", sink).unwrap();
            events.watch(0, &adapter.open()).unwrap();
            events
        };
        let next = || threads.recv_timeout(Duration::from_secs(20)).unwrap();
        let (first, second) = (endpoint(), endpoint());
        adapter.set_port(1, false);
        let thread = next();
        assert_eq!(next(), thread);
        drop(first);
        adapter.set_port(2, false);
        assert_eq!((next(), second.errors()), (thread, 2));
    });
}

#[test]
fn a_visit_may_tear_down_queue_pairs_and_devices() {
    on_fabric(|fabric| {
        let adapter = fabric.add(Hardware::infiniband());
        let rig = Rig::new(&adapter);
        let (pair, notices) = (rig.pair(None), rig.events.notices());
        let number = pair.number();
        let (service, engine) = (Service::start().unwrap(), Owner::new(Some((rig, pair))));
        let borrower = engine.borrower();
        let tear_down = move || {
            borrower.try_borrow(|state| {
                let (mut rig, pair) = state.take().unwrap();
                let failed = Notice::QueuePairFailed { device: DEVICE, number };
                assert_eq!(rig.events.next_notice(), Some(failed));
                let _ignored = rig.events.ignore(&pair);
                rig.adapter.raise_on_pair(Kind::QP_FATAL, number);
                drop(pair);
                rig.events.unwatch(DEVICE).unwrap();
            });
        };
        service.watch(notices, Event::Readable, tear_down).unwrap();
        adapter.fail_pair(number);
        eventually(|| adapter.counters().live_objects == 0);
        service.synchronize().unwrap();
    });
}

#[test]
fn notices_wait_for_the_engine_and_the_descriptor_says_so() {
    on_rig(|rig| {
        assert!(!is_readable(&rig.events));
        rig.adapter.set_port(2, false);
        rig.adapter.set_port(2, true);
        rig.settle();
        assert_eq!(rig.events.next_notice(), Some(Notice::PortDown { device: DEVICE, port: 2 }));
        assert!(is_readable(&rig.events));
        assert_eq!(rig.events.next_notice(), Some(Notice::PortUp { device: DEVICE, port: 2 }));
        assert!(!is_readable(&rig.events));
        assert_eq!(rig.events.next_notice(), None);
    });
}

#[test]
fn every_event_is_acknowledged_once_and_only_the_harmless_are_silent() {
    let silent = [
        Kind::COMM_EST,
        Kind::SQ_DRAINED,
        Kind::PORT_ACTIVE,
        Kind::LID_CHANGE,
        Kind::PKEY_CHANGE,
        Kind::SM_CHANGE,
        Kind::SRQ_LIMIT_REACHED,
        Kind::QP_LAST_WQE_REACHED,
        Kind::CLIENT_REREGISTER,
        Kind::GID_CHANGE,
    ];
    on_rig(|rig| {
        let (pair, shared) = (rig.pair(None), SharedQueue::new(&rig.domain, 4).unwrap());
        for kind in (0..=Kind::GID_CHANGE.0).map(Kind) {
            let name = kind.name().unwrap();
            let element = match kind.0 {
                0 => Element::CompletionQueue(rig.completions.id()),
                1..=7 | 16 => Element::QueuePair { id: pair.id(), number: 0, xrc: false },
                8 => Element::Device,
                14 | 15 => Element::SharedQueue(shared.id()),
                _ => Element::Port(1),
            };
            rig.adapter.raise(kind, element);
            if silent.contains(&kind) {
                assert_eq!(rig.reports(), [""; 0]);
            } else {
                let (line, process, number) = (rig.report(), std::process::id(), kind.0);
                let start = format!("skein: host node3, process {process}, device sim0: ");
                let start = format!("{start}event {number} ({name}, not XRC)");
                assert!(line.starts_with(&start) && !line.contains('\n'), "{line}");
            }
        }
        assert_eq!(rig.adapter.counters().events_acknowledged, 19);
        assert_eq!(rig.events.errors(), 2);
    });
}

#[test]
fn an_unknown_event_is_reported_with_its_number() {
    on_rig(|rig| {
        rig.adapter.raise(Kind(4711), Element::Device);
        assert!(rig.report().contains("event 4711 (unknown"));
        assert_eq!((rig.notices(), rig.events.errors()), (vec![], 0));
    });
}

#[test]
fn ports_and_devices_are_marked_and_counted() {
    on_rig(|rig| {
        let state = |rig: &Rig| {
            let down = [1, 2].map(|port| rig.events.is_down(DEVICE, port));
            (rig.events.errors(), down, rig.events.is_dead(DEVICE))
        };
        rig.adapter.set_port(2, false);
        assert!(rig.report().contains("on port 2: the link is down"));
        assert_eq!(state(rig), (1, [false, true], false));
        rig.adapter.set_port(2, true);
        assert_eq!(rig.notices().len(), 2);
        rig.adapter.kill();
        assert!(rig.report().contains("IBV_EVENT_DEVICE_FATAL"));
        assert_eq!(state(rig), (2, [false, false], true));
        assert_eq!(rig.notices(), [Notice::DeviceDead { device: DEVICE }]);
    });
}

#[test]
fn a_flapping_port_floods_neither_the_user_nor_the_engine() {
    on_rig(|rig| {
        (0..201).for_each(|flap| rig.adapter.set_port(1, flap % 2 == 1));
        let reports = rig.reports();
        assert!(reports.len() == 3 && reports[2].ends_with("not reported)"), "{reports:?}");
        assert_eq!(rig.events.errors(), 101);
        let (device, port) = (DEVICE, 1);
        let last_words = [Notice::PortUp { device, port }, Notice::PortDown { device, port }];
        assert_eq!(rig.notices(), last_words);
        rig.adapter.set_port(2, false);
        assert!(rig.report().contains("on port 2"));
    });
}

#[test]
fn failed_queues_are_left_to_the_engine() {
    on_rig(|rig| {
        let (pair, shared) = (rig.pair(None), SharedQueue::new(&rig.domain, 4).unwrap());
        let number = pair.number();
        for kind in [Kind::QP_FATAL, Kind::QP_REQ_ERR, Kind::QP_ACCESS_ERR] {
            rig.adapter.raise_on_pair(kind, number);
            assert_eq!(rig.notices(), [Notice::QueuePairFailed { device: DEVICE, number }]);
        }
        for (kind, element) in [
            (Kind::CQ_ERR, Element::CompletionQueue(rig.completions.id())),
            (Kind::SRQ_ERR, Element::SharedQueue(shared.id())),
        ] {
            rig.adapter.raise(kind, element);
            assert_eq!(rig.notices(), [Notice::QueueFailed { device: DEVICE }]);
        }
    });
}

#[test]
fn an_ignored_queue_pair_fails_silently_until_its_subscription_ends() {
    on_rig(|rig| {
        let (pair, other) = (rig.pair(None), rig.pair(None));
        let ignored = rig.events.ignore(&pair);
        rig.adapter.raise_on_pair(Kind::QP_FATAL, pair.number());
        assert_eq!((rig.reports(), rig.notices()), (vec![], vec![]));
        rig.adapter.raise_on_pair(Kind::QP_ACCESS_ERR, pair.number());
        assert!(rig.report().contains("QP_ACCESS_ERR"));
        rig.adapter.raise_on_pair(Kind::QP_FATAL, other.number());
        assert!(rig.report().contains(&format!("on queue pair {}:", other.number())));
        drop(ignored);
        rig.adapter.raise_on_pair(Kind::QP_FATAL, pair.number());
        assert!(rig.report().contains(&format!("on queue pair {}:", pair.number())));
    });
}

#[test]
fn an_event_on_a_receiving_end_of_xrc_counts_as_xrc() {
    on_rig(|rig| {
        let pair = QueuePair::xrc_receive(&XrcDomain::open(&rig.device, None).unwrap()).unwrap();
        rig.adapter.raise_on_pair(Kind::QP_REQ_ERR, pair.number());
        assert!(rig.report().contains("(IBV_EVENT_QP_REQ_ERR, XRC)"));
    });
}

impl Events {
    /// The descriptor, for a watcher that must own it.
    fn notices(&self) -> Arc<Notices> {
        Arc::clone(&self.shared.notices)
    }

    /// Whether a port of a watched device has gone down, and has not come back.
    fn is_down(&self, device: usize, port: u8) -> bool {
        self.devices.get(&device).is_some_and(|(_, health)| lock(health).down.contains(&port))
    }
}
