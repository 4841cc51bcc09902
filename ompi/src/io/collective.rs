//! Blocking, ordered and split collective access: the ranks compare what they ask for, and go
//! through aggregators or each alone.

use super::access::Course;
use super::direct::Transfer;
use super::hints::LONGEST_STRIPE;
use super::plan::{Plan, Summary};
use super::{Access, File, Start, from_first, lend};
use crate::core::CoreGuard;
use crate::request::Status;
use crate::{ErrorClass, Result, coll};

/// What a rank tells the others before each transfer: its flags, its summary, and its hints.
type Card = [u64; 7];

const FAILED: u64 = 1;
const GOES_ON: u64 = 2;
const ALONE: u64 = 4;
const FORCED: u64 = 8;

impl File {
    /// As [`File::access`], on every rank.
    pub fn access_all(&self, core: &mut CoreGuard, access: Result<Access>) -> Result<Status> {
        if self.size == 1 {
            return self.claimed(core, access?)?.run_alone(core);
        }
        let mut course = access.and_then(|access| self.claimed(core, access));
        let outcome = self.run_together(core, &mut course);
        let outcome = self.agree(core, course.as_ref().map_err(Clone::clone).and(outcome));
        match course {
            Ok(course) => course.conclude(outcome),
            Err(own) => Err(outcome.err().unwrap_or(own)),
        }
    }

    /// An access at the shared pointer by every rank, in the order of their numbers.
    pub fn access_ordered(&self, core: &mut CoreGuard, access: Result<Access>) -> Result<Status> {
        let course = access.and_then(|it| Course::new(self, Access { start: Start::Shared, ..it }));
        let mut course = self.agree(core, course)?;
        let lens = self.gather(core, [course.len])?;
        let total = |lens: &[[u64; 1]]| lens.iter().fold(0, |sum, [len]| len.saturating_add(sum));
        let base = if self.rank == 0 { self.shared.advance(core, total(&lens))? } else { 0 };
        let base = from_first(core, self.comm, base)?;
        let placed = course.place(base.saturating_add(total(&lens[..self.rank as usize])));
        let outcome = placed.and_then(|()| course.run_alone(core));
        self.agree(core, outcome)
    }

    /// Begins a split access, all of which `access` carries out at once.
    pub fn begin_split(&self, access: impl FnOnce() -> Result<Status>) -> Result<()> {
        if self.changing().split.is_some() {
            return Err(self.error(ErrorClass::Io, "a split access has begun; end it first"));
        }
        let status = access()?;
        self.changing().split = Some(status);
        Ok(())
    }

    /// Ends the split access.
    pub fn end_split(&self) -> Result<Status> {
        let split = self.changing().split.take();
        split.ok_or_else(|| self.error(ErrorClass::Io, "no split access has begun"))
    }

    fn gather<const N: usize>(&self, core: &mut CoreGuard, own: [u64; N]) -> Result<Vec<[u64; N]>> {
        let mut all = vec![own; self.size as usize];
        // SAFETY: the call blocks.
        coll::allgather(core, self.comm, None, unsafe { lend(all.as_flattened_mut()) })?;
        Ok(all)
    }

    /// Carries out transfers until no rank has another, or one has failed.
    fn run_together(&self, core: &mut CoreGuard, course: &mut Result<Course>) -> Result<()> {
        let Ok(course) = course else {
            return self.gather(core, failed()).map(drop);
        };
        let mut outcome = Ok(());
        loop {
            let next = outcome.and_then(|()| core.unlocked(|| course.next()));
            let card = next.as_ref().map_or(failed(), |transfer| self.card(course, transfer));
            let cards = self.gather(core, card)?;
            let (transfer, flags) = (next?, cards.iter().fold(0, |flags, card| flags | card[0]));
            if flags & FAILED != 0 {
                return Ok(());
            }
            let moved = match self.plan(&cards, flags) {
                Some(plan) => self.exchange(core, &plan, &transfer),
                None => self.in_turn(core, transfer.atomic, || transfer.run()),
            };
            outcome = moved.and_then(|moved| core.unlocked(|| course.record(transfer, moved)));
            if flags & GOES_ON == 0 {
                return outcome;
            }
        }
    }

    fn card(&self, course: &Course, transfer: &Transfer) -> Card {
        let (view, shown, bytes) = (&transfer.view, transfer.shown(), transfer.memory.len() as u64);
        let (mut summary, mut alone) = (Summary::default(), transfer.atomic);
        if bytes > 0 {
            let bounds = view.bounds(&shown).expect("the whole access was checked");
            let pieces = if bounds.end - bounds.start == bytes { 1 } else { view.pieces(bytes) };
            summary = Summary { bounds, bytes, pieces };
            alone |= !view.ascends(&shown);
        }
        let hints = &self.changing().hints;
        let gathering = hints.gathering(transfer.direction).filter(|_| self.rank == 0);
        let flag = |set: bool, flag| if set { flag } else { 0 };
        let flags = flag(course.goes_on_after(transfer), GOES_ON)
            | flag(alone || gathering == Some(false), ALONE)
            | flag(gathering == Some(true), FORCED);
        let Summary { bounds, bytes, pieces } = summary;
        [flags, bounds.start, bounds.end, bytes, pieces, hints.stripe, hints.aggregators.into()]
    }

    fn plan(&self, cards: &[Card], flags: u64) -> Option<Plan> {
        if flags & ALONE != 0 {
            return None;
        }
        let summary = |&[_, start, end, bytes, pieces, ..]: &Card| Summary {
            bounds: start..end,
            bytes,
            pieces,
        };
        let summaries: Vec<Summary> = cards.iter().map(summary).collect();
        let [.., stripe, aggregators] = cards[0];
        let candidates = &self.changing().hints.candidates;
        let aggregators = &candidates[..(aggregators as usize).clamp(1, candidates.len())];
        Plan::new(&summaries, stripe.clamp(1, LONGEST_STRIPE), aggregators, flags & FORCED != 0)
    }
}

fn failed() -> Card {
    [FAILED, 0, 0, 0, 0, 0, 0]
}
