//! Tests of the bindings that hold the simulator to real devices.
//!
//! Each case in `common` runs on simulated InfiniBand, on a simulated Soft-RoCE, and on the real
//! Soft-RoCE of the verbs VM. `simulated` has what Soft-RoCE cannot do, or does not enforce.

mod common;
mod extras;
mod rig;
mod simulated;
mod unbound;
