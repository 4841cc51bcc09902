//! Whole conversations through loss, duplication, reordering, restarts and silence.

use super::*;

const LENGTHS: [usize; 8] = [3, 0, ROOM, ROOM + 1, 5, 3 * ROOM, 200, 1];

#[test]
fn every_message_arrives_once_and_in_order_and_then_the_end() {
    for seed in 0..120 {
        let mut sim = Sim::new(seed, 3, [0, 5, 20, 35][seed as usize % 4]);
        let pairs = [(0, 1), (1, 0), (0, 2), (2, 0)];
        let said = pairs.map(|(host, peer)| sim.say(host, peer, &LENGTHS));
        for _ in 0..sim.random.u8(..20) {
            sim.step();
        }
        // One pair closes from both ends at once.
        for (host, peer) in &pairs[..3] {
            sim.hosts[*host].close(name(*peer));
        }
        sim.run();
        for ((host, peer), mut said) in pairs.into_iter().zip(said) {
            said.push(Event::Closed);
            assert_eq!(sim.events_from(peer, host), said, "seed {seed}");
            assert_eq!(sim.hosts[host].backlog(name(peer)), 0);
        }
    }
}

#[test]
fn a_process_may_exit_once_its_backlog_is_empty() {
    for seed in 0..100 {
        let mut sim = Sim::new(seed, 2, 30);
        let mut said = sim.say(1, 0, &LENGTHS);
        sim.hosts[1].close(name(0));
        while sim.hosts[1].backlog(name(0)) > 0 {
            sim.step();
        }
        sim.mtu = 0;
        sim.in_flight.clear();
        sim.run();
        said.push(Event::Closed);
        assert_eq!(sim.events_from(0, 1), said, "seed {seed}");
    }
}

#[test]
fn a_restart_at_any_step_never_mixes_two_incarnations() {
    let lengths = [3, 2 * ROOM + 1, 4];
    for (seed, restarted) in (0..16).map(|seed| (seed, seed as usize % 2)) {
        let other = 1 - restarted;
        for steps in 0.. {
            let mut sim = Sim::new(seed, 2, if seed < 2 { 0 } else { 20 });
            let old = sim.say(restarted, other, &lengths);
            let for_old = sim.say(other, restarted, &lengths);
            let more = (0..steps).all(|_| sim.step());
            let known = sim.hosts[other].peers[&name(restarted)].incarnation != 0;

            sim.hosts[restarted] = endpoint(restarted, 2);
            sim.hosts[restarted].connect(name(other), vec![other]);
            let delivered_to_old = std::mem::take(&mut sim.events[restarted]).len();
            let new = sim.say(restarted, other, &lengths);
            sim.run();

            let place = format!("seed {seed}, step {steps}");
            let (events_from, seen_by_new) =
                (sim.events_from(other, restarted), sim.events_from(restarted, other));
            let before = events_from.strip_suffix(&new[..]).expect(&place);
            if let Some(before) = before.strip_suffix(&[Event::Lost(Loss::Restarted)]) {
                assert!(old.starts_with(before) && seen_by_new.is_empty(), "{place}");
            } else {
                // The two had not met, so the queue goes to the only incarnation that was ever seen.
                assert!(!known && before.is_empty() && delivered_to_old == 0, "{place}");
                assert_eq!(seen_by_new, for_old, "{place}");
            }
            if !more {
                break;
            }
        }
    }
}

#[test]
fn silence_at_any_step_loses_the_peer_after_25_seconds_of_spaced_tries() {
    for steps in 0.. {
        let mut sim = Sim::new(0, 2, 0);
        sim.say(1, 0, &[1, 3 * ROOM]);
        (0..steps).for_each(|_| _ = sim.step());
        if sim.hosts[1].backlog(name(0)) == 0 {
            return assert!(steps > 5);
        }
        let (cut, sent) = (sim.now, sim.sent);
        sim.mtu = 0;
        sim.in_flight.clear();
        sim.run();
        assert_eq!(sim.events_from(1, 0), [Event::Lost(Loss::Silent)], "step {steps}");
        assert!((24_900..26_000).contains(&(sim.now - cut).as_millis()));
        assert!((50..400).contains(&(sim.sent - sent)), "{} tries", sim.sent - sent);
        assert_eq!(sim.hosts[1].backlog(name(0)), 0);
    }
}

#[test]
fn a_path_that_drops_only_long_datagrams_loses_the_peer() {
    let mut sim = Sim::new(0, 2, 0);
    sim.mtu = OVERHEAD + ROOM - 1;
    sim.say(1, 0, &[ROOM, 1, 1]);
    sim.run();
    assert_eq!(sim.events_from(1, 0), [Event::Lost(Loss::Silent)]);
}

#[test]
fn time_spent_stopped_does_not_count() {
    let mut sim = Sim::new(0, 2, 0);
    let said = sim.say(1, 0, &LENGTHS);
    sim.mtu = 0;
    for _ in 0..5 {
        sim.step();
        sim.now += 4 * GIVE_UP_AFTER;
    }
    sim.mtu = usize::MAX;
    sim.run();
    assert_eq!((sim.events_from(0, 1), sim.events_from(1, 0)), (said, vec![]));
}

#[test]
fn a_clear_network_carries_nothing_twice() {
    let mut sim = Sim::new(0, 2, 0);
    let said = sim.say(1, 0, &[1000 * ROOM]);
    sim.run();
    assert_eq!(sim.events_from(0, 1), said);
    assert!(sim.sent < 1060, "{} datagrams", sim.sent);
}
