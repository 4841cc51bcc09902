//! The few transfers of plain words that making a communicator needs. All of them block.
//!
//! They travel on the parent's collective context, where no receive of the program's can match them.

use bytemuck::Pod;
use opal::buffer::Buffer;

use crate::Result;
use crate::engine::{CommId, Inside, Root};
use crate::group::Group;

/// Sets a program's tag apart from those of collectives.
const CONSTRUCTION: u32 = 1 << 31;

/// # Safety
/// The operation that gets the buffer must complete while `values` is still borrowed.
unsafe fn buffer<T: Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: the caller's promise; any bytes make a valid `T`.
    unsafe { Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
}

impl Inside<'_> {
    /// Every peer's `value`, in rank order.
    pub(crate) fn collect<T: Pod>(&mut self, comm: CommId, value: T) -> Result<Vec<T>> {
        let mut own = [value];
        let mut all = vec![T::zeroed(); self.comm(comm)?.peers() as usize];
        // SAFETY: the call blocks.
        unsafe { self.allgather(comm, Some(buffer(&mut own)), buffer(&mut all))? };
        Ok(all)
    }

    /// Gives each rank its one of `lists`, and returns those given to this one, joined in rank order.
    pub(super) fn route<T: Pod>(&mut self, comm: CommId, mut lists: Vec<Vec<T>>) -> Result<Vec<T>> {
        let mut lens: Vec<u64> = lists.iter().map(|list| list.len() as u64).collect();
        // SAFETY: the call blocks.
        self.alltoall(comm, None, unsafe { buffer(&mut lens) })?;
        let mut given: Vec<_> = lens.iter().map(|&len| vec![T::zeroed(); len as usize]).collect();
        let blocks = |lists: &mut [Vec<T>]| -> Vec<_> {
            // SAFETY: the call that gets them blocks.
            lists.iter_mut().map(|list| unsafe { buffer(list) }).collect()
        };
        self.alltoallv(comm, Some(&blocks(&mut lists)), &blocks(&mut given))?;
        Ok(given.concat())
    }

    /// Gives every rank the root's `words`.
    pub(crate) fn spread(&mut self, comm: CommId, root: u32, words: &mut [u64]) -> Result<()> {
        // SAFETY: the call blocks.
        self.bcast(comm, unsafe { buffer(words) }, Root::Rank(root))
    }

    /// Gives every member of `group`, a part of `comm`, the words of its rank 0. The members first
    /// report up a binary tree, so that none returns before all have entered.
    pub(super) fn meet_among(
        &mut self,
        comm: CommId,
        group: &Group,
        rank: u32,
        tag: u32,
        words: &mut [u64],
    ) -> Result<()> {
        let whole = self.comm(comm)?.group().clone();
        let address =
            |rank| whole.rank_of(group.name(rank)).expect("the group is part of the communicator");
        let children = (2 * rank + 1..group.size()).take(2).map(address);
        for child in children.clone() {
            let report = self.coll_irecv(comm, child, CONSTRUCTION | tag, Buffer::EMPTY)?;
            self.wait(report)?;
        }
        if rank > 0 {
            let answer = self.swap(comm, address((rank - 1) / 2), tag, &mut [], words.len())?;
            words.copy_from_slice(&answer);
        }
        for child in children {
            // SAFETY: the wait follows at once.
            let request =
                self.coll_isend(comm, child, CONSTRUCTION | tag, unsafe { buffer(words) })?;
            self.wait(request)?;
        }
        Ok(())
    }

    /// Sends `words` to a peer that does the same, and returns its `expected` words.
    pub(crate) fn swap(
        &mut self,
        comm: CommId,
        peer: u32,
        tag: u32,
        words: &mut [u64],
        expected: usize,
    ) -> Result<Vec<u64>> {
        let mut answer = vec![0; expected];
        // SAFETY: both requests are waited for before anything returns.
        let (outgoing, incoming) = unsafe { (buffer(words), buffer(&mut answer)) };
        let send = self.coll_isend(comm, peer, CONSTRUCTION | tag, outgoing)?;
        let received = self
            .coll_irecv(comm, peer, CONSTRUCTION | tag, incoming)
            .and_then(|request| self.wait(request));
        self.wait(send)?;
        received?.check()?;
        Ok(answer)
    }
}
