//! Connecting and ending lanes: the connection manager's actions, device events, failures and
//! deadlines.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use super::adapter;
use super::apm::{self, PeerPort, Plan};
use super::eager_rdma::LONGEST;
use super::events::Notice;
use super::eviction::Usage;
use super::head;
use super::link::Connection;
use super::pairs::{Pairs, Posted};
use super::transport::Openib;
use super::udcm::{self, Action};
use crate::btl::LinkEvent;
use crate::sys::poll;
use crate::verbs::datagrams::Address;
use crate::verbs::{Mtu, Receiving, Sending};

/// How long failed queue pairs are kept. Destroying one may drop the completions that it has left,
/// and not every device says when the last has come.
const DESTROY_DELAY: Duration = Duration::from_secs(1);

/// How often the deadline of a link that is down is looked at. A gap of more than two of these
/// means that the process was stopped, and does not count.
const TICK: Duration = Duration::from_millis(250);

/// How much slower time passes for a link whose peer has said that it is short of queue pairs. Such a
/// peer has many callers, and drops some of their datagrams.
const QUEUED_SLOWDOWN: u32 = 4;

impl Openib {
    /// Has a link connect when there are queue pairs for it, unless either end has already asked
    /// for that.
    #[inline]
    pub(super) fn request_connection(&mut self, index: usize) {
        if !self.budget.is_claimed(index) && self.is_worth_calling(index) {
            self.budget.request(index);
            self.admit();
            self.run_udcm(None);
        }
    }

    pub(super) fn name(&self, index: usize) -> udcm::Lane {
        let link = &self.links[self.lanes[index].link];
        udcm::Lane { peer: link.peer, number: (index - link.lanes.start) as u8 }
    }

    fn find(&self, name: udcm::Lane) -> Option<usize> {
        self.links[*self.indices.get(&name.peer)?].lanes.clone().nth(name.number.into())
    }

    /// Carries out the connection manager's actions. `caller` is the port and the sender of the
    /// last datagram.
    pub(super) fn run_udcm(&mut self, caller: Option<(usize, Address)>) {
        while let Some(action) = self.udcm.next_action() {
            match action {
                Action::Address { peer, address } => {
                    if let Some(index) = self.link_for(peer, &address) {
                        self.budget.on_peer_call(index);
                        self.admit();
                    }
                }
                Action::Open { lane } if self.must_wait(lane) => self.udcm.defer(lane),
                Action::Deferred { lane } => {
                    if let Some(index) = self.find(lane).map(|index| self.lanes[index].link) {
                        self.links[index].down_for = Duration::ZERO;
                        self.links[index].is_queued_at_peer = true;
                    }
                }
                Action::Open { lane } => {
                    let ours = self.find(lane).and_then(|index| self.open_lane(index));
                    self.udcm.opened(lane, ours, Instant::now());
                }
                Action::Join { lane, theirs } => {
                    let joined = self.find(lane).is_some_and(|index| {
                        self.join_lane(index, &theirs)
                            .inspect_err(|e| self.record_error(index, e))
                            .is_ok()
                    });
                    self.udcm.joined(lane, joined, Instant::now());
                }
                Action::Connected { lane } => self.on_lane_up(lane),
                Action::Send { lane, datagram } => {
                    let Some(lane) = self.find(lane).map(|index| &self.lanes[index]) else {
                        continue;
                    };
                    let manager = &self.links[lane.link].address.rails[lane.theirs].manager;
                    if let Some(to) = Address::from_bytes(manager) {
                        self.rails[lane.rail].manager.send(&to, &datagram);
                    }
                }
                Action::Refuse { datagram } => {
                    if let Some((rail, to)) = &caller {
                        self.rails[*rail].manager.send(to, &datagram);
                    }
                }
                Action::Rejected { lane, why } => {
                    self.find(lane).into_iter().for_each(|index| self.record_error(index, &why));
                }
            }
        }
        self.set_timer(None);
    }

    fn must_wait(&self, lane: udcm::Lane) -> bool {
        self.indices.get(&lane.peer).is_some_and(|&index| !self.budget.is_held(index))
    }

    fn record_error(&mut self, index: usize, last_error: impl Display) {
        let lane = &self.lanes[index];
        let (link, port) = (&mut self.links[lane.link], &self.rails[lane.rail].name);
        tracing::info!("the lane from {port} to rank {}: {last_error}", link.peer.1);
        link.last_error = Some(format!("{port}: {last_error}"));
    }

    fn open_lane(&mut self, index: usize) -> Option<Vec<u8>> {
        self.tear_down(index);
        let retired = self.retired.iter().map(|it| it.1.pairs.all().count() as u32).sum();
        if !self.budget.has_room_beside(retired) {
            return None;
        }
        let lane = &mut self.lanes[index];
        let (adapter, port) = (&mut self.adapters[lane.adapter], &self.rails[lane.rail].port);
        if adapter.dead {
            return None;
        }
        lane.generation = lane.generation.wrapping_add(1);
        let token = (index as u32) << 8 | u32::from(lane.generation);
        match Pairs::new(adapter, port.number, port.pkey_index, token) {
            Ok(pairs) => {
                Some(lane.connection.insert(Connection::new(pairs)).pairs.describe(adapter))
            }
            Err(error) => {
                self.record_error(
                    index,
                    format_args!("cannot make queue pairs: {error}; check ulimit -l"),
                );
                None
            }
        }
    }

    fn join_lane(&mut self, index: usize, theirs: &[u8]) -> io::Result<()> {
        let lane = &mut self.lanes[index];
        let connection = lane.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let (port, config) = (&self.rails[lane.rail].port, &self.config);
        let rails = &self.links[lane.link].address.rails;
        let far = &rails[lane.theirs];
        let device = &self.adapters[lane.adapter].domain.device().attributes;
        let receiving = Receiving {
            path: adapter::path(port, far, config.ib_service_level),
            mtu: Mtu::from_bytes(far.mtu.min(port.mtu.bytes())).unwrap_or(port.mtu),
            remote_qpn: 0,
            remote_psn: 0,
            rnr_timer: config.ib_min_rnr_timer,
            read_depth: device.max_reads_served,
        };
        let sending = Sending {
            psn: 0,
            timeout: config.ib_timeout,
            retries: config.ib_retry_count,
            rnr_retries: config.ib_rnr_retry,
            read_depth: device.max_reads_started.min(far.reads_served),
        };
        connection.pairs.join(theirs, receiving, sending)?;
        let published =
            rails.iter().map(|it| PeerPort { lid: it.lid, alternate_lid: it.alternate_lid });
        let plan = Plan {
            lmc_paths: port.lmc_paths,
            base_path_bits: 0,
            alternate_port: port.alternate.as_ref().map(|(number, _)| *number),
            peer_ports: published.collect(),
        };
        let armed = connection.pairs.all().filter_map(|pair| apm::arm(&self.watcher, pair, &plan));
        connection.subscriptions = armed.collect();
        Ok(())
    }

    fn on_lane_up(&mut self, name: udcm::Lane) {
        let Some(index) = self.find(name) else { return };
        let Some(connection) = &mut self.lanes[index].connection else { return };
        connection.up = true;
        let (lane, port) = (&self.lanes[index], &self.rails[self.lanes[index].rail].name);
        tracing::info!("lane {} to rank {} is up on {port}", name.number, name.peer.1);
        let (index, link) = (lane.link, &mut self.links[lane.link]);
        if link.current.is_none() {
            link.usage = Usage::new(link.activity(), Instant::now());
            link.is_queued_at_peer = false;
        }
        self.cancel_failover(index);
        self.choose_lane(index);
    }

    fn choose_lane(&mut self, index: usize) {
        let link = &mut self.links[index];
        let was = link.current;
        link.current = link.lanes.clone().find(|&lane| self.lanes[lane].up().is_some());
        if was.is_some() && link.current.is_none() {
            link.down_for = Duration::ZERO;
            self.down.push(index);
        }
        self.schedule(index);
    }

    fn tear_down(&mut self, index: usize) {
        if let Some(connection) = self.end_connection(index) {
            self.retire(connection);
        }
    }

    pub(super) fn retire(&mut self, connection: Connection) {
        self.retired.push_back((Instant::now() + DESTROY_DELAY, connection));
    }

    /// Ends all of a link's connections, attempts and recovery, and gives up its claim on queue pairs.
    pub(super) fn disconnect(&mut self, index: usize) -> Vec<Connection> {
        self.budget.release(index);
        let id = self.numbering.link(index);
        self.events.retain(|(link, event)| {
            *link != id || !matches!(event, LinkEvent::Connected { .. } | LinkEvent::Signal(_))
        });
        let lanes = self.links[index].lanes.clone();
        let end = |lane| {
            self.udcm.abandon(self.name(lane));
            self.end_connection(lane)
        };
        lanes.filter_map(end).collect()
    }

    /// Ends a lane's connection, and takes back all that it had not finished.
    fn end_connection(&mut self, index: usize) -> Option<Connection> {
        let lane = &mut self.lanes[index];
        let mut connection = lane.connection.take()?;
        let (link, adapter) = (lane.link, lane.adapter);
        connection.subscriptions =
            connection.pairs.all().map(|pair| self.watcher.ignore(pair)).collect();
        for posted in connection.pairs.stop() {
            let slots = &mut self.adapters[adapter].slots;
            match posted {
                Posted::Frame { mut slot, len, number, .. } => {
                    let frame = slots.bytes(&mut slot)[..len].to_vec();
                    self.links[link].tx.window.restore(number, frame);
                    slots.give_back(slot);
                }
                Posted::Control(slot) => slots.give_back(slot),
                Posted::Chunk { transfer, range } => {
                    self.adapters[adapter].chunks_free += 1;
                    self.redo_chunk(link, transfer, range);
                }
                Posted::Atomic { token, slot } => {
                    slots.give_back(slot);
                    self.report(link, LinkEvent::Fetched(token, None));
                }
            }
        }
        if let Some(mut ring) = connection.ring_in.take() {
            self.ringed.retain(|&other| other != index);
            while let Some(frame) = ring.take(&mut [0; LONGEST]) {
                let number = head::decode(frame).map(|(_, number, ..)| number);
                number.into_iter().for_each(|number| self.links[link].rx.keep(number, frame));
            }
        }
        if connection.up {
            self.links[link].tx.lose_lane();
            self.links[link].controls.clear();
            self.choose_lane(link);
        }
        Some(connection)
    }

    #[cold]
    pub(super) fn fail_lane(&mut self, index: usize, why: impl Display) {
        self.record_error(index, why);
        let link = &self.links[self.lanes[index].link];
        // A peer that has closed its end would not hear of the recovery on any lane that is left.
        let lanes = if link.tx.has_confirmed() { link.lanes.clone() } else { index..index + 1 };
        lanes.for_each(|lane| self.restart_lane(lane));
    }

    fn restart_lane(&mut self, index: usize) {
        let (link, was_up) = (self.lanes[index].link, self.lanes[index].up().is_some());
        let was_open = self.links[link].tx.is_open();
        self.tear_down(index);
        // A lane that fails twice with no progress in between is given up. Datagrams may pass where
        // frames do not, as when a switch drops long packets.
        let it = &self.links[link];
        if was_up && (!was_open || !it.tx.window.is_empty() || !it.transfers.is_empty()) {
            let activity = it.activity();
            if self.lanes[index].failed_at.replace(activity) == Some(activity) {
                self.skip_verbs(link);
            }
        }
        match self.adapters[self.lanes[index].adapter].dead {
            true => self.udcm.abandon(self.name(index)),
            false => self.udcm.connect(self.name(index)),
        }
        // The application may be about to leave the library, so the timer wakes the service thread
        // to continue.
        self.set_timer(Some(Instant::now()));
    }

    #[cold]
    fn fail_lanes(
        &mut self,
        why: impl Display,
        is_hit: impl Fn(&Self, usize, &Connection) -> bool,
    ) {
        for index in 0..self.lanes.len() {
            if self.lanes[index].connection.as_ref().is_some_and(|it| is_hit(self, index, it)) {
                self.fail_lane(index, &why);
            }
        }
    }

    pub(super) fn fail_pair(&mut self, adapter: usize, number: u32, why: impl Display) {
        self.fail_lanes(why, |all, index, connection| {
            all.lanes[index].adapter == adapter
                && connection.pairs.all().any(|it| it.number() == number)
        });
    }

    pub(super) fn lose_adapter(&mut self, adapter: usize) {
        let queues = self.adapters[adapter].completion_queues();
        if !std::mem::replace(&mut self.adapters[adapter].dead, true) {
            self.newly_dead.push((adapter, queues));
            self.needs_recovery = true;
            self.unwatch(adapter);
            self.fail_lanes("the device has failed", |all, index, _| {
                all.lanes[index].adapter == adapter
            });
        }
    }

    #[cold]
    pub(super) fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::DeviceDead { device } | Notice::QueueFailed { device } => {
                self.lose_adapter(device)
            }
            // A connection that can migrate is left to do so.
            Notice::PortDown { device, port } => {
                self.fail_lanes("the port is down", |all, index, connection| {
                    let rail = &all.rails[all.lanes[index].rail];
                    (rail.adapter, rail.port.number) == (device, port)
                        && connection.up
                        && connection.subscriptions.is_empty()
                });
            }
            Notice::PortUp { .. } => {}
            Notice::QueuePairFailed { device, number } => {
                self.fail_pair(device, number, "a queue pair has failed");
            }
            Notice::Refill { device, .. } => self.adapters[device].refill(),
        }
    }

    /// Takes the manager's datagrams, and does what is due.
    #[cold]
    pub(super) fn do_housekeeping(&mut self) {
        let now = Instant::now();
        for rail in 0..self.rails.len() {
            let mut datagrams = Vec::new();
            if !self.adapters[self.rails[rail].adapter].dead {
                self.rails[rail].manager.receive(|batch| {
                    datagrams.extend(batch.into_iter().map(|(from, bytes)| (from, bytes.to_vec())));
                });
            }
            for (from, datagram) in datagrams {
                let has_left = |&index: &usize| self.links[index].failover.has_stopped();
                self.udcm.receive(&datagram, |peer| {
                    peer.0 == self.me.0 && !self.indices.get(&peer).is_some_and(has_left)
                });
                self.run_udcm(Some((rail, from)));
            }
        }
        while self.retired.pop_front_if(|(due, _)| *due <= now && !self.lagging).is_some() {}
        self.check_timeouts(now);
        self.evict(now);
        self.udcm.tick(now);
        self.due = None;
        let _ = self.timer.unset();
        self.run_udcm(None);
    }

    fn check_timeouts(&mut self, now: Instant) {
        let passed = (now - std::mem::replace(&mut self.counted, now)).min(2 * TICK);
        self.down.sort_unstable();
        self.down.dedup();
        for index in std::mem::take(&mut self.down) {
            let link = &mut self.links[index];
            if link.current.is_some() || !self.budget.is_held(index) {
                continue;
            }
            let ticks = link.down_for.div_duration_f32(TICK) as u32;
            link.down_for += passed / if link.is_queued_at_peer { QUEUED_SLOWDOWN } else { 1 };
            let has_ticked = link.down_for.div_duration_f32(TICK) as u32 != ticks;
            // A probe over TCP began later, and is given the time for a timeout of its own.
            let spans = if link.failover.is_probing() { 2 } else { 1 };
            let limit = self.config.connect_timeout.map(|limit| spans * limit);
            let limit = limit.filter(|limit| link.down_for > *limit);
            let will_move = self.advance_failover(index);
            if let Some(limit) = limit.filter(|_| !will_move) {
                self.report_loss(index, limit);
                continue;
            }
            self.down.push(index);
            // The peer may have refused a call that crossed its closing of the last connection.
            for lane in self.links[index].lanes.clone() {
                if has_ticked && !self.adapters[self.lanes[lane].adapter].dead {
                    self.udcm.connect_if_idle(self.name(lane));
                }
            }
        }
    }

    fn ports(&self, index: usize) -> String {
        let ports =
            self.links[index].lanes.clone().map(|it| &*self.rails[self.lanes[it].rail].name);
        let mut ports = ports.collect::<Vec<_>>();
        ports.dedup();
        ports.join(" or ")
    }

    /// The last thing that went wrong on a link, with the port.
    pub(super) fn describe_error(&self, index: usize) -> String {
        let last_error = self.links[index].last_error.clone();
        last_error.unwrap_or_else(|| format!("{}: no answer", self.ports(index)))
    }

    fn report_loss(&mut self, index: usize, limit: Duration) {
        let why = format!(
            "no verbs connection from {} for {} s ({}); check the ports, the cables and the \
             subnet manager, or {}",
            self.ports(index),
            limit.as_secs(),
            self.links[index].last_error.as_deref().unwrap_or("no answer"),
            match self.fallback {
                Some(_) => "whether that rank is stopped, since TCP has not reached it either",
                None => "leave openib out of the btl list",
            }
        );
        self.report(index, LinkEvent::Failed(why));
    }

    /// Makes sure that the descriptor is readable by the time that anything is due.
    pub(super) fn set_timer(&mut self, also: Option<Instant>) {
        let now = Instant::now();
        let tick = (!self.down.is_empty()).then_some(now + TICK);
        let destroy = self.retired.front().map(|(due, _)| *due);
        let deadlines = [self.udcm.deadline(), tick, destroy, self.eviction_deadline(), also];
        let due = deadlines.into_iter().flatten().min();
        if let Some(due) = due.filter(|due| self.due.is_none_or(|set| *due < set)) {
            self.due = Some(due);
            poll::expire_after(&self.timer, due.saturating_duration_since(now))
                .expect("the timer is valid");
        }
    }
}
