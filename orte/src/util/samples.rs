//! The sample of blocks by which a file is recognised without reading all of it. Snapshots hold
//! checksums of these blocks, so the choice of blocks is part of the stored format.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The sample has at most `SAMPLES` blocks, and so covers all of a small file.
const SAMPLES: u64 = 64;
const BLOCK: u64 = 4096;

/// Reads blocks that are spread evenly over the first `len` bytes.
pub fn blocks(file: &File, len: u64) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let blocks = len.div_ceil(BLOCK);
    let count = blocks.min(SAMPLES);
    (0..count).map(move |index| {
        let start = index * (blocks - 1) / (count - 1).max(1) * BLOCK;
        let mut block = vec![0; (len - start).min(BLOCK) as usize];
        file.read_exact_at(&mut block, start).map(|()| block)
    })
}
