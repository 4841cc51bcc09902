//! The little that this library would otherwise take from libc.
//!
//! On architectures not named here every system call fails, which leaves only the redirect itself.

use core::ffi::{CStr, c_char};

const AT_FDCWD: usize = -100isize as usize;

/// A system call's number on x86-64 and on aarch64.
struct Call(usize, usize);

const READ: Call = Call(0, 63);
const WRITE: Call = Call(1, 64);
const CLOSE: Call = Call(3, 57);
const EXECVE: Call = Call(59, 221);
const OPENAT: Call = Call(257, 56);
const READLINKAT: Call = Call(267, 78);

/// # Safety
/// The arguments must be what the kernel expects of this call.
unsafe fn syscall(call: Call, [a, b, c, d]: [usize; 4]) -> Option<usize> {
    let number = if cfg!(target_arch = "x86_64") { call.0 } else { call.1 };
    let result: isize;
    // SAFETY: the caller vouches for the arguments, and the clobbered registers are declared.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, out("rcx") _, out("r11") _);
    }
    // SAFETY: the caller vouches for the arguments, and the call changes only `x0`.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        core::arch::asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b,
            in("x2") c, in("x3") d);
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let _ = (number, a, b, c, d);
        result = -1;
    }
    usize::try_from(result).ok()
}

/// Writes to standard error.
pub fn print_error(message: &str) {
    // SAFETY: the kernel reads only the message.
    unsafe { syscall(WRITE, [2, message.as_ptr() as usize, message.len(), 0]) };
}

/// Reads as much of the start of a file as fits.
pub fn read_start<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path is a C string, the kernel writes only the buffer, and the descriptor is ours.
    let len = unsafe {
        let file = syscall(OPENAT, [AT_FDCWD, path.as_ptr() as usize, 0, 0])?;
        let len = syscall(READ, [file, buffer.as_mut_ptr() as usize, buffer.len(), 0]);
        syscall(CLOSE, [file, 0, 0, 0]);
        len?
    };
    buffer.get(..len)
}

/// Starts this process's program again. Returns only if that fails.
///
/// # Safety
/// Both arrays must hold C strings and end with a null pointer.
pub unsafe fn run_again(arguments: *const *const c_char, environment: *const *const c_char) {
    // Running the link itself would rename the process "exe".
    let link = c"/proc/self/exe".as_ptr() as usize;
    let mut path = [0u8; crate::PATH_MAX];
    let address = path.as_mut_ptr() as usize;
    // SAFETY: the path's last byte stays zero, and the caller vouches for the arrays.
    unsafe {
        if syscall(READLINKAT, [AT_FDCWD, link, address, crate::PATH_MAX - 1]).is_some() {
            syscall(EXECVE, [address, arguments as usize, environment as usize, 0]);
        }
    }
}

/// What `core` expects of its host. Volatile accesses keep the compiler from turning each loop
/// back into a call of the function itself.
#[cfg(not(test))]
mod runtime {
    use core::ffi::{c_char, c_int};

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        // Nothing here can panic, and the linker proves it: this symbol exists nowhere.
        unsafe extern "C" {
            safe fn skein_audit_must_not_panic() -> !;
        }
        skein_audit_must_not_panic()
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn strlen(text: *const c_char) -> usize {
        let mut len = 0;
        // SAFETY: the caller passes a C string.
        while unsafe { text.add(len).read_volatile() } != 0 {
            len += 1;
        }
        len
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn memset(to: *mut u8, byte: c_int, len: usize) -> *mut u8 {
        // SAFETY: the caller passes `len` bytes.
        (0..len).for_each(|at| unsafe { to.add(at).write_volatile(byte as u8) });
        to
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
        // SAFETY: the caller passes `len` bytes at each pointer.
        (0..len).for_each(|at| unsafe { to.add(at).write_volatile(from.add(at).read()) });
        to
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn bcmp(a: *const u8, b: *const u8, len: usize) -> c_int {
        // SAFETY: the caller passes `len` bytes at each pointer.
        (0..len).any(|at| unsafe { a.add(at).read_volatile() != b.add(at).read_volatile() }).into()
    }
}
