use super::*;
use crate::proto::frame;

const NOW: Duration = Duration::ZERO;
const JOIN: Request = Request::Join { version: 0, key: [0; 16], rank: 0 };

fn job(size: usize) -> Job {
    job_on_hosts(size, size)
}

fn job_on_hosts(size: usize, per_host: usize) -> Job {
    let kill_after = Duration::from_secs(1);
    let rules = Rules {
        timeout: None,
        kill_after,
        end_on_non_zero: true,
        require_finalize: true,
        may_restart: false,
        direct_modex_cutoff: 128,
        encrypts: false,
    };
    let mut job = Job::new(JobId(100), rules);
    let node_info = NodeInfo { hostname: "here".into(), oversubscribed: false };
    let ranks = (0..size).map(|rank| (0, (rank / per_host) as u32));
    job.place(ranks, vec![node_info; size.div_ceil(per_host)], size as u32);
    job
}

/// The events of a rank that runs two MPI programs, each with one fence, in reverse order.
fn script(rank: u32) -> Vec<Event> {
    let round = |round| {
        let values = [("round".into(), vec![round])].into();
        [JOIN, Request::Fence { values }, Request::Finalize]
            .map(|request| Event::Request { rank, request })
    };
    let exit = Event::Exited { rank, exit: Exit::Status(0) };
    (0..2).flat_map(round).chain([exit]).rev().collect()
}

/// Runs the scripts in a random order until no rank can move.
fn play(job: &mut Job, mut scripts: Vec<Vec<Event>>, random: &mut fastrand::Rng) {
    let mut waiting = vec![false; scripts.len()];
    loop {
        let ready: Vec<_> =
            (0..scripts.len()).filter(|&r| !waiting[r] && !scripts[r].is_empty()).collect();
        let Some(rank) = random.choice(ready) else { return };
        let event = scripts[rank].pop().unwrap();
        waiting[rank] = matches!(event, Event::Request { .. });
        job.handle(event, NOW);
        for command in job.take_commands() {
            let Command::Reply { ranks, reply } = command else { continue };
            if let Reply::Fenced(values) = reply {
                assert!(values.iter().all(|each| each.1 == values[0].1), "rounds were mixed");
            }
            for rank in ranks {
                assert!(std::mem::take(&mut waiting[rank as usize]), "a reply was not asked for");
            }
        }
    }
}

#[test]
fn programs_run_in_turn_succeed_in_any_order() {
    for seed in 0..200 {
        let mut job = job(3);
        play(&mut job, (0..3).map(script).collect(), &mut fastrand::Rng::with_seed(seed));
        assert!(job.ranks.iter().all(|rank| rank.exited), "seed {seed}");
        assert_eq!(job.failure(), None, "seed {seed}");
    }
}

#[test]
fn a_rank_that_leaves_at_any_step_is_named_and_the_job_ends() {
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scripts: Vec<_> = (0..3).map(script).collect();
        scripts[1].drain(1..random.usize(2..=7));
        let mut job = job(3);
        play(&mut job, scripts, &mut random);
        assert!(job.failure().unwrap().message.starts_with("rank 1 on here"), "seed {seed}");
        while let Some(deadline) = job.deadline() {
            job.tick(deadline);
        }
        let commands = job.take_commands();
        assert_eq!(commands.first(), Some(&Command::Signal(libc::SIGTERM)));
        assert_eq!(commands.last(), Some(&Command::Finish { strays: true }));
    }
}

#[test]
fn a_crash_is_the_cause_even_if_a_peer_aborts_before_its_status_arrives() {
    let mut job = job(2);
    for event in [
        Event::Request { rank: 0, request: JOIN },
        Event::Request { rank: 1, request: JOIN },
        Event::Vanished { rank: 1 },
        Event::Request {
            rank: 0,
            request: Request::Abort { code: 9, message: "lost a peer".into() },
        },
        Event::Exited { rank: 1, exit: Exit::Signal(libc::SIGSEGV) },
    ] {
        job.handle(event, NOW);
    }
    assert_eq!(job.failure().unwrap().status, 139);
}

/// Has every rank of a job make a request, and gives the bytes that cross the network for that.
fn everyone_asks(job: &mut Job, request: impl Fn(u32) -> Request) -> usize {
    let (mut bytes, mut answered) = (0, 0);
    for rank in 0..job.ranks.len() as u32 {
        let event = Event::Request { rank, request: request(rank) };
        bytes += frame::encode(&event).len();
        job.handle(event, NOW);
    }
    for command in job.take_commands() {
        bytes += frame::encode(&command).len();
        let Command::Reply { ranks, reply } = command else { panic!("{command:?}") };
        assert!(request(ranks[0]).is_answered_by(&reply) && !matches!(reply, Reply::Refused(_)));
        answered += ranks.len();
    }
    assert_eq!(answered, job.ranks.len());
    bytes
}

/// With `--nocapture`, this prints a table of `docs/performance.md`.
#[test]
fn start_up_costs_each_rank_the_same_in_a_job_of_any_size() {
    let mut costs = Vec::new();
    for size in [1_000, 10_000, 100_000] {
        let mut job = job_on_hosts(size as usize, 64);
        let addresses =
            || [("btl.sm.1", 40), ("btl.tcp.1", 64)].map(|(key, len)| (key.into(), vec![1; len]));
        let start = everyone_asks(&mut job, |_| JOIN)
            + everyone_asks(&mut job, |_| Request::Fence { values: addresses().into() });
        let fetch = everyone_asks(&mut job, |rank| Request::Fetch { rank: (rank + 500) % size });
        everyone_asks(&mut job, |_| Request::Finalize);
        assert_eq!(job.failure(), None);
        let (start, fetch) = (start / size as usize, fetch / size as usize);
        println!("| {size} | {start} | {fetch} |");
        costs.push(start + fetch);
    }
    assert!(costs[2] < costs[0] * 11 / 10, "{costs:?}");
}

#[test]
fn a_spawn_that_waits_long_names_the_process() {
    let mut job = job(1);
    let node_info = NodeInfo { hostname: "here".into(), oversubscribed: false };
    job.add_world(JobId(7), [(0, 0); 2].into_iter(), vec![node_info], 3, (0, "port".into()), NOW);
    job.handle(Event::Request { rank: 1, request: JOIN }, NOW);
    job.tick(job.deadline().unwrap());
    assert!(job.take_notices()[0].contains("waits for spawned rank 1 on here"));
    assert!(job.is_running() && job.deadline().is_none());
}
