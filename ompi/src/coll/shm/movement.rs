//! The collectives on a segment that only move data.

use opal::btl::sm::coll_segment::CHUNK;
use opal::buffer::Buffer;

use super::member::{Member, disagreement};
use super::{FLAT, children, pieces};
use crate::Result;
use crate::coll::Kind;
use crate::coll::members::Members;
use crate::core::CoreGuard;
use crate::request::CommId;

/// From this length on, a rooted collective is worth waiting for all members to make a segment.
pub(in crate::coll) const LARGE: usize = 128 << 10;

/// Whether an all-to-all of `total` bytes in blocks of `block` takes one post from each member.
pub(in crate::coll) fn fits_alltoall(total: usize, block: usize) -> bool {
    total != 0 && total - block <= CHUNK
}

/// Whether a broadcast of `len` bytes goes over the communicator's segment.
#[inline(always)]
pub(in crate::coll) fn suits_bcast(
    core: &mut CoreGuard,
    comm: CommId,
    members: Members,
    len: usize,
) -> Result<bool> {
    match len >= LARGE {
        true => super::wants_segment(core, comm, members),
        false => Ok(super::has_segment(core, comm)),
    }
}

impl Member<'_, '_> {
    /// Passes `data` from `root` to all. The readers follow the root's length, not their own.
    #[inline(always)]
    pub(super) fn bcast(&mut self, data: &Buffer, root: usize) -> Result<()> {
        if self.me == root {
            return pieces(data.len(), 1)
                .try_for_each(|(offset, len)| self.step_and_post(data, offset, len));
        }
        let mut offset = 0;
        loop {
            self.step();
            let post = self.read(root)?;
            data.write_clipped(offset, post.bytes);
            offset += post.bytes.len();
            if offset >= post.total {
                let fits = post.total <= data.len();
                return if fits { Ok(()) } else { Err(disagreement(root, post.total, data.len())) };
            }
        }
    }

    #[inline(never)]
    fn tree_barrier(&mut self) -> Result<()> {
        self.step();
        children(self.me, 0, self.size)
            .try_for_each(|child| self.read_part_of(child, 0).map(drop))?;
        self.fill(0, 0, |_, _| {})?;
        self.bcast(&Buffer::EMPTY, 0)
    }
}

#[inline]
pub(in crate::coll) fn barrier(core: &mut CoreGuard, comm: CommId) -> Result<()> {
    let mut local = Member::enter(core, comm, Kind::Barrier);
    if local.size > FLAT {
        return local.tree_barrier();
    }
    local.step_and_fill(0, 0, |_, _| {})?;
    local.others().try_for_each(|member| local.read_part_of(member, 0).map(drop))
}

#[inline]
pub(in crate::coll) fn bcast(
    core: &mut CoreGuard,
    comm: CommId,
    data: &Buffer,
    root: u32,
) -> Result<()> {
    Member::enter(core, comm, Kind::Bcast).bcast(data, root as usize)
}

pub(in crate::coll) fn allgather(
    core: &mut CoreGuard,
    comm: CommId,
    send: Option<Buffer>,
    recv: &Buffer,
) -> Result<()> {
    let mut local = Member::enter(core, comm, Kind::Allgather);
    let block = recv.len() / local.size;
    let own = recv.window(local.me * block, block);
    for (offset, len) in pieces(block, 1) {
        local.step_and_post(send.as_ref().unwrap_or(&own), offset, len)?;
        if let Some(send) = &send {
            own.window(offset, len).copy_from(&send.window(offset, len));
        }
        for member in local.others() {
            recv.write(member * block + offset, local.read_part_of(member, block)?);
        }
    }
    Ok(())
}

/// An all-to-all whose lengths [`fits_alltoall`] allows. A member posts all blocks but its own.
#[inline]
pub(in crate::coll) fn alltoall(
    core: &mut CoreGuard,
    comm: CommId,
    send: Option<Buffer>,
    recv: &Buffer,
) -> Result<()> {
    let mut local = Member::enter(core, comm, Kind::Alltoall);
    let (me, total, block) = (local.me, recv.len(), recv.len() / local.size);
    let input = send.as_ref().unwrap_or(recv);
    local.step_and_fill(total, total - block, |out, store| {
        let (before, after) = out.split_at_mut(me * block);
        input.share(0, before, store);
        input.share((me + 1) * block, after, store);
    })?;
    if let Some(send) = &send {
        recv.window(me * block, block).copy_from(&send.window(me * block, block));
    }
    for member in local.others() {
        let ours = (me - usize::from(me > member)) * block;
        recv.write(member * block, &local.read_part_of(member, total)?[ours..][..block]);
    }
    Ok(())
}
