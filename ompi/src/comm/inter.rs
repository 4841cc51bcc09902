//! Joining two groups in an intercommunicator, and merging one into a single group.

use orte::proto::name::{JobId, Name};

use super::create;
use crate::coll::{self, Bridge};
use crate::core::CoreGuard;
use crate::group::Group;
use crate::request::{CommId, Context};
use crate::{Error, ErrorClass, Result, interjob};

/// An intercommunicator between the members of `local` and those of another group that makes the
/// same call. A bridge that the binding could not make sense of is passed as its error, so that the
/// leader can tell its group instead of leaving it waiting.
pub fn create_intercomm(
    core: &mut CoreGuard,
    local: CommId,
    leader: u32,
    bridge: Result<Bridge>,
) -> Result<CommId> {
    create::check_intra(core, local)?;
    let group = core.comm(local)?.group().clone();
    if leader >= group.size() {
        return Err(Error::new(
            ErrorClass::Rank,
            format_args!("the local leader {leader} is outside a communicator of {}", group.size()),
        ));
    }
    // The leaders meet after this, so neither group returns before all of both have entered.
    coll::barrier(core, local)?;
    // The context, then two words for each remote member; nothing if the leader failed.
    let way = bridge.as_ref().ok().copied();
    let news = match core.comm(local)?.rank() == leader {
        true => bridge.and_then(|bridge| meet(core, &group, bridge)),
        false => Ok(Vec::new()),
    };
    let words = brief(core, local, leader, news)?;
    let remote = decode(&words[1..]);
    if remote.intersection(&group).size() > 0 {
        return Err(Error::new(
            ErrorClass::Comm,
            "the two groups of an intercommunicator must not overlap",
        ));
    }
    interjob::add_intercomm_over(core, Context::from_bits(words[0]), (local, leader), remote, way)
}

/// Gives every member of `local` the leader's `news`, or an error if the leader has one.
pub(super) fn brief(
    core: &mut CoreGuard,
    local: CommId,
    leader: u32,
    news: Result<Vec<u64>>,
) -> Result<Vec<u64>> {
    let mut len = [news.as_ref().map_or(0, |words| words.len() as u64)];
    coll::bcast_words(core, local, leader, &mut len)?;
    let mut words = news?;
    if len == [0] {
        return Err(Error::new(
            ErrorClass::Other,
            format_args!(
                "the local leader, rank {leader}, was given no valid way to the remote leader"
            ),
        ));
    }
    words.resize(len[0] as usize, 0);
    coll::bcast_words(core, local, leader, &mut words)?;
    Ok(words)
}

/// The leaders' part: they trade members, and each coins half of the context.
fn meet(
    core: &mut CoreGuard,
    group: &Group,
    Bridge { comm, leader, tag }: Bridge,
) -> Result<Vec<u64>> {
    let (near, far) = create::groups(core, comm)?;
    let peers = far.unwrap_or(near);
    if leader >= peers.size() || group.contains(peers.name(leader)) {
        return Err(Error::new(
            ErrorClass::Rank,
            format_args!(
                "the remote leader {leader} must be one of the peer communicator's {} ranks, and outside the local group",
                peers.size()
            ),
        ));
    }
    let ours = create::coin_context(core).to_bits();
    let mut members = encode(group);
    let answer =
        coll::sendrecv_words(core, comm, leader, tag, &mut [ours, members.len() as u64], 2)?;
    let (theirs, len) = (answer[0], answer[1]);
    let context = Context::from_bits(ours.min(theirs)).derive(ours.max(theirs));
    let mut news = vec![context.to_bits()];
    news.extend(coll::sendrecv_words(core, comm, leader, tag, &mut members, len as usize)?);
    Ok(news)
}

/// An intracommunicator of both groups. The group that says `high` comes second; if they say the
/// same, their first members' names decide.
pub fn merge_intercomm(core: &mut CoreGuard, inter: CommId, high: bool) -> Result<CommId> {
    let (group, Some(remote)) = create::groups(core, inter)? else {
        return Err(Error::new(ErrorClass::Comm, "only an intercommunicator can be merged"));
    };
    let (context, local) = (core.next_context(inter)?, core.local_comm(inter)?);
    coll::barrier(core, local)?;
    let theirs = coll::allgather_value(core, inter, u8::from(high))?[0] != 0;
    let we_lead = (high, group.name(0)) < (theirs, remote.name(0));
    core.add_comm(context, if we_lead { group.union(&remote) } else { remote.union(&group) }, None)
}

pub(super) fn encode(group: &Group) -> Vec<u64> {
    group.names().flat_map(|name| [name.job.0, name.rank.into()]).collect()
}

pub(super) fn decode(words: &[u64]) -> Group {
    let names =
        words.chunks_exact(2).map(|pair| Name { job: JobId(pair[0]), rank: pair[1] as u32 });
    Group::new(names.collect())
}
