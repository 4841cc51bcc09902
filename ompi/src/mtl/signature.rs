//! Type signatures, by which `--check` compares a message with its receive.

use opal::btl::LinkId;
use opal::buffer::Buffer;
use opal::datatype::Primitive;

use crate::request::{Envelope, Signature};

/// The most runs of one type that are sent in a signature, and that are shown in a report.
const MOST_RUNS_SENT: usize = 64;
const MOST_RUNS_SHOWN: usize = 6;

/// A message and its receive whose types differ. `sent` and `received` describe the types.
pub(crate) struct Mismatch {
    pub link: LinkId,
    pub envelope: Envelope,
    pub sent: String,
    pub received: String,
}

pub(super) fn signature(buffer: &Buffer) -> Signature {
    let runs = buffer.datatype().map(|datatype| datatype.outline(buffer.len(), MOST_RUNS_SENT));
    runs.into_iter().flatten().map(|(primitive, count)| (primitive as u8, count)).collect()
}

/// The name that MPI's C interface has for a primitive which is not a pair.
pub(crate) fn primitive_name(primitive: Primitive) -> String {
    use Primitive::*;
    let name = match primitive {
        Byte => "BYTE",
        Char => "CHAR",
        WChar => "WCHAR",
        Bool => "C_BOOL",
        I8 => "INT8_T",
        U8 => "UINT8_T",
        I16 => "SHORT",
        U16 => "UNSIGNED_SHORT",
        I32 => "INT",
        U32 => "UNSIGNED",
        I64 | Long => "LONG",
        U64 | ULong => "UNSIGNED_LONG",
        F32 => "FLOAT",
        F64 => "DOUBLE",
        LongDouble => "LONG_DOUBLE",
        ComplexF32 => "C_FLOAT_COMPLEX",
        ComplexF64 => "C_DOUBLE_COMPLEX",
        Logical32 => "LOGICAL",
        other => return format!("{other:?}"),
    };
    format!("MPI_{name}")
}

fn name(index: u8) -> String {
    Primitive::ALL.get(usize::from(index)).map_or_else(String::new, |&it| primitive_name(it))
}

/// Whether two signatures differ before either ends. Bytes, and so packed data, match any type.
pub(super) fn differ(sent: &Signature, received: &Signature) -> bool {
    let (mut sent, mut received) = (sent.iter().copied(), received.iter().copied());
    let (mut ours, mut theirs) = (received.next(), sent.next());
    while let (Some((own, left)), Some((other, coming))) = (ours, theirs) {
        if [own, other].contains(&(Primitive::Byte as u8)) {
            return false;
        }
        if own != other && name(own) != name(other) {
            return true;
        }
        ours = if left > coming { Some((own, left - coming)) } else { received.next() };
        theirs = if coming > left { Some((other, coming - left)) } else { sent.next() };
    }
    false
}

pub(super) fn describe(signature: &Signature) -> String {
    let runs = signature
        .iter()
        .take(MOST_RUNS_SHOWN)
        .map(|&(index, count)| format!("{count} {}", name(index)));
    Vec::from_iter(runs.chain((signature.len() > MOST_RUNS_SHOWN).then(|| "...".into())))
        .join(" + ")
}

#[cfg(test)]
mod tests {
    use Primitive::{Byte, F32, F64, I32, I64, Long};

    use super::*;

    #[test]
    fn a_message_must_begin_as_its_receive_does() {
        let signature =
            |runs: &[(Primitive, usize)]| runs.iter().map(|&(it, n)| (it as u8, n)).collect();
        for (sent, received, expected) in [
            (&[(I32, 4)][..], &[(F32, 4)][..], true),
            (&[(I32, 2)], &[(I32, 9)], false),
            (&[(I64, 2), (Long, 1)], &[(Long, 3)], false),
            (&[(I32, 2), (F64, 1)], &[(I32, 3), (F64, 1)], true),
            (&[(I32, 2), (F64, 1)], &[(I32, 2), (F64, 5), (I32, 1)], false),
            (&[(Byte, 8)], &[(F64, 1)], false),
            (&[], &[(F64, 1)], false),
        ] {
            assert_eq!(
                differ(&signature(sent), &signature(received)),
                expected,
                "{sent:?} as {received:?}"
            );
        }
    }
}
