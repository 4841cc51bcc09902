//! The heartbeat of a log: its modification time, kept fresh while changes are under way. If the log
//! is never sealed, that time separates the job's changes to files from later changes by others.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::layout::FileSystem;
use super::log::Log;

/// How often the log is touched, on a local disk and on a network file system.
const TOUCHED: [Duration; 2] = [Duration::from_millis(40), Duration::from_secs(1)];
/// How long after the last touch the author may still have changed a file, on a local disk and on a
/// network file system.
const LAST_CHANGE: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(4)];
/// How long after the last touch a file server may still have got data from a host that has
/// crashed.
const LAST_DATA: Duration = Duration::from_secs(60);

pub struct Heartbeat {
    period: Duration,
    next: Instant,
}

impl Heartbeat {
    pub fn new(log: &Path) -> Self {
        Self { period: TOUCHED[usize::from(!FileSystem::is_local(log))], next: Instant::now() }
    }

    /// Touches the log if that is due, and returns the period of the heartbeat.
    pub fn beat(&mut self, log: &Path) -> Duration {
        if self.next <= Instant::now() {
            let now = &TimeSpec::UTIME_NOW;
            let _ = utimensat(AT_FDCWD, log, now, now, UtimensatFlags::FollowSymlink);
            self.next = Instant::now() + self.period;
        }
        self.period
    }
}

/// The time, by the file system's clock, after which the host that wrote `log` has changed no file.
pub fn last_change(log: &Log, may_be_short: bool) -> i64 {
    let grace = if may_be_short { LAST_DATA } else { LAST_CHANGE[usize::from(!log.is_local)] };
    log.modified.saturating_add(grace.as_nanos() as i64)
}
