//! What a rollback makes of logs that a real job on one machine cannot leave: those of hosts that
//! have gone down or are out of reach, and damaged ones. The suite's `undo::` tests run real jobs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::log::{self, Log, Writer};
use super::record::{Author, Entry, Record, VERSION, frame};
use super::recorder::{NameChange, Recorder};
use super::{Journal, Rollback};
use crate::proto::host::RollbackSpec;

pub const OLD: &str = "old contents";

pub struct Job {
    top: TempDir,
    journal: Journal,
    pub file: PathBuf,
}

impl Job {
    /// A job that has not yet changed its file, which holds [`OLD`].
    pub fn idle() -> Self {
        let top = tempfile::tempdir().unwrap();
        let real = top.path().canonicalize().unwrap();
        let (journal, file) = (Journal::of(&real.join("job")), real.join("file"));
        fs::create_dir(&journal.job).and_then(|()| journal.create()).unwrap();
        fs::write(&file, OLD).unwrap();
        Self { top, journal, file }
    }

    /// A job that has overwritten and extended its file in epoch 1, without recording the outcome.
    fn new() -> Self {
        let this = Self::idle();
        let mut recorder = this.recorder(1);
        let identity =
            recorder.begin_change(&this.file, || Ok(Some(this.file.clone()))).unwrap().unwrap();
        recorder.save(identity, &this.file, 0..3).unwrap();
        recorder.log.flush().unwrap();
        let opened = File::options().write(true).open(&this.file).unwrap();
        opened
            .write_all_at(b"new", 0)
            .and_then(|()| opened.write_all_at(b" and more", 12))
            .unwrap();
        this
    }

    pub fn recorder(&self, epoch: u64) -> Recorder {
        let writer = Writer::new(log::path_of(&self.journal, epoch, "host"), false);
        Recorder::new(self.journal.clone(), writer, u64::MAX).unwrap()
    }

    /// Rewrites the log of epoch 1 as another host's, adds `more`, and applies `change` to each
    /// record.
    fn rewrite_log(&self, change: impl Fn(&mut Record), more: &[Record]) {
        let path = log::path_of(&self.journal, 1, "host");
        let Log { mut entries, .. } = Log::read(&path, 1).unwrap().unwrap();
        let time = entries.last().unwrap().time;
        entries.extend(more.iter().map(|record| Entry { time, record: record.clone() }));
        let mut bytes = Vec::new();
        frame(&(VERSION, Author { hostname: "far".into(), boot: "another".into() }), &mut bytes);
        for mut entry in entries {
            change(&mut entry.record);
            frame(&entry, &mut bytes);
        }
        fs::write(path, bytes).unwrap();
    }

    fn rollback(&self) -> RollbackSpec {
        let (job, hosts) = (self.journal.job.clone().into(), Some(vec![crate::sys::hostname()]));
        RollbackSpec {
            job,
            cut: 1,
            takes_shared: true,
            hosts,
            keep: Vec::new(),
            is_lenient: false,
            has_gap: false,
        }
    }

    pub fn undo(&self, epoch: u64) -> Result<bool, String> {
        Rollback { spec: &self.rollback() }
            .undo(epoch, &self.journal.job.join(format!("undone/{epoch}")))
    }

    /// Asserts that an undo is refused with these words, and touches nothing.
    fn refuses(&self, words: &str) {
        let before = fs::read(&self.file).unwrap();
        let why = self.undo(9).unwrap_err();
        assert!(why.contains(words), "{why}");
        assert_eq!(fs::read(&self.file).unwrap(), before);
        assert!(!self.top.path().join("job/undone").exists());
    }
}

#[test]
fn what_a_host_wrote_before_it_went_down_is_undone_without_its_notes() {
    let job = Job::new();
    job.rewrite_log(|_| {}, &[]);
    assert_eq!(job.undo(2), Ok(true));
    assert_eq!(fs::read_to_string(&job.file).unwrap(), OLD);
    let aside = job.journal.job.join("undone/2").join(job.file.strip_prefix("/").unwrap());
    assert_eq!(fs::read_to_string(aside).unwrap(), "new contents and more");
    assert_eq!(job.undo(3), Ok(false));
}

#[test]
fn a_change_long_after_a_host_went_down_is_not_the_job_s() {
    let job = Job::new();
    job.rewrite_log(|_| {}, &[]);
    let earlier = SystemTime::now() - Duration::from_secs(3600);
    File::open(log::path_of(&job.journal, 1, "host")).unwrap().set_modified(earlier).unwrap();
    job.refuses("something other than the job");
}

#[test]
fn a_host_that_went_down_with_an_unsynced_log_refuses() {
    let job = Job::new();
    job.rewrite_log(|_| {}, &[Record::Synced(false)]);
    job.refuses("far went down");
}

#[test]
fn a_change_on_the_own_disk_of_an_absent_host_refuses() {
    let job = Job::new();
    let make_local = |record: &mut Record| {
        if let Record::Changing { volume, .. } = record {
            *volume = Some(1);
        }
    };
    job.rewrite_log(make_local, &[Record::Sealed]);
    job.refuses("file cannot be undone: it is on a disk of far");
    let kept =
        Rollback { spec: &RollbackSpec { keep: vec![job.file.clone().into()], ..job.rollback() } };
    assert!(!kept.check().unwrap().has_changes());
}

#[test]
fn damage_to_the_journal_refuses() {
    let job = Job::new();
    job.rewrite_log(|_| {}, &[]);
    let path = log::path_of(&job.journal, 1, "host");
    fs::write(log::store_of(&path, 0), "old").unwrap();
    job.refuses("host.0");
    File::options().write(true).open(&path).unwrap().write_all_at(b"?", 10).unwrap();
    job.refuses("host.log: it is damaged");
    job.journal.mark_broken(1).unwrap();
    job.refuses("could not be written");
}

#[test]
fn a_foreign_file_keeps_the_directory_that_the_job_made() {
    let job = Job::new();
    job.rewrite_log(|_| {}, &[]);
    let (made, mut recorder) = (job.file.with_file_name("made"), job.recorder(2));
    recorder.begin_name_change(&made, NameChange::Other).unwrap();
    fs::create_dir(&made).unwrap();
    recorder.end_name_change(&made);
    recorder.cut(PathBuf::new()).1.unwrap();
    fs::write(made.join("theirs"), "").unwrap();
    job.refuses("made/theirs cannot be undone");

    let lenient = Rollback { spec: &RollbackSpec { is_lenient: true, ..job.rollback() } };
    assert_eq!(lenient.check().unwrap().notices.len(), 1);
    lenient.undo(3, &job.journal.job.join("undone")).unwrap();
    assert!(made.join("theirs").exists());
    assert_eq!(fs::read_to_string(&job.file).unwrap(), OLD);
}

#[test]
fn a_file_whose_state_was_lost_may_get_another_name() {
    let job = Job::new();
    job.rewrite_log(|_| {}, &[]);
    let ago = |seconds| SystemTime::now() - Duration::from_secs(seconds);
    File::open(&job.file).unwrap().set_modified(ago(200)).unwrap();
    File::open(log::path_of(&job.journal, 1, "host")).unwrap().set_modified(ago(100)).unwrap();
    job.refuses("something other than the job");

    let (other, mut recorder) = (job.file.with_file_name("other"), job.recorder(2));
    recorder.begin_name_change(&job.file, NameChange::Link).unwrap();
    recorder.begin_name_change(&other, NameChange::Other).unwrap();
    fs::hard_link(&job.file, &other).unwrap();
    [&job.file, &other].into_iter().for_each(|path| recorder.end_name_change(path));
    recorder.cut(PathBuf::new()).1.unwrap();
    assert_eq!(job.undo(3), Ok(true));
    assert_eq!((fs::read_to_string(&job.file).unwrap(), other.exists()), (OLD.into(), false));
}
