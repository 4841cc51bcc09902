//! How the [`Forwarder`] divides the output at a cut, and goes back to one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::excise::Excision;
use super::ledger::{Ledger, Run};
use super::merge::Unwritten;
use super::{Forwarder, Stream};
use crate::sstore::marks;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// What the forwarder knows for the sake of a restart.
#[derive(Default)]
pub struct History {
    /// `None` in a job that is never restarted, or that has no directory.
    pub ledger: Option<Ledger>,
    job: PathBuf,
    /// No output is taken out of the files at or under these paths.
    keep: Vec<PathBuf>,
    /// The cut that the output now written comes after.
    pub cut: u64,
    /// For each of the console's streams, the cut that its last output came after.
    pub shown: [Option<u64>; 2],
    /// The ranks' files that have been written, and those of them that were since the last cut.
    pub files: BTreeSet<PathBuf>,
    pub unsynced: BTreeSet<PathBuf>,
}

impl Forwarder {
    /// From now on, what is written to regular files is recorded in the `job`'s directory.
    pub fn record_in(&mut self, job: &Path, keep: &[PathBuf]) {
        self.history.keep = keep.into();
        (self.history.ledger, self.history.job) = (Some(Ledger::new(job)), job.into());
    }

    /// Closes the records, after the last output.
    pub fn stop_recording(&mut self) {
        self.history.ledger = None;
    }

    /// All the output from before this cut has been pushed, and no other. Gives the part of it that
    /// is not written yet, and the files that must be synced for the rest to be durable.
    pub fn cut(&mut self, number: u64) -> (Unwritten, BTreeSet<PathBuf>) {
        let mut files = std::mem::take(&mut self.history.unsynced);
        files.extend(STREAMS.iter().filter_map(|&stream| self.console.path(stream)));
        self.history.cut = number;
        self.history.ledger.iter_mut().for_each(|ledger| ledger.turn(number));
        (self.merger.unwritten(), files)
    }

    /// Takes the output since a cut out of the files, and marks where it repeats in all that cannot
    /// be mended. `origin` names the cut for the user. This never keeps a job from restarting.
    /// It says whether it has set anything aside in the directory `aside`.
    pub fn rewind(&mut self, cut: u64, unwritten: Unwritten, origin: &str, aside: &Path) -> bool {
        let mut repeats = STREAMS.map(|stream| {
            let is_mendable = self.console.path(stream).is_some()
                && self.history.ledger.as_ref().is_some_and(|ledger| !ledger.has_failed_since(cut));
            self.history.shown[stream as usize] >= Some(cut) && !is_mendable
        });
        let (mut has_set_aside, mut lines) = (false, Vec::new());
        for (path, streams, runs) in self.written_since(cut, &mut lines) {
            let real = path.canonicalize().unwrap_or(path.clone());
            let is_kept = self.history.keep.iter().any(|kept| real.starts_with(kept));
            let mended = Excision::find(&path, &runs).and_then(|excision| {
                if is_kept {
                    return Ok(excision.is_empty());
                }
                has_set_aside |=
                    !excision.is_empty() && self.mend(&excision, &real, &streams, cut, aside)?;
                Ok(!excision.is_partial && !runs.is_empty())
            });
            let is_mended = mended.unwrap_or_else(|error| {
                let name = path.read_link().unwrap_or(path.clone());
                lines.push(format!("cannot take output out of {}: {error}", name.display()));
                false
            });
            match streams.first() {
                Some(&stream) => repeats[stream as usize] |= !is_mended,
                None if is_mended => {}
                None => lines.push(format!("{} repeats the output since {origin}", path.display())),
            }
        }
        self.history.ledger.iter_mut().for_each(|ledger| ledger.rewind(cut));
        self.history.cut = cut;
        self.history.shown = self.history.shown.map(|last| last.min(cut.checked_sub(1)));

        if self.console.is_one_destination() {
            repeats = [repeats.contains(&true), false];
        }
        let marked = Vec::from_iter(STREAMS.into_iter().filter(|&it| repeats[it as usize]));
        for &stream in &marked {
            self.speak(stream, &format!("the output since {origin} is repeated from here"));
        }
        self.merger.restore(unwritten, self.clock);
        marked.into_iter().for_each(|stream| self.merger.end_line(stream));
        self.remarks.extend(lines);
        has_set_aside
    }

    /// Says a line once the job has been restarted.
    pub fn remark(&mut self, line: String) {
        self.remarks.push(line);
    }

    /// Each of our files that has output from after a cut: its path, the console's streams that
    /// lead to it, and the runs.
    fn written_since(
        &self,
        cut: u64,
        lines: &mut Vec<String>,
    ) -> Vec<(PathBuf, Vec<Stream>, Vec<Run>)> {
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        match self.history.ledger.as_ref().map_or(Ok(Vec::new()), |ledger| ledger.since(cut)) {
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

    /// Takes the output since a cut out of a file, to which `streams` lead. It says whether any has
    /// been set aside.
    fn mend(
        &self,
        excision: &Excision,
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
        marks::supersede(&self.history.job, cut, path)
            .map_err(|why| std::io::Error::other(why.to_string()))?;
        let copy = excision.carry_out(aside, &name)?;
        for ((mut file, _), offset) in files.into_iter().zip(offsets) {
            file.seek(std::io::SeekFrom::Start(excision.shifted(offset)))?;
        }
        Ok(copy.is_some())
    }
}
