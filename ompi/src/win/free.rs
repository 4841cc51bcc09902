//! The end of a window: by all ranks together, or by each in its own time.

use std::sync::atomic::Ordering::Acquire;

use super::control::{self, Count, Word};
use super::{Window, WindowId, Windows};
use crate::core::{Core, CoreGuard};
use crate::{Result, coll, osc};

impl Window {
    /// Whether every rank has abandoned it.
    fn is_deserted(&self) -> bool {
        let size = self.targets.len() as u64;
        matches!(self.word(self.rank, Count::Departures), Word::Mapped(it) if it.load(Acquire) == size)
    }
}

/// Fails unless this process has closed its epochs on the window.
pub fn check_is_idle(core: &Core, id: WindowId) -> Result<()> {
    let window = super::window(core, id)?;
    window.check_no_epoch().and_then(|()| window.check_not_exposed())
}

/// Frees a window, once every rank has finished with it. It is collective.
pub fn free(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    check_is_idle(core, id)?;
    let comm = super::window(core, id)?.comm;
    osc::flush_all(core)?;
    coll::barrier(core, comm)?;
    dismantle(core, id)
}

/// Completes our operations and tells every rank that no more will come. It needs no call of
/// theirs, and they may go on using our part.
pub(crate) fn abandon(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    osc::flush_all(core)?;
    for rank in 0..super::window(core, id)?.targets.len() as u32 {
        let departures = super::window(core, id)?.word(rank, Count::Departures);
        control::add(core, departures, 1)?;
    }
    osc::flush_all(core)?;
    free_deserted_windows(core)
}

/// Frees the windows that every rank has abandoned.
pub(crate) fn free_deserted_windows(core: &mut CoreGuard) -> Result<()> {
    let deserted = core.upper.get::<Windows>().iter().filter(|(_, window)| window.is_deserted());
    let ids: Vec<_> = deserted.map(|(index, _)| WindowId(index as u32)).collect();
    ids.into_iter().try_for_each(|id| dismantle(core, id))
}

/// No operation of any rank may still be under way on our part.
fn dismantle(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    let window =
        core.upper.get_mut::<Windows>().try_remove(id.0 as usize).ok_or_else(super::unknown)?;
    core.rma.take_refusal(window.label);
    osc::close_region(core, &window.data);
    osc::close_region(core, &window.control);
    core.free_comm(window.comm)
}
