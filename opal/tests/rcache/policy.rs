//! Access, bounds and eviction.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::SeqCst;

use opal::mca::Settings;
use opal::rcache::{Cache, MAX_ENTRIES};
use opal::sys::maps::page_size;
use opal::verbs::Access;

use crate::fake::*;

fn any_part_of_a_cached_buffer_is_a_hit() {
    let (mut cache, at) = (cache(), map(0, 4 * UNIT));
    keep(&mut cache, at + UNIT + 8, 2 * UNIT - 16);
    assert!(hit(&mut cache, at + UNIT, 2 * UNIT));
    assert!(hit(&mut cache, at + 3 * UNIT - 1, 1));
    assert!(!hit(&mut cache, at + UNIT - 1, 2));
    assert!(!hit(&mut cache, at + 3 * UNIT - 1, 2));
    assert!(!hit(&mut cache, at, 4 * UNIT));
    assert_eq!((cache.counts().entries, cache.counts().bytes), (1, 4 * UNIT));
}

fn too_little_access_is_registered_again_and_the_old_lasts_while_in_use() {
    let (fake, at) = (Fake::new(usize::MAX), map(0, UNIT));
    let mut cache = Cache::with_limit(fake.clone(), usize::MAX);
    let send = cache.register(&buffer(at, UNIT), Access::REMOTE_READ).unwrap();
    assert_eq!(send.region().access, Access::REMOTE_READ);
    let atomic = cache.register(&buffer(at, UNIT), Access::REMOTE_ATOMIC).unwrap();
    assert_eq!(atomic.region().access, Access::all() - Access::REMOTE_WRITE);
    assert_eq!((cache.counts().entries, fake.pinned.load(SeqCst)), (1, 2 * UNIT));
    drop((send, cache));
    assert_eq!(fake.pinned.load(SeqCst), UNIT);
    drop(atomic);
    assert_eq!(fake.pinned.load(SeqCst), 0);
}

fn an_ordered_region_serves_for_a_relaxed_one_and_not_the_reverse() {
    let (mut cache, at) = (cache(), map(0, UNIT));
    let (ordered, relaxed) = (Access::LOCAL_WRITE, Access::LOCAL_WRITE | Access::RELAXED_ORDERING);
    let given = [relaxed, relaxed, ordered, relaxed]
        .map(|access| cache.register(&buffer(at, UNIT), access).unwrap().region().access);
    assert_eq!((given, cache.counts().registered), ([relaxed, relaxed, ordered, ordered], 2));
}

fn sends_from_an_array_and_receives_into_its_edge_settle() {
    let (mut cache, at) = (cache(), map(0, 4 * UNIT));
    for _ in 0..10 {
        cache.register(&buffer(at, 4 * UNIT), Access::REMOTE_READ).unwrap();
        cache.register(&buffer(at, UNIT), Access::LOCAL_WRITE).unwrap();
    }
    assert_eq!(cache.counts().registered, 3);
}

fn read_only_memory_registers_for_a_send_only() {
    let (mut cache, at) = (cache(), map(0, 2 * UNIT));
    cache.register(&buffer(at, UNIT), Access::LOCAL_WRITE).unwrap();
    protect(at + UNIT, UNIT, libc::PROT_READ);
    keep(&mut cache, at, 2 * UNIT);
    let refusal = cache.register(&buffer(at + UNIT, UNIT), Access::LOCAL_WRITE).unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(libc::EFAULT));
}

fn an_empty_buffer_is_refused() {
    let refusal = cache().register(&buffer(map(0, UNIT), 0), Access::empty()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
}

fn a_failed_registration_evicts_the_oldest_idle_entries() {
    let (mut cache, at) = (Cache::with_limit(Fake::new(4 * UNIT), usize::MAX), map(0, 8 * UNIT));
    let busy = cache.register(&buffer(at, UNIT), Access::REMOTE_READ).unwrap();
    for unit in [1, 2, 3, 1] {
        keep(&mut cache, at + unit * UNIT, UNIT);
    }
    keep(&mut cache, at + 4 * UNIT, 2 * UNIT);
    assert!(hit(&mut cache, at, UNIT) && hit(&mut cache, at + UNIT, UNIT));
    assert_eq!(cache.counts().entries, 3);
    let refusal = cache.register(&buffer(at + 4 * UNIT, 4 * UNIT), Access::empty()).unwrap_err();
    assert_eq!((refusal.raw_os_error(), cache.counts().entries), (Some(libc::ENOMEM), 1));
    drop(busy);
    keep(&mut cache, at + 4 * UNIT, 4 * UNIT);
}

fn the_bytes_and_the_entries_are_bounded() {
    let (mut small, at) = (Cache::with_limit(Fake::new(usize::MAX), 2 * UNIT), map(0, 4 * UNIT));
    (0..4).for_each(|unit| keep(&mut small, at + unit * UNIT, UNIT));
    assert!(!hit(&mut small, at, 3 * UNIT) && !hit(&mut small, at, 3 * UNIT));
    let _busy = small.register(&buffer(at + 2 * UNIT, 2 * UNIT), Access::empty()).unwrap();
    assert!(!hit(&mut small, at, UNIT) && !hit(&mut small, at, UNIT));
    assert_eq!(small.counts().bytes, 2 * UNIT);

    let (mut cache, at) = (cache(), map(0, (MAX_ENTRIES + 9) * page_size()));
    (0..MAX_ENTRIES + 9).for_each(|page| keep(&mut cache, at + page * page_size(), 8));
    assert_eq!(cache.counts().entries, MAX_ENTRIES);
}

fn the_parameters_bound_it_and_turn_it_off() {
    let at = map(0, 2 * UNIT);
    for (name, value, cached) in [
        ("rcache_enable", "0", false),
        ("mpi_leave_pinned", "0", false),
        ("mpi_leave_pinned", "-1", true),
        ("rcache_size_limit", "64k", false),
        ("rcache_size_limit", "0", true),
    ] {
        let settings = Settings::load_with(&[(name.into(), value.into())]).unwrap();
        let mut cache = Cache::new(Fake::new(usize::MAX), &settings);
        hit(&mut cache, at, 2 * UNIT);
        assert_eq!(hit(&mut cache, at, 2 * UNIT), cached, "{name}={value}");
    }
}

fn random_use_never_gets_a_stale_short_or_weak_region() {
    const UNITS: usize = 24;
    let (fake, at) = (Fake::new(60 * UNIT), map(0, UNITS * UNIT));
    let mut cache = Cache::with_limit(fake.clone(), 40 * UNIT);
    let (mut random, mut renewed) = (fastrand::Rng::with_seed(9), [0; UNITS]);
    for step in 1..3000 {
        let first = random.usize(..UNITS);
        let units = first..random.usize(first + 1..=UNITS.min(first + 6));
        let (start, len) = (at + first * UNIT, units.len() * UNIT);
        if random.u8(..8) == 0 {
            if random.bool() {
                _ = map(start, len)
            } else {
                advise(start, len, libc::MADV_DONTNEED)
            }
            renewed[units].fill(step);
            continue;
        }
        stamp(start, step);
        let access = Access::from_bits_truncate(random.u32(..));
        let registration = cache.register(&buffer(start, len), access).unwrap();
        let region = registration.region();
        assert!(region.range.start <= start && start + len <= region.range.end);
        assert!(region.access.contains(access));
        assert!(renewed[units].iter().all(|&renewed| renewed < region.stamp), "step {step}");
        assert_eq!(cache.counts().bytes, fake.pinned.load(SeqCst));
    }
    assert!(cache.counts().hits > 200, "{:?}", cache.counts());
}

cases![
    any_part_of_a_cached_buffer_is_a_hit,
    too_little_access_is_registered_again_and_the_old_lasts_while_in_use,
    an_ordered_region_serves_for_a_relaxed_one_and_not_the_reverse,
    sends_from_an_array_and_receives_into_its_edge_settle,
    read_only_memory_registers_for_a_send_only,
    an_empty_buffer_is_refused,
    a_failed_registration_evicts_the_oldest_idle_entries,
    the_bytes_and_the_entries_are_bounded,
    the_parameters_bound_it_and_turn_it_off,
    random_use_never_gets_a_stale_short_or_weak_region,
];
