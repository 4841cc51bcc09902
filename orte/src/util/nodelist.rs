//! Slurm's compressed lists of nodes (`rack[0-1]_n[01-04,9]`) and of counts (`2(x3),1`). A list's
//! size is checked before anything is expanded.

use std::ops::RangeInclusive;

use opal::help::Result;

use super::{NODE_LIMIT, count};
use crate::error;

/// The longest name of a host.
const NAME_LIMIT: usize = 255;

/// Text, and then the numbers of a bracket with the width of each range.
type Part<'a> = (&'a str, Vec<(RangeInclusive<u64>, usize)>);

/// The names in a node list, in order.
pub fn expand(list: &str) -> Result<Vec<String>> {
    let mut in_bracket = false;
    let items = list.split(|c| {
        in_bracket = c == '[' || (in_bracket && c != ']');
        c == ',' && !in_bracket
    });
    let items: Vec<_> = items.map(|item| parts(item.trim())).collect::<Result<_>>()?;
    if items.iter().map(|parts| size(parts)).fold(0, u64::saturating_add) > NODE_LIMIT as u64 {
        return Err(too_many());
    }
    let mut all = Vec::new();
    for parts in items {
        let mut names = vec![String::new()];
        for (text, ranges) in parts {
            let numbers = ranges.into_iter().flat_map(|(range, width)| {
                range.map(move |number| format!("{text}{number:0width$}"))
            });
            let mut endings: Vec<_> = numbers.collect();
            if endings.is_empty() {
                endings.push(text.into());
            }
            let longer = names.iter().flat_map(|name| endings.iter().map(|end| name.clone() + end));
            names = longer.collect();
        }
        all.append(&mut names);
    }
    Ok(all)
}

fn too_many() -> opal::help::Error {
    error!("it stands for more than the limit of {NODE_LIMIT} hosts")
}

fn size(parts: &[Part]) -> u64 {
    let choices = parts.iter().map(|(_, ranges)| {
        let lengths =
            ranges.iter().map(|(range, _)| (range.end() - range.start()).saturating_add(1));
        lengths.fold(0, u64::saturating_add).max(1)
    });
    choices.fold(1, u64::saturating_mul)
}

fn parts(item: &str) -> Result<Vec<Part<'_>>> {
    let bad = |why: &str| error!("\"{item:.40}\" {why}");
    let (mut parts, mut rest) = (Vec::new(), item);
    while let Some((text, opened)) = rest.split_once('[') {
        let (inside, after) = opened.split_once(']').ok_or_else(|| bad("lacks a \"]\""))?;
        let ranges: Option<_> = inside.split(',').map(range).collect();
        parts.push((text, ranges.ok_or_else(|| bad("has a range that is not like 1-4"))?));
        rest = after;
    }
    parts.push((rest, Vec::new()));
    let shortest =
        |(text, ranges): &Part| text.len() + ranges.iter().map(|r| r.1).max().unwrap_or(0);
    match parts.iter().map(shortest).sum() {
        0 => Err(error!("a name is missing")),
        1..=NAME_LIMIT => Ok(parts),
        _ => Err(bad("is too long for a name")),
    }
}

fn range(text: &str) -> Option<(RangeInclusive<u64>, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
    let range = number(first)?..=number(last)?;
    (!range.is_empty()).then_some((range, first.len()))
}

/// The counts in a list such as `2(x3),1`.
pub fn counts(list: &str) -> Result<Vec<u32>> {
    let mut counts = Vec::new();
    for item in list.split(',') {
        let repeated = item.trim().strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (each, times) = repeated.unwrap_or((item, "1"));
        let length = counts.len() + count(times)? as usize;
        if length > NODE_LIMIT {
            return Err(too_many());
        }
        counts.resize(length, count(each)?);
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_keep_their_width_and_form_a_product() {
        for (list, expected) in [
            ("lx[15,18,32-33],b", "lx15 lx18 lx32 lx33 b"),
            ("n[008-010,9-10]", "n008 n009 n010 n9 n10"),
            ("r[0-1]_b[1-2]x", "r0_b1x r0_b2x r1_b1x r1_b2x"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), expected);
        }
        assert_eq!(counts("2(x3),1").unwrap(), [2, 2, 2, 1]);
    }

    #[test]
    fn the_limit_is_exact_and_needs_no_expansion() {
        assert_eq!(expand("a[0-255]b[0-255]").unwrap().len(), NODE_LIMIT);
        let endless = "n[0-18446744073709551615]";
        for list in ["a[0-255]b[0-255],c", endless, &endless.repeat(9)] {
            assert_eq!(expand(list), Err(too_many()), "{list}");
        }
        assert_eq!(counts("1(x65536),1"), Err(too_many()));
    }

    #[test]
    fn malformed_lists_are_refused() {
        for list in ["", "a,", "a[1-", "a[]", "a[2-1]", "a[1,]", "a[[1]]", "a[x]", "a[+1]"] {
            assert!(expand(list).is_err(), "{list}");
        }
        for list in ["", "2,", "2(x", "2(x3", "2(3)", "0", "2(x0)", "-1"] {
            assert!(counts(list).is_err(), "{list}");
        }
    }
}
