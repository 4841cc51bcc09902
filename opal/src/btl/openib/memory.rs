//! The program's memory: on which devices it is registered, and the keys that peers get to it.
//!
//! A message is registered only on the devices of its link's best lanes, and on just one of them if
//! no cache keeps the registration. If those lanes are lost, the peer asks for another device's key.

use std::collections::VecDeque;
use std::io;

use smallvec::SmallVec;

use super::adapter::Adapter;
use super::address::{Cost, MAX_DEVICES};
use super::head::Control;
use super::transport::Openib;
use crate::btl::{MemoryHandle, RdmaOps, RemoteKey};
use crate::buffer::Buffer;
use crate::rcache::Registration;
use crate::verbs::Access;

/// The registrations of one buffer, by device.
pub(super) type Registrations = [Option<Registration>; MAX_DEVICES];

/// What a remote key holds: the rkey on each of its owner's devices, or zero.
#[inline]
pub(super) fn rkeys(key: RemoteKey) -> [u32; MAX_DEVICES] {
    std::array::from_fn(|device| u32::from_le_bytes(key.0.as_chunks().0[device]))
}

/// Memory that is open to peers.
pub(super) struct Registered {
    buffer: Buffer,
    access: Access,
    /// The link whose peer may ask for more keys.
    link: Option<usize>,
    _first: Registrations,
    later: Vec<Registration>,
}

/// A link's requests for keys. They die with their connection, and are then made again.
#[derive(Default)]
pub(super) struct KeyExchange {
    /// The requests and answers that have arrived, each with its lane.
    pub pending: VecDeque<(usize, Control)>,
    /// The number of our last request.
    pub requests: u32,
}

impl Openib {
    #[inline]
    pub(super) fn cost(&self, lane: usize) -> Cost {
        let lane = &self.lanes[lane];
        self.own.cost(&self.links[lane.link].address, (lane.rail, lane.theirs))
    }

    /// The device that carries a link's frames or is about to, and those of lanes that are as good.
    pub(super) fn devices_for(&self, link: usize) -> SmallVec<[usize; MAX_DEVICES]> {
        let link = &self.links[link];
        let alive = link.lanes.clone().filter(|&at| !self.adapters[self.lanes[at].adapter].dead);
        let Some(first) = link.current.or(alive.clone().next()) else { return SmallVec::new() };
        let mut devices = SmallVec::from_slice(&[self.lanes[first].adapter]);
        for lane in alive {
            let device = self.lanes[lane].adapter;
            if !devices.contains(&device) && self.cost(lane) == self.cost(first) {
                devices.push(device);
            }
        }
        devices
    }

    /// Registers a buffer on one device. `None` if the device is dead.
    pub(super) fn register_on(
        &mut self,
        device: usize,
        buffer: &Buffer,
        access: Access,
    ) -> io::Result<Option<Registration>> {
        // The limit on locked memory is the process's, so another device's cache may be in the way.
        let registration = self.adapters[device].register(buffer, access).or_else(|_| {
            self.adapters.iter_mut().for_each(Adapter::evict);
            self.adapters[device].register(buffer, access)
        });
        registration
            .inspect_err(|error| tracing::info!("cannot register {} bytes: {error}", buffer.len()))
    }

    /// Registers a message on the first of `devices`, and on the rest too if the cache keeps the
    /// registrations, so that their cost is paid only once.
    pub(super) fn register_message(
        &mut self,
        devices: &[usize],
        buffer: &Buffer,
        access: Access,
    ) -> Option<Registrations> {
        let mut all = Registrations::default();
        for &device in devices {
            all[device] = self.register_on(device, buffer, access).ok().flatten();
            if !all[device].as_ref().is_some_and(Registration::is_cached) {
                break;
            }
        }
        all.iter().any(Option::is_some).then_some(all)
    }

    pub(super) fn remote_access(&self, to: RdmaOps) -> Access {
        let mut access = Access::empty();
        access.set(Access::REMOTE_WRITE, to.contains(RdmaOps::PUT));
        access.set(Access::REMOTE_READ, to.contains(RdmaOps::GET));
        let own = RdmaOps::from_bits_truncate(self.own.rdma_ops);
        access.set(Access::REMOTE_ATOMIC, (to & own).contains(RdmaOps::ATOMICS));
        access
    }

    pub(super) fn make_handle(
        &mut self,
        link: Option<usize>,
        (buffer, access): (&Buffer, Access),
        registrations: Registrations,
    ) -> Option<(u32, MemoryHandle)> {
        let address = buffer.contiguous()?.expose_provenance() as u64;
        let keys = registrations.each_ref().map(|it| it.as_ref().map_or(0, Registration::rkey));
        let mut key = RemoteKey::default();
        key.0.copy_from_slice(keys.map(u32::to_le_bytes).as_flattened());
        let (buffer, later) = (buffer.clone(), Vec::new());
        let entry = Registered { buffer, access, link, _first: registrations, later };
        Some((self.registered.insert(entry) as u32, MemoryHandle { address, key }))
    }

    /// Registers on another device the memory at `address` that is open to a link's peer. Several
    /// handles may cover that address, and each keeps the registration, since any may be the last
    /// to end.
    #[cold]
    pub(super) fn register_on_another_device(
        &mut self,
        link: usize,
        address: u64,
        device: usize,
    ) -> Option<u32> {
        let is_meant = |entry: &Registered| {
            entry.link == Some(link)
                && entry.buffer.contiguous().map(|it| it as u64) == Some(address)
        };
        let meant =
            || self.registered.iter().map(|(_, entry)| entry).filter(|entry| is_meant(entry));
        let longest = meant().max_by_key(|entry| entry.buffer.len())?.buffer.clone();
        let access = meant().map(|entry| entry.access).collect();
        let registration = self.register_on(device, &longest, access).ok()??;
        for (_, entry) in self.registered.iter_mut().filter(|(_, entry)| is_meant(entry)) {
            entry.later.push(registration.clone());
        }
        Some(registration.rkey())
    }
}
