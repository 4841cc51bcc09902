//! A collective access through aggregators, each of which reads or writes one stripe at a time.
//!
//! For each stripe that its bytes may meet, a rank sends the aggregator a list of runs, and then
//! sends or receives the bytes in place. It does so a round ahead, and no round ends in a barrier,
//! so one aggregator assembles while another is in the kernel. The same messages are exchanged even
//! after the disk has failed.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use opal::buffer::Buffer;
use opal::datatype::Run;

use super::direct::{Batcher, Scratch, Transfer, gather, span_of};
use super::plan::Plan;
use super::{Direction, File, send_copy};
use crate::core::{CoreGuard, end_job};
use crate::request::{Mode, Peer, RequestId, Tag};
use crate::{Error, ErrorClass, Result, coll, pt2pt};

const RUNS: Tag = Tag::Is(0);
const BYTES: Tag = Tag::Is(1);

/// The tags from this one on are free for other uses.
pub(super) const TAGS: u32 = 2;

/// A run's offset in its stripe, length, count and stride.
type WireRun = [u32; 4];

fn encode(run: &Run) -> WireRun {
    let stride = if run.count > 1 { run.stride as usize } else { run.len };
    [run.offset as usize, run.len, run.count, stride].map(|number| number as u32)
}

/// Decodes runs. Returns `None` unless they ascend within a stripe of `stripe` bytes.
fn decode(wire: &[WireRun], stripe: usize) -> Option<Vec<Run>> {
    let mut end = 0;
    let run = |numbers: &WireRun| {
        let [offset, len, count, stride] = numbers.map(|number| number as usize);
        let run = Run { offset: offset as isize, len, count, stride: stride as isize };
        let is_sound = len > 0 && count > 0 && stride >= len && run.is_within(stripe);
        (is_sound && run.offset >= std::mem::replace(&mut end, run.end())).then_some(run)
    };
    wire.iter().map(run).collect()
}

struct Exchange<'a, 'e> {
    file: &'a File,
    core: &'a mut CoreGuard<'e>,
    plan: &'a Plan,
    transfer: &'a Transfer,
    scratch: &'a mut Scratch,
    /// How many of our bytes have been read.
    read: usize,
    failure: Option<Error>,
}

/// The memory in which an aggregator's pending messages lie side by side.
struct Staging {
    memory: Buffer,
    used: usize,
    /// Each request, with the runs and bytes to store once it is complete.
    pending: Vec<(RequestId, Vec<Run>, Buffer)>,
}

impl File {
    /// The collective form of [`Transfer::run`]. A failure is reported only on this rank.
    pub(super) fn exchange(
        &self,
        core: &mut CoreGuard,
        plan: &Plan,
        transfer: &Transfer,
    ) -> Result<usize> {
        let outcome = self.disk.with_scratch(|scratch| {
            Exchange { file: self, core, plan, transfer, scratch, read: 0, failure: None }.run()
        });
        match outcome {
            // Other ranks' messages for the scratch memory may still come, and the file is half written.
            Err(error) if error.class() == ErrorClass::ProcAborted => end_job(&core.client, &error),
            outcome => outcome,
        }
    }
}

impl Exchange<'_, '_> {
    fn run(mut self) -> Result<usize> {
        let (plan, writes) = (self.plan, self.transfer.direction == Direction::Write);
        let index = plan.aggregators.iter().position(|&rank| rank == self.file.rank);
        let mut next = plan.round_from(0);
        let mut ahead = self.post(next)?;
        while let Some(round) = next {
            next = plan.round_from(round + 1);
            let posted = std::mem::replace(&mut ahead, self.post(next)?);
            match index.map(|index| plan.stripe(round, index)).filter(|stripe| !stripe.is_empty()) {
                Some(stripe) if writes => self.write_stripe(stripe)?,
                Some(stripe) => self.read_stripe(stripe)?,
                None => {}
            }
            for request in posted {
                self.read += self.core.wait(request)?.bytes;
            }
        }
        self.failure.map_or(Ok(if writes { self.transfer.memory.len() } else { self.read }), Err)
    }

    /// Our runs in a stripe, counted from its start, and their bytes.
    fn own_part(&self, stripe: &Range<u64>) -> (Vec<Run>, Buffer) {
        let (Transfer { view, start, memory, .. }, all) = (self.transfer, self.transfer.shown());
        let first = view.first_from(all.clone(), stripe.start);
        let end =
            view.first_from(first..all.end.min(first + stripe.end - stripe.start), stripe.end);
        let mut runs = Vec::new();
        let _ = view.runs::<()>(first..end, |run| {
            runs.push(Run { offset: run.offset - stripe.start as isize, ..run });
            Continue(())
        });
        (runs, memory.window((first - start) as usize, (end - first) as usize))
    }

    /// Starts our messages of a round with the other aggregators.
    fn post(&mut self, round: Option<u64>) -> Result<Vec<RequestId>> {
        let (File { comm, rank: me, .. }, mut requests) = (self.file, Vec::new());
        let Some(round) = round else { return Ok(requests) };
        for (index, &rank) in self.plan.aggregators.iter().enumerate() {
            let (stripe, peer) = (self.plan.stripe(round, index), Peer::Rank(rank));
            if rank == *me || !self.plan.meets(*me, &stripe) {
                continue;
            }
            let (runs, bytes) = self.own_part(&stripe);
            let wire: Vec<WireRun> = runs.iter().map(encode).collect();
            send_copy(self.core, *comm, peer, RUNS, bytemuck::cast_slice(&wire))?;
            requests.push(match self.transfer.direction {
                _ if bytes.is_empty() => continue,
                Direction::Read => pt2pt::irecv(self.core, *comm, peer, BYTES, bytes)?,
                Direction::Write => {
                    pt2pt::isend(self.core, *comm, peer, BYTES, bytes, Mode::Standard)?
                }
            });
        }
        Ok(requests)
    }

    /// Receives each other rank's runs in our stripe, and has `start` begin the message that
    /// carries their bytes, in the buffer that it is given. Received bytes are stored in `image`.
    fn serve(
        &mut self,
        stripe: &Range<u64>,
        image: &Buffer,
        mut start: impl FnMut(&mut CoreGuard, Peer, &[Run], Buffer) -> Result<RequestId>,
    ) -> Result<()> {
        let (File { comm, rank: me, size, .. }, plan) = (self.file, self.plan);
        let len = (stripe.end - stripe.start) as usize;
        let mut staging =
            Staging { memory: self.scratch.packed.prefix(len), used: 0, pending: Vec::new() };
        for rank in (me + 1..*size).chain(0..*me).filter(|&rank| plan.meets(rank, stripe)) {
            let peer = Peer::Rank(rank);
            let length = pt2pt::probe(self.core, *comm, peer, RUNS)?.bytes;
            let mut wire = vec![WireRun::default(); (length / size_of::<WireRun>()).min(len)];
            // SAFETY: the call blocks.
            pt2pt::recv(self.core, *comm, peer, RUNS, unsafe { coll::buffer(&mut wire) })?;
            let Some(runs) = decode(&wire, len) else {
                let why = format_args!("rank {rank} is in another collective call");
                self.core.client.abort(1, &self.file.error(ErrorClass::Io, why).to_string());
            };
            let bytes: usize = runs.iter().map(Run::bytes).sum();
            if staging.used + bytes > len {
                self.drain(&mut staging, image)?;
            }
            if bytes > 0 {
                let buffer = staging.memory.window(staging.used, bytes);
                staging.used += bytes;
                staging.pending.push((
                    start(self.core, peer, &runs, buffer.clone())?,
                    runs,
                    buffer,
                ));
            }
        }
        self.drain(&mut staging, image)
    }

    fn drain(&mut self, staging: &mut Staging, image: &Buffer) -> Result<()> {
        staging.used = 0;
        for (request, runs, bytes) in staging.pending.drain(..) {
            self.core.wait(request)?;
            if self.transfer.direction == Direction::Write {
                self.store(&runs, &bytes, image);
            }
        }
        Ok(())
    }

    fn store(&mut self, runs: &[Run], packed: &Buffer, image: &Buffer) {
        let mut done = 0;
        for run in runs {
            image.scatter(run, &packed.window(done, run.bytes()));
            self.scratch.coverage.mark(run);
            done += run.bytes();
        }
    }

    fn write_stripe(&mut self, stripe: Range<u64>) -> Result<()> {
        let (comm, disk) = (self.file.comm, &self.file.disk);
        let image = self.scratch.image.prefix((stripe.end - stripe.start) as usize);
        self.scratch.coverage.reset(image.len());
        self.serve(&stripe, &image, |core, peer, _, buffer| {
            pt2pt::irecv(core, comm, peer, BYTES, buffer)
        })?;
        let (runs, own) = self.own_part(&stripe);
        let own = self.scratch.packed.packing(own);
        self.store(&runs, &own, &image);
        if self.failure.is_some() {
            return Ok(());
        }
        let (origin, coverage) = (stripe.start as isize, &self.scratch.coverage);
        let source = |run: &Run| image.window((run.offset - origin) as usize, run.len);
        let buffer = &mut self.scratch.sieved;
        let mut batcher = Batcher::new(disk, |runs: &[Run]| {
            let lock = disk.lock_for_write(span_of(runs));
            let written =
                lock.and_then(|lock| disk.write_batch(runs, lock.as_ref(), buffer, source));
            written.map_or_else(Break, Continue)
        });
        let ending = self.core.unlocked(|| {
            for stretch in coverage.stretches() {
                batcher.push(Run::block(origin + stretch.start as isize, stretch.len()))?;
            }
            batcher.finish()
        });
        self.failure = ending.break_value();
        Ok(())
    }

    /// A message that is shorter than its runs tells the receiver that the file ends there.
    fn read_stripe(&mut self, stripe: Range<u64>) -> Result<()> {
        let (comm, disk) = (self.file.comm, &self.file.disk);
        let image = self.scratch.image.prefix((stripe.end - stripe.start) as usize);
        let read = self.core.unlocked(|| disk.read(stripe.start, image.clone()));
        let image = image.window(0, *read.as_ref().unwrap_or(&0));
        self.failure = self.failure.take().or(read.err());
        self.serve(&stripe, &image, |core, peer, runs, buffer| {
            let bytes = buffer.window(0, gather(runs, 0, &image, &buffer));
            pt2pt::isend(core, comm, peer, BYTES, bytes, Mode::Standard)
        })?;
        let (runs, own) = self.own_part(&stripe);
        self.read +=
            self.scratch.packed.unpacking(own, |own| Ok(gather(&runs, 0, &image, &own)))?;
        Ok(())
    }
}
