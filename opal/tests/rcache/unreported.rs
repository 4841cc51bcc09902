//! The changes that the kernel does not report, by each way in which a program reaches the C library.

use std::ffi::{c_int, c_void};

use nix::errno::Errno;
use opal::sys::userfaultfd::Userfaultfd;

use crate::fake::*;

const MADV_GUARD_INSTALL: c_int = 102;
const MADV_GUARD_REMOVE: c_int = 103;

type Attach = unsafe extern "C" fn(c_int, *const c_void, c_int) -> *mut c_void;

/// The loader fills this in before any cache exists.
static STORED: Attach = libc::shmat;

fn shmat_over_it() {
    let ways: [fn(c_int, usize) -> usize; 4] = [
        |id, at| unsafe { libc::shmat(id, at as _, libc::SHM_REMAP) as usize },
        |id, at| unsafe { libc::syscall(libc::SYS_shmat, id, at, libc::SHM_REMAP) as usize },
        |id, at| unsafe { std::ptr::read_volatile(&STORED)(id, at as _, libc::SHM_REMAP) as usize },
        // This lookup is also what a library gets that is loaded later.
        |id, at| unsafe {
            let found = libc::dlsym(libc::RTLD_DEFAULT, c"shmat".as_ptr());
            std::mem::transmute::<*mut c_void, Attach>(found)(id, at as _, libc::SHM_REMAP) as usize
        },
    ];
    let mut cache = cache();
    for attach in ways {
        let at = map(0, 4 * UNIT).next_multiple_of(UNIT);
        keep(&mut cache, at, 3 * UNIT);
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, UNIT, 0o600) };
        let attached = attach(id, at + UNIT);
        assert_eq!(unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) }, 0);
        assert_eq!(attached, at + UNIT);
        assert!(!hit(&mut cache, at, 3 * UNIT) && !hit(&mut cache, at, 3 * UNIT));
    }
}

/// Kernels before 6.13 refuse the advice. The cache does not look at the outcome.
fn a_guard_that_came_and_went() {
    let ways: [fn(usize); 3] = [
        |at| _ = unsafe { libc::madvise(at as _, UNIT, MADV_GUARD_INSTALL) },
        |at| _ = unsafe { libc::posix_madvise(at as _, UNIT, MADV_GUARD_INSTALL) },
        |at| _ = unsafe { libc::syscall(libc::SYS_madvise, at, UNIT, MADV_GUARD_INSTALL) },
    ];
    let (mut cache, at) = (cache(), map(0, UNIT));
    for install in ways {
        keep(&mut cache, at, UNIT);
        install(at);
        unsafe { libc::madvise(at as _, UNIT, MADV_GUARD_REMOVE) };
        assert!(!hit(&mut cache, at, UNIT));
    }
}

fn the_programs_own_userfaultfd_gets_cached_memory() {
    let (mut cache, at) = (cache(), map(0, 2 * UNIT));
    keep(&mut cache, at, UNIT);
    let (own, second) = (Userfaultfd::open().unwrap(), Userfaultfd::open().unwrap());
    own.watch(&(at..at + UNIT)).unwrap();
    assert!(!hit(&mut cache, at, UNIT) && !hit(&mut cache, at, UNIT));
    keep(&mut cache, at + UNIT, UNIT);

    // Its own descriptors still exclude each other.
    assert_eq!(second.watch(&(at..at + UNIT)).unwrap_err().raw_os_error(), Some(libc::EBUSY));
    drop(own);
    keep(&mut cache, at, UNIT);
}

fn other_uses_of_those_functions_work_as_before_and_keep_the_cache() {
    let (mut cache, at) = (cache(), map(0, UNIT));
    keep(&mut cache, at, UNIT);
    advise(at, UNIT, libc::MADV_WILLNEED);
    assert_eq!((unsafe { libc::ioctl(-1, libc::FIONREAD) }, Errno::last()), (-1, Errno::EBADF));
    // The sixth argument of this call, an offset that is not a whole page, is on the stack.
    let mmap = |offset: usize| unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        libc::syscall(libc::SYS_mmap, 0usize, UNIT, libc::PROT_READ, flags, -1, offset)
    };
    assert!(mmap(0) > 0 && mmap(1) == -1);
    assert!(hit(&mut cache, at, UNIT));
}

cases![
    shmat_over_it,
    a_guard_that_came_and_went,
    the_programs_own_userfaultfd_gets_cached_memory,
    other_uses_of_those_functions_work_as_before_and_keep_the_cache,
];
