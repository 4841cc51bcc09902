//! What only the simulator does: an adapter's strictness, XRC, migration, and a test's controls.

use super::rig::*;
use crate::verbs::sim::{Atomics, Fabric, Faults, Hardware};
use crate::verbs::*;
use libc::{EINVAL, EIO, ENOMEM, EOPNOTSUPP};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

/// Runs a case on a fabric that moves only when it is polled.
fn on(hardware: Hardware, misuse: &[&str], case: impl FnOnce(&Rig)) {
    let rig = Rig::simulated(Fabric::manual(), hardware);
    case(&rig);
    rig.finish(misuse);
}

fn infiniband(misuse: &[&str], case: impl FnOnce(&Rig)) {
    on(Hardware::infiniband(), misuse, case);
}

fn write(rig: &Rig, id: u64) -> Work<'static> {
    work(id, Operation::Write(rig.b.remote(0)), rig.a.pool.span(0, 8))
}

#[test]
fn a_slot_is_held_until_a_later_completion_is_polled() {
    infiniband(&["full send queue"; 2], |rig| {
        let (ours, _theirs) = rig.connect();
        let silent = Work { flags: Flags::empty(), ..write(rig, 0) };
        (0..16).for_each(|i| post(&ours, if i == 9 { write(rig, 9) } else { silent }));
        rig.fabric().step();
        assert_eq!(errno(try_post(&ours, silent)), ENOMEM);
        rig.a.done(9);
        (0..10).for_each(|_| post(&ours, silent));
        assert!(rig.a.poll().is_none());
        assert_eq!(errno(try_post(&ours, silent)), ENOMEM);
        let c = rig.adapter(0).counters();
        assert_eq!((c.posts, c.signalled_posts, c.inline_posts, c.written_bytes), (26, 1, 0, 208));
        assert_eq!(rig.adapter(1).counters().posts, 0);
    });
}

#[test]
fn memory_is_read_when_the_work_is_carried_out() {
    infiniband(&[], |rig @ Rig { a, b, .. }| {
        let (ours, _theirs) = rig.connect();
        rig.fabric().hold(true);
        post(&ours, work(1, Operation::Write(b.remote(0)), a.put(0, b"posted")));
        assert!(a.poll().is_none());
        a.put(0, b"spoilt");
        rig.fabric().hold(false);
        a.done(1);
        assert_eq!(b.get(0, 6), b"spoilt");
    });
}

#[test]
fn limits_and_agreements_are_enforced() {
    let hardware = Hardware { max_message: 5000, ..Hardware::infiniband() };
    let misuse = ["over 5000", "mixed up", "another MTU", "does not allow", "over 4096"];
    on(hardware, &misuse, |rig @ Rig { a, b, .. }| {
        let to = |at, len| work(1, Operation::Write(at), a.pool.span(0, len));
        let by_local_key = Remote { rkey: b.pool.region().lkey(), ..b.remote(0) };
        for (work, status) in [
            (to(b.remote(0), 5001), Status::LOC_LEN_ERR),
            (to(by_local_key, 8), Status::REM_ACCESS_ERR),
        ] {
            let (ours, _theirs) = rig.connect();
            post(&ours, work);
            a.expect(1, status);
            assert_eq!(
                b.events().contains(&EventKind::QP_ACCESS_ERR),
                status == Status::REM_ACCESS_ERR
            );
        }
        for (mtu, access) in [(1024, Access::all()), (4096, Access::REMOTE_READ)] {
            let (ours, theirs, mtu) = (a.rc(None), b.rc(None), Mtu::from_bytes(mtu).unwrap());
            a.start(&ours, b, theirs.number(), SENDING);
            theirs.to_init(1, 0, access).unwrap();
            theirs.to_rtr(&Receiving { mtu, ..b.receiving(a, ours.number()) }).unwrap();
            post(&ours, to(b.remote(0), 1025));
            a.expect(1, Status::REM_INV_REQ_ERR);
            assert_eq!(b.events(), [EventKind::COMM_EST, EventKind::QP_REQ_ERR]);
        }
        let to = &AddressHandle::new(&a.domain, &a.path_to(b)).unwrap();
        let (ours, datagram) = (a.ud(), Operation::Datagram { to, qpn: 1, qkey: QKEY });
        post(&ours, work(1, datagram, a.pool.span(0, 4097)));
        post(&ours, work(2, datagram, a.pool.span(0, 1)));
        a.expect(1, Status::LOC_LEN_ERR);
        a.expect(2, Status::WR_FLUSH_ERR);
        assert_eq!(state(&ours), State::SendError);
        ours.resume_datagrams().unwrap();
        post(&ours, work(3, datagram, a.pool.span(0, 1)));
        a.done(3);
    });
}

#[test]
fn a_wrong_sequence_number_is_never_answered() {
    infiniband(&[], |rig @ Rig { a, b, .. }| {
        let (ours, _theirs) = rig.join(a.rc(None), b.rc(None), Sending { psn: 5, ..SENDING });
        post(&ours, write(rig, 1));
        a.expect(1, Status::RETRY_EXC_ERR);
    });
}

#[test]
fn a_send_that_fails_may_have_arrived() {
    infiniband(&[], |rig @ Rig { a, b, .. }| {
        let (ours, theirs) = rig.connect();
        (0..2).for_each(|slot| b.offer(&theirs, slot, 8).unwrap());
        rig.adapter(0).lose_acknowledgements(true);
        post(&ours, send(1, a.pool.span(0, 8)));
        a.expect(1, Status::RETRY_EXC_ERR);
        b.done(0);
        assert!(b.poll().is_none());
    });
}

#[test]
fn a_short_outage_is_not_noticed() {
    infiniband(&[], |rig| {
        let (ours, _theirs) = rig.connect();
        rig.fabric().set_longest_retry(Duration::MAX);
        rig.link(false);
        post(&ours, write(rig, 1));
        assert!(rig.a.poll().is_none());
        rig.link(true);
        rig.a.done(1);
    });
}

/// The order in which sends on three connections arrive, and that of 16 datagrams.
fn arrivals(faults: Faults) -> (Vec<u8>, Vec<u8>) {
    let mut seen = (Vec::new(), Vec::new());
    infiniband(&[], |rig @ Rig { a, b, .. }| {
        rig.fabric().set_faults(faults);
        let collect = |at| {
            let all = (0..1000).filter_map(|_| b.poll());
            Vec::from_iter(all.map(|done| b.get(done.wr_id as usize, 41)[at]))
        };
        let pairs = [(); 3].map(|()| rig.connect());
        for slot in 0..24 {
            let (ours, theirs) = &pairs[slot / 8];
            b.offer(theirs, slot, 1).unwrap();
            post(ours, send(0, a.put(slot, &[slot as u8])));
        }
        seen.0 = collect(0);
        let to = &AddressHandle::new(&a.domain, &a.path_to(b)).unwrap();
        let size = Capacity { receives: 32, ..SIZE };
        let (ours, theirs) = (a.ud(), QueuePair::ud(&b.domain, &b.queue, &b.queue, size).unwrap());
        theirs.start_datagrams(1, 0, QKEY).unwrap();
        (0..32).for_each(|slot| b.offer(&theirs, slot, 41).unwrap());
        let datagram = Operation::Datagram { to, qpn: theirs.number(), qkey: QKEY };
        (0..16).for_each(|slot| post(&ours, work(0, datagram, a.put(slot, &[slot as u8]))));
        seen.1 = collect(40);
    });
    seen
}

#[test]
fn faults_follow_their_seed_and_keep_each_connection_in_order() {
    let none = Faults::default();
    assert_eq!(arrivals(none), ((0..24).collect(), (0..16).collect()));
    assert_eq!(arrivals(Faults { loss: 1.0, ..none }).1, []);
    assert_eq!(arrivals(Faults { duplication: 1.0, ..none }).1.len(), 32);
    let faults = Faults { seed: 7, delay: 9, loss: 0.2, duplication: 0.2 };
    let (sends, datagrams) = arrivals(faults);
    assert!(sends.len() == 24 && !sends.is_sorted() && !datagrams.is_sorted());
    assert!((0..3).all(|pair| sends.iter().filter(|&n| n / 8 == pair).is_sorted()));
    assert_eq!(arrivals(faults), (sends.clone(), datagrams));
    assert_ne!(arrivals(Faults { seed: 8, ..faults }).0, sends);
}

#[test]
fn atomics_may_be_missing_or_big_endian() {
    let add = |rig: &Rig, pair: &QueuePair| {
        let add = Operation::FetchAdd { at: rig.b.remote(0), add: 1 };
        try_post(pair, work(1, add, rig.a.pool.span(0, 8)))
    };
    on(Hardware { atomics: Atomics::BigEndian, ..Hardware::infiniband() }, &[], |rig| {
        let (ours, _theirs) = rig.connect();
        rig.b.put(0, &5u64.to_ne_bytes());
        add(rig, &ours).unwrap();
        rig.a.done(1);
        assert_eq!((rig.a.word(0), rig.b.word(0)), (5u64.to_be(), 6));
    });
    on(Hardware::iwarp(), &["has none"], |rig @ Rig { a, .. }| {
        let (ours, _theirs) = rig.connect();
        assert!(a.device.transport == Transport::Iwarp && !a.device.attributes.atomics);
        assert_eq!(errno(add(rig, &ours)), EINVAL);
        assert_eq!(errno(SharedQueue::new(&a.domain, 8)), EOPNOTSUPP);
        assert_eq!(errno(QueuePair::ud(&a.domain, &a.queue, &a.queue, SIZE)), EOPNOTSUPP);
        post(&ours, write(rig, 2));
        a.done(2);
    });
}

#[test]
fn one_xrc_connection_reaches_every_process_of_a_host() {
    infiniband(&["not in its XRC domain"], |rig @ Rig { a, b, .. }| {
        let (c, file) = (&End::new(rig.adapter(1).open()), tempfile::tempfile().unwrap());
        let domains = [b, c].map(|end| XrcDomain::open(&end.device, Some(file.as_fd())).unwrap());
        let private = XrcDomain::open(&c.device, None).unwrap();
        let queue = |end: &End, xrc| SharedQueue::xrc(&end.domain, 8, xrc, &end.queue).unwrap();
        let queues = [queue(b, &domains[0]), queue(c, &domains[1]), queue(c, &private)];
        let ours = QueuePair::xrc_send(&a.domain, &a.queue, SIZE).unwrap();
        let (ours, first) = rig.join(ours, QueuePair::xrc_receive(&domains[0]).unwrap(), SENDING);
        assert_eq!(errno(QueuePair::xrc_open(&private, first.number())), EINVAL);
        let second = QueuePair::xrc_open(&domains[1], first.number()).unwrap();
        let through =
            |i: usize, work| post(&ours, Work { remote_srq: queues[i].number().unwrap(), ..work });
        for (i, end) in [b, c].into_iter().enumerate() {
            end.offer_shared(&queues[i], 3).unwrap();
            through(i, send(1, a.put(0, &[i as u8 + 1])));
            through(i, work(2, Operation::Write(end.remote(4)), a.put(1, b"xrc")));
            a.done(1);
            a.done(2);
            assert_eq!(end.done(3).qp_num, first.number());
            assert_eq!((end.get(3, 1), end.get(4, 3)), (vec![i as u8 + 1], b"xrc".to_vec()));
        }

        // Both hear of a migration, and only the first can arm the next.
        let alternate = Alternate { path: b.path_to(a), pkey_index: 0, timeout: 14 };
        first.load_alternate(&alternate).unwrap();
        assert!(rig.adapter(1).migrate(first.number()));
        for (end, pair) in [(b, &first), (c, &second)] {
            let element = Element::QueuePair { id: pair.id(), number: first.number(), xrc: true };
            assert_eq!(end.event(EventKind::PATH_MIG), element);
        }
        second.load_alternate(&alternate).unwrap();
        assert_eq!(errno(first.load_alternate(&alternate)), EINVAL);

        drop(first);
        through(1, work(3, Operation::Read(c.remote(4)), a.pool.span(2, 3)));
        a.done(3);
        through(2, send(4, Span::default()));
        a.expect(4, Status::REM_INV_REQ_ERR);
    });
}

#[test]
fn an_armed_connection_moves_to_the_other_port() {
    infiniband(&["exceed the LMC"], |rig @ Rig { a, b, .. }| {
        let (ours, theirs) = rig.connect();
        assert!(!rig.adapter(0).migrate(ours.number()));
        let towards = |end: &End, path_bits| {
            let path = Path {
                port: 2,
                lid: end.device.port(2).unwrap().lid + 3,
                path_bits,
                ..Path::default()
            };
            Alternate { path, pkey_index: 0, timeout: 12 }
        };
        assert_eq!(errno(ours.load_alternate(&towards(b, 4))), EINVAL);
        ours.load_alternate(&towards(b, 3)).unwrap();
        theirs.load_alternate(&towards(a, 3)).unwrap();
        assert_eq!(ours.query().unwrap().migration, Migration::Armed);
        rig.link(false);
        post(&ours, write(rig, 1));
        a.done(1);
        assert_eq!(a.events(), [EventKind::PATH_MIG]);
        assert_eq!(b.events(), [EventKind::PORT_ERR, EventKind::PATH_MIG]);
        let now = ours.query().unwrap();
        assert_eq!((now.migration, now.port, now.timeout), (Migration::Migrated, 2, 12));
        assert_eq!(now.path, towards(b, 3).path);
        rig.adapter(0).set_port(2, false);
        post(&ours, write(rig, 2));
        a.expect(2, Status::RETRY_EXC_ERR);
    });
}

#[test]
fn a_failed_pair_and_a_dead_device_flush_and_say_so() {
    infiniband(&[], |rig @ Rig { a, b, .. }| {
        let shared = SharedQueue::new(&a.domain, 8).unwrap();
        let (first, _peer) = rig.join(a.rc(Some(&shared)), b.rc(None), SENDING);
        let (second, theirs) = rig.connect();
        post(&first, Work { flags: Flags::empty(), ..write(rig, 1) });
        assert!(rig.adapter(0).fail_pair(first.number()));
        a.expect(1, Status::WR_FLUSH_ERR);
        assert_eq!(a.events(), [EventKind::QP_FATAL, EventKind::QP_LAST_WQE_REACHED]);
        assert_eq!(rig.adapter(0).connections(), [second.number()]);

        a.offer(&second, 2, 8).unwrap();
        rig.adapter(0).kill();
        a.expect(2, Status::WR_FLUSH_ERR);
        assert_eq!(a.events(), [EventKind::DEVICE_FATAL]);
        assert_eq!((errno(Domain::new(&a.device)), errno(a.device.port(1))), (EIO, EIO));
        post(&theirs, send(3, Span::default()));
        b.expect(3, Status::RETRY_EXC_ERR);
    });
}

#[test]
fn destroying_a_pair_may_take_its_completions() {
    for hardware in [Hardware::infiniband(), Hardware::soft_roce()] {
        on(hardware.clone(), &[], |rig| {
            let (ours, _theirs) = rig.connect();
            post(&ours, write(rig, 1));
            rig.fabric().step();
            drop(ours);
            assert_eq!(rig.a.poll().is_none(), hardware.purges_completions);
        });
    }
}

#[test]
fn any_event_can_be_raised_and_is_counted() {
    infiniband(&[], |rig @ Rig { a, .. }| {
        let (pair, shared) = (a.rc(None), SharedQueue::new(&a.domain, 8).unwrap());
        for (kind, element) in [
            (EventKind(999), Element::Device),
            (EventKind::LID_CHANGE, Element::Port(2)),
            (EventKind::CQ_ERR, Element::CompletionQueue(a.queue.id())),
            (EventKind::SRQ_ERR, Element::SharedQueue(shared.id())),
            (
                EventKind::PATH_MIG_ERR,
                Element::QueuePair { id: pair.id(), number: pair.number(), xrc: false },
            ),
        ] {
            rig.adapter(0).raise(kind, element);
            assert_eq!(a.event(kind), element);
        }
        let counters = rig.fabric().counters();
        assert_eq!((counters.events_raised, counters.events_acknowledged), (5, 5));
    });
}

#[test]
fn destruction_waits_for_an_acknowledgement() {
    infiniband(&["unacknowledged", "was destroyed"], |rig @ Rig { a, .. }| {
        let held = |pair: &QueuePair| {
            rig.adapter(0).raise_on_pair(EventKind::COMM_EST, pair.number());
            a.device.next_event().unwrap().unwrap()
        };
        let pair = a.rc(None);
        let (event, destroyer) = (held(&pair), thread::spawn(move || drop(pair)));
        thread::sleep(Duration::from_millis(20));
        assert_eq!(rig.fabric().counters().live_pairs, 1);
        drop(event);
        destroyer.join().unwrap();
        rig.fabric().assert_no_misuse();

        rig.fabric().set_longest_destroy(Duration::ZERO);
        let pair = a.rc(None);
        let _event = held(&pair);
        drop(pair);
    });
}

#[test]
fn locked_memory_is_counted_in_pages() {
    infiniband(&[], |rig @ Rig { a, .. }| {
        let before = rig.adapter(0).counters().registered_bytes;
        let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap();
        rig.adapter(0).limit_locked_memory(before + page as u64);
        let byte = || Pool::new(&a.domain, 1, 1, Access::all());
        let first = byte().unwrap();
        assert_eq!(errno(byte()), ENOMEM);
        assert_eq!(rig.adapter(0).counters().registered_bytes, before + 1);
        drop(first);
        byte().unwrap();
        let c = rig.adapter(0).counters();
        assert_eq!((c.registrations, c.live_regions, c.registered_bytes), (3, 1, before));
    });
}

#[test]
fn each_host_lists_its_own_adapters_on_any_thread() {
    let (fabric, other) = (Fabric::new(), Fabric::new());
    let adapters = [(); 3].map(|()| fabric.add(Hardware::roce()));
    other.add_named("mlx5_0", Hardware::infiniband());
    let hosts = [fabric.verbs(), fabric.host(&[&adapters[2]]), fabric.host(&[]), other.verbs()];
    let names = |host: Verbs| {
        Vec::from_iter(host.list().unwrap().iter().map(|d| d.name().to_owned())).join(" ")
    };
    let listed = thread::spawn(move || hosts.map(names)).join().unwrap();
    assert_eq!(listed, ["sim0 sim1 sim2", "sim2", "", "mlx5_0"]);
    assert_eq!(fabric.counters().opens, 0);
}
