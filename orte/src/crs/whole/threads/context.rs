//! The assembly that saves a thread's registers on its stack, and that resumes the thread from
//! there.

use std::arch::{asm, naked_asm};
use std::ffi::c_long;
use std::sync::atomic::AtomicUsize;

/// A system call that leaves `errno` alone. A failure is the negated error number.
///
/// # Safety
/// The arguments must suit the call.
pub unsafe fn syscall<const N: usize>(number: c_long, given: [usize; N]) -> isize {
    let argument = |at: usize| given.get(at).copied().unwrap_or(0);
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// Stores in `stack` what [`resume`] needs, runs `work`, and returns zero. In a process that is
/// restored from a copy made during `work`, it returns the value that `resume` is given, and `work`
/// never ends.
pub fn suspend(stack: &AtomicUsize, mut work: &mut dyn FnMut()) -> usize {
    extern "C" fn call(work: &mut &mut dyn FnMut()) {
        work();
    }

    #[unsafe(naked)]
    extern "C" fn push_and_call(work: &mut &mut dyn FnMut(), stack: &AtomicUsize) -> usize {
        naked_asm!(
            "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15",
            "sub rsp, 8", "stmxcsr [rsp]", "fnstcw [rsp + 4]",
            "mov [rsi], rsp",
            "call {call}",
            "xor eax, eax",
            "jmp {resume}",
            call = sym call,
            resume = sym resume,
        )
    }
    push_and_call(&mut work, stack)
}

/// Returns from [`suspend`].
///
/// # Safety
/// It is jumped to, with the stack pointer that `suspend` stored and the result in `rax`.
#[unsafe(naked)]
pub unsafe extern "C" fn resume() {
    naked_asm!(
        "ldmxcsr [rsp]",
        "fldcw [rsp + 4]",
        "add rsp, 8",
        "pop r15",
        "pop r14",
        "pop r13",
        "pop r12",
        "pop rbx",
        "pop rbp",
        "ret",
    )
}

/// Starts a thread that returns 1 from [`suspend`]. Returns its id, or a negated error number.
///
/// # Safety
/// `stack` and `thread_pointer` must be the stack pointer and the thread pointer of a thread that
/// was suspended in the saved process.
#[unsafe(naked)]
pub unsafe extern "C" fn respawn(thread_pointer: usize, stack: usize) -> isize {
    naked_asm!(
        "mov r8, rdi", "mov edi, {flags}", "mov eax, {clone}", "syscall",
        "test rax, rax", "jz 2f", "ret",
        "2:", "mov eax, 1", "jmp {resume}",
        flags = const libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD | libc::CLONE_SYSVSEM | libc::CLONE_SETTLS,
        clone = const libc::SYS_clone,
        resume = sym resume,
    )
}

/// What [`call_unmasked`] returns if another stop has interrupted it.
pub const STOPPED: isize = -4096;

/// The offset in [`call_unmasked`] of the instruction after its second system call.
const CALL_END: usize = 48;

/// Sets the signal mask, and makes the call whose six arguments and number are in `call`.
///
/// It uses no callee-saved register and no stack, so that [`abandon`] can return in its place.
///
/// # Safety
/// The arguments must suit the call.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn call_unmasked(call: &[usize; 7], mask: &u64) -> isize {
    naked_asm!(
        ".cfi_startproc",
        "2:", "mov r9, rdi",
        "push {set}", "pop rdi", "xor edx, edx", "push 8", "pop r10", "push {mask}", "pop rax",
        "syscall",
        "mov rdi, [r9]", "mov rsi, [r9 + 8]", "mov rdx, [r9 + 16]", "mov r10, [r9 + 24]",
        "mov r8, [r9 + 32]", "mov rax, [r9 + 48]", "mov r9, [r9 + 40]",
        ".org 2b + {end} - 2, 0x90",
        "syscall",
        "ret",
        ".cfi_endproc",
        set = const libc::SIG_SETMASK,
        mask = const libc::SYS_rt_sigprocmask,
        end = const CALL_END,
    )
}

/// Whether a thread at `address`, with `result` in `rax`, is in a [`call_unmasked`] that has not
/// finished. Signals are blocked until that function's first system call.
pub fn is_in_unmasked_call(address: usize, result: isize) -> bool {
    let offset = address.wrapping_sub(call_unmasked as *const () as usize);
    offset < CALL_END || (offset == CALL_END && result == -libc::EINTR as isize)
}

/// Returns [`STOPPED`] from the [`call_unmasked`] that a signal has interrupted. It avoids
/// `sigreturn`, which would make the kernel forget when the call is to end.
///
/// # Safety
/// The registers must be those of such a call, and no frame since may have anything to drop.
pub unsafe fn abandon(registers: &[libc::greg_t]) -> ! {
    // SAFETY: the caller's promise. These are all the callee-saved registers.
    unsafe {
        asm!(
            "mov rbx, [rdi + 8 * {rbx}]", "mov rbp, [rdi + 8 * {rbp}]",
            "mov r12, [rdi + 8 * {r12}]", "mov r13, [rdi + 8 * {r13}]",
            "mov r14, [rdi + 8 * {r14}]", "mov r15, [rdi + 8 * {r15}]",
            "mov rsp, [rdi + 8 * {rsp}]",
            "ret",
            rbx = const libc::REG_RBX, rbp = const libc::REG_RBP, r12 = const libc::REG_R12,
            r13 = const libc::REG_R13, r14 = const libc::REG_R14, r15 = const libc::REG_R15,
            rsp = const libc::REG_RSP,
            in("rdi") registers.as_ptr(), in("rax") STOPPED, options(noreturn),
        )
    }
}
