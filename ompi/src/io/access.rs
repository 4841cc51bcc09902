//! One read or write: its checks, its position in the view, the file pointers, and conversion.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use opal::buffer::Buffer;

use super::background::{LONG, Pending, Worker};
use super::direct::{ScratchBuffer, Transfer};
use super::{Conversion, File, View};
use crate::core::CoreGuard;
use crate::request::{RequestId, Status};
use crate::{ErrorClass, Result};

/// About how many bytes are converted at a time.
const CONVERSION_CHUNK: usize = 4 << 20;

/// Whether an access reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The bytes come from the file.
    Read,
    /// The bytes go to the file.
    Write,
}

/// Where a read or write starts. A `u64` converts to [`Position::At`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// It starts after this many elements of the view, and no pointer moves.
    At(u64),
    /// It starts at this rank's own pointer, which advances.
    Own,
    /// It starts at the pointer that all ranks share, which advances.
    Shared,
}

/// A read or write, as the program's call describes it.
pub struct Access {
    /// Whether it reads or writes.
    pub direction: Direction,
    /// Where it starts.
    pub start: Position,
    /// The program's bytes.
    pub memory: Buffer,
    /// How the bytes are converted, or `None` if the file stores them as they are.
    pub conversion: Option<Box<dyn Conversion>>,
}

/// An access in progress. It takes one transfer, or several if it has much data to convert.
pub(super) struct ActiveAccess<'a> {
    file: &'a File,
    pub access: Access,
    view: Arc<View>,
    atomic: bool,
    /// The access's first byte in the view. `len` is the number of bytes that it covers there.
    start: u64,
    pub len: u64,
    /// How many bytes have been moved, as the file and as memory count them.
    stored: u64,
    packed: usize,
    is_over: bool,
    staging: ScratchBuffer,
}

impl<'a> ActiveAccess<'a> {
    pub fn new(file: &'a File, mut access: Access) -> Result<Self> {
        file.check_allows(access.direction)?;
        if access.start != Position::Shared {
            file.check_not_sequential()?;
        }
        let (view, atomic) = (file.view(), file.is_atomic());
        if view.is_empty() && !access.memory.is_empty() {
            if access.direction == Direction::Write {
                return Err(
                    file.error(ErrorClass::Type, "the view's filetype has no room for data")
                );
            }
            access.memory = Buffer::EMPTY;
        }
        access.conversion.take_if(|_| access.memory.is_empty());
        let len = access.conversion.as_ref().map_or(access.memory.len(), |it| {
            (access.memory.len() / it.datatype().size()).saturating_mul(it.stored_size())
        });
        let (len, staging) = (len as u64, ScratchBuffer::default());
        let (start, stored, packed, is_over) = (0, 0, 0, len == 0);
        Ok(Self { file, access, view, atomic, start, len, stored, packed, is_over, staging })
    }

    /// Makes the access start at byte `start` of the view, and checks its bounds.
    pub fn place(&mut self, start: u64) -> Result<()> {
        self.start = start;
        if self.len > 0 {
            let bounds = self.view.bounds(&(start..start.saturating_add(self.len)));
            bounds.map_err(|error| self.file.error(error.class(), error))?;
        }
        Ok(())
    }

    /// Makes the access start where the call says, and moves that file pointer past it.
    pub fn claim(&mut self, core: &mut CoreGuard) -> Result<()> {
        match self.access.start {
            Position::At(offset) => self.place(self.view.bytes(offset)?),
            Position::Shared if self.len == 0 => Ok(()),
            Position::Shared => self.place(self.file.shared.advance(core, self.len)?),
            Position::Own => {
                let mut state = self.file.state();
                self.place(state.pointer)?;
                state.pointer += self.len;
                Ok(())
            }
        }
    }

    /// Whether another transfer would follow this one.
    pub fn goes_on_after(&self, transfer: &Transfer) -> bool {
        !self.is_over && self.stored + (transfer.memory.len() as u64) < self.len
    }

    /// The next transfer, which is empty once the access is over. This may run the program's
    /// conversion functions.
    pub fn next(&mut self) -> Result<Transfer> {
        let Access { direction, memory, conversion, .. } = &self.access;
        let memory = match conversion {
            _ if self.is_over => Buffer::EMPTY,
            None => memory.clone(),
            Some(conversion) => {
                let (size, stored_size) = (conversion.datatype().size(), conversion.stored_size());
                let left = (memory.len() - self.packed) / size;
                // An atomic access must be one transfer.
                let count = if self.atomic {
                    left
                } else {
                    left.min(CONVERSION_CHUNK.div_ceil(stored_size))
                };
                let mut stored = self.staging.prefix(count * stored_size);
                if let (Direction::Write, Some(bytes)) = (direction, stored.as_bytes_mut()) {
                    conversion.encode(memory, self.packed..self.packed + count * size, bytes)?;
                }
                stored
            }
        };
        let (disk, view) = (Arc::clone(&self.file.disk), Arc::clone(&self.view));
        let (direction, start) = (*direction, self.start + self.stored);
        Ok(Transfer { disk, view, direction, atomic: self.atomic, start, memory })
    }

    /// Records that `transfer` has moved `moved` bytes. This may run conversion functions too.
    pub fn record(&mut self, mut transfer: Transfer, moved: usize) -> Result<()> {
        self.is_over = !self.goes_on_after(&transfer) || moved < transfer.memory.len();
        let Access { direction, memory, conversion, .. } = &self.access;
        let mut packed = moved;
        if let (Some(conversion), Some(bytes)) = (conversion, transfer.memory.as_bytes_mut()) {
            let (datatype, stored_size) = (conversion.datatype(), conversion.stored_size());
            packed = moved / stored_size * datatype.size()
                + datatype.packed_in(moved % stored_size, &|it| conversion.width(it));
            if *direction == Direction::Read && packed > 0 {
                conversion.decode(bytes, memory, self.packed..self.packed + packed)?;
            }
        }
        self.stored += moved as u64;
        self.packed += packed;
        Ok(())
    }

    /// Ends the access. The individual pointer goes back to the start after a failure, and to the
    /// end of the file if `stops_at_end` is set, unless another thread has moved it since.
    pub fn finish(self, outcome: Result<()>, stops_at_end: bool) -> Result<Status> {
        let mut state = self.file.state();
        if self.access.start == Position::Own && state.pointer == self.start + self.len {
            state.pointer = match outcome {
                Ok(()) if self.stored == self.len || !stops_at_end => state.pointer,
                Ok(()) => self.start + self.view.whole_etypes(self.stored),
                Err(_) => self.start,
            };
        }
        outcome.map(|()| Status { bytes: self.packed, ..Status::EMPTY })
    }

    /// Carries the access out without the other ranks.
    pub fn run_alone(mut self, core: &mut CoreGuard, stops_at_end: bool) -> Result<Status> {
        let outcome = self.file.run_io(core, self.atomic, || {
            while !self.is_over {
                let transfer = self.next()?;
                let moved = transfer.run()?;
                self.record(transfer, moved)?;
            }
            Ok(())
        });
        self.finish(outcome, stops_at_end)
    }
}

impl File {
    pub(super) fn begin_access(
        &self,
        core: &mut CoreGuard,
        access: Access,
    ) -> Result<ActiveAccess<'_>> {
        let mut active = ActiveAccess::new(self, access)?;
        active.claim(core)?;
        Ok(active)
    }

    /// Reads or writes. Only a read that meets the end of the file moves less than was asked for.
    pub fn access(&self, core: &mut CoreGuard, access: Access) -> Result<Status> {
        let active = self.begin_access(core, access)?;
        // By the standard, the pointer passes all that was asked for. MPICH stops it at the end of
        // the file if the view is contiguous, so that a program can follow a file that grows.
        let stops_at_end = active.view.is_contiguous();
        active.run_alone(core, stops_at_end)
    }

    /// Starts to read or write. If the disk fails, the request reports the error.
    pub fn start(&self, core: &mut CoreGuard, access: Access) -> Result<RequestId> {
        let active = self.begin_access(core, access)?;
        Ok(self.launch(core, Ok(active), false))
    }

    /// The collective form of [`File::start`]. Each rank moves its own bytes without waiting. A
    /// failure on one rank fails every rank's request; a rank with a bad argument gets no request.
    pub fn start_all(&self, core: &mut CoreGuard, access: Result<Access>) -> Result<RequestId> {
        let active = access.and_then(|access| self.begin_access(core, access));
        let refusal = active.as_ref().err().cloned();
        let request = self.launch(core, active, true);
        refusal.map_or(Ok(request), |error| core.free_request(request).and(Err(error)))
    }

    fn launch(
        &self,
        core: &mut CoreGuard,
        active: Result<ActiveAccess>,
        collective: bool,
    ) -> RequestId {
        let agreement = collective.then(|| self.next_agreement());
        let own = match active {
            Ok(mut active) => match self.submit_to_worker(&mut active) {
                None => active.run_alone(core, false),
                outcome => return core.start_task(self.comm, Pending { outcome, agreement }),
            },
            Err(error) => Err(error),
        };
        let Some(mut agreement) = agreement else { return core.closed_request(self.comm, own) };
        agreement.own = own;
        core.start_task(self.comm, agreement)
    }

    /// Gives a long access to the file's thread, unless it needs conversion or the ticket lock.
    fn submit_to_worker(&self, active: &mut ActiveAccess) -> Option<Receiver<Result<usize>>> {
        if active.access.conversion.is_some()
            || active.access.memory.len() < LONG
            || self.needs_ticket_lock(active.atomic)
        {
            return None;
        }
        let transfer = active.next().ok()?;
        let worker = &mut self.state().worker;
        if worker.is_none() {
            *worker = Worker::start().ok();
        }
        Some(worker.as_ref()?.submit(transfer))
    }
}
