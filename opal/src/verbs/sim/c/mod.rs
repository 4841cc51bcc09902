//! The simulator as libibverbs's callers see it: C structures and functions over the model.
//!
//! Every function here has the contract of the libibverbs function that it is named after. The
//! structures are never freed, so a use after destruction is recorded and is not undefined.

mod devices;
mod objects;
mod work;

use super::Core;
use super::model::{Id, Model, Result};
use super::pairs::Path;
use libc::c_int;
use nix::errno::Errno;
use rdma_sys::{ibv_ah_attr, ibv_qp_attr};
use std::{mem, ptr};

pub(super) use devices::Listing;

/// A C structure, and after it what it stands for.
#[repr(C)]
struct Handle<T> {
    c: T,
    core: &'static Core,
    id: Id,
}

/// Makes the handle of a new object, or sets errno. `fill` gets a zeroed structure.
///
/// # Safety
/// Zeros must be a valid `T`.
unsafe fn publish<T>(core: &'static Core, made: Result<Id>, fill: impl FnOnce(&mut T)) -> *mut T {
    let Ok(id) = made.map_err(Errno::set_raw) else {
        return ptr::null_mut();
    };
    // SAFETY: the caller's promise.
    let mut handle = Box::new(Handle { c: unsafe { mem::zeroed() }, core, id });
    fill(&mut handle.c);
    let handle = Box::into_raw(handle);
    core.lock().objects.entry(id).and_modify(|o| o.address = handle.expose_provenance());
    handle.cast()
}

/// # Safety
/// `c` must be the structure of a handle.
unsafe fn open<T>(c: *mut T) -> (&'static Core, Id) {
    let handle = c.cast::<Handle<T>>();
    // SAFETY: the caller's promise, and handles last for ever.
    unsafe { ((*handle).core, (*handle).id) }
}

/// # Safety
/// `c` must be null or the structure of a handle.
unsafe fn id<T>(c: *mut T) -> Option<Id> {
    // SAFETY: the caller's promise.
    (!c.is_null()).then(|| unsafe { open(c) }.1)
}

/// Applies `call` to an object, and returns zero or an errno.
///
/// # Safety
/// `c` must be the structure of a handle.
unsafe fn with<T>(c: *mut T, call: impl FnOnce(&mut Model, Id) -> Result<()>) -> c_int {
    // SAFETY: the caller's promise.
    let (core, id) = unsafe { open(c) };
    core.change(|model| call(model, id)).err().unwrap_or(0)
}

/// The convention of the older calls: -1, with the error in errno.
fn minus_one(errno: c_int) -> c_int {
    if errno != 0 {
        Errno::set_raw(errno);
    }
    -c_int::from(errno != 0)
}

pub(super) fn blank_attributes() -> ibv_qp_attr {
    // SAFETY: it holds only integers.
    unsafe { mem::zeroed() }
}

impl From<&ibv_ah_attr> for Path {
    fn from(raw: &ibv_ah_attr) -> Self {
        // SAFETY: any bytes are a GID.
        let gid = unsafe { raw.grh.dgid.raw };
        let global = (raw.is_global != 0).then_some((raw.grh.sgid_index, gid));
        let class = raw.grh.traffic_class;
        Self { port: raw.port_num, source_bits: raw.src_path_bits, lid: raw.dlid, global, class }
    }
}
