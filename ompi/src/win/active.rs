//! Epochs in which the target takes part: fences, and post, start, complete and wait.
//!
//! A post and a completion are each an empty message on the window's hidden communicator.

use opal::buffer::Buffer;

use super::{Epoch, WindowId, unsynchronised};
use crate::engine::{Awaited, CommId, Inside, Mode, Peer, RequestId, State, Tag};
use crate::group::Group;
use crate::{Error, ErrorClass, Result};

const POSTED: Tag = Tag::Is(1);
const COMPLETED: Tag = Tag::Is(2);

impl State {
    /// The ranks in `comm` of a group's members.
    fn ranks_in(&self, comm: CommId, group: &Group) -> Result<Vec<u32>> {
        let members = self.comm(comm)?.group();
        let outside =
            || Error::new(ErrorClass::Group, "a member of the group is not in the window");
        group.names().map(|name| members.rank_of(name).ok_or_else(outside)).collect()
    }

    fn expect_word(&mut self, comm: CommId, ranks: &[u32], tag: Tag) -> Result<Vec<RequestId>> {
        ranks.iter().map(|&rank| self.irecv(comm, Peer::Rank(rank), tag, Buffer::EMPTY)).collect()
    }
}

impl Inside<'_> {
    fn send_word(&mut self, comm: CommId, ranks: &[u32], tag: Tag) -> Result<()> {
        let send = |&rank| self.isend(comm, Peer::Rank(rank), tag, Buffer::EMPTY, Mode::Standard);
        let sends: Vec<_> = ranks.iter().map(send).collect::<Result<_>>()?;
        self.wait_for_all(sends)
    }

    fn wait_for_all(&mut self, requests: Vec<RequestId>) -> Result<()> {
        requests.into_iter().try_for_each(|request| self.wait(request).map(|_| ()))
    }

    /// Completes everybody's operations, and with `again` begins an epoch. It is collective.
    pub fn fence(&mut self, id: WindowId, again: bool) -> Result<()> {
        let window = self.window_mut(id)?;
        if !matches!(window.epoch, Epoch::Fence) {
            window.check_no_epoch()?;
        }
        window.check_not_exposed()?;
        // The barrier publishes our stores.
        window.stored = false;
        let comm = window.comm;
        let finished = self.finish_access(id, None, true);
        self.barrier(comm)?;
        self.window_mut(id)?.enter(if again { Epoch::Fence } else { Epoch::None });
        finished
    }

    /// Opens our part to the members of `group`.
    pub fn post(&mut self, id: WindowId, group: &Group) -> Result<()> {
        let window = self.window(id)?;
        window.check_not_exposed()?;
        let (comm, ranks) = (window.comm, self.ranks_in(window.comm, group)?);
        self.window_mut(id)?.exposure = Some(self.expect_word(comm, &ranks, COMPLETED)?);
        self.send_word(comm, &ranks, POSTED)
    }

    /// Begins an epoch on the members of `group`. It does not wait: the first operation on each
    /// waits for its post, unless the program vouches that all have `posted`.
    pub fn start_access(&mut self, id: WindowId, group: &Group, posted: bool) -> Result<()> {
        let window = self.window(id)?;
        window.check_no_epoch()?;
        let (comm, ranks) = (window.comm, self.ranks_in(window.comm, group)?);
        let posts = self.expect_word(comm, &ranks, POSTED)?;
        let window = self.window_mut(id)?;
        for (&rank, post) in ranks.iter().zip(posts) {
            let target = &mut window.targets[rank as usize];
            (target.open, target.post) = (posted, Some(post));
        }
        window.enter(Epoch::Started(ranks));
        Ok(())
    }

    /// Waits until every target of the epoch that [`Inside::start_access`] began has posted.
    pub fn await_posts(&mut self, id: WindowId) -> Result<()> {
        let Epoch::Started(ranks) = &self.window(id)?.epoch else { return Ok(()) };
        ranks.clone().into_iter().try_for_each(|rank| self.await_post(id, rank))
    }

    /// Opens a target that is closed, once it has posted, or fails if no epoch includes it.
    #[cold]
    pub(super) fn await_post(&mut self, id: WindowId, rank: u32) -> Result<()> {
        let Some(post) = self.window(id)?.targets[rank as usize].post else {
            let why = format_args!("no epoch is open on rank {rank}; fence, start or lock first");
            return Err(unsynchronised(why));
        };
        self.wait_until(Awaited::Request(post), |state| !state.is_pending(post));
        self.window_mut(id)?.targets[rank as usize].open = true;
        Ok(())
    }

    /// Completes the operations of the epoch that [`Inside::start_access`] began, and ends it.
    pub fn complete_access(&mut self, id: WindowId) -> Result<()> {
        let window = self.window_mut(id)?;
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
        let finished = self.finish_access(id, None, true);
        self.send_word(comm, &ranks, COMPLETED)?;
        self.wait_for_all(posts).and(finished)
    }

    /// Ends the exposure epoch if every origin has completed, and says whether they had. With
    /// `block` it waits for that.
    pub fn end_exposure(&mut self, id: WindowId, block: bool) -> Result<bool> {
        if !block {
            self.progress();
        }
        let Some(awaited) = &self.window(id)?.exposure else {
            return Err(unsynchronised("no exposure epoch has been posted"));
        };
        if !block && awaited.iter().any(|&request| self.is_pending(request)) {
            return Ok(false);
        }
        let awaited = self.window_mut(id)?.exposure.take().unwrap_or_default();
        self.wait_for_all(awaited).map(|()| true)
    }
}
