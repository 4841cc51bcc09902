//! The frames of the message protocol. A short frame is a whole message under its envelope; the
//! others are listed here. A send is named by its request's id, which means nothing to the
//! receiver and is checked when it comes back.

use std::time::Duration;

use opal::btl::{Header, MemoryHandle, RemoteKey};
use orte::proto::name::JobId;

use super::flowctl::Signal;
use crate::mtl::Waiting;
use crate::request::Envelope;

/// What a full frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet {
    /// Starts a message of `total` bytes, whose rest follows as `Fragment`.
    Eager { envelope: Envelope, total: usize },
    /// Continues the link's eager message.
    Fragment,
    /// Carries the whole of a synchronous message, whose match is answered with `Fin`.
    Synchronous { envelope: Envelope, send: u32 },
    /// Request to send: announces a message. If the receiver may pull it from `address`, the
    /// transfer ends with `Fin`. The payload, if there is one, is the remote key of that memory.
    Rts { envelope: Envelope, total: usize, send: u32, address: Option<u64> },
    /// Announces a message that would be eager if the receiver's budget allowed.
    DeferredRts { envelope: Envelope, total: usize, send: u32 },
    /// Announces a message whose types are checked. The payload is its type signature.
    CheckedRts { envelope: Envelope, total: usize, send: u32 },
    /// Clear to send: asks for the first `len` bytes of an announced message.
    Cts { send: u32, len: usize },
    /// Asks for the first `len` bytes of an announced message to be written to this memory.
    RdmaCts { send: u32, len: usize, handle: MemoryHandle },
    /// The bytes that an `RdmaCts` asked for have been written.
    RdmaFin { send: u32 },
    /// Carries the next bytes that were asked for.
    Data { send: u32 },
    /// The receiver needs nothing more of this send.
    Fin { send: u32 },
    /// Asks to cancel a message that is not matched yet.
    Cancel { send: u32 },
    /// The message was cancelled.
    Cancelled { send: u32 },
    /// Opens an epoch of the receiver's flow control. If `closed`, the sender must send envelopes
    /// only.
    Alarm { epoch: u64, closed: bool },
    /// The sender obeys the alarm, and is not in the middle of an eager message.
    FanIn { epoch: u64 },
    /// Ends the epoch that an `Alarm` opened.
    FanOut { epoch: u64 },
    /// Asks whom the peer waits for. It answers once it has waited for a while, and perhaps never.
    Question { survey: u32 },
    /// A part of the answer to a `Question`: the ranks `first..end` of `job` could end the wait.
    WaitsFor { survey: u32, job: JobId, first: u32, end: u32 },
    /// Ends the answer to a `Question`.
    Waited { survey: u32, waiting: Waiting, lasted: Duration },
    /// A step in quiescing the job.
    Quiesce { signal: Signal, epoch: u64 },
}

impl Packet {
    #[inline(always)]
    pub fn encode(self) -> Header {
        let header = |kind, envelope: Option<Envelope>, send: u32, len: usize, address| Header {
            kind,
            key: envelope.map_or([0; 2], Envelope::to_key),
            words: [send.into(), len as u64, address],
        };
        match self {
            Self::Eager { envelope, total } => header(1, Some(envelope), 0, total, 0),
            Self::Fragment => header(2, None, 0, 0, 0),
            Self::Synchronous { envelope, send } => header(3, Some(envelope), send, 0, 0),
            Self::Rts { envelope, total, send, address } => {
                header(4, Some(envelope), send, total, address.unwrap_or(0))
            }
            Self::Cts { send, len } => header(5, None, send, len, 0),
            Self::Data { send } => header(6, None, send, 0, 0),
            Self::Fin { send } => header(7, None, send, 0, 0),
            Self::Cancel { send } => header(8, None, send, 0, 0),
            Self::Cancelled { send } => header(9, None, send, 0, 0),
            Self::DeferredRts { envelope, total, send } => {
                header(10, Some(envelope), send, total, 0)
            }
            Self::Alarm { epoch, closed } => header(11, None, closed.into(), 0, epoch),
            Self::FanIn { epoch } => header(12, None, 0, 0, epoch),
            Self::FanOut { epoch } => header(13, None, 0, 0, epoch),
            Self::RdmaCts { send, len, handle: MemoryHandle { address, key } } => {
                Header { key: key.to_words(), ..header(14, None, send, len, address) }
            }
            Self::RdmaFin { send } => header(15, None, send, 0, 0),
            Self::Quiesce { signal: Signal::Alarm, epoch } => header(16, None, 0, 0, epoch),
            Self::Quiesce { signal: Signal::FanIn(child), epoch } => {
                header(17, None, child, 0, epoch)
            }
            Self::Quiesce { signal: Signal::FanOut, epoch } => header(18, None, 0, 0, epoch),
            Self::Quiesce { signal: Signal::Flush, epoch } => header(19, None, 0, 0, epoch),
            Self::Quiesce { signal: Signal::Flushed, epoch } => header(20, None, 0, 0, epoch),
            Self::CheckedRts { envelope, total, send } => {
                header(21, Some(envelope), send, total, 0)
            }
            Self::Question { survey } => header(22, None, survey, 0, 0),
            Self::WaitsFor { survey, job, first, end } => {
                Header { key: [first, end].map(u64::from), ..header(23, None, survey, 0, job.0) }
            }
            Self::Waited { survey, waiting, lasted } => {
                header(24, None, survey, waiting as usize, lasted.as_micros() as u64)
            }
        }
    }

    #[inline(always)]
    pub fn decode(header: &Header) -> Option<Self> {
        let envelope = Envelope::from_key(header.key);
        let [send, len, address] = header.words;
        let (send, len) = (send as u32, usize::try_from(len).ok()?);
        let epoch = address;
        let address = (address != 0).then_some(address);
        Some(match header.kind {
            1 => Self::Eager { envelope, total: len },
            2 => Self::Fragment,
            3 => Self::Synchronous { envelope, send },
            4 => Self::Rts { envelope, total: len, send, address },
            5 => Self::Cts { send, len },
            6 => Self::Data { send },
            7 => Self::Fin { send },
            8 => Self::Cancel { send },
            9 => Self::Cancelled { send },
            10 => Self::DeferredRts { envelope, total: len, send },
            11 => Self::Alarm { epoch, closed: send != 0 },
            12 => Self::FanIn { epoch },
            13 => Self::FanOut { epoch },
            14 => {
                let key = RemoteKey::from_words(header.key);
                Self::RdmaCts { send, len, handle: MemoryHandle { address: address?, key } }
            }
            15 => Self::RdmaFin { send },
            16 => Self::Quiesce { signal: Signal::Alarm, epoch },
            17 => Self::Quiesce { signal: Signal::FanIn(send), epoch },
            18 => Self::Quiesce { signal: Signal::FanOut, epoch },
            19 => Self::Quiesce { signal: Signal::Flush, epoch },
            20 => Self::Quiesce { signal: Signal::Flushed, epoch },
            21 => Self::CheckedRts { envelope, total: len, send },
            22 => Self::Question { survey: send },
            23 => {
                let [first, end] = header.key.map(|rank| rank as u32);
                Self::WaitsFor { survey: send, job: JobId(header.words[2]), first, end }
            }
            24 => Self::Waited {
                survey: send,
                waiting: *Waiting::ALL.get(len)?,
                lasted: Duration::from_micros(header.words[2]),
            },
            _ => return None,
        })
    }
}
