//! The objects of a process, which are its shared memory and its nameless files, and the storing of
//! their contents. Mappings and descriptors refer to an object by its index in this list.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use opal::help::Result;

use super::gather::{Gathered, Piece};
use super::lock_owners;
use super::maps::PAGE;
use super::memory::is_zero;
use super::record::{Backing, Kind, Object, Region};
use crate::sstore::LocalWriter;

#[derive(Default)]
pub struct Objects {
    all: Vec<Object>,
    /// How many objects at the start of the list are open files, whose lengths are known.
    open: usize,
    /// Each further name under which one of the open files is open: its inode, that name, and the
    /// object's index.
    links: Vec<(u64, Vec<u8>, usize)>,
}

impl Objects {
    fn position(&self, inode: u64, name: &[u8]) -> Option<usize> {
        let linked = || self.links.iter().find(|it| it.0 == inode && it.1 == name).map(|it| it.2);
        self.all
            .iter()
            .position(|it| it.inode == inode && it.name.as_bytes() == name)
            .or_else(linked)
    }

    /// Notes that an object is also known by another name.
    pub fn link(&mut self, inode: u64, known: &[u8], other: &[u8]) {
        self.links.extend(self.position(inode, known).map(|index| (inode, other.into(), index)));
    }

    /// The index of an object, which is added if it is new.
    pub fn add(&mut self, inode: u64, name: &[u8], len: u64, kind: Kind) -> usize {
        self.position(inode, name).unwrap_or_else(|| {
            let name = OsStr::from_bytes(name).into();
            self.all.push(Object { inode, name, len, kind, pieces: Vec::new() });
            self.all.len() - 1
        })
    }

    /// The index of the object behind a mapping that ends at the offset `end`; the object is added
    /// if it is new. An object that is not open is taken to be as long as its mappings reach, so
    /// all descriptors must be added first.
    pub fn add_mapped(&mut self, inode: u64, name: &[u8], end: u64, kind: Kind) -> usize {
        let index = self.add(inode, name, end, kind);
        if index >= self.open {
            self.all[index].len = self.all[index].len.max(end);
        }
        index
    }

    /// Notes that the objects of all descriptors have been added.
    pub fn end_descriptors(&mut self) {
        self.open = self.all.len();
    }

    /// Whether another process may share this object, and so must be restored on the same host.
    pub fn may_be_needed(&self, index: usize) -> bool {
        let is_the_librarys = opal::sys::memfd::maker(self.all[index].name.as_bytes()).is_some();
        match self.all[index].kind {
            Kind::Borrowed | Kind::Named(_) => true,
            Kind::Stored => !is_the_librarys,
            Kind::Divisible => false,
        }
    }

    /// The addresses of the words in the objects that name one of the process's threads as a lock's
    /// owner. Such locks are common since OpenSHMEM moves a program's variables to shared memory.
    pub fn lock_owners(&self, gathered: &Gathered, regions: &[Region]) -> Vec<usize> {
        let mut found = Vec::new();
        for region in regions.iter().filter(|region| region.protection & libc::PROT_WRITE != 0) {
            let Backing::Object { index, offset } = region.backing else { continue };
            let is_its =
                |it: &&Piece| self.position(it.inode, gathered.text(it.name)) == Some(index);
            for piece in gathered.pieces.iter().filter(is_its) {
                let contents = gathered.contents(piece);
                let start =
                    region.range.start.wrapping_add(piece.offset.wrapping_sub(offset) as usize);
                if region.range.contains(&start) && self.all[index].kind == Kind::Stored {
                    let len = contents.len().min(region.range.end - start);
                    lock_owners::find(&contents[..len], start, &gathered.threads, &mut found);
                }
            }
        }
        found
    }

    /// Writes the objects' contents as one part of the image, leaving out pages of zeros and files
    /// that have a name.
    pub fn write(mut self, gathered: &Gathered, out: &mut LocalWriter) -> Result<Vec<Object>> {
        let mut written = 0;
        for piece in gathered.pieces.iter() {
            let Some(index) = self.position(piece.inode, gathered.text(piece.name)) else {
                continue;
            };
            let object = &mut self.all[index];
            if matches!(object.kind, Kind::Named(_)) {
                continue;
            }
            let contents = gathered.contents(piece);
            let room = object.len.saturating_sub(piece.offset) as usize;
            let pages = Vec::from_iter(
                contents[..contents.len().min(room)]
                    .chunks(PAGE)
                    .map(|page| (page.len(), !is_zero(page))),
            );
            let mut at = 0;
            for run in pages.chunk_by(|one, next| one.1 == next.1) {
                let len: usize = run.iter().map(|page| page.0).sum();
                if run[0].1 {
                    out.write(&contents[at..at + len])?;
                    object.pieces.push((piece.offset + at as u64, written..written + len as u64));
                    written += len as u64;
                }
                at += len;
            }
        }
        Ok(self.all)
    }
}
