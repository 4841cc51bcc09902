//! The transport on simulated adapters that have the habits of real ones.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use tempfile::TempDir;

use super::tests::{End, Rig, one_port};
use crate::btl::transport::NetworkTransport;
use crate::btl::{Direction, Header, LinkEvent, MemoryHandle, Rdma, RdmaOps};
use crate::buffer::Buffer;
use crate::verbs::sim::{Adapter, Counters, Fabric, Hardware};

type Named<'a> = (&'a str, Hardware);

/// Two hosts with a rank on each. The rig is dropped first.
struct Cluster {
    rig: Rig,
    hosts: [Vec<Adapter>; 2],
    fabric: Fabric,
}

impl Cluster {
    fn new(hosts: [&[Named<'_>]; 2], settings: &[(&str, &str)]) -> Self {
        let fabric = Fabric::manual();
        fabric.set_longest_retry(Duration::from_millis(5));
        let add = |(name, hardware): &Named<'_>| fabric.add_named(name, hardware.clone());
        let hosts = hosts.map(|host| Vec::from_iter(host.iter().map(add)));
        let open = |rank: usize| {
            End::open(&fabric.host(&Vec::from_iter(&hosts[rank])), rank as u64, settings)
        };
        Self { rig: Rig::new([0, 1].map(open)), hosts, fabric }
    }

    fn of(hardware: Hardware, settings: &[(&str, &str)]) -> Self {
        let host = [("dev0", hardware)];
        Self::new([&host, &host], settings)
    }

    fn counts(&self, count: impl Fn(Counters) -> u64) -> [Vec<u64>; 2] {
        self.hosts.each_ref().map(|host| host.iter().map(|it| count(it.counters())).collect())
    }

    /// The adapters of each host that carry frames or transfers, once the lanes have had time to rise.
    fn used_adapters(&mut self) -> [Vec<usize>; 2] {
        self.rig.trade(100, 40, |_| {});
        let bytes = |it: Counters| it.sent_bytes + it.written_bytes + it.read_bytes;
        let before = self.counts(bytes);
        self.rig.trade(50, usize::MAX, |_| {});
        self.rig.transfer(4 << 20, || {});
        let after = self.counts(bytes);
        self.fabric.assert_no_misuse();
        [0, 1].map(|host| {
            (0..after[host].len()).filter(|&at| after[host][at] > before[host][at]).collect()
        })
    }

    fn transfer(
        &mut self,
        way: Direction,
        ours: &Buffer,
        handle: MemoryHandle,
        mut interfere: impl FnMut(),
    ) {
        assert!(self.rig.0[0].openib.transfer(self.rig.1, way, ours, handle, 3));
        self.rig.run_until(|ends| (interfere(), !ends[0].events.is_empty()).1);
        assert_eq!(std::mem::take(&mut self.rig.0[0].events), [LinkEvent::Transferred(3)]);
    }
}

/// Memory for a message. No cache keeps it if it is shared.
struct Memory(std::ptr::NonNull<std::ffi::c_void>, usize);

impl Memory {
    fn new(len: usize, byte: u8, sharing: MapFlags) -> Self {
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, and the mapping has `len` bytes.
        unsafe {
            let start = mmap_anonymous(None, len.try_into().unwrap(), protection, sharing).unwrap();
            start.cast::<u8>().write_bytes(byte, len);
            Self(start, len)
        }
    }

    fn buffer(&self) -> Buffer {
        // SAFETY: each test ends its transfers before it drops their memory.
        unsafe { Buffer::bytes(self.0.as_ptr().cast(), self.1) }
    }

    fn holds(&self, byte: u8, range: Range<usize>) -> bool {
        let mut bytes = vec![0; range.len()];
        self.buffer().read(range.start, &mut bytes);
        bytes == vec![byte; range.len()]
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { munmap(self.0, self.1) }.unwrap();
    }
}

fn write(root: &Path, file: &str, text: &str) {
    fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
    fs::write(root.join(file), format!("{text}\n")).unwrap();
}

/// A host of two sockets with half of `adapters` on each, whose rank is bound to one of them.
fn two_sockets(bound_to: usize, adapters: &[Named<'static>]) -> (TempDir, Vec<Named<'static>>) {
    let (root, mut adapters) = (tempfile::tempdir().unwrap(), adapters.to_vec());
    for (node, distances) in ["10 21", "21 10"].into_iter().enumerate() {
        let cpus = [if node == bound_to { "ffffffff" } else { "00000000" }; 32].join(",");
        write(root.path(), &format!("devices/system/node/node{node}/cpumap"), &cpus);
        write(root.path(), &format!("devices/system/node/node{node}/distance"), distances);
    }
    let half = adapters.len() / 2;
    for (at, (name, hardware)) in adapters.iter_mut().enumerate() {
        hardware.directory = root.path().join("class/infiniband").join(name);
        write(&hardware.directory, "device/numa_node", &(at / half).to_string());
    }
    (root, adapters)
}

fn across_sockets(adapters: &[Named<'static>], settings: &[(&str, &str)]) -> Cluster {
    let [(_a, left), (_b, right)] = [0, 1].map(|socket| two_sockets(socket, adapters));
    Cluster::new([&left, &right], settings)
}

#[test]
fn an_idle_port_does_not_take_the_place_of_one_that_works() {
    let host = |number: u8| {
        let idle = Hardware { addressed: false, switch: Some(10 + number), ..Hardware::roce() };
        let routed = Hardware { subnets: [number; 2], switch: Some(0), ..Hardware::roce() };
        [("mlx5_0", idle), ("mlx5_1", routed)]
    };
    for (settings, opens_idle) in [(&[][..], false), (&[("if_include", "mlx5_0,mlx5_1")], true)] {
        let mut cluster = Cluster::new([&host(1), &host(2)], settings);
        assert_eq!(cluster.used_adapters(), [[1], [1]]);
        let idle = cluster.hosts[0][0].counters();
        assert_eq!((idle.datagrams, idle.live_objects != 0), (0, opens_idle));
    }
    let bare = Hardware { addressed: false, ..Hardware::roce() };
    assert_eq!(Cluster::of(bare, &[]).used_adapters(), [[0], [0]]);
}

#[test]
fn an_inline_size_that_is_refused_without_an_errno_is_lowered() {
    let mut cluster = Cluster::of(Hardware::broadcom(), &[("max_inline_data", "256")]);
    cluster.rig.trade(100, usize::MAX, |_| {});
    assert!(cluster.fabric.counters().inline_posts > 0);
    cluster.fabric.assert_no_misuse();
}

#[test]
fn a_frame_in_a_ring_is_taken_only_when_it_is_whole() {
    let mut cluster = Cluster::of(Hardware { places_in_order: false, ..one_port() }, &[]);
    cluster.rig.trade(300, 150, |_| {});
    // One at a time, so that the reader is waiting at the slot.
    (0..200).for_each(|_| cluster.rig.trade(1, 150, |_| {}));
    assert!(cluster.fabric.counters().written_bytes > 50_000, "the rings were not used");
    cluster.fabric.assert_no_misuse();
}

#[test]
fn a_port_that_requires_a_route_header_gets_one_from_both_ends() {
    let virtual_port = [("mlx5_0", Hardware { grh_required: true, ..Hardware::infiniband() })];
    let physical = [("mlx5_0", Hardware::infiniband())];
    let migrating = [("apm_ports", "1"), ("apm_lmc", "1")];
    for hosts in [
        [&virtual_port[..], &physical],
        [&physical, &virtual_port],
        [&virtual_port; 2].map(|it| &it[..]),
    ] {
        let mut cluster = Cluster::new(hosts, &migrating);
        cluster.used_adapters();
        for adapter in cluster.hosts.iter().flatten() {
            adapter.connections().into_iter().for_each(|pair| _ = adapter.migrate(pair));
        }
        assert_eq!(cluster.used_adapters(), [[0], [0]]);
        assert!(cluster.rig.0[0].openib.rdma_ops(cluster.rig.1).contains(RdmaOps::ATOMICS));
    }
}

#[test]
fn the_partition_is_the_first_of_which_a_port_is_a_full_member() {
    let host = |pkeys: &[u16]| [("mlx5_0", Hardware { pkeys: pkeys.into(), ..one_port() })];
    let (left, right) = (host(&[0x7fff, 0, 0x8005, 0x8006]), host(&[0x7fff, 0x8005]));
    assert_eq!(Cluster::new([&left, &right], &[]).used_adapters(), [[0], [0]]);
    let both = host(&[0xffff, 0x0006, 0x8006]);
    assert_eq!(Cluster::new([&both, &both], &[("pkey", "6")]).used_adapters(), [[0], [0]]);
    assert_eq!(Cluster::new([&host(&[0x7fff]), &host(&[0xffff])], &[]).used_adapters(), [[0], [0]]);
}

#[test]
fn the_fastest_port_carries_the_job_and_a_slow_one_stands_by() {
    let management = ("bnxt_re0", Hardware { subnets: [9; 2], ..Hardware::broadcom() });
    let host = [management.clone(), ("mlx5_0", one_port())];
    let mut cluster = Cluster::new([&host, &host], &[]);
    assert_eq!(cluster.used_adapters(), [[1], [1]]);
    cluster.hosts[0][1].kill();
    assert_eq!(cluster.used_adapters(), [[0], [0]]);
    assert_eq!(Cluster::new([&host, &host], &[("max_btls", "1")]).used_adapters(), [[1], [1]]);
    assert_eq!(Cluster::new([&host, &host[..1]], &[]).used_adapters(), [[0], [0]]);

    let rack = |number| {
        let routed = Hardware { subnets: [number; 2], switch: Some(0), ..Hardware::roce() };
        [management.clone(), ("mlx5_0", routed)]
    };
    assert_eq!(Cluster::new([&rack(1), &rack(2)], &[]).used_adapters(), [[1], [1]]);
}

#[test]
fn each_rank_uses_its_nearest_port() {
    let adapters = [("mlx5_0", one_port()), ("mlx5_1", one_port())];
    assert_eq!(across_sockets(&adapters, &[]).used_adapters(), [[0], [1]]);
    assert_eq!(across_sockets(&adapters, &[("max_btls", "1")]).used_adapters(), [[0], [1]]);
    let per_rail =
        [0, 1].map(|at| (adapters[at].0, Hardware { subnets: [at as u8; 2], ..one_port() }));
    let (_root, host) = two_sockets(1, &per_rail);
    assert_eq!(Cluster::new([&host, &host], &[]).used_adapters(), [[1], [1]]);
    let slow = [adapters[0].clone(), ("mlx5_1", Hardware { gigabits: 25, ..one_port() })];
    assert_eq!(across_sockets(&slow, &[]).used_adapters(), [[0], [0]]);
}

#[test]
fn ranks_whose_nearest_ports_are_on_separate_fabrics_reach_each_other() {
    let names = ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7"];
    let rails = |count: u8, hardware: fn(u8) -> Hardware| {
        Vec::from_iter(names.into_iter().zip((0..count).map(hardware)))
    };
    let own_prefix = |rail| Hardware { subnets: [rail; 2], ..one_port() };
    let same_prefix = |rail| Hardware { switch: Some(rail), ..one_port() };
    assert_eq!(across_sockets(&rails(8, own_prefix), &[]).used_adapters(), [[0], [0]]);
    assert_eq!(
        across_sockets(&rails(2, own_prefix), &[("max_btls", "1")]).used_adapters(),
        [[0], [0]]
    );
    let [left, right] = across_sockets(&rails(2, same_prefix), &[]).used_adapters();
    assert!(left.contains(&0) && right.contains(&0));
}

#[test]
fn roce_travels_in_the_lossless_class() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "tc/1/traffic_class", "Global tclass=162");
    for (class, directory, settings) in [
        (106, Path::new(""), &[][..]),
        (162, root.path(), &[]),
        (96, root.path(), &[("traffic_class", "96")]),
    ] {
        let (lossless_class, directory) = (Some(class), directory.into());
        let mut cluster =
            Cluster::of(Hardware { lossless_class, directory, ..Hardware::roce() }, settings);
        cluster.rig.trade(30, usize::MAX, |_| {});
        assert_eq!(cluster.fabric.counters().lossy_packets, 0, "class {class}");
    }
}

#[test]
fn only_memory_that_nobody_polls_has_relaxed_ordering() {
    const LEN: usize = 1 << 16;
    for (wanted, old_library, relaxed) in [("1", false, 1), ("0", false, 0), ("1", true, 0)] {
        let [first, second, target] =
            [1, 2, 0].map(|it| Memory::new(LEN, it, MapFlags::MAP_PRIVATE));
        let hardware = Hardware { places_in_order: false, old_library, ..one_port() };
        let mut cluster = Cluster::of(hardware, &[("relaxed_ordering", wanted)]);
        cluster.rig.trade(100, 40, |_| {});

        // A message is there once the frame that reports its write has arrived.
        let (link, buffer) = (cluster.rig.1, target.buffer());
        let (number, handle) =
            cluster.rig.0[1].openib.register_for_transfer(link, &buffer, RdmaOps::PUT).unwrap();
        cluster.transfer(Direction::Put, &first.buffer(), handle, || {});
        let (header, nothing) =
            (Header { kind: 1, key: [0; 2], words: [0; 3] }, buffer.window(0, 0));
        assert!(cluster.rig.0[0].openib.send(0, &header, (&nothing, 0), false).is_some());
        cluster.rig.run_until(|ends| !ends[1].frames.0.is_empty());
        assert!(target.holds(1, 0..LEN));
        cluster.rig.0[1].openib.deregister(number);

        // In a window, which the cache must not serve from that, data is there before a later flag.
        let (_, window) = cluster.rig.0[1].openib.register(&buffer, RdmaOps::PUT).unwrap();
        let flag = MemoryHandle { address: window.address + LEN as u64 - 16, ..window };
        cluster.transfer(Direction::Put, &second.buffer().window(0, LEN - 16), window, || {});
        cluster.transfer(Direction::Put, &second.buffer().window(0, 16), flag, || {});
        assert!(target.holds(2, LEN - 16..LEN) && target.holds(2, 0..LEN - 16));
        assert_eq!(cluster.hosts[1][0].counters().relaxed_registrations, relaxed);
        cluster.fabric.assert_no_misuse();
    }
}

#[test]
fn a_message_that_is_not_cached_is_registered_on_one_device_and_outlives_it() {
    const LEN: usize = 4 << 20;
    let short = Hardware { max_message: 1 << 16, ..one_port() };
    let host = ["mlx5_0", "mlx5_1", "mlx5_2"].map(|name| (name, short.clone()));
    for (way, to) in [(Direction::Put, RdmaOps::PUT), (Direction::Get, RdmaOps::GET)] {
        let mut cluster = Cluster::new([&host, &host], &[("use_eager_rdma", "0")]);
        cluster.rig.trade(100, 40, |_| {});
        for (victim, registered) in
            [(None, [1, 0, 0]), (Some((1, 0)), [1, 1, 0]), (Some((0, 1)), [0, 1, 1])]
        {
            let before = cluster.counts(|it| it.registrations);
            let [ours, theirs] = [1, 2].map(|byte| Memory::new(LEN, byte, MapFlags::MAP_SHARED));
            let link = cluster.rig.1;
            let (number, handle) =
                cluster.rig.0[1].openib.register_for_transfer(link, &theirs.buffer(), to).unwrap();
            let mut victim =
                victim.map(|(host, at): (usize, usize)| cluster.hosts[host][at].clone());
            cluster.transfer(way, &ours.buffer(), handle, || {
                victim.take().iter().for_each(Adapter::kill)
            });
            cluster.rig.0[1].openib.deregister(number);
            let byte = if way == Direction::Put { 1 } else { 2 };
            assert!(ours.holds(byte, 0..LEN) && theirs.holds(byte, 0..LEN));
            for (after, before) in cluster.counts(|it| it.registrations).iter().zip(before) {
                assert_eq!([0, 1, 2].map(|at| after[at] - before[at]), registered);
            }
            cluster.rig.trade(20, 40, |_| {});
        }
        drop(cluster.rig);
        cluster.fabric.assert_clean();
    }
}

#[test]
fn a_message_that_cannot_move_to_another_device_is_reported() {
    let [ours, theirs] = [1, 2].map(|byte| Memory::new(1 << 20, byte, MapFlags::MAP_SHARED));
    let host = [("mlx5_0", one_port()), ("mlx5_1", one_port())];
    let mut cluster = Cluster::new([&host, &host], &[]);
    cluster.rig.trade(100, 40, |_| {});
    let Rig([sender, receiver], link) = &mut cluster.rig;
    let (_, handle) =
        receiver.openib.register_for_transfer(*link, &theirs.buffer(), RdmaOps::PUT).unwrap();
    cluster.hosts[1][0].kill();
    cluster.hosts[1][1].limit_locked_memory(0);
    assert!(sender.openib.transfer(*link, Direction::Put, &ours.buffer(), handle, 3));
    cluster.rig.run_until(|ends| !ends[0].events.is_empty());
    let events = &cluster.rig.0[0].events;
    assert!(
        matches!(&events[0], LinkEvent::Failed(why) if why.contains("ulimit -l")),
        "{events:?}"
    );
}
