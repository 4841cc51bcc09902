//! One switchboard on a simulated clock: its retries, its report and its bounds.

use std::net::SocketAddr;
use std::time::Duration;

use super::{ENDS, KEY};
use crate::net::PeerId;
use crate::net::handshake::Handshake;
use crate::net::switchboard::{Action, DIAL_LIMIT, GREETED_LIMIT, Switchboard, UNKNOWN_LIMIT};

const PATIENCE: Duration = Duration::from_secs(15);

fn board() -> Switchboard {
    Switchboard::new(KEY, ENDS[0], PATIENCE)
}

#[test]
fn a_dial_backs_off_and_then_names_each_address_and_its_fate() {
    let (mut board, mut now) = (board(), Duration::ZERO);
    board.dial(ENDS[1], &[1, 2, 3].map(|port| SocketAddr::from(([192, 0, 2, 1], port))), 0);
    let (mut refusals, mut open) = (0, 0);
    let tried = loop {
        match board.next_action() {
            Some(Action::Open(line, address)) => {
                open += 1;
                match address.port() {
                    1 => {}
                    2 => board.established(line),
                    _ => {
                        refusals += 1;
                        board.broken(line, "refused");
                    }
                }
            }
            Some(Action::Close(_)) => open -= 1,
            Some(Action::Fail { tried, .. }) => break tried,
            Some(_) => {}
            None => {
                now = board.due().unwrap();
                board.set_time(now);
                board.tick();
            }
        }
    };
    assert_eq!(
        tried,
        "192.0.2.1:1 (no answer; a firewall may be dropping this port), \
         192.0.2.1:2 (connected, but the handshake got no answer), 192.0.2.1:3 (refused)"
    );
    assert!((15..30).contains(&refusals), "{refusals}");
    assert_eq!((now, open, board.due()), (PATIENCE, 0, None));
}

#[test]
fn silent_callers_push_out_only_one_another() {
    let mut board = board();
    let real = board.accepted();
    board.received(real, &Handshake::new(KEY, ENDS[1], true).hello(ENDS[0]));
    assert!(matches!(board.next_action(), Some(Action::Send(..))));
    let silent: Vec<_> = (0..UNKNOWN_LIMIT + 500).map(|_| board.accepted()).collect();
    let dropped = std::iter::from_fn(|| board.next_action());
    assert!(dropped.eq(silent[..500].iter().map(|&line| Action::Close(line))));
}

#[test]
fn callers_that_owe_a_proof_hold_up_others_only_briefly() {
    let mut board = board();
    for rank in 1..=GREETED_LIMIT as u64 {
        assert!(board.admits());
        let line = board.accepted();
        board.received(line, &Handshake::new(KEY, PeerId(1, rank), true).hello(ENDS[0]));
    }
    assert!(!board.admits());
    board.set_time(Duration::from_secs(1));
    assert!(board.admits());
    assert_eq!(std::iter::from_fn(|| board.next_action()).last(), Some(Action::Close(0)));
}

#[test]
fn dials_past_the_limit_wait_their_turn_and_then_have_all_their_patience() {
    let (mut board, mut now, mut failures) = (board(), Duration::ZERO, Vec::new());
    for rank in 0..=DIAL_LIMIT as u64 {
        board.dial(PeerId(9, rank), &[SocketAddr::from(([192, 0, 2, 1], 1))], 0);
    }
    loop {
        while let Some(action) = board.next_action() {
            failures.extend(matches!(action, Action::Fail { .. }).then_some(now));
        }
        let Some(due) = board.due() else { break };
        now = due;
        board.set_time(now);
        board.tick();
    }
    assert_eq!(failures, [vec![PATIENCE; DIAL_LIMIT], vec![2 * PATIENCE]].concat());
}
