//! Reads the attributes of a file that the journal does not save, to tell whether a call changes them.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;

use crate::journal::copy;

/// The kernel takes no longer value.
pub const LONGEST_VALUE: u64 = 64 << 10;

/// The value of an extended attribute, if the file has it.
pub fn value(file: &Path, name: &Path) -> Option<Vec<u8>> {
    let mut value = vec![0u8; LONGEST_VALUE as usize];
    let room = value.as_mut_ptr().cast();
    // SAFETY: the names are C strings, and the value has that much room.
    let get = |file: &_, name: &_| unsafe {
        libc::getxattr(CStr::as_ptr(file), CStr::as_ptr(name), room, LONGEST_VALUE as usize)
    };
    let read = file.with_nix_path(|file| name.with_nix_path(|name| get(file, name)));
    value.truncate(read.ok()?.ok()?.try_into().ok()?);
    Some(value)
}

/// The flags that `chattr` sets, as they lie in memory.
pub fn flags(file: &Path) -> io::Result<Vec<u8>> {
    let (file, mut flags) = (copy::open(file)?, 0u32);
    // SAFETY: the request writes an `int`, whatever its number says.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags) })?;
    Ok(flags.to_ne_bytes().into())
}
