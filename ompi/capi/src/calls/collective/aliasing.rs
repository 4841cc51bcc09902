//! Refuses a collective that is given the same memory to send from and to receive into.
//!
//! The standard asks for MPI_IN_PLACE there. Only what MPICH refuses is refused here, so a program that
//! runs on MPICH is never stopped. The engine gives the right result for such buffers in any case.

use crate::prelude::*;

/// MPICH's switch for its own check, which the scripts of programs with this mistake already set.
const SWITCH: &str = "MPIR_CVAR_COLL_ALIAS_CHECK";

/// Fails if this rank's `own` data, unless it is in place, starts where `other` does.
#[inline(always)]
pub(super) fn check(own: Option<&Buffer>, other: &Buffer) -> Result<()> {
    match own {
        Some(own) if own.aliases(other) && !own.is_empty() && !other.is_empty() => refuse(),
        _ => Ok(()),
    }
}

/// Fails if this rank's `own` data starts at the block of `rank` in a buffer of `ranks` equal
/// blocks.
pub(super) fn check_block(
    own: Option<&Buffer>,
    whole: &Buffer,
    rank: usize,
    ranks: usize,
) -> Result<()> {
    let len = whole.len() / ranks;
    check(own.filter(|own| own.len() == len), &whole.window(rank * len, len))
}

#[cold]
#[inline(never)]
fn refuse() -> Result<()> {
    let is_off = |value: String| matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off");
    if std::env::var(SWITCH).is_ok_and(is_off) {
        return Ok(());
    }
    let why = format_args!(
        "the send and receive buffers are the same memory; pass MPI_IN_PLACE for one, or set {SWITCH}=0"
    );
    Err(Error::new(ErrorClass::Buffer, why))
}
