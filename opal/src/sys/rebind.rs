//! Rebinds functions of the C library, so that the whole process calls ours in their place.
//!
//! An exported symbol would not do, since a library that is loaded with `dlopen` comes after the
//! C library. So two things are changed: the C library's symbol table, which serves every later
//! lookup, and the addresses that the loader has already stored. No code is changed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, ptr, slice};

use libc::{Elf64_Phdr, Elf64_Sym, PROT_EXEC, PROT_READ, PROT_WRITE, dl_phdr_info};
use nix::errno::Errno;

use super::maps::page_size;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// The libraries of an older glibc call this function to read the clock on which they have the
/// kernel wait. Those calls are not rebound, since they need the kernel's own time.
const PRIVATE: &CStr = c"__clock_gettime";

/// A function of the C library, and the one that takes its place.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The function's name.
    pub name: &'static CStr,
    /// Its address in the C library.
    pub original: usize,
    /// The address of ours.
    pub replacement: usize,
}

/// The address that the C library has for `name`, if the program uses glibc and that has one.
pub fn definition(name: &CStr) -> Option<usize> {
    look_up(loaded(c"libc.so.6")?, name)
}

/// The address of the C library's function `name`, or `None` if it has none. It is an error if the
/// program or another library has its own, whose calls of the original could not be rebound.
pub fn original(name: &CStr) -> io::Result<Option<usize>> {
    let own = glibc_definition(name)?;
    if own != look_up(libc::RTLD_DEFAULT, name) {
        return Err(io::Error::other(format!("{name:?} is not the C library's")));
    }
    Ok(own)
}

/// The [`definition`] of `name`, or an error if the program does not use glibc.
fn glibc_definition(name: &CStr) -> io::Result<Option<usize>> {
    let missing = || io::Error::other("the program is not linked to glibc dynamically");
    definition(c"malloc").map(|_| definition(name)).ok_or_else(missing)
}

/// The function `name` that calls reach, which may be that of a sanitizer or another library in
/// front of the C library. It is an error if the program has its own, which it would call directly.
pub fn first_definition(name: &CStr) -> io::Result<Option<usize>> {
    const WITH_SYMBOL: c_int = 1;
    let own = glibc_definition(name)?;
    let first = look_up(libc::RTLD_DEFAULT, name);
    let Some(address) = first.filter(|_| first != own) else { return Ok(own) };
    // SAFETY: zeros are a valid `Dl_info`. The loader gives an entry of a symbol table, or null.
    let symbol = unsafe {
        let (mut info, mut symbol) = (std::mem::zeroed(), ptr::null_mut());
        libc::dladdr1(ptr::with_exposed_provenance(address), &mut info, &mut symbol, WITH_SYMBOL);
        symbol.cast::<Elf64_Sym>().as_ref()
    };
    let mut objects = Vec::new();
    each_object(|object| {
        objects.push((object.path.to_owned(), object.extent()));
        Ok(())
    })?;
    let Some(((_, program), libraries)) = objects.split_first() else { return Ok(own) };
    match symbol.filter(|_| program.contains(&address)) {
        // A program at a fixed address has a stub for each function whose address it takes.
        Some(Elf64_Sym { st_shndx: 0, .. }) => Ok(libraries.iter().find_map(|(path, extent)| {
            // The kernel's vDSO is no file, and serves no lookup.
            let library = loaded(path).filter(|_| path.to_bytes().contains(&b'/'))?;
            look_up(library, name).filter(|address| extent.contains(address))
        })),
        Some(_) => Err(io::Error::other(format!("the program defines {name:?} itself"))),
        None => Ok(first),
    }
}

fn loaded(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string, and no library is loaded.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!library.is_null()).then_some(library)
}

fn look_up(library: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string, and the callers pass the loader's handles.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
    (!address.is_null()).then(|| address.expose_provenance())
}

/// Puts the replacements in place of their originals in the array of `words` at `address`.
///
/// # Safety
/// The array must be one of a loaded object. The rest is as for [`rebind`].
pub unsafe fn rebind_table(address: usize, words: usize, bindings: &[Binding]) -> io::Result<()> {
    each_object(|object| {
        let places = (0..words).map(|index| address + index * size_of::<usize>());
        let mut own = places.filter(|&place| object.segment(libc::PT_LOAD, place).is_some());
        // SAFETY: the caller's promise.
        own.try_for_each(|place| unsafe { object.replace_address(place, bindings) })
    })
}

/// Makes all objects, loaded now or later, call the replacements. Doing it again changes nothing.
///
/// # Safety
/// Each replacement must do what its original does, and stay loaded. No other thread may be in
/// this function.
pub unsafe fn rebind(bindings: &[Binding]) -> io::Result<()> {
    each_object(|object| bindings.iter().try_for_each(|it| object.redefine(it)))?;
    // The lookup takes the loader's lock, and so waits for any `dlopen` that may have seen the old
    // definitions. Later ones store no original, so their objects are only read below.
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"dlsym".as_ptr()) };
    each_object(|object| object.replace_addresses(bindings))
}

fn each_object(mut visit: impl FnMut(&Object) -> io::Result<()>) -> io::Result<()> {
    type Step<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn call(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays loaded during this call, and `step` is
        // the one below.
        unsafe {
            let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let (base, path) = ((*info).dlpi_addr as usize, CStr::from_ptr((*info).dlpi_name));
            (*step.cast::<Step>())(&Object { base, path, headers }).into()
        }
    }
    let mut outcome = Ok(());
    let mut step: Step = &mut |object| {
        outcome = visit(object);
        outcome.is_err()
    };
    // SAFETY: `call` gets what it expects.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut step).cast()) };
    outcome
}

/// The program or a shared library, as the loader has mapped it.
struct Object<'a> {
    base: usize,
    path: &'a CStr,
    headers: &'a [Elf64_Phdr],
}

impl Object<'_> {
    /// The addresses from its first loaded byte to its last.
    fn extent(&self) -> Range<usize> {
        let loaded = self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let ends = loaded.flat_map(|it| [it.p_vaddr, it.p_vaddr + it.p_memsz]);
        let ends = ends.map(|end| self.base.wrapping_add(end as usize));
        ends.clone().min().unwrap_or(0)..ends.max().unwrap_or(0)
    }

    /// The segment of this kind that holds `address`.
    fn segment(&self, kind: u32, address: usize) -> Option<&Elf64_Phdr> {
        let offset = address.wrapping_sub(self.base) as u64;
        let holds = |it: &Elf64_Phdr| offset.wrapping_sub(it.p_vaddr) < it.p_memsz;
        self.headers.iter().find(|header| header.p_type == kind && holds(header))
    }

    /// The value of an entry of the dynamic section.
    fn entry(&self, tag: usize) -> Option<usize> {
        let header = self.headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC)?;
        let start = ptr::with_exposed_provenance(self.base.wrapping_add(header.p_vaddr as usize));
        // SAFETY: the section is mapped, and consists of pairs of a tag and a value.
        let entries: &[[usize; 2]] =
            unsafe { slice::from_raw_parts(start, header.p_memsz as usize / 16) };
        entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1])
    }

    /// The table that an entry of the dynamic section points to. The loader adds the object's base
    /// to such an entry only if the section is writable, so both addresses are tried.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.entry(tag)?;
        let mut addresses = [value, value.wrapping_add(self.base)].into_iter();
        let address = addresses.find(|&address| self.segment(libc::PT_LOAD, address).is_some())?;
        Some(ptr::with_exposed_provenance(address))
    }

    /// If this object has a symbol for the original, makes it name the replacement. The original
    /// may lie in another object, if it is itself a replacement.
    fn redefine(&self, binding: &Binding) -> io::Result<()> {
        let tables = self.table::<u32>(DT_GNU_HASH).zip(self.table::<Elf64_Sym>(DT_SYMTAB));
        let Some((table, symbols)) = tables else {
            return match self.segment(libc::PT_LOAD, binding.original) {
                Some(_) => Err(io::Error::other("a library has no GNU hashes")),
                None => Ok(()),
            };
        };
        let mix = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        let hash = binding.name.to_bytes().iter().fold(5381, mix);
        // SAFETY: the table has four words, a filter, the buckets, and then a word for each symbol
        // from `first` on: its hash, but for the low bit, which ends a bucket.
        // An empty bucket holds zero.
        unsafe {
            let [count, first, filter, _] = table.cast::<[u32; 4]>().read().map(|it| it as usize);
            let buckets = table.add(4 + 2 * filter);
            let start = (hash as usize).checked_rem(count).map_or(0, |at| buckets.add(at).read());
            for index in (start as usize..).take_while(|&index| index != 0) {
                let value = &raw const (*symbols.add(index)).st_value;
                let word = buckets.add(count + index - first).read();
                let is_original = self.base.wrapping_add(value.read() as usize) == binding.original;
                if is_original && word | 1 == hash | 1 {
                    self.store(value.addr(), binding.replacement.wrapping_sub(self.base))?;
                }
                if word & 1 != 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Changes each address of an original that the loader has stored in this object.
    fn replace_addresses(&self, bindings: &[Binding]) -> io::Result<()> {
        let tables = self.table::<Elf64_Sym>(DT_SYMTAB).zip(self.table::<c_char>(DT_STRTAB));
        for (table, size) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
            let Some((table, size)) = self.table(table).zip(self.entry(size)) else { continue };
            // SAFETY: a relocation is an offset, a symbol and type, and an addend.
            let relocations: &[[usize; 3]] = unsafe { slice::from_raw_parts(table, size / 24) };
            let named = relocations.iter().filter(|relocation| relocation[1] >> 32 != 0);
            let public = named.filter(|relocation| {
                // SAFETY: the loader has looked that symbol up by its name.
                tables.is_none_or(|(symbols, names)| unsafe {
                    let name = names.add((*symbols.add(relocation[1] >> 32)).st_name as usize);
                    libc::strcmp(name, PRIVATE.as_ptr()) != 0
                })
            });
            let places = public.map(|relocation| self.base.wrapping_add(relocation[0]));
            for place in places.filter(|place| place.is_multiple_of(8)) {
                // SAFETY: the loader has stored an address there.
                unsafe { self.replace_address(place, bindings)? };
            }
        }
        Ok(())
    }

    /// Changes the word at `place` if it is the address of an original.
    ///
    /// # Safety
    /// `place` must be the address of an aligned word of this object.
    unsafe fn replace_address(&self, place: usize, bindings: &[Binding]) -> io::Result<()> {
        // SAFETY: the caller's promise, and a replacement does the same as its original.
        unsafe {
            let held = ptr::with_exposed_provenance::<usize>(place).read_volatile();
            let binding = bindings.iter().find(|it| it.original == held);
            binding.map_or(Ok(()), |binding| self.store(place, binding.replacement))
        }
    }

    /// Stores a word of this object, even where it is read-only.
    ///
    /// # Safety
    /// The word must be aligned, and its users must be right with either value.
    unsafe fn store(&self, address: usize, value: usize) -> io::Result<()> {
        let (size, segment) = (page_size(), self.segment(libc::PT_LOAD, address));
        let (page, flags) = (address / size * size, segment.map_or(0, |it| it.p_flags));
        // The loader protects the pages whose last byte is in this segment.
        let is_sealed = self.segment(libc::PT_GNU_RELRO, page + size - 1).is_some();
        let is_writable = flags & libc::PF_W != 0 && !is_sealed;
        let access = PROT_READ | if flags & libc::PF_X != 0 { PROT_EXEC } else { 0 };
        let protect = |access| match is_writable {
            true => Ok(0),
            // SAFETY: the page keeps all the access that it had.
            false => Errno::result(unsafe {
                libc::mprotect(ptr::with_exposed_provenance_mut(page), size, access)
            }),
        };
        protect(access | PROT_WRITE)?;
        // SAFETY: the caller's promise, and the page is writable now.
        unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address)) }
            .store(value, SeqCst);
        Ok(protect(access).map(drop)?)
    }
}
