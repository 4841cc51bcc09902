//! Both directions of a link, as a stream that can be taken up again on another connection. It
//! reads and writes whatever it is given, and owns no socket or clock.

use std::io::{self, IoSlice, Read, Write};

use super::inbox::Inbox;
use super::outbox::{Outbox, WINDOW};
use super::record::{HEAD, Head, Malformed};
use crate::btl::{FrameKey, Header, LinkId, MESSAGE_OVERHEAD, Sink};
use crate::buffer::Buffer;

/// The longest frame that is sent without a copy, that is copied, and that is packed from a
/// datatype's pieces.
const STREAMED: usize = 4 << 20;
const COPIED: usize = 256 << 10;
const PACKED: usize = 60 << 10;

/// An acknowledgement is added to a write once this many bytes have arrived since the last one.
const ACKNOWLEDGE_LAZILY: u64 = 32 << 10;

/// From this length on, a payload is written first and copied for replay afterwards.
const WRITE_FIRST: usize = 2 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// Some bytes, and perhaps the peer's greeting.
    Some(Option<Vec<u8>>),
    End,
    Malformed,
}

#[derive(Default)]
pub(super) struct Stream {
    pub outbox: Outbox,
    inbox: Inbox,
    /// Whether one end's goodbye has reached the other, so that the peer may be gone.
    pub may_close: bool,
    /// The position in the stream at which our goodbye ends, once it has been queued.
    goodbye: Option<u64>,
}

impl Stream {
    pub fn received(&self) -> u64 {
        self.inbox.received.count()
    }

    pub fn greet(&mut self, address: &[u8]) {
        // SAFETY: the outbox copies the bytes before it returns.
        unsafe {
            Buffer::reading(address, |bytes| self.outbox.push(Head::Greeting(bytes.len()), bytes))
        };
    }

    /// Queues our goodbye unless that has been done, and says whether the peer has acknowledged it.
    pub fn say_goodbye(&mut self) -> bool {
        let end = *self.goodbye.get_or_insert_with(|| {
            self.outbox.push(Head::Goodbye, &Buffer::EMPTY);
            self.outbox.window.end()
        });
        self.outbox.window.acknowledged() >= end
    }

    /// Cancels the goodbyes of both ends.
    pub fn cancel_goodbyes(&mut self) {
        (self.may_close, self.goodbye) = (false, None);
    }

    /// Frees what memory it can.
    pub fn shrink(&mut self) {
        self.inbox.shrink();
        self.outbox.shrink();
    }

    #[inline]
    pub fn push_short(&mut self, key: FrameKey, payload: &Buffer) {
        self.outbox.push(Head::Short(key, payload.len()), payload);
    }

    /// Adds the next fragment of `payload`, and returns its length. A long one is written to
    /// `socket` at once, if there is one and nothing waits for it.
    pub fn push(
        &mut self,
        header: &Header,
        payload: &Buffer,
        at: usize,
        socket: Option<impl Write>,
    ) -> usize {
        let longest = if payload.contiguous().is_some() { COPIED } else { PACKED };
        let fragment = payload.window(at, longest.min(payload.len() - at));
        let (head, mut encoded) = (Head::Full(*header, fragment.len()), [0; HEAD]);
        let mut written = 0;
        if let (Some(mut socket), Some(bytes)) = (socket, fragment.as_bytes())
            && bytes.len() >= WRITE_FIRST
            && self.outbox.unwritten() == 0
        {
            self.acknowledge_past(ACKNOWLEDGE_LAZILY);
            let mut parts = self.outbox.next_write();
            parts.extend([head.encode(&mut encoded), bytes].map(IoSlice::new));
            // An error shows again on the next use of the socket.
            written = socket.write_vectored(&parts).unwrap_or(0);
        }
        self.outbox.push(head, &fragment);
        self.outbox.window.mark_sent(written as u64);
        fragment.len()
    }

    /// Adds the next fragment of a contiguous payload without copying it, and returns its length.
    pub fn push_zero_copy(&mut self, header: &Header, payload: &Buffer, at: usize) -> usize {
        let len = STREAMED.min(payload.len() - at);
        self.outbox.push_zero_copy(Head::Streamed(*header, len), payload.window(at, len));
        len
    }

    fn acknowledge_past(&mut self, threshold: u64) {
        if let Some(count) = self.inbox.received.take_ack(threshold) {
            self.inbox.records = 0;
            self.outbox.push(Head::Acknowledge(count), &Buffer::EMPTY);
        }
    }

    /// Writes until nothing is left, or the socket refuses.
    #[inline]
    pub fn write(&mut self, mut socket: impl Write) -> io::Result<()> {
        self.acknowledge_past(ACKNOWLEDGE_LAZILY);
        while self.outbox.unwritten() != 0 {
            let len = socket.write_vectored(&self.outbox.next_write())?;
            self.outbox.window.mark_sent(len as u64);
        }
        Ok(())
    }

    /// Reads once. That may leave an acknowledgement to write.
    #[inline]
    pub fn read(
        &mut self,
        socket: impl Read,
        link: LinkId,
        sink: &mut impl Sink,
    ) -> io::Result<Input> {
        let control = match self.inbox.take(socket, link, sink)? {
            None => return Ok(Input::End),
            Some(Err(Malformed)) => return Ok(Input::Malformed),
            Some(Ok(control)) => control,
        };
        if control.acknowledged.is_some_and(|number| !self.outbox.acknowledge(number)) {
            return Ok(Input::Malformed);
        }
        // A streamed frame is acknowledged ahead of any answer to it, so that the sender's outbox
        // no longer refers to the memory by the time the program has it back.
        self.may_close |= control.goodbye;
        let due = (WINDOW / 4).saturating_sub(self.inbox.records * MESSAGE_OVERHEAD);
        self.acknowledge_past(if control.streamed | control.goodbye { 0 } else { due as u64 });
        Ok(Input::Some(control.greeting))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::btl::Frame;
    use crate::net::tests::pipe::Pipe;

    /// Every payload byte in order, and the first key word of every frame without repeats.
    #[derive(Default)]
    struct Record {
        bytes: Vec<u8>,
        frames: Vec<u64>,
        place: Vec<u8>,
    }

    impl Record {
        fn add(&mut self, frame: u64, bytes: &[u8]) {
            self.bytes.extend_from_slice(bytes);
            if self.frames.last() != Some(&frame) {
                self.frames.push(frame);
            }
        }
    }

    impl Sink for Record {
        fn frame(&mut self, _: LinkId, frame: Frame<'_>) {
            let (Frame::Short(key, bytes) | Frame::Full(Header { key, .. }, bytes)) = frame;
            self.add(key[0], bytes);
        }

        fn destination(&mut self, _: LinkId, header: &Header) -> Option<Buffer> {
            self.place.resize(40_000, 0);
            // SAFETY: the vector is left alone until `on_placed`.
            let buffer = unsafe { Buffer::bytes(self.place.as_mut_ptr(), self.place.len()) };
            header.key[0].is_multiple_of(2).then_some(buffer)
        }

        fn on_placed(&mut self, _: LinkId, header: &Header, len: usize) {
            let place = std::mem::take(&mut self.place);
            self.add(header.key[0], &place[..len]);
        }
    }

    #[test]
    fn a_reset_at_any_step_loses_and_doubles_nothing() {
        let mut random = fastrand::Rng::with_seed(5);
        let source: Vec<u8> = (0..400_000).map(|_| random.u8(..)).collect();
        for resets in [0, 1, 10, 100] {
            let mut ends = [Stream::default(), Stream::default()];
            let mut pipes = [0, 1].map(|_| Pipe(VecDeque::new(), random.fork()));
            let [mut sent, mut got] = [0, 1].map(|_| [Record::default(), Record::default()]);
            for step in 0.. {
                let (side, winding_down) = (random.usize(..2), step > 1500);
                let (end, pipe) = (&mut ends[side], &mut pipes[side]);
                if !winding_down && end.outbox.has_room() && random.bool() {
                    let len = random.usize(..=[44, 3000, 150_000][step as usize % 3]);
                    let bytes = &source[random.usize(..200_000)..][..len];
                    // SAFETY: the source outlives the streams, and is only read.
                    let payload = unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), len) };
                    let header = Header { kind: 1, key: [step, 0], words: [0; 3] };
                    let len = match len {
                        ..=44 => (end.push_short(header.key, &payload), len).1,
                        _ if random.bool() => end.push(&header, &payload, 0, Some(&mut *pipe)),
                        _ => end.push_zero_copy(&header, &payload, 0),
                    };
                    sent[side].add(step, &bytes[..len]);
                }
                let _ = end.write(pipe);
                let input = end.read(&mut pipes[1 - side], LinkId::NONE, &mut got[1 - side]);
                assert!(input.is_err() || input.is_ok_and(|input| input == Input::Some(None)));
                if !winding_down && random.u32(..100) < resets {
                    pipes.iter_mut().for_each(|pipe| pipe.0.clear());
                    let received = [ends[1].received(), ends[0].received()];
                    assert!(ends.iter_mut().zip(received).all(|(end, n)| end.outbox.resume_at(n)));
                }
                let quiet =
                    |side: usize| pipes[side].0.is_empty() && ends[side].outbox.unwritten() == 0;
                if winding_down && quiet(0) && quiet(1) {
                    break;
                }
            }
            for (sent, got) in sent.iter().zip(&got) {
                assert!(sent.frames.len() > 10 && sent.frames == got.frames, "{resets}% resets");
                assert!(sent.bytes == got.bytes, "{resets}% resets");
            }
            assert!(ends.iter().all(|end| end.outbox.has_room()));
        }
    }

    #[test]
    fn garbage_is_refused_or_delivered_but_never_panics() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut refused = 0;
        for _ in 0..2000 {
            let byte = |_| if random.bool() { random.u8(..6) } else { 0 };
            let bytes: Vec<u8> = (0..300).map(byte).collect();
            let input = Stream::default().read(&bytes[..], LinkId::NONE, &mut Record::default());
            refused += usize::from(input.unwrap() == Input::Malformed);
        }
        assert!(refused > 1000);
    }

    #[test]
    fn a_peer_cannot_claim_bytes_that_were_never_written_or_take_an_acknowledgement_back() {
        let mut stream = Stream::default();
        stream.greet(&[0; 100]);
        assert!(!stream.outbox.resume_at(1));
        stream.write(Vec::new()).unwrap();
        assert!(stream.outbox.acknowledge(50) && !stream.outbox.resume_at(49));
        assert!(stream.outbox.resume_at(60) && stream.outbox.unwritten() == 43);
    }
}
