//! Messages between the roots of two groups, over a socket. Each has a mark with the version, four
//! bytes of length, and a body. Nothing past a message is read, and the socket's modes are left alone.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::RawFd;
use std::time::Instant;

use nix::sys::socket::{MsgFlags, recv, send};

use crate::core::{Awaited, CoreGuard};

const MARK: &[u8; 8] = b"SKEINdp\x01";
const HEAD: usize = MARK.len() + 4;

/// A stream that never blocks.
pub(super) trait Line: Read + Write {}

impl<T: Read + Write> Line for T {}

/// A socket of the program's own.
pub(super) struct Lent(pub RawFd);

impl Read for Lent {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        Ok(recv(self.0, out, MsgFlags::MSG_DONTWAIT)?)
    }
}

impl Write for Lent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(self.0, bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What is still to be sent, and what has come of a message that is expected.
struct Transfer<'a> {
    line: &'a mut dyn Line,
    outgoing: Vec<u8>,
    incoming: Option<Vec<u8>>,
}

impl Transfer<'_> {
    /// How many bytes the expected message is known to lack.
    fn missing(&self) -> Result<usize, String> {
        let Some(bytes) = &self.incoming else { return Ok(0) };
        if bytes.iter().zip(MARK).any(|(ours, theirs)| ours != theirs) {
            return Err("the other end is not this release of Skein MPI".into());
        }
        let len = bytes.get(MARK.len()..).and_then(<[u8]>::first_chunk);
        Ok(HEAD + len.map_or(0, |len| u32::from_le_bytes(*len) as usize) - bytes.len())
    }

    /// Does what can be done without waiting, and says if that was all.
    fn advance(&mut self) -> Result<bool, String> {
        let moved = |outcome: io::Result<usize>| match outcome {
            Ok(0) => Err("the other end has closed the connection".to_owned()),
            Ok(len) => Ok(len),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
            Err(error) => Err(error.to_string().to_lowercase()),
        };
        while !self.outgoing.is_empty()
            && let sent @ 1.. = moved(self.line.write(&self.outgoing))?
        {
            self.outgoing.drain(..sent);
        }
        let mut chunk = [0; 4096];
        while let missing @ 1.. = self.missing()?.min(chunk.len()) {
            match moved(self.line.read(&mut chunk[..missing]))? {
                0 => return Ok(false),
                len => self.incoming.get_or_insert_default().extend(&chunk[..len]),
            }
        }
        Ok(self.outgoing.is_empty())
    }
}

/// Makes progress until `attempt` gives something, or the deadline has come.
pub(super) fn keep_trying<T>(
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
pub(super) fn converse(
    core: &mut CoreGuard,
    line: &mut dyn Line,
    body: Option<&[u8]>,
    expected: bool,
    deadline: Option<Instant>,
) -> Result<Vec<u8>, String> {
    let frame = |body: &[u8]| [&MARK[..], &(body.len() as u32).to_le_bytes(), body].concat();
    let outgoing = body.map(frame).unwrap_or_default();
    let mut transfer = Transfer { line, outgoing, incoming: expected.then(Vec::new) };
    let outcome = keep_trying(core, deadline, || {
        transfer.advance().map(|done| done.then_some(())).transpose()
    });
    outcome.ok_or("the timeout has passed; the info key timeout sets it")??;
    Ok(transfer.incoming.map(|mut bytes| bytes.split_off(HEAD)).unwrap_or_default())
}
