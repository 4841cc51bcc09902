//! The signals that are pending for a process and for each of its threads, with their data.
//!
//! The kernel shows a signal's data only to the thread that takes it. So each is taken, noted, and
//! queued again, while all threads block all signals.

use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use super::super::no_malloc::MmapVec;
use super::context::syscall;
use super::parking::{Thread, address, own_id};

/// The signals that are saved. The signals of job control are not, since they were meant for the
/// launch in which they were sent.
const KEPT: u64 =
    !(bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU) | bit(libc::SIGCONT));
/// The first signal that can be pending more than once.
const FIRST_QUEUED: i32 = 32;
/// Given in place of a thread's id to mean the whole process.
pub const PROCESS: i32 = 0;

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// A `siginfo_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Info {
    signal: i32,
    _errno: i32,
    code: i32,
    _padding: i32,
    /// A process id, or that of a timer.
    sender: i32,
    /// For a timer, the number of expirations that have had no signal of their own.
    overruns: i32,
    _rest: [u64; 13],
}

#[derive(Clone, Copy)]
struct Pending {
    receiver: i32,
    info: Info,
}

struct Noted {
    all: MmapVec<Pending>,
    /// The id of the process that saved the signals.
    process: i32,
    /// The first failure of any thread.
    outcome: nix::Result<()>,
    text: MmapVec<u8>,
}

impl Noted {
    /// The signals that are pending for one thread, or for the process and this thread.
    fn pending_for(&mut self, receiver: i32) -> nix::Result<u64> {
        let mut set = 0u64;
        if receiver == PROCESS {
            // SAFETY: the set has eight bytes.
            unsafe { syscall(libc::SYS_rt_sigpending, [address(&raw mut set), 8]) };
            return Ok(set & KEPT);
        }
        self.text.clear();
        self.text.append_file(format_args!("/proc/self/task/{receiver}/status"))?;
        let mut lines = self.text.split(|&byte| byte == b'\n');
        if let Some(digits) = lines.find_map(|line| line.strip_prefix(b"SigPnd:\t")) {
            let digits = str::from_utf8(digits).map_err(|_| Errno::EILSEQ)?;
            set = u64::from_str_radix(digits, 16).map_err(|_| Errno::EILSEQ)?;
        }
        Ok(set & KEPT)
    }

    /// Takes the signals of `receiver`, which is the process or this thread.
    fn take(&mut self, receiver: i32) -> nix::Result<()> {
        let (mut wanted, mut repeats) = (u64::MAX, 0);
        loop {
            // The kernel gives a thread its own signals first, so this takes none of the process's.
            wanted &= self.pending_for(receiver)?;
            // A signal is taken only when there is room to note it.
            self.all.reserve(1)?;
            let mut info = Info::default();
            let arguments = [address(&wanted), address(&raw mut info), address(&[0i64; 2]), 8];
            // SAFETY: these are a set, a `siginfo_t` and a `timespec`.
            if unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) } <= 0 {
                return Ok(());
            }
            // A timer, like a standard signal, is pending only once.
            let key = |it: &Info| match it.code {
                libc::SI_TIMER => Some((it.signal, it.sender)),
                _ => (it.signal < FIRST_QUEUED).then_some((it.signal, -1)),
            };
            let mut noted = self.all.iter_mut().filter(|it| it.receiver == receiver);
            let Some(first) = noted.find(|it| key(&info).is_some() && key(&it.info) == key(&info))
            else {
                self.all.push(Pending { receiver, info })?;
                continue;
            };
            if info.code == libc::SI_TIMER {
                let more = info.overruns.saturating_add(1);
                first.info.overruns = first.info.overruns.saturating_add(more);
            }
            // Stop taking a signal that keeps returning, or a fast timer would never let the loop end.
            repeats += 1;
            if repeats > self.all.len() {
                wanted &= !bit(info.signal);
            }
        }
    }
}

/// No thread is stopped while it holds this lock.
static NOTED: Mutex<Noted> = Mutex::new(Noted {
    all: MmapVec::inherited(),
    process: 0,
    outcome: Ok(()),
    text: MmapVec::inherited(),
});

fn noted() -> MutexGuard<'static, Noted> {
    NOTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Saves the pending signals of the process and of the `others`, which the caller has stopped.
pub fn save<'a>(others: impl Iterator<Item = &'a Thread>) -> nix::Result<()> {
    {
        let noted = &mut *noted();
        noted.all.clear();
        (noted.process, noted.outcome) = (std::process::id() as i32, Ok(()));
    }
    save_for(PROCESS);
    for thread in others {
        if noted().pending_for(thread.id)? != 0 {
            thread.ask_for_signals();
        }
    }
    noted().outcome
}

/// Saves the pending signals of `receiver`, the process or this thread, and queues them again.
pub fn save_for(receiver: i32) {
    {
        let noted = &mut *noted();
        noted.outcome = noted.outcome.and(noted.take(receiver));
    }
    queue(receiver);
}

/// Queues what has been noted for `receiver`: the process, or this thread by the id that it had.
pub fn queue(receiver: i32) {
    let (noted, process, own) = (noted(), std::process::id() as i32, own_id() as usize);
    for mut info in noted.all.iter().filter(|it| it.receiver == receiver).map(|it| it.info) {
        // glibc heeds a cancellation only if it comes from the same process.
        let names_sender = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&info.code);
        if names_sender && info.sender == noted.process {
            info.sender = process;
        }
        let (signal, info) = (info.signal as usize, address(&info));
        // SAFETY: `info` is a `siginfo_t`. The kernel accepts any from a thread that signals
        // itself.
        unsafe {
            match receiver {
                PROCESS => syscall(libc::SYS_rt_sigqueueinfo, [own, signal, info]),
                _ => syscall(libc::SYS_rt_tgsigqueueinfo, [process as usize, own, signal, info]),
            }
        };
    }
}
