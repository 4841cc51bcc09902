//! IP networking, for data and control alike. Owns the choice of interfaces and ports, and the
//! making of authenticated and encrypted connections; knows nothing of what they carry.
//!
//! `handshake`, `dial` and `manager` are the protocol, and have no socket or clock. `connector`
//! runs them on real sockets.

mod connector;
mod contact;
mod dial;
mod handshake;
pub mod hex;
mod interfaces;
mod mac;
mod manager;
mod network;
mod noise;
mod ports;
mod records;
mod sealed;
mod socket;
#[cfg(test)]
pub(crate) mod tests;

pub use connector::{Connector, Event};
pub use contact::Contact;
pub use mac::{sign, verify};
pub use network::Network;
pub use noise::{Cipher, Exchange, Forged};
pub use sealed::{KeyPair, PublicKey};
pub use socket::Socket;

/// One end of a connection: a job, and a rank or a daemon's number in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64, pub u64);

/// This host's addresses. Each comes as its interface, the address with its prefix length, and
/// whether the interface is up.
pub fn addresses() -> crate::help::Result<Vec<(String, String, bool)>> {
    let described = |it: interfaces::Interface| {
        (it.name, format!("{}/{}", it.subnet.address, it.subnet.prefix), it.up && it.carrier)
    };
    Ok(interfaces::list()?.into_iter().map(described).collect())
}
