//! A host's part in recording and undoing changes to files. It owns the launch's [`Watch`], and a
//! thread for the work that waits for disks.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::restore;
use crate::journal::watch::{Alarm, Watch};
use crate::proto::host::{Event, Failure, Restore, Setup};
use crate::reactor::{Interest, Reactor, Watched};

type Task = Box<dyn FnOnce() -> Event + Send>;

/// Where other threads leave their events.
#[derive(Clone)]
struct Outbox(Sender<Event>, Arc<EventFd>);

impl Outbox {
    fn post(&self, event: Event) {
        let _ = (self.0.send(event), self.1.write(1));
    }
}

pub struct Journaling {
    pub watch: Option<Watch>,
    /// Whether the ranks have run on after a snapshot that was to end the job.
    pub has_run_on: bool,
    /// Whether the last launch has made changes of which the journal shows nothing.
    has_gap: bool,
    outbox: Outbox,
    inbox: Receiver<Event>,
    doorbell: Watched<Arc<EventFd>>,
    tasks: Option<Sender<Task>>,
}

impl Journaling {
    pub fn new(reactor: &Reactor) -> io::Result<Self> {
        let doorbell =
            Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (sender, inbox) = channel();
        let outbox = Outbox(sender, doorbell.clone());
        let doorbell = reactor.watch(doorbell, Interest::Read)?;
        let (watch, tasks) = (None, None);
        Ok(Self { watch, has_run_on: false, has_gap: false, outbox, inbox, doorbell, tasks })
    }

    /// Prepares to watch the processes of a launch. Returns a warning if they cannot be watched.
    pub fn open(&mut self, setup: &Setup) -> io::Result<Option<String>> {
        if self.watch.is_some() {
            return Ok(None);
        }
        let outbox = self.outbox.clone();
        let alarm = move |alarm| {
            outbox.post(match alarm {
                Alarm::Full(gap) => Event::JournalFull { gap },
                Alarm::Fenced => {
                    Event::Failed(Failure::new(1, "the job has been restarted elsewhere"))
                }
            });
        };
        let why = self.watch.insert(Watch::new(setup, alarm)?).filter().err();
        Ok(why.map(|why| {
            format!(
                "changes to files are not watched, as {why}; a whole process can resume only from \
                 a snapshot that has ended the job"
            )
        }))
    }

    /// Begins an epoch, and answers with [`Event::Cut`] once the last one's changes are durable.
    pub fn cut(
        &mut self,
        number: u64,
        is_whole: bool,
        result: Result<(), String>,
    ) -> io::Result<()> {
        let saveable = self.watch.iter().try_for_each(Watch::require_saveable);
        let result = if is_whole { result.and(saveable) } else { result };
        self.has_run_on = false;
        let sync = self.watch.as_ref().map(|watch| watch.cut(number));
        self.assign(Box::new(move || {
            let synced = sync.map_or(Ok(()), |sync| sync().map_err(|error| error.to_string()));
            Event::Cut { number, result: result.and(synced) }
        }))
    }

    /// Carries out a step of a restore on the thread, which answers with [`Event::Restorable`].
    pub fn restore(&mut self, mut restore: Restore) -> io::Result<()> {
        restore.rollback.has_gap = self.has_gap;
        self.assign(Box::new(move || Event::Restorable {
            epoch: restore.epoch,
            result: restore::on_this_host(&restore),
        }))
    }

    fn assign(&mut self, task: Task) -> io::Result<()> {
        let tasks = match &self.tasks {
            Some(tasks) => tasks,
            None => {
                let ((tasks, queue), outbox) = (channel::<Task>(), self.outbox.clone());
                opal::sys::threads::spawn("skein-files", move || {
                    queue.into_iter().for_each(|task| outbox.post(task()))
                })?;
                self.tasks.insert(tasks)
            }
        };
        tasks.send(task).map_err(|_| io::Error::other("the thread for files has ended"))
    }

    /// Ends the watch. `reap` is given if the processes have been killed.
    pub fn close(&mut self, reap: Option<impl FnMut()>) {
        if let Some(watch) = self.watch.take() {
            let are_killed = reap.map(|reap| watch.await_end(reap)).is_some();
            self.has_gap = !watch.close(are_killed);
        }
    }

    pub fn poll(&self, events: &mut Vec<Event>) {
        if self.doorbell.take_ready() && self.doorbell.read().is_ok() {
            events.extend(self.inbox.try_iter());
        }
    }
}
