//! Restores the vDSO, the code that the kernel maps into each process and whose addresses glibc
//! keeps.
//!
//! Under the same kernel, the new process's vDSO is moved to the saved address. Under another
//! kernel, a copy of the saved vDSO is put at that address, with each function patched to jump to
//! the new one's.

use std::ops::Range;
use std::ptr;

use opal::help::Result;

use super::maps;
use super::record::Vdso;
use crate::error;

/// The length of the jump that is patched over the start of each function of the copy.
const JUMP_LEN: usize = 12;

impl Vdso {
    pub fn here() -> Result<Self> {
        let text = std::fs::read("/proc/self/maps")
            .map_err(|error| error!("cannot read /proc/self/maps: {error}; mount /proc"))?;
        let mut this = Self::default();
        for area in maps::areas(&text) {
            if area.name == b"[vdso]" {
                this.start = area.range.start;
                let start = ptr::with_exposed_provenance(this.start);
                // SAFETY: the kernel keeps this mapped and unchanged.
                this.code = unsafe { std::slice::from_raw_parts(start, area.range.len()) }.into();
            } else if !area.name.starts_with(b"[vvar") {
                continue;
            }
            this.areas.push(area.range);
        }
        Ok(this)
    }

    /// The offset from the start of the code, and the length, of each mapping of code or data.
    pub fn layout(&self) -> impl Iterator<Item = (usize, usize)> {
        self.areas.iter().map(|area| (area.start.wrapping_sub(self.start), area.len()))
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.code.len()
    }

    /// Whether the vDSO `here` can take this one's place. Their bytes may differ with the
    /// processor, which matters only if a thread `was_running` inside.
    pub fn is_like(&self, here: &Self, was_running: bool) -> bool {
        self.layout().eq(here.layout())
            && functions(&self.code) == functions(&here.code)
            && (!was_running || self.code == here.code)
    }

    /// A copy of this vDSO whose functions jump to those of `here`, once that is at `address`.
    pub fn forwarding_copy(&self, here: &Self, address: usize) -> Option<Vec<u8>> {
        let (old, new) = (functions(&self.code)?, functions(&here.code).unwrap_or_default());
        let mut copy = self.code.clone();
        for (name, offset) in &old {
            if old.iter().any(|(_, other)| (offset + 1..offset + JUMP_LEN).contains(other)) {
                return None;
            }
            // `mov rax, N`, and `jmp rax` or `ret`. glibc makes a system call if it gets ENOSYS.
            let (value, end) = match new.iter().find(|(other, _)| other == name) {
                Some((_, offset)) => (address + offset, [0xff, 0xe0]),
                None => (-libc::ENOSYS as usize, [0xc3, 0x90]),
            };
            let jump = [&[0x48, 0xb8][..], &value.to_le_bytes(), &end].concat();
            copy.get_mut(*offset..offset + JUMP_LEN)?.copy_from_slice(&jump);
        }
        Some(copy)
    }
}

/// The functions that an ELF file exports, by its section headers.
fn functions(file: &[u8]) -> Option<Vec<(String, usize)>> {
    const DYNAMIC_SYMBOLS: usize = 11;
    const FUNCTION: u8 = 2;
    let number = |at: usize, len: usize| {
        let bytes = file.get(at..at + len)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    let header = |index: usize| Some(number(40, 8)? + index * number(58, 2)?);
    let mut headers = (0..number(60, 2)?).filter_map(header);
    let symbols = headers.find(|at| number(at + 4, 4) == Some(DYNAMIC_SYMBOLS))?;
    let names = number(header(number(symbols + 40, 4)?)? + 24, 8)?;
    let (start, len) = (number(symbols + 24, 8)?, number(symbols + 32, 8)?);
    let function = |at: usize| {
        let name =
            std::ffi::CStr::from_bytes_until_nul(file.get(names + number(at, 4)?..)?).ok()?;
        Some((name.to_string_lossy().into(), number(at + 8, 8)?))
    };
    let is_function = |at: &usize| file.get(at + 4).is_some_and(|kind| kind & 0xf == FUNCTION);
    (start..start + len).step_by(24).filter(is_function).map(function).collect()
}

#[cfg(test)]
mod tests {
    use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

    use super::*;

    #[test]
    fn the_copy_tells_the_time_through_another_kernel_s_code() {
        let here = Vdso::here().unwrap();
        let mut older = Vdso { areas: vec![here.range()], ..here.clone() };
        assert!(here.is_like(&here, true) && !older.is_like(&here, false));
        let found = functions(&here.code).unwrap();
        let (_, offset) = found.iter().find(|(name, _)| name == "__vdso_time").unwrap();
        older.code[*offset..][..JUMP_LEN + 4].fill(0xcc);
        let copy = older.forwarding_copy(&here, here.start).unwrap();
        // SAFETY: the new mapping has room for the copy, which has that function there.
        let told = unsafe {
            let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE | ProtFlags::PROT_EXEC;
            let len = copy.len().try_into().unwrap();
            let code = mmap_anonymous(None, len, access, MapFlags::MAP_PRIVATE).unwrap();
            code.cast::<u8>().as_ptr().copy_from(copy.as_ptr(), copy.len());
            let time: extern "C" fn(usize) -> u64 = std::mem::transmute(code.byte_add(*offset));
            time(0)
        };
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(told.abs_diff(now) < 600);
    }
}
