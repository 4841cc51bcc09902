//! Messages between the roots of two groups, over a socket. Each has a magic number with the
//! version, four bytes of length, and a body. Nothing past a message is read, and the socket's
//! modes are left alone.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::RawFd;
use std::time::Instant;

use nix::sys::socket::{MsgFlags, recv, send};

use crate::core::{Awaited, CoreGuard};

const MAGIC: &[u8; 8] = b"SKEINdp\x01";
const HEADER_LEN: usize = MAGIC.len() + 4;

/// A stream that never blocks.
pub(super) trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// A socket of the program's own.
pub(super) struct BorrowedSocket(pub RawFd);

impl Read for BorrowedSocket {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        Ok(recv(self.0, out, MsgFlags::MSG_DONTWAIT)?)
    }
}

impl Write for BorrowedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(self.0, bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What is still to be sent, and what has come of a message that is expected.
struct Transfer<'a> {
    stream: &'a mut dyn Stream,
    outgoing: Vec<u8>,
    incoming: Option<Vec<u8>>,
}

impl Transfer<'_> {
    /// How many bytes the expected message is known to lack.
    fn missing(&self) -> Result<usize, String> {
        let Some(bytes) = &self.incoming else { return Ok(0) };
        if bytes.iter().zip(MAGIC).any(|(ours, theirs)| ours != theirs) {
            return Err("the other end is not this release of Skein MPI".into());
        }
        let len = bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk);
        Ok(HEADER_LEN + len.map_or(0, |len| u32::from_le_bytes(*len) as usize) - bytes.len())
    }

    /// Sends and receives what it can without waiting, and returns whether the transfer is
    /// complete.
    fn advance(&mut self) -> Result<bool, String> {
        let moved = |outcome: io::Result<usize>| match outcome {
            Ok(0) => Err("the other end has closed the connection".to_owned()),
            Ok(len) => Ok(len),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
            Err(error) => Err(error.to_string().to_lowercase()),
        };
        while !self.outgoing.is_empty()
            && let sent @ 1.. = moved(self.stream.write(&self.outgoing))?
        {
            self.outgoing.drain(..sent);
        }
        let mut chunk = [0; 4096];
        while let missing @ 1.. = self.missing()?.min(chunk.len()) {
            match moved(self.stream.read(&mut chunk[..missing]))? {
                0 => return Ok(false),
                len => self.incoming.get_or_insert_default().extend(&chunk[..len]),
            }
        }
        Ok(self.outgoing.is_empty())
    }
}

/// Makes progress until `attempt` gives something, or the deadline has come.
pub(super) fn poll_until<T>(
    core: &mut CoreGuard,
    deadline: Option<Instant>,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    let mut outcome = None;
    core.wait_until(Awaited::Outside, |_| {
        outcome = outcome.take().or_else(&mut attempt);
        outcome.is_some() || deadline.is_some_and(|deadline| deadline <= Instant::now())
    })
    .ok()?;
    outcome
}

/// Sends a message if there is one, and receives one if it is `expected`.
pub(super) fn exchange(
    core: &mut CoreGuard,
    stream: &mut dyn Stream,
    body: Option<&[u8]>,
    expected: bool,
    deadline: Option<Instant>,
) -> Result<Vec<u8>, String> {
    let frame = |body: &[u8]| [&MAGIC[..], &(body.len() as u32).to_le_bytes(), body].concat();
    let outgoing = body.map(frame).unwrap_or_default();
    let mut transfer = Transfer { stream, outgoing, incoming: expected.then(Vec::new) };
    let outcome = poll_until(core, deadline, || {
        transfer.advance().map(|done| done.then_some(())).transpose()
    });
    outcome.ok_or("the timeout has passed; the info key timeout sets it")??;
    Ok(transfer.incoming.map(|mut bytes| bytes.split_off(HEADER_LEN)).unwrap_or_default())
}
