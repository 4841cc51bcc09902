//! Protection domains, and the memory that is registered in them.

use std::io;
use std::sync::Arc;

use nix::errno::Errno;
use rdma_sys::*;

use super::raw::Owned;
use super::{Device, Span};
use crate::sys::placed::{Listed, Pages};

/// A protection domain: its queues can reach only its regions.
#[derive(Debug)]
pub struct Domain {
    pub(super) raw: Owned<ibv_pd>,
    device: Arc<Device>,
}

impl Domain {
    /// Makes a domain on `device`.
    pub fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        let api = device.api;
        // SAFETY: the context is open, and we keep it so.
        let raw = unsafe { Owned::new(|| (api.alloc_pd)(device.context()), api.dealloc_pd) }?;
        Ok(Arc::new(Self { raw, device: device.clone() }))
    }

    /// The device that it is on.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }
}

bitflags::bitflags! {
    /// What may be done to a region, besides reading it locally.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Receives, reads and atomics may store their results in it.
        const LOCAL_WRITE = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0;
        /// Peers may write it.
        const REMOTE_WRITE = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0;
        /// Peers may read it.
        const REMOTE_READ = ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
        /// Peers may apply atomics to it.
        const REMOTE_ATOMIC = ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC.0;
    }
}

impl Access {
    /// Writes may reach the region in any order, and as late as the device's next completion, so
    /// the region must not be polled. A library or a kernel that does not know this flag keeps the
    /// order.
    ///
    /// The flag grants no access, and so is no part of [`Access::all`].
    pub const RELAXED_ORDERING: Self = Self::from_bits_retain(1 << 20);

    /// Whether a region with this access can stand in for one with `wanted`.
    #[inline]
    pub fn serves(self, wanted: Self) -> bool {
        // The flag is inverted because an ordered region can replace a relaxed one, but not the
        // reverse.
        (self ^ Self::RELAXED_ORDERING).contains(wanted ^ Self::RELAXED_ORDERING)
    }

    /// The least access that [serves](Self::serves) both `self` and `other`.
    pub fn serving(self, other: Self) -> Self {
        ((self | other) - Self::RELAXED_ORDERING) | (self & other)
    }
}

/// Memory that is pinned and known to a device, but owned by someone else.
#[derive(Debug)]
pub struct Region {
    _raw: Owned<ibv_mr>,
    _domain: Arc<Domain>,
    address: usize,
    lkey: u32,
    rkey: u32,
}

impl Region {
    /// Registers `size` bytes. Remote writes and atomics imply `LOCAL_WRITE`, as verbs requires.
    /// ENOMEM usually means that the limit on locked memory is too low.
    ///
    /// # Safety
    /// A peer that is told the `rkey` can do to the memory what `access` allows, at any time until
    /// the region is dropped. The caller must allow for that.
    pub unsafe fn new(
        domain: &Arc<Domain>,
        address: *mut u8,
        size: usize,
        mut access: Access,
    ) -> io::Result<Self> {
        if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) {
            access |= Access::LOCAL_WRITE;
        }
        let api = domain.device.api;
        // SAFETY: the domain is alive and we keep it so. The kernel checks the range.
        let (lkey, rkey, raw) = unsafe {
            let (domain, start) = (domain.raw.get(), address.cast());
            let ordered = access - Access::RELAXED_ORDERING;
            let register = || match api.reg_mr_iova2.filter(|_| access != ordered) {
                Some(register) => register(domain, start, size, start.addr() as u64, access.bits()),
                None => (api.reg_mr)(domain, start, size, ordered.bits() as i32),
            };
            let raw = Owned::new(register, api.dereg_mr)?;
            ((*raw.get()).lkey, (*raw.get()).rkey, raw)
        };
        let address = address.expose_provenance();
        Ok(Self { _raw: raw, _domain: domain.clone(), address, lkey, rkey })
    }

    /// Where it starts.
    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    /// The key for our own work requests.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    /// The key for peers.
    #[inline]
    pub fn rkey(&self) -> u32 {
        self.rkey
    }
}

/// Registered memory of our own, cut into equal slots. It starts on a page boundary, as zeros.
///
/// It does not know which slots the device is using, so access to their bytes is unsafe.
#[derive(Debug)]
pub struct Pool {
    region: Region,
    _listed: Listed,
    pages: Pages,
    slots: usize,
    slot_size: usize,
}

impl Pool {
    /// Allocates and registers `slots` adjacent slots of `slot_size` bytes. Neither may be zero.
    pub fn new(
        domain: &Arc<Domain>,
        slots: usize,
        slot_size: usize,
        access: Access,
    ) -> io::Result<Self> {
        u32::try_from(slot_size).map_err(|_| Errno::EINVAL)?;
        let len = slots.checked_mul(slot_size).ok_or(Errno::ENOMEM)?;
        let pages = Pages::private(len)?;
        // Otherwise `fork` would copy every pinned page at once.
        pages.advise(libc::MADV_DONTFORK)?;
        // SAFETY: the pages outlive the region, and no safe method reads them.
        let region = unsafe { Region::new(domain, pages.start(), len, access) }?;
        Ok(Self { region, _listed: Listed::new(&pages.range()), pages, slots, slot_size })
    }

    /// The registration that covers all slots.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// How many slots it has.
    #[inline]
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The length of each slot.
    #[inline]
    pub fn slot_size(&self) -> usize {
        self.slot_size
    }

    /// Where a slot starts. Panics if there is no such slot.
    #[inline]
    pub fn slot(&self, index: usize) -> *mut u8 {
        assert!(index < self.slots);
        self.pages.start().wrapping_add(index * self.slot_size)
    }

    /// The first `len` bytes of a slot, for a work request. Panics if the slot is shorter.
    #[inline]
    pub fn span(&self, index: usize, len: usize) -> Span {
        assert!(len <= self.slot_size);
        let address = self.slot(index).expose_provenance() as u64;
        Span { address, len: len as u32, lkey: self.region.lkey }
    }

    /// A slot's bytes.
    ///
    /// # Safety
    /// Nothing may write the slot while they are borrowed: neither a thread nor the device.
    #[inline]
    pub unsafe fn bytes(&self, index: usize) -> &[u8] {
        // SAFETY: the slot is inside the mapping; the rest is the caller's promise.
        unsafe { std::slice::from_raw_parts(self.slot(index), self.slot_size) }
    }

    /// A slot's bytes, for writing.
    ///
    /// # Safety
    /// Nothing else may use the slot while they are borrowed: neither a thread nor the device.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "slots are lent one by one")]
    pub unsafe fn bytes_mut(&self, index: usize) -> &mut [u8] {
        // SAFETY: the slot is inside the mapping; the rest is the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.slot(index), self.slot_size) }
    }
}
