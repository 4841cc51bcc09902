//! The records of which a link's byte stream is made. Numbers are little-endian.

use crate::btl::{FrameKey, Header, SHORT_PAYLOAD, WHOLE_PAYLOAD};

/// The longest head.
pub(super) const HEAD: usize = 46;

/// The start of a record. Its payload, if it has one, follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Head {
    Short(FrameKey, usize),
    /// A frame with a header. One that is longer than [`WHOLE_PAYLOAD`] may be delivered in pieces.
    Full(Header, usize),
    /// A frame that is sent without a copy. It may be delivered in pieces, and is acknowledged as
    /// soon as it is complete, so that its sender can reuse the memory.
    Streamed(Header, usize),
    /// How many bytes of the other direction have arrived.
    Acknowledge(u64),
    /// The sender's address, by which a broken link can be dialled.
    Greeting(usize),
    /// The sender needs the link no more, and may end once this is acknowledged.
    Goodbye,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

impl Head {
    /// The bytes of payload that must be there before the record is taken.
    pub fn payload(&self) -> usize {
        match *self {
            Self::Short(_, len) | Self::Full(_, len @ ..=WHOLE_PAYLOAD) => len,
            Self::Greeting(len) => len,
            Self::Full(..) | Self::Streamed(..) | Self::Acknowledge(_) | Self::Goodbye => 0,
        }
    }

    #[inline]
    pub fn encode(self, out: &mut [u8; HEAD]) -> &[u8] {
        let mut len = 0;
        let mut put = |bytes: &[u8]| {
            out[len..len + bytes.len()].copy_from_slice(bytes);
            len += bytes.len();
        };
        match self {
            Self::Short(key, payload) => {
                put(&[1, payload as u8]);
                key.iter().for_each(|word| put(&word.to_le_bytes()));
            }
            Self::Full(header, payload) | Self::Streamed(header, payload) => {
                put(&[if matches!(self, Self::Full(..)) { 2 } else { 3 }, header.kind]);
                put(&(payload as u32).to_le_bytes());
                header.key.iter().chain(&header.words).for_each(|word| put(&word.to_le_bytes()));
            }
            Self::Acknowledge(number) => {
                put(&[4]);
                put(&number.to_le_bytes());
            }
            Self::Greeting(payload) => {
                put(&[5]);
                put(&(payload as u16).to_le_bytes());
            }
            Self::Goodbye => put(&[6]),
        }
        &out[..len]
    }

    /// The head at the start of `bytes` and its length, if all of it is there.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let Some(&sort) = bytes.first() else { return Ok(None) };
        let len = *[0, 18, HEAD, HEAD, 9, 3, 1].get(usize::from(sort)).ok_or(Malformed)?;
        let Some(bytes) = bytes.get(..len) else { return Ok(None) };
        let number = |at: usize, width: usize| {
            let mut word = [0; 8];
            word[..width].copy_from_slice(&bytes[at..at + width]);
            u64::from_le_bytes(word)
        };
        let word = |at| number(at, 8);
        let full = || {
            let (key, words) = ([6, 14].map(word), [22, 30, 38].map(word));
            (Header { kind: bytes[1], key, words }, number(2, 4) as usize)
        };
        let head = match sort {
            1 if usize::from(bytes[1]) <= SHORT_PAYLOAD => {
                Self::Short([2, 10].map(word), bytes[1].into())
            }
            2 => Self::Full(full().0, full().1),
            3 if full().1 != 0 => Self::Streamed(full().0, full().1),
            4 => Self::Acknowledge(word(1)),
            5 => Self::Greeting(number(1, 2) as usize),
            6 => Self::Goodbye,
            _ => return Err(Malformed),
        };
        Ok(Some((head, len)))
    }
}
