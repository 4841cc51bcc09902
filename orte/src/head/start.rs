//! The steps that start a job: daemons for the other hosts, then the map, then the ranks.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use opal::help::Result;

use super::Head;
use super::diagnose::Diagnosis;
use super::prebuilt::Prebuilt;
use super::recover::Recovery;
use super::replay::StreamPositions;
use super::rollback::{Rollbacks, Stage};
use super::signal_filter::SignalFilter;
use super::spawning::Requester;
use super::spawning::Spawning;
use crate::cli::{self, Options};
use crate::diagnosis::mpir;
use crate::errmgr::autor::RestartPoint;
use crate::errmgr::{EXTERNAL_REQUESTER, Job, NodeInfo, Rules};
use crate::iof::{Forwarder, Origin, Source};
use crate::plm::Plan;
use crate::plm::hosts::Hosts;
use crate::plm::launch;
use crate::plm::local_step::LocalStep;
use crate::plm::signals::{ENDING, SignalPolicy, Signals};
use crate::proto::host::{Command, Input, Launch};
use crate::proto::name::JobId;
use crate::proto::rank::Spawn;
use crate::proto::snapc::RESTORE_VARIABLE;
use crate::pubsub::{Directory, Scope};
use crate::reactor::Reactor;
use crate::rmaps::{self, Load, Map};
use crate::snapc::{self, Snapshots, restart};
use crate::sys::topology::Topology;
use crate::{crs, error, sstore, sys};

/// Runs a job to its end, and returns `mpirun`'s exit status. With a `requester`, the job has only
/// the ranks that it spawns.
pub fn run(
    plan: &Plan,
    snapshots: Option<snapc::Config>,
    requester: Option<(&Requester, Spawn)>,
) -> Result<u8> {
    let &Plan { options, settings, allocation, policy, topology } = plan;
    let replay = StreamPositions::new(options.sstore_load.as_ref());
    let mut others = match requester {
        Some(_) => Vec::new(),
        None => rmaps::needed(&options.apps, allocation, topology, policy)?,
    };
    others.retain(|&node| !allocation.nodes[node].here);
    let recovery = Recovery::new(plan, snapshots.is_some());
    let rules = Rules {
        timeout: timeout(options)?,
        kill_after: Duration::from_secs(settings.odls_base_sigkill_timeout.into()),
        end_on_non_zero: settings.orte_abort_on_non_zero_status,
        require_finalize: !settings.orte_allowed_exit_without_sync,
        may_restart: recovery.autor.may_restart(),
        direct_modex_cutoff: settings.orte_direct_modex_cutoff,
        encrypts: settings.btl_encrypt,
    };
    let (id, key) = (JobId::random()?, sys::random()?);

    let system = |error: io::Error| error!("cannot run the job: {error}");
    let pid = std::process::id();
    // A spawn may bring in a host that the first ranks do not use.
    let is_alone = allocation.nodes.iter().all(|node| node.here);
    // A debugger that started us waits for this very process to stop, so the head must not fork off
    // from a relay process (see `plm::signals`).
    let catch =
        if is_alone || mpir::is_debugged() { Signals::catch } else { Signals::catch_through_relay };
    let signal_policy =
        SignalPolicy::new(settings, snapshots.as_ref().and_then(|config| config.signal))?;
    let signals = catch(signal_policy.of_mpirun()).map_err(system)?;
    if let Some(path) = &options.report_pid {
        report_pid(path, pid)
            .map_err(|error| error!("--report-pid {}: {error}", path.display()))?;
    }
    // The relay must not share the reactor, so this comes after the fork.
    let reactor = Reactor::new().map_err(system)?;
    let mut hosts = Hosts::new(&reactor, allocation, key, signal_policy).map_err(system)?;
    let diagnosis = Diagnosis::new(&reactor, plan, pid)?;
    let reported = signal_policy.of_daemons().iter().chain(ENDING).collect();
    let local_step = LocalStep::start(&reactor, plan, !others.is_empty(), &reported);
    if !others.is_empty() {
        hosts.start_daemons(plan, id, &others)?;
    }
    let mut head = Head {
        job: Job::new(id, rules),
        recovery,
        hosts,
        input: Source::new(settings.iof_base_input_limit as u64),
        replay,
        rollbacks: Rollbacks::default(),
        output: Forwarder::new(&options.output),
        signals,
        signal_policy,
        signal_filter: SignalFilter::default(),
        local_step,
        snapshots: Snapshots::new(&reactor, snapshots, pid),
        spawning: Spawning::default(),
        names: Directory::new(Scope::Directory),
        diagnosis,
        prebuilt: Prebuilt::new(options, settings.btl_encrypt),
        requester: requester.as_ref().map(|(requester, _)| *requester),
        reactor,
        started: Instant::now(),
    };
    if let Some((_, spawn)) = requester {
        head.spawning.push(EXTERNAL_REQUESTER, spawn, Duration::ZERO);
    }
    let status = head.run(plan);
    let has_finished = status.is_ok() && head.job.failure().is_none();
    // NFS cannot remove a directory while files in it are open.
    head.input.track(Origin::Untracked);
    head.output.stop_recording();
    head.snapshots.leave(has_finished);
    status.map_err(system)
}

impl Head<'_> {
    /// Maps the ranks and launches them. Returns false if the map reaches hosts whose daemons have
    /// yet to answer, or if a resumed job's files have yet to be taken back.
    pub(super) fn map_and_launch(&mut self, plan: &Plan) -> Result<bool> {
        let &Plan { options, settings, allocation, policy, .. } = plan;
        let topologies = Vec::from_iter(self.topologies(plan).into_iter().cloned());
        let mut map = rmaps::map(&options.apps, allocation, &topologies, policy)?;
        let mut moved = false;
        let point = self.recovery.fallback.clone();
        let loaded = options.sstore_load.as_ref().map(cli::Load::sequence);
        let sequence = point.as_ref().map(|point| point.directory.clone()).or(loaded);
        if let Some(sequence) = &sequence {
            // A snapshot that cannot be read is reported by the rollback's check below.
            let ties = sstore::peek(sequence).and_then(|it| crs::tied_ranks(&it));
            let (ties, topologies) = (ties.unwrap_or_default(), self.topologies(plan));
            let joined = rmaps::evacuate(&map, &ties, allocation, &topologies, policy, |_| false)?;
            moved = joined.ranks.iter().zip(&map.ranks).any(|(new, old)| new.node != old.node);
            map = joined;
        }
        if !self.has_daemons(plan, &map)? {
            return Ok(false);
        }
        if let Some(sequence) = &sequence {
            self.snapshots.open(settings, true, || sstore::description(sequence))?;
            match self.roll_back(plan, &map, Some(sequence))? {
                Stage::Done => sstore::finished::clear(sequence.parent().unwrap_or(sequence))?,
                Stage::Waiting => return Ok(false),
                Stage::Refused(why) if options.falls_back => {
                    return self.fall_back(&why).map(|()| false);
                }
                Stage::Refused(why) => return Err(error!("{why}")),
            }
        }
        if moved {
            self.output.say("ranks that share memory are kept on one host, whatever the mapping");
        }
        map.display(allocation, options, settings);
        self.launch(plan, map, point.as_ref()).map(|()| true)
    }

    pub(super) fn host_info(&self, node: usize) -> Option<&(String, Topology)> {
        self.hosts.remote.as_ref()?.host_info(node)
    }

    /// Each node's topology. A node that has no daemon is assumed to be like this host.
    pub(super) fn topologies<'a>(&'a self, plan: &'a Plan) -> Vec<&'a Topology> {
        let nodes = 0..plan.allocation.nodes.len();
        nodes.map(|node| self.host_info(node).map_or(plan.topology, |facts| &facts.1)).collect()
    }

    /// Whether every other host of the map has a daemon. Those that are missing are started.
    pub(super) fn has_daemons(
        &mut self,
        &Plan { allocation, .. }: &Plan,
        map: &Map,
    ) -> Result<bool> {
        let lacks_daemon = |&node: &usize| {
            map.nodes[node].ranks > 0
                && !allocation.nodes[node].here
                && self.host_info(node).is_none()
        };
        let missing: Vec<_> = (0..map.nodes.len()).filter(lacks_daemon).collect();
        match &mut self.hosts.remote {
            Some(remote) if missing.is_empty() => remote.detach_launchers(),
            Some(remote) => remote.start_daemons(allocation, &missing)?,
            None => assert!(missing.is_empty(), "a map of this host alone does not change"),
        }
        Ok(missing.is_empty())
    }

    /// What the processes of a map are told about each node.
    pub(super) fn node_infos(&self, map: &Map) -> Vec<NodeInfo> {
        let node_info = |(node, load): (usize, &Load)| NodeInfo {
            hostname: self
                .host_info(node)
                .map_or_else(crate::sys::hostname, |facts| facts.0.clone()),
            oversubscribed: load.oversubscribed,
        };
        map.nodes.iter().enumerate().map(node_info).collect()
    }

    /// Starts the ranks, which restore themselves from `point` if there is one.
    pub(super) fn launch(
        &mut self,
        plan: &Plan,
        map: Map,
        point: Option<&RestartPoint>,
    ) -> Result<()> {
        let &Plan { options, settings, allocation, .. } = plan;
        let (node_infos, size) = (self.node_infos(&map), map.ranks.len() as u32);
        if let Some(rank) = options.input.named().last().filter(|&&rank| rank >= size) {
            return Err(error!("--stdin: there is no rank {rank}; choose from 0 to {}", size - 1));
        }
        let loaded = options.sstore_load.as_ref().map(cli::Load::sequence);
        let rewind = self
            .check_streams(point.map(|it| &it.directory).or(loaded.as_ref()).map(AsRef::as_ref))?;
        let universe = options.universe_size.unwrap_or(map.slots()).max(size);
        let mut common = launch::describe(options, &options.apps, settings, &map, universe);
        common.ignored_signal = self.signal_policy.ignored_by_ranks();
        let describe = || super::describe::describe(plan, self.job.id(), &map, &common);
        self.snapshots.open(settings, self.recovery.autor.is_enabled(), describe)?;
        let names = map.nodes.iter().map(|node| node.name.clone()).collect();
        self.hosts.nodes = map.ranks.iter().map(|placement| placement.node).collect();
        self.snapshots.prepare_launch(&mut common, &self.hosts.nodes);
        (common.attempt, common.watch) = (self.recovery.autor.attempt(), self.watch_setup(plan));
        if common.attempt == 0 {
            self.output.expect(names, self.hosts.nodes.clone(), options.sstore_load.is_some())?;
        } else {
            self.output.expect_again(self.hosts.nodes.clone())?;
        }
        common.reading = self.rewind_streams(rewind, options)?;
        if let Some(point) = point {
            for program in &mut common.programs {
                program.environment.insert(RESTORE_VARIABLE.into(), point.directory.clone().into());
                if point.ties.is_some() {
                    program.argv = restart::rank_command(&point.directory);
                }
            }
        }
        // If both streams have one destination, only a single channel keeps a rank's writes in
        // order.
        common.merge |= self.output.streams_are_alike();
        let number = |app: u32| options.apps[app as usize].number.unwrap_or(app);
        self.job.place(map.ranks.iter().map(|at| (number(at.app), at.node)), node_infos, universe);

        let (mut readers, mut local) = (Vec::new(), None);
        let shares = launch::shares(&map, 0);
        self.recovery.map = Some(map);
        shares.keys().for_each(|&node| self.spawning.note_use(node));
        for (node, processes) in shares {
            let is_here = allocation.nodes[node as usize].here;
            let copied_input = match common.input {
                Input::Rank(rank) => {
                    (!is_here || self.input.is_spooled()) && self.hosts.nodes[rank as usize] == node
                }
                ref input => processes.iter().any(|process| input.reaches(process.rank)),
            };
            readers.extend(copied_input.then_some(node));
            let share = Launch { processes, copied_input, ..common.clone() };
            if is_here {
                local = Some((node, share));
            } else {
                let directory = Some(sys::working_directory()?);
                self.hosts.send(node, Command::Launch(Launch { directory, ..share }));
            }
        }
        self.input.serve(readers);
        self.recovery.autor.on_launched(size, self.started.elapsed());
        if let Some((node, share)) = local {
            // The other hosts need not wait for our ranks to start.
            self.exchange();
            if self.job.failure().is_none() && self.recovery.autor.attempt() == common.attempt {
                self.hosts.send(node, Command::Launch(share));
            }
        }
        Ok(())
    }
}

fn timeout(options: &Options) -> Result<Option<Duration>> {
    match (options.timeout, std::env::var("MPIEXEC_TIMEOUT")) {
        (Some(limit), _) => Ok(Some(limit).filter(|limit| !limit.is_zero())),
        // Hydra writes "no limit" as -1.
        (None, Ok(text)) if !matches!(text.trim(), "" | "-1") => {
            cli::seconds(&text).map_err(|error| error.at("MPIEXEC_TIMEOUT"))
        }
        (None, _) => Ok(None),
    }
}

fn report_pid(path: &Path, pid: u32) -> io::Result<()> {
    let line = format!("{pid}\n");
    match path.to_str() {
        Some("-") => io::stdout().write_all(line.as_bytes()),
        Some("+") => io::stderr().write_all(line.as_bytes()),
        _ => std::fs::write(path, line),
    }
}
