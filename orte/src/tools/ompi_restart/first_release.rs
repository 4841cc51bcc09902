//! Finds the installation for whole processes that the first release saved. Their job carries no
//! copy of it, but their records name the libraries that they had mapped.

use std::env::split_paths;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use opal::help::Result;
use serde::Deserialize;

use super::request::PAGE;
use crate::error;
use crate::sstore::Snapshot;
use crate::sstore::installation::{Digest, is_library};

/// The version of that release's records, and of its launch protocol.
const VERSIONS: (u32, u32) = (1, 6);

/// The first fields of that release's record of a process. They must not follow changes to ours.
#[derive(Deserialize)]
struct Record {
    versions: (u32, u32),
    _machine: (Vec<u32>, Vec<u32>),
    _vdso: (u64, Vec<u8>, Vec<Span>, bool),
    _addresses_and_stack_limit: [u64; 15],
    _program: Option<u64>,
    _directory: OsString,
    _neighbours: Vec<u32>,
    _regions: Vec<Region>,
    files: Vec<Mapped>,
}

type Span = (u64, u64);
type Region = (Span, i32, i32, Vec<i32>, Backing, Vec<Span>);

#[derive(Deserialize)]
#[expect(dead_code, reason = "it is read only to get past it")]
enum Backing {
    Zeros,
    File(Span),
    Object(Span),
}

#[derive(Deserialize)]
struct Mapped {
    path: OsString,
    _identity: (u64, i64),
    bytes: u64,
    _times: (i64, i64),
    checksum: Option<u32>,
}

impl Mapped {
    /// The top of the installation, if this is one of our libraries.
    fn prefix(&self) -> Option<&Path> {
        let path = Path::new(&self.path);
        let lib = path.parent().filter(|it| it.ends_with("lib"))?;
        lib.parent().filter(|_| path.file_name().is_some_and(is_library))
    }

    fn is_named(&self, start: &str) -> bool {
        let name = Path::new(&self.path).file_name().and_then(OsStr::to_str);
        name.is_some_and(|name| name.starts_with(start))
    }

    fn fault(&self) -> Option<String> {
        let (path, bytes, checksum) = (Path::new(&self.path), self.bytes, self.checksum?);
        let what = match Digest::of(path) {
            Ok(digest) if digest == (Digest { bytes, checksum }) => return None,
            Ok(_) => format!("{} has changed", path.display()),
            Err(why) => why.to_string(),
        };
        Some(format!("{what} (it had {bytes} bytes, with the CRC-32 {checksum:08x})"))
    }
}

/// The `ompi-restart` that resumes `snapshot`, or `None` if it is not of that release. `mpirun` is
/// our own.
pub fn restarter(snapshot: &Snapshot, mpirun: &Path) -> Result<Option<PathBuf>> {
    let first = snapshot.locals.first().filter(|_| snapshot.is_whole());
    // A record that cannot be read is reported when the snapshot is verified.
    let bytes = first.and_then(|local| snapshot.read_part(local, "process").ok());
    let record = bytes.and_then(|bytes| postcard::from_bytes::<Record>(&bytes).ok());
    let Some(Record { files, .. }) = record.filter(|it| it.versions == VERSIONS) else {
        return Ok(None);
    };
    let lead = format!(
        "snapshot {} of {} holds whole processes of Skein MPI 0.1.0, which only the installation \
         that saved them can resume",
        snapshot.seq,
        snapshot.global.display()
    );
    // The audit library comes from the launcher's installation. A Rust program may map no library
    // of ours.
    let beside = |start| files.iter().filter(|it| it.is_named(start)).find_map(Mapped::prefix);
    let prefix = beside("libskein_audit.").or_else(|| beside("libskein.")).map(Path::to_owned);
    let Some(prefix) = prefix.or_else(|| on_path(snapshot)) else {
        return Err(error!("{lead}; install that release again, and run its ompi-restart"));
    };
    let libraries = files.iter().filter(|it| it.prefix() == Some(&prefix));
    let mut faults = Vec::from_iter(libraries.filter_map(Mapped::fault));
    let ours = Digest::of(mpirun).ok();
    let [launcher, program] = ["mpirun", PAGE.name].map(|name| prefix.join("bin").join(name));
    faults.extend(match Digest::of(&program).and(Digest::of(&launcher)) {
        Ok(theirs) if Some(theirs) != ours => None,
        Ok(_) => Some(format!("{} is of a later release", launcher.display())),
        Err(why) => Some(why.to_string()),
    });
    if faults.is_empty() {
        return Ok(Some(program));
    }
    let faults = String::from_iter(faults.iter().map(|fault| format!("\n  {fault}")));
    Err(error!(
        "{lead}; put that very build's bin and lib back in {}, on every host, and restart \
         again{faults}",
        prefix.display()
    ))
}

/// The installation that the job's own `PATH` leads to.
fn on_path(snapshot: &Snapshot) -> Option<PathBuf> {
    let path = snapshot.description.programs[0].environment.get(OsStr::new("PATH"))?;
    let bin = split_paths(path).find(|it| it.ends_with("bin") && it.join(PAGE.name).exists())?;
    bin.parent().map(Path::to_owned)
}
