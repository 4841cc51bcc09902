//! OpenSHMEM inside an MPI program, which is also how a user's tests run it.

ompi::tests! {
    #[ranks(1, 3)]
    fn openshmem_comes_and_goes_while_mpi_goes_on(world) {
        for round in 1..=2 {
            let count = oshmem::within(world.mpi(), |shmem| {
                let count = shmem.array::<u32>(1)?;
                count.add(0, round, 0)?;
                shmem.quiet();
                world.barrier()?;
                Ok(count.fetch(0, 0)?)
            })?;
            let mut least = 0;
            world.allreduce(&count, &mut least, ompi::Op::Min)?;
            assert_eq!(least, round * world.size());
        }
    }
}
