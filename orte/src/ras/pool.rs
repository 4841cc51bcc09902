//! An ordered set of nodes, each host once, within the limits on hosts and slots.

use std::collections::HashMap;
use std::fmt::{self, Display};

use opal::help::Result;

use super::Node;
use super::names::{Names, Target};
use crate::error;
use crate::util::{NODE_LIMIT, RANK_LIMIT};

#[derive(Debug, Default, Clone)]
pub struct Pool {
    pub nodes: Vec<Node>,
    index: HashMap<String, usize>,
}

impl Pool {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.index.get(&name.to_ascii_lowercase()).copied()
    }

    /// The node that a name or `+nK` stands for.
    pub fn find(&self, target: &Target, names: &Names) -> Result<Option<usize>> {
        match *target {
            Target::Named(ref name) => Ok(self.position(names.name(name))),
            Target::Numbered(number) if number < self.nodes.len() => Ok(Some(number)),
            Target::Numbered(_) => Err(error!(
                "there is no host {target}; the allocation has +n0 to +n{}",
                self.nodes.len().saturating_sub(1)
            )),
            Target::Empty(_) => Err(error!("+e cannot stand here; write a name or +nK")),
        }
    }

    /// The index of `node`'s host, which is added if it is new.
    pub fn include(&mut self, node: &Node) -> Result<usize> {
        if let Some(at) = self.position(&node.name) {
            return Ok(at);
        }
        if self.nodes.len() == NODE_LIMIT {
            return Err(error!(
                "a job has at most {NODE_LIMIT} hosts ({}); name fewer",
                node.origin
            ));
        }
        self.index.insert(node.name.to_ascii_lowercase(), self.nodes.len());
        self.nodes.push(node.clone());
        Ok(self.nodes.len() - 1)
    }

    /// Adds a node, or adds its slots to those that its host has. Returns whether the host is new.
    pub fn add(&mut self, node: &Node) -> Result<bool> {
        let known = self.nodes.len();
        let at = self.include(node)?;
        if at < known {
            let old = &mut self.nodes[at];
            old.slots = old.slots.zip(node.slots).map(|(old, new)| old + new);
            if old.slots.is_some_and(|slots| slots > RANK_LIMIT) {
                let Node { name, origin, .. } = node;
                return Err(error!("{name} has over {RANK_LIMIT} slots ({origin}); give it fewer"));
            }
        }
        Ok(at == known)
    }

    /// The sum of the nodes' slot counts.
    pub fn slots(&self) -> u64 {
        self.nodes.iter().filter_map(|node| node.slots).map(u64::from).sum()
    }
}

/// Collects nodes that are known to be distinct.
impl FromIterator<Node> for Pool {
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        let nodes: Vec<Node> = nodes.into_iter().collect();
        let index = nodes.iter().map(|node| node.name.to_ascii_lowercase()).zip(0..).collect();
        Self { nodes, index }
    }
}

/// The first few names.
impl Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.nodes.iter().take(4).map(|node| node.name.as_str()).collect();
        f.write_str(&shown.join(", "))?;
        match self.nodes.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
