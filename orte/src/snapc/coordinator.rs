//! When a snapshot is due, and what becomes of it. A state machine with no clock, descriptor or
//! file: reports, the store's outcomes and the time go in, actions and a deadline come out.
//!
//! One snapshot is under way at a time. It begins once every rank has entered, and is committed or
//! abandoned once every rank has reported. The store has at most one task.
//!
//! Programs that save named state enter a snapshot by themselves, once rank 0 is told that one is due.
//! Other programs are saved whole: their ranks are stopped, and vote on whether that can go on.
//!
//! Each snapshot has a *cut*: a moment at which no rank's program runs. The hosts are told of the
//! cut before the ranks resume, and the snapshot is committed only when all hosts have answered.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use crate::proto::checkpoint::{Answer, Stage};
use crate::proto::snapc::{Note, Order, Receipt, Report, Verdict, Vote};

/// The longest wait before retrying a refused snapshot, or a failed one that a signal asked for.
const RETRY: Duration = Duration::from_secs(1);

/// The first wait before retrying a stop that found a rank busy. It doubles, up to `RETRY / 4`.
const BUSY: Duration = Duration::from_millis(1);

/// Work for the thread that stores snapshots. Each task is answered by one [`Outcome`].
#[derive(Debug, Clone, PartialEq)]
pub enum Task {
    Begin,
    /// Commit the snapshot with these receipts, which are in rank order.
    Commit(Vec<Receipt>),
    Abandon,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Begun {
        global: PathBuf,
        directory: PathBuf,
    },
    Stable {
        global: PathBuf,
        seq: u64,
    },
    Abandoned,
    /// The task has failed, and no snapshot is pending any more.
    Failed(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Order(Vec<u32>, Order),
    /// Tell these nodes of the cut with this number, ahead of any later order.
    Cut(Vec<u32>, u64),
    Store(Task),
    /// Send this answer to the tool with this number.
    Answer(u64, Answer),
    Say(String),
    /// End the job, whose last snapshot is stable. If no signal asked for that, a tool did.
    End {
        signal: Option<i32>,
        global: PathBuf,
        seq: u64,
    },
}

/// The requests that one snapshot answers.
#[derive(Debug, Default)]
struct Requests {
    tools: Vec<u64>,
    /// Whether one of the tools wants the job ended.
    term: bool,
    /// Whether a host's journal is full.
    is_needed: bool,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Idle,
    Beginning,
    Writing(BTreeMap<u32, Result<Receipt, String>>),
    Committing,
    /// The store is at work on something that nobody waits for.
    Discarding,
}

#[derive(Debug)]
struct Cut {
    number: u64,
    /// The nodes that have yet to answer.
    awaited: BTreeSet<u32>,
    failure: Option<String>,
}

/// What is known of the ranks of one launch.
#[derive(Debug, Default)]
struct Attempt {
    size: u32,
    /// The nodes that have ranks.
    nodes: BTreeSet<u32>,
    cut: Option<Cut>,
    /// The ranks that wait to finalize until the cut is done, so that the job cannot end
    /// uncommitted.
    leaving: Vec<u32>,
    said_hello: BTreeSet<u32>,
    entered: BTreeSet<u32>,
    /// Whether rank 0 can be told that a snapshot is due, and whether it has been told.
    listens: bool,
    told: bool,
    /// Whether the ranks are blocked until they learn the outcome of the last snapshot.
    held: bool,
    /// When the next periodic snapshot is due.
    next: Option<Duration>,
    /// When a signal's snapshot may be tried again.
    pause: Duration,
    /// The ranks that can be saved whole, and whether any rank saves named state instead.
    stoppable: BTreeSet<u32>,
    names: bool,
    /// During a stop, the votes of its present step.
    votes: Option<BTreeMap<u32, Vote>>,
    /// When the last stop began.
    stopped: Duration,
    /// When the next stop may begin, and how many in a row have found a rank busy.
    backoff: (Duration, u32),
}

impl Attempt {
    fn is_stoppable(&self) -> bool {
        !self.names && self.size > 0 && self.stoppable.len() == self.size as usize
    }
}

#[derive(Debug, Default)]
pub struct Coordinator {
    period: Option<Duration>,
    /// How long a periodic snapshot waits once it is due.
    delay: Duration,
    number: u32,
    /// The highest number that a cut has had.
    last_cut: u64,
    attempt: Attempt,
    phase: Phase,
    /// The requests that wait for the next snapshot, and those that the present one serves.
    waiting: Requests,
    served: Requests,
    /// The signal that has asked for a last snapshot. It stays set until a snapshot succeeds.
    signal: Option<i32>,
    /// Whether the job ends after the snapshot under way.
    last: bool,
    closed: bool,
    /// How many snapshots of whole processes have failed in a row.
    failures: u32,
    /// How often each kind of warning has come up.
    warnings: BTreeMap<String, u64>,
    actions: Vec<Action>,
}

impl Coordinator {
    pub fn new(period: Option<Duration>) -> Self {
        Self { period, ..Self::default() }
    }

    /// Expects `size` ranks, and gives the number of their attempt.
    pub fn expect(&mut self, size: u32) -> u32 {
        self.attempt.size = size;
        self.number
    }

    /// Records the nodes on which the ranks of this attempt run.
    pub fn place(&mut self, nodes: impl IntoIterator<Item = u32>) {
        self.attempt.nodes = nodes.into_iter().collect();
    }

    /// Makes sure that later cuts get higher numbers than `used`.
    pub fn number_cuts_after(&mut self, used: u64) {
        self.last_cut = self.last_cut.max(used);
    }

    /// Begins an epoch that no snapshot belongs to, and returns its number.
    pub fn next_epoch(&mut self) -> u64 {
        self.last_cut += 1;
        self.last_cut
    }

    /// The epoch in which changes to files are recorded now. It has the number of the last cut.
    pub fn epoch(&self) -> u64 {
        self.last_cut
    }

    /// Notes that a node has done its part of a cut, or why it could not.
    pub fn on_cut_done(
        &mut self,
        node: u32,
        number: u64,
        result: Result<(), String>,
        now: Duration,
    ) {
        let Some(cut) = self.attempt.cut.as_mut().filter(|cut| cut.number == number) else {
            return;
        };
        if cut.awaited.remove(&node) {
            cut.failure = cut.failure.take().or(result.err());
            self.conclude(now);
            self.release_leavers();
        }
    }

    /// Forgets the ranks. A commit that is under way goes on. The requests for any other snapshot
    /// are served by the next attempt.
    pub fn reset(&mut self) {
        self.number += 1;
        self.attempt = Attempt::default();
        match self.phase {
            Phase::Idle | Phase::Committing | Phase::Discarding => return,
            Phase::Writing(_) => self.actions.push(Action::Store(Task::Abandon)),
            Phase::Beginning => {}
        }
        self.phase = Phase::Discarding;
        let Requests { tools, term, .. } = std::mem::take(&mut self.served);
        self.waiting.tools.extend(tools);
        self.waiting.term |= term;
    }

    /// The job is over, so no more snapshots begin.
    pub fn close(&mut self) {
        self.reset();
        self.closed = true;
        let why = "the job ended before it took the snapshot; a program takes one only between \
                   MPI_Init and MPI_Finalize, and one that names its state only when it calls \
                   MPIX_Checkpoint_poll or MPIX_Checkpoint";
        for tool in std::mem::take(&mut self.waiting).tools {
            self.actions.push(Action::Answer(tool, Answer::Failed(why.into())));
        }
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Whether the store has no task.
    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Writing(_))
    }

    /// Delays periodic snapshots by `delay`, until this is called again.
    pub fn postpone(&mut self, delay: Duration) {
        self.delay = delay;
    }

    /// Whether the ranks have been told to stop, and have not all been copied.
    pub fn is_stopping(&self) -> bool {
        self.attempt.votes.is_some()
    }

    /// When [`tick`](Self::tick) is next due.
    pub fn deadline(&self) -> Option<Duration> {
        let Attempt { listens, told, next, pause, backoff, .. } = self.attempt;
        let next = next.map(|next| next + self.delay);
        let asked =
            (!self.waiting.tools.is_empty() || self.waiting.is_needed).then_some(Duration::ZERO);
        let due = [next, asked, self.signal.map(|_| pause)].into_iter().flatten().min();
        let due = due.map(|due| due.max(backoff.0));
        due.filter(|_| listens && !told && !self.closed && matches!(self.phase, Phase::Idle))
    }

    pub fn tick(&mut self, now: Duration) {
        if self.deadline().is_some_and(|due| due <= now) {
            self.attempt.told = true;
            if self.attempt.is_stoppable() {
                (self.attempt.votes, self.attempt.stopped) = (Some(BTreeMap::new()), now);
                self.order_all(Order::Stop { last: self.waiting.term || self.signal.is_some() });
            } else {
                self.actions.push(Action::Order(vec![0], Order::Due));
            }
        }
    }

    /// Notes that a tool asks for a snapshot, and with `term` for the job's end after it.
    pub fn on_request(&mut self, tool: u64, term: bool) {
        if self.closed {
            let answer = Answer::Failed("the job is ending".into());
            return self.actions.push(Action::Answer(tool, answer));
        }
        self.waiting.tools.push(tool);
        self.waiting.term |= term;
        self.actions.push(Action::Answer(tool, Answer::Reached(Stage::Requested)));
    }

    pub fn request_snapshot(&mut self) {
        self.waiting.is_needed = true;
    }

    /// Notes that a signal asks for a snapshot and the job's end. Returns false if one has asked
    /// before.
    pub fn on_signal(&mut self, signal: i32) -> bool {
        self.signal.replace(signal).is_none()
    }

    pub fn on_note(&mut self, rank: u32, Note { attempt, report }: Note, now: Duration) {
        if attempt != self.number || rank >= self.attempt.size {
            return;
        }
        match report {
            Report::Hello => self.on_hello(rank, now),
            Report::Enter => {
                self.attempt.entered.insert(rank);
                self.begin(now);
            }
            Report::Refuse(why) => {
                self.actions.push(Action::Order(vec![rank], Order::Skip));
                self.refuse(&why, now);
            }
            Report::Stoppable => {
                self.attempt.stoppable.insert(rank);
                // Rank 0 may have been told of a snapshot that its program will never ask about.
                if self.attempt.is_stoppable() && self.attempt.votes.is_none() {
                    self.attempt.told = false;
                }
            }
            Report::Names => self.attempt.names = true,
            Report::Vote(vote) => self.on_vote(rank, vote, now),
            Report::Written(result) => self.on_written(rank, result, now),
            // These concern only a recovery and the streams.
            Report::Restored | Report::ReadAhead(_) | Report::AskLag | Report::RanOn => {}
            Report::Leave => {
                self.attempt.listens &= rank != 0;
                self.attempt.stoppable.remove(&rank);
                self.on_vote(rank, Vote::Busy, now);
                self.attempt.leaving.push(rank);
                self.release_leavers();
            }
        }
    }

    pub fn on_stored(&mut self, outcome: Outcome, now: Duration) {
        match (std::mem::take(&mut self.phase), outcome) {
            (Phase::Beginning, Outcome::Begun { directory, .. }) => {
                self.phase = Phase::Writing(BTreeMap::new());
                self.attempt.held = self.last;
                // Whole processes have had their cut, and may be running again.
                if !self.attempt.is_stoppable() && self.attempt.cut.is_none() {
                    self.cut();
                }
                self.order_all(Order::Write { directory: directory.into(), last: self.last });
                self.announce(Stage::Writing);
            }
            (Phase::Beginning, Outcome::Failed(why)) => {
                (self.attempt.held, self.attempt.cut) = (true, None);
                self.release_leavers();
                self.fail(&why, now);
            }
            (Phase::Committing, Outcome::Failed(why)) => self.fail(&why, now),
            (_, Outcome::Stable { global, seq }) => {
                self.failures = 0;
                for tool in std::mem::take(&mut self.served).tools {
                    let answer = Answer::Stable { global: global.clone().into(), seq };
                    self.actions.push(Action::Answer(tool, answer));
                }
                if self.last {
                    let stopped = self.attempt.is_stoppable().then_some(self.attempt.size);
                    self.close();
                    self.actions.push(Action::End { signal: self.signal, global, seq });
                    let exit = |size| Action::Order((0..size).collect(), Order::Exit);
                    self.actions.extend(stopped.map(exit));
                }
            }
            (_, Outcome::Begun { .. }) => self.discard(),
            (_, Outcome::Abandoned | Outcome::Failed(_)) => {}
        }
        self.begin(now);
    }

    /// Lets only a rank's first MPI program take part in snapshots, since a restart would give the
    /// state of a later program to the first.
    fn on_hello(&mut self, rank: u32, now: Duration) {
        let is_first = self.attempt.said_hello.insert(rank);
        let order = if is_first { Order::Proceed } else { Order::Skip };
        self.actions.push(Action::Order(vec![rank], order));
        if rank == 0 {
            self.attempt.listens = is_first;
            self.attempt.next = self.period.map(|period| now + period);
            if !is_first {
                self.warn("only the first MPI program of each rank takes snapshots".into());
            }
        }
    }

    fn on_vote(&mut self, rank: u32, vote: Vote, now: Duration) {
        let Some(votes) = &mut self.attempt.votes else { return };
        votes.entry(rank).or_insert(vote);
        if votes.len() < self.attempt.size as usize {
            return;
        }
        let votes = std::mem::take(votes);
        let refusal = votes.iter().find_map(|(rank, vote)| match vote {
            Vote::No(why) => Some(format!("rank {rank} {why}")),
            _ => None,
        });
        let verdict = if votes.values().any(|vote| matches!(vote, Vote::Busy | Vote::No(_))) {
            Verdict::Off
        } else if votes.values().any(|vote| *vote == Vote::Again) {
            Verdict::Again
        } else {
            Verdict::Go
        };
        if votes.values().all(|vote| *vote == Vote::Copied) {
            self.cut();
        }
        self.order_all(Order::Verdict(verdict));
        if verdict == Verdict::Off {
            let (_, failures) = self.attempt.backoff;
            let wait = (BUSY * 2u32.pow(failures.min(16))).min(RETRY / 4);
            (self.attempt.votes, self.attempt.told) = (None, false);
            self.attempt.backoff = (now + wait, failures + 1);
            refusal.into_iter().for_each(|why| self.refuse(&why, now));
            // Stops that fail slowly must not take most of the job's time.
            let rested = now + 20 * now.saturating_sub(self.attempt.stopped);
            self.attempt.next = self.attempt.next.map(|next| next.max(rested));
        }
    }

    fn cut(&mut self) {
        self.last_cut += 1;
        let (number, awaited) = (self.last_cut, self.attempt.nodes.clone());
        self.actions.push(Action::Cut(awaited.iter().copied().collect(), number));
        self.attempt.cut = Some(Cut { number, awaited, failure: None });
    }

    fn awaits_hosts(&self) -> bool {
        self.attempt.cut.as_ref().is_some_and(|cut| !cut.awaited.is_empty())
    }

    /// Lets the ranks that wait to finalize go on, once every host has answered the cut.
    fn release_leavers(&mut self) {
        if !self.awaits_hosts() && !self.attempt.leaving.is_empty() {
            let ranks = std::mem::take(&mut self.attempt.leaving);
            self.actions.push(Action::Order(ranks, Order::Proceed));
        }
    }

    fn refuse(&mut self, why: &str, now: Duration) {
        self.attempt.told = false;
        self.attempt.next = self.period.map(|period| now + period.min(RETRY));
        self.attempt.pause = now + RETRY / 10;
        let requests = std::mem::take(&mut self.waiting);
        self.report_failure(requests, format!("a snapshot was refused: {why}"));
    }

    fn begin(&mut self, now: Duration) {
        let Attempt { size, entered, .. } = &mut self.attempt;
        if matches!(self.phase, Phase::Idle) && *size > 0 && entered.len() == *size as usize {
            entered.clear();
            (self.attempt.votes, self.attempt.backoff) = Default::default();
            self.attempt.told = false;
            self.attempt.next = self.period.map(|period| now + period);
            self.served = std::mem::take(&mut self.waiting);
            self.last = self.served.term || self.signal.is_some();
            self.phase = Phase::Beginning;
            self.actions.push(Action::Store(Task::Begin));
        }
    }

    fn on_written(&mut self, rank: u32, result: Result<Receipt, String>, now: Duration) {
        let Phase::Writing(results) = &mut self.phase else { return };
        results.insert(rank, result.map_err(|why| format!("rank {rank}: {why}")));
        self.conclude(now);
    }

    /// Commits or discards the snapshot once every rank and host has reported. It waits for all
    /// even after a failure, so that no rank writes into a removed directory.
    fn conclude(&mut self, now: Duration) {
        let awaits_hosts = self.awaits_hosts();
        let Phase::Writing(results) = &mut self.phase else { return };
        if awaits_hosts || results.len() < self.attempt.size as usize {
            return;
        }
        let failure = self.attempt.cut.take().and_then(|cut| cut.failure);
        match std::mem::take(results).into_values().chain(failure.map(Err)).collect() {
            Ok(receipts) => {
                self.phase = Phase::Committing;
                self.actions.push(Action::Store(Task::Commit(receipts)));
                self.announce(Stage::Committing);
            }
            Err::<_, String>(why) => {
                self.discard();
                self.fail(&why, now);
            }
        }
    }

    fn discard(&mut self) {
        self.phase = Phase::Discarding;
        self.actions.push(Action::Store(Task::Abandon));
    }

    fn fail(&mut self, why: &str, now: Duration) {
        if std::mem::take(&mut self.attempt.held) {
            self.order_all(Order::Skip);
        }
        self.attempt.pause = now + RETRY;
        if self.attempt.is_stoppable() {
            // Retry early, since the cause, such as a child process or a pipe, may have been brief.
            let again = now + RETRY * 2u32.pow(self.failures.min(20));
            self.attempt.next = self.attempt.next.map(|next| next.min(again));
            self.failures += 1;
        }
        let requests = std::mem::take(&mut self.served);
        self.report_failure(requests, format!("a snapshot failed, and the job goes on: {why}"));
    }

    fn report_failure(&mut self, requests: Requests, message: String) {
        let answer = |tool| Action::Answer(tool, Answer::Failed(message.clone()));
        self.actions.extend(requests.tools.into_iter().map(answer));
        self.warn(message);
    }

    /// Prints a warning the 1st, 10th, 100th... time. Messages that differ only in numbers count as
    /// one.
    fn warn(&mut self, message: String) {
        let kind = message.replace(|character: char| character.is_ascii_digit(), "");
        let count = self.warnings.entry(kind).or_default();
        *count += 1;
        match *count {
            1 => self.actions.push(Action::Say(message)),
            count if count == 10u64.pow(count.ilog10()) => {
                self.actions.push(Action::Say(format!("{message} ({count} times so far)")));
            }
            _ => {}
        }
    }

    fn order_all(&mut self, order: Order) {
        self.actions.push(Action::Order((0..self.attempt.size).collect(), order));
    }

    fn announce(&mut self, stage: Stage) {
        let answer = |&tool: &u64| Action::Answer(tool, Answer::Reached(stage));
        self.actions.extend(self.served.tools.iter().map(answer));
    }
}
