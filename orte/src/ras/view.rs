//! What one hostfile or host list selects from the nodes that are available.

use std::collections::{HashMap, HashSet};

use opal::help::Result;

use super::Node;
use super::hostfile::HostEntry;
use super::names::{Names, Target};
use super::pool::Pool;
use crate::cli::Dialect;
use crate::error;
use crate::util::RANK_LIMIT;

/// The nodes that a file or a list chooses among.
#[derive(Clone, Copy)]
pub struct Available<'a> {
    pub pool: &'a Pool,
    /// If no other nodes may be named, what error messages call the source of these.
    pub closed_by: Option<&'a str>,
    /// Whether the nodes' slots come from a scheduler, so that no count can raise them.
    pub granted: bool,
    /// Whether a host that is named takes its slots and other details from these nodes. If not, the
    /// nodes serve only `+nK` and `+e`.
    pub described: bool,
}

/// How a file or a list is read.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub dialect: Dialect,
    /// Whether the text is a host list, where a bare host that is not among the available nodes has
    /// one slot, and not one for each core.
    pub list: bool,
}

#[derive(Default, Clone)]
pub struct View {
    pub pool: Pool,
    /// The nodes, by index, that are there only for `+e`.
    pub if_empty: HashSet<usize>,
    /// How many of those are wanted; `None` is all.
    pub empty_wanted: Option<u32>,
    /// The index of each entry's node, and the count that the entry has for Hydra.
    pub sequence: Vec<(usize, u32)>,
    pub dialect: Dialect,
}

impl View {
    /// `source` is the file or flag that `entries` come from.
    pub fn select(
        entries: &[HostEntry],
        source: &str,
        mut syntax: Syntax,
        available: Available,
        names: &Names,
    ) -> Result<Self> {
        // Hydra would refuse these words, so the file is Open MPI's.
        if syntax.dialect == Dialect::Either
            && entries.iter().any(|it| it.fixed || it.max_slots.is_some())
        {
            syntax.dialect = Dialect::OpenMpi;
        }
        let resolve = |entry: &HostEntry| available.resolve(entry, syntax, names);
        let mut excluded = HashSet::new();
        for entry in entries.iter().filter(|entry| entry.excluded) {
            // Excluding a host that is not available is no error.
            let node = Available { closed_by: None, ..available }.resolve(entry, syntax, names)?;
            excluded.insert(node.name.to_ascii_lowercase());
        }
        let is_wanted = |node: &Node| !excluded.contains(&node.name.to_ascii_lowercase());
        let (empty, named): (Vec<_>, Vec<_>) = (entries.iter())
            .filter(|entry| !entry.excluded)
            .partition(|entry| matches!(entry.target, Target::Empty(_)));

        let mut view = Self { dialect: syntax.dialect, ..Self::default() };
        let mut entry_of: HashMap<usize, HostEntry> = HashMap::new();
        for &entry in &named {
            let node = resolve(entry)?;
            if is_wanted(&node) {
                let at = view.pool.include(&node)?;
                view.sequence.push((at, entry.slots.unwrap_or(1)));
                let merged =
                    entry_of.remove(&at).map_or(Ok(entry.clone()), |old| merge(old, entry));
                entry_of.insert(at, merged.map_err(|error| error.at(&entry.place))?);
            }
        }
        let only_excludes = named.is_empty() && !excluded.is_empty();
        if only_excludes || !empty.is_empty() {
            for node in available.pool.nodes.iter().filter(|node| is_wanted(node)) {
                let at = view.pool.include(node)?;
                if let Some(&entry) = empty.first().filter(|_| !entry_of.contains_key(&at)) {
                    entry_of.insert(at, entry.clone());
                    view.if_empty.insert(at);
                }
            }
            view.empty_wanted = empty.iter().try_fold(0u32, |sum, entry| match entry.target {
                Target::Empty(Some(count)) => Some(sum.saturating_add(count)),
                _ => None,
            });
        }
        for (at, entry) in entry_of {
            amend(&mut view.pool.nodes[at], entry, syntax.dialect, available.granted);
        }
        if view.pool.nodes.is_empty() {
            return Err(error!(
                "{source}: it leaves no host to run on; name one, such as localhost"
            ));
        }
        Ok(view)
    }
}

impl Available<'_> {
    fn resolve(&self, entry: &HostEntry, syntax: Syntax, names: &Names) -> Result<Node> {
        let HostEntry { target, place, .. } = entry;
        let found = self.pool.find(target, names).map_err(|error| error.at(place))?;
        match (found, self.closed_by) {
            (Some(at), _) if self.described || !matches!(target, Target::Named(_)) => {
                Ok(self.pool.nodes[at].clone())
            }
            (_, Some(owner)) => Err(error!(
                "{place}: {target} is not in {owner} ({}); choose among those hosts",
                self.pool
            )),
            _ => Ok(Node {
                slots: (syntax.list && !entry.all_cores).then_some(1),
                ..names.node(&target.to_string(), place)?
            }),
        }
    }
}

/// Merges two entries for the same host.
fn merge(old: HostEntry, new: &HostEntry) -> Result<HostEntry> {
    let first = &old.place;
    if old.fixed && new.fixed {
        return Err(error!("this host's slots are set at {first} already; keep one line"));
    }
    let differs = old.user.is_some() && new.user.is_some() && old.user != new.user;
    if differs || old.port.zip(new.port).is_some_and(|(old, new)| old != new) {
        return Err(error!("this host has another user or port at {first}; give it one of each"));
    }
    let slots = old.slots.unwrap_or(1) + new.slots.unwrap_or(1);
    let max_slots = old.max_slots.into_iter().chain(new.max_slots).max();
    let limit = max_slots.unwrap_or(RANK_LIMIT);
    if slots > limit {
        return Err(error!(
            "this gives the host {slots} slots, over its limit of {limit}; give fewer"
        ));
    }
    Ok(HostEntry {
        slots: Some(slots),
        fixed: old.fixed || new.fixed,
        max_slots,
        user: old.user.or(new.user.clone()),
        port: old.port.or(new.port),
        binding: old.binding.or(new.binding.clone()),
        ..old
    })
}

/// Applies what a file or a list says of a node.
fn amend(node: &mut Node, entry: HostEntry, dialect: Dialect, granted: bool) {
    if let Some(slots) =
        entry.slots.or((dialect == Dialect::Hydra && !entry.all_cores).then_some(1))
        && !(granted && node.slots.is_some_and(|given| given < slots))
    {
        (node.slots, node.origin) = (Some(slots), format!("from {}", entry.place));
    }
    node.limited = entry.fixed || dialect == Dialect::OpenMpi;
    node.binding = entry.binding.or(node.binding.take());
    node.max_slots = node.max_slots.into_iter().chain(entry.max_slots).min();
    node.user = entry.user.or(node.user.take());
    node.port = entry.port.or(node.port);
}
