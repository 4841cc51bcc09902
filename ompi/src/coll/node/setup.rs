//! The making of a communicator's board, by the first collective that wants one.

use std::io;

use opal::btl::LinkId;
use opal::btl::sm::board::Board;
use opal::datatype::{Datatype, Primitive};
use opal::op::Op;
use opal::sys::memfd;
use orte::name::Name;

use super::{Node, Shared};
use crate::Result;
use crate::coll::members::Members;
use crate::coll::memory::Aligned;
use crate::coll::{Blocking, Kind, Reduction};
use crate::engine::{CommId, Inside};

impl Inside<'_> {
    /// Whether a valid communicator has a board already.
    #[inline(always)]
    pub(in crate::coll) fn has_board(&self, comm: CommId) -> bool {
        self.comm(comm).is_ok_and(|comm| matches!(comm.node, Node::Ready(_)))
    }

    /// Whether a communicator has a board, after making one if it can. That waits for all members,
    /// so it is for collectives that would wait anyway.
    #[inline(always)]
    pub(in crate::coll) fn wants_board(&mut self, comm: CommId, members: Members) -> Result<bool> {
        match self.comm(comm)?.node {
            Node::Ready(_) => Ok(true),
            Node::Unavailable => Ok(false),
            Node::Untried => self.make_board(comm, members),
        }
    }

    #[cold]
    fn make_board(&mut self, comm: CommId, members: Members) -> Result<bool> {
        self.comm_mut(comm)?.node = Node::Unavailable;
        let Some(links) = self.shared_links(comm, members)? else { return Ok(false) };
        // The wait for the memory has a time limit, so it starts once all members are here.
        self.barrier_by_messages(Blocking, comm, members, Kind::Board)?;
        let label = self.comm(comm)?.context().collective().to_bits();
        let board = self.share(label, members, &links);
        let board = board.inspect_err(|error| tracing::debug!("no board: {error}")).ok();
        if let (true, Some(board)) = (self.all_agree(comm, members, board.is_some())?, board) {
            let shared = Shared { board, links, partial: Aligned::default() };
            self.comm_mut(comm)?.node = Node::Ready(Box::new(shared));
        }
        Ok(self.has_board(comm))
    }

    /// The links to the other members, if all of them are shared memory.
    fn shared_links(&mut self, comm: CommId, members: Members) -> Result<Option<Vec<LinkId>>> {
        // Asking first keeps us from making links to other hosts that no collective would use.
        let job = self.job();
        let is_here = |name: Name| {
            name.job == job.name().job && job.node_of(name.rank) == job.node_of(job.name().rank)
        };
        if members.remote.is_some() || !self.comm(comm)?.group().names().all(is_here) {
            return Ok(None);
        }
        let others = (0..members.team.size).filter(|&rank| rank != members.team.rank);
        let links = others.map(|rank| self.link(comm, rank)).collect::<Result<Vec<_>>>()?;
        Ok(links.iter().all(|&link| self.transports.port(link).is_some()).then_some(links))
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
        Board::map(&file, size, me)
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
