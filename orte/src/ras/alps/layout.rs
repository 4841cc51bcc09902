//! The layout file, which `share/alps-layout.c` prints: the sizes of ALPS's records and the places
//! of their fields, which only a site's own header knows.

use std::collections::HashMap;

use opal::help::Result;
use opal::mca::strip_comments;

use crate::error;

/// The version of the layout file's own format.
const FORMAT: usize = 1;

const REMEDY: &str = "print the file again with alps-layout";

/// An unsigned integer, in the host's byte order, that lies within its record.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    offset: usize,
    size: usize,
}

impl Field {
    pub fn read(self, record: &[u8]) -> u64 {
        let bytes = record[self.offset..][..self.size].iter();
        let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if cfg!(target_endian = "big") { bytes.fold(0, append) } else { bytes.rfold(0, append) }
    }
}

/// The sizes of the records, in bytes and above 0, and the fields that we read from them.
#[derive(Debug)]
pub struct Layout {
    pub header: usize,
    pub applications: Field,
    pub application: usize,
    pub reservation: Field,
    pub commands: Field,
    pub places: Field,
    pub command: usize,
    pub place: usize,
    pub node: Field,
    /// `None` in the old form, which has a place for each processing element.
    pub elements: Option<Field>,
}

impl Layout {
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let mut values = HashMap::new();
        for (number, line) in (1..).zip(strip_comments(text, file, true)?.lines()) {
            if line.trim().is_empty() {
                continue;
            }
            let (key, numbers) = line.split_once('=').unwrap_or(("", "?"));
            let numbers =
                numbers.split_whitespace().map(|word| word.parse::<u16>().map(usize::from));
            let Ok(numbers) = numbers.collect::<Result<Vec<_>, _>>() else {
                return Err(error!("{file}:{number}: expected NAME = NUMBERS; {REMEDY}"));
            };
            if values.insert(key.trim().to_ascii_lowercase(), numbers).is_some() {
                return Err(error!("{file}:{number}: {:.40} is given twice; {REMEDY}", key.trim()));
            }
        }
        let get = |key: &str| values.get(&key.to_ascii_lowercase()).map_or(&[][..], Vec::as_slice);
        let wrong = |key: &str| error!("{file}: {key} is missing or impossible; {REMEDY}");
        let size = |key| match get(key) {
            &[size @ (1..)] => Ok(size),
            _ => Err(wrong(key)),
        };
        let field = |record, name| {
            let key = format!("{record}.{name}");
            match *get(&key) {
                [offset, width @ (1 | 2 | 4 | 8)] if offset + width <= size(record)? => {
                    Ok(Field { offset, size: width })
                }
                _ => Err(wrong(&key)),
            }
        };
        if get("format") != [FORMAT] {
            return Err(error!("{file}: it is not a layout of format {FORMAT}; {REMEDY}"));
        }
        let &[version] = get("appinfo_version") else { return Err(wrong("appinfo_version")) };
        Ok(Self {
            header: size("header")?,
            applications: field("header", "apNum")?,
            application: size("application")?,
            reservation: field("application", "resId")?,
            commands: field("application", "numCmds")?,
            places: field("application", "numPlaces")?,
            command: size("command")?,
            place: size("place")?,
            node: field("place", "nid")?,
            elements: (version > 0).then(|| field("place", "numPEs")).transpose()?,
        })
    }
}
