//! `mpirun`'s standard input, for ranks that cannot be given the descriptor itself. The next piece
//! is read only when every host has taken the last. Knows nothing of ranks.

use std::collections::BTreeSet;
use std::io::{self, Stdin};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{getpgrp, read, tcgetpgrp};

const PIECE: usize = 256 << 10;
/// How often a job in the background looks whether it has the terminal again.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

pub struct Source {
    stdin: Stdin,
    /// The nodes that want input, and those of them that have yet to take the last piece.
    readers: BTreeSet<u32>,
    busy: BTreeSet<u32>,
}

impl Source {
    pub fn new(readers: impl IntoIterator<Item = u32>) -> Self {
        Self { stdin: io::stdin(), readers: readers.into_iter().collect(), busy: BTreeSet::new() }
    }

    /// The descriptor to wait on, if a piece is wanted.
    pub fn awaited(&self) -> Option<BorrowedFd<'_>> {
        (self.is_wanted() && !self.is_in_background()).then(|| self.stdin.as_fd())
    }

    /// How long until [`awaited`](Self::awaited) should be asked again.
    pub fn patience(&self) -> Option<Duration> {
        (self.is_wanted() && self.is_in_background()).then_some(LOOK_AGAIN)
    }

    /// The next piece, which is empty at the end, and the nodes that it is for.
    pub fn read(&mut self) -> Option<(BTreeSet<u32>, Vec<u8>)> {
        let mut piece = vec![0; PIECE];
        match read(self.awaited()?, &mut piece) {
            Ok(count @ 1..) => piece.truncate(count),
            Err(Errno::EAGAIN | Errno::EINTR) => return None,
            Ok(0) | Err(_) => return Some((std::mem::take(&mut self.readers), Vec::new())),
        }
        self.busy.clone_from(&self.readers);
        Some((self.readers.clone(), piece))
    }

    pub fn taken(&mut self, node: u32, wants_more: bool) {
        self.busy.remove(&node);
        if !wants_more {
            self.readers.remove(&node);
        }
    }

    fn is_wanted(&self) -> bool {
        !self.readers.is_empty() && self.busy.is_empty()
    }

    /// Whether the input is our terminal, and what is typed there is for someone else.
    fn is_in_background(&self) -> bool {
        tcgetpgrp(&self.stdin).is_ok_and(|group| group != getpgrp())
    }
}
