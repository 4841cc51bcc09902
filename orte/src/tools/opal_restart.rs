//! The `opal-restart` program: it starts as one rank of a resumed job, and becomes that rank's
//! saved process, or else its program, with the arguments, environment and directory of the snapshot.

use std::convert::Infallible;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use opal::help::Result;

use super::print_line;
use crate::crs::environment;
use crate::odls::program::{NOT_EXECUTABLE, locate};
use crate::proto::host::{Failure, Program};
use crate::proto::rank;
use crate::proto::snapc::{RANK_PROGRAM, RESTORE_VARIABLE};
use crate::snapc::restart::OWN_REFERENCE;
use crate::sstore::{self, Saved, local_directory, local_reference};
use crate::{client, error};

const HELP: &str = "\
Usage: opal-restart -l LOCATION -m METADATA_FILE -r LOCAL_REF
Becomes one rank of a resumed job. ompi-restart has mpirun start it; run that instead.

  -l, --location DIR     the checkpoint directory
  -m, --metadata FILE    the snapshot's manifest, from there
  -r, --reference NAME   the rank's local snapshot";

/// Runs `opal-restart` with this process's arguments.
///
/// # Safety
/// The process must have no other thread, since a restore replaces all its memory.
pub unsafe fn main() -> ExitCode {
    let words: Vec<_> = env::args_os().skip(1).collect();
    if matches!(&words[..], [word] if word == "-h" || word == "--help") {
        return print_line(HELP);
    }
    let described = find(&words).and_then(|(rank, sequence)| {
        match Saved::open(&local_directory(&sequence, rank)) {
            Ok(saved) if saved.is_whole() => client::resume(&saved).map(|never| match never {}),
            // A snapshot of named state is read by the program, which reports any fault in it.
            _ => describe(rank, sequence),
        }
    });
    let Err(failure) = described.map_err(|error| Failure::new(1, error)).and_then(become_program);
    crate::util::say(RANK_PROGRAM, failure.message);
    ExitCode::from(failure.status)
}

/// The location, the metadata file and the local reference.
fn parse(words: &[OsString]) -> Result<[&OsString; 3]> {
    let usage = || error!("write -l LOCATION -m METADATA_FILE -r LOCAL_REF, or use ompi-restart");
    let mut values = [None; 3];
    for pair in words.chunks(2) {
        let index = match pair[0].to_string_lossy().trim_start_matches('-') {
            "l" | "location" => 0,
            "m" | "metadata" => 1,
            "r" | "reference" => 2,
            _ => return Err(usage().at(format_args!("there is no flag {}", pair[0].display()))),
        };
        values[index] = pair.get(1);
    }
    let [Some(location), Some(metadata), Some(reference)] = values else { return Err(usage()) };
    Ok([location, metadata, reference])
}

/// This process's rank, and the sequence directory that it restarts from.
fn find(words: &[OsString]) -> Result<(u32, PathBuf)> {
    let [location, metadata, reference] = parse(words)?;
    let rank = env::var(rank::RANK_VARIABLE).ok().and_then(|rank| rank.parse().ok());
    let rank: u32 = rank.ok_or_else(|| error!("mpirun starts this program; run ompi-restart"))?;
    if *reference != *OWN_REFERENCE && *reference != *local_reference(rank) {
        return Err(error!(
            "{} is not the snapshot of rank {rank}; keep the appfile's entries in order",
            reference.display()
        ));
    }
    let named = std::path::absolute(Path::new(location).join(metadata));
    let named = named.map_err(|error| error!("-l: {error}"))?;
    let named = named.parent().unwrap_or(&named);
    // After a fault, `mpirun` names a later snapshot, since the one in our arguments may be pruned.
    let later = env::var_os(RESTORE_VARIABLE).map(PathBuf::from);
    Ok((rank, later.filter(|later| later.parent() == named.parent()).unwrap_or(named.into())))
}

/// A rank's program, ready to run.
fn describe(rank: u32, sequence: PathBuf) -> Result<Program> {
    let job = sstore::description(&sequence)
        .map_err(|error| error!("{error}; all hosts must share the checkpoint directory"))?;
    let saved = job.program_of(rank).ok_or_else(|| {
        error!("the snapshot has {} ranks, and this is rank {rank}; start no more", job.size())
    })?;
    let mut environment = environment::restore(&saved.environment, &env::vars_os().collect());
    environment.insert(RESTORE_VARIABLE.into(), sequence.into());
    environment.insert("PWD".into(), saved.directory.clone().into());
    let directory = Some(saved.directory.clone().into());
    let (argv, path) = (saved.argv.clone(), saved.path.clone());
    Ok(Program { argv, environment, pinned: Vec::new(), directory, path })
}

fn become_program(program: Program) -> Result<Infallible, Failure> {
    let directory = Path::new(program.directory.as_deref().unwrap_or(".".as_ref()));
    let file = locate(&program, Some(directory));
    env::set_current_dir(directory).map_err(|error| {
        let directory = directory.display();
        Failure::new(
            1,
            error!("cannot enter {directory}, where the rank ran: {error}; make it again"),
        )
    })?;
    let file = file?;
    let mut command = Command::new(&file);
    command.arg0(&program.argv[0]).args(&program.argv[1..]).env_clear().envs(&program.environment);
    let error = command.exec();
    Err(Failure::new(NOT_EXECUTABLE, error!("cannot run {}: {error}", file.display())))
}
