//! The effects of the calls that set a file's attributes. The journal saves only the mode, owner
//! and time, so any other attribute is read to tell whether a call changes it at all.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::errno::Errno;

use super::{Call, Effect};
use crate::journal::recorder::NameChange;
use crate::journal::watch::caller::name_behind;
use crate::sys::inode::Status;

/// The kernel's limit on the value of an extended attribute.
const LONGEST_VALUE: u64 = 64 << 10;
/// The size of an access list that says no more than a mode does.
const PLAIN_ACCESS_LIST: usize = 28;

impl Call {
    pub(super) fn set_at(&mut self, from: RawFd, index: usize, follows: bool) -> io::Result<()> {
        let path = self.path(from, index, follows)?;
        match !path.starts_with("/proc") && path.is_symlink() {
            true => Ok(()),
            false => self.set(path),
        }
    }

    /// Adds the effect of a change of a mode, an owner or a time.
    pub(super) fn set(&mut self, handle: PathBuf) -> io::Result<()> {
        match Status::cached(&handle)?.kind {
            libc::S_IFREG => self.effects.push(Effect::Set(handle)),
            libc::S_IFDIR | libc::S_IFIFO | libc::S_IFSOCK => {
                let name = name_behind(&handle)?.filter(|name| name.is_absolute());
                self.effects.extend(name.map(|name| Effect::Name(name, NameChange::Other)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds the effect of setting an extended attribute. `value` is the address and size of the new
    /// value, or `None` if the attribute is removed.
    pub(super) fn attribute(
        &mut self,
        handle: PathBuf,
        name: u64,
        value: Option<(u64, u64)>,
    ) -> io::Result<()> {
        let name = self.caller.string(name)?;
        let read = |(address, size): (u64, u64)| {
            self.caller.bytes(address, size.min(LONGEST_VALUE) as usize)
        };
        let (new, old) = (value.map(read).transpose()?, stored(&handle, &name));
        // Programs such as `cp` copy a file's mode by setting a plain access list.
        let is_mode = name.as_os_str().as_bytes().starts_with(b"system.posix_acl_")
            && [&new, &old]
                .iter()
                .all(|list| list.as_ref().is_none_or(|it| it.len() <= PLAIN_ACCESS_LIST));
        if is_mode {
            return self.set(handle);
        }
        self.effects.extend((new != old).then_some(Effect::Attributes(handle)));
        Ok(())
    }
}

/// The value of an extended attribute, if the file has it.
fn stored(file: &Path, name: &Path) -> Option<Vec<u8>> {
    let mut value = vec![0u8; LONGEST_VALUE as usize];
    let room = value.as_mut_ptr().cast();
    // SAFETY: the names are C strings, and `value` has room for `LONGEST_VALUE` bytes.
    let get = |file: &_, name: &_| unsafe {
        libc::getxattr(CStr::as_ptr(file), CStr::as_ptr(name), room, LONGEST_VALUE as usize)
    };
    let read = file.with_nix_path(|file| name.with_nix_path(|name| get(file, name)));
    value.truncate(read.ok()?.ok()?.try_into().ok()?);
    Some(value)
}

/// The flags that `chattr` sets, as they lie in memory.
pub fn flags(file: &Path) -> io::Result<Vec<u8>> {
    let (file, mut flags) = (opal::sys::open::to_read(file)?, 0u32);
    // SAFETY: the request writes an `int`, whatever its number says.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags) })?;
    Ok(flags.to_ne_bytes().into())
}
