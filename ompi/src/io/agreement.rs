//! The end of a collective call: every rank learns the failure of the lowest rank that had one.
//!
//! In step `k`, a rank sends what it knows to the rank `2^k` above it. A message holds a byte of
//! flags, which are ORed over the ranks, and then the report of a failure if there is one. No rank
//! finishes before all have begun, so an agreement is also a barrier.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{File, send_copy, two_phase};
use crate::core::{CoreGuard, Task};
use crate::request::{CommId, Peer, RequestId, Status, TAG_UB, Tag};
use crate::scratch::Aligned;
use crate::{Error, ErrorClass, Result, pt2pt};

/// The longest message. The text of a longer one is cut.
const LONGEST: usize = 1000;

/// The classes, in the order of their numbers on the wire. Any other travels as the first.
const CLASSES: [ErrorClass; 21] = {
    use ErrorClass::*;
    [
        Io,
        Access,
        Amode,
        Arg,
        BadFile,
        Buffer,
        Conversion,
        Count,
        FileExists,
        FileInUse,
        Info,
        NoMem,
        NoSpace,
        NoSuchFile,
        NotSame,
        Quota,
        ReadOnly,
        Type,
        UnsupportedDatarep,
        UnsupportedOperation,
        Other,
    ]
};

pub(super) struct Agreement {
    comm: CommId,
    tag: Tag,
    /// This rank's outcome, which must be set before the first step.
    pub own: Result<Status>,
    flags: u8,
    /// The failure to report: its rank in big-endian, its class and its text. Empty if none.
    report: Vec<u8>,
    distance: u32,
    inbox: Aligned,
    receive: Option<RequestId>,
    _counter: Arc<AtomicU32>,
}

impl Agreement {
    /// Makes the file's next agreement, whose tag comes from `counter`.
    fn new(comm: CommId, counter: &Arc<AtomicU32>) -> Self {
        let (number, _counter) = (counter.fetch_add(1, Relaxed), Arc::clone(counter));
        let tag = Tag::Is(two_phase::TAGS + number % (TAG_UB - two_phase::TAGS));
        let (own, inbox) = (Ok(Status::EMPTY), Aligned::default());
        let (flags, report) = (0, Vec::new());
        Self { comm, tag, own, flags, report, distance: 1, inbox, receive: None, _counter }
    }

    fn step(&mut self, core: &mut CoreGuard) -> Result<Option<Status>> {
        let (rank, size) = core.comm(self.comm).map(|comm| (comm.rank(), comm.size()))?;
        if let (Err(error), true) = (&self.own, self.report.is_empty()) {
            let class = CLASSES.iter().position(|&class| class == error.class()).unwrap_or(0);
            self.report = [&rank.to_be_bytes()[..], &[class as u8]].concat();
            self.report.extend(error.to_string().bytes().take(LONGEST - 6));
        }
        while self.distance < size {
            let Some(receive) = self.receive else {
                let above = Peer::Rank((rank + self.distance) % size);
                let below = Peer::Rank((rank + size - self.distance) % size);
                let mut message = SmallVec::<[u8; 8]>::from_slice(&[self.flags]);
                message.extend_from_slice(&self.report);
                send_copy(core, self.comm, above, self.tag, &message)?;
                self.inbox.grow_to(LONGEST);
                let inbox = self.inbox.window(0, LONGEST);
                self.receive = Some(pt2pt::irecv(core, self.comm, below, self.tag, inbox)?);
                continue;
            };
            if core.is_pending(receive) {
                return Ok(None);
            }
            self.receive = None;
            let received = self.inbox.window(0, core.take_outcome(receive)?.bytes).to_vec();
            if let Some((flags, report)) = received.split_first() {
                self.flags |= flags;
                if !report.is_empty() && (self.report.is_empty() || *report < *self.report) {
                    self.report = report.into();
                }
            }
            self.distance *= 2;
        }
        match self.report.split_first_chunk() {
            Some((&first, [class, text @ ..])) if u32::from_be_bytes(first) != rank => {
                let (first, text) = (u32::from_be_bytes(first), String::from_utf8_lossy(text));
                let class = CLASSES.get(usize::from(*class)).unwrap_or(&ErrorClass::Io);
                Err(Error::new(*class, format_args!("on rank {first}: {text}")))
            }
            _ => self.own.clone().map(Some),
        }
    }

    fn complete<T>(&mut self, core: &mut CoreGuard, own: Result<T>) -> Result<T> {
        self.own = own.as_ref().map(|_| Status::EMPTY).map_err(Error::clone);
        while self.step(core)?.is_none() {
            core.wait_any(self.receive.as_slice())?;
        }
        own
    }
}

impl Task for Agreement {
    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        self.step(core).transpose()
    }
}

/// The agreement of an open, which has no `File` yet. It also returns the OR of all ranks' flags.
pub(super) fn agree_on_open<T>(
    core: &mut CoreGuard,
    comm: CommId,
    own: Result<T>,
    flags: u8,
) -> Result<(T, u8)> {
    let mut agreement = Agreement { flags, ..Agreement::new(comm, &Arc::default()) };
    Ok((agreement.complete(core, own)?, agreement.flags))
}

impl File {
    /// Every rank must make its agreements in the same order, but may complete them in any order.
    pub(super) fn next_agreement(&self) -> Agreement {
        Agreement::new(self.comm, &self.agreements)
    }

    /// Returns `own` if every rank has succeeded, and otherwise the same error on all ranks.
    pub(super) fn agree<T>(&self, core: &mut CoreGuard, own: Result<T>) -> Result<T> {
        self.next_agreement().complete(core, own)
    }
}
