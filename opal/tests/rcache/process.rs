//! What the cache costs a process, and how it fares under limits, sandboxes and forks.

use std::fs;
use std::io::{Read, pipe};
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Uid, setuid};
use opal::progress::service::Service;
use opal::rcache::check_memlock;
use opal::sys::{registry, threads};

use crate::ALLOCATIONS;
use crate::fake::*;

/// From now on, this thread's system call `number` meets `matched`, and every other meets `rest`.
fn filter(number: libc::c_long, matched: u32, rest: u32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, number as u32),
        step(BPF_RET, 0, matched),
        step(BPF_RET, 0, rest),
    ];
    let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }, 0);
    assert_eq!(
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) },
        0
    );
}

pub fn drop_privileges() {
    if Uid::effective().is_root() {
        setuid(Uid::from_raw(65534)).unwrap();
    }
}

/// The status of each thread but the first.
fn other_threads() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    tasks.skip(1).filter_map(|task| fs::read_to_string(task.join("status")).ok()).collect()
}

fn a_hit_makes_no_system_call_or_allocation() {
    let (mut cache, at) = (cache(), map(0, UNIT));
    let _service = Service::start().unwrap();
    for _ in 0..5000 {
        if threads::is_only_thread() {
            break;
        }
        sleep(Duration::from_millis(1));
    }
    keep(&mut cache, at, UNIT);
    let before = ALLOCATIONS.load(SeqCst);
    filter(libc::SYS_exit_group, SECCOMP_RET_ALLOW, libc::SECCOMP_RET_KILL_PROCESS);
    let held = (0..1000).all(|_| hit(&mut cache, at, UNIT)) && ALLOCATIONS.load(SeqCst) == before;
    unsafe { libc::_exit((!held).into()) };
}

fn the_thread_lasts_from_first_use_to_the_last_cache_and_takes_no_signal() {
    let (mut first, mut second, at) = (cache(), cache(), map(0, UNIT));
    assert!(other_threads().is_empty());
    keep(&mut first, at, UNIT);
    keep(&mut second, at, UNIT);
    drop(first);
    let [status] = &other_threads()[..] else { panic!("there should be one thread") };
    let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
    // All but SIGKILL, SIGSTOP and glibc's own two.
    assert!(u64::from_str_radix(blocked, 16).unwrap().count_zeros() <= 4, "{blocked}");
    drop(second);
    assert!(threads::is_only_thread());
    assert_eq!(registry::inventory().0, []);
    advise(at, UNIT, libc::MADV_DONTNEED);
    keep(&mut cache(), at, UNIT);
}

fn it_needs_no_privilege() {
    drop_privileges();
    let (mut cache, at) = (cache(), map(0, UNIT));
    keep(&mut cache, at, UNIT);
    assert!(!hit(&mut cache, map(at, UNIT), UNIT));
}

fn without_userfaultfd_every_use_is_registered() {
    filter(libc::SYS_userfaultfd, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, SECCOMP_RET_ALLOW);
    let (mut cache, at) = (cache(), map(0, UNIT));
    assert!(!hit(&mut cache, at, UNIT) && !hit(&mut cache, at, UNIT));
    assert_eq!((cache.counts().registered, cache.counts().entries), (2, 0));
}

fn fork_and_system_leave_the_parent_its_cache_and_give_the_child_none() {
    let (mut ours, at) = (Some(cache()), map(0, UNIT));
    keep(ours.as_mut().unwrap(), at, UNIT);
    assert_eq!(unsafe { libc::system(c"exit 3".as_ptr()) }, 3 << 8);
    in_child(|| {
        let mut inherited = ours.take().unwrap();
        assert!(!hit(&mut inherited, at, UNIT));
        assert!(!hit(&mut inherited, map(at, UNIT), UNIT));
    });
    let mut ours = ours.unwrap();
    assert!(hit(&mut ours, at, UNIT));
    assert!(!hit(&mut ours, map(at, UNIT), UNIT));
}

fn a_child_that_outlives_the_cache_does_not_hold_up_munmap() {
    let (mut cache, at) = (cache(), map(0, UNIT));
    keep(&mut cache, at, UNIT);
    let (mut reader, writer) = pipe().unwrap();
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(writer);
        unsafe { libc::_exit(reader.read(&mut [0]).is_err().into()) };
    }
    drop(cache);
    unmap(at, UNIT);
    drop(writer);
    let mut status = -1;
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
}

fn a_low_memlock_limit_gets_one_message_unless_a_capability_lifts_it() {
    setrlimit(Resource::RLIMIT_MEMLOCK, 32 << 10, 64 << 10).unwrap();
    let locks = unsafe { libc::mlock(map(0, 1 << 20) as _, 1 << 20) } == 0;
    assert_eq!(check_memlock(1 << 20, "n1").is_ok(), locks);
    drop_privileges();
    assert_eq!(check_memlock(32 << 10, "n1"), Ok(()));
    let message = check_memlock(40 << 10, "n1").unwrap_err().to_string();
    assert!(message.contains("Run `ulimit -l 64`"), "{message}");
    let message = check_memlock(1 << 20, "n1").unwrap_err().to_string();
    for part in ["host n1", "limited to 32 KiB", "needs 1024 KiB", "limits.conf"] {
        assert!(message.contains(part), "{message}");
    }
}

cases![
    a_hit_makes_no_system_call_or_allocation,
    the_thread_lasts_from_first_use_to_the_last_cache_and_takes_no_signal,
    it_needs_no_privilege,
    without_userfaultfd_every_use_is_registered,
    fork_and_system_leave_the_parent_its_cache_and_give_the_child_none,
    a_child_that_outlives_the_cache_does_not_hold_up_munmap,
    a_low_memlock_limit_gets_one_message_unless_a_capability_lifts_it,
];
