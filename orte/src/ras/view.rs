//! What one hostfile or host list selects from the nodes that are available.

use std::collections::{HashMap, HashSet};

use opal::help::Result;

use super::Node;
use super::hostfile::Mention;
use super::names::{Names, Target};
use super::pool::Pool;
use crate::cli::Dialect;
use crate::error;
use crate::util::RANK_LIMIT;

/// The nodes that a file or a list chooses among.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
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
pub struct Reading {
    pub dialect: Dialect,
    /// Whether the text is a host list, where a bare host that is not among the available nodes has
    /// one slot, and not one for each core.
    pub list: bool,
}

#[derive(Default, Clone)]
pub struct View {
    pub pool: Pool,
    /// The nodes, by index, that are there only for `+e`.
    pub spare: HashSet<usize>,
    /// How many of those are wanted; `None` is all.
    pub spares: Option<u32>,
    /// The index of each entry's node, and the count that the entry has for Hydra.
    pub sequence: Vec<(usize, u32)>,
    pub dialect: Dialect,
}

impl View {
    /// `source` is the file or flag that `mentions` come from.
    pub fn select(
        mentions: &[Mention],
        source: &str,
        mut reading: Reading,
        offer: Offer,
        names: &Names,
    ) -> Result<Self> {
        // Hydra would refuse these words, so the file is Open MPI's.
        if reading.dialect == Dialect::Either
            && mentions.iter().any(|it| it.fixed || it.most.is_some())
        {
            reading.dialect = Dialect::OpenMpi;
        }
        let resolve = |mention: &Mention| offer.resolve(mention, reading, names);
        let mut excluded = HashSet::new();
        for mention in mentions.iter().filter(|mention| mention.excluded) {
            // Excluding a host that is not available is no error.
            let node = Offer { closed_by: None, ..offer }.resolve(mention, reading, names)?;
            excluded.insert(node.name.to_ascii_lowercase());
        }
        let is_wanted = |node: &Node| !excluded.contains(&node.name.to_ascii_lowercase());
        let (empty, named): (Vec<_>, Vec<_>) = (mentions.iter())
            .filter(|mention| !mention.excluded)
            .partition(|mention| matches!(mention.target, Target::Empty(_)));

        let mut view = Self { dialect: reading.dialect, ..Self::default() };
        let mut said: HashMap<usize, Mention> = HashMap::new();
        for &mention in &named {
            let node = resolve(mention)?;
            if is_wanted(&node) {
                let at = view.pool.include(&node)?;
                view.sequence.push((at, mention.slots.unwrap_or(1)));
                let merged =
                    said.remove(&at).map_or(Ok(mention.clone()), |old| merge(old, mention));
                said.insert(at, merged.map_err(|error| error.at(&mention.place))?);
            }
        }
        let only_excludes = named.is_empty() && !excluded.is_empty();
        if only_excludes || !empty.is_empty() {
            for node in offer.pool.nodes.iter().filter(|node| is_wanted(node)) {
                let at = view.pool.include(node)?;
                if let Some(&mention) = empty.first().filter(|_| !said.contains_key(&at)) {
                    said.insert(at, mention.clone());
                    view.spare.insert(at);
                }
            }
            view.spares = empty.iter().try_fold(0u32, |sum, mention| match mention.target {
                Target::Empty(Some(count)) => Some(sum.saturating_add(count)),
                _ => None,
            });
        }
        for (at, mention) in said {
            amend(&mut view.pool.nodes[at], mention, reading.dialect, offer.granted);
        }
        if view.pool.nodes.is_empty() {
            return Err(error!(
                "{source}: it leaves no host to run on; name one, such as localhost"
            ));
        }
        Ok(view)
    }
}

impl Offer<'_> {
    fn resolve(&self, mention: &Mention, reading: Reading, names: &Names) -> Result<Node> {
        let Mention { target, place, .. } = mention;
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
                slots: (reading.list && !mention.all_cores).then_some(1),
                ..names.node(&target.to_string(), place)?
            }),
        }
    }
}

/// Merges two entries for the same host.
fn merge(old: Mention, new: &Mention) -> Result<Mention> {
    let first = &old.place;
    if old.fixed && new.fixed {
        return Err(error!("this host's slots are set at {first} already; keep one line"));
    }
    let differs = old.user.is_some() && new.user.is_some() && old.user != new.user;
    if differs || old.port.zip(new.port).is_some_and(|(old, new)| old != new) {
        return Err(error!("this host has another user or port at {first}; give it one of each"));
    }
    let slots = old.slots.unwrap_or(1) + new.slots.unwrap_or(1);
    let most = old.most.into_iter().chain(new.most).max();
    let limit = most.unwrap_or(RANK_LIMIT);
    if slots > limit {
        return Err(error!(
            "this gives the host {slots} slots, over its limit of {limit}; give fewer"
        ));
    }
    Ok(Mention {
        slots: Some(slots),
        fixed: old.fixed || new.fixed,
        most,
        user: old.user.or(new.user.clone()),
        port: old.port.or(new.port),
        binding: old.binding.or(new.binding.clone()),
        ..old
    })
}

/// Applies what a file or a list says of a node.
fn amend(node: &mut Node, said: Mention, dialect: Dialect, granted: bool) {
    if let Some(slots) = said.slots.or((dialect == Dialect::Hydra && !said.all_cores).then_some(1))
        && !(granted && node.slots.is_some_and(|given| given < slots))
    {
        (node.slots, node.origin) = (Some(slots), format!("from {}", said.place));
    }
    node.limited = said.fixed || dialect == Dialect::OpenMpi;
    node.binding = said.binding.or(node.binding.take());
    node.most = node.most.into_iter().chain(said.most).min();
    node.user = said.user.or(node.user.take());
    node.port = said.port.or(node.port);
}
