//! Messages that outlive the connections which carry them. Owns no socket or clock.
//!
//! A message is cut into numbered pieces, and each is kept until it is acknowledged. A new
//! connection replays those that are kept, and the receiver drops those that it has. So a reset
//! costs the piece in transit, not the message.
//!
//! | Bytes | A frame holds, little-endian |
//! |---|---|
//! | 1 | The version |
//! | 1 | The [`Kind`] |
//! | 4 | The length of the body |
//! | 8 | The piece's number; in an `Ack`, how many pieces have come |
//! | to 64 Ki | The body |

use std::mem;

use opal::datagram::MESSAGE_LIMIT;
use opal::replay::{Arrival, ReceiveCounter, SendWindow};

const VERSION: u8 = 1;
pub(super) const HEADER: usize = 14;
pub(super) const PIECE: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Ack = 0,
    /// A piece of a message that more pieces follow.
    Part = 1,
    Last = 2,
    /// The sender has no more messages. The receiver answers with an `End` of its own.
    End = 3,
}

/// A kind, a number and a body.
type Frame<'a> = (Kind, u64, &'a [u8]);

/// What the peer has sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    Message(Vec<u8>),
    End,
}

/// One end of the control channel between two processes.
#[derive(Default)]
pub struct Session {
    window: SendWindow<(Kind, Vec<u8>)>,
    unacknowledged_bytes: usize,
    received: ReceiveCounter,
    /// The pieces that have come of the present message.
    partial: Vec<u8>,
    closing: bool,
    peer_ended: bool,
    connection: Connection,
}

/// The state that belongs to one connection, and is lost with it.
#[derive(Default)]
struct Connection {
    input: Vec<u8>,
    output: Vec<u8>,
    written: usize,
    /// Whether we have sent the acknowledgement with which every connection starts.
    started: bool,
    heard: bool,
}

impl Session {
    pub fn send(&mut self, message: Vec<u8>) -> Result<(), String> {
        if self.closing {
            return Ok(());
        }
        if message.len() > MESSAGE_LIMIT {
            return Err("a message for it is longer than the limit of 256 MiB".into());
        }
        self.unacknowledged_bytes += message.len().max(1);
        if message.len() <= PIECE {
            self.window.push(1, (Kind::Last, message));
        } else {
            let (parts, last) = message.split_at((message.len() - 1) / PIECE * PIECE);
            parts.chunks(PIECE).for_each(|part| self.window.push(1, (Kind::Part, part.to_vec())));
            self.window.push(1, (Kind::Last, last.to_vec()));
        }
        Ok(())
    }

    pub fn close(&mut self) {
        if !mem::replace(&mut self.closing, true) {
            self.window.push(1, (Kind::End, Vec::new()));
        }
    }

    /// The bytes not yet acknowledged, and one for an end that the peer still has to learn of.
    pub fn backlog(&self) -> usize {
        let ending = self.closing && !self.peer_ended && !self.window.is_empty();
        self.unacknowledged_bytes + usize::from(ending)
    }

    /// Whether the peer's end has been delivered.
    pub fn peer_ended(&self) -> bool {
        self.peer_ended
    }

    /// Whether neither side has anything more to send.
    pub fn finished(&self) -> bool {
        self.peer_ended && self.window.is_empty()
    }

    /// Whether the peer has sent a frame on this connection.
    pub fn heard(&self) -> bool {
        self.connection.heard
    }

    /// Starts again on a new connection.
    pub fn reconnected(&mut self) {
        self.connection = Connection::default();
        self.window.rewind();
    }

    /// The bytes to write next; none if there is nothing to send.
    pub fn output(&mut self) -> &[u8] {
        let connection = &mut self.connection;
        if connection.written == connection.output.len() {
            connection.output.clear();
            connection.written = 0;
            let threshold = u64::from(mem::replace(&mut connection.started, true));
            if let Some(count) = self.received.take_ack(threshold) {
                encode(&mut connection.output, Kind::Ack, count, &[]);
            }
            while connection.output.len() < PIECE && self.window.unsent() != 0 {
                for (number, (kind, body)) in self.window.pending().take(1) {
                    encode(&mut connection.output, *kind, number, body);
                }
                self.window.mark_sent(1);
            }
        }
        &connection.output[connection.written..]
    }

    /// The connection took `count` bytes of [`output`](Self::output).
    pub fn wrote(&mut self, count: usize) {
        self.connection.written += count;
    }

    /// Takes bytes from the connection. After an error the session is of no more use.
    pub fn input(&mut self, bytes: &[u8], mut deliver: impl FnMut(Delivery)) -> Result<(), String> {
        let mut input = mem::take(&mut self.connection.input);
        input.extend_from_slice(bytes);
        let mut used = 0;
        while let Some((kind, number, body)) = decode(&input[used..])? {
            used += HEADER + body.len();
            self.connection.heard = true;
            if kind == Kind::Ack {
                self.acknowledge(number)?;
            } else if let Some(delivery) = self.accept(kind, number, body)? {
                deliver(delivery);
            }
        }
        input.drain(..used);
        self.connection.input = input;
        Ok(())
    }

    fn acknowledge(&mut self, count: u64) -> Result<(), String> {
        let outcome = self.window.acknowledge(count, |(kind, body)| {
            self.unacknowledged_bytes -= if kind == Kind::End { 0 } else { body.len().max(1) };
        });
        outcome.map_err(|_| "its count of our messages is wrong, as after a restart".into())
    }

    fn accept(&mut self, kind: Kind, number: u64, body: &[u8]) -> Result<Option<Delivery>, String> {
        let arrival = self.received.accept(number);
        if arrival == Arrival::Duplicate {
            return Ok(None);
        }
        let cut_short = kind == Kind::End && !self.partial.is_empty();
        if arrival == Arrival::Early || self.peer_ended || cut_short {
            return Err("it sent a message out of turn".into());
        }
        if self.partial.len() + body.len() > MESSAGE_LIMIT {
            return Err("it sent a message longer than the limit of 256 MiB".into());
        }
        self.partial.extend_from_slice(body);
        if kind == Kind::End {
            self.peer_ended = true;
            self.close();
            return Ok(Some(Delivery::End));
        }
        Ok((kind == Kind::Last).then(|| Delivery::Message(mem::take(&mut self.partial))))
    }
}

fn encode(output: &mut Vec<u8>, kind: Kind, number: u64, body: &[u8]) {
    output.extend([VERSION, kind as u8]);
    output.extend((body.len() as u32).to_le_bytes());
    output.extend(number.to_le_bytes());
    output.extend_from_slice(body);
}

/// The first frame, if it has arrived whole.
fn decode(input: &[u8]) -> Result<Option<Frame<'_>>, String> {
    let Some((header, rest)) = input.split_first_chunk::<HEADER>() else { return Ok(None) };
    let [version, kind, a, b, c, d, number @ ..] = *header;
    if version != VERSION {
        return Err(format!(
            "it speaks version {version} of the control protocol and we speak {VERSION}; \
             install the same release on every host"
        ));
    }
    let length = u32::from_le_bytes([a, b, c, d]) as usize;
    let kind = match (kind, length) {
        (0, 0) => Kind::Ack,
        (1, PIECE) => Kind::Part,
        (2, ..=PIECE) => Kind::Last,
        (3, 0) => Kind::End,
        _ => return Err("it sent a damaged frame".into()),
    };
    Ok(rest.get(..length).map(|body| (kind, u64::from_le_bytes(number), body)))
}
