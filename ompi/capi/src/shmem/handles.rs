//! The handles of teams and contexts. A look-up takes no lock, and refuses any value that is not a
//! living object's: no value is used twice, or for both kinds.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use slab::Slab;

/// A `shmem_ctx_t` or a `shmem_team_t`: a serial number and a slot, or one of the constants.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

pub const INVALID: Handle = Handle(0);
pub const CTX_DEFAULT: Handle = Handle(1);
pub const TEAM_WORLD: Handle = Handle(2);
pub const TEAM_SHARED: Handle = Handle(3);

/// How many objects of a kind can live at once.
pub const SLOTS: usize = 1 << 16;

static SERIAL: AtomicUsize = AtomicUsize::new(1);

pub struct Handles<T> {
    slots: Box<[AtomicPtr<(Handle, T)>]>,
    /// The handle in each slot that is taken.
    taken: Mutex<Slab<Handle>>,
}

impl<T> Handles<T> {
    pub fn new() -> Self {
        // SAFETY: zeros are null pointers. Pages that are never touched take no memory.
        let slots = unsafe { Box::new_zeroed_slice(SLOTS).assume_init() };
        Self { slots, taken: Mutex::default() }
    }

    fn taken(&self) -> MutexGuard<'_, Slab<Handle>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores an object and gives its handle, or `None` if all slots are taken.
    pub fn insert(&self, object: T) -> Option<Handle> {
        let mut taken = self.taken();
        let slot = self.slots.get(taken.vacant_key())?;
        let handle = Handle(SERIAL.fetch_add(1, Relaxed) * SLOTS + taken.vacant_key());
        taken.insert(handle);
        slot.store(Box::into_raw(Box::new((handle, object))), Release);
        Some(handle)
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<&T> {
        // SAFETY: a slot is null or holds a box, which `remove` frees only when nobody uses it.
        let (own, object) = unsafe { self.slots.get(handle.0 % SLOTS)?.load(Acquire).as_ref()? };
        (*own == handle).then_some(object)
    }

    /// # Safety
    /// No reference to the object may be in use.
    pub unsafe fn remove(&self, handle: Handle) -> Option<T> {
        let (mut taken, slot) = (self.taken(), handle.0 % SLOTS);
        taken.get(slot).filter(|&&own| own == handle)?;
        taken.remove(slot);
        // SAFETY: a slot that is taken holds a box.
        Some(unsafe { Box::from_raw(self.slots[slot].swap(ptr::null_mut(), AcqRel)) }.1)
    }

    /// The handles of the objects that are `wanted`.
    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        let taken = self.taken();
        let handles = taken.iter().map(|(_, &handle)| handle);
        handles.filter(|&handle| self.get(handle).is_some_and(&wanted)).collect()
    }
}
