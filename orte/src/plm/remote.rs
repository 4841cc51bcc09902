//! The head's side of the other hosts: it carries out what the [`Fleet`] decides, over the control
//! channel and with launcher processes. The daemon of node N has the number N + 1.

use std::time::Duration;

use nix::unistd::Pid;
use opal::help::Result;
use opal::mca::Settings;

use super::agents::Agents;
use super::fleet::{Action, Fleet, Rules};
use super::invitation::Dispenser;
use super::signals::Handling;
use super::ticket::Ticket;
use super::{Plan, method};
use crate::journal::own_time;
use crate::oob::{self, Oob};
use crate::proto::host::{Command, Event, Exit, Login, Method, Order, Report};
use crate::proto::name::JobId;
use crate::proto::{Key, to_bytes};
use crate::ras::Allocation;
use crate::reactor::Reactor;
use crate::sys::topology::Topology;

pub struct Remote {
    pub fleet: Fleet,
    oob: Oob,
    agents: Agents,
    is_by_srun: bool,
    ticket: Ticket,
    dispenser: Option<Dispenser>,
    /// What a dispenser is opened with.
    settings: Settings,
    reactor: Reactor,
}

impl Remote {
    pub fn open(
        reactor: &Reactor,
        plan: &Plan,
        job: JobId,
        key: Key,
        handling: &Handling,
    ) -> Result<Self> {
        let &Plan { options, settings, allocation, .. } = plan;
        let orted = method::orted(settings, options.prefix.as_deref())?;
        let methods = method::choose(settings, allocation.scheduler, &orted)?;
        let is_by_srun = matches!(methods[..], [Method::Slurm(_), ..]);
        let seconds = |count: u32| Duration::from_secs(count.max(1).into());
        let silence = seconds(settings.orte_heartbeat_timeout);
        let fleet = Fleet::new(Rules {
            fan_out: match is_by_srun {
                true => usize::MAX,
                false => settings.plm_rsh_num_concurrent.max(1) as usize,
            },
            methods,
            tree: !settings.plm_rsh_no_tree_spawn,
            startup: seconds(settings.orte_startup_timeout),
            silence,
        });
        let oob = Oob::open(reactor, settings, job, key, 0, None)?;
        let parameters = settings.for_other_hosts(&["oob"]);
        let signals = handling.of_daemons().iter().map(|signal| signal as i32).collect();
        let (head, is_scheduled) = (oob.contact(), handling.is_scheduled);
        let ticket = Ticket { job, key, head, silence, parameters, orted, signals, is_scheduled };
        let (agents, settings, reactor) = (Agents::new(reactor), settings.clone(), reactor.clone());
        Ok(Self { fleet, oob, agents, is_by_srun, ticket, dispenser: None, settings, reactor })
    }

    /// Starts the daemons of these nodes.
    pub fn enlist(&mut self, allocation: &Allocation, nodes: &[usize]) -> Result<()> {
        let login = |&node: &usize| method::login(node as u32 + 1, &allocation.nodes[node]);
        self.fleet.enlist(nodes.iter().map(login).collect::<Result<_>>()?);
        Ok(())
    }

    /// Daemons that start from now on are to be of the build that the snapshot in `sequence` holds.
    pub fn suit(&mut self, sequence: &std::path::Path) {
        crate::sstore::installation::redirect_daemon(&mut self.ticket.orted, sequence);
    }

    /// A node's own name and its CPUs, once its daemon has answered.
    pub fn facts(&self, node: usize) -> Option<&(String, Topology)> {
        self.fleet.facts(node as u32 + 1)
    }

    /// Whether a node's daemon could not be started, or has been lost.
    pub fn is_lost(&self, node: usize) -> bool {
        self.fleet.has_gone(node as u32 + 1)
    }

    /// Makes the daemons, which are all up, safe from their launchers. An ssh that loses its
    /// connection just ends, but an `srun` would kill its tasks, so it is not left running.
    pub fn cut_loose(&self) {
        if self.is_by_srun {
            self.agents.freeze();
        }
    }

    pub fn command(&mut self, node: u32, command: Command) {
        self.fleet.command(node + 1, command);
    }

    /// How long the loop may sleep before it calls [`poll`](Self::poll).
    pub fn timeout(&self, now: Duration) -> Duration {
        let channels = [self.oob.timeout(), self.dispenser.as_ref().and_then(Dispenser::timeout)];
        channels.into_iter().flatten().fold(self.fleet.deadline().saturating_sub(now), Ord::min)
    }

    /// Takes in what has arrived. `reaped` are our children, other than ranks, that have ended.
    pub fn poll(&mut self, reaped: Vec<(Pid, Exit)>, now: Duration) {
        for event in self.oob.poll() {
            match event {
                oob::Event::Message { peer, bytes } => match postcard::from_bytes(&bytes) {
                    Ok(Report::Time(asked)) => {
                        self.oob.send(peer, to_bytes(&Order::Time { asked, head: own_time() }));
                    }
                    Ok(report) => self.fleet.report(peer, report, now),
                    Err(_) => self.fleet.lose(peer, "its daemon sent a damaged message"),
                },
                oob::Event::Closed { peer } => self.fleet.lose(peer, "its daemon has left"),
                oob::Event::Lost { peer, why } => self.fleet.lose(peer, &why),
            }
        }
        self.agents.poll(reaped).iter().for_each(|ending| self.fleet.launcher_ended(ending));
        self.fleet.tick(now);
        self.dispenser.take_if(|_| !self.fleet.is_starting());
        if let Some(dispenser) = &mut self.dispenser {
            dispenser.poll(&self.ticket, |daemon, line| self.agents.has_said(daemon, line));
        }
    }

    /// Carries out the fleet's decisions, and gives the events of each node.
    pub fn act(&mut self) -> Vec<(u32, Event)> {
        let mut events = Vec::new();
        while let Some(action) = self.fleet.next_action() {
            match action {
                Action::Start(method, logins) => self.start(&method, &logins),
                Action::Send(daemon, order) => self.oob.send(daemon, to_bytes(&order)),
                Action::Deliver(daemon, event) => events.push((daemon - 1, event)),
            }
        }
        events
    }

    fn start(&mut self, method: &Method, logins: &[Login]) {
        if method::invites(method) && self.dispenser.is_none() {
            match Dispenser::open(&self.reactor, &self.settings, &self.ticket) {
                Ok(dispenser) => self.dispenser = Some(dispenser),
                Err(why) => {
                    logins.iter().for_each(|it| self.fleet.lose(it.daemon, &why.to_string()))
                }
            }
        }
        let invitation = self.dispenser.as_ref().map(|dispenser| &dispenser.invitation);
        let failed = self.agents.start(method::calls(method, &self.ticket, invitation, logins));
        failed.iter().for_each(|ending| self.fleet.launcher_ended(ending));
    }

    pub fn dismiss_launchers(&mut self) {
        self.agents.dismiss();
    }

    pub fn has_launchers(&self) -> bool {
        !self.agents.is_empty()
    }
}
