//! The table through which a rank writes to files without a notification for each write.
//!
//! The watcher *grants* a descriptor a lease once it has saved what writes through it could
//! destroy. The rank notes each write in the lease's slot, and then makes the call with a [`PASS`]
//! that the filter lets through. The table is a mapped file in the journal, so those notes outlive
//! the rank and the watcher.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::time::{ClockId, clock_gettime};

/// A write with this sixth argument is not reported to the watcher.
pub const PASS: u64 = 0x736b_6569_6e9d_c4a7;
/// A write to this descriptor asks the watcher for the descriptor of a new table. Without a
/// watcher, the write fails with `EBADF`.
pub const ATTACH: i32 = -0x534b;

/// Set for processes whose files are watched.
pub const WATCHED_VARIABLE: &str = "SKEIN_CHECKPOINT_WATCHED";

/// How long a lease lasts. A host that has been fenced off changes no file after this time.
pub const TERM: Duration = Duration::from_secs(2);

pub const SLOTS: usize = 256;
pub const SIZE: usize = size_of::<Table>();
pub const SUFFIX: &str = ".skein-leases";

/// What a lease allows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// Any write, since the descriptor is not one of a file that is recorded.
    Free = 1,
    /// Any write, since the descriptor appends.
    Append = 2,
    /// Writes within the slot's window.
    Window = 3,
}

/// Packs a grant: the descriptor in the low 32 bits, two bits of [`Kind`], and a serial number.
pub fn grant(descriptor: i32, kind: Kind, serial: u64) -> u64 {
    u64::from(descriptor as u32) | (kind as u64) << 32 | serial << 34
}

pub fn descriptor_of(grant: u64) -> i32 {
    grant as i32
}

pub fn kind_of(grant: u64) -> Option<Kind> {
    [None, Some(Kind::Free), Some(Kind::Append), Some(Kind::Window)][(grant >> 32 & 3) as usize]
}

/// The clock that leases expire by, in nanoseconds since 1970.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_REALTIME_COARSE);
    time.map_or(u64::MAX, |time| Duration::from(time).as_nanos() as u64)
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Slot {
    /// The lease as `grant` packs it, or zero if there is no lease.
    pub grant: AtomicU64,
    until: AtomicU64,
    /// No write may end after the second offset. A write that starts before the first offset must
    /// continue the noted range, so that the notes claim no old byte that the job has left alone.
    window: [AtomicU64; 2],
    /// The smallest range that holds all writes at an offset, and the total length of all appends.
    written: [AtomicU64; 2],
    appended: AtomicU64,
    /// How many writes are between [`enter`](Self::enter) and [`leave`](Self::leave).
    writers: AtomicU64,
}

impl Slot {
    /// Grants a lease, whose notes begin with `written`.
    pub fn set_lease(&self, grant: u64, window: Range<u64>, written: Range<u64>, until: u64) {
        let values = [window.start, window.end, written.start, written.end, 0];
        let words = self.window.iter().chain(&self.written).chain([&self.appended]);
        words.zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        self.grant.store(grant, SeqCst);
        self.until.store(until, SeqCst);
    }

    /// Lets no more writes begin, and returns whether those that had begun are over.
    pub fn expire(&self) -> bool {
        self.until.store(0, SeqCst);
        self.writers.load(SeqCst) == 0
    }

    pub fn has_expired(&self) -> bool {
        match self.until.load(SeqCst) {
            u64::MAX => false,
            until => until <= now(),
        }
    }

    /// Begins a write, and returns whether another is under way.
    pub fn enter(&self) -> bool {
        self.writers.fetch_add(1, SeqCst) != 0
    }

    pub fn leave(&self) {
        self.writers.fetch_sub(1, SeqCst);
    }

    /// Notes a write if the window allows it, and returns whether it does.
    pub fn note_write(&self, range: Range<u64>) -> bool {
        let [scattered, last] = self.window.each_ref().map(|word| word.load(Relaxed));
        let [start, end] = self.written.each_ref().map(|word| word.load(Relaxed));
        if range.end > last || range.start < scattered && !(start..=end).contains(&range.start) {
            return false;
        }
        if range.start < start {
            self.written[0].fetch_min(range.start, SeqCst);
        }
        self.written[1].fetch_max(range.end, SeqCst);
        true
    }

    /// Notes a write to the end, which is always allowed.
    pub fn note_append(&self, bytes: u64) -> bool {
        if bytes != 0 {
            self.appended.fetch_add(bytes, SeqCst);
        }
        true
    }

    /// The range and the number of appended bytes that have been noted.
    pub fn notes(&self) -> (Range<u64>, u64) {
        let [start, end] = self.written.each_ref().map(|word| word.load(SeqCst));
        (start..end, self.appended.load(SeqCst))
    }
}

#[repr(C)]
pub struct Table([Slot; SLOTS]);

impl Table {
    pub fn slot(&self, descriptor: i32) -> &Slot {
        &self.0[descriptor as usize % SLOTS]
    }
}

pub struct Mapped(NonNull<Table>);

// SAFETY: a table consists of atomics.
unsafe impl Send for Mapped {}

impl Mapped {
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        let mut file = super::log::create(path)?;
        // Allocate the blocks now: on a full disk, a store to a sparse page would kill the rank.
        file.write_all(&[0; SIZE])?;
        Ok((Self::of(&file)?, file))
    }

    /// Maps a file that [`create`](Self::create) has made.
    pub fn of(file: &File) -> io::Result<Self> {
        let size = NonZeroUsize::new(SIZE).expect("it has slots");
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, and any bytes are a valid table.
        Ok(Self(unsafe { mmap(None, size, access, MapFlags::MAP_SHARED, file, 0) }?.cast()))
    }

    /// Leaves the table mapped for the life of the process.
    pub fn leak(self) -> NonNull<Table> {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl std::ops::Deref for Mapped {
    type Target = Table;

    fn deref(&self) -> &Table {
        // SAFETY: the table stays mapped until `self` is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: every reference to the table borrows `self`, so none is left.
        let _ = unsafe { munmap(self.0.cast(), SIZE) };
    }
}

/// Reads the notes of `grant` from the table at `path`, unless its slot has another grant by now.
pub fn read_notes(path: &Path, grant: u64) -> Option<(Range<u64>, u64)> {
    let bytes = std::fs::read(path).ok()?;
    let slot = bytes.chunks(size_of::<Slot>()).nth(descriptor_of(grant) as usize % SLOTS)?;
    let words = Vec::from_iter(slot.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)));
    let [held, _, _, _, start, end, appended, _] = words[..] else { return None };
    (held == grant).then_some((start..end, appended))
}
