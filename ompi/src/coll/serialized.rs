//! Values of any length, between the members of a group and between two leaders. All calls block.

use opal::buffer::Buffer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Bridge, values};
use crate::core::CoreGuard;
use crate::error::failure;
use crate::request::CommId;
use crate::{Error, ErrorClass, Result};

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a Vec has room")
}

/// Bytes that follow the value are ignored.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| failure("another process has sent a damaged message"))
}

fn words(bytes: &[u8], len: usize) -> Vec<u64> {
    let mut words = vec![0; len];
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    words
}

/// Gives every member the outcome of `work`, which only the root does. The others get its error
/// as one of this `class`.
pub(crate) fn run_at_root<T: Serialize + DeserializeOwned>(
    core: &mut CoreGuard,
    (comm, root): (CommId, u32),
    class: ErrorClass,
    work: impl FnOnce(&mut CoreGuard) -> Result<T>,
) -> Result<T> {
    let own = (core.comm(comm)?.rank() == root).then(|| work(core));
    let bytes = own.as_ref().map(|own| encode(&own.as_ref().map_err(Error::to_string)));
    let bytes = bytes.unwrap_or_default();
    let mut len = [bytes.len().div_ceil(8) as u64];
    values::bcast_words(core, comm, root, &mut len)?;
    let mut words = words(&bytes, len[0] as usize);
    values::bcast_words(core, comm, root, &mut words)?;
    own.unwrap_or_else(|| {
        decode::<Result<T, String>>(bytemuck::cast_slice(&words))?
            .map_err(|why| Error::new(class, why))
    })
}

/// Every member's value, in rank order.
pub(crate) fn allgather<T: Serialize + DeserializeOwned>(
    core: &mut CoreGuard,
    comm: CommId,
    own: &T,
) -> Result<Vec<T>> {
    let own = encode(own);
    let lens = values::allgather_value(core, comm, own.len() as u64)?;
    let each = lens.iter().copied().fold(1, u64::max) as usize;
    let mut all = vec![0; each * lens.len()];
    all[core.comm(comm)?.rank() as usize * each..][..own.len()].copy_from_slice(&own);
    // SAFETY: the bytes are left alone until the call returns.
    super::allgather(core, comm, None, unsafe { Buffer::bytes(all.as_mut_ptr(), all.len()) })?;
    all.chunks(each).map(decode).collect()
}

/// Trades bytes with the other leader.
pub(crate) fn sendrecv(
    core: &mut CoreGuard,
    Bridge { comm, leader, tag }: Bridge,
    bytes: &[u8],
) -> Result<Vec<u8>> {
    let mut words = words(bytes, bytes.len().div_ceil(8));
    let len = values::sendrecv_words(core, comm, leader, tag, &mut [words.len() as u64], 1)?[0];
    Ok(bytemuck::cast_slice(&values::sendrecv_words(
        core,
        comm,
        leader,
        tag,
        &mut words,
        len as usize,
    )?)
    .to_vec())
}
