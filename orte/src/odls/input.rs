//! Gives standard input to this host's ranks, and knows how much of it each has read. Forwarded
//! input goes through pipes, one piece at a time and without blocking. Otherwise a rank inherits
//! our descriptor.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{Whence, lseek};

use crate::proto::host::{Event, Reading};
use crate::reactor::{Interest, Reactor, Watched};
use crate::sys::unread_bytes;

struct Pipe {
    rank: u32,
    /// The offset in the input of the next byte to write to this pipe.
    next: u64,
    end: End,
}

enum End {
    /// The reactor watches the pipe only while it is full.
    Writing(Watched<PipeWriter>),
    /// The input has ended. We keep a read end, only to count the bytes that are left in the pipe.
    Ended(io::Result<File>),
    /// The rank has closed its input, and left this many bytes unread.
    Closed(u64),
}

pub struct RankInput {
    pipes: Vec<Pipe>,
    /// The rank that has inherited our own standard input.
    inherited_by: Option<u32>,
    reading: Reading,
    /// The piece that is being written, and the offset of the byte after it.
    piece: Option<Vec<u8>>,
    end: u64,
}

impl RankInput {
    pub fn new(reading: Reading) -> Self {
        Self { pipes: Vec::new(), inherited_by: None, end: reading.start, reading, piece: None }
    }

    /// Adds a pipe, and gives the rank's end.
    pub fn open(&mut self, reactor: &Reactor, rank: u32) -> io::Result<PipeReader> {
        let (reader, writer) = io::pipe()?;
        fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut writer = reactor.watch(writer, Interest::Write)?;
        writer.ignore();
        let next = self.saved(rank).filter(|_| !self.reading.is_named).unwrap_or(self.end);
        self.pipes.push(Pipe { rank, next, end: End::Writing(writer) });
        Ok(reader)
    }

    /// Notes that this rank reads our own descriptor.
    pub fn note_inherited(&mut self, rank: u32) {
        self.inherited_by = Some(rank);
    }

    /// Takes the next piece of input. An empty piece ends the input.
    pub fn offer(&mut self, piece: Vec<u8>) -> Option<Event> {
        if piece.is_empty() {
            for pipe in &mut self.pipes {
                if let End::Writing(writer) = &pipe.end {
                    let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
                    let mut options = File::options();
                    pipe.end =
                        End::Ended(options.read(true).custom_flags(libc::O_NONBLOCK).open(path));
                }
            }
            return None;
        }
        self.end += piece.len() as u64;
        self.piece = Some(piece);
        self.write()
    }

    /// Writes what the pipes have room for, and returns an event once all have the whole piece.
    pub fn write(&mut self) -> Option<Event> {
        let piece = self.piece.as_ref()?;
        let mut is_taken = true;
        for pipe in self.pipes.iter_mut().filter(|pipe| pipe.next < self.end) {
            let End::Writing(writer) = &mut pipe.end else { continue };
            let is_open =
                match writer.write(&piece[piece.len() - (self.end - pipe.next) as usize..]) {
                    Ok(count) => {
                        pipe.next += count as u64;
                        true
                    }
                    Err(error) => error.kind() == ErrorKind::WouldBlock,
                };
            if is_open && pipe.next == self.end {
                writer.ignore();
            } else if is_open && writer.set_interest(Interest::Write).is_ok() {
                is_taken = false;
            } else {
                pipe.end = End::Closed(unread_bytes(writer.as_fd()).unwrap_or(0));
            }
        }
        self.piece.take_if(|_| is_taken)?;
        let wants_more = self.pipes.iter().any(|pipe| matches!(pipe.end, End::Writing(_)));
        Some(Event::InputTaken { wants_more })
    }

    /// For each rank, the offset of the first byte that it has not read.
    pub fn offsets(&self) -> io::Result<Vec<(u32, u64)>> {
        let of_pipe = |pipe: &Pipe| {
            let left = match &pipe.end {
                End::Writing(writer) => unread_bytes(writer.as_fd())?,
                End::Ended(Ok(reader)) => unread_bytes(reader.as_fd())?,
                End::Ended(Err(error)) => return Err(error.kind().into()),
                End::Closed(left) => *left,
            };
            Ok((pipe.rank, pipe.next.saturating_sub(left)))
        };
        let own = lseek(io::stdin(), 0, Whence::SeekCur).ok().map(|offset| offset as u64);
        self.pipes.iter().map(of_pipe).chain(self.inherited_by.zip(own).map(Ok)).collect()
    }

    /// How many more bytes the rank had read at its snapshot than it has read now.
    pub fn lag(&self, rank: u32) -> Option<i64> {
        let saved = self.saved(rank)?;
        let (_, now) = self.offsets().ok()?.into_iter().find(|&(it, _)| it == rank)?;
        Some(saved as i64 - now as i64)
    }

    fn saved(&self, rank: u32) -> Option<u64> {
        self.reading.offsets.iter().find(|&&(it, _)| it == rank).map(|&(_, offset)| offset)
    }
}
