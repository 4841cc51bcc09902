//! Finds the processes of a test job by their working directory, which is the job's alone.
//!
//! This also finds orphans and processes in sessions of their own, which a walk from the parent or
//! a process group would miss.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The live processes that work in `dir`. A zombie has no directory.
pub fn working_in(dir: &Path) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter(|entry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == dir))
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
        .collect()
}

/// Kills the processes that work in `dir`, and any that they start meanwhile.
pub fn kill_all_in(dir: &Path) {
    wait_until(Duration::from_secs(5), || {
        let left = working_in(dir);
        for &pid in &left {
            // The process may have just ended by itself.
            let _ = kill(pid, Signal::SIGKILL);
        }
        left.is_empty()
    });
}

/// Polls, less and less often, and returns whether `done` came true within `limit`.
pub fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > limit {
            return false;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}
