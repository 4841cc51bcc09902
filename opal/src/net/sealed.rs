//! One message between two processes that share no secret, and know each other's public keys.

use snow::Keypair;

use super::noise::{EXCHANGE_OVERHEAD, Exchange, Forged, builder};

const PROTOCOL: &str = "Noise_K_25519_AESGCM_SHA256";

/// The half of a [`KeyPair`] that anybody may see.
pub type PublicKey = [u8; 32];

/// X25519 keys.
pub struct KeyPair(Keypair);

impl KeyPair {
    /// Draws new keys.
    pub fn generate() -> Self {
        let keys = builder(PROTOCOL).and_then(|builder| builder.generate_keypair());
        Self(keys.expect("snow is built with this protocol"))
    }

    /// What the other end must know.
    pub fn public(&self) -> PublicKey {
        std::array::from_fn(|at| self.0.public[at])
    }

    /// Encrypts `message` so that only `receiver` can read it, and knows that it is ours.
    pub fn seal(&self, receiver: &PublicKey, message: &[u8]) -> Result<Vec<u8>, Forged> {
        let (mut exchange, mut opening) = (self.exchange(receiver, true)?, [0; EXCHANGE_OVERHEAD]);
        exchange.0.write_message(&[], &mut opening).map_err(|_| Forged)?;
        Ok([&opening[..], &exchange.finish().encrypt(message)].concat())
    }

    /// Undoes the [`seal`](Self::seal) of `sender`.
    pub fn unseal(&self, sender: &PublicKey, sealed: &[u8]) -> Result<Vec<u8>, Forged> {
        let (opening, records) = sealed.split_at_checked(EXCHANGE_OVERHEAD).ok_or(Forged)?;
        let mut exchange = self.exchange(sender, false)?;
        exchange.read(opening)?;
        exchange.finish().decrypt(records)
    }

    fn exchange(&self, other: &PublicKey, sends: bool) -> Result<Exchange, Forged> {
        let build = || {
            let builder = builder(PROTOCOL)?.local_private_key(&self.0.private)?;
            let builder = builder.remote_public_key(other)?;
            if sends { builder.build_initiator() } else { builder.build_responder() }
        };
        Ok(Exchange(Box::new(build().map_err(|_| Forged)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_receiver_opens_a_message_and_only_the_senders() {
        let [sender, receiver, other] = [(); 3].map(|()| KeyPair::generate());
        let seal = |by: &KeyPair| by.seal(&receiver.public(), b"ticket").unwrap();
        assert_eq!(receiver.unseal(&sender.public(), &seal(&sender)).unwrap(), b"ticket");
        assert_eq!(other.unseal(&sender.public(), &seal(&sender)), Err(Forged));
        assert_eq!(receiver.unseal(&sender.public(), &seal(&other)), Err(Forged));
        assert_eq!(receiver.unseal(&sender.public(), b"short"), Err(Forged));
    }
}
