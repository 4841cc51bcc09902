//! This host's interfaces, and the lists that choose among them. Knows nothing of peers.

use std::net::IpAddr;

use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::help::{Error, Result};

/// An address, and how many of its leading bits name the network.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subnet {
    pub address: IpAddr,
    pub prefix: u32,
}

/// An address's bits from the top of the word down, and how many there are.
fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

impl Subnet {
    /// Reads `ADDRESS/BITS`, or an address alone.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let address = address.parse().ok()?;
        let (_, width) = bits(address);
        let prefix = prefix.map_or(Ok(width), str::parse).ok()?;
        (prefix <= width).then_some(Self { address, prefix })
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let ((ours, width), (theirs, their_width)) = (bits(self.address), bits(address));
        width == their_width && (ours ^ theirs).leading_zeros() >= self.prefix
    }
}

#[derive(Clone, Debug)]
pub(super) struct Interface {
    pub name: String,
    pub subnet: Subnet,
    pub up: bool,
    pub carrier: bool,
}

/// This host's addresses, but for IPv6's link-local ones, which mean nothing without a link.
pub(super) fn list() -> Result<Vec<Interface>> {
    let ip = |address: Option<SockaddrStorage>| {
        let address = address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())))
    };
    let entries = nix::ifaddrs::getifaddrs()
        .map_err(|error| Error::new(format_args!("cannot list the network interfaces: {error}")))?;
    let interfaces = entries.filter_map(|entry| {
        let address = ip(entry.address)?;
        let prefix = bits(ip(entry.netmask)?).0.leading_ones();
        let link_local = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        (!link_local).then(|| Interface {
            name: entry.interface_name,
            subnet: Subnet { address, prefix },
            up: entry.flags.contains(InterfaceFlags::IFF_UP),
            carrier: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
        })
    });
    Ok(interfaces.collect())
}

/// A list of interface names and subnets.
#[derive(Debug, Default)]
pub(super) struct Selection {
    names: Vec<String>,
    subnets: Vec<Subnet>,
}

impl Selection {
    /// The error says what to write instead.
    pub fn parse(list: &str) -> Result<Self, String> {
        let mut selection = Self::default();
        let items = list.split(|c: char| c == ',' || c.is_whitespace());
        for item in items.filter(|item| !item.is_empty()) {
            let numeric = item.chars().all(|c| c.is_ascii_digit() || c == '.');
            match Subnet::parse(item) {
                Some(subnet) => selection.subnets.push(subnet),
                None if numeric || item.contains('/') => {
                    return Err("write names and subnets, such as eth0,10.1.0.0/16,fd00::/8".into());
                }
                None => selection.names.push(item.into()),
            }
        }
        Ok(selection)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.subnets.is_empty()
    }

    /// A device's name covers its labelled addresses too: `eth0` matches `eth0:1`.
    pub fn matches(&self, interface: &Interface) -> bool {
        let device = interface.name.split(':').next();
        self.names.iter().any(|name| *name == interface.name || Some(name.as_str()) == device)
            || self.subnets.iter().any(|subnet| subnet.contains(interface.subnet.address))
    }
}
