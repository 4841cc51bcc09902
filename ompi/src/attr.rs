//! Attribute caching: key values, and the attributes that one object holds.
//!
//! `C` stands for a key's callbacks and `V` for a value; both belong to the language binding.
//! Nothing here runs a callback. The binding takes an attribute out and runs its callback with the
//! core released, because callbacks make MPI calls of their own.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Error, ErrorClass, Result};

/// The keys that a program has made. One that it frees stays valid while any attribute has it.
///
/// A number is never given out twice, so a stale key is always recognised.
#[derive(Debug)]
pub struct Keys<C> {
    live: BTreeMap<i32, Key<C>>,
    unused: Range<i32>,
}

#[derive(Debug)]
struct Key<C> {
    callbacks: C,
    attributes: usize,
    freed: bool,
}

impl<C> Keys<C> {
    /// A table that numbers its keys from `numbers`, which must avoid the binding's predefined keys.
    pub const fn new(numbers: Range<i32>) -> Self {
        Self { live: BTreeMap::new(), unused: numbers }
    }

    /// Makes a key.
    pub fn create(&mut self, callbacks: C) -> Result<i32> {
        let key = self.unused.next();
        let key =
            key.ok_or_else(|| Error::new(ErrorClass::Other, "all attribute keys have been used"))?;
        self.live.insert(key, Key { callbacks, attributes: 0, freed: false });
        Ok(key)
    }

    /// The callbacks of a key, unless it is gone or was never made.
    pub fn get(&self, key: i32) -> Option<&C> {
        self.live.get(&key).map(|key| &key.callbacks)
    }

    /// The callbacks of a key, to change them for the attributes that are set from now on.
    pub fn get_mut(&mut self, key: i32) -> Option<&mut C> {
        self.live.get_mut(&key).map(|key| &mut key.callbacks)
    }

    /// Frees a key, which may have been freed before.
    pub fn free(&mut self, key: i32) {
        self.change(key, |key| key.freed = true);
    }

    /// Notes that one more attribute has this key.
    pub fn retain(&mut self, key: i32) {
        self.change(key, |key| key.attributes += 1);
    }

    /// Undoes [`Keys::retain`].
    pub fn release(&mut self, key: i32) {
        self.change(key, |key| key.attributes -= 1);
    }

    fn change(&mut self, number: i32, change: impl FnOnce(&mut Key<C>)) {
        let Some(key) = self.live.get_mut(&number) else { return };
        change(key);
        if key.freed && key.attributes == 0 {
            self.live.remove(&number);
        }
    }
}

/// A value cached on an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribute<C, V> {
    /// The attribute's key.
    pub key: i32,
    /// The key's callbacks.
    pub callbacks: C,
    /// The cached value.
    pub value: V,
}

/// The attributes of one object, in the order in which they were set.
#[derive(Clone, Debug)]
pub struct Attributes<C, V>(Vec<Attribute<C, V>>);

impl<C, V> Default for Attributes<C, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<C, V> Attributes<C, V> {
    /// The attribute with this key.
    pub fn get(&self, key: i32) -> Option<&Attribute<C, V>> {
        self.0.iter().find(|attribute| attribute.key == key)
    }

    /// Sets an attribute, which becomes the newest, and says whether it replaced one with its key.
    pub fn set(&mut self, attribute: Attribute<C, V>) -> bool {
        let replaced = self.remove(attribute.key);
        self.0.push(attribute);
        replaced
    }

    /// Removes the attribute with this key, and says whether there was one.
    pub fn remove(&mut self, key: i32) -> bool {
        let at = self.0.iter().position(|attribute| attribute.key == key);
        at.map(|at| self.0.remove(at)).is_some()
    }

    /// All attributes, oldest first. An object's attributes are deleted from the other end.
    pub fn all(&self) -> &[Attribute<C, V>] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_key_is_never_valid_again() {
        let mut keys = Keys::new(10..12);
        let first = keys.create("first").unwrap();
        assert_eq!(keys.get(first), Some(&"first"));
        keys.free(first);
        assert_ne!(keys.create("second").unwrap(), first);
        assert_eq!(keys.get(first), None);
        assert_eq!(keys.create("third").unwrap_err().class(), ErrorClass::Other);
    }

    #[test]
    fn attributes_are_ordered_by_their_last_setting() {
        let mut attributes = Attributes::default();
        for (key, value) in [(1, 'a'), (2, 'b'), (3, 'c'), (1, 'd')] {
            attributes.set(Attribute { key, callbacks: (), value });
        }
        attributes.remove(3);
        assert_eq!(attributes.all().iter().map(|held| held.value).collect::<String>(), "bd");
        assert_eq!(attributes.get(1).map(|held| held.value), Some('d'));
        assert_eq!(attributes.get(3), None);
    }
}
