//! The frames of the one-sided protocol. Requests arrive in order and are answered in order, so
//! they need no names. Version 1 is the kinds below; the transports' addresses carry the version.

use opal::btl::Header;

use super::Change;

/// Some bytes of one of the target's areas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub area: u64,
    pub offset: u64,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet {
    /// Carries the next bytes for the span.
    Put(Span),
    /// Asks for the span's bytes.
    Get(Span),
    /// Carries a whole operand. With `fetch` it asks for what the span held.
    Update { span: Span, change: Change, fetch: bool },
    /// Asks for an empty answer, which shows that all earlier requests have been applied.
    Flush,
    /// Carries the next bytes that were asked for. All requests before that one have been applied.
    Answer,
    /// Carries the next bytes of a [batch](super::batch). The span's length is that of the whole
    /// payload, and its offset is where the operand starts there.
    Batch { span: Span, change: Change, fetch: bool },
    /// A request was outside the area with this label. With `answers`, this stands for its answer.
    Refusal { label: u64, answers: bool },
}

impl Packet {
    pub fn encode(self) -> Header {
        let header = |kind: u8, span: Option<Span>, change, fetch: bool| Header {
            kind: Header::URGENT | kind,
            key: span.map_or([0; 2], |span| [span.area, span.offset]),
            words: [span.map_or(0, |span| span.len as u64), change, fetch.into()],
        };
        match self {
            Self::Put(span) => header(1, Some(span), 0, false),
            Self::Get(span) => header(2, Some(span), 0, false),
            Self::Update { span, change, fetch } => header(3, Some(span), change.encode(), fetch),
            Self::Flush => header(4, None, 0, false),
            Self::Answer => header(5, None, 0, false),
            Self::Batch { span, change, fetch } => header(6, Some(span), change.encode(), fetch),
            Self::Refusal { label, answers } => header(7, None, label, answers),
        }
    }

    pub fn decode(header: &Header) -> Option<Self> {
        let ([area, offset], [len, change, fetch]) = (header.key, header.words);
        let span = Span { area, offset, len: usize::try_from(len).ok()? };
        Some(match header.kind & !Header::URGENT {
            1 => Self::Put(span),
            2 => Self::Get(span),
            3 => Self::Update { span, change: Change::decode(change)?, fetch: fetch != 0 },
            4 => Self::Flush,
            5 => Self::Answer,
            6 => Self::Batch { span, change: Change::decode(change)?, fetch: fetch != 0 },
            7 => Self::Refusal { label: change, answers: fetch != 0 },
            _ => return None,
        })
    }
}
