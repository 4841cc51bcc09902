//! Unreliable datagrams on one port, with fixed buffers. Knows nothing of what they hold.
//!
//! On the wire, a datagram is a version byte, the sender's [`Address`], and the payload. A queue
//! pair that fails, as Soft-RoCE's does at a send on a dead link, is restarted at the same address.

mod address;
mod routes;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

pub use self::address::Address;
use self::routes::Routes;
use super::{
    Access, AddressHandle, Capacity, Channel, Completion, CompletionQueue, Domain, Flags, Global,
    Operation, Path, Pool, QueuePair, State, Work,
};
use crate::sys::registry::{Entry, Resource};

/// The most datagrams that one call of [`Datagrams::receive`] takes.
pub const BATCH: usize = 40;
/// The longest payload.
pub const SIZE: usize = PACKET - HEADER;

/// The longest packet, which is the verbs MTU of ordinary Ethernet. No peer is asked for its MTU,
/// so no packet may be larger.
const PACKET: usize = 1024;
const VERSION: u8 = 1;
const HEADER: usize = 1 + Address::BYTES;
/// The device drops datagrams with another key. One with the top bit set would need privilege.
const QKEY: u32 = 0x536b_6e44;
/// The pool has the receives' slots, then the sends'.
const RECEIVES: usize = 512;
const SENDS: usize = 128;
const SLOT: usize = (Completion::GRH_SIZE + PACKET).next_multiple_of(64);

/// An endpoint for datagrams. Its descriptor is readable for as long as a datagram waits.
pub struct Datagrams {
    /// This is the first field, so that the device has let go of the slots and the address handles
    /// before they are dropped.
    pair: QueuePair,
    sent: Arc<CompletionQueue>,
    received: Arc<CompletionQueue>,
    channel: Arc<Channel>,
    pool: Pool,
    routes: Routes,
    /// For each send slot that the device has, the handle that it uses.
    in_flight: Vec<Option<Arc<AddressHandle>>>,
    address: Address,
    port: u8,
    pkey_index: u16,
    /// Counts the restarts. It is part of each `wr_id`, so that a late completion from before a
    /// restart is ignored.
    generation: u32,
    broken: bool,
    _entries: [Entry; 2],
    /// This is readable while completions may wait behind a full batch, since the channel announces
    /// only new ones.
    more_waiting: EventFd,
    epoll: Epoll,
}

impl Datagrams {
    /// Opens an endpoint in the partition at `pkey_index`.
    pub fn open(
        domain: &Arc<Domain>,
        port: u8,
        gid_index: u8,
        pkey_index: u16,
        service_level: u8,
        traffic_class: u8,
    ) -> io::Result<Self> {
        let device = domain.device();
        let (link, gid) = (device.port(port)?, device.gid(port, gid_index)?);
        let mtu = link.active_mtu.bytes();
        if (mtu as usize) < PACKET {
            return Err(io::Error::other(format!("its MTU is {mtu}; raise that to {PACKET}")));
        }
        let channel = Channel::new(device)?;
        let sent = CompletionQueue::new(device, 2 * SENDS as u32, None)?;
        let received = CompletionQueue::new(device, 2 * RECEIVES as u32, Some(&channel))?;
        received.arm()?;
        let pool = Pool::new(domain, RECEIVES + SENDS, SLOT, Access::LOCAL_WRITE)?;
        let capacity = Capacity { sends: SENDS as u32, receives: RECEIVES as u32, inline: 0 };
        let pair = QueuePair::ud(domain, &sent, &received, capacity)?;

        let more_waiting = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for source in [channel.as_fd(), more_waiting.as_fd()] {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        let descriptors = [more_waiting.as_raw_fd(), epoll.0.as_raw_fd()];
        let global = Some(Global { traffic_class, ..Global::new(gid, gid_index) });
        let path = Path { port, global, service_level, ..Path::default() };
        let mut this = Self {
            address: Address { lid: link.lid, gid, qpn: pair.number() },
            routes: Routes::new(domain.clone(), path),
            in_flight: vec![None; SENDS],
            generation: 0,
            broken: false,
            _entries: descriptors.map(|fd| Entry::new(Resource::Descriptor(fd))),
            pair,
            sent,
            received,
            channel,
            pool,
            port,
            pkey_index,
            more_waiting,
            epoll,
        };
        this.start()?;
        Ok(this)
    }

    /// Where others reach us.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The longest payload.
    pub fn size(&self) -> usize {
        SIZE
    }

    /// Sends a datagram, or drops it. On RoCE, the first to a port waits for its neighbour's
    /// address, which can take a second to fail. Panics if it is longer than [`SIZE`].
    pub fn send(&mut self, to: &Address, payload: &[u8]) {
        assert!(payload.len() <= SIZE, "a datagram of {} bytes is too long", payload.len());
        self.reap();
        self.restart_if_broken();
        let Some(free) = self.in_flight.iter().position(Option::is_none) else { return };
        let Some(handle) = self.routes.to(to) else { return };
        let (slot, len) = (RECEIVES + free, HEADER + payload.len());
        // SAFETY: the slot is not in flight.
        let bytes = unsafe { self.pool.bytes_mut(slot) };
        bytes[0] = VERSION;
        bytes[1..HEADER].copy_from_slice(&self.address.to_bytes());
        bytes[HEADER..len].copy_from_slice(payload);
        let work = Work {
            wr_id: self.wr_id(slot),
            operation: Operation::Datagram { to: &handle, qpn: to.qpn, qkey: QKEY },
            span: self.pool.span(slot, len),
            flags: Flags::SIGNALLED,
            remote_srq: 0,
        };
        // SAFETY: `in_flight` keeps the slot and the handle until the completion or a reset.
        match unsafe { self.pair.post(&work) } {
            Ok(()) => self.in_flight[free] = Some(handle),
            Err(error) => {
                tracing::debug!("a datagram for {to} was dropped: {error}");
                self.check_state();
            }
        }
    }

    /// Lends `take` up to [`BATCH`] datagrams with their return addresses, less those that failed or
    /// are not ours. Every buffer is posted again afterwards.
    pub fn receive(&mut self, take: impl FnOnce(Vec<(Address, &[u8])>)) {
        // These fail only with the device, when nothing more will come.
        let _ = (self.more_waiting.read(), self.channel.drain(), self.received.arm());
        let mut batch = [Completion::default(); BATCH];
        let count = self.received.poll(&mut batch).unwrap_or(0);
        if count == BATCH {
            // The counter has just been emptied, so it cannot be full.
            let _ = self.more_waiting.write(1);
        }
        let ours = || batch[..count].iter().filter_map(|done| Some((self.slot(done)?, done)));
        take(ours().filter_map(|(slot, done)| self.parse(slot, done)).collect());
        if self.post(ours().map(|(slot, _)| slot)).is_err() {
            self.broken = true;
        } else if ours().any(|(_, done)| !done.is_ok()) {
            self.check_state();
        }
        self.restart_if_broken();
    }

    fn parse(&self, slot: usize, done: &Completion) -> Option<(Address, &[u8])> {
        // SAFETY: the receive has ended, and is not posted again while this is lent.
        let bytes = done.is_ok().then(|| unsafe { self.pool.bytes(slot) })?;
        let packet = bytes.get(Completion::GRH_SIZE..done.byte_len as usize)?;
        let ([VERSION, from @ ..], payload) = packet.split_first_chunk::<HEADER>()? else {
            return None;
        };
        Some((Address::from_bytes(from).filter(|from| from.qpn == done.src_qp)?, payload))
    }

    fn wr_id(&self, slot: usize) -> u64 {
        u64::from(self.generation) << 32 | slot as u64
    }

    fn slot(&self, done: &Completion) -> Option<usize> {
        (done.wr_id >> 32 == self.generation.into()).then_some(done.wr_id as u32 as usize)
    }

    /// Posts receive slots that are neither lent nor posted.
    fn post(&self, slots: impl Iterator<Item = usize>) -> io::Result<()> {
        let receives = slots.map(|slot| (self.wr_id(slot), self.pool.span(slot, SLOT)));
        // SAFETY: the pool outlives the queue pair, and a slot is read only after its completion.
        Ok(unsafe { self.pair.receive_all(receives) }?)
    }

    /// Frees the slots of the sends that have ended.
    fn reap(&mut self) {
        let (mut batch, mut failed) = ([Completion::default(); BATCH], false);
        while let Ok(count @ 1..) = self.sent.poll(&mut batch) {
            for done in &batch[..count] {
                if let Some(slot) = self.slot(done) {
                    self.in_flight[slot - RECEIVES] = None;
                    failed |= !done.is_ok();
                }
            }
        }
        if failed {
            self.check_state();
        }
    }

    /// After a failure, finds out whether the queue pair still works.
    fn check_state(&mut self) {
        self.broken |= match self.pair.query().map(|now| now.state) {
            Ok(State::Rts) => false,
            Ok(State::SendError) => self.pair.resume_datagrams().is_err(),
            _ => true,
        };
    }

    /// Starts a broken queue pair again. If that fails, so does a later send, which tries again.
    fn restart_if_broken(&mut self) {
        if !self.broken || self.pair.to_reset().is_err() {
            return;
        }
        self.generation = self.generation.wrapping_add(1);
        self.in_flight.fill(None);
        let mut discarded = [Completion::default(); BATCH];
        for queue in [&self.sent, &self.received] {
            while let Ok(1..) = queue.poll(&mut discarded) {}
        }
        self.broken = self.start().is_err();
    }

    fn start(&mut self) -> io::Result<()> {
        self.pair.start_datagrams(self.port, self.pkey_index, QKEY)?;
        self.post(0..RECEIVES)
    }
}

impl AsFd for Datagrams {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
