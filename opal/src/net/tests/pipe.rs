//! One direction of a connection, for tests.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use fastrand::Rng;

/// Takes and gives a random number of bytes at a time.
pub struct Pipe(pub VecDeque<u8>, pub Rng);

impl Pipe {
    fn some_of(&mut self, len: usize) -> io::Result<usize> {
        let most = [1, 50, 5000, 300_000][self.1.usize(..4)];
        let len = self.1.usize(..=most).min(len);
        if len == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(len) }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.some_of(bytes.len())?;
        self.0.write(&bytes[..len])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Pipe {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.some_of(out.len().min(self.0.len()))?;
        self.0.read(&mut out[..len])
    }
}
