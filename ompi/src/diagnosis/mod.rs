//! A rank's part in explaining its job: which call it is in, what it waits for (`status`,
//! `describe`), where its time goes (`recorder`), and whether it uses MPI rightly (`check`).
//!
//! Only the call's name is always kept. The rest costs nothing until a call sleeps, or `mpirun`
//! was given `--check`, `--profile` or `--timeline`.

mod check;
mod describe;
mod recorder;
mod status;

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use opal::buffer::Buffer;
use opal::datatype::Datatype;
use opal::mca::Settings;

pub(crate) use status::*;

use crate::Result;
use crate::coll::check::{CheckDue, is_collective};
use crate::core::{CallName, Core, CoreGuard};
use crate::mtl::Checking;
use recorder::Recorder;

/// When the present call began, if calls are observed.
#[derive(Clone, Copy, Default)]
pub(crate) struct CallStart(Option<Instant>);

/// Whether this process's calls are observed, and their record.
#[derive(Default)]
pub(crate) struct Observer {
    is_active: bool,
    recorder: Option<Box<Recorder>>,
}

// These are statics because buffers are also made while the core is not held.
static OBSERVED: AtomicBool = AtomicBool::new(false);
static CHECKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The size of the largest buffer of this thread's call.
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Does [`Buffer::typed`] for memory that the program names in a call, and records its size.
///
/// # Safety
/// The rules of [`Buffer::typed`] apply.
#[inline(always)]
pub unsafe fn program_buffer(base: *mut u8, count: usize, datatype: &Datatype) -> Buffer {
    if OBSERVED.load(Relaxed) {
        std::hint::cold_path();
        count_bytes(count * datatype.size());
        if CHECKED.load(Relaxed) {
            // SAFETY: the caller's promise.
            return unsafe { Buffer::keeping_type(base, count, datatype) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe { Buffer::typed(base, count, datatype) }
}

/// Notes that the call which this thread is making names a buffer of this size.
#[inline]
pub fn count_bytes(len: usize) {
    if OBSERVED.load(Relaxed) {
        BYTES.set(BYTES.get().max(len));
    }
}

/// Undoes [`count_bytes`], for buffers that go to no call.
pub(crate) fn forget_bytes() {
    BYTES.take();
}

/// Starts the observation that the parameters ask for. Returns whether they ask for any.
pub(crate) fn observe(core: &mut Core, settings: &Settings) -> bool {
    let recorder = core.client.is_under_mpirun().then(|| Recorder::new(settings)).flatten();
    let is_active = recorder.is_some() || settings.mpi_check;
    OBSERVED.fetch_or(is_active, Relaxed);
    CHECKED.fetch_or(settings.mpi_check, Relaxed);
    *core.upper.get_mut() = Observer { is_active, recorder: recorder.map(Box::new) };
    is_active
}

/// Whether buffers must be made by [`program_buffer`].
#[inline(always)]
pub fn is_observed(core: &Core) -> bool {
    core.upper.get::<Observer>().is_active
}

/// Notes that the program has made this call. [`end_call`] must follow.
#[inline(always)]
pub fn begin_call(core: &mut Core, name: CallName) {
    core.call.name = name;
    if is_observed(core) {
        begin_observed_call(core);
    }
}

/// Notes that the call returns.
#[inline(always)]
pub fn end_call(core: &mut Core) {
    if is_observed(core) {
        end_observed_call(core);
    }
}

#[cold]
#[inline(never)]
fn begin_observed_call(core: &mut Core) {
    *core.call.upper.get_mut() = CheckDue(core.mtl.is_checking() && is_collective(core.call.name));
    *core.call.upper.get_mut() = CallStart(Some(Instant::now()));
}

#[cold]
#[inline(never)]
fn end_observed_call(core: &mut Core) {
    let CallStart(began) = *std::mem::take(&mut core.call.upper).get();
    let (name, bytes) = (core.call.name, BYTES.take());
    let recorder = core.upper.get_mut::<Observer>().recorder.as_mut();
    if let Some(full) = recorder.zip(began).and_then(|(it, began)| it.add(name, began, bytes)) {
        core.client.note(full);
    }
    check::check_types(core);
}

/// Runs the last checks and sends the last notes, as the process leaves the job.
pub(crate) fn end_observation(core: &mut CoreGuard) -> Result<()> {
    if let Some(recorder) = core.upper.get_mut::<Observer>().recorder.take() {
        recorder.finish(recorder::routes(core)).for_each(|note| core.client.note(note));
    }
    if core.mtl.is_checking() { check::check_leftovers(core) } else { Ok(()) }
}
