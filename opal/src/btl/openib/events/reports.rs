//! Lines for the user, and the rule that keeps a fault that repeats from flooding the terminal.

use std::fmt::Arguments;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::class::FastMap;

/// Takes each report: one line, without its end. It must not block.
pub type Sink = Box<dyn Fn(&str) + Send + Sync>;

/// The sink of a real job.
pub fn standard_error() -> Sink {
    // One write, so that the lines of several ranks do not mix.
    Box::new(|line| _ = std::io::stderr().write_all(format!("{line}\n").as_bytes()))
}

/// Writes reports, each of which names the host, the process and the device.
pub(super) struct Reporter {
    pub host: String,
    pub sink: Sink,
}

impl Reporter {
    pub(super) fn say(&self, device: &str, text: Arguments) {
        let (host, process) = (&self.host, std::process::id());
        (self.sink)(&format!("skein: host {host}, process {process}, device {device}: {text}"));
    }
}

/// How often one fault is reported, and how long it must stay away to count as new.
const REPEATS: u32 = 3;
const QUIET: Duration = Duration::from_secs(600);

/// How often each fault of a device has come, by event number and port, and when it last did.
#[derive(Default)]
pub(super) struct Repeats(FastMap<(u32, u8), (u32, Instant)>);

impl Repeats {
    /// Counts a fault. Returns what to add to its report, or `None` if there is to be none.
    pub(super) fn count(&mut self, event: u32, port: u8, now: Instant) -> Option<&'static str> {
        let (count, last) = self.0.entry((event, port)).or_insert((0, now));
        *count = if now - *last < QUIET { count.saturating_add(1) } else { 1 };
        *last = now;
        match *count {
            ..REPEATS => Some(""),
            REPEATS => Some(" (repeats are not reported)"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_news_again_only_after_a_quiet_time() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        let mut reported = |at| repeats.count(10, 1, start + QUIET / 2 * at).is_some();
        assert_eq!((0..100).filter(|&at| reported(at)).count(), 3);
        assert!(reported(101));
    }
}
