//! The symmetric heap, and questions about addresses.

use std::ptr::{self, NonNull};

use oshmem::engine::Checked;

use super::handles::Handle;
use super::state::{self, Shmem};

/// The alignment that `malloc` gives, which suits any C type.
const ALIGNMENT: usize = 16;

fn or_null(at: Option<NonNull<u8>>) -> *mut u8 {
    at.map_or(ptr::null_mut(), NonNull::as_ptr)
}

pub fn malloc(shmem: &Shmem, size: usize) -> Checked<*mut u8> {
    align(shmem, ALIGNMENT, size)
}

pub fn calloc(shmem: &Shmem, count: usize, size: usize) -> Checked<*mut u8> {
    shmem.pe.allocate(count.saturating_mul(size), ALIGNMENT, true).map(or_null)
}

pub fn align(shmem: &Shmem, alignment: usize, size: usize) -> Checked<*mut u8> {
    shmem.pe.allocate(size, alignment, false).map(or_null)
}

pub fn realloc(shmem: &Shmem, old: *mut u8, size: usize) -> Checked<*mut u8> {
    shmem.pe.reallocate(old, size).map(or_null)
}

pub fn free(at: *mut u8) -> Checked<()> {
    state::release(|shmem| shmem.pe.free(at))
}

pub fn addr_accessible(shmem: &Shmem, at: *const u8, pe: i32) -> Checked<i32> {
    Ok(shmem.pe.is_accessible(at, pe).into())
}

#[inline(always)]
pub fn pointer(shmem: &Shmem, at: *const u8, pe: i32) -> Checked<*mut u8> {
    Ok(or_null(shmem.pe.direct(at, 1, pe)))
}

/// The address at which a team member's copy of `at` can be accessed directly, or null.
pub fn team_pointer(shmem: &Shmem, team: Handle, at: *const u8, member: i32) -> Checked<*mut u8> {
    let pe = shmem.team_or_none("team", team)?.and_then(|team| team.world_pe(member));
    pe.map_or(Ok(ptr::null_mut()), |pe| pointer(shmem, at, pe as i32))
}
