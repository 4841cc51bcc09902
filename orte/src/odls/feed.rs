//! Copies input to ranks through pipes, one piece at a time and without blocking.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::plm::message::Event;

pub struct Feed {
    /// Holds the pipes that are full.
    epoll: Epoll,
    /// Each with how much of the piece it has taken.
    pipes: Vec<(PipeWriter, usize)>,
    piece: Option<Vec<u8>>,
}

impl Feed {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { epoll, pipes: Vec::new(), piece: None })
    }

    /// Adds a pipe, and gives the rank's end.
    pub fn open(&mut self) -> io::Result<PipeReader> {
        let (reader, writer) = io::pipe()?;
        fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.pipes.push((writer, 0));
        Ok(reader)
    }

    /// Takes the next piece, or if that is empty ends the input.
    pub fn offer(&mut self, piece: Vec<u8>) -> Option<Event> {
        if piece.is_empty() {
            self.pipes.clear();
            return None;
        }
        self.pipes.iter_mut().for_each(|(_, taken)| *taken = 0);
        self.piece = Some(piece);
        self.write()
    }

    /// Writes what the pipes take, and tells once all have the whole piece.
    pub fn write(&mut self) -> Option<Event> {
        let piece = self.piece.as_ref()?;
        self.pipes.retain_mut(|(pipe, taken)| {
            let _ = self.epoll.delete(&*pipe);
            match pipe.write(&piece[*taken..]) {
                Ok(count) => *taken += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => return false,
            }
            *taken == piece.len()
                || self.epoll.add(&*pipe, EpollEvent::new(EpollFlags::EPOLLOUT, 0)).is_ok()
        });
        if self.pipes.iter().any(|(_, taken)| *taken < piece.len()) {
            return None;
        }
        self.piece = None;
        Some(Event::InputTaken { wants_more: !self.pipes.is_empty() })
    }
}

impl AsFd for Feed {
    /// Readable when a full pipe has room again.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
