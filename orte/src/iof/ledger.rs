//! The record of which bytes of its output files the job has written, and after which cut. Others
//! may write to the same files, so a restart takes out only what is recorded here and is still there.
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
/// A run ends at this length, so that a file that has lost its end spoils little.
const LONGEST_RUN: u32 = 16 << 20;

/// A length, and the checksum of so many bytes.
pub type Stretch = (u32, u32);

/// Adjacent bytes that the job has written to one file.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub inode: u64,
    pub offset: u64,
    /// The run with the last write, and without it. A kill may have come before that write.
    pub meant: Stretch,
    pub before: Stretch,
}

impl Run {
    fn end(&self) -> u64 {
        self.offset + u64::from(self.meant.0)
    }

    fn with(self, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new_with_initial(self.meant.1);
        hasher.update(bytes);
        Self {
            meant: (self.meant.0 + bytes.len() as u32, hasher.finalize()),
            before: self.meant,
            ..self
        }
    }

    fn encode(&self) -> Vec<u8> {
        let pair = |(len, checksum): Stretch| u64::from(len) | u64::from(checksum) << 32;
        [self.inode, self.offset, pair(self.meant), pair(self.before)]
            .map(u64::to_le_bytes)
            .concat()
    }

    fn decode(record: &[u8]) -> Self {
        let word =
            |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| record[8 * at + byte]));
        let pair = |at| (word(at) as u32, (word(at) >> 32) as u32);
        Self { inode: word(0), offset: word(1), meant: pair(2), before: pair(3) }
    }
}

pub struct Ledger {
    directory: PathBuf,
    cut: u64,
    /// The present cut's file, which is made for its first record, and how many records it has.
    page: Option<File>,
    count: u64,
    /// For each file by its inode, the last run and the number of its record.
    last: HashMap<u64, (u64, Run)>,
    /// Why some output is not recorded, until the user is told.
    pub trouble: Option<io::Error>,
    /// The last cut after which that was so.
    failed: Option<u64>,
}

impl Ledger {
    pub fn new(job: &Path) -> Self {
        let (directory, last) = (job.join(DIRECTORY), HashMap::new());
        Self { directory, cut: 0, page: None, count: 0, last, trouble: None, failed: None }
    }

    /// Whether it has failed to record some output since a cut.
    pub fn has_failed_since(&self, cut: u64) -> bool {
        self.failed >= Some(cut)
    }

    /// What is written from now on comes after this cut.
    pub fn turn(&mut self, cut: u64) {
        (self.cut, self.page, self.count) = (cut, None, 0);
        self.last.clear();
    }

    /// Writes to a regular file, which `appends` or else writes at its offset, and records that.
    pub fn write(&mut self, mut file: &File, appends: bool, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let status = file.metadata()?;
            let (inode, piece) = (status.ino(), &bytes[..bytes.len().min(LONGEST_RUN as usize)]);
            let guess = if appends { status.len() } else { file.stream_position()? };
            let goes_on = |(_, run): &(u64, Run)| run.end() == guess && run.meant.0 < LONGEST_RUN;
            let (number, old) =
                self.last.get(&inode).copied().filter(goes_on).unwrap_or_else(|| {
                    (self.count, Run { inode, offset: guess, ..Run::default() })
                });
            self.record(number, old.with(piece));
            let written = file.write(piece);
            let count = *written.as_ref().unwrap_or(&0);
            let offset = file.stream_position()?.saturating_sub(count as u64);
            // Someone else has written first, or the file has not taken it all.
            if offset != guess || count < piece.len() {
                self.record(number, old);
                self.record(
                    self.count,
                    Run { inode, offset, ..Run::default() }.with(&piece[..count]),
                );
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
        for (_, path) in pages(&self.directory).into_iter().filter(|page| page.0 >= cut) {
            let page = fs::read(path)?;
            // A kill may have come between the making of the file and the first write.
            let records = page.strip_prefix(MAGIC).or(page.is_empty().then_some(&[]));
            let records = records.ok_or(io::Error::other("the record of it has another format"))?;
            runs.extend(records.chunks_exact(RECORD).map(Run::decode));
        }
        Ok(runs)
    }

    /// Forgets what was written after a cut, and goes on from there.
    pub fn rewind(&mut self, cut: u64) {
        self.turn(cut);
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
        if let Err(error) = self.page().and_then(|page| page.write_all_at(&run.encode(), at))
            && self.failed.replace(self.cut).is_none()
        {
            self.trouble = Some(error);
        }
    }

    fn page(&mut self) -> io::Result<&File> {
        if self.page.is_none() {
            // Whatever fails here shows when the file is made.
            let _ = DirBuilder::new().mode(0o700).create(&self.directory);
            let (path, mut options) = (self.directory.join(self.cut.to_string()), File::options());
            let mut page =
                options.write(true).create(true).truncate(true).mode(0o600).open(path)?;
            page.write_all(MAGIC)?;
            self.page = Some(page);
        }
        Ok(self.page.as_ref().expect("it was made above"))
    }
}

/// The files in the ledger's directory, each with its cut.
fn pages(directory: &Path) -> Vec<(u64, PathBuf)> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path()))).collect()
}

fn remove(directory: &Path, is_doomed: impl Fn(u64) -> bool) {
    for (_, path) in pages(directory).into_iter().filter(|page| is_doomed(page.0)) {
        let _ = fs::remove_file(path);
    }
}
