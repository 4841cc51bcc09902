//! Finds the glibc locks that record the id of the thread that holds them: recursive,
//! error-checking, robust and priority-inheriting mutexes, and write locks. A restored thread has a
//! new id, and could not release them unless the ids were changed. A lock is recognised by checking
//! every word of its structure.

/// How many bytes of a lock are examined. The first four are not zero while the lock is held.
pub const REACH: usize = 40;

/// Adds to `found` the address of each word in `bytes` that names one of `threads` as a lock's
/// owner. `start` is the address of `bytes`, and is aligned.
pub fn find(bytes: &[u8], start: usize, threads: &[i32], found: &mut Vec<usize>) {
    let (Some(&least), Some(&most)) = (threads.iter().min(), threads.iter().max()) else { return };
    let span = (most - least) as u32;
    // In both kinds of lock the owner's word is aligned to eight bytes.
    let is_near =
        |pair: &[u8; 8]| (u64::from_ne_bytes(*pair) as u32).wrapping_sub(least as u32) <= span;
    for (index, _) in bytes.as_chunks().0.iter().enumerate().filter(|(_, pair)| is_near(pair)) {
        let at = 8 * index;
        let words = |before: usize| -> Option<[u32; 10]> {
            let words = bytes.get(at.checked_sub(before)?..)?.get(..REACH)?.as_chunks().0;
            Some(std::array::from_fn(|at| u32::from_ne_bytes(words[at])))
        };
        if let Some(mutex) = words(8).filter(|it| threads.contains(&(it[2] as i32))) {
            found.extend(mutex_owners(mutex).iter().map(|offset| start + at - 8 + offset));
        }
        if words(24).is_some_and(|it| threads.contains(&(it[6] as i32)) && is_write_lock(it)) {
            found.push(start + at);
        }
    }
}

/// The offsets of the words that hold the owner's id, if these words are a mutex that records one.
fn mutex_owners(
    [lock, count, owner, users, kind, spins, list @ ..]: [u32; 10],
) -> &'static [usize] {
    const RECURSIVE: u32 = 1;
    const CHECKING: u32 = 2;
    const ROBUST_OR_INHERITING: u32 = 0x30;
    const SHARED_OR_UNELIDED: u32 = 0x280;
    let kind = kind & !SHARED_OR_UNELIDED;
    if users >= 1 << 16 || count >= 1 << 16 || spins != 0 || kind & !0x33 != 0 {
        return &[];
    }
    match (kind, lock, count, list) {
        _ if kind & ROBUST_OR_INHERITING != 0 && lock & OWNER_BITS == owner => &[0, 8],
        (RECURSIVE, 1 | 2, _, [0, 0, 0, 0]) | (CHECKING, 1 | 2, 0, [0, 0, 0, 0]) => &[8],
        _ => &[],
    }
}

fn is_write_lock([readers, _, phase, writers, rest @ ..]: [u32; 10]) -> bool {
    matches!((readers & 3, phase, writers, rest), (3, 1 | 3, 1 | 3, [0, 0, _, 0 | 1, 0, 0]))
}

/// The bits of an owner's word that are the id.
pub const OWNER_BITS: u32 = 0x3fff_ffff;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_locks_are_found_and_nothing_else() {
        #[repr(C)]
        struct Locks {
            mutexes: [libc::pthread_mutex_t; 4],
            rwlocks: [libc::pthread_rwlock_t; 2],
            decoys: [i32; 40],
        }
        // SAFETY: zeros are valid for all of them, and the calls get what they document.
        let (locks, id) = unsafe {
            let (mut locks, mut kind) = (Box::<Locks>::new(std::mem::zeroed()), std::mem::zeroed());
            libc::pthread_mutexattr_init(&mut kind);
            let (recursive, checking) =
                (libc::PTHREAD_MUTEX_RECURSIVE, libc::PTHREAD_MUTEX_ERRORCHECK);
            let kinds = [libc::PTHREAD_MUTEX_NORMAL, recursive, checking, recursive];
            for (at, mutex) in locks.mutexes.iter_mut().enumerate() {
                libc::pthread_mutexattr_settype(&mut kind, kinds[at]);
                libc::pthread_mutex_init(mutex, &kind);
                assert!(at == 3 || libc::pthread_mutex_lock(mutex) == 0);
            }
            libc::pthread_rwlock_rdlock(&mut locks.rwlocks[0]);
            libc::pthread_rwlock_wrlock(&mut locks.rwlocks[1]);
            locks.decoys = std::array::from_fn(|at| if at % 4 == 2 { libc::gettid() } else { 1 });
            let bytes = std::slice::from_raw_parts((&raw const *locks).cast(), size_of::<Locks>());
            (Vec::<u8>::from(bytes), libc::gettid())
        };
        let mut found = Vec::new();
        find(&locks, 0, &[id - 9, id], &mut found);
        assert_eq!(found, [40 + 8, 80 + 8, 160 + 56 + 24]);
    }
}
