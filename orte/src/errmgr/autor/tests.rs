use super::*;
use crate::errmgr::{Job, NodeInfo, Rules};
use crate::proto::host::{Event, Exit};
use crate::proto::name::JobId;
use crate::proto::rank::Request;

const NODES: u32 = 4;
const LIMITS: Limits = Limits {
    restarts: 3,
    terminate: Duration::from_secs(30),
    phase: Duration::from_secs(300),
    show_times: false,
};
const JOIN: Request = Request::Join { version: 0, key: [0; 16], rank: 0 };

/// An answer or event that has yet to reach the head.
enum Step {
    Cleared { node: u32, attempt: u32 },
    Chosen { attempt: u32 },
    Rank { attempt: u32, rank: u32, progress: Progress },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mishap {
    Kill,
    LoseHost,
    /// The next answer never comes.
    Silence,
    /// The next answer comes twice, the second time perhaps much later.
    Echo,
    NoGoodSnapshot,
    Signal,
}

/// A head with one rank on each node, whose answers come in a random order.
struct World {
    job: Job,
    autor: Autor,
    random: fastrand::Rng,
    now: Duration,
    steps: Vec<Step>,
    /// The nodes that have ranks of the last launch, and that launch's number.
    occupied: BTreeSet<u32>,
    launches: u32,
    is_damaged: bool,
    said: Vec<String>,
    /// The failures that must be reported to the user.
    owed: Vec<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let rules = Rules {
            timeout: None,
            kill_after: Duration::from_secs(1),
            end_on_non_zero: true,
            require_finalize: true,
            may_restart: true,
            direct_modex_cutoff: 128,
            encrypts: false,
        };
        let mut world = Self {
            job: Job::new(JobId(0), rules),
            autor: Autor::new(LIMITS),
            random: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            steps: Vec::new(),
            occupied: BTreeSet::new(),
            launches: 0,
            is_damaged: false,
            said: Vec::new(),
            owed: Vec::new(),
        };
        world.place();
        world.tell(Event::Request { rank: 0, request: JOIN });
        world
    }

    fn place(&mut self) {
        self.occupied = (0..NODES).filter(|&node| !self.autor.is_lost(node)).collect();
        let node_info = |node| NodeInfo { hostname: format!("node{node}"), oversubscribed: false };
        let ranks = self.occupied.iter().cycle().take(NODES as usize).map(|&node| (0, node));
        self.job.place(ranks, (0..NODES).map(node_info).collect(), NODES);
    }

    fn tell(&mut self, event: Event) {
        self.job.handle(event, self.now);
    }

    fn suffer(&mut self, mishap: Mishap) {
        match mishap {
            Mishap::Kill => {
                // The death of a rank that was to be killed anyway need not be reported.
                if self.job.can_halt() && self.job.faults.is_empty() {
                    self.owed.push(format!("signal {}", 40 + self.launches));
                }
                let (rank, exit) =
                    (self.random.u32(..NODES), Exit::Signal(40 + self.launches as i32));
                self.tell(Event::Exited { rank, exit });
            }
            Mishap::LoseHost => {
                let node = self.random.u32(1..NODES);
                let failure = Failure::fault(1, format!("lost node{node}"));
                if !self.autor.is_lost(node) {
                    if self.job.can_halt() || self.job.is_halted() {
                        self.owed.push(failure.message.clone());
                    }
                    self.occupied.remove(&node);
                    self.autor.lose(node, Some(failure.clone()), self.now);
                    self.tell(Event::Failed(failure));
                }
            }
            Mishap::Silence => drop(self.steps.pop()),
            Mishap::Echo => {
                let attempt = self.autor.attempt().saturating_sub(1);
                self.steps.extend((0..NODES).map(|node| Step::Cleared { node, attempt }));
                self.steps.push(Step::Chosen { attempt });
            }
            Mishap::NoGoodSnapshot => self.is_damaged = true,
            Mishap::Signal => self.job.on_signal(libc::SIGTERM, self.now),
        }
        self.act();
    }

    /// Delivers one answer, or else waits for the next deadline. False if there is neither.
    fn step(&mut self) -> bool {
        self.now += Duration::from_millis(5);
        if self.steps.is_empty() {
            let deadline = self.job.deadline().into_iter().chain(self.autor.deadline()).min();
            let Some(deadline) = deadline else { return false };
            self.now = self.now.max(deadline);
        } else {
            match self.steps.swap_remove(self.random.usize(..self.steps.len())) {
                Step::Cleared { node, attempt } => {
                    if attempt > self.launches {
                        self.occupied.remove(&node);
                    }
                    self.autor.on_cleared(node, attempt, self.now);
                }
                Step::Chosen { attempt } => {
                    let point =
                        RestartPoint { seq: attempt.into(), directory: PathBuf::new(), ties: None };
                    let choice =
                        if self.is_damaged { Err("damaged".into()) } else { Ok(Some(point)) };
                    self.autor.on_chosen(attempt, choice, self.now);
                }
                Step::Rank { attempt, rank, progress } if attempt == self.launches => {
                    self.autor.on_progress(rank, progress, self.now);
                    self.tell(Event::Request { rank, request: JOIN });
                }
                Step::Rank { .. } => {}
            }
        }
        self.job.tick(self.now);
        self.act();
        true
    }

    fn take_steps(&mut self, count: usize) {
        for _ in 0..count {
            self.step();
        }
    }

    fn act(&mut self) {
        if let Some(faults) = self.job.take_faults() {
            self.autor.begin(faults, self.occupied.iter().copied(), self.now);
        }
        if self.job.is_over() {
            self.autor.end(self.now);
        }
        self.autor.tick(self.now, |node| format!("node{node}"));
        while let Some(action) = self.autor.next_action() {
            match action {
                Action::Clear { attempt } => {
                    self.steps
                        .extend(self.occupied.iter().map(|&node| Step::Cleared { node, attempt }));
                }
                Action::Choose { attempt } => self.steps.push(Step::Chosen { attempt }),
                Action::Say(line) => self.said.push(line),
                Action::Fail(failure) => self.job.interrupt(failure, self.now),
            }
        }
        let Some(point) = self.autor.wants_launch() else { return };
        self.launches += 1;
        let attempt = self.launches;
        assert_eq!(point.map(|point| point.seq), Some(attempt.into()), "a stale choice was used");
        assert!(self.occupied.iter().all(|&node| self.autor.is_lost(node)), "old ranks still run");
        if (0..NODES).all(|node| self.autor.is_lost(node)) {
            self.autor.fail("no host");
            return self.act();
        }
        self.job.renew(JobId(attempt.into()), self.autor.may_restart());
        self.place();
        self.autor.on_launched(NODES, self.now);
        for progress in [Progress::Joined, Progress::Restored] {
            self.steps.extend((0..NODES).map(|rank| Step::Rank { attempt, rank, progress }));
        }
    }

    /// Runs until nothing is awaited, checks what must always hold, and gives all that was said.
    fn settle(&mut self) -> String {
        assert!((0..200).any(|_| !self.step()), "the recovery has no end");
        assert!(!self.job.is_halted(), "faults stay masked");
        assert!(self.launches <= LIMITS.restarts);
        let last = self.job.failure().map(|failure| failure.message.clone());
        let said = Vec::from_iter(self.said.iter().cloned().chain(last)).join("\n");
        // A signal may end the job before its faults are gathered.
        if !self.job.is_interrupted() && !said.contains("more failure") {
            self.owed.iter().for_each(|owed| assert!(said.contains(owed), "{owed}: {said}"));
        }
        said
    }
}

const MISHAPS: [Mishap; 6] = {
    use Mishap::*;
    [Kill, LoseHost, Silence, Echo, NoGoodSnapshot, Signal]
};

#[test]
fn a_second_mishap_at_every_step_ends_in_a_running_job_or_a_stated_failure() {
    for (seed, step) in (0..40).flat_map(|seed| (0..18).map(move |step| (seed, step))) {
        for mishap in MISHAPS {
            let mut world = World::new(seed);
            world.suffer(Mishap::Kill);
            world.take_steps(step);
            let had_launched = world.launches;
            world.suffer(mishap);
            let said = world.settle();
            let context = format!("seed {seed}, {mishap:?} at step {step}: {said}");
            match (mishap, world.job.failure()) {
                (Mishap::Kill | Mishap::LoseHost, None) => {
                    assert_eq!(world.launches, had_launched + 1, "{context}");
                    assert_eq!(world.said.len() as u32, world.launches, "{context}");
                }
                (Mishap::Signal, Some(failure)) => {
                    assert_eq!((failure.status, world.launches), (143, had_launched), "{context}");
                }
                (Mishap::NoGoodSnapshot, None) => assert_eq!(had_launched, 1, "{context}"),
                (Mishap::Silence | Mishap::Echo, None) => {
                    assert_eq!(world.launches, 1, "{context}")
                }
                (Mishap::Silence | Mishap::NoGoodSnapshot, Some(_)) => {
                    assert!(said.contains("cannot restart") && world.launches == 0, "{context}");
                }
                _ => panic!("{context}"),
            }
        }
    }
}

#[test]
fn storms_of_mishaps_keep_to_the_limit_and_lose_no_fault() {
    let mut exhausted = 0;
    for seed in 0..3000 {
        let mut world = World::new(seed);
        for _ in 0..world.random.usize(1..12) {
            let mishap = MISHAPS[world.random.usize(..4) * world.random.usize(..2)];
            world.suffer(mishap);
            let count = world.random.usize(..14);
            world.take_steps(count);
        }
        world.settle();
        exhausted += u32::from(world.launches == LIMITS.restarts && world.job.is_over());
    }
    assert!(exhausted > 100, "only {exhausted} storms reached the limit");
}

#[test]
fn only_what_no_rank_chose_is_retried() {
    let request = |rank, request| Event::Request { rank, request };
    let abort = || request(0, Request::Abort { code: 7, message: String::new() });
    let unreachable = || request(1, Request::Unreachable { message: "cannot reach".into() });
    let ended = |rank, exit| Event::Exited { rank, exit };
    for (events, status) in [
        (vec![unreachable(), ended(1, Exit::Status(1))], None),
        (vec![unreachable(), ended(2, Exit::Status(3))], Some(3)),
        (vec![abort(), unreachable()], Some(7)),
        (vec![abort(), ended(2, Exit::Signal(libc::SIGSEGV))], Some(7)),
        (vec![abort(), ended(2, Exit::Signal(libc::SIGKILL))], None),
        (vec![ended(2, Exit::Signal(libc::SIGSEGV)), abort()], None),
    ] {
        let mut world = World::new(0);
        events.iter().for_each(|event| world.tell(event.clone()));
        world.settle();
        assert_eq!(world.job.failure().map(|failure| failure.status), status, "{events:?}");
        assert_eq!(world.launches, u32::from(status.is_none()), "{events:?}");
    }
}

#[test]
fn ranks_that_never_restore_are_not_awaited_for_ever() {
    let mut world = World::new(0);
    world.suffer(Mishap::Kill);
    while world.launches == 0 {
        world.step();
    }
    world.steps.retain(|step| matches!(step, Step::Rank { progress: Progress::Joined, .. }));
    assert!(world.settle().contains("4 ranks had not resumed"));
    assert_eq!(world.job.failure(), None);
}
