//! Two connection managers and their users on a simulated network, with seeded order and faults.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;

use super::{ENDS, KEY};
use crate::net::dial::AttemptId;
use crate::net::manager::{Action, ConnectionManager};

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Connecting(AttemptId),
    Backlog,
    Manager(AttemptId),
    User,
    Closed,
}

/// One end of a connection.
struct Socket {
    owner: Owner,
    incoming: VecDeque<u8>,
    /// Reading fails once `incoming` is empty.
    ended: bool,
}

struct World {
    rng: Rng,
    now: Duration,
    managers: [ConnectionManager; 2],
    pipes: Vec<[Socket; 2]>,
    /// The generation and the pipe that each user was last given.
    held: [Option<(u64, usize)>; 2],
    /// The pipes and ends that are not told when the other end closes.
    half_open_ends: Vec<(usize, usize)>,
    failures: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let manager = |end| ConnectionManager::new(KEY, ENDS[end], Duration::from_secs(15));
        Self {
            rng: Rng::with_seed(seed),
            now: Duration::ZERO,
            managers: [manager(0), manager(1)],
            pipes: Vec::new(),
            held: [None; 2],
            half_open_ends: Vec::new(),
            failures: 0,
        }
    }

    fn generation(&self, end: usize) -> u64 {
        self.held[end].map_or(0, |(generation, _)| generation)
    }

    fn dial(&mut self, end: usize) {
        let addresses = [1, 2, 3].map(|n| SocketAddr::from(([192, 0, 2, n], 9)));
        let after = self.generation(end);
        self.managers[end].dial(ENDS[1 - end], &addresses, after);
        self.run_actions(end);
    }

    fn close(&mut self, pipe: usize, end: usize) {
        self.pipes[pipe][end].owner = Owner::Closed;
        self.pipes[pipe][1 - end].ended |= !self.half_open_ends.contains(&(pipe, 1 - end));
    }

    fn pipe(&self, end: usize, attempt: AttemptId) -> usize {
        let owners = [Owner::Connecting(attempt), Owner::Manager(attempt)];
        self.pipes.iter().rposition(|pipe| owners.contains(&pipe[end].owner)).unwrap()
    }

    fn run_actions(&mut self, end: usize) {
        while let Some(action) = self.managers[end].next_action() {
            match action {
                Action::Open(attempt, _) => self.pipes.push([0, 1].map(|side| Socket {
                    owner: if side == end { Owner::Connecting(attempt) } else { Owner::Backlog },
                    incoming: VecDeque::new(),
                    ended: false,
                })),
                Action::Send(attempt, bytes) => {
                    let pipe = self.pipe(end, attempt);
                    if self.pipes[pipe].iter().all(|socket| !socket.ended) {
                        self.pipes[pipe][1 - end].incoming.extend(bytes);
                    }
                }
                Action::Close(attempt) => self.close(self.pipe(end, attempt), end),
                Action::Adopt { attempt, peer, generation, .. } => {
                    assert!(peer == ENDS[1 - end] && generation > self.generation(end));
                    let pipe = self.pipe(end, attempt);
                    if let Some((theirs, their_pipe)) = self.held[1 - end] {
                        assert_eq!(theirs == generation, their_pipe == pipe);
                    }
                    self.pipes[pipe][end].owner = Owner::User;
                    if let Some((_, old)) = self.held[end].replace((generation, pipe)) {
                        self.close(old, end);
                    }
                }
                Action::Fail { .. } => {
                    self.failures += 1;
                    self.dial(end);
                }
            }
        }
    }

    /// Lets one socket notice one thing, or lets time pass. False if nothing is left to happen.
    fn step(&mut self) -> bool {
        let sockets = (0..self.pipes.len()).flat_map(|pipe| [(pipe, 0), (pipe, 1)]);
        let ready = sockets.filter(|&(pipe, end)| {
            let Socket { owner, incoming, ended } = &self.pipes[pipe][end];
            match owner {
                Owner::Connecting(_) | Owner::Backlog => true,
                Owner::Manager(_) => *ended || !incoming.is_empty(),
                Owner::User => *ended,
                Owner::Closed => false,
            }
        });
        let ready: Vec<_> = ready.collect();
        let Some((pipe, end)) = self.rng.choice(ready) else {
            let due = self.managers.iter().filter_map(ConnectionManager::due).min();
            return due.map(|due| self.pass(due.saturating_sub(self.now))).is_some();
        };
        let (socket, manager) = (&mut self.pipes[pipe][end], &mut self.managers[end]);
        match socket.owner {
            Owner::Connecting(attempt) => {
                socket.owner = Owner::Manager(attempt);
                manager.on_connected(attempt);
            }
            Owner::Backlog => socket.owner = Owner::Manager(manager.on_accepted()),
            Owner::Manager(attempt) if socket.incoming.is_empty() => {
                manager.on_failed(attempt, "reset")
            }
            Owner::Manager(attempt) => {
                let count =
                    self.rng.usize(1..200).min(manager.wanted(attempt)).min(socket.incoming.len());
                manager.on_received(attempt, &socket.incoming.drain(..count).collect::<Vec<_>>());
            }
            Owner::User | Owner::Closed => {
                self.close(pipe, end);
                self.dial(end);
            }
        }
        self.run_actions(end);
        let pause = Duration::from_millis(self.rng.u64(..60));
        self.pass(pause);
        true
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        for end in 0..2 {
            self.managers[end].set_time(self.now);
            self.managers[end].tick();
            self.run_actions(end);
        }
    }

    /// Resets a recent connection. One end may never hear of it, not even when the other closes.
    fn fault(&mut self) {
        let pipe = self.pipes.len().saturating_sub(self.rng.usize(1..5));
        let (end, half_open) = (self.rng.usize(..2), self.rng.bool());
        self.pipes[pipe][end].incoming.clear();
        self.pipes[pipe][end].ended = true;
        if half_open {
            self.half_open_ends.push((pipe, 1 - end));
        } else {
            self.pipes[pipe][1 - end].ended = true;
        }
    }

    /// Runs until nothing more happens, and gives the generation that both ends then hold.
    fn settle(&mut self) -> u64 {
        assert!((0..2000).any(|_| !self.step()), "livelock");
        // Keep-alive at last tells a user whose connection is dead.
        for (pipe, end) in std::mem::take(&mut self.half_open_ends) {
            self.pipes[pipe][end].ended = true;
        }
        assert!((0..2000).any(|_| !self.step()), "livelock");
        assert_eq!(self.held[0], self.held[1]);
        let (generation, kept) = self.held[0].unwrap();
        for (pipe, sockets) in self.pipes.iter().enumerate() {
            let expected = if pipe == kept { Owner::User } else { Owner::Closed };
            assert!(sockets.iter().all(|socket| socket.owner == expected));
        }
        generation
    }
}

#[test]
fn ends_that_dial_at_once_agree_within_two_generations() {
    let mut seen = [false; 2];
    for seed in 0..300 {
        let mut world = World::new(seed);
        let first = world.rng.usize(..2);
        world.dial(first);
        for _ in 0..world.rng.usize(..12) {
            world.step();
        }
        if world.held[1 - first].is_none() {
            world.dial(1 - first);
        }
        seen[world.settle() as usize - 1] = true;
        assert_eq!(world.failures, 0, "seed {seed}");
    }
    assert_eq!(seen, [true; 2]);
}

#[test]
fn the_ends_converge_after_resets_and_stalls_at_any_step() {
    for seed in 0..300 {
        let mut world = World::new(seed);
        world.dial(seed as usize % 2);
        for _ in 0..world.rng.usize(..150) {
            match world.rng.u8(..40) {
                0..4 => world.fault(),
                4 => world.dial(0),
                5 => world.dial(1),
                6 => world.pass(Duration::from_secs(4)),
                _ => drop(world.step()),
            }
        }
        world.settle();
    }
}

#[test]
fn an_end_that_is_opened_anew_is_still_given_a_newer_generation() {
    for (end, me) in ENDS.into_iter().enumerate() {
        let mut world = World::new(1);
        world.dial(0);
        assert_eq!(world.settle(), 1);
        world.managers[end] = ConnectionManager::new(KEY, me, Duration::from_secs(15));
        world.managers[end].set_time(world.now);
        let (_, pipe) = world.held[end].take().unwrap();
        world.pipes[pipe][end].owner = Owner::Closed;
        world.dial(end);
        assert_eq!(world.settle(), 2);
    }
}
