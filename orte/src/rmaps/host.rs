//! Works out how many ranks each node takes, from the allocation, the hardware and the policy.
//! Knows nothing of programs.

use opal::help::Result;

use super::policy::{Policy, Spread};
use crate::error;
use crate::ras::{Allocation, Node};
use crate::sys::topology::{Level, Topology};
use crate::util::counted;

/// The topologies of all nodes, less the CPUs outside the policy's set. Consecutive nodes with
/// equal topologies share one entry, which is their *kind*.
pub struct Hardware {
    /// An error matters only if such a node is used.
    kinds: Vec<Result<Topology>>,
    kind_of: Vec<usize>,
}

impl Hardware {
    pub fn new<'a>(topologies: impl Iterator<Item = &'a Topology>, policy: &Policy) -> Self {
        let mut hardware = Self { kinds: Vec::new(), kind_of: Vec::new() };
        let mut last: Option<&Topology> = None;
        for whole in topologies {
            if !last.replace(whole).is_some_and(|last| std::ptr::eq(last, whole) || last == whole) {
                hardware.kinds.push(match &policy.cpu_set {
                    Some(chosen) => whole.only(chosen, policy.unit()),
                    None => Ok(whole.clone()),
                });
            }
            hardware.kind_of.push(hardware.kinds.len() - 1);
        }
        hardware
    }

    /// A node's kind and topology.
    pub fn of(&self, node: usize) -> Result<(usize, &Topology)> {
        let kind = self.kind_of[node];
        Ok((kind, self.kinds[kind].as_ref().map_err(Clone::clone)?))
    }
}

pub struct Host<'a> {
    pub node: &'a Node,
    pub slots: u32,
    /// How many ranks the node gets when no `-n` is given.
    pub share: u32,
    /// How many objects the node has of the kind that ranks are mapped to, or 1 if that does not
    /// matter.
    pub objects: u32,
    /// Whether the node may run more ranks than it has slots.
    pub may_oversubscribe: bool,
}

impl<'a> Host<'a> {
    pub fn all(
        allocation: &'a Allocation,
        hardware: &Hardware,
        policy: &Policy,
    ) -> Result<Vec<Self>> {
        let host = |(index, node): (usize, &'a Node)| {
            let topology =
                || hardware.of(index).map(|of| of.1).map_err(|error| error.at(&node.name));
            let slots = node
                .slots
                .or(policy.default_slots)
                .map_or_else(|| topology().map(|t| t.slots(policy.unit())), Ok)?;
            let objects = match policy.counts_objects() {
                true => topology()?.objects(policy.map_by.unwrap_or(Level::Node)).len() as u32,
                false => 1,
            };
            let cpus = slots.saturating_mul(allocation.cpus_per_slot);
            let listed = policy.cpu_set.as_ref().filter(|_| policy.is_cpu_list);
            let cpus = listed.map_or(cpus, |listed| cpus.min(listed.len() as u32));
            let share = match (policy.per_object, policy.per_host.or(policy.per_node)) {
                (Some(each), _) => {
                    each.saturating_mul(objects).min(policy.per_host.unwrap_or(u32::MAX))
                }
                (None, _) if policy.per_cpu => topology()?.slots(policy.unit()),
                (None, Some(each)) => each,
                (None, None) => (cpus / policy.cpus_per_rank.unwrap_or(1)).clamp(1, slots.max(1)),
            };
            // Hydra's ways of placing ranks ignore slots.
            let is_hydra = policy.takes_turns() || matches!(policy.spread, Spread::Vector(_));
            let may_oversubscribe = policy.oversubscribe.unwrap_or(!node.limited || is_hydra);
            Ok(Self { node, slots, share, objects, may_oversubscribe })
        };
        allocation.nodes.iter().enumerate().map(host).collect()
    }

    /// Whether [`admit`](Self::admit) would succeed.
    pub fn has_room_for(&self, ranks: u32) -> bool {
        self.node.max_slots.is_none_or(|max_slots| ranks <= max_slots)
            && (ranks <= self.slots || self.may_oversubscribe)
    }

    /// Fails unless the node may run this many ranks.
    pub fn admit(&self, ranks: u32) -> Result<()> {
        let Node { name, origin, max_slots, .. } = self.node;
        if let Some(max_slots) = max_slots.filter(|&max_slots| ranks > max_slots) {
            return Err(error!(
                "{ranks} ranks are asked for, but {name} has max_slots={max_slots} ({origin}); raise \
                 that, or ask for fewer"
            ));
        }
        if ranks > self.slots && !self.may_oversubscribe {
            return Err(error!(
                "{ranks} ranks are asked for, but {name} has {} ({origin}); add --oversubscribe to \
                 run them anyway",
                counted(self.slots, "slot")
            ));
        }
        Ok(())
    }
}
