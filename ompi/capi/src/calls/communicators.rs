//! Communicators and intercommunicators: queries, construction, freeing and hints.

use ompi::coll::Bridge;
use ompi::group::Group;
use ompi::info::{Info, MEMORY_KINDS};

use super::attributes::{copy_attributes, delete_attributes};
use super::groups::{group_of, likeness_code, publish_group, unsigned};
use super::info::hints;
use crate::prelude::*;
use crate::raise;

/// Gives the program a new communicator, or MPI_COMM_NULL.
pub(super) fn publish_comm(
    mpi: &mut Mpi,
    comm: Option<CommId>,
    parent: CommId,
    handle: Out<CommId>,
) -> Result<()> {
    publish_comm_with_info(mpi, comm, parent, Info::new(), handle)
}

/// Gives the program a new communicator with the hints `info`, or MPI_COMM_NULL.
pub(super) fn publish_comm_with_info(
    mpi: &mut Mpi,
    comm: Option<CommId>,
    parent: CommId,
    info: Info,
    handle: Out<CommId>,
) -> Result<()> {
    if let Some(comm) = comm {
        mpi.adopt_comm(comm, parent);
        mpi.comm_record(comm)?.info = info;
    }
    handle.set_option(comm);
    Ok(())
}

fn remote_group_of(mpi: &Mpi, comm: CommId) -> Result<Group> {
    let remote = mpi.comm(comm)?.remote_group().cloned();
    remote.ok_or_else(|| Error::new(ErrorClass::Comm, "comm is not an intercommunicator"))
}

fn exact_tag(tag: Tag) -> Result<u32> {
    match tag {
        Tag::Is(tag) => Ok(tag),
        Tag::Any => Err(Error::new(ErrorClass::Tag, "tag must not be MPI_ANY_TAG")),
    }
}

pub fn comm_group(mpi: &mut Mpi, comm: CommId) -> Result<GroupId> {
    let members = mpi.comm(comm)?.group().clone();
    Ok(publish_group(mpi, pt2pt::session_of(mpi, comm), members))
}

pub fn comm_test_inter(mpi: &mut Mpi, comm: CommId) -> Result<bool> {
    Ok(mpi.comm(comm)?.is_inter())
}

pub fn comm_remote_size(mpi: &mut Mpi, comm: CommId) -> Result<i32> {
    Ok(remote_group_of(mpi, comm)?.size() as i32)
}

pub fn comm_remote_group(mpi: &mut Mpi, comm: CommId) -> Result<GroupId> {
    let members = remote_group_of(mpi, comm)?;
    Ok(publish_group(mpi, pt2pt::session_of(mpi, comm), members))
}

pub fn comm_compare(mpi: &mut Mpi, comm1: CommId, comm2: CommId) -> Result<i32> {
    Ok(likeness_code(mpi.abi, comm::compare(mpi, comm1, comm2)?))
}

pub fn comm_dup(mpi: &mut Mpi, comm: CommId, newcomm: Out<CommId>) -> Result<()> {
    comm_dup_with_info(mpi, comm, None, newcomm)
}

pub fn comm_dup_with_info(
    mpi: &mut Mpi,
    comm: CommId,
    info: Option<InfoId>,
    newcomm: Out<CommId>,
) -> Result<()> {
    let info = hints(info)?;
    let copy = comm::dup(mpi, comm)?;
    publish_copy(mpi, comm, copy, info, newcomm)
}

/// Gives a duplicate its hints and its parent's attributes, and hands it to the program.
fn publish_copy(
    mpi: &mut Mpi,
    comm: CommId,
    copy: CommId,
    info: Info,
    newcomm: Out<CommId>,
) -> Result<()> {
    mpi.adopt_comm(copy, comm);
    mpi.comm_record(copy)?.info = info;
    if let Err(error) = copy_attributes(mpi, comm, copy) {
        newcomm.set_null();
        release(mpi, copy)?;
        return Err(error);
    }
    newcomm.set(copy);
    Ok(())
}

pub fn comm_idup(
    mpi: &mut Mpi,
    comm: CommId,
    newcomm: Out<CommId>,
    request: Out<RequestId>,
) -> Result<()> {
    comm_idup_with_info(mpi, comm, None, newcomm, request)
}

pub fn comm_idup_with_info(
    mpi: &mut Mpi,
    comm: CommId,
    info: Option<InfoId>,
    newcomm: Out<CommId>,
    request: Out<RequestId>,
) -> Result<()> {
    let info = hints(info)?;
    let (copy, arrival) = comm::idup(mpi, comm)?;
    if let Err(error) = publish_copy(mpi, comm, copy, info, newcomm) {
        mpi.free_request(arrival)?;
        return Err(error);
    }
    request.set(arrival);
    Ok(())
}

pub fn comm_split(
    mpi: &mut Mpi,
    comm: CommId,
    color: i32,
    key: i32,
    newcomm: Out<CommId>,
) -> Result<()> {
    let joins = color != MPI_UNDEFINED.of(mpi.abi);
    let color = joins.then(|| unsigned(color, ErrorClass::Arg, "color")).transpose()?;
    let part = comm::split(mpi, comm, color, key.into())?;
    publish_comm(mpi, part, comm, newcomm)
}

pub fn comm_create(
    mpi: &mut Mpi,
    comm: CommId,
    group: GroupId,
    newcomm: Out<CommId>,
) -> Result<()> {
    let group = group_of(mpi, group)?;
    let part = comm::create(mpi, comm, &group)?;
    publish_comm(mpi, part, comm, newcomm)
}

pub fn comm_create_group(
    mpi: &mut Mpi,
    comm: CommId,
    group: GroupId,
    tag: Tag,
    newcomm: Out<CommId>,
) -> Result<()> {
    let group = group_of(mpi, group)?;
    let part = comm::create_among(mpi, comm, &group, exact_tag(tag)?)?;
    publish_comm(mpi, part, comm, newcomm)
}

pub fn intercomm_create(
    mpi: &mut Mpi,
    local_comm: CommId,
    local_leader: i32,
    peer_comm: Option<CommId>,
    remote_leader: i32,
    tag: Tag,
    newintercomm: Out<CommId>,
) -> Result<()> {
    let local_leader = unsigned(local_leader, ErrorClass::Rank, "local_leader")?;
    let tag = exact_tag(tag)?;
    let bridge = match peer_comm {
        Some(comm) => unsigned(remote_leader, ErrorClass::Rank, "remote_leader")
            .map(|leader| Bridge { comm, leader, tag }),
        None => Err(Error::new(
            ErrorClass::Comm,
            "peer_comm is not a valid communicator at the local leader",
        )),
    };
    let inter = comm::create_intercomm(mpi, local_comm, local_leader, bridge)?;
    publish_comm(mpi, Some(inter), local_comm, newintercomm)
}

pub fn intercomm_merge(
    mpi: &mut Mpi,
    intercomm: CommId,
    high: bool,
    newintracomm: Out<CommId>,
) -> Result<()> {
    let merged = comm::merge_intercomm(mpi, intercomm, high)?;
    publish_comm(mpi, Some(merged), intercomm, newintracomm)
}

pub fn comm_free(mpi: &mut Mpi, comm: Out<CommId>) -> Result<()> {
    let id = comm.get()?;
    free(mpi, id).inspect_err(|_| raise::route_to(id))?;
    comm.set_null();
    Ok(())
}

fn free(mpi: &mut Mpi, comm: CommId) -> Result<()> {
    if comm == CommId::WORLD || comm == CommId::SELF {
        let message = "MPI_COMM_WORLD and MPI_COMM_SELF cannot be freed";
        return Err(Error::new(ErrorClass::Comm, message));
    }
    delete_attributes(mpi, comm)?;
    release(mpi, comm)
}

fn release(mpi: &mut Mpi, comm: CommId) -> Result<()> {
    mpi.free_comm(comm)?;
    mpi.forget_comm(comm);
    Ok(())
}

pub fn comm_set_info(mpi: &mut Mpi, comm: CommId, info: Option<InfoId>) -> Result<()> {
    let hints = hints(info)?;
    mpi.comm_record(comm)?.info.update(&hints);
    Ok(())
}

/// The standard's hints for a communicator. The assertions are false until they are set.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];
const OTHER_HINTS: [&str; 2] = ["mpi_assert_memory_alloc_kinds", "mpi_hw_resource_type"];

/// Leaves out the keys that the library does not know, which is how a program learns that they are
/// ignored.
pub fn comm_get_info(mpi: &mut Mpi, comm: CommId) -> Result<InfoId> {
    let (given, mut used) = (&mpi.comm_record(comm)?.info, Info::new());
    for key in ASSERTIONS {
        used.set(key, given.get(key).unwrap_or(b"false"));
    }
    for key in OTHER_HINTS {
        given.get(key).into_iter().for_each(|value| used.set(key, value));
    }
    used.set(MEMORY_KINDS.0, MEMORY_KINDS.1);
    Ok(infos().insert(used))
}

/// No communicator has threads for its members, since MPIX_Threadcomm_init is refused.
pub fn mpix_comm_test_threadcomm(mpi: &mut Mpi, comm: CommId, flag: Out<bool>) -> Result<()> {
    mpi.comm(comm).map(|_| flag.set(false))
}
