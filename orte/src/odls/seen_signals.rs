//! Finds out which signals a host's ranks have got from somebody else, so that none is delivered
//! twice. Some schedulers signal only the daemon, and others every process of the job. In the
//! second case the keeper gets the signal too, and reports it through a pipe.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::time::{ClockId, clock_gettime};

/// For how many seconds a signal that the ranks have got makes the head's copy of it redundant.
const VALID: i64 = 3;

/// The end in the launcher, which collects the keeper's reports.
pub struct SeenSignals {
    pipe: PipeReader,
    /// Each signal's number, and the second in which it came.
    seen: Vec<[i64; 2]>,
}

/// The end in the keeper.
pub struct SignalReporter {
    pipe: PipeWriter,
    host: u32,
}

pub fn pair() -> io::Result<(SeenSignals, SignalReporter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((
        SeenSignals { pipe: reader, seen: Vec::new() },
        SignalReporter { pipe: writer, host: std::process::id() },
    ))
}

impl SeenSignals {
    /// Whether the ranks have just got this signal. Each delivery makes this true once.
    pub fn has_seen(&mut self, signal: Signal) -> bool {
        let mut record = [[0; 8]; 2];
        while self.pipe.read_exact(record.as_flattened_mut()).is_ok() {
            self.seen.push(record.map(i64::from_ne_bytes));
        }
        let oldest = second() - VALID;
        self.seen.retain(|&[_, at]| at >= oldest);
        let found = self.seen.iter().position(|&[number, _]| number == signal as i64);
        found.map(|at| self.seen.remove(at)).is_some()
    }
}

impl SignalReporter {
    /// Reads `lifeline` to its end, and reports signals meanwhile. All signals must be blocked.
    pub fn read_to_end(mut self, mut lifeline: PipeReader) -> Vec<u8> {
        let (mut received, mut chunk) = (Vec::new(), [0; 4096]);
        if let Ok(signals) = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK) {
            loop {
                let sources = [lifeline.as_fd(), signals.as_fd()];
                let mut ready = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                let _ = poll(&mut ready, PollTimeout::NONE);
                if ready[0].any() == Some(true) {
                    let Ok(count @ 1..) = lifeline.read(&mut chunk) else { break };
                    received.extend(&chunk[..count]);
                }
                while let Ok(Some(signal)) = signals.read_signal() {
                    if signal.ssi_pid != self.host {
                        let record = [signal.ssi_signo.into(), second()].map(i64::to_ne_bytes);
                        let _ = self.pipe.write(record.as_flattened());
                    }
                }
            }
        }
        let _ = lifeline.read_to_end(&mut received);
        received
    }
}

fn second() -> i64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| time.tv_sec())
}
