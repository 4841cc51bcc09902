//! Converts packed data to and from external32, MPI's portable representation: big-endian, with
//! sizes that the standard fixes. It works on packed bytes, and knows nothing of layouts.

use super::signature::Signature;
use super::{Datatype, Error, Primitive};

impl Datatype {
    /// The length of one element in external32. It is never more than [`size`](Self::size).
    pub fn external_size(&self) -> usize {
        self.0.signature.external_bytes(self.size())
    }

    /// How many packed bytes of one element the first `stored` bytes stand for, in a representation
    /// where each primitive takes `width`. A primitive that is cut short does not count.
    pub fn packed_in(&self, mut stored: usize, width: &dyn Fn(Primitive) -> usize) -> usize {
        self.0.signature.fitting(self.size(), &mut stored, width)
    }

    /// Fails if whole packed elements hold an integer that external32 has too few bytes for.
    pub fn check_external(&self, mut packed: &[u8]) -> Result<(), Error> {
        let mut fits = true;
        if self.external_size() < self.size() {
            visit(&self.0.signature, packed.len(), &mut |scalar, count| {
                let size = scalar.size();
                let run = packed.split_off(..count * size).expect("the walk covers `packed`");
                let survives = |value| {
                    let bits = encode(scalar, value);
                    let stored = low_bytes(bits, scalar.external_size());
                    low_bytes(decode(scalar, stored), size) == bits
                };
                fits &= scalar.external_size() == size || run.chunks_exact(size).all(survives);
            });
        }
        if fits { Ok(()) } else { Err(Error::TooWideForExternal) }
    }

    /// Converts whole packed elements to external32. An integer that is narrower there loses its
    /// high bytes, which [`check_external`](Self::check_external) detects.
    ///
    /// # Panics
    ///
    /// If `external` is too short for the elements in `packed`.
    pub fn to_external(&self, mut packed: &[u8], mut external: &mut [u8]) {
        visit(&self.0.signature, packed.len(), &mut |scalar, count| {
            let (size, external_size) = (scalar.size(), scalar.external_size());
            let from = packed.split_off(..count * size).expect("the walk covers `packed`");
            let to = external.split_off_mut(..count * external_size).expect("output too short");
            for (from, to) in from.chunks_exact(size).zip(to.chunks_exact_mut(external_size)) {
                to.copy_from_slice(&encode(scalar, from).to_be_bytes()[16 - external_size..]);
            }
        });
    }

    /// Converts external32 to as many whole packed elements as fill `packed`.
    ///
    /// # Panics
    ///
    /// If `external` is too short for them.
    pub fn from_external(&self, mut external: &[u8], mut packed: &mut [u8]) {
        visit(&self.0.signature, packed.len(), &mut |scalar, count| {
            let (size, external_size) = (scalar.size(), scalar.external_size());
            let from = external.split_off(..count * external_size).expect("input too short");
            let to = packed.split_off_mut(..count * size).expect("the walk covers `packed`");
            for (from, to) in from.chunks_exact(external_size).zip(to.chunks_exact_mut(size)) {
                let bits = from.iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
                to.copy_from_slice(&decode(scalar, bits).to_le_bytes()[..size]);
                if cfg!(target_endian = "big") {
                    to.reverse();
                }
            }
        });
    }
}

impl Primitive {
    pub(super) fn external_size(self) -> usize {
        match self {
            Primitive::WChar => 2,
            Primitive::Long | Primitive::ULong => 4,
            Primitive::LongInt => 8,
            _ => self.size(),
        }
    }

    /// The real type of a complex one's two parts.
    fn complex_part(self) -> Option<Primitive> {
        match self {
            Primitive::ComplexF16 => Some(Primitive::F16),
            Primitive::ComplexF32 => Some(Primitive::F32),
            Primitive::ComplexF64 => Some(Primitive::F64),
            Primitive::ComplexF128 => Some(Primitive::F128),
            Primitive::ComplexLongDouble => Some(Primitive::LongDouble),
            _ => None,
        }
    }
}

/// Calls `each(scalar, count)` for the runs of scalars in `bytes` packed bytes, in order.
fn visit(signature: &Signature, bytes: usize, each: &mut impl FnMut(Primitive, usize)) {
    let periods = bytes / signature.period().0;
    match signature {
        Signature::Uniform(primitive) => match (primitive.pair(), primitive.complex_part()) {
            (Some((value, index)), _) => (0..periods).for_each(|_| {
                each(value, 1);
                each(index, 1);
            }),
            (_, Some(part)) => each(part, 2 * periods),
            _ => each(*primitive, periods),
        },
        Signature::Mixed(period) => {
            for run in (0..periods).flat_map(|_| &period.runs) {
                visit(&run.signature, run.bytes, each);
            }
        }
    }
}

/// The bits that stand for a native scalar in external32.
fn encode(scalar: Primitive, native: &[u8]) -> u128 {
    let push = |bits: u128, byte: &u8| bits << 8 | u128::from(*byte);
    let bytes = native.iter();
    let bits = if cfg!(target_endian = "big") { bytes.fold(0, push) } else { bytes.rfold(0, push) };
    if is_x87(scalar) { x87_to_binary128(bits) } else { bits }
}

/// The bits of the native scalar that `bits` stands for.
fn decode(scalar: Primitive, bits: u128) -> u128 {
    match scalar {
        Primitive::Long => i128::from(bits as i32) as u128,
        _ if is_x87(scalar) => binary128_to_x87(bits),
        _ => bits,
    }
}

fn low_bytes(bits: u128, count: usize) -> u128 {
    bits & u128::MAX >> (128 - 8 * count)
}

fn is_x87(scalar: Primitive) -> bool {
    cfg!(target_arch = "x86_64") && scalar == Primitive::LongDouble
}

/// The formats have the same sign and exponent fields, so widening only moves the fraction and
/// drops x87's explicit integer bit.
fn x87_to_binary128(bits: u128) -> u128 {
    let (sign_and_exponent, fraction) = (bits >> 64 & 0xffff, bits & (u64::MAX >> 1) as u128);
    sign_and_exponent << 112 | fraction << 49
}

/// Narrowing has to round.
fn binary128_to_x87(bits: u128) -> u128 {
    use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
    use rustc_apfloat::{Float, FloatConvert};
    let narrow: X87DoubleExtended = Quad::from_bits(bits).convert(&mut false).value;
    narrow.to_bits()
}
