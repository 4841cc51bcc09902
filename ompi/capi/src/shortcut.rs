//! The fast paths of the commonest calls, for predefined datatypes and explicit ranks and tags. An
//! entry point tries its shortcut first, and then the general function in `calls`.
//!
//! A shortcut either does the whole call and returns `Some`, or does nothing. It reports no error,
//! which lets the compiler keep its arguments in registers. The caller of each `unsafe` function
//! here must pass arguments that are what the MPI standard says.

mod one_sided;

pub use one_sided::*;

use crate::abi::handles::Handle;
use crate::abi::predefined;
use crate::library;
use crate::prelude::*;
use ompi::pt2pt;

/// The arguments that a send and a receive share.
struct Short {
    comm: CommId,
    peer: Peer,
    tag: Tag,
    buffer: Buffer,
}

/// # Safety
/// The arguments must be what the MPI standard says.
#[inline(always)]
unsafe fn short_arguments(
    abi: Abi,
    (base, count, datatype): (*mut u8, i32, u32),
    (peer, tag, comm): (i32, i32, u32),
) -> Option<Short> {
    let size = predefined::dense(abi, datatype)?.size;
    let comm = CommId::from_raw(abi, comm)?;
    let len = count as u32 as usize * usize::from(size);
    (is_ordinary(base) && count >= 0).then(|| Short {
        comm,
        // A negative rank or tag becomes a huge number here, which the engine declines.
        peer: Peer::Rank(peer as u32),
        tag: Tag::Is(tag as u32),
        // SAFETY: the caller passes valid MPI arguments.
        buffer: unsafe { Buffer::bytes(base, len) },
    })
}

/// # Safety
/// `request` must be null, or point to a request handle.
#[inline(always)]
unsafe fn out(abi: Abi, request: *mut u8) -> Option<Out<RequestId>> {
    if request.is_null() {
        return None;
    }
    // SAFETY: the caller passes valid MPI arguments.
    unsafe { Out::new(abi, Arg { raw: request, name: &"request" }, abi.handle_width()) }.ok()
}

#[inline(always)]
pub unsafe fn send(
    abi: Abi,
    (buf, count, datatype, dest, tag, comm): (*mut u8, i32, u32, i32, i32, u32),
) -> Option<()> {
    // SAFETY: the caller passes valid MPI arguments.
    let it = unsafe { short_arguments(abi, (buf, count, datatype), (dest, tag, comm)) }?;
    pt2pt::send_short(&mut *library::try_enter()?, it.comm, it.peer, it.tag, &it.buffer)
        .then_some(())
}

#[inline(always)]
pub unsafe fn isend(
    abi: Abi,
    (buf, count, datatype, dest, tag, comm, request): (*mut u8, i32, u32, i32, i32, u32, *mut u8),
) -> Option<()> {
    // SAFETY: the caller passes valid MPI arguments.
    unsafe {
        let request = out(abi, request)?;
        send(abi, (buf, count, datatype, dest, tag, comm))?;
        request.set(RequestId::SENT);
    }
    Some(())
}

#[inline(always)]
pub unsafe fn recv(
    abi: Abi,
    (buf, count, datatype, source, tag, comm, status): (*mut u8, i32, u32, i32, i32, u32, *mut u8),
) -> Option<()> {
    if status.addr() <= 1 && status.addr() != MPI_STATUS_IGNORE.address(abi) {
        return None;
    }
    // SAFETY: the caller passes valid MPI arguments.
    let (it, status) = unsafe {
        let status = StatusOut::new(abi, Arg { raw: status, name: &"status" }).ok()?;
        (short_arguments(abi, (buf, count, datatype), (source, tag, comm))?, status)
    };
    status.set(&pt2pt::recv_short(
        &mut *library::try_enter()?,
        it.comm,
        it.peer,
        it.tag,
        &it.buffer,
    )?);
    Some(())
}

#[inline(always)]
pub unsafe fn irecv(
    abi: Abi,
    (buf, count, datatype, source, tag, comm, request): (*mut u8, i32, u32, i32, i32, u32, *mut u8),
) -> Option<()> {
    // SAFETY: the caller passes valid MPI arguments.
    let (it, request) = unsafe {
        (short_arguments(abi, (buf, count, datatype), (source, tag, comm))?, out(abi, request)?)
    };
    request.set(pt2pt::irecv_exact(
        &mut *library::try_enter()?,
        it.comm,
        it.peer,
        it.tag,
        it.buffer,
    )?);
    Some(())
}
