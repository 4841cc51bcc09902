//! Which calls a child that a rank has forked may make. It must never act as the rank.
//!
//! As with other MPI libraries, it can look things up, and use communicators that hold only itself.
//! Exit handlers and destructors that it has inherited can end MPI and free objects, with no effect.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::prelude::*;
use crate::raise;

static IS_CHILD: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// Whether the child has made windows or files of its own, which it then really has to close.
static HAS_WINDOWS: AtomicBool = AtomicBool::new(false);
static HAS_FILES: AtomicBool = AtomicBool::new(false);

// Each list has parts of the names of calls.

/// Calls that need the launcher or a stranger, whatever their communicator.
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
/// Calls whose names match those, and that involve the other members after all.
const NOT_LOCAL: &[&str] = &[
    "_create_group",
    "_all",
    "_ordered",
    "read_shared",
    "write_shared",
    "seek_shared",
    "position_shared",
];

/// `exit` drops the calling thread's variables before it runs any exit handler.
struct ExitWatch;

impl Drop for ExitWatch {
    fn drop(&mut self) {
        IS_EXITING.store(is_child(), Relaxed);
    }
}

thread_local! {
    static EXIT_WATCH: ExitWatch = const { ExitWatch };
}

/// Runs in the parent, since the first use of the variable takes the loader's lock.
pub fn prepare() {
    let _ = EXIT_WATCH.try_with(|_| ());
}

/// Notes that this process was forked while the engine was running.
pub fn become_child() {
    IS_CHILD.store(true, Relaxed);
}

pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// Says whether a forked child may make `call` on the object `owner`. A call that is to have no
/// effect gets an error that the program never sees.
pub fn admit(mpi: &Mpi, call: &str, owner: Option<Owner>) -> Result<()> {
    let is_among = |parts: &[&str]| parts.iter().any(|part| call.contains(part));
    let is_alone = is_alone_in(mpi, owner);
    let has_no_effect = match call {
        "MPI_Comm_free" | "MPI_Comm_disconnect" | "MPI_Request_free" => true,
        "MPI_Close_port" | "MPI_Unpublish_name" => true,
        "MPI_Win_free" => !HAS_WINDOWS.load(Relaxed),
        "MPI_File_close" => !HAS_FILES.load(Relaxed),
        "MPI_Barrier" => IS_EXITING.load(Relaxed),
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
        Some(Owner::Win(win)) => mpi.window(win.into()).ok().map(|window| window.comm()),
        Some(Owner::File(Some(file))) => mpi.file(file).ok().map(|file| file.comm()),
        _ => None,
    };
    let comm = comm.and_then(|comm| mpi.comm(comm).ok());
    comm.is_none_or(|comm| comm.size() == 1 && !comm.is_inter())
}
