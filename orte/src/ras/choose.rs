//! Which hostfiles and host lists hold for which program, and the allocation that they add up to.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use opal::help::{Result, read_text};
use opal::mca::Settings;

use super::hostfile::{self, Mention};
use super::names::Names;
use super::pool::Pool;
use super::select::Grant;
use super::view::{Dialect, Offer, View};
use super::{Allocation, Choice, Node, Seat};
use crate::cli::{App, Hosts, Options, RANK_LIMIT};

/// What errors call a host list.
const LIST: &str = "--host";

pub fn apply(
    grant: Option<Grant>,
    options: &Options,
    settings: &Settings,
    names: Names,
) -> Result<Allocation> {
    let apps = &options.apps;
    let (rankfile, sequence) = (options.rankfile(settings), options.sequence_file(settings));
    let sequence = sequence.map(|given| Hosts { given, hydra: false });
    let file_of = |app: &App| sequence.clone().or(app.hostfile.clone());

    let alone = Node { limited: false, ..names.node("localhost", "its cores")? };
    let alone: Pool = [alone].into_iter().collect();
    let nothing = Offer { pool: &alone, closed_by: None, granted: false, described: false };
    let mut default = None;
    if grant.is_none() {
        default = default_file(settings, nothing, &names)?;
        let names_hosts = apps.iter().any(|app| file_of(app).is_some() || !app.hosts.is_empty());
        if let Some(given) = rankfile.filter(|_| default.is_none() && !names_hosts) {
            let mut nodes = file_view(&Hosts { given, hydra: false }, nothing, &names)?.pool.nodes;
            // This keeps the meaning of +n0.
            nodes.sort_by_key(|node| !node.here);
            default = Some(View { pool: nodes.into_iter().collect(), ..View::default() });
        }
    }
    let base = match (&grant, &default) {
        (Some(Grant { pool, .. }), _) => {
            Offer { pool, closed_by: Some("the job's allocation"), granted: true, described: true }
        }
        (None, Some(View { pool, .. })) => Offer { pool, ..nothing },
        (None, None) => nothing,
    };

    // Programs that name different files bring the slots of each.
    let mut files: HashMap<Hosts<PathBuf>, View> = HashMap::new();
    let mut filed = Pool::default();
    for file in apps.iter().filter_map(file_of) {
        if let Entry::Vacant(entry) = files.entry(file) {
            let view = file_view(entry.key(), base, &names)?;
            view.pool.nodes.iter().try_for_each(|node| filed.add(node).map(drop))?;
            entry.insert(view);
        }
    }
    // What is on offer to a program that has no file of its own.
    let common = match grant.is_none() && !files.is_empty() {
        true => Offer { pool: &filed, described: true, ..nothing },
        false => Offer { described: base.described || default.is_some(), ..base },
    };

    let mut total = Total::default();
    let is_free = |app: &App| file_of(app).is_none() && app.hosts.is_empty();
    // Hydra's flags hold for all programs.
    let is_hydra = |app: &App| app.hosts.iter().any(|list| list.hydra);
    let confined = grant.is_some() && (apps.iter().any(is_hydra) || files.keys().any(|f| f.hydra));
    if apps.iter().all(is_free) || (apps.iter().any(is_free) && common.described && !confined) {
        total.add(&View { pool: common.pool.clone(), ..View::default() })?;
    }

    let mut choices = Vec::new();
    let mut shared: HashMap<Option<Hosts<PathBuf>>, usize> = HashMap::new();
    let mut programs = Vec::new();
    for app in apps {
        let file = file_of(app);
        if app.hosts.is_empty() {
            let index = *shared.entry(file.clone()).or_insert(choices.len());
            if index == choices.len() {
                choices.push(file.map_or(Ok(Choice::default()), |file| total.add(&files[&file]))?);
            }
            programs.push(index);
            continue;
        }
        let path = file.as_ref().map(|file| file.given.to_string_lossy());
        let offer = file.as_ref().map_or(common, |file| Offer {
            pool: &files[file].pool,
            closed_by: path.as_deref(),
            described: true,
            ..base
        });
        let lists = app.hosts.iter().map(|list| hostfile::parse_list(&list.given, LIST));
        let mentions = lists.collect::<Result<Vec<_>>>()?.concat();
        let dialect = Dialect { hydra: is_hydra(app), list: true };
        programs.push(choices.len());
        choices.push(total.add(&View::select(&mentions, LIST, dialect, offer, &names)?)?);
    }

    let nodes = total.finish(grant.as_ref());
    if let Some(&free) = shared.get(&None) {
        // Hosts that are named once for the whole job are shared by all its programs.
        let is_whole = |Choice { seats, .. }: &Choice| {
            let has_all = |seat: &Seat| !seat.spare && seat.slots == nodes[seat.node].slots;
            seats.len() == nodes.len() && seats.iter().all(has_all)
        };
        if let Some(whole) = choices.iter().position(is_whole) {
            programs
                .iter_mut()
                .filter(|choice| **choice == free)
                .for_each(|choice| *choice = whole);
        }
        let seats = (0..nodes.len()).map(|node| Seat { node, slots: None, spare: false });
        choices[free].seats = seats.collect();
        // The default file's nodes came first, so their indexes hold.
        let default = default.filter(|_| files.is_empty());
        choices[free].sequence = default.map(|view| view.sequence).unwrap_or_default();
    }
    Ok(Allocation {
        nodes,
        scheduler: grant.as_ref().map(|grant| grant.scheduler),
        cpus_per_slot: grant.map_or(1, |grant| grant.cpus_per_slot),
        choices,
        programs,
        names,
    })
}

fn read(path: &Path) -> Result<Vec<Mention>> {
    hostfile::parse(&read_text(path)?, &path.to_string_lossy())
}

fn file_view(file: &Hosts<PathBuf>, offer: Offer, names: &Names) -> Result<View> {
    let dialect = Dialect { hydra: file.hydra, list: false };
    View::select(&read(&file.given)?, &file.given.to_string_lossy(), dialect, offer, names)
}

/// The default hostfile's nodes. Installations ship one that has only comments.
fn default_file(settings: &Settings, offer: Offer, names: &Names) -> Result<Option<View>> {
    let parameter = settings.orte_default_hostfile.clone().filter(|path| path != "none");
    let variable = std::env::var("HYDRA_HOST_FILE").ok().filter(|path| !path.is_empty());
    let dialect = Dialect { hydra: parameter.is_none(), list: false };
    let Some(path) = parameter.or(variable) else { return Ok(None) };
    let mentions = read(path.as_ref())?;
    (!mentions.is_empty())
        .then(|| View::select(&mentions, &path, dialect, offer, names))
        .transpose()
}

/// The nodes of all programs together.
#[derive(Default)]
struct Total {
    pool: Pool,
    /// For each node, the slots that lists give it, and those from elsewhere (`None` for its cores).
    slots: Vec<(u32, Option<u32>)>,
    /// A line of a file gives its slots once, however many programs come by it.
    counted: HashSet<(usize, String)>,
}

impl Total {
    fn add(&mut self, view: &View) -> Result<Choice> {
        let mut seats = Vec::new();
        for (index, new) in view.pool.nodes.iter().enumerate() {
            let node = self.pool.include(new)?;
            self.slots.resize(self.pool.nodes.len(), (0, Some(0)));
            let (listed, other) = &mut self.slots[node];
            if new.origin.strip_prefix("from ") == Some(LIST) {
                *listed = listed.saturating_add(new.slots.unwrap_or(1));
            } else if self.counted.insert((node, new.origin.clone())) {
                *other = other.zip(new.slots).map(|(old, new)| old.saturating_add(new));
            }
            let old = &mut self.pool.nodes[node];
            old.most = old.most.into_iter().chain(new.most).max();
            old.user = old.user.take().or(new.user.clone());
            old.port = old.port.or(new.port);
            seats.push(Seat { node, slots: new.slots, spare: view.spare.contains(&index) });
        }
        let sequence = view.sequence.iter().map(|&index| seats[index].node).collect();
        Ok(Choice { seats, spares: view.spares, sequence })
    }

    fn finish(self, grant: Option<&Grant>) -> Vec<Node> {
        let settle = |(node, (listed, other)): (Node, (u32, Option<u32>))| {
            let granted = grant.and_then(|Grant { pool, .. }| {
                pool.position(&node.name).and_then(|at| pool.nodes[at].slots)
            });
            let slots = other.map(|other| other.max(listed).min(granted.unwrap_or(RANK_LIMIT)));
            Node { slots, ..node }
        };
        self.pool.nodes.into_iter().zip(self.slots).map(settle).collect()
    }
}
