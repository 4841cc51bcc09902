//! Stands in for bindgen 0.59 in the build script of rdma-sys. That version panics on the names
//! that clang 16 and later give to anonymous types; a current one has the same interface.

pub use current::*;
