use std::os::fd::AsFd;

use super::super::events::rig::*;
use super::*;
use crate::verbs::sim::{Fabric, Hardware};
use crate::verbs::{Access, EventKind, Pool, XrcDomain};

/// One more LID, and then the second port.
fn plan(peer: &Rig) -> Plan {
    let peer_ports = vec![PeerPort { lid: peer.lid(1), alternate_lid: peer.lid(2) }];
    Plan { lmc_paths: 1, base_path_bits: 0, alternate_port: Some(2), peer_ports }
}

fn connected(fabric: &Fabric, hardware: Hardware) -> ([Rig; 2], [Arc<QueuePair>; 2]) {
    let rigs = [(); 2].map(|()| Rig::new(&fabric.add(hardware.clone())));
    let pairs = rigs.each_ref().map(|rig| Arc::new(rig.pair(None)));
    connect(&pairs[0], &pairs[1]);
    (rigs, pairs)
}

#[test]
fn each_migration_is_reported_and_loads_the_next_path_until_none_is_left() {
    on_fabric(|fabric| {
        let ([rig, peer], [pair, _theirs]) = connected(fabric, Hardware::infiniband());
        let _armed = arm(&rig.events, &pair, &plan(&peer)).unwrap();
        let (first, second) = (peer.lid(1), peer.lid(2));
        let mut report = String::new();
        for (port, path_bits, lid) in [(1, 1, first + 1), (2, 0, second), (2, 1, second + 1)] {
            let path = Path { port, path_bits, lid, service_level: 5, rate: 3, global: None };
            let loaded = pair.query().unwrap().alternate;
            assert_eq!(loaded, Alternate { path, pkey_index: 0, timeout: 13 });
            assert!(rig.adapter.migrate(pair.number()));
            report = rig.report();
            assert!(report.contains("IBV_EVENT_PATH_MIG,"), "{report}");
        }
        assert!(report.contains("no path is left, as it is on the alternate port"), "{report}");
        let now = pair.query().unwrap();
        assert_eq!((now.migration, now.alternate.path), (Migration::Migrated, now.path));
        // Unlike faults, migrations are reported however many there are.
        rig.adapter.raise_on_pair(EventKind::PATH_MIG, pair.number());
        assert_eq!(rig.report(), report);
        assert_eq!(rig.notices(), []);
    });
}

#[test]
fn a_peer_without_an_alternate_port_ends_the_paths() {
    on_fabric(|fabric| {
        let ([rig, peer], [pair, _theirs]) = connected(fabric, Hardware::infiniband());
        let mut plan = plan(&peer);
        plan.peer_ports[0].alternate_lid = 0;
        let _armed = arm(&rig.events, &pair, &plan).unwrap();
        assert!(rig.adapter.migrate(pair.number()));
        assert!(rig.report().contains("no path is left, as the peer has no alternate port"));
        assert_eq!(pair.query().unwrap().migration, Migration::Migrated);
    });
}

#[test]
fn a_message_crosses_by_itself_when_its_port_is_lost() {
    on_fabric(|fabric| {
        let (rigs, pairs) = connected(fabric, Hardware::infiniband());
        let _armed = [0, 1].map(|i| arm(&rigs[i].events, &pairs[i], &plan(&rigs[1 - i])).unwrap());
        let pool = Pool::new(&rigs[1].domain, 1, 64, Access::LOCAL_WRITE).unwrap();
        // SAFETY: the pool is unused, and lasts until the receive has completed.
        unsafe { pairs[1].receive(0, pool.span(0, 64)) }.unwrap();
        rigs[0].adapter.set_port(1, false);
        send(&pairs[0], 0, b"hello");
        eventually(|| {
            fabric.step();
            rigs.iter().for_each(Rig::settle);
            pairs[0].query().unwrap().port == 2
        });
        assert_eq!(completion(&rigs[1].completions).byte_len, 5);
        completion(&rigs[0].completions);
    });
}

#[test]
fn a_device_that_refuses_is_done_without_quietly() {
    on_fabric(|fabric| {
        let hardware = Hardware { migrates: false, ..Hardware::infiniband() };
        let ([rig, peer], [pair, _theirs]) = connected(fabric, hardware);
        assert!(arm(&rig.events, &pair, &plan(&peer)).is_none());
        assert_eq!((rig.reports(), Arc::strong_count(&pair)), (vec![], 1));
    });
}

#[test]
fn nothing_is_loaded_if_migration_is_off_or_the_listing_has_gone() {
    on_fabric(|fabric| {
        let ([rig, peer], [pair, _theirs]) = connected(fabric, Hardware::infiniband());
        assert!(arm(&rig.events, &pair, &Plan::default()).is_none());
        assert!(!rig.adapter.migrate(pair.number()));
        drop(arm(&rig.events, &pair, &plan(&peer)).unwrap());
        assert!(rig.adapter.migrate(pair.number()));
        assert!(rig.report().ends_with("it is on its alternate path"));
        assert_eq!(pair.query().unwrap().migration, Migration::Migrated);
    });
}

#[test]
fn a_queue_pair_may_be_torn_down_while_its_migrations_are_handled() {
    on_fabric(|fabric| {
        let [rig, peer] = [(); 2].map(|()| Rig::new(&fabric.add(Hardware::infiniband())));
        for round in 0..100 {
            let (pair, theirs) = (Arc::new(rig.pair(None)), peer.pair(None));
            connect(&pair, &theirs);
            let (armed, number) = (arm(&rig.events, &pair, &plan(&peer)).unwrap(), pair.number());
            drop(pair);
            (0..round).for_each(|_| rig.adapter.raise_on_pair(EventKind::PATH_MIG, number));
            drop(armed);
            assert_eq!(rig.adapter.pairs(), []);
        }
    });
}

#[test]
fn processes_that_share_a_receiving_end_of_xrc_race_harmlessly() {
    on_fabric(|fabric| {
        let adapter = fabric.add(Hardware::infiniband());
        let peer = Rig::new(&fabric.add(Hardware::infiniband()));
        let (rigs, file) = ([(); 2].map(|()| Rig::new(&adapter)), tempfile::tempfile().unwrap());
        let domains =
            rigs.each_ref().map(|rig| XrcDomain::open(&rig.device, Some(file.as_fd())).unwrap());
        let made = QueuePair::xrc_receive(&domains[0]).unwrap();
        let opened = QueuePair::xrc_open(&domains[1], made.number()).unwrap();
        let sender = QueuePair::xrc_send(&peer.domain, &peer.completions, CAPACITY).unwrap();
        connect(&sender, &made);
        let pairs = [made, opened].map(Arc::new);
        // The device refuses whichever comes second, here and after the migration.
        let _armed = [0, 1].map(|i| arm(&rigs[i].events, &pairs[i], &plan(&peer)).unwrap());
        assert!(adapter.migrate(pairs[0].number()));
        for rig in &rigs {
            let (report, next) = (rig.report(), format!("from port 2 to LID {}", peer.lid(2)));
            assert!(report.contains("PATH_MIG, XRC)") && report.ends_with(&next), "{report}");
        }
        let now = pairs[1].query().unwrap();
        assert_eq!((now.migration, now.alternate.path.lid), (Migration::Armed, peer.lid(2)));
    });
}
