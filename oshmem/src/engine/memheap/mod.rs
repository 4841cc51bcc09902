//! The symmetric heap: a memory file, of which every PE hands out the same offsets.

mod allocator;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ompi::engine::{Buffer, Reduction};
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

/// Every PE's heap starts at a multiple of its size as a power of two, up to this.
const MOST_ALIGNED: usize = 1 << 30;

/// Up to this length, it is cheaper to write a block than to ask which pages exist.
const SMALL: usize = 64 << 10;

pub(super) struct Heap {
    /// It is dropped before the mapping is.
    _at_fork: Handler,
    file: Arc<Held<File>>,
    mapping: Aligned,
    len: usize,
    align: usize,
    books: Arc<Mutex<Books>>,
}

struct Books {
    allocator: Allocator,
    /// No byte from here on was ever handed out.
    fresh: usize,
    /// Whether the user has been told that the heap is too small.
    warned: bool,
}

fn lock(books: &Mutex<Books>) -> MutexGuard<'_, Books> {
    books.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Heap {
    pub fn new(size: usize) -> io::Result<Self> {
        let len = size.max(1).next_multiple_of(maps::page_size());
        let align = len.next_power_of_two().min(MOST_ALIGNED);
        let file = Arc::new(memfd::create(len)?);
        let mapping = Aligned::new(&file, len, align)?;
        let books = Books { allocator: Allocator::new(len), fresh: 0, warned: false };
        let books = Arc::new(Mutex::new(books));

        let (start, shared) = (mapping.start().addr(), (Arc::clone(&file), Arc::clone(&books)));
        let prepare = move || {
            let (file, books) = &shared;
            let used = lock(books).fresh.next_multiple_of(maps::page_size());
            let copy = PrivateCopy::of(file, start..start + len, used);
            // SAFETY: this runs in the child, and the handler is gone before the mapping is.
            move || unsafe { copy.install() }
        };
        // SAFETY: the child only makes system calls.
        let _at_fork = unsafe { Handler::new(prepare) }?;
        Ok(Self { _at_fork, file, mapping, len, align, books })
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

    fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    /// The offsets of the block that starts at `at`.
    fn block(&self, at: *mut u8) -> Checked<Range<usize>> {
        let offset = at.addr().wrapping_sub(self.at(0).addr());
        let problem = match self.books().allocator.block(offset) {
            Some(block) if block.start == offset => return Ok(block),
            Some(block) => format!("is {} bytes into a block, not its start", offset - block.start),
            None if offset < self.len => "was freed already, or never allocated".into(),
            None => "is not in the symmetric heap; pass what shmem_malloc returned".into(),
        };
        Err(Misuse::new("ptr", format_args!("({at:p}) {problem}")))
    }

    /// Zeroes a block without touching the pages that never were. Punching a hole would be quicker,
    /// but a device that has the heap registered would keep the old pages.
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
    /// It gives None on every PE if there is no room, and at once if `size` is zero. PEs that ask
    /// for different sizes all get the largest, so that the heap stays symmetric.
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
        let mut books = self.heap.books();
        let fits = align <= self.heap.align;
        let Some(offset) = fits.then(|| books.allocator.allocate(size, align)).flatten() else {
            self.warn(&mut books, size, align);
            return Ok(None);
        };
        let used = offset..books.fresh.clamp(offset, offset + size);
        books.fresh = books.fresh.max((offset + size).next_multiple_of(GRAIN));
        drop(books);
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
        let mut books = self.heap.books();
        if size == 0 {
            books.allocator.free(block.start);
            return Ok(None);
        }
        let Some(offset) = books.allocator.resize(block.start, size) else {
            self.warn(&mut books, size, 1);
            return Ok(None);
        };
        books.fresh = books.fresh.max((offset + size).next_multiple_of(GRAIN));
        drop(books);
        if offset != block.start {
            // SAFETY: both blocks are in the heap, and no PE uses either before the barrier.
            unsafe {
                ptr::copy(self.heap.at(block.start), self.heap.at(offset), block.len().min(size))
            };
            self.sync_all()?;
        }
        Ok(NonNull::new(self.heap.at(offset)))
    }

    /// Frees a block, once every PE has come to do so. A null pointer is ignored.
    pub fn free(&self, at: *mut u8) -> Checked<()> {
        if at.is_null() { Ok(()) } else { self.reallocate(at, 0).map(drop) }
    }

    /// A barrier that checks that all PEs name the same block, and gives the greatest of each value.
    fn agree(&self, block: Option<usize>, [a, b, c]: [usize; 3]) -> Checked<[usize; 3]> {
        let own = block.unwrap_or(usize::MAX);
        let mut words = [own, !own, a, b, c].map(|word| word as u64);
        let greatest = Reduction::predefined(Op::Max, Datatype::of(Primitive::U64))?;
        self.quiet();
        // SAFETY: the words are left alone until the call returns.
        let buffer = unsafe { Buffer::bytes(words.as_mut_ptr().cast(), size_of_val(&words)) };
        self.engine
            .enter_as(&"shmem_malloc or _free")
            .allreduce(self.world, None, buffer, &greatest)?;
        let [highest, lowest, values @ ..] = words.map(|word| word as usize);
        match (highest == !lowest, block) {
            (true, _) => Ok(values),
            (false, Some(_)) => Err(Misuse::new("ptr", "is not the same block on every PE")),
            (false, None) => {
                Err(Misuse::new("", "another PE frees a block while this one allocates"))
            }
        }
    }

    /// Says why an allocation fails: once in the job, since programs probe for what fits.
    #[cold]
    fn warn(&self, books: &mut Books, size: usize, align: usize) {
        if self.rank != 0 || std::mem::replace(&mut books.warned, true) {
            return;
        }
        let [size, heap, free] =
            [size, self.heap.len, books.allocator.largest_hole()].map(describe_size);
        let aligned = match align {
            ..=GRAIN => String::new(),
            _ => format!(" aligned to {}", describe_size(align)),
        };
        let remedy = match align {
            ..=MOST_ALIGNED => "raise SHMEM_SYMMETRIC_SIZE".into(),
            _ => format!("the greatest alignment is {}", describe_size(MOST_ALIGNED)),
        };
        eprintln!(
            "Skein MPI: cannot allocate {size}{aligned} in the symmetric heap of {heap}, whose \
             largest free block is {free}; {remedy}"
        );
    }
}
