//! A histogram whose bins are spread over the PEs: `mpirun -n 4 target/debug/examples/histogram`.
//!
//! Each PE counts its samples with atomic adds, in which a bin's owner takes no part. The result
//! is checked against a reduction of private counts.

use oshmem::{InPlace, Op};

const SAMPLES_PER_PE: u64 = 5000;
const BINS: usize = 33;

/// The number of heads in 32 tosses of a coin.
fn sample(seed: u64) -> usize {
    let bits = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32).count_ones() as usize
}

pub(crate) fn main() -> oshmem::Result<()> {
    oshmem::run(|shmem| {
        let share = BINS.div_ceil(shmem.n_pes() as usize);
        let bins = shmem.array::<u64>(share)?;
        let mut expected = [0; BINS];

        let first = u64::from(shmem.my_pe()) * SAMPLES_PER_PE;
        for bin in (first..first + SAMPLES_PER_PE).map(sample) {
            bins.add(bin % share, 1, (bin / share) as u32)?;
            expected[bin] += 1;
        }
        shmem.barrier_all()?;

        let counts = shmem.world().collect(&bins.to_vec())?;
        shmem.world().reduce(InPlace, &mut expected, Op::Sum)?;
        if counts[..BINS] != expected {
            return Err(format!("the bins hold {counts:?}, not {expected:?}").into());
        }
        if shmem.my_pe() == 0 {
            let total: u64 = counts.iter().sum();
            for (heads, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
                println!("{heads:2} {count:7} {}", "#".repeat((400 * count / total) as usize));
            }
            println!("all {total} samples were counted");
        }
        Ok(())
    })
}
