//! C strings, which need not be UTF-8.

use std::ffi::{CStr, c_char};

use ompi::Result;

use super::{Arg, null_pointer};

/// # Safety
/// The pointer must be null, or a string that lasts for the call.
pub unsafe fn string<'call>(arg: Arg<*mut u8>) -> Result<&'call [u8]> {
    if arg.raw.is_null() {
        return Err(null_pointer(arg.name));
    }
    // SAFETY: the caller guarantees a string.
    Ok(unsafe { CStr::from_ptr(arg.raw.cast()) }.to_bytes())
}

/// A string that matters only at the root, and may be garbage elsewhere.
#[derive(Clone, Copy)]
pub struct RootString(Arg<*mut u8>);

impl RootString {
    /// # Safety
    /// Where it matters, the pointer must be as [`string`] asks.
    pub unsafe fn new(arg: Arg<*mut u8>) -> Self {
        Self(arg)
    }

    pub fn read(&self) -> Result<&[u8]> {
        // SAFETY: the constructor's caller guarantees that the pointer is valid where it matters.
        unsafe { string(self.0) }
    }
}

/// An array of strings, or a null pointer. It may be garbage if the call does not read it.
#[derive(Clone, Copy)]
pub struct Argv(*const *const c_char);

impl Argv {
    /// # Safety
    /// Where it matters, the address must be null or such an array, which lasts for the call.
    pub unsafe fn new(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance(address))
    }

    /// The strings before the first null pointer. No more must be taken than the standard promises.
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|index| {
            // SAFETY: the constructor's caller guarantees the array, which has not ended yet.
            let start = (!self.0.is_null()).then(|| unsafe { self.0.add(index).read() })?;
            // SAFETY: each entry before the null pointer is a string.
            (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_bytes())
        })
    }
}

/// An array of [`Argv`], or a null pointer for all.
#[derive(Clone, Copy)]
pub struct Argvs(*const *const *const c_char);

impl Argvs {
    /// # Safety
    /// Where it matters, the address must be null or such an array, which lasts for the call.
    pub unsafe fn new(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance(address))
    }

    /// `index` must be within the length that the standard gives this array.
    pub fn at(&self, index: usize) -> Argv {
        // SAFETY: the constructor's caller guarantees that the pointer is valid where it matters.
        Argv(if self.0.is_null() { std::ptr::null() } else { unsafe { self.0.add(index).read() } })
    }
}

/// Room for a string that the call writes. It may be null if the call writes nothing.
pub struct Text(Arg<*mut u8>);

impl Text {
    /// # Safety
    /// The pointer must be null, or have the room that the standard asks for.
    pub unsafe fn new(arg: Arg<*mut u8>) -> Self {
        Self(arg)
    }

    /// Stores as much of `text` as fits, and returns how much that is. `capacity` counts the
    /// terminator, and must be the room that the standard asks for.
    pub fn write(&self, text: &[u8], capacity: usize) -> Result<usize> {
        let Some(room) = capacity.checked_sub(1) else { return Ok(0) };
        let Arg { raw: start, name } = self.0;
        if start.is_null() {
            return Err(null_pointer(name));
        }
        let len = text.len().min(room);
        // SAFETY: at most `capacity` bytes are written.
        unsafe {
            start.copy_from(text.as_ptr(), len);
            start.add(len).write(0);
        }
        Ok(len)
    }
}
