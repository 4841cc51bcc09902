//! Fortran's array sections that are not contiguous.
//!
//! libmpifort passes such a section to the C interface as the address of a [`Section`], with [`TAG`]
//! in its top bits. No memory has such an address, so only the slow paths need to look for it. The
//! other side is `src/fortran/arrays.h`.

use ompi::diagnosis::program_buffer;
use ompi::{ErrorClass, Result};
use opal::buffer::Buffer;
use opal::datatype::{self, Datatype, Primitive};

use super::{Arg, invalid};

const TAG: usize = 0x8f08;
const ADDRESS_BITS: u32 = 48;
const MAX_RANK: usize = 15;

/// The end of each error message for which `from_gfortran_8` in `src/fortran/arrays.c` may be the
/// cause.
pub const GFORTRAN_8: &str = "under gfortran 8, components such as a%x need a later compiler, and \
                              an array that starts at 0 must be passed by its first element";

#[derive(Clone, Copy)]
#[repr(C)]
struct Axis {
    extent: usize,
    /// In bytes.
    stride: isize,
}

/// Only the first `rank` axes are initialised. The first varies fastest.
#[repr(C)]
struct Section {
    first: *mut u8,
    /// Zero if the compiler's descriptor does not tell.
    element_bytes: usize,
    /// Zero if the descriptor cannot be read.
    rank: usize,
    /// Not zero if the count is only a limit for one incoming message.
    is_receiving: usize,
    axes: [std::mem::MaybeUninit<Axis>; MAX_RANK],
}

/// Whether a buffer argument stands for a section.
#[inline(always)]
pub fn is_section(base: *mut u8) -> bool {
    base.addr() >> ADDRESS_BITS == TAG
}

impl Section {
    fn axes(&self) -> impl Iterator<Item = Axis> {
        // SAFETY: the first `rank` axes are initialised.
        self.axes[..self.rank].iter().map(|axis| unsafe { axis.assume_init() })
    }

    fn layout(&self, element_bytes: usize) -> std::result::Result<Datatype, datatype::Error> {
        let element = Datatype::contiguous(element_bytes, Datatype::of(Primitive::Byte))?;
        self.axes().try_fold(element, |inner, Axis { extent, stride }| {
            Datatype::hvector(extent, 1, stride, &inner)
        })
    }

    /// The size of a polymorphic array's elements, if the data proves it. That size divides each stride.
    /// So it is the shortest stride if elements of half that size could not hold the data, or could not
    /// hold one of its numbers.
    fn inferred_element_bytes(
        &self,
        offset: isize,
        count: usize,
        datatype: &Datatype,
    ) -> Option<usize> {
        let stride = self.axes().map(|axis| axis.stride.unsigned_abs()).min()?;
        let elements: usize = self.axes().map(|axis| axis.extent).product();
        let all = Datatype::contiguous(count, datatype).ok()?;
        let end = offset as i128 + all.true_lb() as i128 + all.true_extent() as i128;
        let number = datatype.primitive().map_or(1, |primitive| Datatype::of(primitive).size());
        (number > stride / 2 || end > (stride / 2 * elements) as i128).then_some(stride)
    }
}

/// `count` elements that start `offset` bytes into the section, as if that were contiguous.
///
/// # Safety
/// [`is_section`] must hold for `base`, which libmpifort has passed to the call that is running. The
/// section's memory must last until the operation completes.
#[cold]
pub(super) unsafe fn elements(
    base: Arg<*mut u8>,
    offset: isize,
    count: usize,
    datatype: &Datatype,
) -> Result<Buffer> {
    let untagged = base.raw.map_addr(|address| address & ((1 << ADDRESS_BITS) - 1));
    // SAFETY: the description is on the stack of the Fortran entry point that made this call.
    let section = unsafe { &*untagged.cast::<Section>() };
    let declared = Some(section.element_bytes).filter(|&bytes| bytes > 0);
    let inferred = || section.inferred_element_bytes(offset, count, datatype);
    let Some(element_bytes) = declared.or_else(inferred) else {
        let problem = "is an array of unknown layout; pass a polymorphic array inside SELECT TYPE, \
                       and rebuild a program that another compiler than gfortran built on mpi_f08";
        return Err(invalid(
            ErrorClass::Buffer,
            base.name,
            format_args!("{problem}; {GFORTRAN_8}"),
        ));
    };
    let array = section.layout(element_bytes);
    if array.as_ref().is_ok_and(Datatype::is_dense) {
        let start = section.first.wrapping_offset(offset);
        // SAFETY: the array is contiguous, so the caller vouches for this as for any other address.
        return Ok(unsafe { program_buffer(start, count, datatype) });
    }
    let placed = array.and_then(|array| match section.is_receiving {
        0 => datatype.within(&array, offset, count),
        _ => datatype.up_to_end_of(&array, count),
    });
    let placed = placed.map_err(|error| {
        invalid(ErrorClass::Buffer, base.name, format_args!("is an array section: {error}"))
    })?;
    // SAFETY: every byte of `placed` lies in the section, which the caller vouches for.
    Ok(unsafe { program_buffer(section.first, 1, &placed) })
}
