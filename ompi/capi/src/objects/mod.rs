//! The objects that handles stand for, where the engine does not keep them itself.
//!
//! Most are in [`Objects`], which a call reaches only through an [`Mpi`], while it is inside the
//! engine. Info objects and error handlers exist before MPI_Init, so they have locks of their own.
//! Nothing here reads a C argument or knows whether MPI is running.

mod callbacks;
mod comms;
mod contents;
mod context;
mod errhandlers;
mod files;
mod infos;
mod ops;
mod owners;
mod table;
mod types;
mod user_codes;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use ompi::attr::Keys;
use ompi::group::Group;
use ompi::request::CommId;
use ompi::{Error, ErrorClass, Result};
use opal::buffer::Buffer;
use opal::class::FastMap;

use crate::abi::constants::*;
use crate::abi::handles::{ErrhandlerId, FileId, GroupId, OpId, SessionId, TypeId, WinId};
use crate::abi::{Abi, Constant};

pub use callbacks::*;
pub use comms::CommRecord;
pub use contents::{Contents, TypeRef};
pub use context::Mpi;
pub use errhandlers::Errhandler;
pub use files::{Datarep, FileRecord, UserDatarep};
pub use infos::infos;
pub use ops::OpRecord;
pub use owners::Owner;
pub use table::Table;
pub use types::TypeRecord;
pub use user_codes::user_codes;
pub use windows::WinRecord;

/// The callbacks of an attribute key, and the state that they are given.
#[derive(Clone, Copy)]
pub struct KeyCallbacks {
    pub copy: CopyFn,
    pub delete: DeleteFn,
    pub extra: usize,
}

/// The callbacks of a generalised request, and the state that they are given.
#[derive(Clone, Copy)]
pub struct Generalized {
    pub query: GrequestFn,
    pub free: GrequestFn,
    pub cancel: GrequestFn,
    pub extra: usize,
    /// Whether MPI_Request_free has come before MPI_Grequest_complete.
    pub abandoned: bool,
}

/// The attributes of one object.
pub type Attributes = ompi::attr::Attributes<KeyCallbacks, usize>;

pub struct Objects {
    pub types: Table<TypeId, TypeRecord>,
    /// The datatypes that MPI_Type_create_f90_* have made. They count as predefined.
    pub fortran_kinds: Vec<TypeId>,
    /// Freed datatypes whose handles a pending reduction may still pass to the program's function.
    freed_types: Vec<TypeId>,
    pub ops: Table<OpId, OpRecord>,
    /// The extra states of freed operations that pending reductions still use.
    pub freed_states: Vec<Arc<ExtraState>>,
    pub groups: Table<GroupId, Group>,
    /// The communicators' records, by the engine's index of the communicator.
    comms: Vec<Option<CommRecord>>,
    pub files: Table<FileId, FileRecord>,
    /// What MPI_Register_datarep has added.
    pub datareps: Vec<Arc<UserDatarep>>,
    pub comm_keys: Keys<KeyCallbacks>,
    pub type_keys: Keys<KeyCallbacks>,
    /// The generalised requests, by the engine's index of the request.
    pub generalized: FastMap<u32, Generalized>,
    /// Maps the index of each group that comes from a session to the index of that session.
    pub group_sessions: FastMap<u32, u32>,
    pub win_keys: Keys<KeyCallbacks>,
    pub windows: FastMap<WinId, Box<WinRecord>>,
    /// The memory that snapshots hold, by name.
    pub protected: BTreeMap<String, Buffer>,
}

impl Objects {
    fn new() -> Self {
        Self {
            types: Table::new(types::predefined()),
            fortran_kinds: Vec::new(),
            freed_types: Vec::new(),
            ops: Table::new(ops::predefined()),
            freed_states: Vec::new(),
            groups: Table::new([Group::EMPTY]),
            comms: comms::predefined(),
            files: Table::new([]),
            datareps: Vec::new(),
            // The three ranges of keys overlap neither each other nor the predefined keys of any
            // ABI.
            comm_keys: Keys::new(0x1000_0000..0x1800_0000),
            type_keys: Keys::new(0x1800_0000..0x2000_0000),
            generalized: FastMap::default(),
            group_sessions: FastMap::default(),
            win_keys: Keys::new(0x0800_0000..0x1000_0000),
            windows: FastMap::default(),
            protected: BTreeMap::new(),
        }
    }
}
