//! The `ompi-checkpoint` program: it asks a running `mpirun` for a snapshot, and waits for it.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use opal::help::Result;
use opal::mca::Settings;

use super::{exit_status, print_line};
use crate::cli::page::{Entry, Page};
use crate::error;
use crate::proto::checkpoint::{Answer, Question, Stage};
use crate::proto::{frame, rank};
use crate::snapc::{config, requests};
use crate::sstore::{self, reference};

pub const PAGE: Page = Page {
    name: "ompi-checkpoint",
    summary: "take a snapshot of a running job",
    usage: "[FLAGS] PID",
    about: "Takes a snapshot of the job that the mpirun with this process id runs on this host.",
    flags: &[
        Entry::new("--term", "", "end the job after the snapshot; mpirun exits with status 75"),
        Entry::new("--status -s --verbose -v", "", "report each stage"),
        Entry::new("--nowait -w", "", "return once mpirun has the request"),
        Entry::new(
            "--list -l",
            "",
            "list the job's snapshots; with no PID, the default directory's",
        ),
        Entry::new("--hnp-pid", "PID", "another way to give the process id"),
        Entry::new("--mca --gmca", "NAME VALUE", "set a parameter"),
        Entry::new("-V", "N", "as --status, unless N is 0"),
        Entry::VERSION,
        Entry::HELP,
    ],
};

/// How long an `mpirun` that has only just been started gets to open its socket.
const STARTUP: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Options {
    pid: Option<u32>,
    term: bool,
    status: bool,
    nowait: bool,
    list: bool,
    parameters: Vec<(String, String)>,
}

/// Runs `ompi-checkpoint` with this process's arguments.
pub fn main() -> ExitCode {
    exit_status(PAGE.name, run())
}

fn run() -> Result<ExitCode> {
    let (mut options, mut words) = (Options::default(), super::words());
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or_else(|| error!("{word} lacks a value; see --help"));
        match word.strip_prefix('-').map(|name| name.trim_start_matches('-')) {
            Some("stop") => {
                return Err(error!("--stop is not supported; send mpirun SIGTSTP afterwards"));
            }
            Some("hnp-jobid" | "crdebug" | "attach" | "detach") => {
                return Err(error!("{word} is not supported; leave it out"));
            }
            _ => {}
        }
        match PAGE.flag(&word)? {
            None => options.name_job(&word)?,
            Some("--hnp-pid") => options.name_job(&value()?)?,
            Some("--term") => options.term = true,
            Some("--status") => options.status = true,
            Some("-V") => options.status |= value()? != "0",
            Some("--nowait") => options.nowait = true,
            Some("--list") => options.list = true,
            Some("--mca") => options.parameters.push((value()?, value()?)),
            Some(query) => return Ok(PAGE.answer(query)),
        }
    }
    if options.list && options.term {
        return Err(error!("--list takes no snapshot, so --term has no effect; give one of them"));
    }
    match options.pid {
        Some(pid) => ask(pid, &options),
        None if options.list => {
            list_all(&config::base(&Settings::load_with(&options.parameters)?)?)
        }
        None => Err(error!("no job is named; give the process id of its mpirun")),
    }
    .map(|()| ExitCode::SUCCESS)
}

impl Options {
    fn name_job(&mut self, word: &str) -> Result<()> {
        let pid = word.trim().parse();
        let pid =
            pid.map_err(|_| error!("\"{word:.40}\" is no process id; give that of mpirun"))?;
        match self.pid.replace(pid) {
            Some(other) if other != pid => {
                Err(error!("both {other} and {pid} are given; give one"))
            }
            _ => Ok(()),
        }
    }
}

fn ask(pid: u32, options: &Options) -> Result<()> {
    let started = Instant::now();
    let question =
        if options.list { Question::Locate } else { Question::Take { term: options.term } };
    let stream = loop {
        match requests::ask(pid, question) {
            Ok(stream) => break stream,
            Err(error) if error.kind() != ErrorKind::ConnectionRefused => {
                return Err(error!("cannot reach mpirun {pid}: {error}"));
            }
            Err(_) => {}
        }
        let Ok(name) = std::fs::read_to_string(format!("/proc/{pid}/comm")) else {
            return Err(error!(
                "there is no process {pid}; run this on the host of the job's mpirun"
            ));
        };
        if started.elapsed() > STARTUP {
            let name = name.trim_end();
            return Err(error!(
                "process {pid} ({name}) runs no job; give the process id of mpirun"
            ));
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    let unanswered = |error: io::Error| match error.kind() {
        ErrorKind::InvalidData => error!("mpirun's answer is damaged: {error}"),
        _ => error!("the job ended before it answered"),
    };
    loop {
        match frame::receive_exactly(&stream, rank::REQUEST_LIMIT).map_err(unanswered)? {
            Answer::Failed(why) => return Err(error!("{why}")),
            Answer::Reached(stage) => {
                if options.status {
                    let stage = match stage {
                        Stage::Requested => "Requested: waiting for the program to poll",
                        Stage::Writing => "Running: the ranks write their state",
                        Stage::Committing => "Written: committing the snapshot",
                    };
                    print_line(format!("[{:7.2} s] {stage}", started.elapsed().as_secs_f64()));
                }
                if options.nowait {
                    return Ok(());
                }
            }
            Answer::Stable { global, seq } => {
                if options.status {
                    let (seconds, path) = (started.elapsed().as_secs_f64(), global.display());
                    print_line(format!("[{seconds:7.2} s] Finished: {path}"));
                }
                print_line(format!("Snapshot Ref.: {seq:3} {}", reference(global.as_ref())));
                return Ok(());
            }
            Answer::Located(Some(global)) => return list(global.as_ref()),
            Answer::Located(None) => {
                print_line("The job has no snapshots yet.");
                return Ok(());
            }
        }
    }
}

fn list_all(base: &Path) -> Result<()> {
    let jobs = sstore::jobs(base);
    if jobs.is_empty() {
        print_line(format!("{} holds no snapshots.", base.display()));
    }
    jobs.iter().rev().try_for_each(|global| list(global))
}

fn list(global: &Path) -> Result<()> {
    // Bad snapshots are not listed, since one may just be in the middle of being written or pruned.
    let good = sstore::list(global)?.into_iter().filter(|(_, snapshot)| snapshot.is_ok());
    let numbers: Vec<_> = good.map(|(seq, _)| seq.to_string()).collect();
    print_line(format!("Snapshot Ref.: {}\t[{}]", reference(global), numbers.join(",")));
    Ok(())
}
