//! The machine representations that datatypes are made of. It does not know their MPI names.

use std::ffi::c_long;

macro_rules! primitives {
    ($($(#[$doc:meta])+ $name:ident: $size:expr, $align:expr;)+) => {
        /// How one value is represented in memory.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Primitive {
            $($(#[$doc])+ $name,)+
        }

        impl Primitive {
            /// Every primitive.
            pub const ALL: &[Primitive] = &[$(Primitive::$name),+];

            /// The number of data bytes. A pair's padding is not counted.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Primitive::$name => $size,)+
                }
            }

            /// The alignment that C gives it in a struct.
            pub const fn align(self) -> usize {
                match self {
                    $(Primitive::$name => $align,)+
                }
            }
        }
    };
}

const LONG: usize = size_of::<c_long>();

primitives! {
    /// An uninterpreted byte.
    Byte: 1, 1;
    /// C's `char`.
    Char: 1, 1;
    /// C's `wchar_t`.
    WChar: 4, 4;
    /// C's and Rust's `bool`.
    Bool: 1, 1;
    /// A signed 8-bit integer.
    I8: 1, 1;
    /// A signed 16-bit integer.
    I16: 2, 2;
    /// A signed 32-bit integer.
    I32: 4, 4;
    /// A signed 64-bit integer.
    I64: 8, 8;
    /// A signed 128-bit integer.
    I128: 16, 16;
    /// An unsigned 8-bit integer.
    U8: 1, 1;
    /// An unsigned 16-bit integer.
    U16: 2, 2;
    /// An unsigned 32-bit integer.
    U32: 4, 4;
    /// An unsigned 64-bit integer.
    U64: 8, 8;
    /// An unsigned 128-bit integer.
    U128: 16, 16;
    /// C's `long`, which unlike [`I64`](Self::I64) takes four bytes in external32.
    Long: LONG, LONG;
    /// C's `unsigned long`, which takes four bytes in external32.
    ULong: LONG, LONG;
    /// IEEE binary16.
    F16: 2, 2;
    /// The upper half of an IEEE binary32: bfloat16.
    BF16: 2, 2;
    /// IEEE binary32.
    F32: 4, 4;
    /// IEEE binary64.
    F64: 8, 8;
    /// IEEE binary128.
    F128: 16, 16;
    /// C's `long double`: x87 extended precision on x86-64, binary128 elsewhere.
    LongDouble: 16, 16;
    /// A complex number of two [`F16`](Self::F16).
    ComplexF16: 4, 2;
    /// A complex number of two [`F32`](Self::F32).
    ComplexF32: 8, 4;
    /// A complex number of two [`F64`](Self::F64).
    ComplexF64: 16, 8;
    /// A complex number of two [`F128`](Self::F128).
    ComplexF128: 32, 16;
    /// A complex number of two [`LongDouble`](Self::LongDouble).
    ComplexLongDouble: 32, 16;
    /// A Fortran `LOGICAL` of 8 bits.
    Logical8: 1, 1;
    /// A Fortran `LOGICAL` of 16 bits.
    Logical16: 2, 2;
    /// A Fortran `LOGICAL` of 32 bits, the default kind.
    Logical32: 4, 4;
    /// A Fortran `LOGICAL` of 64 bits.
    Logical64: 8, 8;
    /// A Fortran `LOGICAL` of 128 bits.
    Logical128: 16, 16;
    /// A `short` value and an `int` index.
    ShortInt: 6, 4;
    /// An `int` value and an `int` index.
    TwoInt: 8, 4;
    /// A `long` value and an `int` index.
    LongInt: LONG + 4, LONG;
    /// A `float` value and an `int` index.
    FloatInt: 8, 4;
    /// A `double` value and an `int` index.
    DoubleInt: 12, 8;
    /// A `long double` value and an `int` index.
    LongDoubleInt: 20, 16;
    /// A `float` value and a `float` index.
    TwoFloat: 8, 4;
    /// A `double` value and a `double` index.
    TwoDouble: 16, 8;
}

impl Primitive {
    /// The value's and the index's primitives, if this is a pair.
    pub const fn pair(self) -> Option<(Primitive, Primitive)> {
        use Primitive::*;
        match self {
            ShortInt => Some((I16, I32)),
            TwoInt => Some((I32, I32)),
            LongInt => Some((Long, I32)),
            FloatInt => Some((F32, I32)),
            DoubleInt => Some((F64, I32)),
            LongDoubleInt => Some((LongDouble, I32)),
            TwoFloat => Some((F32, F32)),
            TwoDouble => Some((F64, F64)),
            _ => None,
        }
    }
}
