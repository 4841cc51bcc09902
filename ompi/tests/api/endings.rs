//! A rank that fails ends the job with its cause, whatever the others wait for.

use ompi::{InPlace, UserOp};

ompi::tests! {
    #[ranks(2)]
    #[should_panic(expected = "rank 1 ends the job: dest is 7")]
    fn an_error_ends_the_job(world) {
        if world.rank() == 1 {
            world.send(&0u8, 7, 0)?;
        }
        world.barrier()?;
    }

    #[ranks(1)]
    #[should_panic(expected = "a request that was dropped has failed")]
    fn a_dropped_receive_does_not_hide_a_truncation(world) {
        let _too_short = world.irecv(vec![0u8], 0, 0)?;
        world.send(&[1u8, 2], 0, 0)?;
    }

    #[ranks(2)]
    #[should_panic(expected = "rank 1 ends the job: it panicked")]
    fn a_panic_does_not_wait_for_its_requests(world) {
        let _unmatched = world.irecv(vec![0u8], 0, 0)?;
        assert_eq!(world.rank(), 0);
    }

    #[ranks(2)]
    #[should_panic(expected = "rank 1 ends the job: it panicked during a collective")]
    fn a_panic_does_not_wait_for_a_collective(world) {
        if world.rank() == 1 {
            let _unjoined = world.ibarrier()?;
            panic!("before the message");
        }
        world.recv(&mut 0u8, 1, 0)?;
    }

    #[ranks(2)]
    #[should_panic(expected = "it panicked inside an MPI call")]
    fn a_panic_in_a_reduction_cannot_be_caught(world) {
        let op = UserOp::ordered(|_: u8, _| panic!("no result"));
        let reduce = std::panic::AssertUnwindSafe(|| world.allreduce(InPlace, &mut 0u8, op));
        let _ = std::panic::catch_unwind(reduce);
    }
}
