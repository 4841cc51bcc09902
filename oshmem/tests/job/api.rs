//! The safe API.

use oshmem::{Comparison, ErrorClass, InPlace, Op, Shmem, Signal, UserOp};

use crate::{Case, Outcome, cases, shares_memory};

pub const CASES: &[Case] = cases![oshmem::run;
    puts_and_gets,
    scopes_and_signals,
    atomics_and_locks,
    memory_is_reused_once_all_have_dropped_it,
    bad_arguments_are_errors,
    teams_and_mpi,
];

/// This PE, the number of PEs, and the neighbours in a ring.
fn ring(shmem: &Shmem) -> [u32; 4] {
    let (me, n) = (shmem.my_pe(), shmem.n_pes());
    [me, n, (me + n - 1) % n, (me + 1) % n]
}

fn pattern(pe: u32, len: usize) -> Vec<u32> {
    (0..len as u32).map(|at| at * 16 + pe + 1).collect()
}

fn puts_and_gets(shmem: &Shmem) -> Outcome {
    let [me, _, left, right] = ring(shmem);
    for len in [0, 1, 7, 100_003] {
        let array = shmem.array::<u32>(len + 2)?;
        array.put(1, &pattern(me, len), right)?;
        shmem.barrier_all()?;
        assert_eq!(array.to_vec(), [vec![0], pattern(left, len), vec![0]].concat());
        let mut back = vec![0; len];
        array.get(1, &mut back, right)?;
        assert_eq!(back, pattern(me, len));
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Body {
        kind: u64,
        position: [f64; 3],
    }
    oshmem::element!(Body { position, kind });
    let (bodies, body) = (shmem.array(3)?, Body { kind: me.into(), position: [0.5; 3] });
    bodies.store(2, body, right)?;
    shmem.quiet();
    assert_eq!(bodies.load(2, right)?, body);
    Ok(())
}

fn scopes_and_signals(shmem: &Shmem) -> Outcome {
    const LEN: usize = 30_000;
    let [me, n, left, right] = ring(shmem);
    let (rows, flags) = (shmem.array::<u32>(n as usize * LEN)?, shmem.array::<u64>(3)?);
    let (own, place) = (pattern(me, LEN), me as usize * LEN);
    assert!(!flags.test(0, Comparison::Gt, 0)?);
    shmem.barrier_all()?;
    shmem.scope(|scope| {
        (0..n)
            .try_for_each(|pe| scope.put_signal(&rows, place, &own, Signal::add(&flags, 0, 1), pe))
    })?;
    flags.wait_until(0, Comparison::Ge, n.into())?;
    assert_eq!(rows.to_vec(), (0..n).flat_map(|pe| pattern(pe, LEN)).collect::<Vec<_>>());
    shmem.barrier_all()?;

    let mut fetched = vec![0; LEN];
    shmem.scope(|scope| scope.get(&rows, right as usize * LEN, &mut fetched, left))?;
    assert_eq!(fetched, pattern(right, LEN));
    shmem.barrier_all()?;

    rows.put_signal(0, &own, Signal::set(&flags, 1, 7), right)?;
    flags.wait_until(1, Comparison::Eq, 7)?;
    assert_eq!(rows.to_vec()[..LEN], pattern(left, LEN));
    shmem.barrier_all()?;

    shmem.scope(|scope| scope.put(&rows, 0, &own, left))?;
    flags.set(2, 1, left)?;
    while !flags.test(2, Comparison::Ne, 0)? {}
    assert_eq!(rows.to_vec()[..LEN], pattern(right, LEN));
    Ok(())
}

fn atomics_and_locks(shmem: &Shmem) -> Outcome {
    const TURNS: u32 = 50;
    let [me, n, _, right] = ring(shmem);
    let (word, counter) = (shmem.array::<i32>(1)?, shmem.array::<u64>(1)?);
    word.set(0, -6, right)?;
    shmem.fence();
    assert_eq!(word.swap(0, 0b1100, right)?, -6);
    assert_eq!(word.compare_swap(0, 1, 2, right)?, 0b1100);
    assert_eq!(word.compare_swap(0, 0b1100, 0b1110, right)?, 0b1100);
    assert_eq!(word.fetch_and(0, 0b0111, right)?, 0b1110);
    assert_eq!(word.fetch_or(0, 0b0011, right)?, 0b0110);
    assert_eq!(word.fetch_xor(0, 0b1001, right)?, 0b0111);
    word.and(0, 0b0111, right)?;
    shmem.fence();
    word.or(0, 0b0011, right)?;
    shmem.fence();
    word.xor(0, 0b1001, right)?;
    shmem.fence();
    word.add(0, -15, right)?;
    shmem.barrier_all()?;
    assert_eq!(word.fetch(0, right)?, -1);
    assert_eq!(word.wait_until(0, Comparison::Lt, 0)?, -1);
    assert!(word.test(0, Comparison::Le, -1)?);

    let tickets: Result<Vec<_>, _> = (0..TURNS).map(|_| counter.fetch_add(0, 1, n - 1)).collect();
    let mut tickets = shmem.world().collect(&tickets?)?;
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..u64::from(n * TURNS)));

    let (lock, total) = (shmem.new_lock()?, shmem.array::<u32>(1)?);
    for _ in 0..TURNS {
        let _guard = lock.lock()?;
        total.store(0, total.load(0, 0)? + 1, 0)?;
    }
    shmem.barrier_all()?;
    assert_eq!(total.load(0, 0)?, n * TURNS);

    let guard = if me == n - 1 { lock.try_lock()? } else { None };
    assert_eq!(guard.is_some(), me == n - 1);
    shmem.barrier_all()?;
    assert!(lock.try_lock()?.is_none());
    assert!(guard.is_none() || lock.lock().is_err());
    Ok(shmem.barrier_all()?)
}

/// The test relies on a heap of 8 MiB, which holds only one of its large arrays.
fn memory_is_reused_once_all_have_dropped_it(shmem: &Shmem) -> Outcome {
    const LEN: usize = 5 << 20;
    let [me, _, _, right] = ring(shmem);
    let small: Vec<_> = (0..70).map(|_| shmem.array::<u8>(1)).collect::<Result<_, _>>()?;
    small[69].store(0, 69, me)?;
    for _ in 0..3 {
        let array = shmem.array::<u8>(LEN)?;
        assert_eq!(array.load(LEN - 1, right)?, 0);
        array.store(LEN - 1, 1, right)?;
        let kept = (me == 0).then_some(array);
        assert_eq!(shmem.array::<u8>(LEN).unwrap_err().class(), ErrorClass::NoMem);
        if let Some(array) = kept {
            assert_eq!(array.load(LEN - 1, right)?, 1);
        }
    }
    assert_eq!(small[69].to_vec(), [69]);
    Ok(())
}

fn bad_arguments_are_errors(shmem: &Shmem) -> Outcome {
    fn class<T: std::fmt::Debug>(result: oshmem::Result<T>) -> ErrorClass {
        result.unwrap_err().class()
    }
    let [me, n, ..] = ring(shmem);
    let (array, world) = (shmem.array::<u64>(4)?, shmem.world());
    assert_eq!(class(array.put(3, &[1, 1], 0)), ErrorClass::Count);
    assert_eq!(class(array.get(usize::MAX, &mut [0; 2], 0)), ErrorClass::Count);
    assert_eq!(class(array.put_signal(0, &[1], Signal::set(&array, 4, 1), 0)), ErrorClass::Count);
    assert_eq!(class(array.wait_until(4, Comparison::Eq, 0)), ErrorClass::Count);
    assert_eq!(class(array.store(0, 1, n)), ErrorClass::Rank);
    assert_eq!(class(array.fetch_add(0, 1, u32::MAX)), ErrorClass::Rank);
    assert_eq!(class(world.broadcast(&mut 0, n)), ErrorClass::Root);
    assert_eq!(class(world.split_strided(0, 1, n + 1)), ErrorClass::Arg);
    assert_eq!(class(world.split_2d(0)), ErrorClass::Arg);
    assert_eq!(class(shmem.array::<ompi::Located<f64>>(1)), ErrorClass::Type);
    assert_eq!(class(shmem.array::<u64>(usize::MAX)), ErrorClass::NoMem);
    if n > 1 {
        assert_eq!(class(shmem.array::<u8>(1 + usize::from(me == 1))), ErrorClass::Count);
    }
    assert!(shmem.array::<u8>(0)?.is_empty());
    assert_eq!(array.to_vec(), [0; 4]);
    Ok(())
}

fn teams_and_mpi(shmem: &Shmem) -> Outcome {
    let [me, n, left, right] = ring(shmem);
    let world = shmem.world();
    assert_eq!(shmem.shared().n_pes(), if shares_memory() { n } else { 1 });
    assert_eq!(shmem.shared().translate(shmem.shared().my_pe(), &world), Some(me));

    let (row, column) = world.split_2d(2)?;
    assert_eq!((row.my_pe(), column.my_pe()), (me % 2, me / 2));
    assert_eq!(row.collect(&[me])?, (0..n).filter(|pe| pe / 2 == me / 2).collect::<Vec<_>>());
    assert_eq!(column.collect(&[me])?, (0..n).filter(|pe| pe % 2 == me % 2).collect::<Vec<_>>());
    assert_eq!(world.translate(right, &column).is_some(), right % 2 == me % 2);
    assert_eq!(world.translate(n, &world), None);
    assert_eq!(world.split_2d(u32::MAX)?.0.n_pes(), n);

    let backwards = world.split_strided(n - 1, -1, n)?.unwrap();
    let mut all = vec![0; n as usize];
    backwards.fcollect(&me, &mut all)?;
    assert!(all.iter().copied().eq((0..n).rev()));
    backwards.alltoall(InPlace, &mut all)?;
    assert_eq!(all, vec![me; n as usize]);
    let (mut first, mut last) = (me, 0);
    backwards.broadcast(&mut first, 0)?;
    backwards.reduce(&(me + 1), &mut last, UserOp::ordered(|_, later: u32| later))?;
    assert_eq!((first, last), (n - 1, 1));
    let alone = backwards.split_strided(0, 0, 1)?;
    drop(backwards);
    assert_eq!(alone.map(|team| team.sync()), (me == n - 1).then_some(Ok(())));

    let ragged = world.collect(&vec![me; me as usize])?;
    assert_eq!(ragged, (0..n).flat_map(|pe| vec![pe; pe as usize]).collect::<Vec<_>>());

    let (comm, mut sum) = (shmem.mpi().world(), 0);
    let request = comm.irecv(vec![0u32], left, 0)?;
    world.reduce(&me, &mut sum, Op::Sum)?;
    comm.send(&(sum + me), right, 0)?;
    assert_eq!(request.wait()?.0, [n * (n - 1) / 2 + left]);
    Ok(())
}
