//! The commonest calls: plain bytes, on a mapped target whose epoch is open.
//!
//! Each function either does the whole call and returns `Some`, or does nothing and returns `None`.
//! No function allocates or waits.

use opal::buffer::Buffer;
use opal::datatype::Primitive;
use opal::op::Op;

use super::{Window, WindowId, Windows};
use crate::core::Core;
use crate::rma::UpdateLock;

/// Where an operation starts: a window, a rank and a displacement, none of them checked.
pub type TargetDisp = (WindowId, u32, usize);

/// The most bytes that are updated here. Longer updates must release the update lock now and then.
const LONGEST_UPDATE: usize = 4096;

/// Does the commonest folds of one word with no call, and says whether this was one.
#[inline(always)]
unsafe fn fold_word(
    op: Op,
    primitive: Primitive,
    from: *mut u8,
    into: *mut u8,
    len: usize,
) -> bool {
    use Primitive::{F64, I32, I64, Long, U32, U64, ULong};
    macro_rules! fold {
        ($word:ty, $rule:expr) => {{
            let (from, into) = (from.cast::<$word>(), into.cast::<$word>());
            // SAFETY: the caller vouches for `len` bytes of each.
            unsafe { into.write_unaligned($rule(from.read_unaligned(), into.read_unaligned())) };
            true
        }};
    }
    match (op, primitive, len) {
        (Op::Sum, F64, 8) => fold!(f64, |a: f64, b: f64| a + b),
        (Op::Sum, I64 | U64 | Long | ULong, 8) => fold!(u64, u64::wrapping_add),
        (Op::Sum, I32 | U32, 4) => fold!(u32, u32::wrapping_add),
        _ => false,
    }
}

/// Folds `from` into `into`. It does nothing and returns false if `op` is not defined on
/// `primitive`.
#[inline(never)]
unsafe fn fold(op: Op, primitive: Primitive, from: *mut u8, into: *mut u8, len: usize) -> bool {
    // SAFETY: the caller vouches for `len` bytes of each.
    unsafe {
        match op {
            Op::NoOp => {}
            Op::Replace => crate::rma::copy(&Buffer::bytes(from, len), &Buffer::bytes(into, len)),
            _ => match op.kernel(primitive) {
                Some(kernel) => kernel.apply(from, into, into, len),
                None => return false,
            },
        }
    }
    true
}

#[inline(never)]
unsafe fn copy_any(from: *mut u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes of each.
    unsafe { crate::rma::copy(&Buffer::bytes(from, len), &Buffer::bytes(to, len)) }
}

#[inline(always)]
unsafe fn copy(from: *mut u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes of each.
    unsafe {
        match len {
            8 => to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned()),
            _ => copy_any(from, to, len),
        }
    }
}

/// The address of the `len` bytes at a target, and their update lock. It marks the window as used.
#[inline(always)]
fn resolve(
    core: &mut Core,
    (id, rank, at): TargetDisp,
    len: usize,
    stores: bool,
) -> Option<(*mut u8, UpdateLock)> {
    let window: &mut Window = core.upper.get_mut::<Windows>().get_mut(id.0 as usize)?;
    let target = window.targets.get(rank as usize)?;
    let (mapped, offset) = (target.mapped?, at.checked_mul(target.unit)?);
    if !(window.all_open | target.open) || len == 0 || len > target.len.checked_sub(offset)? {
        return None;
    }
    window.used = true;
    window.stored |= stores;
    Some((mapped.start.as_ptr().wrapping_add(offset), mapped.update_lock))
}

/// Stores a buffer in the target's memory.
#[inline(always)]
pub fn put_short(core: &mut Core, to: TargetDisp, from: &Buffer) -> Option<()> {
    let (ours, (theirs, _)) = (from.contiguous()?, resolve(core, to, from.len(), true)?);
    // SAFETY: the buffer's maker vouched for it, and that many bytes lie in the part.
    unsafe { copy(ours, theirs, from.len()) };
    Some(())
}

/// Fills a buffer from the target's memory.
#[inline(always)]
pub fn get_short(core: &mut Core, from: TargetDisp, into: &Buffer) -> Option<()> {
    let (ours, (theirs, _)) = (into.contiguous()?, resolve(core, from, into.len(), false)?);
    // SAFETY: the buffer's maker vouched for it, and that many bytes lie in the part.
    unsafe { copy(theirs, ours, into.len()) };
    Some(())
}

/// Combines elements of `primitive` with the target's. `old` gets what the target held, and may be
/// the operand if that is one word.
#[inline(always)]
pub fn update_short(
    core: &mut Core,
    at: TargetDisp,
    (op, primitive): (Op, Primitive),
    operand: &Buffer,
    old: Option<&Buffer>,
) -> Option<()> {
    let (ours, len) = (operand.contiguous()?, operand.len());
    if len > LONGEST_UPDATE || old.is_some_and(|old| old.len() != len || len > 8) {
        return None;
    }
    let old = if let Some(old) = old { Some(old.contiguous()?) } else { None };
    let ((theirs, update_lock), mut held) = (resolve(core, at, len, true)?, [0u8; 8]);
    // SAFETY: the buffers' makers vouched for them, `len` bytes lie in the part, and `held` is long
    // enough if it is used.
    unsafe {
        let done = update_lock.try_with(
            #[inline(always)]
            || {
                if old.is_some() {
                    copy(theirs, held.as_mut_ptr(), len);
                }
                fold_word(op, primitive, ours, theirs, len)
                    || fold(op, primitive, ours, theirs, len)
            },
        )?;
        if let Some(old) = old.filter(|_| done) {
            copy(held.as_mut_ptr(), old, len);
        }
        done.then_some(())
    }
}

/// Completes the operations on a locked rank locally, and with `remotely` at the target too.
#[inline(always)]
pub fn flush_short(core: &mut Core, id: WindowId, rank: u32, remotely: bool) -> Option<()> {
    let window = core.upper.get_mut::<Windows>().get_mut(id.0 as usize)?;
    let target = window.targets.get(rank as usize)?;
    if !(window.passive & (window.all_open | target.open)) || target.mapped.is_none() {
        return None;
    }
    window.credit = window.credit.checked_sub(1)?;
    window.finish_mapped(remotely);
    Some(())
}
