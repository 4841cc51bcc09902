//! One interface to all the hosts of a job: this host's part, which is in our process, and the
//! other hosts' daemons. Routes commands and events by node, and knows nothing of what they mean.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use opal::help::Result;

use super::Plan;
use super::remote::Remote;
use super::signals::SignalPolicy;
use crate::odls::Host;
use crate::proto::Key;
use crate::proto::host::{Command, Event};
use crate::proto::name::JobId;
use crate::ras::Allocation;
use crate::reactor::Reactor;
use crate::sys::host_variables::HostVariables;

pub struct Hosts<'a> {
    reactor: Reactor,
    allocation: &'a Allocation,
    /// This host's part. It exists even if this host is not in the job, since it reaps our
    /// children.
    local: Host,
    here: Option<u32>,
    key: Key,
    signal_policy: SignalPolicy,
    pub remote: Option<Remote>,
    /// The node of each rank.
    pub nodes: Vec<u32>,
}

impl<'a> Hosts<'a> {
    /// Call this before any thread starts.
    pub fn new(
        reactor: &Reactor,
        allocation: &'a Allocation,
        key: Key,
        signal_policy: SignalPolicy,
    ) -> io::Result<Self> {
        let here = allocation.nodes.iter().position(|node| node.here).map(|node| node as u32);
        let local = Host::new(reactor, key, HostVariables::of_head(), signal_policy.is_scheduled)?;
        let reactor = reactor.clone();
        Ok(Self {
            reactor,
            allocation,
            local,
            here,
            key,
            signal_policy,
            remote: None,
            nodes: Vec::new(),
        })
    }

    /// Replaces the host-specific environment variables that this host's ranks get.
    pub fn set_variables(&mut self, variables: HostVariables) {
        self.local.variables = variables;
    }

    /// Starts daemons on these nodes. The first time, that opens the control channel.
    pub fn start_daemons(&mut self, plan: &Plan, job: JobId, nodes: &[usize]) -> Result<()> {
        let remote = match &mut self.remote {
            Some(remote) => remote,
            none => {
                none.insert(Remote::open(&self.reactor, plan, job, self.key, &self.signal_policy)?)
            }
        };
        remote.start_daemons(plan.allocation, nodes)
    }

    pub fn name(&self, node: u32) -> &str {
        &self.allocation.nodes[node as usize].name
    }

    pub fn is_here(&self, node: u32) -> bool {
        self.here == Some(node)
    }

    pub fn send(&mut self, node: u32, command: Command) {
        match &mut self.remote {
            Some(remote) if Some(node) != self.here => remote.command(node, command),
            _ => self.local.on_command(command),
        }
    }

    /// Sends a command that names ranks to the hosts of those ranks, and any other to all hosts.
    pub fn route(&mut self, mut command: Command) {
        if let Some(remote) = &mut self.remote {
            if let Some(ranks) = addressees(&mut command).map(std::mem::take) {
                let mut shares = BTreeMap::<_, Vec<_>>::new();
                for rank in ranks {
                    shares.entry(self.nodes[rank as usize]).or_default().push(rank);
                }
                for (node, ranks) in shares {
                    let mut share = command.clone();
                    addressees(&mut share).expect("it is the same command").extend(ranks);
                    self.send(node, share);
                }
                return;
            }
            remote.daemons.broadcast(&command);
        }
        self.local.on_command(command);
    }

    /// Takes the nodes' events. In a job with other hosts, a failure's message names its node.
    pub fn take_events(&mut self) -> Vec<(u32, Event)> {
        let here = self.here.unwrap_or_default();
        let mut events: Vec<_> = self.local.take_events().into_iter().map(|e| (here, e)).collect();
        // If this host is not one of the job's nodes, its answer must not pass for node 0's.
        events.retain(|(_, event)| self.here.is_some() || !matches!(event, Event::Cleared { .. }));
        let Some(remote) = &mut self.remote else { return events };
        events.extend(remote.act().into_iter().filter(|(node, event)| {
            event.rank().is_none_or(|rank| self.nodes.get(rank as usize) == Some(node))
        }));
        for (node, event) in &mut events {
            if let Event::Failed(failure) = event {
                let name = &self.allocation.nodes[*node as usize].name;
                failure.message = format!("{name}: {}", failure.message);
            }
        }
        events
    }

    /// Whether a rank may have read some of the input that is sent to these nodes.
    pub fn may_have_read(&self, mut nodes: impl Iterator<Item = u32>) -> bool {
        nodes.any(|node| Some(node) != self.here) || self.local.has_read_input()
    }

    /// How long the loop may sleep before it calls [`poll`](Self::poll) with this `reading`.
    pub fn timeout(&self, reading: bool, now: Duration) -> Option<Duration> {
        let remote = self.remote.as_ref().map(|remote| remote.timeout(now));
        remote.into_iter().chain(self.local.timeout(reading)).min()
    }

    /// Takes in what has arrived. Without `reading`, this host's output stays in the ranks' pipes.
    pub fn poll(&mut self, reading: bool, now: Duration) -> io::Result<()> {
        self.local.poll(reading)?;
        let reaped = self.local.take_other_children();
        if let Some(remote) = &mut self.remote {
            remote.poll(reaped, now);
        }
        Ok(())
    }
}

fn addressees(command: &mut Command) -> Option<&mut Vec<u32>> {
    match command {
        Command::Reply { ranks, .. }
        | Command::Snapc { ranks, .. }
        | Command::Survey { ranks, .. }
        | Command::Trace { ranks }
        | Command::Kill { ranks } => Some(ranks),
        _ => None,
    }
}
