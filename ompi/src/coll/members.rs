//! Who takes part in a collective call, and the argument checks that the calls share.

use opal::buffer::Buffer;

use super::plan::{Blocks, Span, Whole};
use crate::core::Core;
use crate::request::CommId;
use crate::{Error, ErrorClass, Result};

/// The root argument of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Root {
    /// A rank of the communicator, or of an intercommunicator's other group.
    Rank(u32),
    /// On an intercommunicator: this process is the root.
    Here,
    /// On an intercommunicator: another process of this group is the root.
    Null,
}

/// A process's part in a rooted collective.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    /// A member of an intracommunicator, perhaps the root itself.
    Member { root: u32 },
    /// The root on an intercommunicator, facing a group of `remote` processes.
    Root { remote: u32 },
    /// A member of the group that faces the root.
    Opposite { root: u32 },
    /// In the root's group but not the root.
    Idle,
}

/// The sizes of a communicator's groups, and this process's rank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Members {
    pub team: Whole,
    /// The size of an intercommunicator's other group.
    pub remote: Option<u32>,
}

impl Members {
    #[inline(always)]
    pub fn of(core: &Core, comm: CommId) -> Result<Members> {
        let comm = core.comm(comm)?;
        let team = Whole { rank: comm.rank(), size: comm.size() };
        Ok(Members { team, remote: comm.is_inter().then(|| comm.peers()) })
    }

    /// This rank's block of a span that holds an equal block for each member of its group.
    pub fn own_block(self, whole: Span) -> Span {
        Blocks::even(whole, self.team.size).block(self.team.rank)
    }

    /// Whether this process is the whole communicator.
    #[inline(always)]
    pub fn alone(self) -> bool {
        self.team.size == 1 && self.remote.is_none()
    }

    /// How many blocks a buffer with one for each peer holds.
    #[inline(always)]
    pub fn peers(self) -> usize {
        self.remote.unwrap_or(self.team.size) as usize
    }

    #[inline(always)]
    pub fn role(self, root: Root) -> Result<Role> {
        match (root, self.remote) {
            (Root::Rank(root), None) if root < self.team.size => Ok(Role::Member { root }),
            (Root::Rank(root), Some(remote)) if root < remote => Ok(Role::Opposite { root }),
            (Root::Here, Some(remote)) => Ok(Role::Root { remote }),
            (Root::Null, Some(_)) => Ok(Role::Idle),
            _ => Err(self.bad_root(root)),
        }
    }

    #[cold]
    fn bad_root(self, root: Root) -> Error {
        let last = self.peers() - 1;
        let why = match root {
            Root::Rank(root) => format!("root {root} is out of range"),
            Root::Here => "root is MPI_ROOT, which only an intercommunicator takes".into(),
            Root::Null => "root is MPI_PROC_NULL, which only an intercommunicator takes".into(),
        };
        Error::new(ErrorClass::Root, format_args!("{why}; the ranks are 0 to {last}"))
    }

    /// Whether this process is the root.
    pub fn is_root(self, role: Role) -> bool {
        match role {
            Role::Member { root } => root == self.team.rank,
            Role::Root { .. } => true,
            Role::Opposite { .. } | Role::Idle => false,
        }
    }

    /// Refuses "in place" on an intercommunicator.
    #[inline(always)]
    pub fn check_in_place(self, in_place: bool) -> Result<()> {
        if in_place && self.remote.is_some() {
            let why = "MPI_IN_PLACE cannot be used on an intercommunicator";
            return Err(Error::new(ErrorClass::Buffer, why));
        }
        Ok(())
    }

    /// Refuses "in place" where a rooted collective needs a buffer.
    pub fn check_in_place_at_root(self, role: Role, in_place: bool) -> Result<()> {
        match role {
            Role::Member { root } if in_place && root != self.team.rank => {
                let why = format_args!("only the root, rank {root}, may pass MPI_IN_PLACE");
                Err(Error::new(ErrorClass::Buffer, why))
            }
            Role::Opposite { .. } => self.check_in_place(in_place),
            _ => Ok(()),
        }
    }

    /// Checks that a list has one block for each peer.
    pub fn check_blocks(self, blocks: &[Buffer]) -> Result<()> {
        let (given, peers) = (blocks.len(), self.peers());
        if given != peers {
            let why = format_args!("{given} blocks were given for {peers} ranks; give one each");
            return Err(Error::new(ErrorClass::Count, why));
        }
        Ok(())
    }

    /// The length of a block of a buffer that holds an equal one for each peer.
    #[inline]
    pub fn block_len(self, whole: &Buffer) -> Result<usize> {
        let (len, peers) = (whole.len(), self.peers());
        if !len.is_multiple_of(peers) {
            let why = format_args!("a buffer of {len} bytes does not hold {peers} equal blocks");
            return Err(Error::new(ErrorClass::Count, why));
        }
        Ok(len / peers)
    }
}

/// Checks that as many bytes are sent as are expected.
#[inline(always)]
pub(super) fn check_same_len(sent: usize, expected: usize) -> Result<()> {
    if sent == expected { Ok(()) } else { Err(mismatch(sent, expected)) }
}

#[cold]
pub(super) fn mismatch(sent: usize, expected: usize) -> Error {
    let why = format_args!(
        "the send buffer gives {sent} bytes where the receive buffer takes {expected}; \
         their counts and datatypes must agree"
    );
    Error::new(ErrorClass::Truncate, why)
}

/// Passes a rank's own block from one of its buffers to the other, as far as it fits.
pub(super) fn copy_own(from: &Buffer, to: &Buffer) -> Result<()> {
    if from.len() > to.len() {
        to.copy_from(&from.window(0, to.len()));
        return Err(mismatch(from.len(), to.len()));
    }
    to.copy_from(from);
    Ok(())
}

/// Reads one array passed as both buffers as "in place". MPI forbids it, but programs do it, and
/// the algorithms would otherwise overwrite input that they still need.
#[inline(always)]
pub(super) fn unless_aliased(send: Option<Buffer>, recv: &Buffer) -> Option<Buffer> {
    send.filter(|send| !send.aliases(recv) || send.len() != recv.len())
}
