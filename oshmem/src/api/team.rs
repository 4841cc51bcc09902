//! Teams, and their collectives, which work on a program's own memory.

use std::borrow::Cow;
use std::mem::ManuallyDrop;

use ompi::{Comm, DataMut, Input, Operation};

use super::Shmem;
use crate::engine::{self, TeamConfig};
use crate::{Element, Error, ErrorClass, Result};

/// An ordered set of PEs that includes this one. Dropping it sends nothing.
///
/// Every member calls each split and collective, in the same order. The collectives take ordinary
/// values, slices and `Vec`s, and [`InPlace`](crate::InPlace) for a source that is in `dest` already.
///
/// ```
/// # let shmem = oshmem::init()?;
/// let (row, _column) = shmem.world().split_2d(2)?;
/// let mut members = 0;
/// row.reduce(&1, &mut members, oshmem::Op::Sum)?;
/// assert_eq!(members, row.n_pes());
/// # Ok::<(), oshmem::Error>(())
/// ```
#[derive(Debug)]
pub struct Team<'shmem> {
    shmem: &'shmem Shmem,
    /// Borrowed if the team is predefined.
    team: Cow<'shmem, engine::Team>,
    comm: ManuallyDrop<Comm<'shmem>>,
}

impl Shmem {
    /// The team of all PEs.
    pub fn world(&self) -> Team<'_> {
        Team::new(self, Cow::Borrowed(self.teams.world()))
    }

    /// The team of the PEs that share memory with this one.
    pub fn shared(&self) -> Team<'_> {
        Team::new(self, Cow::Borrowed(self.teams.shared()))
    }
}

impl<'shmem> Team<'shmem> {
    fn new(shmem: &'shmem Shmem, team: Cow<'shmem, engine::Team>) -> Self {
        // SAFETY: the communicator lasts as long as the team, which alone frees it.
        Self { shmem, comm: unsafe { shmem.mpi().borrow_comm(team.comm()) }, team }
    }

    /// This PE's number in the team.
    pub fn my_pe(&self) -> u32 {
        self.team.my_pe()
    }

    /// The number of members.
    pub fn n_pes(&self) -> u32 {
        self.team.n_pes()
    }

    /// The number in `other` of this team's `member`, if it is in both. Arrays take the numbers of
    /// [`Shmem::world`].
    pub fn translate(&self, member: u32, other: &Team) -> Option<u32> {
        self.team.translate(member.try_into().ok()?, &other.team)
    }

    /// Makes the team of the `size` members `start`, `start + stride` and so on. The other members
    /// get `None`.
    pub fn split_strided(&self, start: u32, stride: i32, size: u32) -> Result<Option<Self>> {
        let (start, size) = (signed("start", start)?, signed("size", size)?);
        let part =
            self.team.split_strided(&self.shmem.pe, start, stride, size, TeamConfig::default());
        Ok(part?.map(|team| self.own(team)))
    }

    /// This PE's row and column, when the members fill rows of `xrange`.
    pub fn split_2d(&self, xrange: u32) -> Result<(Self, Self)> {
        let (xrange, config) = (xrange.min(self.n_pes()) as i32, TeamConfig::default());
        let (row, column) = self.team.split_2d(&self.shmem.pe, xrange, config, config)?;
        Ok((self.own(row), self.own(column)))
    }

    fn own(&self, team: engine::Team) -> Self {
        Self::new(self.shmem, Cow::Owned(team))
    }

    /// Returns once every member has called it. It completes no write: see [`Shmem::quiet`].
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.comm.barrier()
    }

    /// Copies the `data` of the member `root` to every other member's.
    pub fn broadcast(&self, data: &mut (impl DataMut + ?Sized), root: u32) -> Result<()> {
        self.comm.bcast(data, root)
    }

    /// Returns the concatenation of the members' `source`s, whose lengths may differ.
    pub fn collect<T: Element>(&self, source: &[T]) -> Result<Vec<T>> {
        let mut counts = vec![0; self.n_pes() as usize];
        self.comm.allgather(&source.len(), &mut counts)?;
        let mut all = vec![super::symmetric::zero(); counts.iter().sum()];
        self.comm.allgatherv(source, &mut all, &counts)?;
        Ok(all)
    }

    /// Fills `dest` with the members' `source`s, which are all of one length.
    pub fn fcollect<T: Element>(
        &self,
        source: impl Input<T>,
        dest: &mut (impl DataMut<Item = T> + ?Sized),
    ) -> Result<()> {
        self.comm.allgather(source, dest)
    }

    /// Makes block `j` of member `i`'s `source` block `i` of member `j`'s `dest`.
    pub fn alltoall<T: Element>(
        &self,
        source: impl Input<T>,
        dest: &mut (impl DataMut<Item = T> + ?Sized),
    ) -> Result<()> {
        self.comm.alltoall(source, dest)
    }

    /// Combines the members' `source`s, element by element, in every member's `dest`.
    #[inline]
    pub fn reduce<T: Element>(
        &self,
        source: impl Input<T>,
        dest: &mut (impl DataMut<Item = T> + ?Sized),
        op: impl Operation<T>,
    ) -> Result<()> {
        self.comm.allreduce(source, dest, op)
    }
}

fn signed(argument: &str, value: u32) -> Result<i32> {
    let too_large = || format!("{argument} is {value}, more than any team has members");
    value.try_into().map_err(|_| Error::new(ErrorClass::Arg, too_large()))
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        if let Cow::Owned(team) = &self.team
            && !self.shmem.mpi().is_forked()
        {
            team.clone().destroy(&self.shmem.pe).expect("only a drop frees it");
        }
    }
}
