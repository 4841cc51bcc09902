//! `kill_file_job KILLS SEED SHUFFLE FILES SNAPSHOTS LAUNCHER...`: runs `programs/undo/shuffle.c` with one
//! seed after another, kills parts of each job at random moments, and fails unless the job leaves the
//! files and the output of an undisturbed one.
//!
//! The jobs work in new directories under FILES. If that is on NFS, `SERVER_VIEW` names the server's
//! own path to it. The working directory must be ours alone, since it tells our jobs' processes from
//! all others.

mod files;
mod run;
mod victims;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use files::Listing;
use run::Run;

const RANKS: usize = 3;
/// After this many kills a job is left to finish, so that a wrong file is near its cause.
const KILLS_IN_A_JOB: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Rank,
    /// A rank, before the job has a snapshot.
    FirstRank,
    Child,
    Daemon,
    Mpirun,
    /// `mpirun` or `ompi-restart`, as soon as it sets data aside.
    Undo,
}

/// The files and the output that a job has left.
struct Results {
    files: Listing,
    /// Each rank's lines in their order, one rank after another.
    lines: Vec<String>,
}

struct Tester {
    program: PathBuf,
    files: PathBuf,
    server_view: Option<PathBuf>,
    snapshots: PathBuf,
    launcher: Vec<String>,
    rng: Rng,
    runs: u32,
    kills: BTreeMap<Victim, u32>,
    resumptions: usize,
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("kill_file_job: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [kills, seed, program, files, snapshots, _, ..] = &arguments[..] else {
        bail!("usage: kill_file_job KILLS SEED SHUFFLE FILES SNAPSHOTS LAUNCHER...");
    };
    let mut tester = Tester {
        program: program.into(),
        files: files.into(),
        server_view: env::var_os("SERVER_VIEW").map(PathBuf::from),
        snapshots: snapshots.into(),
        launcher: arguments[5..].to_vec(),
        rng: Rng::with_seed(seed.parse()?),
        runs: 0,
        kills: BTreeMap::new(),
        resumptions: 0,
    };
    let (kills, first_seed, mut jobs) = (kills.parse()?, tester.rng.u32(..), 0);
    while jobs == 0 || kills > 0 && !tester.has_done(kills) {
        ensure!(jobs < 20 + kills, "the kills miss, or no job resumes: {:?}", tester.kills);
        let seed = u64::from(first_seed) + u64::from(jobs);
        let share = if kills == 0 { 0 } else { KILLS_IN_A_JOB };
        tester.compare(seed, share).with_context(|| format!("job {jobs}, `shuffle {seed}`"))?;
        jobs += 1;
    }
    println!(
        "Kills: {:?}; {} starts from a snapshot; {jobs} of {jobs} jobs gave the right files and output",
        tester.kills, tester.resumptions
    );
    Ok(())
}

impl Tester {
    fn has_done(&self, kills: u32) -> bool {
        let mut wanted = vec![Victim::FirstRank, Victim::Mpirun];
        // An emulated job is too slow to be run until the rarer kills have hit.
        if !is_emulated() {
            wanted.extend([Victim::Child, Victim::Undo]);
            wanted.extend(self.launcher.iter().any(|it| it == "--host").then_some(Victim::Daemon));
        }
        self.kills.values().sum::<u32>() >= kills
            && self.resumptions > 0
            && wanted.iter().all(|victim| self.kills.contains_key(victim))
    }

    /// Runs a seed twice: without snapshots, and then with them and at most `kills` kills.
    fn compare(&mut self, seed: u64, kills: u32) -> Result<()> {
        let steps = if is_emulated() { 60 } else { 150 };
        let input = (0..steps).map(|_| format!("{:100}\n", self.rng.u32(..)));
        fs::write(run::INPUT, String::from_iter(input))?;

        let mut undisturbed = self.start(seed, &[], false)?;
        undisturbed.await_progress()?;
        let started = Instant::now();
        undisturbed.finish().with_context(|| format!("undisturbed\n{}", undisturbed.log()))?;
        let pace = started.elapsed() / (2 * KILLS_IN_A_JOB);
        let expected = self.results()?;
        ensure!(expected.lines.len() == RANKS * (steps + 1), "an undisturbed job lost lines");

        let snapshots = self.snapshots.display().to_string();
        let mut flags = vec!["--checkpoint-dir", &snapshots, "--max-restarts", "1000000"];
        // In every other job snapshots also come by themselves, so that kills meet them.
        let period = pace.as_secs_f64().to_string();
        if self.runs % 4 == 3 {
            flags.extend(["--checkpoint-every", &period]);
        }
        let is_piped = self.runs % 6 == 5;
        let mut job = self.start(seed, &flags, is_piped)?;
        let verdict = self.disturb(&mut job, kills, pace, is_piped).and_then(|()| job.finish());
        let verdict = verdict.and_then(|()| self.results()?.check(&expected));
        let log = job.log();
        // An older snapshot would hide a refusal that has no cause.
        let verdict = verdict.and_then(|()| {
            ensure!(!log.contains("is passed over"), "a snapshot was refused");
            Ok(())
        });
        if verdict.is_err() {
            eprint!("{log}");
        }
        verdict?;
        self.resumptions += log.matches(" from snapshot ").count();
        if self.snapshots.exists() {
            fs::remove_dir_all(&self.snapshots)?;
        }
        Ok(())
    }

    fn start(&mut self, seed: u64, flags: &[&str], is_piped: bool) -> Result<Run> {
        self.runs += 1;
        let dir = self.files.join(self.runs.to_string());
        files::prepare(&dir, RANKS, seed)?;
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]).args(["-n", &RANKS.to_string()]).args(flags);
        command.arg(&self.program).arg(seed.to_string()).arg(dir);
        command.args(self.server_view.as_ref().map(|_| "nfs"));
        Run::start(&mut command, &self.snapshots, is_piped)
    }

    /// Reads what the last run has left, and removes its files.
    fn results(&self) -> Result<Results> {
        let dir = self.server_view.as_ref().unwrap_or(&self.files).join(self.runs.to_string());
        let files = Listing::of(&dir)?;
        fs::remove_dir_all(&dir)?;
        let output = fs::read(run::OUTPUT)?;
        let mut lines = Vec::from_iter(String::from_utf8_lossy(&output).lines().map(str::to_owned));
        // The first digit of a line is its rank, and the sort is stable.
        lines.sort_by_key(|line| line.matches(char::is_numeric).next().map(str::to_owned));
        Ok(Results { files, lines })
    }

    /// Snapshots and kills come up to `pace` apart. Input in a pipe would be lost with `mpirun`.
    fn disturb(&mut self, job: &mut Run, kills: u32, pace: Duration, is_piped: bool) -> Result<()> {
        for turn in 0..kills {
            // One kill in four aims at the recovery from the previous kill. The others first let
            // the job resume.
            let is_early = turn > 0 && self.rng.u8(..4) == 0;
            if !is_early {
                job.await_progress()?;
                if turn > 0 && self.rng.u8(..4) > 0 {
                    thread::sleep(pace.mul_f64(self.rng.f64()));
                    job.ask_for_snapshot()?;
                }
            }
            thread::sleep(pace.mul_f64(self.rng.f64()));
            if job.has_ended() {
                break;
            }
            let can_restart = job.has_snapshot() && !is_piped;
            let victim = match self.rng.u8(..10) {
                _ if can_restart && !self.kills.contains_key(&Victim::Mpirun) => Victim::Mpirun,
                0 | 1 if can_restart => Victim::Mpirun,
                2 | 3 if can_restart => Victim::Undo,
                4 | 5 if !is_early => Victim::Child,
                // An NFS client's caches make it matter where a rank runs.
                6 | 7 if !is_early && self.server_view.is_none() => Victim::Daemon,
                _ => Victim::Rank,
            };
            if !self.kill_victim(job, victim, pace)? && victim != Victim::Rank {
                self.kill_victim(job, Victim::Rank, pace)?;
            }
        }
        Ok(())
    }

    /// Returns whether there was such a process to kill.
    fn kill_victim(&mut self, job: &mut Run, mut victim: Victim, pace: Duration) -> Result<bool> {
        let is_hit = match victim {
            Victim::Rank | Victim::FirstRank => {
                victim = if job.has_snapshot() { Victim::Rank } else { Victim::FirstRank };
                self.kill_one(&victims::ranks())
            }
            Victim::Daemon => self.kill_one(&victims::daemons(job.pid())),
            Victim::Child => {
                let ranks = victims::ranks();
                watch(2 * pace, || self.kill_one(&victims::children(&ranks)))
            }
            Victim::Mpirun => {
                job.note("killing Mpirun");
                job.kill_and_restart()?;
                true
            }
            Victim::Undo => {
                let before = job.undoings();
                let first = if self.rng.bool() { Victim::Mpirun } else { Victim::Rank };
                let is_killed = self.kill_victim(job, first, pace)?;
                let has_begun = || job.undoings().iter().any(|dir| !before.contains(dir));
                if !is_killed || !watch(10 * pace, has_begun) {
                    return Ok(is_killed);
                }
                thread::sleep(pace.mul_f64(self.rng.f64() / 20.0));
                job.note("killing Undo");
                job.kill_and_restart()?;
                true
            }
        };
        if is_hit {
            if !matches!(victim, Victim::Mpirun | Victim::Undo) {
                job.note(&format!("killed {victim:?}"));
            }
            *self.kills.entry(victim).or_default() += 1;
        }
        Ok(is_hit)
    }

    fn kill_one(&mut self, processes: &[Pid]) -> bool {
        self.rng.choice(processes).is_some_and(|&pid| kill(pid, Signal::SIGKILL).is_ok())
    }
}

impl Results {
    fn check(&self, expected: &Results) -> Result<()> {
        const SHOWN: usize = 12;
        let mut faults = self.files.differences(&expected.files);
        faults.truncate(SHOWN);
        let count = self.lines.len().max(expected.lines.len());
        let differs = |at: usize| self.lines.get(at) != expected.lines.get(at);
        // Each rank's first wrong line, since the earliest of them shows the cause.
        for at in (0..count).filter(|&at| differs(at) && (at == 0 || !differs(at - 1))).take(RANKS)
        {
            let [found, wanted] =
                [self, expected].map(|it| it.lines.get(at).map_or("its end", String::as_str));
            faults.push(format!("the output has `{found}` in place of `{wanted}`"));
        }
        ensure!(faults.is_empty(), "it differs from an undisturbed one:\n{}", faults.join("\n"));
        Ok(())
    }
}

/// Polls often enough to see something brief, and returns whether it came within `limit`.
fn watch(limit: Duration, mut is_seen: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while started.elapsed() < limit {
        if is_seen() {
            return true;
        }
        thread::sleep(Duration::from_micros(200));
    }
    false
}

fn is_emulated() -> bool {
    env::var_os("SKEIN_TEST_VERBS_VM").is_some()
}

/// The longest wait for a job.
fn time_limit() -> Duration {
    Duration::from_secs(if is_emulated() { 300 } else { 60 })
}
