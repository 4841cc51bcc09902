//! Chooses a snapshot on a thread of its own, since that reads all of it and the head's loop must
//! not wait for a disk.

use std::io::{self, PipeReader};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, TryRecvError, channel};

use opal::help::Result;

use crate::reactor::{Interest, Reactor, Watched};
use crate::sstore::{self, Snapshot};
use crate::{crs, error};

/// A good snapshot, its sets of ranks that must share a host, and a line for each damaged one skipped.
type Choice = Result<(Snapshot, Vec<Vec<u32>>, Vec<String>)>;

pub struct SnapshotSearch {
    choice: Receiver<Choice>,
    /// This pipe hangs up once the choice is sent.
    _doorbell: Watched<PipeReader>,
}

impl SnapshotSearch {
    /// Looks in a job's directory, at the snapshots up to `newest`.
    pub fn start(reactor: &Reactor, global: PathBuf, newest: u64) -> io::Result<Self> {
        let ((sender, choice), (doorbell, writer)) = (channel(), io::pipe()?);
        opal::sys::threads::spawn("skein-choose", move || {
            let choice = sstore::choose_up_to(&global, newest).and_then(|(snapshot, damaged)| {
                crs::tied_ranks(&snapshot).map(|ties| (snapshot, ties, damaged))
            });
            let _ = sender.send(choice);
            drop(writer);
        })?;
        Ok(Self { choice, _doorbell: reactor.watch(doorbell, Interest::Read)? })
    }

    pub fn choice(&self) -> Option<Choice> {
        match self.choice.try_recv() {
            Ok(choice) => Some(choice),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(error!("the snapshots cannot be read"))),
        }
    }
}
