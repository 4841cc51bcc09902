//! The Rust API, as jobs of several ranks.

#![forbid(unsafe_code)]

mod collectives;
mod communicators;
mod endings;
mod files;
mod immediate;
mod messages;
mod windows;

/// The ranks before and after this one in a ring.
fn neighbours(comm: &ompi::Comm) -> (u32, u32) {
    ((comm.rank() + comm.size() - 1) % comm.size(), (comm.rank() + 1) % comm.size())
}

fn class<T: std::fmt::Debug>(result: ompi::Result<T>) -> ompi::ErrorClass {
    result.unwrap_err().class()
}
