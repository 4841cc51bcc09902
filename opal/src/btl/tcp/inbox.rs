//! What a link has received, until it makes whole records. It owns no socket, and outlasts
//! connections: a new one goes on in the middle of a record if the last broke there.

use std::io::{self, IoSliceMut, Read};

use super::record::{Garbled, HEAD, Head};
use crate::btl::{Frame, Header, LinkId, Sink};
use crate::replay::ReceiveCounter;

/// The staging area starts this small, and doubles when a read fills it with records
/// that cannot go straight to their places.
const SMALLEST: usize = 8 << 10;
const LARGEST: usize = 128 << 10;

/// What the records said to the link itself.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Heard {
    pub acknowledged: Option<u64>,
    pub greeting: Option<Vec<u8>>,
    /// Whether a streamed frame has ended, whose memory the peer wants back.
    pub streamed: bool,
    pub farewell: bool,
}

#[derive(Default)]
pub(super) struct Inbox {
    staging: Vec<u8>,
    /// How much of it is filled. That is less than one record.
    filled: usize,
    /// A frame that comes in pieces, and how many of its bytes are still to come.
    streaming: Option<(Header, usize)>,
    /// Whether that is a streamed one.
    lent: bool,
    /// Whether the last read went straight to its place, so that the next may start another such.
    placing: bool,
    /// Counts bytes.
    pub received: ReceiveCounter,
    /// How many records have arrived since the owner last cleared this.
    pub records: usize,
}

impl Inbox {
    /// Reads once and delivers what is whole. `None` at the end of the input.
    #[inline]
    pub fn take(
        &mut self,
        mut source: impl Read,
        link: LinkId,
        sink: &mut impl Sink,
    ) -> io::Result<Option<Result<Heard, Garbled>>> {
        if self.staging.is_empty() {
            self.staging.resize(SMALLEST, 0);
        }
        let mut heard = Heard::default();
        let streaming = self.streaming.as_ref();
        let mut place = streaming.and_then(|(header, _)| sink.destination(link, header));
        let place = place.as_mut().and_then(|buffer| buffer.as_bytes_mut());
        let len = match (place, self.streaming) {
            (Some(place), Some((header, left))) => {
                let direct = place.len().min(left);
                // Only the next head is read along, so that its payload can be placed too.
                let parts = [&mut place[..direct], &mut self.staging[..HEAD]];
                let len = source.read_vectored(&mut parts.map(IoSliceMut::new))?;
                let placed = len.min(direct);
                sink.on_placed(link, &header, placed);
                self.advance_stream(placed, &mut heard);
                (self.filled, self.placing) = (len - placed, true);
                len
            }
            _ => {
                let len = source.read(&mut self.staging[self.filled..])?;
                self.filled += len;
                if self.filled == self.staging.len() && self.filled < LARGEST && !self.placing {
                    self.staging.resize(2 * self.filled, 0);
                }
                self.placing = false;
                len
            }
        };
        self.received.advance(len as u64);
        Ok((len != 0).then(|| self.deliver(link, sink, &mut heard).map(|()| heard)))
    }

    /// Frees the staging area, unless it holds something.
    pub fn shrink(&mut self) {
        if self.filled == 0 {
            self.staging = Vec::new();
        }
    }

    fn advance_stream(&mut self, len: usize, heard: &mut Heard) {
        if let Some((_, left)) = &mut self.streaming {
            *left -= len;
            heard.streamed |= self.streaming.take_if(|(_, left)| *left == 0).is_some() && self.lent;
        }
    }

    #[inline]
    fn deliver(
        &mut self,
        link: LinkId,
        sink: &mut impl Sink,
        heard: &mut Heard,
    ) -> Result<(), Garbled> {
        let mut at = 0;
        while at < self.filled {
            let rest = &self.staging[at..self.filled];
            if let Some((header, left)) = self.streaming {
                let len = left.min(rest.len());
                sink.frame(link, Frame::Full(header, &rest[..len]));
                self.advance_stream(len, heard);
                at += len;
                continue;
            }
            let Some((head, len)) = Head::decode(rest)? else { break };
            let Some(payload) = rest.get(len..len + head.payload()) else { break };
            match head {
                Head::Short(key, _) => sink.frame(link, Frame::Short(key, payload)),
                Head::Full(header, len) if len == payload.len() => {
                    sink.frame(link, Frame::Full(header, payload));
                }
                Head::Full(header, len) | Head::Streamed(header, len) => {
                    self.streaming = Some((header, len));
                    self.lent = matches!(head, Head::Streamed(..));
                }
                Head::Acknowledge(number) => heard.acknowledged = Some(number),
                Head::Greeting(_) => heard.greeting = Some(payload.to_vec()),
                Head::Farewell => heard.farewell = true,
            }
            at += len + payload.len();
            self.records += 1;
        }
        self.staging.copy_within(at..self.filled, 0);
        self.filled -= at;
        Ok(())
    }
}
