//! Receives that wait for a message.

use std::collections::VecDeque;

use opal::class::KeyedLists;

use super::SHALLOW;
use crate::request::Envelope;

/// Patterns with the ids of their requests, in posting order.
#[derive(Default)]
pub struct Posted {
    recent: VecDeque<(Envelope, u32)>,
    hashed: KeyedLists<Envelope>,
    /// How many hashed patterns have each shape. A shape that has none costs no look-up.
    shapes: [u32; Envelope::SHAPES],
    /// By id, the posting order of the hashed receives. It decides between matches of different
    /// shapes.
    order: Vec<u64>,
    next_order: u64,
}

impl Posted {
    #[inline(always)]
    pub fn push(&mut self, pattern: Envelope, id: u32) {
        self.recent.push_back((pattern, id));
    }

    /// Removes the oldest receive that matches `message`.
    #[inline(always)]
    pub fn take(&mut self, message: &Envelope) -> Option<u32> {
        if self.shapes == [0; Envelope::SHAPES] {
            let &(pattern, id) = self.recent.front()?;
            if pattern.accepts(message) {
                self.recent.pop_front();
                return Some(id);
            }
        }
        self.search(message)
    }

    #[inline(never)]
    fn search(&mut self, message: &Envelope) -> Option<u32> {
        let oldest = (0..Envelope::SHAPES)
            .filter(|&shape| self.shapes[shape] != 0)
            .map(|shape| message.in_shape(shape))
            .filter_map(|pattern| Some((pattern, self.hashed.front(&pattern)?)))
            .min_by_key(|&(_, id)| self.order[id as usize]);
        if let Some((pattern, id)) = oldest {
            self.unhash(pattern, id);
            return Some(id);
        }
        let at = self.recent.iter().take(SHALLOW).position(|entry| entry.0.accepts(message));
        if at.is_some() || self.recent.len() <= SHALLOW {
            return self.recent.remove(at?).map(|entry| entry.1);
        }
        while let Some((pattern, id)) = self.recent.pop_front() {
            if pattern.accepts(message) {
                return Some(id);
            }
            self.hash(pattern, id);
        }
        None
    }

    fn hash(&mut self, pattern: Envelope, id: u32) {
        if self.order.len() <= id as usize {
            self.order.resize(id as usize + 1, 0);
        }
        self.order[id as usize] = self.next_order;
        self.next_order += 1;
        self.shapes[pattern.shape()] += 1;
        self.hashed.push_back(pattern, id);
    }

    fn unhash(&mut self, pattern: Envelope, id: u32) {
        self.shapes[pattern.shape()] -= 1;
        self.hashed.remove(pattern, id);
    }

    /// Removes a receive that is in the queue.
    pub fn remove(&mut self, pattern: Envelope, id: u32) {
        while let Some((pattern, id)) = self.recent.pop_front() {
            self.hash(pattern, id);
        }
        self.unhash(pattern, id);
    }
}
