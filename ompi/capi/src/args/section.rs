//! Fortran's array sections that are not contiguous.
//!
//! libmpifort passes such a section to the C interface as the address of a [`Section`], with [`TAG`]
//! in its top bits. No memory has such an address, so only the slow paths need to look for it. The
//! other side is `src/fortran/arrays.h`.

use ompi::engine::program_buffer;
use ompi::{ErrorClass, Result};
use opal::buffer::Buffer;
use opal::datatype::{self, Datatype, Primitive};

use super::{Arg, invalid};

const TAG: usize = 0x8f08;
const ADDRESS_BITS: u32 = 48;
const MAX_RANK: usize = 15;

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
    rank: usize,
    axes: [std::mem::MaybeUninit<Axis>; MAX_RANK],
}

/// Whether a buffer argument stands for a section.
#[inline(always)]
pub fn is_section(base: *mut u8) -> bool {
    base.addr() >> ADDRESS_BITS == TAG
}

impl Section {
    fn layout(&self) -> std::result::Result<Datatype, datatype::Error> {
        let element = Datatype::contiguous(self.element_bytes, Datatype::of(Primitive::Byte))?;
        self.axes[..self.rank].iter().try_fold(element, |inner, axis| {
            // SAFETY: it is one of the first `rank`.
            let Axis { extent, stride } = unsafe { axis.assume_init() };
            Datatype::hvector(extent, 1, stride, &inner)
        })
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
    if section.element_bytes == 0 {
        let problem = "is an array of unknown layout; pass a CLASS(*) array inside SELECT TYPE, \
                       and rebuild a program that another compiler than gfortran built on mpi_f08";
        return Err(invalid(ErrorClass::Buffer, base.name, problem));
    }
    let placed = section.layout().and_then(|array| datatype.within(&array, offset, count));
    let placed = placed.map_err(|error| {
        invalid(ErrorClass::Buffer, base.name, format_args!("is an array section: {error}"))
    })?;
    // SAFETY: every byte of `placed` lies in the section, which the caller vouches for.
    Ok(unsafe { program_buffer(section.first, 1, &placed) })
}
