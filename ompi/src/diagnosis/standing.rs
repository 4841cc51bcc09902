//! What a rank tells `mpirun` of its state, and above all which ranks could end its wait.
//!
//! A deadlock is declared on the strength of that list, so it must never be too short. Where in
//! doubt it is everybody, or there is none.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opal::class::Slab;
use opal::net::PeerId;
use opal::progress::handover::Borrower;
use opal::progress::service::{Event, Service};
use opal::sys::job_socket::JobSocket;
use opal::sys::threads;
use orte::client::Client;
use orte::proto::name::{JobId, Name};
use orte::proto::note::{self, Activity, Blocked, Note, Ranks, Tally};

use super::CallName;
use crate::engine::{Awaited, Comm, RequestId, State};
use crate::request::{Envelope, Stage};

/// A rank in which nothing has happened for this long says so.
const STALL: Duration = Duration::from_secs(2);

/// A program that polled in vain this recently is still at it.
const STILL_POLLING: Duration = Duration::from_millis(100);

/// How often the service thread looks at the engine to answer a survey, and the time in between.
const SAMPLES: usize = 8;
const BETWEEN_SAMPLES: Duration = Duration::from_micros(250);

pub(super) struct Sleeper {
    pub call: CallName,
    pub awaited: Awaited,
    since: Instant,
    looks: u64,
}

/// The calls that are asleep.
#[derive(Default)]
pub(crate) struct Sleepers {
    pub(super) all: Slab<Sleeper>,
    stint: u64,
    /// From when the present stint's stall is timed, until `mpirun` has been told.
    timed_from: Option<Instant>,
    /// Once a snapshot has woken the calls: how many frames have come, and since when neither that
    /// count has changed nor a new wait has begun.
    lull: Option<(u64, Instant)>,
    /// The last call that polled in vain for long, and when.
    pub polled: Option<(CallName, Instant)>,
}

impl Sleepers {
    pub fn are_absent(&self) -> bool {
        self.all.is_empty()
    }

    /// What each of them waits for.
    pub fn awaited(&self) -> impl Iterator<Item = Awaited> {
        self.all.iter().map(|(_, sleeper)| sleeper.awaited)
    }

    /// Notes that something has happened.
    pub fn stir(&mut self) {
        self.stint += 1;
        self.all.iter_mut().for_each(|(_, sleeper)| sleeper.looks = 0);
        self.timed_from = (!self.all.is_empty()).then(Instant::now);
    }

    /// A wait that is woken in vain falls asleep again, and then `has_slept`.
    pub fn add(&mut self, call: CallName, awaited: Awaited, has_slept: bool) -> usize {
        if let Some((_, since)) = self.lull.as_mut().filter(|_| !has_slept) {
            *since = Instant::now();
        }
        let key = self.all.insert(Sleeper { call, awaited, since: Instant::now(), looks: 0 });
        self.stir();
        key
    }

    /// Notes that a snapshot is about to wake the calls, when `news` frames have come.
    pub fn disturb(&mut self, news: u64) {
        self.lull.get_or_insert((news, self.timed_from.unwrap_or_else(Instant::now)));
    }

    /// Times a new stint's stall from before the snapshots that have ended the last ones.
    fn carry_over(&mut self, news: u64) {
        match &mut self.lull {
            Some((before, since)) if *before == news => self.timed_from = Some(*since),
            Some(lull) => *lull = (news, Instant::now()),
            None => {}
        }
    }

    pub fn remove(&mut self, key: usize) {
        self.all.remove(key);
        self.stir();
    }
}

/// Has the service thread answer `mpirun`'s surveys.
pub(crate) fn answer_surveys(
    service: &Service,
    client: &Arc<Client>,
    borrower: Borrower<State>,
) -> io::Result<()> {
    let (job_socket, client) =
        (Arc::new(JobSocket::open(*client.job().key())?), Arc::clone(client));
    client.note(Note::Reachable(job_socket.address()));
    service.watch(Arc::clone(&job_socket), Event::Readable, move || {
        while let Ok(Some(letter)) = job_socket.receive() {
            client.note(Note::Answer(letter.label, sample(&borrower)));
        }
    })?;
    Ok(())
}

fn sample(borrower: &Borrower<State>) -> Activity {
    let mut found = Activity::Computing;
    for _ in 0..SAMPLES {
        match borrower.try_borrow(State::activity) {
            None => found = Activity::Communicating,
            Some(Activity::Computing) => {}
            Some(activity) => return activity,
        }
        std::thread::sleep(BETWEEN_SAMPLES);
    }
    found
}

impl State {
    /// Notes that a sleeper has polled, and found its wait not over.
    pub(crate) fn note_look(&mut self, key: usize) {
        self.sleepers.all[key].looks += 1;
        if self.sleepers.all[key].looks == 1 {
            let news = self.news();
            self.sleepers.carry_over(news);
        }
        if self.sleepers.timed_from.is_none_or(|from| from.elapsed() < STALL) {
            return;
        }
        self.sleepers.timed_from = Some(Instant::now());
        if let stalled @ Blocked { helpers: Some(_), looks: 1.., .. } = self.blocked()
            && self.client.can_note()
        {
            self.client.note(Note::Stalled(stalled));
            // A process of another job may depart without a word, so this rank looks again.
            self.sleepers.timed_from = self.has_met_guests().then(Instant::now);
        }
    }

    fn activity(&mut self) -> Activity {
        if self.sleepers.all.is_empty() {
            let polled = self.sleepers.polled.filter(|(_, when)| when.elapsed() < STILL_POLLING);
            return polled
                .map_or(Activity::Computing, |(call, _)| Activity::Polling((*call).into()));
        }
        // `mpirun` forgets the stalls of those that it surveys.
        self.sleepers.timed_from.get_or_insert_with(Instant::now);
        let (waits, hints, tallies) = (self.waits(), self.hints(), self.tallies());
        Activity::Blocked(Blocked { waits, hints, tallies, ..self.blocked() })
    }

    /// The short form, which is all that a stall needs.
    fn blocked(&mut self) -> Blocked {
        let sleepers = || self.sleepers.all.iter().map(|(_, sleeper)| sleeper);
        let call = sleepers().next().map_or("a call", |it| it.call);
        Blocked {
            name: self.job().name(),
            stint: self.sleepers.stint,
            looks: sleepers().map(|it| it.looks).min().unwrap_or(0),
            lasted: sleepers().map(|it| it.since.elapsed()).min().unwrap_or_default(),
            waits: Vec::new(),
            tallies: Vec::new(),
            hints: Vec::new(),
            helpers: self.helpers().map(|all| self.without_departed(call, all)),
        }
    }

    fn tallies(&mut self) -> Vec<Tally> {
        let tally = |(PeerId(job, rank), sent, received)| Tally {
            peer: Name { job: JobId(job), rank: rank as u32 },
            sent,
            received,
        };
        self.transports.network.traffic().into_iter().map(tally).collect()
    }

    fn helpers(&mut self) -> Option<Vec<Ranks>> {
        self.mtl.is_passive().then(|| self.releasers()).flatten()
    }

    /// The ranks whose calls could end the sleep of this rank's calls, once its messages have stopped
    /// moving. `None` if something else could end it too.
    pub(crate) fn releasers(&mut self) -> Option<Vec<Ranks>> {
        let unsettled = self.osc.unsettled().to_vec();
        if !self.osc.is_flushed()
            || !unsettled.into_iter().all(|link| self.osc.is_idle(link, false))
            || self.tasks.must_be_polled()
        {
            return None;
        }
        let awaited = Vec::from_iter(self.sleepers.awaited());
        // Any thread can store to memory or complete a generalised request, whatever the level.
        let needs_no_call = awaited.iter().any(|it| matches!(it, Awaited::Memory))
            || self
                .mtl
                .requests
                .iter()
                .any(|(id, it)| it.stage == Stage::Working && !self.tasks.has(id));
        if (self.wait_policy.threaded || needs_no_call)
            && threads::program_thread_count() != Some(awaited.len())
        {
            return None;
        }
        // A task may send when any of its members does.
        let mut names = self.tasks.are_idle().then(Vec::new);
        for awaited in awaited {
            let more = match awaited {
                Awaited::Request(id) => self.partners(id),
                Awaited::Probe(pattern) => self.senders(pattern),
                Awaited::Collective(comm) => self.comm(comm).ok().map(members),
                Awaited::AnyRequest | Awaited::BufferedSends => self.all_partners(),
                // What is on its way over the second endpoint is in no tally.
                Awaited::Memory if self.channel.is_none() => None,
                Awaited::Memory
                | Awaited::Outside
                | Awaited::Connections
                | Awaited::Targets
                | Awaited::Flush => return None,
            };
            names = names.zip(more).map(|(names, more)| [names, more].concat());
        }
        Some(names.filter(|names| !names.is_empty()).map_or_else(|| self.everybody(), note::runs))
    }

    /// Those that can complete a request, if they are known.
    fn partners(&mut self, id: RequestId) -> Option<Vec<Name>> {
        let request = self.mtl.requests.get(id)?;
        match (request.stage, request.link) {
            (Stage::Posted, _) => self.senders(request.envelope),
            (Stage::Announced, link) => Some(vec![self.name_behind(link)]),
            _ => None,
        }
    }

    fn all_partners(&mut self) -> Option<Vec<Name>> {
        let ids = self.mtl.requests.iter().map(|(id, _)| id);
        let mut names = std::collections::BTreeSet::new();
        for id in Vec::from_iter(ids.filter(|&id| self.is_pending(id))) {
            names.extend(self.partners(id)?);
        }
        Some(names.into_iter().collect())
    }

    /// The ranks whose messages a pattern takes, unless its communicator has been freed.
    pub(crate) fn senders(&self, pattern: Envelope) -> Option<Vec<Name>> {
        let comm = self.comm(self.comm_with(pattern.context)?).ok()?;
        Some(match pattern.source {
            Envelope::ANY => (0..comm.peers()).map(|rank| comm.peer(rank)).collect(),
            source => vec![comm.peer(source)],
        })
    }

    /// All ranks of this job, and those of other jobs that this rank knows.
    pub(crate) fn everybody(&mut self) -> Vec<Ranks> {
        let (job, size, tallies) = (self.job().name().job, self.job().size(), self.tallies());
        let known = self.comms.iter().flat_map(|(_, comm)| members(comm));
        let known = known.chain(tallies.iter().map(|tally| tally.peer));
        [note::runs(known.filter(|name| name.job != job)), vec![(job, 0..size)]].concat()
    }
}

fn members(comm: &Comm) -> Vec<Name> {
    [comm.group()].into_iter().chain(comm.remote_group()).flat_map(|group| group.names()).collect()
}
