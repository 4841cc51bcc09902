//! A user's crate that has all four of ours as git dependencies.

#[derive(Clone, Copy, Debug, Default, PartialEq, ompi::Element)]
struct Cell {
    at: [u16; 2],
    heat: f64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    match std::env::args().nth(1).as_deref() {
        Some("orte") => {
            let client = orte::client::Client::start(&opal::mca::Settings::load()?)?;
            println!("{}", client.job().size());
            client.finalize()?;
        }
        Some("oshmem") => println!("{}", oshmem::init()?.n_pes()),
        Some("mistake") => ompi::run(|world| {
            world.recv(&mut Cell::default(), 1 - world.rank(), 4)?;
            Ok(())
        })?,
        _ => ompi::run(|world| {
            let mut words = vec![format!("rank {}", world.rank())];
            world.bcast_value(&mut words, 0)?;
            assert_eq!(words, ["rank 0"]);
            println!("{}", world.size());
            Ok(())
        })?,
    }
    Ok(())
}

ompi::tests! {
    #[ranks(3)]
    fn a_struct_travels(world) {
        let mut cell = Cell { at: [world.rank() as u16, 7], heat: 0.5 };
        world.bcast(&mut cell, 2)?;
        assert_eq!(cell, Cell { at: [2, 7], heat: 0.5 });
    }
}
