use std::hint::black_box;

use super::*;

fn add_slowly(total: &mut u64) {
    let before = black_box(*total);
    (0..20).for_each(|step| _ = black_box(step));
    *total = before + 1;
}

#[test]
fn owner_and_borrower_never_lose_an_update() {
    for membarrier in [Membarrier::register(), None] {
        let owner = Owner::with(0, membarrier);
        let borrower = owner.borrower();
        let borrows = std::thread::spawn(move || {
            std::iter::repeat_with(|| borrower.try_borrow(add_slowly)).flatten().take(2000).count()
        });
        let mut entries = 0;
        while !borrows.is_finished() {
            add_slowly(&mut owner.enter());
            entries += 1;
            (0..entries % 200).for_each(|step| _ = black_box(step));
        }
        assert_eq!(*owner.enter(), entries + borrows.join().unwrap() as u64);
    }
}

#[test]
fn admitted_threads_never_lose_an_update_and_a_holder_lets_them_in() {
    struct Admitted(Owner<u64>);
    // SAFETY: threads are admitted before the owner is shared.
    unsafe impl Sync for Admitted {}
    let owner = &Admitted(Owner::new(0));
    owner.0.admit_threads();
    std::thread::scope(|scope| {
        let mut holder = owner.0.enter();
        for _ in 0..3 {
            scope.spawn(move || (0..2000).for_each(|_| add_slowly(&mut { owner }.0.enter())));
        }
        while *holder < 6000 {
            holder.pass();
        }
    });
    assert_eq!(*owner.0.enter(), 6000);
}

#[test]
fn a_borrower_that_waits_gets_in_whenever_the_owner_steps_out() {
    let owner = Owner::new(0);
    let (borrower, mut guard, mut own) = (owner.borrower(), owner.enter(), 0);
    assert_eq!(borrower.borrow_within(Duration::ZERO, add_slowly), None);
    let borrows = std::thread::spawn(move || {
        (0..200).for_each(|_| borrower.borrow_within(Duration::from_secs(60), add_slowly).unwrap());
    });
    while !borrows.is_finished() {
        add_slowly(&mut guard);
        own += 1;
        if guard.is_wanted() {
            guard.unlocked(|| ());
        }
    }
    borrows.join().unwrap();
    assert_eq!(*guard, own + 200);
}

#[test]
fn a_borrow_succeeds_only_while_the_owner_is_outside() {
    let owner = Owner::new(1);
    let borrower = owner.borrower();
    let mut guard = owner.enter();
    assert_eq!(borrower.try_borrow(|value| *value), None);
    assert_eq!(guard.unlocked(|| borrower.try_borrow(|value| *value)), Some(1));
    assert_eq!(guard.unlocked(|| *owner.enter()), 1);
}
