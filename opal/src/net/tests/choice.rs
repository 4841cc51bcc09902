//! The choice of addresses and ports, on imagined hosts.

use crate::help::Result;
use crate::mca::Settings;
use crate::net::Network;
use crate::net::interfaces::{Interface, Subnet};
use crate::net::ports::Ports;

const A: &str = "lo=127.0.0.1/8 docker0=172.17.0.1/16 eth0=10.0.0.1/24 ib0=fd00::1/64";
const B: &str =
    "lo=127.0.0.1/8 docker0=172.17.0.1/16 wan=192.0.2.2/24 eth0:1=10.0.0.2/24 ib0=fd00::2/64";

fn host(id: u64, interfaces: &str, include: &str, exclude: &str) -> Result<Network> {
    let mut settings = Settings::default();
    settings.btl_tcp_if_include = Some(include.into());
    settings.btl_tcp_if_exclude = Some(exclude.into());
    let interfaces = interfaces.split_whitespace().map(|entry| {
        let (name, subnet) = entry.split_once('=').unwrap();
        let subnet = Subnet::parse(subnet).unwrap();
        Interface { name: name.into(), subnet, up: name != "down", carrier: true }
    });
    Network::on(&settings, id, interfaces.collect())
}

fn route(from: &Network, to: &Network) -> String {
    let candidates = from.candidates(&to.contact(9));
    candidates.iter().map(|address| address.ip().to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn another_host_is_tried_on_shared_subnets_first_and_never_at_our_own_addresses() {
    let b = host(2, B, "", "").unwrap();
    assert_eq!(route(&host(1, A, "", "").unwrap(), &b), "10.0.0.2 fd00::2 192.0.2.2");
    assert_eq!(route(&host(1, A, "ib0", "").unwrap(), &b), "fd00::2 192.0.2.2 10.0.0.2");
    let without_ipv6 = host(1, "docker0=172.17.0.1/16 eth0=10.0.0.1/24", "", "").unwrap();
    assert_eq!(route(&without_ipv6, &b), "10.0.0.2 192.0.2.2");
}

#[test]
fn our_own_host_is_reached_over_loopback_unless_that_is_excluded() {
    for (include, exclude, expected) in
        [("", "", "127.0.0.1"), ("eth0", "", "10.0.0.1"), ("", "lo,docker0", "10.0.0.1 fd00::1")]
    {
        let a = host(1, A, include, exclude).unwrap();
        assert_eq!(route(&a, &a), expected);
    }
}

#[test]
fn lists_hold_names_and_subnets() {
    let a = host(1, A, "", "").unwrap();
    for (include, exclude, expected) in [
        ("eth0,absent", "", "10.0.0.2"),
        (" 192.0.2.77/24 , fd00::/8,", "", "fd00::2 192.0.2.2"),
        ("0.0.0.0/0", "10.0.0.2", "192.0.2.2"),
    ] {
        assert_eq!(route(&a, &host(2, B, include, exclude).unwrap()), expected);
    }
}

#[test]
fn a_list_that_is_malformed_or_leaves_nothing_is_refused() {
    for (interfaces, include, exclude, expected) in [
        (A, "eth9", "", "btl_tcp_if_include=eth9 leaves no network interface"),
        (A, "eth9", "", "eth0 (10.0.0.1/24)"),
        (A, "eth0", "10.0.0.0/8", "btl_tcp_if_exclude=10.0.0.0/8 leaves no"),
        (A, "10.0.0.0/33", "", "btl_tcp_if_include cannot be \"10.0.0.0/33\""),
        (A, "", "10.0.0", "btl_tcp_if_exclude cannot be"),
        ("down=10.0.0.1/24", "", "", "bring one up"),
    ] {
        let error = host(1, interfaces, include, exclude).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_host_with_very_many_addresses_still_has_a_valid_contact() {
    let many: String = (1..=250).map(|n| format!(" v{n}=10.1.{n}.1/24")).collect();
    let a = host(1, &format!("lo=127.0.0.1/8{many}"), "", "").unwrap();
    assert_eq!(a.contact(9).to_string().parse(), Ok(a.contact(9)));
    assert_eq!(route(&a, &a), "127.0.0.1");
}

#[test]
fn ports_are_written_as_for_open_mpi_or_hydra() {
    assert_eq!(Ports::parse("5000-5009, 7000").unwrap().to_string(), "5000-5009,7000-7000");
    assert_eq!(Ports::parse("5000:5009"), Ok(Ports::counted(5000, 10)));
    assert_eq!(Ports::parse("65000-65535"), Ok(Ports::counted(65000, u32::MAX)));
    assert_eq!(Ports::parse("0:0"), Ok(Ports::default()));
    for text in ["9-8", "65536", "-1", "5000-", "http", "1-2-3"] {
        assert!(Ports::parse(text).is_err(), "{text}");
    }
}
