//! Describes the mappings of the forked copy, and stores the pages that cannot be read from a file.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use opal::help::Result;
use opal::sys::registry::Resource;

use super::descriptors::{describe_device, unrestorable};
use super::files::{self, Checksums};
use super::forked_copy::ForkedCopy;
use super::gather::{Gathered, Sharing};
use super::lock_owners::{self, REACH};
use super::maps::{self, Area, PAGE};
use super::objects::Objects;
use super::record::{Backing, Kind, Mapped, Region};
use crate::crs::Library;
use crate::error;
use crate::sstore::LocalWriter;
use crate::sys::inode::Identity;

/// How many bytes are read at a time: few enough to stay in the cache until they are written.
const CHUNK: usize = 256 << 10;

/// The flags of `smaps` that `madvise` has set.
const ADVICE: [(&str, i32); 4] = [
    ("hg", libc::MADV_HUGEPAGE),
    ("nh", libc::MADV_NOHUGEPAGE),
    ("dd", libc::MADV_DONTDUMP),
    ("wf", libc::MADV_WIPEONFORK),
];

/// Which pages of a region are stored.
#[derive(Clone, Copy, PartialEq)]
enum Pages {
    None,
    Written,
    /// All pages are stored, because the region's file is gone.
    All,
}

#[derive(Default)]
pub struct Layout {
    pub regions: Vec<Region>,
    pages: Vec<Pages>,
    pub files: Vec<Mapped>,
    /// Whether other ranks of this host may share memory with this one, and so must stay with it.
    pub must_share_host: bool,
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes == &[0; PAGE][..bytes.len()]
}

impl Layout {
    /// `smaps` is read from the forked copy, and `maps` was read from this process while stopped.
    pub fn of(
        smaps: &[u8],
        maps: &[u8],
        library: &Library,
        objects: &mut Objects,
        checksums: &mut Checksums,
    ) -> Result<Self> {
        let mut this = Self::default();
        let files = maps::areas(maps).filter(|area| area.inode != 0);
        let names =
            HashMap::<_, _>::from_iter(files.map(|it| ((it.range.start, it.inode), it.name)));
        for mut area in maps::areas(smaps).filter(|area| !area.is_kernels()) {
            // The program may have renamed or deleted the file since.
            area.name = names.get(&(area.range.start, area.inode)).unwrap_or(&area.name);
            let (backing, pages) = match area.is_shared {
                true => this.of_shared(&area, library, objects, checksums)?,
                false => this.of_private(&area, checksums)?,
            };
            let is_shared = area.is_shared && !matches!(backing, Backing::Zeros);
            let flag = |name, flag| if area.has_flag(name) { flag } else { 0 };
            let flags = if is_shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE }
                | flag("gd", libc::MAP_GROWSDOWN)
                | if area.has_flag("ac") { 0 } else { libc::MAP_NORESERVE };
            let advice = ADVICE.iter().filter(|(name, _)| area.has_flag(name));
            this.regions.push(Region {
                advice: advice.map(|&(_, advice)| advice).collect(),
                range: area.range,
                protection: area.protection,
                flags,
                backing,
                stored: Vec::new(),
            });
            this.pages.push(pages);
        }
        Ok(this)
    }

    fn of_private(&mut self, area: &Area, checksums: &mut Checksums) -> Result<(Backing, Pages)> {
        let written = if area.may_be_written() { Pages::Written } else { Pages::None };
        if !area.name.starts_with(b"/") || area.name.starts_with(b"/dev/zero") {
            return Ok((Backing::Zeros, written));
        }
        if area.is_special() {
            return Err(mapped(area));
        }
        Ok(match self.file(area, checksums) {
            Some(backing) => (backing, written),
            None if area.protection == libc::PROT_NONE => (Backing::Zeros, written),
            None => (Backing::Zeros, Pages::All),
        })
    }

    fn of_shared(
        &mut self,
        area: &Area,
        library: &Library,
        objects: &mut Objects,
        checksums: &mut Checksums,
    ) -> Result<(Backing, Pages)> {
        let (&Area { inode, name, offset, .. }, end) =
            (area, area.offset + area.range.len() as u64);
        let index = match Sharing::of(area, library) {
            Sharing::Dropped => return Ok((Backing::Zeros, Pages::None)),
            Sharing::Special => return Err(mapped(area)),
            Sharing::Constant => {
                let file = self.file(area, checksums);
                return Ok(file.map_or((Backing::Zeros, Pages::All), |it| (it, Pages::None)));
            }
            Sharing::Named => {
                // If the file has moved since the snapshot's moment, the journal puts it back.
                let stamp = files::open(&maps::path_of(name)).ok().map(|(_, stamp)| stamp);
                let identity = stamp.map(|it| it.identity).filter(|it| it.inode == inode);
                objects.add_mapped(
                    inode,
                    name,
                    end,
                    Kind::Named(identity.unwrap_or(Identity { inode, birth: 0 })),
                )
            }
            Sharing::Nameless(kind) => objects.add_mapped(inode, name, end, kind),
        };
        self.must_share_host |= objects.may_be_needed(index);
        Ok((Backing::Object { index, offset }, Pages::None))
    }

    /// The file behind an area, if it is still there and can be expected to stay as it is.
    fn file(&mut self, area: &Area, checksums: &mut Checksums) -> Option<Backing> {
        let path = Some(maps::path_of(area.name)).filter(|_| !maps::is_name_cache(area.name))?;
        let index =
            self.index_of(&path).filter(|&at| self.files[at].stamp.identity.inode == area.inode);
        let index = index.or_else(|| {
            self.files.push(Mapped::note(&path, area.inode, checksums)?);
            Some(self.files.len() - 1)
        })?;
        Some(Backing::File { index, offset: area.offset })
    }

    pub fn index_of(&self, path: &Path) -> Option<usize> {
        self.files.iter().rposition(|file| file.path == path)
    }

    /// Writes the pages as one part of the image. Returns the addresses of the words that name one
    /// of `threads` as a lock's owner.
    pub fn write(
        &mut self,
        child: &ForkedCopy,
        threads: &[i32],
        out: &mut LocalWriter,
    ) -> Result<Vec<usize>> {
        let table = File::open(child.path("pagemap")).ok();
        let (mut chunk, mut found) = (vec![0; CHUNK], Vec::new());
        for (region, &pages) in self.regions.iter_mut().zip(&self.pages) {
            let runs = match pages {
                Pages::None => continue,
                Pages::Written => written(table.as_ref(), &region.range),
                Pages::All => vec![region.range.clone()],
            };
            let pieces = |run: Range<usize>| {
                run.clone().step_by(CHUNK).map(move |start| start..run.end.min(start + CHUNK))
            };
            for piece in runs.into_iter().flat_map(pieces) {
                let bytes = &mut chunk[..piece.len()];
                read(child, piece.start, bytes, pages)?;
                if region.protection & libc::PROT_WRITE != 0 {
                    lock_owners::find(bytes, piece.start, threads, &mut found);
                    // A lock may lie across the end of a piece.
                    let (mut seam, start) = ([0; 2 * REACH], piece.end - REACH);
                    if !is_zero(&bytes[piece.len() - REACH..])
                        && child.read(start, &mut seam).is_ok()
                    {
                        lock_owners::find(&seam, start, threads, &mut found);
                    }
                }
                store(region, piece.start, bytes, out)?;
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }
}

fn mapped(area: &Area) -> opal::help::Error {
    let (what, start) = (describe_device(area.name), area.range.start);
    unrestorable(format_args!("has {what} mapped at {start:#x}"))
}

/// Fails if the forked copy lacks memory that the process has, apart from what the library `held`.
pub fn require_all_memory(
    smaps: &[u8],
    gathered: &Gathered,
    library: &Library,
    held: &[Resource],
) -> Result<()> {
    let mut present = Vec::from_iter(maps::areas(smaps).map(|area| area.range));
    present.extend(gathered.own.clone());
    present.extend(held.iter().filter_map(|resource| match *resource {
        Resource::Mapping { address, len } => Some(address..address + len.next_multiple_of(PAGE)),
        Resource::Descriptor(_) => None,
    }));
    present.retain(|range| !range.is_empty());
    present.sort_unstable_by_key(|range| range.start);
    present.dedup_by(|next, last| {
        let is_joined = next.start <= last.end;
        last.end = if is_joined { last.end.max(next.end) } else { last.end };
        is_joined
    });
    for area in maps::areas(gathered.text(gathered.maps)) {
        let around = present.get(present.partition_point(|range| range.end < area.range.end));
        let is_whole = around.is_some_and(|range| range.start <= area.range.start);
        if !is_whole && !matches!(Sharing::of(&area, library), Sharing::Dropped) {
            return Err(match area.is_special() {
                true => mapped(&area),
                false => unrestorable(format_args!(
                    "has memory at {:#x} that is kept from its children (MADV_DONTFORK)",
                    area.range.start
                )),
            });
        }
    }
    Ok(())
}

/// The runs of pages that are in use and not backed by a file. If the kernel does not say which
/// those are, all pages count.
fn written(table: Option<&File>, range: &Range<usize>) -> Vec<Range<usize>> {
    const IN_MEMORY_OR_SWAP: u64 = 3 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    const GUARD: u64 = 1 << 58;
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut entries = vec![[0; 8]; (range.len() / PAGE).min(8192)];
    for start in range.clone().step_by(entries.len() * PAGE) {
        let count = entries.len().min((range.end - start) / PAGE);
        let entries = &mut entries[..count];
        let read =
            |it: &File| it.read_exact_at(entries.as_flattened_mut(), (start / PAGE * 8) as u64);
        let is_known = table.map(read).is_some_and(|outcome| outcome.is_ok());
        for (page, entry) in (start..).step_by(PAGE).zip(entries) {
            let entry = u64::from_ne_bytes(*entry);
            if !is_known || (entry & IN_MEMORY_OR_SWAP != 0 && entry & (OF_A_FILE | GUARD) == 0) {
                extend(&mut runs, page..page + PAGE);
            }
        }
    }
    runs
}

fn extend(runs: &mut Vec<Range<usize>>, next: Range<usize>) {
    match runs.last_mut() {
        Some(last) if last.end == next.start => last.end = next.end,
        _ => runs.push(next),
    }
}

fn read(child: &ForkedCopy, start: usize, bytes: &mut [u8], pages: Pages) -> Result<()> {
    match child.read(start, bytes) {
        // The mapping may reach past the end of its file.
        Err(_) if pages == Pages::All && child.is_alive() => {
            for (at, page) in (start..).step_by(PAGE).zip(bytes.chunks_mut(PAGE)) {
                child.read(at, page).unwrap_or_else(|_| page.fill(0));
            }
            Ok(())
        }
        outcome => outcome.map_err(|error| {
            error!("cannot read the copy of its memory: {error}; the host may be short of memory")
        }),
    }
}

/// Writes the pages at `start`, except those that a restore gets as zeros anyway.
fn store(region: &mut Region, start: usize, bytes: &[u8], out: &mut LocalWriter) -> Result<()> {
    let mut runs = Vec::new();
    for (at, page) in (0..).step_by(PAGE).zip(bytes.chunks(PAGE)) {
        if !(matches!(region.backing, Backing::Zeros) && is_zero(page)) {
            extend(&mut runs, at..at + PAGE);
        }
    }
    for run in runs {
        extend(&mut region.stored, start + run.start..start + run.end);
        out.write(&bytes[run])?;
    }
    Ok(())
}
