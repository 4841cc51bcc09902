//! Builds the script of system calls by which a new process takes on the memory and descriptors of
//! a saved one.

use std::ops::Range;
use std::os::fd::RawFd;

use super::super::maps::PAGE;
use super::super::record::{Backing, Lock, Record, Region, Source, Vdso};
use super::script::{ANYTHING, FROM_VDSO, JUMP, SUCCESS, Script, call};

/// The end of a process's addresses.
const TOP: usize = (1 << 47) - PAGE;
/// The size of the address range for the script, and the first address that is tried for it, which
/// is far from everything that a new process has mapped.
const ROOM: usize = 1 << 32;
const FIRST_HOME: usize = 1 << 46;

const MOVE: i32 = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
const SET_FS: i32 = 0x1002;
const HUGE_PAGE: usize = 2 << 20;
/// The most that one call reads.
const LONGEST_READ: usize = 1 << 30;

/// The descriptors that the script works with, which are all higher than the program's.
pub struct Descriptors {
    pub script: RawFd,
    pub image: RawFd,
    pub files: Vec<RawFd>,
    pub objects: Vec<RawFd>,
    pub descriptors: Vec<Option<RawFd>>,
}

/// Finds a range of addresses for the script that the saved process does not use.
pub fn home(record: &Record) -> Option<Range<usize>> {
    let used = record.vdso.areas.iter().chain(record.regions.iter().map(|region| &region.range));
    let mut homes = (FIRST_HOME..TOP).step_by(ROOM).map(|start| start..start + ROOM);
    homes.find(|home| used.clone().all(|it| it.end <= home.start || home.end <= it.start))
}

/// The part of the range `home` that the script itself may take.
pub fn script_place(home: &Range<usize>) -> Range<usize> {
    home.start..home.end - 2 * HUGE_PAGE
}

/// The address in the rest of `home` to which the vDSO is moved, for a time or for good.
pub fn spare_place(home: &Range<usize>) -> usize {
    home.end - HUGE_PAGE
}

fn words(words: impl IntoIterator<Item = usize>) -> Vec<u8> {
    words.into_iter().flat_map(usize::to_ne_bytes).collect()
}

pub struct ScriptBuilder<'a> {
    pub record: &'a Record,
    pub numbers: &'a Descriptors,
    pub home: Range<usize>,
    /// Where the pages start in the image.
    pub offset: u64,
    /// The prefix of each error message.
    pub prefix: String,
    pub script: Script,
}

impl ScriptBuilder<'_> {
    /// Returns the whole script. `vdso` is this host's, with the forwarding copy of the saved one
    /// if that is needed. `handover` is for the library inside the image.
    pub fn finish(mut self, vdso: (&Vdso, Option<Vec<u8>>), handover: &[u8]) -> Vec<u8> {
        let record = self.record;
        self.clear(vdso.0);
        self.place_vdso(vdso);
        record.regions.iter().for_each(|region| self.map(region));
        self.explain("cannot set the bounds of its heap and its arguments");
        // No auxiliary vector is given, and no executable.
        let bounds = words(record.bounds.into_iter().chain([0, usize::MAX << 32]));
        let (at, len) = (self.script.add(&bounds), bounds.len());
        call!(self.script, libc::SYS_prctl, [libc::PR_SET_MM, libc::PR_SET_MM_MAP, at, len] => 0);
        self.renumber();

        let owners = [record.owners.len()].into_iter().chain(record.owners.iter().copied());
        let handover = [&words(owners.chain([handover.len()])), handover].concat();
        let ([entry, stack, thread_pointer], handover) = (record.entry, self.script.add(&handover));
        call!(self.script, libc::SYS_arch_prctl, [SET_FS, thread_pointer] => 0);
        call!(self.script, JUMP, [stack, handover, entry] => ANYTHING);
        self.script.finish(self.numbers.script as usize, self.home.start)
    }

    fn explain(&mut self, failure: &str) {
        self.script.on_failure(&format!("{} {failure}\n", self.prefix));
    }

    /// Unmaps all but the script and the vDSO.
    fn clear(&mut self, vdso: &Vdso) {
        self.explain("cannot move the kernel's vDSO; this kernel may seal it");
        let (script, Range { start, end }) = (&mut self.script, self.home.clone());
        for (offset, len) in vdso.layout() {
            let to = spare_place(&self.home).wrapping_add(offset);
            call!(script, libc::SYS_mremap + FROM_VDSO, [offset, len, len, MOVE, to] => to);
        }
        call!(script, libc::SYS_munmap, [0, start] => 0);
        call!(script, libc::SYS_munmap, [end, TOP - end] => 0);
    }

    fn place_vdso(&mut self, (vdso, forwarding_copy): (&Vdso, Option<Vec<u8>>)) {
        let (script, old) = (&mut self.script, &self.record.vdso);
        let Some(copy) = forwarding_copy else {
            for (offset, len) in vdso.layout().filter(|_| !old.code.is_empty()) {
                let [from, to] =
                    [spare_place(&self.home), old.start].map(|it| it.wrapping_add(offset));
                call!(script, libc::SYS_mremap, [from, len, len, MOVE, to] => to);
            }
            return;
        };
        let (start, len, source) = (old.start, copy.len(), script.add(&copy).in_file());
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        call!(script, libc::SYS_mmap, [start, len, libc::PROT_WRITE, flags, -1, 0] => start);
        call!(script, libc::SYS_pread64, [self.numbers.script, start, len, source] => len);
        call!(script, libc::SYS_mprotect, [start, len, libc::PROT_READ | libc::PROT_EXEC] => 0);
    }

    fn map(&mut self, region: &Region) {
        let Region { ref range, protection, flags, ref stored, .. } = *region;
        let (start, len) = (range.start, range.len());
        self.explain(&format!(
            "cannot map {len} bytes at {start:#x}; check the host's memory and ulimit -v"
        ));
        let (flags, file, offset) = match region.backing {
            Backing::Zeros => (flags | libc::MAP_ANONYMOUS, -1, 0),
            Backing::File { index, offset } => (flags, self.numbers.files[index], offset),
            Backing::Object { index, offset } => (flags, self.numbers.objects[index], offset),
        };
        let first = if stored.is_empty() { protection } else { libc::PROT_READ | libc::PROT_WRITE };
        let (script, flags) = (&mut self.script, flags | libc::MAP_FIXED_NOREPLACE);
        call!(script, libc::SYS_mmap, [start, len, first, flags, file, offset] => start);
        // Dense regions get huge pages, since page faults take longer than the read itself.
        let is_dense =
            len >= 2 * HUGE_PAGE && stored.iter().map(Range::len).sum::<usize>() > len / 8 * 7;
        for &advice in is_dense.then_some(&libc::MADV_HUGEPAGE).into_iter().chain(&region.advice) {
            call!(script, libc::SYS_madvise, [start, len, advice] => ANYTHING);
        }
        for run in stored {
            for at in run.clone().step_by(LONGEST_READ) {
                let len = LONGEST_READ.min(run.end - at);
                call!(script, libc::SYS_pread64, [self.numbers.image, at, len, self.offset] => len);
                self.offset += len as u64;
            }
        }
        if first != protection {
            call!(script, libc::SYS_mprotect, [start, len, protection] => 0);
        }
    }

    /// Gives the program's descriptors their numbers, and closes all others.
    fn renumber(&mut self) {
        let (all, numbers) = (&self.record.descriptors, self.numbers);
        self.explain("cannot give its files their descriptors; check ulimit -n");
        for (descriptor, opened) in all.iter().zip(&numbers.descriptors) {
            let from = match descriptor.source {
                Source::Duplicate(original) => original,
                _ => opened.expect("only a duplicate is not opened"),
            };
            let flags = if descriptor.closes_on_exec { libc::O_CLOEXEC } else { 0 };
            call!(self.script, libc::SYS_dup3, [from, descriptor.number, flags] => SUCCESS);
        }
        let streams = (0..3).filter(|&number| all.iter().all(|it| it.number != number));
        let opened = numbers
            .files
            .iter()
            .chain(&numbers.objects)
            .chain(numbers.descriptors.iter().flatten());
        for number in opened.copied().chain([numbers.script, numbers.image]).chain(streams) {
            call!(self.script, libc::SYS_close, [number] => ANYTHING);
        }
        // Take the locks last, since closing any descriptor of a file releases its POSIX locks.
        for descriptor in all {
            if let Source::Opened { locks, .. } = &descriptor.source {
                locks.iter().for_each(|lock| self.lock(descriptor.number, lock));
            }
        }
    }

    fn lock(&mut self, number: RawFd, lock: &Lock) {
        self.explain(&format!(
            "cannot lock the file of descriptor {number} again; another process has it"
        ));
        let Some(command) = lock.command else {
            return call!(self.script, libc::SYS_flock, [number, lock.operation()] => 0);
        };
        let flock = self.script.add(&words(lock.words()));
        call!(self.script, libc::SYS_fcntl, [number, command, flock] => 0);
    }
}
