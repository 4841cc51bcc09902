//! The start and the end of an engine: joining the job, finding the peers, and leaving.

mod fork;
pub(crate) mod service;
pub(crate) mod wireup;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use opal::btl::{Kind, Transports};
use opal::class::{FastMap, Slab};
use opal::mca::Settings;
use opal::progress::handover::Owner;
use opal::sys::registry;
use orte::client::Client;

use crate::diagnosis::Call;
use crate::engine::{Awaited, Context, Engine, State, Tasks, WaitPolicy};
use crate::group::Group;
use crate::mtl::{Limits, Mtl, Tuning};
use crate::osc::Osc;
use crate::{Error, ErrorClass, Result};

pub(crate) fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Other, cause)
}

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
        let wireup::Opened { transports, second, wake_socket } = wireup::open(&client, &settings)?;

        let oversubscribed = settings.mpi_yield_when_idle.unwrap_or(job.oversubscribed());
        let tuning = Tuning {
            eager_limit: settings.btl_sm_eager_limit,
            remote_eager_limits: Kind::ALL.map(|kind| match kind {
                Kind::Openib => settings.btl_openib_eager_limit,
                Kind::Tcp => settings.btl_tcp_eager_limit,
            }),
            first_remote: wireup::first_remote(&client),
            limits: Limits {
                budget: settings.mtl_flowctl_budget,
                cap: (!settings.mtl_flowctl_strict).then_some(settings.mtl_flowctl_max_budget),
                stall: Duration::from_secs(settings.mtl_flowctl_stall.into()),
            },
            pull_first: oversubscribed,
        };
        let mut state = State {
            comms: Slab::new(),
            contexts: FastMap::default(),
            mtl: Mtl::new(tuning, (job.name().rank, job.size())),
            osc: Osc::default(),
            windows: Slab::new(),
            tasks: Tasks::default(),
            dpm: Box::default(),
            transports,
            channel: None,
            wait_policy: WaitPolicy::new(oversubscribed),
            call: Call::named(&"MPI_Init"),
            sleepers: Default::default(),
            observer: None,
            buffers: Default::default(),
            pairings: Default::default(),
            outputs: Default::default(),
            made_from_groups: FastMap::default(),
            spares: Default::default(),
            coll_segments: crate::coll::CollSegments::new(settings.coll_sm_max_memory),
            stall: Default::default(),
            failover: Default::default(),
            client: Arc::clone(&client),
            arrivals: 0,
            knows_neighbours: false,
            started_with_sm: settings.btl.allows("sm"),
            unsavable: 0,
            lost_peers: None,
        };
        state.open_channel(second);
        if settings.mpi_check {
            state.mtl.check_messages();
        }
        let me = job.name();
        let root = Context::from_bits(me.job.0);
        state.add_comm(root.derive(0), Group::job(me.job, job.size()), None)?;
        state.add_comm(root.derive(1 + u64::from(me.rank)), Group::new(vec![me]), None)?;

        let state = Owner::new(state);
        state.enter().dpm.borrower = Some(state.borrower());
        let service = service::start(&client, &state.enter(), &state.borrower(), wake_socket)
            .map_err(|error| failure(format_args!("cannot start the service thread: {error}")))?;
        tracing::debug!("rank {} has started, and holds {}", me.rank, registry::inventory());
        let engine = Self { state, client, settings, service: Arc::new(Mutex::new(service)) };
        if engine.settings.bulk_connect {
            engine.enter().connect_all()?;
        }
        engine.enter().meet_parents()?;
        engine.observe(&engine.settings);
        opal::sys::netns::borrow_from(None);
        engine.offer_whole_snapshots();
        Ok(engine)
    }

    /// Leaves the job, once every rank has come here. No operation may follow. In a forked child it
    /// does nothing.
    pub fn finalize(&self) -> Result<()> {
        if self.is_forked() {
            return Ok(());
        }
        // Until the last rank is here, somebody may still want a message that we hold.
        let mut inside = self.enter_as(&"MPI_Finalize");
        inside.end_observation()?;
        inside.last_barrier()?;
        inside.unsavable += 1;
        // Until now another job may have learnt of this one's death only from our connection.
        inside.leave_other_jobs();
        inside.wait_until(Awaited::Flush, |state| state.mtl.is_flushed() && state.osc.is_flushed());
        if inside.job_uses_network() {
            // What we have sent may yet need a replay, which the service thread sees to.
            inside.transports.network.flush();
            inside.outside(|| self.client.fence()).map_err(failure)?;
        }
        let dpm = std::mem::take(&mut inside.dpm);
        drop(inside);
        drop(dpm);
        self.leave()
    }

    /// Closes the transports and leaves the job, without waiting for any rank.
    pub(crate) fn leave(&self) -> Result<()> {
        drop(self.service.lock().unwrap_or_else(PoisonError::into_inner).take());
        self.enter().channel = None;
        self.enter().transports = Transports::default();
        self.client.finalize().map_err(failure)
    }
}
