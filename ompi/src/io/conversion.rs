//! Conversion to and from data representations other than the native one. It knows no file.

use std::borrow::Cow;
use std::ops::Range;

use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};

use crate::{Error, ErrorClass, Result};

/// How the elements of one access are stored. Its methods run with the core released.
///
/// `packed` is a range of the packed bytes of `memory`, which starts with an element and ends with
/// a primitive. It ends with an element too, unless a read has met the end of the file.
pub trait Conversion {
    /// The type of the elements in memory.
    fn datatype(&self) -> &Datatype;

    /// The bytes that one element takes in the file.
    fn stored_size(&self) -> usize;

    /// The bytes that one primitive of an element takes in the file.
    fn width(&self, primitive: Primitive) -> usize;

    /// Fills `stored` from memory.
    fn encode(&self, memory: &Buffer, packed: Range<usize>, stored: &mut [u8]) -> Result<()>;

    /// Fills memory from `stored`, which has room for whole elements.
    fn decode(&self, stored: &mut [u8], memory: &Buffer, packed: Range<usize>) -> Result<()>;
}

/// MPI's portable representation, for elements of this type.
pub struct External32(pub Datatype);

/// The bytes that a primitive takes in external32.
pub fn external_width(primitive: Primitive) -> usize {
    Datatype::of(primitive).external_size()
}

impl Conversion for External32 {
    fn datatype(&self) -> &Datatype {
        &self.0
    }

    fn stored_size(&self) -> usize {
        self.0.external_size()
    }

    fn width(&self, primitive: Primitive) -> usize {
        external_width(primitive)
    }

    fn encode(&self, memory: &Buffer, packed: Range<usize>, stored: &mut [u8]) -> Result<()> {
        let native = memory.window(packed.start, packed.len());
        let bytes = native.as_bytes().map_or_else(|| Cow::Owned(native.to_vec()), Cow::Borrowed);
        self.0.check_external(&bytes).map_err(|error| Error::new(ErrorClass::Conversion, error))?;
        self.0.to_external(&bytes, stored);
        Ok(())
    }

    fn decode(&self, stored: &mut [u8], memory: &Buffer, packed: Range<usize>) -> Result<()> {
        let mut native = vec![0; packed.len().next_multiple_of(self.0.size())];
        self.0.from_external(stored, &mut native);
        memory.write(packed.start, &native[..packed.len()]);
        Ok(())
    }
}
