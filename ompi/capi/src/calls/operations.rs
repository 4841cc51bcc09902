//! The program's own reduction operations.

use std::sync::Arc;

use opal::op::Op;

use crate::prelude::*;

pub fn op_create(mpi: &mut Mpi, function: UserFn, commutes: bool, op: Out<OpId>) -> Result<()> {
    create(mpi, function, commutes, None, op)
}

pub fn mpix_op_create_x(
    mpi: &mut Mpi,
    function: UserFn,
    destructor: DestructorFn,
    commutes: bool,
    address: usize,
    op: Out<OpId>,
) -> Result<()> {
    let state = Arc::new(ExtraState { address, destructor });
    create(mpi, function.with_state(address), commutes, Some(state), op)
}

fn create(
    mpi: &mut Mpi,
    function: UserFn,
    commutes: bool,
    state: Option<Arc<ExtraState>>,
    op: Out<OpId>,
) -> Result<()> {
    if function.is_null() {
        return Err(Error::new(ErrorClass::Arg, "argument `user_fn` is a null pointer"));
    }
    op.set(mpi.objects_mut().ops.insert(OpRecord::User { function, commutes, state }));
    Ok(())
}

pub fn mpii_op_set_cxx(mpi: &mut Mpi, op: OpId, proxy: Proxy) -> Result<()> {
    if let OpRecord::User { function, .. } = mpi.objects_mut().ops.get_mut(op)? {
        function.set_proxy(proxy);
    }
    Ok(())
}

/// A pending reduction has its own copy of the function, so freeing the operation does not affect
/// it. An extra state that such a reduction still uses is released by a later MPI_Op_free.
pub fn op_free(mpi: &mut Mpi, op: Out<OpId>) -> Result<()> {
    let Objects { ops, freed_states, .. } = mpi.objects_mut();
    if let OpRecord::User { state, .. } = ops.remove(op.get()?)? {
        freed_states.extend(state);
    }
    op.set_null();
    let unused = freed_states.extract_if(.., |state| Arc::strong_count(state) == 1);
    for state in unused.filter_map(Arc::into_inner).collect::<Vec<_>>() {
        mpi.unlocked(|| state.release());
    }
    Ok(())
}

pub fn op_commutative(mpi: &mut Mpi, op: OpId) -> Result<bool> {
    Ok(match *mpi.objects().ops.get(op)? {
        OpRecord::Predefined(op) => !matches!(op, Op::Replace | Op::NoOp),
        OpRecord::User { commutes, .. } => commutes,
    })
}
