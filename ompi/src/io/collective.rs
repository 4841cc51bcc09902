//! Blocking, ordered and split collective access. The ranks compare their accesses, and then either
//! use two-phase I/O or each access the file independently.

use super::access::ActiveAccess;
use super::direct::Transfer;
use super::hints::LONGEST_STRIPE;
use super::plan::{Plan, Summary};
use super::{Access, File, Position, bcast_from_0};
use crate::core::CoreGuard;
use crate::request::Status;
use crate::{ErrorClass, Result, coll};

/// What a rank tells the others before each transfer: its flags, its summary, and its hints.
type Proposal = [u64; 7];

const FAILURE: Proposal = [FAILED, 0, 0, 0, 0, 0, 0];

const FAILED: u64 = 1;
const GOES_ON: u64 = 2;
const ALONE: u64 = 4;
const FORCED: u64 = 8;

impl File {
    /// The collective form of [`File::access`].
    pub fn access_all(&self, core: &mut CoreGuard, access: Result<Access>) -> Result<Status> {
        if self.size == 1 {
            return self.begin_access(core, access?)?.run_alone(core, false);
        }
        let mut active = access.and_then(|access| self.begin_access(core, access));
        let outcome = self.run_together(core, &mut active);
        let outcome = self.agree(core, active.as_ref().map_err(Clone::clone).and(outcome));
        match active {
            Ok(active) => active.finish(outcome, false),
            Err(own) => Err(outcome.err().unwrap_or(own)),
        }
    }

    /// Every rank accesses the file at the shared pointer, in rank order.
    pub fn access_ordered(&self, core: &mut CoreGuard, access: Result<Access>) -> Result<Status> {
        let active =
            access.and_then(|it| ActiveAccess::new(self, Access { start: Position::Shared, ..it }));
        let mut active = self.agree(core, active)?;
        let lens = coll::allgather_value(core, self.comm, active.len)?;
        let total = |lens: &[u64]| lens.iter().fold(0, |sum, len| len.saturating_add(sum));
        let base = if self.rank == 0 { self.shared.advance(core, total(&lens))? } else { 0 };
        let base = bcast_from_0(core, self.comm, base)?;
        let placed = active.place(base.saturating_add(total(&lens[..self.rank as usize])));
        let outcome = placed.and_then(|()| active.run_alone(core, false));
        self.agree(core, outcome)
    }

    /// Begins a split access. `access` does all the work now, and the end only returns its status.
    pub fn begin_split(&self, access: impl FnOnce() -> Result<Status>) -> Result<()> {
        if self.state().split.is_some() {
            return Err(self.error(ErrorClass::Io, "a split access has begun; end it first"));
        }
        let status = access()?;
        self.state().split = Some(status);
        Ok(())
    }

    /// Ends the split access.
    pub fn end_split(&self) -> Result<Status> {
        let split = self.state().split.take();
        split.ok_or_else(|| self.error(ErrorClass::Io, "no split access has begun"))
    }

    /// Carries out transfers until no rank has another, or one has failed.
    fn run_together(&self, core: &mut CoreGuard, active: &mut Result<ActiveAccess>) -> Result<()> {
        let Ok(active) = active else {
            return coll::allgather_value(core, self.comm, FAILURE).map(drop);
        };
        let mut outcome = Ok(());
        loop {
            let next = outcome.and_then(|()| core.unlocked(|| active.next()));
            let proposal =
                next.as_ref().map_or(FAILURE, |transfer| self.proposal(active, transfer));
            let proposals = coll::allgather_value(core, self.comm, proposal)?;
            let (transfer, flags) =
                (next?, proposals.iter().fold(0, |flags, proposal| flags | proposal[0]));
            if flags & FAILED != 0 {
                return Ok(());
            }
            let moved = match self.plan(&proposals, flags) {
                Some(plan) => self.exchange(core, &plan, &transfer),
                None => self.run_io(core, transfer.atomic, || transfer.run()),
            };
            outcome = moved.and_then(|moved| core.unlocked(|| active.record(transfer, moved)));
            if flags & GOES_ON == 0 {
                return outcome;
            }
        }
    }

    fn proposal(&self, active: &ActiveAccess, transfer: &Transfer) -> Proposal {
        let (view, shown, bytes) = (&transfer.view, transfer.shown(), transfer.memory.len() as u64);
        let (mut summary, mut alone) = (Summary::default(), transfer.atomic);
        if bytes > 0 {
            let bounds = view.bounds(&shown).expect("the whole access was checked");
            let pieces = if bounds.end - bounds.start == bytes { 1 } else { view.pieces(bytes) };
            summary = Summary { bounds, bytes, pieces };
            alone |= !view.ascends(&shown);
        }
        let hints = &self.state().hints;
        let buffering = hints.buffering(transfer.direction).filter(|_| self.rank == 0);
        let flag = |set: bool, flag| if set { flag } else { 0 };
        let flags = flag(active.goes_on_after(transfer), GOES_ON)
            | flag(alone || buffering == Some(false), ALONE)
            | flag(buffering == Some(true), FORCED);
        let Summary { bounds, bytes, pieces } = summary;
        [flags, bounds.start, bounds.end, bytes, pieces, hints.stripe, hints.aggregators.into()]
    }

    fn plan(&self, proposals: &[Proposal], flags: u64) -> Option<Plan> {
        if flags & ALONE != 0 {
            return None;
        }
        let summary = |&[_, start, end, bytes, pieces, ..]: &Proposal| Summary {
            bounds: start..end,
            bytes,
            pieces,
        };
        let summaries: Vec<Summary> = proposals.iter().map(summary).collect();
        let [.., stripe, aggregators] = proposals[0];
        let candidates = &self.state().hints.candidates;
        let aggregators = &candidates[..(aggregators as usize).clamp(1, candidates.len())];
        Plan::new(&summaries, stripe.clamp(1, LONGEST_STRIPE), aggregators, flags & FORCED != 0)
    }
}
