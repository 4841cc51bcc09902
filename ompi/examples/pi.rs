//! Integrates 4 / (1 + x²) over all ranks: `mpirun -n 4 target/debug/examples/pi`.

const STEPS: u32 = 1_000_000;

fn main() -> ompi::Result<()> {
    ompi::run(|world| {
        let width = 1.0 / f64::from(STEPS);
        let steps = (world.rank()..STEPS).step_by(world.size() as usize);
        let midpoints = steps.map(|step| (f64::from(step) + 0.5) * width);
        let share: f64 = midpoints.map(|x| width * 4.0 / (1.0 + x * x)).sum();

        let mut pi = 0.0;
        world.reduce(&share, &mut pi, ompi::Op::Sum, 0)?;
        if world.rank() == 0 {
            println!("pi is about {pi:.10}, by {} ranks", world.size());
        }
        Ok(())
    })
}
