//! What a rank tells `mpirun` of its state, and above all which ranks could end its wait.
//!
//! A deadlock is declared on the strength of that list, so it must never be too short. In case of
//! doubt it names every rank, or no list is given.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opal::net::PeerId;
use opal::progress::handover::Borrower;
use opal::progress::service::{Event, Service};
use opal::sys::job_socket::JobSocket;
use opal::sys::threads;
use orte::proto::name::{JobId, Name};
use orte::proto::note::{self, Activity, Blocked, Note, Ranks, Tally};

use super::describe;
use crate::core::{Awaited, Core, service};
use crate::interjob;
use crate::mtl::Mtl;
use crate::request::{Envelope, RequestId, Stage};

/// A rank reports a stall to `mpirun` when nothing has happened in it for this long.
const STALL: Duration = Duration::from_secs(2);

/// A program counts as polling if it polled without success this recently.
const STILL_POLLING: Duration = Duration::from_millis(100);

/// How many times the service thread samples the core to answer a survey, and the interval.
const SAMPLES: usize = 8;
const BETWEEN_SAMPLES: Duration = Duration::from_micros(250);

/// Starts the service thread, if there is anybody to answer, and has it answer `mpirun`'s surveys.
pub(crate) fn start_service(
    core: &Core,
    borrower: &Borrower<Core>,
    wake_socket: Option<Arc<JobSocket>>,
) -> io::Result<Option<Service>> {
    let service = service::start(core, borrower, wake_socket)?;
    let Some(thread) = service.as_ref().filter(|_| core.client.is_under_mpirun()) else {
        return Ok(service);
    };
    let (client, borrower) = (Arc::clone(&core.client), borrower.clone());
    let job_socket = Arc::new(JobSocket::open(*client.job().key())?);
    client.note(Note::Reachable(job_socket.address()));
    thread.watch(Arc::clone(&job_socket), Event::Readable, move || {
        while let Ok(Some(survey)) = job_socket.receive() {
            client.note(Note::Answer(survey.label, sample(&borrower)));
        }
    })?;
    Ok(service)
}

fn sample(borrower: &Borrower<Core>) -> Activity {
    let mut found = Activity::Computing;
    for _ in 0..SAMPLES {
        match borrower.try_borrow(activity) {
            None => found = Activity::Communicating,
            Some(Activity::Computing) => {}
            Some(activity) => return activity,
        }
        std::thread::sleep(BETWEEN_SAMPLES);
    }
    found
}

/// Notes that a sleeper has polled, and found its wait not over.
pub(crate) fn on_sleeper_polled(core: &mut Core, key: usize) {
    core.sleepers.all[key].polls += 1;
    if core.sleepers.all[key].polls == 1 {
        let frames = core.frames_received();
        core.sleepers.carry_over(frames);
    }
    if core.sleepers.timed_from.is_none_or(|from| from.elapsed() < STALL) {
        return;
    }
    core.sleepers.timed_from = Some(Instant::now());
    if let stalled @ Blocked { awaited_ranks: Some(_), polls: 1.., .. } = blocked(core)
        && core.client.can_note()
    {
        core.client.note(Note::Stalled(stalled));
        // A process of another job may exit without notice, so this rank checks again later.
        core.sleepers.timed_from = interjob::knows_other_jobs(core).then(Instant::now);
    }
}

fn activity(core: &mut Core) -> Activity {
    if core.sleepers.all.is_empty() {
        let polled = core.sleepers.polled.filter(|(_, when)| when.elapsed() < STILL_POLLING);
        return polled.map_or(Activity::Computing, |(call, _)| Activity::Polling((*call).into()));
    }
    // `mpirun` forgets the stalls of the ranks that it surveys, so the timer starts again.
    core.sleepers.timed_from.get_or_insert_with(Instant::now);
    let (waits, hints, tallies) = (describe::waits(core), describe::hints(core), tallies(core));
    Activity::Blocked(Blocked { waits, hints, tallies, ..blocked(core) })
}

/// The report of a blocked rank without its descriptions, which is all that a stall needs.
fn blocked(core: &mut Core) -> Blocked {
    // A lost link is no deadlock: the core ends the job, and names the true cause.
    let is_idle = core.check_all_members().is_ok() && core.mtl.waits_for_input();
    let awaited = is_idle.then(|| awaited_ranks(core)).flatten();
    let sleepers = || core.sleepers.all.iter().map(|(_, sleeper)| sleeper);
    let call = sleepers().next().map_or("a call", |it| it.call);
    Blocked {
        name: core.job().name(),
        generation: core.sleepers.generation,
        polls: sleepers().map(|it| it.polls).min().unwrap_or(0),
        lasted: sleepers().map(|it| it.since.elapsed()).min().unwrap_or_default(),
        waits: Vec::new(),
        tallies: Vec::new(),
        hints: Vec::new(),
        awaited_ranks: awaited.map(|all| interjob::without_departed(core, call, all)),
    }
}

fn tallies(core: &mut Core) -> Vec<Tally> {
    let tally = |(PeerId(job, rank), sent, received)| Tally {
        peer: Name { job: JobId(job), rank: rank as u32 },
        sent,
        received,
    };
    core.transports.network.traffic().into_iter().map(tally).collect()
}

/// The ranks whose calls could wake this rank's sleeping calls, once its messages have stopped
/// moving. Returns `None` if something other than a rank's call could wake them too.
pub(crate) fn awaited_ranks(core: &mut Core) -> Option<Vec<Ranks>> {
    let links = core.rma.active_links().to_vec();
    if !core.rma.is_flushed()
        || !links.into_iter().all(|link| core.rma.is_idle(link, false))
        || core.tasks.must_be_polled()
    {
        return None;
    }
    let awaited = Vec::from_iter(core.sleepers.awaited());
    // Any thread can store to memory or complete a generalised request, whatever the level.
    let is_generalised = |id, stage| stage == Stage::Working && !core.tasks.has(id);
    let needs_no_call = awaited.iter().any(|it| matches!(it, Awaited::Memory))
        || core.mtl.requests().iter().any(|(id, it)| is_generalised(id, it.stage));
    if (core.wait_policy.threaded || needs_no_call)
        && threads::program_thread_count() != Some(awaited.len())
    {
        return None;
    }
    // A task may send when any of its members does.
    let mut names = core.tasks.are_idle().then(Vec::new);
    for awaited in awaited {
        let more = match awaited {
            Awaited::Request(id) => partners(core, id),
            Awaited::Probe(_, pattern) => senders(core, pattern),
            Awaited::Collective(comm) => core.comm(comm).ok().map(|it| it.members().collect()),
            Awaited::AnyRequest | Awaited::BufferedSends => all_partners(core),
            // Traffic on the RDMA endpoint is not counted, so some may still be in flight.
            Awaited::Memory if core.rdma_endpoint.is_none() => None,
            Awaited::Memory
            | Awaited::Outside
            | Awaited::Connections
            | Awaited::Targets
            | Awaited::Flush => return None,
        };
        names = names.zip(more).map(|(names, more)| [names, more].concat());
    }
    Some(names.filter(|names| !names.is_empty()).map_or_else(|| all_known_ranks(core), note::runs))
}

/// The ranks that can complete a request, if they are known.
fn partners(core: &mut Core, id: RequestId) -> Option<Vec<Name>> {
    let request = core.mtl.requests().get(id)?;
    match (request.stage, request.link) {
        (Stage::Posted, _) => senders(core, request.envelope),
        (Stage::Announced, link) => Some(vec![core.peer_of(link)]),
        _ => None,
    }
}

fn all_partners(core: &mut Core) -> Option<Vec<Name>> {
    let ids = core.mtl.requests().iter().map(|(id, _)| id);
    let mut names = std::collections::BTreeSet::new();
    for id in Vec::from_iter(ids.filter(|&id| core.is_pending(id))) {
        names.extend(partners(core, id)?);
    }
    Some(names.into_iter().collect())
}

/// The ranks whose messages match `pattern`, or `None` if its communicator has been freed.
pub(crate) fn senders(core: &Core, pattern: Envelope) -> Option<Vec<Name>> {
    let comm = core.comm(core.comm_with(pattern.context)?).ok()?;
    Some(match pattern.source {
        Envelope::ANY => (0..comm.peers()).map(|rank| comm.peer(rank)).collect(),
        source => vec![comm.peer(source)],
    })
}

/// All ranks of this job, and those of other jobs that this rank knows.
pub(crate) fn all_known_ranks(core: &mut Core) -> Vec<Ranks> {
    let (job, size, tallies) = (core.job().name().job, core.job().size(), tallies(core));
    let known = core.comms.iter().flat_map(|(_, comm)| comm.members());
    let known = known.chain(tallies.iter().map(|tally| tally.peer));
    [note::runs(known.filter(|name| name.job != job)), vec![(job, 0..size)]].concat()
}
