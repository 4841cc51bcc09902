//! The reductions on a segment, for predefined operations. The order in which operands are combined
//! follows from the ranks and the length alone, so every run gives the same bits. `plan::segment_order`
//! must keep the same order.

use opal::btl::sm::coll_segment::CHUNK;
use opal::buffer::Buffer;
use opal::op::Kernel;

use super::member::Member;
use super::{FLAT, children, pieces, setup};
use crate::Result;
use crate::coll::members::Members;
use crate::coll::plan::segment_order::{self, SLICED};
use crate::coll::{Kind, Reduction, form};
use crate::core::CoreGuard;
use crate::request::CommId;
use crate::scratch::{Operand, combine};

/// Whether each member reduces a slice of the vector, instead of all reducing everything.
#[inline(always)]
fn is_sliced(len: usize, size: usize, kernel: Kernel) -> bool {
    len >= SLICED && size * kernel.width() <= CHUNK
}

impl Member<'_, '_> {
    /// Combines `own` with the posts of `members` in this step, from left to right, into `out`.
    /// Each post is a piece of a vector of `total` bytes.
    fn fold_posts(
        &mut self,
        kernel: Kernel,
        (own, out): (&Buffer, &Buffer),
        total: usize,
        members: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let mut left = own;
        for member in members {
            let operand = &self.read_part_of(member, total)?[..out.len()];
            combine(kernel, Operand::Buffer(left), Operand::Bytes(operand), out);
            left = out;
        }
        Ok(())
    }

    /// Combines every member's operand for one slice into `out`, from left to right. Another member's
    /// operand starts in its post at the offset that `skip` gives.
    fn fold_slice(
        &mut self,
        kernel: Kernel,
        (own, out): (&Buffer, &Buffer),
        total: usize,
        skip: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let (me, len) = (self.me, out.len());
        // In place, `out` holds this member's operand until its turn.
        let lower = if me >= 2 && own.aliases(out) {
            self.state().partial.grow_to(len);
            self.state().partial.window(0, len)
        } else {
            out.clone()
        };
        for member in 0..self.size {
            if member != me {
                self.read_part_of(member, total)?;
            }
            let segment = &self.state().segment;
            let operand = |member| match member == me {
                true => Operand::Buffer(own),
                false => Operand::Bytes(&segment.read(member).bytes[skip(member)..][..len]),
            };
            let result_of = |member| if member < me { &lower } else { out };
            let left = match member {
                0 => continue,
                1 => operand(0),
                _ => Operand::Buffer(result_of(member - 1)),
            };
            combine(kernel, left, operand(member), result_of(member));
        }
        Ok(())
    }

    /// Every member combines all operands, in rank order: one step, for short vectors.
    #[inline(always)]
    fn allreduce_flat(&mut self, kernel: Kernel, input: &Buffer, output: &Buffer) -> Result<()> {
        let total = input.len();
        self.step_and_post(input, 0, total)?;
        for member in self.others() {
            self.read_part_of(member, total)?;
        }
        // A reader may have taken our own post out of our cache, so we use the original if we can.
        let original = (self.me < 2 || !input.aliases(output)).then_some(self.me);
        let segment = &self.state().segment;
        let operand = |member| match original == Some(member) {
            true => Operand::Buffer(input),
            false => Operand::Bytes(segment.read(member).bytes),
        };
        combine(kernel, operand(0), operand(1), output);
        for member in 2..segment.size() {
            combine(kernel, Operand::Buffer(output), operand(member), output);
        }
        Ok(())
    }

    /// Round by round, the members trade slices, each reduces one, and they trade the results.
    #[inline(never)]
    fn allreduce_sliced(&mut self, kernel: Kernel, input: &Buffer, output: &Buffer) -> Result<()> {
        let (me, size, total) = (self.me, self.size, input.len());
        let longest =
            (CHUNK / (size - 1) / kernel.width()).min((total / kernel.width()).div_ceil(size));
        let slice = longest * kernel.width();
        for start in (0..total).step_by(slice * size) {
            let slice_of = |member: usize| {
                let offset = (start + member * slice).min(total);
                (offset, slice.min(total - offset))
            };
            // A member posts the round's bytes without its own slice.
            let ((offset, len), end) = (slice_of(me), slice_of(size).0);
            self.step_and_fill(total, end - start - len, |out, store| {
                let (before, after) = out.split_at_mut(offset - start);
                input.share(start, before, store);
                input.share(offset + len, after, store);
            })?;
            let skip = |member| offset - start - if member < me { slice_of(member).1 } else { 0 };
            let (own, out) = (input.window(offset, len), output.window(offset, len));
            self.fold_slice(kernel, (&own, &out), total, skip)?;

            self.step_and_post(output, offset, len)?;
            for member in self.others() {
                output.write(slice_of(member).0, self.read_part_of(member, total)?);
            }
        }
        Ok(())
    }

    /// Each piece goes up the tree, and ends in the root's `output`.
    #[inline(never)]
    fn reduce(
        &mut self,
        kernel: Kernel,
        input: &Buffer,
        output: &Buffer,
        root: usize,
    ) -> Result<()> {
        let (total, children) = (input.len(), children(self.me, root, self.size));
        let is_leaf = children.clone().next().is_none();
        for (offset, len) in pieces(total, kernel.width()) {
            if is_leaf {
                self.step_and_post(input, offset, len)?;
                continue;
            }
            self.step();
            let out = if self.me == root {
                output.window(offset, len)
            } else {
                self.state().partial.grow_to(len);
                self.state().partial.window(0, len)
            };
            let own = input.window(offset, len);
            let folded = self.fold_posts(kernel, (&own, &out), total, children.clone());
            // The parent waits for a post even if a child's count was wrong.
            if self.me != root {
                self.fill(total, len, |post, store| out.share(0, post, store))?;
            }
            folded?;
        }
        Ok(())
    }
}

#[inline]
pub(in crate::coll) fn allreduce(
    core: &mut CoreGuard,
    comm: CommId,
    send: Option<Buffer>,
    recv: &Buffer,
    kernel: Kernel,
) -> Result<()> {
    let mut local = Member::enter(core, comm, Kind::Allreduce);
    let input = send.as_ref().unwrap_or(recv);
    if is_sliced(recv.len(), local.size, kernel) {
        local.allreduce_sliced(kernel, input, recv)
    } else if recv.len() < SLICED && local.size <= FLAT {
        local.allreduce_flat(kernel, input, recv)
    } else {
        local.reduce(kernel, input, recv, 0).and(local.bcast(recv, 0))
    }
}

/// An allreduce by messages whose result has the same bits as that of [`allreduce`] on a segment.
#[inline(never)]
pub(in crate::coll) fn allreduce_in_segment_order(
    core: &mut CoreGuard,
    (comm, Members { team, .. }): (CommId, Members),
    send: Option<Buffer>,
    recv: Buffer,
    (reduction, kernel): (&Reduction, Kernel),
) -> Result<()> {
    form::run_schedule(core, comm, Kind::Allreduce, Some(reduction), |run| {
        let (input, output) = run.bind_pair(send, recv);
        let (plan, op) = (&mut run.plan, reduction.operation());
        match is_sliced(output.len, team.size as usize, kernel) {
            true => segment_order::allreduce_by_slices(plan, team, input, output, op),
            false => segment_order::allreduce_by_tree(plan, team, input, output, op),
        }
    })
}

/// Reduces on the communicator's segment, or by messages in the same order if it has none at
/// present. Returns false, having done nothing, if the call can never use a segment.
pub(in crate::coll) fn reduce_in_segment_order(
    core: &mut CoreGuard,
    comm: CommId,
    send: &Option<Buffer>,
    recv: &Buffer,
    reduction: &Reduction,
    root: u32,
) -> Result<bool> {
    let (Some(kernel), members) = (reduction.kernel(), Members::of(core, comm)?) else {
        return Ok(false);
    };
    let input = send.as_ref().unwrap_or(recv);
    if setup::wants_segment(core, comm, members)? {
        Member::enter(core, comm, Kind::Reduce).reduce(kernel, input, recv, root as usize)?;
    } else if setup::keeps_segment_order(core, comm) {
        form::run_schedule(core, comm, Kind::Reduce, Some(reduction), |run| {
            let (input, output) = run.bind_pair(send.clone(), recv.clone());
            let op = reduction.operation();
            segment_order::reduce(&mut run.plan, members.team, input, output, op, root);
        })?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
