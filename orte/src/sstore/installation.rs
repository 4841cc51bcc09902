//! The copy of the Skein MPI installation that a job's directory keeps for its whole-process
//! snapshots. Their images hold the library's state, and so work with no other build.
//!
//! The head holds its installation's files open from the launch on, so it can read them even if
//! they are replaced. It copies them when the first whole-process snapshot is committed, and each
//! such snapshot has a list that names the copy.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use opal::help::Result;

use super::disk::{self, Output};
use super::lines::{self, Writer};
use crate::error;
use crate::sys::file_key;

/// The subdirectory of a job's directory that holds the copies.
const COPIES: &str = "skein";
/// The prefix of the name of an unfinished copy.
const DRAFT: &str = "new-";
/// The file in a sequence directory that names the copy and lists its files.
const LIST: &str = "installation.data";

/// The file of the running program, even if it has lost its name.
pub const RUNNING: &str = "/proc/self/exe";
/// The one executable, and the names of the links to it.
const LAUNCHER: &str = "bin/mpirun";
const OTHER_NAMES: [&str; 5] =
    ["orted", "opal-restart", "ompi-restart", "ompi-checkpoint", "ompi-ps"];
const SITE_FILES: [&str; 3] =
    ["etc/openmpi-mca-params.conf", "etc/openmpi-mca-params-override.conf", "etc/alps-layout.conf"];

/// Whether a file in an installation's `lib` has the name of one of our libraries.
pub fn is_library(name: &OsStr) -> bool {
    let name = name.to_str().unwrap_or_default();
    (name.starts_with("libskein") || name.starts_with("libmpi")) && name.contains(".so")
}

/// Whether `path` leads to the very file that this process runs.
pub fn is_running(path: &Path) -> bool {
    file_key(path) == file_key(RUNNING)
}

/// The length and the checksum of a file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Digest {
    pub bytes: u64,
    pub checksum: u32,
}

impl Digest {
    pub fn of(path: &Path) -> Result<Self> {
        Self::read(&disk::open_to_read(path)?, path, |_| Ok(()))
    }

    /// Reads an open file from its start, and passes each chunk to `take`.
    pub fn read(
        file: &File,
        path: &Path,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Self> {
        let (mut hasher, mut chunk, mut bytes) = (crc32fast::Hasher::new(), vec![0; 256 << 10], 0);
        loop {
            let count =
                file.read_at(&mut chunk, bytes).map_err(|it| disk::unreadable(path, &it))?;
            if count == 0 {
                return Ok(Self { bytes, checksum: hasher.finalize() });
            }
            hasher.update(&chunk[..count]);
            take(&chunk[..count])?;
            bytes += count as u64;
        }
    }
}

/// A file's length and time, which change when it is overwritten in place.
type Stamp = (u64, i64, i64);

/// An open file of an installation.
struct Source {
    /// The path relative to the installation's prefix.
    name: String,
    path: PathBuf,
    file: File,
}

impl Source {
    fn open(name: &str, path: &Path) -> Result<Self> {
        Ok(Self { name: name.into(), path: path.into(), file: disk::open_to_read(path)? })
    }

    fn stamp(&self) -> Option<Stamp> {
        self.file.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec()))
    }

    fn copy(&self, top: &Path) -> Result<Digest> {
        let path = top.join(&self.name);
        let mut output = Output::create(&path)?;
        let digest = Digest::read(&self.file, &self.path, |bytes| output.write(bytes))?;
        output.finish().map(|()| digest)
    }
}

/// The installation that this process was started from.
pub struct Installation {
    launcher: Result<Source>,
    /// Each library, with the stamp that it had at the launch.
    libraries: Vec<(Option<Stamp>, Source)>,
    site_files: Vec<Source>,
    /// The installation's copy, once that is on disk.
    copied: Option<InstallationCopy>,
}

impl Installation {
    /// Opens the installation's files, but reads none of them yet.
    pub fn hold() -> Self {
        let prefix = opal::mca::installed_prefix();
        let open = |name: &str| Source::open(name, &prefix.as_ref()?.join(name)).ok();
        let entries = prefix.iter().flat_map(|it| it.join("lib").read_dir()).flatten().flatten();
        let entries = entries.filter(|entry| {
            is_library(&entry.file_name()) && entry.file_type().is_ok_and(|kind| kind.is_file())
        });
        let mut names =
            Vec::from_iter(entries.map(|it| format!("lib/{}", it.file_name().display())));
        names.sort_unstable();
        let stamped = |source: Source| (source.stamp(), source);
        Self {
            launcher: Source::open(LAUNCHER, RUNNING.as_ref()),
            libraries: names.iter().filter_map(|name| open(name)).map(stamped).collect(),
            site_files: SITE_FILES.into_iter().filter_map(open).collect(),
            copied: None,
        }
    }

    /// Makes sure that the job's directory has a durable copy, and names it in the snapshot that
    /// is about to be committed in `sequence`.
    pub fn copy_for(&mut self, sequence: &Path) -> Result<()> {
        let copied = match self.copied.take().filter(InstallationCopy::is_present) {
            Some(copied) => copied,
            None => self.copy(&copies(sequence))?,
        };
        let mut out = Writer::new();
        out.put_bytes("Installation", copied.top.file_name().unwrap_or_default());
        out.put("Release", &copied.release);
        for (name, digest) in &copied.files {
            out.put("File", name);
            out.put("Bytes", digest.bytes);
            out.put_hex("File Checksum", digest.checksum);
        }
        self.copied = Some(copied);
        disk::write(&sequence.join(LIST), out.finish()?.0)?;
        disk::sync_directory(sequence)
    }

    fn copy(&self, copies: &Path) -> Result<InstallationCopy> {
        let launcher = self.launcher.as_ref().map_err(|why| {
            error!("mpirun cannot copy itself into the job's directory: {why}; make it readable")
        })?;
        // A library that has been overwritten is no longer of this build, and no live rank has it
        // mapped.
        let unchanged = self.libraries.iter().filter(|(then, it)| it.stamp() == *then);
        let sources = Vec::from_iter([launcher].into_iter().chain(unchanged.map(|(_, it)| it)));
        let (mut files, mut build) = (Vec::new(), crc32fast::Hasher::new());
        for source in &sources {
            let digest = Digest::read(&source.file, &source.path, |_| Ok(()))?;
            build
                .update(format!("{} {} {}\n", source.name, digest.bytes, digest.checksum).as_ref());
            files.push((source.name.clone(), digest));
        }
        let release = String::from(env!("CARGO_PKG_VERSION"));
        let top = copies.join(format!("{release}-{:08x}", build.finalize()));
        let copied = InstallationCopy { top, release, files };
        if copied.verify().is_err() {
            // A head that was killed while it copied may have left an unfinished copy.
            let entries = copies.read_dir().into_iter().flatten().flatten();
            let drafts = entries.filter(|it| it.file_name().to_string_lossy().starts_with(DRAFT));
            drafts.for_each(|draft| disk::remove_tree(&draft.path()));
            copied.write(&sources, &self.site_files)?;
        }
        Ok(copied)
    }
}

/// The copy that a snapshot names.
#[derive(Debug, Clone)]
pub struct InstallationCopy {
    /// The copy's directory, which is laid out like an installation.
    pub top: PathBuf,
    pub release: String,
    /// The launcher, then the libraries.
    files: Vec<(String, Digest)>,
}

impl InstallationCopy {
    /// The copy that the snapshot in `sequence` names, if it names one.
    pub fn of(sequence: &Path) -> Result<Option<Self>> {
        let list = &sequence.join(LIST);
        if disk::is_absent(list) {
            return Ok(None);
        }
        let below = |text: &str| {
            let is_below =
                Path::new(text).components().all(|it| matches!(it, Component::Normal(_)));
            (is_below && !text.is_empty()).then(|| text.to_owned())
        };
        lines::read(list, |reader| {
            let top = copies(sequence).join(reader.with("Installation", below)?);
            let release = reader.get("Release")?;
            let files: Vec<_> = reader.each("File", |reader, key| {
                let (name, bytes) = (reader.with(key, below)?, reader.get("Bytes")?);
                Ok((name, Digest { bytes, checksum: reader.hex("File Checksum")? }))
            })?;
            match files.first() {
                Some((name, _)) if name == LAUNCHER => Ok(Some(Self { top, release, files })),
                _ => Err(error!("its first file is not {LAUNCHER}")),
            }
        })
    }

    /// Whether the executable `mpirun` is of the same build as this copy.
    pub fn has_launcher(&self, mpirun: &Path) -> bool {
        Digest::of(mpirun).is_ok_and(|digest| digest == self.files[0].1)
    }

    /// Checks every byte of the copy.
    pub fn verify(&self) -> Result<()> {
        self.files.iter().try_for_each(|(name, digest)| {
            let path = self.top.join(name);
            let is_same = Digest::of(&path)? == *digest;
            is_same.then_some(()).ok_or_else(|| error!("{} has changed", path.display()))
        })
    }

    fn is_present(&self) -> bool {
        self.files.iter().all(|(name, digest)| {
            disk::inspect(&self.top.join(name)).is_ok_and(|file| file.len() == digest.bytes)
        })
    }

    /// Whether the copy can run where it is. A file system may forbid executables, a job's
    /// directory may have lost its modes or links in being copied, and `LD_AUDIT` cannot hold a
    /// colon.
    pub fn can_run(&self) -> bool {
        let runs = |name| access(&self.top.join("bin").join(name), AccessFlags::X_OK).is_ok();
        !self.top.to_string_lossy().contains(':') && OTHER_NAMES.into_iter().all(runs)
    }

    /// Returns the same build in the directory `parent`, and copies it there if it is not there
    /// yet.
    pub fn unpack(&self, parent: &Path) -> Result<Self> {
        let there =
            Self { top: parent.join(self.top.file_name().unwrap_or_default()), ..self.clone() };
        if there.verify().is_err() || !there.can_run() {
            let open = |name: &str| Source::open(name, &self.top.join(name));
            let sources =
                self.files.iter().map(|(name, _)| open(name)).collect::<Result<Vec<_>>>()?;
            let site_files = Vec::from_iter(SITE_FILES.into_iter().flat_map(open));
            there.write(&Vec::from_iter(&sources), &site_files)?;
        }
        Ok(there)
    }

    /// Writes the copy. It appears atomically, by a rename, and replaces a damaged one.
    fn write(&self, sources: &[&Source], site_files: &[Source]) -> Result<()> {
        let parent = self.top.parent().unwrap_or(&self.top);
        let draft =
            &parent.join(format!("{DRAFT}{:08x}", u32::from_le_bytes(crate::sys::random()?)));
        let directories = ["bin", "lib", "etc", ""].map(|name| draft.join(name));
        let fill = || {
            directories.iter().try_for_each(|it| disk::make_directories(it))?;
            for (source, (_, digest)) in sources.iter().zip(&self.files) {
                if source.copy(draft)? != *digest {
                    return Err(error!("{} changed while it was copied", source.path.display()));
                }
            }
            site_files.iter().try_for_each(|source| source.copy(draft).map(drop))?;
            disk::make_program(&draft.join(LAUNCHER), &OTHER_NAMES);
            directories.iter().try_for_each(|it| disk::sync_directory(it))?;
            // Another restart may have unpacked the same build meanwhile, and be running it.
            if self.verify().is_err() || !self.can_run() {
                disk::remove_tree(&self.top);
                disk::rename(draft, &self.top).or_else(|error| self.verify().map_err(|_| error))?;
            }
            disk::sync_directory(parent)
        };
        let outcome = fill();
        disk::remove_tree(draft);
        outcome
    }
}

fn copies(sequence: &Path) -> PathBuf {
    sequence.with_file_name(COPIES)
}

/// Where the job of the snapshot in `sequence` may have a copy of the library at `path`.
#[cfg(target_arch = "x86_64")]
pub fn libraries(sequence: &Path, path: &Path) -> Vec<PathBuf> {
    let Some(name) = path.file_name().filter(|name| is_library(name)) else { return Vec::new() };
    let copies = copies(sequence).read_dir().into_iter().flatten().flatten();
    copies.map(|copy| copy.path().join("lib").join(name)).collect()
}

/// Changes a daemon's command to start the `orted` of the copy that the snapshot in `sequence`
/// names, if the `orted` in the command is no longer the running executable.
pub fn redirect_daemon(command: &mut [std::ffi::OsString], sequence: &Path) {
    let is_stale = |word: &Path| word.is_absolute() && word.ends_with("orted") && !is_running(word);
    for word in command.iter_mut().filter(|word| is_stale(word.as_ref())) {
        let copied = InstallationCopy::of(sequence).ok().flatten();
        if let Some(copied) = copied.filter(InstallationCopy::can_run) {
            *word = copied.top.join("bin/orted").into();
        }
    }
}
