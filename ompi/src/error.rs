//! The one error type of the library and the Rust API. It knows no ABI's numbers.

use std::fmt;

/// The result of an MPI operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong: the error classes of the MPI standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorClass {
    /// An invalid buffer, or too little room in the buffer for buffered sends.
    Buffer,
    /// An invalid count.
    Count,
    /// An invalid datatype.
    Type,
    /// An invalid tag.
    Tag,
    /// An invalid communicator.
    Comm,
    /// An invalid rank.
    Rank,
    /// An invalid request.
    Request,
    /// An invalid root.
    Root,
    /// An invalid group.
    Group,
    /// An invalid reduction, or one that does not apply to the datatype.
    Op,
    /// The communicator lacks the topology that the call needs.
    Topology,
    /// Invalid dimensions.
    Dims,
    /// An invalid argument of some other kind.
    Arg,
    /// A message was longer than the buffer that received it.
    Truncate,
    /// A known error that fits no other class.
    Other,
    /// A fault in the library itself.
    Intern,
    /// Some requests failed; their statuses say which.
    InStatus,
    /// An invalid attribute key.
    Keyval,
    /// Memory is exhausted.
    NoMem,
    /// An address that did not come from the matching allocation call.
    Base,
    /// An invalid info object.
    Info,
    /// An info key that is empty or too long.
    InfoKey,
    /// An info value that is too long.
    InfoValue,
    /// An info key that is not set.
    InfoNoKey,
    /// An invalid error handler.
    Errhandler,
    /// A value that does not fit its output argument.
    ValueTooLarge,
    /// The function is not implemented.
    UnsupportedOperation,
    /// Permission denied.
    Access,
    /// An invalid access mode for a file.
    Amode,
    /// An invalid assertion.
    Assert,
    /// An invalid file name.
    BadFile,
    /// A data conversion function failed.
    Conversion,
    /// An invalid displacement.
    Disp,
    /// A data representation of that name exists.
    DupDatarep,
    /// An invalid file handle.
    File,
    /// The file exists.
    FileExists,
    /// The file is in use.
    FileInUse,
    /// Input or output failed.
    Io,
    /// An invalid kind of lock.
    LockType,
    /// No such service name is published.
    Name,
    /// The disk is full.
    NoSpace,
    /// The file does not exist.
    NoSuchFile,
    /// The ranks disagree on an argument of a collective call.
    NotSame,
    /// An invalid port name, or nobody accepts there.
    Port,
    /// The disk quota is exceeded.
    Quota,
    /// The file or its file system is read-only.
    ReadOnly,
    /// The memory cannot be attached.
    RmaAttach,
    /// The window is of the wrong kind for the call.
    RmaFlavor,
    /// The target's memory is outside the window.
    RmaRange,
    /// The memory cannot be shared.
    RmaShared,
    /// One-sided calls are wrongly synchronised.
    RmaSync,
    /// An invalid service name.
    Service,
    /// An invalid session.
    Session,
    /// An invalid size.
    Size,
    /// Processes could not be started.
    Spawn,
    /// An unknown data representation.
    UnsupportedDatarep,
    /// An invalid window.
    Win,
    /// The link to a process that the operation needs is lost for good.
    ProcAborted,
    /// A language binding does not fit the library.
    Abi,
}

/// An error class with a sentence that names the argument or the cause.
///
/// It is one pointer wide, so that a `Result` travels in registers.
///
/// ```
/// # ompi::run(|world| {
/// let error = world.send(&1, world.size(), 0).unwrap_err();
/// assert_eq!(error.class(), ompi::ErrorClass::Rank);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(ErrorClass, String)>);

impl Error {
    /// Makes an error. Pass `format_args!`, so that the formatting stays off the caller's path.
    #[cold]
    #[inline(never)]
    pub fn new(class: ErrorClass, message: impl fmt::Display) -> Self {
        Self(Box::new((class, message.to_string())))
    }

    /// The standard's class for this error.
    pub fn class(&self) -> ErrorClass {
        self.0.0
    }

    /// The error for a call that a forked child must not make.
    #[doc(hidden)]
    pub fn forked() -> Self {
        let message = "a process that a rank has forked cannot reach other processes or the \
                       launcher; make this call in the rank";
        Self::new(ErrorClass::Other, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// An error of no particular class.
pub(crate) fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Other, cause)
}
