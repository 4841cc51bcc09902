//! Loom's models of the handover. See "Concurrency" in `docs/testing.md`.

use loom::thread::spawn;

use super::*;
use crate::sys::sync::check;

/// A value whose uses loom reports unless each is ordered after the one before.
#[derive(Default)]
struct Counter(loom::cell::Cell<u32>);

impl Counter {
    fn add(&mut self) {
        self.0.set(self.0.get() + 1);
    }
}

/// Checks `model` on a kernel that has `membarrier`, and on one that lacks it.
fn check_both_kernels(preemptions: usize, model: fn(Owner<Counter>)) {
    for membarrier in [Membarrier::register(), None] {
        check(preemptions, move || model(Owner::with(Counter::default(), membarrier)));
    }
}

#[test]
fn the_owner_and_a_borrower_never_hold_the_value_together() {
    check_both_kernels(3, |owner| {
        let borrower = owner.borrower();
        let borrower = spawn(move || borrower.try_borrow(Counter::add).is_some());
        owner.enter().add();
        owner.try_enter().unwrap_or_else(|| owner.enter()).add();
        let borrowed = borrower.join().unwrap();
        assert_eq!(owner.enter().0.get(), 2 + u32::from(borrowed));
    });
}

#[test]
fn a_borrower_that_waits_gets_the_value_when_the_owner_steps_out() {
    check_both_kernels(3, |owner| {
        let (borrower, mut guard) = (owner.borrower(), owner.enter());
        let borrower = spawn(move || borrower.borrow_within(Duration::MAX, Counter::add));
        guard.add();
        while !guard.is_wanted() {
            sync::yield_now();
        }
        guard.unlocked(|| ());
        guard.add();
        assert_eq!(borrower.join().unwrap(), Some(()));
        assert_eq!(guard.0.get(), 3);
    });
}

#[test]
fn a_borrower_that_waits_never_holds_the_value_together_with_an_owner_that_enters() {
    check_both_kernels(3, |owner| {
        let borrower = owner.borrower();
        let borrower = spawn(move || borrower.borrow_within(Duration::MAX, Counter::add));
        owner.enter().add();
        assert_eq!(borrower.join().unwrap(), Some(()));
        assert_eq!(owner.enter().0.get(), 2);
    });
}

#[test]
fn admitted_threads_and_a_borrower_take_turns() {
    check_both_kernels(2, |owner| {
        owner.admit_threads();
        let second = Owner { shared: Arc::clone(&owner.shared), _not_sync: PhantomData };
        let second = spawn(move || second.enter().add());
        let borrower = owner.borrower();
        let borrower = spawn(move || borrower.try_borrow(Counter::add).is_some());
        owner.enter().add();
        second.join().unwrap();
        let borrowed = borrower.join().unwrap();
        assert_eq!(owner.enter().0.get(), 2 + u32::from(borrowed));
    });
}
