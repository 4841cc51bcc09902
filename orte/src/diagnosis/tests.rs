//! The proof of a deadlock against a model of ranks and a slow network, and the reports' wording.

use std::time::Duration;

use super::deadlock::{self, Suspects};
use super::profile::Profiles;
use super::status::{JobStatus, Process, State};
use super::survey::{Action, Surveyor};
use crate::proto::name::{JobId, Name};
use crate::proto::note::{Activity, Blocked, Profile, Tally, Wait, runs};

fn name(rank: u32) -> Name {
    Name { job: JobId(7), rank }
}

fn blocked(rank: u32, awaited_ranks: &[u32]) -> Blocked {
    let (call, before, after) = ("MPI_Recv".into(), " from".into(), ", tag 0".into());
    Blocked {
        name: name(rank),
        generation: 0,
        polls: 1,
        lasted: Duration::ZERO,
        waits: vec![Wait { call, before, peer: awaited_ranks.first().copied(), after }],
        awaited_ranks: Some(runs(awaited_ranks.iter().copied().map(name))),
        tallies: Vec::new(),
        hints: Vec::new(),
    }
}

fn deadlocked_of(waits: &[(u32, &[u32])]) -> Vec<u32> {
    let mut suspects =
        waits.iter().map(|&(rank, awaited_ranks)| (rank, blocked(rank, awaited_ranks))).collect();
    deadlock::drop_releasable(&mut suspects);
    suspects.into_keys().collect()
}

#[test]
fn ranks_that_no_free_rank_can_release_are_deadlocked() {
    assert_eq!(deadlocked_of(&[(0, &[1]), (1, &[0]), (2, &[0]), (3, &[4])]), [0, 1, 2]);
    assert_eq!(deadlocked_of(&[(0, &[1]), (1, &[0, 2])]), []);
    assert_eq!(deadlocked_of(&[(0, &[0, 1, 2]), (1, &[2]), (2, &[3])]), []);
    assert_eq!(deadlocked_of(&[(5, &[5])]), [5]);
}

#[test]
fn a_proof_waits_for_a_snapshot_to_end_and_only_suspects_delay_the_next() {
    let (mut surveyor, at) = (Surveyor::default(), Duration::from_millis);
    let step = |surveyor: &mut Surveyor, now| {
        let actions = surveyor.act(at(now), || vec![0, 1]);
        (actions.len(), surveyor.needs_quiet())
    };
    surveyor.on_stalled(0, blocked(0, &[1]));
    surveyor.on_snapshot(at(200));
    assert_eq!([0, 300].map(|now| step(&mut surveyor, now)), [(0, false); 2]);
    surveyor.on_stalled(1, blocked(1, &[0]));
    assert_eq!(step(&mut surveyor, 400), (0, false));
    surveyor.on_snapshot(at(650));
    assert_eq!(step(&mut surveyor, 700), (0, true));
    assert_eq!(surveyor.deadline(), Some(at(950)));
    assert_eq!(step(&mut surveyor, 950), (1, true));
    // Neither answers.
    assert_eq!(step(&mut surveyor, 5000), (0, false));
}

#[test]
fn a_ring_of_a_hundred_thousand_is_judged_and_takes_one_line() {
    const SIZE: u32 = 100_000;
    let mut ring: Suspects = (0..SIZE).map(|it| (it, blocked(it, &[(it + 1) % SIZE]))).collect();
    deadlock::drop_releasable(&mut ring);
    let process = |(&rank, it): (&u32, &Blocked)| {
        let state = State::Joined(Activity::Blocked(it.clone()));
        Process { world: 0, rank, host: "a".into(), pid: None, state }
    };
    let processes = ring.iter().map(process).collect();
    let report =
        JobStatus { command: String::new(), elapsed: Duration::ZERO, processes }.deadlock(&ring);
    assert!(report.contains("\n  ranks 0-99999: each rank r in MPI_Recv from rank r+1, tag 0\n"));
    assert!(report.contains("rank 9 -> 99990 more -> rank 0") && report.lines().count() == 5);
    ring.remove(&(SIZE - 1));
    deadlock::drop_releasable(&mut ring);
    assert!(ring.is_empty());
}

const TICK: Duration = Duration::from_millis(100);
const SIZE: u32 = 4;

#[derive(Default)]
struct Rank {
    generation: u64,
    polls: u64,
    calm: u32,
    told: bool,
    /// For how many more ticks the rank computes, and for how many it is stopped.
    computes: u32,
    stopped: u32,
    sent: u64,
    received: u64,
}

impl Rank {
    fn state(&self, rank: u32) -> Blocked {
        let (left, right) = ((rank + SIZE - 1) % SIZE, (rank + 1) % SIZE);
        let tallies = vec![
            Tally { peer: name(left), sent: 0, received: self.received },
            Tally { peer: name(right), sent: self.sent, received: 0 },
        ];
        Blocked {
            generation: self.generation,
            polls: self.polls,
            tallies,
            ..blocked(rank, &[left])
        }
    }
}

/// Ranks pass a token round a ring, slowly, until it is lost at `lost_at`. Notes are late too, but
/// in order. Gives the tick of the first verdict.
fn verdict(seed: u64, on_a_network: bool, lost_at: u32) -> Option<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut ranks = Vec::from_iter((0..SIZE).map(|_| Rank::default()));
    ranks[0].computes = 1;
    let mut surveyor = Surveyor::default();
    let mut token: Option<(u32, u32)> = None;
    let mut asked: Vec<(u32, u64)> = Vec::new();
    let mut notes: Vec<(u32, u32, Option<u64>, Activity)> = Vec::new();
    for tick in 0..3000 {
        let is_stormy = tick < lost_at;
        for (number, rank) in (0..).zip(&mut ranks) {
            if is_stormy && random.u32(..100) == 0 {
                rank.stopped = random.u32(..80);
            }
            if rank.stopped > 0 && is_stormy {
                rank.stopped -= 1;
                continue;
            }
            let mut reply = |survey, activity| {
                let last = notes.iter().filter(|note| note.1 == number).map(|note| note.0).max();
                let delay = random.u32(..if is_stormy { 30 } else { 2 });
                notes.push((last.unwrap_or(0).max(tick + delay), number, survey, activity));
            };
            for (_, survey) in asked.extract_if(.., |ask| ask.0 == number) {
                let asleep = Activity::Blocked(rank.state(number));
                reply(Some(survey), if rank.computes > 0 { Activity::Computing } else { asleep });
                rank.told = false;
            }
            if rank.computes == 0 && rank.polls > 0 && !rank.told && rank.calm >= 20 {
                reply(None, Activity::Blocked(rank.state(number)));
                (rank.told, rank.calm) = (true, 0);
            }
            // The service thread answers even if the program's thread gets no processor.
            if is_stormy && (tick / 40 + number).is_multiple_of(5) {
                continue;
            }
            rank.calm += 1;
            if rank.computes > 0 {
                rank.computes -= 1;
                if rank.computes == 0 && is_stormy {
                    rank.sent += u64::from(on_a_network);
                    let flight = if on_a_network { random.u32(..100) } else { 0 };
                    token = Some((tick + flight, (number + 1) % SIZE));
                }
            } else if token.take_if(|&mut (at, to)| at <= tick && to == number).is_some() {
                rank.received += u64::from(on_a_network);
                rank.computes = random.u32(1..60);
            } else {
                rank.polls += 1;
                continue;
            }
            (rank.generation, rank.polls, rank.calm, rank.told) =
                (rank.generation + 1, 0, 0, false);
        }
        for (_, rank, survey, activity) in notes.extract_if(.., |note| note.0 <= tick) {
            match (survey, activity) {
                (None, Activity::Blocked(blocked)) => surveyor.on_stalled(rank, blocked),
                (survey, activity) => surveyor.on_answer(rank, survey.unwrap(), activity),
            }
        }
        for action in surveyor.act(TICK * tick, || (0..SIZE).collect()) {
            match action {
                Action::Ask { survey, ranks } => {
                    asked.extend(ranks.into_iter().map(|it| (it, survey)))
                }
                Action::Deadlock { deadlocked, .. } => {
                    assert!(
                        token.is_none() && ranks.iter().all(|it| it.computes == 0),
                        "seed {seed}"
                    );
                    assert_eq!(deadlocked.len(), SIZE as usize);
                    return Some(tick);
                }
                Action::Surveyed { .. } => unreachable!("nobody else has asked"),
            }
        }
    }
    None
}

#[test]
fn a_slow_token_is_never_a_deadlock_and_a_lost_one_soon_is() {
    for seed in 0..60 {
        let tick = verdict(seed, seed % 2 == 0, 2500).expect("the deadlock is found");
        // The last pass of the token may take 16 seconds.
        assert!((2500..2500 + 160 + 150).contains(&tick), "seed {seed}: {tick}");
    }
}

#[test]
fn pairs_that_use_one_transport_share_lines() {
    let mut profiles = Profiles::default();
    for (rank, near, far) in [(0, 1, vec![2]), (1, 0, vec![2]), (2, 3, vec![]), (3, 2, vec![])] {
        let routes = vec![("sm".into(), vec![near]), ("tcp".into(), far)];
        let lasted = Duration::from_secs(1 + u64::from(rank == 2) * 4);
        profiles.add(0, rank, Profile { lasted, routes, ..Profile::default() });
    }
    let report = &profiles.reports()[0];
    let routes = "  sm: among ranks 0-1\n  tcp: ranks 0-1 with rank 2\n  sm: among ranks 2-3";
    assert!(report.ends_with(routes), "{report}");
    assert!(report.contains("imbalance: 150%") && report.contains("5.00 s (rank 2)"), "{report}");
}
