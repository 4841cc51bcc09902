//! A read or write: its checks, its place in the view, the pointers, and conversion.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use opal::buffer::Buffer;

use super::background::{LONG, Pending, Worker};
use super::direct::{Room, Transfer};
use super::{Conversion, File, View};
use crate::core::CoreGuard;
use crate::request::{RequestId, Status};
use crate::{ErrorClass, Result};

/// About how many bytes are converted at a time.
const CONVERTED: usize = 4 << 20;

/// Which way bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Where in the view an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// After this many etypes.
    At(u64),
    /// At the individual pointer.
    Own,
    /// At the shared pointer. In a collective access, the ranks follow each other from there.
    Shared,
}

/// What a call asks for.
pub struct Access {
    /// Whether it reads or writes.
    pub direction: Direction,
    /// Where it starts.
    pub start: Start,
    /// The program's bytes.
    pub memory: Buffer,
    /// `None` if they are stored as they are.
    pub conversion: Option<Box<dyn Conversion>>,
}

/// An access under way. It is one transfer, or several if it converts much.
pub(super) struct Course<'a> {
    file: &'a File,
    pub access: Access,
    view: Arc<View>,
    atomic: bool,
    /// Its first byte in the view, and how many it takes there.
    start: u64,
    pub len: u64,
    /// How many bytes have been moved, as the file and as memory count them.
    stored: u64,
    packed: usize,
    is_over: bool,
    /// Whether the end of the file stops the individual pointer, which otherwise passes all that
    /// was asked for.
    stops_at_end: bool,
    staging: Room,
}

impl<'a> Course<'a> {
    pub fn new(file: &'a File, mut access: Access) -> Result<Self> {
        file.check_allows(access.direction)?;
        if access.start != Start::Shared {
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
        let (len, staging) = (len as u64, Room::default());
        let (start, stored, packed, is_over) = (0, 0, 0, len == 0);
        let stops_at_end = false;
        Ok(Self {
            file,
            access,
            view,
            atomic,
            start,
            len,
            stored,
            packed,
            is_over,
            stops_at_end,
            staging,
        })
    }

    /// Starts it at a byte of the view.
    pub fn place(&mut self, start: u64) -> Result<()> {
        self.start = start;
        if self.len > 0 {
            let bounds = self.view.bounds(&(start..start.saturating_add(self.len)));
            bounds.map_err(|error| self.file.error(error.class(), error))?;
        }
        Ok(())
    }

    /// Starts it where the call says, and moves that pointer past it.
    pub fn claim(&mut self, core: &mut CoreGuard) -> Result<()> {
        match self.access.start {
            Start::At(offset) => self.place(self.view.bytes(offset)?),
            Start::Shared if self.len == 0 => Ok(()),
            Start::Shared => self.place(self.file.shared.advance(core, self.len)?),
            Start::Own => {
                let mut changing = self.file.changing();
                self.place(changing.pointer)?;
                changing.pointer += self.len;
                Ok(())
            }
        }
    }

    /// Whether another transfer would follow this one.
    pub fn goes_on_after(&self, transfer: &Transfer) -> bool {
        !self.is_over && self.stored + (transfer.memory.len() as u64) < self.len
    }

    /// The next transfer, which is empty once all is over. It may run the program's functions.
    pub fn next(&mut self) -> Result<Transfer> {
        let Access { direction, memory, conversion, .. } = &self.access;
        let memory = match conversion {
            _ if self.is_over => Buffer::EMPTY,
            None => memory.clone(),
            Some(conversion) => {
                let (size, stored_size) = (conversion.datatype().size(), conversion.stored_size());
                let left = (memory.len() - self.packed) / size;
                // An atomic access must be one transfer.
                let count =
                    if self.atomic { left } else { left.min(CONVERTED.div_ceil(stored_size)) };
                let mut stored = self.staging.of(count * stored_size);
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

    /// Notes that a transfer has moved this many bytes. It may run the program's functions.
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

    /// Takes the individual pointer back after a failure, or to the end of the file if it stops
    /// there, unless another thread has used it since.
    pub fn conclude(self, outcome: Result<()>) -> Result<Status> {
        let mut changing = self.file.changing();
        if self.access.start == Start::Own && changing.pointer == self.start + self.len {
            changing.pointer = match outcome {
                Ok(()) if self.stored == self.len || !self.stops_at_end => changing.pointer,
                Ok(()) => self.start + self.view.whole_etypes(self.stored),
                Err(_) => self.start,
            };
        }
        outcome.map(|()| Status { bytes: self.packed, ..Status::EMPTY })
    }

    pub fn run_alone(mut self, core: &mut CoreGuard) -> Result<Status> {
        let outcome = self.file.in_turn(core, self.atomic, || {
            while !self.is_over {
                let transfer = self.next()?;
                let moved = transfer.run()?;
                self.record(transfer, moved)?;
            }
            Ok(())
        });
        self.conclude(outcome)
    }
}

impl File {
    pub(super) fn claimed(&self, core: &mut CoreGuard, access: Access) -> Result<Course<'_>> {
        let mut course = Course::new(self, access)?;
        course.claim(core)?;
        Ok(course)
    }

    /// Reads or writes. Only a read that meets the end of the file moves less than was asked for.
    pub fn access(&self, core: &mut CoreGuard, access: Access) -> Result<Status> {
        let course = self.claimed(core, access)?;
        // MPICH makes this exception to the standard's rule, so that a program can follow a file
        // that grows.
        Course { stops_at_end: course.view.is_contiguous(), ..course }.run_alone(core)
    }

    /// Starts to read or write. A failure of the disk is the request's.
    pub fn start(&self, core: &mut CoreGuard, access: Access) -> Result<RequestId> {
        let course = self.claimed(core, access)?;
        Ok(self.launch(core, Ok(course), false))
    }

    /// As [`File::start`], on every rank. Each moves its own bytes, and none waits for another.
    /// A failure is that of every rank's request, except that a rank with a bad argument has none.
    pub fn start_all(&self, core: &mut CoreGuard, access: Result<Access>) -> Result<RequestId> {
        let course = access.and_then(|access| self.claimed(core, access));
        let refusal = course.as_ref().err().cloned();
        let request = self.launch(core, course, true);
        refusal.map_or(Ok(request), |error| core.free_request(request).and(Err(error)))
    }

    fn launch(&self, core: &mut CoreGuard, course: Result<Course>, collective: bool) -> RequestId {
        let agreement = collective.then(|| self.next_agreement());
        let own = match course {
            Ok(mut course) => match self.hand_over(&mut course) {
                None => course.run_alone(core),
                outcome => return core.start_task(self.comm, Pending { outcome, agreement }),
            },
            Err(error) => Err(error),
        };
        let Some(mut agreement) = agreement else { return core.closed_request(self.comm, own) };
        agreement.bring(own);
        core.start_task(self.comm, agreement)
    }

    /// Gives a long access to the file's thread, if there can be one and it can do all the work.
    fn hand_over(&self, course: &mut Course) -> Option<Receiver<Result<usize>>> {
        if course.access.conversion.is_some()
            || course.access.memory.len() < LONG
            || self.takes_turns(course.atomic)
        {
            return None;
        }
        let transfer = course.next().ok()?;
        let worker = &mut self.changing().worker;
        if worker.is_none() {
            *worker = Worker::start().ok();
        }
        Some(worker.as_ref()?.submit(transfer))
    }
}
