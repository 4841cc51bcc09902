//! Untyped OpenSHMEM, which the C library and the Rust API both wrap.
//!
//! A symmetric address is a local pointer, and a `pe` is a number in the world team. Each operation
//! has an inlined fast path for a target whose memory is mapped into this process. A cold function
//! does the rest: it uses the network, or reports what is wrong with the arguments.

mod context;
mod env;
mod fork;
mod memheap;
mod misuse;
mod scoll;
mod segment;
mod spml;
mod start;
mod statics;
mod team;

use std::sync::atomic::{AtomicBool, AtomicU32};

use ompi::engine::Engine;
use ompi::request::CommId;

pub use context::Context;
pub use env::{VENDOR, VERSION};
pub use misuse::{Checked, Misuse};
pub use spml::{Amo, Comparison, Completion, SignalOp, Values, Watch, Watched, Word};
pub use statics::{Statics, prepare};
pub use team::{Team, TeamConfig, Teams};

use memheap::Heap;
use segment::Segments;
use spml::Traffic;

/// One processing element. Many threads may use it once [`Engine::allow_threads`] was called.
pub struct Pe {
    segments: Segments,
    traffic: Traffic,
    /// Whether PEs share processors, in which case a wait must not spin.
    oversubscribed: bool,
    /// Counts the atomic operations that changed nothing while the host is oversubscribed.
    polls: AtomicU32,
    /// The state of the generator that picks where a search for any of several variables starts.
    random_state: AtomicU32,
    engine: &'static Engine,
    world: CommId,
    rank: u32,
    size: u32,
    heap: Heap,
    closed: AtomicBool,
}

impl Pe {
    /// The MPI engine, which reaches the memory that is not mapped into this process.
    #[inline(always)]
    pub fn engine(&self) -> &'static Engine {
        self.engine
    }

    /// This PE's number.
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of PEs.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// A communicator of all PEs, which MPI calls do not use.
    #[inline(always)]
    pub fn world(&self) -> CommId {
        self.world
    }

    /// Refuses a PE that the job does not have.
    #[inline]
    fn check_pe(&self, pe: i32) -> Checked<u32> {
        if (pe as u32) < self.size {
            return Ok(pe as u32);
        }
        Err(Misuse::new("pe", format_args!("is {pe}, but the job has PEs 0 to {}", self.size - 1)))
    }
}
