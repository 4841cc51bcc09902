//! Work requests, and their translation for the provider. Nothing here allocates.

use std::ffi::c_int;
use std::mem::{MaybeUninit, zeroed};
use std::{io, ptr};

use rdma_sys::*;

use super::AddressHandle;
use super::raw::check;

/// Local bytes, with the key of the region that holds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Where they start.
    pub address: u64,
    /// How many there are. It may be zero.
    pub len: u32,
    /// Their region's local key. An inline post ignores it.
    pub lkey: u32,
}

impl Span {
    #[inline]
    fn entry(self) -> ibv_sge {
        ibv_sge { addr: self.address, length: self.len, lkey: self.lkey }
    }

    /// An empty span is posted as no entry, because some adapters read a length of zero as 2 GiB.
    #[inline]
    fn entries(self) -> c_int {
        (self.len != 0).into()
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// Its address there.
    pub address: u64,
    /// Its region's remote key.
    pub rkey: u32,
}

/// What a work request does with its span.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Sends the span to the peer's next receive.
    Send,
    /// Copies the span to the peer's memory.
    Write(Remote),
    /// Fills the span from the peer's memory.
    Read(Remote),
    /// Adds to an aligned 8-byte word, whose old value goes to the span.
    FetchAdd {
        /// The word.
        at: Remote,
        /// What is added.
        add: u64,
    },
    /// Replaces an aligned 8-byte word if it has a given value. Its old value goes to the span.
    CompareSwap {
        /// The word.
        at: Remote,
        /// The value that it must have.
        compare: u64,
        /// Its new value.
        swap: u64,
    },
    /// Sends the span as a datagram, from a UD queue pair.
    Datagram {
        /// The port to send to.
        to: &'a AddressHandle,
        /// The queue pair there.
        qpn: u32,
        /// That queue pair's key.
        qkey: u32,
    },
}

bitflags::bitflags! {
    /// How a work request is carried out.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// It starts only after earlier reads and atomics have ended.
        const FENCE = ibv_send_flags::IBV_SEND_FENCE.0;
        /// The request has a completion even if it succeeds. Only a completion frees the places in
        /// the queue of a request and of those before it.
        const SIGNALLED = ibv_send_flags::IBV_SEND_SIGNALED.0;
        /// The bytes of a send or a write are copied during the post, and need no region.
        const INLINE = ibv_send_flags::IBV_SEND_INLINE.0;
    }
}

/// One request for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    /// A number that comes back in the request's completion.
    pub wr_id: u64,
    /// What it does.
    pub operation: Operation<'a>,
    /// The local bytes.
    pub span: Span,
    /// How it is done.
    pub flags: Flags,
    /// On XRC, the number of a shared queue of the peer's, for every operation. Otherwise ignored.
    pub remote_srq: u32,
}

impl Work<'_> {
    /// # Safety
    /// As for [`super::QueuePair::post`], and `pair` must be alive.
    #[inline(always)]
    pub(super) unsafe fn post(&self, pair: *mut ibv_qp) -> io::Result<()> {
        use ibv_wr_opcode::*;
        let mut entry = self.span.entry();
        // SAFETY: it holds only integers and pointers.
        let mut request: ibv_send_wr = unsafe { zeroed() };
        request.wr_id = self.wr_id;
        request.sg_list = &mut entry;
        request.num_sge = self.span.entries();
        request.send_flags = self.flags.bits();
        request.qp_type.xrc = xrc_t { remote_srqn: self.remote_srq };
        let rdma = |at: Remote| rdma_t { remote_addr: at.address, rkey: at.rkey };
        let atomic = |at: Remote, compare_add, swap| atomic_t {
            remote_addr: at.address,
            compare_add,
            swap,
            rkey: at.rkey,
        };
        request.opcode = match self.operation {
            Operation::Send => IBV_WR_SEND,
            Operation::Write(at) => {
                request.wr.rdma = rdma(at);
                IBV_WR_RDMA_WRITE
            }
            Operation::Read(at) => {
                request.wr.rdma = rdma(at);
                IBV_WR_RDMA_READ
            }
            Operation::FetchAdd { at, add } => {
                request.wr.atomic = atomic(at, add, 0);
                IBV_WR_ATOMIC_FETCH_AND_ADD
            }
            Operation::CompareSwap { at, compare, swap } => {
                request.wr.atomic = atomic(at, compare, swap);
                IBV_WR_ATOMIC_CMP_AND_SWP
            }
            Operation::Datagram { to, qpn, qkey } => {
                request.wr.ud = ud_t { ah: to.raw.get(), remote_qpn: qpn, remote_qkey: qkey };
                IBV_WR_SEND
            }
        };
        // SAFETY: the request and its entry outlive the call; the rest is the caller's promise.
        check(unsafe { ibv_post_send(pair, &mut request, &mut ptr::null_mut()) })
    }
}

/// A batch of receives that was refused part of the way through.
#[derive(Debug)]
pub struct Partial {
    /// How many, from its start, were posted. The others may have been taken from the iterator.
    pub posted: usize,
    /// Why the next receive was refused.
    pub error: io::Error,
}

impl From<Partial> for io::Error {
    fn from(partial: Partial) -> Self {
        partial.error
    }
}

/// The most receives in one call to the provider, which rings the doorbell once for them.
const CHAIN: usize = 32;

/// Gives `post` the receives as chains on the stack, with a place to name the one that it refuses.
#[inline]
pub(super) fn post_receives(
    receives: impl IntoIterator<Item = (u64, Span)>,
    post: impl Fn(*mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
) -> Result<(), Partial> {
    let mut receives = receives.into_iter();
    let mut entries = MaybeUninit::<[ibv_sge; CHAIN]>::uninit();
    let mut requests = MaybeUninit::<[ibv_recv_wr; CHAIN]>::uninit();
    let entries = entries.as_mut_ptr().cast::<ibv_sge>();
    let requests = requests.as_mut_ptr().cast::<ibv_recv_wr>();
    let mut posted = 0;
    loop {
        let mut count = 0;
        for (wr_id, span) in receives.by_ref().take(CHAIN) {
            // SAFETY: `count` is below the length of both arrays.
            unsafe {
                let (sg_list, next) = (entries.add(count), requests.add(count + 1));
                sg_list.write(span.entry());
                let num_sge = span.entries();
                requests.add(count).write(ibv_recv_wr { wr_id, next, sg_list, num_sge });
            }
            count += 1;
        }
        if count == 0 {
            return Ok(());
        }
        // SAFETY: that request has just been written.
        unsafe { (*requests.add(count - 1)).next = ptr::null_mut() };
        let mut refused = requests;
        if let Err(error) = check(post(requests, &mut refused)) {
            let before = refused.addr().saturating_sub(requests.addr()) / size_of::<ibv_recv_wr>();
            return Err(Partial { posted: posted + before.min(count), error });
        }
        if count < CHAIN {
            return Ok(());
        }
        posted += count;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Posts `count` receives to a queue with `room`, and gives the chains that it accepted.
    fn post(count: u64, room: u64) -> (Vec<Vec<u64>>, Result<(), Partial>) {
        let chains = RefCell::new(Vec::<Vec<u64>>::new());
        let receives = (0..count).map(|id| (id, Span { address: id, len: id as u32, lkey: 7 }));
        // SAFETY: the chain and its entries are whole during the call.
        let result = post_receives(receives, |mut next, refused| unsafe {
            let mut chains = chains.borrow_mut();
            chains.push(Vec::new());
            while let Some(request) = next.as_ref() {
                if request.wr_id == room {
                    *refused = next;
                    return libc::ENOMEM;
                }
                assert_eq!((*request.sg_list).addr, request.wr_id);
                assert_eq!(request.num_sge, (request.wr_id != 0).into());
                chains.last_mut().unwrap().push(request.wr_id);
                next = request.next;
            }
            0
        });
        (chains.into_inner(), result)
    }

    #[test]
    fn receives_are_posted_in_order_in_the_fewest_chains() {
        for count in [0, 1, 31, 32, 33, 64, 100] {
            let (chains, result) = post(count, u64::MAX);
            result.unwrap();
            assert_eq!(chains.len(), (count as usize).div_ceil(CHAIN));
            assert!(chains.concat().into_iter().eq(0..count));
        }
    }

    #[test]
    fn a_refusal_says_how_many_were_posted() {
        for room in [0, 5, 32, 70] {
            let partial = post(100, room).1.unwrap_err();
            assert_eq!(partial.posted as u64, room);
            assert_eq!(partial.error.raw_os_error(), Some(libc::ENOMEM));
        }
    }
}
