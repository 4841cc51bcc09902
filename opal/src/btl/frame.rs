//! What travels on a link. Transports carry these fields and give them no meaning.

/// The most payload of a short frame: with its key, it fills one cache line.
pub const SHORT_PAYLOAD: usize = 44;

/// A buffer of at most this many bytes always travels in one frame.
pub const WHOLE_PAYLOAD: usize = 2048;

/// About how many bytes a receiver needs, besides the payload, for a message that has no receive yet.
pub const MESSAGE_OVERHEAD: usize = 192;

/// The words that every frame has.
pub type FrameKey = [u64; 2];

/// The description of a full frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Which sort of frame this is. Never zero.
    pub kind: u8,
    /// The words that a short frame has too.
    pub key: FrameKey,
    /// Further words, which only a full frame has.
    pub words: [u64; 3],
}

impl Header {
    /// The bit of a kind which says that the peer must see the frame even if it is not polling.
    pub const URGENT: u8 = 0x40;

    /// The kind that the transports keep for their failover messages. No protocol above uses it.
    pub(super) const FAILOVER: u8 = 0x3f;

    /// Whether the kind has the bit [`Header::URGENT`].
    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        self.kind & Self::URGENT != 0
    }
}

/// A frame that has arrived. Its payload is borrowed from the transport.
#[derive(Clone, Copy, Debug)]
pub enum Frame<'a> {
    /// A key and at most [`SHORT_PAYLOAD`] bytes.
    Short(FrameKey, &'a [u8]),
    /// A header and a fragment of a buffer.
    Full(Header, &'a [u8]),
}
