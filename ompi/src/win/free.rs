//! The end of a window: by all ranks together, or by each in its own time.

use std::sync::atomic::Ordering::Acquire;

use super::control::{self, Count, Word};
use super::{Window, WindowId, Windows};
use crate::core::{Core, CoreGuard};
use crate::{Result, coll, osc};

impl Window {
    /// Whether every rank has abandoned the window.
    fn is_abandoned_by_all(&self) -> bool {
        let size = self.targets.len() as u64;
        matches!(self.word(self.rank, Count::Abandonments), Word::Mapped(it) if it.load(Acquire) == size)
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
    destroy(core, id)
}

/// Completes our operations and tells every rank that no more will come. The other ranks need make
/// no call, and they may go on using our part.
pub(crate) fn abandon(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    osc::flush_all(core)?;
    for rank in 0..super::window(core, id)?.targets.len() as u32 {
        let abandonments = super::window(core, id)?.word(rank, Count::Abandonments);
        control::add(core, abandonments, 1)?;
    }
    osc::flush_all(core)?;
    free_abandoned_windows(core)
}

/// Frees the windows that every rank has abandoned.
pub(crate) fn free_abandoned_windows(core: &mut CoreGuard) -> Result<()> {
    let abandoned =
        core.upper.get::<Windows>().iter().filter(|(_, window)| window.is_abandoned_by_all());
    let ids: Vec<_> = abandoned.map(|(index, _)| WindowId(index as u32)).collect();
    ids.into_iter().try_for_each(|id| destroy(core, id))
}

/// Removes a window and frees what it holds. No operation may still be under way on our part.
fn destroy(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    let window =
        core.upper.get_mut::<Windows>().try_remove(id.0 as usize).ok_or_else(super::unknown)?;
    core.rma.take_refusal(window.label);
    osc::close_region(core, &window.data);
    osc::close_region(core, &window.control);
    core.free_comm(window.comm)
}
