//! Finds the processes of the job that runs in our working directory.

use std::path::Path;
use std::{env, fs};

use nix::unistd::Pid;
use skein_tests::processes::working_in;

/// The ranks and all that descends from them.
pub fn of_the_job() -> Vec<Pid> {
    let is_ours = |pid: &Pid| {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        variables.split(|&byte| byte == 0).any(|it| it.starts_with(b"SKEIN_RANK="))
    };
    let mut processes = env::current_dir().map(|dir| working_in(&dir)).unwrap_or_default();
    processes.retain(is_ours);
    processes
}

pub fn ranks() -> Vec<Pid> {
    let is_launcher = |exe: &Path| exe.ends_with("mpirun") || exe.ends_with("orted");
    let launcher = |pid| fs::read_link(format!("/proc/{}/exe", parent(pid)?)).ok();
    let mut processes = of_the_job();
    processes.retain(|&pid| launcher(pid).is_some_and(|it| is_launcher(&it)) && !is_copy(pid));
    processes
}

/// The daemons that run ranks on other hosts than that of `mpirun`.
pub fn daemons(mpirun: Pid) -> Vec<Pid> {
    let is_daemon = |&pid: &Pid| pid != mpirun && !is_head(pid);
    ranks().into_iter().filter_map(parent).filter(is_daemon).collect()
}

/// The process that runs a job of several hosts for `mpirun`, and ends it once that is killed.
pub fn head(mpirun: Pid) -> Option<Pid> {
    children_of(mpirun).into_iter().find(|&pid| is_head(pid))
}

/// The live children that the programs of these ranks have started.
pub fn children(ranks: &[Pid]) -> Vec<Pid> {
    let all = ranks.iter().copied().flat_map(children_of);
    all.filter(|&pid| is_alive(pid) && !is_copy(pid)).collect()
}

/// Whether a process is alive. A zombie has no working directory, so it counts as dead.
pub fn is_alive(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
}

/// Whether a process is the copy from which a rank's image is written.
fn is_copy(pid: Pid) -> bool {
    read(pid, "comm").starts_with("skein-")
}

fn is_head(pid: Pid) -> bool {
    read(pid, "comm") == "skein-head\n"
}

fn children_of(pid: Pid) -> Vec<Pid> {
    let list = read(pid, &format!("task/{pid}/children"));
    list.split(' ').filter_map(|child| child.parse().ok()).map(Pid::from_raw).collect()
}

fn parent(pid: Pid) -> Option<Pid> {
    let status = read(pid, "status");
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent.trim().parse().ok().map(Pid::from_raw)
}

fn read(pid: Pid, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}
