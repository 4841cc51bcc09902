//! The words of a rank's control block. They change only by atomic additions, so their owner need
//! not be in a call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use opal::buffer::Buffer;
use opal::datatype::Primitive;
use opal::op::Op;

use super::{Change, Window};
use crate::Result;
use crate::core::CoreGuard;
use crate::osc::{self, Location};

/// The length of a control block. The update lock has the first cache line to itself.
pub(super) const CONTROL_LEN: usize = 128;

/// What a word counts. The value is its offset.
#[derive(Clone, Copy)]
pub(super) enum Count {
    /// The requests for the lock of MPI_Win_lock.
    Requests = 64,
    /// The releases of that lock.
    Releases = 72,
    /// The ranks that have abandoned the window.
    Abandonments = 80,
}

/// A word of a control block. It is valid until its window is freed.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Mapped(&'static AtomicU64),
    Remote(Location),
}

impl Window {
    #[inline]
    pub(super) fn word(&self, rank: u32, count: Count) -> Word {
        let offset = count as usize;
        match self.control.mapped(rank) {
            // SAFETY: the word is aligned and in the block, and no window is freed during a call on it.
            Some(block) => Word::Mapped(unsafe { block.add(offset).cast().as_ref() }),
            None => Word::Remote(self.control.location(rank, offset)),
        }
    }
}

/// Starts an addition, and with `old` waits for what the word held.
fn add_remotely(
    core: &mut CoreGuard,
    location: Location,
    amount: u64,
    old: Option<&mut u64>,
) -> Result<()> {
    // SAFETY: the operation is complete before the borrow ends.
    let old = old.map(|old| unsafe { Buffer::bytes(std::ptr::from_mut(old).cast(), 8) });
    let add = Change::Apply(Op::Sum, Primitive::U64);
    let start = |amount: &Buffer| osc::update(core, location, add, amount.clone(), old);
    // SAFETY: an operand is only read, and one this short is copied before the call returns.
    let op_id = unsafe { Buffer::reading(&amount.to_ne_bytes(), start) };
    osc::complete_at(core, op_id, location)
}

#[inline]
pub(super) fn fetch_add(core: &mut CoreGuard, word: Word, amount: u64) -> Result<u64> {
    let mut old = 0;
    match word {
        Word::Mapped(word) => old = word.fetch_add(amount, SeqCst),
        Word::Remote(location) => add_remotely(core, location, amount, Some(&mut old))?,
    }
    Ok(old)
}

/// Adds to a word without waiting for an answer. The addition arrives with no further call of ours.
#[inline]
pub(super) fn add(core: &mut CoreGuard, word: Word, amount: u64) -> Result<()> {
    match word {
        Word::Mapped(word) => _ = word.fetch_add(amount, SeqCst),
        Word::Remote(location) => {
            add_remotely(core, location, amount, None)?;
            osc::wait_until_sent(core, location)?;
        }
    }
    Ok(())
}
