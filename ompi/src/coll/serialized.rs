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

/// Decodes a value from the start of `bytes`, and ignores whatever follows it.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| failure("another process has sent a damaged message"))
}

/// Gives every member the root's value, which is `None` on all other members.
pub(crate) fn bcast<T: DeserializeOwned>(
    core: &mut CoreGuard,
    (comm, root): (CommId, u32),
    value: Option<impl Serialize>,
) -> Result<T> {
    let mut bytes = value.map(|value| encode(&value)).unwrap_or_default();
    let mut len = [bytes.len() as u64];
    values::bcast_slice(core, comm, root, &mut len)?;
    bytes.resize(len[0] as usize, 0);
    values::bcast_slice(core, comm, root, &mut bytes)?;
    decode(&bytes)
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
    let sent = own.as_ref().map(|own| own.as_ref().map_err(Error::to_string));
    let received: Result<T, String> = bcast(core, (comm, root), sent)?;
    own.unwrap_or_else(|| received.map_err(|why| Error::new(class, why)))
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

/// Sends `bytes` to the leader at the other end of a bridge, and returns that leader's bytes.
pub(crate) fn sendrecv(core: &mut CoreGuard, bridge: Bridge, bytes: &[u8]) -> Result<Vec<u8>> {
    let mut len = [0];
    values::sendrecv_slice(core, bridge, &mut [bytes.len() as u64], &mut len)?;
    let mut answer = vec![0; len[0] as usize];
    values::sendrecv_slice(core, bridge, &mut bytes.to_vec(), &mut answer)?;
    Ok(answer)
}
