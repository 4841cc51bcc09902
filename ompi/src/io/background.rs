//! Non-blocking access. A file's long transfers run in order on a thread of its own, which starts
//! with the first of them. That thread never touches the core.

use std::io;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};

use super::agreement::Agreement;
use super::direct::Transfer;
use crate::core::{CoreGuard, Task};
use crate::request::Status;
use crate::{Error, ErrorClass, Result};

/// Only transfers this long go to the thread. A shorter one takes less time than waking it.
pub(super) const LONG: usize = 1 << 20;

pub(super) struct Worker {
    queue: Sender<(Transfer, Sender<Result<usize>>)>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start() -> io::Result<Self> {
        let (queue, jobs) = channel::<(Transfer, Sender<_>)>();
        let work = move || jobs.iter().for_each(|(transfer, to)| _ = to.send(transfer.run()));
        Ok(Self { queue, thread: opal::sys::threads::spawn("skein-io", work)? })
    }

    pub fn submit(&self, transfer: Transfer) -> Receiver<Result<usize>> {
        let (to, outcome) = channel();
        // If the thread has died, the receiver finds that out.
        let _ = self.queue.send((transfer, to));
        outcome
    }

    /// Waits for all submitted transfers, and ends the thread.
    pub fn finish(self) {
        drop(self.queue);
        let _ = self.thread.join();
    }
}

/// A transfer on the thread, and then the agreement if the call was collective.
pub(super) struct Pending {
    pub outcome: Option<Receiver<Result<usize>>>,
    pub agreement: Option<Agreement>,
}

impl Task for Pending {
    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        if let Some(outcome) = &self.outcome {
            let own = match outcome.try_recv() {
                Ok(moved) => moved.map(|bytes| Status { bytes, ..Status::EMPTY }),
                Err(TryRecvError::Empty) => {
                    // A rank that is bound to one processor shares it with the thread.
                    thread::yield_now();
                    return None;
                }
                Err(_) => Err(Error::new(ErrorClass::Intern, "a file's thread has ended")),
            };
            self.outcome = None;
            let Some(agreement) = &mut self.agreement else { return Some(own) };
            agreement.own = own;
        }
        self.agreement.as_mut()?.advance(core)
    }

    fn must_be_polled(&self) -> bool {
        self.outcome.is_some()
    }
}
