//! Keeps unexpected messages in temporary files, once the budget has grown for a stall that could
//! not be proved. The program may only be late, and then it must not pay with memory.
//!
//! Consecutive messages of one sender that have the same envelope form a run, which takes a single
//! place in the queue. So matching works as before, and a flood of tiny messages needs no record for
//! each. They all still count against the budget, whose cap therefore bounds the files too.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use opal::btl::MESSAGE_OVERHEAD;
use opal::scratch;

use super::Native;
use super::recv::{Body, Bytes, Message};
use crate::request::Envelope;

/// With this many files open, further messages stay in memory. That many suffice for the default
/// cap.
const MOST_FILES: usize = 64;

/// In a file, each payload stands behind its length, which has this many bytes.
const PREFIX: usize = size_of::<usize>();

pub(super) struct Spill {
    /// The messages in memory are written out each time this many bytes have arrived.
    period: usize,
    arrived: usize,
    /// A file is written once, and closed when its last message has been received.
    files: Vec<Weak<File>>,
}

/// Messages that follow each other in a file.
pub(super) struct Run {
    file: Arc<File>,
    /// The offset and the length of the first message's payload.
    offset: u64,
    pub len: usize,
    pub count: usize,
}

impl Run {
    /// Reads the first message back, and removes it from the run.
    fn pop(&mut self) -> io::Result<Bytes> {
        self.count -= 1;
        let len = self.len;
        let mut bytes = Bytes::from_elem(0, len + if self.count == 0 { 0 } else { PREFIX });
        self.file.read_exact_at(&mut bytes, self.offset)?;
        self.offset += bytes.len() as u64;
        self.len = bytes[len..].try_into().map_or(0, usize::from_ne_bytes);
        bytes.truncate(len);
        Ok(bytes)
    }
}

impl Native {
    /// From now on, keeps less in memory than the present budget, however that grows.
    pub(super) fn start_spilling(&mut self) {
        if self.spill.is_none() {
            let period = self.flow.budget.limits().budget / 2;
            self.spill = Some(Box::new(Spill { period, arrived: period, files: Vec::new() }));
            self.spill_if_due(0);
        }
    }

    /// Notes that all of an unexpected payload has arrived.
    #[inline(always)]
    pub(super) fn on_payload_kept(&mut self, len: usize) {
        if self.spill.is_some() {
            self.spill_if_due(len);
        }
    }

    #[cold]
    fn spill_if_due(&mut self, len: usize) {
        let Some(mut spill) = self.spill.take() else { return };
        spill.arrived += len + MESSAGE_OVERHEAD;
        if spill.arrived > spill.period {
            spill.arrived = 0;
            spill.files.retain(|file| file.strong_count() != 0);
            if spill.files.len() < MOST_FILES
                && let Err(error) = self.spill_into(&mut spill)
            {
                tracing::debug!(%error, "unexpected messages stay in memory");
            }
        }
        self.spill = Some(spill);
    }

    /// The payload of a message that is whole and needs no answer.
    fn spillable(&self, id: u32) -> Option<&[u8]> {
        match &self.messages[id as usize].body {
            Body::Whole(bytes, None) => Some(bytes),
            _ => None,
        }
    }

    /// Moves the queue's messages into a new file. After an error they are all still in memory.
    fn spill_into(&mut self, spill: &mut Spill) -> io::Result<()> {
        let mut ids = Vec::from_iter(self.unexpected.ids());
        let lens = ids.iter().filter_map(|&id| self.spillable(id)).map(<[u8]>::len);
        let cost: usize = lens.map(|len| len + MESSAGE_OVERHEAD).sum();
        if cost <= spill.period / 2 {
            return Ok(());
        }
        let envelope = |id: u32| self.messages[id as usize].envelope;
        // The sort is stable, so each sender's messages stay in order.
        ids.sort_by_key(|&id| (envelope(id).context.to_bits(), envelope(id).source));

        let file = Arc::new(scratch::create(cost as u64)?);
        let mut writer = BufWriter::with_capacity(256 << 10, &*file);
        for payload in ids.iter().filter_map(|&id| self.spillable(id)) {
            writer.write_all(&payload.len().to_ne_bytes())?;
            writer.write_all(payload)?;
        }
        writer.flush()?;
        spill.files.push(Arc::downgrade(&file));
        self.replace_by_runs(&ids, &file);
        Ok(())
    }

    /// Frees the payloads that have been written to `file` in the order of `ids`.
    fn replace_by_runs(&mut self, ids: &[u32], file: &Arc<File>) {
        let (mut offset, mut first) = (0, None::<u32>);
        for &id in ids {
            let Some(len) = self.spillable(id).map(<[u8]>::len) else {
                first = None;
                continue;
            };
            let this = (self.messages[id as usize].link, self.messages[id as usize].envelope);
            offset += PREFIX as u64;
            match first.map(|first| &mut self.messages[first as usize]) {
                Some(Message { link, envelope, body: Body::Spilled(run), .. })
                    if (*link, *envelope) == this =>
                {
                    run.count += 1;
                    self.unexpected.remove(id);
                    self.messages.remove(id as usize);
                }
                _ => {
                    let run = Run { file: Arc::clone(file), offset, len, count: 1 };
                    self.messages[id as usize].body = Body::Spilled(run);
                    first = Some(id);
                }
            }
            offset += len as u64;
        }
    }

    /// Takes the oldest message for `pattern` out of the queue, and back into memory.
    #[cold]
    pub(super) fn take_unspilled(&mut self, pattern: &Envelope) -> Option<u32> {
        let id = self.unexpected.find(pattern)?;
        let message = &mut self.messages[id as usize];
        if let Body::Spilled(run) = &mut message.body {
            let bytes = run.pop().expect("a message could not be read back from TMPDIR");
            let body = Body::Whole(bytes, None);
            if run.count != 0 {
                let first = Message::new(message.link, message.envelope, body);
                return Some(self.messages.insert(first) as u32);
            }
            message.body = body;
        }
        self.unexpected.take(pattern)
    }
}
