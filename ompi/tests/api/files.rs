//! Files.

use std::io::SeekFrom;
use std::path::PathBuf;

use ompi::{Comm, Datatype, ErrorClass, File, FileOptions, Position};

use crate::class;

/// A name of this job's own.
fn path(world: &Comm) -> ompi::Result<PathBuf> {
    let mut id = std::process::id();
    world.bcast(&mut id, 0)?;
    Ok(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("file-{id}")))
}

fn scratch<'mpi>(world: &Comm<'mpi>) -> ompi::Result<File<'mpi>> {
    FileOptions::read_write().create_new().delete_on_close().open(world, path(world)?)
}

ompi::tests! {
    #[ranks(1, 3)]
    fn views_interleave_the_ranks(world) {
        let (rank, size, path) = (world.rank(), world.size(), path(world)?);
        let options = FileOptions::write().create_new().hint("cb_buffer_size", 1000);
        let mut file = options.open(world, &path)?;
        let strided = Datatype::<u32>::element().resized(size as usize)?;
        file.set_view(4 * u64::from(rank), &strided)?;
        let mine: Vec<u32> = (0..2000).map(|index| index * size + rank).collect();
        file.write_all(Position::Own, &mine[..1000])?;
        file.iwrite_all(Position::Own, mine[1000..].to_vec())?.wait()?;
        assert_eq!(file.position(), 2000);
        file.close()?;
        assert_eq!(std::fs::read(&path)?, ompi::pack(&Vec::from_iter(0..2000 * size)));

        let mut file = FileOptions::read().delete_on_close().open(world, &path)?;
        file.set_view(4 * u64::from(rank), &strided)?;
        let mut got = vec![0u32; 2000];
        assert_eq!(file.read_all(5, &mut got)?.count::<u32>(), Some(1995));
        assert_eq!(got[..1995], mine[5..]);
        assert_eq!(file.iread_all(0, got)?.wait()?.0, mine);
        file.seek(SeekFrom::End(-1))?;
        let mut last = 0u32;
        file.read(Position::Own, &mut last)?;
        assert_eq!(last, mine[1999]);
        file.close()?;
        assert!(!path.exists());
    }

    #[ranks(3)]
    fn the_shared_pointer_keeps_ranks_apart(world) {
        let (file, rank) = (scratch(world)?, world.rank() as u8);
        file.set_atomic(true)?;
        assert!(file.is_atomic());
        file.write_all(Position::Shared, &vec![rank; usize::from(rank) + 1])?;
        file.write(Position::Shared, &(rank + 10))?;
        file.sync()?;
        assert_eq!((file.size()?, file.shared_position()), (9, 9));
        let mut all = [0u8; 9];
        file.read(0, &mut all)?;
        all[6..].sort_unstable();
        assert_eq!(all, [0, 1, 1, 2, 2, 2, 10, 11, 12]);
        file.seek_shared(SeekFrom::Start(2))?;
        let mut one = 0u8;
        file.read_all(Position::Shared, &mut one)?;
        assert_eq!(one, all[2 + usize::from(rank)]);
        file.set_size(4)?;
        file.preallocate(2)?;
        assert_eq!(file.size()?, 4);
        file.close()?;
    }

    #[ranks(2)]
    fn requests_may_be_forgotten_or_outlast_the_file(world) {
        let (file, at) = (scratch(world)?, u64::from(world.rank()) << 21);
        let data = vec![world.rank() as u8 + 1; 1 << 21];
        world.scope(|scope| file.iwrite(at, scope.lend(&data)).map(std::mem::forget))?;
        let own = file.iread(at, vec![0u8; 1 << 21])?;
        let together = file.iread_all(at, vec![0u8; 1 << 21])?;
        drop(file);
        assert!(own.wait()?.0 == data && together.wait()?.0 == data);
    }

    #[ranks(2)]
    fn the_shared_pointer_outlasts_a_drop_on_rank_0(world) {
        let file = Some(scratch(world)?).filter(|_| world.rank() == 1);
        world.barrier()?;
        if let Some(file) = file {
            file.write(Position::Shared, &[7u8; 3])?;
            assert_eq!((file.shared_position(), file.size()?), (3, 3));
        }
        world.barrier()?;
    }

    #[ranks(2)]
    fn one_rank_s_mistake_fails_all(world) {
        assert_eq!(class(FileOptions::read().open(world, path(world)?)), ErrorClass::NoSuchFile);
        assert_eq!(class(FileOptions::read().open(world, "a\0b")), ErrorClass::BadFile);
        let (mut file, far) = (scratch(world)?, u64::MAX * u64::from(world.rank()));
        assert_eq!(class(scratch(world)), ErrorClass::FileExists);
        assert_eq!(class(file.write_all(far, &1u8)), ErrorClass::Arg);
        assert_eq!(class(file.set_view(far, &Datatype::<u8>::element())), ErrorClass::Arg);
        assert_eq!(class(file.set_size(far)), ErrorClass::Arg);
        assert_eq!(class(file.set_size(world.rank().into())), ErrorClass::NotSame);
        assert_eq!(class(file.seek(SeekFrom::Current(-1))), ErrorClass::Arg);
        let refused = file.iwrite_all(Position::Shared, vec![1u8]);
        assert_eq!(class(refused), ErrorClass::UnsupportedOperation);
        assert_eq!(file.size()?, 0);
        file.close()?;
    }

    #[ranks(2)]
    #[should_panic(expected = "rank 1 ends the job: dest is 7")]
    fn an_error_does_not_wait_to_close_a_file(world) {
        let file = FileOptions::write().open(world, "/dev/null")?;
        if world.rank() == 1 {
            world.send(&0u8, 7, 0)?;
        }
        world.barrier()?;
        file.close()?;
    }
}
