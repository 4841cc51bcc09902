//! What MPI is in a child that a rank has forked. The child has a copy of the library's state, and
//! shares the rank's memory and sockets, so it must never communicate.
//!
//! It can still look things up, as it can with other MPI libraries. Exit handlers and destructors
//! that it has inherited can end MPI and free objects, which then has no effect.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::prelude::*;
use crate::raise;

static IS_CHILD: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Parts of the names of the calls that use only this process's own memory.
const LOCAL: &[&str] = &[
    "MPI_Type_",
    "MPI_Group_",
    "MPI_Op_",
    "MPI_Pack",
    "MPI_Unpack",
    "MPI_Attr_",
    "MPI_Keyval_",
    "MPI_Errhandler_",
    "MPI_Status_",
    "MPI_Get_count",
    "MPI_Get_elements",
    "MPI_Reduce_local",
    "MPI_Comm_get_",
    "MPI_Comm_group",
    "MPI_Comm_compare",
    "MPI_Comm_remote_",
    "MPI_Comm_test_inter",
    "MPI_Win_get_",
    "MPI_Win_shared_query",
    "MPI_Session_get_",
    "MPI_Topo_test",
    "MPI_Cart_coords",
    "MPI_Cart_get",
    "MPI_Cart_rank",
    "MPI_Cart_shift",
    "dim_get",
    "dims_get",
    "MPI_Graph_get",
    "raph_neighbors",
    "_keyval",
    "_attr",
    "_errhandler",
    "_set_name",
];

/// The calls that release what still belongs to the parent.
const RELEASING: &[&str] = &[
    "MPI_Comm_free",
    "MPI_Comm_disconnect",
    "MPI_Win_free",
    "MPI_File_close",
    "MPI_Request_free",
    "MPI_Close_port",
    "MPI_Unpublish_name",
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

/// The first use of the variable takes the loader's lock, which is not safe after the fork.
extern "C" fn before_fork() {
    let _ = EXIT_WATCH.try_with(|_| ());
}

/// Has `in_child` called in every child that is forked from now on.
pub fn watch(in_child: extern "C" fn()) -> Result<()> {
    static OUTCOME: OnceLock<i32> = OnceLock::new();
    // SAFETY: glibc forgets the handlers if this library is unloaded.
    let register = || unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
    match OUTCOME.get_or_init(register) {
        0 => Ok(()),
        _ => Err(Error::new(ErrorClass::NoMem, "cannot register a fork handler")),
    }
}

/// Notes that this process was forked while the engine was running.
pub fn become_child() {
    IS_CHILD.store(true, Relaxed);
}

pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// The error of whatever a forked child must not do.
pub fn refusal() -> Error {
    let message = "a process that a rank has forked cannot communicate; make this call in the rank";
    Error::new(ErrorClass::Other, message)
}

/// Says whether a forked child may make `call`. One that is to have no effect gets an error that
/// the program never sees.
pub fn admit(call: &str) -> Result<()> {
    if LOCAL.iter().any(|part| call.contains(part)) {
        return Ok(());
    }
    if RELEASING.contains(&call) || call == "MPI_Barrier" && IS_EXITING.load(Relaxed) {
        raise::on_request(Owner::Null(MPI_COMM_NULL), ErrhandlerId::RETURN, 0);
    }
    Err(refusal())
}
