//! Fence, quiet, the barriers of all PEs, and locks.

use oshmem::engine::Checked;

use super::handles::{Handle, INVALID};
use super::state::Shmem;

#[inline(always)]
pub fn fence(shmem: &Shmem, ctx: Handle) -> Checked<()> {
    if ctx != INVALID {
        shmem.view(ctx)?.pe.fence();
    }
    Ok(())
}

#[inline(always)]
pub fn quiet(shmem: &Shmem, ctx: Handle) -> Checked<()> {
    if ctx != INVALID {
        shmem.view(ctx)?.pe.quiet();
    }
    Ok(())
}

#[inline(always)]
pub fn barrier_all(shmem: &Shmem) -> Checked<()> {
    shmem.pe.barrier_all()
}

#[inline(always)]
pub fn sync_all(shmem: &Shmem) -> Checked<()> {
    shmem.pe.sync_all()
}

pub unsafe fn set_lock(shmem: &Shmem, lock: *mut i64) -> Checked<()> {
    // SAFETY: the program guarantees that `lock` is a lock variable.
    unsafe { shmem.pe.set_lock(lock) }
}

/// Gives 0 if this PE has got the lock, and 1 if another holds it.
pub unsafe fn test_lock(shmem: &Shmem, lock: *mut i64) -> Checked<i32> {
    // SAFETY: the program guarantees that `lock` is a lock variable.
    unsafe { shmem.pe.test_lock(lock) }.map(|got| (!got).into())
}

pub unsafe fn clear_lock(shmem: &Shmem, lock: *mut i64) -> Checked<()> {
    // SAFETY: the program guarantees that `lock` is a lock variable.
    unsafe { shmem.pe.clear_lock(lock) }
}
