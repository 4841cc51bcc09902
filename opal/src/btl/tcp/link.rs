//! One peer over TCP: its stream, and the connection that carries it for the moment.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use super::stream::Stream;
use crate::btl::Signal;
use crate::net::{Contact, PeerId, Socket};

/// The first frames of a burst are written one by one, since a program often waits on them.
const WRITTEN_SINGLY: u32 = 4;
/// A frame is held back only this soon after the last write, and only while few bytes are waiting.
const HOLD_TIME: Duration = Duration::from_micros(100);
const HOLD_BYTES: u64 = 32 << 10;

const SIGNAL: usize = size_of::<Signal>();

pub(super) enum Connection {
    /// No connection is needed yet, or any more.
    Unused,
    /// A connection is being made.
    Connecting,
    /// The new connection waits for the peer's signal, of which these bytes have come, and then for
    /// the replay to start.
    Paused(Socket, Vec<u8>),
    Open(Socket),
}

pub(super) struct Link {
    pub peer: PeerId,
    /// The peer's host and how to dial it, once known.
    pub address: Option<(String, Contact)>,
    /// Whether we hold the key that the peer asks for.
    pub has_key: bool,
    pub stream: Stream,
    pub connection: Connection,
    /// Whether the link has been given up, and so never connects again.
    pub is_closed: bool,
    pub generation: u64,
    /// Whether the socket has refused bytes, and is watched for room.
    pub congested: bool,
    /// Whether the link is in the transport's list of links to flush.
    pub flush_queued: bool,
    /// The poll after which the present burst of writes began, its length, and its last write.
    burst: (u64, u32, Instant),
}

impl Link {
    pub fn new(peer: PeerId, has_key: bool) -> Self {
        Self {
            peer,
            address: None,
            has_key,
            stream: Stream::default(),
            connection: Connection::Unused,
            is_closed: false,
            generation: 0,
            congested: false,
            flush_queued: false,
            burst: (0, 0, Instant::now()),
        }
    }

    pub fn socket(&self) -> Option<&Socket> {
        match &self.connection {
            Connection::Paused(socket, _) | Connection::Open(socket) => Some(socket),
            Connection::Unused | Connection::Connecting => None,
        }
    }

    /// Whether a frame that was just added should wait for more. `poll` counts the polls so far.
    #[inline]
    pub fn should_hold(&mut self, poll: u64) -> bool {
        let (began, writes, last) = &mut self.burst;
        if std::mem::replace(began, poll) != poll {
            *writes = 0;
        }
        *writes = writes.saturating_add(1);
        if *writes < WRITTEN_SINGLY {
            return false;
        }
        let now = Instant::now();
        let hold = *writes > WRITTEN_SINGLY
            && now - *last < HOLD_TIME
            && self.stream.outbox.unwritten() < HOLD_BYTES;
        if !hold {
            *last = now;
        }
        hold
    }
}

/// Sends a signal. This cannot block, since the socket of a new connection is empty.
pub(super) fn write_signal(socket: &mut Socket, signal: Signal) -> io::Result<()> {
    socket.write_all(signal.map(u64::to_le_bytes).as_flattened())
}

/// Reads more of the peer's signal into `partial`, and nothing past it. Returns it once it is whole.
pub(super) fn read_signal(
    socket: &mut Socket,
    partial: &mut Vec<u8>,
) -> io::Result<Option<Signal>> {
    if partial.len() == SIGNAL {
        return Ok(None);
    }
    let mut bytes = [0; SIGNAL];
    match socket.read(&mut bytes[partial.len()..])? {
        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
        len => partial.extend_from_slice(&bytes[partial.len()..][..len]),
    }
    Ok(<[_; 2]>::try_from(partial.as_chunks().0).ok().map(|words| words.map(u64::from_le_bytes)))
}
