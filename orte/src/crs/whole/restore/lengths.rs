//! The length of a file that ranks on several hosts write. A host that has not written last may
//! have seen too short a one, so the file is cut back to the longest.

use std::collections::BTreeMap;
use std::ffi::OsString;

use opal::help::Result;

use super::super::files::Use;
use super::super::image::encode;
use super::super::record::{Identity, OpenFile, Record, Source, Target};
use crate::client::Client;

const SEEN: &str = "crs.whole.seen.1";
const LONGEST: &str = "crs.whole.longest.1";

#[derive(Default)]
pub struct Lengths(BTreeMap<(OsString, Identity), u64>);

impl Lengths {
    fn of(client: &Client, rank: u32, key: &str) -> Result<Self> {
        let found = client.get(rank, key)?.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        Ok(Self(found.unwrap_or_default()))
    }

    /// The first step. A fence follows each.
    pub fn offer(record: &Record, client: &Client) -> Result<()> {
        let written = record.descriptors.iter().filter_map(|it| match &it.source {
            Source::Opened { target: Target::File(file), flags, offset, .. } => {
                let is_written = Use::of(*flags, *offset, file.len) != Use::Reading;
                is_written.then(|| ((file.path.clone(), file.identity), file.len))
            }
            _ => None,
        });
        client.put(SEEN, &encode(&BTreeMap::from_iter(written)))
    }

    /// The second, in which rank 0 lists the files that the ranks disagree on.
    pub fn compare(client: &Client) -> Result<()> {
        if client.job().name().rank != 0 {
            return Ok(());
        }
        let (mut first, mut longest) = (BTreeMap::new(), BTreeMap::new());
        for rank in 0..client.job().size() {
            for (file, len) in Self::of(client, rank, SEEN)?.0 {
                let first = *first.entry(file.clone()).or_insert(len);
                if first != len {
                    let longest = longest.entry(file).or_insert(first);
                    *longest = len.max(*longest);
                }
            }
        }
        client.put(LONGEST, &encode(&longest))
    }

    /// The third.
    pub fn agreed(client: &Client) -> Result<Self> {
        Self::of(client, 0, LONGEST)
    }

    pub fn of_file(&self, file: &OpenFile) -> u64 {
        self.0.get(&(file.path.clone(), file.identity)).copied().unwrap_or(file.len)
    }
}
