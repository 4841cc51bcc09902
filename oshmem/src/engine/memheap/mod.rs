//! The symmetric heap: one memory file for each PE, in which all PEs allocate the same offsets.

mod allocator;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ompi::coll::{self, Reduction};
use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};
use opal::op::Op;
use opal::sys::fork::Handler;
use opal::sys::placed::{Aligned, touched};
use opal::sys::registry::Held;
use opal::sys::{maps, memfd};

use super::env::describe_size;
use super::fork::PrivateCopy;
use super::{Checked, Misuse, Pe};
use allocator::{Allocator, GRAIN};

/// Every PE's heap is aligned to its size, rounded up to a power of two, but to no more than this.
const MAX_ALIGN: usize = 1 << 30;

/// Up to this length, zeroing a whole block is cheaper than asking which of its pages exist.
const SMALL: usize = 64 << 10;

pub(super) struct Heap {
    /// Declared before `mapping`, so that the handler is removed before the memory is unmapped.
    _at_fork: Handler,
    file: Arc<Held<File>>,
    mapping: Aligned,
    len: usize,
    align: usize,
    usage: Arc<Mutex<Usage>>,
}

struct Usage {
    allocator: Allocator,
    /// No byte from this offset on has ever been allocated, so those bytes are still zero.
    fresh: usize,
    /// Whether the user has been told that the heap is too small.
    warned: bool,
}

impl Usage {
    /// Records that the `size` bytes at `offset` may no longer be zero.
    fn mark_used(&mut self, offset: usize, size: usize) {
        self.fresh = self.fresh.max((offset + size).next_multiple_of(GRAIN));
    }
}

fn lock(usage: &Mutex<Usage>) -> MutexGuard<'_, Usage> {
    usage.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Heap {
    pub fn new(size: usize) -> io::Result<Self> {
        let len = size.max(1).next_multiple_of(maps::page_size());
        let align = len.next_power_of_two().min(MAX_ALIGN);
        let file = Arc::new(memfd::create(len)?);
        let mapping = Aligned::new(&file, len, align)?;
        let usage = Usage { allocator: Allocator::new(len), fresh: 0, warned: false };
        let usage = Arc::new(Mutex::new(usage));

        let (start, shared) = (mapping.start().addr(), (Arc::clone(&file), Arc::clone(&usage)));
        let prepare = move || {
            let (file, usage) = &shared;
            let used = lock(usage).fresh.next_multiple_of(maps::page_size());
            let copy = PrivateCopy::of(file, start..start + len, used);
            // SAFETY: this runs in the child, and the handler is gone before the mapping is.
            move || unsafe { copy.install() }
        };
        // SAFETY: the child only makes system calls.
        let _at_fork = unsafe { Handler::new(prepare) }?;
        Ok(Self { _at_fork, file, mapping, len, align, usage })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn range(&self) -> Range<usize> {
        self.at(0).addr()..self.at(self.len).addr()
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.mapping.start().wrapping_add(offset)
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        lock(&self.usage)
    }

    /// The offsets of the block that starts at `at`.
    fn block(&self, at: *mut u8) -> Checked<Range<usize>> {
        let offset = at.addr().wrapping_sub(self.at(0).addr());
        let problem = match self.usage().allocator.block(offset) {
            Some(block) if block.start == offset => return Ok(block),
            Some(block) => format!("is {} bytes into a block, not its start", offset - block.start),
            None if offset < self.len => "was freed already, or never allocated".into(),
            None => "is not in the symmetric heap; pass what shmem_malloc returned".into(),
        };
        Err(Misuse::new("ptr", format_args!("({at:p}) {problem}")))
    }

    /// Zeroes a block, skipping the pages that were never touched. Punching a hole in the file
    /// would be quicker, but a device that has the heap registered would keep the old pages.
    fn zero(&self, block: Range<usize>) {
        // SAFETY: the bytes are in a block that is not handed out yet.
        let zero = |part: Range<usize>| unsafe { self.at(part.start).write_bytes(0, part.len()) };
        match block.len() {
            ..=SMALL => zero(block),
            _ => touched(&self.file, block).for_each(zero),
        }
    }
}

impl Pe {
    /// Allocates on every PE, and returns when all have. `align` is a power of two.
    ///
    /// Returns `None` on every PE if there is no room, and without waiting if `size` is zero. PEs
    /// that ask for different sizes all get the largest, so that the heap stays symmetric.
    pub fn allocate(
        &self,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Checked<Option<NonNull<u8>>> {
        if !align.is_power_of_two() {
            return Err(Misuse::new("alignment", format_args!("is {align}, not a power of two")));
        }
        if size == 0 {
            return Ok(None);
        }
        let [size, align, zeroed] = self.agree(None, [size, align, zeroed.into()])?;
        let mut usage = self.heap.usage();
        let fits = align <= self.heap.align;
        let Some(offset) = fits.then(|| usage.allocator.allocate(size, align)).flatten() else {
            self.warn(&mut usage, size, align);
            return Ok(None);
        };
        let used = offset..usage.fresh.clamp(offset, offset + size);
        usage.mark_used(offset, size);
        drop(usage);
        if zeroed != 0 && !used.is_empty() {
            self.heap.zero(used);
            self.sync_all()?;
        }
        Ok(NonNull::new(self.heap.at(offset)))
    }

    /// Changes the size of a block on every PE, as `realloc` does. If there is no room, it gives
    /// None and the block stays.
    pub fn reallocate(&self, old: *mut u8, size: usize) -> Checked<Option<NonNull<u8>>> {
        if old.is_null() {
            return self.allocate(size, 1, false);
        }
        let block = self.heap.block(old)?;
        let [size, ..] = self.agree(Some(block.start), [size, 0, 0])?;
        let mut usage = self.heap.usage();
        if size == 0 {
            usage.allocator.free(block.start);
            return Ok(None);
        }
        let Some(offset) = usage.allocator.resize(block.start, size) else {
            self.warn(&mut usage, size, 1);
            return Ok(None);
        };
        usage.mark_used(offset, size);
        drop(usage);
        if offset != block.start {
            // SAFETY: both blocks are in the heap, and no PE uses either before the barrier.
            unsafe {
                ptr::copy(self.heap.at(block.start), self.heap.at(offset), block.len().min(size))
            };
            self.sync_all()?;
        }
        Ok(NonNull::new(self.heap.at(offset)))
    }

    /// Frees a block, after every PE has made the call. A null pointer is ignored.
    pub fn free(&self, at: *mut u8) -> Checked<()> {
        if at.is_null() { Ok(()) } else { self.reallocate(at, 0).map(drop) }
    }

    /// Acts as a barrier, checks that all PEs name the same block, and returns the maximum of each
    /// value over all PEs.
    fn agree(&self, block: Option<usize>, [a, b, c]: [usize; 3]) -> Checked<[usize; 3]> {
        let own = block.unwrap_or(usize::MAX);
        let mut words = [own, !own, a, b, c].map(|word| word as u64);
        let greatest = Reduction::predefined(Op::Max, Datatype::of(Primitive::U64))?;
        self.quiet();
        // SAFETY: the words are left alone until the call returns.
        let buffer = unsafe { Buffer::bytes(words.as_mut_ptr().cast(), size_of_val(&words)) };
        let mut core = self.engine.enter_as(&"shmem_malloc or _free");
        coll::allreduce(&mut core, self.world, None, buffer, &greatest)?;
        let [highest, lowest, values @ ..] = words.map(|word| word as usize);
        match (highest == !lowest, block) {
            (true, _) => Ok(values),
            (false, Some(_)) => Err(Misuse::new("ptr", "is not the same block on every PE")),
            (false, None) => {
                Err(Misuse::new("", "another PE frees a block while this one allocates"))
            }
        }
    }

    /// Prints why an allocation failed. It does so only once in a job, since some programs try
    /// sizes until one fits.
    #[cold]
    fn warn(&self, usage: &mut Usage, size: usize, align: usize) {
        if self.rank != 0 || std::mem::replace(&mut usage.warned, true) {
            return;
        }
        let [size, heap, free] =
            [size, self.heap.len, usage.allocator.largest_hole()].map(describe_size);
        let aligned = match align {
            ..=GRAIN => String::new(),
            _ => format!(" aligned to {}", describe_size(align)),
        };
        let remedy = match align {
            ..=MAX_ALIGN => "raise SHMEM_SYMMETRIC_SIZE".into(),
            _ => format!("the greatest alignment is {}", describe_size(MAX_ALIGN)),
        };
        eprintln!(
            "Skein MPI: cannot allocate {size}{aligned} in the symmetric heap of {heap}, whose \
             largest free block is {free}; {remedy}"
        );
    }
}
