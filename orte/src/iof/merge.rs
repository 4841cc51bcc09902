//! Merges the ranks' output without splicing their lines or changing a byte. A state machine with
//! no clock or descriptor.
//!
//! Whole lines go out at once. An unfinished line, such as a prompt, goes out after a moment and
//! then *holds* its destination: other ranks wait, but not for long, for it to be finished.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::proto::host::Stream;

/// How long an unfinished line waits for its end.
const SHOW_PARTIAL: Duration = Duration::from_millis(100);
/// How long whole lines wait behind another rank's unfinished one.
const HOLD_LINES: Duration = Duration::from_secs(1);
/// How long an unfinished line waits behind another rank's. The wait is longer, since showing a
/// fragment gains less than showing whole lines and splices them just as surely.
const HOLD_PARTIAL: Duration = Duration::from_secs(3);
/// The most bytes kept back for one stream.
const PENDING_LIMIT: usize = 8 << 20;

/// Bytes that may be written now.
#[derive(Debug, PartialEq, Eq)]
pub struct Piece {
    pub rank: u32,
    pub stream: Stream,
    pub bytes: Vec<u8>,
}

/// The output that a merger still holds back, and the ranks that hold its destinations.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unwritten {
    pending: Vec<(u32, Stream, Vec<u8>)>,
    holders: [Option<u32>; 2],
}

#[derive(Debug, Default)]
struct Pending {
    bytes: Vec<u8>,
    /// How many of the bytes make up whole lines.
    whole: usize,
    /// Since when the whole lines have waited or, if there are none, the unfinished line.
    since: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// There is one rank, so nothing need wait.
    Direct,
    Plain,
    /// Lines are to be tagged, so only whole ones go out, and the last is completed.
    Lines,
}

#[derive(Debug)]
pub struct Merger {
    mode: Mode,
    /// The destination of each stream: the same if both lead to one terminal or file.
    destinations: [usize; 2],
    /// For each destination, the rank whose unfinished line was written last.
    holders: [Option<u32>; 2],
    pending: BTreeMap<(u32, Stream), Pending>,
}

impl Merger {
    pub fn new(mode: Mode, one_destination: bool) -> Self {
        let destinations = [0, usize::from(!one_destination)];
        Self { mode, destinations, holders: [None; 2], pending: BTreeMap::new() }
    }

    /// Notes that there is more than one rank from now on.
    pub fn expect_several(&mut self) {
        if self.mode == Mode::Direct {
            self.mode = Mode::Plain;
        }
    }

    pub fn push(&mut self, rank: u32, stream: Stream, bytes: &[u8], now: Duration) {
        let pending = self.pending.entry((rank, stream)).or_default();
        let line_end = bytes.iter().rposition(|&byte| byte == b'\n');
        if pending.bytes.is_empty() || (pending.whole == 0 && line_end.is_some()) {
            pending.since = now;
        }
        if let Some(at) = line_end {
            pending.whole = pending.bytes.len() + at + 1;
        }
        pending.bytes.extend_from_slice(bytes);
    }

    pub fn close(&mut self, rank: u32, stream: Stream, now: Duration) {
        let unfinished = self.pending.get(&(rank, stream)).is_some_and(|p| p.whole < p.bytes.len());
        if self.mode == Mode::Lines && unfinished {
            self.push(rank, stream, b"\n", now);
        }
    }

    pub fn unwritten(&self) -> Unwritten {
        let pending =
            self.pending.iter().map(|(&(rank, stream), it)| (rank, stream, it.bytes.clone()));
        Unwritten { pending: pending.collect(), holders: self.holders }
    }

    pub fn restore(&mut self, Unwritten { pending, holders }: Unwritten, now: Duration) {
        (self.pending, self.holders) = (BTreeMap::new(), holders);
        pending.iter().for_each(|(rank, stream, bytes)| self.push(*rank, *stream, bytes, now));
    }

    /// Notes that a message of `mpirun` has ended the unfinished line where `stream` leads.
    pub fn end_line(&mut self, stream: Stream) {
        self.holders[self.destinations[stream as usize]] = None;
    }

    /// When the next piece is due.
    pub fn deadline(&self) -> Option<Duration> {
        self.pending.iter().filter_map(|(&source, pending)| self.due(source, pending)).min()
    }

    /// The piece that has been due longest, if any. At `Duration::MAX` everything is due.
    pub fn next(&mut self, now: Duration) -> Option<Piece> {
        let due = self.pending.iter().filter_map(|(&source, pending)| {
            let at = self.due(source, pending).filter(|&at| at <= now)?;
            // The holder finishes its line first, and whole lines go before unfinished ones.
            Some((self.holder(source.1) != Some(source.0), pending.whole == 0, at, source))
        });
        let (.., (rank, stream)) = due.min()?;
        let Pending { mut bytes, whole, .. } = self.pending.remove(&(rank, stream))?;
        if whole == 0 && self.mode == Mode::Lines {
            bytes.push(b'\n');
        } else if whole > 0 && whole < bytes.len() && self.mode != Mode::Direct {
            let rest = Pending { bytes: bytes.split_off(whole), whole: 0, since: now };
            self.pending.insert((rank, stream), rest);
        }
        self.holders[self.destinations[stream as usize]] =
            (!bytes.ends_with(b"\n")).then_some(rank);
        Some(Piece { rank, stream, bytes })
    }

    /// The rank that has left a line unfinished where `stream` leads.
    pub fn holder(&self, stream: Stream) -> Option<u32> {
        self.holders[self.destinations[stream as usize]]
    }

    fn due(&self, (rank, stream): (u32, Stream), pending: &Pending) -> Option<Duration> {
        let wait = match (self.holder(stream), pending.whole > 0) {
            _ if self.mode == Mode::Direct || pending.bytes.len() > PENDING_LIMIT => Duration::ZERO,
            (Some(holder), _) if holder == rank => Duration::ZERO,
            (Some(_), true) => HOLD_LINES,
            (Some(_), false) => HOLD_PARTIAL,
            (None, true) => Duration::ZERO,
            (None, false) if self.mode == Mode::Lines => return None,
            (None, false) => SHOW_PARTIAL,
        };
        Some(pending.since.saturating_add(wait))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(merger: &mut Merger, now: Duration) -> String {
        let bytes = std::iter::from_fn(|| merger.next(now)).flat_map(|piece| piece.bytes);
        String::from_utf8(bytes.collect()).unwrap()
    }

    #[test]
    fn a_prompt_shows_and_holds_others_only_briefly() {
        let mut merger = Merger::new(Mode::Plain, false);
        merger.push(0, Stream::Stdout, b"a\nname? ", Duration::ZERO);
        assert_eq!(shown(&mut merger, Duration::ZERO), "a\n");
        assert_eq!(shown(&mut merger, SHOW_PARTIAL), "name? ");
        merger.push(1, Stream::Stdout, b"b\n", SHOW_PARTIAL);
        merger.push(1, Stream::Stderr, b"elsewhere\n", SHOW_PARTIAL);
        assert_eq!(shown(&mut merger, SHOW_PARTIAL), "elsewhere\n");
        assert_eq!(merger.deadline(), Some(SHOW_PARTIAL + HOLD_LINES));
        assert_eq!(shown(&mut merger, SHOW_PARTIAL + HOLD_LINES), "b\n");
    }

    #[test]
    fn lines_cut_anywhere_come_out_whole() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut merger = Merger::new([Mode::Plain, Mode::Lines][seed as usize % 2], true);
            let texts = ["aaaaaaa\n", "bbbbbbb\n", "ccccccc\n"].map(|line| line.repeat(9));
            let mut left = texts.each_ref().map(|text| text.as_bytes());
            let (mut now, mut merged) = (Duration::ZERO, String::new());
            while left.iter().any(|text| !text.is_empty()) {
                for (rank, text) in (0..).zip(&mut left).filter(|(_, text)| !text.is_empty()) {
                    let piece = text.split_off(..random.usize(1..=text.len().min(12))).unwrap();
                    merger.push(rank, Stream::Stdout, piece, now);
                    now += Duration::from_millis(random.u64(..50));
                    merged += &shown(&mut merger, now);
                }
            }
            merged += &shown(&mut merger, Duration::MAX);
            let mut lines: Vec<_> = merged.split_inclusive('\n').collect();
            lines.sort_unstable();
            assert_eq!(lines.concat(), texts.concat(), "seed {seed}");
        }
    }
}
