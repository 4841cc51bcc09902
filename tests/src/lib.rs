//! The harness that runs programs through an installed tree, as a user would.
//!
//! It links none of the product: all that it knows is the tree's files and what jobs print.

mod job;
mod lab;
mod outcome;
pub mod outside;
pub mod processes;
mod tree;
mod trial;
mod vm;

pub use job::{Job, Running, crate_tests_in_verbs_vm};
pub use lab::require_programs;
pub use libtest_mimic::Trial;
pub use outcome::Outcome;
pub use tree::{
    Abi, compile, compile_with, install, install_command, is_optimised, peer, portable_prefix,
    prefix, rust_example, scratch_dir, source_dir, toolchain,
};
pub use trial::{missing, skip, trial};
