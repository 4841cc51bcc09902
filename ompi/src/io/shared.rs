//! The calls that read and move the shared pointer, which is a counter in rank 0's memory.

use super::{File, Whence};
use crate::Result;
use crate::core::CoreGuard;

impl File {
    /// The shared pointer, as an offset in the view.
    pub fn shared_position(&self, core: &mut CoreGuard) -> Result<u64> {
        Ok(self.view().etypes(self.shared.advance(core, 0)?))
    }

    /// Moves the shared pointer. It is collective.
    pub fn seek_shared(&self, core: &mut CoreGuard, to: Result<(i64, Whence)>) -> Result<()> {
        self.agree_on(core, "the offset", to.clone().map(|(offset, _)| offset as u64))?;
        let (offset, whence) = to?;
        let pointer = if self.rank == 0 { self.shared.advance(core, 0)? } else { 0 };
        self.on_first(core, || {
            self.shared.replace(self.sought(pointer, offset, whence)?);
            Ok(())
        })
    }
}
