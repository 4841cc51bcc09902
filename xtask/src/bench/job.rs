//! Runs the benchmark program on two CPUs, with a time limit, and reads what it prints.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::cases::Shape;
use super::library::{Kind, Library};
use super::route::Route;
use crate::shell;

const TIME_LIMIT: &str = "30";
/// The time limit for jobs that wait for a network or a disk.
const LONG_TIME_LIMIT: &str = "300";

/// What a job printed. A peer that failed may have given only some of its results.
#[derive(Default)]
pub struct Output {
    pub version: String,
    pub results: BTreeMap<String, f64>,
}

/// A command that has ended.
pub struct Finished {
    pub status: ExitStatus,
    pub seconds: f64,
    pub stdout: String,
    pub stderr: String,
}

pub struct Runner {
    work: PathBuf,
    route: Route,
    pub cpus: [u32; 2],
}

impl Runner {
    pub fn new(work: &Path, route: Route) -> Result<Runner> {
        Ok(Runner { work: work.to_owned(), route, cpus: two_cpus()? })
    }

    /// The one-way time of a bare shared flag between the two CPUs.
    pub fn flag(&self, library: &Library) -> Result<f64> {
        let mut command = self.command(Shape::Pair);
        let run = self.finish(command.arg(&library.program).arg("flag"))?;
        let flag = parse(&run.stdout).results.get("bare:flag").copied();
        // Across hosts the flag's time means nothing, so it is not measured.
        let flag = flag.or(self.route.spans_hosts().then_some(f64::NAN));
        flag.with_context(|| format!("`{}` gave no result", shell::show(&command)))
    }

    /// Seconds in those of `cases` that a bare socket can run.
    pub fn socket(&self, library: &Library, cases: &[&str]) -> Result<BTreeMap<String, f64>> {
        let mut command = self.command(Shape::Tcp);
        let run = self.finish(command.arg(&library.program).arg("socket").args(cases))?;
        ensure!(run.status.success(), "`{}` failed", shell::show(&command));
        Ok(parse(&run.stdout).results)
    }

    /// Seconds per operation in each of `cases`, which all have this shape.
    pub fn time(&self, library: &Library, shape: Shape, cases: &[&str]) -> Result<Output> {
        let mode = if shape == Shape::Launch { "launch" } else { "time" };
        self.run(library, shape, &[], &[&[mode], cases].concat())
    }

    /// The greater of two ranks' resident bytes after `MPI_Init`.
    pub fn memory(&self, library: &Library) -> Result<Option<f64>> {
        Ok(self.run(library, Shape::Pair, &[], &["memory"])?.results.get("memory").copied())
    }

    /// The instructions in an 8-byte send, and in its receive.
    pub fn instructions(&self, library: &Library) -> Result<[Option<f64>; 2]> {
        // The profiles stay, for `callgrind_annotate`.
        let profiles = self.work.join(format!("callgrind-{}", library.kind.key()));
        if profiles.exists() {
            fs::remove_dir_all(&profiles)?;
        }
        fs::create_dir(&profiles)?;
        let out_file = format!("--callgrind-out-file={}/%p", profiles.display());
        let valgrind = ["valgrind", "--tool=callgrind", "--toggle-collect=counted_*", &out_file];
        let output = self.run(library, Shape::Pair, &valgrind.map(OsString::from), &["count"])?;

        let files = fs::read_dir(&profiles)?.map(|entry| fs::read_to_string(entry?.path()));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        Ok(["counted_send", "counted_recv"].map(|function| {
            let profile = files.iter().find(|text| text.contains(function))?;
            let total = profile.lines().find_map(|line| line.strip_prefix("totals:"))?;
            Some(total.trim().parse::<f64>().ok()? / output.results.get("calls")?)
        }))
    }

    /// Every result of a two-rank job with these words after the launcher's own, and its messages.
    pub fn with_snapshots(
        &self,
        skein: &Library,
        words: &[&OsStr],
    ) -> Result<(Vec<(String, f64)>, String)> {
        let mut command = self.command_within(LONG_TIME_LIMIT, Shape::Pair);
        skein.add_launcher(&mut command, Shape::Pair, &self.route);
        command.env_remove("BENCH_FLAG");
        let run = self.finish(command.args(words))?;
        ensure!(run.status.success(), "`{}` failed\n{}", shell::show(&command), run.stderr);
        Ok((run.stdout.lines().flat_map(|line| parse(line).results).collect(), run.stderr))
    }

    fn command(&self, shape: Shape) -> Command {
        let limit = if self.route.uses_network() { LONG_TIME_LIMIT } else { TIME_LIMIT };
        self.command_within(limit, shape)
    }

    fn command_within(&self, limit: &str, shape: Shape) -> Command {
        let [first, second] = self.cpus;
        let mut command = Command::new("timeout");
        // In the foreground, Ctrl-C reaches the launcher, which ends its own ranks.
        command.args(["--foreground", "--kill-after=5", limit]);
        command.stdin(Stdio::null()).env_remove("LD_LIBRARY_PATH");
        command.env_remove("BENCH_CPUS").env_remove("BENCH_FLAG");
        if self.route.spans_hosts() {
            // Our CPUs' numbers mean nothing on other hosts, so each launcher binds its own ranks.
            return command;
        }
        command.env("BENCH_DIR", &self.work);
        command.args(["taskset", "--cpu-list", &format!("{first},{second}")]);
        if shape.ranks() == 2 {
            command.env("BENCH_CPUS", format!("{first} {second}"));
            command.env("BENCH_FLAG", self.work.join("flag"));
        }
        command
    }

    /// The launcher of a job of this shape, to which a program is still to be added.
    pub fn launcher(&self, library: &Library, shape: Shape) -> Command {
        let mut command = self.command(shape);
        library.add_launcher(&mut command, shape, &self.route);
        command
    }

    pub fn finish(&self, command: &mut Command) -> Result<Finished> {
        fs::write(self.work.join("flag"), [0; 4096])?;
        // Files rather than pipes, which a launcher's stray child could hold open for ever.
        let (stdout, stderr) = (self.work.join("stdout"), self.work.join("stderr"));
        command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        let started = Instant::now();
        let status = command.status().context("cannot start `timeout`; install coreutils")?;
        let seconds = started.elapsed().as_secs_f64();
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Finished { status, seconds, stdout: read(&stdout)?, stderr: read(&stderr)? })
    }

    /// A peer that fails is reported and loses its remaining results. Our own failure, wrong
    /// data, or a job that is not what was asked for ends the whole run.
    fn run(
        &self,
        library: &Library,
        shape: Shape,
        under: &[OsString],
        arguments: &[&str],
    ) -> Result<Output> {
        let mut command = self.launcher(library, shape);
        command.args(under).arg(&library.program).args(arguments);
        let Finished { status, seconds, stdout, stderr: errors } = self.finish(&mut command)?;
        let mut output = parse(&stdout);
        let (title, shown) = (library.kind.title(), shell::show(&command));
        if !status.success() {
            let report = format!("{title} failed ({status}) in `{shown}`\n{errors}");
            if library.kind == Kind::Skein || errors.contains("WRONG DATA") {
                bail!(report);
            }
            eprintln!("{report}");
            if output.results.is_empty() {
                return Ok(output);
            }
        } else if shape == Shape::Launch {
            output.results.insert("launch".into(), seconds);
        }
        let Output { version, results } = &output;
        ensure!(version.starts_with(library.banner()), "`{shown}` loaded {version:?}");
        let whole = results.get("ranks") == Some(&f64::from(shape.ranks()));
        ensure!(whole, "`{shown}` did not start one job of {} ranks", shape.ranks());
        Ok(output)
    }
}

pub fn parse(text: &str) -> Output {
    let mut output = Output::default();
    for line in text.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["library", ref words @ ..] => output.version = words.join(" "),
            ["result", name, value] => {
                output.results.extend(value.parse().ok().map(|value| (name.into(), value)));
            }
            _ => {}
        }
    }
    output
}

/// Two CPUs that we may use, on different cores if there are any.
fn two_cpus() -> Result<[u32; 2]> {
    let status = fs::read_to_string("/proc/self/status")?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let [first, ref others @ ..] = cpu_list(allowed.unwrap_or_default())[..] else {
        bail!("/proc/self/status lists no usable CPU");
    };
    let siblings = format!("/sys/devices/system/cpu/cpu{first}/topology/thread_siblings_list");
    let siblings = cpu_list(&fs::read_to_string(siblings).unwrap_or_default());
    let second = others.iter().find(|cpu| !siblings.contains(cpu)).or(others.first());
    Ok([first, *second.context("the benchmark needs two CPUs, and only one is usable")?])
}

/// Reads the kernel's notation, as in `0-3,8`.
fn cpu_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (low, high) = part.split_once('-').unwrap_or((part, part));
        Some(low.parse::<u32>().ok()?..=high.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}
