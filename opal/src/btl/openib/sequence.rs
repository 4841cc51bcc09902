//! The order of a link's frames, which several queue pairs and a ring carry side by side. This also
//! owns the pause in which frames are replayed, and the handshake that closes a connection. It owns
//! no queue pair or clock.

use std::collections::BTreeMap;

use super::head::Control;
use crate::btl::LinkEvent;
use crate::replay::{Arrival, BadAck, ReceiveCounter, SendWindow};

/// The receiving side. It puts frames back in order, and drops those that a replay has doubled.
#[derive(Default)]
pub(super) struct ReceiveState {
    pub delivered: ReceiveCounter,
    early: BTreeMap<u64, Vec<u8>>,
}

impl ReceiveState {
    /// Whether the frame is the next in order, in which case the caller must deliver it.
    #[inline(always)]
    pub fn admit(&mut self, number: u32, frame: &[u8]) -> bool {
        let is_next = number == self.delivered.count() as u32;
        match is_next {
            true => self.delivered.advance(1),
            false => self.keep(number, frame),
        }
        is_next
    }

    /// Keeps a frame for [`ReceiveState::next_early`], unless it has been delivered.
    pub fn keep(&mut self, number: u32, frame: &[u8]) {
        self.early.extend(self.delivered.widen(number).map(|number| (number, frame.to_vec())));
    }

    /// The next frame in order, if it came early. Call this until `None` after each delivery.
    #[inline(always)]
    pub fn next_early(&mut self) -> Option<Vec<u8>> {
        loop {
            let first = self.early.first_entry()?;
            match self.delivered.accept(*first.key()) {
                Arrival::Duplicate => drop(first.remove()),
                Arrival::Next => return Some(first.remove()),
                Arrival::Early => return None,
            }
        }
    }
}

/// How far the two ends are with closing a connection. Each stops and says how many frames it has
/// sent, and then confirms that it has all of the other's. Recovery from a failed lane cancels it.
#[derive(Default)]
struct Closing {
    stopped: bool,
    /// How many frames the peer sent before it stopped.
    theirs: Option<u64>,
    /// Whether we have confirmed the peer's frames, and whether it has confirmed ours.
    confirmed: bool,
    released: bool,
}

/// The sending side, and its pauses. A lost lane may take a `Pause` or a signal with it, so each
/// loss starts the recovery again in a new epoch.
pub(super) struct SendState {
    leads: bool,
    epoch: u64,
    paused: bool,
    /// Whether a `Pause`, or a request for one, must go out on the next lane that is up.
    pause_due: bool,
    closing: Option<Closing>,
    /// Whether frames have ever been free to go.
    pub has_opened: bool,
    /// Numbers the frames. A frame stays in its send slot until the device reports its arrival, so
    /// the window holds only copies of those that a lost lane may not have delivered.
    pub window: SendWindow<Vec<u8>>,
}

impl SendState {
    pub fn new(leads: bool) -> Self {
        let (closing, has_opened, window) = Default::default();
        Self { leads, epoch: 0, paused: true, pause_due: leads, closing, has_opened, window }
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Whether a new frame may go.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.paused && self.window.is_empty()
    }

    pub fn lose_lane(&mut self) {
        (self.paused, self.pause_due, self.closing) = (true, true, None);
    }

    /// The control frame to send and the event to report, if a pause is due now that a lane is up.
    pub fn take_pause(&mut self) -> Option<(Control, Option<LinkEvent>)> {
        std::mem::take(&mut self.pause_due).then(|| match self.leads {
            true => (Control::Pause(self.epoch + 1), self.on_pause(self.epoch + 1)),
            false => (Control::PauseRequest, None),
        })
    }

    pub fn on_pause(&mut self, epoch: u64) -> Option<LinkEvent> {
        (epoch > self.epoch).then(|| {
            (self.epoch, self.paused, self.closing) = (epoch, true, None);
            LinkEvent::Connected { epoch, leads: self.leads }
        })
    }

    pub fn on_pause_request(&mut self) {
        self.pause_due |= self.leads;
    }

    /// Ends the pause, and forgets the first `number` frames. False if there were not so many.
    pub fn resume(&mut self, number: u64) -> bool {
        // The signal of an earlier epoch may have ended this pause already, and a closing begun.
        self.paused = self.closing.as_ref().is_some_and(|it| it.stopped);
        self.has_opened = true;
        self.window.acknowledge(number, drop) != Err(BadAck::NeverSent)
    }

    #[inline(always)]
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    pub fn begin_closing(&mut self) {
        self.closing.get_or_insert_default();
    }

    /// Handles the peer's `Close`. It implies its epoch's `Pause`, which it may have overtaken on
    /// another lane.
    pub fn on_close(&mut self, [epoch, sent]: [u64; 2]) -> Option<LinkEvent> {
        let event = self.on_pause(epoch);
        if epoch == self.epoch {
            self.closing.get_or_insert_default().theirs = Some(sent);
        }
        event
    }

    pub fn on_closed(&mut self, words: [u64; 2]) {
        let is_current = words == [self.epoch, self.window.end()];
        self.closing.iter_mut().for_each(|it| it.released |= it.stopped && is_current);
    }

    /// The next control frame of the closing handshake, given that `received` frames have arrived.
    pub fn close(&mut self, received: u64) -> Option<Control> {
        let may_stop = self.is_open() && !self.pause_due;
        let closing = self.closing.as_mut()?;
        if !closing.stopped {
            (closing.stopped, self.paused) = (may_stop, self.paused || may_stop);
            return may_stop.then_some(Control::Close([self.epoch, self.window.end()]));
        }
        let is_due = !closing.confirmed && closing.theirs == Some(received);
        closing.confirmed |= is_due;
        is_due.then_some(Control::Closed([self.epoch, received]))
    }

    /// Whether the peer may have closed its end, so that nothing more must be posted.
    pub fn has_confirmed(&self) -> bool {
        self.closing.as_ref().is_some_and(|it| it.confirmed)
    }

    pub fn is_closed(&self) -> bool {
        self.closing.as_ref().is_some_and(|it| it.confirmed && it.released)
    }

    /// Notes that the connection has been closed, after all frames have arrived.
    pub fn on_disconnected(&mut self) {
        (self.paused, self.pause_due, self.closing) = (true, self.leads, None);
        _ = self.window.acknowledge(self.window.end(), drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_that_has_stopped_stays_so_whatever_signals_are_late() {
        let (mut leader, mut other) = (SendState::new(true), SendState::new(false));
        assert_eq!(leader.take_pause().map(|(control, _)| control), Some(Control::Pause(1)));
        leader.resume(0);
        leader.begin_closing();
        assert_eq!(leader.close(0), Some(Control::Close([1, 0])));
        assert!(leader.resume(0) && !leader.is_open());

        assert_eq!(other.on_close([1, 0]), Some(LinkEvent::Connected { epoch: 1, leads: false }));
        assert!(other.on_pause(1).is_none() && other.close(0).is_none() && other.resume(0));
        let said = [other.close(0), other.close(0)];
        assert_eq!(said, [Control::Close([1, 0]), Control::Closed([1, 0])].map(Some));
    }

    #[test]
    fn frames_come_out_once_and_in_order_across_the_wrap_of_their_numbers() {
        let mut random = fastrand::Rng::with_seed(1);
        let first = u64::from(u32::MAX) - 200;
        let mut rx = ReceiveState::default();
        rx.delivered.advance(first);
        let mut numbers: Vec<u64> = (first..first + 500).flat_map(|n| [n, n]).collect();
        numbers.chunks_mut(60).for_each(|some| random.shuffle(some));
        let mut delivered = Vec::new();
        for number in numbers {
            if rx.admit(number as u32, &number.to_le_bytes()) {
                delivered.push(number.to_le_bytes().to_vec());
                delivered.extend(std::iter::from_fn(|| rx.next_early()));
            }
        }
        assert!(delivered.into_iter().eq((first..first + 500).map(|n| n.to_le_bytes().to_vec())));
        assert!(rx.early.is_empty());
    }
}
