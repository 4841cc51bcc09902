//! The life of lanes: the connection manager's orders, device events, failures and deadlines.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::timerfd::{Expiration, TimerSetTimeFlags};

use super::adapter;
use super::apm::{self, PeerPort, Plan};
use super::eager_rdma::LONGEST;
use super::events::Notice;
use super::head;
use super::link::Connection;
use super::pairs::{Pairs, Posted};
use super::transport::Openib;
use super::udcm::{self, Action};
use crate::btl::LinkEvent;
use crate::verbs::datagrams::Address;
use crate::verbs::{Mtu, Receiving, Sending};

/// How long failed queue pairs are kept. Destroying one may drop the completions that it has left,
/// and not every device says when the last has come.
const MOURNING: Duration = Duration::from_secs(1);

/// How often the deadline of a link that is down is looked at. A gap of more than two of these
/// means that the process was stopped, and does not count.
const TICK: Duration = Duration::from_millis(250);

impl Openib {
    /// Starts to connect a link, unless either end has done so.
    #[inline]
    pub(super) fn want(&mut self, index: usize) {
        if !self.links[index].wanted {
            self.begin(index);
            let now = Instant::now();
            self.links[index]
                .lanes
                .clone()
                .for_each(|lane| self.udcm.connect(self.name(lane), now));
            self.obey(None);
        }
    }

    fn begin(&mut self, index: usize) {
        if !std::mem::replace(&mut self.links[index].wanted, true) {
            self.down.push(index);
        }
    }

    fn name(&self, index: usize) -> udcm::Lane {
        let link = &self.links[self.lanes[index].link];
        udcm::Lane { peer: link.peer, number: (index - link.lanes.start) as u8 }
    }

    fn find(&self, name: udcm::Lane) -> Option<usize> {
        self.links[*self.indices.get(&name.peer)?].lanes.clone().nth(name.number.into())
    }

    /// Carries out the manager's orders. `caller` is the port and the sender of the last datagram.
    fn obey(&mut self, caller: Option<(usize, Address)>) {
        while let Some(action) = self.udcm.next_action() {
            match action {
                Action::Address { peer, address } => _ = self.link_for(peer, &address),
                Action::Open { lane } => {
                    let ours = self.find(lane).and_then(|index| self.open_lane(index));
                    self.udcm.opened(lane, ours, Instant::now());
                }
                Action::Join { lane, theirs } => {
                    let joined = self.find(lane).is_some_and(|index| {
                        self.join_lane(index, &theirs).inspect_err(|e| self.note(index, e)).is_ok()
                    });
                    self.udcm.joined(lane, joined, Instant::now());
                }
                Action::Connected { lane } => {
                    self.find(lane).into_iter().for_each(|it| self.rise(it))
                }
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
                    caller
                        .iter()
                        .for_each(|(rail, to)| self.rails[*rail].manager.send(to, &datagram));
                }
                Action::Rejected { lane, why } => {
                    self.find(lane).into_iter().for_each(|index| self.note(index, &why));
                }
            }
        }
        self.set_timer(None);
    }

    fn note(&mut self, index: usize, trouble: impl Display) {
        let lane = &self.lanes[index];
        let (link, port) = (&mut self.links[lane.link], &self.rails[lane.rail].name);
        tracing::info!("the lane from {port} to rank {}: {trouble}", link.peer.1);
        link.trouble = Some(format!("{port}: {trouble}"));
    }

    fn open_lane(&mut self, index: usize) -> Option<Vec<u8>> {
        self.tear_down(index);
        self.begin(self.lanes[index].link);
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
                self.note(index, format_args!("cannot make queue pairs: {error}; check ulimit -l"));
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
        let device = self.adapters[lane.adapter].domain.device().attributes();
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
        connection.listings = armed.collect();
        Ok(())
    }

    fn rise(&mut self, index: usize) {
        let Some(connection) = &mut self.lanes[index].connection else { return };
        connection.up = true;
        let (lane, name) = (&self.lanes[index], self.name(index));
        tracing::info!(
            "lane {} to rank {} is up on {}",
            name.number,
            name.peer.1,
            self.rails[lane.rail].name
        );
        self.choose_lane(lane.link);
    }

    fn choose_lane(&mut self, index: usize) {
        let link = &mut self.links[index];
        let was = link.current;
        link.current = link.lanes.clone().find(|&lane| self.lanes[lane].up().is_some());
        if was.is_some() && link.current.is_none() {
            link.down_for = Duration::ZERO;
            self.down.push(index);
        }
        self.list(index);
    }

    /// Ends a lane's connection, and takes back all that it had not finished.
    fn tear_down(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        let Some(mut connection) = lane.connection.take() else { return };
        let (link, adapter) = (lane.link, lane.adapter);
        connection.listings =
            connection.pairs.all().map(|pair| self.watcher.ignore(pair)).collect();
        for posted in connection.pairs.stop() {
            let slots = &mut self.adapters[adapter].slots;
            match posted {
                Posted::Frame { mut slot, len, number, .. } => {
                    let frame = slots.bytes(&mut slot)[..len].to_vec();
                    self.links[link].departures.unsent.insert(number, frame);
                    slots.give_back(slot);
                }
                Posted::Control(slot) => slots.give_back(slot),
                Posted::Chunk { transfer, range } => {
                    self.adapters[adapter].chunks_free += 1;
                    self.redo_chunk(link, transfer, range);
                }
                Posted::Atomic { token, slot } => {
                    slots.give_back(slot);
                    self.events
                        .push_back((self.numbering.link(link), LinkEvent::Fetched(token, None)));
                }
            }
        }
        if let Some(mut ring) = connection.inward.take() {
            self.ringed.retain(|&other| other != index);
            while let Some(frame) = ring.take(&mut [0; LONGEST]) {
                let number = head::decode(frame).map(|(_, number, ..)| number);
                number.into_iter().for_each(|number| self.links[link].arrivals.keep(number, frame));
            }
        }
        if connection.up {
            self.links[link].departures.lose_lane();
            self.links[link].controls.clear();
            self.choose_lane(link);
        }
        self.graves.push_back((Instant::now() + MOURNING, connection));
    }

    #[cold]
    pub(super) fn fail_lane(&mut self, index: usize, why: impl Display) {
        self.note(index, why);
        self.tear_down(index);
        match self.adapters[self.lanes[index].adapter].dead {
            true => self.udcm.abandon(self.name(index)),
            false => self.udcm.connect(self.name(index), Instant::now()),
        }
        // The application may be on its way out, and the service thread must then go on.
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
        if !std::mem::replace(&mut self.adapters[adapter].dead, true) {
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
                        && connection.listings.is_empty()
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
    pub(super) fn keep_house(&mut self) {
        let now = Instant::now();
        for rail in 0..self.rails.len() {
            let mut datagrams = Vec::new();
            if !self.adapters[self.rails[rail].adapter].dead {
                self.rails[rail].manager.receive(|batch| {
                    datagrams.extend(batch.into_iter().map(|(from, bytes)| (from, bytes.to_vec())));
                });
            }
            for (from, datagram) in datagrams {
                self.udcm.receive(&datagram, now, |peer| peer.0 == self.me.0);
                self.obey(Some((rail, from)));
            }
        }
        while self.graves.pop_front_if(|(due, _)| *due <= now && !self.lagging).is_some() {}
        self.count_down(now);
        self.udcm.tick(now);
        self.due = None;
        let _ = self.timer.unset();
        self.obey(None);
    }

    fn count_down(&mut self, now: Instant) {
        let passed = (now - std::mem::replace(&mut self.counted, now)).min(2 * TICK);
        self.down.sort_unstable();
        self.down.dedup();
        self.down.retain(|&index| {
            let link = &mut self.links[index];
            link.down_for += passed;
            let Some(limit) = self.config.connect_timeout.filter(|limit| link.down_for > *limit)
            else {
                return link.current.is_none();
            };
            let ports = link.lanes.clone().map(|lane| &*self.rails[self.lanes[lane].rail].name);
            let why = format!(
                "no verbs connection from {} for {} s ({}); check the ports, the cables and the \
                 subnet manager, or leave openib out of the btl list",
                ports.collect::<Vec<_>>().join(" or "),
                limit.as_secs(),
                link.trouble.as_deref().unwrap_or("no answer")
            );
            let failed = link.current.is_none().then_some(LinkEvent::Failed(why));
            self.events.extend(failed.map(|event| (self.numbering.link(index), event)));
            false
        });
    }

    /// Makes sure that the descriptor is readable by the time that anything is due.
    fn set_timer(&mut self, also: Option<Instant>) {
        let now = Instant::now();
        let tick = (!self.down.is_empty()).then_some(now + TICK);
        let grave = self.graves.front().map(|(due, _)| *due);
        let due = [self.udcm.deadline(), tick, grave, also].into_iter().flatten().min();
        if let Some(due) = due.filter(|due| self.due.is_none_or(|set| *due < set)) {
            self.due = Some(due);
            let wait = due.saturating_duration_since(now).max(Duration::from_nanos(1));
            let once = Expiration::OneShot(wait.into());
            self.timer.set(once, TimerSetTimeFlags::empty()).expect("the timer is valid");
        }
    }
}
