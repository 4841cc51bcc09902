//! Parses an `appinfo` file: a header, then for each application its record, its commands and its
//! places. Does no I/O.

use std::collections::BTreeMap;

use super::layout::Layout;
use crate::util::{NODE_LIMIT, RANK_LIMIT};

/// The slots of each node, by its id.
pub type SlotsByNode = BTreeMap<u32, u32>;

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// A fault that may be gone when the file is read again.
    Transient(String),
    Permanent(String),
}

/// The places of the first application in `reservation`. All records must lie within `bytes`.
pub fn places(mut bytes: &[u8], layout: &Layout, reservation: u64) -> Result<SlotsByNode, Fault> {
    let mut take = |count: u64, size: usize| {
        let length = usize::try_from(count).ok().and_then(|count| count.checked_mul(size));
        let taken = length.and_then(|length| bytes.split_off(..length));
        taken.ok_or_else(|| Fault::Transient("it is shorter than its counts say".into()))
    };
    let mut ours = None;
    for _ in 0..layout.applications.read(take(1, layout.header)?) {
        let application = take(1, layout.application)?;
        take(layout.commands.read(application), layout.command)?;
        let places = take(layout.places.read(application), layout.place)?;
        if layout.reservation.read(application) == reservation {
            ours.get_or_insert(places);
        }
    }
    let fault = |what: &str| Fault::Permanent(format!("reservation {reservation} {what}"));
    let mut nodes = SlotsByNode::new();
    for place in ours.ok_or_else(|| fault("is not in it"))?.chunks_exact(layout.place) {
        let id =
            i32::try_from(layout.node.read(place)).map_err(|_| fault("has a negative node"))?;
        let slots = nodes.entry(id as u32).or_default();
        let total = match layout.elements {
            None => u64::from(*slots) + 1,
            Some(_) if *slots > 0 => return Err(fault(&format!("lists node {id} twice"))),
            Some(elements) => elements.read(place),
        };
        if !(1..=RANK_LIMIT.into()).contains(&total) {
            return Err(fault(&format!("gives node {id} {total} slots")));
        }
        *slots = total as u32;
        if nodes.len() > NODE_LIMIT {
            return Err(fault(&format!("has more than the limit of {NODE_LIMIT} hosts")));
        }
    }
    if nodes.is_empty() { Err(fault("has no nodes")) } else { Ok(nodes) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::mutations;

    const LAYOUT: &str = "format = 1\nappinfo_version = 1\nheader = 4\nheader.apNum = 0 4\n\
        application = 12\napplication.resId = 0 4\napplication.numCmds = 4 4\n\
        application.numPlaces = 8 4\ncommand = 4\nplace = 8\nplace.nid = 0 4\nplace.numPEs = 4 4";

    fn file(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    fn sample() -> Vec<u8> {
        file(&[2, 7, 1, 2, 0, 30, 4, 9, 2, 8, 0, 1, 5, 5])
    }

    fn is_sound(places: SlotsByNode) -> bool {
        !places.is_empty() && places.values().all(|slots| (1..=RANK_LIMIT).contains(slots))
    }

    #[test]
    fn a_file_cut_anywhere_is_short() {
        let (layout, bytes) = (Layout::parse(LAYOUT, "f").unwrap(), sample());
        assert_eq!(places(&bytes, &layout, 7), Ok([(9, 2), (30, 4)].into()));
        for end in 0..bytes.len() {
            assert!(matches!(places(&bytes[..end], &layout, 7), Err(Fault::Transient(_))), "{end}");
        }
    }

    #[test]
    fn impossible_places_are_refused() {
        let layout = Layout::parse(LAYOUT, "f").unwrap();
        for words in [&[0][..], &[1, 3, 0], &[1, 3, !0], &[1, !0, 1], &[2, 3, 1, 3, 1]] {
            let bytes = file(&[&[1, 7, 0], words].concat());
            assert!(matches!(places(&bytes, &layout, 7), Err(Fault::Permanent(_))), "{words:?}");
        }
    }

    #[test]
    fn damaged_files_and_layouts_give_an_error_or_sound_places() {
        let mut random = fastrand::Rng::with_seed(3);
        for text in [LAYOUT.into(), LAYOUT.replace("version = 1", "version = 0")] {
            let layout = Layout::parse(&text, "f").unwrap();
            for _ in 0..5000 {
                let mut bytes = sample();
                for _ in 0..random.usize(1..4) {
                    let at = random.usize(..bytes.len());
                    bytes[at] = [0, 1, 0xff, random.u8(..)][random.usize(..4)];
                }
                assert!(places(&bytes, &layout, 7).ok().is_none_or(is_sound));
            }
        }
        for text in mutations(LAYOUT) {
            match Layout::parse(&text, "f") {
                Ok(layout) => assert!(places(&sample(), &layout, 7).ok().is_none_or(is_sound)),
                Err(error) => assert!(error.to_string().starts_with("f:")),
            }
        }
        assert!((0..LAYOUT.len()).all(|end| Layout::parse(&LAYOUT[..end], "f").is_err()));
    }
}
