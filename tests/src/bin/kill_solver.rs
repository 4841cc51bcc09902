//! `kill_solver KILLS SEED SOLVER LAUNCHER...`: kills a solver's ranks, and its `mpirun`, at random
//! moments, and fails unless every job still ends with the digest of an undisturbed one.
//!
//! A solver that names its state prints the step at which it starts, each time. A solver that is
//! saved whole prints that line only when it runs from its beginning. It needs a program `result`
//! in the working directory, which prints everything that must be the same in each job.
//!
//! This tester is a program so that it can run inside the verbs VM. Its working directory must be
//! its own, since that is how it tells its jobs' processes from all others.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use skein_tests::processes::{wait_until, working_in};

const SNAPSHOTS: &str = "snap shots";
/// Snapshots follow each other so closely that one is nearly always being written.
const FLAGS: [&str; 6] =
    ["--checkpoint-dir", SNAPSHOTS, "--checkpoint-every", "0.005", "--max-restarts", "1000000"];
/// After this many kills a job is left to finish, so that a wrong digest is near its cause.
const KILLS_IN_A_JOB: u32 = 60;
const START: &str = "starting at step ";
const RESULT: &str = "./result";

#[derive(Default)]
struct Tally {
    jobs: u32,
    ranks: u32,
    launchers: u32,
    resumptions: usize,
    /// The most snapshots that one job has resumed from, if they are of whole processes.
    most_snapshots: usize,
}

struct Tester {
    solver: PathBuf,
    launcher: Vec<String>,
    /// Whether the solver is saved whole.
    is_whole: bool,
    dir: PathBuf,
    rng: Rng,
    tally: Tally,
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{}{}kill_solver: {error:#}", read("out"), read("err"));
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [kills, seed, solver, _, ..] = &arguments[..] else {
        bail!("usage: kill_solver KILLS SEED SOLVER LAUNCHER...");
    };
    let mut tester = Tester {
        solver: fs::canonicalize(solver)?,
        launcher: arguments[3..].to_vec(),
        is_whole: Path::new(RESULT).exists(),
        dir: env::current_dir()?,
        rng: Rng::with_seed(seed.parse()?),
        tally: Tally::default(),
    };
    tester.run(kills.parse()?)?;
    let Tally { jobs, ranks, launchers, resumptions, .. } = tester.tally;
    println!(
        "{ranks} kills of a rank and {launchers} of mpirun; {resumptions} starts from a snapshot; \
         {jobs} of {jobs} jobs gave the right digest"
    );
    Ok(())
}

impl Tester {
    fn run(&mut self, kills: u32) -> Result<()> {
        // The pace follows the machine: some are emulated, and some are busy.
        let launch = self.undisturbed(0)?.min(self.undisturbed(0)?);
        let mut pace = 2 * launch + Duration::from_millis(40);
        if self.is_whole && !is_emulated() {
            // A restore skips whatever makes the program's start slow.
            pace = pace.min(Duration::from_millis(200));
        }
        let mut steps = self.steps_lasting(5 * pace, launch)?;
        let mut digest = self.digest()?;
        ensure!(!digest.is_empty(), "the solver printed no digest");

        loop {
            let Tally { ranks, launchers, resumptions, most_snapshots, jobs } = self.tally;
            // Snapshots must keep coming, also after a restore.
            let is_shown = !self.is_whole || most_snapshots >= 3;
            ensure!(is_shown || jobs < 20, "no job has resumed from three snapshots");
            if ranks + launchers >= kills && launchers > 0 && is_shown {
                return Ok(());
            }
            let share = kills.saturating_sub(ranks + launchers).clamp(8, KILLS_IN_A_JOB);
            self.disturbed(steps, share, pace, &digest)?;
            if self.tally.resumptions == resumptions {
                pace *= 2;
                ensure!(pace < time_limit(), "no job ever starts from a snapshot");
                // The job must outlast its first commit, which also copies the installation.
                if self.is_whole && 10 * pace < time_limit() {
                    steps *= 2;
                    self.undisturbed(steps)?;
                    digest = self.digest()?;
                }
            }
        }
    }

    /// How many steps take about `wanted`. Leaves the output of an undisturbed job of that length.
    fn steps_lasting(&self, wanted: Duration, launch: Duration) -> Result<u64> {
        let mut steps = 16;
        loop {
            let took = self.undisturbed(steps)?.saturating_sub(launch);
            if took >= wanted.mul_f64(0.8) {
                return Ok(steps);
            }
            // The time of a short job is mostly the noise of its launch, so growth is capped.
            steps = (steps as f64 * wanted.div_duration_f64(took).min(4.0)) as u64;
        }
    }

    fn undisturbed(&self, steps: u64) -> Result<Duration> {
        let started = Instant::now();
        let status = finish(&mut self.launch(&[], steps)?)?;
        ensure!(status.success(), "an undisturbed job ended with {status}");
        Ok(started.elapsed())
    }

    /// One job from its first step to its last, with at most `kills` kills up to `pace` apart.
    fn disturbed(&mut self, steps: u64, kills: u32, pace: Duration, digest: &str) -> Result<()> {
        // The lines of every start must stay in the output, to be counted.
        let mut mpirun = self.launch(&[&FLAGS[..], &["--keep-file", "out"]].concat(), steps)?;
        let (mut done, mut started, mut beginnings) = (0, 0, None);
        while done < kills {
            // One kill in four aims at the recovery from the previous kill. The others first let
            // the job resume.
            let is_early = self.rng.u8(..4) == 0;
            let is_on = || self.progress() > started || !matches!(mpirun.try_wait(), Ok(None));
            ensure!(is_early || wait_until(time_limit(), is_on), "the job does not resume");
            let longest = if is_early { pace / 2 } else { pace };
            thread::sleep(longest.mul_f64(self.rng.f64()));
            let (at_launcher, choice) = (self.rng.u8(..5) == 0, self.rng.usize(..));
            let at_launcher = at_launcher || (done >= 4 && self.tally.launchers == 0);
            if mpirun.try_wait()?.is_some() {
                break;
            }
            started = self.progress();
            let has_snapshot = snapshots() > 0;
            beginnings = beginnings.or(has_snapshot.then(|| values(START).len()));
            if at_launcher && has_snapshot {
                mpirun.kill()?;
                mpirun.wait()?;
                ensure!(
                    wait_until(time_limit(), || self.ranks().is_empty()),
                    "ranks outlive mpirun"
                );
                // The kill may have come just after the job was marked as finished.
                mpirun = spawn(Command::new("ompi-restart").args(["--rerun", SNAPSHOTS]))?;
                self.tally.launchers += 1;
            } else {
                let ranks = self.ranks();
                if ranks.is_empty() || kill(ranks[choice % ranks.len()], Signal::SIGKILL).is_err() {
                    continue;
                }
                self.tally.ranks += 1;
            }
            done += 1;
        }

        let status = finish(&mut mpirun)?;
        ensure!(status.success(), "the job ended with {status}");
        let found = self.digest()?;
        ensure!(found == digest, "after {steps} steps the digest is\n{found}\nand not\n{digest}");
        let starts = starts()?;
        ensure!(starts.is_sorted(), "a snapshot was lost: the job started at steps {starts:?}");
        self.tally.resumptions += if self.is_whole {
            let began_again = beginnings.is_some_and(|count| count != starts.len());
            ensure!(!began_again, "the job began again although it had a snapshot");
            let errors = read("err");
            ensure!(!errors.contains("a snapshot "), "a snapshot failed or was refused");
            let number = |rest: &str| rest.split([' ', ',']).next().map(str::to_owned);
            let used =
                BTreeSet::from_iter(errors.split(" from snapshot ").skip(1).filter_map(number));
            self.tally.most_snapshots = self.tally.most_snapshots.max(used.len());
            errors.matches(" from snapshot ").count()
        } else {
            starts.iter().filter(|&&step| step > 0).count()
        };
        self.tally.jobs += 1;
        Ok(fs::remove_dir_all(SNAPSHOTS)?)
    }

    /// The digest of the job's results. A kill after the last step makes the job print its digest
    /// again.
    fn digest(&self) -> Result<String> {
        if self.is_whole {
            return Ok(String::from_utf8(Command::new(RESULT).output()?.stdout)?);
        }
        let mut digests = values("digest ");
        digests.dedup();
        Ok(digests.join("\n"))
    }

    /// A number that grows once a job has resumed.
    fn progress(&self) -> usize {
        if self.is_whole { snapshots() } else { values(START).len() }
    }

    fn launch(&self, flags: &[&str], steps: u64) -> Result<Child> {
        fs::write("out", "")?;
        fs::write("err", "")?;
        let mut command = Command::new(&self.launcher[0]);
        spawn(
            command.args(&self.launcher[1..]).args(flags).arg(&self.solver).arg(steps.to_string()),
        )
    }

    fn ranks(&self) -> Vec<Pid> {
        let is_rank = |pid: &Pid| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            let is_ours =
                variables.split(|&byte| byte == 0).any(|it| it.starts_with(b"SKEIN_RANK="));
            // The death of a rank's copy, or of a wrapper's helper, would be no fault of the job's.
            let status = read(format!("/proc/{pid}/status"));
            let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap_or("");
            let parent = fs::read_link(format!("/proc/{}/exe", parent.trim()));
            is_ours && parent.is_ok_and(|it| it.ends_with("mpirun"))
        };
        let mut processes = working_in(&self.dir);
        processes.retain(is_rank);
        processes
    }
}

fn is_emulated() -> bool {
    env::var_os("SKEIN_TEST_VERBS_VM").is_some()
}

/// The longest wait for a job. The verbs VM is emulated and shares its cores with other tests, so
/// it can slow down tenfold in mid-job.
fn time_limit() -> Duration {
    Duration::from_secs(if is_emulated() { 300 } else { 60 })
}

fn spawn(command: &mut Command) -> Result<Child> {
    let append = |name| File::options().append(true).open(name);
    command.stdout(append("out")?).stderr(append("err")?);
    command.spawn().with_context(|| format!("cannot start {command:?}"))
}

fn finish(mpirun: &mut Child) -> Result<ExitStatus> {
    if !wait_until(time_limit(), || !matches!(mpirun.try_wait(), Ok(None))) {
        mpirun.kill()?;
        bail!("the job hangs");
    }
    Ok(mpirun.wait()?)
}

/// One more than the number of the job's last snapshot, or zero.
fn snapshots() -> usize {
    let jobs = fs::read_dir(SNAPSHOTS).into_iter().flatten().flatten();
    let index: String =
        jobs.map(|job| read(job.path().join("global_snapshot_meta.data"))).collect();
    let last = index.lines().rev().find_map(|line| line.strip_prefix("# Finished Seq: "));
    last.and_then(|number| number.parse().ok()).map_or(0, |number: usize| number + 1)
}

/// The steps at which the current job has started, in order.
fn starts() -> Result<Vec<u64>> {
    values(START).iter().map(|step| Ok(step.parse()?)).collect()
}

/// What follows `label` in each whole line of the current job's output.
fn values(label: &str) -> Vec<String> {
    let text = read("out");
    let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    lines.filter_map(|line| Some(line.strip_prefix(label)?.to_owned())).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}
