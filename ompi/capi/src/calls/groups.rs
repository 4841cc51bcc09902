//! Groups.

use ompi::group::{Group, Likeness, RankRange};

use crate::abi::handles::Handle;
use crate::prelude::*;

/// A new handle for `group`, or MPI_GROUP_EMPTY. Records the session that the group comes from.
pub(super) fn publish_group(mpi: &mut Mpi, session: Option<u32>, group: Group) -> GroupId {
    if group.size() == 0 {
        return GroupId::EMPTY;
    }
    let id = mpi.objects_mut().groups.insert(group);
    mpi.objects_mut().group_sessions.extend(session.map(|session| (id.index(), session)));
    id
}

pub(super) fn session_of(mpi: &Mpi, group: GroupId) -> Option<u32> {
    mpi.objects().group_sessions.get(&group.index()).copied()
}

pub(super) fn likeness_code(abi: Abi, likeness: Likeness) -> i32 {
    match likeness {
        Likeness::Identical => MPI_IDENT.of(abi),
        Likeness::Congruent => MPI_CONGRUENT.of(abi),
        Likeness::Similar => MPI_SIMILAR.of(abi),
        Likeness::Unequal => MPI_UNEQUAL.of(abi),
    }
}

pub(super) fn rank_or_undefined(abi: Abi, rank: Option<u32>) -> i32 {
    rank.map_or(MPI_UNDEFINED.of(abi), |rank| rank as i32)
}

/// A rank, index or length that C passes as a plain `int`.
pub(super) fn unsigned(value: i32, class: ErrorClass, name: &str) -> Result<u32> {
    value
        .try_into()
        .map_err(|_| Error::new(class, format_args!("{name} is {value}, but must not be negative")))
}

pub(super) fn group_of(mpi: &Mpi, group: GroupId) -> Result<Group> {
    mpi.objects().groups.get(group).cloned()
}

fn widened(ranks: &[i32]) -> impl Iterator<Item = i64> {
    ranks.iter().map(|&rank| rank.into())
}

fn rank_ranges(triples: &[[i32; 3]]) -> Vec<RankRange> {
    triples.iter().map(|&[first, last, stride]| RankRange { first, last, stride }).collect()
}

pub fn group_size(mpi: &mut Mpi, group: GroupId) -> Result<i32> {
    Ok(group_of(mpi, group)?.size() as i32)
}

pub fn group_rank(mpi: &mut Mpi, group: GroupId) -> Result<i32> {
    Ok(rank_or_undefined(mpi.abi, group_of(mpi, group)?.rank_of(mpi.job().name())))
}

pub fn group_translate_ranks(
    mpi: &mut Mpi,
    group1: GroupId,
    ranks1: &[i32],
    group2: GroupId,
    ranks2: Array<i32>,
) -> Result<()> {
    let (from, to) = (group_of(mpi, group1)?, group_of(mpi, group2)?);
    let translate = |&rank: &i32| {
        if rank == MPI_PROC_NULL.of(mpi.abi) {
            return Ok(rank);
        }
        let rank = unsigned(rank, ErrorClass::Rank, "an entry of ranks1")?;
        Ok(rank_or_undefined(mpi.abi, from.translate(rank, &to)?))
    };
    // Programs translate an array in place, so all is read before any is written.
    ranks2.fill(ranks1.iter().map(translate).collect::<Result<Vec<_>>>()?);
    Ok(())
}

pub fn group_compare(mpi: &mut Mpi, group1: GroupId, group2: GroupId) -> Result<i32> {
    Ok(likeness_code(mpi.abi, group_of(mpi, group1)?.compare(&group_of(mpi, group2)?)))
}

pub fn group_union(mpi: &mut Mpi, group1: GroupId, group2: GroupId) -> Result<GroupId> {
    let members = group_of(mpi, group1)?.union(&group_of(mpi, group2)?);
    Ok(publish_group(mpi, session_of(mpi, group1).or(session_of(mpi, group2)), members))
}

pub fn group_intersection(mpi: &mut Mpi, group1: GroupId, group2: GroupId) -> Result<GroupId> {
    let members = group_of(mpi, group1)?.intersection(&group_of(mpi, group2)?);
    Ok(publish_group(mpi, session_of(mpi, group1), members))
}

pub fn group_difference(mpi: &mut Mpi, group1: GroupId, group2: GroupId) -> Result<GroupId> {
    let members = group_of(mpi, group1)?.difference(&group_of(mpi, group2)?);
    Ok(publish_group(mpi, session_of(mpi, group1), members))
}

pub fn group_incl(mpi: &mut Mpi, group: GroupId, ranks: &[i32]) -> Result<GroupId> {
    let members = group_of(mpi, group)?.include(widened(ranks))?;
    Ok(publish_group(mpi, session_of(mpi, group), members))
}

pub fn group_excl(mpi: &mut Mpi, group: GroupId, ranks: &[i32]) -> Result<GroupId> {
    let members = group_of(mpi, group)?.exclude(widened(ranks))?;
    Ok(publish_group(mpi, session_of(mpi, group), members))
}

pub fn group_range_incl(mpi: &mut Mpi, group: GroupId, ranges: &[[i32; 3]]) -> Result<GroupId> {
    let members = group_of(mpi, group)?.include_ranges(&rank_ranges(ranges))?;
    Ok(publish_group(mpi, session_of(mpi, group), members))
}

pub fn group_range_excl(mpi: &mut Mpi, group: GroupId, ranges: &[[i32; 3]]) -> Result<GroupId> {
    let members = group_of(mpi, group)?.exclude_ranges(&rank_ranges(ranges))?;
    Ok(publish_group(mpi, session_of(mpi, group), members))
}

pub fn group_free(mpi: &mut Mpi, group: Out<GroupId>) -> Result<()> {
    // Constructors return MPI_GROUP_EMPTY, and programs free whatever a constructor returned.
    let id = group.get()?;
    if id != GroupId::EMPTY {
        mpi.objects_mut().groups.remove(id)?;
        mpi.objects_mut().group_sessions.remove(&id.index());
    }
    group.set_null();
    Ok(())
}
