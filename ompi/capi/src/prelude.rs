//! Re-exports the names that the calls and their entry points share. It defines nothing.

pub use ompi::request::{CommId, MessageId, Peer, RequestId, Tag};

pub use ompi::coll::{self, Root};
pub use ompi::{Error, ErrorClass, Result, comm, dpm, ft, interjob, pt2pt, win};
pub use opal::buffer::Buffer;

pub use crate::abi::constants::*;
pub use crate::abi::handles::{
    ErrhandlerId, FileId, GroupId, InfoId, OpId, SessionId, TypeId, WinId,
};
pub use crate::abi::{Abi, Constant};
pub use crate::args::*;
pub use crate::objects::*;
