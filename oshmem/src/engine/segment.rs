//! The segments of symmetric memory, and the translation of a local address to another PE's copy.

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ompi::osc::{Location, Region};
use ompi::{Error, ErrorClass};
use opal::sys::fork::Handler;

use super::{Checked, Misuse, Pe, fork};

/// A contiguous range of symmetric memory. Its address may differ from PE to PE.
#[derive(Default)]
pub(super) struct Segment {
    start: usize,
    len: usize,
    /// Where each PE's copy is mapped here, or zero. Only a forked child changes it.
    mapped: Arc<[AtomicUsize]>,
    /// Declared before `region`, so that the handler is removed before the mappings are.
    _at_fork: Option<Handler>,
    region: Option<Region>,
}

impl Segment {
    /// `memory` is this PE's part of `region`. `alike` says, for each PE, whether its part holds
    /// the same objects as ours; only such parts are accessed directly.
    pub fn new(
        memory: Range<usize>,
        region: Region,
        alike: impl Iterator<Item = bool>,
        me: u32,
    ) -> ompi::Result<Self> {
        let start = |pe| region.mapped(pe).map_or(0, |at| at.as_ptr().expose_provenance());
        let mapped = (0..).zip(alike).map(|(pe, alike)| if alike { start(pe) } else { 0 });
        let mapped: Arc<[AtomicUsize]> = mapped.map(AtomicUsize::new).collect();

        let others = (0..mapped.len() as u32).filter(|&pe| pe != me && start(pe) != 0);
        let others = others.map(|pe| (pe, start(pe)..start(pe) + region.len(pe))).collect();
        let _at_fork = Some(keep_from_children(Arc::clone(&mapped), others).map_err(|error| {
            Error::new(ErrorClass::NoMem, format_args!("cannot register a fork handler: {error}"))
        })?);
        Ok(Self { start: memory.start, len: memory.len(), mapped, _at_fork, region: Some(region) })
    }

    #[inline(always)]
    fn offset(&self, at: *const u8, len: usize) -> Option<usize> {
        let offset = at.addr().wrapping_sub(self.start);
        (offset < self.len && len <= self.len - offset).then_some(offset)
    }

    #[inline(always)]
    fn at(&self, offset: usize, pe: u32) -> Option<NonNull<u8>> {
        let start =
            Some(self.mapped.get(pe as usize)?.load(Relaxed)).filter(|&start| start != 0)?;
        // SAFETY: a mapping does not wrap around.
        Some(unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(start + offset)) })
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// The number of PEs whose copies are mapped here.
    pub fn mapped_count(&self) -> usize {
        self.mapped.iter().filter(|start| start.load(Relaxed) != 0).count()
    }
}

/// Keeps forked children from writing to the copies of the `others`, whether by an OpenSHMEM call
/// or through a pointer from `shmem_ptr`.
fn keep_from_children(
    mapped: Arc<[AtomicUsize]>,
    others: Arc<[(u32, Range<usize>)]>,
) -> io::Result<Handler> {
    let prepare = move || {
        let (mapped, others) = (Arc::clone(&mapped), Arc::clone(&others));
        move || {
            for (pe, pages) in &*others {
                mapped[*pe as usize].store(0, Relaxed);
                // SAFETY: the pages are another PE's, and the segment keeps them mapped.
                unsafe { fork::protect(pages.clone(), libc::PROT_READ) };
            }
        }
    };
    // SAFETY: the child only makes stores and system calls.
    unsafe { Handler::new(prepare) }
}

/// All symmetric memory.
#[derive(Default)]
pub(super) struct Segments {
    pub heap: Segment,
    /// The program's variables.
    pub data: Segment,
    /// Further segments of variables, which a program built with `-mcmodel=medium` has.
    pub more_data: Vec<Segment>,
    /// The program's constants, of which every PE that runs it has an equal copy.
    pub constants: Vec<Range<usize>>,
    /// Whether each PE runs the same program as we do.
    pub same_program: Box<[bool]>,
}

impl Segments {
    fn all(&self) -> impl Iterator<Item = &Segment> {
        [&self.heap, &self.data].into_iter().chain(&self.more_data)
    }

    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        self.all().filter_map(|segment| segment.region.as_ref())
    }

    fn find(&self, at: *const u8, len: usize) -> Option<(&Segment, usize)> {
        self.all().find_map(|segment| Some((segment, segment.offset(at, len)?)))
    }

    /// Whether any of `pe`'s memory is mapped here.
    pub fn maps(&self, pe: u32) -> bool {
        self.all().any(|segment| segment.at(0, pe).is_some())
    }

    fn is_constant(&self, at: *const u8, len: usize) -> bool {
        let holds =
            |range: &Range<usize>| range.contains(&at.addr()) && len <= range.end - at.addr();
        self.constants.iter().any(holds)
    }
}

/// How some bytes of a PE are reached.
#[derive(Clone, Copy)]
pub(super) enum Route<'a> {
    Mapped(*mut u8),
    Network(Remote<'a>),
}

/// Bytes of a PE that are not mapped here.
#[derive(Clone, Copy)]
pub(super) struct Remote<'a> {
    region: &'a Region,
    pub pe: u32,
    offset: usize,
}

impl Remote<'_> {
    /// The remote location `skip` bytes past the first of these bytes.
    pub fn place(self, skip: usize) -> Location {
        self.region.location(self.pe, self.offset + skip)
    }
}

impl Pe {
    /// The fast path of [`Pe::direct`], which tries only the heap and the first segment of
    /// variables.
    #[inline(always)]
    pub(super) fn direct_fast(&self, at: *const u8, len: usize, pe: i32) -> Option<NonNull<u8>> {
        let Segments { heap, data, .. } = &self.segments;
        match heap.offset(at, len) {
            Some(offset) => heap.at(offset, pe as u32),
            None => data.at(data.offset(at, len)?, pe as u32),
        }
    }

    /// The local address of `pe`'s copy of the `len` bytes at `at`, if the bytes are symmetric and
    /// that copy is mapped into this process.
    #[inline(always)]
    pub fn direct(&self, at: *const u8, len: usize, pe: i32) -> Option<NonNull<u8>> {
        self.direct_fast(at, len, pe).or_else(|| self.direct_slow(at, len, pe))
    }

    #[cold]
    fn direct_slow(&self, at: *const u8, len: usize, pe: i32) -> Option<NonNull<u8>> {
        let (segment, offset) = self.segments.find(at, len)?;
        segment.at(offset, pe as u32)
    }

    /// Whether the `len` bytes at `at` lie in the heap, or among the program's variables.
    #[inline]
    pub(super) fn is_symmetric(&self, at: *const u8, len: usize) -> bool {
        self.segments.find(at, len).is_some()
    }

    /// A number that identifies the symmetric byte at `at` on every PE. A variable has none unless
    /// all PEs run the same program.
    pub(super) fn symmetric_id(&self, at: *const u8) -> Option<u64> {
        let Segments { same_program, .. } = &self.segments;
        let mut segments = (0..).zip(self.segments.all());
        let (index, offset) = segments.find_map(|(index, it)| Some((index, it.offset(at, 1)?)))?;
        (index == 0 || !same_program.contains(&false)).then_some(index << 56 | offset as u64)
    }

    /// Whether `pe`'s heap is mapped here.
    pub(super) fn is_mapped(&self, pe: u32) -> bool {
        self.segments.heap.at(0, pe).is_some()
    }

    /// Whether `pe` exists and has a copy of the byte at `at`: `shmem_addr_accessible`.
    pub fn is_accessible(&self, at: *const u8, pe: i32) -> bool {
        self.route_to_read("addr", at, 1, pe).is_ok()
    }

    /// Whether `pe` exists and runs the same program: `shmem_pe_accessible`.
    pub fn is_pe_accessible(&self, pe: i32) -> bool {
        self.segments.same_program.get(pe as usize) == Some(&true)
    }

    /// Refuses bytes that are not symmetric, and says why. An empty range is always accepted.
    #[inline]
    pub fn check_symmetric(
        &self,
        argument: &'static str,
        at: *const u8,
        len: usize,
    ) -> Checked<()> {
        match len == 0 || self.is_symmetric(at, len) {
            true => Ok(()),
            false => Err(self.not_symmetric(argument, at, len)),
        }
    }

    /// Refuses bytes that are neither symmetric nor constants. It is for bytes that are only read.
    #[inline]
    pub(super) fn check_source(
        &self,
        argument: &'static str,
        at: *const u8,
        len: usize,
    ) -> Checked<()> {
        match len == 0 || self.is_symmetric(at, len) || self.segments.is_constant(at, len) {
            true => Ok(()),
            false => Err(self.not_symmetric(argument, at, len)),
        }
    }

    /// Returns whether all PEs reach the `len` bytes at `at` by loads and stores, and the offset of
    /// the bytes in their segment.
    #[inline]
    pub(super) fn locate(
        &self,
        argument: &'static str,
        at: *const u8,
        len: usize,
    ) -> Checked<(bool, usize)> {
        let found = self.segments.find(at, len);
        let (segment, offset) = found.ok_or_else(|| self.not_symmetric(argument, at, len))?;
        Ok((segment.region.as_ref().is_some_and(Region::all_mapped), offset))
    }

    /// Finds how to reach `pe`'s copy of the `len` bytes at `at`.
    pub(super) fn route(
        &self,
        argument: &'static str,
        at: *const u8,
        len: usize,
        pe: i32,
    ) -> Checked<Route<'_>> {
        let pe = self.check_pe(pe)?;
        let Some((segment @ Segment { region: Some(region), .. }, offset)) =
            self.segments.find(at, len)
        else {
            return Err(self.not_symmetric(argument, at, len));
        };
        if !ptr::eq(segment, &self.segments.heap) && !self.segments.same_program[pe as usize] {
            return Err(Misuse::new(
                argument,
                format_args!(
                    "({at:p}) is a global or static variable, but PE {pe} runs another program; \
                     use memory from shmem_malloc"
                ),
            ));
        }
        Ok(match segment.at(offset, pe) {
            Some(there) => Route::Mapped(there.as_ptr()),
            None => Route::Network(Remote { region, pe, offset }),
        })
    }

    /// Like [`Pe::route`], for bytes that are only read. A constant is read from this PE's own
    /// copy, which equals `pe`'s.
    pub(super) fn route_to_read(
        &self,
        argument: &'static str,
        at: *const u8,
        len: usize,
        pe: i32,
    ) -> Checked<Route<'_>> {
        if self.segments.is_constant(at, len) && self.is_pe_accessible(pe) {
            return Ok(Route::Mapped(at.cast_mut()));
        }
        self.route(argument, at, len, pe)
    }

    #[cold]
    fn not_symmetric(&self, argument: &'static str, at: *const u8, len: usize) -> Box<Misuse> {
        let problem = match self.segments.find(at, 1) {
            Some((segment, offset)) => {
                let heap = ptr::eq(segment, &self.segments.heap);
                format!(
                    "({at:p}) is not symmetric for all {len} bytes: only {} are left of the {}",
                    segment.len - offset,
                    if heap { "symmetric heap" } else { "program's variables" }
                )
            }
            None if at.is_null() => "is NULL, which is not symmetric".into(),
            None if self.segments.is_constant(at, 1) => {
                format!("({at:p}) is a constant, which is not symmetric for this call")
            }
            None => format!(
                "({at:p}) is not symmetric; use memory from shmem_malloc, or a global or static \
                 variable of the main program"
            ),
        };
        Misuse::new(argument, problem)
    }
}
