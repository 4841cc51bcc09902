//! Messages that wait for a receive.

use std::collections::VecDeque;

use opal::class::{KeyedLists, Links, List};

use super::SHALLOW;
use crate::request::Envelope;

/// Envelopes with the ids of their messages, in order of arrival.
#[derive(Default)]
pub struct Unexpected {
    recent: VecDeque<(Envelope, u32)>,
    hashed: List,
    links: Links,
    /// By id, the envelopes of the hashed messages.
    envelopes: Vec<Envelope>,
    /// The hashed messages by the pattern of each shape, once a receive has used that shape.
    tables: [Option<KeyedLists<Envelope>>; Envelope::SHAPES],
}

impl Unexpected {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.hashed.front().is_none()
    }

    #[inline]
    pub fn push(&mut self, envelope: Envelope, id: u32) {
        self.recent.push_back((envelope, id));
    }

    /// All the messages, oldest first.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.hashed.iter(&self.links).chain(self.recent.iter().map(|entry| entry.1))
    }

    /// The oldest message that `pattern` matches.
    pub fn find(&mut self, pattern: &Envelope) -> Option<u32> {
        let hashed = self.hashed.front().and_then(|_| self.table(pattern.shape()).front(pattern));
        hashed.or_else(|| self.search(pattern).map(|at| self.recent[at].1))
    }

    /// Removes the oldest message that `pattern` matches.
    #[inline]
    pub fn take(&mut self, pattern: &Envelope) -> Option<u32> {
        if self.hashed.front().is_some()
            && let Some(id) = self.table(pattern.shape()).pop_front(*pattern)
        {
            self.unhash(id, Some(pattern.shape()));
            return Some(id);
        }
        let at = self.search(pattern)?;
        let entry = if at == 0 { self.recent.pop_front() } else { self.recent.remove(at) };
        entry.map(|entry| entry.1)
    }

    /// The index in `recent` of the oldest message there that `pattern` matches.
    fn search(&mut self, pattern: &Envelope) -> Option<usize> {
        let at = self.recent.iter().take(SHALLOW).position(|entry| pattern.accepts(&entry.0));
        if at.is_some() || self.recent.len() <= SHALLOW {
            return at;
        }
        while !pattern.accepts(&self.recent.front()?.0) {
            self.hash_oldest();
        }
        Some(0)
    }

    #[inline]
    fn table(&mut self, shape: usize) -> &mut KeyedLists<Envelope> {
        self.tables[shape].get_or_insert_with(|| {
            let mut table = KeyedLists::default();
            for id in self.hashed.iter(&self.links) {
                table.push_back(self.envelopes[id as usize].in_shape(shape), id);
            }
            table
        })
    }

    fn hash_oldest(&mut self) {
        let Some((envelope, id)) = self.recent.pop_front() else { return };
        if self.envelopes.len() <= id as usize {
            self.envelopes.resize(id as usize + 1, envelope);
        }
        self.envelopes[id as usize] = envelope;
        self.hashed.push_back(&mut self.links, id);
        for (shape, table) in self.tables.iter_mut().enumerate() {
            if let Some(table) = table {
                table.push_back(envelope.in_shape(shape), id);
            }
        }
    }

    /// Removes a hashed message. `done` is the shape of a table from which it is gone already.
    #[inline]
    fn unhash(&mut self, id: u32, done: Option<usize>) {
        self.hashed.remove(&mut self.links, id);
        for (shape, table) in self.tables.iter_mut().enumerate() {
            if let Some(table) = table.as_mut().filter(|_| done != Some(shape)) {
                table.remove(self.envelopes[id as usize].in_shape(shape), id);
            }
        }
    }

    /// Removes a message that is in the queue.
    pub fn remove(&mut self, id: u32) {
        while !self.recent.is_empty() {
            self.hash_oldest();
        }
        self.unhash(id, None);
    }
}
