use ompi::{Datatype, ErrorClass, Located, Lock, Op};

use crate::{class, neighbours};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Padded {
    kind: u8,
    mass: f64,
}
ompi::element!(Padded { kind, mass });

/// The kilobytes of this process's address space.
fn mapped() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

ompi::tests! {
    #[ranks(1, 2, 3)]
    fn fences_order_puts_and_gets(world) {
        let (me, (before, after)) = (world.rank(), neighbours(world));
        let window = world.window::<u32>(4)?;
        let column = Datatype::element().vector(2, 1, 2)?;
        window.write(&(10 + me), 0)?;
        window.fence()?;
        window.put(&column.view(&[me, 99, me + 1], 1)?, after, 2)?;
        window.put(&7, None, 100)?;
        window.fence()?;
        assert_eq!(window.to_vec(), [10 + me, 0, before, before + 1]);
        let mut got = [9; 3];
        window.get(&mut got, after, 0)?;
        assert_eq!(got, [10 + after, 0, me]);
    }

    #[ranks(1, 3)]
    fn requests_hold_their_buffers(world) {
        let (me, (_, after)) = (world.rank(), neighbours(world));
        let sent = Vec::from_iter((0..20_000).map(|at| Padded { kind: me as u8, mass: at.into() }));
        let mut got = vec![Padded { kind: 9, mass: -1.0 }; sent.len()];
        let window = world.window(sent.len())?;
        let epoch = window.lock(after, Lock::Exclusive)?;
        let (sent, _) = window.iput(sent, after, 0)?.wait()?;
        window.flush(after)?;
        world.scope(|scope| window.iget(scope.lend_mut(&mut got), after, 0).map(std::mem::forget))?;
        assert!(got == sent);
        assert_eq!(window.swap(sent[1], after, 5)?, sent[5]);
        assert_eq!(window.fetch(after, 5)?, sent[1]);
        let late = window.iget(got, after, 0)?;
        drop(epoch);
        drop(window);
        assert_eq!(late.wait()?.0[5], sent[1]);
    }

    #[ranks(1, 2, 5)]
    fn no_update_is_lost(world) {
        let (window, size) = (world.window::<u64>(if world.rank() == 0 { 5 } else { 0 })?, u64::from(world.size()));
        let mut tickets = 0;
        for _ in 0..50 {
            let all = window.lock_all()?;
            window.accumulate(&[1, 2], 0, 0, Op::Sum)?;
            tickets += window.fetch_and_op(1, 0, 2, Op::Sum)?;
            let mut seen = window.fetch(0, 3)?;
            loop {
                match window.compare_swap(seen, seen + 1, 0, 3)? {
                    held if held == seen => break,
                    held => seen = held,
                }
            }
            window.flush_all()?;
            all.end()?;

            let _alone = window.lock(0, Lock::Exclusive)?;
            window.get(&mut seen, 0, 4)?;
            std::thread::yield_now();
            window.put(&(seen + 1), 0, 4)?;
        }
        world.allreduce(ompi::InPlace, &mut tickets, Op::Sum)?;
        let all = 50 * size;
        assert_eq!(tickets, all * (all - 1) / 2);
        assert!(window.is_empty() || window.to_vec() == [all, 2 * all, all, all, all]);
    }

    #[ranks(1, 3)]
    fn a_put_waits_for_the_post(world) {
        let (me, (before, after)) = (world.rank(), neighbours(world));
        let window = world.window::<u32>(1)?;
        for round in 0..20 {
            window.write(&u32::MAX, 0)?;
            let exposure = window.post(&world.group().include([before])?)?;
            let access = window.start(&world.group().include([after])?)?;
            window.put(&(me + round), after, 0)?;
            access.end()?;
            exposure.end()?;
            assert_eq!(window.to_vec(), [before + round]);
        }
    }

    #[ranks(2)]
    fn a_dropped_window_serves_until_all_have_dropped_it(world) {
        let start = mapped();
        for round in 0..8 {
            let window = world.window::<u8>(1 << 30)?;
            window.write(&round, 7)?;
            let kept = (world.rank() == 1).then_some(window);
            drop(world.window::<u8>(1)?);
            if let Some(window) = kept {
                let _epoch = window.lock(0, Lock::Shared)?;
                assert_eq!(window.fetch(0, 7)?, round);
            }
        }
        assert!(mapped() < start + (3 << 20), "only the last window may be left");
    }

    #[ranks(2)]
    fn mistakes_are_errors(world) {
        let window = world.window::<f32>(2)?;
        assert_eq!(class(window.put(&1.0, 0, 0)), ErrorClass::RmaSync);
        assert_eq!(class(window.flush(0)), ErrorClass::RmaSync);
        assert_eq!(class(window.write(&[1.0; 2], 1)), ErrorClass::RmaRange);
        assert_eq!(class(window.lock(2, Lock::Shared)), ErrorClass::Rank);
        let _epoch = window.lock_all()?;
        assert_eq!(class(window.lock(0, Lock::Shared)), ErrorClass::RmaSync);
        assert_eq!(class(window.get(&mut [0.0; 3], 1, 0)), ErrorClass::RmaRange);
        assert_eq!(class(window.fetch(1, usize::MAX)), ErrorClass::RmaRange);
        assert_eq!(class(window.accumulate(&1.0, 1, 0, Op::Bor)), ErrorClass::Op);

        let (pairs, pair) = (world.window(1)?, Located { value: 1, index: 1 });
        pairs.fence()?;
        assert_eq!(class(pairs.compare_swap(pair, pair, 0, 0)), ErrorClass::Type);
        assert_eq!(class(world.window::<u64>(usize::MAX * world.rank() as usize)), ErrorClass::NoMem);
    }
}
