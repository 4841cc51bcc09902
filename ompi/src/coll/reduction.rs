//! An operation bound to a datatype, and how it is applied to packed bytes. It knows no algorithm.

use std::sync::Arc;

use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};
use opal::op::{Kernel, Op};

use super::plan::Operation;
use crate::core::CoreGuard;
use crate::mtl::primitive_name;
use crate::scratch::{Elements, apply_kernel};
use crate::{Error, ErrorClass, Result};

/// About how much memory each copy of an operand for a user's function takes.
const TEMPORARY: usize = 256 << 10;

/// What a reducing collective computes.
#[derive(Clone)]
pub struct Reduction<'a>(Kind<'a>);

#[derive(Clone)]
enum Kind<'a> {
    Predefined(Kernel, Op, Primitive),
    User(User<'a>),
}

#[derive(Clone)]
struct User<'a> {
    callback: Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync + 'a>,
    commutes: bool,
    datatype: Datatype,
}

impl<'a> Reduction<'a> {
    /// A predefined operation, on a predefined datatype or on one derived from a single one.
    #[inline]
    pub fn predefined(op: Op, datatype: &Datatype) -> Result<Self> {
        match datatype.primitive().and_then(|primitive| Some((op.kernel(primitive)?, primitive))) {
            Some((kernel, primitive)) if !matches!(op, Op::Replace | Op::NoOp) => {
                Ok(Reduction(Kind::Predefined(kernel, op, primitive)))
            }
            _ => Err(undefined(op, datatype)),
        }
    }

    /// An operation of the program's own: `callback(in, inout, count)` sets `inout = in op inout`.
    ///
    /// The callback gets two separate arrays of at most `i32::MAX` elements, laid out as `datatype`
    /// says, and aligned if the program's buffers are. The core is unlocked while it runs.
    pub fn user(
        callback: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'a,
        commutes: bool,
        datatype: &Datatype,
    ) -> Self {
        let callback = Arc::new(callback);
        Reduction(Kind::User(User { callback, commutes, datatype: datatype.clone() }))
    }

    /// The kernel of a predefined operation.
    #[inline]
    pub fn kernel(&self) -> Option<Kernel> {
        match self.0 {
            Kind::Predefined(kernel, ..) => Some(kernel),
            Kind::User(_) => None,
        }
    }

    /// Describes the reduction for `--check`. Equal reductions have equal names on all ranks.
    pub(crate) fn name(&self) -> String {
        match self.0 {
            Kind::Predefined(_, op, primitive) => {
                format!("{} on {}", op_name(op), primitive_name(primitive))
            }
            Kind::User(_) => "a user-defined operation".into(),
        }
    }

    #[inline]
    pub(super) fn operation(&self) -> Operation {
        match &self.0 {
            Kind::Predefined(kernel, ..) => Operation { width: kernel.width(), commutes: true },
            Kind::User(user) => {
                Operation { width: user.datatype.size().max(1), commutes: user.commutes }
            }
        }
    }

    /// `out = left op right`, where `out` is one of the operands or apart from both.
    pub(super) fn apply(&self, core: &mut CoreGuard, left: &Buffer, right: &Buffer, out: &Buffer) {
        match &self.0 {
            Kind::Predefined(kernel, ..) => apply_kernel(*kernel, left, right, out),
            Kind::User(user) => core.unlocked(|| user.apply(left, right, out)),
        }
    }
}

fn op_name(op: Op) -> String {
    format!("MPI_{op:?}").to_uppercase().replace("NOOP", "NO_OP")
}

#[cold]
fn undefined(op: Op, datatype: &Datatype) -> Error {
    let name = op_name(op);
    let why = match datatype.primitive() {
        _ if matches!(op, Op::Replace | Op::NoOp) => "is only for one-sided calls".to_owned(),
        Some(primitive) => format!("is not defined on this datatype, which holds {primitive:?}"),
        None => "needs a datatype made of one basic type; use a user-defined operation".to_owned(),
    };
    Error::new(ErrorClass::Op, format_args!("op {name} {why}"))
}

impl User<'_> {
    /// The operands are never swapped, even if the operation commutes: a function that only nearly
    /// does (at ties, or on NaN) would leave the ranks with different results.
    fn apply(&self, left: &Buffer, right: &Buffer, out: &Buffer) {
        match (left.contiguous(), out.contiguous()) {
            _ if out.is_empty() => {}
            (Some(input), Some(inout)) if self.datatype.is_dense() && input != inout => {
                if right.contiguous() != Some(inout) {
                    out.copy_from(right);
                }
                let size = self.datatype.size();
                let step = size.saturating_mul(i32::MAX as usize);
                for offset in (0..out.len()).step_by(step) {
                    let count = step.min(out.len() - offset) / size;
                    (self.callback)(input.wrapping_add(offset), inout.wrapping_add(offset), count);
                }
            }
            _ => self.apply_to_copies(left, right, out),
        }
    }

    fn apply_to_copies(&self, left: &Buffer, right: &Buffer, out: &Buffer) {
        let size = self.datatype.size();
        let stride = self.datatype.extent().unsigned_abs().max(size);
        let count = (TEMPORARY / stride).clamp(1, out.len() / size);
        let input = Elements::new(&self.datatype, count);
        let inout = Elements::new(&self.datatype, count);
        for offset in (0..out.len()).step_by(count * size) {
            let len = (count * size).min(out.len() - offset);
            input.buffer().copy_from(&left.window(offset, len));
            inout.buffer().copy_from(&right.window(offset, len));
            (self.callback)(input.base(), inout.base(), len / size);
            out.window(offset, len).copy_from(&inout.buffer().window(0, len));
        }
    }
}
