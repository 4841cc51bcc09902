//! Where a datagram queue pair is, as bytes and as a word.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::help::Error;
use crate::verbs::Gid;

/// A queue pair on a port. It prints as one word that a shell needs no quotes for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    /// The port's LID: zero on Ethernet.
    pub lid: u16,
    /// The port's GID.
    pub gid: Gid,
    /// The queue pair's number.
    pub qpn: u32,
}

impl Address {
    /// The length of [`Self::to_bytes`].
    pub const BYTES: usize = 22;

    /// The LID, the GID and the number, in network byte order.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..2].copy_from_slice(&self.lid.to_be_bytes());
        bytes[2..18].copy_from_slice(&self.gid.0);
        bytes[18..].copy_from_slice(&self.qpn.to_be_bytes());
        bytes
    }

    /// Reads what [`Self::to_bytes`] made, and nothing longer or shorter.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (lid, rest) = bytes.split_first_chunk()?;
        let (gid, qpn) = rest.split_first_chunk()?;
        let qpn = u32::from_be_bytes(qpn.try_into().ok()?);
        Self::new(u16::from_be_bytes(*lid), Gid(*gid), qpn)
    }

    fn new(lid: u16, gid: Gid, qpn: u32) -> Option<Self> {
        (qpn < 1 << 24).then_some(Self { lid, gid, qpn })
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.gid, self.lid, self.qpn)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let read = || {
            let (gid, rest) = text.split_once('/')?;
            let (lid, qpn) = rest.split_once('/')?;
            let gid = Gid(gid.parse::<std::net::Ipv6Addr>().ok()?.octets());
            Self::new(lid.parse().ok()?, gid, qpn.parse().ok()?)
        };
        read().ok_or_else(|| Error::new(format_args!("\"{text:.80}\" is not GID/LID/QUEUE-PAIR")))
    }
}
