//! Error codes and their texts. The code of an error is its class.

use ompi::ErrorClass;

use super::constants::*;
use super::{Abi, Constant};

const CLASSES: &[(ErrorClass, Constant, &str)] = &[
    (ErrorClass::Buffer, MPI_ERR_BUFFER, "invalid buffer"),
    (ErrorClass::Count, MPI_ERR_COUNT, "invalid count"),
    (ErrorClass::Type, MPI_ERR_TYPE, "invalid datatype"),
    (ErrorClass::Tag, MPI_ERR_TAG, "invalid tag"),
    (ErrorClass::Comm, MPI_ERR_COMM, "invalid communicator"),
    (ErrorClass::Rank, MPI_ERR_RANK, "invalid rank"),
    (ErrorClass::Request, MPI_ERR_REQUEST, "invalid request"),
    (ErrorClass::Root, MPI_ERR_ROOT, "invalid root"),
    (ErrorClass::Group, MPI_ERR_GROUP, "invalid group"),
    (ErrorClass::Op, MPI_ERR_OP, "invalid reduction operation"),
    (ErrorClass::Topology, MPI_ERR_TOPOLOGY, "invalid topology"),
    (ErrorClass::Dims, MPI_ERR_DIMS, "invalid dimensions"),
    (ErrorClass::Arg, MPI_ERR_ARG, "invalid argument"),
    (ErrorClass::Truncate, MPI_ERR_TRUNCATE, "message truncated"),
    (ErrorClass::Other, MPI_ERR_OTHER, "an error that fits no other class"),
    (ErrorClass::Intern, MPI_ERR_INTERN, "a fault in the MPI library"),
    (ErrorClass::InStatus, MPI_ERR_IN_STATUS, "some requests failed; their statuses say which"),
    (ErrorClass::ProcAborted, MPI_ERR_PROC_ABORTED, "a process that the operation needs is lost"),
    (ErrorClass::Keyval, MPI_ERR_KEYVAL, "invalid attribute key"),
    (ErrorClass::NoMem, MPI_ERR_NO_MEM, "out of memory"),
    (ErrorClass::Base, MPI_ERR_BASE, "invalid base address"),
    (ErrorClass::Info, MPI_ERR_INFO, "invalid info object"),
    (ErrorClass::InfoKey, MPI_ERR_INFO_KEY, "the info key is empty or too long"),
    (ErrorClass::InfoValue, MPI_ERR_INFO_VALUE, "the info value is too long"),
    (ErrorClass::InfoNoKey, MPI_ERR_INFO_NOKEY, "the info key is not set"),
    (ErrorClass::Errhandler, MPI_ERR_ERRHANDLER, "invalid error handler"),
    (ErrorClass::ValueTooLarge, MPI_ERR_VALUE_TOO_LARGE, "a value is too large for its argument"),
    (ErrorClass::UnsupportedOperation, MPI_ERR_UNSUPPORTED_OPERATION, "unsupported operation"),
    (ErrorClass::Access, MPI_ERR_ACCESS, "permission denied"),
    (ErrorClass::Amode, MPI_ERR_AMODE, "invalid access mode for a file"),
    (ErrorClass::Assert, MPI_ERR_ASSERT, "invalid assertion"),
    (ErrorClass::BadFile, MPI_ERR_BAD_FILE, "invalid file name"),
    (ErrorClass::Conversion, MPI_ERR_CONVERSION, "a data conversion function failed"),
    (ErrorClass::Disp, MPI_ERR_DISP, "invalid displacement"),
    (ErrorClass::DupDatarep, MPI_ERR_DUP_DATAREP, "a data representation of that name exists"),
    (ErrorClass::File, MPI_ERR_FILE, "invalid file handle"),
    (ErrorClass::FileExists, MPI_ERR_FILE_EXISTS, "the file exists"),
    (ErrorClass::FileInUse, MPI_ERR_FILE_IN_USE, "the file is in use"),
    (ErrorClass::Io, MPI_ERR_IO, "input or output failed"),
    (ErrorClass::LockType, MPI_ERR_LOCKTYPE, "invalid kind of lock"),
    (ErrorClass::Name, MPI_ERR_NAME, "no such service name is published"),
    (ErrorClass::NoSpace, MPI_ERR_NO_SPACE, "the disk is full"),
    (ErrorClass::NoSuchFile, MPI_ERR_NO_SUCH_FILE, "the file does not exist"),
    (
        ErrorClass::NotSame,
        MPI_ERR_NOT_SAME,
        "the ranks disagree on an argument of a collective call",
    ),
    (ErrorClass::Port, MPI_ERR_PORT, "invalid port name, or nobody accepts there"),
    (ErrorClass::Quota, MPI_ERR_QUOTA, "the disk quota is exceeded"),
    (ErrorClass::ReadOnly, MPI_ERR_READ_ONLY, "the file or its file system is read-only"),
    (ErrorClass::RmaAttach, MPI_ERR_RMA_ATTACH, "the memory cannot be attached"),
    (ErrorClass::RmaFlavor, MPI_ERR_RMA_FLAVOR, "the window is of the wrong kind for the call"),
    (ErrorClass::RmaRange, MPI_ERR_RMA_RANGE, "the target's memory is outside the window"),
    (ErrorClass::RmaShared, MPI_ERR_RMA_SHARED, "the memory cannot be shared"),
    (ErrorClass::RmaSync, MPI_ERR_RMA_SYNC, "one-sided calls are wrongly synchronised"),
    (ErrorClass::Service, MPI_ERR_SERVICE, "invalid service name"),
    (ErrorClass::Session, MPI_ERR_SESSION, "invalid session"),
    (ErrorClass::Size, MPI_ERR_SIZE, "invalid size"),
    (ErrorClass::Spawn, MPI_ERR_SPAWN, "processes could not be started"),
    (ErrorClass::UnsupportedDatarep, MPI_ERR_UNSUPPORTED_DATAREP, "unknown data representation"),
    (ErrorClass::Win, MPI_ERR_WIN, "invalid window"),
    (ErrorClass::Abi, MPI_ERR_ABI, "a language binding does not fit the library"),
];

pub fn of_class(class: ErrorClass) -> Constant {
    CLASSES.iter().find(|row| row.0 == class).map_or(MPI_ERR_UNKNOWN, |row| row.1)
}

/// The constant that `code` is, and its name.
pub fn identify(abi: Abi, code: i32) -> Option<(Constant, &'static str)> {
    let ends = [(MPI_SUCCESS, "MPI_SUCCESS"), (MPI_ERR_LASTCODE, "MPI_ERR_LASTCODE")];
    ERROR_CLASSES.iter().copied().chain(ends).find(|(constant, _)| constant.of(abi) == code)
}

/// The text of MPI_Error_string.
pub fn describe(abi: Abi, code: i32) -> Option<String> {
    let (constant, name) = identify(abi, code)?;
    Some(match CLASSES.iter().find(|row| row.1 == constant) {
        Some((_, _, text)) => format!("{name}: {text}"),
        None if constant == MPI_SUCCESS => format!("{name}: no error"),
        None => name.to_owned(),
    })
}
