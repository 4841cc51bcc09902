//! Splitting a communicator by the hardware that its members are bound to.

use orte::sys::topology::Level;

use super::create;
use crate::core::CoreGuard;
use crate::request::CommId;
use crate::{Result, coll};

/// Each kind of resource under the name that hwloc has made usual, the largest first.
const KINDS: [(Level, &str); 8] = [
    (Level::Node, "hwloc://Machine"),
    (Level::Package, "hwloc://Package"),
    (Level::Numa, "hwloc://NUMANode"),
    (Level::L3, "hwloc://L3Cache"),
    (Level::L2, "hwloc://L2Cache"),
    (Level::L1, "hwloc://L1Cache"),
    (Level::Core, "hwloc://Core"),
    (Level::Hwthread, "hwloc://PU"),
];

/// A kind of hardware that processes can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource(usize);

impl Resource {
    /// A whole host.
    pub const NODE: Self = Self(0);

    /// Every kind, the largest first.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..KINDS.len()).map(Self)
    }

    /// The kind of this name, in any case, and with or without its `hwloc://`.
    pub fn named(name: &[u8]) -> Option<Self> {
        let is = |known: &str| known.as_bytes().eq_ignore_ascii_case(name);
        let found =
            Self::all().find(|kind| is(kind.name()) || is(&kind.name()["hwloc://".len()..]));
        found.or(is("mpi_shared_memory").then_some(Self::NODE))
    }

    /// The kind's name, as a URI.
    pub fn name(self) -> &'static str {
        KINDS[self.0].1
    }

    /// The instance of this kind on this host that the calling thread is confined to, if any.
    pub fn instance(self) -> Option<u32> {
        KINDS[self.0].0.confinement().map(|cpu| cpu as u32)
    }
}

/// One communicator for each instance of `resource`, of the ranks that are confined to it. A rank
/// that joins none may call [`create::split_by_host`] instead.
pub fn split_by_resource(
    core: &mut CoreGuard,
    parent: CommId,
    resource: Resource,
    key: i64,
) -> Result<Option<CommId>> {
    match create::split_by_host(core, parent, true, key)? {
        Some(node) if resource != Resource::NODE => split_host(core, node, resource.instance()),
        node => Ok(node),
    }
}

/// Splits `parent` by the largest kind of resource that does not hold all of its members.
pub fn split_by_hardware(
    core: &mut CoreGuard,
    parent: CommId,
    key: i64,
) -> Result<Option<(CommId, Resource)>> {
    let Some(node) = create::split_by_host(core, parent, true, key)? else { return Ok(None) };
    let members =
        |comm| create::groups(core, comm).map(|(a, b)| a.size() + b.map_or(0, |b| b.size()));
    if members(node)? < members(parent)? {
        return Ok(Some((node, Resource::NODE)));
    }
    let ours: [_; KINDS.len()] = std::array::from_fn(|kind| Resource(kind).instance());
    let words = ours.map(|instance| instance.unwrap_or(u32::MAX));
    let mut all = coll::allgather_value(core, node, words)?;
    if core.comm(node)?.is_inter() {
        let near = core.local_comm(node)?;
        all.extend(coll::allgather_value(core, near, words)?);
    }
    match Resource::all().find(|kind| all.iter().any(|its| its[kind.0] != words[kind.0])) {
        Some(kind) => Ok(split_host(core, node, ours[kind.0])?.map(|part| (part, kind))),
        None => core.free_comm(node).map(|()| None),
    }
}

/// Splits a communicator of one host by `instance`, keeping the order of ranks, and frees it.
fn split_host(core: &mut CoreGuard, node: CommId, instance: Option<u32>) -> Result<Option<CommId>> {
    let part = create::split(core, node, instance, 0);
    core.free_comm(node)?;
    part
}
