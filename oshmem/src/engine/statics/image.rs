//! Where the loader put the main program, and which program it is.

use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::{ptr, slice};

use libc::{Elf64_Phdr as Header, PF_R, PF_W, PF_X, PT_GNU_RELRO, PT_LOAD, PT_NOTE};
use opal::sys::maps::page_size;

/// The type of the note that holds the linker's hash of the program.
const NT_GNU_BUILD_ID: u32 = 3;

/// A writable segment of the program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variables {
    /// From the start of the first page to the end of the last variable.
    pub range: Range<usize>,
    /// The pages from this address on are anonymous, and so are zero until they are touched.
    pub zeros: usize,
    pub executable: bool,
}

impl Variables {
    pub fn pages(&self) -> Range<usize> {
        self.range.start..self.range.end.next_multiple_of(page_size())
    }
}

/// The main program, as it is loaded.
pub struct Image {
    bias: usize,
    headers: &'static [Header],
}

impl Image {
    pub fn main() -> Self {
        unsafe extern "C" fn first(
            info: *mut libc::dl_phdr_info,
            _: usize,
            to: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid record, and `to` is the `Image` below. The first
            // object is the main program, whose headers stay mapped.
            unsafe {
                let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *to.cast() = Image { bias: (*info).dlpi_addr as usize, headers };
            }
            1
        }
        let mut image = Self { bias: 0, headers: &[] };
        // SAFETY: the callback suits its argument.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut image).cast()) };
        image
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (&Header, Range<usize>)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            (header, start..start + header.p_memsz as usize)
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(PT_LOAD).any(|(_, range)| range.contains(&address))
    }

    /// The writable segments, less what the loader made read-only after relocating it.
    pub fn variables(&self) -> Vec<Variables> {
        let page = page_size();
        let writable = self.segments(PT_LOAD).filter(|(header, _)| header.p_flags & PF_W != 0);
        let variables = writable.filter_map(|(header, range)| {
            let relro = self.segments(PT_GNU_RELRO).map(|(_, relro)| relro);
            let relro = relro.filter(|relro| relro.start < range.end);
            let start = relro.fold(range.start, |start, relro| start.max(relro.end));
            (start < range.end).then(|| Variables {
                range: start - start % page..range.end,
                zeros: (range.start + header.p_filesz as usize).next_multiple_of(page),
                executable: header.p_flags & PF_X != 0,
            })
        });
        variables.collect()
    }

    /// The segments that can be read and never change.
    pub fn constants(&self) -> impl Iterator<Item = Range<usize>> {
        let constant = |header: &Header| header.p_flags & (PF_R | PF_W) == PF_R;
        self.segments(PT_LOAD).filter(move |(header, _)| constant(header)).map(|(_, range)| range)
    }

    /// A number that differs between programs.
    pub fn fingerprint(&self) -> u64 {
        // SAFETY: notes and constants are mapped, readable, and never written.
        let bytes = |range: Range<usize>| unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance::<u8>(range.start), range.len())
        };
        let mut hasher = DefaultHasher::new();
        for (header, range) in self.segments(PT_LOAD) {
            (header.p_vaddr, range.len()).hash(&mut hasher);
        }
        let mut notes = self.segments(PT_NOTE).filter(|(_, range)| self.contains(range.start));
        match notes.find_map(|(_, range)| build_id(bytes(range))) {
            Some(id) => id.hash(&mut hasher),
            None => self.constants().for_each(|range| bytes(range).hash(&mut hasher)),
        }
        hasher.finish()
    }
}

fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    loop {
        let (&[name_len, len, kind], _) = notes.as_chunks::<4>().0.split_first_chunk()?;
        let [name_len, len] = [name_len, len].map(|word| u32::from_ne_bytes(word) as usize);
        let (name, rest) = notes[12..].split_at_checked(name_len.next_multiple_of(4))?;
        if u32::from_ne_bytes(kind) == NT_GNU_BUILD_ID && name == b"GNU\0" {
            return rest.get(..len);
        }
        notes = rest.get(len.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn variables_are_told_from_constants_and_the_stack() {
        static SET: AtomicU64 = AtomicU64::new(7);
        static ZERO: AtomicU64 = AtomicU64::new(0);
        static CONSTANT: u64 = 9;
        static RELOCATED: &u64 = &CONSTANT;
        let (image, local) = (Image::main(), 0);
        let is_variable = |at| image.variables().iter().any(|found| found.range.contains(&at));
        assert!(is_variable(SET.as_ptr().addr()) && is_variable(ZERO.as_ptr().addr()));
        let constant = (&raw const CONSTANT).addr();
        let others = [constant, (&raw const RELOCATED).addr(), (&raw const local).addr()];
        assert_eq!(others.map(is_variable), [false; 3]);
        assert!(image.constants().any(|range| range.contains(&constant)));
    }

    #[test]
    fn the_build_id_is_found_among_other_notes() {
        let note = |kind: u32, body: &[u8; 4]| {
            [&4_u32.to_ne_bytes(), &3_u32.to_ne_bytes(), &kind.to_ne_bytes(), b"GNU\0", body]
                .map(|w| *w)
                .concat()
        };
        let notes = [note(1, b"abi\0"), note(NT_GNU_BUILD_ID, b"xyz\0")].concat();
        assert_eq!(build_id(&notes), Some(&b"xyz"[..]));
        assert_eq!(build_id(&notes[..37]), None);
    }
}
