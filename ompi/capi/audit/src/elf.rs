//! What a 64-bit ELF object says about its thread-local storage.

use core::ffi::{CStr, c_char};

use crate::system;

const PT_TLS: usize = 7;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_FLAGS: usize = 30;
const DF_STATIC_TLS: usize = 0x10;
/// The relocation for a variable at a fixed offset from the thread pointer.
const R_TPOFF: u32 = if cfg!(target_arch = "x86_64") { 18 } else { 1030 };

/// The public start of the loader's `struct link_map`. Only the loader makes one.
#[repr(C)]
pub struct Object {
    base: usize,
    path: *const c_char,
    dynamic: *const [usize; 2],
}

impl Object {
    fn path(&self) -> &CStr {
        // SAFETY: the loader gives every object a name.
        unsafe { CStr::from_ptr(self.path) }
    }

    /// The program is the object with an empty name.
    pub fn is_program(&self) -> bool {
        self.path().is_empty()
    }

    /// Whether this library was compiled to have its variables in the static block.
    pub fn demands_static_tls(&self) -> bool {
        // GNU ld sets no such flag on aarch64, where only the relocations tell.
        self.entry(DT_FLAGS).is_some_and(|flags| flags & DF_STATIC_TLS != 0)
            || cfg!(target_arch = "aarch64") && self.imports_tls()
    }

    /// Whether this object uses a library's variable, which must then be in the static block.
    pub fn imports_tls(&self) -> bool {
        let (Some(table), Some(bytes)) = (self.entry(DT_RELA), self.entry(DT_RELASZ)) else {
            return false;
        };
        // The loader adds the base to the entry in place, unless the section is read-only.
        let table = if table < self.base { table + self.base } else { table } as *const [usize; 3];
        // SAFETY: the relocations are mapped, since the loader is about to apply them.
        let relocations = unsafe { core::slice::from_raw_parts(table, bytes / 24) };
        relocations.iter().any(|&[_, info, _]| info as u32 == R_TPOFF)
    }

    /// The room that this library's variables take, with the worst padding. The headers are read
    /// from the file because nothing public says where they are mapped.
    pub fn tls_bytes(&self) -> Option<usize> {
        let mut buffer = [0; 2048];
        let file = system::read_start(self.path(), &mut buffer)?;
        let word = |at: usize| Some(usize::from_le_bytes(*file.get(at..)?.first_chunk()?));
        let (first, count) = (word(32)?, word(56)? & 0xffff);
        let mut headers = (0..count).map(|index| first + index * 56);
        let tls = headers.find(|&at| word(at).is_some_and(|kind| kind & 0xffff_ffff == PT_TLS))?;
        let (size, alignment) = (word(tls + 40)?, word(tls + 48)?);
        Some(size + alignment)
    }

    fn entry(&self, wanted: usize) -> Option<usize> {
        if self.dynamic.is_null() {
            return None;
        }
        // SAFETY: the dynamic section is mapped, and we stop at the zero tag that ends it.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        entries
            .take_while(|&[tag, _]| tag != 0)
            .find(|&[tag, _]| tag == wanted)
            .map(|[_, value]| value)
    }
}
