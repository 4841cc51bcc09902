//! The component for programs that were not written for snapshots: an image is the whole process.
//!
//! To save the process, one thread stops the others (`threads`), forks a child whose copy-on-write
//! memory preserves that moment (`forked_copy`), and copies the state that a fork does not preserve
//! (`gather`). The `image` is written from both while the program runs on. It has the `memory`, the
//! shared `objects`, the `descriptors`, and a `record` that describes them all. To `restore` the
//! image, a new process takes on that memory, and the thread that saved it returns a second time
//! from the call that forked.

mod descriptors;
mod files;
mod forked_copy;
mod gather;
mod image;
mod lock_owners;
mod machine;
mod memory;
mod no_malloc;
mod objects;
mod record;
pub mod restore;
mod threads;
mod vdso;

use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use opal::sys::registry;

use self::forked_copy::ForkedCopy;
use self::image::Reused;
pub use self::image::Whole;
use self::record::Handover;
pub use self::record::TIES;
pub use self::threads::just_made;
use self::threads::{StopError, StoppedThreads, Thread};
use super::{Capture, Library, Resumption};
use crate::sys::maps;

/// Saves this process, as often as it is asked to.
pub struct Saver(Reused);

impl Saver {
    /// The process must have started a thread before, so that glibc has installed its handler for
    /// the signal that stops threads.
    pub fn new() -> Self {
        threads::prepare();
        Self(Reused { given: descriptors::inherited(), ..Reused::default() })
    }

    /// Copies the process. No thread but the caller may be at work in the library.
    ///
    /// `barrier` must return once every rank has called it, or return false if a rank has failed,
    /// and must not allocate. Its argument says whether the copy is complete; that call marks the
    /// moment of the snapshot. `link` is the connection to the launcher. If `last` is given, it is
    /// run on the image while the program is still stopped, so that no more files are changed.
    pub fn capture(
        &mut self,
        library: Library,
        (link, neighbours): (RawFd, &[u32]),
        barrier: &mut dyn FnMut(bool) -> bool,
        last: Option<&mut dyn FnMut(&mut Whole)>,
    ) -> Capture {
        if let Err(why) = restore::require_kernel() {
            return Capture::Failed(why.to_string());
        }
        let (held, own) = (registry::inventory().0, Thread::current(0));
        let mut stopped = match StoppedThreads::begin(&own, &mut self.0.gathered.signalled) {
            Ok(stopped) => stopped,
            Err(StopError::System(errno)) => {
                return Capture::Failed(format!("cannot stop its threads: {}", errno.desc()));
            }
            Err(StopError::Unresponsive(id)) => {
                let seconds = threads::STOP_TIMEOUT.as_secs();
                return Capture::Failed(format!(
                    "has a thread, {id}, that did not stop within {seconds} s; it has ended, waits \
                     for a device, or has blocked signal 33"
                ));
            }
        };
        if let Err(why) = stopped.save() {
            drop(stopped);
            return Capture::Failed(why.to_string());
        }
        let mut child = Err(nix::errno::Errno::UnknownErrno);
        if let Some(handover) = stopped.copy(&mut || child = ForkedCopy::make()) {
            // SAFETY: that is what the restorer passes, and nothing has been released.
            return Capture::Resumed(unsafe { self.resume(stopped, handover) });
        }
        let copied = child.and_then(|child| {
            if !barrier(false) {
                return Ok(None);
            }
            self.0.gathered.gather(&stopped, &library, child.descriptor(), neighbours.len())?;
            Ok(barrier(true).then_some(child))
        });
        // What follows allocates, so the threads are released first, or else the watchdog runs.
        let Ok(Some(child)) = copied else {
            drop(stopped);
            return copied.map_or_else(|errno| self.copy_failure(errno), |_| Capture::Over);
        };
        let make_image = |this: &mut Self, stays_stopped| {
            // The image may never be reclaimed, so the saver keeps its own inherited descriptors.
            let spare = Reused { given: this.0.given.clone(), ..Reused::default() };
            let (reused, neighbours) = (std::mem::replace(&mut this.0, spare), neighbours.into());
            Whole { child, reused, library, held, link, neighbours, stays_stopped }
        };
        let Some(last) = last else {
            drop(stopped);
            return Capture::Taken(Box::new(make_image(self, false)));
        };
        stopped.end_after(|| {
            let mut image = make_image(self, true);
            last(&mut image);
            *self = Self::reclaim(image);
        });
        Capture::Over
    }

    fn copy_failure(&mut self, errno: nix::Error) -> Capture {
        let gathered = &mut self.0.gathered;
        let file =
            gathered.current_file.take().map(|it| String::from_utf8_lossy(gathered.text(it)));
        let what = file.map_or("its process".into(), |name| format!("its file {name}"));
        let why = match errno {
            nix::Error::EFBIG => {
                "its deleted files and shared mappings exceed its share of a third of the host's memory"
            }
            errno => errno.desc(),
        };
        Capture::Failed(format!("cannot copy {what}: {why}"))
    }

    /// Whether the program's threads have been released since the last copy.
    pub fn has_run_on() -> bool {
        threads::are_released()
    }

    /// Takes back the buffers and caches that an image has borrowed, and ends its forked copy.
    pub fn reclaim(image: Whole) -> Self {
        Self(image.reused)
    }

    /// Finishes a restore: gives held locks their owners' new thread ids, releases the threads, and
    /// unmaps the restorer.
    ///
    /// # Safety
    /// `handover` must be the address that the restorer has passed.
    unsafe fn resume(&mut self, stopped: StoppedThreads, handover: usize) -> Resumption {
        // SAFETY: the caller's promise; `Handover` describes the layout. The addresses are those
        // of words in writable memory, and no other thread runs.
        let encoded = unsafe {
            let words = ptr::with_exposed_provenance::<usize>(handover);
            let (count, len) = (*words, words.add(1 + *words));
            for &at in std::slice::from_raw_parts(words.add(1), count) {
                let word = &mut *ptr::with_exposed_provenance_mut::<u32>(at);
                let id = (*word & lock_owners::OWNER_BITS) as i32;
                if let Some(thread) = stopped.threads().find(|thread| thread.id == id) {
                    *word = *word & !lock_owners::OWNER_BITS | thread.new_id.load(SeqCst) as u32;
                }
            }
            std::slice::from_raw_parts(len.add(1).cast::<u8>(), *len)
        };
        drop(stopped);
        let Handover { home, given, detached_segments, rejoin_info } =
            postcard::from_bytes(encoded).expect("the restorer has checked the version");
        // SAFETY: the restorer's code and data are not used again.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(home.start), home.len()) };
        std::mem::forget(std::mem::take(&mut self.0.gathered));
        (self.0.given, self.0.machine) = (given, None);
        Resumption { detached_segments, rejoin_info }
    }
}
