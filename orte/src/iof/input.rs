//! Forwards `mpirun`'s standard input to ranks that cannot be given the descriptor itself. The next
//! piece is sent only when every host has taken the last. Spooled input is read ahead of what is
//! sent, so that a restart seldom lacks the input's end.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Stdin};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Whence, getpgrp, lseek, read, tcgetpgrp};
use opal::help::Result;

use super::origin::{self, InputMark, Origin, Saved};
use super::peek::Peek;
use super::spool::State;
use crate::error;
use crate::proto::host::Reading;

const PIECE: usize = 256 << 10;
/// How far the spool is filled beyond what the hosts have been sent.
const READ_AHEAD: u64 = 64 << 20;
/// How often a job in the background checks whether it has the terminal again.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

pub struct Source {
    stdin: Stdin,
    origin: Origin,
    /// The most bytes that the spool may hold.
    limit: u64,
    /// The nodes that want input, and those of them that have yet to take the last piece.
    readers: BTreeSet<u32>,
    busy: BTreeSet<u32>,
    /// The offset of the next piece in the spool.
    next: u64,
    /// A piece that is not in the spool, and follows everything that is. An empty piece ends the
    /// input.
    unspooled: Option<Vec<u8>>,
    /// After a restart, how many bytes of the new input have repeated the spool so far.
    repeated: Option<u64>,
    /// Until a rank has read some input, the input is only copied and stays in its pipe.
    peek: Option<Peek>,
    notices: Vec<String>,
}

impl Source {
    pub fn new(limit: u64) -> Self {
        Self {
            stdin: io::stdin(),
            origin: Origin::Untracked,
            limit,
            readers: BTreeSet::new(),
            busy: BTreeSet::new(),
            next: 0,
            unspooled: None,
            repeated: None,
            peek: None,
            notices: Vec::new(),
        }
    }

    /// Sets the origin from which a restart can read the input again.
    pub fn track(&mut self, origin: Origin) {
        let is_unfinished = matches!(&origin, Origin::Spool(spool)
            if spool.len() > 0 && spool.state() == State::Open && !spool.is_terminal);
        self.repeated = (is_unfinished && !self.stdin.is_terminal()).then_some(0);
        let is_new = matches!(&origin, Origin::Spool(spool) if spool.len() == 0);
        self.peek = Peek::new(self.stdin.as_fd()).filter(|_| is_new && self.limit >= PIECE as u64);
        self.origin = origin;
    }

    /// Whether the input is spooled, in which case even a rank on this host must be given a copy.
    pub fn is_spooled(&self) -> bool {
        matches!(self.origin, Origin::Spool(_))
    }

    /// What a snapshot stores of the origin, and the spool's file, which must be synced with it.
    pub fn saved(&self) -> (Saved, Option<&Path>) {
        let path = if let Origin::Spool(spool) = &self.origin { spool.path() } else { None };
        (self.origin.saved(), path)
    }

    /// Fails unless all input that has been read can be read again. Nothing is changed.
    pub fn check(&self) -> Result<()> {
        match &self.origin {
            Origin::Spool(spool) if spool.state() == State::Overrun => {
                Err(origin::overrun(spool.len()))
            }
            _ => Ok(()),
        }
    }

    /// Goes back to `mark`, and says how the ranks are to read from there.
    pub fn rewind(&mut self, mark: &InputMark) -> Result<Reading> {
        let first = if let Origin::File(file) = &self.origin { file.start } else { 0 };
        let offsets = if self.origin.is_that_of(mark) { mark.offsets.clone() } else { Vec::new() };
        let least = offsets.iter().map(|&(_, offset)| offset).min();
        let start = least.filter(|_| !mark.is_named).unwrap_or(first);
        if let Origin::File(_) = self.origin {
            lseek(&self.stdin, start as i64, Whence::SeekSet)
                .map_err(|errno| error!("cannot go back in standard input: {}", errno.desc()))?;
        }
        (self.next, self.unspooled) = (start, None);
        Ok(Reading { start, offsets, is_named: mark.is_named })
    }

    /// From now on the input is sent to these nodes.
    pub fn serve(&mut self, readers: impl IntoIterator<Item = u32>) {
        (self.readers, self.busy) = (readers.into_iter().collect(), BTreeSet::new());
    }

    /// The descriptor to wait on, if more input is wanted and may be read now.
    pub fn awaited(&self) -> Option<BorrowedFd<'_>> {
        (self.wants_read() && !self.is_in_background()).then(|| self.stdin.as_fd())
    }

    /// How long the loop may sleep if the descriptor does not become readable.
    pub fn timeout(&self) -> Option<Duration> {
        if self.is_wanted() && self.has_piece() {
            return Some(Duration::ZERO);
        }
        let pause = self.peek.as_ref().and_then(Peek::pause).filter(|_| self.is_expecting());
        pause.or((self.wants_read() && self.is_in_background()).then_some(LOOK_AGAIN))
    }

    /// While the input is left in its pipe, the nodes whose ranks may be the first to read it.
    pub fn watched(&self) -> Option<impl Iterator<Item = u32>> {
        self.peek.as_ref().map(|_| self.readers.iter().copied())
    }

    /// Takes the copied input out of its pipe, once a rank may have read some.
    pub fn claim(&mut self) -> Result<()> {
        self.peek.take().map_or(Ok(()), |peek| peek.consume(self.stdin.as_fd())).map_err(unpeekable)
    }

    /// Reads once from the descriptor if it `is_ready`. Input that must stay in its pipe is only
    /// copied.
    pub fn fill(&mut self, is_ready: bool) -> Result<()> {
        let is_expecting = self.is_expecting();
        if let Some(peek) = &mut self.peek {
            if is_expecting && (is_ready || peek.pause().is_some()) {
                let (piece, is_last) = peek.look(self.stdin.as_fd()).map_err(unpeekable)?;
                let pieces = [Some(piece).filter(|it| !it.is_empty()), is_last.then(Vec::new)];
                for piece in pieces.into_iter().flatten() {
                    self.keep(piece);
                    // Input that could not be spooled has no lasting copy, so peeking must stop.
                    if self.unspooled.is_some() {
                        return self.claim();
                    }
                }
            }
            return Ok(());
        }
        let Some(stdin) = self.awaited().filter(|_| is_ready) else { return Ok(()) };
        let mut piece = vec![0; PIECE];
        match read(stdin, &mut piece) {
            Ok(count) => piece.truncate(count),
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(()),
            Err(_) => piece.clear(),
        }
        if let Some(piece) = self.without_repetition(piece).map_err(unreadable)? {
            self.keep(piece);
        }
        Ok(())
    }

    /// The next piece, which is empty at the end, and the nodes that it is for.
    pub fn piece(&mut self) -> Result<Option<(BTreeSet<u32>, Vec<u8>)>> {
        if !self.is_wanted() || !self.has_piece() {
            return Ok(None);
        }
        let piece = match &self.origin {
            Origin::Spool(spool) if self.next < spool.len() => {
                spool.read(self.next, PIECE).map_err(unreadable)?
            }
            _ => self.unspooled.take().unwrap_or_default(),
        };
        self.next += piece.len() as u64;
        let nodes = self.readers.clone();
        match piece.is_empty() {
            true => self.readers.clear(),
            false => self.busy.clone_from(&nodes),
        }
        Ok(Some((nodes, piece)))
    }

    pub fn taken(&mut self, node: u32, wants_more: bool) {
        self.busy.remove(&node);
        if !wants_more {
            self.readers.remove(&node);
        }
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// The input of a restart either repeats the job's input from its beginning, or is only the
    /// rest. Returns what is new in `piece`, or `None` while it only repeats the spool.
    fn without_repetition(&mut self, piece: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
        let (Origin::Spool(spool), Some(repeated)) = (&self.origin, self.repeated.take()) else {
            return Ok(Some(piece));
        };
        let known = spool.read(repeated, piece.len())?;
        if let Some(new) = piece.strip_prefix(&known[..]).filter(|_| !piece.is_empty()) {
            self.repeated = Some(repeated + known.len() as u64).filter(|&at| at < spool.len());
            return Ok((!new.is_empty()).then(|| new.into()));
        }
        self.notices.push(format!(
            "this standard input does not repeat the {} bytes that the job has had, so it is taken \
             to be the rest",
            spool.len()
        ));
        Ok(Some([spool.read(0, repeated as usize)?, piece].concat()))
    }

    fn keep(&mut self, piece: Vec<u8>) {
        if let Origin::Spool(spool) = &mut self.origin
            && spool.state() == State::Open
        {
            let why = match () {
                () if piece.is_empty() => return spool.close(State::Ended),
                () if spool.len() + piece.len() as u64 > self.limit => {
                    format!("has passed iof_base_input_limit, which is {} bytes", self.limit)
                }
                () => match spool.append(&piece) {
                    Ok(()) => return,
                    Err(error) => format!("cannot be kept: {error}"),
                },
            };
            spool.close(State::Overrun);
            self.notices.push(format!("standard input {why}; the job can no longer be restarted"));
        }
        self.unspooled = Some(piece);
    }

    fn is_wanted(&self) -> bool {
        !self.readers.is_empty() && self.busy.is_empty()
    }

    /// Whether some node wants input, and the spool can still grow.
    fn is_expecting(&self) -> bool {
        !self.readers.is_empty()
            && matches!(&self.origin, Origin::Spool(spool) if spool.state() == State::Open)
    }

    fn has_piece(&self) -> bool {
        self.unspooled.is_some()
            || matches!(&self.origin, Origin::Spool(spool)
                if self.next < spool.len() || spool.state() == State::Ended)
    }

    fn wants_read(&self) -> bool {
        if let Some(peek) = &self.peek {
            return self.is_expecting() && peek.pause().is_none();
        }
        // Reading ahead stops short of the limit, so that input which nobody takes does not pass it.
        let reads_ahead = matches!(&self.origin, Origin::Spool(spool)
            if spool.state() == State::Open
                && spool.len() + PIECE as u64 <= self.limit.min(self.next + READ_AHEAD));
        reads_ahead && !self.readers.is_empty() || self.is_wanted() && !self.has_piece()
    }

    /// Whether the input is our terminal, and another process group is in its foreground.
    fn is_in_background(&self) -> bool {
        tcgetpgrp(&self.stdin).is_ok_and(|group| group != getpgrp())
    }
}

fn unpeekable(error: io::Error) -> opal::help::Error {
    error!("cannot read standard input: {error}")
}

fn unreadable(error: io::Error) -> opal::help::Error {
    error!("cannot read the copy of standard input in the job's directory: {error}")
}
