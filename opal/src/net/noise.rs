//! The cryptography of a connection, all of which is the crate `snow`'s: a key exchange that only
//! holders of a shared key can complete, and the cipher that it leaves. Owns no socket.
//!
//! Each exchange draws new X25519 keys, so learning the shared key does not decrypt recorded
//! traffic.

use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
use snow::{Builder, HandshakeState, TransportState};

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";

/// What encryption adds to a record.
pub(super) const TAG: usize = 16;
/// What each of an exchange's two messages adds to its payload.
pub(super) const EXCHANGE_OVERHEAD: usize = 32 + TAG;
/// The longest record, with its tag.
pub(super) const RECORD_LIMIT: usize = u16::MAX as usize;
pub(super) const PAYLOAD_LIMIT: usize = RECORD_LIMIT - TAG;
/// After this many records a direction changes its key, well within the limits of AES-GCM.
const REKEY_EVERY: u64 = if cfg!(test) { 50 } else { 1 << 20 };

/// The bytes were not made by the other end, or not for this place in the conversation.
#[derive(Debug, PartialEq, Eq)]
pub struct Forged;

pub(super) fn builder<'a>(protocol: &str) -> Result<Builder<'a>, snow::Error> {
    let resolver = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
    Ok(Builder::with_resolver(protocol.parse()?, Box::new(resolver)))
}

/// One end of a key exchange. The caller writes and then reads, and the callee does the opposite.
pub struct Exchange(pub(super) Box<HandshakeState>);

impl Exchange {
    /// Both ends must give the same `key` and `context`. The context is not sent.
    pub fn new(key: &[u8; 16], context: &[u8], is_caller: bool) -> Self {
        let key = std::array::from_fn(|at| key[at % key.len()]);
        let build = || {
            let builder = builder(PROTOCOL)?.psk(0, &key)?.prologue(context)?;
            if is_caller { builder.build_initiator() } else { builder.build_responder() }
        };
        Self(Box::new(build().expect("snow is built with this protocol")))
    }

    /// This end's message. The caller's payload is hidden only from those who lack the key.
    pub fn write(&mut self, payload: &[u8]) -> Vec<u8> {
        let mut message = vec![0; payload.len() + EXCHANGE_OVERHEAD];
        self.0.write_message(payload, &mut message).expect("it is this end's turn");
        message
    }

    /// The payload of the other end's message.
    pub fn read(&mut self, message: &[u8]) -> Result<Vec<u8>, Forged> {
        let mut payload = vec![0; message.len()];
        let len = self.0.read_message(message, &mut payload).map_err(|_| Forged)?;
        payload.truncate(len);
        Ok(payload)
    }

    /// The cipher, once this end has both written and read.
    pub fn finish(self) -> Cipher {
        Cipher(Box::new(self.0.into_transport_mode().expect("both messages have passed")))
    }
}

/// Encrypts records, and decrypts those of the other end in the order in which they were made.
pub struct Cipher(Box<TransportState>);

impl Cipher {
    /// Fills `record`, which is one tag longer than `payload`.
    pub(super) fn encrypt_record(&mut self, payload: &[u8], record: &mut [u8]) {
        self.0.write_message(payload, record).expect("the payload fits a record");
        if self.0.sending_nonce().is_multiple_of(REKEY_EVERY) {
            self.0.rekey_outgoing();
        }
    }

    /// Gives the length of the payload. `out` is as long as the record, and all of it is overwritten.
    pub(super) fn decrypt_record(
        &mut self,
        record: &[u8],
        out: &mut [u8],
    ) -> Result<usize, Forged> {
        let len = self.0.read_message(record, out).map_err(|_| Forged)?;
        if self.0.receiving_nonce().is_multiple_of(REKEY_EVERY) {
            self.0.rekey_incoming();
        }
        Ok(len)
    }

    /// A message of any length, as full records and then a shorter one, which may be empty.
    pub fn encrypt(&mut self, message: &[u8]) -> Vec<u8> {
        let mut records = vec![0; message.len() + (message.len() / PAYLOAD_LIMIT + 1) * TAG];
        for (index, record) in records.chunks_mut(RECORD_LIMIT).enumerate() {
            self.encrypt_record(&message[index * PAYLOAD_LIMIT..][..record.len() - TAG], record);
        }
        records
    }

    /// Undoes [`encrypt`](Self::encrypt).
    pub fn decrypt(&mut self, records: &[u8]) -> Result<Vec<u8>, Forged> {
        if records.len().is_multiple_of(RECORD_LIMIT) {
            return Err(Forged);
        }
        let (mut message, mut len) = (vec![0; records.len()], 0);
        for record in records.chunks(RECORD_LIMIT) {
            len += self.decrypt_record(record, &mut message[len..][..record.len()])?;
        }
        message.truncate(len);
        Ok(message)
    }
}
