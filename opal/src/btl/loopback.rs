//! The link from a process to itself: a bounded queue of frames.

use std::collections::VecDeque;

use super::frame::{Frame, FrameKey, Header};
use crate::buffer::Buffer;

const FRAGMENT: usize = 32 << 10;

/// The most frames that may wait. A short queue keeps the copy of a long message in the cache.
const DEPTH: usize = 16;

enum Head {
    Short(FrameKey),
    Full(Header),
}

#[derive(Default)]
pub(super) struct Loopback {
    frames: VecDeque<(Head, Vec<u8>)>,
}

impl Loopback {
    fn push(&mut self, head: Head, payload: &Buffer) -> bool {
        let room = self.frames.len() < DEPTH;
        if room {
            self.frames.push_back((head, payload.to_vec()));
        }
        room
    }

    #[inline(never)]
    pub(super) fn send_short(&mut self, key: FrameKey, payload: &Buffer) -> bool {
        self.push(Head::Short(key), payload)
    }

    #[inline(never)]
    pub(super) fn send(&mut self, header: &Header, payload: &Buffer, at: usize) -> Option<usize> {
        let len = FRAGMENT.min(payload.len() - at);
        self.push(Head::Full(*header), &payload.window(at, len)).then_some(len)
    }

    #[inline]
    pub(super) fn poll(&mut self, deliver: impl FnOnce(Frame<'_>)) -> bool {
        let Some((head, payload)) = self.frames.pop_front() else { return false };
        deliver(match head {
            Head::Short(key) => Frame::Short(key, &payload),
            Head::Full(header) => Frame::Full(header, &payload),
        });
        true
    }
}
