//! Selection among simulated adapters, and among the real ones of the verbs VM.

use tempfile::NamedTempFile;

use super::*;
use crate::btl::openib::queues::Kind;
use crate::mca::Settings;
use crate::verbs::Gid;
use crate::verbs::sim::{Fabric, Hardware};

fn select_with(verbs: &Verbs, given: &[(&str, &str)]) -> Result<Vec<Selected>> {
    let flag = |(name, value): &(&str, &str)| (format!("btl_openib_{name}"), value.to_string());
    let no_files = ("mca_base_param_files".into(), "none".into());
    let flags: Vec<_> = given.iter().map(flag).chain([no_files]).collect();
    select(verbs, &Config::new(&Settings::load_with(&flags)?)?, "node7")
}

fn host(hardware: impl IntoIterator<Item = Hardware>) -> Fabric {
    let fabric = Fabric::manual();
    hardware.into_iter().for_each(|one| _ = fabric.add(one));
    fabric
}

fn names(selected: &[Selected]) -> String {
    let mut names = Vec::new();
    for Selected { device, ports, .. } in selected {
        names.extend(ports.iter().map(|port| format!("{}:{}", device.name(), port.number)));
    }
    names.join(" ")
}

#[track_caller]
fn assert_says(message: impl ToString, part: &str) {
    let message = message.to_string();
    assert!(message.contains("node7") && message.contains(part), "{part:?} is not in: {message}");
}

/// A device file with these keys for each of these Mellanox parts.
fn device_file(sections: &[(u32, &str)]) -> NamedTempFile {
    let section =
        |(part, keys): &_| format!("[a]\nvendor_id=0x2c9\nvendor_part_id={part}\n{keys}\n");
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, sections.iter().map(section).collect::<String>()).unwrap();
    file
}

fn files(file: &NamedTempFile) -> (&'static str, &str) {
    ("device_param_files", file.path().to_str().unwrap())
}

#[test]
fn every_active_port_is_used_unless_a_parameter_says_otherwise() {
    let fabric = host([Hardware::infiniband(), Hardware::roce()]);
    fabric.add(Hardware::infiniband()).set_port(1, false);
    for (given, expected) in [
        (("max_btls", "-1"), "sim0:1 sim0:2 sim1:1 sim2:2"),
        (("max_btls", "1"), "sim0:1"),
        (("max_btls", "3"), "sim0:1 sim0:2 sim2:2"),
        (("if_include", "sim2,sim0:2"), "sim2:2 sim0:2"),
        (("if_exclude", "sim0:1,sim1"), "sim0:2 sim2:2"),
        (("gid_index", "2"), "sim1:1"),
    ] {
        let selected = select_with(&fabric.verbs(), &[given]).unwrap();
        assert_eq!(names(&selected), expected);
        assert!(selected.iter().all(|one| one.warnings.is_empty()));
    }
    fabric.assert_clean();
}

#[test]
fn with_nothing_usable_the_message_has_the_host_the_cause_and_the_remedy() {
    let fabric = host([]);
    assert_says(select_with(&fabric.verbs(), &[]).unwrap_err(), "no InfiniBand or RoCE device");
    fabric.add(Hardware { xrc: false, ..Hardware::infiniband() }).set_port(1, false);
    let ignoring = device_file(&[(4119, "ignore_device = 1")]);
    for (given, cause) in [
        (("if_include", "sim0:1"), "sim0:1 is down; bring one up"),
        (("if_include", "mlx5_0"), "names mlx5_0, but the devices here are sim0"),
        (("if_include", "sim0:3"), "its last port is 2"),
        (("if_exclude", "sim0"), "sim0 is in btl_openib_if_exclude"),
        (("gid_index", "5"), "sim0:2 has no GID at"),
        (("pkey", "0x123"), "not in the partition"),
        (("receive_queues", "X,65536,8"), "has no XRC"),
        (("receive_queues", "S,65536,40000"), "room for only 32768"),
        (("device_param_files", "/nonexistent.ini"), "cannot read it"),
        (files(&ignoring), "ignore_device"),
    ] {
        assert_says(select_with(&fabric.verbs(), &[given]).unwrap_err(), cause);
    }
    fabric.assert_clean();
}

#[test]
fn a_stray_name_and_an_unknown_device_warn() {
    let fabric = host([Hardware { part: 7, ..Hardware::infiniband() }]);
    let warnings = |given: &[_]| select_with(&fabric.verbs(), given).unwrap()[0].warnings.concat();
    let quiet = ("warn_no_device_params_found", "0");
    assert_says(warnings(&[]), "vendor_part_id 7) is in no device file");
    assert_eq!(warnings(&[quiet]), "");
    assert_says(warnings(&[quiet, ("if_include", "sim0,sim9")]), "names sim9");
    assert_says(warnings(&[quiet, ("if_exclude", "sim9")]), "names sim9");
}

#[test]
fn a_parameter_beats_the_file_and_the_link_caps_the_mtu() {
    let fabric = host([Hardware { mtu: 2048, ..Hardware::infiniband() }]);
    let file = device_file(&[(4119, "mtu=512\nmax_inline_data=9\nreceive_queues=S,65536,8")]);
    let chosen = |given: &[_]| {
        select_with(&fabric.verbs(), given).unwrap()[0].describe().collect::<Vec<_>>().join("\n")
    };
    let given = [
        files(&file),
        ("mtu", "256"),
        ("max_inline_data", "0"),
        ("use_eager_rdma", "1"),
        ("receive_queues", "P,65536,8"),
    ];
    for (given, device, port) in [
        (&given[..0], "eager RDMA on, inline 256, receive queues S,256,", "sim0:2: mtu 2048"),
        (&given[..1], "eager RDMA off, inline 9, receive queues S,65536,8,", "sim0:2: mtu 512"),
        (&given[..], "eager RDMA on, inline 0, receive queues P,65536,8,", "sim0:2: mtu 256"),
    ] {
        let text = chosen(given);
        assert!(text.contains(device) && text.contains(port), "{text}");
    }
}

#[test]
fn devices_whose_files_differ_on_queues_need_the_parameter() {
    let fabric = host([1, 2].map(|part| Hardware { part, ..Hardware::roce() }));
    let file = device_file(&[(1, "receive_queues=S,65536,8"), (2, "receive_queues=S,65536,9")]);
    let error = select_with(&fabric.verbs(), &[files(&file)]).unwrap_err();
    assert_says(error, "different receive_queues");
    let given = [files(&file), ("receive_queues", "S,65536,10")];
    assert!(select_with(&fabric.verbs(), &given).unwrap().iter().all(|s| s.queues[0].count == 10));
}

#[test]
fn iwarp_has_per_peer_queues_and_gives_way_to_other_devices() {
    let fabric = host([Hardware { shared_queues: true, ..Hardware::iwarp() }]);
    let selected = select_with(&fabric.verbs(), &[]).unwrap();
    assert!(selected[0].queues.iter().all(|queue| matches!(queue.kind, Kind::PerPeer { .. })));
    fabric.add(Hardware::roce());
    let selected = select_with(&fabric.verbs(), &[]).unwrap();
    assert_eq!(names(&selected), "sim1:1");
    assert!(selected[0].queues.iter().all(|queue| matches!(queue.kind, Kind::Shared(_))));
}

#[test]
fn alternate_paths_are_those_that_the_device_has() {
    let fabric = host([Hardware::infiniband(), Hardware::roce()]);
    let paths = |given: &[_]| -> Vec<_> {
        let ports = select_with(&fabric.verbs(), given).unwrap().into_iter().flat_map(|s| s.ports);
        ports.map(|port| (port.lmc_paths, port.alternate.map(|(number, _)| number))).collect()
    };
    assert_eq!(paths(&[]), [(0, None); 3]);
    let all = [("apm_lmc", "-1"), ("apm_ports", "1")];
    assert_eq!(paths(&all), [(3, Some(2)), (3, Some(1)), (0, None)]);
    assert_eq!(paths(&[("apm_lmc", "2"), all[1], ("max_btls", "1")]), [(2, Some(2))]);
}

#[test]
fn roce_prefers_version_2_with_ipv4() {
    let worst_first = [
        ("fe80::1", GidKind::RoceV1),
        ("::ffff:192.0.2.1", GidKind::RoceV1),
        ("fe80::1", GidKind::RoceV2),
        ("2001:db8::1", GidKind::RoceV2),
        ("::ffff:192.0.2.1", GidKind::RoceV2),
    ];
    let mut table = Vec::new();
    for (index, (address, kind)) in (0..).zip(worst_first) {
        let gid = Gid(address.parse::<Ipv6Addr>().unwrap().octets());
        table.push(GidEntry { index, gid, kind });
        assert_eq!(best_gid(&table).unwrap().index, index);
    }
    let fabric = host([Hardware::roce()]);
    assert_eq!(select_with(&fabric.verbs(), &[]).unwrap()[0].ports[0].gid.index, 3);
}

#[test]
#[ignore = "runs in the verbs VM"]
fn real_soft_roce_is_a_known_device_with_an_ipv4_gid() {
    let selected = select_with(&load("node7").unwrap(), &[]).unwrap();
    assert_eq!(names(&selected), "rxe0:1 rxe1:1");
    for (one, address) in selected.iter().zip(["::ffff:192.0.2.1", "::ffff:192.0.2.2"]) {
        assert!(one.eager_rdma && one.warnings.is_empty(), "{one:?}");
        assert_eq!(one.ports[0].gid.gid.to_string(), address);
    }
}
