use std::process::Command;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::*;
use crate::verbs::sim::{Adapter, Fabric, Hardware};
use crate::verbs::{Gid, Verbs};

fn real_ends() -> [Datagrams; 2] {
    let listed = Verbs::load().unwrap().list().unwrap();
    ["rxe0", "rxe1"].map(|name| {
        let device = listed.iter().find(|device| device.name() == name).unwrap().open().unwrap();
        Datagrams::open(&Domain::new(&device).unwrap(), 1, 1, 0, 0, 0).unwrap()
    })
}

fn readable(end: &Datagrams, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], milliseconds).unwrap() == 1
}

fn batch(end: &mut Datagrams) -> Vec<(Address, Vec<u8>)> {
    let mut copies = Vec::new();
    end.receive(|batch| copies.extend(batch.into_iter().map(|(from, bytes)| (from, bytes.into()))));
    assert!(copies.len() <= BATCH);
    copies
}

/// Receives only when the descriptor says so.
fn take(end: &mut Datagrams, count: usize) -> Vec<(Address, Vec<u8>)> {
    let mut all = Vec::new();
    while all.len() < count {
        assert!(readable(end, 10_000), "{} of {count} came", all.len());
        all.extend(batch(end));
    }
    all
}

/// Sends until one arrives.
fn get_through(from: &mut Datagrams, to: &mut Datagrams) {
    let started = Instant::now();
    while !batch(to).contains(&(from.address(), b"again".into())) {
        assert!(started.elapsed() < Duration::from_secs(20), "nothing gets through");
        from.send(&to.address(), b"again");
        readable(to, 50);
    }
}

fn bursts_arrive_and_buffers_come_back([mut a, mut b]: [Datagrams; 2]) {
    for round in 0..2 * RECEIVES / 100 {
        let payloads = (0..100).map(|i| vec![(round + i) as u8; i * SIZE / 99]);
        let expected = Vec::from_iter(payloads.map(|payload| (a.address(), payload)));
        expected.iter().for_each(|(_, payload)| a.send(&b.address(), payload));
        assert_eq!(take(&mut b, 100), expected);
    }
    batch(&mut b);
    assert!(!readable(&b, 0));
    b.send(&b.address(), b"to itself");
    assert_eq!(take(&mut b, 1), [(b.address(), b"to itself".into())]);
}

fn failures_leak_nothing([mut a, mut b]: [Datagrams; 2]) {
    let nobody = Address { qpn: 0xff_fff0, ..b.address() };
    (0..3 * SENDS).for_each(|_| a.send(&nobody, b"lost"));
    let truth = std::mem::replace(&mut a.address, nobody);
    (0..SENDS / 2).for_each(|_| a.send(&b.address(), b"with a false return address"));
    a.address = truth;
    while readable(&b, 200) {
        assert_eq!(batch(&mut b), []);
    }
    for _ in 0..3 {
        a.pair.to_error().unwrap();
        b.pair.to_error().unwrap();
        get_through(&mut a, &mut b);
        get_through(&mut b, &mut a);
    }
    while readable(&b, 200) {
        batch(&mut b);
    }
    bursts_arrive_and_buffers_come_back([a, b]);
}

#[test]
fn simulated_devices_carry_bursts_and_outlast_failures() {
    for hardware in [Hardware::infiniband, Hardware::roce] {
        let fabric = Fabric::new();
        let adapters = [(); 2].map(|()| fabric.add(hardware()));
        let open = |adapter: &Adapter| {
            Datagrams::open(&Domain::new(&adapter.open()).unwrap(), 1, 0, 0, 0, 0).unwrap()
        };
        bursts_arrive_and_buffers_come_back(adapters.each_ref().map(open));
        failures_leak_nothing(adapters.each_ref().map(open));
        fabric.assert_clean();
    }
}

#[test]
fn a_neighbour_that_does_not_answer_is_sought_ever_less_often() {
    let (fabric, neighbour_timeout) = (Fabric::manual(), Some(Duration::from_millis(100)));
    let adapter = fabric.add(Hardware { neighbour_timeout, ..Hardware::roce() });
    let mut end = Datagrams::open(&Domain::new(&adapter.open()).unwrap(), 1, 3, 0, 0, 0).unwrap();
    let (nobody, started) = (Address { gid: Gid([7; 16]), ..end.address() }, Instant::now());
    while adapter.counters().neighbour_timeouts < 3 {
        assert!(started.elapsed() < Duration::from_secs(20), "it is not sought again");
        end.send(&nobody, b"anyone?");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(started.elapsed() >= Duration::from_millis(3 * 100 + 500 + 1000));
}

#[test]
#[ignore = "runs in the verbs VM"]
fn real_devices_carry_bursts_and_outlast_failures() {
    bursts_arrive_and_buffers_come_back(real_ends());
    failures_leak_nothing(real_ends());
}

#[test]
#[ignore = "runs in the verbs VM"]
fn real_devices_outlast_an_outage() {
    assert!(std::env::var_os("SKEIN_TEST_VERBS_VM").is_some(), "this would cut a host's link");
    let set = |state| {
        assert!(
            Command::new("ip").args(["link", "set", "veth1", state]).status().unwrap().success()
        )
    };
    let [mut a, mut b] = real_ends();
    get_through(&mut a, &mut b);
    get_through(&mut b, &mut a);
    set("down");
    for _ in 0..2 * SENDS {
        a.send(&b.address(), b"lost");
        b.send(&a.address(), b"lost");
    }
    set("up");
    get_through(&mut a, &mut b);
    get_through(&mut b, &mut a);
}

#[test]
fn an_address_reads_back_and_damage_is_refused() {
    let address = Address { lid: 7, gid: Gid(std::array::from_fn(|i| i as u8)), qpn: 0xab_cdef };
    assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
    assert_eq!(Address::from_bytes(&address.to_bytes()), Some(address));
    for length in [0, Address::BYTES - 1, Address::BYTES + 1] {
        assert_eq!(Address::from_bytes(&vec![0; length]), None);
    }
    for text in ["", "::1", "::1/1", "::1/1/2/3", "::1/65536/1", "::1/1/16777216", "x/1/1"] {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
}
