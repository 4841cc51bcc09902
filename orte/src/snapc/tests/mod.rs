//! The coordinator against model ranks and a model store, with a fault at every step of many
//! seeded schedules.

mod stops;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::coordinator::{Action, Coordinator, Outcome, Task};
use crate::proto::checkpoint::Answer;
use crate::proto::snapc::{Note, Order, Report};

const STEPS: usize = 120;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Relaunch,
    Store,
    Write,
    Cut,
    Refuse,
    End,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum Doing {
    #[default]
    Greeting,
    Running,
    Entered,
    Refusing,
    Held,
}

#[derive(Default)]
struct Rank {
    doing: Doing,
    orders: VecDeque<Order>,
    /// How many snapshots the rank has entered, and the directory of the one that it is writing.
    entered: u8,
    writing: Option<u8>,
}

#[derive(Default)]
struct World {
    coordinator: Coordinator,
    now: Duration,
    attempt: u32,
    ranks: Vec<Rank>,
    /// The notes that are on their way, in order for each attempt and rank.
    notes: BTreeMap<(u32, u32), VecDeque<Report>>,
    /// The answers to cuts that are on their way, each with its node, and the last cut.
    answers: Vec<(u32, u64)>,
    last_cut: u64,
    due: bool,
    /// How many snapshots rank 0 has called for.
    called: u8,
    fault: Option<Fault>,
    task: Option<Task>,
    pending: Option<u8>,
    begun: u8,
    stable: Vec<u8>,
    /// For each tool that waits, how many snapshots had been written when it asked.
    tools: BTreeMap<u64, u8>,
    over: bool,
    ended: bool,
}

impl World {
    fn launch(&mut self, size: u32) {
        self.attempt = self.coordinator.expect(size);
        self.coordinator.place((0..size).map(|rank| rank / 2));
        self.ranks = (0..size).map(|_| Rank::default()).collect();
        (self.due, self.called) = (false, 0);
        (0..size).for_each(|rank| self.send(rank, Report::Hello));
    }

    fn send(&mut self, rank: u32, report: Report) {
        self.notes.entry((self.attempt, rank)).or_default().push_back(report);
    }

    fn strikes(&mut self, fault: Fault) -> bool {
        self.fault.take_if(|armed| *armed == fault).is_some()
    }

    fn step(&mut self, random: &mut Rng) {
        self.now += Duration::from_millis(5);
        if self.strikes(Fault::Relaunch) && !self.over {
            self.coordinator.reset();
            self.launch(self.ranks.len() as u32);
        } else if self.strikes(Fault::End) {
            self.coordinator.close();
            self.over = true;
        }
        match random.u8(..6) {
            0 => self.store(),
            5 if !self.answers.is_empty() => {
                let (node, number) = self.answers.swap_remove(random.usize(..self.answers.len()));
                let result = if self.strikes(Fault::Cut) { Err("full".into()) } else { Ok(()) };
                self.coordinator.on_cut_done(node, number, result, self.now);
            }
            1 | 2 => {
                let busy = self.notes.iter_mut().filter(|(_, queue)| !queue.is_empty());
                if let Some((&(attempt, rank), queue)) = random.choice(Vec::from_iter(busy)) {
                    let report = queue.pop_front().unwrap();
                    self.coordinator.on_note(rank, Note { attempt, report }, self.now);
                }
            }
            _ if self.over => {}
            _ => self.run(random.u32(..self.ranks.len() as u32)),
        }
        self.coordinator.tick(self.now);
        assert!(self.coordinator.deadline().is_none_or(|at| at > self.now), "the head would spin");
        self.coordinator.take_actions().into_iter().for_each(|action| self.obey(action));
        assert_eq!(self.coordinator.is_settled(), self.task.is_none());
    }

    fn run(&mut self, number: u32) {
        let rank = &mut self.ranks[number as usize];
        if let Some(order) = rank.orders.pop_front() {
            self.due = if number == 0 { order == Order::Due } else { self.due };
            rank.doing = match (rank.doing, order) {
                (doing, Order::Due) if number == 0 => doing,
                (Doing::Entered, Order::Write { directory, last }) => {
                    rank.writing = directory.to_str().unwrap().parse().ok();
                    if last { Doing::Held } else { Doing::Running }
                }
                (Doing::Greeting, Order::Proceed)
                | (Doing::Entered | Doing::Refusing | Doing::Held, Order::Skip) => Doing::Running,
                unfit => panic!("rank {number}: {unfit:?}"),
            };
        } else if let Some(seq) = rank.writing.take() {
            let receipt = vec![number as u8, seq, self.attempt as u8, rank.entered];
            let result = if self.strikes(Fault::Write) { Err("full".into()) } else { Ok(receipt) };
            self.send(number, Report::Written(result));
        } else if rank.doing == Doing::Running && rank.entered < self.called {
            (rank.doing, rank.entered) = (Doing::Entered, rank.entered + 1);
            self.send(number, Report::Enter);
        } else if number == 0 && self.due {
            // `MPIX_Checkpoint_poll` is collective, so it needs all ranks.
            let has_come =
                |rank: &Rank| rank.doing == Doing::Running && rank.entered == self.called;
            if !self.ranks.iter().all(has_come) {
            } else if self.strikes(Fault::Refuse) {
                self.ranks[0].doing = Doing::Refusing;
                self.send(0, Report::Refuse("pending".into()));
            } else {
                self.called += 1;
            }
        }
    }

    fn store(&mut self) {
        let Some(task) = self.task.take() else { return };
        let (pending, global) = (self.pending.take(), "job".into());
        assert_eq!(pending.is_none(), task == Task::Begin);
        let outcome = match task {
            Task::Abandon => Outcome::Abandoned,
            _ if self.strikes(Fault::Store) => Outcome::Failed("full".into()),
            Task::Begin => {
                self.begun += 1;
                self.pending = Some(self.begun);
                Outcome::Begun { global, directory: self.begun.to_string().into() }
            }
            Task::Commit(receipts) => {
                // A commit has every rank in order, from this directory and from one moment of one
                // attempt.
                let (seq, moment) = (pending.unwrap(), &receipts[0][2..]);
                let whole = (0..self.ranks.len() as u8).map(|rank| [&[rank, seq], moment].concat());
                assert_eq!(receipts, Vec::from_iter(whole));
                self.stable.push(seq);
                Outcome::Stable { global, seq: seq.into() }
            }
        };
        self.coordinator.on_stored(outcome, self.now);
    }

    fn obey(&mut self, action: Action) {
        match action {
            Action::Order(ranks, order) => {
                for rank in ranks {
                    self.ranks[rank as usize].orders.push_back(order.clone());
                }
            }
            Action::Cut(nodes, number) => {
                assert!(self.ranks.iter().all(|rank| rank.doing == Doing::Entered));
                assert!(std::mem::replace(&mut self.last_cut, number) < number);
                self.answers.extend(nodes.into_iter().map(|node| (node, number)));
            }
            Action::Store(task) => {
                let is_answered = self.answers.iter().all(|answer| answer.1 != self.last_cut);
                assert!(is_answered || !matches!(task, Task::Commit(_)));
                assert_eq!(self.task.replace(task), None);
            }
            Action::Answer(tool, Answer::Reached(_)) => assert!(self.tools.contains_key(&tool)),
            Action::Answer(tool, answer) => {
                let before = self.tools.remove(&tool).expect("one last answer");
                if let Answer::Stable { seq, .. } = answer {
                    assert!(seq > before.into() && self.stable.contains(&(seq as u8)));
                }
            }
            Action::Say(_) => {}
            Action::End { seq, .. } => {
                assert!(!self.ended && self.stable.last() == Some(&(seq as u8)));
                (self.over, self.ended) = (true, true);
            }
        }
    }
}

#[test]
fn a_fault_at_any_step_leaves_whole_snapshots_and_nobody_waiting() {
    let faults =
        [Fault::Relaunch, Fault::Store, Fault::Write, Fault::Cut, Fault::Refuse, Fault::End];
    for (seed, fault) in (0..40).zip(faults.into_iter().cycle()) {
        for at in 0..STEPS {
            let mut random = Rng::with_seed(seed);
            let period = random.bool().then_some(Duration::from_millis(100));
            let mut world = World { coordinator: Coordinator::new(period), ..World::default() };
            world.launch(random.u32(1..5));
            for step in 0..STEPS {
                if step == at {
                    world.fault = Some(fault);
                }
                if random.u8(..30) == 0 {
                    world.tools.insert(step as u64, world.begun);
                    world.coordinator.on_request(step as u64, random.u8(..4) == 0);
                }
                world.step(&mut random);
            }
            // Whatever came before, a signal still gets its snapshot.
            world.coordinator.on_signal(libc::SIGUSR1);
            let is_done = (0..3000).any(|_| {
                world.step(&mut random);
                world.over && world.task.is_none()
            });
            let case = format!("seed {seed}, {fault:?} at {at}");
            assert!(is_done && (world.ended || fault == Fault::End), "{case}");
            assert!(world.tools.is_empty() && world.pending.is_none(), "{case}");
        }
    }
}

#[test]
fn like_refusals_are_told_ever_more_rarely() {
    let mut coordinator = Coordinator::new(None);
    let attempt = coordinator.expect(1);
    for count in 0..500 {
        let report = Report::Refuse(format!("{count} requests are pending"));
        coordinator.on_note(0, Note { attempt, report }, Duration::ZERO);
    }
    let actions = coordinator.take_actions();
    assert_eq!(actions.iter().filter(|action| matches!(action, Action::Say(_))).count(), 3);
}
