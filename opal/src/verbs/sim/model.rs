//! The state of one fabric: its adapters, the objects made on them, and their event queues.
//! It knows an object by its [`Id`], and nothing of the C structures that stand for it.

use super::hardware::Hardware;
use super::memory::Span;
use super::pairs::{Pair, PairKey, Path};
use super::placement::Write;
use super::queues::{Completions, Shared};
use super::wire::Datagram;
use super::{Counters, Faults};
use libc::{EAGAIN, EBUSY, EFAULT, EINVAL, EIO, ENOMEM, EOPNOTSUPP, c_int};
use nix::sys::eventfd::{EfdFlags, EventFd};
use rdma_sys::ibv_access_flags as Access;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// Names an object. It is never 0, and is never used twice on a fabric.
pub(super) type Id = u32;
/// The error is an `errno`.
pub(super) type Result<T> = std::result::Result<T, c_int>;

pub(super) const LOCAL_WRITE: u32 = Access::IBV_ACCESS_LOCAL_WRITE.0;
pub(super) const REMOTE_WRITE: u32 = Access::IBV_ACCESS_REMOTE_WRITE.0;
pub(super) const REMOTE_READ: u32 = Access::IBV_ACCESS_REMOTE_READ.0;
pub(super) const REMOTE_ATOMIC: u32 = Access::IBV_ACCESS_REMOTE_ATOMIC.0;
pub(super) const RELAXED_ORDERING: u32 = 1 << 20;

pub(super) struct Adapter {
    pub name: String,
    pub hardware: Hardware,
    pub up: [bool; 2],
    pub dead: bool,
    pub deaf: bool,
    pub locked: u64,
    pub locked_limit: u64,
    /// Queue pair numbers start alike on every adapter, so they collide as real ones do.
    pub last_pair: u32,
    pub counters: Counters,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Context,
    Domain,
    Region(Region),
    Channel,
    Completions,
    Shared,
    /// XRC domains of one adapter that have the same number are one domain.
    XrcDomain(u64),
    Pair(PairKey),
    Address(Path),
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Context => "device context",
            Self::Domain => "protection domain",
            Self::Region(_) => "region",
            Self::Channel => "completion channel",
            Self::Completions => "completion queue",
            Self::Shared => "shared receive queue",
            Self::XrcDomain(_) => "XRC domain",
            Self::Pair(_) => "queue pair",
            Self::Address(_) => "address handle",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Region {
    domain: Id,
    span: Span,
    access: u32,
}

pub(super) struct Object {
    pub kind: Kind,
    pub adapter: usize,
    pub context: Id,
    /// Where its C structure is, for events to name.
    pub address: usize,
    /// Events that were read and not yet acknowledged.
    pub unacknowledged: u32,
    pub rests_on: Vec<Id>,
    users: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub number: u32,
    /// The object it is about, or else the context.
    pub object: Id,
    pub port: u8,
}

/// What the events of a number are about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    Completions,
    Shared,
    Pair,
    /// The event is about the device, or about one of its ports.
    Device,
}

impl Subject {
    pub fn of(number: u32) -> Self {
        use crate::verbs::EventKind as K;
        match K(number) {
            K::CQ_ERR => Self::Completions,
            K::SRQ_ERR | K::SRQ_LIMIT_REACHED => Self::Shared,
            K::QP_FATAL
            | K::QP_REQ_ERR
            | K::QP_ACCESS_ERR
            | K::COMM_EST
            | K::SQ_DRAINED
            | K::PATH_MIG
            | K::PATH_MIG_ERR
            | K::QP_LAST_WQE_REACHED => Self::Pair,
            _ => Self::Device,
        }
    }
}

/// A queue with a descriptor that is readable while it holds anything.
pub(super) struct Mailbox {
    events: VecDeque<Event>,
    ready: EventFd,
}

impl Mailbox {
    pub fn push(&mut self, event: Event) {
        if self.events.is_empty() {
            self.ready.write(1).expect("an eventfd at 0 takes 1");
        }
        self.events.push_back(event);
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut VecDeque<Event>) -> T) -> T {
        let held = !self.events.is_empty();
        let result = change(&mut self.events);
        if held && self.events.is_empty() {
            self.ready.read().expect("the eventfd was written");
        }
        result
    }
}

#[derive(Default)]
pub(super) struct Model {
    pub adapters: Vec<Adapter>,
    pub objects: BTreeMap<Id, Object>,
    /// The event queues of contexts and completion channels.
    pub mailboxes: BTreeMap<Id, Mailbox>,
    pub completions: BTreeMap<Id, Completions>,
    pub shared: BTreeMap<Id, Shared>,
    pub pairs: BTreeMap<PairKey, Pair>,
    /// The queue pairs with sends to carry out.
    pub busy: BTreeSet<PairKey>,
    pub datagrams: Vec<Datagram>,
    /// What adapters have accepted and not yet put in memory.
    pub writes: Vec<Write>,
    /// Counts steps.
    pub clock: u64,
    pub held: bool,
    /// Nobody controls it any more, so its thread is to end.
    pub abandoned: bool,
    pub faults: Faults,
    pub random: u64,
    pub longest_retry: Duration,
    pub longest_destroy: Duration,
    pub counters: Counters,
    pub misuse: Vec<String>,
    last_id: Id,
}

impl Model {
    pub fn count(&mut self, adapter: usize, count: impl Fn(&mut Counters)) {
        count(&mut self.adapters[adapter].counters);
        count(&mut self.counters);
    }

    pub fn blame(&mut self, adapter: usize, what: impl Display) {
        let name = &self.adapters[adapter].name;
        self.misuse.push(format!("{name}: {what}"));
    }

    /// Fails a call that no correct program makes.
    pub fn refuse<T>(&mut self, adapter: usize, errno: c_int, what: impl Display) -> Result<T> {
        self.blame(adapter, what);
        Err(errno)
    }

    pub fn hardware(&self, adapter: usize) -> &Hardware {
        &self.adapters[adapter].hardware
    }

    /// The adapter of an object, which must not have been destroyed.
    pub fn adapter_of(&mut self, id: Id) -> Result<usize> {
        if let Some(object) = self.objects.get(&id) {
            return Ok(object.adapter);
        }
        let what = format!("object {id} was used, but is null or was destroyed");
        self.misuse.push(what);
        Err(EINVAL)
    }

    /// The adapter of an object, for the calls that go through the kernel and so fail on a dead
    /// device.
    pub fn working(&mut self, id: Id) -> Result<usize> {
        let adapter = self.adapter_of(id)?;
        match self.adapters[adapter].dead {
            true => Err(EIO),
            false => Ok(adapter),
        }
    }

    fn insert(&mut self, adapter: usize, context: Option<Id>, kind: Kind, on: Vec<Id>) -> Id {
        self.last_id += 1;
        let object = Object {
            kind,
            adapter,
            context: context.unwrap_or(self.last_id),
            address: 0,
            unacknowledged: 0,
            rests_on: on,
            users: 0,
        };
        self.objects.insert(self.last_id, object);
        self.count(adapter, |c| c.live_objects += 1);
        self.last_id
    }

    /// Makes an object that rests on others, which must all be of one context.
    pub fn create(&mut self, kind: Kind, rests_on: &[Id]) -> Result<Id> {
        let adapter = self.working(rests_on[0])?;
        let context = self.objects[&rests_on[0]].context;
        for &id in rests_on {
            self.adapter_of(id)?;
            if self.objects[&id].context != context {
                let what = format!("a {} mixes objects of two contexts", kind.name());
                return self.refuse(adapter, EINVAL, what);
            }
        }
        for id in rests_on {
            self.objects.entry(*id).and_modify(|o| o.users += 1);
        }
        Ok(self.insert(adapter, Some(context), kind, rests_on.to_vec()))
    }

    fn with_mailbox(&mut self, make: impl FnOnce(&mut Self) -> Result<Id>) -> Result<(Id, RawFd)> {
        let ready = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map_err(|e| e as c_int)?;
        let (id, fd) = (make(self)?, ready.as_raw_fd());
        let events = VecDeque::new();
        self.mailboxes.insert(id, Mailbox { events, ready });
        Ok((id, fd))
    }

    pub fn open(&mut self, adapter: usize) -> Result<(Id, RawFd)> {
        if self.adapters[adapter].dead {
            return Err(EIO);
        }
        self.count(adapter, |c| c.opens += 1);
        self.with_mailbox(|model| Ok(model.insert(adapter, None, Kind::Context, Vec::new())))
    }

    pub fn create_channel(&mut self, context: Id) -> Result<(Id, RawFd)> {
        self.with_mailbox(|model| model.create(Kind::Channel, &[context]))
    }

    pub fn open_xrc_domain(&mut self, context: Id, inode: Option<u64>, flags: c_int) -> Result<Id> {
        let adapter = self.working(context)?;
        if !self.hardware(adapter).xrc {
            return Err(EOPNOTSUPP);
        }
        let number = inode.unwrap_or(u64::MAX - u64::from(self.last_id));
        let same = |o: &Object| matches!(o.kind, Kind::XrcDomain(n) if n == number);
        let exists = (self.objects.values()).any(|o| o.adapter == adapter && same(o));
        match exists {
            true if flags & libc::O_EXCL != 0 => Err(EINVAL),
            false if flags & libc::O_CREAT == 0 => Err(EAGAIN),
            _ => self.create(Kind::XrcDomain(number), &[context]),
        }
    }

    pub fn xrc_number(&mut self, id: Id) -> Result<u64> {
        self.adapter_of(id)?;
        match self.objects[&id].kind {
            Kind::XrcDomain(number) => Ok(number),
            _ => Err(EINVAL),
        }
    }

    pub fn register(&mut self, domain: Id, span: Span, access: u32) -> Result<Id> {
        let adapter = self.working(domain)?;
        if access & (REMOTE_WRITE | REMOTE_ATOMIC) != 0 && access & LOCAL_WRITE == 0 {
            let what = "a region has remote write or atomic access without local write";
            return self.refuse(adapter, EINVAL, what);
        }
        if access & Access::IBV_ACCESS_ON_DEMAND.0 != 0 {
            return Err(EOPNOTSUPP);
        }
        if span.len() == 0 {
            return self.refuse(adapter, EINVAL, "a region has no bytes");
        }
        let locked = self.adapters[adapter].locked.saturating_add(span.pinned());
        if locked > self.adapters[adapter].locked_limit {
            return Err(ENOMEM);
        }
        if !span.is_mapped() || (access & LOCAL_WRITE != 0 && !span.is_writable()) {
            return Err(EFAULT);
        }
        self.adapters[adapter].locked = locked;
        self.count(adapter, |c| {
            c.registrations += 1;
            c.relaxed_registrations += u64::from(access & RELAXED_ORDERING != 0);
            c.live_regions += 1;
            c.registered_bytes += span.len() as u64;
        });
        let region = Region { domain, span, access };
        self.create(Kind::Region(region), &[domain])
    }

    /// A region's local and remote keys. They differ, so that mixing them up shows.
    pub fn keys(region: Id) -> (u32, u32) {
        (region << 1, (region << 1) | 1)
    }

    /// Whether the region with this key has relaxed ordering.
    pub fn is_relaxed(&self, key: u32) -> bool {
        let kind = self.objects.get(&(key >> 1)).map(|object| object.kind);
        matches!(kind, Some(Kind::Region(region)) if region.access & RELAXED_ORDERING != 0)
    }

    /// The memory that a key and a range name in `domain`, or why they name none.
    pub fn reach(
        &self,
        domain: Id,
        key: u32,
        address: u64,
        len: usize,
        access: u32,
    ) -> std::result::Result<Span, String> {
        let remote = access & !LOCAL_WRITE != 0;
        let why = match self.objects.get(&(key >> 1)).map(|o| o.kind) {
            Some(Kind::Region(region)) => match region.span.part(address, len) {
                _ if remote != (key & 1 == 1) => "local and remote keys are mixed up",
                _ if region.domain != domain => "the region is in another protection domain",
                _ if region.access & access != access => "the region does not allow that access",
                None => "the range is outside the region",
                Some(span) if !span.is_mapped() => "the region's memory was unmapped",
                Some(span) => return Ok(span),
            },
            _ => "no region has that key",
        };
        Err(format!("{len} bytes at {address:#x}, key {key:#x}: {why}"))
    }

    /// Whether destroying the object would have to wait for an acknowledgement.
    pub fn awaits_acknowledgement(&self, id: Id) -> bool {
        (self.objects.get(&id)).is_some_and(|o| {
            o.users == 0 && o.unacknowledged > 0 && !matches!(o.kind, Kind::Context)
        })
    }

    pub fn destroy(&mut self, id: Id) -> Result<()> {
        let adapter = self.adapter_of(id)?;
        let Object { kind, users, unacknowledged, .. } = self.objects[&id];
        let name = kind.name();
        if users > 0 {
            let what = format!("a {name} was destroyed while {users} objects rest on it");
            return self.refuse(adapter, EBUSY, what);
        }
        if unacknowledged > 0 {
            let what =
                format!("a {name} was destroyed with {unacknowledged} unacknowledged events");
            self.blame(adapter, what);
        }
        match kind {
            Kind::Region(region) => {
                self.finish_writes(adapter);
                self.adapters[adapter].locked -= region.span.pinned();
                self.count(adapter, |c| {
                    c.live_regions -= 1;
                    c.registered_bytes -= region.span.len() as u64;
                });
            }
            Kind::Pair(key) => self.release_pair(key, id),
            _ => {}
        }
        self.mailboxes.remove(&id);
        self.completions.remove(&id);
        self.shared.remove(&id);
        // As in the kernel, events that nobody has read go with their object.
        for mailbox in self.mailboxes.values_mut() {
            mailbox.change(|events| events.retain(|event| event.object != id));
        }
        for under in self.objects.remove(&id).into_iter().flat_map(|o| o.rests_on) {
            self.objects.entry(under).and_modify(|o| o.users -= 1);
        }
        self.count(adapter, |c| c.live_objects -= 1);
        Ok(())
    }

    /// Raises an asynchronous event in the context that `object` belongs to.
    pub fn raise(&mut self, object: Id, number: u32, port: u8) {
        let Object { adapter, context, .. } = self.objects[&object];
        if let Some(mailbox) = self.mailboxes.get_mut(&context) {
            mailbox.push(Event { number, object, port });
            self.count(adapter, |c| c.events_raised += 1);
        }
    }

    /// The live objects of an adapter that `wanted` picks, oldest first.
    pub fn find(&self, adapter: usize, wanted: impl Fn(Kind) -> bool) -> Vec<Id> {
        let picked = |(_, o): &(&Id, &Object)| o.adapter == adapter && wanted(o.kind);
        self.objects.iter().filter(picked).map(|(id, _)| *id).collect()
    }

    /// Raises a device or port event in every context that is open on the adapter.
    pub fn broadcast(&mut self, adapter: usize, number: u32, port: u8) {
        for context in self.find(adapter, |kind| matches!(kind, Kind::Context)) {
            self.raise(context, number, port);
        }
    }

    /// Takes the next event of a context or a channel.
    pub fn next_event(&mut self, mailbox: Id) -> Option<Event> {
        let event = self.mailboxes.get_mut(&mailbox)?.change(VecDeque::pop_front)?;
        self.objects.get_mut(&event.object)?.unacknowledged += 1;
        Some(event)
    }

    pub fn acknowledge(&mut self, id: Id, events: u32) -> Result<usize> {
        let adapter = self.adapter_of(id)?;
        let Some(left) = self.objects[&id].unacknowledged.checked_sub(events) else {
            return self.refuse(adapter, EINVAL, "more events were acknowledged than read");
        };
        self.objects.entry(id).and_modify(|o| o.unacknowledged = left);
        Ok(adapter)
    }
}
