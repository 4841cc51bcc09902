//! Snapshots of the state that a program names. The ranks agree that one is due, quiesce the job,
//! and agree on the outcome. The runtime does the saving and storing.
//!
//! None of MPI's own state is saved, so a snapshot is refused if any operation is in progress. A
//! program that names no state is saved as a `whole` process.

mod whole;

pub(crate) use whole::offer_whole_snapshots;

use std::sync::Arc;

use orte::client::{Checkpointer, Client};
use orte::sstore::Saved;

use crate::core::{Core, CoreGuard};
use crate::mtl::Mtl;
use crate::request::{Action, CommId, Envelope};
use crate::{Error, ErrorClass, Result, coll, dpm, io, osc};

/// Returns the runtime's checkpointer, and tells it that this program names its state.
fn named_checkpointer(client: &Client) -> Option<&Checkpointer> {
    client.checkpointer().inspect(|checkpointer| checkpointer.choose_named())
}

/// Lets the runtime get ready for snapshots of about this many bytes.
pub fn expect_checkpoint(core: &Core, bytes: usize) {
    if let Some(checkpointer) = named_checkpointer(&core.client) {
        checkpointer.prepare(bytes);
    }
}

/// Whether a snapshot is due or has been asked for. It is collective.
pub fn is_checkpoint_due(core: &mut CoreGuard) -> Result<bool> {
    let Some(checkpointer) = named_checkpointer(&core.client).filter(|it| it.can_save()) else {
        return Ok(false);
    };
    // The others must not run far ahead of rank 0, or it would answer for calls long past.
    let due = core.job().name().rank == 0 && checkpointer.is_due();
    Ok(coll::world_min(core, u32::from(!due))? == 0)
}

/// Describes a request or a message that a restart from a snapshot taken now would lose. Messages of
/// collectives do not count, since they are the checkpoint call's own, from ranks that are further on.
fn unfinished_message(core: &Core) -> Option<String> {
    if let Some(request) = core.mtl.requests().first_active() {
        let kind = match request.action {
            Action::Receive | Action::ReceiveFromNull => "receive",
            Action::Send | Action::SendCopy | Action::SendToNull => "send",
            Action::Task => "non-blocking operation",
        };
        return Some(format!(
            "has a pending request, a {kind}; complete it before the checkpoint call"
        ));
    }
    let Envelope { source, tag, .. } = core.mtl.unmatched().next()?.envelope;
    Some(format!(
        "has an unreceived message from rank {source} with tag {tag}; receive it before the \
         checkpoint call"
    ))
}

/// Takes a snapshot of `parts`. Returns false, and tells the user, if it was refused or failed.
pub fn checkpoint(core: &mut CoreGuard, parts: &[(&str, &[u8])]) -> Result<bool> {
    let client = Arc::clone(&core.client);
    let Some(checkpointer) = named_checkpointer(&client).filter(|it| it.can_save()) else {
        return Ok(false);
    };
    // This comes first, since the links to other jobs cannot be quiesced.
    let mut refusal = first_refusal(core, dpm::obstacle_to_snapshot(core))?;
    if refusal.is_none() {
        // One-sided operations need no call of their targets, so they can be completed here.
        osc::flush_all(core)?;
        core.quiesce()?;
        let obstacle = unfinished_message(core).or_else(|| io::sync_outputs(core));
        refusal = first_refusal(core, obstacle)?;
    }
    if let Some(why) = refusal {
        if core.job().name().rank == 0 {
            core.unlocked(|| checkpointer.refuse(&why));
        }
        return Ok(false);
    }
    let saved = core.unlocked(|| checkpointer.save(parts));
    Ok(coll::world_min(core, saved.into())? == 1)
}

/// If this run is a restart, has `fill` read the snapshot. A failure on any rank is the same
/// error on all.
pub fn restore<T>(
    core: &mut CoreGuard,
    fill: impl FnOnce(&Saved) -> Result<T, String>,
) -> Result<Option<T>> {
    let (client, size) = (Arc::clone(&core.client), core.job().size());
    let Some(checkpointer) = named_checkpointer(&client) else { return Ok(None) };
    let outcome =
        core.unlocked(|| match checkpointer.saved().map_err(|error| error.to_string())? {
            Some(saved) if saved.size() != size => {
                Err(format!("is one of {size} ranks, but the snapshot is of {}", saved.size()))
            }
            saved => saved.as_ref().map(fill).transpose(),
        });
    if let Some(why) = first_refusal(core, outcome.as_ref().err().cloned())? {
        return Err(Error::new(ErrorClass::Other, format_args!("cannot restore: {why}")));
    }
    let value = outcome.ok().flatten();
    if value.is_some() {
        core.unlocked(|| checkpointer.restored());
    }
    Ok(value)
}

/// Returns on every rank the reason of the lowest rank that refuses, prefixed with "rank N".
fn first_refusal(core: &mut CoreGuard, own: Option<String>) -> Result<Option<String>> {
    let rank = core.job().name().rank;
    let first = coll::world_min(core, own.as_ref().map_or(u32::MAX, |_| rank))?;
    if first == u32::MAX {
        return Ok(None);
    }
    let mut text = own.unwrap_or_default().into_bytes();
    let len = coll::world_min(core, if rank == first { text.len() as u32 } else { u32::MAX })?;
    text.resize(len as usize, 0);
    coll::bcast_slice(core, CommId::WORLD, first, &mut text)?;
    Ok(Some(format!("rank {first} {}", String::from_utf8_lossy(&text))))
}
