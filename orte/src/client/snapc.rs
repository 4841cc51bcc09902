//! A rank's connection to the coordinator of snapshots, and the thread that reads it. That thread
//! hands on the answers, notes when a snapshot is due, and carries out a `stop`.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use opal::help::Result;
use opal::sys::registry::Held;

use super::Job;
use super::stop::Subject;
use crate::error;
use crate::proto::frame;
use crate::proto::rank::Request;
use crate::proto::snapc::{Note, Order, Report, Vote};

/// The longest order: one with a path.
const ORDER_LIMIT: usize = 64 << 10;
const CHUNK: usize = 1024;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A new connection for a rank that has joined its job through `server`.
pub(super) fn attach(server: &str, job: &Job) -> Result<UnixStream> {
    let mut stream = super::native::connect(server)?;
    let attach = frame::encode(&Request::Attach { key: *job.key(), rank: job.name().rank });
    stream.write_all(&attach).map_err(|error| error!("cannot prepare for snapshots: {error}"))?;
    Ok(stream)
}

/// What the threads share.
pub(super) struct Line {
    stream: Held<UnixStream>,
    attempt: AtomicU32,
    due: AtomicBool,
    /// Held while a report is written, so that two threads' do not mix.
    writing: Mutex<()>,
    /// Held throughout a stop.
    subject: Mutex<Option<Subject>>,
}

impl Line {
    pub fn encode(&self, report: Report) -> Vec<u8> {
        frame::encode(&Note { attempt: self.attempt.load(Relaxed), report })
    }

    /// If `mpirun` is gone the report is lost, and the next order shows that.
    pub fn send(&self, frame: &[u8]) {
        let _writing = lock(&self.writing);
        let _ = (&*self.stream).write_all(frame);
    }

    pub fn report(&self, report: Report) {
        self.send(&self.encode(report));
    }
}

/// The reading side, which is the thread's.
pub(super) struct Orders<'a> {
    pub line: &'a Arc<Line>,
    received: Vec<u8>,
}

impl Orders<'_> {
    /// `None` if `mpirun` is gone. It allocates nothing for an order without a path.
    pub fn next(&mut self) -> Option<Order> {
        let mut chunk = [0; CHUNK];
        loop {
            if let Some(order) = frame::decode(&mut self.received, ORDER_LIMIT).ok()? {
                return Some(order);
            }
            // SAFETY: the thread only reads into its own stack.
            match unsafe {
                opal::sys::threads::while_asleep(|| (&*self.line.stream).read(&mut chunk))
            } {
                Ok(count @ 1..) => self.received.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return None,
            }
        }
    }

    /// Whether an order has begun to come, after waiting for at most `patience`.
    pub fn has_next(&self, patience: Duration) -> bool {
        let mut stream = [PollFd::new(self.line.stream.as_fd(), PollFlags::POLLIN)];
        !self.received.is_empty() || ppoll(&mut stream, Some(patience.into()), None) == Ok(1)
    }

    /// Goes on over a new connection, in a restored process.
    pub fn replace(&mut self, stream: &UnixStream, attempt: u32) -> io::Result<()> {
        self.received.clear();
        self.line.attempt.store(attempt, Relaxed);
        let (new, old) = (stream.as_raw_fd(), self.line.stream.as_raw_fd());
        // SAFETY: the number stays open, and stays the line's.
        nix::errno::Errno::result(unsafe { libc::dup3(new, old, libc::O_CLOEXEC) })?;
        Ok(())
    }

    fn obey(mut self, answers: &Sender<Order>) {
        while let Some(order) = self.next() {
            match order {
                Order::Stop { last } => match self.line.subject.try_lock().as_deref_mut() {
                    Ok(Some(subject)) => subject.stop(&mut self, last),
                    _ => self.line.report(Report::Vote(Vote::Busy)),
                },
                // These are for a stop that this rank takes part in.
                Order::Verdict(_) | Order::Exit => {}
                Order::Due => self.line.due.store(true, Relaxed),
                Order::Lag(_) => drop(answers.send(order)),
                Order::Proceed | Order::Write { .. } | Order::Skip => {
                    if order != Order::Proceed {
                        self.line.due.store(false, Relaxed);
                    }
                    let _ = answers.send(order);
                }
            }
        }
    }
}

pub(super) struct Channel {
    line: Arc<Line>,
    answers: Mutex<Receiver<Order>>,
    reader: Mutex<Option<JoinHandle<()>>>,
}

impl Channel {
    pub fn new(stream: UnixStream, attempt: u32) -> io::Result<Self> {
        let (due, writing, subject) = Default::default();
        let (stream, attempt) = (Held::new(stream), attempt.into());
        let line = Arc::new(Line { stream, attempt, due, writing, subject });
        let ((sender, answers), shared) = (channel(), Arc::clone(&line));
        let reader = opal::sys::threads::spawn("skein-snapc", move || {
            Orders { line: &shared, received: Vec::with_capacity(2 * CHUNK) }.obey(&sender);
        })?;
        Ok(Self { line, answers: answers.into(), reader: Some(reader).into() })
    }

    pub fn is_due(&self) -> bool {
        self.line.due.load(Relaxed)
    }

    pub fn report(&self, report: Report) {
        self.line.report(report);
    }

    /// Waits for the next answer, which may take as long as the other ranks and the disk do.
    /// `None` if `mpirun` is gone.
    pub fn answer(&self) -> Option<Order> {
        lock(&self.answers).recv().ok()
    }

    pub fn offer(&self, subject: Subject) {
        *lock(&self.line.subject) = Some(subject);
        self.report(Report::Stoppable);
    }

    /// Undoes [`offer`](Self::offer), once the last snapshot is written.
    pub fn withdraw(&self) {
        let subject = lock(&self.line.subject).take();
        subject.into_iter().for_each(Subject::finish);
    }

    pub fn close(&self) {
        let _ = self.line.stream.shutdown(Shutdown::Both);
        if let Some(reader) = lock(&self.reader).take() {
            let _ = reader.join();
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
    }
}
