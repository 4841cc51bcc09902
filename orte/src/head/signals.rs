//! What the head does with a signal, whether `mpirun` has got it or one of the job's steps.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::Head;
use super::signal_filter::Receiver;
use crate::plm::local_step::News;
use crate::plm::signals::ENDING;
use crate::proto::host::Command;
use crate::sys::host_variables::HostVariables;

impl Head<'_> {
    pub(super) fn take_signals(&mut self) {
        while let Some(signal) = self.signals.next() {
            self.take_signal(signal, Receiver::Mpirun);
        }
    }

    pub(super) fn hear_sentry(&mut self) {
        let now = self.started.elapsed();
        for news in self.sentry.as_mut().map(|sentry| sentry.poll(now)).unwrap_or_default() {
            match news {
                News::Environment(all) => self.hosts.set_variables(HostVariables::of_step(all)),
                News::Signal(signal) => self.take_signal(signal, Receiver::Step(None)),
            }
        }
    }

    pub(super) fn take_signal(&mut self, signal: Signal, by: Receiver) {
        let (number, now) = (signal as i32, self.started.elapsed());
        let is_for_snapshot = self.handling.snapshot == Some(signal);
        let is_forwarded = self.handling.forwarded.contains(signal);
        match signal {
            Signal::SIGKILL => return self.job.orphaned(),
            Signal::SIGTSTP | Signal::SIGCONT => return self.suspend(signal, by, is_forwarded),
            // The scheduler's copy to the steps must not keep this from ending the job.
            _ if by == Receiver::Mpirun && ENDING.contains(&signal) && !is_for_snapshot => {
                return self.job.signalled(number, now);
            }
            _ => {}
        }
        let is_scheduled = self.handling.is_scheduled;
        let is_new = match is_scheduled {
            true => self.relay.is_new(number, by, is_for_snapshot, now),
            false => by == Receiver::Mpirun,
        };
        if !is_new || self.snapshots.takes(signal) {
            return;
        }
        if is_for_snapshot {
            self.job.signalled(number, now);
        } else if is_forwarded || ENDING.contains(&signal) {
            self.job.expect_signal(number);
            match is_scheduled {
                true => self.relay.hold(number, now),
                false => self.hosts.route(Command::Signal(number)),
            }
        }
    }

    /// Sends the signals that have been held back long enough. If a rank has ended the job in
    /// answer to one, the others get it before they are told to end.
    pub(super) fn pass_signals(&mut self, now: Duration) {
        for signal in self.relay.take_due(if self.job.is_running() { now } else { Duration::MAX }) {
            if !(self.job.is_interrupted() && signal == libc::SIGTERM) {
                self.hosts.route(Command::Signal(signal));
            }
        }
    }

    fn suspend(&mut self, signal: Signal, by: Receiver, with_ranks: bool) {
        let stops = signal == Signal::SIGTSTP;
        if by != Receiver::Mpirun && !self.handling.is_scheduled
            || !self.relay.is_new_state(stops, by)
        {
            return;
        }
        if with_ranks {
            self.hosts.route(Command::Signal(signal as i32));
        }
        if let Some(remote) = &mut self.hosts.remote {
            remote.fleet.suspended = stops;
        }
        // A step's SIGCONT would never be heard by a process that has stopped.
        if stops && by == Receiver::Mpirun {
            self.signals.suspend();
        }
    }
}
