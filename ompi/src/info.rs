//! Info objects: key and value pairs that keep the order in which their keys were first set.
//!
//! Keys and values are bytes, because a C program's text need not be UTF-8. Their length limits
//! belong to an ABI and are not known here.

/// The key and value by which an object says what kinds of memory it takes as buffers.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

/// An ordered store of hints.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Info {
    /// An info object with no keys.
    pub const fn new() -> Self {
        Self { pairs: Vec::new() }
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    /// Whether no key is set.
    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Sets a key. One that is set already keeps its place.
    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref().to_vec());
        match self.position(key) {
            Some(at) => self.pairs[at].1 = value,
            None => self.pairs.push((key.to_vec(), value)),
        }
    }

    /// Sets every key that `other` has.
    pub fn update(&mut self, other: &Self) {
        for (key, value) in &other.pairs {
            self.set(key, value);
        }
    }

    /// The value of a key.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.position(key.as_ref()).map(|at| &self.pairs[at].1[..])
    }

    /// Removes a key, and returns the value that it had.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.position(key.as_ref()).map(|at| self.pairs.remove(at).1)
    }

    /// The key at index `n`.
    pub fn nth_key(&self, n: usize) -> Option<&[u8]> {
        self.pairs.get(n).map(|(key, _)| &key[..])
    }

    fn position(&self, key: &[u8]) -> Option<usize> {
        self.pairs.iter().position(|(held, _)| held == key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_first_place() {
        let mut info = Info::new();
        for (key, value) in [("b", "1"), ("a", "2"), ("c", "3"), ("b", "4")] {
            info.set(key, value);
        }
        assert_eq!(info.remove("a"), Some(b"2".to_vec()));
        assert_eq!(info.remove("a"), None);
        assert_eq!([0, 1, 2].map(|n| info.nth_key(n)), [Some(&b"b"[..]), Some(b"c"), None]);
        assert_eq!(info.get("b"), Some(&b"4"[..]));
        assert_eq!(info.get("B"), None);
    }

    #[test]
    fn text_need_not_be_utf8() {
        let mut info = Info::new();
        info.set(b"caf\xe9", b" \xff ");
        assert_eq!(info.get(b"caf\xe9"), Some(&b" \xff "[..]));
    }
}
