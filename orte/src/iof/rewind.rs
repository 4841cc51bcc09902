//! How the [`Forwarder`] divides the output at a cut, and goes back to one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::merge::Unwritten;
use super::removal::Removal;
use super::write_log::{Run, WriteLog};
use super::{Forwarder, Stream};
use crate::sstore::cut;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// What the forwarder knows for the sake of a restart.
#[derive(Default)]
pub struct History {
    /// `None` in a job that is never restarted, or that has no directory.
    pub write_log: Option<WriteLog>,
    job: PathBuf,
    /// No output is taken out of the files at or under these paths.
    keep: Vec<PathBuf>,
    /// The number of the latest cut, which all output written now comes after.
    pub cut: u64,
    /// For each of the console's streams, the cut that its last output came after.
    pub shown: [Option<u64>; 2],
    /// The ranks' output files that have been written at all, and those written since the last cut.
    pub files: BTreeSet<PathBuf>,
    pub unsynced: BTreeSet<PathBuf>,
}

impl Forwarder {
    /// From now on, what is written to regular files is recorded in the `job`'s directory.
    pub fn record_in(&mut self, job: &Path, keep: &[PathBuf]) {
        self.history.keep = keep.into();
        (self.history.write_log, self.history.job) = (Some(WriteLog::new(job)), job.into());
    }

    /// Closes the records, after the last output.
    pub fn stop_recording(&mut self) {
        self.history.write_log = None;
    }

    /// Starts recording the output after a cut. All output from before the cut, and none from after
    /// it, must have been pushed. Returns what is still unwritten, and the files to sync for the rest.
    pub fn cut(&mut self, number: u64) -> (Unwritten, BTreeSet<PathBuf>) {
        let mut files = std::mem::take(&mut self.history.unsynced);
        files.extend(STREAMS.iter().filter_map(|&stream| self.console.path(stream)));
        self.history.cut = number;
        self.history.write_log.iter_mut().for_each(|write_log| write_log.begin_cut(number));
        (self.merger.unwritten(), files)
    }

    /// Removes the output since a cut from the files. Where that is impossible, a message marks the
    /// repetition, in which `origin` names the cut; no failure keeps the job from restarting.
    /// Returns whether anything has been set aside in the directory `aside`.
    pub fn rewind(&mut self, cut: u64, unwritten: Unwritten, origin: &str, aside: &Path) -> bool {
        let is_logged = self.history.write_log.as_ref().is_some_and(|it| !it.has_failed_since(cut));
        let mut repeats = STREAMS.map(|stream| {
            let is_removable = is_logged && self.console.path(stream).is_some();
            self.history.shown[stream as usize] >= Some(cut) && !is_removable
        });
        let (mut has_set_aside, mut lines) = (false, Vec::new());
        for (path, streams, runs) in self.written_since(cut, &mut lines) {
            let real = path.canonicalize().unwrap_or(path.clone());
            let is_kept = self.history.keep.iter().any(|kept| real.starts_with(kept));
            let removed = Removal::find(&path, &runs).and_then(|removal| {
                if is_kept {
                    return Ok(removal.is_empty());
                }
                has_set_aside |= !removal.is_empty()
                    && self.remove_output(&removal, &real, &streams, cut, aside)?;
                Ok(!removal.is_partial && !runs.is_empty())
            });
            let is_removed = removed.unwrap_or_else(|error| {
                let name = path.read_link().unwrap_or(path.clone());
                lines.push(format!("cannot take output out of {}: {error}", name.display()));
                false
            });
            match streams.first() {
                Some(&stream) => repeats[stream as usize] |= !is_removed,
                None if is_removed => {}
                None => lines.push(format!("{} repeats the output since {origin}", path.display())),
            }
        }
        self.history.write_log.iter_mut().for_each(|write_log| write_log.rewind(cut));
        self.history.cut = cut;
        self.history.shown = self.history.shown.map(|last| last.min(cut.checked_sub(1)));

        if self.console.is_one_destination() {
            repeats = [repeats.contains(&true), false];
        }
        let marked = Vec::from_iter(STREAMS.into_iter().filter(|&it| repeats[it as usize]));
        for &stream in &marked {
            self.print(stream, &format!("the output since {origin} is repeated from here"));
        }
        self.merger.restore(unwritten, self.clock);
        marked.into_iter().for_each(|stream| self.merger.end_line(stream));
        self.deferred.extend(lines);
        has_set_aside
    }

    /// Queues a message until no rank's line is unfinished.
    pub fn remark(&mut self, line: String) {
        self.deferred.push(line);
    }

    /// Each of our files that has output from after a cut: its path, the console's streams that
    /// lead to it, and the runs.
    fn written_since(
        &self,
        cut: u64,
        lines: &mut Vec<String>,
    ) -> Vec<(PathBuf, Vec<Stream>, Vec<Run>)> {
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        match self.history.write_log.as_ref().map_or(Ok(Vec::new()), |log| log.since(cut)) {
            Ok(all) => all.into_iter().for_each(|run| runs.entry(run.inode).or_default().push(run)),
            Err(error) => lines.push(format!("some output may be repeated: {error}")),
        }
        if runs.is_empty() {
            return Vec::new();
        }
        let inode = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.ino());
        let console = STREAMS.map(|stream| self.console.path(stream));
        let leads = console.each_ref().map(|path| inode(path.as_ref()?));
        let ranks = 0..self.nodes.len() as u32;
        let present = ranks.flat_map(|rank| STREAMS.map(|stream| self.file(rank, stream)));
        let paths = console.into_iter().chain(present).flatten();
        let written = paths.chain(self.history.files.iter().cloned()).filter_map(|path| {
            let inode = inode(&path)?;
            let streams = STREAMS.into_iter().filter(|&it| leads[it as usize] == Some(inode));
            Some((path, Vec::from_iter(streams), runs.remove(&inode)?))
        });
        let mut written = Vec::from_iter(written);
        // The file may have been replaced by an edited copy, which has the old lines too.
        let copy = self.console.path(Stream::Stdout).filter(|path| {
            !runs.is_empty()
                && path.metadata().is_ok_and(|it| it.len() > 0)
                && !written.iter().any(|(_, streams, _)| streams.contains(&Stream::Stdout))
        });
        written.extend(copy.map(|path| (path, vec![Stream::Stdout], Vec::new())));
        written
    }

    /// Removes the output since a cut from one file, to which the console's `streams` lead. Returns
    /// whether any has been set aside.
    fn remove_output(
        &self,
        removal: &Removal,
        path: &Path,
        streams: &[Stream],
        cut: u64,
        aside: &Path,
    ) -> std::io::Result<bool> {
        // The two streams may share one offset, so both are read before either is set.
        let files = Vec::from_iter(streams.iter().filter_map(|&stream| self.console.file(stream)));
        let offsets: Vec<_> =
            files.iter().map(|&(mut file, _)| file.stream_position()).collect::<Result<_, _>>()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = format!("output-{}", &name[..name.floor_char_boundary(200)]);
        cut::supersede(&self.history.job, cut, path)
            .map_err(|why| std::io::Error::other(why.to_string()))?;
        let copy = removal.carry_out(aside, &name)?;
        for ((mut file, _), offset) in files.into_iter().zip(offsets) {
            file.seek(std::io::SeekFrom::Start(removal.shifted(offset)))?;
        }
        Ok(copy.is_some())
    }
}
