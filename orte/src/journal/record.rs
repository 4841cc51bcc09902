//! The entries of a log, as they are stored: in postcard's encoding, so the order of fields and
//! variants is the format. `docs/snapshot-format.md` describes it.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::proto;
use crate::sys::inode::{Identity, Status};

/// The version of a log and of a table of leases.
pub const VERSION: u32 = 1;

/// The host that has written a log. In the log's header, it follows the version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub hostname: String,
    /// The kernel's random number for this boot. Hosts that share it share their page cache.
    pub boot: String,
}

impl Author {
    pub fn here() -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { hostname: crate::sys::hostname(), boot: boot.trim().into() }
    }
}

/// What a name in a directory stands for.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub enum Node {
    #[default]
    Absent,
    File(Identity),
    Directory {
        mode: u32,
    },
    Symlink(OsString),
    /// A named pipe or a socket. The mode includes the kind.
    Special {
        mode: u32,
    },
}

impl Node {
    /// The node at `path` now, and its status if there is one.
    pub fn at(path: &Path) -> io::Result<(Self, Option<Status>)> {
        // An NFS client trusts what it knows of a name until it has seen the directory change.
        let _ = path.parent().map(Status::behind);
        let status = match Status::at(path) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ESTALE) => return Ok((Self::Absent, None)),
            status => status?,
        };
        let node = match status.kind {
            libc::S_IFREG => Self::File(status.identity()),
            libc::S_IFDIR => Self::Directory { mode: status.mode },
            libc::S_IFLNK => Self::Symlink(path.read_link()?.into()),
            kind => Self::Special { mode: kind | status.mode },
        };
        Ok((node, Some(status)))
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }
}

/// What a change of a file alters, besides its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub len: u64,
    pub modified: i64,
    pub mode: u32,
    pub owner: (u32, u32),
}

impl From<Status> for State {
    fn from(Status { stamp, mode, owner, .. }: Status) -> Self {
        Self { len: stamp.len, modified: stamp.modified, mode, owner }
    }
}

/// The device of a file system that is local to the log's host, or `None` for a shared one.
pub type Volume = Option<u64>;

/// One fact in a log. A record that announces a change is written before the change, which may then
/// fail or never come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// The job is about to change what this name stands for.
    Naming { path: OsString, volume: Volume, before: Node },
    /// The job has changed the name.
    Named { path: OsString, after: Node },
    /// The job has created this file.
    Created(Identity),
    /// The job is about to delete one of this file's `links` names. If that may be the last,
    /// `store` is the number of the log's store that is a link to the file or a copy of it.
    Kept { file: Identity, store: Option<u32>, state: State, links: u32 },
    /// The job is about to change this file, which has no path if it has been deleted.
    Changing { file: Identity, path: Option<OsString>, volume: Volume, before: State },
    /// The job has changed the file.
    Changed { file: Identity, after: State },
    /// The old contents of a range are at `at` in the log's store with this number.
    Saved { file: Identity, range: Range<u64>, store: u32, at: u64 },
    /// The job sets the file's mode, owner or times.
    Sets(Identity),
    /// The job writes to `range`, or appends `appended` bytes.
    Writes { file: Identity, range: Range<u64>, appended: u64 },
    /// An undo has cut the file to this length, so what was written beyond it is gone.
    Truncated { file: Identity, len: u64 },
    /// The job's writes under this grant are noted in the table of leases with this name.
    Leased { file: Identity, table: String, grant: u64 },
    /// The undo has made a copy to stand for a file that was deleted.
    Replaced { file: Identity, copy: Identity },
    /// A change could not be recorded. Without a path, it may be of any file.
    Unrecorded { path: Option<OsString>, why: String },
    /// Changes are not watched on this host. A later [`Record::Still`] says that there were none.
    Unwatched { why: String },
    /// The ranks have ended without running since the cut.
    Still,
    /// Whether each change from now on is announced on the disk before it is made.
    Synced(bool),
    /// The job may go on changing files for the length of a lease.
    Renewed,
    /// The log is complete.
    Sealed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Nanoseconds since 1970, by the head's clock. The clock is read after the record's facts have
    /// been observed, so a record that shows a change is later than the change's announcement.
    pub time: i64,
    pub record: Record,
}

/// Appends a frame: the length and the checksum of the value's encoding, and that encoding.
pub fn frame(value: &impl Serialize, out: &mut Vec<u8>) {
    let bytes = proto::to_bytes(value);
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend(crc32fast::hash(&bytes).to_le_bytes());
    out.extend(bytes);
}

/// Takes the first frame off `rest` and returns its contents. Returns `None` at the end, and for a
/// last frame that a crash has left unfinished.
pub fn unframe<'a>(rest: &mut &'a [u8]) -> io::Result<Option<&'a [u8]>> {
    let Some((head, body)) = rest.split_first_chunk::<8>() else { return Ok(None) };
    let [len, sum] = [0, 4].map(|at| u32::from_le_bytes([0, 1, 2, 3].map(|byte| head[at + byte])));
    // No record is longer than two paths, so a greater length is damage and not a torn end.
    let (contents, after) = body.split_at(body.len().min(len.min(1 << 14) as usize));
    if len != 0 && contents.len() == len as usize && crc32fast::hash(contents) == sum {
        *rest = after;
        Ok(Some(contents))
    } else if len <= 1 << 14 && after.iter().all(|&byte| byte == 0) {
        Ok(None)
    } else {
        Err(io::Error::other("it is damaged"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(mut bytes: &[u8]) -> Option<usize> {
        std::iter::from_fn(|| unframe(&mut bytes).transpose())
            .try_fold(0, |n, it| it.ok().map(|_| n + 1))
    }

    #[test]
    fn a_torn_end_is_no_damage_and_a_changed_byte_is() {
        let mut bytes = Vec::new();
        ["first", "second"].iter().for_each(|text| frame(text, &mut bytes));
        assert_eq!(count(&bytes), Some(2));
        for len in 14..bytes.len() {
            assert_eq!(count(&bytes[..len]), Some(1));
            assert_eq!(count(&[&bytes[..len], &[0; 100]].concat()), Some(1));
        }
        bytes[10] ^= 1;
        assert_eq!(count(&bytes), None);
    }

    /// If this test fails, the format has changed and needs a new [`VERSION`].
    #[test]
    fn the_encoding_is_that_of_version_1() {
        let (file, path, volume) = (Identity { inode: 1, birth: -2 }, OsString::from("a"), Some(3));
        let state = State { len: 4, modified: 5, mode: 6, owner: (7, 8) };
        let nodes = [
            Node::Absent,
            Node::File(file),
            Node::Directory { mode: 9 },
            Node::Symlink("b".into()),
            Node::Special { mode: 10 },
        ];
        let records = [
            Record::Naming { path: path.clone(), volume, before: Node::Absent },
            Record::Created(file),
            Record::Kept { file, store: Some(11), state, links: 22 },
            Record::Changing { file, path: Some(path.clone()), volume, before: state },
            Record::Changed { file, after: state },
            Record::Saved { file, range: 12..13, store: 14, at: 15 },
            Record::Writes { file, range: 16..17, appended: 18 },
            Record::Truncated { file, len: 19 },
            Record::Sets(file),
            Record::Leased { file, table: "c".into(), grant: 20 },
            Record::Replaced { file, copy: file },
            Record::Unrecorded { path: None, why: "d".into() },
            Record::Unwatched { why: "e".into() },
            Record::Still,
            Record::Synced(true),
            Record::Renewed,
            Record::Sealed,
        ];
        let named = nodes.map(|after| Record::Named { path: path.clone(), after });
        let mut bytes = Vec::new();
        frame(&(VERSION, Author { hostname: "f".into(), boot: "g".into() }), &mut bytes);
        for record in records.into_iter().chain(named) {
            frame(&Entry { time: 21, record }, &mut bytes);
        }
        assert_eq!((bytes.len(), crc32fast::hash(&bytes)), (329, 2_799_137_501));
    }
}
