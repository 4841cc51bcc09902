//! The library's own aligned memory, and the application of a reduction's kernel to buffers.

use opal::buffer::Buffer;
use opal::datatype::Datatype;
use opal::op::Kernel;

/// A cache line.
pub(crate) const ALIGN: usize = 64;

/// Memory that starts on a cache line, and so suits an array of any element type.
///
/// Its owner must not grow or drop it while a buffer made from it is in use.
pub(crate) struct Aligned {
    storage: Vec<u8>,
    window: Buffer,
}

impl Default for Aligned {
    fn default() -> Self {
        Aligned { storage: Vec::new(), window: Buffer::EMPTY }
    }
}

impl Aligned {
    pub fn len(&self) -> usize {
        self.window.len()
    }

    /// Makes the memory at least `len` bytes long. The contents may be lost.
    pub fn grow_to(&mut self, len: usize) {
        if len > self.len() {
            // Freeing first keeps the peak down.
            *self = Aligned::default();
            self.storage = vec![0; len + ALIGN];
            let start = self.storage.as_mut_ptr();
            let start = start.wrapping_add(start.addr().wrapping_neg() % ALIGN);
            // SAFETY: fewer than `ALIGN` bytes were skipped, and only the window reaches the storage.
            self.window = unsafe { Buffer::bytes(start, len) };
        }
    }

    #[inline]
    pub fn window(&self, offset: usize, len: usize) -> Buffer {
        self.window.window(offset, len)
    }
}

/// Room for some elements, laid out as the program would lay them out, holes and all.
pub(crate) struct Elements {
    _memory: Aligned,
    base: *mut u8,
    buffer: Buffer,
}

impl Elements {
    /// Allocates room for `count` elements, which must be at least one.
    pub fn new(datatype: &Datatype, count: usize) -> Elements {
        let extent = datatype.extent();
        let (mut low, mut high) = (datatype.true_lb(), datatype.true_lb() + datatype.true_extent());
        // A callback may assign whole structs, with members that the datatype leaves out.
        let (lb, ub) = (datatype.lb(), datatype.lb() + extent);
        if lb < high && low < ub {
            (low, high) = (low.min(lb), high.max(ub));
        }
        let last = extent * (count as isize - 1);
        let (low, high) = (low + last.min(0), high + last.max(0));
        // Keeping the base aligned gives each field the alignment that its displacement implies.
        let low = low - low.rem_euclid(ALIGN as isize);

        let mut memory = Aligned::default();
        memory.grow_to(high.abs_diff(low));
        let start = memory.window.contiguous().expect("plain bytes are contiguous");
        let base = start.wrapping_offset(-low);
        // SAFETY: the memory covers the bytes `low..high` from `base`, which hold every element.
        let buffer = unsafe { Buffer::typed(base, count, datatype) };
        Elements { _memory: memory, base, buffer }
    }

    /// The address of element zero.
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}

/// `out = left op right`, where `out` is one of the operands or apart from both.
#[inline]
pub(crate) fn apply_kernel(kernel: Kernel, left: &Buffer, right: &Buffer, out: &Buffer) {
    let len = out.len();
    assert!(left.len() == len && right.len() == len);
    match (left.contiguous(), right.contiguous(), out.contiguous()) {
        // SAFETY: each buffer's maker vouched for its `len` bytes.
        (Some(left), Some(right), Some(out)) => unsafe { kernel.apply(left, right, out, len) },
        _ => apply_kernel_in_pieces(kernel, left, right, out),
    }
}

/// An operand of a reduction: a buffer, or bytes in a collective segment.
#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    Buffer(&'a Buffer),
    Bytes(&'a [u8]),
}

/// `out = left op right` for operands that may lie in a segment. `out` is one of the operands or
/// apart from both.
#[inline(always)]
pub(crate) fn combine(kernel: Kernel, left: Operand<'_>, right: Operand<'_>, out: &Buffer) {
    let buffer = |operand| match operand {
        Operand::Buffer(buffer) => buffer.clone(),
        // SAFETY: the buffer is only read, and is gone before the slice is.
        Operand::Bytes(bytes) => unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) },
    };
    apply_kernel(kernel, &buffer(left), &buffer(right), out);
}

/// Packs the operands a piece at a time, so that they stay in the nearest cache.
fn apply_kernel_in_pieces(kernel: Kernel, left: &Buffer, right: &Buffer, out: &Buffer) {
    const PIECE: usize = 2048;
    let (mut left_piece, mut right_piece) = ([0; PIECE], [0; PIECE]);
    let step = PIECE - PIECE % kernel.width();
    for offset in (0..out.len()).step_by(step) {
        let len = step.min(out.len() - offset);
        left.read(offset, &mut left_piece[..len]);
        right.read(offset, &mut right_piece[..len]);
        kernel.fold(&left_piece[..len], &mut right_piece[..len]);
        out.write(offset, &right_piece[..len]);
    }
}
