//! All that passes between the head and a host's part. Plain data: no descriptor
//! crosses, so the two need not share a process. If they do not, [`Order`] and [`Report`] carry it,
//! under the version in the daemon's ticket.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::rank::{Reply, Request};
use super::snapc;
use crate::sys::topology::Topology;

/// From the head to a daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Beat,
    /// Start the daemons of these hosts.
    Start {
        method: Method,
        logins: Vec<Login>,
    },
    Host(Command),
    /// This many bytes of output have found room.
    Credit(usize),
    /// The head has received everything, so the daemon may exit.
    Leave,
    /// The answer to [`Report::Time`], with the head's own time.
    Time {
        asked: i64,
        head: i64,
    },
}

/// From a daemon to the head.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Hello {
        hostname: String,
        topology: Topology,
    },
    Beat,
    /// A launcher that the daemon started has ended.
    Ended(Ending),
    Host(Event),
    /// The daemon has carried out [`Command::Finish`], and has nothing more to send.
    Finished,
    /// The daemon asks for the head's time, and gives its own in nanoseconds since 1970.
    Time(i64),
}

/// How a launcher such as ssh ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// The daemons that the launcher was to start.
    pub daemons: Vec<u32>,
    pub program: String,
    pub exit: Exit,
    /// The end of the launcher's standard error.
    pub said: String,
}

/// From the head to a host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Launch(Launch),
    /// The same answer to the pending request of each of these ranks.
    Reply {
        ranks: Vec<u32>,
        reply: Reply,
    },
    /// The same order to each of these ranks, from the coordinator of snapshots.
    Snapc {
        ranks: Vec<u32>,
        order: snapc::Order,
    },
    /// Have these ranks answer the survey with this number.
    Survey {
        ranks: Vec<u32>,
        survey: u64,
    },
    /// The next piece of copied input, or if empty its end. [`Event::InputTaken`] asks for more.
    Input(Vec<u8>),
    /// Send this signal to the ranks and their descendants.
    Signal(i32),
    /// Kill these processes alone.
    Kill {
        ranks: Vec<u32>,
    },
    /// Hand over the last output. With `strays`, first kill the ranks and all their descendants.
    /// Without it the job has ended well, and what the ranks have left in the background runs on.
    Finish {
        strays: bool,
    },
    /// Kill the ranks and all their descendants, to make way for this attempt.
    Clear {
        attempt: u32,
    },
    /// Take a cut. No rank's program runs, and none on this host will before the next command. The
    /// host answers with [`Event::Drained`] at once, and then with [`Event::Cut`].
    Cut {
        number: u64,
        /// Whether the cut is for a snapshot of whole processes.
        is_whole: bool,
    },
    /// Take one step of a rollback. The host answers with [`Event::Restorable`].
    Restore(Restore),
    /// Read the stacks of these ranks. The host answers with [`Event::Traced`].
    Trace {
        ranks: Vec<u32>,
    },
}

/// The longest that a host works on [`Command::Trace`].
pub const TRACE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15);

/// A step on the way back to a snapshot, or to the job's beginning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub rollback: RollbackSpec,
    /// The epoch in which the undo itself is recorded.
    pub epoch: u64,
    pub step: Step,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Find out whether the files can be undone, and whether these ranks could then be restored.
    Check { sequence: Option<OsString>, ranks: Vec<u32> },
    /// Undo the files, and set aside in this directory what that takes out of them.
    Undo { aside: OsString },
    /// Look again at the files that another host has undone.
    Refresh,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// After a check, whether there is anything to undo. After an undo, whether it has set any aside.
    pub has_changes: bool,
    pub notices: Vec<String>,
}

/// From a host to the head.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The processes of a launch are running. This event comes before any request of theirs.
    Started(Vec<Started>),
    /// A request from a process that has proved the key.
    Request {
        rank: u32,
        request: Request,
    },
    /// A process on another MPI library joins through PMI. Its requests follow like any others.
    JoinedByPmi {
        rank: u32,
    },
    /// A rank's report for the coordinator of snapshots.
    Snapc {
        rank: u32,
        note: snapc::Note,
    },
    /// A process that had joined went away without finalizing.
    Vanished {
        rank: u32,
    },
    Exited {
        rank: u32,
        exit: Exit,
    },
    /// A spawned process could not be started.
    Unstarted {
        rank: u32,
        why: String,
    },
    Output {
        rank: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    Closed {
        rank: u32,
        stream: Stream,
    },
    /// The ranks have taken the last piece of input, or have closed their input.
    InputTaken {
        wants_more: bool,
    },
    /// The host cannot go on with the job.
    Failed(Failure),
    /// Every rank that started has exited. This event comes once for each launch.
    AllExited,
    /// Every rank has exited, and no process holds their output open. It comes once for each
    /// launch.
    Quiet,
    /// The host will send no more events of the attempts before this one.
    Cleared {
        attempt: u32,
    },
    /// The output before this event is from before the cut, and the output after it is not.
    Drained {
        number: u64,
        /// For each rank that is given input, the offset of the first byte that it has not read.
        input: Vec<(u32, u64)>,
    },
    /// The host has done all that the cut asks of it. An error fails the snapshot.
    Cut {
        number: u64,
        result: Result<(), String>,
    },
    /// The outcome of a step of [`Command::Restore`].
    Restorable {
        epoch: u64,
        result: Result<Findings, String>,
    },
    /// A snapshot should be taken soon. If the record of changes to files has a gap, this says why.
    JournalFull {
        gap: Option<String>,
    },
    /// The line that says why the files of a launch are not watched.
    Unwatched(String),
    /// The stack of each rank that still runs.
    Traced(Vec<(u32, String)>),
    /// The daemon has got this signal, which may be meant for the whole job.
    Signalled(i32),
}

/// A process, as debuggers and users need to know it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Started {
    pub rank: u32,
    pub pid: u32,
    /// The path of its executable.
    pub file: Vec<u8>,
}

/// Why a job failed: the line for the user, if any, and `mpirun`'s exit status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub status: u8,
    pub message: String,
    pub kind: Kind,
}

/// Whether running the job again could help.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Final,
    /// A rank was killed or has crashed, or a host is lost.
    Fault,
    /// A rank could not reach another, whose own failure may be the real cause.
    Unreachable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Status(u8),
    Signal(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Who reads `mpirun`'s standard input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Rank(u32),
    All,
    Nobody,
    /// Several ranks, in ascending order.
    Ranks(Vec<u32>),
}

impl Input {
    pub fn reaches(&self, rank: u32) -> bool {
        *self == Self::All || self.named().binary_search(&rank).is_ok()
    }

    /// The ranks that the user has given by number.
    pub fn named(&self) -> &[u32] {
        match self {
            Self::Rank(rank) => std::slice::from_ref(rank),
            Self::Ranks(ranks) => ranks,
            Self::All | Self::Nobody => &[],
        }
    }
}

impl Default for Input {
    fn default() -> Self {
        Self::Rank(0)
    }
}

/// Where the ranks of a launch resume reading `mpirun`'s standard input.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The offset of the first byte that is copied.
    pub start: u64,
    /// The offset that each rank had come to at the snapshot, if there is one.
    pub offsets: Vec<(u32, u64)>,
    /// Whether the ranks read from `start` until they restore their state, and then skip ahead.
    pub is_named: bool,
}

/// One host's share of a job.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// How many launches of the job came before.
    pub attempt: u32,
    /// For a spawned job, the number of its rank 0. Every `rank` in these messages is such a number.
    pub first: Option<u32>,
    pub programs: Vec<Program>,
    /// Ascending by rank.
    pub processes: Vec<Process>,
    /// `mpirun`'s working directory, for a host where it is not the current one.
    pub directory: Option<OsString>,
    pub input: Input,
    /// Whether the input comes as [`Command::Input`], instead of being our own descriptor.
    pub copied_input: bool,
    pub reading: Reading,
    /// Whether standard output is a terminal instead of a pipe.
    pub terminal: bool,
    /// Whether standard error is the same as standard output.
    pub merge: bool,
    /// Whether programs built for another MPI are to load ours.
    pub redirect: bool,
    /// How changes to files are recorded, if the job can be restarted.
    pub watch: Option<Setup>,
    /// A signal that the ranks start with ignored.
    pub ignored_signal: Option<i32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<OsString>,
    pub environment: std::collections::BTreeMap<OsString, OsString>,
    /// The variables that the user has set for all hosts, which a host's own values do not replace.
    pub pinned: Vec<OsString>,
    pub directory: Option<OsString>,
    /// Directories searched before `PATH`.
    pub path: Option<OsString>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub rank: u32,
    /// An index into the launch's programs.
    pub program: u32,
    pub cpus: Option<Vec<usize>>,
}

impl Event {
    /// The rank that the event is about.
    pub fn rank(&self) -> Option<u32> {
        match *self {
            Self::Request { rank, .. }
            | Self::Snapc { rank, .. }
            | Self::JoinedByPmi { rank }
            | Self::Vanished { rank }
            | Self::Exited { rank, .. }
            | Self::Unstarted { rank, .. }
            | Self::Output { rank, .. }
            | Self::Closed { rank, .. } => Some(rank),
            Self::Started(_)
            | Self::InputTaken { .. }
            | Self::Failed(_)
            | Self::AllExited
            | Self::Quiet
            | Self::Drained { .. }
            | Self::Cut { .. }
            | Self::Restorable { .. }
            | Self::JournalFull { .. }
            | Self::Unwatched(_)
            | Self::Traced(_)
            | Self::Signalled(_)
            | Self::Cleared { .. } => None,
        }
    }
}

impl Failure {
    pub fn new(status: u8, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), kind: Kind::Final }
    }

    pub fn fault(status: u8, message: impl ToString) -> Self {
        Self { kind: Kind::Fault, ..Self::new(status, message) }
    }
}

/// A launcher, with the words that the user gave it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Method {
    /// A remote shell, run once for each host, with a script on its input.
    Rsh(Vec<String>),
    /// A remote shell with an invitation on its command line, which only the head can give. Some
    /// agents have a shell read that line, and some take its words as they are.
    Invite { agent: Vec<String>, for_shell: bool },
    /// `srun`, run once for all.
    Slurm(Vec<String>),
}

/// Where a daemon is to run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub daemon: u32,
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
}

/// Where and how a launch's changes to files are recorded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub job: OsString,
    pub epoch: u64,
    /// The most bytes of old contents that are copied in one epoch.
    pub limit: u64,
    pub is_wanted: bool,
}

/// Which changes to files the head asks a host to undo.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RollbackSpec {
    pub job: OsString,
    /// Everything in this epoch and in later ones is undone.
    pub cut: u64,
    /// Whether this is the one host that undoes the changes on shared volumes.
    pub takes_shared: bool,
    /// The names of all hosts that take part, if this host is to check for changes on any other.
    pub hosts: Option<Vec<String>>,
    /// What is at or under these paths is left as it is.
    pub keep: Vec<OsString>,
    /// Whether a file that cannot be brought back is left as it is, instead of refusing the
    /// restart.
    pub is_lenient: bool,
    /// Whether the host itself knows of changes that it could not record.
    pub has_gap: bool,
}
