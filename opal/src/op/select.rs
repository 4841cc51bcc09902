//! The table of which loop serves each operation and primitive, and the choice of instruction set.

use std::ffi::{c_char, c_long, c_ulong};
use std::sync::LazyLock;

use half::{bf16, f16};

use super::Op;
use super::loops::{self, Baseline, Isa, Loop};
use super::number::{Arithmetic, Complex, LongDouble, Pair, Quad};
use super::rules::{self, Locate, Rule};
use crate::datatype::Primitive;

pub(super) type Table = fn(Op, Primitive) -> Option<Loop>;

#[inline]
pub(super) fn fastest(op: Op, primitive: Primitive) -> Option<Loop> {
    static FASTEST: LazyLock<Table> =
        LazyLock::new(|| usable().last().unwrap_or(table::<Baseline>));
    FASTEST(op, primitive)
}

/// The tables that this processor can run, slowest first.
pub(super) fn usable() -> impl Iterator<Item = Table> {
    #[cfg(target_arch = "x86_64")]
    use std::arch::is_x86_feature_detected as has;
    let tables = [
        (true, table::<Baseline> as Table),
        #[cfg(target_arch = "x86_64")]
        (has!("avx2"), table::<loops::Avx2>),
        #[cfg(target_arch = "x86_64")]
        (
            has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl"),
            table::<loops::Avx512>,
        ),
    ];
    tables.into_iter().filter_map(|(usable, table)| usable.then_some(table))
}

/// The loop for an operation on a primitive, in the instruction set `I`. Types that vectors cannot
/// speed up use the baseline loop in every table, to save code.
fn table<I: Isa>(op: Op, primitive: Primitive) -> Option<Loop> {
    use Primitive::*;
    match op {
        Op::Replace => return Some(loops::choose::<true>),
        Op::NoOp => return Some(loops::choose::<false>),
        _ => {}
    }
    match primitive {
        // The standard defines no reduction on characters, but other libraries allow them and
        // programs rely on it.
        Char => integer::<I, c_char, u8>(op),
        WChar => None,
        Byte => bitwise::<I, u8>(op),
        I8 => integer::<I, i8, u8>(op),
        I16 => integer::<I, i16, u16>(op),
        I32 => integer::<I, i32, u32>(op),
        I64 => integer::<I, i64, u64>(op),
        I128 => integer::<Baseline, i128, u128>(op),
        U8 => integer::<I, u8, u8>(op),
        U16 => integer::<I, u16, u16>(op),
        U32 => integer::<I, u32, u32>(op),
        U64 => integer::<I, u64, u64>(op),
        U128 => integer::<Baseline, u128, u128>(op),
        Long => integer::<I, c_long, c_ulong>(op),
        ULong => integer::<I, c_ulong, c_ulong>(op),
        Bool | Logical8 => logical::<I, u8>(op),
        Logical16 => logical::<I, u16>(op),
        Logical32 => logical::<I, u32>(op),
        Logical64 => logical::<I, u64>(op),
        Logical128 => logical::<Baseline, u128>(op),
        F16 => real::<Baseline, f16>(op),
        BF16 => real::<Baseline, bf16>(op),
        F32 => real::<I, f32>(op),
        F64 => real::<I, f64>(op),
        F128 => real::<Baseline, Quad>(op),
        Primitive::LongDouble => real::<Baseline, self::LongDouble>(op),
        ComplexF16 => arithmetic::<Baseline, Complex<f16>>(op),
        ComplexF32 => arithmetic::<I, Complex<f32>>(op),
        ComplexF64 => arithmetic::<I, Complex<f64>>(op),
        ComplexF128 => arithmetic::<Baseline, Complex<Quad>>(op),
        ComplexLongDouble => arithmetic::<Baseline, Complex<self::LongDouble>>(op),
        ShortInt => located::<i16, i32>(op),
        TwoInt => located::<i32, i32>(op),
        LongInt => located::<c_long, i32>(op),
        FloatInt => located::<f32, i32>(op),
        DoubleInt => located::<f64, i32>(op),
        LongDoubleInt => located::<self::LongDouble, i32>(op),
        TwoFloat => located::<f32, f32>(op),
        TwoDouble => located::<f64, f64>(op),
    }
}

/// `Bits` is the unsigned type as wide as `T`; only comparisons need the sign.
fn integer<I: Isa, T: Copy + PartialOrd, Bits>(op: Op) -> Option<Loop>
where
    Bits: Arithmetic + PartialEq + From<bool>,
    rules::Band: Rule<Bits>,
    rules::Bor: Rule<Bits>,
    rules::Bxor: Rule<Bits>,
{
    ordered::<I, T>(op)
        .or(arithmetic::<I, Bits>(op))
        .or(logical::<I, Bits>(op))
        .or(bitwise::<I, Bits>(op))
}

fn real<I: Isa, T: Arithmetic + PartialOrd>(op: Op) -> Option<Loop> {
    ordered::<I, T>(op).or(arithmetic::<I, T>(op))
}

fn ordered<I: Isa, T: Copy + PartialOrd>(op: Op) -> Option<Loop> {
    match op {
        Op::Max => Some(I::run::<T, rules::Max>),
        Op::Min => Some(I::run::<T, rules::Min>),
        _ => None,
    }
}

fn arithmetic<I: Isa, T: Arithmetic>(op: Op) -> Option<Loop> {
    match op {
        Op::Sum => Some(I::run::<T, rules::Sum>),
        Op::Prod => Some(I::run::<T, rules::Prod>),
        _ => None,
    }
}

fn logical<I: Isa, T: Copy + PartialEq + From<bool>>(op: Op) -> Option<Loop> {
    match op {
        Op::Land => Some(I::run::<T, rules::Land>),
        Op::Lor => Some(I::run::<T, rules::Lor>),
        Op::Lxor => Some(I::run::<T, rules::Lxor>),
        _ => None,
    }
}

fn bitwise<I: Isa, T: Copy>(op: Op) -> Option<Loop>
where
    rules::Band: Rule<T>,
    rules::Bor: Rule<T>,
    rules::Bxor: Rule<T>,
{
    match op {
        Op::Band => Some(I::run::<T, rules::Band>),
        Op::Bor => Some(I::run::<T, rules::Bor>),
        Op::Bxor => Some(I::run::<T, rules::Bxor>),
        _ => None,
    }
}

fn located<V: Copy + PartialOrd, Index: Copy + PartialOrd>(op: Op) -> Option<Loop> {
    match op {
        Op::MaxLoc => Some(Baseline::run::<Pair<V, Index>, Locate<true>>),
        Op::MinLoc => Some(Baseline::run::<Pair<V, Index>, Locate<false>>),
        _ => None,
    }
}
