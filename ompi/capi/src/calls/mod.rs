//! What each call means, in safe code on converted arguments.
//!
//! `cargo xtask codegen` exports every `pub fn` here that a function of the table names;
//! `xtask/api/README.md` has the rules.

// The standard fixes the parameters.
#![allow(clippy::too_many_arguments)]

pub mod attributes;
pub mod buffers;
pub mod checkpoint;
pub mod collective;
pub mod communicators;
pub mod datatype;
pub mod dist_graph;
pub mod environment;
pub mod errors;
pub mod file;
pub mod fortran;
pub mod generalized;
pub mod groups;
pub mod hardware;
pub mod info;
pub mod lifecycle;
pub mod memory;
pub mod names;
pub mod one_sided;
pub mod operations;
pub mod partitioned;
pub mod point_to_point;
pub mod probe;
pub mod processes;
pub mod requests;
pub mod sessions;
pub mod status;
pub mod tools;
pub mod topologies;
pub mod windows;
