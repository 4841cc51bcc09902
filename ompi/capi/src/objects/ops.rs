//! Reduction operations, and what one means for a datatype.

use std::sync::Arc;

use ompi::coll::Reduction;
use opal::op::Op;

use super::*;
use crate::abi::predefined::OPS;

pub enum OpRecord {
    Predefined(Op),
    User { function: UserFn, commutes: bool, state: Option<Arc<ExtraState>> },
}

pub(super) fn predefined() -> impl Iterator<Item = OpRecord> {
    OPS.iter().copied().map(OpRecord::Predefined)
}

impl Mpi {
    #[inline(always)]
    pub fn reduction(&self, op: OpId, id: TypeId) -> Result<Reduction<'static>> {
        let TypeRecord { datatype, keep_alive, .. } = self.objects().types.get(id)?;
        match *self.objects().ops.get(op)? {
            OpRecord::Predefined(op) => Reduction::predefined(op, datatype),
            OpRecord::User { function, commutes, ref state } => {
                Ok(function.reduction(commutes, id, (keep_alive.clone(), state.clone()), datatype))
            }
        }
    }
}
