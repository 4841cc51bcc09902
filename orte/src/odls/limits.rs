//! This process's limit on descriptors. It needs some for each rank and each host, so it raises its
//! own limit as far as it may, and gives its children the original limits.

use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the soft limit to the hard one, and returns the original soft and hard limits.
pub fn raise() -> nix::Result<(u64, u64)> {
    static FIRST: OnceLock<nix::Result<(u64, u64)>> = OnceLock::new();
    *FIRST.get_or_init(|| {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map(|()| (soft, hard))
    })
}
