//! The names of jobs and processes, and the messages that the runtime's processes exchange. All of
//! it is plain data: nothing here owns a socket, or knows who acts on a message.
//!
//! | Module | Between |
//! |---|---|
//! | `rank` | a rank and its launcher |
//! | `note` | a rank and the head, for diagnosis |
//! | `snapc` | a rank and the coordinator of snapshots |
//! | `pmi` | a rank and a PMI server |
//! | `host` | the head and each host's part, which may run in a daemon |
//! | `checkpoint` | `ompi-checkpoint` and the head |

pub(crate) mod checkpoint;
pub(crate) mod frame;
pub(crate) mod host;
pub mod name;
pub(crate) mod nodes;
#[doc(hidden)]
pub mod note;
pub(crate) mod pmi;
pub(crate) mod rank;
pub(crate) mod snapc;

/// The protocol's version. In every version `Request::Join` and `Reply::Refused` come first and
/// keep their fields, so that a mismatch can be reported.
pub(crate) const VERSION: u32 = 8;

/// The secret that proves membership of a job.
pub(crate) type Key = [u8; 16];

/// A value in postcard's encoding, with no frame around it.
pub(crate) fn to_bytes(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a Vec has room")
}
