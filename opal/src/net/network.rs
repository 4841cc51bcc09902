//! The settings applied to this host: which addresses we publish, which ports we bind, and which
//! of a peer's addresses we try. Knows nothing of connections.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::MetadataExt;

use socket2::{Domain, Socket, Type};

use super::contact::{ADDRESS_LIMIT, Contact};
use super::interfaces::{self, Interface, Selection, Subnet};
use super::ports::Ports;
use crate::help::{Error, Result};
use crate::mca::Settings;

/// The interfaces and ports that a job may use on this host.
#[derive(Clone, Debug)]
pub struct Network {
    host: u64,
    /// The addresses that the settings allow, best first.
    allowed: Vec<Subnet>,
    /// Every address of this host, allowed or not.
    ours: Vec<IpAddr>,
    ipv6: bool,
    ports: Ports,
}

impl Network {
    /// Fails if a setting is malformed, or if no interface is both up and allowed.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::on(settings, host(), interfaces::list()?)
    }

    pub(super) fn on(settings: &Settings, host: u64, mut all: Vec<Interface>) -> Result<Self> {
        let include = ("btl_tcp_if_include", settings.btl_tcp_if_include.as_deref());
        let exclude = ("btl_tcp_if_exclude", settings.btl_tcp_if_exclude.as_deref());
        let included = read(settings, include, Selection::parse)?;
        let excluded = read(settings, exclude, Selection::parse)?;

        let ours: Vec<_> = all.iter().map(|interface| interface.subnet.address).collect();
        all.retain(|interface| interface.up);
        all.sort_by_key(|Interface { subnet, carrier, .. }| {
            (subnet.address.is_loopback(), !carrier, subnet.address.is_ipv6())
        });
        let wanted: Vec<_> =
            all.iter().filter(|one| included.is_empty() || included.matches(one)).collect();
        let allowed = wanted.iter().filter(|one| !excluded.matches(one)).map(|one| one.subnet);
        // Loopback addresses come last, and survive the limit.
        let (mut near, mut allowed): (Vec<_>, Vec<_>) =
            allowed.partition(|subnet| subnet.address.is_loopback());
        near.truncate(2);
        allowed.truncate(ADDRESS_LIMIT - near.len());
        allowed.extend(near);
        if allowed.is_empty() {
            return Err(nothing_left(
                settings,
                if wanted.is_empty() { include } else { exclude },
                &all,
            ));
        }
        let ipv6 = ours.iter().any(IpAddr::is_ipv6);
        Ok(Self { host, allowed, ours, ipv6, ports: ports(settings)? })
    }

    /// The addresses at which we can be reached, with those of the loopback device last.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.allowed.iter().map(|subnet| subnet.address).collect()
    }

    /// What a peer needs to reach a socket of ours that is bound to `port`.
    pub fn contact(&self, port: u16) -> Contact {
        Contact { host: self.host, port, addresses: self.addresses() }
    }

    /// Whether the settings let a peer reach us at `address`.
    pub(super) fn allows(&self, address: IpAddr) -> bool {
        self.allowed.iter().any(|subnet| subnet.address == address.to_canonical())
    }

    /// The addresses at which to try a peer, best first: loopback if it shares our network
    /// namespace, then those in a subnet of ours. An address that both hosts have is left out.
    pub fn candidates(&self, contact: &Contact) -> Vec<SocketAddr> {
        let same_host = contact.host == self.host;
        let looped = contact.addresses.iter().any(|&ip| ip.is_loopback() && self.allows(ip));
        let mut addresses = contact.addresses.clone();
        addresses.retain(|&address| match address {
            IpAddr::V6(_) if !self.ipv6 => false,
            _ if address.is_loopback() => same_host && self.allows(address),
            _ if self.ours.contains(&address) => same_host && !looped,
            // Other addresses are kept even if the host seems to be ours, since clones of one
            // running virtual machine have the same identity.
            _ => true,
        });
        addresses.sort_by_key(|&address| {
            (!address.is_loopback(), !self.allowed.iter().any(|subnet| subnet.contains(address)))
        });
        addresses.into_iter().map(|address| SocketAddr::new(address, contact.port)).collect()
    }

    /// A non-blocking socket in the port range, which can send to every candidate. If the host has
    /// IPv6, it gives the addresses of IPv4 senders in their mapped form.
    pub fn bind_udp(&self) -> Result<UdpSocket> {
        self.ports.bind("UDP", |port| self.bind(Type::DGRAM, port).map(Into::into))
    }

    /// A non-blocking listener in the port range.
    pub(super) fn listen(&self) -> Result<TcpListener> {
        self.ports.bind("TCP", |port| {
            let socket = self.bind(Type::STREAM, port)?;
            // The kernel lowers this to its own limit.
            socket.listen(i32::from(u16::MAX))?;
            Ok(socket.into())
        })
    }

    fn bind(&self, kind: Type, port: u16) -> io::Result<Socket> {
        let any: IpAddr =
            if self.ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let address = SocketAddr::new(any, port);
        let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
        if self.ipv6 {
            socket.set_only_v6(false)?;
        }
        // The last job's closed connections must not use up a narrow range.
        socket.set_reuse_address(kind == Type::STREAM && port != 0)?;
        socket.bind(&address.into())?;
        Ok(socket)
    }
}

/// A parameter's name and value.
type Setting<'a> = (&'a str, Option<&'a str>);

fn read<T>(
    settings: &Settings,
    (name, text): Setting,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T> {
    let text = text.unwrap_or_default();
    parse(text).map_err(|remedy| {
        Error::new(format_args!("{name} cannot be \"{text:.60}\": {remedy}"))
            .at(settings.source(name))
    })
}

fn ports(settings: &Settings) -> Result<Ports> {
    let (first, count) = (settings.btl_tcp_port_min_v4, settings.btl_tcp_port_range_v4);
    if settings.btl_tcp_ports.is_some() || (first, count) == (None, None) {
        return read(settings, ("btl_tcp_ports", settings.btl_tcp_ports.as_deref()), Ports::parse);
    }
    let refuse = |name, why| Error::new(format_args!("{name} {why}")).at(settings.source(name));
    match (u16::try_from(first.unwrap_or(1024)), count) {
        (Err(_), _) => Err(refuse("btl_tcp_port_min_v4", "is not a port: write 65535 or less")),
        (_, Some(0)) => Err(refuse("btl_tcp_port_range_v4", "allows no port: write 1 or more")),
        (Ok(0), _) => Ok(Ports::default()),
        (Ok(first), _) => Ok(Ports::counted(first, count.unwrap_or(u32::MAX))),
    }
}

fn nothing_left(settings: &Settings, (name, text): Setting, up: &[Interface]) -> Error {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let host = host.to_string_lossy();
    if up.is_empty() {
        return Error::new(format_args!(
            "no network interface of {host} is up; bring one up, if only lo"
        ));
    }
    let choices = up.iter().map(|Interface { name, subnet, .. }| {
        format!("{name} ({}/{})", subnet.address, subnet.prefix)
    });
    Error::new(format_args!(
        "{name}={:.60} leaves no network interface of {host}; allow one of {}",
        text.unwrap_or_default(),
        choices.collect::<Vec<_>>().join(", ")
    ))
    .at(settings.source(name))
}

/// Names the running kernel and our network namespace in it.
fn host() -> u64 {
    let kernel = std::fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| nix::unistd::gethostname().unwrap_or_default().into_encoded_bytes());
    let namespace = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
    u128::from_le_bytes(super::sign(&[0; 16], &[&kernel, &namespace.to_le_bytes()])) as u64
}
