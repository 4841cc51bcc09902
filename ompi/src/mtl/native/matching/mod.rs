//! The queues of posted receives and of unexpected messages.
//!
//! Most searches end at the head, so both queues start as plain arrays. A search that goes deeper
//! than [`SHALLOW`] moves the entries that it passes into hash tables, where they are older than
//! everything in the array. An entry moves at most once, so matching takes constant time in any
//! order, and traffic that arrives in order never pays for a hash.

mod posted;
mod unexpected;

pub(super) use posted::Posted;
pub(super) use unexpected::Unexpected;

/// How many entries a search compares before it hashes.
const SHALLOW: usize = 8;

#[cfg(test)]
mod tests {
    use opal::class::Slab;

    use super::*;
    use crate::request::{Context, Envelope};

    fn envelope(random: &mut fastrand::Rng, tags: u32) -> Envelope {
        let context = Context::from_bits(random.u64(..2) * 2);
        Envelope { context, source: random.u32(..3), tag: random.u32(..tags) }
    }

    fn pattern(random: &mut fastrand::Rng, tags: u32) -> Envelope {
        envelope(random, tags).in_shape(random.usize(..12).saturating_sub(8))
    }

    /// Runs `step` through phases in which the queue grows and drains.
    fn phases(seed: u64, mut step: impl FnMut(&mut fastrand::Rng, u32, bool)) {
        let mut random = fastrand::Rng::with_seed(seed);
        let tags = [1, 4, 40][seed as usize % 3];
        for round in 0..3000 {
            let grow = random.u8(..10) < [8, 1, 1][round / 200 % 3];
            step(&mut random, tags, grow);
        }
    }

    #[test]
    fn a_message_goes_to_the_oldest_receive_that_takes_it() {
        for seed in 0..30 {
            let (mut queue, mut ids) = (Posted::default(), Slab::new());
            let mut model: Vec<(Envelope, u32)> = Vec::new();
            phases(seed, |random, tags, grow| {
                if grow {
                    let entry = (pattern(random, tags), ids.insert(()) as u32);
                    queue.push(entry.0, entry.1);
                    model.push(entry);
                } else if random.u8(..8) == 0 && !model.is_empty() {
                    let (pattern, id) = model.remove(random.usize(..model.len()));
                    queue.remove(pattern, id);
                    ids.remove(id as usize);
                } else {
                    let message = envelope(random, tags);
                    let at = model.iter().position(|entry| entry.0.accepts(&message));
                    let expected = at.map(|at| model.remove(at).1);
                    assert_eq!(queue.take(&message), expected, "seed {seed}");
                    expected.inspect(|&id| ids.remove(id as usize));
                }
            });
        }
    }

    #[test]
    fn a_receive_gets_the_oldest_message_that_it_takes() {
        for seed in 0..30 {
            let (mut queue, mut ids) = (Unexpected::default(), Slab::new());
            let mut model: Vec<(Envelope, u32)> = Vec::new();
            phases(seed, |random, tags, grow| {
                if grow {
                    let entry = (envelope(random, tags), ids.insert(()) as u32);
                    queue.push(entry.0, entry.1);
                    model.push(entry);
                } else if random.u8(..8) == 0 && !model.is_empty() {
                    let (_, id) = model.remove(random.usize(..model.len()));
                    queue.remove(id);
                    ids.remove(id as usize);
                } else {
                    let pattern = pattern(random, tags);
                    let at = model.iter().position(|entry| pattern.accepts(&entry.0));
                    let expected = at.map(|at| model.remove(at).1);
                    if random.bool() {
                        assert_eq!(queue.find(&pattern), expected, "seed {seed}");
                    }
                    assert_eq!(queue.take(&pattern), expected, "seed {seed}");
                    expected.inspect(|&id| ids.remove(id as usize));
                }
                assert_eq!(queue.is_empty(), model.is_empty());
            });
        }
    }
}
