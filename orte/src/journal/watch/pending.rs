//! A call that has been allowed to proceed, and whose outcome has not been recorded yet.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::caller::Caller;
use crate::journal::recorder::{NameChange, Recorder};
use crate::sys::inode::Identity;

/// A running thread is taken to have left its call after `LONGEST_CALL`, plus one second for each
/// `SLOWEST_WRITE` bytes that the call writes.
const LONGEST_CALL: Duration = Duration::from_secs(2);
const SLOWEST_WRITE: u64 = 20 << 20;

pub struct Pending {
    /// The call's number and first argument.
    pub call: (i32, u64),
    until: Instant,
    /// The names and files whose change has been announced for the call.
    pub names: Vec<PathBuf>,
    pub files: Vec<Identity>,
}

impl Pending {
    pub fn new(call: (i32, u64)) -> Self {
        Self { call, until: Instant::now() + LONGEST_CALL, names: Vec::new(), files: Vec::new() }
    }

    /// Allows the call the extra time to write `len` bytes.
    pub fn allow_for(&mut self, len: u64) {
        self.until += Duration::from_secs(len / SLOWEST_WRITE);
    }

    pub fn is_over(&self, caller: Caller) -> bool {
        caller.is_in(self.call).map_or(Instant::now() > self.until, |is_in| !is_in)
    }

    pub fn complete(self, recorder: &mut Recorder) {
        self.names.iter().for_each(|path| recorder.end_name_change(path));
        self.files.into_iter().for_each(|file| recorder.end_change(file));
    }

    /// Announces the call again in a new epoch; `paths` locates its files. The old epoch's log has
    /// saved what the call destroys, and attributes to the job any change that cannot be announced
    /// here.
    pub fn announce_again(&mut self, paths: &HashMap<Identity, PathBuf>, recorder: &mut Recorder) {
        self.names
            .retain(|path| recorder.begin_name_change(path, NameChange::Other).unwrap_or(false));
        let changing = |file| {
            let path = paths.get(file)?;
            recorder.begin_change(path, || Ok(Some(path.clone()))).ok()?
        };
        self.files = self.files.iter().filter_map(changing).collect();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Read;
    use std::os::fd::AsRawFd;

    use super::super::effects::Effect;
    use super::super::tracker::Tracker;
    use super::*;
    use crate::journal::tests::{Job, OLD};

    #[test]
    fn a_call_that_ends_after_a_cut_is_undone() {
        let job = Job::idle();
        let mut tracker = Tracker::new(job.recorder(1), "host".into(), 1);

        // A thread that waits in `read` stands for one that is slow to delete the file.
        let ((mut input, output), (sender, id)) =
            (std::io::pipe().unwrap(), std::sync::mpsc::channel());
        let call = (libc::SYS_read as i32, input.as_raw_fd() as u64);
        let thread = std::thread::spawn(move || {
            sender.send(Caller(nix::unistd::gettid().as_raw())).unwrap();
            input.read(&mut [0])
        });
        let (caller, began) = (id.recv().unwrap(), Instant::now());
        while caller.is_in(call) != Some(true) {
            assert!(began.elapsed() < Duration::from_secs(20));
        }
        tracker.on_call(
            0,
            caller,
            call,
            Ok(vec![Effect::Name(job.file.clone(), NameChange::Delete)]),
        );
        tracker.cut(2);
        fs::remove_file(&job.file).unwrap();
        drop(output);
        assert!(thread.join().is_ok() && tracker.close());

        job.undo(3).unwrap();
        assert_eq!(fs::read_to_string(&job.file).unwrap(), OLD);
    }
}
