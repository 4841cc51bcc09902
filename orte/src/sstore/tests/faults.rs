//! A kill, and a full disk, at every change that the store makes.

use super::*;

#[test]
fn a_kill_at_any_step_leaves_the_last_two_snapshots() {
    for before in 0..4u64 {
        let mut outcomes = std::collections::BTreeSet::new();
        for step in 0.. {
            let base = scratch();
            let mut global = job(base.path(), before as u32);
            // Nothing after the step reaches the disk, not even the cleaning up.
            let Some(told) = failing(step..u32::MAX, || take(&mut global)) else { break };
            let path = global.path().to_owned();
            drop(global);
            let left = good(&path);
            assert!(left.len() as u64 >= before.min(2), "step {step}: {left:?}");
            let count = left.last().map_or(0, |seq| seq + 1);
            assert!(count == before + 1 || (count == before && told.is_err()), "step {step}");
            outcomes.insert(count);
            assert_eq!(any_taken(&path), count > 0);
            match left.last() {
                Some(&seq) => assert_eq!(restart(base.path()).unwrap().0, seq),
                None => refused(restart(base.path()), "has been taken yet"),
            }
            let new = take(&mut Global::resume(&path).unwrap()).unwrap().seq;
            assert_eq!(restart(base.path()).unwrap(), (new, vec![]));
            assert_eq!(
                present(&path),
                Vec::from_iter(left.last().copied().into_iter().chain([new]))
            );
        }
        assert_eq!(outcomes.len(), 2);
    }
}

#[test]
fn a_full_disk_fails_only_that_snapshot() {
    for step in 0.. {
        let base = scratch();
        let mut global = job(base.path(), 2);
        let Some(result) = failing(step..step + 1, || take(&mut global)) else {
            return assert!(step > 20);
        };
        let stable = if result.is_ok() { 2 } else { 1 };
        if result.is_err() {
            refused(result, "free some space");
            assert_eq!(present(global.path()), [0, 1]);
        }
        assert_eq!(global.stable().unwrap().seq, stable);
        assert_eq!(restart(base.path()).unwrap(), (stable, vec![]));
        let next = take(&mut global).unwrap().seq;
        assert_eq!(present(global.path()), [stable, next]);
    }
}

#[test]
fn a_kill_while_a_job_is_created_hides_no_older_job() {
    for step in 0.. {
        let base = scratch();
        job(base.path(), 1);
        let create = || Global::create(base.path(), None, &description());
        if failing(step..u32::MAX, create).is_none() {
            return assert!(step > 5);
        }
        assert_eq!(restart(base.path()).unwrap(), (0, vec![]));
    }
}

#[test]
fn a_directory_that_cannot_be_written_still_resumes() {
    let base = scratch();
    let path = job(base.path(), 2).path().to_owned();
    let mut global = failing(0..u32::MAX, || Global::resume(&path)).unwrap().unwrap();
    refused(failing(0..u32::MAX, || take(&mut global)).unwrap(), "cannot create");
    assert_eq!(good(&path), [0, 1]);
}

#[test]
fn heads_without_a_lock_prune_only_their_own() {
    let base = scratch();
    let path = job(base.path(), 1).path().to_owned();
    fs::remove_file(path.join("lock")).unwrap();
    let resume = || failing(0..1, || Global::resume(&path)).unwrap().unwrap();
    let (mut first, mut second) = (resume(), resume());
    assert_eq!(take(&mut first).unwrap().seq, 1);
    (0..3).for_each(|_| drop(take(&mut second).unwrap()));
    assert_eq!(good(&path), [0, 1, 3, 4]);
}
