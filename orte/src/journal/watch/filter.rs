//! The seccomp filter that holds a process's calls which may change a file, and lets all others pass.

use std::ffi::c_long;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::journal::lease::PASS;

/// The kernel's `AUDIT_ARCH` number for the system calls of this architecture.
pub const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// System calls from this number on belong to the x32 ABI.
pub const FOREIGN_CALLS: u32 = 0x4000_0000;

/// These newer calls have the same number on all architectures.
pub const SYS_FCHMODAT2: c_long = 452;
pub const SYS_SETXATTRAT: c_long = 463;
pub const SYS_REMOVEXATTRAT: c_long = 466;

const OPENS_TO_CHANGE: u32 = (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u32;

/// The condition under which the filter holds a call for the watcher.
#[derive(Clone, Copy)]
enum When {
    Always,
    WithoutPass,
    /// If the argument with this index has one of these bits.
    AnyBit(u32, u32),
    /// If the second argument is one of these.
    Request(&'static [u32]),
    SharedFile,
    /// The call is not held but fails with `ENOSYS`, since its effects could not be seen.
    Missing,
}

const RULES: &[(When, &[c_long])] = {
    use libc::*;
    &[
        (When::WithoutPass, &[SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev]),
        (When::AnyBit(2, OPENS_TO_CHANGE), &[SYS_openat]),
        (When::SharedFile, &[SYS_mmap]),
        (
            When::Request(&[FICLONE as u32, FICLONERANGE as u32, FS_IOC_SETFLAGS as u32]),
            &[SYS_ioctl],
        ),
        (When::Request(&[F_SETFL as u32, F_DUPFD as u32, F_DUPFD_CLOEXEC as u32]), &[SYS_fcntl]),
        (When::Always, &[SYS_pwritev2, SYS_sendfile, SYS_copy_file_range, SYS_splice]),
        (When::Always, &[SYS_io_submit, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_mremap]),
        (When::Always, &[SYS_openat2, SYS_dup, SYS_dup3, SYS_close_range]),
        (When::Always, &[SYS_mknodat, SYS_mkdirat, SYS_symlinkat, SYS_linkat, SYS_bind]),
        (When::Always, &[SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_utimensat]),
        (When::Always, &[SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat]),
        (When::Always, &[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_SETXATTRAT]),
        (When::Always, &[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_REMOVEXATTRAT]),
        (When::Missing, &[SYS_io_uring_setup]),
        #[cfg(target_arch = "x86_64")]
        (When::AnyBit(1, OPENS_TO_CHANGE), &[SYS_open]),
        #[cfg(target_arch = "x86_64")]
        (When::Always, &[SYS_creat, SYS_mknod, SYS_mkdir, SYS_symlink, SYS_link, SYS_unlink]),
        #[cfg(target_arch = "x86_64")]
        (When::Always, &[SYS_rmdir, SYS_rename, SYS_dup2, SYS_chmod, SYS_chown, SYS_lchown]),
        #[cfg(target_arch = "x86_64")]
        (When::Always, &[SYS_utime, SYS_utimes, SYS_futimesat]),
    ]
};

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jt` instructions if the test holds, and else `jf`.
fn jump(test: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    sock_filter { jt: jt as u8, jf: jf as u8, ..statement(BPF_JMP | test, k) }
}

/// Loads the word at this offset of a `seccomp_data`.
fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

const HOLD: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF);
const ALLOW: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_ALLOW);

impl When {
    fn instructions(self) -> Vec<sock_filter> {
        let argument = |index: u32| load(16 + 8 * index);
        match self {
            Self::Always => vec![HOLD],
            Self::Missing => {
                vec![statement(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32)]
            }
            Self::WithoutPass => {
                let (low, high) =
                    (jump(BPF_JEQ, PASS as u32, 0, 3), jump(BPF_JEQ, (PASS >> 32) as u32, 0, 1));
                vec![argument(5), low, load(argument(5).k + 4), high, ALLOW, HOLD]
            }
            Self::AnyBit(index, bits) => {
                vec![argument(index), jump(BPF_JSET, bits, 0, 1), HOLD, ALLOW]
            }
            Self::Request(requests) => {
                let test = |(at, &request)| jump(BPF_JEQ, request, requests.len() - at, 0);
                let tests = requests.iter().enumerate().map(test);
                [argument(1)].into_iter().chain(tests).chain([ALLOW, HOLD]).collect()
            }
            Self::SharedFile => {
                let anonymous = jump(BPF_JSET, libc::MAP_ANONYMOUS as u32, 2, 0);
                let shared = jump(BPF_JSET, libc::MAP_SHARED as u32, 0, 1);
                vec![argument(3), anonymous, shared, HOLD, ALLOW]
            }
        }
    }
}

/// Whether the filter holds a call. This does not allocate.
#[cfg(target_arch = "x86_64")]
pub fn is_held(number: c_long, arguments: [u64; 6]) -> bool {
    let has = |index: u32, bits: u32| arguments[index as usize] as u32 & bits != 0;
    RULES.iter().filter(|(_, calls)| calls.contains(&number)).any(|(when, _)| match *when {
        When::Always => true,
        When::WithoutPass => arguments[5] != PASS,
        When::AnyBit(index, bits) => has(index, bits),
        When::Request(requests) => requests.contains(&(arguments[1] as u32)),
        When::SharedFile => has(3, libc::MAP_SHARED as u32) && !has(3, libc::MAP_ANONYMOUS as u32),
        When::Missing => false,
    })
}

pub fn program() -> Vec<sock_filter> {
    let mut program = vec![load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), HOLD];
    program.extend([load(0), jump(BPF_JGE, FOREIGN_CALLS, 0, 1), HOLD]);
    for &(when, calls) in RULES {
        let body = when.instructions();
        for (at, &call) in calls.iter().enumerate() {
            let others = calls.len() - 1 - at;
            let past_body = if others == 0 { body.len() } else { 0 };
            program.push(jump(BPF_JEQ, call as u32, others, past_body));
        }
        program.extend(body);
    }
    program.push(ALLOW);
    program
}
