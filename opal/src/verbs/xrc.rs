//! XRC domains, and the way to a provider's extended calls.
//!
//! rdma-sys has wrappers for those, but on a 64-bit host they never find the extended context.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use nix::errno::Errno;
use rdma_sys::*;

use super::Device;
use super::raw::Owned;

/// The provider's extended call of this name, or EOPNOTSUPP.
macro_rules! extended {
    ($device:expr, $call:ident) => {{
        let offset = std::mem::offset_of!(rdma_sys::verbs_context, $call);
        $crate::verbs::xrc::extended_context($device, offset)
            // SAFETY: the provider's context reaches back as far as this field.
            .and_then(|context| unsafe { (*context).$call })
            .ok_or(nix::errno::Errno::EOPNOTSUPP)
    }};
}
pub(super) use extended;

/// The extended context, if there is one with the field at `offset`. It grows towards lower
/// addresses, so the fields before that one may not exist.
pub(super) fn extended_context(device: &Device, offset: usize) -> Option<*mut verbs_context> {
    let context = device.context();
    let extended =
        context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
    // SAFETY: the context is open, and one that is marked as extended has its size just before it.
    let reaches = unsafe {
        (*context).abi_compat.addr() == usize::MAX && {
            let size = context.cast::<usize>().sub(1).read();
            size >= size_of::<verbs_context>() - offset
        }
    };
    reaches.then_some(extended)
}

const _: () = assert!(
    offset_of!(verbs_context, sz) + size_of::<usize>() == offset_of!(verbs_context, context)
);

/// A set of XRC shared queues, and of the receiving queue pairs that may fill them.
#[derive(Debug)]
pub struct XrcDomain {
    pub(super) raw: Owned<ibv_xrcd>,
    device: Arc<Device>,
}

impl XrcDomain {
    /// Opens the domain that all processes who name the same `file` share, making it if need be.
    /// Without a file it is a new, private one. The error is EOPNOTSUPP if the device has no XRC.
    pub fn open(device: &Arc<Device>, file: Option<BorrowedFd<'_>>) -> io::Result<Arc<Self>> {
        let (open, close) = (extended!(device, open_xrcd)?, extended!(device, close_xrcd)?);
        let mask = ibv_xrcd_init_attr_mask::IBV_XRCD_INIT_ATTR_FD
            | ibv_xrcd_init_attr_mask::IBV_XRCD_INIT_ATTR_OFLAGS;
        let fd = file.map_or(-1, |file| file.as_raw_fd());
        let mut wanted = ibv_xrcd_init_attr { comp_mask: mask.0, fd, oflags: libc::O_CREAT };
        // SAFETY: the context is open, and we keep it so.
        let raw = unsafe { Owned::new(|| open(device.context(), &mut wanted), close) }.map_err(
            // Older providers have another errno for a call that they lack.
            |error| match error.raw_os_error() {
                Some(libc::ENOSYS) => Errno::EOPNOTSUPP.into(),
                _ => error,
            },
        )?;
        Ok(Arc::new(Self { raw, device: device.clone() }))
    }

    /// The device that it is on.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }
}
