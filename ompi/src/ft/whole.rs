//! The library's part in a snapshot of the whole process. On the runtime's thread, it takes the
//! core from the program, quiesces all traffic, and after a restore opens the transports again.
//!
//! The program's threads may be anywhere outside the core, or in a wait. Links keep their numbers,
//! and shared memory its addresses, so whatever those threads hold stays valid.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use opal::progress::handover::Borrower;
use opal::progress::service::Service;
use orte::client::{Checkpointer, Client, Library, Resumed, Stop, Verdict};

use crate::core::Core;
use crate::error::failure;
use crate::mtl::{Mtl, Quiesce};
use crate::{Result, coll, comm, diagnosis, dpm, stall, wireup};

/// How long a call may hold the core, and traffic may go on, before a snapshot is given up.
const CORE_TIMEOUT: Duration = Duration::from_secs(5);
const QUIESCE_TIMEOUT: Duration = Duration::from_secs(60);

/// After this many idle polls in a row, the thread sleeps for `IDLE_SLEEP` between polls.
const QUIET_POLLS: u32 = 16;
const IDLE_SLEEP: Duration = Duration::from_micros(20);

struct SnapshotHandler {
    borrower: Borrower<Core>,
    service: Arc<Mutex<Option<Service>>>,
}

/// From now on the runtime may save this process, if the job takes snapshots.
pub(crate) fn offer_whole_snapshots(
    client: &Arc<Client>,
    borrower: Borrower<Core>,
    service: Arc<Mutex<Option<Service>>>,
) {
    let handler = SnapshotHandler { borrower, service };
    let on_snapshot = move |stop: &mut Stop| {
        handler.borrower.borrow_within(CORE_TIMEOUT, |core| handler.on_snapshot(core, stop));
    };
    // SAFETY: the handler names only the rings, which it makes anew, and the collective segments.
    unsafe { client.offer_whole(on_snapshot) };
}

impl SnapshotHandler {
    /// Quiesces and saves this rank. If this returns without having voted or refused, the runtime
    /// reports the rank as busy.
    fn on_snapshot(&self, core: &mut Core, stop: &mut Stop) {
        if core.client.checkpointer().is_some_and(Checkpointer::names_state) {
            return;
        }
        if let Some(why) = dpm::obstacle_to_snapshot(core) {
            return stop.refuse(why);
        }
        if core.uninterrupted_calls != 0 {
            return;
        }
        let before = core.frames_received();
        core.sleepers.on_interruption(before);
        if quiesce_whole_job(core, stop) {
            let has_verbs = core.transports.network.uses_device();
            let rings = core.transports.sm().memory();
            let must_share_host = comm::has_split_by_host(core);
            let mut library = Library { rings, has_verbs, must_share_host, ..Library::default() };
            coll::list_segments(core, &mut library);
            if let Some(resumed) = stop.save(library)
                && let Err(error) = resumed.map_err(failure).and_then(|it| self.resume(core, it))
            {
                let rank = core.job().name().rank;
                core.client.abort(1, &format!("rank {rank} cannot resume: {error}"))
            }
        }
        // The progress made here may have completed what a sleeping call waits for.
        if core.frames_received() != before {
            core.sleepers.on_activity();
            core.transports.sm().doorbell().inspect(|doorbell| doorbell.wake());
        }
    }

    fn resume(
        &self,
        core: &mut Core,
        Resumed { settings, detached_segments }: Resumed,
    ) -> Result<()> {
        let client = Arc::clone(&core.client);
        let wireup::Opened { transports, rdma_transports, wake_socket } =
            wireup::open(&client, &settings)?;
        let mut old = std::mem::replace(&mut core.transports, transports);
        // The devices are gone, and their library would wait for them.
        old.network.leak_devices();
        std::mem::forget(core.rdma_endpoint.take());
        let oversubscribed = settings.mpi_yield_when_idle.unwrap_or(client.job().oversubscribed());
        core.wait_policy.renew(oversubscribed);
        stall::on_restore(core);
        let links = core.mtl.on_restore(oversubscribed);
        core.open_rdma_endpoint(rdma_transports);
        for link in links {
            let peer = core.peer_of(link);
            core.link_to(peer)?;
        }
        coll::detach_segments(core, &detached_segments);
        let service =
            diagnosis::start_service(core, &self.borrower, wake_socket).map_err(failure)?;
        *self.service.lock().unwrap_or_else(PoisonError::into_inner) = service;
        old.sm().doorbell().inspect(|doorbell| doorbell.wake());
        Ok(())
    }
}

/// Polls until `done`, which is told how many polls in a row have found nothing.
fn poll_until(core: &mut Core, mut done: impl FnMut(&mut Core, u32) -> bool) {
    let mut idle = 0;
    while !done(core, idle) {
        idle = if core.poll_and_count() { 0 } else { idle + 1 };
        if idle > QUIET_POLLS {
            std::thread::sleep(IDLE_SLEEP);
        }
    }
}

/// Waits until no message is in flight, and none can be sent until a rank's program runs again. All
/// ranks must call it.
///
/// One round leaves nothing in flight that was sent before it, but what arrives may call for an
/// answer. So rounds follow each other until one has brought nothing to any rank.
fn quiesce_whole_job(core: &mut Core, stop: &mut Stop) -> bool {
    let Ok(tree) = core.quiesce_tree().map_err(|error| stop.refuse(error.to_string())) else {
        return false;
    };
    let began = Instant::now();
    let mut verdict = stop.vote(false, &mut || core.poll_and_count());
    while verdict == Verdict::Again {
        poll_until(core, |_, idle| idle > 0);
        let (was_idle, frames) =
            (core.mtl.has_no_transfers() && core.rma.has_no_transfers(), core.frames_received());
        let mut is_quiesced = false;
        poll_until(core, |core, _| {
            is_quiesced = is_quiesced || core.mtl.quiesce(&tree);
            core.mtl.flush(&mut core.transports);
            is_quiesced && core.mtl.is_flushed()
        });
        core.transports.network.flush();
        let is_quiet = was_idle && core.frames_received() == frames;
        if !is_quiet && began.elapsed() > QUIESCE_TIMEOUT {
            stop.refuse(format!("has traffic that has not ended after {QUIESCE_TIMEOUT:?}"));
            return false;
        }
        verdict = stop.vote(is_quiet, &mut || core.poll_and_count());
    }
    verdict == Verdict::Go
}
