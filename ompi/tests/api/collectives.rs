use ompi::{ErrorClass, InPlace, Located, Op, UserOp};

use crate::class;

/// Decimal digits, whose joining does not commute. It has padding.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Digits {
    len: u8,
    value: u64,
}
ompi::element!(Digits { len, value });

fn join(left: Digits, right: Digits) -> Digits {
    Digits {
        len: left.len + right.len,
        value: left.value * 10u64.pow(right.len.into()) + right.value,
    }
}

ompi::tests! {
    #[ranks(1, 2, 3, 5)]
    fn equal_blocks_move(world) {
        let (me, size) = (world.rank(), world.size());
        let (root, ranks) = (size - 1, Vec::from_iter(0..size));
        let mut value = me;
        world.bcast(&mut value, root)?;
        assert_eq!(value, root);

        let mut all = vec![9; size as usize];
        world.gather(&me, &mut all, root)?;
        assert_eq!(all, if me == root { ranks.clone() } else { vec![9; size as usize] });
        world.scatter(&all, &mut value, root)?;
        assert_eq!(value, me);
        // In place, the root's data may be in read-only memory.
        static TENS: [u32; 5] = [0, 10, 20, 30, 40];
        if me == root {
            world.scatter(&TENS[..size as usize], InPlace, root)?;
            world.scatterv(&TENS, &vec![1; size as usize], InPlace, root)?;
            all[..root as usize].fill(9);
            world.gather(InPlace, &mut all, root)?;
            assert_eq!(all, ranks);
        } else {
            let mut again = 0;
            world.scatter(&[], &mut value, root)?;
            world.scatterv(&[], &[], &mut again, root)?;
            assert_eq!((value, again), (10 * me, 10 * me));
            world.gather(&me, &mut [], root)?;
        }

        all.fill(me);
        world.allgather(InPlace, &mut all)?;
        assert_eq!(all, ranks);
        let row = Vec::from_iter((0..size).map(|to| 10 * me + to));
        world.alltoall(&row, &mut all)?;
        assert_eq!(all, Vec::from_iter((0..size).map(|from| 10 * from + me)));
        world.alltoall(InPlace, &mut all)?;
        assert_eq!(all, row);
    }

    #[ranks(1, 2, 3, 5)]
    fn unequal_blocks_move(world) {
        let (me, size) = (world.rank() as usize, world.size() as usize);
        let (counts, mine) = (Vec::from_iter(0..size), vec![me; me]);
        let whole = Vec::from_iter((0..size).flat_map(|rank| vec![rank; rank]));
        let (mut all, mut part) = (vec![9; whole.len()], vec![9; me]);
        world.gatherv(&mine, &mut all, &counts, 0)?;
        assert!(me != 0 || all == whole);
        world.scatterv(&all, &counts, &mut part, 0)?;
        assert_eq!(part, mine);
        all.fill(9);
        world.allgatherv(&mine, &mut all, &counts)?;
        assert_eq!(all, whole);
        all.fill(9);
        world.alltoallv(&vec![me; me * size], &vec![me; size], &mut all, &counts)?;
        assert_eq!(all, whole);

        assert_eq!(class(world.allgatherv(&mine, &mut all, &vec![usize::MAX; size])), ErrorClass::Count);
        assert_eq!(class(world.allgatherv(&mine, &mut all, &[])), ErrorClass::Count);
        assert_eq!(class(world.bcast(&mut all, world.size())), ErrorClass::Root);
    }

    #[ranks(1, 2, 3, 5)]
    fn predefined_operations_reduce(world) {
        let (me, size) = (world.rank(), world.size());
        let (total, mut got) = ((0..size).sum::<u32>(), 99);
        world.reduce(&me, &mut got, Op::Sum, 0)?;
        assert_eq!(got, if me == 0 { total } else { 99 });
        let mut long = vec![f64::from(me); 100_000];
        world.allreduce(InPlace, &mut long, Op::Max)?;
        assert!(long.iter().all(|&most| most == f64::from(size - 1)));
        let mut best = Located { value: f64::from(me % 2), index: me as i32 };
        world.allreduce(InPlace, &mut best, Op::MaxLoc)?;
        assert_eq!(best.index, i32::from(size > 1));

        let row = Vec::from_iter((0..size).map(|to| me + to));
        world.reduce_scatter_block(&row, &mut got, Op::Sum)?;
        assert_eq!(got, total + size * me);
        let mut shares = row.clone();
        world.reduce_scatter(InPlace, &mut shares, &vec![1; size as usize], Op::Sum)?;
        assert_eq!(shares[0], got);
        world.mpi().reduce_local(&1, &mut got, Op::Bxor)?;
        assert_eq!(got, shares[0] ^ 1);
        assert_eq!(class(world.allreduce(InPlace, &mut long, Op::Band)), ErrorClass::Op);
    }

    #[ranks(1, 2, 3, 5)]
    fn user_operations_keep_rank_order(world) {
        let (me, size) = (world.rank(), world.size());
        let digit = |rank| Digits { len: 1, value: u64::from(rank) + 1 };
        let below = |end| [(0..end).map(digit).fold(Digits::default(), join); 3];
        let (mine, mut got, op) = ([digit(me); 3], below(0), UserOp::ordered(join));
        world.exscan(&mine, &mut got, op)?;
        assert_eq!(got, below(me));
        world.scan(&mine, &mut got, op)?;
        assert_eq!(got, below(me + 1));
        world.allreduce(&mine, &mut got, op)?;
        assert_eq!(got, below(size));

        let mut sum = 100u8;
        world.allreduce(InPlace, &mut sum, UserOp::commutative(u8::saturating_add))?;
        assert_eq!(u32::from(sum), (100 * size).min(255));
    }
}
