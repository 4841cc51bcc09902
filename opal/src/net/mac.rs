//! The signature of a datagram: SipHash-2-4 with a 128-bit result.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher24};

/// The signature of `parts` under `key`. It also covers where each part ends.
pub fn sign(key: &[u8; 16], parts: &[&[u8]]) -> [u8; 16] {
    let mut hasher = SipHasher24::new_with_key(key);
    for part in parts {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    }
    hasher.finish128().as_bytes()
}

/// Whether `mac` is the signature of `parts`. The time taken does not show where the two differ.
pub fn verify(key: &[u8; 16], parts: &[&[u8]], mac: &[u8]) -> bool {
    let expected = u128::from_le_bytes(sign(key, parts));
    mac.try_into().is_ok_and(|mac| std::hint::black_box(expected ^ u128::from_le_bytes(mac)) == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_covers_the_key_the_bytes_and_the_boundaries() {
        let mac = sign(&[1; 16], &[b"ab", b"c"]);
        assert!(verify(&[1; 16], &[b"ab", b"c"], &mac));
        assert!(!verify(&[2; 16], &[b"ab", b"c"], &mac));
        assert!(!verify(&[1; 16], &[b"ab", b"d"], &mac));
        assert!(!verify(&[1; 16], &[b"a", b"bc"], &mac));
        assert!(!verify(&[1; 16], &[b"ab", b"c"], &mac[..15]));
    }
}
