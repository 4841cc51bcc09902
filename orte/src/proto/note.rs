//! What a rank says about itself. Plain data, which travels under the launch protocol's version.

use std::ops::Range;
use std::time::Duration;

use opal::sys::job_socket::Address;
use serde::{Deserialize, Serialize};

use super::name::{JobId, Name};

/// From a rank to its launcher. None gets a reply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// A letter to this box has the rank answer the survey that its label numbers.
    Reachable(Address),
    /// It has been blocked for a while, and only the ranks that it names can release it.
    Stalled(Blocked),
    /// Its answer to the survey with this number.
    Answer(u64, Activity),
    /// Its latest calls, with the names that they index.
    Timeline(Vec<String>, Vec<Span>),
    /// Its totals, at its end.
    Profile(Profile),
    /// One of its links has moved from verbs to TCP. The user is shown the job's first such line.
    Failover(String),
}

/// What a rank is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// It is outside the library.
    Computing,
    /// It is in calls, none of which waits for long.
    Communicating,
    /// It makes this call again and again, in vain.
    Polling(String),
    /// It is asleep in a call.
    Blocked(Blocked),
}

/// A rank that is asleep in a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// The rank.
    pub name: Name,
    /// It changes whenever anything happens in the rank.
    pub stint: u64,
    /// How often, in this stint, it has polled and found its wait not over.
    pub looks: u64,
    /// For how long it has slept.
    pub lasted: Duration,
    /// One for each thread that is asleep.
    pub waits: Vec<Wait>,
    /// It stays blocked until one of these ranks acts. `None` if something else may release it.
    pub helpers: Option<Vec<Ranks>>,
    /// Its traffic over networks.
    pub tallies: Vec<Tally>,
    /// Sentences about it that may explain the wait, each without its subject.
    pub hints: Vec<String>,
}

/// A blocked call, in words: `before`, then the peer if there is one, then `after`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wait {
    /// The call's name.
    pub call: String,
    /// What follows the name.
    pub before: String,
    /// A rank of the same job.
    pub peer: Option<u32>,
    /// The rest.
    pub after: String,
}

/// Consecutive ranks of a job.
pub type Ranks = (JobId, Range<u32>);

/// How much has been sent to a peer and received from it, in units that both ends count alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// The peer.
    pub peer: Name,
    /// What has been sent to it.
    pub sent: u64,
    /// What has come from it.
    pub received: u64,
}

/// One call, on a timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The index of its name.
    pub call: u32,
    /// The thread that made it, numbered from 0.
    pub thread: u32,
    /// When it began, in nanoseconds since 1970.
    pub start: u64,
    /// Its length in nanoseconds.
    pub length: u64,
    /// The size of its largest buffer.
    pub bytes: u64,
}

/// Where a rank's time went.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// From its start to its end.
    pub lasted: Duration,
    /// The totals of each call that it made.
    pub calls: Vec<(String, Totals)>,
    /// Each transport, with the ranks of its job that it reached over that.
    pub routes: Vec<(String, Vec<u32>)>,
    /// How many of its calls the timeline lacks.
    pub left_out: u64,
}

/// The totals of one call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// How often it was made.
    pub count: u64,
    /// The sizes of its largest buffers, added up.
    pub bytes: u64,
    /// The time inside it.
    pub time: Duration,
}

/// The fewest [`Ranks`] that hold just these names.
pub fn runs(names: impl IntoIterator<Item = Name>) -> Vec<Ranks> {
    let mut names = Vec::from_iter(names);
    names.sort_unstable();
    let mut runs: Vec<Ranks> = Vec::new();
    for Name { job, rank } in names {
        match runs.last_mut() {
            Some((last, ranks)) if *last == job && rank <= ranks.end => ranks.end = rank + 1,
            _ => runs.push((job, rank..rank + 1)),
        }
    }
    runs
}

/// The exit status of a job that is deadlocked. It is `EDEADLK`, as that of a time limit is `ETIMEDOUT`.
pub const DEADLOCK_STATUS: u8 = 35;
