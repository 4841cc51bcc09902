//! What the simulator and Soft-RoCE both do.

use super::rig::*;
use crate::verbs::sim::{Fabric, Faults, Hardware};
use crate::verbs::*;
use libc::{EFAULT, EINVAL, ENOMEM, EOPNOTSUPP};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::time::Duration;

/// Each case, with the misuse that the simulator must record for it.
macro_rules! cases {
    ($($case:ident $($misuse:literal)*,)*) => {
        cases!(@on infiniband, [], super::delayed(super::Hardware::infiniband()), $($case $($misuse)*,)*);
        cases!(@on soft_roce, [], super::delayed(super::Hardware::soft_roce()), $($case $($misuse)*,)*);
        cases!(@on real, [ignore = "runs in the verbs VM"], super::Rig::real(), $($case $($misuse)*,)*);
    };
    (@on $module:ident, $marks:tt, $rig:expr, $($case:ident $($misuse:literal)*,)*) => {
        mod $module {
            $(cases!(@one $marks, $rig, $case $($misuse)*);)*
        }
    };
    (@one [$($mark:meta)?], $rig:expr, $case:ident $($misuse:literal)*) => {
        #[test]
        $(#[$mark])?
        fn $case() {
            let rig = $rig;
            super::$case(&rig);
            rig.finish(&[$($misuse),*]);
        }
    };
}

cases! {
    devices_describe_themselves,
    states_come_in_order "no such change" "no such change" "before RTS" "port is wrong",
    sizes_are_limited "completions" "larger than the device" "over the limit" "full receive queue",
    registration_is_checked "no bytes",
    sends_arrive_whole_and_in_order,
    inline_bytes_are_copied_at_the_post,
    only_signalled_sends_complete,
    writes_and_reads_reach_remote_memory,
    atomics_return_the_old_value,
    an_unaligned_atomic_fails "unaligned",
    remote_access_is_checked "no region" "outside the region" "does not allow" "another protection",
    a_bad_local_key_fails "no region",
    a_short_receive_fails_both_ends "too small",
    a_send_waits_for_a_receive,
    receiver_not_ready_runs_out,
    a_send_waits_for_its_peer_to_start,
    a_vanished_peer_runs_out_of_retries,
    an_error_flushes_in_order,
    a_reset_queue_pair_connects_again,
    a_queue_pair_reaches_itself,
    datagrams_follow_a_header,
    unwanted_datagrams_vanish,
    a_shared_queue_serves_many,
    a_shared_limit_fires_once,
    a_channel_wakes_once_for_each_arming,
    an_overrun_is_an_event "overran",
    missing_features_are_refused,
    the_link_may_be_cut_and_mended,
}

fn delayed(hardware: Hardware) -> Rig {
    let fabric = Fabric::new();
    fabric.set_faults(Faults { seed: 1, delay: 3, ..Faults::default() });
    Rig::simulated(fabric, hardware)
}

/// Expects a failure for which Soft-RoCE may give a `vaguer` status than an adapter does.
#[track_caller]
fn fails(rig: &Rig, end: &End, wr_id: u64, status: Status, vaguer: Status) {
    let done = until(|| end.poll());
    assert_eq!(done.wr_id, wr_id);
    assert!(
        done.status == status || (rig.sim.is_none() && done.status == vaguer),
        "{}",
        done.status
    );
}

fn devices_describe_themselves(Rig { a, b, .. }: &Rig) {
    let (attributes, port) = (&a.device.attributes, a.port());
    assert!(port.active && attributes.atomics && attributes.migration);
    assert_eq!(a.device.transport, Transport::InfiniBand);
    assert_eq!(port.active_mtu.bytes(), 4096);
    assert_eq!(a.device.pkey(1, 0).unwrap(), 0xffff);
    assert_ne!(attributes.guid, b.device.attributes.guid);
    assert_ne!(a.gid(), b.gid());
    assert_eq!(errno(a.device.port(attributes.ports + 1)), EINVAL);
    assert_eq!(a.device.gid(1, 7).unwrap(), Gid::default());
    if port.link_layer == LinkLayer::Ethernet {
        let twin = Hardware::soft_roce();
        assert_eq!((port.lid, port.max_message), (0, twin.max_message));
        assert_eq!((attributes.vendor_id, attributes.part_id), (twin.vendor, twin.part));
        assert_eq!(attributes.max_completions, twin.max_completions);
        assert_eq!(attributes.max_reads_served, twin.max_reads);
        assert_eq!(a.device.gids(1).unwrap().last().unwrap().kind, GidKind::RoceV2);
    }
    assert!(!readable(&*a.device, Duration::ZERO) && a.events().is_empty());
}

fn states_come_in_order(Rig { a, b, .. }: &Rig) {
    let pair = a.rc(None);
    assert_eq!(state(&pair), State::Reset);
    assert_eq!(errno(pair.to_rtr(&a.receiving(b, 99))), EINVAL);
    pair.to_init(1, 0, Access::all()).unwrap();
    assert_eq!(errno(pair.to_rts(&SENDING)), EINVAL);
    assert_eq!(errno(try_post(&pair, send(0, Span::default()))), EINVAL);
    assert_eq!(errno(pair.to_init(9, 0, Access::all())), EINVAL);
    assert_eq!(state(&pair), State::Init);
    pair.to_rtr(&a.receiving(b, 99)).unwrap();
    pair.to_rts(&SENDING).unwrap();
    let seen = pair.query().unwrap();
    assert_eq!((seen.state, seen.remote_qpn, seen.port, seen.timeout), (State::Rts, 99, 1, 14));
    // The kernel puts its route's hop limit in place of ours.
    let global = seen.path.global.map(|global| Global { hop_limit: u8::MAX, ..global });
    assert_eq!(Path { global, ..seen.path }, a.path_to(b));
}

fn sizes_are_limited(rig @ Rig { a, .. }: &Rig) {
    let most = &a.device.attributes;
    let sized = |wanted| QueuePair::rc(&a.domain, &a.queue, &a.queue, None, wanted);
    assert_eq!(errno(CompletionQueue::new(&a.device, most.max_completions + 1, None)), EINVAL);
    assert_eq!(errno(sized(Capacity { sends: most.max_queue_depth + 1, ..SIZE })), EINVAL);
    assert!(sized(Capacity { inline: 512, ..SIZE }).unwrap().capacity.inline >= 512);
    assert_eq!(errno(sized(Capacity { inline: 513, ..SIZE })), EINVAL);

    let (pair, _peer) = rig.connect();
    let long = pattern(pair.capacity.inline as usize + 1);
    assert!(
        try_post(&pair, Work { flags: Flags::INLINE, ..send(0, Span::inline(&long)) }).is_err()
    );
    let room = pair.capacity.receives as usize;
    // SAFETY: nothing is sent to them.
    let refused =
        unsafe { pair.receive_all((0..999).map(|id| (id, a.pool.span(0, 8)))) }.unwrap_err();
    assert_eq!(refused.error.raw_os_error(), Some(ENOMEM));
    // Soft-RoCE rounds its ring up to a power of two, and does not say so.
    let slack = if rig.sim.is_some() { 0 } else { room };
    assert!((room..=room + slack).contains(&refused.posted), "{} of {room}", refused.posted);
}

fn registration_is_checked(Rig { a, .. }: &Rig) {
    let (len, private) = (4096.try_into().unwrap(), MapFlags::MAP_PRIVATE);
    // SAFETY: no key is given out, and the mapping is ours and outlives its regions.
    unsafe {
        let page = mmap_anonymous(None, len, ProtFlags::PROT_READ, private).unwrap();
        let register = |at: *mut u8, size, access| Region::new(&a.domain, at, size, access);
        let at = page.as_ptr().cast();
        assert_eq!(errno(register(at, 0, Access::empty())), EINVAL);
        assert_eq!(errno(register(at, 4096, Access::LOCAL_WRITE)), EFAULT);
        assert_eq!(register(at, 4096, Access::REMOTE_READ).unwrap().address(), at as usize);
        assert!(register(4096 as *mut u8, 4096, Access::empty()).is_err());
        munmap(page, 4096).unwrap();
    }
}

fn sends_arrive_whole_and_in_order(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    let sizes = [0, 1, 7, 64, 4095, 4096, 4097, SLOT];
    for (slot, len) in sizes.into_iter().enumerate() {
        b.offer(&theirs, slot, SLOT).unwrap();
        post(&ours, send(slot as u64, a.put(slot, &pattern(len))));
    }
    for (slot, len) in sizes.into_iter().enumerate() {
        let got = b.done(slot as u64);
        assert_eq!((got.byte_len as usize, got.qp_num), (len, theirs.number()));
        assert_eq!(got.opcode, rdma_sys::ibv_wc_opcode::IBV_WC_RECV);
        assert_eq!(b.get(slot, len), pattern(len));
        assert_eq!(a.done(slot as u64).qp_num, ours.number());
    }
}

fn inline_bytes_are_copied_at_the_post(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    let mut bytes = *b"before";
    post(&ours, Work { flags: Flags::INLINE | Flags::SIGNALLED, ..send(1, Span::inline(&bytes)) });
    std::hint::black_box(&mut bytes).fill(0);
    b.offer(&theirs, 0, 6).unwrap();
    b.done(0);
    a.done(1);
    assert_eq!(b.get(0, 6), b"before");
}

fn only_signalled_sends_complete(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, _theirs) = rig.connect();
    for id in 0..128 {
        let flags = if id % 16 == 15 { Flags::SIGNALLED } else { Flags::empty() };
        post(&ours, Work { flags, ..work(id, Operation::Write(b.remote(0)), a.pool.span(0, 8)) });
        if id % 16 == 15 {
            a.done(id);
        }
    }
    a.quiet();
}

fn writes_and_reads_reach_remote_memory(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, _theirs) = rig.connect();
    post(&ours, work(1, Operation::Write(b.remote(3)), a.put(0, &pattern(9999))));
    post(&ours, work(2, Operation::Read(b.remote(3)), a.pool.span(1, 10_000)));
    // With no bytes, the key is not looked at.
    post(&ours, work(3, Operation::Write(Remote::default()), Span::default()));
    (1..=3).for_each(|id| _ = a.done(id));
    assert_eq!(b.get(3, 9999), pattern(9999));
    assert_eq!(a.get(1, 10_000), [pattern(9999), vec![0]].concat());
    b.quiet();
}

fn atomics_return_the_old_value(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, _theirs) = rig.connect();
    b.put(0, &40u64.to_ne_bytes());
    let at = b.remote(0);
    let steps = [
        Operation::FetchAdd { at, add: 2 },
        Operation::CompareSwap { at, compare: 41, swap: 1 },
        Operation::CompareSwap { at, compare: 42, swap: 7 },
        Operation::FetchAdd { at, add: u64::MAX },
        Operation::FetchAdd { at, add: 0 },
    ];
    for (slot, step) in steps.into_iter().enumerate() {
        post(&ours, work(slot as u64, step, a.pool.span(slot, 8)));
    }
    (0..5).for_each(|id| _ = a.done(id));
    assert_eq!([0, 1, 2, 3, 4].map(|slot| a.word(slot)), [40, 42, 42, 7, 6]);
    assert_eq!(b.word(0), 6);
}

fn an_unaligned_atomic_fails(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, _theirs) = rig.connect();
    let at = Remote { address: b.remote(0).address + 4, ..b.remote(0) };
    match try_post(&ours, work(1, Operation::FetchAdd { at, add: 1 }, a.pool.span(0, 8))) {
        Ok(()) => _ = a.expect(1, Status::REM_INV_REQ_ERR),
        // Soft-RoCE does not leave it to the responder.
        refused => assert!(rig.sim.is_none() && errno(refused) == EINVAL),
    }
    assert_eq!(b.get(0, 16), [0; 16]);
}

fn remote_access_is_checked(rig @ Rig { a, b, .. }: &Rig) {
    let place =
        |pool: &Pool| Remote { address: pool.span(0, 0).address, rkey: pool.region().rkey() };
    let read_only = Pool::new(&b.domain, 1, 64, Access::REMOTE_READ).unwrap();
    let foreign = Pool::new(&Domain::new(&b.device).unwrap(), 1, 64, Access::all()).unwrap();
    let gone = place(&Pool::new(&b.domain, 1, 64, Access::all()).unwrap());
    let beyond = Remote { address: b.remote(31).address + SLOT as u64 - 7, ..b.remote(0) };
    for at in [gone, beyond, place(&read_only), place(&foreign)] {
        let (ours, theirs) = rig.connect();
        post(&ours, work(1, Operation::Write(at), a.put(0, &[9; 8])));
        a.expect(1, Status::REM_ACCESS_ERR);
        until(|| ([&ours, &theirs].map(state) == [State::Error; 2]).then_some(()));
    }
    assert_eq!(b.get(31, SLOT), [0; SLOT]);
}

fn a_bad_local_key_fails(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    b.offer(&theirs, 0, SLOT).unwrap();
    let gone = Pool::new(&a.domain, 1, 64, Access::all()).unwrap().region().lkey();
    // A failure completes even when it is not signalled.
    post(
        &ours,
        Work { flags: Flags::empty(), ..send(1, Span { lkey: gone, ..a.pool.span(0, 8) }) },
    );
    fails(rig, a, 1, Status::LOC_PROT_ERR, Status::LOC_QP_OP_ERR);
    until(|| (state(&ours) == State::Error).then_some(()));
    b.quiet();
}

fn a_short_receive_fails_both_ends(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    b.offer(&theirs, 0, 8).unwrap();
    post(&ours, send(1, a.put(0, &[1; 9])));
    fails(rig, b, 0, Status::LOC_LEN_ERR, Status::LOC_QP_OP_ERR);
    fails(rig, a, 1, Status::REM_INV_REQ_ERR, Status::REM_OP_ERR);
    assert_eq!(b.get(0, 9)[8], 0);
}

fn a_send_waits_for_a_receive(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    post(&ours, send(1, a.put(0, b"late")));
    a.quiet();
    b.offer(&theirs, 0, 4).unwrap();
    a.done(1);
    b.done(0);
    assert_eq!(b.get(0, 4), b"late");
}

fn receiver_not_ready_runs_out(rig @ Rig { a, b, .. }: &Rig) {
    for rnr_retries in [0, 3] {
        let (ours, theirs) = rig.join(a.rc(None), b.rc(None), Sending { rnr_retries, ..SENDING });
        post(&ours, send(1, a.pool.span(0, 8)));
        a.expect(1, Status::RNR_RETRY_EXC_ERR);
        until(|| (state(&ours) == State::Error).then_some(()));
        assert_eq!(state(&theirs), State::Rts);
    }
}

fn a_send_waits_for_its_peer_to_start(Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = (a.rc(None), b.rc(None));
    a.start(&ours, b, theirs.number(), Sending { timeout: 17, ..SENDING });
    theirs.to_init(1, 0, Access::all()).unwrap();
    b.offer(&theirs, 0, 8).unwrap();
    post(&ours, send(1, a.pool.span(0, 8)));
    a.quiet();
    theirs.to_rtr(&b.receiving(a, ours.number())).unwrap();
    b.done(0);
    a.done(1);
}

fn a_vanished_peer_runs_out_of_retries(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, _) = rig.join(a.rc(None), b.rc(None), Sending { retries: 1, ..SENDING });
    (1..=2).for_each(|id| post(&ours, send(id, a.pool.span(0, 8))));
    a.expect(1, Status::RETRY_EXC_ERR);
    a.expect(2, Status::WR_FLUSH_ERR);
}

fn an_error_flushes_in_order(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    (1..=3).for_each(|id| post(&ours, send(id, a.pool.span(0, 8))));
    ours.to_error().unwrap();
    (1..=3).for_each(|id| _ = a.expect(id, Status::WR_FLUSH_ERR));
    b.quiet();
    (0..3).for_each(|slot| b.offer(&theirs, slot, 8).unwrap());
    theirs.to_error().unwrap();
    (0..3).for_each(|id| assert_eq!(b.expect(id, Status::WR_FLUSH_ERR).qp_num, theirs.number()));
    post(&ours, send(4, a.pool.span(0, 8)));
    a.expect(4, Status::WR_FLUSH_ERR);
}

fn a_reset_queue_pair_connects_again(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    b.offer(&theirs, 5, 8).unwrap();
    [&ours, &theirs].iter().for_each(|pair| pair.to_reset().unwrap());
    let (ours, theirs) = rig.join(ours, theirs, SENDING);
    b.offer(&theirs, 6, 8).unwrap();
    post(&ours, send(1, a.pool.span(0, 8)));
    b.done(6);
    a.done(1);
}

fn a_queue_pair_reaches_itself(Rig { a, .. }: &Rig) {
    let pair = a.rc(None);
    a.start(&pair, a, pair.number(), SENDING);
    post(&pair, work(1, Operation::Write(a.remote(1)), a.put(0, b"loop")));
    a.done(1);
    assert_eq!(a.get(1, 4), b"loop");
}

fn datagrams_follow_a_header(Rig { a, b, .. }: &Rig) {
    let to = &AddressHandle::new(&a.domain, &a.path_to(b)).unwrap();
    let (ours, theirs) = (a.ud(), b.ud());
    for len in [0, 1, 4096] {
        b.offer(&theirs, 0, len + 40).unwrap();
        let datagram = Operation::Datagram { to, qpn: theirs.number(), qkey: QKEY };
        post(&ours, work(1, datagram, a.put(0, &pattern(len))));
        a.done(1);
        let (got, bytes) = (b.done(0), b.get(0, len + 40));
        assert_eq!((got.byte_len as usize, got.src_qp), (len + 40, ours.number()));
        assert_eq!((got.slid, got.has_grh()), (a.port().lid, a.port().lid == 0));
        assert_eq!(bytes[40..], pattern(len));
        if got.has_grh() {
            assert_eq!(bytes[20], 0x45, "an IPv4 header");
            assert_eq!(bytes[32..40], [&a.gid().0[12..], &b.gid().0[12..]].concat());
        }
    }
}

fn unwanted_datagrams_vanish(Rig { a, b, .. }: &Rig) {
    let to = &AddressHandle::new(&a.domain, &a.path_to(b)).unwrap();
    let (ours, theirs) = (a.ud(), b.ud());
    let throw = |qpn, qkey| {
        post(&ours, work(1, Operation::Datagram { to, qpn, qkey }, a.pool.span(0, 8)));
        a.done(1);
        // A delayed one needs steps, which polls take.
        (0..8).for_each(|_| assert!(a.poll().is_none()));
    };
    throw(theirs.number(), QKEY);
    b.quiet();
    b.offer(&theirs, 0, SLOT).unwrap();
    throw(theirs.number(), QKEY + 1);
    throw(theirs.number() + 100, QKEY);
    b.quiet();
    throw(theirs.number(), QKEY);
    b.done(0);
}

fn a_shared_queue_serves_many(rig @ Rig { a, b, .. }: &Rig) {
    let shared = SharedQueue::new(&b.domain, 8).unwrap();
    let pairs = [(); 3].map(|()| rig.join(a.rc(None), b.rc(Some(&shared)), SENDING));
    (0..3).for_each(|slot| b.offer_shared(&shared, slot).unwrap());
    // The failure of one user takes no receive from the others.
    pairs[2].1.to_error().unwrap();
    for (slot, user) in [1, 0, 1].into_iter().enumerate() {
        post(&pairs[user].0, send(9, a.put(0, &[slot as u8 + 1])));
        a.done(9);
        assert_eq!(b.done(slot as u64).qp_num, pairs[user].1.number());
        assert_eq!(b.get(slot, 1), [slot as u8 + 1]);
    }
}

fn a_shared_limit_fires_once(rig @ Rig { a, b, .. }: &Rig) {
    let shared = SharedQueue::new(&b.domain, 8).unwrap();
    let (ours, _theirs) = rig.join(a.rc(None), b.rc(Some(&shared)), SENDING);
    (0..6).for_each(|slot| b.offer_shared(&shared, slot).unwrap());
    let consume = |slot| {
        post(&ours, send(9, Span::default()));
        a.done(9);
        b.done(slot);
    };
    shared.arm(5).unwrap();
    consume(0);
    assert_eq!((b.events(), shared.limit().unwrap()), (vec![], 5));
    consume(1);
    assert_eq!(b.event(EventKind::SRQ_LIMIT_REACHED), Element::SharedQueue(shared.id()));
    consume(2);
    assert_eq!((b.events(), shared.limit().unwrap()), (vec![], 0));
    // A limit that is already passed fires at the next receive, and not before.
    shared.arm(5).unwrap();
    assert_eq!(b.events(), []);
    consume(3);
    assert!(readable(&*b.device, Duration::from_secs(20)));
    // An event that was never read goes with its queue.
    drop((_theirs, shared));
    assert_eq!(b.events(), []);
}

fn a_channel_wakes_once_for_each_arming(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, theirs) = rig.connect();
    (0..3).for_each(|slot| b.offer(&theirs, slot, 8).unwrap());
    b.queue.arm().unwrap();
    assert_eq!(b.channel.next_event().unwrap(), None);
    post(&ours, send(0, Span::default()));
    assert!(b.woken());
    assert_eq!(b.channel.next_event().unwrap(), Some(b.queue.id()));
    post(&ours, send(1, Span::default()));
    a.done(0);
    a.done(1);
    b.done(0);
    b.done(1);
    assert!(!readable(&*b.channel, Duration::ZERO));
    b.queue.arm().unwrap();
    post(&ours, send(2, Span::default()));
    assert!(b.woken());
    assert_eq!(b.channel.drain().unwrap(), 1);
    a.done(2);
}

fn an_overrun_is_an_event(rig @ Rig { a, b, .. }: &Rig) {
    let small = CompletionQueue::new(&a.device, 2, None).unwrap();
    let ours = QueuePair::rc(&a.domain, &small, &small, None, SIZE).unwrap();
    let (ours, _theirs) = rig.join(ours, b.rc(None), SENDING);
    for id in 0..=small.depth() {
        post(&ours, work(id.into(), Operation::Write(b.remote(0)), a.pool.span(0, 8)));
    }
    assert_eq!(a.event(EventKind::CQ_ERR), Element::CompletionQueue(small.id()));
}

fn missing_features_are_refused(rig @ Rig { a, b, .. }: &Rig) {
    let (ours, _theirs) = rig.connect();
    let loaded = ours.load_alternate(&Alternate { path: a.path_to(b), pkey_index: 0, timeout: 14 });
    let xrc = XrcDomain::open(&a.device, None);
    match a.port().link_layer {
        LinkLayer::InfiniBand => assert!(loaded.is_ok() && xrc.is_ok()),
        LinkLayer::Ethernet => assert_eq!((errno(loaded), errno(xrc)), (EINVAL, EOPNOTSUPP)),
    }
    post(&ours, work(1, Operation::Write(b.remote(0)), a.pool.span(0, 8)));
    a.done(1);
}

fn the_link_may_be_cut_and_mended(rig @ Rig { a, b, .. }: &Rig) {
    let write = work(1, Operation::Write(b.remote(0)), a.put(0, b"through"));
    let (ours, _theirs) = rig.join(a.rc(None), b.rc(None), Sending { retries: 1, ..SENDING });
    rig.link(false);
    post(&ours, write);
    let (failed, down) = (until(|| a.poll()), b.event(EventKind::PORT_ERR));
    rig.link(true);
    assert_eq!((failed.status, down), (Status::RETRY_EXC_ERR, Element::Port(1)));
    assert_eq!(b.event(EventKind::PORT_ACTIVE), Element::Port(1));
    until(|| b.device.gids(1).unwrap().iter().find(|entry| entry.gid == b.gid()).map(drop));
    let (ours, _theirs) = rig.join(a.rc(None), b.rc(None), Sending { timeout: 17, ..SENDING });
    post(&ours, write);
    a.done(1);
    assert_eq!(b.get(0, 7), b"through");
}
