//! The program's own reduction operations.

use opal::op::Op;

use crate::prelude::*;

pub fn op_create(mpi: &mut Mpi, function: UserFn, commutes: bool, op: Out<OpId>) -> Result<()> {
    if function.is_null() {
        return Err(Error::new(ErrorClass::Arg, "argument `user_fn` is a null pointer"));
    }
    op.set(mpi.objects_mut().ops.insert(OpRecord::User { function, commutes }));
    Ok(())
}

/// A pending reduction has its own copy of the function, so it is not affected.
pub fn op_free(mpi: &mut Mpi, op: Out<OpId>) -> Result<()> {
    mpi.objects_mut().ops.remove(op.get()?)?;
    op.set_null();
    Ok(())
}

pub fn op_commutative(mpi: &mut Mpi, op: OpId, commute: Out<bool>) -> Result<()> {
    commute.set(match *mpi.objects().ops.get(op)? {
        OpRecord::Predefined(op) => !matches!(op, Op::Replace | Op::NoOp),
        OpRecord::User { commutes, .. } => commutes,
    });
    Ok(())
}
