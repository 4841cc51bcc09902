//! The calls that make, change and destroy objects.

use super::{id, open, publish, with};
use crate::verbs::sim::memory::Span;
use crate::verbs::sim::model::{Kind, Model, RELAXED_ORDERING, Result};
use crate::verbs::sim::pairs::Shape;
use libc::{EINVAL, c_int, c_uint, c_void};
use rdma_sys::*;
use std::mem::zeroed;
use std::os::fd::BorrowedFd;
use std::sync::PoisonError;

/// Waits for the object's events to be acknowledged, as libibverbs does, but not for ever.
pub unsafe extern "C" fn destroy<T>(object: *mut T) -> c_int {
    // SAFETY: the object is ours.
    let (core, id) = unsafe { open(object) };
    let model = core.lock();
    let longest = model.longest_destroy;
    let waited =
        core.acknowledged.wait_timeout_while(model, longest, |m| m.awaits_acknowledgement(id));
    waited.unwrap_or_else(PoisonError::into_inner).0.destroy(id).err().unwrap_or(0)
}

pub unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    // SAFETY: the context is ours.
    unsafe {
        let (core, id) = open(context);
        let made = core.lock().create(Kind::Domain, &[id]);
        publish(core, made, |c: &mut ibv_pd| c.context = context)
    }
}

/// As in an old library, an optional kind of access is refused.
pub unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    if access as u32 & RELAXED_ORDERING != 0 {
        nix::errno::Errno::EINVAL.set();
        return std::ptr::null_mut();
    }
    // SAFETY: the two calls have one contract.
    unsafe { reg_mr_iova2(pd, addr, length, addr.addr() as u64, access as c_uint) }
}

pub unsafe extern "C" fn reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut ibv_mr {
    // SAFETY: the domain is ours, and registering memory hands it to the adapter.
    unsafe {
        let (core, domain) = open(pd);
        let span = Span::new(addr.expose_provenance() as u64, length);
        let made = match iova == addr.addr() as u64 {
            true => core.lock().register(domain, span, access),
            false => Err(libc::EOPNOTSUPP),
        };
        let (lkey, rkey) = made.map(Model::keys).unwrap_or_default();
        let context = (*pd).context;
        publish(core, made, |c| *c = ibv_mr { context, pd, addr, length, handle: 0, lkey, rkey })
    }
}

pub unsafe extern "C" fn create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    // SAFETY: the context is ours.
    unsafe {
        let (core, id) = open(context);
        let made = core.lock().create_channel(id);
        let fd = made.map_or(-1, |(_, fd)| fd);
        publish(core, made.map(|(id, _)| id), |c| *c = ibv_comp_channel { context, fd, refcnt: 0 })
    }
}

pub unsafe extern "C" fn create_cq(
    context: *mut ibv_context,
    size: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    _vector: c_int,
) -> *mut ibv_cq {
    // SAFETY: the context is ours, and so is the channel unless it is null.
    unsafe {
        let (core, owner) = open(context);
        let made = core.lock().create_completions(owner, size, id(channel));
        publish(core, made, |c| *c = ibv_cq { context, channel, cq_context, cqe: size, ..zeroed() })
    }
}

pub unsafe extern "C" fn create_ah(pd: *mut ibv_pd, path: *mut ibv_ah_attr) -> *mut ibv_ah {
    // SAFETY: the domain is ours, and the path is readable.
    unsafe {
        let (core, domain) = open(pd);
        let made = core.lock().create_address(domain, (&*path).into());
        publish(core, made, |c| *c = ibv_ah { context: (*pd).context, pd, handle: 0 })
    }
}

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    wanted: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    // SAFETY: the context is ours, the attributes are readable, and their file is open.
    unsafe {
        let ((core, id), ibv_xrcd_init_attr { comp_mask, fd, oflags }) = (open(context), *wanted);
        let file = (fd >= 0).then(|| nix::sys::stat::fstat(BorrowedFd::borrow_raw(fd)));
        let inode = file.map(|file| file.map(|f| f.st_ino ^ (f.st_dev << 48))).transpose();
        let made = require(comp_mask, 0b11)
            .and(inode.map_err(|errno| errno as c_int))
            .and_then(|inode| core.lock().open_xrc_domain(id, inode, oflags));
        publish(core, made, |c: &mut ibv_xrcd| c.context = context)
    }
}

fn require(mask: u32, required: u32) -> Result<()> {
    (mask & required == required).then_some(()).ok_or(EINVAL)
}

pub unsafe extern "C" fn create_srq(
    pd: *mut ibv_pd,
    wanted: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    // SAFETY: the domain is ours, and the attributes are readable.
    unsafe {
        let ibv_srq_init_attr { srq_context, attr } = *wanted;
        let comp_mask = ibv_srq_init_attr_mask::IBV_SRQ_INIT_ATTR_PD.0;
        let mut wanted = ibv_srq_init_attr_ex { srq_context, attr, comp_mask, pd, ..zeroed() };
        create_srq_ex((*pd).context, &mut wanted)
    }
}

pub unsafe extern "C" fn create_srq_ex(
    context: *mut ibv_context,
    wanted: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    use ibv_srq_init_attr_mask as Mask;
    // SAFETY: the context is ours, and so is whatever the attributes' mask says that they name.
    unsafe {
        let (core, _) = open(context);
        let ibv_srq_init_attr_ex { srq_context, attr, comp_mask, srq_type, pd, xrcd, cq, .. } =
            *wanted;
        let has = |field: Mask| comp_mask & field.0 != 0;
        let domain = has(Mask::IBV_SRQ_INIT_ATTR_PD).then(|| id(pd)).flatten();
        let xrc = (has(Mask::IBV_SRQ_INIT_ATTR_TYPE) && srq_type == ibv_srq_type::IBV_SRQT_XRC)
            .then(|| {
                let xrc = has(Mask::IBV_SRQ_INIT_ATTR_XRCD).then(|| id(xrcd)).flatten();
                let queue = has(Mask::IBV_SRQ_INIT_ATTR_CQ).then(|| id(cq)).flatten();
                (xrc.unwrap_or(0), queue.unwrap_or(0))
            });
        let made = core.lock().create_shared(domain.unwrap_or(0), attr, xrc);
        publish(core, made, |c| *c = ibv_srq { context, srq_context, pd, ..zeroed() })
    }
}

pub unsafe extern "C" fn get_srq_num(queue: *mut ibv_srq, into: *mut u32) -> c_int {
    // SAFETY: the queue is ours, and `into` is writable.
    unsafe {
        with(queue, |model, id| {
            model.shared.get(&id).and_then(|s| s.xrc).map(|_| into.write(id)).ok_or(EINVAL)
        })
    }
}

pub unsafe extern "C" fn modify_srq(
    queue: *mut ibv_srq,
    new: *mut ibv_srq_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: the queue is ours, and the attributes are readable.
    unsafe { with(queue, |model, id| model.modify_shared(id, *new, mask as u32)) }
}

pub unsafe extern "C" fn query_srq(queue: *mut ibv_srq, into: *mut ibv_srq_attr) -> c_int {
    // SAFETY: the queue is ours, and `into` is writable.
    unsafe {
        with(queue, |model, id| {
            model.working(id)?;
            model.shared.get(&id).map(|shared| into.write(shared.attributes)).ok_or(EINVAL)
        })
    }
}

pub unsafe extern "C" fn create_qp(pd: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    // SAFETY: the domain is ours, and the attributes are readable.
    unsafe {
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } =
            *wanted;
        let mut wanted = ibv_qp_init_attr_ex {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            sq_sig_all,
            pd,
            comp_mask: ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD.0,
            ..zeroed()
        };
        create_qp_ex((*pd).context, &mut wanted)
    }
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    wanted: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    use ibv_qp_init_attr_mask as Mask;
    // SAFETY: the context is ours, and so is whatever the attributes name.
    unsafe {
        let (core, _) = open(context);
        let ibv_qp_init_attr_ex { qp_context, send_cq, recv_cq, srq, qp_type, pd, .. } = *wanted;
        let has = |field: Mask| (*wanted).comp_mask & field.0 != 0;
        let domain = match qp_type {
            ibv_qp_type::IBV_QPT_XRC_RECV => {
                has(Mask::IBV_QP_INIT_ATTR_XRCD).then(|| id((*wanted).xrcd))
            }
            _ => has(Mask::IBV_QP_INIT_ATTR_PD).then(|| id(pd)),
        };
        let made = core.lock().create_pair(Shape {
            kind: qp_type,
            domain: domain.flatten().unwrap_or(0),
            send_queue: id(send_cq),
            receive_queue: id(recv_cq),
            shared: id(srq),
            limits: (*wanted).cap,
            signals_all: (*wanted).sq_sig_all != 0,
        });
        let qp_num = made.map_or(0, |(_, number)| number);
        publish(core, made.map(|(id, _)| id), |c| {
            *c = ibv_qp {
                context,
                qp_context,
                pd,
                send_cq,
                recv_cq,
                srq,
                qp_num,
                qp_type,
                ..zeroed()
            };
        })
    }
}

pub unsafe extern "C" fn open_qp(
    context: *mut ibv_context,
    wanted: *mut ibv_qp_open_attr,
) -> *mut ibv_qp {
    // SAFETY: the context is ours, and so is the domain if the mask says that there is one.
    unsafe {
        let (core, _) = open(context);
        let ibv_qp_open_attr { comp_mask, qp_num, xrcd, qp_context, qp_type } = *wanted;
        // The number, the domain and the type.
        let made = require(comp_mask, 0b1011)
            .and_then(|()| core.lock().open_pair(id(xrcd).unwrap_or(0), qp_num));
        publish(core, made, |c| *c = ibv_qp { context, qp_context, qp_num, qp_type, ..zeroed() })
    }
}

pub unsafe extern "C" fn modify_qp(pair: *mut ibv_qp, new: *mut ibv_qp_attr, mask: c_int) -> c_int {
    // SAFETY: the queue pair is ours, and the attributes are readable.
    unsafe { with(pair, |model, id| model.modify_pair(id, &*new, mask as u32)) }
}

pub unsafe extern "C" fn query_qp(
    pair: *mut ibv_qp,
    into: *mut ibv_qp_attr,
    _mask: c_int,
    made_with: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the queue pair is ours, and both results are writable.
    unsafe {
        with(pair, |model, id| {
            model.working(id)?;
            let key = model.key_of(id)?;
            let state = model.pair(key);
            let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *pair;
            let (cap, sq_sig_all) = (state.shape.limits, state.shape.signals_all.into());
            into.write(state.snapshot());
            made_with.write(ibv_qp_init_attr {
                qp_context,
                send_cq,
                recv_cq,
                srq,
                cap,
                qp_type,
                sq_sig_all,
            });
            Ok(())
        })
    }
}
