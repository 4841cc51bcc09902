//! Doubly linked lists of [`Slab`](super::Slab) indices.
//!
//! The links live beside the values and not in them, so one value can be in several lists at once
//! and leave each in constant time.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use super::FastMap;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Link {
    previous: u32,
    next: u32,
}

/// The links of any number of lists that share no member.
#[derive(Debug, Default)]
pub struct Links(Vec<Link>);

/// The two ends of a list. Every call must be given the same [`Links`].
///
/// ```
/// use opal::class::{Links, List};
///
/// let (mut links, mut list) = (Links::default(), List::default());
/// [4, 0, 2].into_iter().for_each(|member| list.push_back(&mut links, member));
/// list.remove(&mut links, 0);
/// assert!(list.iter(&links).eq([4, 2]));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct List {
    first: u32,
    last: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

impl List {
    /// The oldest member.
    #[inline]
    pub fn front(&self) -> Option<u32> {
        (self.first != NONE).then_some(self.first)
    }

    /// Appends `member`, which must be in no list of `links`.
    #[inline]
    pub fn push_back(&mut self, links: &mut Links, member: u32) {
        let link = Link { previous: self.last, next: NONE };
        if links.0.len() <= member as usize {
            links.0.resize(member as usize + 1, link);
        }
        links.0[member as usize] = link;
        match self.last {
            NONE => self.first = member,
            last => links.0[last as usize].next = member,
        }
        self.last = member;
    }

    /// Removes `member`, which must be in this list.
    #[inline]
    pub fn remove(&mut self, links: &mut Links, member: u32) {
        let Link { previous, next } = links.0[member as usize];
        match previous {
            NONE => self.first = next,
            _ => links.0[previous as usize].next = next,
        }
        match next {
            NONE => self.last = previous,
            _ => links.0[next as usize].previous = previous,
        }
    }

    /// The members, oldest first.
    pub fn iter<'a>(&self, links: &'a Links) -> impl Iterator<Item = u32> + use<'a> {
        std::iter::successors(self.front(), |&member| {
            Some(links.0[member as usize].next).filter(|&next| next != NONE)
        })
    }
}

/// A hash table of first-in, first-out lists. A key takes memory only while its list has members.
///
/// ```
/// let mut queues = opal::class::KeyedLists::default();
/// queues.push_back("tag 5", 1);
/// queues.push_back("tag 5", 0);
/// assert_eq!(queues.pop_front("tag 5"), Some(1));
/// ```
#[derive(Debug)]
pub struct KeyedLists<K> {
    lists: FastMap<K, List>,
    links: Links,
}

impl<K> Default for KeyedLists<K> {
    fn default() -> Self {
        Self { lists: FastMap::default(), links: Links::default() }
    }
}

impl<K: Hash + Eq> KeyedLists<K> {
    /// The oldest member under `key`.
    pub fn front(&self, key: &K) -> Option<u32> {
        self.lists.get(key).and_then(List::front)
    }

    /// Appends `member`, which must be under no key, to the list of `key`.
    #[inline(always)]
    pub fn push_back(&mut self, key: K, member: u32) {
        self.lists.entry(key).or_default().push_back(&mut self.links, member);
    }

    /// Removes the oldest member under `key`.
    #[inline(always)]
    pub fn pop_front(&mut self, key: K) -> Option<u32> {
        let Entry::Occupied(mut entry) = self.lists.entry(key) else { return None };
        let member = entry.get().first;
        if member == entry.get().last {
            entry.remove();
        } else {
            entry.get_mut().remove(&mut self.links, member);
        }
        Some(member)
    }

    /// Removes `member`, which must be under `key`.
    pub fn remove(&mut self, key: K, member: u32) {
        if let Entry::Occupied(mut entry) = self.lists.entry(key) {
            entry.get_mut().remove(&mut self.links, member);
            if entry.get().front().is_none() {
                entry.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_agree_with_vectors() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut lists = KeyedLists::default();
        let (mut all, mut links) = (List::default(), Links::default());
        let mut model: Vec<(u8, u32)> = Vec::new();
        for _ in 0..5000 {
            let member = random.u32(..40);
            if let Some(at) = model.iter().position(|entry| entry.1 == member) {
                lists.remove(model.remove(at).0, member);
                all.remove(&mut links, member);
            } else {
                let key = random.u8(..5);
                model.push((key, member));
                lists.push_back(key, member);
                all.push_back(&mut links, member);
            }
            assert!(all.iter(&links).eq(model.iter().map(|entry| entry.1)));
            for key in 0..5 {
                let oldest = model.iter().find(|entry| entry.0 == key).map(|entry| entry.1);
                assert_eq!(lists.front(&key), oldest);
                assert_eq!(lists.lists.contains_key(&key), oldest.is_some());
            }
        }
    }
}
