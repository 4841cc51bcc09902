//! Memory copies for messages.
//!
//! For a few bytes, the call of `memcpy` costs more than the copy. For many it may choose `rep
//! movsb`, which on some processors runs at a quarter of the speed when the two addresses differ
//! slightly within a page. That is just how memory from `malloc` lies relative to a ring.

use std::ptr::copy_nonoverlapping;

use super::cache::{self, LINE};

/// How far ahead of its stores [`to_shared`] claims lines.
const AHEAD: usize = 8 * LINE;

/// The most that [`short`] copies.
pub const SHORT: usize = 64;

/// How bytes are written for another processor to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Store {
    /// Into our cache, from which the reader takes them.
    #[default]
    Cached,
    /// Past the caches, into memory.
    Streamed,
}

impl Store {
    /// The other kind of store.
    pub fn other(self) -> Self {
        if self == Self::Cached { Self::Streamed } else { Self::Cached }
    }
}

/// Copies the first and the last `N` bytes, which is all of `N..=2 * N` bytes.
#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's ranges hold at least N bytes.
    unsafe {
        copy_nonoverlapping(from, to, N);
        copy_nonoverlapping(from.add(len - N), to.add(len - N), N);
    }
}

/// Copies at most [`SHORT`] bytes without a call.
///
/// # Safety
/// As for [`copy_nonoverlapping`], except that pointers may be null when `len` is zero.
#[inline(always)]
pub unsafe fn short(from: *const u8, to: *mut u8, len: usize) {
    debug_assert!(len <= SHORT);
    // SAFETY: each arm touches only the first `len` bytes.
    unsafe {
        match len {
            8..=16 => both_ends::<8>(from, to, len),
            4..8 => both_ends::<4>(from, to, len),
            17..=32 => both_ends::<16>(from, to, len),
            33.. => both_ends::<32>(from, to, len),
            2..4 => both_ends::<2>(from, to, len),
            1 => *to = *from,
            0 => {}
        }
    }
}

/// Copies any number of bytes.
///
/// # Safety
/// As for [`copy_nonoverlapping`], except that pointers may be null when `len` is zero.
#[inline]
pub unsafe fn any(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for both ranges, and each branch suits its length.
    unsafe { if len <= SHORT { short(from, to, len) } else { long::<false>(from, to, len) } }
}

/// Copies into memory that another processor has read. Stores wait for their lines in turn, so
/// claiming the lines ahead makes such a copy about a fifth faster.
///
/// # Safety
/// As for [`copy_nonoverlapping`], except that pointers may be null when `len` is zero.
#[inline]
pub unsafe fn to_shared(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for both ranges, and each branch suits its length.
    unsafe { if len <= SHORT { short(from, to, len) } else { long::<true>(from, to, len) } }
}

/// Copies the piece that ends at byte `end` of a receive buffer. Once a buffer has outgrown its
/// share of the cache, the rest goes past the caches, which saves reading each line before writing
/// it.
///
/// # Safety
/// As for [`copy_nonoverlapping`], except that pointers may be null when `len` is zero.
#[inline]
pub unsafe fn to_buffer(from: *const u8, to: *mut u8, len: usize, end: usize) {
    #[inline(never)]
    unsafe fn longer(from: *const u8, to: *mut u8, len: usize, end: usize) {
        if len < 4096 || end <= 1 << 20 || end <= cache::last_level() / 4 {
            // SAFETY: the caller's promise.
            return unsafe { long::<false>(from, to, len) };
        }
        // SAFETY: the caller vouches for both ranges, and the streaming is ended at once.
        unsafe { streaming(from, to, len) };
        end_streaming();
    }
    // SAFETY: the caller vouches for both ranges, and each branch suits its length.
    unsafe { if len <= SHORT { short(from, to, len) } else { longer(from, to, len, end) } }
}

/// Copies with stores that go past the caches, where the processor has them.
///
/// # Safety
/// As for [`short`], and [`end_streaming`] must come before any other use of the bytes written.
#[inline(never)]
pub unsafe fn streaming(from: *const u8, to: *mut u8, len: usize) {
    let head = to.align_offset(LINE).min(len);
    let end = head + if cfg!(target_arch = "x86_64") { (len - head) / LINE * LINE } else { 0 };
    // SAFETY: the caller's promise. The three parts make up `len`, and the middle one is aligned.
    unsafe {
        any(from, to, head);
        to_shared(from.wrapping_add(end), to.wrapping_add(end), len - end);
        #[cfg(target_arch = "x86_64")]
        for at in (head..end).step_by(LINE) {
            use std::arch::x86_64::{__m128i, _mm_stream_si128};
            let line = from.add(at).cast::<[__m128i; 4]>().read_unaligned();
            for (index, part) in line.into_iter().enumerate() {
                _mm_stream_si128(to.add(at).cast::<__m128i>().add(index), part);
            }
        }
    }
}

/// Orders the copies of [`streaming`] before all later stores.
#[inline(always)]
pub fn end_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every processor of x86-64 has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    }
}

#[inline(never)]
unsafe fn long<const CLAIM: bool>(from: *const u8, to: *mut u8, len: usize) {
    if CLAIM {
        (0..len.min(AHEAD)).step_by(LINE).for_each(|at| cache::claim(to.wrapping_add(at)));
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the caller's promise, and the processor has the feature.
        return unsafe { vectors::<CLAIM>(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { copy_nonoverlapping(from, to, len) }
}

/// Copies at least 64 bytes, a whole line of the destination at a time.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn vectors<const CLAIM: bool>(from: *const u8, to: *mut u8, len: usize) {
    let line = |at: usize| {
        // SAFETY: every caller below keeps `at + 64 <= len`.
        unsafe {
            copy_nonoverlapping(from.add(at), to.add(at), 64);
            // Keeps the compiler from turning the loop back into a call of memcpy.
            std::arch::asm!("", options(nostack, preserves_flags));
        }
    };
    line(0);
    let mut at = 64 - to.addr() % 64;
    while at + 64 < len {
        if CLAIM {
            cache::claim(to.wrapping_add(at + AHEAD));
        }
        line(at);
        at += 64;
    }
    line(len - 64);
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_exactly_the_range_at_every_length_and_alignment() {
        let source: Vec<u8> = (0..600).map(|i| (i % 251) as u8 + 1).collect();
        for len in 0..300 {
            for at in 0..70 {
                for copy in [super::any, super::to_shared, super::streaming] {
                    let mut target = [0; 400];
                    // SAFETY: both arrays are longer than any offset plus length.
                    unsafe { copy(source[3..].as_ptr(), target[at..].as_mut_ptr(), len) };
                    super::end_streaming();
                    assert_eq!(target[at..at + len], source[3..3 + len]);
                    assert!(target[..at].iter().chain(&target[at + len..]).all(|&byte| byte == 0));
                }
            }
        }
    }
}
