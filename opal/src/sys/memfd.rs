//! Anonymous shared memory. It has no path, so nothing is left behind and `/dev/shm` cannot fill
//! up.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource;

use super::placed::{Listed, Pages};
use super::registry::Held;

/// The name under which `/proc` shows the memory that this process makes. No other process uses it.
static OWN_NAME: LazyLock<String> =
    LazyLock::new(|| format!("skein-{:016x}", RandomState::new().hash_one(std::process::id())));

/// Which process has made some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Maker {
    This,
    Another,
}

/// Which process has made the memory that `/proc` calls `name`, if it is memory of the library's.
/// This allocates nothing.
pub fn maker(name: &[u8]) -> Option<Maker> {
    let name = name.strip_prefix(b"/memfd:").filter(|name| name.starts_with(b"skein-"))?;
    let is_own = LazyLock::get(&OWN_NAME).is_some_and(|own| name.starts_with(own.as_bytes()));
    Some(if is_own { Maker::This } else { Maker::Another })
}

/// Makes `len` zero bytes, which take memory only once they are touched.
///
/// The size is sealed, so no process can make another's access fault by shrinking it.
pub fn create(len: usize) -> io::Result<Held<File>> {
    // The kernel applies the limit on file sizes, and would end the process with SIGXFSZ.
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
    pages: Pages,
    _listed: Listed,
}

impl Mapping {
    /// Maps all of `file`, which must be exactly `len` bytes long.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        let found = file.metadata()?.len();
        if len == 0 || found != len as u64 {
            return Err(io::Error::other(format!("it has {found} bytes instead of {len}")));
        }
        let pages = Pages::shared(file, len)?;
        // A core dump would otherwise fault in every untouched page. Failure costs only that.
        let _ = pages.advise(libc::MADV_DONTDUMP);
        Ok(Self { _listed: Listed::new(&pages.range()), pages })
    }

    /// The address of the `len` bytes at `offset`. Panics unless all lie inside the mapping.
    pub fn range(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.pages.size()));
        NonNull::new(self.pages.start().wrapping_add(offset)).expect("no mapping is at zero")
    }
}

#[cfg(test)]
mod tests {
    use super::super::registry::{Resource, inventory};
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
