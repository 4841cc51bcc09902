//! Error handlers, classes and strings.

use crate::abi::codes;
use crate::library;
use crate::prelude::*;
use crate::raise;

pub fn comm_create_errhandler(function: ErrorFn, errhandler: Out<ErrhandlerId>) -> Result<()> {
    create(function, None, errhandler)
}

pub fn mpix_comm_create_errhandler_x(
    function: ErrorFn,
    destructor: DestructorFn,
    address: usize,
    errhandler: Out<ErrhandlerId>,
) -> Result<()> {
    create(function.with_state(address), Some(ExtraState { address, destructor }), errhandler)
}

fn create(function: ErrorFn, state: Option<ExtraState>, handle: Out<ErrhandlerId>) -> Result<()> {
    if function.is_null() {
        return Err(Error::new(ErrorClass::Arg, "the handler's function is a null pointer"));
    }
    handle.set(Errhandler::register(function, state));
    Ok(())
}

pub fn mpii_errhandler_set_cxx(errhandler: ErrhandlerId, proxy: Proxy) -> Result<()> {
    Errhandler::set_proxy(errhandler, proxy)
}

/// Frees a handle, and then releases the extra state of every handler that is no longer in use.
pub fn errhandler_free(abi: Abi, errhandler: Out<ErrhandlerId>) -> Result<()> {
    Errhandler::take_back(errhandler.get()?)?;
    errhandler.set_null();
    for id in Errhandler::abandoned() {
        let on_a_comm = library::enter(abi).is_ok_and(|mpi| mpi.objects().any_comm_has(id));
        if !on_a_comm
            && !Owner::any_has(id)
            && let Some(state) = Errhandler::remove(id)
        {
            state.release();
        }
    }
    Ok(())
}

pub fn comm_set_errhandler(mpi: &mut Mpi, comm: CommId, errhandler: ErrhandlerId) -> Result<()> {
    Errhandler::install(mpi, errhandler)?;
    mpi.comm_record(comm)?.errhandler = Some(errhandler);
    Ok(())
}

pub fn win_set_errhandler(mpi: &mut Mpi, win: WinId, errhandler: ErrhandlerId) -> Result<()> {
    set_errhandler(win, errhandler).and_then(|()| Errhandler::install(mpi, errhandler))
}

fn handler_of(mpi: &mut Mpi, comm: CommId) -> Result<ErrhandlerId> {
    Ok(mpi.comm_record(comm)?.errhandler.unwrap_or(ErrhandlerId::FATAL))
}

pub fn comm_get_errhandler(mpi: &mut Mpi, comm: CommId) -> Result<ErrhandlerId> {
    Errhandler::hand_out(handler_of(mpi, comm)?)
}

/// Leaves the handler to the entry point, which runs it where it may throw a C++ exception.
fn call_handler(owner: Owner, handler: ErrhandlerId, code: i32) -> Result<()> {
    raise::on_request(owner, handler, code);
    Err(Error::new(ErrorClass::Other, "the program raised an error"))
}

pub fn comm_call_errhandler(mpi: &mut Mpi, comm: CommId, errorcode: i32) -> Result<()> {
    call_handler(comm.into(), handler_of(mpi, comm)?, errorcode)
}

// These three serve windows, files and sessions, whose handlers are kept outside the engine.

pub fn set_errhandler(owner: impl Into<Owner>, errhandler: ErrhandlerId) -> Result<()> {
    owner.into().set_handler(errhandler)
}

pub fn get_errhandler(owner: impl Into<Owner>) -> Result<ErrhandlerId> {
    Errhandler::hand_out(owner.into().handler()?)
}

pub fn call_errhandler(owner: impl Into<Owner>, errorcode: i32) -> Result<()> {
    let owner = owner.into();
    call_handler(owner, owner.handler()?, errorcode)
}

fn unknown(errorcode: i32) -> Error {
    let message = format_args!("argument `errorcode` is {errorcode}, which is no error code");
    Error::new(ErrorClass::Arg, message)
}

fn class_of(abi: Abi, code: i32) -> Result<i32> {
    let predefined = codes::identify(abi, code).map(|_| code);
    predefined.or_else(|| Some(user_codes().all.get(&code)?.class)).ok_or_else(|| unknown(code))
}

pub fn error_class(abi: Abi, errorcode: i32) -> Result<i32> {
    class_of(abi, errorcode)
}

pub fn error_string(abi: Abi, errorcode: i32, string: Text) -> Result<i32> {
    let mut text = codes::describe(abi, errorcode).map(String::into_bytes);
    if let Some(text) = text.as_mut().filter(|_| errorcode == MPI_ERR_SPAWN.of(abi)) {
        text.extend(super::processes::last_refusal().bytes());
    }
    let text = text.or_else(|| Some(user_codes().all.get(&errorcode)?.text.clone()));
    let text = text.ok_or_else(|| unknown(errorcode))?;
    Ok(string.write(&text, MPI_MAX_ERROR_STRING.of(abi) as usize)? as i32)
}

pub fn add_error_class() -> Result<i32> {
    Ok(user_codes().add(None))
}

pub fn add_error_code(abi: Abi, errorclass: i32) -> Result<i32> {
    if class_of(abi, errorclass) != Ok(errorclass) {
        let message = format_args!("argument `errorclass` is {errorclass}, which is no class");
        return Err(Error::new(ErrorClass::Arg, message));
    }
    Ok(user_codes().add(Some(errorclass)))
}

fn not_added(code: i32, what: &str) -> Error {
    Error::new(ErrorClass::Arg, format_args!("{code} is no {what} that the program has added"))
}

pub fn add_error_string(abi: Abi, errorcode: i32, string: &[u8]) -> Result<()> {
    if string.len() >= MPI_MAX_ERROR_STRING.of(abi) as usize {
        return Err(Error::new(ErrorClass::Arg, "argument `string` exceeds MPI_MAX_ERROR_STRING"));
    }
    let mut codes = user_codes();
    let own = codes.all.get_mut(&errorcode).ok_or_else(|| not_added(errorcode, "error code"))?;
    own.text = string.to_vec();
    Ok(())
}

pub fn remove_error_string(abi: Abi, errorcode: i32) -> Result<()> {
    add_error_string(abi, errorcode, b"")
}

pub fn remove_error_code(errorcode: i32) -> Result<()> {
    let mut codes = user_codes();
    if codes.all.get(&errorcode).is_none_or(|own| own.class == errorcode) {
        return Err(not_added(errorcode, "error code"));
    }
    codes.remove(errorcode)
}

pub fn remove_error_class(errorclass: i32) -> Result<()> {
    let mut codes = user_codes();
    if codes.all.get(&errorclass).is_none_or(|own| own.class != errorclass) {
        return Err(not_added(errorclass, "error class"));
    }
    if codes.all.values().filter(|own| own.class == errorclass).count() > 1 {
        return Err(Error::new(ErrorClass::Arg, "the class still has codes; remove them first"));
    }
    codes.remove(errorclass)
}
