//! The collectives. The three forms of a call share the conversion of its arguments.

mod aliasing;
pub mod blocking;
mod convert;
pub mod immediate;
pub mod persistent;
