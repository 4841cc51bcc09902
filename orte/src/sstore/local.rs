//! One rank's part of a snapshot: an image of named parts laid end to end, and its metadata.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use opal::help::{Error, Result};

use super::disk::{self, Output};
use super::lines::{self, Reader, Writer};
use super::manifest::{self, Manifest};
use super::{CRS_SELF, CRS_WHOLE, IMAGE, LOCAL_METADATA, Local, local_directory, local_reference};
use crate::error;
use crate::proto::name::Name;

/// How many bytes are checksummed and written at a time: few enough that the write finds them in
/// the cache.
pub(super) const CHUNK: usize = 512 << 10;

/// Writes a rank's files into a pending snapshot's directory, and waits until they are on the
/// disk. A failure leaves none of them.
pub fn write_local(dir: &Path, name: Name, parts: &[(&str, &[u8])]) -> Result<Local> {
    let mut names: Vec<_> = parts.iter().map(|(name, _)| name).collect();
    names.sort_unstable();
    if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(error!("two buffers are named {:?}; give each its own name", pair[0]));
    }
    write_parts(dir, name, CRS_SELF, |out| {
        parts.iter().try_for_each(|(name, bytes)| out.part(name, |out| out.write(bytes)))
    })
}

/// Writes a rank's files durably for the component `crs`, with the parts that `fill` writes one
/// after another. A failure leaves none of the files.
pub fn write_parts(
    dir: &Path,
    name: Name,
    crs: &str,
    fill: impl FnOnce(&mut LocalWriter) -> Result<()>,
) -> Result<Local> {
    let dir = &local_directory(dir, name.rank);
    if !disk::claim_directory(dir)? {
        return Err(error!("{} exists already; check that no other job uses it", dir.display()));
    }
    let write = || {
        let mut metadata = Writer::new();
        metadata.put("Timestamp", lines::timestamp(lines::now()));
        metadata.put("Process", name);
        metadata.put("PID", std::process::id());
        metadata.put("OPAL CRS Component", crs);
        metadata.put("CONTEXT", IMAGE);
        let path = dir.join(IMAGE);
        let mut out = LocalWriter {
            image: Output::create(&path)?,
            metadata,
            hasher: Hasher::new(),
            written: 0,
        };
        fill(&mut out)?;
        let LocalWriter { image, mut metadata, written, .. } = out;
        image.finish()?;
        metadata.put("Timestamp", lines::timestamp(lines::now()));
        let (text, checksum) = metadata.finish()?;
        disk::write(&dir.join(LOCAL_METADATA), &text)?;
        disk::sync_directory(dir)?;
        // The head syncs this too, but on a shared file system that may not cover our entry in it.
        dir.parent().map_or(Ok(()), disk::sync_directory)?;
        Ok(Local { name, crs: crs.into(), bytes: written, checksum })
    };
    write().inspect_err(|_| disk::remove_tree(dir))
}

/// An image that is being written.
pub struct LocalWriter<'a> {
    image: Output<'a>,
    metadata: Writer,
    hasher: Hasher,
    written: u64,
}

impl LocalWriter<'_> {
    /// Makes a part of what `fill` writes.
    pub fn part<T>(&mut self, name: &str, fill: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.written;
        let outcome = fill(self)?;
        self.metadata.put("Part", name);
        self.metadata.put("Bytes", self.written - start);
        self.metadata.put_hex("Part Checksum", std::mem::take(&mut self.hasher).finalize());
        Ok(outcome)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len() as u64;
        bytes.chunks(CHUNK).try_for_each(|chunk| {
            self.hasher.update(chunk);
            self.image.write(chunk)
        })
    }
}

/// Where a named part lies in an image.
#[derive(Debug)]
pub(super) struct Part {
    pub offset: u64,
    pub bytes: u64,
    pub checksum: u32,
}

/// An image whose metadata and size are right. Its contents are not yet checked.
#[derive(Debug)]
pub(super) struct Image {
    pub path: PathBuf,
    pub parts: BTreeMap<String, Part>,
}

impl Image {
    /// The image in a rank's directory, which must be the one that `local` is the receipt for.
    pub fn of(dir: &Path, local: &Local) -> Result<Self> {
        let parts = lines::read(&dir.join(LOCAL_METADATA), |reader| parse(reader, local))?;
        let path = dir.join(IMAGE);
        let (found, wanted) = (disk::inspect(&path)?.len(), local.bytes);
        if found != wanted {
            return Err(error!("{} has {found} bytes instead of {wanted}", path.display()));
        }
        Ok(Self { path, parts })
    }

    pub fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| disk::unreadable(&self.path, &error))
    }

    pub fn read(&self, file: &File, offset: u64, into: &mut [u8]) -> Result<()> {
        file.read_exact_at(into, offset).map_err(|error| disk::unreadable(&self.path, &error))
    }

    pub fn damaged(&self, part: &str) -> Error {
        error!("{}: the checksum of {part:?} is wrong", self.path.display())
    }
}

fn parse(reader: &mut Reader, local: &Local) -> Result<BTreeMap<String, Part>> {
    reader.bytes("Timestamp")?;
    if reader.checksum != local.checksum || reader.with("Process", manifest::name)? != local.name {
        return Err(error!("it belongs to another rank or another snapshot"));
    }
    reader.get::<u32>("PID")?;
    reader.with("OPAL CRS Component", |crs| (crs == local.crs).then_some(()))?;
    reader.literal("CONTEXT", IMAGE)?;
    let mut end = 0u64;
    let parts: BTreeMap<_, _> = reader.each("Part", |reader, key| {
        let (name, bytes, offset) = (reader.get(key)?, reader.get("Bytes")?, end);
        end = end.checked_add(bytes).ok_or_else(|| error!("its parts are impossibly large"))?;
        Ok((name, Part { offset, bytes, checksum: reader.hex("Part Checksum")? }))
    })?;
    reader.bytes("Timestamp")?;
    if end != local.bytes || parts.values().map(|part| part.bytes).sum::<u64>() != end {
        return Err(error!("its parts do not add up to the image's {} bytes", local.bytes));
    }
    Ok(parts)
}

/// A rank's part of a committed snapshot, open to be read.
#[derive(Debug)]
pub struct Saved {
    image: Image,
    file: File,
    size: u32,
    is_whole: bool,
}

impl Saved {
    /// Opens a rank's directory (see [`local_directory`]).
    pub fn open(local_dir: &Path) -> Result<Self> {
        let dir = &disk::absolute(local_dir)?;
        let (_, entry) = Manifest::of(dir.parent().unwrap_or(dir))?;
        let size = entry.locals.len() as u32;
        let is_ours = |local: &&Local| dir.ends_with(local_reference(local.name.rank));
        let Some(local) = entry.locals.iter().find(is_ours) else {
            return Err(error!(
                "{} is not part of its snapshot, which has {}; restart with that many",
                dir.display(),
                crate::util::counted(size, "rank")
            ));
        };
        Self::of(dir, local, size)
    }

    pub(super) fn of(dir: &Path, local: &Local, size: u32) -> Result<Self> {
        if ![CRS_SELF, CRS_WHOLE].contains(&&*local.crs) {
            return Err(error!(
                "{} was saved by the crs component {:?}, which this release lacks; use the \
                 release that wrote it",
                dir.display(),
                local.crs
            ));
        }
        let image = Image::of(dir, local)?;
        Ok(Self { file: image.open()?, image, size, is_whole: local.crs == CRS_WHOLE })
    }

    /// Whether the image is of a whole process, and not of named state.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// The image's file, and the offset at which a part starts in it. Reads from there bypass the
    /// checksum.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn place(&self, name: &str) -> Result<(&File, u64)> {
        let part = self.image.parts.get(name).ok_or_else(|| self.image.damaged(name))?;
        Ok((&self.file, part.offset))
    }

    /// The sequence directory that holds the image.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn sequence(&self) -> &Path {
        self.image.path.ancestors().nth(2).unwrap_or(&self.image.path)
    }

    pub(crate) fn read_all(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len(name).unwrap_or(0)];
        self.read(name, &mut bytes).map(|()| bytes)
    }

    /// The number of ranks in the job that was saved.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The names of the parts, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.image.parts.keys().map(String::as_str)
    }

    /// The size of a part, if there is one of that name.
    pub fn len(&self, name: &str) -> Option<usize> {
        self.image.parts.get(name).and_then(|part| part.bytes.try_into().ok())
    }

    /// Fills `buffer`, which must have the part's size, and checks what it read.
    pub fn read(&self, name: &str, buffer: &mut [u8]) -> Result<()> {
        let Some(part) = self.image.parts.get(name) else {
            return Err(error!("the snapshot has no buffer named {name:?}; check the name"));
        };
        if part.bytes != buffer.len() as u64 {
            return Err(error!(
                "the buffer {name:?} has {} bytes, and in the snapshot it has {}; restart with \
                 the program and the input that were saved",
                buffer.len(),
                part.bytes
            ));
        }
        let mut hasher = Hasher::new();
        for (chunk, offset) in buffer.chunks_mut(CHUNK).zip((part.offset..).step_by(CHUNK)) {
            self.image.read(&self.file, offset, chunk)?;
            hasher.update(chunk);
        }
        if hasher.finalize() == part.checksum { Ok(()) } else { Err(self.image.damaged(name)) }
    }
}
