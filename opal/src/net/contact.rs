//! Where a process listens, and how that is written down. Knows nothing of which address is best.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use super::hex;
use crate::help::{Error, Result};

const VERSION: u8 = 1;

pub(super) const ADDRESS_LIMIT: usize = 32;

/// Where a process listens. It holds no secret, and prints as one word of hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    /// Equal for processes that share a network namespace.
    pub(super) host: u64,
    pub(super) port: u16,
    pub(super) addresses: Vec<IpAddr>,
}

impl Contact {
    /// The port, which is the same at every address.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Drops addresses until [`to_bytes`](Self::to_bytes) gives at most `len` bytes. The worst go
    /// first, but the best loopback address is kept to the end.
    pub fn shorten(&mut self, len: usize) {
        while self.to_bytes().len() > len && !self.addresses.is_empty() {
            let kept = self.addresses.iter().position(IpAddr::is_loopback);
            let worst = (0..self.addresses.len()).rfind(|&at| Some(at) != kept);
            self.addresses.remove(worst.unwrap_or(0));
        }
    }

    /// The version, host, port and number of addresses; then each address after its IP version.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        bytes.extend(self.host.to_le_bytes());
        bytes.extend(self.port.to_le_bytes());
        bytes.push(self.addresses.len() as u8);
        for address in &self.addresses {
            match address {
                IpAddr::V4(address) => bytes.extend([4].into_iter().chain(address.octets())),
                IpAddr::V6(address) => bytes.extend([6].into_iter().chain(address.octets())),
            }
        }
        bytes
    }

    /// Reads exactly what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes {
            [VERSION, rest @ ..] => Self::decode(rest).ok_or_else(damaged),
            [other, ..] => Err(Error::new(format_args!(
                "a peer's network contact has version {other}, not {VERSION}; \
                 install the same release on every host"
            ))),
            [] => Err(damaged()),
        }
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let host = u64::from_le_bytes(take(&mut bytes)?);
        let port = u16::from_le_bytes(take(&mut bytes)?);
        let [count] = take(&mut bytes)?;
        let addresses = (0..count).map(|_| match take(&mut bytes)? {
            [4] => take::<4>(&mut bytes).map(IpAddr::from),
            [6] => take::<16>(&mut bytes).map(IpAddr::from),
            _ => None,
        });
        let addresses: Vec<_> = addresses.collect::<Option<_>>()?;
        let whole = bytes.is_empty() && addresses.len() <= ADDRESS_LIMIT;
        whole.then_some(Self { host, port, addresses })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn damaged() -> Error {
    Error::new("a peer's network contact is cut off or damaged; check what passed it on")
}

impl Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.to_bytes()))
    }
}

impl FromStr for Contact {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        Self::from_bytes(&hex::decode(word).ok_or_else(damaged)?)
    }
}
