//! Nameless shared memory. It is no file, so nothing is left behind and `/dev/shm` cannot fill up.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::LazyLock;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use nix::sys::resource;

use super::registry::{Entry, Held, Resource};

/// What this process calls its memory, and no other process does.
static OWN_NAME: LazyLock<String> =
    LazyLock::new(|| format!("skein-{:016x}", RandomState::new().hash_one(std::process::id())));

/// Which process has made some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
#[allow(missing_docs)]
pub enum Maker {
    This,
    Another,
}

/// Who has made the memory that `/proc` calls `name`, if the library has. It allocates nothing.
#[doc(hidden)]
pub fn maker(name: &[u8]) -> Option<Maker> {
    let name = name.strip_prefix(b"/memfd:").filter(|name| name.starts_with(b"skein-"))?;
    let is_own = LazyLock::get(&OWN_NAME).is_some_and(|own| name.starts_with(own.as_bytes()));
    Some(if is_own { Maker::This } else { Maker::Another })
}

/// Makes `len` zero bytes, which take memory only once they are touched.
///
/// The size is sealed, so no process can make another's access fault by shrinking it.
pub fn create(len: usize) -> io::Result<Held<File>> {
    // The kernel counts it as a file, and would end the process with SIGXFSZ.
    let (limit, _) = resource::getrlimit(resource::Resource::RLIMIT_FSIZE)?;
    if len as u64 > limit {
        let text = format!("{len} bytes exceed the limit of {limit} on files; raise `ulimit -f`");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, text));
    }
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(OWN_NAME.as_str(), flags)?);
    file.set_len(len as u64)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
    Ok(Held::new(file))
}

/// Shared memory mapped into this process.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    _entry: Entry,
}

// SAFETY: a mapping hands out only raw pointers, and may be unmapped by any thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps all of `file`, which must be exactly `len` bytes long.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        let found = file.metadata()?.len();
        let Some(length) = NonZeroUsize::new(len).filter(|_| found == len as u64) else {
            return Err(io::Error::other(format!("it has {found} bytes instead of {len}")));
        };
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, file.as_fd(), 0)? };
        // A core dump would otherwise fault in every untouched page. Failure costs only that.
        // SAFETY: the range was just mapped, and the advice does not change its contents.
        let _ = unsafe { madvise(start, len, MmapAdvise::MADV_DONTDUMP) };
        let entry = Entry::new(Resource::Mapping { address: start.addr().get(), len });
        Ok(Self { start: start.cast(), len, _entry: entry })
    }

    /// The address of the `len` bytes at `offset`. Panics unless all lie inside the mapping.
    pub fn range(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.len));
        // SAFETY: the offset is inside the mapping.
        unsafe { self.start.add(offset) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and whoever keeps a pointer into it keeps
        // the `Mapping` too.
        let _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}

#[cfg(test)]
mod tests {
    use super::super::registry::inventory;
    use super::*;

    #[test]
    fn a_mapping_is_listed_while_it_lives() {
        let len = 7 * 4096 + 1;
        let listed = || {
            inventory().0.iter().any(|r| matches!(r, Resource::Mapping { len: l, .. } if *l == len))
        };
        let mapping = Mapping::new(&create(len).unwrap(), len).unwrap();
        assert!(listed());
        drop(mapping);
        assert!(!listed());
    }

    #[test]
    fn the_size_is_checked_and_cannot_change() {
        let file = create(4096).unwrap();
        assert!(Mapping::new(&file, 8192).is_err());
        assert!(file.set_len(0).is_err());
    }
}
