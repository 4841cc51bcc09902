//! The registration cache on the running kernel. The `devices` cases are ignored except in the
//! verbs VM; the others have a registrar that pins nothing.
//!
//! Each case has a process of its own, with one thread: they reuse addresses, count threads and give
//! up privileges.

#![allow(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use libtest_mimic::{Arguments, Trial};

macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub const CASES: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

mod devices;
mod fake;
mod invalidation;
mod policy;
mod process;
mod unreported;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        System.alloc(layout)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        System.dealloc(block, layout);
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() {
    let groups = [
        ("devices", devices::CASES),
        ("invalidation", invalidation::CASES),
        ("policy", policy::CASES),
        ("process", process::CASES),
        ("unreported", unreported::CASES),
    ];
    let trials = groups.iter().flat_map(|(group, cases)| {
        cases.iter().map(move |&(name, case)| {
            Trial::test(format!("{group}::{name}"), move || {
                fake::in_child(|| {
                    unsafe { libc::alarm(120) };
                    case();
                });
                Ok(())
            })
            .with_ignored_flag(*group == "devices")
        })
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit();
}
