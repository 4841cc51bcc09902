//! The `ompi-restart` program: the steps from a directory to a running `mpirun`, which it becomes.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use opal::help::Result;
use opal::mca::Settings;

use super::request::{self, Action, PAGE, Request};
use super::{command, entries, print};
use crate::appfile::quote;
use crate::snapc::config;
use crate::snapc::message::RESTORE_VARIABLE;
use crate::sstore::{self, Global};
use crate::{counted, error};

const NAME: &str = "ompi-restart";

/// Runs `ompi-restart` with this process's arguments.
pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        super::say(NAME, error);
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let request = request::parse(std::env::args_os().skip(1))?;
    match request.action {
        Action::Help => Ok(PAGE.answer("--help")),
        Action::Version => Ok(PAGE.answer("--version")),
        Action::Info => info(&find(&request)?, request.seq),
        Action::Launch | Action::AppOnly | Action::Show => resume(&find(&request)?, &request),
    }
}

/// The job's directory. A bare name that is not here may be in the default checkpoint directory.
fn find(Request { directory, flags, .. }: &Request) -> Result<PathBuf> {
    let options = command::check(flags)?;
    if !directory.exists() && directory.components().count() == 1 {
        let base = config::base(&Settings::load_with(&options.parameters)?);
        if let Some(usual) = base.ok().map(|base| base.join(directory)).filter(|it| it.exists()) {
            return sstore::find(&usual);
        }
    }
    sstore::find(directory)
}

fn resume(global: &Path, request: &Request) -> Result<ExitCode> {
    // It refuses a job that still runs, and is ours until `mpirun` takes it in turn.
    let _lock = Global::resume(global)?;
    let (snapshot, damaged) = sstore::choose(global, request.seq)?;
    damaged.iter().for_each(|note| super::say(NAME, note));
    let (appfile, notice) = entries::write_appfile(&snapshot)?;
    notice.iter().for_each(|notice| super::say(NAME, notice));
    if request.action == Action::AppOnly {
        return Ok(print(appfile.display()));
    }

    let job = &snapshot.description;
    let directory = job.directory.as_ref().unwrap_or(&job.programs[0].directory);
    let ours = std::env::current_exe().map_err(|error| error!("cannot find mpirun: {error}"))?;
    let mpirun = ours.with_file_name("mpirun");
    std::env::set_current_dir(directory).map_err(|error| {
        error!("cannot enter {}, where the job ran: {error}; make it again", directory.display())
    })?;
    let arguments = command::arguments(&snapshot, &appfile, &request.flags)?;
    let shown = format!(
        "cd {} && {} {}",
        quote(directory.as_ref()),
        quote(mpirun.as_ref()),
        line(&arguments)
    );
    if request.action == Action::Show {
        return Ok(print(shown));
    }
    let (seq, taken, global) = (snapshot.seq, &snapshot.timestamp, global.display());
    super::say(NAME, format_args!("resuming {global} from snapshot {seq}, taken {taken} UTC"));
    if request.verbose {
        super::say(NAME, shown);
    }
    let mut command = Command::new(&mpirun);
    let error = command.args(arguments).env("PWD", directory).env_remove(RESTORE_VARIABLE).exec();
    Err(error!("cannot run {}: {error}; install it beside {NAME}", mpirun.display()))
}

/// Prints the job and its snapshots. Fails if none of those asked for is good.
fn info(global: &Path, seq: Option<u64>) -> Result<ExitCode> {
    let snapshots = match seq {
        Some(seq) => vec![(seq, Ok(sstore::choose(global, Some(seq))?.0))],
        None => sstore::list(global)?,
    };
    let Some(good) = snapshots.iter().rev().find_map(|(_, snapshot)| snapshot.as_ref().ok()) else {
        // This explains why, unless a running job has taken one meanwhile.
        return sstore::choose(global, None).and_then(|(new, _)| info(global, Some(new.seq)));
    };
    let job = &good.description;
    let mut lines = vec![format!("Job:        {}", global.display())];
    for program in &job.programs {
        let ranks = counted(program.count, "rank");
        lines.push(format!("Program:    {} ({ranks})", line(&program.argv)));
        lines.push(format!("Directory:  {}", program.directory.display()));
        lines.extend(program.hosts.iter().map(|host| format!("Host:       {host}")));
    }
    lines.push(format!("Flags:      {}", line(&job.flags)));
    lines
        .extend(job.parameters.iter().map(|(name, value)| format!("Parameter:  {name} = {value}")));
    lines.extend(snapshots.iter().map(|(seq, snapshot)| match snapshot {
        Ok(it) => format!("Snapshot:   {seq}, taken {} UTC, {} bytes", it.timestamp, it.bytes()),
        Err(why) => format!("Unusable:   {why}"),
    }));
    Ok(print(lines.join("\n")))
}

/// Words as a shell would need them.
fn line(words: &[OsString]) -> String {
    Vec::from_iter(words.iter().map(|word| quote(word))).join(" ")
}
