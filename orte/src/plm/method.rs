//! The ways to start a process on another host, remote shells and `srun`: which ones a job tries,
//! and their command lines. Starts nothing.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use opal::help::Result;
use opal::mca::{Settings, Source};

use super::invitation::Invitation;
use super::slurm;
use super::ticket::{Ticket, quoted};
use crate::error;
use crate::proto::host::Exit;
use crate::proto::host::{Login, Method};
use crate::ras::{Node, Scheduler};

/// The remote shells of schedulers. None of them is sure to pass on standard input.
const SCHEDULERS_AGENTS: [(Scheduler, &str); 3] =
    [(Scheduler::Pbs, "pbs_tmrsh"), (Scheduler::Lsf, "blaunch"), (Scheduler::Sge, "qrsh")];

/// One run of a launcher.
pub struct Call {
    pub daemons: Vec<u32>,
    pub command: Command,
    /// The launcher's standard input. Without a script, its output is kept along with its errors.
    pub script: Option<Vec<u8>>,
}

pub fn login(daemon: u32, node: &Node) -> Result<Login> {
    let allowed = |c: char| c.is_alphanumeric() || "._-:%@\\".contains(c);
    for name in [&node.address].into_iter().chain(&node.user) {
        if name.starts_with('-') || !name.chars().all(allowed) {
            return Err(error!("\"{name}\" cannot name a host or a user; check the host list"));
        }
    }
    Ok(Login { daemon, host: node.address.clone(), user: node.user.clone(), port: node.port })
}

/// The methods to try for each host, in order. `orted` is the daemon's command.
pub fn choose(
    settings: &Settings,
    scheduler: Option<Scheduler>,
    orted: &[OsString],
) -> Result<Vec<Method>> {
    if uses_srun(settings, scheduler) {
        let extra = slurm_arguments(settings)?;
        // The first method asks for the GPUs. Slurm refuses that if a node has none, or if the job
        // has only shares of GPUs, so the second method does not ask.
        let with_gpus = slurm::all_gpus().map(|gpus| [gpus, extra.clone()].concat());
        return Ok(with_gpus.into_iter().chain([extra]).map(Method::Slurm).collect());
    }
    // These names mean one component: naming either chooses it, and excluding either rules it out.
    let names = ["rsh", "ssh"];
    let is_demanded = names.iter().any(|name| settings.plm.demands(name));
    // `tm` and `lsf`, Open MPI's components for PBS and LSF, select the scheduler's own agent.
    let wants_native = ["tm", "lsf"].iter().any(|name| settings.plm.demands(name));
    if !is_demanded && !wants_native && !names.iter().all(|name| settings.plm.allows(name)) {
        return Err(error!(
            "plm allows no way to reach other hosts; use ssh, or slurm inside an allocation"
        ));
    }
    let is_free = !is_demanded && matches!(settings.source("plm_rsh_agent"), Source::Default);
    let native = SCHEDULERS_AGENTS
        .iter()
        .filter(|(of, name)| is_free && scheduler == Some(*of) && exists(name));
    let mut agents = Vec::from_iter(native.map(|(_, name)| vec![name.to_string()]));
    let choices = choices(words("plm_rsh_agent", &settings.plm_rsh_agent)?);
    if let Some(agent) = choices.into_iter().find(|choice| exists(&choice[0])) {
        agents.push([agent, words("plm_rsh_args", &settings.plm_rsh_args)?].concat());
    }
    if agents.is_empty() {
        let given = settings.plm_rsh_agent.as_deref().unwrap_or_default();
        return Err(error!(
            "other hosts are reached with \"{given}\", which is not found; install it, or set \
             plm_rsh_agent"
        ));
    }
    let mut methods = Vec::new();
    for agent in agents {
        if !SCHEDULERS_AGENTS.iter().any(|(_, name)| Path::new(&agent[0]).ends_with(name)) {
            methods.push(Method::Rsh(agent.clone()));
        }
        methods.push(Method::Invite { agent: agent.clone(), for_shell: true });
        if !orted.iter().all(is_plain) {
            methods.push(Method::Invite { agent, for_shell: false });
        }
    }
    Ok(methods)
}

/// Whether to try the next method, after this one's launcher has exited with no daemon up.
pub fn allows_fallback(method: &Method, exit: Exit) -> bool {
    match method {
        // A shell that gets no script exits with status 0.
        Method::Rsh(_) => exit == Exit::Status(0),
        Method::Invite { .. } | Method::Slurm(_) => true,
    }
}

pub fn invites(method: &Method) -> bool {
    matches!(method, Method::Invite { .. })
}

/// The launcher commands for these logins. A method that [`invites`] has none without `invitation`.
pub fn calls(
    method: &Method,
    ticket: &Ticket,
    invitation: Option<&Invitation>,
    logins: &[Login],
) -> Vec<Call> {
    match method {
        Method::Rsh(agent) => {
            let call = |login: &Login| {
                let (mut command, script) = (rsh(agent, login), ticket.script_for(login.daemon));
                command.arg("/bin/sh");
                Call { daemons: vec![login.daemon], command, script: Some(script) }
            };
            logins.iter().map(call).collect()
        }
        Method::Invite { agent, for_shell } => {
            let word = |word: &OsString| match *for_shell && !is_plain(word) {
                true => OsString::from_vec(quoted(word)),
                false => word.clone(),
            };
            let call = |login: &Login| {
                let mut command = rsh(agent, login);
                command.args(ticket.orted.iter().map(word));
                command.args(invitation?.arguments(login.daemon));
                Some(Call { daemons: vec![login.daemon], command, script: None })
            };
            logins.iter().filter_map(call).collect()
        }
        Method::Slurm(extra) => {
            let hosts = Vec::from_iter(logins.iter().map(|login| login.host.as_str()));
            let mut command = slurm::srun(&hosts, extra);
            command.arg("/bin/sh");
            let daemons = Vec::from_iter(logins.iter().map(|login| login.daemon));
            let members = daemons.iter().copied().zip(hosts);
            let script = Some(ticket.script_by_name("SLURMD_NODENAME", members));
            vec![Call { daemons, command, script }]
        }
    }
}

pub fn uses_srun(settings: &Settings, scheduler: Option<Scheduler>) -> bool {
    scheduler == Some(Scheduler::Slurm) && settings.plm.allows("slurm")
}

pub fn slurm_arguments(settings: &Settings) -> Result<Vec<String>> {
    words("plm_slurm_args", &settings.plm_slurm_args)
}

/// A remote shell's command line, up to the command that it is to run.
fn rsh(agent: &[String], login: &Login) -> Command {
    let is = |name| Path::new(&agent[0]).ends_with(name);
    let mut command = Command::new(&agent[0]);
    command.args(&agent[1..]);
    if is("ssh") {
        // A terminal would echo the script. Of two values for an option, ssh takes the user's.
        command.args(["-x", "-T", "-o", "ConnectTimeout=10"]);
    }
    if is("qrsh") {
        // Without `-inherit`, `qrsh` would submit a new job.
        let flags = ["-inherit", "-nostdin"].into_iter();
        command.args(flags.filter(|flag| !agent.iter().any(|word| word == flag)));
    }
    if let Some(user) = &login.user {
        command.args(["-l", user]);
    }
    if let Some(port) = login.port {
        command.args(["-p", &port.to_string()]);
    }
    command.arg(&login.host).args((is("kubectl") || is("oc")).then_some("--"));
    command
}

/// Whether a shell leaves this word as it is.
fn is_plain(word: &OsString) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+=:,@".contains(byte);
    !word.is_empty() && word.as_bytes().iter().all(is_plain)
}

/// Splits a list of agents at its colons, but not at one inside an argument, as in `-J gate:22`.
fn choices(words: Vec<String>) -> Vec<Vec<String>> {
    let mut choices = vec![Vec::new()];
    for word in words {
        let begins_choice = choices.last().is_some_and(Vec::is_empty);
        let is_list = match word.rsplit_once(':') {
            Some(_) if begins_choice => !exists(&word),
            Some((_, last)) => word.starts_with(':') || matches!(last, "" | "ssh" | "rsh"),
            None => false,
        };
        let pieces = if is_list { Vec::from_iter(word.split(':')) } else { vec![&*word] };
        for (index, piece) in pieces.into_iter().enumerate() {
            choices.extend((index > 0).then(Vec::new));
            if let Some(choice) = choices.last_mut().filter(|_| !(is_list && piece.is_empty())) {
                choice.push(piece.to_owned());
            }
        }
    }
    choices.retain(|choice| !choice.is_empty());
    choices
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_are_split_at_colons_and_their_arguments_are_not() {
        let split = |text| {
            let choices = choices(shlex::split(text).unwrap());
            Vec::from_iter(choices.iter().map(|choice| choice.join(" "))).join("|")
        };
        for text in ["ssh:rsh", "ssh : rsh", "ssh: rsh", "ssh :rsh", ":ssh::rsh:"] {
            assert_eq!(split(text), "ssh|rsh", "{text}");
        }
        assert_eq!(split("ssh -x:rsh -n"), "ssh -x|rsh -n");
        assert_eq!(split("ssh -J gate:22 : /no/a:b"), "ssh -J gate:22|/no/a|b");
    }
}
