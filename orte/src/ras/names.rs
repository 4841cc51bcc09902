//! The names of hosts: which words are names, which mean the same host, and which mean this one.

use std::cell::OnceCell;
use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv6Addr};

use opal::help::Result;

use super::Node;
use crate::error;
use crate::util::count;

/// A word that stands for a host in a hostfile, a host list or a rankfile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    Named(String),
    /// `+nK`: the allocation's node K, from 0.
    Numbered(usize),
    /// `+e` or `+e:K`: all nodes that have no rank yet, or K of them.
    Empty(Option<u32>),
}

impl Target {
    pub fn parse(word: &str) -> Result<Self> {
        let Some(relative) = word.strip_prefix('+') else {
            return Ok(Self::Named(checked(word)?.into()));
        };
        let unknown = || error!("cannot read \"{word:.40}\"; write +nK, +e or +e:K");
        match relative.to_ascii_lowercase().split_at_checked(1) {
            Some(("n", number)) => number.parse().map(Self::Numbered).map_err(|_| unknown()),
            Some(("e", "")) => Ok(Self::Empty(None)),
            Some(("e", rest)) => {
                Ok(Self::Empty(Some(count(rest.strip_prefix(':').ok_or_else(unknown)?)?)))
            }
            _ => Err(unknown()),
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Numbered(number) => write!(f, "+n{number}"),
            Self::Empty(_) => f.write_str("+e"),
        }
    }
}

/// Checks that a word is a name or an address, which no login program can take for a flag. Returns
/// it without an IPv6 address's brackets.
fn checked(word: &str) -> Result<&str> {
    let bare = word.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(word);
    if bare.parse::<Ipv6Addr>().is_ok() {
        return Ok(bare);
    }
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_plain || word.is_empty() || word.len() > 255 || word.starts_with(['-', '.']) {
        return Err(error!(
            "\"{:.40}\" is no host; write a name or an address",
            word.escape_debug().to_string()
        ));
    }
    Ok(word)
}

/// Gives every way of writing a host the same name.
#[derive(Debug)]
pub struct Names {
    own: String,
    /// Another name for this host.
    pub alias: Option<String>,
    keep_domains: bool,
    addresses: OnceCell<Vec<IpAddr>>,
}

impl Names {
    pub fn new(own: &str, keep_domains: bool) -> Self {
        Self { own: own.into(), alias: None, keep_domains, addresses: OnceCell::new() }
    }

    /// The node called `given`, with a slot for each core. `place` says who named it.
    pub fn node(&self, given: &str, place: &str) -> Result<Node> {
        let address = checked(given).map_err(|error| error.at(place))?;
        Ok(Node {
            name: self.name(address).into(),
            address: address.into(),
            here: self.is_here(address),
            user: None,
            port: None,
            slots: None,
            origin: format!("from {place}"),
            limited: true,
            max_slots: None,
            affinity: Vec::new(),
            binding: None,
        })
    }

    /// The usual name of a host. Names that differ only in case are the same.
    pub fn name<'a>(&'a self, host: &'a str) -> &'a str {
        let own = self.alias.as_ref().unwrap_or(&self.own);
        self.shorten(if self.is_here(host) { own } else { host })
    }

    pub fn is_here(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            return address.is_loopback()
                || self.addresses.get_or_init(own_addresses).contains(&address);
        }
        let own = [&self.own, "localhost"].into_iter().chain(self.alias.as_deref());
        own.map(|own| self.shorten(own)).any(|own| own.eq_ignore_ascii_case(self.shorten(host)))
    }

    fn shorten<'a>(&self, host: &'a str) -> &'a str {
        match host.split_once('.') {
            Some((short, _)) if !self.keep_domains && host.parse::<IpAddr>().is_err() => short,
            _ => host,
        }
    }
}

fn own_addresses() -> Vec<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let four = address.as_sockaddr_in().map(|address| address.ip().into());
        four.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    addresses.collect()
}
