use ompi::{ErrorClass, InPlace, Op, Request, Root, UserOp};

use crate::class;

ompi::tests! {
    #[ranks(1, 2, 3, 5)]
    fn blocks_move_while_all_are_pending(world) {
        let (me, size) = (world.rank(), world.size());
        let (root, ranks, room) = (size - 1, Vec::from_iter(0..size), vec![9; size as usize]);
        let counts = Vec::from_iter(0..size as usize);
        let ragged = Vec::from_iter((0..size).flat_map(|rank| vec![rank; rank as usize]));
        let (own, ragged_room) = (vec![me; me as usize], vec![9; ragged.len()]);

        let barrier = world.ibarrier()?;
        let bcast = world.ibcast(vec![me], root)?;
        let scatter = world.iscatter(ranks.clone(), vec![9], root)?;
        let scatterv = world.iscatterv(ragged.clone(), &counts, vec![9; own.len()], root)?;
        let from_each = vec![own.len(); size as usize];
        let pending = [
            world.igather(vec![me], room.clone(), root)?,
            world.igatherv(own.clone(), ragged_room.clone(), &counts, root)?,
            world.iallgather(vec![me], room.clone())?,
            world.iallgatherv(own.clone(), ragged_room.clone(), &counts)?,
            world.ialltoall(vec![me; size as usize], room.clone())?,
            world.ialltoallv(ragged.clone(), &counts, own.repeat(size as usize), &from_each)?,
        ];
        world.barrier()?;
        let got = Vec::from_iter(Request::wait_all(pending)?.into_iter().map(|((_, recv), _)| recv));
        let rooted = if me == root { [&ranks, &ragged] } else { [&room, &ragged_room] };
        assert_eq!([&got[0], &got[1]], rooted);
        assert_eq!(got[2..], [ranks.clone(), ragged, ranks, own.repeat(size as usize)]);
        assert_eq!(scatterv.wait()?.0.1, own);
        assert_eq!(scatter.wait()?.0.1, [me]);
        assert_eq!(bcast.wait()?.0, [root]);
        barrier.wait()?;
    }

    #[ranks(1, 2, 3, 5)]
    fn reductions_outlive_their_communicator(world) {
        let (me, size) = (world.rank(), world.size());
        let comm = world.dup()?;
        let offset = Box::new(100);
        let later = UserOp::ordered(move |_: u32, right| right % *offset + *offset);
        let last = comm.iallreduce(InPlace, vec![me + 100], later)?;
        let shares = vec![1; size as usize];
        let pending = [
            comm.ireduce(vec![1], vec![0], Op::Sum, 0)?,
            comm.ireduce_scatter(Vec::from_iter(0..size), vec![0], &shares, Op::Sum)?,
            comm.ireduce_scatter_block(Vec::from_iter(0..size), vec![0], Op::Max)?,
            comm.iscan(vec![1], vec![0], Op::Sum)?,
            comm.iexscan(vec![1], vec![0], Op::Sum)?,
        ];
        drop(comm);
        while !last.test() {}
        assert_eq!(last.wait()?.0.1, [size + 99]);
        let got = Vec::from_iter(Request::wait_all(pending)?.into_iter().map(|((_, recv), _)| recv[0]));
        assert_eq!(got, [if me == 0 { size } else { 0 }, me * size, me, me + 1, me]);
    }

    #[ranks(1, 3)]
    fn the_inner_scope_completes_a_forgotten_collective(world) {
        let (ones, mut total) = (vec![1u32; 50_000], 0);
        world.scope(|outer| {
            let mut sums = vec![0; ones.len()];
            let send = outer.lend(&ones);
            world.scope(|inner| {
                world.iallreduce(send, inner.lend_mut(&mut sums), Op::Sum).map(std::mem::forget)
            })?;
            assert!(sums.iter().all(|&sum| sum == world.size()));
            let recv = outer.lend_mut(&mut total);
            world.scope(|inner| {
                world.iallreduce(inner.lend(&sums[0]), recv, Op::Sum).map(std::mem::forget)
            })
        })?;
        assert_eq!(total, world.size().pow(2));
    }

    #[ranks(2)]
    fn errors_come_from_the_start_or_the_wait(world) {
        assert_eq!(class(world.ibcast(vec![0u8], 2)), ErrorClass::Root);
        assert_eq!(class(world.ibcast(vec![0u8], Root::Here)), ErrorClass::Root);
        assert_eq!(class(world.iallreduce(vec![0u8; 2], vec![0], Op::Sum)), ErrorClass::Truncate);
        let outcome = world.ibcast(vec![7u8; 2 - world.rank() as usize], 0)?.wait();
        assert_eq!(outcome.err().map(|error| error.class()), (world.rank() == 1).then_some(ErrorClass::Truncate));
    }
}
