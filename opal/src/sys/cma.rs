//! Cross-memory attach: the kernel copies straight from or to another process.

use std::io;

use nix::unistd::{Pid, getppid};

/// Lets this process's siblings reach it, on kernels whose Yama policy allows only ancestors.
pub fn allow_siblings() {
    // SAFETY: this prctl takes no pointer. It fails, harmlessly, on kernels without Yama.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, getppid().as_raw() as libc::c_ulong, 0, 0, 0) };
}

/// Copies `len` bytes at `address` in process `pid` to `into`.
///
/// # Safety
/// `into` must be valid for writing `len` bytes. The address needs no trust: the kernel checks it.
pub unsafe fn read(pid: Pid, address: u64, into: *mut u8, len: usize) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { copy::<false>(pid, address, into, len) }
}

/// Copies `bytes` to `address` in process `pid`.
///
/// # Safety
/// That process, which may be this one, must have opened those addresses to our writes.
pub unsafe fn write(pid: Pid, address: u64, bytes: &[u8]) -> io::Result<()> {
    // SAFETY: the kernel only reads the slice, and the caller vouches for the target.
    unsafe { copy::<true>(pid, address, bytes.as_ptr().cast_mut(), bytes.len()) }
}

/// Fills `out` from this process's memory, and fails with EFAULT where a load would fault.
pub fn read_own(from: *const u8, out: &mut [u8]) -> io::Result<()> {
    // The source is the call's local side, since the kernel cannot pin a device's memory.
    let (me, to) = (nix::unistd::getpid(), out.as_mut_ptr().expose_provenance() as u64);
    // SAFETY: the kernel checks the source, and the target is the slice.
    unsafe { copy::<true>(me, to, from.cast_mut(), out.len()) }
}

unsafe fn copy<const OUT: bool>(
    pid: Pid,
    address: u64,
    ours: *mut u8,
    len: usize,
) -> io::Result<()> {
    let call = if OUT { libc::process_vm_writev } else { libc::process_vm_readv };
    let mut done = 0;
    // One call moves at most 2 GiB.
    while done < len {
        let iov_len = len - done;
        let local = libc::iovec { iov_base: ours.wrapping_add(done).cast(), iov_len };
        let theirs = std::ptr::without_provenance_mut((address as usize).wrapping_add(done));
        let remote = libc::iovec { iov_base: theirs, iov_len };
        // SAFETY: the local range is the rest of what the caller vouched for.
        match unsafe { call(pid.as_raw(), &local, 1, &remote, 1, 0) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            moved => done += moved as usize,
        }
    }
    Ok(())
}

/// Reads the eight bytes at `address` in process `pid`.
pub fn read_word(pid: Pid, address: u64) -> io::Result<u64> {
    let mut word = [0; 8];
    // SAFETY: the array has eight bytes.
    unsafe { read(pid, address, word.as_mut_ptr(), 8)? };
    Ok(u64::from_ne_bytes(word))
}
