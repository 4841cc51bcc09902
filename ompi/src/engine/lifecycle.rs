//! The start and the end of an engine: joining the job, finding the peers, and leaving.

use std::mem::take;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use opal::btl::Transports;
use opal::mca::Settings;
use opal::progress::handover::Owner;
use opal::sys::registry;
use orte::client::Client;

use super::Engine;
use crate::coll::{self, CollSegments};
use crate::core::{Awaited, Core, OnLostLink};
use crate::dpm::{self, Dpm};
use crate::error::failure;
use crate::group::Group;
use crate::interjob::{self, OtherJobs};
use crate::mtl::{Checking, Limits, Mtl, Tuning};
use crate::request::Context;
use crate::{Result, diagnosis, ft, wireup};

impl Engine {
    /// Joins the job that started this process, or makes it a job of its own.
    ///
    /// # Safety
    /// The engine is untyped, and like C's MPI it trusts its caller, here and on the other ranks.
    /// Every use of it must follow MPI's rules: an id, place or request is used only while its
    /// object exists, an access stays inside its window or region, and a buffer stays lent until
    /// its operation is complete. Safe code reaches an engine only through [`Mpi`](crate::Mpi).
    ///
    /// ```compile_fail,E0133
    /// let engine = ompi::engine::Engine::start();
    /// ```
    pub unsafe fn start() -> Result<Self> {
        let settings = Settings::load().map_err(failure)?;
        opal::trace::init(&settings);
        let client = Arc::new(Client::start(&settings).map_err(failure)?);
        let job = client.job();
        let wireup::Opened { transports, rdma_transports, wake_socket } =
            wireup::open(&client, &settings)?;

        let oversubscribed = settings.mpi_yield_when_idle.unwrap_or(job.oversubscribed());
        let tuning = Tuning {
            eager_limit: settings.btl_sm_eager_limit,
            first_remote: wireup::link_order(&client).first_remote(),
            limits: Limits {
                budget: settings.mtl_flowctl_budget,
                cap: (!settings.mtl_flowctl_strict).then_some(settings.mtl_flowctl_max_budget),
                stall: Duration::from_secs(settings.mtl_flowctl_stall.into()),
            },
            pull_first: oversubscribed,
        };
        let mut core = Core::new(Arc::clone(&client), transports, tuning, oversubscribed);
        // A job that takes snapshots recovers from a lost link by going back to one.
        if client.checkpointer().is_some() {
            core.on_lost_link(OnLostLink::AlwaysEndJob);
        }
        *core.upper.get_mut() = CollSegments::new(&settings);
        core.open_rdma_endpoint(rdma_transports);
        if settings.mpi_check {
            core.mtl.check_messages();
        }
        let me = job.name();
        let root = Context::from_bits(me.job.0);
        core.add_comm(root.derive(0), Group::job(me.job, job.size()), None)?;
        core.add_comm(root.derive(1 + u64::from(me.rank)), Group::new(vec![me]), None)?;

        let core = Owner::new(core);
        core.enter().upper.get_mut::<OtherJobs>().borrower = Some(core.borrower());
        let service = diagnosis::start_service(&core.enter(), &core.borrower(), wake_socket)
            .map_err(|error| failure(format_args!("cannot start the service thread: {error}")))?;
        tracing::debug!("rank {} has started, and holds {}", me.rank, registry::inventory());
        let engine = Self { core, client, settings, service: Arc::new(Mutex::new(service)) };
        if engine.settings.bulk_connect {
            engine.enter().connect_all()?;
        }
        dpm::connect_to_parents(&mut engine.enter())?;
        if diagnosis::observe(&mut engine.enter(), &engine.settings) {
            engine.core.disable_fast_path();
        }
        opal::sys::netns::borrow_from(None);
        ft::offer_whole_snapshots(
            &engine.client,
            engine.core.borrower(),
            Arc::clone(&engine.service),
        );
        Ok(engine)
    }

    /// Leaves the job, once every rank has come here. No operation may follow. In a forked child it
    /// does nothing.
    pub fn finalize(&self) -> Result<()> {
        if self.is_forked() {
            return Ok(());
        }
        // Until the last rank is here, somebody may still want a message that we hold.
        let mut core = self.enter_as(&"MPI_Finalize");
        core.end_job_if_member_lost();
        core.on_lost_link(OnLostLink::AlwaysEndJob);
        diagnosis::end_observation(&mut core)?;
        coll::last_barrier(&mut core)?;
        core.uninterrupted_calls += 1;
        // Until now another job may have learnt of this one's death only from our connection.
        interjob::disconnect_all(&mut core)?;
        core.wait_until(Awaited::Flush, |core| core.mtl.is_flushed() && core.rma.is_flushed())?;
        if core.transports.network.is_open() && !core.upper.get::<OtherJobs>().has_opened_network {
            // What we have sent may yet need a replay, which the service thread sees to.
            core.transports.network.flush();
            core.unlocked(|| self.client.fence()).map_err(failure)?;
        }
        // The threads behind these may be waiting for the core.
        let threads: (Dpm, OtherJobs) = (take(core.upper.get_mut()), take(core.upper.get_mut()));
        drop(core);
        drop(threads);
        self.leave()
    }

    /// Closes the transports and leaves the job, without waiting for any rank.
    pub(crate) fn leave(&self) -> Result<()> {
        drop(self.service.lock().unwrap_or_else(PoisonError::into_inner).take());
        self.enter().rdma_endpoint = None;
        self.enter().transports = Transports::default();
        self.client.finalize().map_err(failure)
    }
}
