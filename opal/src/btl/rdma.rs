//! Reading and writing a peer's memory without its help, on the links that can.

use super::LinkId;
use crate::buffer::Buffer;

bitflags::bitflags! {
    /// What a link can do.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RdmaOps: u8 {
        /// Carry frames.
        const SEND = 1;
        /// Write to the peer's memory.
        const PUT = 2;
        /// Read it.
        const GET = 4;
        /// Change a word of it atomically.
        const ATOMICS = 8;
        /// Do so atomically against the peer's processors too.
        const COHERENT = 16;
    }
}

/// The keys to some memory, one for each device of the process that owns it.
pub type RemoteKey = [u32; 4];

/// Memory that a process has opened to its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryHandle {
    /// Where it starts.
    pub address: u64,
    /// What opens it.
    pub keys: RemoteKey,
}

/// Which way bytes move, as seen by the process that moves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Put,
    /// From it.
    Get,
}

/// A change to an aligned word of 8 bytes, which gives back what the word held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds this.
    FetchAdd(u64),
    /// Stores the second if the word equals the first.
    CompareSwap(u64, u64),
}

/// Transfers end in a [`LinkEvent`](super::LinkEvent) that carries the caller's token.
pub trait Rdma {
    /// What `link` can do.
    fn rdma_ops(&mut self, link: LinkId) -> RdmaOps;

    /// Opens a contiguous buffer to the peers' operations of these kinds, until the number that
    /// comes with the loan is withdrawn. `None` if the memory cannot be registered.
    fn register(&mut self, buffer: &Buffer, to: RdmaOps) -> Option<(u32, MemoryHandle)>;

    /// As [`Rdma::register`], for one transfer of the whole buffer by the peer behind a link. What it
    /// writes may be read only once it has said so, in a frame with a header and no payload.
    fn register_for_transfer(
        &mut self,
        _: LinkId,
        buffer: &Buffer,
        to: RdmaOps,
    ) -> Option<(u32, MemoryHandle)> {
        self.register(buffer, to)
    }

    /// Ends a loan.
    fn deregister(&mut self, number: u32);

    /// Starts to move all of a contiguous buffer, and goes on through failures of the link, unless
    /// that moves to another transport. False if the memory cannot be registered.
    fn transfer(
        &mut self,
        link: LinkId,
        way: Direction,
        ours: &Buffer,
        theirs: MemoryHandle,
        token: u32,
    ) -> bool;

    /// Starts an atomic operation, which is never done twice. False if there is no room for it now.
    fn atomic(&mut self, link: LinkId, atomic: Atomic, word: MemoryHandle, token: u32) -> bool;
}
