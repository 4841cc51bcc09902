//! Finds and loads the host's `libpmix`, which no file of ours is linked to.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::abi::Functions;
use crate::sys::{ancestry, maps};

const SONAME: &str = "libpmix.so.2";

/// Loads the file that the user has `chosen`. Otherwise it takes the library that the program has
/// loaded, then the launcher's own, then the system's. The error is why the last of them failed.
pub fn load(chosen: Option<&str>) -> Result<Functions, String> {
    match chosen {
        Some(path) => open(path.as_ref(), 0),
        None => open(SONAME.as_ref(), libc::RTLD_NOLOAD)
            .or_else(|why| open(launchers_library().ok_or(why)?.as_os_str(), 0))
            .or_else(|_| open(SONAME.as_ref(), 0)),
    }
}

/// The `libpmix` that the nearest ancestor has mapped. Open MPI's is seldom on the loader's path.
fn launchers_library() -> Option<PathBuf> {
    let is_pmix = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_bytes().starts_with(SONAME.as_bytes()))
    };
    ancestry::ancestors(std::process::id()).find_map(|pid| {
        let text = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
        maps::areas(&text).map(|area| maps::path_of(area.name)).find(|path| is_pmix(path))
    })
}

fn open(file: &OsStr, flags: libc::c_int) -> Result<Functions, String> {
    let name = CString::new(file.as_bytes()).map_err(|error| error.to_string())?;
    // The plugins of older versions look for its symbols among the global ones.
    // SAFETY: the name is a C string, and the library's constructors have no preconditions.
    let library =
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL | flags) };
    if library.is_null() {
        // SAFETY: `dlerror` gives null or a string that belongs to this thread.
        let why = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
        return Err(why.unwrap_or_default().to_string_lossy().into());
    }
    // SAFETY: the handle is open for ever, and each name ends in a zero.
    unsafe { Functions::resolve(|name| libc::dlsym(library, name.as_ptr().cast())) }
        .map_err(|function| format!("{} has no {function}", file.display()))
}
