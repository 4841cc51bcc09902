//! The schedules of very large jobs, run without their data.

use std::collections::VecDeque;

use opal::class::FastMap;

use super::super::{self as plan, Address, Blocks, Schedule, Span, Step, Whole};
use super::{OPS, ORDERED};

type Build = fn(&mut Schedule, Whole);

fn word(slot: u32) -> Span {
    Span::given(slot, 8)
}

/// A word for each rank.
fn words(slot: u32, team: Whole) -> Span {
    Span::given(slot, team.size as usize * 8)
}

const LONG: usize = 8 << 20;

const CASES: [(&str, Build); 12] = [
    ("barrier", |it, team| plan::barrier(it, team)),
    ("bcast, 8 B", |it, team| plan::bcast(it, team, word(0), 7)),
    ("bcast, 8 MiB", |it, team| plan::bcast(it, team, Span::given(0, LONG), 7)),
    ("reduce, 8 B", |it, team| plan::reduce(it, team, word(0), word(1), ORDERED, 7)),
    ("allreduce, 8 B", |it, team| plan::allreduce(it, team, word(0), word(1), ORDERED)),
    ("allreduce, 8 MiB", |it, team| {
        plan::allreduce(it, team, Span::given(0, LONG), Span::given(1, LONG), ORDERED)
    }),
    ("scan, 8 B", |it, team| plan::scan(it, team, word(0), word(1))),
    ("exscan, 8 B", |it, team| plan::exscan(it, team, word(0), word(1))),
    ("gather, 8 B each", |it, team| plan::gather(it, team, word(0), words(1, team), 7)),
    ("scatter, 8 B each", |it, team| plan::scatter(it, team, words(0, team), word(1), 7)),
    ("allgather, 8 B each", |it, team| plan::allgather(it, team, word(0), words(1, team))),
    ("reduce-scatter, 8 B each", |it, team| {
        plan::reduce_scatter(it, team, Blocks::even(words(0, team), team.size), word(1), OPS[1].1)
    }),
];

/// A rank's messages and waits. `Send` and `Recv` hold a peer and a length.
#[derive(Clone, Copy)]
enum Event {
    Send(u32, usize),
    Recv(u32, usize),
    Wait,
}

fn events(build: Build, team: Whole, schedule: &mut Schedule) -> VecDeque<Event> {
    schedule.clear();
    build(schedule, team);
    let event = |step: &Step| match *step {
        Step::Send(Address::Local(to), span) => Some(Event::Send(to, span.len)),
        Step::Recv(Address::Local(from), span) | Step::RecvUpTo(Address::Local(from), span) => {
            Some(Event::Recv(from, span.len))
        }
        Step::Wait => Some(Event::Wait),
        _ => None,
    };
    schedule.steps().iter().filter_map(event).collect()
}

fn bytes_sent(events: &VecDeque<Event>) -> usize {
    events.iter().map(|event| if let Event::Send(_, len) = event { *len } else { 0 }).sum()
}

/// Runs every rank to its end. Gives the longest chain of rounds, and the most bytes that a rank sends.
fn run(build: Build, size: u32) -> (u32, usize) {
    let mut schedule = Schedule::default();
    let mut ranks: Vec<_> =
        (0..size).map(|rank| events(build, Whole { rank, size }, &mut schedule)).collect();
    let most_bytes = ranks.iter().map(bytes_sent).max().unwrap();
    // Each rank's rounds so far, and the round of the latest message that it has taken in.
    let mut clocks = vec![(0, 0); size as usize];
    let mut in_flight = FastMap::<(u32, u32), VecDeque<(usize, u32)>>::default();
    let mut runnable: VecDeque<u32> = (0..size).collect();
    while let Some(rank) = runnable.pop_front() {
        let (events, (rounds, latest)) = (&mut ranks[rank as usize], &mut clocks[rank as usize]);
        // The sends of a round leave even if a receive before them must wait.
        loop {
            let end = events.iter().position(|it| matches!(it, Event::Wait)).unwrap_or(0);
            let mut awaited = Vec::new();
            for event in events.drain(..end) {
                match event {
                    Event::Send(to, len) => {
                        in_flight.entry((rank, to)).or_default().push_back((len, *rounds));
                        runnable.push_back(to);
                    }
                    Event::Recv(from, len) => match in_flight.remove(&(from, rank)) {
                        Some(mut queue) => {
                            let (sent, round) = queue.pop_front().unwrap();
                            assert_eq!(sent, len, "from {from} to {rank}");
                            *latest = round.max(*latest);
                            in_flight.extend((!queue.is_empty()).then_some(((from, rank), queue)));
                        }
                        None => awaited.push(event),
                    },
                    Event::Wait => unreachable!(),
                }
            }
            awaited.iter().rev().for_each(|&event| events.push_front(event));
            if !awaited.is_empty() || events.pop_front().is_none() {
                break;
            }
            *rounds = (*rounds).max(*latest) + 1;
        }
    }
    assert!(ranks.iter().all(VecDeque::is_empty) && in_flight.is_empty(), "the job is stuck");
    (clocks.iter().map(|clock| clock.0).max().unwrap(), most_bytes)
}

/// With `--nocapture`, this prints a table of `docs/performance.md`.
fn rounds_are_logarithmic(sizes: &[u32]) {
    let cell = |name: &str, size: u32, (rounds, bytes): (u32, usize)| {
        assert!((1..=2 * size.ilog2() + 4).contains(&rounds), "{name} on {size}: {rounds} rounds");
        format!(" {rounds} | {bytes} |")
    };
    for (name, build) in CASES {
        let cells = sizes.iter().map(|&size| cell(name, size, run(build, size)));
        println!("| {name} |{}", cells.collect::<String>());
    }
    // Each rank has a step for each of the others' blocks, and all ranks do alike, so one is counted.
    let alltoall: Build = |it, team| plan::alltoall(it, team, words(0, team), words(1, team));
    let cells = sizes.iter().map(|&size| {
        let events = events(alltoall, Whole { rank: 7, size }, &mut Schedule::default());
        let rounds = events.iter().filter(|event| matches!(event, Event::Wait)).count();
        cell("alltoall", size, (rounds as u32, bytes_sent(&events)))
    });
    println!("| alltoall, 8 B each |{}", cells.collect::<String>());
}

#[test]
fn rounds_are_logarithmic_on_thousands_of_ranks() {
    rounds_are_logarithmic(&[1_000, 4_097]);
}

#[test]
#[ignore = "takes minutes without optimisation; run it with --release"]
fn rounds_are_logarithmic_on_a_hundred_thousand_ranks() {
    rounds_are_logarithmic(&[1_000, 10_000, 100_000]);
}
