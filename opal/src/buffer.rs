//! A program's memory, seen as a run of packed bytes.
//!
//! Making a [`Buffer`] is the one unsafe step of a transfer. The layers above move, cut and copy
//! buffers in safe code, whatever datatype lays them out.

use std::ptr::null_mut;

use crate::datatype::{Datatype, Run};
use crate::sys::cache;
use crate::sys::copy::{self, Store};

/// How many bytes pass at a time between two buffers of which neither is contiguous.
const BOUNCE: usize = 4096;

/// A window on the packed form of some memory. It does not own the memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The address of the first byte if there is no layout, and otherwise that of element zero.
    base: *mut u8,
    len: usize,
    /// The datatype, and the packed offset at which the window starts.
    layout: Option<(Datatype, usize)>,
}

// SAFETY: whoever makes a buffer gives the memory up to the operation, on whichever thread it runs.
unsafe impl Send for Buffer {}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self { base: null_mut(), len: 0, layout: None };

    /// The `len` bytes at `start`.
    ///
    /// # Safety
    /// Until the operation that gets the buffer completes, the memory must stay valid for what the
    /// operation does with it (a send only reads), and nothing else may write to it, or read what
    /// the operation writes. The same goes for clones and windows.
    #[inline(always)]
    pub unsafe fn bytes(start: *mut u8, len: usize) -> Self {
        Self { base: start, len, layout: None }
    }

    /// `count` elements of `datatype` at `base`.
    ///
    /// # Safety
    /// Every byte of the elements must meet the conditions of [`Buffer::bytes`]. Their total size
    /// must not overflow.
    #[inline(always)]
    pub unsafe fn typed(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        let len = count * datatype.size();
        Self { base, len, layout: (!datatype.is_dense()).then(|| (datatype.clone(), 0)) }
    }

    /// `count` elements of `datatype` at `base`. Unlike [`Buffer::typed`], this keeps even a dense
    /// datatype for [`Buffer::datatype`] to give, which makes copies slow.
    ///
    /// # Safety
    /// As for [`Buffer::typed`].
    pub unsafe fn keeping_type(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        Self { base, len: count * datatype.size(), layout: Some((datatype.clone(), 0)) }
    }

    /// The buffer's datatype, if it keeps one and starts at the first element.
    pub fn datatype(&self) -> Option<&Datatype> {
        self.layout.as_ref().filter(|layout| layout.1 == 0).map(|layout| &layout.0)
    }

    /// Lends `bytes` to an operation that only reads them, and is over when `read` returns.
    ///
    /// # Safety
    /// Nothing may write through the buffer. Neither it nor a clone or window of it may be used
    /// after `read` has returned.
    ///
    /// ```compile_fail,E0133
    /// opal::buffer::Buffer::reading(b"constant", |buffer| buffer.write(0, b"changed"));
    /// ```
    #[inline]
    pub unsafe fn reading<R>(bytes: &[u8], read: impl FnOnce(&Self) -> R) -> R {
        read(&Self { base: bytes.as_ptr().cast_mut(), len: bytes.len(), layout: None })
    }

    /// The number of packed bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the bytes, if they lie in memory just as they are packed.
    #[inline(always)]
    pub fn contiguous(&self) -> Option<*mut u8> {
        self.layout.is_none().then_some(self.base)
    }

    /// Whether the two start at the same byte and are laid out alike, however long each is.
    #[inline(always)]
    pub fn aliases(&self, other: &Self) -> bool {
        self.base == other.base
            && match (&self.layout, &other.layout) {
                (None, None) => true,
                (Some(ours), Some(theirs)) => ours.0.is(&theirs.0) && ours.1 == theirs.1,
                _ => false,
            }
    }

    #[inline(always)]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "outside the buffer");
    }

    /// The `len` bytes from `offset` on. This and the copies below panic outside the buffer.
    #[inline]
    pub fn window(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match &self.layout {
            None => Self { base: self.base.wrapping_add(offset), len, layout: None },
            Some((datatype, start)) => {
                Self { base: self.base, len, layout: Some((datatype.clone(), start + offset)) }
            }
        }
    }

    /// # Safety
    /// `out` must be valid for writing `len` bytes, and lie outside the buffer.
    #[inline(always)]
    unsafe fn pack(&self, offset: usize, out: *mut u8, len: usize) {
        self.check(offset, len);
        // SAFETY: the range is inside the buffer, which its maker vouched for.
        unsafe {
            match &self.layout {
                None => copy::any(self.base.wrapping_add(offset), out, len),
                Some((datatype, start)) => datatype.pack(self.base, start + offset, out, len),
            }
        }
    }

    /// # Safety
    /// `from` must be valid for reading `len` bytes, and lie outside the buffer.
    #[inline(always)]
    unsafe fn unpack(&self, offset: usize, from: *const u8, len: usize) {
        self.check(offset, len);
        // SAFETY: the range is inside the buffer, which its maker vouched for.
        unsafe {
            match &self.layout {
                None => copy::to_buffer(from, self.base.wrapping_add(offset), len, offset + len),
                Some((datatype, start)) => datatype.unpack(self.base, start + offset, from, len),
            }
        }
    }

    /// Fills `out` with the bytes from `offset` on.
    #[inline(always)]
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: a slice is valid for its length.
        unsafe { self.pack(offset, out.as_mut_ptr(), out.len()) }
    }

    /// Fills `out`, which another processor has read before and will read again, with the bytes
    /// from `offset` on.
    #[inline(always)]
    pub fn share(&self, offset: usize, out: &mut [u8], store: Store) {
        if store == Store::Streamed {
            return self.stream(offset, out);
        }
        if self.layout.is_some() {
            out.chunks(cache::LINE).for_each(|line| cache::claim(line.as_ptr()));
            return self.read(offset, out);
        }
        self.check(offset, out.len());
        // SAFETY: the range is inside the buffer, and a slice is valid for its length.
        unsafe { copy::to_shared(self.base.wrapping_add(offset), out.as_mut_ptr(), out.len()) }
    }

    #[inline(never)]
    fn stream(&self, offset: usize, out: &mut [u8]) {
        self.check(offset, out.len());
        if let Some(base) = self.contiguous() {
            // SAFETY: the range is inside the buffer, `out` is a slice, and the streaming is ended
            // below.
            unsafe { copy::streaming(base.wrapping_add(offset), out.as_mut_ptr(), out.len()) };
        } else {
            let mut bounce = [0; BOUNCE];
            for (at, piece) in (offset..).step_by(BOUNCE).zip(out.chunks_mut(BOUNCE)) {
                self.read(at, &mut bounce[..piece.len()]);
                // SAFETY: both are that long, and the streaming is ended below.
                unsafe { copy::streaming(bounce.as_ptr(), piece.as_mut_ptr(), piece.len()) };
            }
        }
        copy::end_streaming();
    }

    /// Stores `bytes` from `offset` on.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: a slice is valid for its length.
        unsafe { self.unpack(offset, bytes.as_ptr(), bytes.len()) }
    }

    /// Stores as much of `bytes` from `offset` on as fits, and drops the rest.
    #[inline(always)]
    pub fn write_clipped(&self, offset: usize, bytes: &[u8]) {
        if let Some(room) = self.len.checked_sub(offset) {
            self.write(offset, &bytes[..bytes.len().min(room)]);
        }
    }

    /// Stores all of `source` at the start of this buffer.
    pub fn copy_from(&self, source: &Self) {
        let len = source.len;
        self.check(0, len);
        match (source.contiguous(), self.contiguous()) {
            // Programs pass one array as both buffers of a collective, although MPI forbids it.
            // SAFETY: both makers vouched for at least `len` bytes.
            (Some(from), Some(to)) if from.addr().abs_diff(to.addr()) < len => unsafe {
                std::ptr::copy(from, to, len)
            },
            // SAFETY: both makers vouched for at least `len` bytes.
            (Some(from), _) => unsafe { self.unpack(0, from, len) },
            // SAFETY: both makers vouched for at least `len` bytes.
            (_, Some(to)) => unsafe { source.pack(0, to, len) },
            (None, None) => {
                let mut bounce = [0; BOUNCE];
                for offset in (0..len).step_by(BOUNCE) {
                    let piece = &mut bounce[..BOUNCE.min(len - offset)];
                    source.read(offset, piece);
                    self.write(offset, piece);
                }
            }
        }
    }

    /// Copies the start of `packed` to the blocks of `run` in this buffer. Panics unless both buffers
    /// are contiguous and long enough.
    pub fn scatter(&self, run: &Run, packed: &Self) {
        self.copy_run::<false>(run, packed);
    }

    /// Copies the blocks of `run` in this buffer to the start of `packed`. Panics unless both buffers
    /// are contiguous and long enough.
    pub fn gather(&self, run: &Run, packed: &Self) {
        self.copy_run::<true>(run, packed);
    }

    fn copy_run<const PACK: bool>(&self, run: &Run, packed: &Self) {
        let bytes = run.len.checked_mul(run.count);
        assert!(run.is_within(self.len) && bytes.is_some_and(|it| it <= packed.len));
        let start = |buffer: &Self| buffer.contiguous().expect("the buffer is contiguous");
        // SAFETY: the bytes lie inside the buffers, which their makers vouched for.
        unsafe { run.copy::<PACK>(start(self), start(packed)) }
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len);
        self.append_to(&mut bytes);
        bytes
    }

    /// Adds a copy of the bytes to `bytes`.
    #[inline]
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        // SAFETY: the vector has room for the bytes, and `pack` sets them all.
        unsafe {
            self.pack(0, bytes.spare_capacity_mut().as_mut_ptr().cast(), self.len);
            bytes.set_len(bytes.len() + self.len);
        }
    }

    /// The bytes, if they are contiguous and there are any, for the kernel to read.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        let start = self.contiguous().filter(|_| !self.is_empty())?;
        // SAFETY: the buffer's maker vouched for its bytes.
        Some(unsafe { std::slice::from_raw_parts(start, self.len) })
    }

    /// Fills `out` with the bytes from `offset` on, from contiguous memory that the program may
    /// have unmapped. Returns false if it has, or if the buffer is not contiguous.
    pub fn read_if_mapped(&self, offset: usize, out: &mut [u8]) -> bool {
        let Some(start) = self.contiguous() else { return false };
        match crate::sys::cma::read_own(start.wrapping_add(offset), out) {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => return false,
            // Where a sandbox forbids kernel copies, no peer can have fetched the bytes that way
            // either.
            Err(_) => self.read(offset, out),
            Ok(()) => {}
        }
        true
    }

    /// The bytes, if they are contiguous and there are any, for the kernel to write.
    #[inline]
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        let start = self.contiguous().filter(|_| !self.is_empty())?;
        // SAFETY: the buffer's maker gave its bytes up to the operation.
        Some(unsafe { std::slice::from_raw_parts_mut(start, self.len) })
    }
}
