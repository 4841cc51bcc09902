//! Atomic changes to elements of memory, as the processor makes them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};
use opal::op::Op;

use crate::scratch::apply_kernel;
use crate::{Error, ErrorClass, Result};

/// The operations, in the order of their numbers on the wire.
const OPS: [Op; 14] = {
    use Op::*;
    [Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, MaxLoc, MinLoc, Replace, NoOp]
};

/// The size of the widest primitive.
const WIDEST: usize = 32;

/// What happens to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The element is only read. There is no operand.
    Read(Primitive),
    /// The element is replaced by the operand's element.
    Replace(Primitive),
    /// The operand's element is combined with the element by this operation.
    Apply(Op, Primitive),
    /// The operand is two values. If the one element equals the first, it becomes the second.
    CompareSwap(Primitive),
}

/// The longest element that can be compared and swapped.
pub const WIDEST_SWAP: usize = 16;

impl Change {
    /// What `op` does to the elements of `datatype`.
    pub fn of(op: Op, datatype: &Datatype) -> Result<Self> {
        // Nothing is computed for the first two, so their elements may be of mixed types.
        match (op, datatype.primitive()) {
            (Op::NoOp, of) => Ok(Self::Read(of.unwrap_or(Primitive::Byte))),
            (Op::Replace, of) => Ok(Self::Replace(of.unwrap_or(Primitive::Byte))),
            (_, Some(of)) if datatype.size() == 0 || op.kernel(of).is_some() => {
                Ok(Self::Apply(op, of))
            }
            (_, Some(of)) => {
                let why = format_args!("the operation {op:?} does not apply to elements of {of:?}");
                Err(Error::new(ErrorClass::Op, why))
            }
            (_, None) => {
                let why = "the target's datatype must be made of one predefined datatype";
                Err(Error::new(ErrorClass::Type, why))
            }
        }
    }

    /// The comparing and swapping of one element of `datatype`.
    pub fn compare_swap(datatype: &Datatype) -> Result<Self> {
        let comparable = |of: &Primitive| {
            of.size() == datatype.size()
                && of.size() <= WIDEST_SWAP
                && of.pair().is_none()
                && *of != Primitive::LongDouble
        };
        let why = "compare-and-swap needs a `datatype` that is one integer, logical or byte";
        let of = datatype.primitive().filter(comparable);
        of.map(Self::CompareSwap).ok_or_else(|| Error::new(ErrorClass::Type, why))
    }

    /// The type of the elements.
    pub fn primitive(self) -> Primitive {
        match self {
            Self::Read(it) | Self::Replace(it) | Self::Apply(_, it) | Self::CompareSwap(it) => it,
        }
    }

    /// The length of the operand for `len` bytes of elements, or `None` if this change does not
    /// apply to that many.
    pub(crate) fn operand_len(self, len: usize) -> Option<usize> {
        let width = self.primitive().size();
        match self {
            _ if !len.is_multiple_of(width) => None,
            Self::Read(_) => Some(0),
            Self::Replace(_) => Some(len),
            Self::Apply(op, primitive) => op.kernel(primitive).map(|_| len),
            Self::CompareSwap(_) => (len == width).then_some(2 * len),
        }
    }

    pub(super) fn encode(self) -> u64 {
        let how = match self {
            Self::Read(_) => 0,
            Self::Replace(_) => 1,
            Self::CompareSwap(_) => 2,
            Self::Apply(op, _) => 3 + OPS.iter().take_while(|&&other| other != op).count(),
        };
        (how as u64) << 8 | self.primitive() as u64
    }

    pub(super) fn decode(code: u64) -> Option<Self> {
        let primitive = *Primitive::ALL.get(usize::from(code as u8))?;
        Some(match usize::try_from(code >> 8).ok()? {
            0 => Self::Read(primitive),
            1 => Self::Replace(primitive),
            2 => Self::CompareSwap(primitive),
            op => Self::Apply(*OPS.get(op - 3)?, primitive),
        })
    }

    /// Changes the packed elements of `memory`, and passes each one's earlier value to `old`.
    /// Aligned elements of 1, 2, 4 or 8 bytes change atomically. Panics if the operand has the
    /// wrong length.
    pub fn apply(self, memory: &Buffer, operand: &[u8], mut old: impl FnMut(&[u8])) {
        assert_eq!(self.operand_len(memory.len()), Some(operand.len()));
        let width = self.primitive().size();
        let kernel = if let Self::Apply(op, of) = self { op.kernel(of) } else { None };
        for at in (0..memory.len()).step_by(width) {
            let step = |value: &mut [u8]| match (self, kernel) {
                (_, Some(kernel)) => kernel.fold(&operand[at..at + width], value),
                (Self::Replace(_), _) => value.copy_from_slice(&operand[at..at + width]),
                (Self::CompareSwap(_), _) if *value == operand[..width] => {
                    value.copy_from_slice(&operand[width..]);
                }
                _ => {}
            };
            change_element(&memory.window(at, width), step, &mut old);
        }
    }

    /// Changes the elements of `memory` all at once, for a caller that holds its update lock. The
    /// operand must have the length that [`Change::operand_len`] gives.
    pub(crate) fn apply_locked(self, memory: &Buffer, operand: &Buffer) {
        match self {
            Self::Read(_) => {}
            Self::Replace(_) => copy(operand, memory),
            Self::Apply(op, primitive) => {
                let kernel = op.kernel(primitive).expect("the operation applies");
                apply_kernel(kernel, operand, memory, memory);
            }
            Self::CompareSwap(primitive) => {
                let width = primitive.size();
                let (mut held, mut expected) = ([0; WIDEST], [0; WIDEST]);
                memory.read(0, &mut held[..width]);
                operand.read(0, &mut expected[..width]);
                if held == expected {
                    copy(&operand.window(width, width), memory);
                }
            }
        }
    }
}

fn change_element(element: &Buffer, step: impl Fn(&mut [u8]), old: &mut impl FnMut(&[u8])) {
    let width = element.len();
    macro_rules! atomically {
        ($atomic:ty, $word:ty, $at:expr) => {{
            // SAFETY: the buffer's maker vouched for the word, which is aligned.
            let word = unsafe { <$atomic>::from_ptr($at.cast()) };
            let outcome = word.fetch_update(SeqCst, SeqCst, |before| {
                let mut bytes = before.to_ne_bytes();
                step(&mut bytes);
                Some(<$word>::from_ne_bytes(bytes)).filter(|&after| after != before)
            });
            old(&outcome.unwrap_or_else(|same| same).to_ne_bytes())
        }};
    }
    match (element.contiguous().filter(|at| at.addr().is_multiple_of(width)), width) {
        (Some(at), 1) => atomically!(AtomicU8, u8, at),
        (Some(at), 2) => atomically!(AtomicU16, u16, at),
        (Some(at), 4) => atomically!(AtomicU32, u32, at),
        (Some(at), 8) => atomically!(AtomicU64, u64, at),
        _ => {
            let value = &mut [0; WIDEST][..width];
            element.read(0, value);
            old(value);
            step(value);
            element.write(0, value);
        }
    }
}

/// Stores `bytes` in `memory`. A word is stored once and whole, since somebody may be watching it.
pub(super) fn store(memory: &Buffer, bytes: &[u8]) {
    match bytes.len() {
        1 | 2 | 4 | 8 => change_element(memory, |value| value.copy_from_slice(bytes), &mut |_| {}),
        _ => memory.write(0, bytes),
    }
}

/// Copies a buffer. A word of 2, 4 or 8 bytes is loaded and stored once and whole.
#[inline(always)]
pub(crate) fn copy(from: &Buffer, to: &Buffer) {
    #[inline(always)]
    unsafe fn word<T>(from: *mut u8, to: *mut u8) {
        // SAFETY: the caller has compared the lengths.
        unsafe { to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned()) }
    }
    // SAFETY: the makers of both buffers vouched for that many bytes.
    unsafe {
        match (from.contiguous(), to.contiguous(), from.len(), to.len()) {
            (Some(from), Some(to), 8, 8) => word::<u64>(from, to),
            (Some(from), Some(to), 4, 4) => word::<u32>(from, to),
            (Some(from), Some(to), 2, 2) => word::<u16>(from, to),
            _ => to.copy_from(from),
        }
    }
}
