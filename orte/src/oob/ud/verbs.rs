//! Carries datagrams over one InfiniBand or RoCE port, which it chooses. Knows nothing of what
//! they hold.

use std::cmp::Reverse;
use std::os::fd::{AsFd, BorrowedFd};

use opal::btl::openib::config::Config;
use opal::btl::openib::ports;
use opal::help::Result;
use opal::mca::Settings;
use opal::verbs::datagrams::{self, Address, Datagrams};
use opal::verbs::{Domain, Gid};

use super::{BATCH, Carrier};
use crate::error;

const _: () = assert!(datagrams::BATCH == BATCH);

pub struct Verbs(Datagrams);

impl Verbs {
    /// Opens the fastest of the ports that openib would use or, given a contact, the port nearest
    /// to it.
    pub fn open(settings: &Settings, near: Option<&str>) -> Result<Self> {
        let near = near.map(str::parse::<Address>).transpose()?;
        let (config, host) = (Config::new(settings)?, crate::sys::hostname());
        let devices = ports::select(&ports::load(&host)?, &config, &host)?;
        let (device, port) = (devices.iter())
            .flat_map(|one| one.ports.iter().map(move |port| (&one.device, port)))
            .min_by_key(|(_, port)| {
                let nearness = near.map(|to| common_bits(to.gid, port.gid.gid));
                Reverse((nearness, port.attributes.megabits))
            })
            .expect("a selection has a port");
        let level = config.ib_service_level;
        let end = Domain::new(device).and_then(|domain| port.open_datagrams(&domain, level));
        let name = format!("{}:{}", device.name(), port.number);
        let end = end.map_err(|why| {
            error!("{name} on {host} cannot carry datagrams: {why}; check `ulimit -l`")
        })?;
        tracing::debug!("control channel: datagrams on {name}, at {}", end.address());
        Ok(Self(end))
    }
}

/// How near two GIDs are. A GID begins with its InfiniBand subnet or IP network, so a longer common
/// prefix is nearer. Except in IPv4, its second half is a serial number and is ignored.
fn common_bits(one: Gid, other: Gid) -> u32 {
    let bits = (u128::from_be_bytes(one.0) ^ u128::from_be_bytes(other.0)).leading_zeros();
    if std::net::Ipv6Addr::from(one.0).to_ipv4_mapped().is_some() { bits } else { bits.min(64) }
}

impl Carrier for Verbs {
    type Address = Address;
    const DATAGRAM_SIZE: usize = datagrams::SIZE;

    fn contact(&self) -> String {
        self.0.address().to_string()
    }

    fn resolve(&self, contact: &str) -> Result<Vec<Address>> {
        Ok(vec![contact.parse()?])
    }

    fn send(&mut self, to: &Address, datagram: &[u8]) {
        self.0.send(to, datagram);
    }

    fn receive(&mut self, take: impl FnOnce(Vec<(Address, &[u8])>)) {
        self.0.receive(take);
    }
}

impl AsFd for Verbs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
