//! Finding and opening devices, and asking about their ports.

use std::ffi::{CStr, c_char};
use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, fs, io, ptr};

use nix::errno::Errno;
use rdma_sys::*;

use super::api::{self, Api};
use super::raw::{self, Owned, check};
use super::{Attributes, Gid, GidEntry, GidKind, LinkLayer, Port, Transport};
use crate::sys::registry::{Entry, Resource};

/// `ibv_is_fork_initialized` says this when the kernel copies pinned pages at a fork.
const FORK_UNNEEDED: u32 = 2;

/// The verbs library.
#[derive(Clone, Copy)]
pub struct Verbs {
    api: &'static Api,
}

impl Verbs {
    /// Loads the host's libibverbs. The error is `NotFound` if there is none.
    pub fn load() -> io::Result<Self> {
        api::system().map(Self::with)
    }

    /// Uses the functions of `api`, and makes registered memory safe against `fork`.
    pub(crate) fn with(api: &'static Api) -> Self {
        // On an older kernel, a write after a fork would move the parent off its pinned pages.
        // `fork_init` keeps such pages from the child, at the price of a system call for each region.
        // SAFETY: neither call has preconditions, and both may be repeated.
        unsafe {
            if api.is_fork_initialized.is_none_or(|state| state() != FORK_UNNEEDED)
                && let Err(error) = check((api.fork_init)())
            {
                tracing::warn!("registered memory is not protected against fork: {error}");
            }
        }
        Self { api }
    }

    /// The host's devices, unopened. There are none if its kernel has no verbs.
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let mut count = 0;
        Errno::clear();
        // SAFETY: `count` is writable.
        let devices = unsafe { (self.api.get_device_list)(&mut count) };
        if devices.is_null() {
            let has_no_verbs = Errno::last() == Errno::ENOSYS;
            return if has_no_verbs { Ok(vec![]) } else { Err(raw::last_error()) };
        }
        let list = Rc::new(List { api: self.api, devices });
        let listed = |index| {
            // SAFETY: the list has `count` devices, which last as long as it does.
            let (device, fields) = unsafe { (*devices.add(index), &**devices.add(index)) };
            let transport = match fields.transport_type {
                ibv_transport_type::IBV_TRANSPORT_IB => Transport::InfiniBand,
                ibv_transport_type::IBV_TRANSPORT_IWARP => Transport::Iwarp,
                _ => Transport::Other,
            };
            let (name, sysfs) = (text(&fields.name), text(&fields.ibdev_path));
            Listed { list: list.clone(), device, name, sysfs, transport }
        };
        Ok((0..count.max(0) as usize).map(listed).collect())
    }
}

fn text(field: &[c_char]) -> String {
    let bytes: Vec<u8> = field.iter().map(|c| c.to_ne_bytes()[0]).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

struct List {
    api: &'static Api,
    devices: *mut *mut ibv_device,
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the list is ours. Devices that were opened from it stay valid.
        unsafe { (self.api.free_device_list)(self.devices) }
    }
}

/// A device that has not been opened.
pub struct Listed {
    list: Rc<List>,
    device: *mut ibv_device,
    name: String,
    sysfs: String,
    /// The protocol that it speaks.
    pub transport: Transport,
}

impl Listed {
    /// The kernel's name for it, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Opens it. Each opening has its own events.
    pub fn open(&self) -> io::Result<Arc<Device>> {
        let api = self.list.api;
        // SAFETY: the device is in a live list, and its context is valid once opened. Zeros are
        // valid attributes.
        unsafe {
            let context = Owned::new(|| (api.open_device)(self.device), api.close_device)?;
            let mut attributes = zeroed();
            check((api.query_device)(context.get(), &mut attributes))?;
            let (commands, events) = ((*context.get()).cmd_fd, (*context.get()).async_fd);
            Ok(Arc::new(Device {
                _events: raw::adopt(events)?,
                // libibverbs opens the command descriptor close-on-exec, and never waits on it.
                _commands: (commands >= 0).then(|| Entry::new(Resource::Descriptor(commands))),
                context,
                api,
                name: self.name.clone(),
                sysfs: self.sysfs.clone(),
                transport: self.transport,
                attributes: Attributes::new(&attributes),
            }))
        }
    }
}

/// An open device. Its descriptor is readable while an event waits.
pub struct Device {
    _events: Entry,
    _commands: Option<Entry>,
    context: Owned<ibv_context>,
    pub(super) api: &'static Api,
    name: String,
    sysfs: String,
    /// The protocol that it speaks.
    pub transport: Transport,
    /// Its identity and limits.
    pub attributes: Attributes,
}

impl Device {
    pub(super) fn context(&self) -> *mut ibv_context {
        self.context.get()
    }

    /// Refuses an object that was made on another opening of a device, since that opening's
    /// provider may lay it out differently.
    pub(super) fn owns(&self, its_device: &Self) -> io::Result<()> {
        if ptr::eq(self, its_device) { Ok(()) } else { Err(Errno::EINVAL.into()) }
    }

    /// The kernel's name for it, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its directory in sysfs, such as `/sys/class/infiniband/mlx5_0`.
    pub fn directory(&self) -> &Path {
        Path::new(&self.sysfs)
    }

    /// The present state of a port. They are numbered from 1.
    pub fn port(&self, port: u8) -> io::Result<Port> {
        // SAFETY: the exported call declares an older, shorter struct, and may fill either. Zeros
        // are valid in what it leaves alone.
        unsafe {
            let mut attributes: ibv_port_attr = zeroed();
            check((self.api.query_port)(self.context(), port, (&raw mut attributes).cast()))?;
            Ok(Port::new(&attributes))
        }
    }

    /// One entry of a port's table of GIDs: all zeros if it is not in use.
    pub fn gid(&self, port: u8, index: u8) -> io::Result<Gid> {
        let mut gid = ibv_gid { raw: [0; 16] };
        // SAFETY: the context is open, and any bytes are a GID.
        unsafe {
            check((self.api.query_gid)(self.context(), port, index.into(), &mut gid))?;
            Ok(Gid(gid.raw))
        }
    }

    /// The entries that are in use in a port's table of GIDs, in order.
    pub fn gids(&self, port: u8) -> io::Result<Vec<GidEntry>> {
        let state = self.port(port)?;
        let entry = |index| {
            // Some kernels report an unused entry as an error.
            let gid = self.gid(port, index).ok().filter(|gid| *gid != Gid::default())?;
            let kind = match state.link_layer {
                LinkLayer::InfiniBand => GidKind::InfiniBand,
                LinkLayer::Ethernet if self.is_roce_v2(port, index) => GidKind::RoceV2,
                LinkLayer::Ethernet => GidKind::RoceV1,
            };
            Some(GidEntry { index, gid, kind })
        };
        Ok((0..=u8::MAX).take(state.gids as usize).filter_map(entry).collect())
    }

    fn is_roce_v2(&self, port: u8, index: u8) -> bool {
        if let Some(query) = self.api.query_gid_ex {
            let mut entry = api::GidEntry::default();
            let (size, into) = (size_of_val(&entry), ptr::from_mut(&mut entry));
            // SAFETY: the context is open, and the entry has the size that we state.
            if unsafe { query(self.context(), port.into(), index.into(), into, 0, size) } == 0 {
                return entry.gid_type == 2;
            }
        }
        fs::read_to_string(format!("{}/ports/{port}/gid_attrs/types/{index}", self.sysfs))
            .is_ok_and(|kind| kind.trim() == "RoCE v2")
    }

    /// One entry of a port's table of partition keys, in host byte order.
    pub fn pkey(&self, port: u8, index: u16) -> io::Result<u16> {
        let mut key = 0;
        // SAFETY: the context is open, and `key` is writable.
        check(unsafe { (self.api.query_pkey)(self.context(), port, index.into(), &mut key) })?;
        Ok(u16::from_be(key))
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.context()).async_fd) }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
