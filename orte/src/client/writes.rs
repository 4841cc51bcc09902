//! Lets this process write under the [leases](crate::journal::lease) that the watcher of its files
//! grants, at the cost of an ordinary write.
//!
//! The C library's `write`, `pwrite`, `writev` and `close` are rebound, and so are the two calls
//! that its streams make. A write that no lease covers is held by the filter like any other.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use libc::{iovec, off_t, ssize_t};
use nix::errno::Errno;
use opal::sys::fork;
use opal::sys::rebind::{self, Binding};

use crate::journal::lease::{self, ATTACH, Kind, Mapped, PASS, Slot, Table};

/// The table of leases. It is null until the watcher passes one, and in a forked child. No table is
/// ever unmapped.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

/// The C library's own functions.
static WRITE: AtomicUsize = AtomicUsize::new(0);
static PWRITE: AtomicUsize = AtomicUsize::new(0);
static WRITEV: AtomicUsize = AtomicUsize::new(0);
static CLOSE: AtomicUsize = AtomicUsize::new(0);
static STREAM_WRITE: AtomicUsize = AtomicUsize::new(0);
static STREAM_CLOSE: AtomicUsize = AtomicUsize::new(0);

/// The words in each of glibc's tables of a stream's functions.
const STREAM_FUNCTIONS: usize = 21;
/// The flag of a stream that has had an error.
const ERROR_SEEN: c_int = 0x20;

/// glibc's `FILE`, as far as its headers make it part of the ABI.
#[repr(C)]
struct Stream {
    flags: c_int,
    _buffers: [usize; 13],
    descriptor: c_int,
    _other: [c_int; 7],
    /// The offset in the file, or a negative number if that is not known.
    offset: i64,
}

/// Asks the watcher for a table, and begins to use it. A restored process must do so again.
pub fn attach() {
    static REBOUND: Once = Once::new();
    // SAFETY: the call reads no memory, and a result that is no error is a new descriptor.
    let file = unsafe {
        let Ok(number) = Errno::result(libc::syscall(libc::SYS_write, ATTACH, 0, 0, 0, 0, 0))
        else {
            return;
        };
        File::from_raw_fd(number as c_int)
    };
    let Ok(table) = Mapped::of(&file) else { return };
    REBOUND.call_once(|| {
        if let Err(error) = install_wrappers().and_then(|()| super::handlers::install_wrappers()) {
            tracing::info!("the C library cannot be rebound for the journal: {error}");
        }
    });
    TABLE.store(table.leak().as_ptr(), Release);
}

/// Prepares to replace the C library's function `name`, whose address is stored in `own`.
pub fn bind(name: &'static CStr, own: &AtomicUsize, replacement: *const ()) -> io::Result<Binding> {
    // A tool such as Darshan may interpose its own function, which calls this definition.
    let original = rebind::definition(name).ok_or(io::Error::other(format!("no {name:?}")))?;
    own.store(original, SeqCst);
    Ok(Binding { name, original, replacement: replacement.expose_provenance() })
}

fn install_wrappers() -> io::Result<()> {
    // `close` is rebound first, since a descriptor must lose its lease when it is closed.
    let functions = [
        bind(c"close", &CLOSE, close as _)?,
        bind(c"write", &WRITE, write as _)?,
        bind(c"pwrite", &PWRITE, pwrite as _)?,
        bind(c"pwrite64", &PWRITE, pwrite as _)?,
        bind(c"writev", &WRITEV, writev as _)?,
    ];
    let streams = [
        bind(c"_IO_file_close", &STREAM_CLOSE, stream_close as _)?,
        bind(c"_IO_file_write", &STREAM_WRITE, stream_write as _)?,
    ];
    // SAFETY: the handler only stores a word. Each replacement does what its original does, and
    // both tables are arrays of functions.
    unsafe {
        fork::Handler::new(|| || TABLE.store(ptr::null_mut(), Relaxed))?.keep();
        for table in
            [c"_IO_file_jumps", c"_IO_wfile_jumps"].into_iter().filter_map(rebind::definition)
        {
            rebind::rebind_table(table, STREAM_FUNCTIONS, &streams)?;
        }
        rebind::rebind(&functions)
    }
}

/// The descriptor's slot, and its grant.
fn lease_of(descriptor: c_int) -> Option<(&'static Slot, u64)> {
    // SAFETY: no table is ever unmapped.
    let slot = unsafe { TABLE.load(Acquire).as_ref() }?.slot(descriptor);
    let grant = slot.grant.load(Acquire);
    (grant != 0 && lease::descriptor_of(grant) == descriptor).then_some((slot, grant))
}

/// Makes a call that the filter lets pass, unless `word` no longer holds `grant`.
///
/// A snapshot that stops the thread takes the pass out of its register. So either the comparison
/// comes after the cut has ended the lease, or the call is held. The pass must not stay in the
/// register, since the C library's own writes leave that as they find it.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn call<const NUMBER: c_long>(
    arguments: [usize; 4],
    word: &AtomicU64,
    grant: u64,
) -> Option<isize> {
    let result: isize;
    // SAFETY: the caller's promise. The kernel changes no other registers than these.
    unsafe {
        std::arch::asm!(
            "mov r9, {pass}",
            "cmp [r8], rcx",
            "jne 2f",
            "mov eax, {number}",
            "syscall",
            "2:",
            "xor r9d, r9d",
            pass = const PASS, number = const NUMBER,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") word, inout("rcx") grant => _,
            inout("rax") isize::MIN => result, out("r9") _, out("r11") _,
            options(nostack),
        );
    }
    (result != isize::MIN).then_some(result)
}

/// Makes a write of `len` bytes under a lease, if one covers it. The result is the C function's.
///
/// # Safety
/// The arguments must be valid for the call. The first is the descriptor, and the last is the offset
/// of a `pwrite`.
unsafe fn leased<const NUMBER: c_long>(
    arguments: [usize; 4],
    len: impl FnOnce() -> u64,
) -> Option<ssize_t> {
    unsafe extern "C-unwind" {
        fn pthread_setcanceltype(new: c_int, old: *mut c_int) -> c_int;
    }
    const AT_ANY_TIME: c_int = 1;
    // SAFETY: this only clears a register, in which a signal's handler may have found a pass.
    unsafe { std::arch::asm!("xor r9d, r9d", out("r9") _, options(nomem, nostack)) };
    let descriptor = arguments[0] as c_int;
    let (slot, grant) = lease_of(descriptor)?;
    // SAFETY: the caller's promise.
    let call = || unsafe { call::<NUMBER>(arguments, &slot.grant, grant) };
    let result = match lease::kind_of(grant)? {
        Kind::Free if slot.has_expired() => None,
        // SAFETY: such a write may wait, so the thread must be open to cancellation, as it is in
        // the C library's function. No frame here has anything to drop.
        Kind::Free => unsafe {
            let mut former = 0;
            pthread_setcanceltype(AT_ANY_TIME, &mut former);
            let result = call();
            pthread_setcanceltype(former, &mut former);
            result
        },
        kind => {
            let (has_other_writers, len) = (slot.enter(), len());
            let is_noted = || match kind {
                Kind::Window if NUMBER == libc::SYS_pwrite64 => {
                    note(slot, arguments[3] as off_t, len)
                }
                Kind::Window => {
                    // Another thread's write may move the offset first.
                    slot.note_append(if has_other_writers { len } else { 0 });
                    // SAFETY: the call takes no pointer.
                    note(slot, unsafe { libc::lseek(descriptor, 0, libc::SEEK_CUR) }, len)
                }
                _ => slot.note_append(len),
            };
            let result = (!slot.has_expired() && is_noted()).then(call).flatten();
            slot.leave();
            result
        }
    }?;
    if result < 0 {
        Errno::set_raw(-result as c_int);
    }
    Some(result.max(-1))
}

fn note(slot: &Slot, offset: off_t, len: u64) -> bool {
    u64::try_from(offset).is_ok_and(|offset| slot.note_write(offset..offset.saturating_add(len)))
}

/// The C library's function whose address is in `$own`, with this type.
macro_rules! original {
    ($own:ident: $($argument:ty),+ => $result:ty) => {
        std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($argument),+) -> $result>($own.load(Relaxed))
    };
}

unsafe extern "C-unwind" fn write(descriptor: c_int, buffer: *const c_void, len: usize) -> ssize_t {
    let arguments = [descriptor as usize, buffer.expose_provenance(), len, 0];
    // SAFETY: these are the arguments of `write`.
    unsafe {
        leased::<{ libc::SYS_write }>(arguments, || len as u64).unwrap_or_else(|| {
            original!(WRITE: c_int, *const c_void, usize => ssize_t)(descriptor, buffer, len)
        })
    }
}

unsafe extern "C-unwind" fn pwrite(
    descriptor: c_int,
    buffer: *const c_void,
    len: usize,
    offset: off_t,
) -> ssize_t {
    let arguments = [descriptor as usize, buffer.expose_provenance(), len, offset as usize];
    // SAFETY: these are the arguments of `pwrite`.
    unsafe {
        leased::<{ libc::SYS_pwrite64 }>(arguments, || len as u64).unwrap_or_else(|| {
            original!(PWRITE: c_int, *const c_void, usize, off_t => ssize_t)(
                descriptor, buffer, len, offset,
            )
        })
    }
}

unsafe extern "C-unwind" fn writev(
    descriptor: c_int,
    buffers: *const iovec,
    count: c_int,
) -> ssize_t {
    let arguments = [descriptor as usize, buffers.expose_provenance(), count as usize, 0];
    let is_valid = !buffers.is_null() && (1..=libc::UIO_MAXIOV).contains(&count);
    // SAFETY: these are the arguments of `writev`, so the array has that many buffers.
    unsafe {
        let lens = || (0..count as usize).map(|at| (*buffers.add(at)).iov_len as u64);
        let len = || lens().fold(0, u64::saturating_add);
        is_valid.then(|| leased::<{ libc::SYS_writev }>(arguments, len)).flatten().unwrap_or_else(
            || original!(WRITEV: c_int, *const iovec, c_int => ssize_t)(descriptor, buffers, count),
        )
    }
}

fn release(descriptor: c_int) {
    if let Some((slot, _)) = lease_of(descriptor) {
        slot.expire();
    }
}

unsafe extern "C-unwind" fn close(descriptor: c_int) -> c_int {
    release(descriptor);
    // SAFETY: this is the argument of `close`.
    unsafe { original!(CLOSE: c_int => c_int)(descriptor) }
}

unsafe extern "C-unwind" fn stream_close(stream: *mut Stream) -> c_int {
    // SAFETY: glibc passes one of its streams.
    unsafe {
        release((*stream).descriptor);
        original!(STREAM_CLOSE: *mut Stream => c_int)(stream)
    }
}

/// Writes all of a stream's buffer, and says how much that was.
unsafe extern "C-unwind" fn stream_write(
    stream: *mut Stream,
    buffer: *const u8,
    len: ssize_t,
) -> ssize_t {
    let mut done = 0;
    // SAFETY: glibc passes one of its streams, which it has locked, and a buffer of this length.
    unsafe {
        while done < len {
            let (rest, left) = (buffer.offset(done), len - done);
            let arguments =
                [(*stream).descriptor as usize, rest.expose_provenance(), left as usize, 0];
            match leased::<{ libc::SYS_write }>(arguments, || left as u64) {
                None => {
                    return done
                        + original!(STREAM_WRITE: *mut Stream, *const u8, ssize_t => ssize_t)(
                            stream, rest, left,
                        );
                }
                Some(..0) => {
                    (*stream).flags |= ERROR_SEEN;
                    break;
                }
                Some(written) => {
                    done += written;
                    (*stream).offset += if (*stream).offset < 0 { 0 } else { written as i64 };
                }
            }
        }
    }
    done
}
