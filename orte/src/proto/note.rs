//! What a rank says about itself. Plain data, which travels under the launch protocol's version.

use std::ops::Range;
use std::time::Duration;

use opal::sys::job_socket::Address;
use serde::{Deserialize, Serialize};

use super::name::{JobId, Name};

/// From a rank to its launcher. None gets a reply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// The rank's socket for surveys. A message to it has the rank answer the survey in its label.
    Reachable(Address),
    /// The rank has been blocked for a while, and only the ranks that it names can release it.
    Stalled(Blocked),
    /// The rank's answer to the survey with this number.
    Answer(u64, Activity),
    /// The rank's latest calls, after the names that they index.
    Timeline(Vec<String>, Vec<Span>),
    /// The rank's totals, which it sends when it finalizes.
    Profile(Profile),
    /// A link has moved from verbs to TCP. The user is shown the job's first such line.
    Failover(String),
}

/// What a rank is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// The rank is outside the library.
    Computing,
    /// The rank is making calls, none of which waits for long.
    Communicating,
    /// The rank makes this call again and again, without success.
    Polling(String),
    /// The rank is asleep in a call.
    Blocked(Blocked),
}

/// A rank that is asleep in a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// The rank.
    pub name: Name,
    /// A counter that changes whenever anything happens in the rank.
    pub generation: u64,
    /// How often, in this generation, the rank has polled and found its wait not over.
    pub polls: u64,
    /// For how long the rank has slept.
    pub lasted: Duration,
    /// The call of each thread that is asleep.
    pub waits: Vec<Wait>,
    /// The ranks that can release this one. `None` if something other than a rank may release it.
    pub awaited_ranks: Option<Vec<Ranks>>,
    /// The rank's traffic with each peer over a network.
    pub tallies: Vec<Tally>,
    /// Sentences about the rank that may explain the wait, each without its subject.
    pub hints: Vec<String>,
}

/// A blocked call, in words: `before`, then the peer if there is one, then `after`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wait {
    /// The call's name.
    pub call: String,
    /// The text between the call's name and the peer.
    pub before: String,
    /// A rank of the same job.
    pub peer: Option<u32>,
    /// The text after the peer.
    pub after: String,
}

/// Consecutive ranks of a job.
pub type Ranks = (JobId, Range<u32>);

/// How much has been sent to a peer and received from it, in units that both ends count alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// The peer.
    pub peer: Name,
    /// The amount sent to the peer.
    pub sent: u64,
    /// The amount received from the peer.
    pub received: u64,
}

/// One call, on a timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The index of the call's name.
    pub call: u32,
    /// The thread that made the call, numbered from 0.
    pub thread: u32,
    /// When the call began, in nanoseconds since 1970.
    pub start: u64,
    /// The call's duration in nanoseconds.
    pub length: u64,
    /// The size of the call's largest buffer.
    pub bytes: u64,
}

/// Where a rank's time went.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// The time from the rank's start to its end.
    pub lasted: Duration,
    /// The totals of each call that the rank made.
    pub calls: Vec<(String, Totals)>,
    /// Each transport, with the peers in the rank's job that it reached over that transport.
    pub routes: Vec<(String, Vec<u32>)>,
    /// How many of the rank's calls the timeline lacks.
    pub left_out: u64,
}

/// The totals of one call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// How often the call was made.
    pub count: u64,
    /// The sum, over all those times, of the size of the call's largest buffer.
    pub bytes: u64,
    /// The time spent inside the call.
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
