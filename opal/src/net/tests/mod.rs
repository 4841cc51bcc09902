//! Tests that need no socket.

mod choice;
mod convergence;
mod decoders;
pub mod pipe;
mod schedule;
mod secrecy;

use super::PeerId;

const KEY: [u8; 16] = [7; 16];
const ENDS: [PeerId; 2] = [PeerId(1, 0), PeerId(1, 1)];
