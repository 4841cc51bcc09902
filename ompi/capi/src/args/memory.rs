//! Message buffers: an address with the counts, displacements and datatypes that describe it.
//!
//! Nothing is checked until a call asks for a [`Buffer`], because in a collective an argument that does
//! not matter on this rank may be garbage.

use ompi::diagnosis::{self, count_bytes, program_buffer};
use ompi::{Error, ErrorClass, Result};
use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};

use super::{Arg, Name, Unsized, invalid, section, size, value};
use crate::abi::constants::MPI_IN_PLACE;
use crate::abi::handles::{Handle, TypeId};
use crate::abi::{Abi, predefined};
use crate::objects::{Mpi, Objects};

/// No memory lies below this address. Null pointers and MPI's special addresses do.
const FIRST_PAGE: usize = 4096;

/// A count that cannot overflow when it is multiplied by the size of a predefined datatype.
const SAFE_COUNT: u64 = 1 << 56;

#[inline(always)]
fn is_in_place(abi: Abi, base: Arg<*mut u8>) -> bool {
    base.raw.addr() == MPI_IN_PLACE.address(abi)
}

/// Tells an address from null and from MPI_IN_PLACE, which is 1 or -1, with one comparison.
#[inline(always)]
pub fn is_ordinary(base: *mut u8) -> bool {
    base.addr() as isize >= FIRST_PAGE as isize
}

/// # Safety
/// Unless it is null, the address must be `len` bytes that last for the call.
pub unsafe fn bytes(abi: Abi, base: Arg<*mut u8>, len: Arg<impl Into<i64>>) -> Result<Buffer> {
    let len = size(len, ErrorClass::Arg)?;
    if len > 0 && (base.raw.is_null() || is_in_place(abi, base)) {
        return Err(no_memory(abi, base));
    }
    if section::is_section(base.raw) {
        return elements(abi, base, 0, len, Datatype::of(Primitive::Byte));
    }
    // SAFETY: the caller guarantees `len` bytes at this address.
    Ok(unsafe { Buffer::bytes(base.raw, len) })
}

#[cold]
fn no_memory(abi: Abi, base: Arg<*mut u8>) -> Error {
    let problem =
        if is_in_place(abi, base) { "must not be MPI_IN_PLACE here" } else { "is a null pointer" };
    invalid(ErrorClass::Buffer, base.name, problem)
}

fn too_large(name: Name) -> Error {
    invalid(ErrorClass::Count, name, "describes more memory than there can be")
}

/// A buffer, a count and a datatype.
#[derive(Clone, Copy)]
pub struct Data {
    base: Arg<*mut u8>,
    count: Arg<i64>,
    datatype: Arg<u32>,
}

impl Data {
    /// # Safety
    /// Where they matter, the arguments must describe memory that lasts until the operation completes.
    #[inline(always)]
    pub unsafe fn new(base: Arg<*mut u8>, count: Arg<impl Into<i64>>, datatype: Arg<u32>) -> Self {
        Self { base, count: Arg { raw: count.raw.into(), name: count.name }, datatype }
    }

    #[inline(always)]
    pub fn is_in_place(&self, abi: Abi) -> bool {
        is_in_place(abi, self.base)
    }

    /// Whether the buffer is a Fortran array section that is not contiguous, and so has no address.
    pub fn is_section(&self) -> bool {
        section::is_section(self.base.raw)
    }

    /// Whether the two have the same datatype handle.
    pub fn has_type_of(&self, other: &Self) -> bool {
        self.datatype.raw == other.datatype.raw
    }

    /// The address as the program gave it, to hand back to a callback.
    pub fn address(&self) -> usize {
        self.base.raw.expose_provenance()
    }

    #[inline(always)]
    pub fn count(&self) -> Result<usize> {
        size(self.count, ErrorClass::Count)
    }

    #[inline(always)]
    pub fn type_id(&self, abi: Abi) -> Result<TypeId> {
        match predefined::dense(abi, self.datatype.raw) {
            Some(dense) => Ok(TypeId::from_index(dense.index.into())),
            None => value(abi, self.datatype),
        }
    }

    #[inline(always)]
    pub fn buffer(&self, mpi: &Mpi) -> Result<Buffer> {
        if let Some(dense) = predefined::dense(mpi.abi, self.datatype.raw)
            && (self.count.raw as u64) < SAFE_COUNT
            && is_ordinary(self.base.raw)
            && !diagnosis::is_observed(mpi)
        {
            let len = self.count.raw as usize * usize::from(dense.size);
            // SAFETY: the caller of `new` guarantees the memory.
            return Ok(unsafe { Buffer::bytes(self.base.raw, len) });
        }
        std::hint::cold_path();
        self.repeated(mpi, 1)
    }

    /// Converts the memory, or gives `None` if the argument is MPI_IN_PLACE.
    #[inline(always)]
    pub fn or_in_place(&self, mpi: &Mpi) -> Result<Option<Buffer>> {
        if self.is_in_place(mpi.abi) { Ok(None) } else { self.buffer(mpi).map(Some) }
    }

    /// The buffer of a call that takes `count` elements for each of `times` ranks.
    #[inline(always)]
    pub fn repeated(&self, mpi: &Mpi, times: usize) -> Result<Buffer> {
        // Passing copies keeps the originals in registers on the fast path.
        let Self { base, count, datatype } = *self;
        Self { base, count, datatype }.checked(mpi.abi, mpi.objects(), times)
    }

    /// Converts the memory, or gives `None` if the argument is MPI_IN_PLACE.
    pub fn repeated_or_in_place(&self, mpi: &Mpi, times: usize) -> Result<Option<Buffer>> {
        if self.is_in_place(mpi.abi) { Ok(None) } else { self.repeated(mpi, times).map(Some) }
    }

    #[inline(never)]
    fn checked(self, abi: Abi, objects: &Objects, times: usize) -> Result<Buffer> {
        let count = self.count()?.checked_mul(times).ok_or_else(|| too_large(self.count.name))?;
        if self.count.raw == 0 {
            return Ok(nothing());
        }
        let datatype = committed(objects, self.type_id(abi)?, self.datatype.name)?;
        elements(abi, self.base, 0, count, datatype)
    }
}

/// A datatype that is ready for communication.
pub fn committed(objects: &Objects, id: TypeId, name: Name) -> Result<&Datatype> {
    match objects.types.get(id) {
        Ok(record) if record.committed => Ok(&record.datatype),
        Ok(_) => Err(invalid(ErrorClass::Type, name, "is not committed; call MPI_Type_commit")),
        Err(_) => Err(invalid(ErrorClass::Type, name, "is a datatype that has been freed")),
    }
}

/// The buffer of no elements. Their datatype does not matter, and programs often leave it null.
fn nothing() -> Buffer {
    // SAFETY: there are no bytes.
    unsafe { program_buffer(std::ptr::null_mut(), 0, Datatype::of(Primitive::Byte)) }
}

/// `count` elements that start `offset` bytes from `base`, which must lie in memory that was
/// guaranteed to [`Data::new`] or [`Blocks::new`].
fn elements(
    abi: Abi,
    base: Arg<*mut u8>,
    offset: isize,
    count: usize,
    datatype: &Datatype,
) -> Result<Buffer> {
    let len = count.checked_mul(datatype.size()).filter(|&len| isize::try_from(len).is_ok());
    if len.ok_or_else(|| too_large(base.name))? == 0 {
        return Ok(nothing());
    }
    if section::is_section(base.raw) {
        // SAFETY: the constructor's caller guarantees the memory.
        return unsafe { section::elements(base, offset, count, datatype) };
    }
    let start = base.raw.wrapping_offset(offset);
    // A null base is MPI_BOTTOM if the displacements are addresses.
    let lowest = start.addr().wrapping_add_signed(datatype.true_lb());
    if is_in_place(abi, base) || base.raw.is_null() && lowest < FIRST_PAGE {
        return Err(no_memory(abi, base));
    }
    // SAFETY: the constructor's caller guarantees the memory, and the size does not overflow.
    Ok(unsafe { program_buffer(start, count, datatype) })
}

/// The datatypes of [`Blocks`].
#[derive(Clone, Copy)]
pub enum BlockTypes {
    /// All blocks have this datatype, and displacements count its extents.
    Same(Arg<u32>),
    /// Each block has its own datatype, and displacements count bytes.
    Each(Unsized<TypeId>),
}

/// A buffer with a count and a displacement for each rank.
#[derive(Clone, Copy)]
pub struct Blocks {
    base: Arg<*mut u8>,
    counts: Unsized<usize>,
    displacements: Unsized<isize>,
    types: BlockTypes,
}

impl Blocks {
    /// # Safety
    /// Where they matter, the arguments must describe memory that lasts until the operation
    /// completes.
    pub unsafe fn new(
        base: Arg<*mut u8>,
        counts: Unsized<usize>,
        displacements: Unsized<isize>,
        types: BlockTypes,
    ) -> Self {
        Self { base, counts, displacements, types }
    }

    /// Whether every block has the datatype handle of `other`.
    pub fn has_type_of(&self, other: &Data) -> bool {
        matches!(self.types, BlockTypes::Same(datatype) if datatype.raw == other.datatype.raw)
    }

    /// Whether the program passed one array for the counts of both.
    pub fn shares_counts_with(&self, other: &Self) -> bool {
        self.counts.is_same_array(&other.counts)
    }

    /// The block of each of `ranks` ranks.
    pub fn buffers(&self, mpi: &Mpi, ranks: usize) -> Result<Vec<Buffer>> {
        let counts = self.counts.with_len(ranks)?;
        let displacements = self.displacements.with_len(ranks)?;
        let block = |rank| {
            let count = counts.get(rank)?;
            let (datatype, unit) = match self.types {
                _ if count == 0 => return Ok(Buffer::EMPTY),
                BlockTypes::Same(arg) => {
                    let datatype = committed(mpi.objects(), value(mpi.abi, arg)?, arg.name)?;
                    (datatype, datatype.extent())
                }
                BlockTypes::Each(types) => {
                    let id = types.with_len(ranks)?.get(rank)?;
                    (committed(mpi.objects(), id, types.name())?, 1)
                }
            };
            let offset = displacements.get(rank)?.wrapping_mul(unit);
            elements(mpi.abi, self.base, offset, count, datatype)
        };
        let blocks: Vec<_> = (0..ranks).map(block).collect::<Result<_>>()?;
        count_bytes(blocks.iter().fold(0, |sum, block| block.len().saturating_add(sum)));
        Ok(blocks)
    }

    /// Converts the memory, or gives `None` if the argument is MPI_IN_PLACE.
    pub fn or_in_place(&self, mpi: &Mpi, ranks: usize) -> Result<Option<Vec<Buffer>>> {
        if is_in_place(mpi.abi, self.base) { Ok(None) } else { self.buffers(mpi, ranks).map(Some) }
    }
}

/// A buffer of MPI_Reduce_scatter, whose size follows from the counts of all ranks.
#[derive(Clone, Copy)]
pub struct Shares {
    base: Arg<*mut u8>,
    counts: Unsized<usize>,
    datatype: Arg<u32>,
}

impl Shares {
    /// # Safety
    /// Where they matter, the arguments must describe memory that lasts until the operation
    /// completes.
    pub unsafe fn new(base: Arg<*mut u8>, counts: Unsized<usize>, datatype: Arg<u32>) -> Self {
        Self { base, counts, datatype }
    }

    pub fn counts(&self, ranks: usize) -> Result<Vec<usize>> {
        self.counts.with_len(ranks)?.to_vec()
    }

    /// `count` must be the number of elements that the standard gives this buffer.
    pub fn data(&self, count: usize) -> Data {
        let count = Arg { raw: count as i64, name: self.counts.name() };
        Data { base: self.base, count, datatype: self.datatype }
    }
}
