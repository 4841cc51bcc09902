//! The stacks of this host's ranks, as a debugger prints them.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::signal::SigSet;
use nix::unistd::{Pid, alarm};

use crate::proto::host::TRACE_TIMEOUT;

/// The debuggers' commands, to which the process's id is added. The first that is installed is
/// used.
const DEBUGGERS: [&[&str]; 2] =
    [&["eu-stack", "-p"], &["gdb", "-batch", "-nx", "-ex", "thread apply all backtrace", "-p"]];

/// Returns each rank's stack as text, within [`TRACE_TIMEOUT`]. No child may be reaped meanwhile.
pub fn trace(ranks: &[(u32, Pid)]) -> Vec<(u32, String)> {
    let end = Instant::now() + TRACE_TIMEOUT;
    let share = ranks.len().div_ceil(opal::cpus::usable()).max(1);
    std::thread::scope(|scope| {
        let work = |ranks: &[(u32, Pid)]| {
            Vec::from_iter(ranks.iter().map(|&(rank, pid)| (rank, stack(pid, end))))
        };
        let workers = ranks.chunks(share).map(|ranks| scope.spawn(move || work(ranks)));
        let workers = Vec::from_iter(workers);
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    })
}

fn stack(pid: Pid, end: Instant) -> String {
    let seconds = end.saturating_duration_since(Instant::now()).as_secs() as u32;
    if seconds == 0 {
        return "there was no time left to look".into();
    }
    for words in DEBUGGERS {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).arg(pid.to_string()).stdin(Stdio::null());
        // With this variable, the debugger would fetch symbols over the network.
        command.env_remove("DEBUGINFOD_URLS");
        let limit = move || {
            alarm::set(seconds);
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: the child makes two system calls, and neither allocates nor locks.
        let output = match unsafe { command.pre_exec(limit) }.output() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => return format!("cannot run {}: {error}", words[0]),
            Ok(output) => output,
        };
        let text = String::from_utf8_lossy(&output.stdout);
        let is_stack = |line: &&str| ["#", "Thread ", "TID "].iter().any(|it| line.starts_with(it));
        return match Vec::from_iter(text.lines().filter(is_stack)).join("\n") {
            frames if frames.contains('#') => frames,
            _ => format!("{} found none: {}", words[0], String::from_utf8_lossy(&output.stderr)),
        };
    }
    "neither gdb nor eu-stack is installed there".into()
}
