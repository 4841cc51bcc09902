//! The stored record of a process: everything that a restore needs besides the memory's contents.
//! It is in postcard's encoding, so the order of fields and variants is the format.
//! `docs/snapshot-format.md` describes it.

use std::ffi::OsString;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::sys::inode::{Identity, Stamp};

/// The version of the record, and of the handover to the library inside the image.
pub const VERSION: u32 = 1;

/// The parts of an image.
pub const MEMORY: &str = "memory";
pub const SHARED: &str = "shared";
pub const PROCESS: &str = "process";
pub const TIES: &str = "ties";

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// The launch protocol that the library inside the image speaks.
    pub protocol: u32,
    pub machine: Machine,
    pub vdso: Vdso,
    /// Whether a thread was stopped inside the vDSO.
    pub was_in_vdso: bool,
    /// The first thread's next instruction, stack pointer and thread pointer.
    pub entry: [usize; 3],
    /// The first eleven fields of a `prctl_mm_map`: where code, data, heap and arguments lie.
    pub bounds: [usize; 11],
    pub stack_limit: u64,
    /// The executable's index in `files`, if the dynamic loader starts it and accepts `LD_AUDIT`.
    pub program: Option<usize>,
    pub directory: OsString,
    /// The ranks of the same host.
    pub neighbours: Vec<u32>,
    pub regions: Vec<Region>,
    pub files: Vec<Mapped>,
    pub objects: Vec<Object>,
    pub descriptors: Vec<Descriptor>,
    /// The addresses of words in which a lock names the thread that holds it.
    pub owners: Vec<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    /// The words of `cpuid` that `machine` lists.
    pub features: Vec<u32>,
    /// Where each kind of register lies in a signal's frame, or zero if the kernel leaves it out.
    pub register_offsets: Vec<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Vdso {
    pub start: usize,
    pub code: Vec<u8>,
    /// The mappings of its code and its data.
    pub areas: Vec<Range<usize>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Region {
    pub range: Range<usize>,
    pub protection: i32,
    /// The flags for `mmap`.
    pub flags: i32,
    /// The advice to give with `madvise`.
    pub advice: Vec<i32>,
    pub backing: Backing,
    /// The address ranges whose contents come next in the part `memory`.
    pub stored: Vec<Range<usize>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Backing {
    Zeros,
    File { index: usize, offset: u64 },
    Object { index: usize, offset: u64 },
}

/// A mapped file whose pages are not stored, and which therefore must not change.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mapped {
    pub path: OsString,
    pub stamp: Stamp,
    /// The checksum of all the file's bytes, unless the file is very large.
    pub checksum: Option<u32>,
}

/// Memory that other processes can reach too, or a file that has no name.
#[derive(Debug, Serialize, Deserialize)]
pub struct Object {
    /// The inode and the name together identify the object among the ranks of a host.
    pub inode: u64,
    pub name: OsString,
    pub len: u64,
    pub kind: Kind,
    /// Each stored piece: its offset in the object, and its range in the image's part `shared`.
    pub pieces: Vec<(u64, Range<u64>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// This rank has stored the object.
    Stored,
    /// The rank that made the object has stored it.
    Borrowed,
    /// Every rank that maps the object has stored all of it, and can go on with a copy of its own.
    Divisible,
    /// The object is a file that has a name, and the journal restores its contents.
    Named(Identity),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub number: i32,
    pub closes_on_exec: bool,
    pub source: Source,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Source {
    /// What the launcher passes down under this number.
    Launcher(i32),
    /// The connection to the launcher.
    Link,
    /// Any other descriptor of the library's. A restore replaces it by one that is never ready.
    Library,
    /// A duplicate of the descriptor with this number.
    Duplicate(i32),
    Opened {
        target: Target,
        flags: i32,
        offset: u64,
        locks: Vec<Lock>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Target {
    File(OpenFile),
    /// A directory, or a device that has no state.
    Path(OsString),
    Object(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenFile {
    pub path: OsString,
    pub identity: Identity,
    pub len: u64,
    /// The checksums of some blocks, from the first to the last.
    pub samples: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    /// The `fcntl` command that takes the lock, or `None` for `flock`.
    pub command: Option<i32>,
    pub is_exclusive: bool,
    pub start: i64,
    /// Zero means that the lock extends to the end of the file and beyond.
    pub len: i64,
}

/// What the restorer tells the library inside the image. In memory it is preceded by the number of
/// [`Record::owners`], those addresses, and its own length.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The restorer's memory, which is to be unmapped.
    pub home: Range<usize>,
    /// The launcher's descriptors, as `descriptors::Inherited` has them.
    pub given: Vec<(i32, (u64, u64))>,
    /// The addresses of divisible memory that is now this rank's alone.
    pub detached_segments: Vec<usize>,
    /// The bytes that the restorer's caller passes to the library.
    pub rejoin_info: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this fails, the change needs a new [`VERSION`], and a way to read the old one.
    #[test]
    fn the_encoding_is_that_of_version_1() {
        let identity = Identity { inode: 1, birth: -2 };
        let file = OpenFile { path: "a".into(), identity, len: 3, samples: vec![4] };
        let lock = Lock { command: Some(5), is_exclusive: true, start: 6, len: 7 };
        let opened = |target| Source::Opened { target, flags: 8, offset: 9, locks: vec![lock] };
        let targets = [Target::File(file), Target::Path("b".into()), Target::Object(10)];
        let sources = [Source::Launcher(11), Source::Link, Source::Library, Source::Duplicate(12)];
        let descriptor = |source| Descriptor { number: 13, closes_on_exec: true, source };
        let region = |backing| {
            let (advice, stored) = (vec![14], vec![15..16, 17..18]);
            Region { range: 19..20, protection: 21, flags: 22, advice, backing, stored }
        };
        let object = |kind| Object {
            inode: 23,
            name: "c".into(),
            len: 24,
            kind,
            pieces: vec![(25, 26..27)],
        };
        let (index, offset, stamp) =
            (28, 29, Stamp { identity, len: 30, modified: 31, changed: 32 });
        let backings =
            [Backing::Zeros, Backing::File { index, offset }, Backing::Object { index, offset }];
        let record = Record {
            protocol: 33,
            machine: Machine { features: vec![34], register_offsets: vec![35] },
            vdso: Vdso { start: 36, code: vec![37], areas: vec![38..39, 40..41] },
            was_in_vdso: true,
            entry: [42, 43, 44],
            bounds: [45; 11],
            stack_limit: 46,
            program: Some(47),
            directory: "d".into(),
            neighbours: vec![48],
            regions: backings.map(region).into(),
            files: vec![Mapped { path: "e".into(), stamp, checksum: Some(49) }],
            objects: [Kind::Stored, Kind::Borrowed, Kind::Divisible, Kind::Named(identity)]
                .map(object)
                .into(),
            descriptors: sources.into_iter().chain(targets.map(opened)).map(descriptor).collect(),
            owners: vec![50],
        };
        let handover = Handover {
            home: 51..52,
            given: vec![(53, (54, 55))],
            detached_segments: vec![56],
            rejoin_info: vec![57],
        };
        let bytes = postcard::to_stdvec(&(VERSION, record, handover)).unwrap();
        assert_eq!((bytes.len(), crc32fast::hash(&bytes)), (207, 445_535_055));
    }
}
