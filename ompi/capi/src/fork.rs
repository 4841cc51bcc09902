//! Decides which calls a rank's forked child may make. The child must never act as the rank.
//!
//! As with other MPI libraries, the child can look things up, and use communicators that hold only
//! itself. Exit handlers and destructors that it has inherited can end MPI and free objects, with
//! no effect.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ompi::core::CallName;

use crate::prelude::*;
use crate::{engine, library, raise};
use ompi::win;

/// Whether the child has made windows or files of its own, which it then really has to close.
static HAS_WINDOWS: AtomicBool = AtomicBool::new(false);
static HAS_FILES: AtomicBool = AtomicBool::new(false);

// A call is in one of these lists if its name contains one of the list's strings.

/// Calls that need the launcher or another job, whatever their communicator.
const OUTWARD: &[&str] = &[
    "_spawn",
    "_accept",
    "_connect",
    "_join",
    "_port",
    "ublish_name",
    "Lookup_name",
    "Intercomm_",
    "_create_from_group",
    "Checkpoint",
];
/// Calls that involve no other member of their communicator, window or file.
const LOCAL: &[&str] = &[
    "_get_",
    "_attr",
    "Attr_",
    "rrhandler",
    "_set_name",
    "_group",
    "_compare",
    "_remote_",
    "_test_inter",
    "Topo_test",
    "Cart_coords",
    "Cart_get",
    "Cart_rank",
    "Cart_shift",
    "dim_get",
    "dims_get",
    "Graph_get",
    "raph_neighbors",
    "Pack",
    "Unpack",
    "_shared_query",
    "File_read",
    "File_write",
    "File_seek",
];
/// Calls whose names match [`LOCAL`], and that involve the other members after all.
const NOT_LOCAL: &[&str] = &[
    "_create_group",
    "_all",
    "_ordered",
    "read_shared",
    "write_shared",
    "seek_shared",
    "position_shared",
];

/// Enters the engine for one of the program's calls, whose communicator, window or file is `handle`.
#[inline(always)]
pub fn enter_for(abi: Abi, call: CallName, handle: u32) -> Result<Mpi> {
    if library::running().is_none() {
        admit(abi, call, handle)?;
    }
    // SAFETY: either MPI is usable, or this is a child that has inherited the engine and the objects.
    Ok(unsafe { Mpi::new(engine::held().enter(), abi) })
}

/// Fails unless this is a forked child that may make `call` on the object `handle`. A call that is to
/// have no effect gets an error that the program never sees.
#[cold]
#[inline(never)]
fn admit(abi: Abi, call: CallName, handle: u32) -> Result<()> {
    library::inherited()?;
    let (mpi, call) = (&library::enter(abi)?, *call);
    let is_among = |parts: &[&str]| parts.iter().any(|part| call.contains(part));
    let is_alone = is_alone_in(mpi, Owner::from_raw(abi, handle));
    let has_no_effect = match call {
        "MPI_Comm_free" | "MPI_Comm_disconnect" | "MPI_Request_free" => true,
        "MPI_Close_port" | "MPI_Unpublish_name" => true,
        "MPI_Win_free" => !HAS_WINDOWS.load(Relaxed),
        "MPI_File_close" => !HAS_FILES.load(Relaxed),
        "MPI_Barrier" => engine::is_exiting_child(),
        _ => false,
    };
    if has_no_effect {
        raise::on_request(Owner::Null(MPI_COMM_NULL), ErrhandlerId::RETURN, 0);
        return Err(Error::forked());
    }
    if is_among(OUTWARD) || !(is_alone || is_among(LOCAL) && !is_among(NOT_LOCAL)) {
        return Err(Error::forked());
    }
    let makes_window = is_among(&["Win_create", "Win_allocate"]) && !is_among(&["keyval"]);
    HAS_WINDOWS.fetch_or(makes_window, Relaxed);
    HAS_FILES.fetch_or(call == "MPI_File_open", Relaxed);
    Ok(())
}

/// Whether this process is the only member of `owner`. A bad handle is left for the call to report.
fn is_alone_in(mpi: &Mpi, owner: Option<Owner>) -> bool {
    let comm = match owner {
        Some(Owner::Comm(comm)) => Some(comm),
        Some(Owner::Win(win)) => win::window(mpi, win.into()).ok().map(|window| window.comm()),
        Some(Owner::File(Some(file))) => mpi.file(file).ok().map(|file| file.comm()),
        _ => None,
    };
    let comm = comm.and_then(|comm| mpi.comm(comm).ok());
    comm.is_none_or(|comm| comm.size() == 1 && !comm.is_inter())
}
