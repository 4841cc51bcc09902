//! The registered memory in which one device's frames are built, and kept until they have arrived.
//! Its size does not depend on the number of peers.

use std::io;
use std::sync::Arc;

use super::config::Config;
use crate::verbs::{Access, Domain, Pool, Span};

/// The size of the smallest slots, and of the slots of a ring.
pub(super) const SMALL: usize = 256;

/// Small slots that only control frames may take, so that credits always get through.
const RESERVE: usize = 32;

/// The sole right to one slot. Whoever has given it to the device leaves it alone until the device
/// is done.
#[derive(Debug)]
pub(super) struct Slot {
    class: u8,
    index: u16,
}

pub(super) struct Slots {
    classes: Vec<(Pool, Vec<u16>)>,
}

impl Slots {
    /// The size and the number of the slots of each class.
    fn shape(config: &Config) -> [(usize, usize); 3] {
        let largest = config.max_send_size.max(config.eager_limit);
        [(SMALL, 1024), (config.eager_limit.max(SMALL), 64), (largest, 32)]
    }

    pub fn bytes_needed(config: &Config) -> usize {
        Self::shape(config).iter().map(|(size, count)| size * count).sum()
    }

    pub fn count(config: &Config) -> usize {
        Self::shape(config).iter().map(|(_, count)| count).sum()
    }

    pub fn new(domain: &Arc<Domain>, config: &Config) -> io::Result<Self> {
        let class = |&(size, count): &(usize, usize)| {
            let pool = Pool::new(domain, count, size.next_multiple_of(64), Access::LOCAL_WRITE)?;
            Ok((pool, (0..count as u16).collect()))
        };
        Ok(Self { classes: Self::shape(config).iter().map(class).collect::<io::Result<_>>()? })
    }

    /// The smallest free slot of at least `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize, is_control: bool) -> Option<Slot> {
        (0..).zip(&mut self.classes).find_map(|(class, (pool, free))| {
            let reserve = if class == 0 && !is_control { RESERVE } else { 0 };
            let fits = len <= pool.slot_size() && free.len() > reserve;
            fits.then(|| free.pop().map(|index| Slot { class, index }))?
        })
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        self.classes[usize::from(slot.class)].1.push(slot.index);
    }

    /// Whether enough slots are free that the post of this one need not be signalled.
    #[inline]
    pub fn can_spare(&self, slot: &Slot) -> bool {
        let (pool, free) = &self.classes[0];
        slot.class == 0 && 2 * free.len() > pool.slots()
    }

    #[inline]
    pub fn bytes<'a>(&'a self, slot: &'a mut Slot) -> &'a mut [u8] {
        // SAFETY: the slot is its holder's alone, who does not come here while the device has it.
        unsafe { self.classes[usize::from(slot.class)].0.bytes_mut(slot.index.into()) }
    }

    #[inline]
    pub fn span(&self, slot: &Slot, len: usize) -> Span {
        self.classes[usize::from(slot.class)].0.span(slot.index.into(), len)
    }
}
