//! Maps handles to table indices and back. Whether an index is in use is for the table to say.
//!
//! The predefined objects of a kind have the first indices. Any other handle is its kind's `BASE` plus
//! the index, in both ABIs, so it fits an `int` and a handle of one kind never passes for another.

use ompi::ErrorClass;
use ompi::request::{CommId, MessageId, RequestId};

use super::constants::*;
use super::{Abi, Constant, predefined};

/// How many objects of one kind can have handles.
pub const CAPACITY: u32 = 1 << 26;

/// A kind of object that C refers to by handle.
pub trait Handle: Copy + PartialEq {
    /// What error messages call this kind of object.
    const NOUN: &str;
    /// The error class for a bad handle.
    const CLASS: ErrorClass;
    const NULL: Constant;
    const PREDEFINED: &[Constant];
    const BASE: u32;

    fn from_index(index: u32) -> Self;
    fn index(self) -> u32;

    /// The object that `raw` stands for, unless it is null or no handle of this kind.
    #[inline(always)]
    fn from_raw(abi: Abi, raw: u32) -> Option<Self> {
        let index = raw.wrapping_sub(Self::BASE);
        if index < CAPACITY {
            return Some(Self::from_index(index));
        }
        let index = Self::PREDEFINED.iter().position(|constant| constant.handle(abi) == raw)?;
        Some(Self::from_index(index as u32))
    }

    #[inline(always)]
    fn to_raw(self, abi: Abi) -> u32 {
        match Self::PREDEFINED.get(self.index() as usize) {
            Some(constant) => constant.handle(abi),
            None => Self::BASE + self.index(),
        }
    }
}

/// A datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeId(u32);

/// A reduction operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpId(u32);

/// A group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(u32);

/// An info object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InfoId(u32);

/// An error handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrhandlerId(u32);

/// A window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WinId(u32);

/// An open file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(u32);

/// A session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(u32);

impl TypeId {
    /// The predefined datatype that a constant names.
    pub fn named(constant: Constant) -> Self {
        let index = predefined::TYPE_HANDLES.iter().position(|&handle| handle == constant);
        Self::from_index(index.expect("the constant is a datatype") as u32)
    }
}

impl GroupId {
    pub const EMPTY: Self = Self(0);
}

impl InfoId {
    pub const ENV: Self = Self(0);
}

impl ErrhandlerId {
    pub const FATAL: Self = Self(0);
    pub const RETURN: Self = Self(1);
    pub const THROW: Self = Self(3);
}

macro_rules! handle {
    ($id:ident, $noun:literal, $class:ident, $base:literal, $null:ident, $predefined:expr) => {
        impl Handle for $id {
            const NOUN: &str = $noun;
            const CLASS: ErrorClass = ErrorClass::$class;
            const NULL: Constant = $null;
            const PREDEFINED: &[Constant] = $predefined;
            const BASE: u32 = $base;

            #[inline(always)]
            fn from_index(index: u32) -> Self {
                Self(index)
            }

            #[inline(always)]
            fn index(self) -> u32 {
                self.0
            }
        }
    };
}

const HANDLERS: &[Constant] =
    &[MPI_ERRORS_ARE_FATAL, MPI_ERRORS_RETURN, MPI_ERRORS_ABORT, MPIR_ERRORS_THROW_EXCEPTIONS];

// The communicators' base is the MPICH ABI's MPI_COMM_WORLD, so in that ABI one subtraction decodes
// the predefined communicators too.
handle!(CommId, "communicator", Comm, 0x4400_0000, MPI_COMM_NULL, &[MPI_COMM_WORLD, MPI_COMM_SELF]);
handle!(GroupId, "group", Group, 0x4800_0000, MPI_GROUP_NULL, &[MPI_GROUP_EMPTY]);
handle!(RequestId, "request", Request, 0x7000_0000, MPI_REQUEST_NULL, &[]);
handle!(TypeId, "datatype", Type, 0xcc00_0000, MPI_DATATYPE_NULL, &predefined::TYPE_HANDLES);
handle!(ErrhandlerId, "error handler", Errhandler, 0xd400_0000, MPI_ERRHANDLER_NULL, HANDLERS);
handle!(OpId, "operation", Op, 0xd800_0000, MPI_OP_NULL, &predefined::OP_HANDLES);
handle!(InfoId, "info object", Info, 0xdc00_0000, MPI_INFO_NULL, &[MPI_INFO_ENV]);
handle!(WinId, "window", Win, 0xa000_0000, MPI_WIN_NULL, &[]);
handle!(FileId, "file", File, 0x5000_0000, MPI_FILE_NULL, &[]);
handle!(SessionId, "session", Session, 0xb800_0000, MPI_SESSION_NULL, &[]);

/// The engine numbers messages from 0 and gives MPI_MESSAGE_NO_PROC `u32::MAX`. Adding 1 makes that
/// predefined handle the first index.
impl Handle for MessageId {
    const NOUN: &str = "message";
    const CLASS: ErrorClass = ErrorClass::Request;
    const NULL: Constant = MPI_MESSAGE_NULL;
    const PREDEFINED: &[Constant] = &[MPI_MESSAGE_NO_PROC];
    const BASE: u32 = 0x6c00_0000;

    fn from_index(index: u32) -> Self {
        Self(index.wrapping_sub(1))
    }

    fn index(self) -> u32 {
        self.0.wrapping_add(1)
    }
}

const _: () = assert!(MessageId::NO_PROC.0 == u32::MAX);
const _: () = assert!(CommId::WORLD.0 == 0 && CommId::SELF.0 == 1);
