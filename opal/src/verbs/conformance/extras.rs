//! Calls of verbs that only tests make.

use std::sync::Arc;
use std::{io, ptr};

use rdma_sys::*;

use crate::verbs::raw::Owned;
use crate::verbs::xrc::extended;
use crate::verbs::{Completion, CompletionQueue, Id, QueuePair, Span, XrcDomain};

impl QueuePair {
    /// Shares a receiving end that was made in `xrc`, perhaps by another process. It lasts until
    /// all have dropped it.
    pub fn xrc_open(xrc: &Arc<XrcDomain>, number: u32) -> io::Result<Self> {
        use ibv_qp_open_attr_mask as Mask;
        let device = xrc.device();
        let open = extended!(device, open_qp)?;
        let mask =
            Mask::IBV_QP_OPEN_ATTR_NUM | Mask::IBV_QP_OPEN_ATTR_XRCD | Mask::IBV_QP_OPEN_ATTR_TYPE;
        let mut attr = ibv_qp_open_attr {
            comp_mask: mask.0,
            qp_num: number,
            xrcd: xrc.raw.get(),
            qp_context: ptr::null_mut(),
            qp_type: ibv_qp_type::IBV_QPT_XRC_RECV,
        };
        // SAFETY: the domain is alive on this context, and we keep it so.
        let raw =
            unsafe { Owned::new(|| open(device.context(), &mut attr), device.api.destroy_qp) }?;
        Ok(Self::in_domain(raw, xrc))
    }
}

impl Completion {
    /// Whether a datagram came with a global route header.
    pub fn has_grh(&self) -> bool {
        self.flags & ibv_wc_flags::IBV_WC_GRH.0 != 0
    }
}

impl CompletionQueue {
    /// Its name in events.
    pub fn id(&self) -> Id {
        self.raw.id()
    }
}

impl Span {
    /// Unregistered bytes, for an inline post. Panics at 4 GiB.
    pub fn inline(bytes: &[u8]) -> Self {
        let len = bytes.len().try_into().expect("an inline message is short");
        Self { address: bytes.as_ptr().expose_provenance() as u64, len, lkey: 0 }
    }
}
