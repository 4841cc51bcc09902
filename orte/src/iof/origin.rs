//! Where standard input comes from, and how a restart gets it a second time: a file is read again,
//! and anything else is copied to a [`Spool`] as it is read.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use opal::help::Result;
use serde::{Deserialize, Serialize};

use super::spool::{Prefix, Spool, State};
use crate::error;
use crate::util::samples;

pub enum Origin {
    /// No restart needs the input again, or it is a device such as `/dev/null`.
    Untracked,
    File(InputFile),
    Spool(Spool),
}

/// What a snapshot knows of standard input.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct InputMark {
    pub origin: Saved,
    /// For each rank that is given the input, the offset of the first byte that it had not used.
    pub offsets: Vec<(u32, u64)>,
    /// Whether the programs save named state, and so restart from `main` and skip to those offsets.
    pub is_named: bool,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub enum Saved {
    #[default]
    Untracked,
    File(InputFile),
    Spool(Prefix),
    /// The spool has kept only this many bytes, and more had been read.
    Overrun(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InputFile {
    path: OsString,
    /// The file's offset when the job began.
    pub start: u64,
    len: u64,
    digest: u32,
}

/// How a new `mpirun` gets the input of the job that it resumes.
pub enum Resumption {
    /// The job has had no input yet, and takes the new `mpirun`'s.
    Anew,
    /// The job's input is lost for this reason. The program saves named state, and gets the new input.
    Replaced(String),
    /// The job had read all of a file that is gone now.
    Consumed,
    File(File, InputFile),
    Spool(Spool),
}

impl Origin {
    /// The origin of this process's standard input. A spool goes in the `job`'s directory.
    pub fn of_stdin(job: Option<&Path>) -> Self {
        if is_device() {
            return Self::Untracked;
        }
        match own().and_then(InputFile::note) {
            Some(file) => Self::File(file),
            None => Self::Spool(Spool::new(job, io::stdin().is_terminal())),
        }
    }

    /// Makes the input that [`InputMark::find`] has found this process's standard input.
    pub fn resume(job: &Path, resumption: Resumption) -> io::Result<Self> {
        Ok(match resumption {
            Resumption::Anew | Resumption::Replaced(_) => Self::of_stdin(Some(job)),
            Resumption::Consumed => {
                nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
                Self::Untracked
            }
            Resumption::File(file, noted) => {
                nix::unistd::dup2_stdin(file)?;
                Self::File(noted)
            }
            Resumption::Spool(spool) => Self::Spool(spool),
        })
    }

    pub fn saved(&self) -> Saved {
        match self {
            Self::Untracked => Saved::Untracked,
            Self::File(file) => Saved::File(file.clone()),
            Self::Spool(spool) if spool.state() == State::Overrun => Saved::Overrun(spool.len()),
            Self::Spool(spool) => Saved::Spool(spool.prefix()),
        }
    }

    /// Whether the offsets of `mark` are offsets in this input.
    pub fn is_that_of(&self, mark: &InputMark) -> bool {
        match (self, &mark.origin) {
            (Self::File(ours), Saved::File(theirs)) => ours == theirs,
            (Self::Spool(_), Saved::Spool(_)) => true,
            _ => false,
        }
    }
}

impl InputMark {
    /// Finds the input of the stopped job in the directory `job`, or says why it cannot be resumed.
    /// It changes nothing.
    pub fn find(&self, job: &Path) -> Result<Resumption> {
        match &self.origin {
            Saved::Untracked => Ok(Resumption::Anew),
            Saved::File(noted) => self.find_file(noted).or_else(|why| self.replace(why)),
            &Saved::Overrun(kept) => Err(overrun(kept)),
            &Saved::Spool(prefix) => match Spool::open(job, prefix)? {
                None => Ok(Resumption::Anew),
                Some(spool) if spool.state() == State::Overrun => Err(overrun(spool.len())),
                Some(spool)
                    if spool.state() == State::Open && !spool.is_terminal && is_device() =>
                {
                    self.replace(error!(
                        "the job's standard input had not ended after {} bytes, and this command \
                         has none; give it that input again, or the rest of it, or an empty pipe \
                         if there is no more",
                        spool.len()
                    ))
                }
                Some(spool) => Ok(Resumption::Spool(spool)),
            },
        }
    }

    /// Accepts a lost input if the program saves named state, which may hold all that it needs of it.
    fn replace(&self, why: opal::help::Error) -> Result<Resumption> {
        if self.is_named { Ok(Resumption::Replaced(why.to_string())) } else { Err(why) }
    }

    fn find_file(&self, noted: &InputFile) -> Result<Resumption> {
        // A plain `open` would block if a named pipe has taken the file's name.
        let named = opal::sys::open::to_read(noted.path.as_ref());
        let is_same = |file: &File| {
            is_file(file) && digest(file, noted.len).is_ok_and(|digest| digest == noted.digest)
        };
        let offsets = || self.offsets.iter().map(|&(_, offset)| offset);
        match own().into_iter().chain(named.ok()).find(is_same) {
            Some(file) => Ok(Resumption::File(file, noted.clone())),
            None if offsets().all(|offset| offset >= noted.len) => Ok(Resumption::Consumed),
            None if offsets().all(|offset| offset == noted.start) && own().iter().any(is_file) => {
                Ok(Resumption::Anew)
            }
            None => Err(error!(
                "{}, the job's standard input, is gone or has changed; put it back, or redirect \
                 this command's input from a copy of it",
                noted.path.display()
            )),
        }
    }
}

impl InputFile {
    /// Describes `file`, if it is a regular file that still has a name.
    fn note(mut file: File) -> Option<Self> {
        let status = file.metadata().ok().filter(|it| it.is_file() && it.nlink() > 0)?;
        let (path, len) = (std::fs::read_link("/proc/self/fd/0").ok()?.into(), status.len());
        let (start, digest) = (file.stream_position().ok()?, digest(&file, len).ok()?);
        Some(Self { path, start, len, digest })
    }
}

/// The error that refuses a restart because the spool lacks some of the input.
pub fn overrun(kept: u64) -> opal::help::Error {
    error!(
        "only the first {kept} bytes of standard input were kept, and more was read; redirect it from \
         a file, or raise iof_base_input_limit"
    )
}

/// A duplicate of our standard input, which shares its offset.
fn own() -> Option<File> {
    io::stdin().as_fd().try_clone_to_owned().ok().map(File::from)
}

fn is_file(file: &File) -> bool {
    file.metadata().is_ok_and(|it| it.is_file())
}

/// Whether our standard input is a device such as `/dev/null`, a directory or closed: none is used up.
fn is_device() -> bool {
    let kind = own().and_then(|file| file.metadata().ok()).map(|status| status.file_type());
    !io::stdin().is_terminal() && kind.is_none_or(|kind| kind.is_char_device() || kind.is_dir())
}

/// One checksum over the sample blocks of the file's first `len` bytes.
fn digest(file: &File, len: u64) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for block in samples::blocks(file, len) {
        hasher.update(&block?);
    }
    Ok(hasher.finalize())
}
