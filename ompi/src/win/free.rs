//! The end of a window: by all ranks together, or by each in its own time.

use std::sync::atomic::Ordering::Acquire;

use super::control::{Count, Word};
use super::{Window, WindowId};
use crate::Result;
use crate::engine::Inside;

impl Window {
    /// Whether every rank has abandoned it.
    fn is_deserted(&self) -> bool {
        let size = self.targets.len() as u64;
        matches!(self.word(self.rank, Count::Departures), Word::Mapped(it) if it.load(Acquire) == size)
    }
}

impl Inside<'_> {
    /// Fails unless this process has closed its epochs on the window.
    pub fn check_window_is_idle(&self, id: WindowId) -> Result<()> {
        let window = self.window(id)?;
        window.check_no_epoch().and_then(|()| window.check_not_exposed())
    }

    /// Frees a window, once every rank has finished with it. It is collective.
    pub fn free_window(&mut self, id: WindowId) -> Result<()> {
        self.check_window_is_idle(id)?;
        let comm = self.window(id)?.comm;
        self.settle();
        self.barrier(comm)?;
        self.dismantle(id)
    }

    /// Completes our operations and tells every rank that no more will come. It needs no call of
    /// theirs, and they may go on using our part.
    pub(crate) fn abandon_window(&mut self, id: WindowId) -> Result<()> {
        self.settle();
        for rank in 0..self.window(id)?.targets.len() as u32 {
            let departures = self.window(id)?.word(rank, Count::Departures);
            self.add(departures, 1);
        }
        self.settle();
        self.free_deserted_windows()
    }

    /// Frees the windows that every rank has abandoned.
    pub(crate) fn free_deserted_windows(&mut self) -> Result<()> {
        let deserted = self.windows.iter().filter(|(_, window)| window.is_deserted());
        let ids: Vec<_> = deserted.map(|(index, _)| WindowId(index as u32)).collect();
        ids.into_iter().try_for_each(|id| self.dismantle(id))
    }

    /// No operation of any rank may still be under way on our part.
    fn dismantle(&mut self, id: WindowId) -> Result<()> {
        let window = self.windows.try_remove(id.0 as usize).ok_or_else(super::unknown)?;
        self.osc.take_refusal(window.label);
        self.close_region(&window.data);
        self.close_region(&window.control);
        self.free_comm(window.comm)
    }
}
