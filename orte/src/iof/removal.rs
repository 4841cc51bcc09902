//! Removes runs of the job's output from a file, and keeps everything else. Knows nothing of cuts.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::spool::hash;
use super::write_log::{Checksummed, Run};

/// No system call shortens a file only if it has not grown. So a file that others write to is
/// shortened only after it has not grown for `QUIET`, which is waited for up to `TRIES` times.
const QUIET: Duration = Duration::from_millis(10);
const TRIES: u32 = 50;

pub struct Removal {
    file: File,
    /// The ranges ascend and do not touch.
    ranges: Vec<Range<u64>>,
    /// Whether somebody has changed some of the job's output, which therefore stays in the file.
    pub is_partial: bool,
}

impl Removal {
    /// Finds those of the `runs` that the file still has. It changes nothing.
    pub fn find(path: &Path, runs: &[Run]) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let (len, mut runs) = (file.metadata()?.len(), runs.to_vec());
        runs.sort_by_key(|run| run.offset);
        let (mut ranges, mut is_partial) = (Vec::<Range<u64>>::new(), false);
        for Run { offset, with_last, without_last, .. } in runs {
            let holds = |(count, checksum): Checksummed| -> io::Result<bool> {
                let mut hasher = crc32fast::Hasher::new();
                (&file).seek(SeekFrom::Start(offset))?;
                let found = hash((&file).take(count.into()), &mut hasher)?;
                Ok(found == u64::from(count) && hasher.finalize() == checksum)
            };
            // A file that is too short for the run has been emptied since, as by the shell's `>`.
            let is_within = offset + u64::from(with_last.0) <= len;
            let count = match () {
                () if holds(with_last)? => with_last.0,
                () if without_last.0 > 0 && holds(without_last)? => without_last.0,
                () => 0,
            };
            is_partial |= count < with_last.0 && is_within;
            let end = offset + u64::from(count);
            match ranges.last_mut() {
                Some(last) if offset <= last.end => last.end = last.end.max(end),
                _ => ranges.extend((count > 0).then_some(offset..end)),
            }
        }
        Ok(Self { file, ranges, is_partial })
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Where the byte at `offset` will be after the removal.
    pub fn shifted(&self, offset: u64) -> u64 {
        let below = |range: &Range<u64>| range.end.min(offset).saturating_sub(range.start);
        offset - self.ranges.iter().map(below).sum::<u64>()
    }

    /// Removes the parts. So that a kill loses nothing, the file from the first part on is first
    /// copied to a new file in `aside`, whose name begins with `name`. Returns the path of that
    /// copy.
    pub fn carry_out(&self, aside: &Path, name: &str) -> io::Result<Option<PathBuf>> {
        let Some(first) = self.ranges.first() else { return Ok(None) };
        let copy = self.set_aside(first.start, aside, name)?;
        if first.end < self.len()? {
            self.await_quiet().inspect_err(|_| drop(std::fs::remove_file(&copy)))?;
        }
        let (mut from, mut to) = (first.start, first.start);
        for range in &self.ranges {
            to += self.shift(from..range.start, to)?;
            from = range.end;
        }
        loop {
            let len = self.len()?;
            if len <= from {
                self.file.set_len(to.min(len))?;
                return Ok(Some(copy));
            }
            to += self.shift(from..len, to)?;
            from = len;
        }
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn await_quiet(&self) -> io::Result<()> {
        for _ in 0..TRIES {
            let before = self.len()?;
            std::thread::sleep(QUIET);
            if self.len()? == before {
                return Ok(());
            }
        }
        Err(io::Error::other("another process keeps writing to it"))
    }

    fn set_aside(&self, start: u64, aside: &Path, name: &str) -> io::Result<PathBuf> {
        DirBuilder::new().mode(0o700).recursive(true).create(aside)?;
        let mut number = 0;
        let (path, mut copy) = loop {
            number += 1;
            let path = aside.join(format!("{name}.{number}"));
            match File::options().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                opened => break (path, opened?),
            }
        };
        (&self.file).seek(SeekFrom::Start(start))?;
        let copied = io::copy(&mut (&self.file).take(self.len()?.saturating_sub(start)), &mut copy);
        let copied = copied.and_then(|_| copy.sync_data());
        // Some network file systems cannot sync a directory, and need not.
        let _ = File::open(aside).and_then(|directory| directory.sync_all());
        copied.inspect_err(|_| drop(std::fs::remove_file(&path))).map(|()| path)
    }

    /// Copies `range` down to the offset `to`, and gives its length.
    fn shift(&self, range: Range<u64>, to: u64) -> io::Result<u64> {
        const CHUNK: u64 = 64 << 10;
        for at in range.clone().step_by(CHUNK as usize) {
            let mut chunk = vec![0; CHUNK.min(range.end - at) as usize];
            self.file.read_exact_at(&mut chunk, at)?;
            self.file.write_all_at(&chunk, to + at - range.start)?;
        }
        Ok(range.end - range.start)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::super::write_log::WriteLog;
    use super::*;

    #[test]
    fn only_the_job_s_later_bytes_go() {
        for seed in 0..40 {
            let (mut random, job) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let path = job.path().join("log");
            let mut file = File::options().append(true).create(true).open(&path).unwrap();
            let (mut write_log, mut kept) = (WriteLog::new(job.path()), String::new());
            let target = random.u64(..4);
            for cut in 0..4 {
                write_log.begin_cut(cut);
                for _ in 0..random.usize(..6) {
                    let text = "x".repeat(random.usize(..90_000)) + &format!("{cut}\n");
                    let is_ours = random.bool();
                    match is_ours {
                        true => write_log.write(&file, true, text.as_bytes()).unwrap(),
                        false => file.write_all(text.as_bytes()).unwrap(),
                    }
                    if !is_ours || cut < target {
                        kept += &text;
                    }
                }
            }
            let before = fs::read(&path).unwrap();
            let removal = Removal::find(&path, &write_log.since(target).unwrap()).unwrap();
            let copy = removal.carry_out(&job.path().join("aside"), "log").unwrap();
            assert!(fs::read_to_string(&path).unwrap() == kept && !removal.is_partial, "{seed}");
            assert_eq!(removal.shifted(before.len() as u64), kept.len() as u64);
            let copy = copy.map_or(Vec::new(), |copy| fs::read(copy).unwrap());
            assert!(before.ends_with(&copy) && copy.len() >= before.len() - kept.len(), "{seed}");
        }
    }

    #[test]
    fn a_write_that_never_came_and_changed_output_stay_as_they_are() {
        for (found, left, is_partial) in [
            ("one\n", "", false),
            ("one\nother\n", "other\n", true),
            ("ONE\ntwo\n", "ONE\ntwo\n", true),
            ("", "", false),
        ] {
            let job = tempfile::tempdir().unwrap();
            let (path, mut write_log) = (job.path().join("log"), WriteLog::new(job.path()));
            let file = File::create(&path).unwrap();
            write_log.write(&file, false, b"one\n").unwrap();
            write_log.write(&file, false, b"two\n").unwrap();
            fs::write(&path, found).unwrap();
            let removal = Removal::find(&path, &write_log.since(0).unwrap()).unwrap();
            removal.carry_out(&job.path().join("aside"), "log").unwrap();
            assert_eq!(
                (&*fs::read_to_string(&path).unwrap(), removal.is_partial),
                (left, is_partial)
            );
        }
    }
}
