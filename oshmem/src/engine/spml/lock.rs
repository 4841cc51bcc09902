//! Distributed locks, as MCS queue locks: PEs get a lock in the order in which they ask, and each
//! waits on its own memory.
//!
//! A lock's `long` has two halves. The first half, on the PE that is the lock's home, is the tail:
//! it names the last PE in the queue. The second half is each PE's own node in the queue. A PE is
//! named by its number plus one, so a lock of zeros is free.

use std::ffi::c_long;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::Amo;
use crate::engine::misuse::check_aligned;
use crate::engine::{Checked, Misuse, Pe};

const _: () = assert!(size_of::<c_long>() == 2 * size_of::<u32>());

/// A thread of this PE holds the lock or is in the queue. Other threads wait for the node.
const TAKEN: u32 = 1 << 31;
/// The PE ahead has passed the lock on.
const GRANTED: u32 = 1 << 30;
/// The bits that name the next PE in the queue.
const NEXT: u32 = GRANTED - 1;

struct Lock<'a> {
    pe: &'a Pe,
    tail: *mut u32,
    node: &'a AtomicU32,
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
        // The hash spreads the homes of locks over all PEs, however the locks are spaced in memory.
        let hash = (offset as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let home = (hash as u32 % pe.size) as i32;
        let tail = lock.cast::<u32>();
        // SAFETY: the `long` is symmetric and aligned.
        let node = unsafe { AtomicU32::from_ptr(tail.add(1)) };
        Ok(Self { pe, tail, node, home, name: pe.rank + 1, mapped })
    }

    fn update(&self, at: *mut u32, amo: Amo<u32>, pe: i32) -> Checked<u32> {
        // SAFETY: the program uses the `long` only as a lock.
        unsafe { self.pe.atomic(at, amo, pe) }.map_err(|misuse| Misuse::new("lock", misuse.problem))
    }

    /// Applies `amo` to the tail, and returns the name that it held.
    fn update_tail(&self, amo: Amo<u32>) -> Checked<u32> {
        let last = self.update(self.tail, amo, self.home)?;
        if last > self.pe.size { Err(not_a_lock()) } else { Ok(last) }
    }

    /// Sets `bits` in the node of the PE that `name` names.
    fn set_bits(&self, name: u32, bits: u32) -> Checked<()> {
        self.update(self.node.as_ptr(), Amo::Or(bits), name as i32 - 1).map(drop)
    }

    fn take_node(&self) -> Checked<bool> {
        match self.node.compare_exchange(0, TAKEN, AcqRel, Acquire) {
            Err(found) if found & TAKEN == 0 || found & NEXT > self.pe.size => Err(not_a_lock()),
            outcome => Ok(outcome.is_ok()),
        }
    }

    fn wait_for(&self, done: impl Fn(u32) -> bool) {
        self.pe.wait(self.mapped, || done(self.node.load(Acquire)));
    }
}

impl Pe {
    /// Waits for the lock.
    ///
    /// # Safety
    /// The program must use the `long` as a lock only.
    pub unsafe fn set_lock(&self, lock: *mut c_long) -> Checked<()> {
        let lock = Lock::new(self, lock)?;
        while !lock.take_node()? {
            lock.wait_for(|node| node == 0);
        }
        match lock.update_tail(Amo::Swap(lock.name))? {
            0 => {}
            ahead if ahead == lock.name => return Err(not_a_lock()),
            ahead => {
                lock.set_bits(ahead, lock.name)?;
                lock.wait_for(|node| node & GRANTED != 0);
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
        if lock.take_node()? {
            if lock.update_tail(Amo::CompareSwap(0, lock.name))? == 0 {
                return Ok(true);
            }
            lock.node.store(0, Release);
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
        if lock.node.load(Acquire) & TAKEN == 0 {
            return Err(Misuse::new("lock", "is not held by this PE"));
        }
        self.quiet();
        if lock.node.load(Acquire) & NEXT == 0 {
            if lock.update_tail(Amo::CompareSwap(lock.name, 0))? == lock.name {
                lock.node.store(0, Release);
                return Ok(());
            }
            // Another PE has joined the queue, and is about to write its name to our node.
            lock.wait_for(|node| node & NEXT != 0);
        }
        lock.set_bits(lock.node.swap(0, AcqRel) & NEXT, GRANTED)
    }
}
