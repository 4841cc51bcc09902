//! Every kernel in every usable table, against a scalar model.

use fastrand::Rng;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single};

use super::Op::{self, *};
use super::{Kernel, select};
use crate::datatype::Primitive::{self, *};

#[cfg(target_arch = "x86_64")]
type LongFloat = rustc_apfloat::ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
type LongFloat = Quad;

const OPS: [Op; 14] =
    [Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, MaxLoc, MinLoc, Replace, NoOp];

/// Evaluates `$body` with `$F` as the software float of a primitive, or `$other` if it has none.
macro_rules! with_float {
    ($primitive:expr, $F:ident => $body:expr, $other:expr) => {
        with_float!(@ $primitive, $F, $body, $other,
            F16 Half, BF16 BFloat, F32 Single, F64 Double, F128 Quad, LongDouble LongFloat)
    };
    (@ $primitive:expr, $F:ident, $body:expr, $other:expr, $($name:ident $float:ty),+) => {
        match $primitive {
            $($name => {
                type $F = $float;
                $body
            })+
            _ => $other,
        }
    };
}

/// The scalars that one element consists of.
fn scalars(primitive: Primitive) -> Vec<Primitive> {
    match primitive {
        ComplexF16 => vec![F16; 2],
        ComplexF32 => vec![F32; 2],
        ComplexF64 => vec![F64; 2],
        ComplexF128 => vec![F128; 2],
        ComplexLongDouble => vec![LongDouble; 2],
        _ => primitive.pair().map_or(vec![primitive], |(value, index)| vec![value, index]),
    }
}

/// The bits of a random scalar. It is often small, to cause ties and zeros, and otherwise as wide
/// as the type, to cause wrapping and rounding.
fn random(rng: &mut Rng, scalar: Primitive) -> u128 {
    let (small, wide) = (rng.bool(), rng.i128(..));
    let whole = if small { wide % 3 } else { wide % 500 };
    with_float!(scalar, F => (F::from_i128(whole).value / F::from_i128(7).value).value.to_bits(),
        (if small { whole } else { wide }) as u128 & u128::MAX >> (128 - 8 * scalar.size()))
}

fn less(scalar: Primitive, a: u128, b: u128) -> bool {
    let signed = matches!(scalar, I8 | I16 | I32 | I64 | I128 | Long)
        || (scalar == Char && std::ffi::c_char::MIN != 0);
    let sign = u128::from(signed) << (8 * scalar.size() - 1);
    with_float!(scalar, F => F::from_bits(a) < F::from_bits(b), a ^ sign < b ^ sign)
}

fn float_model<F: Float>(op: Op, a: &[u128], b: &[u128]) -> Option<Vec<u128>> {
    let (x, y) = (|i: usize| F::from_bits(a[i]), |i: usize| F::from_bits(b[i]));
    let times = |i, j| (x(i) * y(j)).value;
    let result = match (op, a.len()) {
        (Sum, parts) => (0..parts).map(|i| (x(i) + y(i)).value).collect(),
        (Prod, 1) => vec![times(0, 0)],
        (Prod, _) => vec![(times(0, 0) - times(1, 1)).value, (times(0, 1) + times(1, 0)).value],
        (Max, 1) => vec![x(0).max(y(0))],
        (Min, 1) => vec![x(0).min(y(0))],
        _ => return None,
    };
    Some(result.into_iter().map(F::to_bits).collect())
}

fn integer_model(op: Op, primitive: Primitive, a: u128, b: u128) -> Option<u128> {
    let logical =
        matches!(primitive, Bool | Logical8 | Logical16 | Logical32 | Logical64 | Logical128);
    Some(match op {
        _ if primitive == WChar => return None,
        Band if !logical => a & b,
        Bor if !logical => a | b,
        Bxor if !logical => a ^ b,
        _ if primitive == Byte => return None,
        Land => (a != 0 && b != 0).into(),
        Lor => (a != 0 || b != 0).into(),
        Lxor => ((a != 0) != (b != 0)).into(),
        _ if logical => return None,
        Sum => a.wrapping_add(b),
        Prod => a.wrapping_mul(b),
        Max | Min if less(primitive, a, b) == (op == Min) => a,
        Max | Min => b,
        _ => return None,
    })
}

/// The expected result, or `None` where MPI does not define the operation.
fn model(op: Op, primitive: Primitive, a: &[u128], b: &[u128]) -> Option<Vec<u128>> {
    match (op, primitive.pair()) {
        (Replace, _) => Some(a.into()),
        (NoOp, _) => Some(b.into()),
        (MaxLoc | MinLoc, Some((value, index))) => {
            let a_wins = match a[0] == b[0] {
                true => less(index, a[1], b[1]),
                false => less(value, a[0], b[0]) == (op == MinLoc),
            };
            Some(if a_wins { a } else { b }.into())
        }
        (_, Some(_)) => None,
        _ => with_float!(scalars(primitive)[0], F => float_model::<F>(op, a, b),
            integer_model(op, primitive, a[0], b[0]).map(|bits| vec![bits])),
    }
}

/// Both operands and the expected result, packed.
fn case(rng: &mut Rng, op: Op, primitive: Primitive, count: usize) -> Option<[Vec<u8>; 3]> {
    let scalars = scalars(primitive);
    let mut packed = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..count {
        let [a, b] =
            [(); 2].map(|()| scalars.iter().map(|&it| random(rng, it)).collect::<Vec<_>>());
        let result = model(op, primitive, &a, &b)?;
        for (bytes, element) in packed.iter_mut().zip([a, b, result]) {
            for (scalar, bits) in scalars.iter().zip(element) {
                bytes.extend(&bits.to_le_bytes()[..scalar.size()]);
            }
        }
    }
    Some(packed)
}

/// Runs the kernel with the output as each operand and apart, all at random alignments.
fn check(rng: &mut Rng, kernel: Kernel, [a, b, expected]: [&[u8]; 3]) -> bool {
    let len = a.len();
    (0..3).all(|output| {
        let at = [0, 1, 2].map(|slot| slot * (len + 64) + rng.usize(..64));
        let mut memory = vec![0x5a; 3 * (len + 64)];
        memory[at[0]..][..len].copy_from_slice(a);
        memory[at[1]..][..len].copy_from_slice(b);
        let mut wanted = memory.clone();
        wanted[at[output]..][..len].copy_from_slice(expected);
        let base = memory.as_mut_ptr();
        // SAFETY: the three slots are `len` bytes each, inside `memory` and apart.
        unsafe { kernel.apply(base.add(at[0]), base.add(at[1]), base.add(at[output]), len) };
        memory == wanted
    })
}

#[test]
fn every_reduction_on_every_type_equals_the_scalar_model() {
    const MOST: usize = 261;
    let mut rng = Rng::with_seed(20);
    for (&primitive, op) in Primitive::ALL.iter().flat_map(|it| OPS.map(|op| (it, op))) {
        let case = case(&mut rng, op, primitive, MOST);
        for (level, table) in select::usable().enumerate() {
            let run = table(op, primitive);
            assert_eq!(run.is_some(), case.is_some(), "is {op:?} defined on {primitive:?}?");
            let (Some(run), Some(case)) = (run, &case) else { continue };
            let kernel = Kernel { run, width: primitive.size() };
            for count in [0, 1, 3, 16, 17, 127, MOST] {
                let part = case.each_ref().map(|bytes| &bytes[..count * kernel.width]);
                assert!(check(&mut rng, kernel, part), "{op:?} of {count} {primitive:?}, {level}");
            }
        }
    }
}

#[test]
fn vector_and_scalar_lanes_agree_on_nan_and_signed_zero() {
    let pairs = [(f64::NAN, 1.0), (1.0, f64::NAN), (0.0, -0.0), (-0.0, 0.0)];
    for (op, (a, b)) in [Max, Min].into_iter().flat_map(|op| pairs.map(|pair| (op, pair))) {
        for table in select::usable() {
            let mut into = b.to_ne_bytes().repeat(37);
            let kernel = Kernel { run: table(op, F64).unwrap(), width: 8 };
            kernel.fold(&a.to_ne_bytes().repeat(37), &mut into);
            assert_eq!(into, b.to_ne_bytes().repeat(37), "{op:?} of {a} and {b}");
        }
    }
}
