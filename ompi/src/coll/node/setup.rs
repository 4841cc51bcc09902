//! The making of a communicator's board, by the first collective that wants one.

use std::io;

use opal::btl::LinkId;
use opal::btl::sm::board::Board;
use opal::datatype::{Datatype, Primitive};
use opal::op::Op;
use opal::sys::memfd;
use orte::name::Name;

use super::{FLAT, Node, Shared};
use crate::Result;
use crate::coll::members::Members;
use crate::coll::memory::Aligned;
use crate::coll::{Blocking, Kind, Reduction};
use crate::engine::{CommId, Inside};

impl Inside<'_> {
    /// Whether a valid communicator has a board already.
    #[inline(always)]
    pub(in crate::coll) fn has_board(&self, comm: CommId) -> bool {
        self.comm(comm).is_ok_and(|comm| match &comm.node {
            Node::Ready(_) => true,
            Node::Parted(shared) => shared.is_needed(),
            Node::Untried | Node::Unavailable => false,
        })
    }

    /// Whether a communicator has a board, after making one if it can. That waits for all members,
    /// so it is for collectives that would wait anyway.
    #[inline(always)]
    pub(in crate::coll) fn wants_board(&mut self, comm: CommId, members: Members) -> Result<bool> {
        match &self.comm(comm)?.node {
            Node::Ready(_) => Ok(true),
            Node::Parted(shared) => Ok(shared.is_needed()),
            Node::Unavailable => Ok(false),
            Node::Untried => self.make_board(comm, members),
        }
    }

    /// The same for a reduction. A few members that are parted go on with their copies, which keeps
    /// the order of the operands and so the bits of the result.
    #[inline(always)]
    pub(in crate::coll) fn reduces_on_board(
        &mut self,
        comm: CommId,
        members: Members,
    ) -> Result<bool> {
        Ok(self.wants_board(comm, members)?
            || self.is_parted(comm) && members.team.size as usize <= FLAT)
    }

    #[cold]
    fn make_board(&mut self, comm: CommId, members: Members) -> Result<bool> {
        self.comm_mut(comm)?.node = Node::Unavailable;
        if !self.started_together(comm, members)? {
            return Ok(false);
        }
        // The wait for the memory has a time limit, so it starts once all members are here.
        self.barrier_by_messages(Blocking, comm, members, Kind::Board)?;
        self.unsaved(|inside| inside.set_up_board(comm, members))?;
        Ok(self.has_board(comm))
    }

    /// Whether all members shared memory when the job first started. A restore does not change it.
    fn started_together(&self, comm: CommId, members: Members) -> Result<bool> {
        let job = self.client.first_job();
        let is_here = |name: Name| {
            name.job == job.name().job && job.node_of(name.rank) == job.node_of(job.name().rank)
        };
        Ok(self.started_with_sm
            && members.remote.is_none()
            && self.comm(comm)?.group().names().all(is_here))
    }

    fn set_up_board(&mut self, comm: CommId, members: Members) -> Result<()> {
        let (me, size) = (members.team.rank as usize, members.team.size as usize);
        let others = (0..members.team.size).filter(|&rank| rank != members.team.rank);
        let links = others.map(|rank| self.link(comm, rank)).collect::<Result<Vec<_>>>()?;
        let are_together = links.iter().all(|&link| self.transports.port(link).is_some());
        let label = self.comm(comm)?.context().collective().to_bits();
        let board = match are_together {
            true => self.share(label, members, &links),
            // SAFETY: nothing else maps the new file.
            false => memfd::create(Board::len(size))
                .and_then(|file| unsafe { Board::map(&file, size, me) }),
        };
        let board = board.inspect_err(|error| tracing::debug!("no board: {error}")).ok();
        if let (true, Some(board)) = (self.all_agree(comm, members, board.is_some())?, board) {
            let (partial, news) = Default::default();
            let shared = Shared { board, links, partial, furthest: 0, news };
            let node = &mut self.comm_mut(comm)?.node;
            *node = Node::Ready(Box::new(shared));
            if !are_together {
                node.part();
            }
        }
        Ok(())
    }

    /// The first member makes the memory, and tells every other of it, or that there is none.
    fn share(&mut self, label: u64, members: Members, links: &[LinkId]) -> io::Result<Board> {
        let (me, size) = (members.team.rank as usize, members.team.size as usize);
        let file = if me == 0 {
            let file = memfd::create(Board::len(size));
            for &link in links {
                self.give_file(link, label, file.as_deref().ok())?;
            }
            file?
        } else {
            self.take_file(label)?
        };
        // SAFETY: the file was made for this communicator, whose members each map it once.
        unsafe { Board::map(&file, size, me) }
    }

    fn all_agree(&mut self, comm: CommId, members: Members, yes: bool) -> Result<bool> {
        let all = Reduction::predefined(Op::Min, Datatype::of(Primitive::U8))?;
        let mut memory = Aligned::default();
        memory.grow_to(1);
        let (vote, mut outcome) = (memory.window(0, 1), [u8::from(yes)]);
        vote.write(0, &outcome);
        self.allreduce_by_messages(Blocking, comm, members, None, vote.clone(), &all)?;
        vote.read(0, &mut outcome);
        Ok(outcome == [1])
    }
}
