//! The store on a real file system, and what its tests share.

mod damage;
mod faults;
mod format;

use std::cell::Cell;
use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;

use opal::help::Result;
use tempfile::TempDir;

use super::*;

thread_local! {
    /// How many changes to the disk this thread has tried, and which of them fail.
    static STEPS: Cell<u32> = const { Cell::new(0) };
    static FAILING: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

pub fn fault() -> io::Result<()> {
    let (step, (start, end)) = (STEPS.replace(STEPS.get() + 1), FAILING.get());
    if (start..end).contains(&step) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

/// Runs `work` with the given steps failing. None if it has fewer steps.
fn failing<T>(steps: Range<u32>, work: impl FnOnce() -> T) -> Option<T> {
    STEPS.set(0);
    FAILING.set((steps.start, steps.end));
    let result = work();
    FAILING.set((0, 0));
    (STEPS.get() > steps.start).then_some(result)
}

/// A temporary directory, in memory if possible, since these tests sync thousands of times.
fn scratch() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder.prefix("skein store: é ");
    builder.tempdir_in("/dev/shm").or_else(|_| builder.tempdir()).unwrap()
}

/// The fixture holds this job, so it must not change.
fn description() -> Description {
    let every_byte = || OsString::from_vec((0..=255).collect());
    let words = ["./my solver", "", " a ", "100%41", "x\n# Seq: 9"];
    let first = Program {
        argv: words.map(OsString::from).into_iter().chain([every_byte()]).collect(),
        environment: [("A B".into(), every_byte()), ("EMPTY".into(), "".into())].into(),
        directory: "/runs/día 1".into(),
        path: Some("/opt/bin".into()),
        count: 1,
        hosts: Vec::new(),
    };
    Description {
        job: JobId(0xfeed),
        directory: None,
        programs: vec![first, Program { argv: vec!["b".into()], count: 1, ..Program::default() }],
        parameters: vec![("btl".into(), "self,tcp".into())],
        am: Some("ft-enable-cr".into()),
        tune: None,
        flags: vec!["--checkpoint-every".into(), "0.5".into()],
    }
}

fn name(rank: u32) -> Name {
    Name { job: JobId(0xfeed), rank }
}

fn state(seq: u64, rank: u32) -> Vec<u8> {
    format!("rank {rank} at {seq}").into()
}

fn write_ranks(pending: &Pending) -> Result<Vec<Local>> {
    let write = |rank| {
        let (state, step) = (state(pending.seq, rank), pending.seq.to_le_bytes());
        let parts = [("the grid", &state[..]), ("empty", &[]), ("step", &step)];
        write_local(&pending.directory, name(rank), &parts)
    };
    [1, 0].into_iter().map(write).collect()
}

fn take(global: &mut Global) -> Result<Snapshot> {
    let pending = global.begin()?;
    match write_ranks(&pending) {
        Ok(locals) => global.commit(pending, locals),
        Err(error) => {
            global.abandon(pending);
            Err(error)
        }
    }
}

fn job(base: &Path, snapshots: u32) -> Global {
    let mut global = Global::create(base, None, &description()).unwrap();
    (0..snapshots).for_each(|_| drop(take(&mut global).unwrap()));
    global
}

/// Restarts as a job does, checks what each rank gets, and returns the number and the notes.
fn restart(dir: &Path) -> Result<(u64, Vec<String>)> {
    let (snapshot, notes) = choose(&find(dir)?, None)?;
    assert_eq!(snapshot.description, description());
    for rank in 0..2 {
        let saved = Saved::open(&local_directory(&snapshot.directory(), rank)).unwrap();
        let (mut grid, mut step) = (vec![0; saved.len("the grid").unwrap()], [0; 8]);
        saved.read("the grid", &mut grid).unwrap();
        saved.read("step", &mut step).unwrap();
        saved.read("empty", &mut []).unwrap();
        assert_eq!(grid, state(snapshot.seq, rank));
        assert_eq!((u64::from_le_bytes(step), saved.size()), (snapshot.seq, 2));
    }
    Ok((snapshot.seq, notes))
}

fn good(global: &Path) -> Vec<u64> {
    list(global).unwrap().into_iter().filter_map(|(_, one)| Some(one.ok()?.seq)).collect()
}

fn present(global: &Path) -> Vec<u64> {
    choose::sequences(global).unwrap().into_iter().collect()
}

/// Everything under a directory, each directory before its contents.
fn tree(dir: &Path) -> Vec<PathBuf> {
    let children = dir.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    children.flat_map(|path| [vec![path.clone()], tree(&path)].concat()).collect()
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_snapshot_is_the_same_from_memory_and_from_disk() {
    let base = scratch();
    let global = job(base.path(), 5);
    let (snapshot, notes) = choose(global.path(), None).unwrap();
    assert_eq!((global.stable(), notes), (Some(&snapshot), vec![]));
    assert_eq!(snapshot.reference(), format!("ompi_global_snapshot_{}.ckpt", std::process::id()));
    assert_eq!(snapshot.base(), base.path());
    assert_eq!(snapshot.locals.iter().map(|l| l.name).collect::<Vec<_>>(), [name(0), name(1)]);
    assert_eq!(restart(base.path()).unwrap().0, 4);
    assert_eq!(present(global.path()), [3, 4]);
    assert_eq!(choose(global.path(), Some(3)).unwrap().0.seq, 3);
    assert_eq!(choose_up_to(global.path(), 3).unwrap().0.seq, 3);
    refused(choose(global.path(), Some(2)), "no snapshot 2; it has 3, 4");
    refused(find(&snapshot.directory()), "--seq 4");
}

#[test]
fn everything_is_private() {
    let scratch = scratch();
    job(&scratch.path().join("new/base"), 1);
    assert_eq!(tree(scratch.path()).len(), 13);
    for path in tree(scratch.path()) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn jobs_with_one_pid_keep_apart_and_the_newest_with_a_snapshot_is_found() {
    let scratch = scratch();
    let base = scratch.path();
    refused(find(base), "holds no snapshots");
    refused(find(&base.join("typo")), "typo is missing");
    let empty = job(base, 0);
    assert!(jobs(base).is_empty() && jobs(&base.join("typo")).is_empty());
    assert_eq!(find(base).unwrap(), empty.path());
    let [old, new, _later] = [3, 1, 0].map(|snapshots| job(base, snapshots));
    assert_eq!(jobs(base), [new.path(), old.path()]);
    assert_eq!(find(base).unwrap(), new.path());
    assert_eq!(find(&old.path().join("2/..")).unwrap(), old.path().canonicalize().unwrap());
    assert_eq!((good(old.path()), good(new.path())), (vec![1, 2], vec![0]));
    refused(Global::create(base, Some(&old.reference()), &description()), "exists already");
    for reference in ["", ".", "..", "a/b", "/a"] {
        refused(Global::create(base, Some(reference), &description()), "not a path");
    }
}

#[test]
fn one_head_at_a_time_resumes_a_job() {
    let base = scratch();
    let mut first = job(base.path(), 2);
    let path = first.path().to_owned();
    first.begin().unwrap();
    refused(Global::resume(&path), "still runs");
    drop(first);
    let mut second = Global::resume(&path).unwrap();
    assert_eq!(take(&mut second).unwrap().seq, 3);
    assert_eq!(present(&path), [1, 3]);
    refused(Global::resume(base.path()), "is missing");
}

#[test]
fn a_commit_needs_every_rank_and_its_files() {
    let base = scratch();
    let mut global = job(base.path(), 1);
    let mut commit = |spoil: &dyn Fn(&Path, &mut Vec<Local>)| {
        let pending = global.begin().unwrap();
        let mut locals = write_ranks(&pending).unwrap();
        refused(write_local(&pending.directory, name(0), &[]), "exists already");
        spoil(&pending.directory, &mut locals);
        global.commit(pending, locals)
    };
    refused(commit(&|_, locals| locals.truncate(1)), "has 1 ranks, and its job has 2");
    refused(commit(&|_, locals| locals[0].name.rank = 0), "rank 1 exactly once");
    refused(commit(&|dir, _| fs::remove_dir_all(local_directory(dir, 1)).unwrap()), "must share");
    assert_eq!(present(global.path()), [0]);
    refused(write_local(&global.path().join("1"), name(0), &[]), "shared by all hosts");
    refused(write_local(base.path(), name(0), &[("a", &[]), ("a", &[])]), "two buffers");
}

#[test]
fn another_shape_is_refused_with_both_figures() {
    let base = scratch();
    let dir = take(&mut job(base.path(), 0)).unwrap().directory();
    let saved = Saved::open(&local_directory(&dir, 0)).unwrap();
    refused(saved.read("step", &mut [0; 4]), "has 4 bytes, and in the snapshot it has 8");
    refused(saved.read("other", &mut []), "no buffer named \"other\"");
    refused(Saved::open(&local_directory(&dir, 2)), "which has 2 ranks");
}
