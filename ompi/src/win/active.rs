//! Epochs in which the target takes part: fences, and post, start, complete and wait.
//!
//! A post and a completion are each an empty message on the window's hidden communicator.

use opal::buffer::Buffer;

use super::{Epoch, WindowId, passive, unsynchronised};
use crate::core::{Core, CoreGuard};
use crate::group::Group;
use crate::request::{CommId, Mode, Peer, RequestId, Tag};
use crate::{Error, ErrorClass, Result, coll, pt2pt};

const POSTED: Tag = Tag::Is(1);
const COMPLETED: Tag = Tag::Is(2);

/// The ranks in `comm` of a group's members.
fn ranks_in(core: &Core, comm: CommId, group: &Group) -> Result<Vec<u32>> {
    let members = core.comm(comm)?.group();
    let outside = || Error::new(ErrorClass::Group, "a member of the group is not in the window");
    group.names().map(|name| members.rank_of(name).ok_or_else(outside)).collect()
}

fn expect_signals(
    core: &mut Core,
    comm: CommId,
    ranks: &[u32],
    tag: Tag,
) -> Result<Vec<RequestId>> {
    let receive = |&rank| pt2pt::irecv(core, comm, Peer::Rank(rank), tag, Buffer::EMPTY);
    ranks.iter().map(receive).collect()
}

fn send_signals(core: &mut CoreGuard, comm: CommId, ranks: &[u32], tag: Tag) -> Result<()> {
    let send =
        |&rank| pt2pt::isend(core, comm, Peer::Rank(rank), tag, Buffer::EMPTY, Mode::Standard);
    let sends: Vec<_> = ranks.iter().map(send).collect::<Result<_>>()?;
    wait_for_all(core, sends)
}

fn wait_for_all(core: &mut CoreGuard, requests: Vec<RequestId>) -> Result<()> {
    // All are awaited even after a failure, since the other origins may still be writing.
    let outcomes = Vec::from_iter(requests.into_iter().map(|request| core.wait(request).map(drop)));
    outcomes.into_iter().collect()
}

/// Completes everybody's operations, and with `again` begins an epoch. It is collective.
pub fn fence(core: &mut CoreGuard, id: WindowId, again: bool) -> Result<()> {
    let window = super::window_mut(core, id)?;
    if !matches!(window.epoch, Epoch::Fence) {
        window.check_no_epoch()?;
    }
    window.check_not_exposed()?;
    // The barrier publishes our stores.
    window.stored = false;
    let comm = window.comm;
    let finished = passive::finish_access(core, id, None, true);
    coll::barrier(core, comm)?;
    super::window_mut(core, id)?.enter(if again { Epoch::Fence } else { Epoch::None });
    finished
}

/// Opens our part to the members of `group`.
pub fn post(core: &mut CoreGuard, id: WindowId, group: &Group) -> Result<()> {
    let window = super::window(core, id)?;
    window.check_not_exposed()?;
    let (comm, ranks) = (window.comm, ranks_in(core, window.comm, group)?);
    super::window_mut(core, id)?.exposure = Some(expect_signals(core, comm, &ranks, COMPLETED)?);
    send_signals(core, comm, &ranks, POSTED)
}

/// Begins an access epoch on the members of `group`, without waiting. The first operation on each
/// target waits for its post, unless the program asserts that all have `posted`.
pub fn start_access(core: &mut CoreGuard, id: WindowId, group: &Group, posted: bool) -> Result<()> {
    let window = super::window(core, id)?;
    window.check_no_epoch()?;
    let (comm, ranks) = (window.comm, ranks_in(core, window.comm, group)?);
    let posts = expect_signals(core, comm, &ranks, POSTED)?;
    let window = super::window_mut(core, id)?;
    for (&rank, post) in ranks.iter().zip(posts) {
        let target = &mut window.targets[rank as usize];
        (target.open, target.post) = (posted, Some(post));
    }
    window.enter(Epoch::Started(ranks));
    Ok(())
}

/// Waits until every target of the epoch that [`start_access`] began has posted.
pub fn await_posts(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    let Epoch::Started(ranks) = &super::window(core, id)?.epoch else { return Ok(()) };
    ranks.clone().into_iter().try_for_each(|rank| await_post(core, id, rank))
}

/// Waits for a target's post and then allows operations on it. It fails if no epoch includes the
/// target.
#[cold]
pub(super) fn await_post(core: &mut CoreGuard, id: WindowId, rank: u32) -> Result<()> {
    let Some(post) = super::window(core, id)?.targets[rank as usize].post else {
        let why = format_args!("no epoch is open on rank {rank}; fence, start or lock first");
        return Err(unsynchronised(why));
    };
    core.wait_while_pending(post)?;
    core.outcome(post, core.peek(post))?;
    super::window_mut(core, id)?.targets[rank as usize].open = true;
    Ok(())
}

/// Completes the operations of the epoch that [`start_access`] began, and ends it.
pub fn complete_access(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    let window = super::window_mut(core, id)?;
    let Epoch::Started(ranks) = &mut window.epoch else {
        return Err(unsynchronised("no access epoch has been started"));
    };
    let (comm, ranks) = (window.comm, std::mem::take(ranks));
    let close = |&rank: &u32| {
        window.targets[rank as usize].open = false;
        window.targets[rank as usize].post.take()
    };
    let posts = ranks.iter().filter_map(close).collect();
    window.enter(Epoch::None);
    let finished = passive::finish_access(core, id, None, true);
    let sent = send_signals(core, comm, &ranks, COMPLETED);
    sent.and(wait_for_all(core, posts)).and(finished)
}

/// Ends the exposure epoch if every origin has completed, and says whether they had. With
/// `block` it waits for that.
pub fn end_exposure(core: &mut CoreGuard, id: WindowId, block: bool) -> Result<bool> {
    if !block {
        core.progress();
    }
    let Some(awaited) = &super::window(core, id)?.exposure else {
        return Err(unsynchronised("no exposure epoch has been posted"));
    };
    if !block && awaited.iter().any(|&request| core.is_pending(request)) {
        return Ok(false);
    }
    let awaited = super::window_mut(core, id)?.exposure.take().unwrap_or_default();
    wait_for_all(core, awaited).map(|()| true)
}
