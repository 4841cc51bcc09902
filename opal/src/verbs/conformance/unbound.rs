//! Mistakes that the bindings cannot make, made through the simulator's table itself.

use super::rig::*;
use crate::verbs::sim::{Fabric, Hardware};
use libc::{EBUSY, EINVAL};
use rdma_sys::{ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_state::IBV_QPS_INIT};

#[test]
fn a_mask_must_be_exact() {
    let rig = Rig::simulated(Fabric::manual(), Hardware::infiniband());
    let pair = rig.a.rc(None);
    // SAFETY: the queue pair is alive, and the attributes hold only integers.
    let modify = |mask: Mask| unsafe {
        let mut new = ibv_qp_attr { qp_state: IBV_QPS_INIT, port_num: 1, ..std::mem::zeroed() };
        (rig.a.device.api.modify_qp)(pair.raw.get(), &mut new, mask.0 as i32)
    };
    let short = Mask::IBV_QP_STATE | Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX;
    let right = short | Mask::IBV_QP_ACCESS_FLAGS;
    assert_eq!([short, right | Mask::IBV_QP_QKEY, right].map(modify), [EINVAL, EINVAL, 0]);
    drop(pair);
    rig.finish(&["lacks 0x8", "has 0x40 too much"]);
}

#[test]
fn objects_go_in_order_and_once() {
    let rig = Rig::simulated(Fabric::manual(), Hardware::infiniband());
    let (end, api) = (&rig.a, rig.a.device.api);
    let pair = end.rc(None);
    // SAFETY: the simulator frees nothing, and refuses the first three.
    unsafe {
        assert_eq!((api.destroy_cq)(end.queue.raw.get()), EBUSY);
        assert_eq!((api.dealloc_pd)(end.domain.raw.get()), EBUSY);
        assert_eq!((api.close_device)(end.device.context()), EBUSY);
        assert_eq!((api.destroy_qp)(pair.raw.get()), 0);
    }
    drop(pair);
    rig.finish(&["completion queue was", "domain was", "context was", "is null or was destroyed"]);
}
