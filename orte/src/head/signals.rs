//! What the head does with a signal that `mpirun` or one of the job's Slurm steps has received.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::Head;
use super::signal_filter::Receiver;
use crate::plm::local_step::StepEvent;
use crate::plm::signals::ENDING;
use crate::proto::host::Command;
use crate::sys::host_variables::HostVariables;

impl Head<'_> {
    pub(super) fn take_signals(&mut self) {
        while let Some(signal) = self.signals.next() {
            self.on_signal(signal, Receiver::Mpirun);
        }
    }

    pub(super) fn poll_local_step(&mut self) {
        let now = self.started.elapsed();
        for event in
            self.local_step.as_mut().map(|local_step| local_step.poll(now)).unwrap_or_default()
        {
            match event {
                StepEvent::Environment(all) => {
                    self.hosts.set_variables(HostVariables::of_step(all))
                }
                StepEvent::Signal(signal) => self.on_signal(signal, Receiver::Step(None)),
            }
        }
    }

    pub(super) fn on_signal(&mut self, signal: Signal, by: Receiver) {
        let (number, now) = (signal as i32, self.started.elapsed());
        let is_for_snapshot = self.signal_policy.snapshot == Some(signal);
        let is_forwarded = self.signal_policy.forwarded.contains(signal);
        match signal {
            Signal::SIGKILL => return self.job.on_mpirun_killed(),
            Signal::SIGTSTP | Signal::SIGCONT => return self.suspend(signal, by, is_forwarded),
            // This case is not filtered, since a step's earlier copy must not keep the job alive.
            _ if by == Receiver::Mpirun && ENDING.contains(&signal) && !is_for_snapshot => {
                return self.job.on_signal(number, now);
            }
            _ => {}
        }
        let is_scheduled = self.signal_policy.is_scheduled;
        let is_new = match is_scheduled {
            true => self.signal_filter.is_new(number, by, is_for_snapshot, now),
            false => by == Receiver::Mpirun,
        };
        if !is_new || self.snapshots.takes(signal) {
            return;
        }
        if is_for_snapshot {
            self.job.on_signal(number, now);
        } else if is_forwarded || ENDING.contains(&signal) {
            self.job.expect_signal(number);
            match is_scheduled {
                true => self.signal_filter.hold(number, now),
                false => self.hosts.route(Command::Signal(number)),
            }
        }
    }

    /// Sends the signals that have been held back long enough. If a rank has ended the job in
    /// answer to one, the others get it before they are told to end.
    pub(super) fn pass_signals(&mut self, now: Duration) {
        for signal in
            self.signal_filter.take_due(if self.job.is_running() { now } else { Duration::MAX })
        {
            if !(self.job.is_interrupted() && signal == libc::SIGTERM) {
                self.hosts.route(Command::Signal(signal));
            }
        }
    }

    fn suspend(&mut self, signal: Signal, by: Receiver, with_ranks: bool) {
        let stops = signal == Signal::SIGTSTP;
        if by != Receiver::Mpirun && !self.signal_policy.is_scheduled
            || !self.signal_filter.is_new_state(stops, by)
        {
            return;
        }
        if with_ranks {
            self.hosts.route(Command::Signal(signal as i32));
        }
        if let Some(remote) = &mut self.hosts.remote {
            remote.daemons.suspended = stops;
        }
        // Only `mpirun`'s own copy stops the head, which once stopped could not read a step's
        // SIGCONT.
        if stops && by == Receiver::Mpirun {
            self.signals.suspend();
        }
    }
}
