//! What the predefined datatypes and operations are. Their order here gives their indices.

use opal::datatype::Primitive;
use opal::op::Op;

use super::constants::*;
use super::{Abi, Constant};

macro_rules! types {
    ($($name:ident: $primitive:ident,)+) => {
        /// The name and the representation of every predefined datatype except the markers MPI_LB
        /// and MPI_UB.
        pub const TYPES: &[(&str, Primitive)] = &[$((stringify!($name), Primitive::$primitive)),+];

        /// The handles of [`TYPES`], followed by MPI_LB and MPI_UB.
        pub const TYPE_HANDLES: [Constant; TYPES.len() + 2] = [$($name,)+ MPI_LB, MPI_UB];
    };
}

macro_rules! ops {
    ($($name:ident: $op:ident,)+) => {
        pub const OPS: &[Op] = &[$(Op::$op),+];
        pub const OP_HANDLES: [Constant; OPS.len()] = [$($name),+];
    };
}

types! {
    MPI_CHAR: Char, MPI_SIGNED_CHAR: I8, MPI_UNSIGNED_CHAR: U8, MPI_BYTE: Byte, MPI_PACKED: Byte,
    MPI_WCHAR: WChar, MPI_SHORT: I16, MPI_UNSIGNED_SHORT: U16, MPI_INT: I32, MPI_UNSIGNED: U32,
    MPI_LONG: Long, MPI_UNSIGNED_LONG: ULong, MPI_LONG_LONG_INT: I64, MPI_UNSIGNED_LONG_LONG: U64,
    MPI_FLOAT: F32, MPI_DOUBLE: F64, MPI_LONG_DOUBLE: LongDouble, MPI_INT8_T: I8, MPI_INT16_T: I16,
    MPI_INT32_T: I32, MPI_INT64_T: I64, MPI_UINT8_T: U8, MPI_UINT16_T: U16, MPI_UINT32_T: U32,
    MPI_UINT64_T: U64, MPI_AINT: I64, MPI_COUNT: I64, MPI_OFFSET: I64, MPI_C_BOOL: Bool,
    MPI_C_COMPLEX: ComplexF32, MPI_C_DOUBLE_COMPLEX: ComplexF64,
    MPI_C_LONG_DOUBLE_COMPLEX: ComplexLongDouble, MPI_CXX_BOOL: Bool,
    MPI_CXX_FLOAT_COMPLEX: ComplexF32, MPI_CXX_DOUBLE_COMPLEX: ComplexF64,
    MPI_CXX_LONG_DOUBLE_COMPLEX: ComplexLongDouble, MPI_FLOAT_INT: FloatInt,
    MPI_DOUBLE_INT: DoubleInt, MPI_LONG_INT: LongInt, MPI_2INT: TwoInt, MPI_SHORT_INT: ShortInt,
    MPI_LONG_DOUBLE_INT: LongDoubleInt, MPI_CHARACTER: Char, MPI_LOGICAL: Logical32,
    MPI_INTEGER: I32, MPI_REAL: F32, MPI_DOUBLE_PRECISION: F64, MPI_COMPLEX: ComplexF32,
    MPI_DOUBLE_COMPLEX: ComplexF64, MPI_2INTEGER: TwoInt, MPI_2REAL: TwoFloat,
    MPI_2DOUBLE_PRECISION: TwoDouble, MPI_LOGICAL1: Logical8, MPI_LOGICAL2: Logical16,
    MPI_LOGICAL4: Logical32, MPI_LOGICAL8: Logical64, MPI_LOGICAL16: Logical128, MPI_INTEGER1: I8,
    MPI_INTEGER2: I16, MPI_INTEGER4: I32, MPI_INTEGER8: I64, MPI_INTEGER16: I128, MPI_REAL2: F16,
    MPI_REAL4: F32, MPI_REAL8: F64, MPI_REAL16: F128, MPI_COMPLEX4: ComplexF16,
    MPI_COMPLEX8: ComplexF32, MPI_COMPLEX16: ComplexF64, MPI_COMPLEX32: ComplexF128,
    MPIX_C_FLOAT16: F16, MPIX_BFLOAT16: BF16,
}

ops! {
    MPI_SUM: Sum, MPI_MAX: Max, MPI_MIN: Min, MPI_PROD: Prod, MPI_LAND: Land, MPI_BAND: Band,
    MPI_LOR: Lor, MPI_BOR: Bor, MPI_LXOR: Lxor, MPI_BXOR: Bxor, MPI_MINLOC: MinLoc,
    MPI_MAXLOC: MaxLoc, MPI_REPLACE: Replace, MPI_NO_OP: NoOp,
}

/// A predefined datatype without padding.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Dense {
    handle: u32,
    pub size: u8,
    pub index: u8,
    pub primitive: Primitive,
}

/// Finds a predefined datatype without padding, with one load: its handle's low byte is unique.
#[inline(always)]
pub fn dense(abi: Abi, handle: u32) -> Option<&'static Dense> {
    static TABLES: [[Dense; 256]; 2] = [dense_table(Abi::Mpich), dense_table(Abi::Standard)];
    let entry = &TABLES[abi as usize][usize::from(handle as u8)];
    (entry.handle == handle).then_some(entry)
}

const fn dense_table(abi: Abi) -> [Dense; 256] {
    // An unused entry holds a handle whose low byte is not the entry's index, so no look-up matches
    // it.
    let mut table = [Dense { handle: 0, size: 0, index: 0, primitive: Primitive::Byte }; 256];
    table[0].handle = 1;
    let mut index = 0;
    while index < TYPES.len() {
        let (constant, primitive) = (TYPE_HANDLES[index], TYPES[index].1);
        if primitive.pair().is_none() && constant.of(abi) != Constant::NONE {
            let handle = constant.handle(abi);
            let place = &mut table[handle as u8 as usize];
            assert!(place.size == 0);
            *place = Dense { handle, size: primitive.size() as u8, index: index as u8, primitive };
        }
        index += 1;
    }
    table
}

/// Finds a predefined operation.
#[inline(always)]
pub fn op(abi: Abi, handle: u32) -> Option<Op> {
    OP_HANDLES.iter().position(|op| op.handle(abi) == handle).map(|index| OPS[index])
}
