//! A rank's place at a segment during one collective: the segment's steps, with waiting added.

use opal::btl::sm::coll_segment::{CollSegment, Post};
use opal::buffer::Buffer;
use opal::sys::copy::Store;

use super::{Node, Shared, detached};
use crate::coll::Kind;
use crate::core::{Awaited, Core, CoreGuard};
use crate::mtl::Mtl;
use crate::request::CommId;
use crate::{Error, ErrorClass, Result};

/// How often a rank looks at the segment alone, for a few microseconds, before it polls as well.
const DIRECT_POLLS: usize = 128;

/// A post's total has the kind of its collective above this many bits.
const LENGTH_BITS: u32 = 52;

#[inline(always)]
pub(super) fn shared(core: &mut Core, comm: CommId) -> &mut Shared {
    match core.comms[comm.0 as usize].upper.get_mut::<Node>() {
        Node::Ready(shared) | Node::Detached(shared) => shared,
        _ => unreachable!("a member takes part only on a segment that is ready"),
    }
}

pub(super) struct Member<'i, 'e> {
    core: &'i mut CoreGuard<'e>,
    comm: CommId,
    /// The kind, as it stands in a total.
    mark: usize,
    pub me: usize,
    pub size: usize,
}

impl<'i, 'e> Member<'i, 'e> {
    #[inline(always)]
    pub fn take(core: &'i mut CoreGuard<'e>, comm: CommId, kind: Kind) -> Self {
        // A rank that is always the last to come never waits, and must still serve its requests.
        if !core.mtl.is_idle() {
            core.drain();
            // The others cannot tell that we are at the segment until we have taken a step.
            core.uninterrupted(CoreGuard::run_tasks);
        }
        core.transports.network.flush();
        let segment = &shared(core, comm).segment;
        let (me, size) = (segment.me(), segment.size());
        Self { core, comm, mark: (kind as usize) << LENGTH_BITS, me, size }
    }

    #[inline(always)]
    pub fn shared(&mut self) -> &mut Shared {
        shared(self.core, self.comm)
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
        let segment = &mut self.shared().segment;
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
        self.shared().segment.advance();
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
        let total = total | self.mark;
        let mut segment = &mut self.shared().segment;
        if segment.slow_reader(len).is_some() {
            self.wait(&mut |segment| segment.slow_reader(len))?;
            segment = &mut self.shared().segment;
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
            let link = self.shared().links[at];
            if let Some(port) = self.core.transports.port(link) {
                port.wake();
            }
        }
    }

    /// Waits for what `member` posts in this step.
    #[inline(always)]
    pub fn read(&mut self, member: usize) -> Result<Post<'_>> {
        let mark = self.mark;
        let post = self.read_marked(member)?;
        match post.total ^ mark {
            total if total >> LENGTH_BITS == 0 => Ok(Post { total, ..post }),
            _ => Err(disagreement(member, post.total, mark)),
        }
    }

    #[inline(always)]
    fn read_marked(&mut self, member: usize) -> Result<Post<'_>> {
        let polls = if self.core.wait_policy.oversubscribed { 1 } else { DIRECT_POLLS };
        let segment = &self.shared().segment;
        let arrived = (0..polls).any(|_| {
            segment.has_posted(member) || {
                std::hint::spin_loop();
                false
            }
        });
        if !arrived {
            self.wait(&mut |segment| (!segment.has_posted(member)).then_some(member))?;
        }
        Ok(self.shared().segment.read(member))
    }

    /// As [`Member::read`], for a piece of a whole that must be `total` bytes long.
    #[inline(always)]
    pub fn read_part_of(&mut self, member: usize, total: usize) -> Result<&[u8]> {
        let total = total | self.mark;
        let post = self.read_marked(member)?;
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
        if self.shared().segment.take_awaited() {
            self.wake_members();
        }
        let comm = self.comm;
        self.core.wait_until(Awaited::Collective(comm), |core| {
            if detached::is_detached(core, comm) {
                return true;
            }
            let about_to_sleep = core.transports.sm().is_about_to_sleep();
            let segment = &mut shared(core, comm).segment;
            match missing(segment) {
                Some(member) if about_to_sleep => {
                    segment.await_member(member);
                    missing(segment).is_none()
                }
                member => member.is_none(),
            }
        })?;
        while detached::is_detached(self.core, comm)
            && let Some(member) = missing(&mut self.shared().segment)
        {
            detached::receive_segment_update(self.core, comm, member);
        }
        Ok(())
    }
}

/// The error for two totals that differ, with or without their marks.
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
