//! Reading and writing a peer's memory without its help, on the links that can. The layers above
//! pass remote keys between processes, and must not know what the keys hold.

use super::components::{each_open, find_open};
use super::transport::NetworkTransport;
use super::{Kind, LinkId, Transports};
use crate::buffer::Buffer;

bitflags::bitflags! {
    /// RDMA operations. The bits are published in addresses.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RdmaOps: u8 {
        /// Write to the peer's memory.
        const PUT = 2;
        /// Read the peer's memory.
        const GET = 4;
        /// Change a word of the peer's memory atomically.
        const ATOMICS = 8;
        /// The atomic operations are also atomic against those of the peer's processors.
        const COHERENT = 16;
    }
}

/// Opaque bytes that open registered memory to a peer. Only the transport that made them reads them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteKey(pub [u8; 16]);

impl RemoteKey {
    /// The bytes as two words, for a header that is made of words.
    pub fn to_words(self) -> [u64; 2] {
        std::array::from_fn(|at| u64::from_le_bytes(self.0.as_chunks().0[at]))
    }

    /// The inverse of [`RemoteKey::to_words`].
    pub fn from_words([low, high]: [u64; 2]) -> Self {
        Self((u128::from(high) << 64 | u128::from(low)).to_le_bytes())
    }
}

/// What a peer needs in order to reach registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryHandle {
    /// Where the memory starts in its owner.
    pub address: u64,
    /// The key that opens the memory.
    pub key: RemoteKey,
}

/// Which way bytes move, as seen by the process that moves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Put,
    /// From the peer.
    Get,
}

/// A change to an aligned word of 8 bytes, which gives back what the word held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds this value.
    FetchAdd(u64),
    /// Stores the second value if the word equals the first.
    CompareSwap(u64, u64),
}

/// RDMA. An operation ends in a [`LinkEvent`](super::LinkEvent) that carries the caller's token.
/// The defaults refuse everything, and a transport refuses every link that it does not own.
pub trait Rdma {
    /// The operations that `link` can do.
    fn rdma_ops(&self, _: LinkId) -> RdmaOps {
        RdmaOps::empty()
    }

    /// Opens a contiguous buffer to these operations of any peer, and returns the registration's
    /// number and the handle for the peers. `None` if the memory cannot be registered.
    fn register(&mut self, _: &Buffer, _: RdmaOps) -> Option<(u32, MemoryHandle)> {
        None
    }

    /// Registers a buffer for one transfer of all of it by the peer behind a link. What the peer
    /// writes may be read only once it has said so, in a frame with a header and no payload.
    fn register_for_transfer(
        &mut self,
        _: LinkId,
        buffer: &Buffer,
        to: RdmaOps,
    ) -> Option<(u32, MemoryHandle)> {
        self.register(buffer, to)
    }

    /// Ends the registration with this number.
    fn deregister(&mut self, _number: u32) {}

    /// Starts to move all of a contiguous buffer. The transfer survives failures of the link, unless
    /// the link moves to another transport. False if the memory cannot be registered.
    fn transfer(&mut self, _: LinkId, _: Direction, _: &Buffer, _: MemoryHandle, _: u32) -> bool {
        false
    }

    /// Starts an atomic operation, which is never done twice. False if there is no room for it now.
    fn atomic(&mut self, _: LinkId, _: Atomic, _: MemoryHandle, _token: u32) -> bool {
        false
    }
}

const KINDS: u32 = Kind::ALL.len() as u32;

/// Makes a transport's number for a registration unique among all transports.
fn tagged(kind: Kind) -> impl Fn((u32, MemoryHandle)) -> (u32, MemoryHandle) {
    move |(number, handle)| (number * KINDS + kind as u32, handle)
}

impl Rdma for Transports {
    #[inline]
    fn rdma_ops(&self, link: LinkId) -> RdmaOps {
        let mut ops = RdmaOps::empty();
        each_open!(&self.network.open, |_, it| ops |= it.rdma_ops(link));
        ops
    }

    /// A handle holds one key, so the memory is registered with the best transport that has RDMA.
    fn register(&mut self, buffer: &Buffer, to: RdmaOps) -> Option<(u32, MemoryHandle)> {
        find_open!(&mut self.network.open, |kind, it| {
            (!it.capabilities().rdma.is_empty()).then(|| it.register(buffer, to).map(tagged(kind)))
        })?
    }

    fn register_for_transfer(
        &mut self,
        link: LinkId,
        buffer: &Buffer,
        to: RdmaOps,
    ) -> Option<(u32, MemoryHandle)> {
        find_open!(&mut self.network.open, |kind, it| {
            it.register_for_transfer(link, buffer, to).map(tagged(kind))
        })
    }

    fn deregister(&mut self, number: u32) {
        each_open!(&mut self.network.open, |kind, it| if number % KINDS == kind as u32 {
            it.deregister(number / KINDS)
        });
    }

    fn transfer(
        &mut self,
        link: LinkId,
        way: Direction,
        ours: &Buffer,
        theirs: MemoryHandle,
        token: u32,
    ) -> bool {
        let (open, mut started) = (&mut self.network.open, false);
        each_open!(open, |_, it| started |= it.transfer(link, way, ours, theirs, token));
        started
    }

    fn atomic(&mut self, link: LinkId, atomic: Atomic, word: MemoryHandle, token: u32) -> bool {
        let (open, mut started) = (&mut self.network.open, false);
        each_open!(open, |_, it| started |= it.atomic(link, atomic, word, token));
        started
    }
}
