//! Datatypes: descriptions of scattered memory, and copying between it and a packed byte stream.
//!
//! A [`Datatype`] has three independent parts: its bounds, its layout (where the bytes are, as a
//! tree of loops) and its signature (which primitives the packed bytes are). Each takes memory in
//! proportion to the constructors' arguments, never to the number of elements described.
//!
//! This module knows nothing of handles, names or committing: those belong to the bindings.

mod array;
mod bounds;
mod construct;
mod copy;
mod external;
mod layout;
mod primitive;
mod runs;
mod section;
mod signature;
mod walk;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use array::{Distribution, GridAxis, Order, SubarrayAxis};
use bounds::Bounds;
use layout::Layout;
pub use primitive::Primitive;
pub use runs::Run;
use signature::Signature;

/// How deeply constructors may be nested. Packing recurses, so this bounds its use of the stack.
pub const MAX_DEPTH: usize = 2048;

/// Why a datatype cannot be made, or its data cannot be converted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A size, bound or displacement does not fit in an `isize`.
    Overflow,
    /// Constructors are nested more than [`MAX_DEPTH`] deep.
    TooDeep,
    /// The arguments of an array constructor disagree; the text says how.
    Invalid(String),
    /// A value has more significant bytes than external32 gives its type.
    TooWideForExternal,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Overflow => f.write_str(
                "the datatype's size or extent exceeds the address space; \
                 check its counts, strides and displacements",
            ),
            Error::TooDeep => write!(
                f,
                "the datatype is nested more than {MAX_DEPTH} levels deep; \
                 list its parts in one constructor instead"
            ),
            Error::TooWideForExternal => f.write_str(
                "a value does not fit external32, which has 4 bytes for a long and 2 for a wchar_t; \
                 use a type of fixed width, such as MPI_INT64_T",
            ),
            Error::Invalid(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for Error {}

/// An immutable description of the memory that one element occupies. Cloning is cheap.
///
/// ```
/// use opal::datatype::{Datatype, Primitive};
///
/// // A column of a 4 x 3 matrix stored by rows.
/// let column = Datatype::vector(4, 1, 3, Datatype::of(Primitive::F64))?;
/// assert_eq!((column.size(), column.extent()), (32, 80));
/// # Ok::<(), opal::datatype::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Datatype(Arc<Description>);

#[derive(Debug)]
struct Description {
    size: usize,
    extent: isize,
    dense: bool,
    depth: usize,
    bounds: Bounds,
    layout: Arc<Layout>,
    signature: Signature,
}

impl Datatype {
    /// The datatype of one primitive, laid out as C lays it out.
    #[inline]
    pub fn of(primitive: Primitive) -> &'static Datatype {
        static MADE: [OnceLock<Datatype>; Primitive::ALL.len()] =
            [const { OnceLock::new() }; Primitive::ALL.len()];
        MADE[primitive as usize].get_or_init(|| Datatype::predefined(primitive))
    }

    /// The number of data bytes in one element, which is its packed length.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The distance from one element of an array to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.extent
    }

    /// The lower bound, as resizing and markers have set it.
    pub fn lb(&self) -> isize {
        self.0.bounds.lb()
    }

    /// The displacement of the lowest data byte.
    pub fn true_lb(&self) -> isize {
        self.0.bounds.true_lb()
    }

    /// The span from the lowest data byte to just past the highest.
    pub fn true_extent(&self) -> isize {
        self.0.bounds.true_extent()
    }

    /// Whether an array of this type is its own packed form, starting at the array's address.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.0.dense
    }

    /// The one primitive that the type is made of, if there is only one.
    #[inline]
    pub fn primitive(&self) -> Option<Primitive> {
        self.0.signature.primitive()
    }

    /// Whether one of the two is a clone of the other.
    #[inline]
    pub(crate) fn is(&self, other: &Datatype) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The basic elements at the start of an array of `bytes` packed bytes: at most `most` runs,
    /// each a primitive that is no pair, and a count.
    #[doc(hidden)]
    pub fn outline(&self, bytes: usize, mut most: usize) -> Vec<(Primitive, usize)> {
        let mut runs = Vec::new();
        self.0.signature.append_runs(bytes, &mut runs, &mut most);
        runs
    }

    /// How many basic elements the first `bytes` packed bytes of an array hold, or `None` if they
    /// end inside one. A value-and-index pair counts as two.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        if self.size() == 0 {
            return (bytes == 0).then_some(0);
        }
        self.0.signature.elements_in(bytes)
    }

    /// How many packed bytes the first `elements` basic elements of an array take, or `None` if
    /// that overflows.
    pub fn bytes_of(&self, elements: usize) -> Option<usize> {
        if self.size() == 0 {
            return Some(0);
        }
        self.0.signature.bytes_of(elements)
    }

    /// Copies bytes `offset..offset + len` of the packed form of the array at `base` to `out`.
    /// The range may start and end anywhere, even inside a primitive.
    ///
    /// # Safety
    ///
    /// The array's bytes in that range must be readable, and `out` must be writable for `len`
    /// bytes that overlap none of them. `base` may be null if the displacements are addresses.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, offset: usize, out: *mut u8, len: usize) {
        let at = copy::Cursor::<true> { memory: base.cast_mut(), packed: out };
        // SAFETY: the caller vouches for both sides; packing never writes through `memory`.
        unsafe { walk::array(&self.0.layout, self.0.extent, at, offset, len) }
    }

    /// Stores `len` bytes at `from` as bytes `offset..offset + len` of the packed form of the
    /// array at `base`. Gaps in the array are not touched.
    ///
    /// # Safety
    ///
    /// The array's bytes in that range must be writable, and `from` must be readable for `len`
    /// bytes that overlap none of them. `base` may be null if the displacements are addresses.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: usize, from: *const u8, len: usize) {
        let at = copy::Cursor::<false> { memory: base, packed: from.cast_mut() };
        // SAFETY: the caller vouches for both sides; unpacking never writes through `packed`.
        unsafe { walk::array(&self.0.layout, self.0.extent, at, offset, len) }
    }
}
