//! The collectives of teams and active sets. This module checks OpenSHMEM's arguments and calls the
//! MPI collectives on the team's communicator.
//!
//! The collectives need no `pSync` or `pWrk`, and write to a PE's `dest` only while that PE is in
//! the call. Counts are in elements of `width` bytes. If a count is zero, the pointers are not
//! checked.
//!
//! # Safety
//! In each unsafe call, nothing else may write to `source` or use `dest` until it returns.

#![allow(clippy::missing_safety_doc, reason = "all have the one condition above")]

use ompi::coll::{self, Reduction, Root};
use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};
use opal::op::Op;

use super::{Checked, Misuse, Pe, Team};

impl Team {
    /// Returns once every member has called it. It completes no put.
    #[inline]
    pub fn sync(&self, pe: &Pe) -> Checked<()> {
        Ok(coll::barrier(&mut pe.engine().enter_as(&"shmem_sync"), self.comm())?)
    }

    /// Completes this PE's operations, and returns once every member has done so.
    #[inline]
    pub fn barrier(&self, pe: &Pe) -> Checked<()> {
        pe.quiet();
        self.sync(pe)
    }

    /// Copies the `source` of the member `root` to every member's `dest`.
    #[inline]
    pub unsafe fn broadcast(
        &self,
        pe: &Pe,
        dest: *mut u8,
        source: *const u8,
        width: usize,
        count: usize,
        root: i32,
    ) -> Checked<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let to = symmetric(pe, Side::Dest, dest, width, count)?;
            self.broadcast_to_others(pe, dest, source, width, count, root)?;
            if root == self.my_pe() as i32 {
                to.copy_from(&Buffer::bytes(source.cast_mut(), to.len()));
            }
        }
        Ok(())
    }

    /// The broadcast of an active set, which leaves the root's `dest` alone.
    #[inline]
    pub unsafe fn broadcast_to_others(
        &self,
        pe: &Pe,
        dest: *mut u8,
        source: *const u8,
        width: usize,
        count: usize,
        root: i32,
    ) -> Checked<()> {
        let root = self.member(root).ok_or_else(|| self.no_such_root(root))?;
        let (side, at) = if root == self.my_pe() {
            (Side::Source, source)
        } else {
            (Side::Dest, dest.cast_const())
        };
        // SAFETY: the caller's promise.
        let data = unsafe { symmetric(pe, side, at, width, count)? };
        let mut core = pe.engine().enter_as(&"shmem_broadcast");
        Ok(coll::bcast(&mut core, self.comm(), data, Root::Rank(root))?)
    }

    /// Concatenates the members' `source`s, whose lengths may differ, in every member's `dest`.
    pub unsafe fn collect(
        &self,
        pe: &Pe,
        dest: *mut u8,
        source: *const u8,
        width: usize,
        count: usize,
    ) -> Checked<()> {
        // SAFETY: the caller's promise.
        let own = unsafe { symmetric(pe, Side::Source, source, width, count)? };
        let mut lens = vec![own.len() as u64; self.n_pes() as usize];
        // SAFETY: the buffer is used only by the blocking call below.
        let all = unsafe { Buffer::bytes(lens.as_mut_ptr().cast(), size_of_val(&lens[..])) };
        coll::allgather(&mut pe.engine().enter_as(&"shmem_collect"), self.comm(), None, all)?;

        let total = lens.iter().fold(0usize, |total, &len| total.saturating_add(len as usize));
        // SAFETY: the caller's promise.
        let whole = unsafe { symmetric(pe, Side::Dest, dest, 1, total)? };
        if lens.iter().all(|&len| len == lens[0]) {
            let mut core = pe.engine().enter_as(&"shmem_collect");
            return Ok(coll::allgather(&mut core, self.comm(), Some(own), whole)?);
        }
        let mut end = 0;
        let block = |&len: &u64| {
            end += len as usize;
            whole.window(end - len as usize, len as usize)
        };
        let blocks: Vec<_> = lens.iter().map(block).collect();
        let mut core = pe.engine().enter_as(&"shmem_collect");
        Ok(coll::allgatherv(&mut core, self.comm(), Some(own), &blocks)?)
    }

    /// Concatenates the members' `source`s, which are all of one length, in every member's `dest`.
    #[inline]
    pub unsafe fn fcollect(
        &self,
        pe: &Pe,
        dest: *mut u8,
        source: *const u8,
        width: usize,
        count: usize,
    ) -> Checked<()> {
        // SAFETY: the caller's promise.
        let (own, whole) = unsafe {
            let own = symmetric(pe, Side::Source, source, width, count)?;
            (own, symmetric(pe, Side::Dest, dest, width, self.for_all(count))?)
        };
        let mut core = pe.engine().enter_as(&"shmem_fcollect");
        Ok(coll::allgather(&mut core, self.comm(), Some(own), whole)?)
    }

    /// Makes block `j` of member `i`'s `source` block `i` of member `j`'s `dest`. A block has
    /// `count` elements.
    #[inline]
    pub unsafe fn alltoall(
        &self,
        pe: &Pe,
        dest: *mut u8,
        source: *const u8,
        width: usize,
        count: usize,
    ) -> Checked<()> {
        // SAFETY: the caller's promise.
        unsafe { self.alltoalls(pe, dest, source, [1, 1], width, count) }
    }

    /// An all-to-all whose elements lie `dst` elements apart in `dest`, and `sst` in `source`.
    #[inline]
    pub unsafe fn alltoalls(
        &self,
        pe: &Pe,
        dest: *mut u8,
        source: *const u8,
        [dst, sst]: [isize; 2],
        width: usize,
        count: usize,
    ) -> Checked<()> {
        let count = self.for_all(count);
        // SAFETY: the caller's promise.
        let (from, to) = unsafe {
            let from = strided(pe, Side::Source, source, sst, width, count)?;
            (from, strided(pe, Side::Dest, dest, dst, width, count)?)
        };
        let from = (dest.cast_const() != source || dst != sst).then_some(from);
        Ok(coll::alltoall(&mut pe.engine().enter_as(&"shmem_alltoall"), self.comm(), from, to)?)
    }

    /// Combines the members' `source`s, element by element, in every member's `dest`. The two may
    /// be the same array. Every member gets the same bits.
    #[inline]
    pub unsafe fn reduce(
        &self,
        pe: &Pe,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        op: Op,
        primitive: Primitive,
    ) -> Checked<()> {
        let reduction = Reduction::predefined(op, Datatype::of(primitive))?;
        // SAFETY: the caller's promise.
        let (from, to) = unsafe {
            let from = symmetric(pe, Side::Source, source, primitive.size(), count)?;
            (from, symmetric(pe, Side::Dest, dest, primitive.size(), count)?)
        };
        if (1..to.len()).contains(&dest.addr().abs_diff(source.addr())) {
            let problem = "overlaps source; they must be the same array, or apart";
            return Err(Misuse::new("dest", problem));
        }
        let mut core = pe.engine().enter_as(&"shmem_reduce");
        Ok(coll::allreduce(&mut core, self.comm(), Some(from), to, &reduction)?)
    }

    /// Multiplies `count` by the number of members. The product saturates, so an overflow fails the
    /// check of the array's bounds.
    #[inline(always)]
    fn for_all(&self, count: usize) -> usize {
        count.saturating_mul(self.n_pes() as usize)
    }

    #[cold]
    fn no_such_root(&self, root: i32) -> Box<Misuse> {
        Misuse::new("PE_root", format!("is {root}, but the members are 0 to {}", self.n_pes() - 1))
    }
}

/// Which of a call's two arrays an argument is. Only the source may be a constant.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Source,
    Dest,
}

/// The `count` elements at `at`, if they are symmetric.
#[inline(always)]
unsafe fn symmetric(
    pe: &Pe,
    side: Side,
    at: *const u8,
    width: usize,
    count: usize,
) -> Checked<Buffer> {
    let len = count.saturating_mul(width);
    match side {
        Side::Source => pe.check_source("source", at, len)?,
        Side::Dest => pe.check_symmetric("dest", at, len)?,
    }
    // SAFETY: symmetric memory is valid, and the caller keeps others from it.
    Ok(unsafe { Buffer::bytes(at.cast_mut(), len) })
}

/// The `count` elements that lie `stride` elements apart from `at` on, if they are symmetric.
#[inline(always)]
unsafe fn strided(
    pe: &Pe,
    side: Side,
    at: *const u8,
    stride: isize,
    width: usize,
    count: usize,
) -> Checked<Buffer> {
    let stride_argument = if side == Side::Dest { "dst" } else { "sst" };
    if stride < 1 {
        let problem = format_args!("is {stride}; it must be at least 1");
        return Err(Misuse::new(stride_argument, problem));
    }
    let span = count
        .checked_sub(1)
        .map_or(0, |last| last.saturating_mul(stride as usize).saturating_add(1));
    // SAFETY: the caller's promise.
    let spanned = unsafe { symmetric(pe, side, at, width, span)? };
    if span == count {
        return Ok(spanned);
    }
    let layout =
        Datatype::hvector(count, width, stride * width as isize, Datatype::of(Primitive::Byte))
            .map_err(|error| Misuse::new(stride_argument, format!("is {stride}: {error}")))?;
    // SAFETY: the elements lie in the span that was checked.
    Ok(unsafe { Buffer::typed(at.cast_mut(), 1, &layout) })
}
