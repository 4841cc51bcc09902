//! The time of a log that was never sealed, which tells a later change of a file from its author's.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::layout::System;
use super::log::Log;

/// While changes are under way, a log's time is kept this fresh: on a local disk, and on a server.
const TOUCHED: [Duration; 2] = [Duration::from_millis(40), Duration::from_secs(1)];
/// How long after that time its host may yet have changed a file, in each of the two cases.
const LAST_CHANGE: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(4)];
/// The same for a host that has gone down. A server may have had its data much later.
const LAST_DATA: Duration = Duration::from_secs(60);

/// Keeps the time of a log fresh.
pub struct Pulse {
    period: Duration,
    next: Instant,
}

impl Pulse {
    pub fn new(log: &Path) -> Self {
        Self { period: TOUCHED[usize::from(!System::is_local(log))], next: Instant::now() }
    }

    /// Touches the log if that is due, and says when it is due again.
    pub fn beat(&mut self, log: &Path) -> Duration {
        if self.next <= Instant::now() {
            let now = &TimeSpec::UTIME_NOW;
            let _ = utimensat(AT_FDCWD, log, now, now, UtimensatFlags::FollowSymlink);
            self.next = Instant::now() + self.period;
        }
        self.period
    }
}

/// The time after which the author of a log has changed no file, by its file system's clock.
pub fn last_change(log: &Log, may_be_short: bool) -> i64 {
    let grace = if may_be_short { LAST_DATA } else { LAST_CHANGE[usize::from(!log.is_local)] };
    log.modified.saturating_add(grace.as_nanos() as i64)
}
