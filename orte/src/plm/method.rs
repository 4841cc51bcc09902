//! The ways to start a process on another host, ssh and `srun`: which one a job takes, and its
//! command line. Starts nothing.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use opal::help::Result;
use opal::mca::Settings;
use serde::{Deserialize, Serialize};

use super::ticket::Ticket;
use crate::error;
use crate::ras::{Node, Scheduler};

/// What would make the daemons' step take only a part of each node, or other nodes.
const STEP_VARIABLES: &[&str] = &[
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_EXACT",
    "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",
];

/// A launcher, with the words that the user gave it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Method {
    /// A remote shell, run once for each host.
    Rsh(Vec<String>),
    /// `srun`, run once for all.
    Slurm(Vec<String>),
}

/// Where a daemon is to run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub daemon: u32,
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
}

/// One run of a launcher.
pub struct Call {
    pub daemons: Vec<u32>,
    pub command: Command,
    pub script: Vec<u8>,
}

impl Login {
    pub fn new(daemon: u32, node: &Node) -> Result<Self> {
        let allowed = |c: char| c.is_alphanumeric() || "._-:%@\\".contains(c);
        for name in [&node.address].into_iter().chain(&node.user) {
            if name.starts_with('-') || !name.chars().all(allowed) {
                return Err(error!("\"{name}\" cannot name a host or a user; check the host list"));
            }
        }
        Ok(Self { daemon, host: node.address.clone(), user: node.user.clone(), port: node.port })
    }
}

impl Method {
    pub fn choose(settings: &Settings, scheduler: Option<Scheduler>) -> Result<Self> {
        if scheduler == Some(Scheduler::Slurm) && settings.plm.allows("slurm") {
            return Ok(Self::Slurm(words("plm_slurm_args", &settings.plm_slurm_args)?));
        }
        // Two names of one component: naming either chooses it, and excluding either rules it out.
        let names = ["rsh", "ssh"];
        if !names.iter().any(|name| settings.plm.demands(name))
            && !names.iter().all(|name| settings.plm.allows(name))
        {
            return Err(error!(
                "plm allows no way to reach other hosts; use ssh, or slurm inside an allocation"
            ));
        }
        let choices = words("plm_rsh_agent", &settings.plm_rsh_agent)?;
        let choices = choices.split(|word| word == ":");
        let Some(agent) = choices.into_iter().find(|c| c.first().is_some_and(|name| exists(name)))
        else {
            let given = settings.plm_rsh_agent.as_deref().unwrap_or_default();
            return Err(error!(
                "other hosts are reached with \"{given}\", which is not found; install it, or set \
                 plm_rsh_agent"
            ));
        };
        Ok(Self::Rsh([agent, &words("plm_rsh_args", &settings.plm_rsh_args)?].concat()))
    }

    pub fn calls(&self, ticket: &Ticket, logins: &[Login]) -> Vec<Call> {
        match self {
            Self::Rsh(agent) => logins.iter().map(|login| rsh(agent, ticket, login)).collect(),
            Self::Slurm(extra) => vec![srun(extra, ticket, logins)],
        }
    }
}

fn rsh(agent: &[String], ticket: &Ticket, login: &Login) -> Call {
    let mut command = Command::new(&agent[0]);
    command.args(&agent[1..]);
    if Path::new(&agent[0]).ends_with("ssh") {
        // A terminal would echo the script. Of two values for an option, ssh takes the user's.
        command.args(["-x", "-T", "-o", "ConnectTimeout=10"]);
    }
    if let Some(user) = &login.user {
        command.args(["-l", user]);
    }
    if let Some(port) = login.port {
        command.args(["-p", &port.to_string()]);
    }
    command.args([&login.host, "/bin/sh"]);
    Call { daemons: vec![login.daemon], command, script: ticket.script_for(login.daemon) }
}

fn srun(extra: &[String], ticket: &Ticket, logins: &[Login]) -> Call {
    let hosts: Vec<_> = logins.iter().map(|login| login.host.as_str()).collect();
    let mut command = Command::new("srun");
    command.args(["--nodes", "--ntasks"].map(|flag| format!("{flag}={}", hosts.len())));
    command.arg(format!("--nodelist={}", hosts.join(",")));
    command.args(["--ntasks-per-node=1", "--kill-on-bad-exit=1", "--mpi=none", "--cpu-bind=none"]);
    command.args(["--job-name=orted", "--input=all", "--export=ALL", "--chdir=/"]);
    command.args(extra).arg("/bin/sh");
    // As variables, because older releases lack these flags.
    command.envs([("SLURM_OVERLAP", "1"), ("SLURM_WHOLE", "1")]);
    for name in STEP_VARIABLES {
        command.env_remove(name);
    }
    // Ctrl-C is for the ranks, and srun would act on it.
    command.process_group(0);
    let daemons: Vec<_> = logins.iter().map(|login| login.daemon).collect();
    let script = ticket.script_by_name("SLURMD_NODENAME", daemons.iter().copied().zip(hosts));
    Call { daemons, command, script }
}

/// The daemon's command on other hosts. A bare `orted` is ours, in `prefix` or else beside us.
pub fn orted(settings: &Settings, prefix: Option<&Path>) -> Result<Vec<OsString>> {
    let ours = match prefix {
        Some(prefix) if prefix.as_os_str().is_empty() => PathBuf::from("orted"),
        Some(prefix) => prefix.join("bin/orted"),
        None => std::env::current_exe()
            .map_err(|error| error!("cannot find the installation: {error}; give --prefix"))?
            .with_file_name("orted"),
    };
    let given = words("orte_launch_agent", &settings.orte_launch_agent)?;
    let place = |word: String| if word == "orted" { ours.clone().into() } else { word.into() };
    Ok(given.into_iter().map(place).collect())
}

/// A parameter's words, quoted as in a shell. The path of a file is one word as it stands.
fn words(name: &str, text: &Option<String>) -> Result<Vec<String>> {
    let text = text.as_deref().unwrap_or_default();
    if Path::new(text).is_file() {
        return Ok(vec![text.into()]);
    }
    shlex::split(text).ok_or_else(|| error!("{name}: a quote in {text} is not closed; close it"))
}

fn exists(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    match program.contains('/') {
        true => Path::new(program).is_file(),
        false => std::env::split_paths(&path).any(|place| place.join(program).is_file()),
    }
}
