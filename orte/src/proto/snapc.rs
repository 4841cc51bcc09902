//! What the coordinator and the ranks say to each other, under the launch protocol's version. A
//! rank has a connection for this alone, since an order may come unasked.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Set if the job takes snapshots. It holds the number of the launch that the rank belongs to.
pub const ATTEMPT_VARIABLE: &str = "SKEIN_CHECKPOINT_ATTEMPT";
/// Names the sequence directory that the ranks restore from.
pub const RESTORE_VARIABLE: &str = "SKEIN_RESTORE";
/// The program that each rank of a resumed job starts as.
pub const RANK_PROGRAM: &str = "opal-restart";

/// An `sstore::Local` in postcard's encoding. Only the store looks inside.
pub type Receipt = Vec<u8>;

/// From a rank to the coordinator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub attempt: u32,
    pub report: Report,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// The rank has joined. The answer is [`Order::Proceed`], or [`Order::Skip`] to take no part.
    Hello,
    /// The rank has quiesced, and enters the snapshot. The answer is [`Order::Write`] or `Skip`.
    Enter,
    /// Rank 0 says why no rank enters. Answered by [`Order::Skip`].
    Refuse(String),
    Written(Result<Receipt, String>),
    /// The rank runs again after a restart.
    Restored,
    /// The rank finalizes. The answer, [`Order::Proceed`], shows that its reports have arrived.
    Leave,
    /// The rank's whole process can be saved, whenever it gets [`Order::Stop`].
    Stoppable,
    /// The rank's program names its state, and chooses when to save it.
    Names,
    Vote(Vote),
    /// The rank is about to enter, and has buffered this many bytes of input that it has not used.
    ReadAhead(u64),
    /// The rank has restored its named state. Its host answers with [`Order::Lag`].
    AskLag,
    /// The rank's program has run on since the cut, although the job is to end after the snapshot.
    RanOn,
}

/// What a rank says at each step of a stop. When all ranks have voted, they get one [`Verdict`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vote {
    Yes,
    /// Traffic has not yet quiesced.
    Again,
    /// The rank cannot be saved just now. After `Busy` or `No`, it does not wait for the verdict.
    Busy,
    No(String),
    /// The final yes: the rank's process is copied, and its program waits for the verdict.
    Copied,
}

/// What the votes of one step come to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// All have said yes.
    Go,
    /// Some traffic may be left.
    Again,
    /// There is no snapshot.
    Off,
}

/// From the coordinator to a rank.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Proceed,
    /// A snapshot is due until the next [`Order::Write`] or [`Order::Skip`]. Only rank 0 is told.
    Due,
    /// Write the image. If it is the `last`, then wait for the job's end or for [`Order::Skip`].
    Write {
        directory: OsString,
        last: bool,
    },
    /// Go on without this snapshot.
    Skip,
    /// Sent to all ranks, unasked. They [vote](Vote) until each has copied its process, and then
    /// enter. If this snapshot is to be the `last`, their programs wait until it is written.
    Stop {
        last: bool,
    },
    Verdict(Verdict),
    /// The job's last snapshot of whole processes is stable, so the rank is to exit.
    Exit,
    /// How far the rank's standard input must skip to be where it was at the snapshot, if it has
    /// input.
    Lag(Option<i64>),
}
