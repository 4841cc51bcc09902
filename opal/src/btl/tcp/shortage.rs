//! A lack of descriptors. A rank that has none cannot take a call, which to the caller looks like a
//! fault of the network, so that rank must say it itself.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;

use crate::net::PeerId;
use crate::sys::descriptors;

/// The hard limit, once it has been reached.
#[derive(Default)]
pub(super) struct Shortage(Option<u64>);

impl Shortage {
    /// Makes room for another connection, or says once that there is none. `any` is an open descriptor.
    pub fn relieve(&mut self, any: BorrowedFd<'_>, me: PeerId) {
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
