//! A rank's part in a snapshot of whole processes: its votes, the copy of the process, and the
//! thread that writes the copy. Knows nothing of how the library above quiesces.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use opal::help::Result;
use opal::mca::Settings;

use super::snapc::Orders;
use super::{Client, checkpointer};
pub use crate::crs::Library;
use crate::crs::whole::{Saver, Whole};
use crate::crs::{Capture, Resumption};
pub use crate::proto::snapc::Verdict;
use crate::proto::snapc::{Order, Report, Vote};
use crate::sys::ancestry;

/// How long a rank that waits for a verdict sleeps between polls of its transports.
const BETWEEN_POLLS: Duration = Duration::from_micros(200);

/// A process that has offered to be saved whole.
pub(super) struct Participant {
    client: Weak<Client>,
    take_part: Box<dyn FnMut(&mut Stop) + Send>,
    crs: Component,
}

/// The process's saver. While a `writer` thread runs, it has the saver, and `saver` is a placeholder.
struct Component {
    saver: Saver,
    writer: Option<JoinHandle<Saver>>,
}

impl Component {
    fn join(&mut self) {
        if let Some(Ok(saver)) = self.writer.take().map(JoinHandle::join) {
            self.saver = saver;
        }
    }
}

impl Client {
    /// Whether this job takes snapshots.
    pub fn takes_snapshots(&self) -> bool {
        self.checkpointer().is_some_and(|it| it.can_save())
    }

    /// Whether this process may be saved whole, and so restored on another host.
    pub fn may_save_whole(&self) -> bool {
        self.checkpointer().is_some_and(|it| it.may_save_whole())
    }

    /// From now on, a thread runs `take_part` whenever this process is to be saved whole, if the
    /// job takes such snapshots.
    ///
    /// # Safety
    /// A restore does not bring back the memory that `take_part` names in its [`Library`]. Nothing
    /// may depend on the contents of that memory, apart from the parts that it lists.
    #[doc(hidden)]
    pub unsafe fn offer_whole(self: &Arc<Self>, take_part: impl FnMut(&mut Stop) + Send + 'static) {
        if let Some(checkpointer) = self.checkpointer().filter(|it| it.may_save_whole()) {
            let (client, take_part) = (Arc::downgrade(self), Box::new(take_part));
            let crs = Component { saver: Saver::new(), writer: None };
            checkpointer.offer_whole(Participant { client, take_part, crs });
        }
    }
}

impl Participant {
    pub fn stop(&mut self, orders: &mut Orders, last: bool) {
        self.crs.join();
        let Some(client) = self.client.upgrade() else {
            return orders.connection.report(Report::Vote(Vote::Busy));
        };
        let crs = &mut self.crs;
        let mut stop = Stop { orders, client: &client, crs, last, outcome: Outcome::Pending };
        match launcher_in_between(&client) {
            Some(why) => stop.refuse(why),
            None => (self.take_part)(&mut stop),
        }
        match std::mem::replace(&mut stop.outcome, Outcome::Over) {
            Outcome::Pending => stop.orders.connection.report(Report::Vote(Vote::Busy)),
            Outcome::Taken(image) => stop.store(image),
            Outcome::Resumed => {
                stop.orders.connection.report(Report::Stoppable);
                stop.orders.connection.report(Report::Restored);
            }
            Outcome::Over => {}
        }
    }

    /// Waits until the last snapshot is written.
    pub fn finish(mut self) {
        self.crs.join();
    }
}

/// Why a restart would lose the process between `mpirun` and this one, if there is one.
fn launcher_in_between(client: &Client) -> Option<String> {
    let parent = nix::unistd::getppid().as_raw() as u32;
    let launcher = ancestry::peer(client.launcher()?)?;
    (parent != launcher).then(|| {
        let name = std::fs::read_to_string(format!("/proc/{parent}/comm")).unwrap_or_default();
        format!(
            "is a child of `{}`, which a restart cannot bring back; a wrapper must end in exec",
            name.trim_end()
        )
    })
}

enum Outcome {
    /// The other ranks wait for this rank's vote.
    Pending,
    Taken(Box<Whole>),
    Resumed,
    Over,
}

/// What a restored process needs to make its transports anew.
pub struct Resumed {
    /// The parameters of the new launch.
    pub settings: Settings,
    /// The addresses of the collective segments that the process no longer shares.
    pub detached_segments: Vec<usize>,
}

/// One attempt of all ranks to save themselves.
pub struct Stop<'a, 'o> {
    orders: &'a mut Orders<'o>,
    client: &'a Client,
    crs: &'a mut Component,
    last: bool,
    outcome: Outcome,
}

fn verdict(orders: &mut Orders) -> Verdict {
    match orders.next() {
        Some(Order::Verdict(verdict)) => verdict,
        _ => Verdict::Off,
    }
}

/// Enters the snapshot. Returns where to write the image, and whether the job ends after it.
fn enter(orders: &mut Orders) -> Option<(OsString, bool)> {
    orders.connection.report(Report::Enter);
    let Order::Write { directory, last } = orders.next()? else { return None };
    Some((directory, last))
}

/// If the snapshot is the `last`, waits for the order to exit. Returns only if the snapshot fails.
fn await_end(orders: &mut Orders, last: bool) {
    if last && orders.next() == Some(Order::Exit) {
        // SAFETY: `_exit` has no precondition. No handler of the program's is to run.
        unsafe { libc::_exit(0) };
    }
}

impl Stop<'_, '_> {
    /// Ends the attempt. `why` is shown to the user as the rest of a sentence that begins "rank N".
    pub fn refuse(&mut self, why: String) {
        self.orders.connection.report(Report::Vote(Vote::No(why)));
        self.outcome = Outcome::Over;
    }

    /// Votes, and runs `meanwhile`, which returns whether it had work, until the verdict comes.
    pub fn vote(&mut self, is_at_rest: bool, meanwhile: &mut dyn FnMut() -> bool) -> Verdict {
        self.orders.connection.report(Report::Vote(if is_at_rest {
            Vote::Yes
        } else {
            Vote::Again
        }));
        while !self.orders.has_next(if meanwhile() { Duration::ZERO } else { BETWEEN_POLLS }) {}
        let verdict = verdict(self.orders);
        if verdict == Verdict::Off {
            self.outcome = Outcome::Over;
        }
        verdict
    }

    /// Copies the process, once all ranks have quiesced, and returns `None`. It also returns in a
    /// process that is restored from the copy, with `Some`: the client has then joined the new job.
    pub fn save(&mut self, library: Library) -> Option<Result<Resumed>> {
        let votes =
            [Vote::Yes, Vote::Copied].map(|it| self.orders.connection.encode(Report::Vote(it)));
        let (orders, job) = (RefCell::new(&mut *self.orders), self.client.job());
        let link = self.client.launcher().map_or(-1, |link| link.as_raw_fd());
        let mut together = |is_copied: bool| {
            orders.borrow().connection.send(&votes[usize::from(is_copied)]);
            verdict(&mut orders.borrow_mut()) == Verdict::Go
        };
        let mut store_last = |image: &mut Whole| {
            let orders = &mut orders.borrow_mut();
            if let Some((directory, last)) = enter(orders) {
                let written = checkpointer::write(image, directory.as_ref(), job.name());
                if Saver::has_run_on() {
                    orders.connection.report(Report::RanOn);
                }
                orders.connection.report(written);
                await_end(orders, last);
            }
        };
        let last = self.last.then_some(&mut store_last as _);
        let capture =
            self.crs.saver.capture(library, (link, job.local_ranks()), &mut together, last);
        self.outcome = Outcome::Over;
        match capture {
            Capture::Taken(image) => self.outcome = Outcome::Taken(image),
            Capture::Over => {}
            Capture::Failed(why) => self.refuse(why),
            Capture::Resumed(Resumption { detached_segments, rejoin_info }) => {
                self.outcome = Outcome::Resumed;
                let settings = self.client.rejoin(&rejoin_info, self.orders);
                return Some(settings.map(|settings| Resumed { settings, detached_segments }));
            }
        }
        None
    }

    /// Starts a thread that writes the image. After a job's last snapshot, returns only on failure.
    fn store(&mut self, mut image: Box<Whole>) {
        let (connection, name) = (Arc::clone(self.orders.connection), self.client.job().name());
        let Some((directory, last)) = enter(self.orders) else { return };
        let write = move || {
            let report = checkpointer::write(&mut *image, directory.as_ref(), name);
            let saver = Saver::reclaim(*image);
            connection.report(report);
            saver
        };
        match opal::sys::threads::spawn("skein-crs", write) {
            Ok(writer) => self.crs.writer = Some(writer),
            Err(error) => {
                let why = format!("cannot start a thread: {error}");
                self.orders.connection.report(Report::Written(Err(why)));
            }
        }
        await_end(self.orders, last);
    }
}
