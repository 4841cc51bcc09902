//! The head of what travels on a queue pair. Numbers are little-endian.

use crate::btl::{FrameKey, Header, SHORT_PAYLOAD, Signal};

/// The lengths of a head without a full header, and with one.
pub(super) const SHORT_HEAD: usize = 28;
pub(super) const FULL_HEAD: usize = 52;

/// A message between the two transports themselves. It has no number, and is lost with its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Control {
    /// How many buffers of a per-peer queue have been used and posted again, in all.
    Credits {
        queue: u8,
        total: u32,
    },
    /// Offers a ring to write small frames to.
    Ring {
        address: u64,
        rkey: u32,
        slots: u32,
    },
    /// Whether the ring is being polled.
    RingOpen(bool),
    /// Carries only the `ring_read` count that every head has.
    RingRead,
    /// From the end that leads: the link is paused for this epoch.
    Pause(u64),
    /// From the end that does not lead: it has lost a lane, and needs a `Pause`.
    PauseRequest,
    Signal(Signal),
    /// Asks for the key to the memory at `address` on this lane's device.
    KeyWanted {
        request: u32,
        address: u64,
    },
    /// Answers `KeyWanted`. There is no key if the memory cannot be registered.
    Key {
        request: u32,
        key: Option<u32>,
    },
    /// The sender has stopped and wants the connection closed. The words are the epoch, and how
    /// many frames it has sent.
    Close([u64; 2]),
    /// The sender has stopped and has all of the peer's frames. The words are the epoch, and how
    /// many frames it has received.
    Closed([u64; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body {
    Short(FrameKey),
    Full(Header),
    Control(Control),
}

/// What depends on the lane that a frame takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    /// The receiver's name for the lane and its present connection.
    pub token: u32,
    /// How many slots the sender has read of its ring on this lane, in all.
    pub ring_read: u16,
}

impl Route {
    /// Writes this into an encoded head.
    #[inline(always)]
    pub fn stamp(self, head: &mut [u8]) {
        head[..4].copy_from_slice(&self.token.to_le_bytes());
        head[4..6].copy_from_slice(&self.ring_read.to_le_bytes());
    }
}

impl Body {
    #[inline(always)]
    pub fn len(&self) -> usize {
        if matches!(self, Self::Full(_)) { FULL_HEAD } else { SHORT_HEAD }
    }

    /// Writes all of the head but its route.
    #[inline(always)]
    pub fn encode(&self, number: u32, out: &mut [u8]) {
        let (sort, small, key) = match *self {
            Self::Short(key) => (1, 0, key),
            Self::Full(header) => (2, header.kind, header.key),
            Self::Control(control) => match control {
                Control::Credits { queue, total } => (3, queue, [total.into(), 0]),
                Control::Ring { address, rkey, slots } => {
                    (4, 0, [address, u64::from(rkey) | u64::from(slots) << 32])
                }
                Control::RingOpen(open) => (5, open.into(), [0; 2]),
                Control::RingRead => (6, 0, [0; 2]),
                Control::Pause(epoch) => (7, 0, [epoch, 0]),
                Control::PauseRequest => (8, 0, [0; 2]),
                Control::Signal(signal) => (9, 0, signal),
                Control::KeyWanted { request, address } => (16, 0, [request.into(), address]),
                Control::Key { request, key } => {
                    (17, key.is_some().into(), [request.into(), key.unwrap_or(0).into()])
                }
                Control::Close(words) => (10, 0, words),
                Control::Closed(words) => (11, 0, words),
            },
        };
        (out[6], out[7]) = (sort, small);
        out[8..12].copy_from_slice(&number.to_le_bytes());
        out[12..SHORT_HEAD].copy_from_slice(key.map(u64::to_le_bytes).as_flattened());
        if let Self::Full(header) = self {
            out[SHORT_HEAD..FULL_HEAD]
                .copy_from_slice(header.words.map(u64::to_le_bytes).as_flattened());
        }
    }
}

/// A frame's route, number, body and payload. `None` if the bytes are no frame.
#[inline(always)]
pub(super) fn decode(bytes: &[u8]) -> Option<(Route, u32, Body, &[u8])> {
    fn words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
        let (words, rest) = bytes.split_at_checked(8 * N)?;
        Some((std::array::from_fn(|at| u64::from_le_bytes(words.as_chunks().0[at])), rest))
    }
    let (&[a, b, c, d, e, f, sort, small, g, h, i, j], rest) = bytes.split_first_chunk()?;
    let route =
        Route { token: u32::from_le_bytes([a, b, c, d]), ring_read: u16::from_le_bytes([e, f]) };
    let (key, mut rest) = words(rest)?;
    let body = match sort {
        1 if rest.len() <= SHORT_PAYLOAD => Body::Short(key),
        2 => {
            let more;
            (more, rest) = words(rest)?;
            Body::Full(Header { kind: small, key, words: more })
        }
        _ => Body::Control(match sort {
            3 => Control::Credits { queue: small, total: key[0] as u32 },
            4 => {
                Control::Ring { address: key[0], rkey: key[1] as u32, slots: (key[1] >> 32) as u32 }
            }
            5 => Control::RingOpen(small != 0),
            6 => Control::RingRead,
            7 => Control::Pause(key[0]),
            8 => Control::PauseRequest,
            9 => Control::Signal(key),
            16 => Control::KeyWanted { request: key[0] as u32, address: key[1] },
            17 => {
                Control::Key { request: key[0] as u32, key: (small != 0).then_some(key[1] as u32) }
            }
            10 => Control::Close(key),
            11 => Control::Closed(key),
            _ => return None,
        }),
    };
    Some((route, u32::from_le_bytes([g, h, i, j]), body, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_decodes_encodes_to_the_same_and_nothing_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut decoded = 0;
        for _ in 0..5000 {
            let mut bytes: Vec<u8> = (0..random.usize(..90)).map(|_| random.u8(..)).collect();
            if let Some(sort) = bytes.get_mut(6) {
                *sort %= 19;
            }
            let Some((route, number, body, payload)) = decode(&bytes) else { continue };
            let mut again = [&vec![0; body.len()], payload].concat();
            body.encode(number, &mut again);
            route.stamp(&mut again);
            assert_eq!(decode(&again), Some((route, number, body, payload)));
            decoded += 1;
        }
        assert!(decoded > 1500);
    }
}
