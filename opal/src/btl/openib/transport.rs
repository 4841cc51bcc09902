//! The transport as a whole: opening it, its peers, and its polls.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::sys::epoll::EpollEvent;
use nix::sys::timerfd::TimerFd;

use super::adapter::Adapter;
use super::address::{self, Address};
use super::budget::Budget;
use super::config::{Config, Flags};
use super::events::{self, Events};
use super::eviction::Usage;
use super::failover::{Failover, Fallback};
use super::head::{Body, Control, FULL_HEAD};
use super::link::{Connection, Lane, Link, MAX_LANES};
use super::memory::{KeyExchange, Registered};
use super::ports::{self, Selected, SelectedPort};
use super::sequence::{ReceiveState, SendState};
use super::transfers::Transfer;
use super::udcm::Udcm;
use super::{Unusable, receive};
use crate::btl::transport::NetworkTransport;
use crate::btl::{Capabilities, FrameKey, Header, LinkEvent, LinkId, Numbering, RdmaOps};
use crate::btl::{Signal, Sink, Watched};
use crate::buffer::Buffer;
use crate::class::{FastMap, Slab};
use crate::help::Error;
use crate::mca::Settings;
use crate::net::PeerId;
use crate::rcache::check_memlock;
use crate::sys::poll::{self, PollSet};
use crate::sys::registry::Held;
use crate::verbs::Verbs;
use crate::verbs::datagrams::Datagrams;

/// One poll in this many looks for datagrams and deadlines, which takes a system call.
const HOUSEKEEPING_EVERY: u32 = 1024;

/// One of our ports.
pub(super) struct Rail {
    pub name: String,
    pub adapter: usize,
    pub port: SelectedPort,
    pub manager: Datagrams,
}

/// The transport. Queue pairs come first, since they are dropped before what they use.
pub struct Openib {
    pub(super) lanes: Vec<Lane>,
    /// Connections that have ended, with the time when each may be destroyed.
    pub(super) retired: VecDeque<(Instant, Connection)>,
    pub(super) transfers: Slab<Transfer>,
    pub(super) registered: Slab<Registered>,
    pub(super) rails: Vec<Rail>,
    pub(super) adapters: Vec<Adapter>,
    pub(super) watcher: Events,
    pub(super) links: Vec<Link>,
    pub(super) indices: FastMap<PeerId, usize>,
    /// The links that have something to post, and those that have no lane up.
    pub(super) busy: VecDeque<usize>,
    pub(super) down: Vec<usize>,
    pub(super) budget: Budget,
    pub(super) next_eviction: Instant,
    /// Present if links may move to TCP.
    pub(super) fallback: Option<Fallback>,
    /// The devices that have died since the last poll, each with its number of completion queues.
    pub(super) newly_dead: Vec<(usize, usize)>,
    /// Whether a device has died or a link is due to move to TCP, which the next poll must handle.
    pub(super) needs_recovery: bool,
    /// The lanes that have a ring to poll.
    pub(super) ringed: Vec<usize>,
    pub(super) events: VecDeque<(LinkId, LinkEvent)>,
    pub(super) udcm: Udcm,
    pub(super) timer: Held<TimerFd>,
    /// When the timer runs out, and when the links that are down were last counted.
    pub(super) due: Option<Instant>,
    pub(super) counted: Instant,
    /// The timer, and the descriptors of the connection managers' datagrams.
    housekeeping: Held<PollSet>,
    /// All that the service thread watches.
    watched: Arc<Held<PollSet>>,
    polls: u32,
    /// Whether this poll may have left completions behind.
    pub(super) lagging: bool,
    /// The count of device errors at the last poll.
    errors: u64,
    pub(super) me: PeerId,
    pub(super) own: Address,
    address: Vec<u8>,
    pub(super) numbering: Numbering,
    pub(super) config: Config,
    /// The longest payload of a frame.
    fragment: usize,
    warnings: Vec<String>,
}

impl Openib {
    /// Opens the devices of `host` that the parameters select, for the process `me`.
    ///
    /// # Safety
    /// A device writes wherever its keys reach. So every process that has `key` must use a
    /// [`MemoryHandle`](crate::btl::MemoryHandle) only within the memory that it was made for, and
    /// only until that is deregistered.
    pub unsafe fn open(
        settings: &Settings,
        key: [u8; 16],
        me: PeerId,
        host: &str,
        numbering: Numbering,
    ) -> Result<Self, Unusable> {
        configure(settings, host)?;
        let verbs = ports::load(host).map_err(Unusable::Absent)?;
        Self::open_on(&verbs, settings, key, me, host, numbering)
    }

    /// Opens the transport through `verbs`, which may be the simulator.
    pub(super) fn open_on(
        verbs: &Verbs,
        settings: &Settings,
        key: [u8; 16],
        me: PeerId,
        host: &str,
        numbering: Numbering,
    ) -> Result<Self, Unusable> {
        let config = configure(settings, host)?;
        let unusable = |why| {
            if has_active_port(verbs) { Unusable::Failed(why) } else { Unusable::Absent(why) }
        };
        let selected = ports::select(verbs, &config, host).map_err(unusable)?;
        let need = selected.iter().map(|device| Adapter::bytes_needed(device, &config)).sum();
        check_memlock(need, host).map_err(Unusable::Failed)?;
        Self::assemble(selected, (settings, config), key, me, host, numbering).map_err(|error| {
            Unusable::Failed(Error::new(format_args!(
                "cannot set up the verbs devices of {host}: {error}; check ulimit -l, and that the \
                 devices can do what btl_openib_receive_queues asks"
            )))
        })
    }

    fn assemble(
        selected: Vec<Selected>,
        (settings, config): (&Settings, Config),
        key: [u8; 16],
        me: PeerId,
        host: &str,
        numbering: Numbering,
    ) -> io::Result<Self> {
        let mut watcher = Events::start(host, events::standard_error())?;
        let timer = poll::timer()?;
        let (housekeeping, watched) = (PollSet::new()?, PollSet::new()?);
        housekeeping.watch(&timer, 0)?;
        watched.watch(&housekeeping, 0)?;
        watched.watch(&watcher, 0)?;
        let (mut adapters, mut rails, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for (index, device) in selected.into_iter().enumerate() {
            watcher.watch(index, &device.device)?;
            let adapter = Adapter::new(&device, (settings, &config), &watcher)?;
            watched.watch(&adapter.channel, 0)?;
            for port in device.ports {
                let manager = port.open_datagrams(&adapter.domain, config.ib_service_level)?;
                housekeeping.watch(&manager, 0)?;
                let name = format!("{}:{}", device.device.name(), port.number);
                rails.push(Rail { name, adapter: index, port, manager });
            }
            adapters.push(adapter);
            warnings.extend(device.warnings);
        }
        let own = describe(host, &config, &adapters, &rails);
        let largest = adapters[0].queues.last().map_or(0, |queue| queue.size);
        let mut openib = Self {
            lanes: Vec::new(),
            retired: VecDeque::new(),
            transfers: Slab::new(),
            registered: Slab::new(),
            rails,
            adapters,
            watcher,
            links: Vec::new(),
            indices: FastMap::default(),
            busy: VecDeque::new(),
            down: Vec::new(),
            budget: Budget::default(),
            next_eviction: Instant::now(),
            fallback: None,
            newly_dead: Vec::new(),
            needs_recovery: false,
            ringed: Vec::new(),
            events: VecDeque::new(),
            udcm: Udcm::new(key, me, own.to_bytes()),
            timer,
            due: None,
            counted: Instant::now(),
            housekeeping,
            watched: Arc::new(watched),
            polls: 0,
            lagging: false,
            errors: 0,
            me,
            address: own.to_bytes(),
            own,
            numbering,
            fragment: largest.min(config.max_send_size) - FULL_HEAD,
            config,
            warnings,
        };
        openib.share_devices(1);
        Ok(openib)
    }

    pub(in crate::btl) fn numbering(&mut self) -> &mut Numbering {
        &mut self.numbering
    }

    /// Queues an event of the link with this index for the layer above.
    pub(super) fn report(&mut self, index: usize, event: LinkEvent) {
        self.events.push_back((self.numbering.link(index), event));
    }

    /// What the user should be told once on each host.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Gives up the devices that have died. This comes before polling, since a dead device's report
    /// that a post has arrived cannot be trusted.
    #[cold]
    fn drop_dead_devices(&mut self) {
        self.errors = self.watcher.errors();
        for index in 0..self.adapters.len() {
            if self.watcher.is_dead(index) {
                self.lose_adapter(index);
            }
        }
    }

    /// Stops watching a dead device, whose descriptors may stay readable for ever.
    pub(super) fn unwatch(&mut self, adapter: usize) {
        let _ = self.watched.delete(&self.adapters[adapter].channel);
        for rail in self.rails.iter().filter(|rail| rail.adapter == adapter) {
            let _ = self.housekeeping.delete(&rail.manager);
        }
        let _ = self.watcher.unwatch(adapter);
    }

    /// The index of the link to a peer. A new link is made here, with all its lanes.
    pub(super) fn link_for(&mut self, peer: PeerId, address: &[u8]) -> Option<usize> {
        if let Some(&index) = self.indices.get(&peer) {
            return Some(index);
        }
        let (address, leads) = (Address::from_bytes(address)?, self.me <= peer);
        let pairs = match leads {
            true => self.own.lanes(&address),
            false => {
                address.lanes(&self.own).into_iter().map(|(theirs, ours)| (ours, theirs)).collect()
            }
        };
        let (index, first) = (self.links.len(), self.lanes.len());
        if pairs.is_empty() || first + pairs.len() > MAX_LANES {
            return None;
        }
        self.lanes.extend(pairs.into_iter().map(|(rail, theirs)| {
            let adapter = self.rails[rail].adapter;
            Lane { link: index, rail, adapter, theirs, ..Lane::default() }
        }));
        self.budget.add(self.pairs_needed(first..self.lanes.len()));
        self.links.push(Link {
            peer,
            address,
            lanes: first..self.lanes.len(),
            current: None,
            rx: ReceiveState::default(),
            tx: SendState::new(leads),
            controls: VecDeque::new(),
            transfers: VecDeque::new(),
            last_lane: 0,
            keys: KeyExchange::default(),
            completed: 0,
            usage: Usage::new(0, self.counted),
            failover: Failover::default(),
            is_queued_at_peer: false,
            down_for: Duration::ZERO,
            last_error: None,
            scheduled: false,
        });
        self.indices.insert(peer, index);
        self.numbering.add(peer);
        Some(index)
    }
}

fn configure(settings: &Settings, host: &str) -> Result<Config, Unusable> {
    Config::new(settings).map_err(|why| Unusable::Failed(ports::unusable(host, why)))
}

fn has_active_port(verbs: &Verbs) -> bool {
    let mut devices = verbs.list().into_iter().flatten().flat_map(|device| device.open());
    devices.any(|it| (1..=it.attributes.ports).any(|port| it.port(port).is_ok_and(|p| p.active)))
}

fn describe(host: &str, config: &Config, adapters: &[Adapter], rails: &[Rail]) -> Address {
    let has_atomics = adapters.iter().all(|adapter| adapter.swaps_atomics.is_some());
    let mut rdma_ops = RdmaOps::empty();
    rdma_ops.set(RdmaOps::PUT, config.flags.contains(Flags::PUT));
    rdma_ops.set(RdmaOps::GET, config.flags.contains(Flags::GET));
    rdma_ops.set(RdmaOps::ATOMICS, config.flags.contains(Flags::ATOMICS) && has_atomics);
    let coherent = adapters.iter().all(|it| it.domain.device().attributes.global_atomics);
    rdma_ops.set(RdmaOps::COHERENT, coherent && rdma_ops.contains(RdmaOps::ATOMICS));
    let publish = |Rail { adapter, port, manager, .. }: &Rail| address::Rail {
        device: *adapter as u8,
        reads_served: adapters[*adapter].domain.device().attributes.max_reads_served,
        manager: manager.address().to_bytes().into(),
        ..port.rail()
    };
    let queues: Vec<_> = adapters[0].queues.iter().map(ToString::to_string).collect();
    Address {
        host: host[..host.floor_char_boundary(64)].into(),
        rdma_ops: rdma_ops.bits(),
        queues: rustc_hash::FxBuildHasher.hash_one(queues),
        rails: rails.iter().map(publish).collect(),
    }
}

impl NetworkTransport for Openib {
    fn abandon(&mut self, peer: PeerId) {
        self.give_up(peer);
    }

    #[inline(always)]
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "openib",
            eager_limit: self.config.eager_limit,
            rdma: RdmaOps::from_bits_truncate(self.own.rdma_ops),
            reads_after_send: true,
            needs_replay: true,
            poll_is_syscall: false,
            uses_device: true,
        }
    }

    fn watched(&self) -> Watched {
        Watched { ready: self.watched.clone(), flush_timer: None }
    }

    fn rearm(&mut self) {
        for index in 0..self.adapters.len() {
            if !self.adapters[index].dead && self.adapters[index].rearm().is_err() {
                self.lose_adapter(index);
            }
        }
    }

    /// A write to a ring wakes nobody, so a process that is about to sleep closes its rings.
    fn prepare_to_sleep(&mut self) {
        for index in self.ringed.clone() {
            if let Some(connection) = self.lanes[index].up()
                && connection.ring_in.as_mut().is_some_and(|ring| std::mem::take(&mut ring.open))
            {
                connection.sends_received = 0;
                connection.controls.push_back(Control::RingOpen(false));
                self.pump(self.lanes[index].link);
            }
        }
    }

    #[inline(always)]
    fn index(&self, link: LinkId) -> Option<usize> {
        Some(self.numbering.index(link)).filter(|&index| index < self.links.len())
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn link(&self, peer: PeerId) -> Option<LinkId> {
        self.indices.get(&peer).map(|&index| self.numbering.link(index))
    }

    fn add(&mut self, peer: PeerId, address: &[u8]) -> Option<LinkId> {
        self.link_for(peer, address).map(|index| self.numbering.link(index))
    }

    fn devices(&self, index: usize) -> Vec<String> {
        let lanes = self.lanes[self.links[index].lanes.clone()].iter();
        let up = lanes.filter(|lane| lane.connection.as_ref().is_some_and(|it| it.up));
        let rails = std::collections::BTreeSet::from_iter(up.map(|lane| lane.rail));
        rails.into_iter().map(|rail| self.rails[rail].name.clone()).collect()
    }

    fn peer(&self, index: usize) -> (PeerId, Option<String>) {
        (self.links[index].peer, Some(self.links[index].address.host.clone()))
    }

    fn connect(&mut self, index: usize) -> bool {
        // A link that has opened once counts as open, since it may be closed again when there are
        // not enough queue pairs for all links at once.
        if !self.links[index].tx.has_opened {
            self.request_connection(index);
        }
        self.links[index].tx.has_opened
    }

    #[inline]
    fn poll(&mut self, full: bool, sink: &mut impl Sink) -> bool {
        if self.watcher.errors() != self.errors {
            self.drop_dead_devices();
        }
        self.lagging = false;
        let mut moved = self.poll_rings(sink);
        for adapter in 0..self.adapters.len() {
            moved |= self.poll_adapter(adapter, sink);
        }
        while let Some(notice) = self.watcher.next_notice() {
            self.on_notice(notice);
            moved = true;
        }
        self.polls = self.polls.wrapping_add(1);
        if full || self.polls.is_multiple_of(HOUSEKEEPING_EVERY) {
            self.adapters.iter_mut().for_each(Adapter::sweep);
            if self.housekeeping.wait(&mut [EpollEvent::empty()], PollTimeout::ZERO) == Ok(1) {
                self.do_housekeeping();
                moved = true;
            }
        }
        if self.needs_recovery {
            (self.needs_recovery, moved) = (false, true);
            self.drain_dead_devices(sink);
            self.stop_overdue(sink);
        }
        for _ in 0..self.busy.len() {
            let Some(index) = self.busy.pop_front() else { break };
            let link = &mut self.links[index];
            link.scheduled = false;
            receive::deliver_early(link, self.numbering.link(index), sink);
            // A link is closed only here, so that the layer above has had a turn to send on a link
            // that has just opened.
            if link.tx.is_closing() {
                moved |= self.close(index, sink);
            }
            self.pump(index);
        }
        moved || !self.events.is_empty()
    }

    #[inline]
    fn next_event(&mut self) -> Option<(LinkId, LinkEvent)> {
        self.events.pop_front()
    }

    #[inline(never)]
    fn send_short(&mut self, index: usize, key: FrameKey, payload: &Buffer) -> bool {
        self.send_frame(index, Body::Short(key), payload)
    }

    #[inline(never)]
    fn send(
        &mut self,
        index: usize,
        header: &Header,
        (payload, at): (&Buffer, usize),
        _: bool,
    ) -> Option<usize> {
        let len = self.fragment.min(payload.len() - at);
        self.send_frame(index, Body::Full(*header), &payload.window(at, len)).then_some(len)
    }

    fn traffic(&self) -> Vec<(PeerId, u64, u64)> {
        self.links.iter().map(|it| (it.peer, it.tx.window.end(), it.rx.delivered.count())).collect()
    }

    fn received(&mut self, index: usize) -> u64 {
        self.links[index].rx.delivered.count()
    }

    fn signal(&mut self, index: usize, signal: Signal) {
        self.links[index].controls.push_back(Control::Signal(signal));
        self.pump(index);
    }

    fn replay(&mut self, index: usize, number: u64) -> bool {
        let possible = self.links[index].tx.resume(number);
        self.pump(index);
        possible
    }
}
