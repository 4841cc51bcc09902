//! Solves the wave equation on a periodic membrane, and survives being killed:
//! `mpirun -n 4 --checkpoint-dir snapshots --checkpoint-every 0.5 target/debug/examples/wave [STEPS]`.
//!
//! The scheme (leapfrog) damps nothing, so one wrong bit at any step changes the final digest.

use ompi::{Comm, Op};
use serde::{Deserialize, Serialize};

/// The size of each rank's strip.
const ROWS: usize = 32;
const COLUMNS: usize = 128;

/// All that a restart needs. A level's first and last rows are copies of the neighbours' edges.
#[derive(Serialize, Deserialize)]
struct State {
    step: u64,
    now: Vec<f64>,
    before: Vec<f64>,
}

impl State {
    fn plucked(rank: u32) -> State {
        let mut now = vec![0.0; (ROWS + 2) * COLUMNS];
        for i in 1..=ROWS {
            for j in 0..COLUMNS {
                let shape = i * (ROWS - i) * j * (COLUMNS - j);
                now[i * COLUMNS + j] = shape as f64 / (1e6 * f64::from(rank + 1));
            }
        }
        State { step: 0, before: now.clone(), now }
    }

    fn advance(&mut self, world: &Comm) -> ompi::Result<()> {
        let (rank, size) = (world.rank(), world.size());
        let (above, below) = ((rank + size - 1) % size, (rank + 1) % size);
        let (top, rest) = self.now.split_at_mut(COLUMNS);
        let (own, bottom) = rest.split_at_mut(ROWS * COLUMNS);
        world.sendrecv(&own[..COLUMNS], above, 0, bottom, below, 0)?;
        world.sendrecv(&own[(ROWS - 1) * COLUMNS..], below, 1, top, above, 1)?;

        let now = |i: usize, j: usize| self.now[i * COLUMNS + j % COLUMNS];
        for i in 1..=ROWS {
            for j in 0..COLUMNS {
                let around =
                    now(i - 1, j) + now(i + 1, j) + now(i, j + COLUMNS - 1) + now(i, j + 1);
                let cell = &mut self.before[i * COLUMNS + j];
                *cell = now(i, j) - *cell + around / 4.0;
            }
        }
        std::mem::swap(&mut self.now, &mut self.before);
        self.step += 1;
        Ok(())
    }

    fn digest(&self, rank: u32) -> u64 {
        self.now[COLUMNS..][..ROWS * COLUMNS].iter().fold(u64::from(rank), |hash, cell| {
            (hash ^ (hash >> 32) ^ cell.to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let steps: u64 = match std::env::args().nth(1) {
        Some(word) => word.parse().map_err(|_| format!("{word} is not a number of steps"))?,
        None => 10_000,
    };
    let mpi = ompi::init()?;
    let world = mpi.world();
    let rank = world.rank();

    let mut state = mpi.restore()?.unwrap_or_else(|| State::plucked(rank));
    if rank == 0 {
        println!("starting at step {}", state.step);
    }
    while state.step < steps {
        state.advance(&world)?;
        // No message is under way here.
        mpi.checkpoint_poll(&state)?;
    }

    let mut digest = 0;
    world.reduce(&state.digest(rank), &mut digest, Op::Bxor, 0)?;
    if rank == 0 {
        println!("digest {digest:016x}");
    }
    drop(world);
    Ok(mpi.finalize()?)
}
