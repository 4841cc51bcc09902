//! Every way in which addresses get other pages, on the running kernel.

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use libc::{MADV_DONTNEED, MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED, MREMAP_FIXED, MREMAP_MAYMOVE};
use opal::rcache::Cache;
use opal::verbs::Access;

use crate::fake::*;

const LEN: usize = 4 << 20;

/// `change` gets the address of `LEN` cached bytes, and must leave them mapped.
#[track_caller]
fn invalidates(change: impl Fn(usize)) {
    let (mut cache, at, other) = (cache(), map(0, LEN), map(0, UNIT));
    keep(&mut cache, other, UNIT);
    for _ in rounds(100) {
        keep(&mut cache, at, LEN);
        change(at);
        assert!(!hit(&mut cache, at, LEN));
    }
    assert!(hit(&mut cache, other, UNIT));
}

/// Up to `most` rounds of a race, or as many as fit in two seconds: the VM is slow.
fn rounds(most: usize) -> impl Iterator<Item = usize> {
    let start = Instant::now();
    (0..most).take_while(move |_| start.elapsed().as_secs() < 2)
}

fn remap(from: usize, old: usize, new: usize, flags: i32, to: usize) -> usize {
    let moved = unsafe { libc::mremap(from as _, old, new, flags, to) };
    assert_ne!(moved, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
    moved as usize
}

/// Registers memory under a stamp that no other has had, and checks that the region is its own.
fn register_anew(cache: &Mutex<Cache<Fake>>, at: usize, len: usize) {
    static STAMPS: AtomicU64 = AtomicU64::new(1);
    let fresh = STAMPS.fetch_add(1, SeqCst);
    stamp(at, fresh);
    let registration = cache.lock().unwrap().register(&buffer(at, len), Access::empty()).unwrap();
    assert_eq!(registration.region().stamp, fresh, "a stale registration was served");
}

fn munmap_of_all_or_part() {
    for (offset, len) in [(0, LEN), (0, UNIT), (UNIT, UNIT), (LEN - UNIT, UNIT)] {
        invalidates(|at| {
            unmap(at + offset, len);
            map(at + offset, len);
        });
    }
}

fn mmap_over_it() {
    invalidates(|at| _ = map(at + UNIT, UNIT));
}

fn madvise() {
    invalidates(|at| advise(at + UNIT, UNIT, MADV_DONTNEED));
    invalidates(|at| advise(at, LEN, libc::MADV_FREE));
}

fn mremap_away_onto_and_shorter() {
    let (moving, spare) = (MREMAP_MAYMOVE | MREMAP_FIXED, map(0, LEN));
    invalidates(|at| {
        remap(at, LEN, LEN, moving, spare);
        map(at, LEN);
    });
    invalidates(|at| _ = remap(at, LEN, LEN, moving | libc::MREMAP_DONTUNMAP, spare));
    invalidates(|at| _ = remap(map(0, LEN), LEN, LEN, moving, at));
    invalidates(|at| _ = map(remap(at, LEN, UNIT, 0, 0) + UNIT, LEN - UNIT));
}

fn a_shrinking_brk() {
    let mut cache = cache();
    // This leaves malloc enough free memory that it need not move the break meanwhile.
    keep(&mut cache, map(0, UNIT), UNIT);
    let grow = |bytes: isize| unsafe { libc::sbrk(bytes) } as usize;
    let at = grow(3 * UNIT as isize).next_multiple_of(UNIT) + UNIT;
    for shrink in [UNIT, 2 * UNIT, 3 * UNIT, UNIT] {
        let top = grow(0);
        keep(&mut cache, at, top - at);
        assert_eq!(grow(-(shrink as isize)), top);
        grow(shrink as isize);
        assert!(!hit(&mut cache, at, top - at));
    }
}

fn more_changes_than_are_remembered() {
    let (mut cache, at) = (cache(), map(0, 2 * UNIT));
    keep(&mut cache, at, UNIT);
    advise(at, UNIT, MADV_DONTNEED);
    (0..3000).for_each(|_| advise(at + UNIT, UNIT, MADV_DONTNEED));
    assert!(!hit(&mut cache, at, UNIT));
    assert!(hit(&mut cache, at, UNIT));
}

fn every_device_sees_a_change_and_a_sweep_unpins() {
    let (fake, at) = (Fake::new(usize::MAX), map(0, UNIT));
    let mut caches = [0, 1].map(|_| Cache::with_limit(fake.clone(), usize::MAX));
    caches.iter_mut().for_each(|cache| keep(cache, at, UNIT));
    unmap(at, UNIT);
    caches.iter_mut().for_each(Cache::sweep);
    assert_eq!(fake.pinned.load(SeqCst), 0);
}

fn files_and_shared_memory_are_never_cached() {
    let mut cache = cache();
    let file = tempfile::tempfile().unwrap();
    file.set_len(UNIT as u64).unwrap();
    let memfd = unsafe { libc::memfd_create(c"test".as_ptr(), 0) };
    assert_eq!(unsafe { libc::ftruncate(memfd, UNIT as _) }, 0);
    let files = [file.as_raw_fd(), memfd].map(|fd| [(MAP_SHARED, fd), (MAP_PRIVATE, fd)]);
    for &(flags, fd) in files.as_flattened().iter().chain(&[(MAP_SHARED | MAP_ANONYMOUS, -1)]) {
        let at = map(0, 3 * UNIT);
        stamp(map_with(at + UNIT, UNIT, flags, fd), 1);
        for (start, len) in [(at + UNIT, UNIT), (at, 3 * UNIT)] {
            assert!(!hit(&mut cache, start, len) && !hit(&mut cache, start, len));
        }
    }
    assert_eq!(cache.counts().entries, 0);
}

fn watched_memory_faults_takes_system_calls_and_grows_as_before() {
    let (mut cache, at) = (cache(), map(0, LEN));
    keep(&mut cache, at + UNIT, UNIT);
    advise(at, LEN, MADV_DONTNEED);
    stamp(at + UNIT, 7);
    let zeros = std::fs::File::open("/dev/zero").unwrap();
    let read = unsafe { libc::read(zeros.as_raw_fd(), (at + 2 * UNIT) as _, UNIT) };
    assert_eq!(read, UNIT as isize);
    let grown = remap(at, LEN, 4 * LEN, MREMAP_MAYMOVE, 0);
    assert_eq!(unsafe { *((grown + UNIT) as *const u64) }, 7);
}

fn an_address_taken_while_its_munmap_is_still_under_way() {
    let (cache, at) = (Mutex::new(cache()), map(0, 3 * UNIT) + UNIT);
    let (go, orders) = mpsc::channel();
    let unmapper = thread::spawn(move || orders.iter().for_each(|()| unmap(at, UNIT)));
    register_anew(&cache, at, UNIT);
    for _ in rounds(1000) {
        go.send(()).unwrap();
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        while unsafe { libc::mmap(at as _, UNIT, protection, flags, -1, 0) } as usize != at {
            thread::yield_now();
        }
        register_anew(&cache, at, UNIT);
        // Repeat until the memory is cached again, so that the next round has an entry that can go
        // stale.
        while !hit(&mut cache.lock().unwrap(), at, UNIT) {
            thread::yield_now();
        }
    }
    drop(go);
    unmapper.join().unwrap();
}

fn threads_map_register_and_unmap_with_and_without_the_lock() {
    let cache = &Mutex::new(cache());
    thread::scope(|scope| {
        for locked in [false, false, true, true] {
            scope.spawn(move || {
                for _ in 0..500 {
                    let at = map(0, UNIT);
                    register_anew(cache, at, UNIT);
                    let _guard = locked.then(|| cache.lock());
                    unmap(at, UNIT);
                }
            });
        }
    });
    assert_eq!(cache.lock().unwrap().counts().registered, 2000);
}

fn malloc_trims_watched_heaps_while_caches_come_and_go() {
    // One arena, so that every thread needs the lock that a trimming one holds.
    for (option, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_TRIM_THRESHOLD, 0), (libc::M_TOP_PAD, 0)]
    {
        assert_eq!(unsafe { libc::mallopt(option, value) }, 1);
    }
    let done = AtomicBool::new(false);
    let hits = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                drop(std::hint::black_box(vec![1_u8; UNIT]));
                unsafe { libc::malloc_trim(0) };
            }
        });
        let rounds = rounds(100).map(|_| {
            let (mut cache, block) = (cache(), vec![1_u8; UNIT]);
            (0..4).filter(|_| hit(&mut cache, block.as_ptr() as usize, UNIT)).count()
        });
        let hits: usize = rounds.sum();
        done.store(true, SeqCst);
        hits
    });
    assert!(hits > 0);
}

cases![
    munmap_of_all_or_part,
    mmap_over_it,
    madvise,
    mremap_away_onto_and_shorter,
    a_shrinking_brk,
    more_changes_than_are_remembered,
    every_device_sees_a_change_and_a_sweep_unpins,
    files_and_shared_memory_are_never_cached,
    watched_memory_faults_takes_system_calls_and_grows_as_before,
    an_address_taken_while_its_munmap_is_still_under_way,
    threads_map_register_and_unmap_with_and_without_the_lock,
    malloc_trims_watched_heaps_while_caches_come_and_go,
];
