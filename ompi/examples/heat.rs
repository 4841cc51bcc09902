//! Heat spreads round a ring, and each rank computes while its edges travel:
//! `mpirun -n 4 target/debug/examples/heat`.

use ompi::{InPlace, Op};

const CELLS: usize = 100;

fn main() -> ompi::Result<()> {
    ompi::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
        let (mut cells, mut next) = (vec![0.0; CELLS], vec![0.0; CELLS]);
        cells[0] = f64::from(rank == 0);

        let spread = |before: f64, here: f64, after: f64| (before + 2.0 * here + after) / 4.0;
        for _ in 0..1000 {
            let (mut before, mut after) = (0.0, 0.0);
            world.scope(|scope| {
                // Dropping these waits for them.
                let _receives = [
                    world.irecv(scope.lend_mut(&mut before), left, 0)?,
                    world.irecv(scope.lend_mut(&mut after), right, 1)?,
                ];
                let _sends = [
                    world.isend(scope.lend(&cells[CELLS - 1]), right, 0)?,
                    world.isend(scope.lend(&cells[0]), left, 1)?,
                ];
                for (new, old) in next[1..].iter_mut().zip(cells.windows(3)) {
                    *new = spread(old[0], old[1], old[2]);
                }
                ompi::Result::<()>::Ok(())
            })?;
            next[0] = spread(before, cells[0], cells[1]);
            next[CELLS - 1] = spread(cells[CELLS - 2], cells[CELLS - 1], after);
            std::mem::swap(&mut cells, &mut next);
        }

        let mut total: f64 = cells.iter().sum();
        world.allreduce(InPlace, &mut total, Op::Sum)?;
        if rank == 0 {
            println!("the first cell holds {:.6} of a total of {total:.6}", cells[0]);
        }
        Ok(())
    })
}
