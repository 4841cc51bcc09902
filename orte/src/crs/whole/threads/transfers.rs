//! Finishes a read or a write that stopping its thread has cut short, where the program could
//! otherwise count on the whole transfer.

use std::ffi::{c_int, c_long};
use std::{ptr, slice};

use libc::{REG_RAX, REG_RIP};

use super::block_signals;
use super::context::{self, STOPPED, syscall};
use super::interrupted::{ARGUMENTS, awaits_handler};
use super::parking::address;

/// A buffer, as in an `iovec`.
type Piece = [usize; 2];
/// Gives the arguments and the number of the system call that transfers a piece.
type Call<'a> = &'a dyn Fn(Piece) -> [usize; 7];

/// Transfers the rest of the bytes. `number` is that of the call which the thread is returning
/// from, and `mask` is the thread's own signal mask.
///
/// # Safety
/// The registers must be those of this thread, as a signal found them.
pub unsafe fn finish(registers: &mut [libc::greg_t], number: c_long, mask: u64) {
    let [a, b, c, d, e, f] = ARGUMENTS.map(|name| registers[name as usize] as usize);
    // If the thread was already finishing a transfer for an earlier stop, that goes on by itself.
    let is_ours = context::is_in_unmasked_call(registers[REG_RIP as usize] as usize - 1, 0);
    let done = &mut registers[REG_RAX as usize];
    if *done <= 0 || is_ours {
        return;
    }
    let reading = |[at, len]: Piece| [a, at, len, 0, 0, 0, libc::SYS_read as usize];
    let writing = |[at, len]: Piece| [a, at, len, 0, 0, 0, libc::SYS_write as usize];
    let (same, send) = (number as usize, libc::SYS_sendto as usize);
    // SAFETY: the kernel has just used the same arguments, and each call is for the rest of the
    // program's own buffers.
    unsafe {
        let pieces = |at, count| slice::from_raw_parts(ptr::with_exposed_provenance(at), count);
        let of_message = || {
            let message = ptr::with_exposed_provenance::<libc::msghdr>(b).read_unaligned();
            pieces(address(message.msg_iov), message.msg_iovlen)
        };
        let mut rest = |pieces: &[Piece], call: Call| {
            transfer_rest(done, pieces, call, mask);
        };
        match number {
            libc::SYS_write => rest(&[[b, c]], &writing),
            libc::SYS_writev => rest(pieces(b, c as u32 as usize), &writing),
            libc::SYS_pwritev2 if d == usize::MAX && f as c_int == 0 => {
                rest(pieces(b, c as u32 as usize), &writing)
            }
            libc::SYS_read | libc::SYS_pread64 if is_generator(a) => rest(&[[b, c]], &reading),
            libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 if is_generator(a) => {
                rest(pieces(b, c as u32 as usize), &reading)
            }
            libc::SYS_getrandom => rest(&[[a, b]], &|[at, len]| [at, len, c, 0, 0, 0, same]),
            libc::SYS_sendto => rest(&[[b, c]], &|[at, len]| [a, at, len, d, 0, 0, send]),
            libc::SYS_sendmsg => rest(of_message(), &|[at, len]| [a, at, len, c, 0, 0, send]),
            libc::SYS_recvfrom if d as c_int == libc::MSG_WAITALL && is_stream(a) => {
                rest(&[[b, c]], &|[at, len]| [a, at, len, d, 0, 0, same])
            }
            libc::SYS_recvmsg if c as c_int == libc::MSG_WAITALL && is_stream(a) => {
                rest(of_message(), &|[at, len]| [a, at, len, c, 0, 0, libc::SYS_recvfrom as usize])
            }
            // The kernel has moved the offsets on.
            libc::SYS_sendfile if kind(b).0 == libc::S_IFREG => {
                rest(&[[0, d]], &|[_, len]| [a, b, c, len, 0, 0, same])
            }
            libc::SYS_copy_file_range => rest(&[[0, e]], &|[_, len]| [a, b, c, d, len, f, same]),
            _ => {}
        }
    }
}

/// Transfers what follows the first `done` bytes of `pieces`, adding to `done`, until all is
/// transferred or a call fails.
///
/// # Safety
/// `call` must give valid arguments, and last the number, for any part of a piece.
unsafe fn transfer_rest(done: &mut i64, pieces: &[Piece], call: Call, mask: u64) {
    let mut before = 0;
    for &[start, len] in pieces {
        while let at = *done as usize - before
            && at < len
        {
            if awaits_handler(mask) {
                return;
            }
            // SAFETY: the caller's promise.
            let result = unsafe { context::call_unmasked(&call([start + at, len - at]), &mask) };
            block_signals();
            match result {
                STOPPED => {}
                1.. => *done += result as i64,
                _ => return,
            }
        }
        before += len;
    }
}

/// The type of an open file, and its device number.
fn kind(file: usize) -> (libc::mode_t, libc::dev_t) {
    // SAFETY: zeros are a valid `stat`, and the call only writes that.
    let status = unsafe {
        let mut status = std::mem::zeroed::<libc::stat>();
        syscall(libc::SYS_fstat, [file, address(&raw mut status)]);
        status
    };
    (status.st_mode & libc::S_IFMT, status.st_rdev)
}

/// Whether a descriptor is `/dev/zero`, `/dev/full`, `/dev/random` or `/dev/urandom`.
fn is_generator(file: usize) -> bool {
    let (kind, device) = kind(file);
    kind == libc::S_IFCHR && libc::major(device) == 1 && matches!(libc::minor(device), 5 | 7..=9)
}

fn is_stream(socket: usize) -> bool {
    let (mut kind, mut len): (c_int, libc::socklen_t) = (0, 4);
    let (level, name) = (libc::SOL_SOCKET as usize, libc::SO_TYPE as usize);
    let arguments = [socket, level, name, address(&raw mut kind), address(&raw mut len)];
    // SAFETY: the option is an `int`.
    unsafe { syscall(libc::SYS_getsockopt, arguments) };
    kind == libc::SOCK_STREAM
}
