//! A rank's connection to the coordinator of snapshots, and the thread that reads it. That thread
//! hands on the answers, notes when a snapshot is due, and carries out a `stop`.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use opal::help::Result;
use opal::sys::registry::Held;

use super::Job;
use super::stop::Participant;
use crate::error;
use crate::proto::frame;
use crate::proto::rank::Request;
use crate::proto::snapc::{Note, Order, Report, Vote};
use crate::util::lock;

/// The most bytes in an order from the coordinator. The longest orders contain a path.
const ORDER_LIMIT: usize = 64 << 10;
const CHUNK: usize = 1024;

/// A new connection for a rank that has joined its job through `server`.
pub(super) fn attach(server: &str, job: &Job) -> Result<UnixStream> {
    let mut stream = super::native::connect(server)?;
    let attach = frame::encode(&Request::Attach { key: *job.key(), rank: job.name().rank });
    stream.write_all(&attach).map_err(|error| error!("cannot prepare for snapshots: {error}"))?;
    Ok(stream)
}

/// The part of the connection that all threads share.
pub(super) struct Connection {
    stream: Held<UnixStream>,
    attempt: AtomicU32,
    due: AtomicBool,
    /// Held while a report is written, so that the reports of two threads do not mix.
    writing: Mutex<()>,
    /// What saves this process whole. The lock is held throughout a stop.
    participant: Mutex<Option<Participant>>,
}

impl Connection {
    pub fn encode(&self, report: Report) -> Vec<u8> {
        frame::encode(&Note { attempt: self.attempt.load(Relaxed), report })
    }

    /// Sends an encoded report. If `mpirun` is gone it is lost, and the next read shows that.
    pub fn send(&self, frame: &[u8]) {
        let _writing = lock(&self.writing);
        let _ = (&*self.stream).write_all(frame);
    }

    pub fn report(&self, report: Report) {
        self.send(&self.encode(report));
    }
}

/// The reading side of the connection, which only the reader thread uses.
pub(super) struct Orders<'a> {
    pub connection: &'a Arc<Connection>,
    received: Vec<u8>,
}

impl Orders<'_> {
    /// Waits for the next order, or `None` if `mpirun` is gone. Only an order with a path allocates.
    pub fn next(&mut self) -> Option<Order> {
        let mut chunk = [0; CHUNK];
        loop {
            if let Some(order) = frame::decode(&mut self.received, ORDER_LIMIT).ok()? {
                return Some(order);
            }
            // SAFETY: the thread only reads into its own stack.
            match unsafe {
                opal::sys::threads::while_asleep(|| (&*self.connection.stream).read(&mut chunk))
            } {
                Ok(count @ 1..) => self.received.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return None,
            }
        }
    }

    /// Whether an order has begun to come, after waiting for at most `timeout`.
    pub fn has_next(&self, timeout: Duration) -> bool {
        let mut stream = [PollFd::new(self.connection.stream.as_fd(), PollFlags::POLLIN)];
        !self.received.is_empty() || ppoll(&mut stream, Some(timeout.into()), None) == Ok(1)
    }

    /// Switches to a new connection, in a restored process.
    pub fn replace(&mut self, stream: &UnixStream, attempt: u32) -> io::Result<()> {
        self.received.clear();
        self.connection.attempt.store(attempt, Relaxed);
        let (new, old) = (stream.as_raw_fd(), self.connection.stream.as_raw_fd());
        // SAFETY: the descriptor's number stays open, and stays the connection's.
        nix::errno::Errno::result(unsafe { libc::dup3(new, old, libc::O_CLOEXEC) })?;
        Ok(())
    }

    fn dispatch(mut self, answers: &Sender<Order>) {
        while let Some(order) = self.next() {
            match order {
                Order::Stop { last } => match self.connection.participant.try_lock().as_deref_mut()
                {
                    Ok(Some(participant)) => participant.stop(&mut self, last),
                    _ => self.connection.report(Report::Vote(Vote::Busy)),
                },
                // These orders matter only during a stop, which reads them itself.
                Order::Verdict(_) | Order::Exit => {}
                Order::Due => self.connection.due.store(true, Relaxed),
                Order::Lag(_) => drop(answers.send(order)),
                Order::Proceed | Order::Write { .. } | Order::Skip => {
                    if order != Order::Proceed {
                        self.connection.due.store(false, Relaxed);
                    }
                    let _ = answers.send(order);
                }
            }
        }
    }
}

pub(super) struct Channel {
    connection: Arc<Connection>,
    answers: Mutex<Receiver<Order>>,
    reader: Mutex<Option<JoinHandle<()>>>,
}

impl Channel {
    pub fn new(stream: UnixStream, attempt: u32) -> io::Result<Self> {
        let (due, writing, participant) = Default::default();
        let (stream, attempt) = (Held::new(stream), attempt.into());
        let connection = Arc::new(Connection { stream, attempt, due, writing, participant });
        let ((sender, answers), shared) = (channel(), Arc::clone(&connection));
        let reader = opal::sys::threads::spawn("skein-snapc", move || {
            Orders { connection: &shared, received: Vec::with_capacity(2 * CHUNK) }
                .dispatch(&sender);
        })?;
        Ok(Self { connection, answers: answers.into(), reader: Some(reader).into() })
    }

    pub fn is_due(&self) -> bool {
        self.connection.due.load(Relaxed)
    }

    pub fn report(&self, report: Report) {
        self.connection.report(report);
    }

    /// Waits for the next answer, which may take as long as the other ranks and the disk do.
    /// `None` if `mpirun` is gone.
    pub fn answer(&self) -> Option<Order> {
        lock(&self.answers).recv().ok()
    }

    pub fn offer(&self, participant: Participant) {
        *lock(&self.connection.participant) = Some(participant);
        self.report(Report::Stoppable);
    }

    /// Undoes [`offer`](Self::offer), once the last snapshot is written.
    pub fn withdraw(&self) {
        let participant = lock(&self.connection.participant).take();
        participant.into_iter().for_each(Participant::finish);
    }

    pub fn close(&self) {
        let _ = self.connection.stream.shutdown(Shutdown::Both);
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
