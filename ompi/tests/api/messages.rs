use std::collections::BTreeMap;

use ompi::{Datatype, ErrorClass, Mode, Peer, Request, Tag};

use crate::{class, neighbours};

/// Too long to be sent before its receive starts.
const LONG: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Padded(u8, [[f64; 2]; 2], u16);
ompi::element!(Padded { 0, 1, 2 });

ompi::tests! {
    #[ranks(1, 2, 3, 5)]
    fn blocking_calls_pass_data_round_a_ring(world) {
        let (me, (left, right)) = (world.rank(), neighbours(world));
        let mut got = [9; 3];
        let status = world.sendrecv(&[me, me], right, 4, &mut got, Peer::Any, Tag::Any)?;
        assert_eq!(got, [left, left, 9]);
        assert_eq!((status.source(), status.tag()), (Some(left), Some(4)));
        assert_eq!((status.count::<u32>(), status.count::<u128>()), (Some(2), None));
        world.barrier()?;

        let of = |rank| vec![Padded(rank as u8, [[1.0, 2.0], [3.0, f64::from(rank)]], 7); 9000];
        let mut structs = of(me);
        world.sendrecv_replace(&mut structs, right, 0, left, 0)?;
        assert!(structs == of(left));
        assert_eq!(world.recv(&mut got, None, 0)?.source(), None);
    }

    #[ranks(1, 2)]
    fn modes_complete_when_they_should(world) {
        let (left, right) = neighbours(world);
        world.mode(Mode::Buffered).send(&vec![7u8; LONG], right, 0)?;
        let synchronous = world.mode(Mode::Synchronous).isend(vec![1u8], right, 1)?;
        world.probe(left, 1)?;
        assert!(!synchronous.test());
        world.barrier()?;
        assert_eq!(world.recv_vec::<u8>(left, 1)?.0, [1]);
        assert!(world.recv_vec::<u8>(left, 0)?.0 == vec![7; LONG]);
        assert_eq!(synchronous.wait()?.0, [1]);
    }

    #[ranks(1, 3)]
    fn dropped_and_forgotten_requests_are_waited_for(world) {
        let (left, right) = neighbours(world);
        let mine = vec![world.rank(); LONG];
        let (mut forgotten, mut dropped, mut started) = (vec![9; LONG], vec![9; LONG], 9);
        world.scope(|scope| {
            std::mem::forget(world.irecv(scope.lend_mut(&mut forgotten), left, 0)?);
            std::mem::forget(world.isend(scope.lend(&mine), right, 0)?);
            let mut persistent = world.recv_init(scope.lend_mut(&mut started), left, 2)?;
            persistent.start()?;
            std::mem::forget(persistent);
            let _receive = world.irecv(scope.lend_mut(&mut dropped), left, 1)?;
            world.send(&mine, right, 1)?;
            world.send(&mine[0], right, 2)
        })?;
        assert!(forgotten.iter().chain(&dropped).chain([&started]).all(|&got| got == left));
    }

    #[ranks(1, 3)]
    fn owned_requests_give_their_buffers_back(world) {
        let (left, right) = neighbours(world);
        assert_eq!(Request::<Vec<u32>>::wait_any(&[]), None);
        let mut receives = vec![];
        for tag in 0..3 {
            receives.push(world.irecv(vec![0u32], left, tag)?);
        }
        world.send(&11u32, right, 1)?;
        assert_eq!(Request::wait_any(&receives), Some(1));
        receives[0].cancel()?;
        world.barrier()?;
        world.send(&12u32, right, 2)?;
        let done = Request::wait_all(receives)?;
        let done: Vec<_> = done.iter().map(|(data, status)| (data[0], status.cancelled())).collect();
        assert_eq!(done, [(0, true), (11, false), (12, false)]);
    }

    #[ranks(1, 3)]
    fn persistent_requests_start_again(world) {
        let (left, right) = neighbours(world);
        let mut send = world.send_init(vec![0u32], right, 0)?;
        let mut receive = world.recv_init(vec![0u32], left, 0)?;
        for round in 0..3 {
            send.buffer_mut()?[0] = 10 * round + world.rank();
            receive.start()?;
            assert_eq!(class(receive.buffer()), ErrorClass::Request);
            assert_eq!(class(receive.start()), ErrorClass::Request);
            send.start()?;
            send.wait()?;
            receive.wait()?;
            assert_eq!(receive.buffer()?, [10 * round + left]);
        }
    }

    #[ranks(1, 2)]
    fn matched_messages_are_set_aside(world) {
        let (left, right) = neighbours(world);
        let long = world.isend(vec![1u8; LONG], right, 0)?;
        world.send(&2u8, right, 0)?;
        let (first, second) = (world.mprobe(left, 0)?, world.mprobe(left, 0)?);
        assert_eq!(first.status().count::<u8>(), Some(LONG));
        assert!(world.iprobe(left, 0)?.is_none() && world.improbe(left, 0)?.is_none());
        assert_eq!(second.irecv(vec![0u8])?.wait()?.0, [2]);
        drop(first);
        long.wait()?;
    }

    #[ranks(1, 3)]
    fn serde_values_travel(world) {
        let (left, right) = neighbours(world);
        let of = |rank: u32| BTreeMap::from([(format!("rank {rank}"), vec![Some(true), None])]);
        world.send_value(&of(world.rank()), right, 0)?;
        assert_eq!(world.recv_value::<BTreeMap<_, _>>(left, 0)?.0, of(left));
        world.send_value(&2u8, right, 0)?;
        assert_eq!(class(world.recv_value::<bool>(left, 0)), ErrorClass::Type);
        let mut value = of(world.rank());
        world.bcast_value(&mut value, world.size() - 1)?;
        assert_eq!(value, of(world.size() - 1));
    }

    #[ranks(2)]
    fn views_select_elements_within_bounds(world) {
        let peer = 1 - world.rank();
        let one = Datatype::<u8>::element();
        let (matrix, mut got) = ([1, 2, 3, 4, 5, 6], [0; 6]);
        let columns = one.vector(2, 1, 3)?.resized(1)?;
        let corner = one.subarray(&[(2, 0..2), (3, 1..3)])?;
        world.sendrecv(&columns.view(&matrix, 2)?, peer, 0, &mut corner.view_mut(&mut got, 1)?, peer, 0)?;
        assert_eq!(got, [0, 1, 4, 0, 2, 5]);

        let packed = ompi::pack(&one.contiguous(2)?.indexed([2..3, 0..1])?.view(&matrix, 1)?);
        assert_eq!(packed, [5, 6, 1, 2]);
        assert_eq!(ompi::unpack(&packed, &mut got[..3])?, [2]);
        assert_eq!(got, [5, 6, 1, 0, 2, 5]);
        assert_eq!(class(ompi::unpack(&packed, &mut got)), ErrorClass::Truncate);
        assert_eq!(class(columns.view(&matrix, 4)), ErrorClass::Buffer);
        assert_eq!(class(columns.resized(0)?.view(&matrix, usize::MAX)), ErrorClass::Type);
        assert_eq!(class(one.vector(2, 1, usize::MAX)), ErrorClass::Type);
    }

    #[ranks(2)]
    fn bad_arguments_are_errors(world) {
        let peer = 1 - world.rank();
        assert_eq!(class(world.send(&0u8, 2, 0)), ErrorClass::Rank);
        assert_eq!(class(world.isend(vec![0u8], peer, ompi::TAG_UB + 1)), ErrorClass::Tag);
        assert_eq!(class(ompi::init()), ErrorClass::Other);
        let mut got = [0u8; 3];
        world.send(&[1u8; 3], peer, 0)?;
        assert_eq!(class(world.recv(&mut got[..2], peer, 0)), ErrorClass::Truncate);
        assert_eq!(got, [1, 1, 0]);
        world.send(&got, peer, 0)?;
        assert_eq!(class(world.recv_vec::<u16>(peer, 0)), ErrorClass::Type);
    }
}

#[test]
fn the_clock_counts_seconds() {
    let start = ompi::wtime();
    std::thread::sleep(std::time::Duration::from_millis(10));
    assert!(ompi::wtime() - start >= 0.01 && ompi::wtick() > 0.0);
}
