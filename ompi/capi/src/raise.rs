//! Delivers an error to its handler, or ends the job with it. It does not know what the failed call
//! was doing.

use std::cell::Cell;
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::codes;
use crate::abi::handles::Handle;
use crate::library;
use crate::prelude::*;

/// Which handler gets a failing call's error, and with which code, where the call overrides the
/// default.
#[derive(Default)]
struct Routing {
    owner: Option<Owner>,
    handler: Option<(Owner, ErrhandlerId)>,
    code: Option<i32>,
    /// Whether the program asked for the handler to be run, so that the call itself succeeds.
    requested: bool,
    /// The error of the first failed request, of a call that returns MPI_ERR_IN_STATUS.
    cause: Option<Error>,
}

thread_local! {
    /// Each thread has its own, because a call leaves the engine before its error is raised, and
    /// another thread may fail in between.
    static ROUTING: Cell<Routing> = Cell::default();
}

/// Sends the error that this call is about to return to the handler of `owner`.
#[cold]
pub fn route_to(owner: impl Into<Owner>) {
    ROUTING.set(Routing { owner: Some(owner.into()), ..ROUTING.take() });
}

/// The error of a call that completes several requests, of which the first failed with `cause`.
#[cold]
pub fn in_status(cause: Error) -> Error {
    let error = Error::new(ErrorClass::InStatus, &cause);
    ROUTING.set(Routing { cause: Some(cause), ..ROUTING.take() });
    error
}

/// The error for a callback that returned `code`. The call will return that code.
#[cold]
pub fn callback_failed(code: i32) -> Error {
    set_code(code);
    callback_error(code)
}

pub fn callback_error(code: i32) -> Error {
    Error::new(ErrorClass::Other, format_args!("a callback returned error code {code}"))
}

/// Makes this call return `code` for the error that it is about to return.
pub fn set_code(code: i32) {
    ROUTING.set(Routing { code: Some(code), ..ROUTING.take() });
}

/// Runs a call that makes an object. If it fails, `made` becomes the null handle, and the error goes
/// to any `handler` that the program has passed for the new object.
#[inline]
pub fn constructing<H: Handle>(
    abi: Abi,
    made: Result<Out<H>>,
    handler: Option<u32>,
    call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    call().inspect_err(|_| {
        if let Ok(made) = made {
            made.set_null();
        }
        let handler = handler.and_then(|raw| ErrhandlerId::from_raw(abi, raw));
        if let Some(handler) = handler.filter(|&id| Errhandler::get(id).is_ok()) {
            ROUTING
                .set(Routing { handler: Some((Owner::Null(H::NULL), handler)), ..ROUTING.take() });
        }
    })
}

/// Makes this call run `handler` with `code` for the error that it is about to return, and then
/// succeed.
pub fn on_request(owner: Owner, handler: ErrhandlerId, code: i32) {
    ROUTING.set(Routing {
        owner: None,
        handler: Some((owner, handler)),
        code: Some(code),
        requested: true,
        cause: None,
    });
}

/// An error of the tool interface. The call will return `code`.
pub fn tool_error(abi: Abi, code: Constant) -> Error {
    set_code(code.of(abi));
    Error::new(ErrorClass::Other, "")
}

/// Finds the handler for an error of `call`: that of `owner` if it is a valid object, or else the
/// default one.
fn handler_for(
    mpi: Option<&Mpi>,
    call: &str,
    owner: Option<Owner>,
) -> Option<(Owner, ErrhandlerId)> {
    let with_handler = |owner: Owner| Some((owner, owner.handler().ok()?));
    let comm = if let Some(Owner::Comm(comm)) = owner { Some(comm) } else { None };
    owner.map(Owner::visible).and_then(with_handler).or_else(|| {
        match call.starts_with("MPI_File_") {
            true => with_handler(Owner::File(None)),
            false => {
                mpi.map(|mpi| mpi.objects().handler_for(comm)).map(|(comm, id)| (comm.into(), id))
            }
        }
    })
}

/// Raises the error of `call`, which has left the engine, and gives the code to return. `handle`
/// is its communicator, window, file or session.
///
/// A C++ exception from the program's handler passes through to the program. A panic does not.
#[cold]
#[inline(never)]
pub fn error(abi: Abi, call: &str, handle: u32, error: Error) -> i32 {
    let decided = catch_unwind(AssertUnwindSafe(|| decide(abi, call, handle, error)));
    let Outcome { handler, returned } = decided.unwrap_or_else(|_| panicked(call));
    let Some((function, owner, code)) = handler else { return returned };
    // A handler may replace the code that a failed call returns.
    let left = function.call(owner, code);
    if left == code || returned == 0 { returned } else { left }
}

/// What is still to be done about an error that does not end the job.
struct Outcome {
    /// The program's handler, with its arguments.
    handler: Option<(ErrorFn, Owner, i32)>,
    returned: i32,
}

fn decide(abi: Abi, call: &str, handle: u32, error: Error) -> Outcome {
    // The tool interface has no error handlers.
    if call.starts_with("MPI_T_") {
        let returned = ROUTING.take().code.unwrap_or(MPI_T_ERR_INVALID.of(abi));
        return Outcome { handler: None, returned };
    }
    let (class, routing, mpi) =
        (codes::of_class(error.class()), ROUTING.take(), library::enter(abi).ok());
    let handler = handler_for(mpi.as_ref(), call, routing.owner.or(Owner::from_raw(abi, handle)));
    drop(mpi);
    let end_job = |code| -> ! {
        // A lost link is no fault of this call's, and `mpirun` may recover from it.
        match (routing.cause.as_ref().unwrap_or(&error), crate::engine::live()) {
            (lost, Some(engine)) if lost.class() == ErrorClass::ProcAborted => engine.end_job(lost),
            _ => fatal(abi, call, code, &error),
        }
    };
    let Some((owner, handler)) = routing.handler.or(handler) else { end_job(class.of(abi)) };

    let code = |abi| routing.code.unwrap_or(class.of(abi));
    let function = match Errhandler::of(handler) {
        Errhandler::Return => None,
        Errhandler::Fatal => end_job(code(abi)),
        Errhandler::User(function) => Some(function),
    };
    let succeeds = routing.requested || function.is_some_and(ErrorFn::clears_the_error);
    Outcome {
        handler: function.map(|function| (function, owner, code(function.abi()))),
        returned: if succeeds { 0 } else { code(abi) },
    }
}

/// Refuses a function that is not implemented.
pub fn unsupported(abi: Abi, call: &str, comm: u32) -> i32 {
    let reason = "Skein MPI does not implement this function";
    error(abi, call, comm, Error::new(ErrorClass::UnsupportedOperation, reason))
}

/// Ends the job. After a panic the engine's state is unknown, so no handler may carry on.
#[cold]
#[inline(never)]
pub fn panicked(call: &str) -> ! {
    let abi = Abi::Standard;
    fatal(abi, call, MPI_ERR_INTERN.of(abi), "the library panicked")
}

/// Ends the job with a call's error, as MPI_ERRORS_ARE_FATAL does.
pub fn fatal(abi: Abi, call: &str, code: i32, reason: impl Display) -> ! {
    let name = codes::identify(abi, code).map_or(format!("error {code}"), |(_, name)| name.into());
    let status = if (1..=255).contains(&code) { code } else { 1 };
    abort(status, format_args!("{call} failed"), format_args!(": {reason} ({name})"))
}

/// Ends the job with the message "`what` on rank N`details`".
pub fn abort(status: i32, what: impl Display, details: impl Display) -> ! {
    abort_saying(status, |rank| match rank {
        Some(rank) => format!("{what} on rank {rank}{details}"),
        None => format!("{what}{details}"),
    })
}

/// Ends the job. `message` gets this process's rank, if that is known.
pub fn abort_saying(status: i32, message: impl FnOnce(Option<u32>) -> String) -> ! {
    // SAFETY: a null stream means all streams. The program's last output often explains the error.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    if let Some(engine) = crate::engine::live() {
        engine.abort(status, &message(Some(engine.job().name().rank)));
    }
    let rank = std::env::var("OMPI_COMM_WORLD_RANK").ok().and_then(|rank| rank.parse().ok());
    let line = format!("skein: {}\n", message(rank));
    // There is nobody to tell if this fails.
    let _ = std::io::stderr().write_all(line.as_bytes());
    // SAFETY: `_exit` has no preconditions. Exit handlers are skipped, because they may call MPI.
    unsafe { libc::_exit(status) }
}
