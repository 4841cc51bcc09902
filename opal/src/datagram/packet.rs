//! How a datagram is laid out and signed. Knows nothing of what came before it.
//!
//! | Bytes | Little-endian |
//! |---|---|
//! | 1 | The version |
//! | 1 | The [`Kind`] |
//! | 16 | The sender's name |
//! | 8, 8 | The sender's incarnation, and the receiver's as the sender knows it (0 if it does not) |
//! | 8 | The id |
//! | 8 | The stamp |
//! | | The body |
//! | 16 | The signature of the receiver's name and all of the above |

use std::time::Duration;

use crate::net::{PeerId, sign, verify};

const VERSION: u8 = 1;
const SIGNATURE: usize = 16;
/// The bytes of a datagram that are not its body.
pub const OVERHEAD: usize = 50 + SIGNATURE;
/// Keeps a signature from being of use in another protocol that has the same key.
const PURPOSE: &[u8] = b"datagram";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Asks for an `Ack`, to learn the peer's incarnation or that it still lives.
    Hello,
    /// Every id below this one has come.
    Ack,
    /// Every id below this one has come, and so has a later one, but this one is missing.
    Nack,
    // The others take an id each, and are sent until it is acknowledged.
    /// A whole message.
    Message,
    /// Announces a larger message. The body is its length, in 8 bytes.
    Request,
    Reply,
    Data,
    Complete,
    DataOk,
    /// No more messages will follow. It is answered with the receiver's own.
    End,
}

impl Kind {
    pub fn is_numbered(self) -> bool {
        !matches!(self, Self::Hello | Self::Ack | Self::Nack)
    }

    fn decode(code: u8, body: usize) -> Option<Self> {
        Some(match (code, body) {
            (0, 0) => Self::Hello,
            (1, 0) => Self::Ack,
            (2, 0) => Self::Nack,
            (3, _) => Self::Message,
            (4, 8) => Self::Request,
            (5, 0) => Self::Reply,
            (6, 1..) => Self::Data,
            (7, 0) => Self::Complete,
            (8, 0) => Self::DataOk,
            (9, 0) => Self::End,
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packet<'a> {
    pub kind: Kind,
    pub from: PeerId,
    pub from_incarnation: u64,
    pub to_incarnation: u64,
    pub id: u64,
    /// The sender's clock; in an `Ack` or a `Nack`, the latest stamp of what it answers.
    pub stamp: Duration,
    pub body: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Writes the signed datagram for `to` over the contents of `datagram`.
    pub fn encode(&self, key: &[u8; 16], to: PeerId, datagram: &mut Vec<u8>) {
        let Self { kind, from, from_incarnation, to_incarnation, id, stamp, body } = *self;
        datagram.clear();
        datagram.extend([VERSION, kind as u8]);
        for word in [from.0, from.1, from_incarnation, to_incarnation, id, stamp.as_nanos() as u64]
        {
            datagram.extend(word.to_le_bytes());
        }
        datagram.extend_from_slice(body);
        seal(key, to, datagram);
    }

    /// Reads a datagram, if it is sound and was signed for `me` by a holder of the key.
    pub fn decode(key: &[u8; 16], me: PeerId, datagram: &'a [u8]) -> Option<Self> {
        let (signed, signature) = datagram.split_last_chunk::<SIGNATURE>()?;
        let [VERSION, kind, rest @ ..] = signed else { return None };
        let (words, body) = rest.split_first_chunk::<48>()?;
        let kind = Kind::decode(*kind, body.len())?;
        let [job, number, from_incarnation, to_incarnation, id, stamp] =
            std::array::from_fn(|index| u64::from_le_bytes(words.as_chunks().0[index]));
        let (from, stamp) = (PeerId(job, number), Duration::from_nanos(stamp));
        let parts = [PURPOSE, &me.0.to_le_bytes(), &me.1.to_le_bytes(), signed];
        (from_incarnation != 0 && verify(key, &parts, signature)).then_some(Self {
            kind,
            from,
            from_incarnation,
            to_incarnation,
            id,
            stamp,
            body,
        })
    }
}

pub fn seal(key: &[u8; 16], to: PeerId, datagram: &mut Vec<u8>) {
    let signature = sign(key, &[PURPOSE, &to.0.to_le_bytes(), &to.1.to_le_bytes(), datagram]);
    datagram.extend(signature);
}
