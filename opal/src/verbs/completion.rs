//! Completion queues, their entries, and the channels that wake a sleeper for them.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{io, ptr};

use nix::errno::Errno;
use rdma_sys::*;

use super::raw::{self, Owned, check, named_numbers};
use super::{Device, Id};
use crate::sys::registry::Entry;

/// How a work request ended. The number may be one that we have never heard of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Status(pub u32);

named_numbers! {
    Status: ibv_wc_status, "status";
    SUCCESS = IBV_WC_SUCCESS,
    LOC_LEN_ERR = IBV_WC_LOC_LEN_ERR,
    LOC_QP_OP_ERR = IBV_WC_LOC_QP_OP_ERR,
    LOC_EEC_OP_ERR = IBV_WC_LOC_EEC_OP_ERR,
    LOC_PROT_ERR = IBV_WC_LOC_PROT_ERR,
    WR_FLUSH_ERR = IBV_WC_WR_FLUSH_ERR,
    MW_BIND_ERR = IBV_WC_MW_BIND_ERR,
    BAD_RESP_ERR = IBV_WC_BAD_RESP_ERR,
    LOC_ACCESS_ERR = IBV_WC_LOC_ACCESS_ERR,
    REM_INV_REQ_ERR = IBV_WC_REM_INV_REQ_ERR,
    REM_ACCESS_ERR = IBV_WC_REM_ACCESS_ERR,
    REM_OP_ERR = IBV_WC_REM_OP_ERR,
    RETRY_EXC_ERR = IBV_WC_RETRY_EXC_ERR,
    RNR_RETRY_EXC_ERR = IBV_WC_RNR_RETRY_EXC_ERR,
    LOC_RDD_VIOL_ERR = IBV_WC_LOC_RDD_VIOL_ERR,
    REM_INV_RD_REQ_ERR = IBV_WC_REM_INV_RD_REQ_ERR,
    REM_ABORT_ERR = IBV_WC_REM_ABORT_ERR,
    INV_EECN_ERR = IBV_WC_INV_EECN_ERR,
    INV_EEC_STATE_ERR = IBV_WC_INV_EEC_STATE_ERR,
    FATAL_ERR = IBV_WC_FATAL_ERR,
    RESP_TIMEOUT_ERR = IBV_WC_RESP_TIMEOUT_ERR,
    GENERAL_ERR = IBV_WC_GENERAL_ERR,
    TM_ERR = IBV_WC_TM_ERR,
    TM_RNDV_INCOMPLETE = IBV_WC_TM_RNDV_INCOMPLETE,
}

/// The end of one work request, laid out so that the provider writes it in place. Unless it
/// succeeded, only `wr_id`, `status`, `vendor_err` and `qp_num` mean anything.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Completion {
    /// The number that it was posted with.
    pub wr_id: u64,
    /// How it ended.
    pub status: Status,
    /// An `ibv_wc_opcode`.
    pub opcode: u32,
    /// The maker's own code for a failure.
    pub vendor_err: u32,
    /// The bytes received. For a datagram this includes [`Self::GRH_SIZE`].
    pub byte_len: u32,
    _immediate: u32,
    /// The local queue pair.
    pub qp_num: u32,
    /// The queue pair that sent a datagram.
    pub src_qp: u32,
    /// A set of `ibv_wc_flags`.
    pub flags: u32,
    _pkey_index: u16,
    /// The LID that sent a datagram.
    pub slid: u16,
    /// The datagram's service level.
    pub sl: u8,
    _dlid_path_bits: u8,
}

const _: () = {
    assert!(size_of::<Completion>() == size_of::<ibv_wc>());
    assert!(align_of::<Completion>() == align_of::<ibv_wc>());
    assert!(offset_of!(Completion, status) == offset_of!(ibv_wc, status));
    assert!(offset_of!(Completion, byte_len) == offset_of!(ibv_wc, byte_len));
    assert!(offset_of!(Completion, qp_num) == offset_of!(ibv_wc, qp_num));
    assert!(offset_of!(Completion, flags) == offset_of!(ibv_wc, wc_flags));
    assert!(offset_of!(Completion, slid) == offset_of!(ibv_wc, slid));
};

impl Completion {
    /// The room for a global route header before each datagram, whether or not it has one.
    pub const GRH_SIZE: usize = 40;

    /// Whether it succeeded.
    #[inline]
    pub fn is_ok(&self) -> bool {
        self.status == Status::SUCCESS
    }
}

/// A descriptor that becomes readable when an armed completion queue gets an entry.
#[derive(Debug)]
pub struct Channel {
    _entry: Entry,
    raw: Owned<ibv_comp_channel>,
    device: Arc<Device>,
}

impl Channel {
    /// Makes a channel for the queues of `device`.
    pub fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        let api = device.api;
        // SAFETY: the context is open and we keep it so. A channel has an open descriptor.
        unsafe {
            let create = || (api.create_comp_channel)(device.context());
            let raw = Owned::new(create, api.destroy_comp_channel)?;
            Ok(Arc::new(Self { _entry: raw::adopt((*raw.get()).fd)?, raw, device: device.clone() }))
        }
    }

    /// Takes and acknowledges one wake-up, and says which queue it disarmed. It never blocks.
    pub fn next_event(&self) -> io::Result<Option<Id>> {
        let api = self.device.api;
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and both results are writable.
        let read = || unsafe { (api.get_cq_event)(self.raw.get(), &mut queue, &mut context) };
        if !raw::take_event(read)? {
            return Ok(None);
        }
        // SAFETY: the queue cannot be destroyed before this.
        unsafe { (api.ack_cq_events)(queue, 1) };
        Ok(Some(Id(queue.addr())))
    }

    /// Takes and acknowledges every wake-up that waits, and counts them.
    pub fn drain(&self) -> io::Result<usize> {
        let mut count = 0;
        while self.next_event()?.is_some() {
            count += 1;
        }
        Ok(count)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.raw.get()).fd) }
    }
}

/// Where the ends of work requests are reported. Overrunning it is fatal to it.
#[derive(Debug)]
pub struct CompletionQueue {
    pub(super) raw: Owned<ibv_cq>,
    _channel: Option<Arc<Channel>>,
    device: Arc<Device>,
}

impl CompletionQueue {
    /// Makes a queue of at least `depth` entries. One with a channel can be armed.
    pub fn new(
        device: &Arc<Device>,
        depth: u32,
        channel: Option<&Arc<Channel>>,
    ) -> io::Result<Arc<Self>> {
        let api = device.api;
        let depth = i32::try_from(depth).map_err(|_| Errno::EINVAL)?;
        if let Some(channel) = channel {
            device.owns(&channel.device)?;
        }
        let wakes = channel.map_or(ptr::null_mut(), |channel| channel.raw.get());
        // SAFETY: the context and its channel are alive, and we keep them so.
        let raw = unsafe {
            let create = || (api.create_cq)(device.context(), depth, ptr::null_mut(), wakes, 0);
            Owned::new(create, api.destroy_cq)
        }?;
        Ok(Arc::new(Self { raw, _channel: channel.cloned(), device: device.clone() }))
    }

    /// The device that it is on.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// The entries that it really has room for.
    pub fn depth(&self) -> u32 {
        // SAFETY: the queue is alive, and is never resized.
        unsafe { (*self.raw.get()).cqe as u32 }
    }

    /// Moves waiting completions to the start of `into`, oldest first, and counts them.
    #[inline]
    pub fn poll(&self, into: &mut [Completion]) -> io::Result<usize> {
        let room = into.len().min(i32::MAX as usize) as i32;
        // SAFETY: `into` has room for that many entries of the same layout, valid with any bits.
        let count = unsafe { ibv_poll_cq(self.raw.get(), room, into.as_mut_ptr().cast()) };
        // A failure is some negative number, with no errno.
        usize::try_from(count).map_err(|_| Errno::EIO.into())
    }

    /// Asks for one wake-up, at the next new entry. Poll after this and before sleeping, since
    /// entries that wait already may cause none.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue is alive.
        check(unsafe { ibv_req_notify_cq(self.raw.get(), 0) })
    }
}
