//! Windows: making and freeing them, their hints, and their epochs.

use ompi::info::{Info, MEMORY_KINDS};
use ompi::win::{Flavor, Lock, Memory};

use super::attributes::delete_attributes;
use super::groups::{group_of, publish_group};
use crate::abi::handles::Handle;
use crate::prelude::*;
use crate::raise;

/// The hints that a window reports, with their defaults.
const HINTS: [(&str, &str); 8] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    (PADDED, "false"),
    MEMORY_KINDS,
];
const PADDED: &str = "alloc_shared_noncontig";

/// Updates a window's hints `held` with the values in `info`, and fills in the defaults.
fn hints(mut held: Info, info: Option<InfoId>) -> Result<Info> {
    let given = super::info::hints(info)?;
    for (key, default) in HINTS {
        // The program cannot choose the kinds of memory, or change the padding once the memory is
        // allocated.
        let fixed = key == MEMORY_KINDS.0 || (key == PADDED && held.get(key).is_some());
        match given.get(key).filter(|_| !fixed) {
            Some(value) => held.set(key, value),
            None if held.get(key).is_none() => held.set(key, default),
            None => {}
        }
    }
    Ok(held)
}

fn length(size: isize) -> Result<usize> {
    crate::args::size(Arg { raw: size as i64, name: &"size" }, ErrorClass::Size)
}

fn given(mpi: &Mpi, base: usize, size: isize) -> Result<Buffer> {
    let base = Arg { raw: std::ptr::with_exposed_provenance_mut(base), name: &"base" };
    // SAFETY: the program gives the memory up to the window.
    unsafe { bytes(mpi.abi, base, Arg { raw: length(size)? as i64, name: &"size" }) }
}

/// An empty part of a shared window has an address only if the parts are contiguous.
fn address_of_part(hints: &Info, start: *mut u8, len: usize) -> usize {
    if len == 0 && hints.get(PADDED) == Some(b"true") { 0 } else { start.expose_provenance() }
}

/// Gives the program a new window, and returns the address of its part.
fn create(
    mpi: &mut Mpi,
    (memory, unit): (Memory, isize),
    info: Info,
    comm: CommId,
    win: Out<WinId>,
) -> Result<usize> {
    if unit <= 0 {
        let why = format_args!("argument `disp_unit` is {unit}, but must be positive");
        return Err(Error::new(ErrorClass::Disp, why));
    }
    let given = if let Memory::Given(buffer) = &memory { buffer.contiguous() } else { None };
    let id = win::create(mpi, comm, memory, unit as usize)?;
    let window = win::window(mpi, id)?;
    let part = window.shared_part(Peer::Rank(window.rank())).ok();
    let base = given.map(<*mut u8>::expose_provenance);
    let base = base.or(part.map(|(start, len, _)| address_of_part(&info, start, len))).unwrap_or(0);
    let flavor = match window.flavor() {
        Flavor::Created => MPI_WIN_FLAVOR_CREATE,
        Flavor::Allocated => MPI_WIN_FLAVOR_ALLOCATE,
        Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
        Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
    };
    let record = WinRecord {
        base,
        size: (window.extent(window.rank())?.0 as isize).into(),
        unit: i32::try_from(unit).unwrap_or(MPI_UNDEFINED.of(mpi.abi)).into(),
        flavor: flavor.of(mpi.abi).into(),
        model: MPI_WIN_UNIFIED.of(mpi.abi).into(),
        name: Vec::new(),
        info,
        attributes: Attributes::default(),
    };
    let id = WinId::from_index(id.0);
    Owner::from(id).adopt(ErrhandlerId::FATAL, Some(window.comm()));
    mpi.objects_mut().windows.insert(id, Box::new(record));
    win.set(id);
    Ok(base)
}

pub fn win_create(
    mpi: &mut Mpi,
    base: usize,
    size: isize,
    disp_unit: isize,
    info: Option<InfoId>,
    comm: CommId,
    win: Out<WinId>,
) -> Result<()> {
    let memory = Memory::Given(given(mpi, base, size)?);
    create(mpi, (memory, disp_unit), hints(Info::new(), info)?, comm, win).map(|_| ())
}

pub fn win_allocate(
    mpi: &mut Mpi,
    size: isize,
    disp_unit: isize,
    info: Option<InfoId>,
    comm: CommId,
    baseptr: Out<usize>,
    win: Out<WinId>,
) -> Result<()> {
    let memory = Memory::Allocated(length(size)?);
    baseptr.set(create(mpi, (memory, disp_unit), hints(Info::new(), info)?, comm, win)?);
    Ok(())
}

pub fn win_allocate_shared(
    mpi: &mut Mpi,
    size: isize,
    disp_unit: isize,
    info: Option<InfoId>,
    comm: CommId,
    baseptr: Out<usize>,
    win: Out<WinId>,
) -> Result<()> {
    let info = hints(Info::new(), info)?;
    let memory = Memory::Shared { len: length(size)?, padded: info.get(PADDED) == Some(b"true") };
    baseptr.set(create(mpi, (memory, disp_unit), info, comm, win)?);
    Ok(())
}

pub fn win_create_dynamic(
    mpi: &mut Mpi,
    info: Option<InfoId>,
    comm: CommId,
    win: Out<WinId>,
) -> Result<()> {
    create(mpi, (Memory::Dynamic, 1), hints(Info::new(), info)?, comm, win).map(|_| ())
}

pub fn win_free(mpi: &mut Mpi, win: Out<WinId>) -> Result<()> {
    let id = win.get()?;
    free(mpi, id).inspect_err(|_| raise::route_to(id))?;
    win.set_null();
    Ok(())
}

fn free(mpi: &mut Mpi, win: WinId) -> Result<()> {
    win::check_is_idle(mpi, win.into())?;
    delete_attributes(mpi, win)?;
    win::free(mpi, win.into())?;
    mpi.objects_mut().windows.remove(&win);
    Owner::from(win).forget();
    Ok(())
}

pub fn win_attach(mpi: &mut Mpi, win: WinId, base: usize, size: isize) -> Result<()> {
    let memory = given(mpi, base, size)?;
    win::attach(mpi, win.into(), memory)
}

pub fn win_detach(mpi: &mut Mpi, win: WinId, base: usize) -> Result<()> {
    win::detach(mpi, win.into(), base)
}

pub fn win_shared_query(
    mpi: &mut Mpi,
    win: WinId,
    rank: Peer,
    size: Out<isize>,
    disp_unit: Out<isize>,
    baseptr: Out<usize>,
) -> Result<()> {
    let (base, len, unit) = win::window(mpi, win.into())?.shared_part(rank)?;
    size.set(len as isize);
    baseptr.set(address_of_part(&mpi.win_record(win)?.info, base, len));
    disp_unit.set_exact(unit as isize)
}

pub fn win_get_group(mpi: &mut Mpi, win: WinId) -> Result<GroupId> {
    let members = mpi.comm(win::window(mpi, win.into())?.comm())?.group().clone();
    Ok(publish_group(mpi, None, members))
}

pub fn win_set_info(mpi: &mut Mpi, win: WinId, info: Option<InfoId>) -> Result<()> {
    let record = mpi.win_record(win)?;
    record.info = hints(record.info.clone(), info)?;
    Ok(())
}

pub fn win_get_info(mpi: &mut Mpi, win: WinId) -> Result<InfoId> {
    let hints = mpi.win_record(win)?.info.clone();
    Ok(infos().insert(hints))
}

/// Whether `assert` has the bit `wanted`. Fails if it has a bit that is none of the standard's
/// assertions.
#[inline]
fn asserts(abi: Abi, assert: i32, wanted: Constant) -> Result<bool> {
    let known = [
        MPI_MODE_NOCHECK,
        MPI_MODE_NOSTORE,
        MPI_MODE_NOPUT,
        MPI_MODE_NOPRECEDE,
        MPI_MODE_NOSUCCEED,
    ];
    if known.iter().fold(assert, |rest, bit| rest & !bit.of(abi)) != 0 {
        let why = format_args!("argument `assert` is {assert}, which is not made of assertions");
        return Err(Error::new(ErrorClass::Assert, why));
    }
    Ok(assert & wanted.of(abi) != 0)
}

pub fn win_fence(mpi: &mut Mpi, assert: i32, win: WinId) -> Result<()> {
    let last = asserts(mpi.abi, assert, MPI_MODE_NOSUCCEED)?;
    win::fence(mpi, win.into(), !last)
}

pub fn win_post(mpi: &mut Mpi, group: GroupId, assert: i32, win: WinId) -> Result<()> {
    asserts(mpi.abi, assert, MPI_MODE_NOCHECK)?;
    let group = group_of(mpi, group)?;
    win::post(mpi, win.into(), &group)
}

pub fn win_start(mpi: &mut Mpi, group: GroupId, assert: i32, win: WinId) -> Result<()> {
    let (group, posted) = (group_of(mpi, group)?, asserts(mpi.abi, assert, MPI_MODE_NOCHECK)?);
    win::start_access(mpi, win.into(), &group, posted)?;
    // Open MPI, MPICH and Intel MPI wait here, so programs go on to load what a target has stored.
    if posted { Ok(()) } else { win::await_posts(mpi, win.into()) }
}

pub fn win_complete(mpi: &mut Mpi, win: WinId) -> Result<()> {
    win::complete_access(mpi, win.into())
}

pub fn win_wait(mpi: &mut Mpi, win: WinId) -> Result<()> {
    win::end_exposure(mpi, win.into(), true).map(|_| ())
}

pub fn win_test(mpi: &mut Mpi, win: WinId) -> Result<bool> {
    win::end_exposure(mpi, win.into(), false)
}

pub fn win_lock(mpi: &mut Mpi, lock_type: i32, rank: Peer, assert: i32, win: WinId) -> Result<()> {
    let lock = match lock_type {
        _ if lock_type == MPI_LOCK_SHARED.of(mpi.abi) => Lock::Shared,
        _ if lock_type == MPI_LOCK_EXCLUSIVE.of(mpi.abi) => Lock::Exclusive,
        _ => {
            let why = "argument `lock_type` must be MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE";
            return Err(Error::new(ErrorClass::LockType, why));
        }
    };
    let take = !asserts(mpi.abi, assert, MPI_MODE_NOCHECK)?;
    win::lock(mpi, win.into(), rank, lock, take)
}

pub fn win_unlock(mpi: &mut Mpi, rank: Peer, win: WinId) -> Result<()> {
    win::unlock(mpi, win.into(), rank)
}

pub fn win_lock_all(mpi: &mut Mpi, assert: i32, win: WinId) -> Result<()> {
    let take = !asserts(mpi.abi, assert, MPI_MODE_NOCHECK)?;
    win::lock_all(mpi, win.into(), take)
}

pub fn win_unlock_all(mpi: &mut Mpi, win: WinId) -> Result<()> {
    win::unlock_all(mpi, win.into())
}

pub fn win_flush(mpi: &mut Mpi, rank: Peer, win: WinId) -> Result<()> {
    win::flush(mpi, win.into(), Some(rank), true)
}

pub fn win_flush_local(mpi: &mut Mpi, rank: Peer, win: WinId) -> Result<()> {
    win::flush(mpi, win.into(), Some(rank), false)
}

pub fn win_flush_all(mpi: &mut Mpi, win: WinId) -> Result<()> {
    win::flush(mpi, win.into(), None, true)
}

pub fn win_flush_local_all(mpi: &mut Mpi, win: WinId) -> Result<()> {
    win::flush(mpi, win.into(), None, false)
}

pub fn win_sync(mpi: &mut Mpi, win: WinId) -> Result<()> {
    win::sync(mpi, win.into())
}
