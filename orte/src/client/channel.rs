//! A rank's connection to the coordinator of snapshots, and the thread that reads it. Knows of an
//! order only whether it makes a snapshot due.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use opal::sys::registry::Held;

use crate::snapc::message::{Note, Order, Report};
use crate::{snapc, wire};

/// The longest order: one with a path.
const ORDER_LIMIT: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Channel {
    stream: Arc<Held<UnixStream>>,
    attempt: u32,
    due: Arc<AtomicBool>,
    answers: Mutex<Receiver<Order>>,
    /// Held while a report is written, so that two threads' do not mix.
    writing: Mutex<()>,
    reader: Mutex<Option<JoinHandle<()>>>,
}

impl Channel {
    pub fn new(stream: UnixStream, attempt: u32) -> io::Result<Self> {
        let (stream, due) = (Arc::new(Held::new(stream)), Arc::<AtomicBool>::default());
        let (sender, answers) = channel();
        let shared = (Arc::clone(&stream), Arc::clone(&due));
        let reader = snapc::spawn("skein-snapc", move || read(&shared.0, &shared.1, &sender))?;
        let (answers, reader) = (answers.into(), Some(reader).into());
        Ok(Self { stream, attempt, due, answers, writing: Mutex::default(), reader })
    }

    pub fn is_due(&self) -> bool {
        self.due.load(Relaxed)
    }

    /// If `mpirun` is gone the report is lost, and [`answer`](Self::answer) says so.
    pub fn report(&self, report: Report) {
        let frame = wire::encode(&Note { attempt: self.attempt, report });
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = (&**self.stream).write_all(&frame);
    }

    /// Waits for the next answer, which may take as long as the other ranks and the disk do.
    /// `None` if `mpirun` is gone.
    pub fn answer(&self) -> Option<Order> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner).recv().ok()
    }

    pub fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
        if let Some(reader) = self.reader.lock().unwrap_or_else(PoisonError::into_inner).take() {
            let _ = reader.join();
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
    }
}

fn read(mut stream: &UnixStream, due: &AtomicBool, answers: &Sender<Order>) {
    let (mut received, mut chunk) = (Vec::new(), [0; 1024]);
    loop {
        match wire::decode(&mut received, ORDER_LIMIT) {
            Ok(Some(order)) => {
                if order != Order::Proceed {
                    due.store(order == Order::Due, Relaxed);
                }
                if order != Order::Due {
                    let _ = answers.send(order);
                }
            }
            Ok(None) => match opal::sys::threads::resting(|| stream.read(&mut chunk)) {
                Ok(count @ 1..) => received.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            },
            Err(_) => return,
        }
    }
}
