//! A rank's part in one collective on a segment. It adds waiting and waking to the segment's steps.

use opal::btl::sm::coll_segment::{CollSegment, Post};
use opal::buffer::Buffer;
use opal::sys::copy::Store;

use super::{CommSegment, comm_segment, detached};
use crate::coll::Kind;
use crate::core::{Awaited, CoreGuard};
use crate::mtl::Mtl;
use crate::request::CommId;
use crate::{Error, ErrorClass, Result};

/// How often a rank polls only the segment, for a few microseconds, before it makes full progress.
const DIRECT_POLLS: usize = 128;

/// A post's total holds the length in this many low bits, and the kind of collective above them.
const LENGTH_BITS: u32 = 52;

pub(super) struct Member<'i, 'e> {
    core: &'i mut CoreGuard<'e>,
    comm: CommId,
    /// The kind of collective, shifted to its position in a post's total.
    kind_bits: usize,
    pub me: usize,
    pub size: usize,
}

impl<'i, 'e> Member<'i, 'e> {
    #[inline(always)]
    pub fn enter(core: &'i mut CoreGuard<'e>, comm: CommId, kind: Kind) -> Self {
        // A rank that is always the last to come never waits, and must still serve its requests.
        if !core.mtl.is_idle() {
            core.drain();
            // The others cannot tell that we are at the segment until we have taken a step.
            core.uninterrupted(CoreGuard::run_tasks);
        }
        core.transports.network.flush();
        let segment = &comm_segment(core, comm).segment;
        let (me, size) = (segment.me(), segment.size());
        Self { core, comm, kind_bits: (kind as usize) << LENGTH_BITS, me, size }
    }

    #[inline(always)]
    pub fn state(&mut self) -> &mut CommSegment {
        comm_segment(self.core, self.comm)
    }

    /// The other members, in rank order.
    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let me = self.me;
        (0..self.size - 1).map(move |other| other + usize::from(other >= me))
    }

    /// Goes on to the next step, in which this rank only reads.
    #[inline(always)]
    pub fn step(&mut self) {
        let segment = &mut self.state().segment;
        segment.advance();
        if segment.take_awaited() {
            self.wake_members();
        }
    }

    /// Goes on to the next step, and posts the `len` bytes that `fill` writes.
    #[inline(always)]
    pub fn step_and_fill(
        &mut self,
        total: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8], Store),
    ) -> Result<()> {
        self.state().segment.advance();
        self.fill(total, len, fill)
    }

    /// Posts in the present step.
    #[inline(always)]
    pub fn fill(
        &mut self,
        total: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8], Store),
    ) -> Result<()> {
        let total = total | self.kind_bits;
        let mut segment = &mut self.state().segment;
        if segment.slow_reader(len).is_some() {
            self.wait(&mut |segment| segment.slow_reader(len))?;
            segment = &mut self.state().segment;
        }
        segment.post(total, len, fill);
        if segment.take_awaited() {
            self.wake_members();
        }
        Ok(())
    }

    /// Goes on to the next step, and posts a piece of `data`.
    #[inline(always)]
    pub fn step_and_post(&mut self, data: &Buffer, offset: usize, len: usize) -> Result<()> {
        self.step_and_fill(data.len(), len, |out, store| data.share(offset, out, store))
    }

    #[cold]
    fn wake_members(&mut self) {
        if detached::is_detached(self.core, self.comm) {
            return detached::send_segment_update(self.core, self.comm);
        }
        for at in 0..self.size - 1 {
            let link = self.state().links[at];
            if let Some(port) = self.core.transports.port(link) {
                port.wake();
            }
        }
    }

    /// Waits for what `member` posts in this step.
    #[inline(always)]
    pub fn read(&mut self, member: usize) -> Result<Post<'_>> {
        let kind_bits = self.kind_bits;
        let post = self.read_with_kind(member)?;
        match post.total ^ kind_bits {
            total if total >> LENGTH_BITS == 0 => Ok(Post { total, ..post }),
            _ => Err(disagreement(member, post.total, kind_bits)),
        }
    }

    #[inline(always)]
    fn read_with_kind(&mut self, member: usize) -> Result<Post<'_>> {
        let polls = if self.core.wait_policy.oversubscribed { 1 } else { DIRECT_POLLS };
        let segment = &self.state().segment;
        let arrived = (0..polls).any(|_| {
            segment.has_posted(member) || {
                std::hint::spin_loop();
                false
            }
        });
        if !arrived {
            self.wait(&mut |segment| (!segment.has_posted(member)).then_some(member))?;
        }
        Ok(self.state().segment.read(member))
    }

    /// Waits for what `member` posts in this step, which must be a piece of `total` bytes in all.
    #[inline(always)]
    pub fn read_part_of(&mut self, member: usize, total: usize) -> Result<&[u8]> {
        let total = total | self.kind_bits;
        let post = self.read_with_kind(member)?;
        if post.total == total {
            Ok(post.bytes)
        } else {
            Err(disagreement(member, post.total, total))
        }
    }

    /// Makes progress for as long as `missing` names a member to wait for.
    #[inline(never)]
    fn wait(&mut self, missing: &mut dyn FnMut(&mut CollSegment) -> Option<usize>) -> Result<()> {
        // Two members may wait for each other's step, so ours must be known before we sleep.
        if self.state().segment.take_awaited() {
            self.wake_members();
        }
        let comm = self.comm;
        self.core.wait_until(Awaited::Collective(comm), |core| {
            if detached::is_detached(core, comm) {
                return true;
            }
            let about_to_sleep = core.transports.sm().is_about_to_sleep();
            let segment = &mut comm_segment(core, comm).segment;
            match missing(segment) {
                Some(member) if about_to_sleep => {
                    segment.await_member(member);
                    missing(segment).is_none()
                }
                member => member.is_none(),
            }
        })?;
        while detached::is_detached(self.core, comm)
            && let Some(member) = missing(&mut self.state().segment)
        {
            detached::receive_segment_update(self.core, comm, member);
        }
        Ok(())
    }
}

/// The error for two totals that differ. They may or may not include the kind of collective.
#[cold]
pub(super) fn disagreement(member: usize, theirs: usize, ours: usize) -> Error {
    let kind = |total: usize| {
        Kind::ON_SEGMENTS.into_iter().find(|&it| it as usize == total >> LENGTH_BITS)
    };
    if let Some(other) = kind(theirs).filter(|&other| Some(other) != kind(ours)) {
        let text = format!(
            "rank {member} is in another collective, MPI_{other:?} or a call that uses it; all ranks \
             must call the same ones in the same order, which mpirun --check verifies"
        );
        return Error::new(ErrorClass::Other, text);
    }
    let [theirs, ours] = [theirs, ours].map(|total| total % (1 << LENGTH_BITS));
    let text = format!(
        "rank {member} gives {theirs} bytes where this rank has {ours}; \
         the counts and datatypes of all ranks must agree"
    );
    Error::new(ErrorClass::Truncate, text)
}
