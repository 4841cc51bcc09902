//! The table of calls, and those that list, open and ask about devices and read their events.

use super::objects::*;
use super::work::*;
use super::{Handle, minus_one, open, publish, with};
use crate::verbs::api::{Api, GidEntry};
use crate::verbs::sim::Core;
use crate::verbs::sim::hardware::{Atomics, GID_TABLE, Gid, Link, guid};
use crate::verbs::sim::model::{Event, Id, Kind, Model, Result, Subject};
use libc::{EAGAIN, EINVAL, ENODATA, c_char, c_int, c_uint, c_void};
use nix::errno::Errno;
use rdma_sys::*;
use std::mem::{offset_of, zeroed};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, PoisonError};

/// `ibv_get_device_list` takes no argument that could name a fabric, so there are many copies of
/// it, each with a list of its own here.
static LISTS: [AtomicPtr<*mut ibv_device>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];

type List = unsafe extern "C" fn(*mut c_int) -> *mut *mut ibv_device;

macro_rules! copies {
    ($($n:literal)*) => { copies!(@rows [$($n)*] $($n)*) };
    (@rows $all:tt $($row:literal)*) => { [$(copies!(@row $row $all)),*] };
    (@row $row:literal [$($n:literal)*]) => { [$(get_device_list::<{ $row * 16 + $n }>),*] };
}
static COPIES: [[List; 16]; 16] = copies!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

unsafe extern "C" fn get_device_list<const SLOT: usize>(count: *mut c_int) -> *mut *mut ibv_device {
    let list = LISTS[SLOT].load(Ordering::Acquire);
    if list.is_null() {
        Errno::ENODEV.set();
    } else if !count.is_null() {
        // SAFETY: a list lasts for ever and ends in a null, and `count` is writable.
        unsafe { *count = (0..).take_while(|&i| !(*list.add(i)).is_null()).count() as c_int };
    }
    list
}

/// A table of calls that lists some of a fabric's adapters, until this is dropped.
pub(in crate::verbs::sim) struct Listing {
    slot: usize,
    pub api: &'static Api,
}

impl Listing {
    pub fn new(core: &'static Core, adapters: &[usize]) -> Self {
        let devices = adapters.iter().map(|&adapter| device(core, adapter));
        let list = Vec::from_iter(devices.chain([ptr::null_mut()])).leak().as_mut_ptr();
        let claim = |slot: &AtomicPtr<_>| {
            slot.compare_exchange(ptr::null_mut(), list, Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
        };
        let slot = LISTS.iter().position(claim).expect("at most 256 simulated hosts at once");
        let is_new = adapters.iter().all(|&adapter| !core.lock().hardware(adapter).old_library);
        let api = Api {
            fork_init,
            get_device_list: COPIES[slot / 16][slot % 16],
            free_device_list,
            open_device,
            close_device: destroy,
            query_device,
            query_port,
            query_gid,
            query_pkey,
            get_async_event,
            ack_async_event,
            alloc_pd,
            dealloc_pd: destroy,
            reg_mr,
            dereg_mr: destroy,
            create_comp_channel,
            destroy_comp_channel: destroy,
            create_cq,
            destroy_cq: destroy,
            get_cq_event,
            ack_cq_events,
            create_srq,
            modify_srq,
            query_srq,
            destroy_srq: destroy,
            create_qp,
            modify_qp,
            query_qp,
            destroy_qp: destroy,
            create_ah,
            destroy_ah: destroy,
            query_gid_ex: is_new.then_some(query_gid_ex),
            reg_mr_iova2: is_new.then_some(reg_mr_iova2),
            is_fork_initialized: None,
        };
        Self { slot, api: Box::leak(Box::new(api)) }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        LISTS[self.slot].store(ptr::null_mut(), Ordering::Release);
    }
}

/// A device's handle has its adapter's number for an id.
fn device(core: &'static Core, adapter: usize) -> *mut ibv_device {
    let model = core.lock();
    // SAFETY: it holds only integers and optional functions.
    let mut c: ibv_device = unsafe { zeroed() };
    let name = model.adapters[adapter].name.bytes().take(c.name.len() - 1);
    c.name.iter_mut().zip(name).for_each(|(to, from)| *to = from as c_char);
    let directory = model.hardware(adapter).directory.as_os_str().as_encoded_bytes();
    let directory = directory.iter().take(c.ibdev_path.len() - 1);
    c.ibdev_path.iter_mut().zip(directory).for_each(|(to, &from)| *to = from as c_char);
    (c.node_type, c.transport_type) = match model.hardware(adapter).link {
        Link::Iwarp => (ibv_node_type::IBV_NODE_RNIC, ibv_transport_type::IBV_TRANSPORT_IWARP),
        _ => (ibv_node_type::IBV_NODE_CA, ibv_transport_type::IBV_TRANSPORT_IB),
    };
    Box::into_raw(Box::new(Handle { c, core, id: adapter as Id })).cast()
}

extern "C" fn fork_init() -> c_int {
    0
}

extern "C" fn free_device_list(_: *mut *mut ibv_device) {}

// This layout makes the handle of an extended context also the handle of the context at its end.
const _: () = assert!(
    offset_of!(verbs_context, context) + size_of::<ibv_context>() == size_of::<verbs_context>()
);

unsafe extern "C" fn open_device(device: *mut ibv_device) -> *mut ibv_context {
    // SAFETY: the device is one of ours.
    let (core, adapter) = unsafe { open(device) };
    let made = core.lock().open(adapter as usize);
    let fill = |c: &mut verbs_context| {
        c.sz = size_of::<verbs_context>();
        c.open_xrcd = Some(open_xrcd);
        c.close_xrcd = Some(destroy);
        c.create_srq_ex = Some(create_srq_ex);
        c.get_srq_num = Some(get_srq_num);
        c.create_qp_ex = Some(create_qp_ex);
        c.open_qp = Some(open_qp);
        let c = &mut c.context;
        c.device = device;
        c.cmd_fd = -1;
        c.async_fd = made.map_or(-1, |(_, fd)| fd);
        c.num_comp_vectors = 1;
        c.abi_compat = ptr::without_provenance_mut(usize::MAX);
        c.ops.poll_cq = Some(poll_cq);
        c.ops.req_notify_cq = Some(req_notify_cq);
        c.ops.post_send = Some(post_send);
        c.ops.post_recv = Some(post_recv);
        c.ops.post_srq_recv = Some(post_srq_recv);
    };
    // SAFETY: it holds only integers, pointers and optional functions.
    match unsafe { publish(core, made.map(|(id, _)| id), fill) } {
        extended if extended.is_null() => ptr::null_mut(),
        extended => extended.wrapping_byte_add(offset_of!(verbs_context, context)).cast(),
    }
}

unsafe extern "C" fn query_device(context: *mut ibv_context, into: *mut ibv_device_attr) -> c_int {
    let describe = |model: &mut Model, id, blank: ibv_device_attr| {
        let adapter = model.working(id)?;
        let hardware = model.hardware(adapter);
        let flag = |has: bool, flag: ibv_device_cap_flags| if has { flag.0 } else { 0 };
        let shared = |limit: u32| if hardware.shared_queues { limit as c_int } else { 0 };
        Ok(ibv_device_attr {
            node_guid: guid(adapter).to_be(),
            max_mr_size: u64::MAX,
            vendor_id: hardware.vendor,
            vendor_part_id: hardware.part,
            max_qp: hardware.max_pairs as c_int,
            max_qp_wr: hardware.max_depth as c_int,
            device_cap_flags: flag(hardware.xrc, ibv_device_cap_flags::IBV_DEVICE_XRC)
                | flag(
                    hardware.advertises_migration,
                    ibv_device_cap_flags::IBV_DEVICE_AUTO_PATH_MIG,
                ),
            max_sge: hardware.max_entries as c_int,
            max_cq: c_int::MAX,
            max_cqe: hardware.max_completions as c_int,
            max_mr: c_int::MAX,
            max_pd: c_int::MAX,
            max_ah: c_int::MAX,
            max_qp_rd_atom: hardware.max_reads.into(),
            max_qp_init_rd_atom: hardware.max_reads.into(),
            atomic_cap: match hardware.atomics {
                Atomics::None => ibv_atomic_cap::IBV_ATOMIC_NONE,
                _ => ibv_atomic_cap::IBV_ATOMIC_HCA,
            },
            max_srq: shared(1 << 23),
            max_srq_wr: shared(hardware.max_depth),
            max_srq_sge: shared(hardware.max_entries),
            max_pkeys: hardware.pkeys.len() as u16,
            phys_port_cnt: hardware.ports,
            ..blank
        })
    };
    // SAFETY: the context is ours, and `into` is writable and holds only integers.
    unsafe { with(context, |model, id| describe(model, id, zeroed()).map(|a| into.write(a))) }
}

/// The adapter of a context, if it works and has that port.
fn with_port(model: &mut Model, context: Id, port: u8) -> Result<usize> {
    let adapter = model.working(context)?;
    model.hardware(adapter).has_port(port).then_some(adapter).ok_or(EINVAL)
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    into: *mut _compat_ibv_port_attr,
) -> c_int {
    let describe = |model: &mut Model, id, blank: ibv_port_attr| {
        let adapter = with_port(model, id, port)?;
        let hardware = model.hardware(adapter);
        Ok(ibv_port_attr {
            state: match model.is_up(adapter, port) {
                true => ibv_port_state::IBV_PORT_ACTIVE,
                false => ibv_port_state::IBV_PORT_DOWN,
            },
            max_mtu: ibv_mtu::IBV_MTU_4096,
            active_mtu: hardware.mtu_code(),
            gid_tbl_len: GID_TABLE as c_int,
            max_msg_sz: hardware.max_message,
            pkey_tbl_len: hardware.pkeys.len() as u16,
            lid: hardware.lid(adapter, port),
            lmc: hardware.lmc,
            active_width: hardware.rate_codes().0,
            active_speed: hardware.rate_codes().1,
            flags: hardware.grh_required.into(),
            link_layer: if hardware.link == Link::InfiniBand { 1 } else { 2 },
            ..blank
        })
    };
    let into = into.cast::<ibv_port_attr>();
    // SAFETY: the context is ours, and `into` is a full-size struct of integers.
    unsafe { with(context, |model, id| describe(model, id, zeroed()).map(|a| into.write(a))) }
}

fn gid(model: &mut Model, context: Id, port: u8, index: u32) -> Result<Option<Gid>> {
    let adapter = with_port(model, context, port)?;
    (index < GID_TABLE).then(|| model.hardware(adapter).gid(adapter, port, index)).ok_or(EINVAL)
}

unsafe extern "C" fn query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    into: *mut ibv_gid,
) -> c_int {
    // SAFETY: the context is ours, and `into` is writable.
    minus_one(unsafe {
        with(context, |model, id| {
            (*into).raw = gid(model, id, port, index as u32)?.map_or([0; 16], |gid| gid.raw);
            Ok(())
        })
    })
}

unsafe extern "C" fn query_gid_ex(
    context: *mut ibv_context,
    port_num: u32,
    gid_index: u32,
    into: *mut GidEntry,
    _flags: u32,
    _size: usize,
) -> c_int {
    // SAFETY: the context is ours, and `into` is writable.
    unsafe {
        with(context, |model, id| {
            let Gid { raw, kind } = gid(model, id, port_num as u8, gid_index)?.ok_or(ENODATA)?;
            into.write(GidEntry { gid: raw, gid_index, port_num, gid_type: kind, ndev_ifindex: 0 });
            Ok(())
        })
    }
}

unsafe extern "C" fn query_pkey(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    into: *mut u16,
) -> c_int {
    // SAFETY: the context is ours, and `into` is writable.
    minus_one(unsafe {
        with(context, |model, id| {
            let adapter = with_port(model, id, port)?;
            let key = model.hardware(adapter).pkeys.get(index as usize);
            key.map(|key| into.write(key.to_be())).ok_or(EINVAL)
        })
    })
}

/// The next event of a context or channel, with its object's kind and address. It waits for one
/// unless the descriptor is non-blocking.
fn read_event(core: &Core, mailbox: Id, fd: c_int) -> Result<(Event, Kind, usize)> {
    loop {
        let mut model = core.lock();
        model.adapter_of(mailbox)?;
        if let Some(event) = model.next_event(mailbox) {
            let object = &model.objects[&event.object];
            return Ok((event, object.kind, object.address));
        }
        drop(model);
        let mut wait = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: neither call changes the descriptor, and there is one `pollfd`.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFL) & libc::O_NONBLOCK != 0 {
                return Err(EAGAIN);
            }
            Errno::result(libc::poll(&mut wait, 1, -1)).map_err(|e| e as c_int)?;
        }
    }
}

/// `ibv_async_event`, with room for any number.
#[repr(C)]
struct RawEvent {
    element: Element,
    number: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
union Element {
    object: usize,
    /// A port, and an index into `SOURCES`.
    other: [c_int; 2],
}

/// The contexts that port and device events were read from. Such an event does not name its
/// context, but its acknowledgement is counted there.
static SOURCES: Mutex<Vec<(&Core, Id)>> = Mutex::new(Vec::new());

unsafe extern "C" fn get_async_event(
    context: *mut ibv_context,
    into: *mut ibv_async_event,
) -> c_int {
    // SAFETY: the context is ours.
    let ((core, id), fd) = unsafe { (open(context), (*context).async_fd) };
    let (event, kind, object) = match read_event(core, id, fd) {
        Ok(read) => read,
        Err(errno) => return minus_one(errno),
    };
    let element = match kind {
        Kind::Context => {
            let mut sources = SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
            sources.push((core, id));
            Element { other: [event.port.into(), sources.len() as c_int - 1] }
        }
        _ => Element { object },
    };
    // SAFETY: `into` is writable, and has this layout.
    unsafe { into.cast::<RawEvent>().write(RawEvent { element, number: event.number }) };
    0
}

unsafe extern "C" fn ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: `get_async_event` wrote the event, and its number says what it names.
    let (core, id) = unsafe {
        let RawEvent { element, number } = event.cast::<RawEvent>().read();
        let object = ptr::with_exposed_provenance_mut::<c_void>(element.object);
        match Subject::of(number) {
            Subject::Completions => open(object.cast::<ibv_cq>()),
            Subject::Shared => open(object.cast::<ibv_srq>()),
            Subject::Pair => open(object.cast::<ibv_qp>()),
            Subject::Device => {
                SOURCES.lock().unwrap_or_else(PoisonError::into_inner)[element.other[1] as usize]
            }
        }
    };
    let mut model = core.lock();
    if let Ok(adapter) = model.acknowledge(id, 1) {
        model.count(adapter, |c| c.events_acknowledged += 1);
    }
    core.acknowledged.notify_all();
}

unsafe extern "C" fn get_cq_event(
    channel: *mut ibv_comp_channel,
    queue: *mut *mut ibv_cq,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: the channel is ours, its events name our queues, and the results are writable.
    unsafe {
        let (core, id) = open(channel);
        let read = read_event(core, id, (*channel).fd).map(|(.., address)| {
            *queue = ptr::with_exposed_provenance_mut(address);
            *context = (**queue).cq_context;
        });
        minus_one(read.err().unwrap_or(0))
    }
}

unsafe extern "C" fn ack_cq_events(queue: *mut ibv_cq, events: c_uint) {
    // SAFETY: the queue is ours.
    let (core, id) = unsafe { open(queue) };
    let _ = core.lock().acknowledge(id, events);
    core.acknowledged.notify_all();
}
