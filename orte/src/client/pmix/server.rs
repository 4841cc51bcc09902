//! The calls of `libpmix`, as a safe type. Knows nothing of what we store with the server.
//!
//! An error here completes a sentence about the server.

use std::ffi::{CStr, CString, c_void};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use opal::help::{Error, Result};
use opal::sys::registry::Held;

use super::abi::{self, Datum, Functions, Handled, Info, Process, Published, Status, Value};
use super::server_error;
use crate::client::direct;
use crate::error;

/// Seconds for which a server may look for a value that a rank has put.
const REPLY_TIMEOUT: u16 = 120;
/// How long an aborting rank waits for the server's answer.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a rank that waits in a fence checks that the fence can still complete.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The library hides its socket, so this pair hangs up in its place when the server is lost. It is
/// static because an event handler gets no context.
static HANG_UP: OnceLock<(Held<UnixStream>, Held<UnixStream>)> = OnceLock::new();
static IS_LOST: AtomicBool = AtomicBool::new(false);

/// Which server is asked for a value.
#[derive(Clone, Copy)]
pub enum Reach {
    /// This host's server, which answers at once. Any value may be asked for.
    Host,
    /// The server of the rank's host. It waits for a missing value, so ask only for values that
    /// were put.
    Job,
}

/// A server that has accepted us.
pub struct Server {
    library: &'static Functions,
    me: Process,
    watched: &'static UnixStream,
}

impl Server {
    pub fn connect(library: Functions) -> Result<Self> {
        let library = &*Box::leak(Box::new(library));
        let (near, far) = UnixStream::pair().map_err(Error::new)?;
        let (watched, _) = HANG_UP.get_or_init(|| (Held::new(near), Held::new(far)));
        // The library starts a thread, which takes its name and its signal mask from this one.
        let init = spawn(|| {
            let mut me = Process::NONE;
            // SAFETY: it writes one name.
            (unsafe { (library.init)(&raw mut me, null(), 0) }, me)
        });
        let (status, me) = init?.join().map_err(|_| error!("PMIx_Init has panicked"))?;
        let server = Self { library, me, watched };
        server.check("PMIx_Init", status)?;

        extern "C" fn registered(_: Status, _: usize, _: *mut c_void) {}
        static CODES: [Status; 3] = abi::SERVER_LOST;
        let (codes, count) = (CODES.as_ptr(), CODES.len());
        // SAFETY: the codes and both functions last for ever.
        unsafe { (library.register)(codes, count, null(), 0, on_loss, registered, null_mut()) };
        Ok(server)
    }

    /// A number that the launcher has stored about a rank, or about the job.
    pub fn number(&self, rank: Option<u32>, key: &str) -> Option<u32> {
        match self.datum(rank.unwrap_or(abi::WILDCARD), key, Reach::Host) {
            Ok(Some(Datum::Number(number))) => Some(number),
            _ => None,
        }
    }

    /// A text that the launcher has stored about a rank, or what the rank has put.
    pub fn get(&self, rank: u32, key: &str, reach: Reach) -> Result<Option<Vec<u8>>> {
        match self.datum(rank, key, reach)? {
            Some(Datum::Bytes(bytes)) => Ok(Some(bytes)),
            _ => Ok(None),
        }
    }

    fn datum(&self, rank: u32, key: &str, reach: Reach) -> Result<Option<Datum>> {
        let limit = match reach {
            Reach::Host => Info::new(c"pmix.immediate", Value::yes()),
            Reach::Job => Info::new(c"pmix.timeout", Value::int(REPLY_TIMEOUT)),
        };
        let (owner, key, mut value) = (self.me.sibling(rank), c_string(key)?, null_mut());
        // SAFETY: the arguments outlive the call, which writes one pointer.
        let status = unsafe { (self.library.get)(&owner, key.as_ptr(), &limit, 1, &raw mut value) };
        if status == abi::NOT_FOUND {
            return Ok(None);
        }
        self.check("PMIx_Get", status)?;
        // SAFETY: the library has allocated the value with malloc, and handed it over.
        Ok((!value.is_null()).then(|| unsafe {
            let datum = value.read().take();
            libc::free(value.cast());
            datum
        }))
    }

    /// Stores a value, which every rank can get after the next fence.
    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let (key, mut value) = (c_string(key)?, Value::bytes(bytes));
        // SAFETY: the library copies both before it returns.
        self.check("PMIx_Put", unsafe { (self.library.put)(abi::GLOBAL, key.as_ptr(), &mut value) })
    }

    /// Waits until every rank has called this, or until `may_end`, which runs at intervals, fails.
    pub fn fence(&self, mut may_end: impl FnMut() -> Result<()>) -> Result<()> {
        /// The fence's state, which belongs to the library until the library calls back.
        struct Fence {
            collect: Info,
            done: Sender<Status>,
        }
        unsafe extern "C" fn done(status: Status, fence: *mut c_void) {
            // SAFETY: it is the box from below, and the library calls back once.
            let _ = unsafe { Box::from_raw(fence.cast::<Fence>()) }.done.send(status);
        }
        // SAFETY: it has no precondition.
        self.check("PMIx_Commit", unsafe { (self.library.commit)() })?;
        let (sender, outcome) = mpsc::channel();
        let collect = Info::new(c"pmix.collect", Value::yes());
        let fence = Box::into_raw(Box::new(Fence { collect, done: sender }));
        // SAFETY: the box lives until `done`, which the library calls only if it has taken the fence.
        unsafe {
            let collect = &raw const (*fence).collect;
            match (self.library.fence)(null(), 0, collect, 1, done, fence.cast()) {
                abi::SUCCESS => {}
                status => done(status, fence.cast()),
            }
        }
        loop {
            match outcome.recv_timeout(CHECK_INTERVAL) {
                Ok(status) => return self.check("PMIx_Fence", status),
                Err(_) if IS_LOST.load(Ordering::Relaxed) => return Err(error!("it is gone")),
                Err(_) => may_end()?,
            }
        }
    }

    fn about_name(&self, call: &str, status: Status) -> Result<bool> {
        match status {
            abi::NOT_FOUND | abi::NOT_SUPPORTED => Ok(false),
            _ => self.check(call, status).map(|()| true).map_err(server_error),
        }
    }

    fn check(&self, call: &str, status: Status) -> Result<()> {
        if matches!(status, abi::SUCCESS | abi::OPERATION_SUCCEEDED) {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any number.
        let name = unsafe { CStr::from_ptr((self.library.describe)(status)) };
        Err(error!("{call} failed with {} ({status})", name.to_string_lossy()))
    }
}

impl direct::Server for Server {
    fn rank(&self) -> u32 {
        self.me.rank
    }

    fn publish(&self, name: &str, port: &[u8]) -> Result<()> {
        let entry = Info::new(&c_string(name)?, Value::bytes(port));
        // SAFETY: the entry and the port outlive the call.
        match self.about_name("PMIx_Publish", unsafe { (self.library.publish)(&entry, 1) })? {
            true => Ok(()),
            false => Err(error!(
                "this PMIx launcher keeps no names; start the job with mpirun or srun --mpi=pmi2"
            )),
        }
    }

    fn unpublish(&self, name: &str) -> Result<()> {
        let name = c_string(name)?;
        let names = [name.as_ptr(), null()];
        // SAFETY: the list ends with a null pointer.
        let status = unsafe { (self.library.unpublish)(names.as_ptr(), null(), 0) };
        self.about_name("PMIx_Unpublish", status).map(drop)
    }

    fn lookup(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut entry = Published::wanted(&c_string(name)?);
        // SAFETY: it fills the one entry.
        let status = unsafe { (self.library.lookup)(&raw mut entry, 1, null(), 0) };
        self.about_name("PMIx_Lookup", status)?;
        // SAFETY: the value is empty, or the library has filled it for us.
        match unsafe { entry.value.take() } {
            Datum::Bytes(port) => Ok(Some(port)),
            _ => Ok(None),
        }
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: it has no precondition.
        self.check("PMIx_Finalize", unsafe { (self.library.finalize)(null(), 0) })
            .map_err(server_error)
    }

    fn abort(&self, status: u8) {
        let (abort, (answered, answer)) = (self.library.abort, mpsc::channel());
        // SAFETY: the message is a C string, and no list of processes means all.
        let ask = move || answered.send(unsafe { abort(status.into(), c"".as_ptr(), null(), 0) });
        if !IS_LOST.load(Ordering::Relaxed) && spawn(ask).is_ok() {
            let _ = answer.recv_timeout(ABORT_TIMEOUT);
        }
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watched.as_fd()
    }
}

/// The handler for a lost server. It runs on `libpmix`'s thread.
unsafe extern "C" fn on_loss(
    _: usize,
    _: Status,
    _: *const Process,
    _: *mut Info,
    _: usize,
    _: *mut Info,
    _: usize,
    handled: Option<Handled>,
    event: *mut c_void,
) {
    IS_LOST.store(true, Ordering::Relaxed);
    if let Some((_, far)) = HANG_UP.get() {
        let _ = far.shutdown(Shutdown::Both);
    }
    if let Some(handled) = handled {
        // SAFETY: this is how a handler gives the event back, with no results.
        unsafe { handled(abi::SUCCESS, null_mut(), 0, None, null_mut(), event) };
    }
}

/// Starts a thread that takes none of the program's signals.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let thread = opal::sys::threads::spawn("skein-pmix", work);
    thread.map_err(|error| error!("no thread can be started for it: {error}"))
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(Error::new)
}
