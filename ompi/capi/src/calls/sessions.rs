//! Sessions, their process sets, and the communicators that are made from groups alone.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use ompi::comm::Side;
use ompi::group::Group;
use ompi::info::{Info, MEMORY_KINDS};

use super::groups::{group_of, publish_group, session_of};
use super::info::hints;
use super::lifecycle::{THREAD_LEVELS, note_session};
use crate::abi::handles::Handle;
use crate::library;
use crate::prelude::*;

/// Each session's hints. Any thread may open one, so they have a lock of their own.
fn sessions() -> MutexGuard<'static, Table<SessionId, Info>> {
    static SESSIONS: LazyLock<Mutex<Table<SessionId, Info>>> =
        LazyLock::new(|| Mutex::new(Table::new([])));
    SESSIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy)]
pub(super) enum ProcessSet {
    World,
    Alone,
}

impl ProcessSet {
    const ALL: [(Self, &str); 2] = [(Self::World, "mpi://WORLD"), (Self::Alone, "mpi://SELF")];

    pub(super) fn named(name: &[u8]) -> Result<Self> {
        let found = Self::ALL.iter().find(|(_, known)| known.as_bytes().eq_ignore_ascii_case(name));
        found.map(|(set, _)| *set).ok_or_else(|| {
            let name = String::from_utf8_lossy(name);
            let text =
                format_args!("there is no process set `{name}`; use mpi://WORLD or mpi://SELF");
            Error::new(ErrorClass::Arg, text)
        })
    }

    pub(super) fn group(self, mpi: &Mpi) -> Group {
        let job = mpi.job();
        match self {
            Self::World => Group::job(job.name().job, job.size()),
            Self::Alone => Group::new(vec![job.name()]),
        }
    }
}

fn thread_level(hints: &Info) -> Result<(Constant, &'static str)> {
    // The second key is that of MPI 4.0's examples.
    let asked = hints.get("thread_level").or(hints.get("mpi_thread_support_level"));
    let asked = asked.unwrap_or(b"MPI_THREAD_MULTIPLE");
    THREAD_LEVELS.into_iter().find(|(_, name)| name.as_bytes() == asked).ok_or_else(|| {
        let asked = String::from_utf8_lossy(asked);
        let text = format_args!("thread_level is `{asked}`; write one such as MPI_THREAD_SINGLE");
        Error::new(ErrorClass::Arg, text)
    })
}

pub fn session_init(info: Option<InfoId>, errhandler: ErrhandlerId) -> Result<SessionId> {
    Errhandler::get(errhandler)?;
    let (level, name) = thread_level(&hints(info)?)?;
    library::open_session(level == MPI_THREAD_MULTIPLE)?;
    note_session(level)?;
    let mut used = Info::new();
    used.set("thread_level", name);
    used.set(MEMORY_KINDS.0, MEMORY_KINDS.1);
    let id = sessions().insert(used);
    Owner::from(id).adopt(errhandler, None);
    Ok(id)
}

pub fn session_finalize(abi: Abi, session: Out<SessionId>) -> Result<()> {
    let id = session.get()?;
    let holder = super::buffers::of_session(id)?;
    if !crate::engine::is_forked_child() {
        pt2pt::detach_buffer(&mut *library::enter(abi)?, holder)?;
    }
    Owner::from(id).forget();
    sessions().remove(id)?;
    session.set_null();
    library::close_session();
    Ok(())
}

pub fn session_get_info(session: SessionId) -> Result<InfoId> {
    let used = sessions().get(session)?.clone();
    Ok(infos().insert(used))
}

pub fn session_get_num_psets(session: SessionId, info: Option<InfoId>) -> Result<i32> {
    sessions().get(session)?;
    hints(info)?;
    Ok(ProcessSet::ALL.len() as i32)
}

pub fn session_get_nth_pset(
    session: SessionId,
    info: Option<InfoId>,
    n: usize,
    pset_len: Out<i32>,
    pset_name: Text,
) -> Result<()> {
    sessions().get(session)?;
    hints(info)?;
    let (_, name) = ProcessSet::ALL.get(n).ok_or_else(|| {
        let sets = ProcessSet::ALL.len();
        let text = format_args!("argument `n` is {n}, but there are {sets} process sets");
        Error::new(ErrorClass::Arg, text)
    })?;
    let capacity = size(Arg { raw: pset_len.get()?, name: &"pset_len" }, ErrorClass::Arg)?;
    pset_name.write(name.as_bytes(), capacity)?;
    pset_len.set(name.len() as i32 + 1);
    Ok(())
}

pub fn session_get_pset_info(
    mpi: &mut Mpi,
    session: SessionId,
    pset_name: &[u8],
) -> Result<InfoId> {
    sessions().get(session)?;
    let mut facts = Info::new();
    facts.set("mpi_size", ProcessSet::named(pset_name)?.group(mpi).size().to_string());
    Ok(infos().insert(facts))
}

pub fn group_from_session_pset(
    mpi: &mut Mpi,
    session: SessionId,
    pset_name: &[u8],
) -> Result<GroupId> {
    sessions().get(session)?;
    let group = ProcessSet::named(pset_name)?.group(mpi);
    Ok(publish_group(mpi, Some(session.index()), group))
}

/// Gives the program the communicator that `make` makes of `group`, unless that is empty.
fn publish(
    mpi: &mut Mpi,
    (group, stringtag): (GroupId, &[u8]),
    (info, errhandler): (Option<InfoId>, ErrhandlerId),
    newcomm: Out<CommId>,
    make: impl FnOnce(&mut Mpi, Group) -> Result<CommId>,
) -> Result<()> {
    Errhandler::install(mpi, errhandler)?;
    newcomm.set_null();
    let (members, info) = (group_of(mpi, group)?, hints(info)?);
    if stringtag.len() > MPI_MAX_STRINGTAG_LEN.of(mpi.abi) as usize {
        let text = "argument `stringtag` is longer than MPI_MAX_STRINGTAG_LEN";
        return Err(Error::new(ErrorClass::Arg, text));
    }
    if members.size() == 0 {
        return Ok(());
    }
    let (session, comm) = (session_of(mpi, group), make(mpi, members)?);
    mpi.adopt_comm(comm, CommId::SELF);
    pt2pt::set_session(mpi, comm, session);
    let record = mpi.comm_record(comm)?;
    (record.errhandler, record.info) = (Some(errhandler), info);
    newcomm.set(comm);
    Ok(())
}

pub fn comm_create_from_group(
    mpi: &mut Mpi,
    group: GroupId,
    stringtag: &[u8],
    info: Option<InfoId>,
    errhandler: ErrhandlerId,
    newcomm: Out<CommId>,
) -> Result<()> {
    publish(mpi, (group, stringtag), (info, errhandler), newcomm, |mpi, group| {
        comm::create_from_group(mpi, &group, stringtag)
    })
}

pub fn intercomm_create_from_groups(
    mpi: &mut Mpi,
    local_group: GroupId,
    local_leader: i32,
    remote_group: Option<GroupId>,
    remote_leader: i32,
    stringtag: &[u8],
    info: Option<InfoId>,
    errhandler: ErrhandlerId,
    newintercomm: Out<CommId>,
) -> Result<()> {
    publish(mpi, (local_group, stringtag), (info, errhandler), newintercomm, |mpi, group| {
        let null = || Error::new(ErrorClass::Group, "remote_group is null at the local leader");
        let remote = remote_group.ok_or_else(null).and_then(|remote| group_of(mpi, remote));
        let remote = remote.and_then(|remote| Side::new(remote, remote_leader, "remote"));
        comm::create_intercomm_from_groups(
            mpi,
            Side::new(group, local_leader, "local")?,
            remote,
            stringtag,
        )
    })
}
