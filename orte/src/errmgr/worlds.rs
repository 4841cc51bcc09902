//! A *world* is a group of ranks that start together and share fences, as an `MPI_COMM_WORLD` does.
//! A job has one for the command line, and one for each spawn.
//!
//! A spawn has succeeded once all its ranks have joined, and from then on they count like any
//! others. If one ends before that, only the spawn fails, and the rest of its ranks are killed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::store::Store;
use super::{Job, NodeInfo, Phase, Rank, signal_name};
use crate::proto::host::{Command, Event, Exit, Failure};
use crate::proto::name::JobId;
use crate::proto::nodes::Nodes;
use crate::proto::rank::{Reply, Values, Welcome};

/// The number that stands for a process outside the job that has asked for a spawn.
pub const EXTERNAL_REQUESTER: u32 = u32::MAX;

/// How long a spawn waits for its processes before the user is told.
const SLOW_SPAWN: Duration = Duration::from_secs(30);

/// How many ranks' values are sent in answer to a fetch, since neighbours are often wanted too.
const FETCHED_TOGETHER: u32 = 16;

#[derive(Debug)]
pub(super) struct World {
    id: JobId,
    ranks: Range<u32>,
    node_infos: Vec<NodeInfo>,
    nodes: Nodes,
    store: Store,
    /// The most rounds that any rank has finished, and the first rank that did. An exit counts as
    /// finishing every round.
    furthest: (u32, u32),
    /// The text by which a spawned world finds its parents.
    parent: Option<String>,
    spawn: SpawnState,
    /// The latest round that a rank has joined, and the first rank that did.
    first_joiner: Option<(u32, u32)>,
}

impl World {
    pub fn note_leaver(&mut self, rank: u32, rounds: u32) {
        if rounds > self.furthest.0 {
            self.furthest = (rounds, rank);
        }
    }
}

#[derive(Debug)]
enum SpawnState {
    Awaited { requester: u32, missing: usize },
    Done,
    Failed,
}

/// How far a process has come between its start and its exit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unjoined,
    Joined,
    JoinedByPmi,
    Finalized,
    Exited,
}

impl Job {
    /// How many ranks the command line has.
    pub fn first_size(&self) -> u32 {
        self.worlds.first().filter(|it| it.parent.is_none()).map_or(0, |world| world.ranks.end)
    }

    /// The index of the world of the process with this number, and its rank there.
    pub fn place_of(&self, number: u32) -> Option<(u32, u32)> {
        let world = self.ranks.get(number as usize)?.world;
        Some((world as u32, number - self.worlds[world].ranks.start))
    }

    pub fn stage(&self, number: u32) -> Stage {
        match self.ranks[number as usize] {
            Rank { joined: true, by_pmi: true, .. } => Stage::JoinedByPmi,
            Rank { joined: true, .. } => Stage::Joined,
            Rank { exited: true, .. } => Stage::Exited,
            Rank { round: 0, .. } => Stage::Unjoined,
            _ => Stage::Finalized,
        }
    }

    /// The processes that have joined with our library, and not left.
    pub fn members(&self) -> Vec<u32> {
        (0..self.ranks.len() as u32).filter(|&it| self.stage(it) == Stage::Joined).collect()
    }

    /// Whether nothing has begun to end the job.
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Lingering)
    }

    pub fn universe_size(&self) -> u32 {
        self.universe_size
    }

    /// The node of each rank that takes a slot, with or without those that were spawned.
    pub fn busy_nodes(&self, spawned: bool) -> Vec<u32> {
        let is_busy =
            |rank: &&Rank| !rank.exited && (spawned || self.worlds[rank.world].parent.is_none());
        self.ranks.iter().filter(is_busy).map(|rank| rank.node).collect()
    }

    /// Adds the ranks that `requester` has spawned, in the form that [`place`](Self::place) takes.
    pub fn add_world(
        &mut self,
        id: JobId,
        ranks: impl Iterator<Item = (u32, u32)>,
        node_infos: Vec<NodeInfo>,
        universe_size: u32,
        (requester, parent): (u32, String),
        now: Duration,
    ) {
        self.slow_spawns.push_back((now + SLOW_SPAWN, self.worlds.len()));
        self.populate(id, ranks, node_infos, Some((requester, parent)));
        (self.phase, self.until, self.universe_size) = (Phase::Running, None, universe_size);
    }

    /// Names a process that a spawn has long been waiting for. It may only be slow, so the wait goes on.
    pub(super) fn report_slow_spawns(&mut self, now: Duration) {
        while let Some((_, world)) = self.slow_spawns.pop_front_if(|(due, _)| *due <= now) {
            let World { spawn: SpawnState::Awaited { .. }, ranks, .. } = &self.worlds[world] else {
                continue;
            };
            if let Some(rank) = ranks.clone().find(|&rank| self.stage(rank) == Stage::Unjoined) {
                self.notices.push(format!(
                    "MPI_Comm_spawn still waits for {}, which has not called MPI_Init after {} s; \
                     a spawned program must use MPI",
                    self.name(rank),
                    SLOW_SPAWN.as_secs()
                ));
            }
        }
    }

    /// Tells `requester` why it has spawned nothing.
    pub fn refuse_spawn(&mut self, requester: u32, why: String) {
        self.commands.push(Command::Reply { ranks: vec![requester], reply: Reply::Refused(why) });
        if self.ranks.is_empty() {
            self.finish();
        }
    }

    pub(super) fn populate(
        &mut self,
        id: JobId,
        ranks: impl Iterator<Item = (u32, u32)>,
        node_infos: Vec<NodeInfo>,
        parent: Option<(u32, String)>,
    ) {
        let (first, world) = (self.ranks.len(), self.worlds.len());
        self.ranks.extend(ranks.map(|(app, node)| Rank { world, app, node, ..Rank::default() }));
        let nodes: Vec<_> = self.ranks[first..].iter().map(|rank| rank.node).collect();
        let hosts: BTreeSet<_> = nodes.iter().copied().collect();
        self.running += hosts.len();
        self.with_open_output += hosts.len();
        self.hosts.extend(hosts);
        let ranks = first as u32..self.ranks.len() as u32;
        let (requester, parent) = parent.unzip();
        let spawn = requester.map_or(SpawnState::Done, |requester| SpawnState::Awaited {
            requester,
            missing: ranks.len(),
        });
        let (nodes, store, furthest) = (Nodes::new(&nodes), Store::default(), (0, 0));
        self.worlds.push(World {
            id,
            ranks,
            node_infos,
            nodes,
            store,
            furthest,
            parent,
            spawn,
            first_joiner: None,
        });
    }

    /// Admits a rank, unless others of its round run on the other kind of library.
    pub(super) fn join(&mut self, rank: u32, by_pmi: bool, now: Duration) {
        let state = &mut self.ranks[rank as usize];
        state.by_pmi = by_pmi;
        let (round, first_joiner) = (state.round, &mut self.worlds[state.world].first_joiner);
        let (_, first) =
            *first_joiner.insert(first_joiner.filter(|it| it.0 >= round).unwrap_or((round, rank)));
        let other = &self.ranks[first as usize];
        if other.joined && other.round == round && other.by_pmi != by_pmi {
            let (theirs, ours) = if by_pmi { (rank, first) } else { (first, rank) };
            let message = format!(
                "{} runs on its own MPI library and {} on Skein MPI, which cannot talk to each \
                 other; build all the job's programs with one mpicc",
                self.name(theirs),
                self.name(ours)
            );
            // The rank gets no reply, and waits to be ended with the others.
            return self.fail(rank, Failure::new(1, message), now);
        }
        let reply = self.welcome(rank);
        self.commands.push(Command::Reply { ranks: vec![rank], reply });
        if by_pmi && rank == first {
            let ranks = self.worlds[self.ranks[rank as usize].world].ranks.clone();
            ranks.for_each(|other| self.check_absence(other, now));
        }
    }

    /// Fails the job if `rank` has exited without joining a round that another has joined through
    /// PMI. Other libraries wait for the ranks of their host in shared memory, and not in a fence.
    pub(super) fn check_absence(&mut self, rank: u32, now: Duration) {
        let state = &self.ranks[rank as usize];
        let Some((round, first)) = self.worlds[state.world].first_joiner else { return };
        let waiter = &self.ranks[first as usize];
        let is_absent = state.exited && !state.joined && state.round <= round;
        if is_absent && waiter.joined && waiter.by_pmi && self.phase == Phase::Running {
            let message = format!("{} {}", self.name(rank), never_joined(first));
            self.fail(rank, Failure::new(1, message), now);
        }
    }

    fn welcome(&mut self, rank: u32) -> Reply {
        tracing::info!("rank {rank} joined");
        self.ranks[rank as usize].joined = true;
        let state = &self.ranks[rank as usize];
        let world = &mut self.worlds[state.world];
        if let SpawnState::Awaited { requester, missing } = &mut world.spawn {
            *missing -= usize::from(state.round == 0);
            if *missing == 0 {
                self.commands.push(Command::Reply { ranks: vec![*requester], reply: Reply::Done });
                world.spawn = SpawnState::Done;
            }
        }
        let NodeInfo { hostname, oversubscribed } = world.node_infos[state.node as usize].clone();
        Reply::Welcome(Welcome {
            job: JobId(world.id.0.wrapping_add(state.round.into())),
            first: world.ranks.start,
            parent: world.parent.clone().filter(|_| state.round == 0),
            appnum: state.app,
            universe_size: self.universe_size.max(world.ranks.len() as u32),
            hostname,
            nodes: world.nodes.clone(),
            oversubscribed,
            encrypts: self.rules.encrypts,
        })
    }

    /// Records that a rank has entered a fence. Once the last has, all are answered.
    pub(super) fn arrive(&mut self, rank: u32, values: Values) {
        let state = &self.ranks[rank as usize];
        let world = &mut self.worlds[state.world];
        let (first, size) = (world.ranks.start, world.ranks.len());
        if !world.store.arrive(state.round, rank - first, values, size) {
            return;
        }
        // A PMI client asks for a key without saying which rank put it, so it needs all values.
        let is_large = size > self.rules.direct_modex_cutoff as usize && !state.by_pmi;
        let mut recipients = BTreeMap::<_, Vec<_>>::new();
        for rank in world.ranks.clone() {
            let node = is_large.then(|| self.ranks[rank as usize].node);
            recipients.entry(node).or_default().push(rank);
        }
        for ranks in recipients.into_values() {
            let reply = Reply::Fenced(world.store.records(ranks.iter().map(|rank| rank - first)));
            self.commands.push(Command::Reply { ranks, reply });
        }
    }

    /// The answer to a rank that asks for the values of `other`, a rank of its own world.
    pub(super) fn fetch(&self, requester: u32, other: u32) -> Reply {
        let store = &self.worlds[self.ranks[requester as usize].world].store;
        let first = other - other % FETCHED_TOGETHER;
        let records = store.records(first..=first + (FETCHED_TOGETHER - 1));
        match records.iter().any(|record| record.0 == other) {
            true => Reply::Fetched(records),
            false => Reply::Refused(format!("rank {other} has been in no fence")),
        }
    }

    /// Handles an event that makes a spawn fail, or that concerns a rank of a failed spawn. Returns
    /// false for any other event.
    pub(super) fn on_failed_spawn(&mut self, event: &Event) -> bool {
        let Some(rank) = event.rank() else { return false };
        let index = self.ranks[rank as usize].world;
        let refusal = || Reply::Refused("the spawn that started this process has failed".into());
        let requester = match (&self.worlds[index].spawn, event) {
            (SpawnState::Done, _) => return false,
            (SpawnState::Awaited { requester, .. }, _) => Some(*requester),
            (SpawnState::Failed, Event::Request { .. } | Event::JoinedByPmi { .. }) => {
                self.commands.push(Command::Reply { ranks: vec![rank], reply: refusal() });
                return true;
            }
            (SpawnState::Failed, _) => None,
        };
        let name = self.name(rank);
        let why = match event {
            Event::Unstarted { why, .. } => format!("{}: {why}", self.hostname(rank)),
            Event::JoinedByPmi { .. } => {
                format!("{name} runs on its own MPI library; rebuild its program with mpicc")
            }
            Event::Exited { exit: Exit::Status(status), .. } => {
                format!("{name} exited with status {status} before its MPI_Init was complete")
            }
            Event::Exited { exit: Exit::Signal(signal), .. } => {
                format!(
                    "{name} was killed by {} before its MPI_Init was complete",
                    signal_name(*signal)
                )
            }
            _ => return requester.is_none(),
        };
        self.ranks[rank as usize].exited = true;
        if let Some(requester) = requester {
            let world = &mut self.worlds[index];
            (world.spawn, world.store) = (SpawnState::Failed, Store::default());
            let ranks: Vec<_> = world.ranks.clone().collect();
            self.commands.push(Command::Kill { ranks: ranks.clone() });
            // A program that a killed script had started lives on, and waits in its fence.
            self.commands.push(Command::Reply { ranks, reply: refusal() });
            self.refuse_spawn(requester, why);
        }
        true
    }

    /// Fails the job if some rank waits for one that can no longer come.
    pub(super) fn check_fences(&mut self, now: Duration) {
        let waiting =
            self.worlds.iter().flat_map(|world| world.store.waiting().map(move |it| (world, it)));
        let hopeless = { waiting }.find_map(|(world, (round, waiter))| {
            let (_, rank) = Some(world.furthest).filter(|&(rounds, _)| rounds > round)?;
            let state = &self.ranks[rank as usize];
            let what = if state.round > round || state.joined {
                format!("left the job while rank {waiter} waits for it")
            } else {
                never_joined(waiter)
            };
            Some((rank, Failure::new(1, format!("{} {what}", self.name(rank)))))
        });
        if let Some((rank, failure)) = hopeless {
            // After another failure, a fence that cannot complete is only a consequence.
            if self.phase != Phase::Settling {
                self.fail(rank, failure, now);
            }
        }
    }

    pub(super) fn is_spawned(&self, rank: u32) -> bool {
        self.worlds[self.ranks[rank as usize].world].parent.is_some()
    }

    pub(super) fn name(&self, rank: u32) -> String {
        let world = &self.worlds[self.ranks[rank as usize].world];
        let kind = if self.is_spawned(rank) { "spawned rank" } else { "rank" };
        format!("{kind} {} on {}", rank - world.ranks.start, self.hostname(rank))
    }

    pub fn hostname(&self, rank: u32) -> &str {
        let rank = &self.ranks[rank as usize];
        &self.worlds[rank.world].node_infos[rank.node as usize].hostname
    }
}

fn never_joined(waiter: u32) -> String {
    format!(
        "exited without calling MPI_Init while rank {waiter} waits for it; every rank must run the \
         same number of MPI programs"
    )
}
