//! Snapshots of a serde value. It is stored as messages hold it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Mpi, value};
use crate::{Result, ft};

/// The value's name in a snapshot.
const NAME: &str = "value";

impl Mpi {
    /// The state in the snapshot that this run was restarted from, or `None` on a first run.
    ///
    /// This and the two below are collective over all ranks. Without a checkpoint directory they do
    /// nothing.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let mut step: u32 = world.mpi().restore()?.unwrap_or(0);
    /// while step < 100 {
    ///     step += 1;
    ///     world.mpi().checkpoint_poll(&step)?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn restore<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let bytes = self.call_as(&"MPIX_Checkpoint_restore", |core| {
            ft::restore(core, |saved| {
                let len = saved.len(NAME).ok_or("finds no Rust value in the snapshot")?;
                let mut bytes = vec![0; len];
                saved.read(NAME, &mut bytes).map_err(|error| format!("cannot read: {error}"))?;
                Ok(bytes)
            })
        })?;
        bytes.map(|bytes| value::decode(&bytes, "snapshot")).transpose()
    }

    /// Takes a snapshot of `state` now, and says whether it did. An incomplete request or an
    /// unreceived message on any rank refuses it, and `mpirun` then says which.
    pub fn checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<bool> {
        if !self.call(|core| ft::can_checkpoint(core)) {
            return Ok(false);
        }
        // The other ranks are waiting for this one.
        let bytes = value::encode(state).unwrap_or_else(|error| self.abort(1, error));
        self.call_as(&"MPIX_Checkpoint", |core| ft::checkpoint(core, &[(NAME, &bytes)]))
    }

    /// As [`Mpi::checkpoint`], if one is due or was asked for. Otherwise it costs about a barrier.
    pub fn checkpoint_poll(&self, state: &(impl Serialize + ?Sized)) -> Result<bool> {
        Ok(self.call_as(&"MPIX_Checkpoint_poll", |core| ft::is_checkpoint_due(core))?
            && self.checkpoint(state)?)
    }
}
