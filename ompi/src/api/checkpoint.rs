//! Checkpoints of a serde value, which is stored in the same format as in a message.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Mpi, value};
use crate::{Result, ft};

/// The value's name in a snapshot.
const NAME: &str = "value";

impl Mpi {
    /// Returns the state in the snapshot that this run was restarted from, or `None` on a first
    /// run.
    ///
    /// This call, [`checkpoint`](Self::checkpoint) and [`checkpoint_poll`](Self::checkpoint_poll)
    /// are collective over all ranks. Without a checkpoint directory they do nothing.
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

    /// Takes a snapshot of `state` now, and returns whether it did. The snapshot is refused if any
    /// rank has an incomplete request or an unreceived message, and `mpirun` then says which.
    pub fn checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<bool> {
        if !self.call(|core| core.client.takes_snapshots()) {
            return Ok(false);
        }
        // An error cannot be returned, because the other ranks are waiting for this one.
        let bytes = value::encode(state).unwrap_or_else(|error| self.abort(1, error));
        self.call_as(&"MPIX_Checkpoint", |core| ft::checkpoint(core, &[(NAME, &bytes)]))
    }

    /// Calls [`Mpi::checkpoint`] if a snapshot is due or has been requested. Otherwise the call
    /// costs about as much as a barrier.
    pub fn checkpoint_poll(&self, state: &(impl Serialize + ?Sized)) -> Result<bool> {
        Ok(self.call_as(&"MPIX_Checkpoint_poll", ft::is_checkpoint_due)?
            && self.checkpoint(state)?)
    }
}
