//! What the C interface keeps about a window, beside the engine's own record.

use std::sync::atomic::{AtomicI32, AtomicIsize};

use ompi::info::Info;
use ompi::win::WindowId;

use super::table::stale;
use super::*;
use crate::abi::handles::Handle;

/// A record is kept in a box, because the predefined attributes give the program the addresses of
/// its numbers.
pub struct WinRecord {
    pub base: usize,
    pub size: AtomicIsize,
    pub unit: AtomicI32,
    pub flavor: AtomicI32,
    pub model: AtomicI32,
    pub name: Vec<u8>,
    pub info: Info,
    pub attributes: Attributes,
}

impl From<WinId> for WindowId {
    #[inline(always)]
    fn from(id: WinId) -> Self {
        Self(id.index())
    }
}

impl Mpi {
    pub fn win_record(&mut self, win: WinId) -> Result<&mut WinRecord> {
        Ok(self.objects_mut().windows.get_mut(&win).ok_or_else(stale::<WinId>)?)
    }
}
