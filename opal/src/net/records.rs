//! An encrypted byte stream, as records. It reads and writes whatever it is given, and owns no socket.
//!
//! Each record is preceded by its length and by the complement of that length, two little-endian
//! bytes each. A damaged length is thus noticed at once, and does not leave the reader waiting for
//! bytes that never come.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;

use super::noise::{Cipher, PAYLOAD_LIMIT, RECORD_LIMIT, TAG};

const LENGTH: usize = 4;

pub(super) struct Records {
    cipher: Cipher,
    /// The record that is being written, and the part of it that is still to go.
    output: Vec<u8>,
    unwritten: Range<usize>,
    /// Where the parts of a write are joined.
    joined: Vec<u8>,
    /// What has been read, and the part of it that is not decrypted yet.
    input: Vec<u8>,
    undecrypted: Range<usize>,
    /// The last record's payload, and the part of it that is left.
    payload: Vec<u8>,
    unread: Range<usize>,
}

/// The start of a buffer that grows as needed.
fn first(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        buffer.resize(len, 0);
    }
    &mut buffer[..len]
}

impl Records {
    pub fn new(cipher: Cipher) -> Self {
        let (output, joined, input, payload) = Default::default();
        let (unwritten, undecrypted, unread) = (0..0, 0..0, 0..0);
        Self { cipher, output, unwritten, joined, input, undecrypted, payload, unread }
    }

    /// Writes one record. Its bytes count only once all of it has gone, so after `WouldBlock` the
    /// caller must come back with the same bytes, to which it may have added more.
    pub fn write(&mut self, mut sink: impl Write, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.unwritten.is_empty() && !self.encrypt(parts) {
            return Ok(0);
        }
        while !self.unwritten.is_empty() {
            self.unwritten.start += sink.write(&self.output[self.unwritten.clone()])?;
        }
        Ok(self.unwritten.end - LENGTH - TAG)
    }

    /// Makes the next record, unless there is nothing to put in it.
    fn encrypt(&mut self, parts: &[IoSlice<'_>]) -> bool {
        let payload = match parts {
            [only] => &only[..only.len().min(PAYLOAD_LIMIT)],
            [long, ..] if long.len() >= PAYLOAD_LIMIT => &long[..PAYLOAD_LIMIT],
            _ => {
                self.joined.clear();
                for part in parts {
                    let len = part.len().min(PAYLOAD_LIMIT - self.joined.len());
                    self.joined.extend_from_slice(&part[..len]);
                }
                &self.joined
            }
        };
        if payload.is_empty() {
            return false;
        }
        self.unwritten = 0..LENGTH + payload.len() + TAG;
        let (length, record) = first(&mut self.output, self.unwritten.end).split_at_mut(LENGTH);
        let len = record.len() as u16;
        length.copy_from_slice([len, !len].map(u16::to_le_bytes).as_flattened());
        self.cipher.encrypt_record(payload, record);
        true
    }

    /// Whether a read would give something without asking its source.
    pub fn has_input(&self) -> bool {
        !self.unread.is_empty() || self.next_len().is_some_and(|len| len <= self.undecrypted.len())
    }

    /// The size of the next record including its length field, if that is known. A damaged length
    /// gives a record that is too short to be decrypted.
    fn next_len(&self) -> Option<usize> {
        let &[a, b, c, d] = self.input[self.undecrypted.clone()].first_chunk()?;
        let [len, complement] = [[a, b], [c, d]].map(u16::from_le_bytes);
        Some(LENGTH + if len == !complement { len.into() } else { 0 })
    }

    /// Reads from one record. If `out` is exactly as long as its payload, no input is left over.
    pub fn read(&mut self, mut source: impl Read, out: &mut [u8]) -> io::Result<usize> {
        while !self.has_input() {
            let rest = self.next_len().map_or(0, |len| len + LENGTH);
            let wanted = rest.max(LENGTH + RECORD_LIMIT.min(out.len() + TAG));
            self.input.copy_within(self.undecrypted.clone(), 0);
            self.undecrypted = 0..self.undecrypted.len();
            match source.read(&mut first(&mut self.input, wanted)[self.undecrypted.end..])? {
                0 => return Ok(0),
                len => self.undecrypted.end += len,
            }
        }
        if let Some(len) = self.next_len().filter(|_| self.unread.is_empty()) {
            let record = &self.input[self.undecrypted.start..][LENGTH..len];
            let forged =
                |_| io::Error::new(ErrorKind::InvalidData, "a record was changed on its way");
            self.undecrypted.start += len;
            // `out` may be memory that the program is watching, so it must never hold ciphertext.
            let payload = first(&mut self.payload, record.len());
            self.unread = 0..self.cipher.decrypt_record(record, payload).map_err(forged)?;
        }
        let len = (&self.payload[self.unread.clone()]).read(out)?;
        self.unread.start += len;
        Ok(len)
    }
}
