//! The shortcuts of the one-sided calls: they apply when both sides have the same predefined
//! datatype, and the target's memory is mapped into this process.
//!
//! The arguments of each must be what the MPI standard says.

use ompi::win::{self, TargetDisp, WindowId};
use opal::op::Op;

use crate::abi::handles::Handle;
use crate::abi::predefined::{self, Dense};
use crate::library;
use crate::prelude::*;

/// The address, count and datatype at the origin; the rank, displacement, count and datatype at the
/// target; and the window.
type Transfer = (*mut u8, i32, u32, i32, i64, i32, u32, u32);

/// A bad handle becomes a huge index here, which the engine declines. It declines a negative rank
/// or displacement in the same way.
#[inline(always)]
fn window(win: u32) -> WindowId {
    WindowId(win.wrapping_sub(WinId::BASE))
}

#[inline(always)]
unsafe fn short_arguments(
    abi: Abi,
    (base, count, datatype, rank, displacement, their_count, their_datatype, win): Transfer,
) -> Option<(TargetDisp, Buffer, &'static Dense)> {
    let dense = predefined::dense(abi, datatype)?;
    let len = count as u32 as usize * usize::from(dense.size);
    (is_ordinary(base) && count >= 0 && (count, datatype) == (their_count, their_datatype)).then(
        || {
            // SAFETY: the caller passes valid MPI arguments.
            (
                (window(win), rank as u32, displacement as usize),
                unsafe { Buffer::bytes(base, len) },
                dense,
            )
        },
    )
}

#[inline(always)]
fn operation(abi: Abi, op: u32) -> Option<Op> {
    if op == MPI_SUM.handle(abi) { Some(Op::Sum) } else { predefined::op(abi, op) }
}

#[inline(always)]
pub unsafe fn put(abi: Abi, arguments: Transfer) -> Option<()> {
    // SAFETY: the caller passes valid MPI arguments.
    let (spot, buffer, _) = unsafe { short_arguments(abi, arguments) }?;
    win::put_short(&mut *library::try_enter()?, spot, &buffer)
}

#[inline(always)]
pub unsafe fn get(abi: Abi, arguments: Transfer) -> Option<()> {
    // SAFETY: the caller passes valid MPI arguments.
    let (spot, buffer, _) = unsafe { short_arguments(abi, arguments) }?;
    win::get_short(&mut *library::try_enter()?, spot, &buffer)
}

#[inline(always)]
pub unsafe fn accumulate(
    abi: Abi,
    arguments: (*mut u8, i32, u32, i32, i64, i32, u32, u32, u32),
) -> Option<()> {
    let (base, count, datatype, rank, at, their_count, their_datatype, op, win) = arguments;
    let transfer = (base, count, datatype, rank, at, their_count, their_datatype, win);
    // SAFETY: the caller passes valid MPI arguments.
    let (spot, buffer, dense) = unsafe { short_arguments(abi, transfer) }?;
    let op = operation(abi, op).filter(|&op| op != Op::NoOp)?;
    win::update_short(&mut *library::try_enter()?, spot, (op, dense.primitive), &buffer, None)
}

#[inline(always)]
pub unsafe fn fetch_and_op(
    abi: Abi,
    (origin, result, datatype, rank, at, op, win): (usize, usize, u32, i32, i64, u32, u32),
) -> Option<()> {
    let op = operation(abi, op)?;
    let origin = if op == Op::NoOp { result } else { origin };
    let element = |address: usize| {
        let base = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: the caller passes valid MPI arguments.
        unsafe { short_arguments(abi, (base, 1, datatype, rank, at, 1, datatype, win)) }
    };
    let ((spot, operand, dense), (_, old, _)) = (element(origin)?, element(result)?);
    win::update_short(
        &mut *library::try_enter()?,
        spot,
        (op, dense.primitive),
        &operand,
        Some(&old),
    )
}

#[inline(always)]
pub fn win_flush(_: Abi, (rank, win): (i32, u32)) -> Option<()> {
    win::flush_short(&mut *library::try_enter()?, window(win), rank as u32, true)
}

#[inline(always)]
pub fn win_flush_local(_: Abi, (rank, win): (i32, u32)) -> Option<()> {
    win::flush_short(&mut *library::try_enter()?, window(win), rank as u32, false)
}
