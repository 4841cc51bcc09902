//! The text protocols PMI-1 and PMI-2, for both their client and their server. Does no I/O.

pub mod codec;
pub mod layout;
