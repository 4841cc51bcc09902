//! The registration cache: keeps the program's buffers registered with a device between uses.
//!
//! A registration pins pages, so it goes stale when its addresses get other pages. Only private
//! anonymous memory is cached, and only while the kernel reports its unmapping (`monitor`) and the
//! few calls that it does not report are intercepted (`unreported`). Anything else is registered
//! for each use. Neither `malloc` nor `munmap` is hooked.

mod journal;
mod memlock;
mod monitor;
mod table;
mod unreported;

use std::io;
use std::ops::Range;
use std::sync::Arc;

pub use memlock::check_memlock;
use monitor::{Cursor, Monitor};
use table::Table;

use crate::buffer::Buffer;
use crate::mca::Settings;
use crate::sys::{maps, threads};
use crate::verbs::{Access, Domain, Region};

/// The most registrations that one cache keeps.
pub const MAX_ENTRIES: usize = 4096;

/// What registers memory: a protection domain, except in tests.
pub trait Registrar {
    /// Keeps its memory registered until it is dropped.
    type Region;

    /// Registers the bytes at these addresses.
    ///
    /// # Safety
    /// The region's keys must be used only on memory that the program has lent to an operation.
    unsafe fn pin(&self, range: Range<usize>, access: Access) -> io::Result<Self::Region>;
}

impl Registrar for Arc<Domain> {
    type Region = Region;

    unsafe fn pin(&self, range: Range<usize>, access: Access) -> io::Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { Region::new(self, range.start as *mut u8, range.len(), access) }
    }
}

/// Keeps a buffer registered until it is dropped, which must be before the program has it back.
#[derive(Debug)]
pub struct Registration<R = Region>(Arc<R>);

impl<R> Registration<R> {
    /// The region, which may be larger than the buffer and have more access than was asked for.
    pub fn region(&self) -> &R {
        &self.0
    }

    /// Whether a cache also holds this registration. A clone of it makes this true as well.
    pub fn is_cached(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl<R> Clone for Registration<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl Registration {
    /// The key for this process's work requests.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.0.lkey()
    }

    /// The key for a peer's reads, writes and atomics.
    #[inline]
    pub fn rkey(&self) -> u32 {
        self.0.rkey()
    }
}

/// What a cache has done, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests that needed no new registration.
    pub hits: u64,
    /// Registrations made, cached or not.
    pub registered: u64,
    /// Registrations in the cache now.
    pub entries: usize,
    /// The bytes that those registrations cover.
    pub bytes: usize,
}

struct Cached<R> {
    region: Arc<R>,
    access: Access,
    /// No other thread was at work when this was registered. So the memory is not another thread's
    /// stack, which glibc may unmap from a thread that it no longer counts.
    made_alone: bool,
}

impl<R> Cached<R> {
    fn idle(&self) -> bool {
        Arc::strong_count(&self.region) == 1
    }
}

enum Watch {
    NotStarted,
    On(Arc<Monitor>),
    Off,
}

/// The registrations of one device.
pub struct Cache<D: Registrar = Arc<Domain>> {
    table: Table<Cached<D::Region>>,
    domain: D,
    watch: Watch,
    cursor: Cursor,
    limit: usize,
    page: usize,
    counts: Counts,
}

impl<D: Registrar> Cache<D> {
    /// An empty cache, as the parameters ask. It starts no thread until it is used.
    pub fn new(domain: D, settings: &Settings) -> Self {
        let limit = match settings.rcache_size_limit {
            _ if !settings.rcache_enable => 0,
            0 => usize::MAX,
            limit => limit,
        };
        Self::with_limit(domain, limit)
    }

    /// An empty cache that keeps at most `limit` bytes.
    pub fn with_limit(domain: D, limit: usize) -> Self {
        let (table, watch, page) = (Table::new(), Watch::NotStarted, maps::page_size());
        Self {
            table,
            domain,
            watch,
            cursor: Cursor::default(),
            limit,
            page,
            counts: Counts::default(),
        }
    }

    /// Registers a contiguous buffer that is not empty, with at least `access`.
    ///
    /// Memory that cannot be written is registered if `access` has no kind of write. After `ENOMEM`,
    /// which comes once every idle entry has been evicted, [`check_memlock`] may say why.
    pub fn register(
        &mut self,
        buffer: &Buffer,
        mut access: Access,
    ) -> io::Result<Registration<D::Region>> {
        let start = buffer.contiguous().filter(|_| !buffer.is_empty());
        let start = start.ok_or(io::ErrorKind::InvalidInput)? as usize;
        let end = start.checked_add(buffer.len()).filter(|end| *end <= usize::MAX - self.page);
        let range = start..end.ok_or(io::ErrorKind::InvalidInput)?;
        if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) {
            access |= Access::LOCAL_WRITE;
        }

        // An unmapping is reported after it has happened. Until then another thread can map the same
        // addresses and bring them here, so unless there is no other thread, the kernel is asked.
        let alone = threads::is_only_thread();
        let mut asked = false;
        loop {
            self.sweep();
            let found = self.table.find(&range, |cached| cached.access.serves(access));
            let (Some(cached), Watch::On(monitor)) = (found, &self.watch) else {
                return self.miss(range, access);
            };
            if asked || alone && cached.made_alone {
                self.counts.hits += 1;
                return Ok(Registration(Arc::clone(&cached.region)));
            }
            if !monitor.all_reports_read() {
                return self.pin(range, access).map(Registration);
            }
            asked = true;
        }
    }

    /// Releases the entries whose memory has gone, which would stay pinned until the next
    /// [`Cache::register`]. It costs a few loads when there are none.
    #[inline]
    pub fn sweep(&mut self) {
        let Watch::On(monitor) = &self.watch else { return };
        if !monitor.changes(&mut self.cursor, |range| self.table.remove(&range, |_| true)) {
            // The entries are leaked: in a forked child, releasing them would take them from the
            // parent.
            std::mem::forget(std::mem::replace(&mut self.table, Table::new()));
            self.watch = Watch::Off;
        }
    }

    /// Releases idle entries, oldest first, until `bytes` are free. False if there was none.
    ///
    /// The limit on locked memory is the process's, so this also helps a registration that failed
    /// elsewhere.
    pub fn evict(&mut self, bytes: usize) -> bool {
        let mut freed = 0;
        while freed < bytes
            && let Some(len) = self.table.evict(Cached::idle)
        {
            freed += len;
        }
        freed > 0
    }

    /// What this cache has done, and what it holds.
    pub fn counts(&self) -> Counts {
        Counts { entries: self.table.len(), bytes: self.table.bytes(), ..self.counts }
    }

    #[cold]
    fn miss(&mut self, range: Range<usize>, asked: Access) -> io::Result<Registration<D::Region>> {
        // Only the buffer's own pages are registered. `madvise` is reported before it drops pages,
        // so neighbouring pages could be pinned after their report and still be dropped.
        let pages = range.start / self.page * self.page..range.end.next_multiple_of(self.page);
        if pages.len() > self.limit || !self.start_watching(&pages) {
            return self.pin(range, asked).map(Registration);
        }

        // Keep the access of the entries replaced, or sends and receives would evict each other.
        let mut access = asked;
        self.table.remove_nested(&pages, |old| access = access.serving(old.access));
        while self.table.bytes() > self.limit - pages.len() || self.table.len() >= MAX_ENTRIES {
            if self.table.evict(Cached::idle).is_none() {
                return self.pin(range, asked).map(Registration);
            }
        }
        let region = match self.pin(pages.clone(), access) {
            // Some of the memory may be read-only.
            Err(_) if access != asked => {
                access = asked;
                self.pin(pages.clone(), access)
            }
            result => result,
        }?;
        let made_alone = threads::is_only_thread();
        self.table.insert(pages, Cached { region: Arc::clone(&region), access, made_alone });
        Ok(Registration(region))
    }

    fn start_watching(&mut self, pages: &Range<usize>) -> bool {
        if let Watch::NotStarted = self.watch {
            self.watch = Monitor::get().map(Watch::On).unwrap_or_else(|error| {
                tracing::info!("registrations are not cached, since changes to memory cannot be watched: {error}");
                Watch::Off
            });
            self.sweep();
        }
        matches!(&self.watch, Watch::On(monitor) if monitor.watch(pages))
    }

    /// Registers `range`, evicting for as long as that might help.
    fn pin(&mut self, range: Range<usize>, access: Access) -> io::Result<Arc<D::Region>> {
        use libc::{EFAULT, EINVAL, EOPNOTSUPP};
        loop {
            // SAFETY: keys leave only in a `Registration` of a `Buffer`, whose memory has been lent.
            match unsafe { self.domain.pin(range.clone(), access) } {
                Ok(region) => {
                    self.counts.registered += 1;
                    return Ok(Arc::new(region));
                }
                Err(error) => {
                    let hopeless =
                        matches!(error.raw_os_error(), Some(EFAULT | EINVAL | EOPNOTSUPP));
                    if hopeless || !self.evict(range.len()) {
                        return Err(error);
                    }
                }
            }
        }
    }
}
