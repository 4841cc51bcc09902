//! The calls that post work and poll for its completion.

use super::{id, with};
use crate::verbs::sim::memory::Span;
use crate::verbs::sim::model::Result;
use crate::verbs::sim::queues::Receive;
use crate::verbs::sim::sends::{Operation, Send};
use libc::{EINVAL, c_int};
use rdma_sys::*;
use std::mem::zeroed;

/// # Safety
/// There must be `count` entries at `list`.
unsafe fn entries(list: *mut ibv_sge, count: c_int) -> Vec<ibv_sge> {
    // SAFETY: the caller's promise.
    (0..count.max(0) as usize).map(|i| unsafe { *list.add(i) }).collect()
}

/// # Safety
/// The request must be as `ibv_post_send` requires for that kind of queue pair.
unsafe fn decode(request: &ibv_send_wr, datagram: bool) -> Result<Send> {
    use ibv_wr_opcode::*;
    let has = |flag: ibv_send_flags| request.send_flags & flag.0 != 0;
    let mut send = Send {
        id: request.wr_id,
        signalled: has(ibv_send_flags::IBV_SEND_SIGNALED),
        solicited: has(ibv_send_flags::IBV_SEND_SOLICITED),
        fenced: has(ibv_send_flags::IBV_SEND_FENCE),
        ..Send::default()
    };
    // SAFETY: the opcode and the kind say which members are set, and inline bytes are readable.
    unsafe {
        let wr = &request.wr;
        send.entries = entries(request.sg_list, request.num_sge);
        send.remote_shared = request.qp_type.xrc.remote_srqn;
        send.operation = match request.opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => Operation::Send,
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => Operation::Write,
            IBV_WR_RDMA_READ => Operation::Read,
            IBV_WR_ATOMIC_FETCH_AND_ADD => Operation::FetchAdd(wr.atomic.compare_add),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                Operation::CompareSwap(wr.atomic.compare_add, wr.atomic.swap)
            }
            _ => return Err(EINVAL),
        };
        (send.remote_address, send.remote_key) = match send.operation {
            Operation::Send => (0, 0),
            Operation::Write | Operation::Read => (wr.rdma.remote_addr, wr.rdma.rkey),
            _ => (wr.atomic.remote_addr, wr.atomic.rkey),
        };
        if datagram && send.operation == Operation::Send {
            send.destination = (id(wr.ud.ah).unwrap_or(0), wr.ud.remote_qpn, wr.ud.remote_qkey);
        }
        if matches!(request.opcode, IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM) {
            send.immediate = Some(request.imm_data_invalidated_rkey_union.imm_data);
        }
        if has(ibv_send_flags::IBV_SEND_INLINE) {
            let bytes = send.inline.insert(Vec::new());
            send.entries.iter().for_each(|e| Span::new(e.addr, e.length as usize).append_to(bytes));
        }
    }
    Ok(send)
}

pub unsafe extern "C" fn post_send(
    pair: *mut ibv_qp,
    mut request: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the queue pair is ours, the chain is whole, and `refused` is writable.
    unsafe {
        let datagram = (*pair).qp_type == ibv_qp_type::IBV_QPT_UD;
        with(pair, |model, id| {
            while let Some(one) = request.as_ref() {
                let posted = decode(one, datagram).and_then(|send| model.post_send(id, send));
                posted.inspect_err(|_| *refused = request)?;
                request = one.next;
            }
            Ok(())
        })
    }
}

/// # Safety
/// The chain must be whole, and `refused` writable.
unsafe fn each_receive(
    mut request: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
    mut post: impl FnMut(Receive) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        while let Some(one) = request.as_ref() {
            let receive = Receive { id: one.wr_id, entries: entries(one.sg_list, one.num_sge) };
            post(receive).inspect_err(|_| *refused = request)?;
            request = one.next;
        }
    }
    Ok(())
}

pub unsafe extern "C" fn post_recv(
    pair: *mut ibv_qp,
    chain: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the queue pair is ours, the chain is whole, and `refused` is writable.
    unsafe { with(pair, |model, id| each_receive(chain, refused, |r| model.post_receive(id, r))) }
}

pub unsafe extern "C" fn post_srq_recv(
    queue: *mut ibv_srq,
    chain: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the queue is ours, the chain is whole, and `refused` is writable.
    unsafe { with(queue, |model, id| each_receive(chain, refused, |r| model.post_shared(id, r))) }
}

pub unsafe extern "C" fn req_notify_cq(queue: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the queue is ours.
    unsafe { with(queue, |model, id| model.arm(id, solicited_only != 0)) }
}

pub unsafe extern "C" fn poll_cq(queue: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    let mut taken = Vec::new();
    // SAFETY: the queue is ours.
    let errno = unsafe { with(queue, |m, id| m.poll(id, room.max(0) as usize).map(|t| taken = t)) };
    let flag = |set: bool, flag: ibv_wc_flags| if set { flag.0 } else { 0 };
    for (index, done) in taken.iter().enumerate() {
        let imm_data = done.immediate.unwrap_or(0);
        let entry = ibv_wc {
            wr_id: done.id,
            status: done.status,
            opcode: done.opcode,
            byte_len: done.len,
            imm_data_invalidated_rkey_union: imm_data_invalidated_rkey_union_t { imm_data },
            qp_num: done.pair.number,
            src_qp: done.source,
            wc_flags: flag(done.has_header, ibv_wc_flags::IBV_WC_GRH)
                | flag(done.immediate.is_some(), ibv_wc_flags::IBV_WC_WITH_IMM),
            slid: done.source_lid,
            // SAFETY: it holds only integers.
            ..unsafe { zeroed() }
        };
        // SAFETY: there is room for as many as were taken.
        unsafe { into.add(index).write(entry) };
    }
    if errno == 0 { taken.len() as c_int } else { -errno }
}
