//! How a process waits, and how it answers while the program computes.
//!
//! Nothing here knows what is waited for or what is served.

pub mod handover;
pub mod idle;
pub mod service;
