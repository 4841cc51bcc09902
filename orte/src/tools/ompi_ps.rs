//! The `ompi-ps` program: it asks the user's `mpirun`s on this host what their ranks are doing.

use std::io::ErrorKind;
use std::process::ExitCode;

use miniserde::{Serialize, json};
use opal::help::Result;

use super::{exit_status, print};
use crate::cli::page::{Entry, Page};
use crate::diagnosis::status::{JobStatus, Process, State, named};
use crate::diagnosis::{requests, text};
use crate::error;
use crate::proto::note::Activity;
use crate::util::{counted, say};

pub const PAGE: Page = Page {
    name: "ompi-ps",
    summary: "list running jobs, and what each rank is doing",
    usage: "[FLAGS] [PID]...",
    about: "Lists your jobs whose mpirun is on this host, or those whose mpirun has these process ids.",
    flags: &[
        Entry::new("--ranks -r", "", "give each rank a line, with its host and process id"),
        Entry::new("--json", "", "print everything as JSON"),
        Entry::VERSION,
        Entry::HELP,
    ],
};

/// Runs `ompi-ps` with this process's arguments.
pub fn main() -> ExitCode {
    exit_status(PAGE.name, run())
}

fn run() -> Result<ExitCode> {
    let (mut pids, mut each_rank, mut as_json) = (Vec::new(), false, false);
    for word in super::words() {
        match PAGE.flag(&word)? {
            None => pids.push(word.parse().map_err(|_| {
                error!("\"{word}\" is not a process id; give that of an mpirun, or none")
            })?),
            Some("--ranks") => each_rank = true,
            Some("--json") => as_json = true,
            Some(query) => return Ok(PAGE.answer(query)),
        }
    }
    let is_listing = pids.is_empty();
    if is_listing {
        pids = requests::all().map_err(|error| error!("cannot read /proc/net/unix: {error}"))?;
    }
    // All are asked before any answer is read, so that they survey their ranks at the same time.
    let asked = Vec::from_iter(pids.into_iter().map(|pid| (pid, requests::ask(pid))));
    let (mut jobs, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for (pid, stream) in asked {
        let why = match stream.and_then(|stream| requests::answer(&stream)) {
            Ok(job_status) => {
                jobs.push((pid, job_status));
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                "it does not answer, and may be suspended".into()
            }
            // The job is another user's, or has just ended.
            Err(error) if is_listing && error.kind() != ErrorKind::Unsupported => continue,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                "there is no such mpirun on this host; ompi-ps alone lists them".into()
            }
            Err(error) => error.to_string(),
        };
        say(PAGE.name, format_args!("process {pid}: {why}"));
        status = if is_listing { status } else { ExitCode::FAILURE };
    }
    let output = match as_json {
        true => {
            json::to_string(&Listing { version: 1, jobs: jobs.iter().map(job_value).collect() })
                + "\n"
        }
        false if jobs.is_empty() && is_listing => {
            "You have no job whose mpirun is on this host.\n".into()
        }
        false => {
            jobs.iter().map(|(pid, job_status)| job_text(*pid, job_status, each_rank)).collect()
        }
    };
    print(output);
    Ok(status)
}

fn job_text(pid: u32, job_status: &JobStatus, each_rank: bool) -> String {
    let row = |it: &Process| {
        let pid = it.pid.map_or("-".into(), |pid| pid.to_string());
        vec![named(it.world, &[it.rank]), it.host.clone(), pid, it.doing()]
    };
    let states = match each_rank {
        true => text::table(&Vec::from_iter(job_status.processes.iter().map(row))),
        false => job_status.states(),
    };
    let (size, command) =
        (counted(job_status.processes.len() as u32, "rank"), text::plain(&job_status.command));
    format!(
        "mpirun {pid}: {command}, {size}, for {} s{states}{}\n",
        job_status.elapsed.as_secs(),
        job_status.hints()
    )
}

#[derive(Serialize)]
struct Listing {
    version: u32,
    jobs: Vec<Job>,
}

#[derive(Serialize)]
struct Job {
    pid: u32,
    command: String,
    seconds: f64,
    ranks: Vec<Rank>,
}

#[derive(Serialize)]
struct Rank {
    rank: u32,
    spawn: u32,
    host: String,
    pid: Option<u32>,
    state: &'static str,
    calls: Vec<String>,
    blocked_seconds: Option<f64>,
    doing: String,
}

fn job_value((pid, job_status): &(u32, JobStatus)) -> Job {
    let rank = |it: &Process| {
        let (state, blocked_seconds) = match &it.state {
            State::Unjoined => ("unjoined", None),
            State::Silent => ("silent", None),
            State::Joined(Activity::Computing) => ("computing", None),
            State::Joined(Activity::Communicating) => ("communicating", None),
            State::Joined(Activity::Polling(_)) => ("polling", None),
            State::Joined(Activity::Blocked(it)) => ("blocked", Some(it.lasted.as_secs_f64())),
            State::Finalized => ("finalized", None),
            State::OtherLibrary => ("other-library", None),
            State::Exited => ("exited", None),
        };
        let calls = it.waits().iter().map(|wait| wait.call.clone()).collect();
        let (rank, spawn, host, pid) = (it.rank, it.world, it.host.clone(), it.pid);
        Rank { rank, spawn, host, pid, state, calls, blocked_seconds, doing: it.doing() }
    };
    let (command, seconds) = (job_status.command.clone(), job_status.elapsed.as_secs_f64());
    Job { pid: *pid, command, seconds, ranks: job_status.processes.iter().map(rank).collect() }
}
