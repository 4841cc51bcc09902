//! Gathers the state that the forked copy does not preserve: the state of descriptors, and the
//! contents of shared memory and of nameless files. It runs while every rank is stopped, so it must
//! not allocate. The state is interpreted later.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::ptr;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::sysinfo::sysinfo;
use nix::sys::uio::pread;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Whence, lseek};
use opal::sys::memfd::{self, Maker};
use opal::sys::placed::touched;

use super::maps::{self, Area};
use super::no_malloc::{self, MmapVec};
use super::record::Kind;
use super::threads::{self, Signalled, StoppedThreads};
use crate::crs::Library;
use crate::journal::lease;
use crate::sys::inode::Status;

/// The start and the end of some bytes in a [`MmapVec`].
pub type Span = (usize, usize);

fn span(range: Range<usize>) -> Span {
    (range.start, range.end)
}

#[derive(Clone, Copy)]
pub struct OpenDescriptor {
    pub number: RawFd,
    pub status: Status,
    /// The target of the descriptor's link in `/proc`, and the text of its `fdinfo`.
    pub name: Span,
    pub info: Span,
    /// A lower descriptor of which this one is a duplicate, sharing its offset and flags.
    pub original: Option<RawFd>,
    pub closes_on_exec: bool,
    /// Whether it is a directory that has been read to its end.
    pub is_exhausted: bool,
}

/// Some contents of a file or of shared memory.
#[derive(Clone, Copy)]
pub struct Piece {
    pub inode: u64,
    pub name: Span,
    pub offset: u64,
    pub contents: Span,
}

/// The state that has been gathered. The vectors' memory is kept from one snapshot to the next.
#[derive(Default)]
pub struct Gathered {
    pub signalled: MmapVec<Signalled>,
    /// The threads' ids, and the instructions at which they were stopped.
    pub threads: MmapVec<i32>,
    pub places: MmapVec<usize>,
    pub descriptors: MmapVec<OpenDescriptor>,
    pub pieces: MmapVec<Piece>,
    contents: MmapVec<u8>,
    text: MmapVec<u8>,
    /// The text of `/proc/self/maps`, and the memory that the vectors above took when it was read.
    pub maps: Span,
    pub own: [Range<usize>; 7],
    /// The name of the file that was being looked at when the gathering failed.
    pub current_file: Option<Span>,
    /// How many more bytes of the program's files and shared memory may be copied.
    budget: u64,
    pub has_child: bool,
    pub heap_end: usize,
    /// The first thread's next instruction, stack pointer and thread pointer.
    pub entry: [usize; 3],
}

/// How a shared mapping is treated in a snapshot.
pub enum Sharing {
    /// The mapping is the library's, and is not saved since a restore makes it anew.
    Dropped,
    /// The mapping is of a device or the like, and cannot be restored.
    Special,
    /// The mapping is read-only, and its file has a name.
    Constant,
    /// The mapping can be written, and its file has a name.
    Named,
    Nameless(Kind),
}

impl Sharing {
    pub fn of(area: &Area, library: &Library) -> Self {
        let is_verbs =
            area.name.starts_with(b"/dev/infiniband/") || area.name.ends_with(b"[infiniband]");
        match memfd::maker(area.name) {
            _ if library.rings.contains(&area.range.start) => Self::Dropped,
            _ if area.name.ends_with(lease::SUFFIX.as_bytes()) => Self::Dropped,
            _ if is_verbs && library.has_verbs => Self::Dropped,
            _ if area.is_special() => Self::Special,
            _ if library.coll_segments.contains_key(&area.range.start) => {
                Self::Nameless(Kind::Divisible)
            }
            Some(Maker::Another) => Self::Nameless(Kind::Borrowed),
            _ if maps::is_nameless(area.name) => Self::Nameless(Kind::Stored),
            // A read-only mapping can be made writable if it has the flag `mw` ("may write").
            _ if area.protection & libc::PROT_WRITE == 0 && !area.has_flag("mw") => Self::Constant,
            _ => Self::Named,
        }
    }
}

impl Gathered {
    pub fn text(&self, (start, end): Span) -> &[u8] {
        &self.text[start..end]
    }

    pub fn contents(&self, piece: &Piece) -> &[u8] {
        &self.contents[piece.contents.0..piece.contents.1]
    }

    /// `child` is the descriptor that the forked copy has added to this process. The call fails
    /// with `EFBIG` if the copies made by the host's `ranks` might take over a third of its memory.
    pub fn gather(
        &mut self,
        stopped: &StoppedThreads,
        library: &Library,
        child: RawFd,
        ranks: usize,
    ) -> nix::Result<()> {
        self.current_file = None;
        self.budget = sysinfo()?.ram_total() / 3 / ranks as u64;
        self.threads.clear();
        self.places.clear();
        for thread in stopped.threads() {
            self.threads.push(thread.id)?;
            self.places.push(thread.place)?;
            if thread.is_first {
                let stack = thread.stack.load(std::sync::atomic::Ordering::SeqCst);
                self.entry = [threads::entry(), stack, thread.thread_pointer];
            }
        }
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        self.has_child = waitid(Id::All, flags) != Err(Errno::ECHILD);
        // SAFETY: with no address, the call only asks.
        self.heap_end = unsafe { libc::syscall(libc::SYS_brk, 0) } as usize;
        // Reading the list may grow `text` and so move it, in which case the list is out of date.
        while {
            self.text.clear();
            self.own = self.extents();
            self.maps = span(self.text.append_file(format_args!("/proc/self/maps"))?);
            self.own != self.extents()
        } {}

        self.descriptors.clear();
        self.pieces.clear();
        self.contents.clear();
        no_malloc::each_number(format_args!("/proc/self/fd"), |number, directory| {
            if number == child || number == directory {
                Ok(())
            } else {
                self.note_descriptor(number)
            }
        })?;
        self.current_file = None;
        self.copy_shared_memory(library)?;
        self.current_file = None;
        Ok(())
    }

    fn extents(&self) -> [Range<usize>; 7] {
        let Self { signalled, threads, places, descriptors, pieces, contents, text, .. } = self;
        [
            signalled.extent(),
            threads.extent(),
            places.extent(),
            descriptors.extent(),
            pieces.extent(),
            contents.extent(),
            text.extent(),
        ]
    }

    fn note_descriptor(&mut self, number: RawFd) -> nix::Result<()> {
        // SAFETY: it is open, and no thread that could close it runs.
        let borrow = |number| unsafe { BorrowedFd::borrow_raw(number) };
        let name = span(self.text.append_link(format_args!("/proc/self/fd/{number}"))?);
        self.current_file = Some(name);
        let status = Status::of(borrow(number))?;
        let info = span(self.text.append_file(format_args!("/proc/self/fdinfo/{number}"))?);
        let alike = self.descriptors.iter().filter(|it| it.status.key() == status.key());
        let (mut alike, is_first) = (alike.clone(), alike.count() == 0);
        let original =
            alike.find(|it| status.is_file() && are_duplicates(borrow(it.number), borrow(number)));
        let original = original.map(|it| it.number);
        // The flags in `fdinfo` may also show how the file was first opened.
        let closes_on_exec = fcntl(borrow(number), FcntlArg::F_GETFD)? & libc::FD_CLOEXEC != 0;
        let is_exhausted =
            status.kind == libc::S_IFDIR && is_at_end(borrow(number)).unwrap_or(false);
        self.descriptors.push(OpenDescriptor {
            number,
            status,
            name,
            info,
            original,
            closes_on_exec,
            is_exhausted,
        })?;
        // The library's own memory files are mapped, and are copied faster from their mappings.
        let is_the_programs = memfd::maker(self.text(name)).is_none();
        if status.is_file() && maps::is_nameless(self.text(name)) && is_first && is_the_programs {
            let (file, inode) = (borrow(number), status.stamp.identity.inode);
            let flags = fcntl(file, FcntlArg::F_GETFL)?;
            if flags & (libc::O_ACCMODE | libc::O_DIRECT | libc::O_PATH) == libc::O_RDWR {
                let offset = lseek(file, 0, Whence::SeekCur)?;
                let copied = self.copy_file(file, inode, name);
                lseek(file, offset, Whence::SeekSet).and(copied)?;
            } else {
                let own = no_malloc::open(format_args!("/proc/self/fd/{number}"))?;
                self.copy_file(own.as_fd(), inode, name)?;
            }
        }
        Ok(())
    }

    /// Copies the contents of a file, skipping its holes.
    fn copy_file(&mut self, file: BorrowedFd, inode: u64, name: Span) -> nix::Result<()> {
        let mut end = 0;
        loop {
            let start = match lseek(file, end, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(()),
                start => start?,
            };
            end = lseek(file, start, Whence::SeekHole)?;
            self.budget = self.budget.checked_sub((end - start) as u64).ok_or(Errno::EFBIG)?;
            let fill = |room: &mut [u8]| read_most(file, start, room);
            let contents = span(self.contents.append((end - start) as usize, fill)?);
            self.pieces.push(Piece { inode, name, offset: start as u64, contents })?;
        }
    }

    fn copy_shared_memory(&mut self, library: &Library) -> nix::Result<()> {
        let Self { text, descriptors, pieces, contents, budget, current_file, .. } = self;
        let memory = no_malloc::open(format_args!("/proc/self/mem"))?;
        for area in maps::areas(&text[self.maps.0..self.maps.1]).filter(|area| area.is_shared) {
            let open = descriptors.iter().find(|it| {
                it.status.stamp.identity.inode == area.inode
                    && text[it.name.0..it.name.1] == *area.name
            });
            let is_the_librarys = memfd::maker(area.name).is_some();
            let start = area.name.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
            let (name, base) = ((start, start + area.name.len()), area.range.start);
            let mut copy = |part: Range<usize>| {
                if !is_the_librarys {
                    *current_file = Some(name);
                    *budget = budget.checked_sub(part.len() as u64).ok_or(Errno::EFBIG)?;
                }
                let copied = contents.append(part.len(), |room| {
                    if !is_the_librarys || area.protection & libc::PROT_READ == 0 {
                        // The mapping may reach past the end of its file.
                        return read_most(memory.as_fd(), part.start as i64, room);
                    }
                    let from = ptr::with_exposed_provenance::<u8>(part.start);
                    // SAFETY: the library's files cannot shrink, and nobody writes now.
                    unsafe { from.copy_to_nonoverlapping(room.as_mut_ptr(), room.len()) };
                    Ok(room.len())
                })?;
                let offset = area.offset + (part.start - base) as u64;
                pieces.push(Piece { inode: area.inode, name, offset, contents: span(copied) })
            };
            match (Sharing::of(&area, library), open) {
                (Sharing::Nameless(Kind::Divisible), _) => {
                    let parts = library.coll_segments.get(&base);
                    parts.into_iter().flatten().cloned().try_for_each(copy)?;
                }
                (Sharing::Nameless(Kind::Stored), Some(open)) if is_the_librarys => {
                    // SAFETY: it is open, and is not closed here.
                    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(open.number) });
                    let offset = area.offset as usize;
                    for part in touched(&file, offset..offset + area.range.len()) {
                        copy(base + (part.start - offset)..base + (part.end - offset))?;
                    }
                }
                (Sharing::Nameless(Kind::Stored), None) | (Sharing::Named, _) => {
                    copy(area.range.clone())?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether a directory has no entry left to read. This neither allocates nor moves the offset.
fn is_at_end(directory: BorrowedFd) -> nix::Result<bool> {
    let own = no_malloc::open(format_args!("/proc/self/fd/{}", directory.as_raw_fd()))?;
    lseek(&own, lseek(directory, 0, Whence::SeekCur)?, Whence::SeekSet)?;
    Ok(no_malloc::read_entries(own.as_fd(), &mut [0; 1024])?.is_empty())
}

/// Reads from `start` until `room` is full or the file ends, and returns the number of bytes read.
fn read_most(file: BorrowedFd, start: i64, room: &mut [u8]) -> nix::Result<usize> {
    let mut done = 0;
    while done < room.len() {
        match pread(file, &mut room[done..], start + done as i64) {
            Ok(0) => break,
            Err(Errno::EIO) if is_memory(file) => break,
            read => done += read?,
        }
    }
    Ok(done)
}

fn is_memory(file: BorrowedFd) -> bool {
    use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
    fstatfs(file).is_ok_and(|system| system.filesystem_type() == PROC_SUPER_MAGIC)
}

/// Whether two descriptors come from one `open`. If they do, a flag that is changed on one changes
/// on the other too.
fn are_duplicates(first: BorrowedFd, second: BorrowedFd) -> bool {
    let flags = |file| fcntl(file, FcntlArg::F_GETFL).map(OFlag::from_bits_retain);
    let Ok(before) = flags(first) else { return false };
    if flags(second) != Ok(before) {
        return false;
    }
    let _ = fcntl(first, FcntlArg::F_SETFL(before ^ OFlag::O_NONBLOCK));
    let followed = flags(second) != Ok(before);
    let _ = fcntl(first, FcntlArg::F_SETFL(before));
    followed
}
