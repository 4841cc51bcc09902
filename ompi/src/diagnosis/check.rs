//! The findings of `--check` on messages, and on what a rank leaves behind at `MPI_Finalize`. The
//! first finding ends the job. Collectives are checked in `coll`, and datatypes compared in `mtl`.

use super::describe;
use crate::coll::{
    self,
    check::{Arguments, PendingChecks, report},
};
use crate::core::{Awaited, Core, CoreGuard};
use crate::mtl::{Checking, Mismatch, Mtl, Unmatched};
use crate::request::{Action, CommId, Stage};
use crate::{Result, dpm};

/// Ends the job if a receive has taken a message of other types.
pub(super) fn check_types(core: &mut Core) {
    let Some(Mismatch { link, envelope, sent, received }) = core.mtl.take_mismatch() else {
        return;
    };
    let [sender, me] = [core.peer_of(link), core.job().name()].map(|it| core.describe_rank(it));
    let place = describe::envelope_words(core, envelope);
    report(
        core,
        &format!(
            "the datatypes of a message differ: {sender} sends {sent}{place}, and {me} receives it as {received}"
        ),
    )
}

fn check_messages_left(core: &mut Core, is_final: impl Fn(&Unmatched) -> bool) {
    let Some(Unmatched { link, envelope, len, .. }) = core.mtl.unmatched().find(is_final) else {
        return;
    };
    let (message, me) =
        (describe::message_words(core, link, envelope, len), core.job().name().rank);
    report(
        core,
        &format!("rank {me} calls MPI_Finalize with an unreceived {message}; receive it first"),
    )
}

fn check_requests_left(core: &mut Core) {
    let left = core.mtl.requests().iter().filter(|(_, request)| {
        let is_own = request.action == Action::Task
            || core.mtl.is_checked(&request.envelope, &request.buffer);
        is_own && !request.detached && request.stage != Stage::Inactive
    });
    let left = Vec::from_iter(left.map(|(id, _)| id));
    let Some(&first) = left.first() else { return };
    let words = describe::request_words(core, first, Some(""));
    let peer = words.peer.map_or(String::new(), |rank| format!(" rank {rank}"));
    let count = match left.len() {
        1 => "a pending request,".into(),
        count => format!("{count} pending requests, such as"),
    };
    report(
        core,
        &format!(
            "rank {} calls MPI_Finalize with {count}{}{peer}{}; complete it with MPI_Wait, or free it",
            core.job().name().rank,
            words.before,
            words.after
        ),
    )
}

/// The checks of `MPI_Finalize`.
pub(super) fn check_leftovers(core: &mut CoreGuard) -> Result<()> {
    let is_settled = |core: &mut Core| {
        // Only a blocking send cannot be cancelled.
        check_messages_left(core, |message| message.holds_up_its_sender);
        core.upper.get::<PendingChecks>().0 == 0
    };
    core.wait_until(Awaited::Collective(CommId::WORLD), is_settled)?;
    check_requests_left(core);
    let verdict = coll::check::start_comparison(core, CommId::WORLD, Arguments::default())?;
    core.wait_until(Awaited::Request(verdict), is_settled)?;
    core.take_outcome(verdict)?;
    if coll::world_min(core, dpm::obstacle_to_snapshot(core).is_none().into())? == 1 {
        core.quiesce()?;
    }
    check_types(core);
    check_messages_left(core, |_| true);
    Ok(())
}
