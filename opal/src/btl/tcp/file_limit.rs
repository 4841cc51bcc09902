//! The limit on open files. A rank that has reached it cannot accept a connection. To the caller
//! that looks like a network fault, so the rank must report the cause itself.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;

use crate::net::PeerId;
use crate::sys::descriptors;

/// The hard limit, once it has been reached.
#[derive(Default)]
pub(super) struct FileLimit(Option<u64>);

impl FileLimit {
    /// Raises the soft limit if no descriptor is free, or reports once that the hard limit is
    /// reached. `any` is any open descriptor.
    pub fn ensure_spare(&mut self, any: BorrowedFd<'_>, me: PeerId) {
        let Err(limit) = descriptors::ensure_one(any) else { return };
        if self.0.replace(limit).is_none() {
            let why = self.explanation().unwrap_or_default();
            let line = format!("Skein MPI: rank {} can make no more connections: {why}\n", me.1);
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    pub fn explanation(&self) -> Option<String> {
        self.0.map(|limit| {
            format!(
                "TCP needs an open file for each peer, and the hard limit of {limit} is reached; \
                 raise ulimit -Hn"
            )
        })
    }
}
