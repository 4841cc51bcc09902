//! A word in rank 0's memory, which the other ranks of a file change with one-sided atomics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use opal::buffer::Buffer;
use opal::datatype::Primitive;
use opal::op::Op;
use orte::proto::name::Name;

use crate::coll;
use crate::core::{Core, CoreGuard};
use crate::osc::{self, Location};
use crate::rma::{Area, Change};

pub(super) enum Counter {
    /// The word is on this rank, and the others address it by the number of its area.
    Here(Arc<AtomicU64>, u64),
    There(Location),
}

impl Counter {
    pub fn open(core: &mut Core, value: u64) -> Self {
        let word = Arc::new(AtomicU64::new(value));
        // SAFETY: `close` or `leave_open` comes before the drop, and the word changes only atomically.
        let memory = unsafe { Buffer::bytes(word.as_ptr().cast(), size_of::<u64>()) };
        Self::Here(word, core.rma.open_area(Area::of(memory)))
    }

    pub fn area(&self) -> u64 {
        if let Self::Here(_, area) = self { *area } else { 0 }
    }

    pub fn at(owner: Name, area: u64) -> Self {
        Self::There(Location::of_area(owner, area))
    }

    /// Withdraws the word from remote access. No rank may use the counter afterwards.
    pub fn close(&self, core: &mut Core) {
        if let Self::Here(_, area) = self {
            core.rma.close_area(*area);
        }
    }

    /// Leaks the word, so that other ranks may use the counter until the job ends.
    pub fn leave_open(&self) {
        if let Self::Here(word, _) = self {
            std::mem::forget(Arc::clone(word));
        }
    }

    /// Sets the counter and returns its old value. Only rank 0 may call this.
    pub fn replace(&self, value: u64) -> u64 {
        let Self::Here(word, _) = self else { unreachable!("only rank 0 sets a counter") };
        word.swap(value, SeqCst)
    }

    /// Adds `by` to the counter and returns its old value.
    pub fn advance(&self, core: &mut CoreGuard, by: u64) -> crate::Result<u64> {
        let place = match self {
            Self::Here(word, _) => return Ok(word.fetch_add(by, SeqCst)),
            Self::There(place) => *place,
        };
        let (mut by, mut old) = ([by], [0u64]);
        // SAFETY: the wait follows at once.
        let (operand, into) = unsafe { (coll::buffer(&mut by), coll::buffer(&mut old)) };
        let op_id =
            osc::update(core, place, Change::Apply(Op::Sum, Primitive::U64), operand, Some(into));
        osc::complete_at(core, op_id, place).map(|()| old[0])
    }
}
