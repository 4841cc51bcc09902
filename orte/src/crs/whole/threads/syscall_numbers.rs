//! Finds the number of the system call that a signal has interrupted, which its frame lacks.
//!
//! The code before the call usually shows the number, but not if many calls share one `syscall`
//! instruction. glibc 2.41 makes all its cancellable calls that way, from a function that has the
//! number on its stack. The exact slot is learnt by interrupting two known calls. glibc's `syscall`
//! function keeps the number nowhere, so those of its calls that a signal can interrupt are made by
//! this module instead.

use std::arch::naked_asm;
use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::OnceLock;

use nix::errno::Errno;

use super::context::syscall;
use super::parking::{address, own_id};
use super::{Request, SIGNAL, set_signal_mask};

/// The `si_code` of the signal that asks for a [`Sample`].
pub const SAMPLE: c_int = -99;

/// The offset in [`numbered`] of the instruction after its system call.
const CALL_END: usize = 40;
/// How many bytes before a call may show its number.
pub const REACH: usize = 32;
/// No call has a number as high as this.
const NUMBERS: usize = 512;
/// A word that is this close to an instruction is taken for an address in the same library.
const NEAR: usize = 4 << 20;

/// Where glibc keeps the number: first with cancellation enabled, and then with it disabled.
static SHARED: OnceLock<[Option<Shared>; 2]> = OnceLock::new();

/// The number that `code` leaves in `eax`, if it ends in one of glibc's ways to load that.
pub fn loaded(code: &[u8]) -> Option<c_long> {
    /// `mov eax, N`. The next seven codes load the other registers.
    const LOAD: u8 = 0xb8;
    let constant = |load: u8, code: &[u8]| {
        code.windows(5).rev().find_map(|bytes| match *bytes {
            [first, low, high @ 0..2, 0, 0] if first == load => {
                Some(u16::from_le_bytes([low, high]))
            }
            _ => None,
        })
    };
    let number = match *code {
        // `xor eax, eax`
        [.., 0x31, 0xc0] => Some(0),
        // `mov eax, REGISTER`, with no prefix that would name other registers.
        [.., before, 0x89, operands] if before & 0xf0 != 0x40 && operands & 0xc7 == 0xc0 => {
            constant(LOAD + (operands >> 3 & 7), code)
        }
        _ => constant(LOAD, &code[code.len().saturating_sub(REACH / 2)..]),
    };
    number.map(c_long::from)
}

/// A thread's next instruction and the top of its stack, as a signal has found them.
#[derive(Default)]
pub struct Sample {
    end: usize,
    stack: [usize; 24],
}

impl Sample {
    /// # Safety
    /// The registers must be those of this thread, in the call that [`Sample::of`] makes.
    pub unsafe fn take(&mut self, registers: &[libc::greg_t]) {
        self.end = registers[libc::REG_RIP as usize] as usize;
        let top = ptr::with_exposed_provenance(registers[libc::REG_RSP as usize] as usize);
        // SAFETY: the frames of the callers are longer than that.
        self.stack = unsafe { ptr::read_volatile(top) };
    }

    /// Samples this thread inside `wait`, which gets the signal mask to wait under and a timeout.
    fn of(wait: impl FnOnce(*const libc::sigset_t, *const libc::timespec)) -> Self {
        let mut sample = Self::default();
        let request = Request { code: SAMPLE, place: address(&raw mut sample), ..Request::STOP };
        let mask = [!(1u64 << (SIGNAL - 1)); 16];
        let sent = [std::process::id() as _, own_id() as _, SIGNAL as usize, address(&request)];
        let former = set_signal_mask(u64::MAX);
        // SAFETY: the request is a `siginfo_t`. The signal is handled at the latest when `mask`
        // unblocks it below, while the sample still exists.
        unsafe {
            if syscall(libc::SYS_rt_tgsigqueueinfo, sent) == 0 {
                wait(mask.as_ptr().cast(), &libc::timespec { tv_sec: 1, tv_nsec: 0 });
            }
            set_signal_mask(mask[0]);
            set_signal_mask(former);
            ptr::read_volatile(&raw const sample)
        }
    }
}

/// A `syscall` instruction that many calls share, and where to find the number of the call.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Shared {
    end: usize,
    /// Which word of the stack is the number.
    index: usize,
    /// The return address, if that is on top of the stack. Another caller might have another frame.
    caller: Option<usize>,
}

impl Shared {
    /// Finds the slot from samples of `ppoll` and `pselect6`.
    fn learn([first, second]: [Sample; 2]) -> Option<Self> {
        let known = (libc::SYS_ppoll as usize, libc::SYS_pselect6 as usize);
        let index = first.stack.into_iter().zip(second.stack).position(|pair| pair == known)?;
        let (end, top) = (first.end, first.stack[0]);
        let caller = (top == second.stack[0] && top.abs_diff(end) < NEAR).then_some(top);
        (end == second.end).then_some(Self { end, index, caller })
    }
}

/// Learns where glibc keeps the number. The handler that stops threads must be installed.
pub fn prepare() {
    const CANCELLABLE: [c_int; 2] = [0, 1];
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, former: *mut c_int) -> c_int;
    }
    // SAFETY: the calls wait for no descriptor, and get a mask and a limit.
    let learn = |mut state| unsafe {
        let none = ptr::null_mut();
        pthread_setcancelstate(state, &mut state);
        let shared = Shared::learn([
            Sample::of(|mask, limit| _ = libc::ppoll(ptr::null_mut(), 0, limit, mask)),
            Sample::of(|mask, limit| _ = libc::pselect(0, none, none, none, limit, mask)),
        ]);
        pthread_setcancelstate(state, &mut state);
        shared
    };
    SHARED.get_or_init(|| CANCELLABLE.map(learn));
}

/// The number of the call that a thread is returning from, if its instruction is a shared one.
///
/// # Safety
/// The registers must be those of this thread, as a signal found them.
pub unsafe fn find(registers: &[libc::greg_t]) -> Option<c_long> {
    let [end, top] = [libc::REG_RIP, libc::REG_RSP].map(|it| registers[it as usize] as usize);
    let own = Shared { end: numbered as *const () as usize + CALL_END, index: 0, caller: None };
    let mut all = SHARED.get().into_iter().flatten().flatten().chain([&own]);
    let shared = all.find(|shared| shared.end == end)?;
    // SAFETY: a thread at that instruction has these words on its stack.
    let word =
        |index: usize| unsafe { ptr::with_exposed_provenance::<usize>(top).add(index).read() };
    let number = shared.caller.is_none_or(|it| it == word(0)).then(|| word(shared.index))?;
    (number < NUMBERS).then_some(number as c_long)
}

/// Does the work of glibc's `syscall` if a signal can interrupt this call, and otherwise returns
/// `None`. The call's number is the last word of `call`.
///
/// # Safety
/// The arguments must suit the call.
#[allow(non_upper_case_globals, reason = "these are the names of the system calls")]
pub unsafe fn make(call: &[usize; 7]) -> Option<usize> {
    use libc::*;
    match call[6] as c_long {
        SYS_select | SYS_pselect6 | SYS_poll | SYS_ppoll => {}
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 => {}
        SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => {}
        SYS_nanosleep | SYS_clock_nanosleep | SYS_futex | SYS_io_getevents => {}
        SYS_msgrcv | SYS_msgsnd | SYS_semop | SYS_semtimedop => {}
        SYS_getrandom | SYS_read | SYS_readv | SYS_pread64 | SYS_preadv => {}
        SYS_write | SYS_writev | SYS_sendfile | SYS_copy_file_range => {}
        _ => return None,
    }
    // SAFETY: the caller's promise.
    Some(match unsafe { numbered(call) } {
        failure @ -4095..0 => {
            Errno::set_raw(-failure as i32);
            usize::MAX
        }
        result => result as usize,
    })
}

/// Makes a call with its number on top of the stack.
///
/// # Safety
/// The arguments must suit the call.
#[unsafe(naked)]
unsafe extern "C-unwind" fn numbered(call: &[usize; 7]) -> isize {
    naked_asm!(
        ".cfi_startproc",
        "2:", "mov rax, [rdi + 48]", "push rax", ".cfi_adjust_cfa_offset 8",
        "mov rsi, [rdi + 8]", "mov rdx, [rdi + 16]", "mov r10, [rdi + 24]", "mov r8, [rdi + 32]",
        "mov r9, [rdi + 40]", "mov rdi, [rdi]",
        ".org 2b + {end} - 2, 0x90",
        "syscall",
        "pop rdx", ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        end = const CALL_END,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_is_read_from_the_code_before_a_call() {
        let (load_eax, load_ecx) = ([0xb8, 7, 0, 0, 0], [0xb9, 128, 0, 0, 0]);
        let (eax_from_ecx, r8_from_rcx) = ([0x89, 0xc8], [0x49, 0x89, 0xc8]);
        let of = |parts: &[&[u8]]| loaded(&parts.concat());
        assert_eq!(of(&[&load_ecx, &load_eax, &r8_from_rcx]), Some(7));
        assert_eq!(of(&[&load_ecx, &[0x90; 18], &load_eax, &eax_from_ecx]), Some(128));
        assert_eq!(of(&[&load_eax, &[0x31, 0xc0]]), Some(0));
        assert_eq!(of(&[&load_ecx, &r8_from_rcx]), None);
        assert_eq!(of(&[&load_eax, &[0x90; 12]]), None);
        assert_eq!(of(&[]), None);
    }
}
