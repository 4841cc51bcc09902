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
    /// Answered by [`Order::Proceed`], or by [`Order::Skip`] if this program is to take no part.
    Hello,
    /// It is at rest. Answered by [`Order::Write`] or [`Order::Skip`].
    Enter,
    /// Rank 0 says why no rank enters. Answered by [`Order::Skip`].
    Refuse(String),
    Written(Result<Receipt, String>),
    /// It runs again after a restart.
    Restored,
    /// Answered by [`Order::Proceed`], which shows that the earlier reports have arrived.
    Leave,
    /// Its whole process can be saved, whenever it is told to [`Order::Stop`].
    Stoppable,
    /// Its program names its state, and chooses the moments for saving that.
    Names,
    Vote(Vote),
    /// It is about to enter, and its program has yet to use so many bytes of the input that it has read.
    ReadAhead(u64),
    /// It has restored its named state. Its host answers with [`Order::Lag`].
    AskLag,
    /// Its program has run on since the cut, although the job is to end after the snapshot.
    RanOn,
}

/// What a rank says at each step of a stop. When all have, they get one [`Verdict`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vote {
    Yes,
    /// Traffic has not yet come to rest.
    Again,
    /// It cannot be saved just now. With this and the next, it goes on without the verdict.
    Busy,
    No(String),
    /// The last yes: its process is copied, and its program stands still until the verdict.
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
    /// To rank 0, unasked. It holds until the next [`Order::Write`] or [`Order::Skip`].
    Due,
    /// If this snapshot is the `last`, the rank then waits: for its end, or for [`Order::Skip`].
    Write {
        directory: OsString,
        last: bool,
    },
    /// Go on without this snapshot.
    Skip,
    /// To all, unasked. They [vote](Vote) their way to copies of their processes, and then enter.
    /// If this snapshot is to be the `last`, their programs stand still until it is written.
    Stop {
        last: bool,
    },
    Verdict(Verdict),
    /// The last snapshot of their processes is stable.
    Exit,
    /// How many bytes further its standard input was at the snapshot, if it has any to go back to.
    Lag(Option<i64>),
}
