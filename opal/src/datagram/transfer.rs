//! Turns messages into numbered items and back, given that items arrive once each and in order.
//!
//! A message that fits is one item. A larger one is a `Request`, the peer's `Reply`, its `Data`, a
//! `Complete` and the peer's `DataOk`; the messages behind it wait for all of that.

use std::collections::VecDeque;
use std::mem;

use super::packet::Kind;
use super::window::Item;
use super::{Loss, MESSAGE_LIMIT};

/// What the peer has sent.
pub enum Delivery {
    Message(Vec<u8>),
    End,
}

/// How far a large message has gone out.
#[derive(Default)]
enum Large {
    #[default]
    None,
    Requested(Vec<u8>),
    Flowing {
        message: Vec<u8>,
        offset: usize,
    },
    Completed {
        length: usize,
    },
}

#[derive(Default, PartialEq, Eq)]
enum Ending {
    #[default]
    Open,
    Queued,
    Sent,
    Acknowledged,
}

#[derive(Default)]
pub struct Transfers {
    queue: VecDeque<Vec<u8>>,
    large: Large,
    /// Our answers to the steps of the peer's large message. They go ahead of `queue`, which may
    /// itself be waiting for the peer's answers.
    answers: VecDeque<Kind>,
    unacknowledged_bytes: usize,
    ending: Ending,
    /// The announced length of the peer's large message, and what has come of it.
    incoming: Option<(usize, Vec<u8>)>,
    peer_ended: bool,
}

impl Transfers {
    pub fn send(&mut self, message: Vec<u8>) {
        if self.ending == Ending::Open {
            self.unacknowledged_bytes += message.len().max(1);
            self.queue.push_back(message);
        }
    }

    pub fn close(&mut self) {
        if self.ending == Ending::Open {
            self.ending = Ending::Queued;
        }
    }

    pub fn backlog(&self) -> usize {
        let ending = matches!(self.ending, Ending::Queued | Ending::Sent) && !self.peer_ended;
        self.unacknowledged_bytes + usize::from(ending)
    }

    pub fn peer_ended(&self) -> bool {
        self.peer_ended
    }

    /// Whether the peer owes us an item.
    pub fn awaiting(&self) -> bool {
        matches!(self.large, Large::Requested(_) | Large::Completed { .. })
            || self.incoming.is_some()
            || (self.ending == Ending::Acknowledged && !self.peer_ended)
    }

    /// The next item to send, with a body of at most `room` bytes.
    pub fn next(&mut self, room: usize) -> Option<Item> {
        if let Some(answer) = self.answers.pop_front() {
            return Some((answer, Vec::new()));
        }
        match &mut self.large {
            Large::Requested(_) | Large::Completed { .. } => None,
            Large::Flowing { message, offset } => match message[*offset..].chunks(room).next() {
                Some(data) => {
                    *offset += data.len();
                    Some((Kind::Data, data.to_vec()))
                }
                None => {
                    self.large = Large::Completed { length: message.len() };
                    Some((Kind::Complete, Vec::new()))
                }
            },
            Large::None => match self.queue.pop_front() {
                Some(message) if message.len() <= room => Some((Kind::Message, message)),
                Some(message) => {
                    let length = message.len() as u64;
                    self.large = Large::Requested(message);
                    Some((Kind::Request, length.to_le_bytes().into()))
                }
                None if self.ending == Ending::Queued => {
                    self.ending = Ending::Sent;
                    Some((Kind::End, Vec::new()))
                }
                None => None,
            },
        }
    }

    /// The peer has acknowledged an item of ours.
    pub fn on_acknowledged(&mut self, (kind, body): Item) {
        match kind {
            Kind::Message => self.unacknowledged_bytes -= body.len().max(1),
            Kind::End => self.ending = Ending::Acknowledged,
            _ => {}
        }
    }

    /// Takes the peer's next item.
    pub fn accept(&mut self, kind: Kind, body: &[u8]) -> Result<Option<Delivery>, Loss> {
        let between_messages = self.incoming.is_none() && !self.peer_ended;
        match (kind, &mut self.incoming, &mut self.large) {
            (Kind::Message, ..) if between_messages => {
                return Ok(Some(Delivery::Message(body.to_vec())));
            }
            (Kind::End, ..) if between_messages => {
                self.peer_ended = true;
                self.close();
                return Ok(Some(Delivery::End));
            }
            (Kind::Request, ..) if between_messages => {
                let length = u64::from_le_bytes(body.try_into().or(Err(Loss::OutOfTurn))?);
                if length > MESSAGE_LIMIT as u64 {
                    return Err(Loss::TooLong);
                }
                // Memory grows with the data that comes, not with the length that is claimed.
                self.incoming = Some((length as usize, Vec::new()));
                self.answers.push_back(Kind::Reply);
            }
            (Kind::Data, Some((length, message)), _) if body.len() <= *length - message.len() => {
                message.extend_from_slice(body);
            }
            (Kind::Complete, Some((length, message)), _) if message.len() == *length => {
                self.answers.push_back(Kind::DataOk);
                return Ok(self.incoming.take().map(|(_, message)| Delivery::Message(message)));
            }
            (Kind::Reply, _, Large::Requested(message)) => {
                self.large = Large::Flowing { message: mem::take(message), offset: 0 };
            }
            (Kind::DataOk, _, Large::Completed { length }) => {
                self.unacknowledged_bytes -= *length;
                self.large = Large::None;
            }
            _ => return Err(Loss::OutOfTurn),
        }
        Ok(None)
    }
}
