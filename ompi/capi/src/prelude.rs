//! The names that the calls and their entry points share.

pub use ompi::engine::{CommId, MessageId, Peer, RequestId, Root, Tag};
pub use ompi::{Error, ErrorClass, Result};
pub use opal::buffer::Buffer;

pub use crate::abi::constants::*;
pub use crate::abi::handles::{
    ErrhandlerId, FileId, GroupId, InfoId, OpId, SessionId, TypeId, WinId,
};
pub use crate::abi::{Abi, Constant};
pub use crate::args::*;
pub use crate::objects::*;
