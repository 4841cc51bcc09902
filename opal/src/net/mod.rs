//! IP networking, for data and control alike. Owns the choice of interfaces and ports, and the
//! making of authenticated TCP connections; knows nothing of what they carry.
//!
//! `handshake`, `dial` and `switchboard` are the protocol, with no socket or clock. `connector`
//! runs them on real ones.

mod connector;
mod contact;
mod dial;
mod handshake;
mod interfaces;
mod mac;
mod network;
mod ports;
mod switchboard;
#[cfg(test)]
mod tests;

pub use connector::{Connector, Event};
pub use contact::Contact;
pub use mac::{sign, verify};
pub use network::Network;

/// One end of a connection: a job, and a rank or a daemon's number in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64, pub u64);
