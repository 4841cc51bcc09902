//! The error handlers of windows, files and sessions. They have a lock of their own, because some
//! are needed while there is no engine.

use std::sync::{Mutex, MutexGuard, PoisonError};

use opal::class::FastMap;

use super::table::stale;
use super::*;
use crate::abi::handles::Handle;

/// An object that has an error handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Comm(CommId),
    Win(WinId),
    /// `None` stands for MPI_FILE_NULL, whose handler new files inherit.
    File(Option<FileId>),
    Session(SessionId),
    /// The null handle that stands for an object which could not be made.
    Null(Constant),
}

macro_rules! owners {
    ($($id:ty => $make:expr;)+) => {$(
        impl From<$id> for Owner {
            fn from(id: $id) -> Self {
                $make(id)
            }
        }
    )+};
}

owners! {
    CommId => Owner::Comm;
    WinId => Owner::Win;
    FileId => |id| Owner::File(Some(id));
    Option<FileId> => Owner::File;
    SessionId => Owner::Session;
}

/// Each owner's handler, and the hidden communicator that its requests are made on.
type Handlers = FastMap<Owner, (ErrhandlerId, Option<CommId>)>;

fn handlers() -> MutexGuard<'static, Handlers> {
    static HANDLERS: std::sync::LazyLock<Mutex<Handlers>> = std::sync::LazyLock::new(|| {
        Mutex::new([(Owner::File(None), (ErrhandlerId::RETURN, None))].into_iter().collect())
    });
    HANDLERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Owner {
    /// The object that a handle of any of the four kinds stands for.
    pub fn from_raw(abi: Abi, raw: u32) -> Option<Self> {
        let win = || WinId::from_raw(abi, raw).map(Self::from);
        let file = || FileId::from_raw(abi, raw).map(Self::from);
        let session = || SessionId::from_raw(abi, raw).map(Self::from);
        CommId::from_raw(abi, raw).map(Self::from).or_else(win).or_else(file).or_else(session)
    }

    pub fn to_raw(self, abi: Abi) -> u32 {
        match self {
            Self::Comm(id) => id.to_raw(abi),
            Self::Win(id) => id.to_raw(abi),
            Self::File(id) => id.map_or(FileId::NULL.handle(abi), |id| id.to_raw(abi)),
            Self::Session(id) => id.to_raw(abi),
            Self::Null(null) => null.handle(abi),
        }
    }

    /// Gives a new window, file or session its first handler. Errors of requests on `comm` go to it.
    pub fn adopt(self, handler: ErrhandlerId, comm: Option<CommId>) {
        handlers().insert(self, (handler, comm));
    }

    /// Undoes [`Owner::adopt`].
    pub fn forget(self) {
        handlers().remove(&self);
    }

    /// The handler of anything but a communicator.
    pub fn handler(self) -> Result<ErrhandlerId> {
        handlers().get(&self).map(|(handler, _)| *handler).ok_or_else(|| self.stale())
    }

    /// Whether any window, file or session has this handler.
    pub fn any_has(handler: ErrhandlerId) -> bool {
        handlers().values().any(|(its, _)| *its == handler)
    }

    pub fn set_handler(self, handler: ErrhandlerId) -> Result<()> {
        Errhandler::get(handler)?;
        handlers().get_mut(&self).map(|(old, _)| *old = handler).ok_or_else(|| self.stale())
    }

    /// The window or file behind a hidden communicator, or else the owner itself.
    pub fn visible(self) -> Self {
        let Self::Comm(comm) = self else { return self };
        handlers().iter().find(|(_, (_, its))| *its == Some(comm)).map_or(self, |(owner, _)| *owner)
    }

    fn stale(self) -> Error {
        match self {
            Self::Comm(_) | Self::Null(_) => stale::<CommId>(),
            Self::Win(_) => stale::<WinId>(),
            Self::File(_) => stale::<FileId>(),
            Self::Session(_) => stale::<SessionId>(),
        }
    }
}
