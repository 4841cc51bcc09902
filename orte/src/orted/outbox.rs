//! Decides when a daemon passes its host's events on to the head. A state machine with no clock or
//! descriptor.
//!
//! Output is read only while the head has given credit for it. The unfinished end of a read waits a
//! moment for the rest of its line, so that a stall of the network does not fall within a line.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::proto::host::{Event, Stream};

/// With this many bytes sent and not yet credited by the head, no more output is read.
const WINDOW: usize = 512 << 10;
const HOLD: Duration = Duration::from_millis(20);
const HOLD_LIMIT: usize = 64 << 10;

#[derive(Default)]
pub struct Outbox {
    /// Unfinished lines, each with the time at which it began to wait.
    held: BTreeMap<(u32, Stream), (Vec<u8>, Duration)>,
    uncredited: usize,
}

impl Outbox {
    /// Whether the ranks' output is to be read.
    pub fn has_room(&self) -> bool {
        self.uncredited < WINDOW
    }

    pub fn credit(&mut self, bytes: usize) {
        self.uncredited = self.uncredited.saturating_sub(bytes);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.held.values().map(|(_, since)| *since + HOLD).min().filter(|_| self.has_room())
    }

    /// Returns the events to send now. `was_read` tells whether the ranks' output has just been
    /// read. If not, no unfinished line is released, since its rest may be waiting in the pipe.
    pub fn pass(&mut self, events: Vec<Event>, was_read: bool, now: Duration) -> Vec<Event> {
        let mut passed = Vec::new();
        for event in events {
            match event {
                Event::Output { rank, stream, bytes } => {
                    let (mut all, mut since) =
                        self.held.remove(&(rank, stream)).unwrap_or((Vec::new(), now));
                    let line_end = bytes.iter().rposition(|&byte| byte == b'\n');
                    let whole = line_end.map_or(0, |at| all.len() + at + 1);
                    if whole > 0 {
                        since = now;
                    }
                    all.extend(bytes);
                    if (1..HOLD_LIMIT).contains(&(all.len() - whole)) {
                        self.held.insert((rank, stream), (all.split_off(whole), since));
                    }
                    self.emit((rank, stream), all, &mut passed);
                }
                Event::Closed { rank, stream } => {
                    self.release((rank, stream), &mut passed);
                    passed.push(event);
                }
                Event::Drained { .. } => {
                    for (source, (bytes, _)) in std::mem::take(&mut self.held) {
                        self.emit(source, bytes, &mut passed);
                    }
                    passed.push(event);
                }
                event => passed.push(event),
            }
        }
        let due = self.held.iter().filter(|(_, (_, since))| was_read && *since + HOLD <= now);
        for source in Vec::from_iter(due.map(|(source, _)| *source)) {
            self.release(source, &mut passed);
        }
        passed
    }

    fn release(&mut self, source: (u32, Stream), passed: &mut Vec<Event>) {
        let (bytes, _) = self.held.remove(&source).unwrap_or_default();
        self.emit(source, bytes, passed);
    }

    fn emit(&mut self, (rank, stream): (u32, Stream), bytes: Vec<u8>, passed: &mut Vec<Event>) {
        self.uncredited += bytes.len();
        passed.extend((!bytes.is_empty()).then_some(Event::Output { rank, stream, bytes }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(bytes: &[u8]) -> Event {
        Event::Output { rank: 0, stream: Stream::Stdout, bytes: bytes.into() }
    }

    #[test]
    fn a_line_is_cut_only_when_its_rank_pauses_or_ends() {
        let (mut outbox, late) = (Outbox::default(), 100 * HOLD);
        assert_eq!(outbox.pass(vec![output(b"a\nb")], true, Duration::ZERO), [output(b"a\n")]);
        assert_eq!(outbox.pass(vec![], false, late), []);
        assert_eq!(outbox.pass(vec![output(b"c\n> ")], true, late), [output(b"bc\n")]);
        assert_eq!(outbox.pass(vec![], true, late + HOLD), [output(b"> ")]);
        let events = vec![output(b"end"), Event::Closed { rank: 0, stream: Stream::Stdout }];
        assert_eq!(outbox.pass(events.clone(), true, late + HOLD), events);
    }

    #[test]
    fn no_unfinished_line_is_held_across_a_cut() {
        let events = vec![output(b"half"), Event::Drained { number: 1, input: Vec::new() }];
        assert_eq!(Outbox::default().pass(events.clone(), false, Duration::ZERO), events);
    }

    #[test]
    fn reading_waits_for_credit() {
        let mut outbox = Outbox::default();
        outbox.pass(vec![output(&vec![0; WINDOW])], true, Duration::ZERO);
        assert!(!outbox.has_room());
        outbox.credit(WINDOW);
        assert!(outbox.has_room());
    }
}
