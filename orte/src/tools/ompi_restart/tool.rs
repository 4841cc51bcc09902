//! The `ompi-restart` program: the steps from a directory to a running `mpirun`, which it becomes.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use opal::help::Result;
use opal::mca::Settings;

use super::request::{self, Action, PAGE, Request};
use super::{command, entries, handover, line, readiness};
use crate::cli::appfile::quote;
use crate::error;
use crate::proto::snapc::RESTORE_VARIABLE;
use crate::snapc::config;
use crate::sstore::{self, Global, Snapshot, finished};
use crate::tools::{exit_status, print_line};
use crate::util::{counted, say};

const NAME: &str = PAGE.name;
/// The status for a job that has finished: `EX_UNAVAILABLE`. It is neither success nor a fault.
const FINISHED: u8 = 69;

/// Runs `ompi-restart` with this process's arguments.
pub fn main() -> ExitCode {
    exit_status(PAGE.name, run())
}

fn run() -> Result<ExitCode> {
    let request = request::parse(std::env::args_os().skip(1))?;
    match request.action {
        Action::Help => Ok(PAGE.answer("--help")),
        Action::Version => Ok(PAGE.answer("--version")),
        Action::Info => info(&find(&request)?, &request),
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
    // The lock refuses a job that still runs. We hold it until `mpirun` takes it in turn.
    let _lock = Global::resume(global)?;
    if finished::is_marked(global) && !request.rerun {
        let (time, global) = (finishing_time(global), global.display());
        say(
            NAME,
            format_args!(
                "the job in {global} finished {time}, so nothing was started; start a new job \
                 with mpirun, or add --rerun to run this one again from its snapshot"
            ),
        );
        return Ok(ExitCode::from(FINISHED));
    }
    let mpirun = mpirun()?;
    // The build that takes over verifies the snapshots, so we need not.
    let first = sstore::peek_first(global, request.seq);
    first.iter().try_for_each(|first| handover::if_needed(first, request, &mpirun))?;
    let (snapshot, damaged) = sstore::choose(global, request.seq)?;
    damaged.iter().for_each(|note| say(NAME, note));
    if first.is_none_or(|first| first.seq != snapshot.seq) {
        let request = Request { seq: Some(snapshot.seq), ..request.clone() };
        handover::if_needed(&snapshot, &request, &mpirun)?;
    }
    let (appfile, notice) = entries::write_appfile(&snapshot)?;
    notice.iter().for_each(|notice| say(NAME, notice));
    if request.action == Action::AppOnly {
        return Ok(print_line(appfile.display()));
    }

    let job = &snapshot.description;
    let directory = job.directory.as_ref().unwrap_or(&job.programs[0].directory);
    std::env::set_current_dir(directory).map_err(|error| {
        error!("cannot enter {}, where the job ran: {error}; make it again", directory.display())
    })?;
    let mut flags = request.flags.clone();
    flags.extend(request.seq.is_none().then(|| "--sstore-fall-back".into()));
    let arguments = command::arguments(&snapshot, &appfile, &flags)?;
    let shown = format!(
        "cd {} && {} {}",
        quote(directory.as_ref()),
        quote(mpirun.as_ref()),
        line(&arguments)
    );
    if request.action == Action::Show {
        return Ok(print_line(shown));
    }
    let (seq, taken, global) = (snapshot.seq, &snapshot.timestamp, global.display());
    say(NAME, format_args!("resuming {global} from snapshot {seq}, taken {taken} UTC"));
    if request.verbose {
        say(NAME, shown);
    }
    let mut command = Command::new(&mpirun);
    let error = command.args(arguments).env("PWD", directory).env_remove(RESTORE_VARIABLE).exec();
    Err(error!("cannot run {}: {error}; install it beside {NAME}", mpirun.display()))
}

fn mpirun() -> Result<PathBuf> {
    let ours = std::env::current_exe().map_err(|error| error!("cannot find mpirun: {error}"))?;
    Ok(ours.with_file_name("mpirun"))
}

fn finishing_time(global: &Path) -> String {
    finished::time(global).map_or("at an unknown time".into(), |time| format!("on {time} UTC"))
}

/// Describes the job, and succeeds only if the same request would resume it.
fn info(global: &Path, request: &Request) -> Result<ExitCode> {
    let ending = finished::is_marked(global)
        .then(|| format!("Finished:   {}; only --rerun runs it again", finishing_time(global)));
    if let Some(ending) = ending.as_ref().filter(|_| !request.rerun) {
        // What has become of a finished job's snapshots does not change the answer.
        let job = describe(global, request.seq, |_| Ok(Vec::new())).map(|(lines, _)| lines);
        let unusable = |why| format!("Job:        {}\nUnusable:   {why}", global.display());
        print_line(job.unwrap_or_else(unusable));
        print_line(ending);
        return Ok(ExitCode::from(FINISHED));
    }
    // Describing another user's job must not run a program of theirs.
    let is_own = global.metadata().is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw());
    if let Some(first) = sstore::peek_first(global, request.seq).filter(|_| is_own) {
        handover::if_needed(&first, request, &mpirun()?)?;
    }
    // A running job's files keep changing, and a restart of it is refused in any case.
    let is_running = Global::is_in_use(global);
    let added = command::check(&request.flags)?.kept_files;
    let (lines, is_usable) = describe(global, request.seq, |snapshot| match is_running {
        true => Ok(vec!["Running:    its files are checked only once it has ended".into()]),
        false => readiness::from_here(
            snapshot,
            &[command::kept(&snapshot.description), added.clone()].concat(),
        ),
    })?;
    let printed = print_line(Vec::from_iter([lines].into_iter().chain(ending)).join("\n"));
    if is_usable {
        Ok(printed)
    } else {
        Err(error!("a restart of {} would be refused", global.display()))
    }
}

/// The job and its snapshots, and whether one of them passes `check`, which gives lines to add.
/// Fails if none of those asked for is good.
fn describe(
    global: &Path,
    seq: Option<u64>,
    check: impl Fn(&Snapshot) -> Result<Vec<String>>,
) -> Result<(String, bool)> {
    let snapshots = match seq {
        Some(seq) => vec![(seq, Ok(sstore::choose(global, Some(seq))?.0))],
        None => sstore::list(global)?,
    };
    let Some(good) = snapshots.iter().rev().find_map(|(_, snapshot)| snapshot.as_ref().ok()) else {
        // `choose` explains why none is good, unless a running job has taken a snapshot meanwhile.
        return sstore::choose(global, None)
            .and_then(|(new, _)| describe(global, Some(new.seq), check));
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
    let (mut verdicts, mut is_usable) = (Vec::new(), false);
    // A restart takes the newest snapshot that passes `check`, so older ones are only verified.
    for (seq, snapshot) in snapshots.iter().rev() {
        let checked =
            snapshot.as_ref().map(|it| (it, if is_usable { Ok(Vec::new()) } else { check(it) }));
        verdicts.push(match checked {
            Ok((it, Ok(notes))) => {
                is_usable = true;
                let line =
                    format!("Snapshot:   {seq}, taken {} UTC, {} bytes", it.timestamp, it.bytes());
                Vec::from_iter([line].into_iter().chain(notes)).join("\n")
            }
            Ok((_, Err(why))) => format!("Unusable:   snapshot {seq} would be refused: {why}"),
            Err(why) => format!("Unusable:   {why}"),
        });
    }
    lines.extend(verdicts.into_iter().rev());
    Ok((lines.join("\n"), is_usable))
}
