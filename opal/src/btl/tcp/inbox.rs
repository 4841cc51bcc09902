//! What a link has received, until it makes whole records. It owns no socket, and outlasts
//! connections: a new one goes on in the middle of a record if the last broke there.

use std::io::{self, IoSliceMut, Read};

use super::record::{HEAD, Head, Malformed};
use crate::btl::{Frame, Header, LinkId, Sink};
use crate::replay::ReceiveCounter;

/// The staging area starts this small, and doubles when a read fills it with records
/// that cannot go straight to their places.
const SMALLEST: usize = 8 << 10;
const LARGEST: usize = 128 << 10;

/// The records of one read that are meant for the link itself, and not for the layer above.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ControlRecords {
    pub acknowledged: Option<u64>,
    pub greeting: Option<Vec<u8>>,
    /// Whether a streamed frame has ended, whose memory the peer wants back.
    pub streamed: bool,
    pub goodbye: bool,
}

#[derive(Default)]
pub(super) struct Inbox {
    staging: Vec<u8>,
    /// How many bytes of `staging` are filled. Between reads that is less than one record.
    filled: usize,
    /// A frame that comes in pieces, and how many of its bytes are still to come.
    streaming: Option<(Header, usize)>,
    /// Whether the frame in `streaming` was sent without a copy.
    is_zero_copy: bool,
    /// Whether the last read went straight into the receiver's buffer. The staging area does not
    /// grow then, since the next record is likely to do the same.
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
    ) -> io::Result<Option<Result<ControlRecords, Malformed>>> {
        if self.staging.is_empty() {
            self.staging.resize(SMALLEST, 0);
        }
        let mut control = ControlRecords::default();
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
                self.advance_stream(placed, &mut control);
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
        Ok((len != 0).then(|| self.deliver(link, sink, &mut control).map(|()| control)))
    }

    /// Frees the staging area, unless it holds something.
    pub fn shrink(&mut self) {
        if self.filled == 0 {
            self.staging = Vec::new();
        }
    }

    fn advance_stream(&mut self, len: usize, control: &mut ControlRecords) {
        if let Some((_, left)) = &mut self.streaming {
            *left -= len;
            control.streamed |=
                self.streaming.take_if(|(_, left)| *left == 0).is_some() && self.is_zero_copy;
        }
    }

    #[inline]
    fn deliver(
        &mut self,
        link: LinkId,
        sink: &mut impl Sink,
        control: &mut ControlRecords,
    ) -> Result<(), Malformed> {
        let mut at = 0;
        while at < self.filled {
            let rest = &self.staging[at..self.filled];
            if let Some((header, left)) = self.streaming {
                let len = left.min(rest.len());
                sink.frame(link, Frame::Full(header, &rest[..len]));
                self.advance_stream(len, control);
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
                    self.is_zero_copy = matches!(head, Head::Streamed(..));
                }
                Head::Acknowledge(number) => control.acknowledged = Some(number),
                Head::Greeting(_) => control.greeting = Some(payload.to_vec()),
                Head::Goodbye => control.goodbye = true,
            }
            at += len + payload.len();
            self.records += 1;
        }
        self.staging.copy_within(at..self.filled, 0);
        self.filled -= at;
        Ok(())
    }
}
