//! The target's half of the protocol: checking requests, applying them and answering.

use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};

use opal::btl::{Btl, LinkId};
use opal::buffer::Buffer;
use smallvec::SmallVec;

use super::area::Area;
use super::batch::{self, Blocks};
use super::packet::{Packet, Span};
use super::{Change, Rma, change};
use crate::mtl::Fault;

/// A get of at most this many bytes is read when it arrives, before any later request is applied.
const READ_AT_ONCE: usize = 64;

const BAD_OPERAND: Fault = Fault("an atomic operation that does not suit its operand");

enum Answer {
    Bytes(SmallVec<[u8; 32]>),
    Memory(Buffer),
    Refusal(Packet),
}

#[derive(Default)]
pub(super) struct Target {
    /// The answers that wait for room. The origin bounds their number.
    answers: VecDeque<Answer>,
    /// How many bytes of the first answer have been sent, and how many of the current put have
    /// arrived.
    answered: usize,
    arrived: usize,
    /// The part of the current batch that has arrived.
    batch: Vec<u8>,
}

impl Target {
    /// Sends the answers that wait. Returns `None` if the link ran out of room.
    pub fn answer(&mut self, btl: &mut dyn Btl, link: LinkId, moved: &mut bool) -> Option<()> {
        while let Some(answer) = self.answers.front() {
            let mut send = |packet: Packet, all: &Buffer| {
                Some((btl.send(link, &packet.encode(), all, self.answered)?, all.len()))
            };
            let (sent, total) = match answer {
                // SAFETY: the send copies the bytes before it returns.
                Answer::Bytes(bytes) => unsafe {
                    Buffer::reading(bytes, |all| send(Packet::Answer, all))
                },
                Answer::Memory(memory) => send(Packet::Answer, memory),
                Answer::Refusal(refusal) => send(*refusal, &Buffer::EMPTY),
            }?;
            *moved = true;
            self.answered += sent;
            if self.answered == total {
                self.answered = 0;
                self.answers.pop_front();
            }
        }
        Some(())
    }
}

impl Rma {
    /// Lets peers reach `area`, under the number returned.
    pub fn open_area(&mut self, area: Area) -> u64 {
        self.areas_opened += 1;
        self.areas.insert(self.areas_opened, area);
        self.areas_opened
    }

    pub fn close_area(&mut self, area: u64) {
        self.areas.remove(&area);
    }

    pub fn area_mut(&mut self, area: u64) -> &mut Area {
        self.areas.get_mut(&area).expect("the area is open")
    }

    fn area(&self, area: u64) -> Result<&Area, Fault> {
        self.areas.get(&area).ok_or(Fault("a request for memory that is not open"))
    }

    fn locate(&self, span: Span) -> Result<Option<Buffer>, Fault> {
        Ok(self.area(span.area)?.locate(span.offset, span.len))
    }

    fn reply(&mut self, link: LinkId, answer: Answer) {
        self.schedule_flush(link).target.answers.push_back(answer);
    }

    /// Refuses a request outside the area. `answers` says whether the origin waits for an answer to
    /// it.
    #[cold]
    fn refuse(&mut self, link: LinkId, area: u64, answers: bool) -> Result<(), Fault> {
        let label = self.area(area)?.label;
        let label = label.ok_or(Fault("a request for bytes outside its open memory"))?;
        let refusal = Packet::Refusal { label, answers };
        let last = self.peer(link).target.answers.back();
        if answers || !matches!(last, Some(Answer::Refusal(last)) if *last == refusal) {
            self.reply(link, Answer::Refusal(refusal));
        }
        Ok(())
    }

    pub(super) fn on_put(&mut self, link: LinkId, span: Span, bytes: &[u8]) -> Result<(), Fault> {
        let arrived = self.peer(link).target.arrived;
        if arrived + bytes.len() > span.len {
            return Err(Fault("more bytes than a put announced"));
        }
        match self.locate(span)? {
            Some(memory) => {
                fence(Ordering::Release);
                change::store(&memory.window(arrived, bytes.len()), bytes);
            }
            None => self.refuse(link, span.area, false)?,
        }
        let arrived = arrived + bytes.len();
        self.peer(link).target.arrived = if arrived == span.len { 0 } else { arrived };
        Ok(())
    }

    pub(super) fn on_get(&mut self, link: LinkId, span: Span) -> Result<(), Fault> {
        let Some(memory) = self.locate(span)? else { return self.refuse(link, span.area, true) };
        let answer = if span.len <= READ_AT_ONCE {
            let mut bytes = SmallVec::from_elem(0, span.len);
            memory.read(0, &mut bytes);
            Answer::Bytes(bytes)
        } else {
            Answer::Memory(memory)
        };
        self.reply(link, answer);
        Ok(())
    }

    pub(super) fn on_update(
        &mut self,
        link: LinkId,
        span: Span,
        (change, fetch): (Change, bool),
        operand: &[u8],
    ) -> Result<(), Fault> {
        let Some(memory) = self.locate(span)? else { return self.refuse(link, span.area, fetch) };
        if change.operand_len(span.len) != Some(operand.len()) {
            return Err(BAD_OPERAND);
        }
        let mut old = SmallVec::new();
        match self.area(span.area)?.update_lock {
            Some(update_lock) => {
                old.resize(if fetch { span.len } else { 0 }, 0);
                update_lock.with(|| {
                    memory.read(0, &mut old);
                    // SAFETY: the change only reads its operand, and keeps nothing.
                    unsafe {
                        Buffer::reading(operand, |operand| change.apply_locked(&memory, operand))
                    };
                });
            }
            None if fetch => change.apply(&memory, operand, |value| old.extend_from_slice(value)),
            None => change.apply(&memory, operand, |_| {}),
        }
        if fetch {
            self.reply(link, Answer::Bytes(old));
        }
        Ok(())
    }

    pub(super) fn on_batch(
        &mut self,
        link: LinkId,
        Span { area, offset: records, len: total }: Span,
        (change, fetch): (Change, bool),
        bytes: &[u8],
    ) -> Result<(), Fault> {
        const MALFORMED: Fault = Fault("a malformed batch of one-sided requests");
        let (so_far, whole) = (&mut self.peer(link).target.batch, bytes.len() == total);
        if total > batch::LONGEST_PAYLOAD || so_far.len() + bytes.len() > total {
            return Err(MALFORMED);
        }
        if !whole {
            so_far.reserve_exact(total - so_far.len());
            so_far.extend_from_slice(bytes);
            if so_far.len() < total {
                return Ok(());
            }
        }
        let joined = std::mem::take(so_far);
        let payload = if whole { bytes } else { &joined };
        let (records, operand) = payload.split_at_checked(records as usize).ok_or(MALFORMED)?;
        let len = batch::data_len(records).ok_or(MALFORMED)?;
        if change.operand_len(len) != Some(operand.len()) {
            return Err(BAD_OPERAND);
        }
        let open = self.area(area)?;
        let Some(blocks) = Blocks::locate(open, records) else {
            return self.refuse(link, area, fetch);
        };
        let apply =
            // SAFETY: the change only reads its operand, and keeps nothing.
            || unsafe { Buffer::reading(operand, |operand| blocks.apply(change, operand, len, fetch)) };
        let old = open.update_lock.map_or_else(apply, |update_lock| update_lock.with(apply));
        if fetch {
            self.reply(link, Answer::Bytes(old.into()));
        }
        Ok(())
    }

    pub(super) fn on_flush(&mut self, link: LinkId) {
        self.reply(link, Answer::Bytes(SmallVec::new()));
    }
}
