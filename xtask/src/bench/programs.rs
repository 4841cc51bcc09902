//! The study `programs`: other people's prebuilt programs, timed from launch to exit.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::cases::Shape;
use super::job::Runner;
use super::library::{self, Kind, Library};
use super::placement;
use super::report::{self, Round};
use crate::shell;

#[derive(Clone, Copy, PartialEq)]
enum Program {
    Xdlu,
    Petsc,
    Imb,
    /// This program and the next are not timed from outside, but themselves report the latencies of
    /// [`SIZES`].
    PingPong,
    Netpipe,
}

const CASES: [(&str, Program, Shape); 8] = [
    ("xdlu-2", Program::Xdlu, Shape::Pair),
    ("xdlu-8", Program::Xdlu, Shape::Oversubscribed),
    ("petsc-2", Program::Petsc, Shape::Pair),
    ("petsc-8", Program::Petsc, Shape::Oversubscribed),
    ("imb-2", Program::Imb, Shape::Pair),
    ("imb-8", Program::Imb, Shape::Oversubscribed),
    ("imb-pingpong", Program::PingPong, Shape::Pair),
    ("netpipe", Program::Netpipe, Shape::Pair),
];

const SIZES: [u32; 4] = [8, 4 << 10, 64 << 10, 1 << 20];

pub fn names() -> Vec<&'static str> {
    CASES.iter().map(|case| case.0).collect()
}

/// Runs the rounds, and returns the table.
pub fn measure(
    runner: &Runner,
    libraries: &[Library],
    work: &Path,
    rounds: usize,
    wants: impl Fn(&str) -> bool,
) -> Result<String> {
    let mut fetch = Command::new(shell::root().join("tests/fetch-outside.sh"));
    fetch.args(["scalapack", "h5py-petsc", "imb", "netpipe"]).stdout(std::io::stderr());
    let has_open_mpi = libraries.iter().any(|library| library.kind == Kind::OpenMpi);
    shell::run(fetch.args(has_open_mpi.then_some("for-openmpi")))?;
    let outside = env::var_os("SKEIN_TEST_CACHE").map(PathBuf::from);
    let outside = outside.map_or_else(|| library::cache().map(|it| it.join("tests")), Ok)?;
    let directories = Directories { outside, work: work.to_owned() };

    let (mut results, mut names, mut hopeless) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..rounds {
        eprintln!("Programs, round {} of {rounds}", number + 1);
        let mut round = Round::new(runner.flag(&libraries[0])?, libraries.len());
        for (case, program, shape) in CASES.into_iter().filter(|case| wants(case.0)) {
            for index in (0..libraries.len()).map(|turn| (number + turn) % libraries.len()) {
                if hopeless.contains(&(case, index)) {
                    continue;
                }
                let before = runner.flag(&libraries[0])?;
                let times = directories.time(runner, &libraries[index], case, program, shape)?;
                if matches!(program, Program::PingPong | Program::Netpipe) {
                    let flags = [before, runner.flag(&libraries[0])?];
                    times
                        .iter()
                        .for_each(|it| placement::note(&mut round.times[index], &it.0, flags));
                }
                hopeless.extend(times.is_empty().then_some((case, index)));
                names.extend(times.iter().map(|it| it.0.clone()).filter(|_| number + index == 0));
                round.times[index].extend(times);
            }
        }
        results.push(round);
    }
    let titles: Vec<&str> = libraries.iter().map(|library| library.kind.title()).collect();
    let (latencies, runs): (Vec<&str>, _) =
        names.iter().map(String::as_str).partition(|it| it.contains(','));
    let mut tables =
        Vec::from_iter((!runs.is_empty()).then(|| report::times(&titles, &runs, &results)));
    let placements =
        placement::split(results, &latencies).into_iter().filter(|_| !latencies.is_empty());
    tables.extend(placements.map(|rounds| report::times(&titles, &latencies, &rounds)));
    Ok(tables.join("\n"))
}

/// Where the programs are, and where they may write.
struct Directories {
    outside: PathBuf,
    work: PathBuf,
}

impl Directories {
    /// Seconds by the name of a row. None if there is no build for this peer, or it fails.
    fn time(
        &self,
        runner: &Runner,
        library: &Library,
        case: &str,
        program: Program,
        shape: Shape,
    ) -> Result<Vec<(String, f64)>> {
        let mut command = runner.launcher(library, shape);
        command.current_dir(&self.work).env("OPENBLAS_NUM_THREADS", "1");
        command.env("LD_LIBRARY_PATH", self.search_path(library)?);
        let Some(right) = self.add_program(&mut command, library, program, shape.ranks())? else {
            return Ok(Vec::new());
        };
        let run = runner.finish(&mut command)?;
        if !run.status.success() || !(run.stdout.contains(&right) || run.stderr.contains(&right)) {
            let (title, shown) = (library.kind.title(), shell::show(&command));
            let report = format!("{title} did not print {right:?} ({}) in `{shown}`", run.status);
            ensure!(library.kind != Kind::Skein, "{report}\n{}", run.stderr);
            eprintln!("{report}");
            return Ok(Vec::new());
        }
        let latencies = match program {
            Program::PingPong => rows(&run.stdout, |row| Some(row.get(2)? * 1e-6)),
            // NetPIPE prints its times with too few digits, so they are computed from its mebibits
            // a second.
            Program::Netpipe => rows(&fs::read_to_string(self.work.join("np.out"))?, |row| {
                Some(row[0] * 8.0 / (row.get(1)? * f64::from(1 << 20)))
            }),
            _ => return Ok(vec![(case.into(), run.seconds)]),
        };
        let row = |size: &u32| {
            Some((format!("{case}, {}", report::bytes((*size).into())), *latencies.get(size)?))
        };
        Ok(SIZES.iter().filter_map(row).collect())
    }

    fn debian(&self, package: &str) -> PathBuf {
        self.outside.join(package).join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH))
    }

    /// The library search path for a peer. Debian's programs have no run path, so they load the
    /// library that this path leads to.
    fn search_path(&self, library: &Library) -> Result<OsString> {
        let (names, lib) = (self.work.join("debian-names"), library.prefix.join("lib"));
        let _ = fs::remove_dir_all(&names);
        fs::create_dir(&names)?;
        symlink(lib.join("libmpi.so.12"), names.join("libmpich.so.12"))?;
        symlink(lib.join("libmpifort.so.12"), names.join("libmpichfort.so.12"))?;
        let scalapack = ["", "blas", "lapack"].map(|dir| self.debian("scalapack").join(dir));
        let dirs = [lib, names, self.debian("for-openmpi")].into_iter().chain(scalapack);
        Ok(env::join_paths(dirs)?)
    }

    /// Appends a program to a launcher, and gives what a right run prints.
    fn add_program(
        &self,
        command: &mut Command,
        library: &Library,
        program: Program,
        ranks: u32,
    ) -> Result<Option<String>> {
        let is_open_mpi = library.kind == Kind::OpenMpi;
        let either = |mpich, open_mpi| if is_open_mpi { open_mpi } else { mpich };
        let right = match program {
            Program::Xdlu => {
                fs::write(self.work.join("LU.dat"), lu_input(ranks))?;
                let tests = self.debian("scalapack").join("scalapack");
                command.arg(tests.join(either("mpich-tests/xdlu", "openmpi-tests/xdlu")));
                " 48 tests completed and passed".into()
            }
            Program::Petsc => {
                let python = either("h5py-petsc/bin/python", "for-openmpi/petsc/bin/python");
                // The environment's own MPICH is found first, unless another is loaded before it.
                if library.kind == Kind::Intel {
                    let (lib, shim) = (library.prefix.join("lib"), self.work.join("no_streams.so"));
                    let source = shell::root().join("tests/bench/no_streams.c");
                    shell::run(
                        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&shim, &source]),
                    )?;
                    let first = env::join_paths([
                        lib.join("libmpi.so.12"),
                        lib.join("libmpifort.so.12"),
                        shim,
                    ])?;
                    command.arg("env").arg(format!("LD_PRELOAD={}", first.display()));
                }
                command.arg(self.outside.join(python));
                command.arg(shell::root().join("tests/bench/laplacian.py"));
                format!("{ranks} ranks on {}", library.banner())
            }
            Program::Imb | Program::PingPong if is_open_mpi => return Ok(None),
            Program::Imb | Program::PingPong => {
                command
                    .arg(self.outside.join("imb/bin/IMB-MPI1"))
                    .arg("-npmin")
                    .arg(ranks.to_string());
                match program {
                    Program::Imb => command.args(["-msglog", "3:18", "-iter", "200"]),
                    _ => command.args(["-msglog", "3:20", "-iter", "5000,1000", "PingPong"]),
                };
                "All processes entering MPI_Finalize".into()
            }
            Program::Netpipe => {
                let netpipe = either("netpipe/usr/bin/NPmpich2", "for-openmpi/usr/bin/NPopenmpi");
                command.arg(self.outside.join(netpipe));
                command.args(["-p", "0", "-n", "1000", "-u", "1048576", "-o", "np.out"]);
                "1048576 bytes".into()
            }
        };
        Ok(Some(right))
    }
}

/// Lines of numbers that start with a size, each as `seconds` reads it.
fn rows(text: &str, seconds: impl Fn(&[f64]) -> Option<f64>) -> BTreeMap<u32, f64> {
    let row = |line: &str| {
        let numbers = line.split_whitespace().map(|word| word.parse().ok());
        let numbers: Vec<f64> = numbers.collect::<Option<_>>()?;
        Some((*numbers.first()? as u32, seconds(&numbers)?))
    };
    text.lines().filter_map(row).collect()
}

/// Six matrices, in four block sizes, on two grids of all the ranks.
fn lu_input(ranks: u32) -> String {
    let (half, sizes) = (ranks / 2, "50 100 200 300 350 400");
    format!(
        "'LU'\n'benchmark'\n'LU.out'\n6\n6\n{sizes}\n{sizes}\n4\n4 8 16 32\n1\n3\n1\n3\n\
         2\n1 2\n{ranks} {half}\n1.0\nT\n"
    )
}
