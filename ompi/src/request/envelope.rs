//! What a message is matched by: its context, source and tag.

use opal::btl::FrameKey;

/// Separates the messages of one communicator from those of all others.
///
/// A context is a 64-bit hash, so the members of a new communicator need not search for a number
/// that is free on all of them. The lowest bit is set in a communicator's collective context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(u64);

impl Context {
    /// Derives another context. The same salt always gives the same one.
    pub fn derive(self, salt: u64) -> Self {
        // A bijective mixer, applied to the salt first so that the two inputs cannot cancel.
        let mix = |mut bits: u64| {
            bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            bits ^ bits >> 31
        };
        let salt = mix(salt.wrapping_add(0x9e37_79b9_7f4a_7c15));
        Self::from_bits(mix(mix(self.0).wrapping_add(salt)))
    }

    /// The context as a number, to send to a peer.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Context::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits & !1)
    }

    /// The context that carries the communicator's collectives.
    #[inline(always)]
    pub(crate) fn collective(self) -> Self {
        Self(self.0 | 1)
    }

    /// Whether this context carries a communicator's collectives.
    #[inline(always)]
    pub(crate) fn is_collective(self) -> bool {
        self.0 & 1 != 0
    }
}

/// The envelope of a message, or the pattern of a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Envelope {
    pub context: Context,
    /// The sender's rank in its communicator.
    pub source: u32,
    pub tag: u32,
}

impl Envelope {
    /// In a pattern, any source or any tag.
    pub const ANY: u32 = u32::MAX;

    /// A pattern's shape says which wildcards it has: none, the source, the tag, or both.
    pub const SHAPES: usize = 4;

    /// Whether this pattern matches `message`.
    #[inline(always)]
    pub fn accepts(&self, message: &Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == Self::ANY)
            && (self.tag == message.tag || self.tag == Self::ANY)
    }

    /// Which wildcards this pattern has, as a number below [`Envelope::SHAPES`].
    pub fn shape(&self) -> usize {
        usize::from(self.source == Self::ANY) | usize::from(self.tag == Self::ANY) << 1
    }

    /// The one pattern of the given shape that matches this message.
    pub fn in_shape(&self, shape: usize) -> Self {
        let source = if shape & 1 == 0 { self.source } else { Self::ANY };
        Self { source, tag: if shape & 2 == 0 { self.tag } else { Self::ANY }, ..*self }
    }

    #[inline(always)]
    pub fn to_key(self) -> FrameKey {
        [self.context.0, u64::from(self.source) | u64::from(self.tag) << 32]
    }

    #[inline(always)]
    pub fn from_key([context, rest]: FrameKey) -> Self {
        Self { context: Context(context), source: rest as u32, tag: (rest >> 32) as u32 }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn derived_contexts_differ() {
        let root = Context::from_bits(0);
        let mut seen = HashSet::from([root]);
        for child in (0..300).map(|salt| root.derive(salt)) {
            assert!(seen.insert(child));
            assert!((0..300).all(|salt| seen.insert(child.derive(salt))));
        }
    }
}
