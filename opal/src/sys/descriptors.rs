//! The limit on open files. TCP needs a descriptor for each peer, and the usual soft limit of 1,024
//! is meant for the program's own.

use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};

/// Raises the soft limit to `count` more than the process first had, as far as the hard one allows.
pub fn reserve(count: u64) {
    static FIRST: OnceLock<u64> = OnceLock::new();
    let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) else { return };
    let wanted = FIRST.get_or_init(|| soft).saturating_add(count).min(hard);
    if wanted > soft {
        let _ = setrlimit(RLIMIT_NOFILE, wanted, hard);
    }
}

/// Doubles the soft limit if no descriptor is free. If the hard limit forbids that, the error is
/// the hard limit. `any` is some open descriptor.
pub fn ensure_one(any: BorrowedFd<'_>) -> Result<(), u64> {
    if any.try_clone_to_owned().is_ok() {
        return Ok(());
    }
    let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) else { return Ok(()) };
    let is_raised =
        soft < hard && setrlimit(RLIMIT_NOFILE, soft.saturating_mul(2).min(hard), hard).is_ok();
    if is_raised { Ok(()) } else { Err(hard) }
}
