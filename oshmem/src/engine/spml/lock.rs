//! Locks that PEs get in the order of asking, each waiting on its own memory.
//!
//! The waiting PEs form a queue. A lock's `long` has two halves: the first, on one PE that is the
//! lock's home, names the last PE in the queue; the second is each PE's own place in it. A PE is
//! named by its number plus one, so a lock of zeros is free.

use std::ffi::c_long;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::Amo;
use crate::engine::misuse::check_aligned;
use crate::engine::{Checked, Misuse, Pe};

const _: () = assert!(size_of::<c_long>() == 2 * size_of::<u32>());

/// A thread of this PE holds the lock or is in the queue. Any others wait for the place.
const TAKEN: u32 = 1 << 31;
/// The PE ahead has passed the lock on.
const GRANTED: u32 = 1 << 30;
/// The bits that name the PE behind.
const NEXT: u32 = GRANTED - 1;

struct Lock<'a> {
    pe: &'a Pe,
    tail: *mut u32,
    place: &'a AtomicU32,
    home: i32,
    name: u32,
    mapped: bool,
}

fn not_a_lock() -> Box<Misuse> {
    Misuse::new("lock", "holds a stray value; set it to 0 on every PE before its first use")
}

impl<'a> Lock<'a> {
    fn new(pe: &'a Pe, lock: *mut c_long) -> Checked<Self> {
        let (mapped, offset) = pe.locate("lock", lock.cast(), size_of::<c_long>())?;
        check_aligned("lock", lock)?;
        // Locks have their homes all over the job, whatever the distance between them.
        let hash = (offset as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let home = (hash as u32 % pe.size) as i32;
        let tail = lock.cast::<u32>();
        // SAFETY: the `long` is symmetric and aligned.
        let place = unsafe { AtomicU32::from_ptr(tail.add(1)) };
        Ok(Self { pe, tail, place, home, name: pe.rank + 1, mapped })
    }

    fn update(&self, at: *mut u32, amo: Amo<u32>, pe: i32) -> Checked<u32> {
        // SAFETY: the program gave the `long` up to be a lock.
        unsafe { self.pe.atomic(at, amo, pe) }.map_err(|misuse| Misuse::new("lock", misuse.problem))
    }

    /// Applies `amo` to the tail, and returns the name that it held.
    fn update_tail(&self, amo: Amo<u32>) -> Checked<u32> {
        let last = self.update(self.tail, amo, self.home)?;
        if last > self.pe.size { Err(not_a_lock()) } else { Ok(last) }
    }

    /// Sets `bits` in the place of the PE of this name.
    fn tell(&self, name: u32, bits: u32) -> Checked<()> {
        self.update(self.place.as_ptr(), Amo::Or(bits), name as i32 - 1).map(drop)
    }

    fn take_place(&self) -> Checked<bool> {
        match self.place.compare_exchange(0, TAKEN, AcqRel, Acquire) {
            Err(found) if found & TAKEN == 0 || found & NEXT > self.pe.size => Err(not_a_lock()),
            outcome => Ok(outcome.is_ok()),
        }
    }

    fn wait_for(&self, done: impl Fn(u32) -> bool) {
        self.pe.wait(self.mapped, || done(self.place.load(Acquire)));
    }
}

impl Pe {
    /// Waits for the lock.
    ///
    /// # Safety
    /// The program must use the `long` as a lock only.
    pub unsafe fn set_lock(&self, lock: *mut c_long) -> Checked<()> {
        let lock = Lock::new(self, lock)?;
        while !lock.take_place()? {
            lock.wait_for(|place| place == 0);
        }
        match lock.update_tail(Amo::Swap(lock.name))? {
            0 => {}
            ahead if ahead == lock.name => return Err(not_a_lock()),
            ahead => {
                lock.tell(ahead, lock.name)?;
                lock.wait_for(|place| place & GRANTED != 0);
            }
        }
        Ok(())
    }

    /// Takes the lock if it is free, and says if it did. (The C call returns 0 for true.)
    ///
    /// # Safety
    /// As for [`Pe::set_lock`].
    pub unsafe fn test_lock(&self, lock: *mut c_long) -> Checked<bool> {
        let lock = Lock::new(self, lock)?;
        if lock.take_place()? {
            if lock.update_tail(Amo::CompareSwap(0, lock.name))? == 0 {
                return Ok(true);
            }
            lock.place.store(0, Release);
        }
        self.progress();
        Ok(false)
    }

    /// Completes this PE's operations, and passes the lock on.
    ///
    /// # Safety
    /// As for [`Pe::set_lock`].
    pub unsafe fn clear_lock(&self, lock: *mut c_long) -> Checked<()> {
        let lock = Lock::new(self, lock)?;
        if lock.place.load(Acquire) & TAKEN == 0 {
            return Err(Misuse::new("lock", "is not held by this PE"));
        }
        self.quiet();
        if lock.place.load(Acquire) & NEXT == 0 {
            if lock.update_tail(Amo::CompareSwap(lock.name, 0))? == lock.name {
                lock.place.store(0, Release);
                return Ok(());
            }
            // Somebody has joined the queue, and is about to say so.
            lock.wait_for(|place| place & NEXT != 0);
        }
        lock.tell(lock.place.swap(0, AcqRel) & NEXT, GRANTED)
    }
}
