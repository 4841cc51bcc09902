//! What stays the same when a process is saved and another is restored from it: its identity, and
//! its clock. Each restored process is a new *life*.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};
use std::time::Duration;

use nix::time::ClockId;

static LIVES: AtomicU32 = AtomicU32::new(0);
/// The process ids of the first life and of this one, once there has been another.
static FIRST_ID: AtomicU32 = AtomicU32::new(0);
static PRESENT_ID: AtomicU32 = AtomicU32::new(0);
/// What [`elapsed`] is ahead of the monotonic clock, in nanoseconds.
static AHEAD: AtomicI64 = AtomicI64::new(0);

/// How often this process has been restored.
#[inline]
pub fn count() -> u32 {
    LIVES.load(Relaxed)
}

/// The process id of the first life. A forked child has its own.
pub fn process_id() -> u32 {
    let id = std::process::id();
    if id == PRESENT_ID.load(Relaxed) { FIRST_ID.load(Relaxed) } else { id }
}

#[inline]
fn read(clock: ClockId) -> Duration {
    clock.now().map(Duration::from).unwrap_or_default()
}

/// This host's monotonic clock.
#[inline]
pub fn monotonic() -> Duration {
    read(ClockId::CLOCK_MONOTONIC)
}

/// A monotonic clock that goes on from life to life, and counts the time between them.
#[inline]
pub fn elapsed() -> Duration {
    loop {
        let (life, ahead) = (count(), AHEAD.load(Relaxed));
        let now = monotonic().as_nanos() as i64;
        // A restore may have come in between.
        if count() == life {
            return Duration::from_nanos((now + ahead) as u64);
        }
    }
}

/// Seconds since the first call. A recent origin keeps nanoseconds within a double's precision.
pub fn seconds() -> f64 {
    static ORIGIN: LazyLock<Duration> = LazyLock::new(elapsed);
    let origin = *ORIGIN;
    elapsed().saturating_sub(origin).as_secs_f64()
}

/// The moment at which a process is saved.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    elapsed: Duration,
    date: Duration,
    process_id: u32,
}

impl Moment {
    /// The present one.
    pub fn now() -> Self {
        Self { elapsed: elapsed(), date: read(ClockId::CLOCK_REALTIME), process_id: process_id() }
    }
}

/// Begins the life that follows `saved`.
///
/// # Safety
/// The caller must be the only thread of a process that has just been restored. The library takes
/// the registrations of earlier lives for gone, and does not withdraw them.
pub unsafe fn begin_anew(saved: Moment) {
    let now = saved.elapsed + read(ClockId::CLOCK_REALTIME).saturating_sub(saved.date);
    AHEAD.store(now.as_nanos() as i64 - monotonic().as_nanos() as i64, Relaxed);
    FIRST_ID.store(saved.process_id, Relaxed);
    PRESENT_ID.store(std::process::id(), Relaxed);
    LIVES.fetch_add(1, Relaxed);
}
