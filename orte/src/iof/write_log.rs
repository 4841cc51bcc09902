//! Records which bytes of its output files the job has written, and after which cut. Others may
//! write to the same files, so a restart removes only bytes that are recorded here and are
//! unchanged.
//!
//! The job's directory has a file for each cut, with a record for each run of adjacent bytes. A
//! record is written before its bytes are, so a kill at any moment leaves none unrecorded.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crc32fast::Hasher;

const DIRECTORY: &str = "output";
const MAGIC: &[u8; 16] = b"Skein output 1\n\0";
const RECORD: usize = 32;
/// The longest run. A run is checked as a whole, so this bounds what a truncation invalidates.
const LONGEST_RUN: u32 = 16 << 20;

/// A length, and the checksum of that many bytes from the start of a run.
pub type Checksummed = (u32, u32);

/// Adjacent bytes that the job has written to one file.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub inode: u64,
    pub offset: u64,
    /// The run's length and checksum with and without its last write, which a kill may have prevented.
    pub with_last: Checksummed,
    pub without_last: Checksummed,
}

impl Run {
    fn end(&self) -> u64 {
        self.offset + u64::from(self.with_last.0)
    }

    fn with(self, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new_with_initial(self.with_last.1);
        hasher.update(bytes);
        let with_last = (self.with_last.0 + bytes.len() as u32, hasher.finalize());
        Self { with_last, without_last: self.with_last, ..self }
    }

    fn encode(&self) -> Vec<u8> {
        let pair = |(len, checksum): Checksummed| u64::from(len) | u64::from(checksum) << 32;
        [self.inode, self.offset, pair(self.with_last), pair(self.without_last)]
            .map(u64::to_le_bytes)
            .concat()
    }

    fn decode(record: &[u8]) -> Self {
        let word =
            |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| record[8 * at + byte]));
        let pair = |at| (word(at) as u32, (word(at) >> 32) as u32);
        Self { inode: word(0), offset: word(1), with_last: pair(2), without_last: pair(3) }
    }
}

#[derive(Default)]
pub struct WriteLog {
    directory: PathBuf,
    cut: u64,
    /// The file for the present cut, which is created for its first record, and its number of
    /// records.
    cut_file: Option<File>,
    count: u64,
    /// For each file by its inode, the last run and the number of its record.
    last: HashMap<u64, (u64, Run)>,
    /// The first failure to record output, until the user has been told of it.
    pub unreported: Option<io::Error>,
    /// The last cut after which some output could not be recorded.
    failed: Option<u64>,
}

impl WriteLog {
    pub fn new(job: &Path) -> Self {
        Self { directory: job.join(DIRECTORY), ..Self::default() }
    }

    /// Whether some output since `cut` could not be recorded.
    pub fn has_failed_since(&self, cut: u64) -> bool {
        self.failed >= Some(cut)
    }

    /// Records what is written from now on as coming after `cut`.
    pub fn begin_cut(&mut self, cut: u64) {
        (self.cut, self.cut_file, self.count) = (cut, None, 0);
        self.last.clear();
    }

    /// Writes to a regular file and records the write. `appends` tells whether it has `O_APPEND`.
    pub fn write(&mut self, mut file: &File, appends: bool, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let status = file.metadata()?;
            let (inode, piece) = (status.ino(), &bytes[..bytes.len().min(LONGEST_RUN as usize)]);
            let guess = if appends { status.len() } else { file.stream_position()? };
            let goes_on =
                |(_, run): &(u64, Run)| run.end() == guess && run.with_last.0 < LONGEST_RUN;
            let (number, old) =
                self.last.get(&inode).copied().filter(goes_on).unwrap_or_else(|| {
                    (self.count, Run { inode, offset: guess, ..Run::default() })
                });
            self.record(number, old.with(piece));
            let written = file.write(piece);
            let count = *written.as_ref().unwrap_or(&0);
            let offset = file.stream_position()?.saturating_sub(count as u64);
            // The record is wrong if somebody else has written first, or if the write was short.
            if offset != guess || count < piece.len() {
                self.record(number, old);
                let actual = Run { inode, offset, ..Run::default() }.with(&piece[..count]);
                self.record(self.count, actual);
            }
            match written {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => bytes = &bytes[count..],
            }
        }
        Ok(())
    }

    /// The runs that were written after a cut.
    pub fn since(&self, cut: u64) -> io::Result<Vec<Run>> {
        let mut runs = Vec::new();
        for (_, path) in cut_files(&self.directory).into_iter().filter(|it| it.0 >= cut) {
            let cut_file = fs::read(path)?;
            // A kill may have come between the making of the file and the first write.
            let records = cut_file.strip_prefix(MAGIC).or(cut_file.is_empty().then_some(&[]));
            let records = records.ok_or(io::Error::other("the record of it has another format"))?;
            runs.extend(records.chunks_exact(RECORD).map(Run::decode));
        }
        Ok(runs)
    }

    /// Forgets what was written after a cut, and goes on from there.
    pub fn rewind(&mut self, cut: u64) {
        self.begin_cut(cut);
        remove(&self.directory, |number| number >= cut);
    }

    /// Forgets what the `job` wrote before a cut, since no snapshot is older.
    pub fn prune(job: &Path, cut: u64) {
        remove(&job.join(DIRECTORY), |number| number < cut);
    }

    fn record(&mut self, number: u64, run: Run) {
        self.last.insert(run.inode, (number, run));
        self.count = self.count.max(number + 1);
        let at = MAGIC.len() as u64 + number * RECORD as u64;
        if let Err(error) = self.cut_file().and_then(|file| file.write_all_at(&run.encode(), at))
            && self.failed.replace(self.cut).is_none()
        {
            self.unreported = Some(error);
        }
    }

    fn cut_file(&mut self) -> io::Result<&File> {
        if self.cut_file.is_none() {
            // If the directory cannot be created, opening the file reports that.
            let _ = DirBuilder::new().mode(0o700).create(&self.directory);
            let (path, mut options) = (self.directory.join(self.cut.to_string()), File::options());
            let mut cut_file =
                options.write(true).create(true).truncate(true).mode(0o600).open(path)?;
            cut_file.write_all(MAGIC)?;
            self.cut_file = Some(cut_file);
        }
        Ok(self.cut_file.as_ref().expect("it was made above"))
    }
}

/// The files in the log's directory, each with its cut.
fn cut_files(directory: &Path) -> Vec<(u64, PathBuf)> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path()))).collect()
}

fn remove(directory: &Path, is_chosen: impl Fn(u64) -> bool) {
    for (_, path) in cut_files(directory).into_iter().filter(|cut_file| is_chosen(cut_file.0)) {
        let _ = fs::remove_file(path);
    }
}
