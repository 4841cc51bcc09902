//! The findings of `--check` on messages, and on what a rank leaves behind at `MPI_Finalize`. The
//! first finding ends the job. Collectives are checked in `coll`, and datatypes compared in `mtl`.

use orte::proto::note::Wait;

use super::describe;
use crate::coll;
use crate::coll::check::{Arguments, PendingChecks, report};
use crate::core::{Awaited, Core, CoreGuard};
use crate::mtl::{Checking, Mismatch, Mtl, Unmatched};
use crate::request::{Action, CommId, Stage};
use crate::{Result, dpm};

/// Ends the job if a receive has matched a message whose datatypes differ from its own.
pub(super) fn check_types(core: &mut Core) {
    let Some(Mismatch { link, envelope, sent, received }) = core.mtl.take_mismatch() else {
        return;
    };
    let [sender, me] = [core.peer_of(link), core.job().name()].map(|it| core.describe_rank(it));
    let place = describe::tag_and_comm(core, envelope);
    let sends = format!("{sender} sends {sent}{place}, and {me} receives it as {received}");
    report(core, &format!("the datatypes of a message differ: {sends}"))
}

fn check_messages_left(core: &mut Core, is_final: impl Fn(&Unmatched) -> bool) {
    let Some(Unmatched { link, envelope, len, .. }) = core.mtl.unmatched().find(is_final) else {
        return;
    };
    let message = describe::message(core, link, envelope, len);
    report_leftover(core, &format!("an unreceived {message}; receive it first"))
}

fn report_leftover(core: &Core, what: &str) -> ! {
    report(core, &format!("rank {} calls MPI_Finalize with {what}", core.job().name().rank))
}

fn check_requests_left(core: &mut Core) {
    let left = core.mtl.requests().iter().filter(|(_, request)| {
        let is_own = request.action == Action::Task
            || core.mtl.is_checked(&request.envelope, &request.buffer);
        is_own && !request.detached && request.stage != Stage::Inactive
    });
    let left = Vec::from_iter(left.map(|(id, _)| id));
    let Some(&first) = left.first() else { return };
    let Wait { before, peer, after, .. } = describe::request(core, first, Some(""));
    let peer = peer.map_or(String::new(), |rank| format!(" rank {rank}"));
    let count = match left.len() {
        1 => "a pending request,".into(),
        count => format!("{count} pending requests, such as"),
    };
    let remedy = "complete it with MPI_Wait, or free it";
    report_leftover(core, &format!("{count}{before}{peer}{after}; {remedy}"))
}

/// The checks of `MPI_Finalize`.
pub(super) fn check_leftovers(core: &mut CoreGuard) -> Result<()> {
    let checks_done = |core: &mut Core| {
        // Only a blocking send cannot be cancelled.
        check_messages_left(core, |message| message.holds_up_its_sender);
        core.upper.get::<PendingChecks>().0 == 0
    };
    core.wait_until(Awaited::Collective(CommId::WORLD), checks_done)?;
    check_requests_left(core);
    let verdict = coll::check::start_comparison(core, CommId::WORLD, Arguments::default())?;
    core.wait_until(Awaited::Request(verdict), checks_done)?;
    core.take_outcome(verdict)?;
    if coll::world_min(core, dpm::obstacle_to_snapshot(core).is_none().into())? == 1 {
        core.quiesce()?;
    }
    check_types(core);
    check_messages_left(core, |_| true);
    Ok(())
}
