//! The cases of `tests/bench/undo.c`: what a job pays so that its changes to files can be undone.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::job::Runner;
use super::library::Library;
use super::report;

/// Each case, and the operation that it times.
pub const CASES: [(&str, &str); 7] = [
    ("undo-none", "a short step, with no file"),
    ("undo-log", "the step, and a flushed line in an open log"),
    ("undo-tight", "only the line"),
    ("undo-stream", "2 GiB to a new file"),
    ("undo-small", "10,000 small files"),
    ("undo-rewrite", "1 GiB rewritten in place"),
    (PAUSE, "a snapshot's pause, with an appended file of 2 GiB"),
];

/// The one case whose baseline has a checkpoint directory too, and a file of 1 MiB.
const PAUSE: &str = "undo-pause";

/// Runs each case beside its baseline in every round, with files under `work`, and returns the table.
pub fn measure(
    runner: &Runner,
    skein: &Library,
    work: &Path,
    rounds: usize,
    wants: impl Fn(&str) -> bool,
) -> Result<String> {
    let (program, scratch) = (work.join("undo"), work.join("undo-files"));
    skein.compile("undo.c", &program)?;
    let time = |case, is_baseline| {
        // An interrupted run may have left the directory.
        let _ = fs::remove_dir_all(&scratch);
        let seconds = time(runner, skein, &program, &scratch, case, is_baseline);
        let _ = fs::remove_dir_all(&scratch);
        seconds
    };

    let mut text = report::header(&["Case", "What", "Time", "Baseline", "Over it", "Range"]);
    for (case, what) in CASES.into_iter().filter(|(case, _)| wants(case)) {
        eprintln!("Undoing files: {case}");
        let cells = report::beside_baseline(rounds, |is_baseline| time(case, is_baseline))?;
        text += &report::row(&[&[case.into(), what.into()], &cells[..]].concat());
    }
    Ok(text
        + "\nThe baseline is the same job without a checkpoint directory, or for the pause with a \
           file of 1 MiB. Ratios are taken within a round.\n")
}

/// The median of one job's results.
fn time(
    runner: &Runner,
    skein: &Library,
    program: &Path,
    scratch: &Path,
    case: &str,
    is_baseline: bool,
) -> Result<f64> {
    let (files, snapshots) = (scratch.join("files"), scratch.join("snapshots"));
    fs::create_dir_all(&files)?;
    let mut words = Vec::new();
    if case == PAUSE || !is_baseline {
        words.extend([OsStr::new("--checkpoint-dir"), snapshots.as_os_str()]);
    }
    if case == PAUSE {
        words.extend(["--checkpoint-every", "0.1"].map(OsStr::new));
        fill(&files.join("grown"), if is_baseline { 1 } else { 2048 })?;
    } else if case == "undo-rewrite" {
        fill(&files.join("old"), 1024)?;
    }
    words.extend([program, Path::new(case), &files, &snapshots].map(Path::as_os_str));
    let (results, _) = runner.with_snapshots(skein, &words)?;
    let seconds = report::sorted(results.into_iter().map(|(_, seconds)| seconds));
    report::median(&seconds).with_context(|| format!("{case} gave no result"))
}

/// Makes a file that is on disk before the job starts.
fn fill(path: &Path, mebibytes: usize) -> Result<()> {
    let (mut file, block) = (File::create(path)?, vec![1; 1 << 20]);
    (0..mebibytes).try_for_each(|_| file.write_all(&block))?;
    Ok(file.sync_all()?)
}
