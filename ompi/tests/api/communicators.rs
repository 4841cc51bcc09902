use ompi::{Axis, Cartesian, ErrorClass, Graph, Likeness, Op, Root};

use crate::{class, neighbours};

ompi::tests! {
    #[ranks(1, 2, 5)]
    fn new_communicators_have_their_own_ranks_and_messages(world) {
        let (me, size, (left, right)) = (world.rank(), world.size(), neighbours(world));
        let twin = world.dup()?;
        assert_eq!(world.compare(&twin)?, Likeness::Congruent);
        world.send(&1u8, right, 0)?;
        twin.send(&2u8, right, 0)?;
        let receive = twin.irecv(vec![0u8], left, 0)?;
        drop(twin);
        assert_eq!((receive.wait()?.0, world.recv_vec::<u8>(left, 0)?.0), (vec![2], vec![1]));

        let reversed = world.split((me != 0).then_some(0), -i64::from(me))?;
        assert_eq!(reversed.map(|comm| comm.rank()), (me != 0).then_some(size - 1 - me));
        assert_eq!(world.split_shared(0)?.unwrap().size(), size);
        assert_eq!(world.mpi().alone().size(), 1);

        let all = world.group();
        let even = all.include((0..size).step_by(2))?;
        let odd = all.difference(&even);
        assert_eq!(odd.compare(&all.exclude((0..size).step_by(2))?), Likeness::Identical);
        assert_eq!((even.union(&odd).size(), even.intersection(&odd).size()), (size, 0));
        assert_eq!(all.translate(me, &even)?, even.rank());
        assert_eq!(world.create(&even)?.map(|comm| comm.rank()), (me % 2 == 0).then_some(me / 2));
        if me % 2 == 1 {
            assert_eq!(world.create_group(&odd, 3)?.unwrap().rank(), me / 2);
        }
        assert_eq!(class(all.include([size])), ErrorClass::Rank);
    }

    #[ranks(2, 5)]
    fn intercommunicators_join_two_groups(world) {
        let (me, side) = (world.rank(), world.rank() % 2);
        let half = world.split(Some(side), 0)?.unwrap();
        let inter = half.create_inter(0, world, 1 - side, 0)?;
        assert_eq!(inter.remote_size(), Some(world.size() - half.size()));
        assert_eq!(inter.remote_group().unwrap().rank(), None);
        let mut theirs = 0;
        inter.allreduce(&me, &mut theirs, Op::Sum)?;
        assert_eq!(theirs, (0..world.size()).filter(|rank| rank % 2 != side).sum());

        let root = if me == 0 { Root::Here } else if side == 0 { Root::Null } else { Root::Rank(0) };
        let mut name = me.to_string();
        inter.bcast_value(&mut name, root)?;
        assert_eq!(name, if side == 0 { me } else { 0 }.to_string());
        let evens = world.size().div_ceil(2);
        assert_eq!(inter.merge(side == 1)?.rank(), side * evens + me / 2);
    }

    #[ranks(5)]
    fn topologies_name_neighbours(world) {
        let mut dims = [0; 2];
        ompi::dims_create(4, &mut dims)?;
        let grid = Cartesian::new(dims.map(|len| Axis { len: len as usize, periodic: false }).into())?;
        let plane = world.create_cartesian(&grid)?;
        assert_eq!(plane.is_some(), world.rank() < 4);
        if let Some(plane) = plane {
            assert_eq!(plane.cartesian().as_ref(), Some(&grid));
            let (me, mut got) = (plane.rank(), 99);
            let (above, below) = grid.shift(me, 0, 1)?;
            plane.sendrecv(&me, below, 0, &mut got, above, 0)?;
            assert_eq!(got, me.checked_sub(2).unwrap_or(99));
            assert_eq!(plane.slice(&[false, true])?.rank(), me % 2);
        }
        let pair = Graph::new(vec![1, 2], vec![1, 0])?;
        let shape = world.create_graph(&pair)?.and_then(|comm| comm.graph());
        assert_eq!(shape, (world.rank() < 2).then_some(pair));
        assert_eq!(world.cartesian(), None);
    }
}
