//! The reductions on a board, for predefined operations. The order in which operands are combined
//! follows from the ranks and the length alone, so every run gives the same bits.

use opal::btl::sm::board::CHUNK;
use opal::buffer::Buffer;
use opal::op::Kernel;

use super::seat::Seat;
use super::{FLAT, children, pieces};
use crate::Result;
use crate::coll::Kind;
use crate::coll::memory::{Operand, combine};
use crate::engine::{CommId, Inside};

/// From this length on, each member reduces a slice, instead of all reducing everything.
const SLICED: usize = 16 << 10;

impl Seat<'_, '_> {
    /// `out = own op` the posts of `members` in this step, which are pieces of `total` bytes and
    /// hold the operand from the offset that `skip` gives for the member.
    fn fold_posts(
        &mut self,
        kernel: Kernel,
        (own, out): (&Buffer, &Buffer),
        total: usize,
        members: impl Iterator<Item = usize>,
        skip: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let mut left = own;
        for member in members {
            let operand = &self.read_part_of(member, total)?[skip(member)..][..out.len()];
            combine(kernel, Operand::Buffer(left), Operand::Bytes(operand), out);
            left = out;
        }
        Ok(())
    }

    /// Every member combines all operands, in rank order: one step, for short vectors.
    #[inline(always)]
    fn allreduce_flat(&mut self, kernel: Kernel, input: &Buffer, output: &Buffer) -> Result<()> {
        let total = input.len();
        self.step_and_post(input, 0, total);
        for member in self.others() {
            self.read_part_of(member, total)?;
        }
        // A reader may have taken our own post out of our cache, so we use the original if we can.
        let original = (self.me < 2 || !input.aliases(output)).then_some(self.me);
        let board = &self.shared().board;
        let operand = |member| match original == Some(member) {
            true => Operand::Buffer(input),
            false => Operand::Bytes(board.read(member).bytes),
        };
        combine(kernel, operand(0), operand(1), output);
        for member in 2..board.size() {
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
            });
            let skip = |member| offset - start - if member < me { slice_of(member).1 } else { 0 };
            let (own, out) = (input.window(offset, len), output.window(offset, len));
            self.fold_posts(kernel, (&own, &out), total, self.others(), skip)?;

            self.step_and_post(output, offset, len);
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
                self.step_and_post(input, offset, len);
                continue;
            }
            self.step();
            let out = if self.me == root {
                output.window(offset, len)
            } else {
                self.shared().partial.grow_to(len);
                self.shared().partial.window(0, len)
            };
            let own = input.window(offset, len);
            let folded = self.fold_posts(kernel, (&own, &out), total, children.clone(), |_| 0);
            // The parent waits for a post even if a child's count was wrong.
            if self.me != root {
                self.fill(total, len, |post, store| out.share(0, post, store));
            }
            folded?;
        }
        Ok(())
    }
}

impl Inside<'_> {
    #[inline]
    pub(in crate::coll) fn allreduce_on_board(
        &mut self,
        comm: CommId,
        send: Option<Buffer>,
        recv: &Buffer,
        kernel: Kernel,
    ) -> Result<()> {
        let mut seat = Seat::take(self, comm, Kind::Allreduce);
        let input = send.as_ref().unwrap_or(recv);
        if recv.len() >= SLICED && seat.size * kernel.width() <= CHUNK {
            seat.allreduce_sliced(kernel, input, recv)
        } else if recv.len() < SLICED && seat.size <= FLAT {
            seat.allreduce_flat(kernel, input, recv)
        } else {
            seat.reduce(kernel, input, recv, 0).and(seat.bcast(recv, 0))
        }
    }

    pub(in crate::coll) fn reduce_on_board(
        &mut self,
        comm: CommId,
        send: Option<Buffer>,
        recv: &Buffer,
        kernel: Kernel,
        root: u32,
    ) -> Result<()> {
        Seat::take(self, comm, Kind::Reduce).reduce(
            kernel,
            send.as_ref().unwrap_or(recv),
            recv,
            root as usize,
        )
    }
}
