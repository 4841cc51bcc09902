//! `cargo xtask bench`: compares us with other MPI libraries, in interleaved rounds.
//!
//! This file owns the options and the order of the runs. Progress goes to standard error, and
//! the Markdown report to standard output.

mod cases;
mod checkpoint;
mod encrypt;
mod job;
mod library;
mod placement;
mod plot;
mod programs;
mod report;
mod route;
mod scale;
mod sweep;
mod undo;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail, ensure};

use crate::{shell, system};
use cases::Shape;
use job::Runner;
use library::{Kind, Library};
use report::{CostRow, Round};
use route::Route;

const USAGE: &str = "\
Usage: cargo xtask bench [--rounds N] [--cases PATTERN,...] [--peers LIST] [--verbs] [--hosts A,B]
       cargo xtask bench --study NAME [--rounds N] [--cases PATTERN,...] [--peers LIST]

  --rounds N       interleaved rounds (default 5)
  --cases PATTERN  only cases whose name contains a pattern; a final $ ties it to the end.
                   `--cases shmem` is the OpenSHMEM suite, `--cases undo` the cost of undoing
                   changes to files, and `--cases encrypt` that of --encrypt.
  --peers LIST     some of openmpi,mpich,impi, or none (default all)
  --verbs          only the two-rank cases, over InfiniBand or RoCE
  --hosts A,B      only the two-rank cases, with a rank on each host; over TCP without --verbs.
                   Both must see the checkout and the peers at the same paths as this host.
  --study NAME     instead of the cases: `sweep`, every size from 1 B to 64 MiB; `programs`, other
                   people's, from launch to exit; or `scale`, large jobs and loads, with no peer

Peers are installed in the user's cache directory with micromamba and pip, unless SKEIN_PEERS
names a directory that holds openmpi/, mpich/ and impi/.";

#[derive(Clone, Copy, PartialEq)]
enum Study {
    Sweep,
    Programs,
    Scale,
}

struct Options {
    study: Option<Study>,
    rounds: usize,
    patterns: String,
    peers: Vec<Kind>,
    route: Route,
}

impl Options {
    fn parse(arguments: &[&str]) -> Result<Options> {
        let mut options = Options {
            study: None,
            rounds: 5,
            patterns: String::new(),
            peers: Kind::PEERS.into(),
            route: Route::default(),
        };
        let mut words = arguments.iter().flat_map(|word| word.splitn(2, '='));
        while let Some(option) = words.next() {
            let mut value = || words.next().with_context(|| format!("{option} needs a value"));
            match option {
                "--rounds" => {
                    let rounds = value()?.parse().ok().filter(|&rounds| rounds > 0);
                    options.rounds = rounds.context("--rounds needs a positive whole number")?;
                }
                "--cases" => options.patterns = value()?.into(),
                "--peers" => options.peers = parse_peers(value()?)?,
                "--study" => {
                    options.study = Some(match value()? {
                        "sweep" => Study::Sweep,
                        "programs" => Study::Programs,
                        "scale" => Study::Scale,
                        name => {
                            bail!("`{name}` is not a study; choose from sweep, programs, scale")
                        }
                    });
                }
                "--verbs" => options.route.verbs = true,
                "--hosts" => options.route.set_hosts(value()?)?,
                _ => bail!("bench has no option `{option}`\n\n{USAGE}"),
            }
        }
        let mut all =
            [cases::TIMED, cases::CHAPTERS, cases::SHMEM, &[cases::INSTRUCTIONS, cases::MEMORY]]
                .concat();
        all.extend(checkpoint::CASES.map(|(case, _)| case));
        all.extend(undo::CASES.map(|(case, _)| case));
        all.extend(encrypt::CASES);
        all.retain(|case| options.can_run(case));
        if let Some(study) = options.study {
            ensure!(!options.route.uses_network(), "--study takes neither --verbs nor --hosts");
            all = match study {
                Study::Sweep => sweep::KINDS.into(),
                Study::Programs => programs::names(),
                Study::Scale => vec!["scale"],
            };
        }
        for pattern in options.patterns.split(',') {
            let known = all.iter().any(|case| cases::matches(pattern, case));
            ensure!(known, "no case matches `{pattern}`; the cases are {}", all.join(", "));
        }
        Ok(options)
    }

    fn can_run(&self, case: &str) -> bool {
        !self.route.uses_network() || cases::TIMED.contains(&case) && Shape::of(case) == Shape::Pair
    }

    /// Whether any case that is wanted runs on this peer.
    fn compares(&self, peer: Kind) -> bool {
        if let Some(study) = self.study {
            return study != Study::Scale;
        }
        let cases =
            cases::TIMED.iter().chain(cases::CHAPTERS).chain(&[cases::INSTRUCTIONS, cases::MEMORY]);
        cases.chain(cases::SHMEM.iter().filter(|_| peer.has_shmem())).any(|case| self.wants(case))
    }

    fn wants(&self, case: &str) -> bool {
        self.can_run(case) && cases::matches(&self.patterns, case)
    }
}

fn parse_peers(list: &str) -> Result<Vec<Kind>> {
    let peer = |key| {
        let found = Kind::PEERS.into_iter().find(|peer| peer.key() == key);
        found.with_context(|| format!("`{key}` is not a peer; choose from openmpi, mpich, impi"))
    };
    list.split(',').filter(|&key| key != "none").map(peer).collect()
}

/// Runs the command with the options that follow its name.
pub fn run(arguments: &[&str]) -> Result<()> {
    if matches!(arguments, ["--help" | "-h"]) {
        println!("{USAGE}");
        return Ok(());
    }
    let options = Options::parse(arguments)?;
    system::require(&[system::C, system::TASKSET])?;
    let work = shell::target_dir().join("bench");
    fs::create_dir_all(&work)?;
    let runner = Runner::new(&work, options.route.clone())?;

    let mut libraries = vec![Library::prepare(Kind::Skein, &work)?];
    let mut notes = BTreeMap::new();
    for &peer in options.peers.iter().filter(|&&peer| options.compares(peer)) {
        match Library::prepare(peer, &work) {
            Ok(library) => libraries.push(library),
            Err(error) => {
                eprintln!("{} is left out: {error:#}", peer.title());
                notes.insert(peer.title(), format!("left out: {error:#}"));
            }
        }
    }
    if let Some(study) = options.study {
        let (rounds, wants) = (options.rounds, |case: &str| options.wants(case));
        let tables = match study {
            Study::Sweep => sweep::measure(&runner, &libraries, &work, rounds, wants),
            Study::Programs => programs::measure(&runner, &libraries, &work, rounds, wants),
            Study::Scale => scale::measure(&libraries[0], &work, rounds),
        };
        print!("{}", tables?);
        return Ok(());
    }
    let titles: Vec<&str> = libraries.iter().map(|library| library.kind.title()).collect();

    let timed: Vec<&str> = cases::TIMED.iter().copied().filter(|it| options.wants(it)).collect();
    if !timed.is_empty() {
        let rounds = time_rounds(&runner, &libraries[0], &libraries, &timed, &options, &mut notes)?;
        let placements = placement::split(rounds, &timed);
        let (tcp, local): (Vec<_>, Vec<_>) =
            timed.iter().partition(|it| Shape::of(it) == Shape::Tcp);
        for rounds in placements.iter().filter(|_| !local.is_empty()) {
            print!("\n{}", report::times(&titles, &local, rounds));
        }
        if options.route.uses_network() {
            println!("- {}", options.route);
        }
        if !options.route.spans_hosts() {
            println!("- CPUs {} and {} of: {}", runner.cpus[0], runner.cpus[1], processor());
        }
        notes.iter().for_each(|(title, note)| println!("- {title}: {note}"));
        for rounds in placements.iter().filter(|_| !tcp.is_empty()) {
            print!("\n{}", report::tcp(&titles, &tcp, rounds));
        }
    }
    for (program, cases) in [("chapters", cases::CHAPTERS), ("shmem", cases::SHMEM)] {
        let cases: Vec<&str> = cases.iter().copied().filter(|it| options.wants(it)).collect();
        if cases.is_empty() {
            continue;
        }
        let able = libraries.iter().filter(|it| program != "shmem" || it.kind.has_shmem());
        let able = able.map(|it| it.with_program(program, &work)).collect::<Result<Vec<_>>>()?;
        let titles: Vec<&str> = able.iter().map(|library| library.kind.title()).collect();
        let rounds = time_rounds(&runner, &libraries[0], &able, &cases, &options, &mut notes)?;
        for rounds in placement::split(rounds, &cases) {
            print!("\n{}", report::times(&titles, &cases, &rounds));
        }
        println!("- CPUs {} and {} of: {}", runner.cpus[0], runner.cpus[1], processor());
    }
    let costs = measure_costs(&runner, &libraries, &options)?;
    if !costs.is_empty() {
        print!("\n{}", report::costs(&titles, costs));
    }
    let wants = |case: &str| options.wants(case);
    if checkpoint::CASES.iter().any(|(case, _)| wants(case)) {
        print!("\n{}", checkpoint::measure(&runner, &libraries[0], &work, options.rounds, wants)?);
    }
    if encrypt::CASES.iter().any(|case| wants(case)) {
        print!("\n{}", encrypt::measure(&runner, &libraries[0], options.rounds, wants)?);
    }
    if undo::CASES.iter().any(|(case, _)| wants(case)) {
        print!("\n{}", undo::measure(&runner, &libraries[0], &work, options.rounds, wants)?);
    }
    Ok(())
}

/// Times every round. `bare` is the program that times a bare shared flag and a bare socket.
fn time_rounds(
    runner: &Runner,
    bare: &Library,
    libraries: &[Library],
    cases: &[&str],
    options: &Options,
    versions: &mut BTreeMap<&str, String>,
) -> Result<Vec<Round>> {
    let round = |number| {
        eprintln!("Round {} of {}", number + 1, options.rounds);
        time_round(runner, bare, libraries, cases, number, versions)
    };
    (0..options.rounds).map(round).collect()
}

/// Runs each shape of job on every library in turn. Each round starts with a different library.
fn time_round(
    runner: &Runner,
    bare: &Library,
    libraries: &[Library],
    cases: &[&str],
    number: usize,
    versions: &mut BTreeMap<&str, String>,
) -> Result<Round> {
    let mut round = Round::new(runner.flag(bare)?, libraries.len());
    for shape in Shape::ALL {
        let cases: Vec<&str> = cases.iter().copied().filter(|it| Shape::of(it) == shape).collect();
        if cases.is_empty() {
            continue;
        }
        if shape == Shape::Tcp {
            round.socket = runner.socket(bare, &cases)?;
        }
        for turn in 0..libraries.len() {
            let index = (number + turn) % libraries.len();
            let output = runner.time(&libraries[index], shape, &cases)?;
            round.times[index].extend(output.results);
            if !output.version.is_empty() {
                versions.insert(libraries[index].kind.title(), output.version);
            }
        }
    }
    Ok(round)
}

fn measure_costs(
    runner: &Runner,
    libraries: &[Library],
    options: &Options,
) -> Result<Vec<CostRow>> {
    let mut rows = Vec::new();
    if options.wants(cases::INSTRUCTIONS) {
        match system::require(&[system::VALGRIND]) {
            Ok(()) => rows.extend(count_instructions(runner, libraries)?),
            Err(error) => eprintln!("Instructions are not counted: {error:#}"),
        }
    }
    if options.wants(cases::MEMORY) {
        let show = |bytes: f64| format!("{:.1} MiB", bytes / f64::from(1 << 20));
        let sizes = libraries.iter().map(|library| Ok(runner.memory(library)?.map(show)));
        rows.push(("Resident per rank after MPI_Init", sizes.collect::<Result<_>>()?));
    }
    Ok(rows)
}

fn count_instructions(runner: &Runner, libraries: &[Library]) -> Result<[CostRow; 2]> {
    eprintln!("Counting instructions");
    let counts = libraries.iter().map(|library| runner.instructions(library));
    let counts = counts.collect::<Result<Vec<_>>>()?;
    let column = |i: usize| counts.iter().map(|it| it[i].map(|n| format!("{n:.0}"))).collect();
    Ok([
        ("Instructions in an 8-byte MPI_Send", column(0)),
        ("Instructions in its MPI_Recv, message already there", column(1)),
    ])
}

fn processor() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
