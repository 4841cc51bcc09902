//! The connection manager's datagrams. Owns their bytes and their signature.
//!
//! | Bytes | Field |
//! |---|---|
//! | 7, 1 | `SKEINcm`, the version |
//! | 16, 16 | the sender's and the receiver's name |
//! | 8, 1 | the attempt, the lane's number |
//! | 1 | 0 REJECT, 1 CONNECT, 2 COMPLETE, 3 ACK, 4 WAIT |
//! | any | REJECT: the reason. CONNECT: two bytes of length, the address, the queue pairs |
//! | 16 | the code of all that goes before |
//!
//! Numbers are little-endian. Every version keeps this frame, REJECT, and CONNECT's number, so that
//! two versions can refuse each other.

use super::{MAX_ADDRESS, MAX_QUEUE_PAIRS};
use crate::net::{PeerId, sign, verify};

const MAGIC: &[u8; 7] = b"SKEINcm";
const VERSION: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Message<'a> {
    pub from: PeerId,
    pub to: PeerId,
    pub attempt: u64,
    pub lane: u8,
    pub body: Body<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body<'a> {
    Reject(u8),
    Connect {
        address: &'a [u8],
        queue_pairs: &'a [u8],
    },
    Complete,
    Ack,
    Wait,
    /// A CONNECT of another version.
    Foreign,
}

impl<'a> Message<'a> {
    pub fn encode(&self, key: &[u8; 16]) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.push(if self.body == Body::Foreign { VERSION + 1 } else { VERSION });
        for word in [self.from.0, self.from.1, self.to.0, self.to.1, self.attempt] {
            bytes.extend(word.to_le_bytes());
        }
        bytes.push(self.lane);
        match self.body {
            Body::Reject(reason) => bytes.extend([0, reason]),
            Body::Connect { address, queue_pairs } => {
                bytes.push(1);
                bytes.extend((address.len() as u16).to_le_bytes());
                bytes.extend(address.iter().chain(queue_pairs));
            }
            Body::Foreign => bytes.push(1),
            Body::Complete => bytes.push(2),
            Body::Ack => bytes.push(3),
            Body::Wait => bytes.push(4),
        }
        let code = sign(key, &[&bytes]);
        bytes.extend(code);
        bytes
    }

    pub fn decode(key: &[u8; 16], datagram: &'a [u8]) -> Option<Self> {
        let (signed, code) = datagram.split_last_chunk::<16>()?;
        let (&version, mut rest) = signed.strip_prefix(MAGIC)?.split_first()?;
        if !verify(key, &[signed], code) {
            return None;
        }
        let mut word = || {
            let (word, after) = rest.split_first_chunk()?;
            rest = after;
            Some(u64::from_le_bytes(*word))
        };
        let (from, to, attempt) = (PeerId(word()?, word()?), PeerId(word()?, word()?), word()?);
        let (&lane, rest) = rest.split_first()?;
        let body = match (version, rest) {
            (_, &[0, reason]) => Body::Reject(reason),
            (VERSION, [1, rest @ ..]) => {
                let (length, rest) = rest.split_first_chunk()?;
                let (address, queue_pairs) =
                    rest.split_at_checked(u16::from_le_bytes(*length).into())?;
                (address.len() <= MAX_ADDRESS && queue_pairs.len() <= MAX_QUEUE_PAIRS)
                    .then_some(Body::Connect { address, queue_pairs })?
            }
            (VERSION, [2]) => Body::Complete,
            (VERSION, [3]) => Body::Ack,
            (VERSION, [4]) => Body::Wait,
            (_, [1, ..]) => Body::Foreign,
            _ => return None,
        };
        Some(Self { from, to, attempt, lane, body })
    }
}
