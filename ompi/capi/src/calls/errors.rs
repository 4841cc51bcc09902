//! Error handlers, classes and strings.

use crate::abi::codes;
use crate::prelude::*;
use crate::raise;

pub fn comm_create_errhandler(function: ErrorFn, errhandler: Out<ErrhandlerId>) -> Result<()> {
    if function.is_null() {
        return Err(Error::new(ErrorClass::Arg, "the handler's function is a null pointer"));
    }
    errhandler.set(Errhandler::register(function));
    Ok(())
}

pub fn errhandler_free(errhandler: Out<ErrhandlerId>) -> Result<()> {
    Errhandler::get(errhandler.get()?)?;
    errhandler.set_null();
    Ok(())
}

pub fn comm_set_errhandler(mpi: &mut Mpi, comm: CommId, errhandler: ErrhandlerId) -> Result<()> {
    Errhandler::get(errhandler)?;
    mpi.comm_record(comm)?.errhandler = Some(errhandler);
    Ok(())
}

fn handler_of(mpi: &mut Mpi, comm: CommId) -> Result<ErrhandlerId> {
    Ok(mpi.comm_record(comm)?.errhandler.unwrap_or(ErrhandlerId::FATAL))
}

pub fn comm_get_errhandler(
    mpi: &mut Mpi,
    comm: CommId,
    errhandler: Out<ErrhandlerId>,
) -> Result<()> {
    errhandler.set(handler_of(mpi, comm)?);
    Ok(())
}

fn call_handler(
    mpi: &mut Mpi,
    call: &str,
    owner: Owner,
    handler: ErrhandlerId,
    code: i32,
) -> Result<()> {
    match Errhandler::of(handler) {
        Errhandler::Return => {}
        Errhandler::User(function) => mpi.outside(|| function.call(owner, code)),
        Errhandler::Fatal => raise::fatal(mpi.abi, call, code, "the program raised an error"),
    }
    Ok(())
}

pub fn comm_call_errhandler(mpi: &mut Mpi, comm: CommId, errorcode: i32) -> Result<()> {
    let handler = handler_of(mpi, comm)?;
    call_handler(mpi, "MPI_Comm_call_errhandler", comm.into(), handler, errorcode)
}

pub fn win_set_errhandler(win: WinId, errhandler: ErrhandlerId) -> Result<()> {
    Owner::from(win).set_handler(errhandler)
}

pub fn win_get_errhandler(win: WinId, errhandler: Out<ErrhandlerId>) -> Result<()> {
    errhandler.set(Owner::from(win).handler()?);
    Ok(())
}

pub fn win_call_errhandler(mpi: &mut Mpi, win: WinId, errorcode: i32) -> Result<()> {
    let owner = Owner::from(win);
    call_handler(mpi, "MPI_Win_call_errhandler", owner, owner.handler()?, errorcode)
}

pub fn file_set_errhandler(file: Option<FileId>, errhandler: ErrhandlerId) -> Result<()> {
    Owner::from(file).set_handler(errhandler)
}

pub fn file_get_errhandler(file: Option<FileId>, errhandler: Out<ErrhandlerId>) -> Result<()> {
    errhandler.set(Owner::from(file).handler()?);
    Ok(())
}

pub fn file_call_errhandler(mpi: &mut Mpi, file: Option<FileId>, errorcode: i32) -> Result<()> {
    let owner = Owner::from(file);
    call_handler(mpi, "MPI_File_call_errhandler", owner, owner.handler()?, errorcode)
}

pub fn session_set_errhandler(session: SessionId, errhandler: ErrhandlerId) -> Result<()> {
    Owner::from(session).set_handler(errhandler)
}

pub fn session_get_errhandler(session: SessionId, errhandler: Out<ErrhandlerId>) -> Result<()> {
    errhandler.set(Owner::from(session).handler()?);
    Ok(())
}

pub fn session_call_errhandler(mpi: &mut Mpi, session: SessionId, errorcode: i32) -> Result<()> {
    let owner = Owner::from(session);
    call_handler(mpi, "MPI_Session_call_errhandler", owner, owner.handler()?, errorcode)
}

fn unknown(errorcode: i32) -> Error {
    let message = format_args!("argument `errorcode` is {errorcode}, which is no error code");
    Error::new(ErrorClass::Arg, message)
}

fn class_of(abi: Abi, code: i32) -> Result<i32> {
    let predefined = codes::identify(abi, code).map(|_| code);
    predefined.or_else(|| Some(own_codes().all.get(&code)?.class)).ok_or_else(|| unknown(code))
}

pub fn error_class(abi: Abi, errorcode: i32, errorclass: Out<i32>) -> Result<()> {
    errorclass.set(class_of(abi, errorcode)?);
    Ok(())
}

pub fn error_string(abi: Abi, errorcode: i32, string: Text, resultlen: Out<i32>) -> Result<()> {
    let mut text = codes::describe(abi, errorcode).map(String::into_bytes);
    if let Some(text) = text.as_mut().filter(|_| errorcode == MPI_ERR_SPAWN.of(abi)) {
        text.extend(super::processes::last_refusal().bytes());
    }
    let text = text.or_else(|| Some(own_codes().all.get(&errorcode)?.text.clone()));
    let text = text.ok_or_else(|| unknown(errorcode))?;
    resultlen.set(string.write(&text, MPI_MAX_ERROR_STRING.of(abi) as usize)? as i32);
    Ok(())
}

pub fn add_error_class(errorclass: Out<i32>) -> Result<()> {
    errorclass.set(own_codes().add(None));
    Ok(())
}

pub fn add_error_code(abi: Abi, errorclass: i32, errorcode: Out<i32>) -> Result<()> {
    if class_of(abi, errorclass) != Ok(errorclass) {
        let message = format_args!("argument `errorclass` is {errorclass}, which is no class");
        return Err(Error::new(ErrorClass::Arg, message));
    }
    errorcode.set(own_codes().add(Some(errorclass)));
    Ok(())
}

fn not_added(code: i32, what: &str) -> Error {
    Error::new(ErrorClass::Arg, format_args!("{code} is no {what} that the program has added"))
}

pub fn add_error_string(abi: Abi, errorcode: i32, string: &[u8]) -> Result<()> {
    if string.len() >= MPI_MAX_ERROR_STRING.of(abi) as usize {
        return Err(Error::new(ErrorClass::Arg, "argument `string` exceeds MPI_MAX_ERROR_STRING"));
    }
    let mut codes = own_codes();
    let own = codes.all.get_mut(&errorcode).ok_or_else(|| not_added(errorcode, "error code"))?;
    own.text = string.to_vec();
    Ok(())
}

pub fn remove_error_string(abi: Abi, errorcode: i32) -> Result<()> {
    add_error_string(abi, errorcode, b"")
}

pub fn remove_error_code(errorcode: i32) -> Result<()> {
    let mut codes = own_codes();
    if codes.all.get(&errorcode).is_none_or(|own| own.class == errorcode) {
        return Err(not_added(errorcode, "error code"));
    }
    codes.remove(errorcode)
}

pub fn remove_error_class(errorclass: i32) -> Result<()> {
    let mut codes = own_codes();
    if codes.all.get(&errorclass).is_none_or(|own| own.class != errorclass) {
        return Err(not_added(errorclass, "error class"));
    }
    if codes.all.values().filter(|own| own.class == errorclass).count() > 1 {
        return Err(Error::new(ErrorClass::Arg, "the class still has codes; remove them first"));
    }
    codes.remove(errorclass)
}
