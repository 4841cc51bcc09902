//! Snapshots of the state that a program names: agreeing that one is due, bringing the job to rest,
//! and agreeing on how it went. Saving and storing are the runtime's.
//!
//! Nothing of MPI's own is saved. So a snapshot is refused if anything is under way at that point.
//! Any other program is saved `whole`.

mod whole;

use std::sync::Arc;

use opal::datatype::{Datatype, Primitive};
use opal::op::Op;
use orte::client::{Checkpointer, Client};
use orte::proto::name::Name;
use orte::sstore::Saved;

use crate::engine::{Awaited, Buffer, CommId, Inside, Reduction, Root, State};
use crate::mtl::{Tree, neighbours};
use crate::{Error, ErrorClass, Result};

/// The runtime's part, for a program that has just shown that it names its state.
fn named(client: &Client) -> Option<&Checkpointer> {
    client.checkpointer().inspect(|checkpointer| checkpointer.choose_named())
}

impl State {
    /// The links to this rank's neighbours in the tree over which the job comes to rest.
    fn tree(&mut self) -> Result<Tree> {
        let me = self.job().name();
        let (parent, children) = neighbours(me.rank, self.job().size());
        let mut link = |rank| self.link_to(Name { rank, ..me });
        let parent = parent.map(&mut link).transpose()?;
        Ok(Tree { parent, children: children.map(link).collect::<Result<_>>()? })
    }
}

impl Inside<'_> {
    /// Whether this job takes snapshots.
    pub fn can_checkpoint(&self) -> bool {
        self.client.checkpointer().is_some_and(|it| it.can_save())
    }

    /// Lets the runtime get ready for snapshots of about this many bytes.
    pub fn expect_checkpoint(&self, bytes: usize) {
        if let Some(checkpointer) = named(&self.client) {
            checkpointer.prepare(bytes);
        }
    }

    /// Whether a snapshot is due or has been asked for. It is collective.
    pub fn is_checkpoint_due(&mut self) -> Result<bool> {
        let Some(checkpointer) = named(&self.client).filter(|it| it.can_save()) else {
            return Ok(false);
        };
        // The others must not run far ahead of rank 0, or it would answer for calls long past.
        let due = self.job().name().rank == 0 && checkpointer.is_due();
        Ok(self.least(u32::from(!due))? == 0)
    }

    /// Takes a snapshot of `parts`. False if it was refused or failed, which the user is told.
    pub fn checkpoint(&mut self, parts: &[(&str, &[u8])]) -> Result<bool> {
        let client = Arc::clone(&self.client);
        let Some(checkpointer) = named(&client).filter(|it| it.can_save()) else {
            return Ok(false);
        };
        // This comes first, since the links to other jobs cannot be brought to rest.
        let mut refusal = self.first_complaint(self.dpm.obstacle_to_snapshot())?;
        if refusal.is_none() {
            // One-sided operations need no call of their targets, so they can be completed here.
            self.settle();
            self.quiesce()?;
            let obstacle = self.mtl.obstacle_to_snapshot().or_else(|| self.sync_outputs());
            refusal = self.first_complaint(obstacle)?;
        }
        if let Some(why) = refusal {
            if self.job().name().rank == 0 {
                self.outside(|| checkpointer.refuse(&why));
            }
            return Ok(false);
        }
        let saved = self.outside(|| checkpointer.save(parts));
        Ok(self.least(saved.into())? == 1)
    }

    /// If this run is a restart, has `fill` read the snapshot. A failure on any rank is the same
    /// error on all.
    pub fn restore<T>(
        &mut self,
        fill: impl FnOnce(&Saved) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let (client, size) = (Arc::clone(&self.client), self.job().size());
        let Some(checkpointer) = named(&client) else { return Ok(None) };
        let outcome =
            self.outside(|| match checkpointer.saved().map_err(|error| error.to_string())? {
                Some(saved) if saved.size() != size => {
                    Err(format!("is one of {size} ranks, but the snapshot is of {}", saved.size()))
                }
                saved => saved.as_ref().map(fill).transpose(),
            });
        if let Some(why) = self.first_complaint(outcome.as_ref().err().cloned())? {
            return Err(Error::new(ErrorClass::Other, format_args!("cannot restore: {why}")));
        }
        let value = outcome.ok().flatten();
        if value.is_some() {
            self.outside(|| checkpointer.restored());
        }
        Ok(value)
    }

    /// Waits until nothing that any rank has sent is on its way. It is collective.
    pub(crate) fn quiesce(&mut self) -> Result<()> {
        let (tree, mut at_rest) = (self.tree()?, false);
        self.wait_until(Awaited::Collective(CommId::WORLD), |state| {
            at_rest = at_rest || state.mtl.come_to_rest(&tree);
            state.mtl.flush(&mut state.transports);
            at_rest && state.mtl.is_flushed()
        });
        self.transports.network.flush();
        Ok(())
    }

    /// The least of all ranks' values.
    pub(crate) fn least(&mut self, mut value: u32) -> Result<u32> {
        let min = Reduction::predefined(Op::Min, Datatype::of(Primitive::U32))?;
        // SAFETY: the value is left alone until the call returns.
        let buffer = unsafe { Buffer::bytes((&raw mut value).cast(), size_of_val(&value)) };
        self.allreduce(CommId::WORLD, None, buffer, &min)?;
        Ok(value)
    }

    /// What the lowest rank that has a complaint says, after its number.
    fn first_complaint(&mut self, own: Option<String>) -> Result<Option<String>> {
        let rank = self.job().name().rank;
        let first = self.least(own.as_ref().map_or(u32::MAX, |_| rank))?;
        if first == u32::MAX {
            return Ok(None);
        }
        let mut text = own.unwrap_or_default().into_bytes();
        let len = self.least(if rank == first { text.len() as u32 } else { u32::MAX })?;
        text.resize(len as usize, 0);
        // SAFETY: the text is left alone until the call returns.
        let buffer = unsafe { Buffer::bytes(text.as_mut_ptr(), text.len()) };
        self.bcast(CommId::WORLD, buffer, Root::Rank(first))?;
        Ok(Some(format!("rank {first} {}", String::from_utf8_lossy(&text))))
    }
}
