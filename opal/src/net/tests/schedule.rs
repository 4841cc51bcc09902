//! One connection manager on a simulated clock: its retries, its report and its bounds.

use std::net::SocketAddr;
use std::time::Duration;

use super::{ENDS, KEY};
use crate::net::PeerId;
use crate::net::handshake::Handshake;
use crate::net::manager::{Action, ConnectionManager, DIAL_LIMIT, HELLO_LIMIT, PROOF_LIMIT};

const TIMEOUT: Duration = Duration::from_secs(15);

fn closed(action: Action) -> Option<u64> {
    if let Action::Close(attempt) = action { Some(attempt) } else { None }
}

fn manager() -> ConnectionManager {
    ConnectionManager::new(KEY, ENDS[0], TIMEOUT)
}

#[test]
fn a_dial_backs_off_and_then_names_each_address_and_its_fate() {
    let (mut manager, mut now) = (manager(), Duration::ZERO);
    manager.dial(ENDS[1], &[1, 2, 3].map(|port| SocketAddr::from(([192, 0, 2, 1], port))), 0);
    let (mut refusals, mut open) = (0, 0);
    let tried = loop {
        match manager.next_action() {
            Some(Action::Open(attempt, address)) => {
                open += 1;
                match address.port() {
                    1 => {}
                    2 => manager.on_connected(attempt),
                    _ => {
                        refusals += 1;
                        manager.on_failed(attempt, "refused");
                    }
                }
            }
            Some(Action::Close(_)) => open -= 1,
            Some(Action::Fail { tried, .. }) => break tried,
            Some(_) => {}
            None => {
                now = manager.due().unwrap();
                manager.set_time(now);
                manager.tick();
            }
        }
    };
    assert_eq!(
        tried,
        "192.0.2.1:1 (no answer; a firewall may be dropping this port), \
         192.0.2.1:2 (connected, but the handshake got no answer), 192.0.2.1:3 (refused)"
    );
    assert!((15..30).contains(&refusals), "{refusals}");
    assert_eq!((now, open, manager.due()), (TIMEOUT, 0, None));
}

#[test]
fn silent_callers_push_out_only_one_another() {
    let mut manager = manager();
    let real = manager.on_accepted();
    manager.on_received(real, &Handshake::new(KEY, ENDS[1], true).hello(ENDS[0]));
    assert!(matches!(manager.next_action(), Some(Action::Send(..))));
    let silent: Vec<_> = (0..HELLO_LIMIT + 500).map(|_| manager.on_accepted()).collect();
    let dropped = std::iter::from_fn(|| manager.next_action());
    assert!(dropped.map(closed).eq(silent[..500].iter().copied().map(Some)));
}

#[test]
fn callers_that_owe_a_proof_hold_up_others_only_briefly() {
    let mut manager = manager();
    for rank in 1..=PROOF_LIMIT as u64 {
        assert!(manager.can_accept());
        let attempt = manager.on_accepted();
        manager.on_received(attempt, &Handshake::new(KEY, PeerId(1, rank), true).hello(ENDS[0]));
    }
    assert!(!manager.can_accept());
    manager.set_time(Duration::from_secs(1));
    assert!(manager.can_accept());
    assert_eq!(std::iter::from_fn(|| manager.next_action()).last().and_then(closed), Some(0));
}

#[test]
fn dials_past_the_limit_wait_their_turn_and_then_have_their_full_timeout() {
    let (mut manager, mut now, mut failures) = (manager(), Duration::ZERO, Vec::new());
    for rank in 0..=DIAL_LIMIT as u64 {
        manager.dial(PeerId(9, rank), &[SocketAddr::from(([192, 0, 2, 1], 1))], 0);
    }
    loop {
        while let Some(action) = manager.next_action() {
            failures.extend(matches!(action, Action::Fail { .. }).then_some(now));
        }
        let Some(due) = manager.due() else { break };
        now = due;
        manager.set_time(now);
        manager.tick();
    }
    assert_eq!(failures, [vec![TIMEOUT; DIAL_LIMIT], vec![2 * TIMEOUT]].concat());
}
