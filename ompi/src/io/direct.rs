//! Independent access. Small pieces that lie close together make a batch, which is read with the
//! gaps between them. On a local file system a batch is written through a mapping. If the program
//! asks for data sieving, the batch's span is locked, read, changed and written back.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::Arc;

use opal::buffer::Buffer;
use opal::datatype::Run;

use super::coverage::Coverage;
use super::disk::Disk;
use super::lock::Lock;
use super::mapping::{Mapping, scatter};
use super::{Direction, View, locked};
use crate::Result;
use crate::scratch::Aligned;

/// The widest gap that costs less to pass over than another system call does.
pub(super) const GAP: usize = 4096;

/// The widest gap between the pieces of a batch, the longest piece, and the longest span.
#[derive(Clone, Copy)]
struct Limits {
    gap: usize,
    piece: usize,
    span: usize,
}

/// On a local file system, a batch's span should fit in the processor's cache.
const LOCAL: Limits = Limits { gap: GAP, piece: 16 << 10, span: 512 << 10 };

/// Over a network every system call waits for the server, so larger batches pay off.
const NETWORK: Limits = Limits { gap: 64 << 10, piece: 256 << 10, span: 4 << 20 };

const MOST_RUNS: usize = 8192;

/// A mapping costs about as much as this many writes, and one more for each page.
const MAPPING_COST: usize = 16;

/// Memory that is kept between accesses, since fresh pages cost more than copying does.
#[derive(Default)]
pub(super) struct Scratch {
    /// Bytes as they lie in the file.
    pub image: ScratchBuffer,
    pub packed: ScratchBuffer,
    /// The span of a batch that is being sieved.
    pub sieved: ScratchBuffer,
    pub coverage: Coverage,
}

#[derive(Default)]
pub(super) struct ScratchBuffer(Aligned);

impl ScratchBuffer {
    /// The first `len` bytes. Asking for more than before invalidates the buffers returned earlier.
    pub fn prefix(&mut self, len: usize) -> Buffer {
        self.0.grow_to(len.next_power_of_two());
        self.0.window(0, len)
    }

    /// The bytes of `memory`, copied here unless they are contiguous.
    pub fn packing(&mut self, memory: Buffer) -> Buffer {
        if memory.contiguous().is_some() {
            return memory;
        }
        let packed = self.prefix(memory.len());
        packed.copy_from(&memory);
        packed
    }

    /// Has `fill` store the first bytes of `memory` and return their number. Unless `memory` is
    /// contiguous, the bytes pass through this buffer.
    pub fn unpacking(
        &mut self,
        memory: Buffer,
        fill: impl FnOnce(Buffer) -> Result<usize>,
    ) -> Result<usize> {
        if memory.contiguous().is_some() {
            return fill(memory);
        }
        let packed = self.prefix(memory.len());
        let filled = fill(packed.clone())?;
        memory.copy_from(&packed.window(0, filled));
        Ok(filled)
    }
}

impl Disk {
    pub fn with_scratch<T>(&self, work: impl FnOnce(&mut Scratch) -> T) -> T {
        let mut scratch = std::mem::take(&mut *locked(&self.scratch));
        let outcome = work(&mut scratch);
        *locked(&self.scratch) = scratch;
        outcome
    }

    fn limits(&self) -> Limits {
        if self.is_network() { NETWORK } else { LOCAL }
    }

    /// Writes a batch, whose span the `lock` covers if there is one. `source` gives each run's
    /// bytes in turn, contiguous.
    pub fn write_batch(
        &self,
        runs: &[Run],
        lock: Option<&Lock>,
        room: &mut ScratchBuffer,
        source: impl FnMut(&Run) -> Buffer,
    ) -> Result<()> {
        let pieces: usize = runs.iter().map(|run| run.count).sum();
        let span = span_of(runs);
        let pages = (span.end - span.start) as usize / GAP;
        let sources: smallvec::SmallVec<[Buffer; 2]> = runs.iter().map(source).collect();
        if pieces > 2 && lock.is_some() && self.may_sieve {
            let origin = span.start;
            return self.rewrite(span, room, |image| scatter(runs, &sources, origin, image));
        }
        if pieces > MAPPING_COST + pages && self.system.allows_mapped_writes {
            // The last byte makes the file long enough.
            let last = &sources[runs.len() - 1];
            self.write(span.end - 1, &last.window(last.len() - 1, 1))?;
            // If the mapping fails, the writes below succeed or report the reason.
            if Mapping::new(&self.file, span).is_some_and(|mapping| mapping.write(runs, &sources)) {
                self.mark_dirty();
                return Ok(());
            }
        }
        runs.iter().zip(&sources).try_for_each(|(run, bytes)| {
            (0..run.count).try_for_each(|index| {
                self.write(run.at(index) as u64, &bytes.window(index * run.len, run.len))
            })
        })
    }
}

pub(super) fn span_of(runs: &[Run]) -> Range<u64> {
    runs[0].offset as u64..runs[runs.len() - 1].end() as u64
}

/// Copies ascending runs of `image` to `packed`, as far as the image goes, and returns the number
/// of bytes copied. The image holds the file from offset `origin` on.
pub(super) fn gather(runs: &[Run], origin: isize, image: &Buffer, packed: &Buffer) -> usize {
    let mut done = 0;
    let mut copy = |run: Run| {
        image.gather(&run, &packed.window(done, run.bytes()));
        done += run.bytes();
    };
    for run in runs.iter().map(|run| Run { offset: run.offset - origin, ..*run }) {
        if run.is_within(image.len()) {
            copy(run);
            continue;
        }
        let blocks = (0..run.count).map(|index| run.at(index) as usize);
        for at in blocks.take_while(|&at| at < image.len()) {
            copy(Run::block(at as isize, run.len.min(image.len() - at)));
        }
        break;
    }
    done
}

/// Cuts a stream of runs into batches: one block of any length, or small ones that ascend.
pub(super) struct Batcher<F> {
    limits: Limits,
    runs: Vec<Run>,
    carry_out: F,
}

impl<B, F: FnMut(&[Run]) -> ControlFlow<B>> Batcher<F> {
    pub fn new(disk: &Disk, carry_out: F) -> Self {
        Self { limits: disk.limits(), runs: Vec::new(), carry_out }
    }

    pub fn push(&mut self, mut run: Run) -> ControlFlow<B> {
        let limits = self.limits;
        let is_close = |gap: isize| (0..=limits.gap as isize).contains(&gap);
        if run.len > limits.piece {
            self.finish()?;
            return (0..run.count)
                .try_for_each(|index| (self.carry_out)(&[Run::block(run.at(index), run.len)]));
        }
        while run.count > 0 {
            let span_from = |first: &Run| (run.offset - first.offset) as usize + run.len;
            if let (Some(first), Some(last)) = (self.runs.first(), self.runs.last())
                && (!is_close(run.offset - last.end())
                    || span_from(first) > limits.span
                    || self.runs.len() == MOST_RUNS)
            {
                self.finish()?;
            }
            let room = limits.span - span_from(self.runs.first().unwrap_or(&run));
            let count = match run.count > 1 && is_close(run.stride - run.len as isize) {
                true => run.count.min(1 + room / run.stride as usize),
                false => 1,
            };
            self.runs.push(Run { count, ..run });
            run = Run { offset: run.at(count), count: run.count - count, ..run };
        }
        Continue(())
    }

    pub fn finish(&mut self) -> ControlFlow<B> {
        if !self.runs.is_empty() {
            (self.carry_out)(&self.runs)?;
            self.runs.clear();
        }
        Continue(())
    }
}

/// Bytes to move between memory and a file. Their bounds in the view have been checked.
pub(super) struct Transfer {
    pub disk: Arc<Disk>,
    pub view: Arc<View>,
    pub direction: Direction,
    pub atomic: bool,
    /// The number of the first byte in the view.
    pub start: u64,
    pub memory: Buffer,
}

impl Transfer {
    pub fn shown(&self) -> Range<u64> {
        self.start..self.start + self.memory.len() as u64
    }

    /// Moves the bytes and returns their number, which is short only if a read meets the file's
    /// end.
    pub fn run(&self) -> Result<usize> {
        if self.memory.is_empty() {
            return Ok(0);
        }
        let lock = || self.disk.lock(self.view.bounds(&self.shown())?, self.direction);
        let lock = self.atomic.then(lock).transpose()?.flatten();
        let mut done = 0;
        let ending = self.disk.with_scratch(|scratch| {
            let mut batcher = Batcher::new(&self.disk, |runs: &[Run]| {
                let memory = self.memory.window(done, runs.iter().map(Run::bytes).sum());
                let moved = self.batch(runs, memory.clone(), lock.as_ref(), scratch);
                done += moved.as_ref().unwrap_or(&0);
                if moved == Ok(memory.len()) { Continue(()) } else { Break(moved) }
            });
            self.view.runs(self.shown(), |run| batcher.push(run))?;
            batcher.finish()
        });
        ending.break_value().transpose().map(|_| done)
    }

    fn block(&self, at: u64, memory: &Buffer, scratch: &mut Scratch) -> Result<usize> {
        let step =
            if memory.contiguous().is_some() { memory.len() } else { self.disk.limits().span };
        for done in (0..memory.len()).step_by(step) {
            let (at, len) = (at + done as u64, step.min(memory.len() - done));
            let part = memory.window(done, len);
            if self.direction == Direction::Write {
                self.disk.write(at, &scratch.packed.packing(part))?;
                continue;
            }
            let read = scratch.packed.unpacking(part, |into| self.disk.read(at, into))?;
            if read < len {
                return Ok(done + read);
            }
        }
        Ok(memory.len())
    }

    /// Moves a batch. In atomic mode, `held` is the lock of the whole transfer.
    fn batch(
        &self,
        runs: &[Run],
        memory: Buffer,
        held: Option<&Lock>,
        scratch: &mut Scratch,
    ) -> Result<usize> {
        let (span, writes) = (span_of(runs), self.direction == Direction::Write);
        let own = match held {
            None if writes => self.disk.lock_for_write(span.clone())?,
            _ => None,
        };
        if let [Run { count: 1, .. }] = runs {
            return self.block(span.start, &memory, scratch);
        }
        if writes {
            let (packed, mut done) = (scratch.packed.packing(memory), 0);
            self.disk.write_batch(runs, held.or(own.as_ref()), &mut scratch.sieved, |run| {
                done += run.bytes();
                packed.window(done - run.bytes(), run.bytes())
            })?;
            return Ok(done);
        }
        let image = scratch.image.prefix((span.end - span.start) as usize);
        let image = image.window(0, self.disk.read(span.start, image.clone())?);
        scratch.packed.unpacking(memory, |into| Ok(gather(runs, runs[0].offset, &image, &into)))
    }
}
