//! The copy of a standard input that cannot be read twice, such as a pipe. It is a file in the job's
//! directory: a header, and then the input from its first byte. Knows nothing of who reads it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use opal::help::Result;
use serde::{Deserialize, Serialize};

use crate::error;

const NAME: &str = "input";
const MAGIC: &[u8; 14] = b"Skein input 1\n";
/// The header's size. It holds the magic, the state, a terminal flag, and the length when it was
/// written.
const HEADER: u64 = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    Ended,
    /// More input was read than the spool holds.
    Overrun,
}

/// The length and checksum that a spool had at a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    pub len: u64,
    checksum: u32,
}

pub struct Spool {
    /// The spool's path, or `None` if the job has no directory.
    path: Option<PathBuf>,
    /// The spool's file, which is not created until the first byte arrives.
    file: Option<File>,
    len: u64,
    hasher: Hasher,
    state: State,
    pub is_terminal: bool,
}

impl Spool {
    /// An empty spool, which replaces any in the `job`'s directory.
    pub fn new(job: Option<&Path>, is_terminal: bool) -> Self {
        let path = job.map(|job| job.join(NAME));
        path.iter().for_each(|path| drop(std::fs::remove_file(path)));
        Self { path, file: None, len: 0, hasher: Hasher::new(), state: State::Open, is_terminal }
    }

    /// Opens an earlier run's spool, which must begin with `prefix`. Returns `None` if that run had
    /// no input.
    pub fn open(job: &Path, prefix: Prefix) -> Result<Option<Self>> {
        let path = job.join(NAME);
        match Self::read_from(&path, prefix) {
            Ok(spool) => Ok(Some(spool).filter(|it| it.len > 0 || it.state == State::Overrun)),
            Err(error) if error.kind() == ErrorKind::NotFound && prefix.len == 0 => Ok(None),
            Err(error) => Err(error!(
                "cannot use {}, the copy of the job's standard input: {error}; put it back",
                path.display()
            )),
        }
    }

    fn read_from(path: &Path, prefix: Prefix) -> io::Result<Self> {
        let damaged = || io::Error::other("it is damaged");
        // A directory that cannot be written can still be restarted from.
        let file = File::options().read(true).write(true).open(path);
        let (mut file, mut header) = (file.or_else(|_| File::open(path))?, [0; HEADER as usize]);
        // A kill may have come between the making of the file and the first write.
        if file.metadata()?.len() < HEADER {
            return Err(ErrorKind::NotFound.into());
        }
        file.read_exact(&mut header)?;
        let Some(&[state, is_terminal, ref end @ ..]) = header.strip_prefix(MAGIC) else {
            return Err(damaged());
        };
        let mut hasher = Hasher::new();
        let mut len = hash((&file).take(prefix.len), &mut hasher)?;
        if (Prefix { len, checksum: hasher.clone().finalize() }) != prefix {
            return Err(damaged());
        }
        len += hash(&file, &mut hasher)?;
        let state = match state {
            0 => State::Open,
            // A crash of the host may have kept the header and lost the last bytes.
            1 if *end != len.to_le_bytes() => State::Open,
            1 => State::Ended,
            2 => State::Overrun,
            _ => return Err(damaged()),
        };
        let (path, file) = (Some(path.into()), Some(file));
        Ok(Self { path, file, len, hasher, state, is_terminal: is_terminal != 0 })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn prefix(&self) -> Prefix {
        Prefix { len: self.len, checksum: self.hasher.clone().finalize() }
    }

    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().and(self.path.as_deref())
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = HEADER + self.len;
        self.file()?.write_all_at(bytes, end)?;
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// Ends the spool, and stores the reason in its header.
    pub fn close(&mut self, state: State) {
        self.state = state;
        if self.len > 0 || state == State::Overrun {
            // If this write fails, a restart only asks for the input again.
            let header = self.header();
            let _ = self.file().and_then(|file| file.write_all_at(&header, 0));
        }
    }

    /// At most `most` bytes from `offset` on.
    pub fn read(&self, offset: u64, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len.saturating_sub(offset).min(most as u64) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, HEADER + offset))?;
        Ok(bytes)
    }

    fn header(&self) -> Vec<u8> {
        [&MAGIC[..], &[self.state as u8, self.is_terminal.into()], &self.len.to_le_bytes()].concat()
    }

    fn file(&mut self) -> io::Result<&File> {
        if self.file.is_none() {
            let path = self.path.as_ref().ok_or(io::Error::other("the job has no directory"))?;
            let mut options = File::options();
            let file = options.read(true).write(true).create_new(true).mode(0o600).open(path)?;
            file.write_all_at(&self.header(), 0)?;
            self.file = Some(file);
        }
        Ok(self.file.as_ref().expect("it was made above"))
    }
}

/// Adds all that `reader` has to `hasher`, and says how much that was.
pub fn hash(mut reader: impl Read, hasher: &mut Hasher) -> io::Result<u64> {
    let (mut chunk, mut total) = (vec![0; 64 << 10], 0);
    loop {
        match reader.read(&mut chunk)? {
            0 => return Ok(total),
            count => {
                hasher.update(&chunk[..count]);
                total += count as u64;
            }
        }
    }
}
