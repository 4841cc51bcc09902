//! A forked child of a Rust program leaves the job alone, whatever it drops or calls.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use ompi::{FileOptions, Lock};

use crate::{Case, Outcome};

pub const CASES: &[Case] = &[
    ("a_child_drops_everything", || a_child_drops_everything().unwrap()),
    ("a_child_reaches_no_other_pe", || a_child_reaches_no_other_pe().unwrap()),
];

/// In the parent, waits for the child and gives its exit status. In the child it gives `None`.
fn fork_and_wait() -> Option<i32> {
    // SAFETY: glibc's allocator works in a child, and the library's threads are at rest.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else { return None };
    match waitpid(child, None).unwrap() {
        WaitStatus::Exited(_, status) => Some(status),
        other => panic!("{other:?}"),
    }
}

fn a_child_drops_everything() -> Outcome {
    let shmem = oshmem::init()?;
    let (me, world) = (shmem.my_pe(), shmem.mpi().world());
    let (array, team, lock) =
        (shmem.array::<u32>(1)?, shmem.world().split_2d(2)?, shmem.new_lock()?);
    let (copy, window) = (world.dup()?, world.window::<u8>(1)?);
    let file = FileOptions::write().create().delete_on_close().open(&world, "data")?;
    let (receive, epoch) = (copy.irecv(vec![0u32], me, 1)?, window.lock(me, Lock::Exclusive)?);
    world.send(&7u8, me, 2)?;
    let (message, guard) = (world.mprobe(me, 2)?, lock.lock()?);
    array.store(0, 1, me)?;

    let Some(status) = fork_and_wait() else {
        assert_eq!((world.rank(), array.to_vec()), (me, vec![1]));
        array.store(0, 2, me)?;
        drop((guard, message, epoch, receive, file, copy, team, array));
        drop((lock, window, world));
        drop(shmem);
        std::process::exit(3);
    };
    assert_eq!((status, array.to_vec()), (3, vec![1]));
    assert!(std::fs::exists("data")?);
    drop(guard);
    copy.send(&5u32, me, 1)?;
    assert_eq!((receive.wait()?.0, message.recv_vec::<u8>()?.0), (vec![5], vec![7]));
    epoch.end()?;
    Ok(file.close()?)
}

fn a_child_reaches_no_other_pe() -> Outcome {
    let shmem = oshmem::init()?;
    let (array, next) = (shmem.array::<u32>(1)?, (shmem.my_pe() + 1) % shmem.n_pes());
    let calls: [&dyn Fn() -> oshmem::Result<()>; 3] = [
        &|| array.add(0, 1, next).and_then(|()| shmem.barrier_all()),
        &|| shmem.barrier_all(),
        &|| shmem.mpi().world().send(&1u8, next, 0),
    ];
    for call in calls {
        let Some(status) = fork_and_wait() else {
            std::process::exit(catch_unwind(AssertUnwindSafe(call)).map_or(101, |_| 0));
        };
        assert_eq!(status, 101);
    }
    shmem.barrier_all()?;
    assert_eq!(array.to_vec(), [0]);
    assert!(shmem.mpi().world().iprobe(ompi::Peer::Any, 0)?.is_none());
    Ok(())
}
