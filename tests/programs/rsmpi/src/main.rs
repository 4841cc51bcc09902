//! Messages, a derived datatype, collectives, an operation and a communicator.

use mpi::Threading;
use mpi::collective::{SystemOperation, UserOperation};
use mpi::topology::Color;
use mpi::traits::*;

#[derive(Debug, Equivalence, PartialEq)]
struct Particle {
    id: i32,
    position: [f64; 3],
}

fn particle(id: i32) -> Particle {
    Particle { id, position: [0.5, f64::from(id), -1.0] }
}

fn main() {
    let (universe, level) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
    assert_eq!(level, Threading::Multiple);
    let world = universe.world();
    let (rank, size) = (world.rank(), world.size());

    let (mine, left) = (particle(rank), (rank + size - 1) % size);
    mpi::request::scope(|scope| {
        let send = world.process_at_rank((rank + 1) % size).immediate_send(scope, &mine);
        let (received, status) = world.any_process().receive::<Particle>();
        assert_eq!((received, status.source_rank()), (particle(left), left));
        send.wait();
    });

    let mut sum = 0;
    mpi::request::scope(|scope| {
        world.immediate_all_reduce_into(scope, &rank, &mut sum, SystemOperation::sum()).wait();
    });
    assert_eq!(sum, size * (size - 1) / 2);

    let greater = UserOperation::commutative(|from, to| {
        let (from, to) = (from.downcast::<i32>().unwrap(), to.downcast::<i32>().unwrap());
        to[0] = to[0].max(from[0]);
    });
    let mut last = 0;
    world.all_reduce_into(&rank, &mut last, &greater);
    assert_eq!(last, size - 1);

    let half = world.split_by_color(Color::with_value(rank % 2)).unwrap();
    let mut members = vec![0; half.size() as usize];
    half.all_gather_into(&rank, &mut members[..]);
    assert_eq!(members, Vec::from_iter((rank % 2..size).step_by(2)));

    let library = mpi::environment::library_version().unwrap();
    println!("rank {rank} of {size} passed on {library}");
}
