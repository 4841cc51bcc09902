//! Messages under `--check`. Each of the program's own waits for its receive, whatever its length,
//! and is announced with a label: the first of its types, which the receive's must match.

use opal::btl::{Btl, LinkId};
use opal::buffer::Buffer;
use opal::class::FastMap;
use opal::datatype::Primitive;

use super::rendezvous::Announced;
use super::{Envelope, Mtl, Packet};
use crate::request::{Action, Label, RequestId, Stage};

/// The most runs of one type in a label, and in a report.
const LONGEST_LABEL: usize = 64;
const LONGEST_TOLD: usize = 6;

#[derive(Default)]
pub(super) struct Checks {
    /// By link and send, the labels of the unmatched messages, and whether their sends block.
    labels: FastMap<(u32, u32), (Label, bool)>,
    mismatch: Option<Mismatch>,
}

/// A message and a receive of different types, each in words.
pub(crate) struct Mismatch {
    pub link: LinkId,
    pub envelope: Envelope,
    pub sent: String,
    pub received: String,
}

fn label(buffer: &Buffer) -> Label {
    let runs = buffer.datatype().map(|datatype| datatype.outline(buffer.len(), LONGEST_LABEL));
    runs.into_iter().flatten().map(|(primitive, count)| (primitive as u8, count)).collect()
}

/// The name in C of a primitive that is no pair.
pub(crate) fn primitive_name(primitive: Primitive) -> String {
    use Primitive::*;
    let name = match primitive {
        Byte => "BYTE",
        Char => "CHAR",
        WChar => "WCHAR",
        Bool => "C_BOOL",
        I8 => "INT8_T",
        U8 => "UINT8_T",
        I16 => "SHORT",
        U16 => "UNSIGNED_SHORT",
        I32 => "INT",
        U32 => "UNSIGNED",
        I64 | Long => "LONG",
        U64 | ULong => "UNSIGNED_LONG",
        F32 => "FLOAT",
        F64 => "DOUBLE",
        LongDouble => "LONG_DOUBLE",
        ComplexF32 => "C_FLOAT_COMPLEX",
        ComplexF64 => "C_DOUBLE_COMPLEX",
        Logical32 => "LOGICAL",
        other => return format!("{other:?}"),
    };
    format!("MPI_{name}")
}

fn name(index: u8) -> String {
    Primitive::ALL.get(usize::from(index)).map_or_else(String::new, |&it| primitive_name(it))
}

/// Whether the two differ before either ends. Bytes, and so packed data, suit anything.
fn differ(sent: &Label, received: &Label) -> bool {
    let (mut sent, mut received) = (sent.iter().copied(), received.iter().copied());
    let (mut ours, mut theirs) = (received.next(), sent.next());
    while let (Some((own, left)), Some((other, coming))) = (ours, theirs) {
        if [own, other].contains(&(Primitive::Byte as u8)) {
            return false;
        }
        if own != other && name(own) != name(other) {
            return true;
        }
        ours = if left > coming { Some((own, left - coming)) } else { received.next() };
        theirs = if coming > left { Some((other, coming - left)) } else { sent.next() };
    }
    false
}

fn words(label: &Label) -> String {
    let runs =
        label.iter().take(LONGEST_TOLD).map(|&(index, count)| format!("{count} {}", name(index)));
    Vec::from_iter(runs.chain((label.len() > LONGEST_TOLD).then(|| "...".into()))).join(" + ")
}

impl Mtl {
    pub fn check_messages(&mut self) {
        self.checks = Some(Box::default());
    }

    #[inline(always)]
    pub fn is_checking(&self) -> bool {
        self.checks.is_some()
    }

    /// Whether this is a message of the program's own, and such are checked.
    #[inline(always)]
    pub fn is_checked(&self, envelope: &Envelope, buffer: &Buffer) -> bool {
        self.is_checking() && !envelope.context.is_collective() && buffer.datatype().is_some()
    }

    /// The label of a send, if it is to have one.
    pub fn label_for(&self, envelope: &Envelope, buffer: &Buffer) -> Option<Label> {
        self.is_checked(envelope, buffer).then(|| label(buffer))
    }

    pub fn take_mismatch(&mut self) -> Option<Mismatch> {
        self.checks.as_mut()?.mismatch.take()
    }

    /// Announces the link's first queued send if it has a label, and says so. `None` if there is
    /// no room.
    #[cold]
    pub(super) fn push_labelled(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
    ) -> Option<bool> {
        let request = &self.requests[id];
        let (envelope, total) = (request.envelope, request.buffer.len());
        let of_copy = request.copy.as_ref().and_then(|copy| copy.label.clone());
        let Some(label) = of_copy.or_else(|| self.label_for(&envelope, &request.buffer)) else {
            return Some(false);
        };
        let payload = postcard::to_stdvec(&(label, request.blocking)).expect("a Vec has room");
        let header = Packet::Labelled { envelope, total, send: id.0 }.encode();
        // SAFETY: the send copies the bytes before it returns.
        unsafe { Buffer::reading(&payload, |payload| btl.send(link, &header, payload, 0)) }?;
        self.requests[id].stage = Stage::Announced;
        self.requests[id].lent = false;
        self.endpoint(link).queued.pop_front();
        Some(true)
    }

    #[cold]
    pub(super) fn on_labelled(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        (total, send): (usize, u32),
        payload: &[u8],
    ) {
        if let (Some(checks), Ok(label)) = (&mut self.checks, postcard::from_bytes(payload)) {
            checks.labels.insert((link.0, send), label);
        }
        self.on_rts(
            link,
            envelope,
            Announced { total, send, address: None, keys: None, withheld: false },
        );
    }

    /// Compares the label of a message, if it has one, with the receive that takes it.
    #[cold]
    pub(super) fn compare(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        send: u32,
        receive: RequestId,
    ) {
        let Some(checks) = &mut self.checks else { return };
        let Some((sent, _)) = checks.labels.remove(&(link.0, send)) else { return };
        let received = label(&self.requests[receive].buffer);
        if differ(&sent, &received) {
            let (sent, received) = (words(&sent), words(&received));
            checks.mismatch.get_or_insert(Mismatch { link, envelope, sent, received });
        }
    }

    pub(super) fn forget_label(&mut self, link: LinkId, send: u32) {
        self.checks.iter_mut().for_each(|checks| _ = checks.labels.remove(&(link.0, send)));
    }

    pub(super) fn is_of_blocking_send(&self, link: LinkId, send: u32) -> bool {
        self.checks.as_ref().and_then(|it| it.labels.get(&(link.0, send))).is_some_and(|it| it.1)
    }

    /// Why a standard send waits for its receive, if this request is one that does.
    pub fn why_unbuffered(&self, id: RequestId) -> Option<&'static str> {
        let request =
            self.requests.get(id).filter(|it| it.action == Action::Send && !it.synchronous)?;
        if request.stage != Stage::Announced || request.envelope.context.is_collective() {
            None
        } else if !self.is_eager(request.link, request.buffer.len()) {
            Some("a send this long waits for its receive; post that first, or use MPI_Sendrecv")
        } else if self.is_checking() {
            Some(
                "--check buffers no send, so this one waits for its receive; a program that relies \
                 on buffering is unsafe: post the receive first, or use MPI_Sendrecv",
            )
        } else {
            Some("its receiver has no room for this send, and mtl_flowctl_strict keeps it so")
        }
    }
}

#[cfg(test)]
mod tests {
    use Primitive::{Byte, F32, F64, I32, I64, Long};

    use super::*;

    #[test]
    fn a_message_must_begin_as_its_receive_does() {
        let label =
            |runs: &[(Primitive, usize)]| runs.iter().map(|&(it, n)| (it as u8, n)).collect();
        for (sent, received, expected) in [
            (&[(I32, 4)][..], &[(F32, 4)][..], true),
            (&[(I32, 2)], &[(I32, 9)], false),
            (&[(I64, 2), (Long, 1)], &[(Long, 3)], false),
            (&[(I32, 2), (F64, 1)], &[(I32, 3), (F64, 1)], true),
            (&[(I32, 2), (F64, 1)], &[(I32, 2), (F64, 5), (I32, 1)], false),
            (&[(Byte, 8)], &[(F64, 1)], false),
            (&[], &[(F64, 1)], false),
        ] {
            assert_eq!(
                differ(&label(sent), &label(received)),
                expected,
                "{sent:?} as {received:?}"
            );
        }
    }
}
