//! The one loop in which every blocking call waits, and what a process does while it is idle.

use std::time::{Duration, Instant};

use opal::progress::idle::{self, Idler, Pause};

use super::hooks::{Hooks, Upper};
use super::{Core, CoreGuard};
use crate::Result;
use crate::mtl::{FlowControl, Mtl, Surveys};
use crate::request::{CommId, Envelope, RequestId};

/// How often a program that polls in vain wakes its peers' service threads.
const WAKE_PEERS_EVERY: Duration = Duration::from_millis(5);

/// What a blocked call waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Awaited {
    Request(RequestId),
    AnyRequest,
    Probe(CommId, Envelope),
    Collective(CommId),
    BufferedSends,
    Connections,
    /// The targets of one-sided operations.
    Targets,
    /// A peer's store to our memory, which rings no doorbell.
    Memory,
    /// Something outside the job, such as a time or a new connection, which rings no doorbell.
    Outside,
    /// Room to send the queued control messages and one-sided replies, before the transports close.
    Flush,
}

impl Awaited {
    /// Whether many such waits may make up one long one, as when a remote lock is polled.
    #[inline(always)]
    pub fn may_be_a_poll(self) -> bool {
        matches!(self, Self::Targets | Self::Outside)
    }
}

/// How this process passes idle time.
pub(crate) struct WaitPolicy {
    /// Whether other ranks need our processor, so that we must not spin.
    pub oversubscribed: bool,
    /// Whether several threads may be in calls, so that one may complete what another waits for.
    pub threaded: bool,
    /// How long a program that polls has been idle, across its calls.
    polling: Idler,
    peers_woken: Instant,
    /// Counts the polls of the network, by which the service thread sees that the program polls.
    pub network_polls: u64,
}

impl WaitPolicy {
    pub fn new(oversubscribed: bool) -> Self {
        let (polling, peers_woken) = (Idler::new(oversubscribed), Instant::now());
        Self { oversubscribed, threaded: false, polling, peers_woken, network_polls: 0 }
    }

    /// Starts afresh after a move to another host, which has other ranks and another clock.
    pub fn renew(&mut self, oversubscribed: bool) {
        *self = Self { threaded: self.threaded, ..Self::new(oversubscribed) };
    }
}

impl Core {
    /// Notes that the program has polled in vain, and says whether it should yield.
    fn idle(&mut self) -> bool {
        self.sleepers.empty_polls += 1;
        // A program may poll so seldom that it would never get past spinning, and so to the check below.
        if self.mtl.may_be_stalled() {
            Upper::on_long_wait(self);
        }
        if !self.lost.is_empty() {
            // The program learns of a loss from the requests that this fails.
            _ = self.check_wait(Awaited::AnyRequest);
        }
        if self.transports.network.poll_is_syscall() {
            self.wait_policy.polling.count_system_call();
        }
        let pause = self.wait_policy.polling.pause(Instant::now);
        if pause == Pause::Spin || self.mtl.pull_stalled(&mut self.transports) {
            self.mtl.flush(&mut self.transports);
            return false;
        }
        self.transports.network.request_full_poll();
        if pause != Pause::Yield && self.wait_policy.peers_woken.elapsed() >= WAKE_PEERS_EVERY {
            self.wake_peers();
            self.sleepers.polled = Some((self.call.name, self.wait_policy.peers_woken));
        }
        self.wait_policy.oversubscribed || self.wait_policy.threaded
    }

    /// Asks the service threads of the peers that we depend on to make progress for them.
    fn wake_peers(&mut self) {
        self.wait_policy.peers_woken = Instant::now();
        for link in self.mtl.awaited_links() {
            self.transports.wake_service_thread(link);
        }
        self.wake_targets();
        self.transports.sm().wake_backlogged();
        Upper::on_long_wait(self);
    }
}

impl CoreGuard<'_> {
    /// Moves what can move without waiting. A program that calls only this still completes.
    pub fn progress(&mut self) {
        if self.wait_policy.threaded {
            self.pass();
        }
        if self.drain() | self.run_tasks() {
            self.wait_policy.polling.reset();
        } else if self.idle() {
            self.yield_processor();
        }
    }

    /// Yields, with the core released if another thread of this process may want it.
    fn yield_processor(&mut self) {
        match self.wait_policy.threaded || self.0.is_wanted() {
            true => self.unlocked(std::thread::yield_now),
            false => std::thread::yield_now(),
        }
    }

    /// Advances the running tasks, and says whether one was completed.
    #[inline(always)]
    pub(crate) fn run_tasks(&mut self) -> bool {
        !self.tasks.are_idle() && self.advance_tasks()
    }

    /// Makes progress until `done`, or until a lost peer means that it may never be.
    #[inline]
    pub(crate) fn wait_until(
        &mut self,
        awaited: Awaited,
        mut done: impl FnMut(&mut Core) -> bool,
    ) -> Result<()> {
        // A program that polls a peer's memory does so in waits that are too short to sleep.
        if awaited.may_be_a_poll() && self.mtl.may_be_stalled() {
            Upper::on_remote_poll(self, awaited);
        }
        let mut idler = Idler::new(self.wait_policy.oversubscribed);
        let mut has_slept = false;
        while !done(self) {
            if self.wait_policy.threaded && self.pass() && done(self) {
                break;
            }
            let network_polls = self.wait_policy.network_polls;
            if self.poll() | self.run_tasks() {
                idler.reset();
                continue;
            }
            match idler.pause(Instant::now) {
                Pause::Spin
                    if self.wait_policy.network_polls != network_polls
                        && self.transports.network.poll_is_syscall() =>
                {
                    idler.count_system_call()
                }
                Pause::Spin => std::hint::spin_loop(),
                Pause::Yield => self.on_yield(),
                Pause::Sleep(first) => {
                    self.sleepers.long_waits += u64::from(!has_slept && !awaited.may_be_a_poll());
                    self.sleep(awaited, first, has_slept, &mut idler, &mut done)?;
                    has_slept = true;
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn on_yield(&mut self) {
        self.mtl.use_spare_budget();
        let Core { mtl, transports, .. } = &mut **self;
        transports.network.request_full_poll();
        if mtl.pull_stalled(transports) {
            mtl.flush(transports);
        } else {
            self.yield_processor();
        }
    }

    /// Sleeps until there is something to do. The service thread may borrow the core meanwhile.
    #[cold]
    fn sleep(
        &mut self,
        awaited: Awaited,
        mut timeout: Duration,
        has_slept: bool,
        idler: &mut Idler,
        done: &mut dyn FnMut(&mut Core) -> bool,
    ) -> Result<()> {
        let call = self.call.name;
        tracing::debug!("asleep in {call}, waiting for {awaited:?}");
        let sleeper = self.sleepers.add(call, awaited, has_slept);
        let doorbell = self.transports.sm().doorbell();
        self.transports.sm().prepare_to_sleep();
        self.transports.network.prepare_to_sleep();
        let must_poll = self.wait_policy.threaded
            || matches!(awaited, Awaited::Memory | Awaited::Outside)
            || self.tasks.must_be_polled();
        let since = Instant::now();
        let mut outcome = Ok(());
        loop {
            self.transports.network.request_full_poll();
            if self.poll() | self.run_tasks() || done(self) {
                idler.reset();
                break;
            }
            if !self.lost.is_empty() {
                outcome = self.check_wait(awaited);
                if outcome.is_err() || self.run_tasks() || done(self) {
                    break;
                }
            }
            Upper::on_sleeper_polled(self, sleeper);
            if must_poll {
                timeout = idle::poll_interval(since.elapsed());
            }
            let woken = self.unlocked(|| match &doorbell {
                Some(doorbell) => doorbell.sleep(timeout),
                None => {
                    std::thread::sleep(timeout);
                    false
                }
            });
            if woken {
                idler.reset();
                break;
            }
            if !must_poll || self.wait_policy.peers_woken.elapsed() >= WAKE_PEERS_EVERY {
                self.wake_peers();
            }
            if let Pause::Sleep(longer) = idler.pause(Instant::now) {
                timeout = longer;
            }
        }
        self.sleepers.remove(sleeper);
        self.transports.sm().finish_sleep();
        outcome
    }
}
