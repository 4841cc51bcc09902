//! One job, from its launch through any restarts to its end.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use skein_tests::processes::wait_until;

use crate::{time_limit, victims};

pub const INPUT: &str = "in";
pub const OUTPUT: &str = "out";

pub struct Run {
    mpirun: Child,
    snapshots: PathBuf,
    /// Standard error is a pipe, since a recovery may take lines back from a file.
    errors: PipeWriter,
    log: Arc<Mutex<String>>,
}

impl Run {
    /// Starts `mpirun` as with `< in > out`, or else with its input in a pipe.
    pub fn start(command: &mut Command, snapshots: &Path, is_piped: bool) -> Result<Run> {
        let ((reader, errors), log) = (io::pipe()?, Arc::<Mutex<String>>::default());
        let shared = log.clone();
        thread::spawn(move || {
            for line in BufReader::new(reader).lines().map_while(Result::ok) {
                *shared.lock().expect("never poisoned") += &(line + "\n");
            }
        });
        command.stdin(if is_piped { Stdio::piped() } else { File::open(INPUT)?.into() });
        command.stdout(File::create(OUTPUT)?).stderr(errors.try_clone()?);
        let mut mpirun = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        if let Some(mut pipe) = mpirun.stdin.take() {
            pipe.write_all(&fs::read(INPUT)?)?;
        }
        Ok(Run { mpirun, snapshots: snapshots.into(), errors, log })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.mpirun.id() as i32)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.mpirun.try_wait(), Ok(None))
    }

    /// Adds a line of our own to what the job has said.
    pub fn note(&self, line: &str) {
        // The reader lives as long as this end does.
        let _ = (&self.errors).write_all(format!("kill_file_job: {line}\n").as_bytes());
    }

    /// The job's standard error so far, with our notes.
    pub fn log(&self) -> String {
        self.log.lock().expect("never poisoned").clone()
    }

    /// Waits until the job prints something new, or ends.
    pub fn await_progress(&mut self) -> Result<()> {
        let length = || fs::metadata(OUTPUT).map_or(0, |it| it.len());
        let mut shortest = length();
        let has_grown = || {
            let now = length();
            shortest = shortest.min(now);
            now > shortest || self.has_ended()
        };
        ensure!(wait_until(time_limit(), has_grown), "the job does not go on");
        Ok(())
    }

    /// Asks for a snapshot a few times, since one fails while a rank has a child.
    pub fn ask_for_snapshot(&mut self) -> Result<()> {
        for _ in 0..5 {
            let mut tool = Command::new("ompi-checkpoint");
            tool.arg(self.pid().to_string()).stdout(Stdio::null()).stderr(Stdio::null());
            if self.has_ended() || end_of(&mut tool.spawn()?)?.success() {
                break;
            }
        }
        Ok(())
    }

    pub fn has_snapshot(&self) -> bool {
        let index = |job: PathBuf| fs::read_to_string(job.join("global_snapshot_meta.data")).ok();
        self.job_dirs().filter_map(index).any(|text| text.contains("# Finished Seq: "))
    }

    /// The directories in which undone data has been set aside.
    pub fn undoings(&self) -> Vec<PathBuf> {
        let entries = self.job_dirs().flat_map(|job| fs::read_dir(job.join("undone")));
        entries.flatten().flatten().map(|entry| entry.path()).collect()
    }

    fn job_dirs(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.snapshots).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Kills `mpirun`, and starts `ompi-restart DIR < in >> out` once the job's processes are gone.
    pub fn kill_and_restart(&mut self) -> Result<()> {
        let mut helpers = victims::daemons(self.pid());
        helpers.extend(victims::head(self.pid()));
        self.mpirun.kill()?;
        self.mpirun.wait()?;
        let are_gone =
            || victims::of_the_job().is_empty() && !helpers.iter().copied().any(victims::is_alive);
        ensure!(wait_until(time_limit(), are_gone), "the job's processes outlive mpirun");
        let mut command = Command::new("ompi-restart");
        command.arg(&self.snapshots).stdin(File::open(INPUT)?).stderr(self.errors.try_clone()?);
        self.mpirun = command.stdout(File::options().append(true).open(OUTPUT)?).spawn()?;
        Ok(())
    }

    /// Waits for the end, which must be a success.
    pub fn finish(&mut self) -> Result<()> {
        const ENDED: &str = "the job has ended";
        let status = end_of(&mut self.mpirun)?;
        self.note(ENDED);
        wait_until(Duration::from_secs(10), || self.log().contains(ENDED));
        // A kill can meet an `mpirun` that has just marked its job as finished.
        let had_finished = self.log().contains("--rerun");
        ensure!(status.success() || had_finished, "the job ended with {status}");
        Ok(())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // `kill` and `wait` do nothing to a child that has been waited for.
        let _ = self.mpirun.kill();
        let _ = self.mpirun.wait();
    }
}

fn end_of(child: &mut Child) -> Result<ExitStatus> {
    let in_time = wait_until(time_limit(), || !matches!(child.try_wait(), Ok(None)));
    child.kill()?;
    let status = child.wait()?;
    ensure!(in_time, "the job hangs");
    Ok(status)
}
