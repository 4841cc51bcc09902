//! The table through which libibverbs is called, and how it is loaded.
//!
//! No exported function may be called by name: one such call would make the library need
//! libibverbs on every host. Posts and polls go through the context's own `ops`, and the XRC calls
//! through the `verbs_context` that surrounds it.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::io;
use std::mem::transmute_copy;
use std::sync::OnceLock;

use rdma_sys::*;

/// `struct ibv_gid_entry`, which headers older than rdma-core 32 lack.
#[repr(C, align(8))]
#[derive(Default)]
pub(crate) struct GidEntry {
    pub gid: [u8; 16],
    pub gid_index: u32,
    pub port_num: u32,
    /// 0 for InfiniBand, 1 for RoCE v1 and 2 for RoCE v2.
    pub gid_type: u32,
    pub ndev_ifindex: u32,
}

/// Takes the context, port, index, result, flags and the result's size. Returns an errno.
type QueryGidEx =
    unsafe extern "C" fn(*mut ibv_context, u32, u32, *mut GidEntry, u32, usize) -> c_int;
type IsForkInitialized = unsafe extern "C" fn() -> c_uint;
/// Takes the domain, the address, the length, the address that peers use, and the access.
type RegMrIova2 = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;

macro_rules! table {
    ($($field:ident = $symbol:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The exported functions of libibverbs, or a simulator's.
        pub(crate) struct Api {
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// `_ibv_query_gid_ex`, which rdma-sys omits and old libraries lack.
            pub query_gid_ex: Option<QueryGidEx>,
            /// `ibv_is_fork_initialized`, which old libraries and headers lack.
            pub is_fork_initialized: Option<IsForkInitialized>,
            /// `ibv_reg_mr_iova2`, which came with the optional kinds of access.
            pub reg_mr_iova2: Option<RegMrIova2>,
        }

        // Checks the signatures. An unnamed constant leaves no reference in the object file.
        $(const _: unsafe extern "C" fn($($argument),*) $(-> $result)? = rdma_sys::$symbol;)*

        /// # Safety
        /// `find` must return null, or libibverbs's function of that name.
        unsafe fn resolve(find: impl Fn(&str) -> *mut c_void) -> Result<Api, String> {
            let need = |name: &str| match find(name) {
                found if found.is_null() => Err(format!("it has no function {name}")),
                found => Ok(found),
            };
            // SAFETY: each address is that of a function with the field's signature, or null for
            // `None`.
            unsafe {
                Ok(Api {
                    $($field: transmute_copy(&need(stringify!($symbol))?),)*
                    query_gid_ex: transmute_copy(&find("_ibv_query_gid_ex")),
                    is_fork_initialized: transmute_copy(&find("ibv_is_fork_initialized")),
                    reg_mr_iova2: transmute_copy(&find("ibv_reg_mr_iova2")),
                })
            }
        }
    };
}

table! {
    fork_init = ibv_fork_init() -> c_int;
    get_device_list = ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    free_device_list = ibv_free_device_list(*mut *mut ibv_device);
    open_device = ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    close_device = ibv_close_device(*mut ibv_context) -> c_int;
    query_device = ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    query_port = ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    query_gid = ibv_query_gid(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;
    query_pkey = ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    get_async_event = ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ack_async_event = ibv_ack_async_event(*mut ibv_async_event);
    alloc_pd = ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    dealloc_pd = ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    reg_mr = ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    dereg_mr = ibv_dereg_mr(*mut ibv_mr) -> c_int;
    create_comp_channel = ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    destroy_comp_channel = ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    create_cq = ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int)
        -> *mut ibv_cq;
    destroy_cq = ibv_destroy_cq(*mut ibv_cq) -> c_int;
    get_cq_event = ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void)
        -> c_int;
    ack_cq_events = ibv_ack_cq_events(*mut ibv_cq, c_uint);
    create_srq = ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    modify_srq = ibv_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_int) -> c_int;
    query_srq = ibv_query_srq(*mut ibv_srq, *mut ibv_srq_attr) -> c_int;
    destroy_srq = ibv_destroy_srq(*mut ibv_srq) -> c_int;
    create_qp = ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    modify_qp = ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    query_qp = ibv_query_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr) -> c_int;
    destroy_qp = ibv_destroy_qp(*mut ibv_qp) -> c_int;
    create_ah = ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    destroy_ah = ibv_destroy_ah(*mut ibv_ah) -> c_int;
}

/// The host's libibverbs, loaded on first use and kept for ever.
pub(super) fn system() -> io::Result<&'static Api> {
    static SYSTEM: OnceLock<Result<Api, String>> = OnceLock::new();
    SYSTEM.get_or_init(load).as_ref().map_err(|why| {
        io::Error::new(io::ErrorKind::NotFound, format!("libibverbs cannot be loaded: {why}"))
    })
}

fn load() -> Result<Api, String> {
    // SAFETY: the name is a C string, and the library's constructors have no preconditions.
    let library = unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) };
    if library.is_null() {
        // SAFETY: after a failure, `dlerror` returns a string that belongs to this thread.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned());
    }
    // SAFETY: the handle is open for ever, and each name ends in a NUL.
    unsafe { resolve(|name| libc::dlsym(library, format!("{name}\0").as_ptr().cast())) }
}
