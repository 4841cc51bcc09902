//! The steps that start a spawned job: its map, daemons for hosts that have none, its processes.
//! From then on `errmgr` looks after it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use opal::help::Result;

use super::Head;
use crate::cli::App;
use crate::error;
use crate::plm::{Plan, launch};
use crate::proto::frame;
use crate::proto::host::{Command, Event, Input, Launch};
use crate::proto::name::JobId;
use crate::proto::rank::{self, Reply, Spawn, SpawnApp};
use crate::proto::snapc::{ATTEMPT_VARIABLE, RESTORE_VARIABLE};
use crate::reactor::Interest;
use crate::rmaps::{self, Map};

/// How long a spawn waits for slots, which processes that are about to end may still have.
const SLOT_TIMEOUT: Duration = Duration::from_secs(2);

struct Pending {
    requester: u32,
    spawn: Spawn,
    /// Until when the spawn may wait for slots.
    until: Option<Duration>,
    /// The nodes whose daemons the spawn waits for.
    awaited: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Spawning {
    pending: Vec<Pending>,
    /// The nodes whose daemons were started for a spawn, and have run nothing yet.
    unused: BTreeSet<u32>,
}

impl Spawning {
    pub fn push(&mut self, requester: u32, spawn: Spawn, now: Duration) {
        let (until, awaited) = (Some(now + SLOT_TIMEOUT), BTreeSet::new());
        self.pending.push(Pending { requester, spawn, until, awaited });
    }

    /// Notes that processes are launched on `node`, so that its loss now concerns the job.
    pub fn note_use(&mut self, node: u32) {
        self.unused.remove(&node);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.pending.iter().filter_map(|pending| pending.until).min()
    }
}

/// What the keys `env` and `ompi_param` set, with a line for each variable or parameter.
fn variables(app: &SpawnApp) -> Vec<(OsString, OsString)> {
    let mut variables = Vec::new();
    for (key, lines) in &app.keys {
        let prefix = match SpawnApp::plain_key(key).as_str() {
            "env" | "envar" => "",
            "ompi_param" => "OMPI_MCA_",
            _ => continue,
        };
        for line in lines.as_bytes().split(|&byte| byte == b'\n') {
            let line = line.strip_prefix(prefix.as_bytes()).unwrap_or(line);
            if let Some(at @ 1..) = line.iter().position(|&byte| byte == b'=') {
                let name = OsString::from_vec([prefix.as_bytes(), &line[..at]].concat());
                variables.push((name, OsString::from_vec(line[at + 1..].into())));
            }
        }
    }
    variables
}

impl Head<'_> {
    /// Returns the event, unless it is the loss of a host that only spawns wanted. That loss fails
    /// those spawns, and not the job.
    pub(super) fn filter_for_spawns(&mut self, node: u32, event: Event) -> Option<Event> {
        match event {
            Event::Failed(failure) if self.spawning.unused.contains(&node) => {
                for pending in self.spawning.pending.extract_if(.., |it| it.awaited.contains(&node))
                {
                    self.job.refuse_spawn(pending.requester, failure.message.clone());
                }
                None
            }
            event => Some(event),
        }
    }

    /// Launches or refuses the spawns that need wait no longer. False if there was nothing to do.
    pub(super) fn advance_spawns(&mut self, plan: &Plan) -> bool {
        let mut has_acted = false;
        // In a job that is ending or restarting, the requesters are about to be killed.
        for mut pending in std::mem::take(&mut self.spawning.pending) {
            if !self.job.is_running() {
                break;
            }
            let awaited = pending.awaited.clone();
            match self.advance_spawn(plan, &mut pending) {
                Ok(false) => {
                    has_acted |= pending.awaited != awaited;
                    self.spawning.pending.push(pending);
                    continue;
                }
                Ok(true) => {}
                Err(error) => self.job.refuse_spawn(pending.requester, error.to_string()),
            }
            has_acted = true;
        }
        has_acted
    }

    /// Takes the next step of one spawn. Returns true if its processes have been launched.
    fn advance_spawn(&mut self, plan: &Plan, pending: &mut Pending) -> Result<bool> {
        let &Plan { allocation, policy, .. } = plan;
        let remote = self.hosts.remote.as_ref();
        let is_lost = |node| remote.is_some_and(|remote| remote.is_lost(node));
        let topologies = self.topologies(plan);
        let map = |busy: &[u32]| {
            rmaps::extend(&pending.spawn.apps, busy, allocation, &topologies, policy, is_lost)
        };
        let may_wait = pending.until.is_some_and(|until| self.started.elapsed() < until);
        let map = match map(&self.job.busy_nodes(true)) {
            Err(_) if may_wait && map(&self.job.busy_nodes(false)).is_ok() => return Ok(false),
            map => map?,
        };
        let lacks_daemon = |&node: &u32| {
            !allocation.nodes[node as usize].here && self.host_info(node as usize).is_none()
        };
        pending.awaited = map.ranks.iter().map(|at| at.node).filter(lacks_daemon).collect();
        pending.until = None;
        let new = Vec::from_iter(
            pending.awaited.difference(&self.spawning.unused).map(|&node| node as usize),
        );
        if !new.is_empty() {
            self.hosts.start_daemons(plan, self.job.id(), &new)?;
            self.spawning.unused.extend(new.into_iter().map(|node| node as u32));
        }
        if !pending.awaited.is_empty() {
            return Ok(false);
        }
        if let Some(remote) = self.hosts.remote.as_ref().filter(|it| !it.daemons.is_starting()) {
            remote.detach_launchers();
        }
        self.launch_spawn(plan, pending, &map).map(|()| true)
    }

    fn launch_spawn(&mut self, plan: &Plan, pending: &Pending, map: &Map) -> Result<()> {
        let &Plan { options, settings, allocation, .. } = plan;
        let app = |app: &SpawnApp| App {
            argv: app.argv.clone(),
            directory: Some(app.directory.clone().into()),
            path: app.path.clone(),
            ..App::default()
        };
        let apps: Vec<_> = pending.spawn.apps.iter().map(app).collect();
        let universe = options.universe_size.unwrap_or(map.slots()).max(self.job.universe_size());
        let first = u32::try_from(self.hosts.nodes.len())
            .ok()
            .filter(|&first| first < i32::MAX as u32)
            .ok_or_else(|| {
                error!("this mpirun has spawned all the processes that it can number")
            })?;
        let mut common = launch::describe(options, &apps, settings, map, universe);
        (common.first, common.input) = (Some(first), Input::Nobody);
        (common.attempt, common.watch) = (self.recovery.autor.attempt(), self.watch_setup(plan));
        common.ignored_signal = self.signal_policy.ignored_by_ranks();
        common.merge |= self.output.streams_are_alike();
        for name in [ATTEMPT_VARIABLE, RESTORE_VARIABLE].map(std::ffi::OsStr::new) {
            common.programs.iter_mut().for_each(|program| drop(program.environment.remove(name)));
        }
        for (program, app) in common.programs.iter_mut().zip(&pending.spawn.apps) {
            let variables = variables(app);
            program.pinned.extend(variables.iter().map(|(name, _)| name.clone()));
            program.environment.extend(variables);
        }
        let id = JobId::random()?;
        let nodes = map.ranks.iter().map(|at| at.node);
        let names = allocation.nodes.iter().map(|node| node.name.clone()).collect();
        self.output.expect_more(names, nodes.clone())?;
        self.hosts.nodes.extend(nodes);
        let ranks = map.ranks.iter().map(|at| (at.app, at.node));
        let parent = (pending.requester, pending.spawn.parent.clone());
        self.job.add_world(
            id,
            ranks,
            self.node_infos(map),
            universe,
            parent,
            self.started.elapsed(),
        );
        for (node, processes) in launch::shares(map, first) {
            self.spawning.note_use(node);
            self.hosts.send(node, Command::Launch(Launch { processes, ..common.clone() }));
        }
        Ok(())
    }

    /// Sends one of the job's commands to its hosts, or a reply to the requester of a spawner.
    pub(super) fn deliver(&mut self, command: Command) {
        match (command, self.requester) {
            (Command::Reply { ranks, reply }, Some(requester))
                if ranks == [crate::errmgr::EXTERNAL_REQUESTER] =>
            {
                requester.reply(&reply)
            }
            (command, _) => self.hosts.route(command),
        }
    }

    pub(super) fn serve_names(&mut self, rank: u32, service: rank::Service) {
        let reply = self.names.serve(service, |it| self.reactor.watch(it, Interest::Read));
        self.hosts.route(Command::Reply { ranks: vec![rank], reply });
    }
}

/// The socket to a process without `mpirun` for which this head spawns a job. The socket becomes
/// readable when that process hangs up.
pub struct Requester(pub UnixStream);

impl Requester {
    pub fn reply(&self, reply: &Reply) {
        let _ = (&self.0).write_all(&frame::encode(reply));
    }
}
