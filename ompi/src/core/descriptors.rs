//! Passes descriptors of shared memory to the ranks of this host, and makes progress meanwhile.

use std::fs::File;
use std::io;
use std::time::Instant;

use opal::btl::LinkId;
use opal::btl::sm::FILE_TIMEOUT;
use opal::sys::registry::Held;

use super::{Awaited, Core, CoreGuard};

impl CoreGuard<'_> {
    fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Core) -> io::Result<T>) -> io::Result<T> {
        let (deadline, mut outcome) = (Instant::now() + FILE_TIMEOUT, None);
        self.wait_until(Awaited::Outside, |core| {
            outcome = outcome.take().or_else(|| match attempt(core) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    (Instant::now() > deadline).then(|| Err(io::ErrorKind::TimedOut.into()))
                }
                done => Some(done),
            });
            outcome.is_some()
        })
        .map_err(io::Error::other)?;
        outcome.expect("the wait has ended")
    }

    /// Sends `file`, or a notice that there is none, over a shared-memory link.
    pub(crate) fn send_file(
        &mut self,
        link: LinkId,
        label: u64,
        file: Option<&File>,
    ) -> io::Result<()> {
        self.retry(|core| core.transports.send_file(link, label, file))
    }

    /// Takes the file that a peer passes under `label`.
    pub(crate) fn receive_file(&mut self, label: u64) -> io::Result<Held<File>> {
        self.retry(|core| core.transports.sm().take_file(label))
    }
}
