//! What stays the same when a process is saved and another is restored from it: its identity and
//! its clock. Each restored process is a new *incarnation* of the first.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::time::ClockId;

static RESTORES: AtomicU32 = AtomicU32::new(0);
/// The process ids of the first incarnation and of this one. Both are zero until the first restore.
static FIRST_ID: AtomicU32 = AtomicU32::new(0);
static PRESENT_ID: AtomicU32 = AtomicU32::new(0);

/// How often this process has been restored.
#[inline]
pub fn count() -> u32 {
    RESTORES.load(Relaxed)
}

/// The process id of the first incarnation. A forked child has its own.
pub fn process_id() -> u32 {
    let id = std::process::id();
    if id == PRESENT_ID.load(Relaxed) { FIRST_ID.load(Relaxed) } else { id }
}

/// The monotonic clock. It goes on across a restore, and counts the time between the incarnations.
#[inline]
pub fn elapsed() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default()
}

/// Seconds since the first call. A recent origin keeps nanoseconds within a double's precision.
pub fn seconds() -> f64 {
    static ORIGIN: LazyLock<Duration> = LazyLock::new(elapsed);
    let origin = *ORIGIN;
    elapsed().saturating_sub(origin).as_secs_f64()
}

/// Begins the next incarnation of the process whose [`process_id`] was `first_id`.
///
/// # Safety
/// The caller must be the only thread of a process that has just been restored. The library assumes
/// that what earlier incarnations registered with the kernel is gone, and does not withdraw it.
pub unsafe fn begin_next(first_id: u32) {
    FIRST_ID.store(first_id, Relaxed);
    PRESENT_ID.store(std::process::id(), Relaxed);
    RESTORES.fetch_add(1, Relaxed);
}
