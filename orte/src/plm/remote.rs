//! The head's side of the other hosts: it carries out what the [`DaemonSet`] decides, over the control
//! channel and with launcher processes. The daemon of node N has the number N + 1.

use std::time::Duration;

use nix::unistd::Pid;
use opal::help::Result;
use opal::mca::Settings;

use super::agents::Agents;
use super::daemon_set::{Action, DaemonSet, Rules};
use super::invitation::TicketServer;
use super::signals::SignalPolicy;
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
    pub daemons: DaemonSet,
    oob: Oob,
    agents: Agents,
    is_by_srun: bool,
    ticket: Ticket,
    ticket_server: Option<TicketServer>,
    /// The parameters with which a ticket server is opened.
    settings: Settings,
    reactor: Reactor,
}

impl Remote {
    pub fn open(
        reactor: &Reactor,
        plan: &Plan,
        job: JobId,
        key: Key,
        signal_policy: &SignalPolicy,
    ) -> Result<Self> {
        let &Plan { options, settings, allocation, .. } = plan;
        let orted = method::orted(settings, options.prefix.as_deref())?;
        let methods = method::choose(settings, allocation.scheduler, &orted)?;
        let is_by_srun = matches!(methods[..], [Method::Slurm(_), ..]);
        let seconds = |count: u32| Duration::from_secs(count.max(1).into());
        let silence = seconds(settings.orte_heartbeat_timeout);
        let daemons = DaemonSet::new(Rules {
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
        let signals = signal_policy.of_daemons().iter().map(|signal| signal as i32).collect();
        let (head, is_scheduled) = (oob.contact(), signal_policy.is_scheduled);
        let ticket = Ticket { job, key, head, silence, parameters, orted, signals, is_scheduled };
        let (agents, settings, reactor) = (Agents::new(reactor), settings.clone(), reactor.clone());
        Ok(Self {
            daemons,
            oob,
            agents,
            is_by_srun,
            ticket,
            ticket_server: None,
            settings,
            reactor,
        })
    }

    pub fn start_daemons(&mut self, allocation: &Allocation, nodes: &[usize]) -> Result<()> {
        let login = |&node: &usize| method::login(node as u32 + 1, &allocation.nodes[node]);
        self.daemons.start_daemons(nodes.iter().map(login).collect::<Result<_>>()?);
        Ok(())
    }

    /// Has later daemons run the build of Skein MPI that the snapshot in `sequence` holds.
    pub fn use_build_of(&mut self, sequence: &std::path::Path) {
        crate::sstore::installation::redirect_daemon(&mut self.ticket.orted, sequence);
    }

    /// A node's own name and its CPUs, once its daemon has answered.
    pub fn host_info(&self, node: usize) -> Option<&(String, Topology)> {
        self.daemons.host_info(node as u32 + 1)
    }

    /// Whether a node's daemon could not be started, or has been lost.
    pub fn is_lost(&self, node: usize) -> bool {
        self.daemons.has_gone(node as u32 + 1)
    }

    /// Keeps the launchers from ending the daemons, which are all up. An ssh that loses its
    /// connection just ends, but an `srun` would kill its tasks, so it is stopped.
    pub fn detach_launchers(&self) {
        if self.is_by_srun {
            self.agents.freeze();
        }
    }

    pub fn command(&mut self, node: u32, command: Command) {
        self.daemons.command(node + 1, command);
    }

    /// How long the loop may sleep before it calls [`poll`](Self::poll).
    pub fn timeout(&self, now: Duration) -> Duration {
        let channels =
            [self.oob.timeout(), self.ticket_server.as_ref().and_then(TicketServer::timeout)];
        channels.into_iter().flatten().fold(self.daemons.deadline().saturating_sub(now), Ord::min)
    }

    /// Takes in what has arrived. `reaped` are our children, other than ranks, that have ended.
    pub fn poll(&mut self, reaped: Vec<(Pid, Exit)>, now: Duration) {
        for event in self.oob.poll() {
            match event {
                oob::Event::Message { peer, bytes } => match postcard::from_bytes(&bytes) {
                    Ok(Report::Time(asked)) => {
                        self.oob.send(peer, to_bytes(&Order::Time { asked, head: own_time() }));
                    }
                    Ok(report) => self.daemons.on_report(peer, report, now),
                    Err(_) => self.daemons.lose(peer, "its daemon sent a damaged message"),
                },
                oob::Event::Closed { peer } => self.daemons.lose(peer, "its daemon has left"),
                oob::Event::Lost { peer, why } => self.daemons.lose(peer, &why),
            }
        }
        self.agents.poll(reaped).iter().for_each(|ending| self.daemons.on_launcher_exit(ending));
        self.daemons.tick(now);
        self.ticket_server.take_if(|_| !self.daemons.is_starting());
        if let Some(ticket_server) = &mut self.ticket_server {
            ticket_server.poll(&self.ticket, |daemon, line| self.agents.has_said(daemon, line));
        }
    }

    /// Carries out the daemon set's decisions, and returns the events of each node.
    pub fn act(&mut self) -> Vec<(u32, Event)> {
        let mut events = Vec::new();
        while let Some(action) = self.daemons.next_action() {
            match action {
                Action::Start(method, logins) => self.start(&method, &logins),
                Action::Send(daemon, order) => self.oob.send(daemon, to_bytes(&order)),
                Action::Deliver(daemon, event) => events.push((daemon - 1, event)),
            }
        }
        events
    }

    fn start(&mut self, method: &Method, logins: &[Login]) {
        if method::invites(method) && self.ticket_server.is_none() {
            match TicketServer::open(&self.reactor, &self.settings, &self.ticket) {
                Ok(ticket_server) => self.ticket_server = Some(ticket_server),
                Err(why) => {
                    logins.iter().for_each(|it| self.daemons.lose(it.daemon, &why.to_string()))
                }
            }
        }
        let invitation = self.ticket_server.as_ref().map(|ticket_server| &ticket_server.invitation);
        let failed = self.agents.start(method::calls(method, &self.ticket, invitation, logins));
        failed.iter().for_each(|ending| self.daemons.on_launcher_exit(ending));
    }

    pub fn dismiss_launchers(&mut self) {
        self.agents.dismiss();
    }

    pub fn has_launchers(&self) -> bool {
        !self.agents.is_empty()
    }
}
