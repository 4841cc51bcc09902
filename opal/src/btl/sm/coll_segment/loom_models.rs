//! Loom's models of the collective segment. See "Concurrency" in `docs/testing.md`.

use loom::thread::{spawn, yield_now};

use super::*;
use crate::sys::memfd;
use crate::sys::sync::check;

/// Two members' views. Both use the addresses of the first, since loom knows plain bytes by address.
fn pair() -> [CollSegment; 2] {
    let file = memfd::create(CollSegment::len(2)).unwrap();
    // SAFETY: each member maps the new file once.
    let [first, second] = [0, 1].map(|me| unsafe { CollSegment::map(&file, 2, me) }.unwrap());
    let second = CollSegment { members: first.members, chunks: first.chunks, ..second };
    [first, second]
}

/// Posts `len` bytes that hold the present step, as soon as there is room.
fn post(segment: &mut CollSegment, len: usize) {
    while segment.slow_reader(len).is_some() {
        yield_now();
    }
    let step = segment.step as u8;
    segment.post(len, len, |out, _| {
        note_write(out.as_ptr());
        out.fill(step);
    });
}

/// Waits for the other member's post in the present step, and checks it.
fn read(segment: &CollSegment, len: usize) {
    while !segment.has_posted(1 - segment.me) {
        yield_now();
    }
    let Post { bytes, total } = segment.read(1 - segment.me);
    note_read(bytes.as_ptr());
    assert!(total == len && bytes == vec![segment.step as u8; len]);
}

#[test]
fn members_that_all_post_and_read_see_whole_posts() {
    check(3, || {
        let exchange = |segment: &mut CollSegment| {
            for len in [INLINE, INLINE + 1] {
                segment.advance();
                post(segment, len);
                read(segment, len);
            }
        };
        let [mut first, mut second] = pair();
        let second = spawn(move || exchange(&mut second));
        exchange(&mut first);
        second.join().unwrap();
    });
}

/// The root runs `lead` steps ahead, after which its posts of `len` bytes overwrite the first ones.
fn broadcast_with_lead(lead: usize, len: usize) {
    check(3, move || {
        let [mut root, mut reader] = pair();
        reader.advance();
        for step in 0..lead {
            root.advance();
            if step < CHUNKS {
                post(&mut root, len);
            }
        }
        let reader = spawn(move || {
            for _ in 0..2 {
                read(&reader, len);
                reader.advance();
            }
        });
        for _ in 0..2 {
            root.advance();
            post(&mut root, len);
        }
        reader.join().unwrap();
    });
}

#[test]
fn a_line_is_used_again_only_after_it_is_read() {
    broadcast_with_lead(LINES, INLINE);
}

#[test]
fn a_chunk_is_used_again_only_after_it_is_read() {
    broadcast_with_lead(CHUNKS, INLINE + 1);
}
