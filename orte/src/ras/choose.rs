//! Decides which hostfiles and host lists apply to which program, and builds the allocation that
//! they add up to.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use opal::help::{Result, read_text};
use opal::mca::{Settings, installed_prefix};

use super::hostfile::{self, HostEntry};
use super::names::Names;
use super::pool::Pool;
use super::select::Grant;
use super::view::{Available, Syntax, View};
use super::{Allocation, Candidate, Choice, Node};
use crate::cli::{App, Dialect, Hosts, Options};
use crate::util::RANK_LIMIT;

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
    // Unlike Open MPI's default file, Hydra's holds under a scheduler too.
    let is_open = grant.is_some() && !apps.iter().any(App::names_hosts);
    let common_file = sequence.map(open_mpis).or(hydras_file(options).filter(|_| is_open));
    let file_of = |app: &App| common_file.clone().or(app.hostfile.clone());

    let alone = Node { limited: false, ..names.node("localhost", "its cores")? };
    let alone: Pool = [alone].into_iter().collect();
    let nothing = Available { pool: &alone, closed_by: None, granted: false, described: false };
    let mut default = None;
    if grant.is_none() {
        default = default_file(options, settings, nothing, &names)?;
        let names_hosts = apps.iter().any(|app| file_of(app).is_some() || !app.hosts.is_empty());
        if let Some(given) = rankfile.filter(|_| default.is_none() && !names_hosts) {
            let mut nodes = file_view(&open_mpis(given), nothing, &names)?.pool.nodes;
            // Put this host first, so that `+n0` means what it does without a rankfile.
            nodes.sort_by_key(|node| !node.here);
            default = Some(View { pool: nodes.into_iter().collect(), ..View::default() });
        }
    }
    let base = match (&grant, &default) {
        (Some(Grant { pool, .. }), _) => Available {
            pool,
            closed_by: Some("the job's allocation"),
            granted: true,
            described: true,
        },
        (None, Some(View { pool, .. })) => Available { pool, ..nothing },
        (None, None) => nothing,
    };

    // If programs name different files, the slots of all those files add up.
    let mut files: HashMap<Hosts<PathBuf>, View> = HashMap::new();
    let mut from_files = Pool::default();
    for file in apps.iter().filter_map(file_of) {
        if let Entry::Vacant(entry) = files.entry(file) {
            let view = file_view(entry.key(), base, &names)?;
            view.pool.nodes.iter().try_for_each(|node| from_files.add(node).map(drop))?;
            entry.insert(view);
        }
    }
    // The nodes that are available to a program that has no file of its own.
    let common = match grant.is_none() && !files.is_empty() {
        true => Available { pool: &from_files, described: true, ..nothing },
        false => Available { described: base.described || default.is_some(), ..base },
    };

    let mut total = Total::default();
    let is_free = |app: &App| file_of(app).is_none() && app.hosts.is_empty();
    // Hydra's flags hold for all programs.
    let is_hydra = |app: &App| app.hosts.iter().any(|list| list.dialect == Dialect::Hydra);
    let confined = grant.is_some()
        && (apps.iter().any(is_hydra) || files.keys().any(|f| f.dialect == Dialect::Hydra));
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
        // In a file of programs, each line repeats the one host list that Hydra has for them all.
        if let Some(&last) = programs.last().filter(|_| is_hydra(app))
            && (&apps[programs.len() - 1].hosts, file_of(&apps[programs.len() - 1]))
                == (&app.hosts, file.clone())
        {
            programs.push(last);
            continue;
        }
        let path = file.as_ref().map(|file| file.given.to_string_lossy());
        let available = file.as_ref().map_or(common, |file| Available {
            pool: &files[file].pool,
            closed_by: path.as_deref(),
            described: true,
            ..base
        });
        let lists = app.hosts.iter().map(|list| hostfile::parse_list(&list.given, LIST));
        let entries = lists.collect::<Result<Vec<_>>>()?.concat();
        let dialect = if is_hydra(app) { Dialect::Hydra } else { app.hosts[0].dialect };
        let syntax = Syntax { dialect, list: true };
        programs.push(choices.len());
        choices.push(total.add(&View::select(&entries, LIST, syntax, available, &names)?)?);
    }

    let nodes = total.finish(grant.as_ref());
    if let Some(&free) = shared.get(&None) {
        // Hosts that are named once for the whole job are shared by all its programs.
        let is_whole = |Choice { candidates, .. }: &Choice| {
            let has_all = |it: &Candidate| !it.if_empty && it.slots == nodes[it.node].slots;
            candidates.len() == nodes.len() && candidates.iter().all(has_all)
        };
        if let Some(whole) = choices.iter().position(is_whole) {
            programs.iter_mut().filter(|it| **it == free).for_each(|it| *it = whole);
        }
        let candidates =
            (0..nodes.len()).map(|node| Candidate { node, slots: None, if_empty: false });
        choices[free].candidates = candidates.collect();
        // The default file's nodes came first, so their indexes hold.
        if let Some(View { sequence, dialect, .. }) = default.filter(|_| files.is_empty()) {
            (choices[free].sequence, choices[free].dialect) = (sequence, dialect);
        }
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

fn read(path: &Path) -> Result<Vec<HostEntry>> {
    hostfile::parse(&read_text(path)?, &path.to_string_lossy())
}

fn file_view(file: &Hosts<PathBuf>, available: Available, names: &Names) -> Result<View> {
    let syntax = Syntax { dialect: file.dialect, list: false };
    View::select(&read(&file.given)?, &file.given.to_string_lossy(), syntax, available, names)
}

/// The hostfile that a variable of Hydra's or Intel's names.
fn hydras_file(options: &Options) -> Option<Hosts<PathBuf>> {
    let variables = ["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"];
    let path = variables.iter().find_map(|name| options.variable(None, name))?;
    Some(Hosts { given: path.into(), dialect: Dialect::Hydra })
}

/// The default hostfile's nodes. Installations ship one that has only comments.
fn default_file(
    options: &Options,
    settings: &Settings,
    available: Available,
    names: &Names,
) -> Result<Option<View>> {
    let installed = || {
        let etc = installed_prefix()?.join("etc");
        let paths = ["openmpi", "prte"].map(|name| etc.join(format!("{name}-default-hostfile")));
        paths.into_iter().find(|path| path.is_file()).map(open_mpis)
    };
    let file = match settings.orte_default_hostfile.as_deref() {
        Some("none") => hydras_file(options),
        Some(path) => Some(open_mpis(path.into())),
        None => hydras_file(options).or_else(installed),
    };
    let Some(Hosts { given, dialect }) = file else { return Ok(None) };
    let (entries, syntax) = (read(&given)?, Syntax { dialect, list: false });
    (!entries.is_empty())
        .then(|| View::select(&entries, &given.to_string_lossy(), syntax, available, names))
        .transpose()
}

fn open_mpis(given: PathBuf) -> Hosts<PathBuf> {
    Hosts { given, dialect: Dialect::OpenMpi }
}

/// The nodes of all programs together.
#[derive(Default)]
struct Total {
    pool: Pool,
    /// For each node, the slots that lists give it, and those from elsewhere (`None` for its
    /// cores).
    slots: Vec<(u32, Option<u32>)>,
    /// The lines of files that have been counted: each gives its slots once, however many programs
    /// use it.
    counted: HashSet<(usize, String)>,
}

impl Total {
    fn add(&mut self, view: &View) -> Result<Choice> {
        let mut candidates = Vec::new();
        for (index, new) in view.pool.nodes.iter().enumerate() {
            let node = self.pool.include(new)?;
            self.slots.resize(self.pool.nodes.len(), (0, Some(0)));
            let (listed, other) = &mut self.slots[node];
            if new.origin.strip_prefix("from ") == Some(LIST) {
                *listed = listed.saturating_add(new.slots.unwrap_or(0));
                *other = other.filter(|_| new.slots.is_some());
            } else if self.counted.insert((node, new.origin.clone())) {
                *other = other.zip(new.slots).map(|(old, new)| old.saturating_add(new));
            }
            let old = &mut self.pool.nodes[node];
            old.max_slots = old.max_slots.into_iter().chain(new.max_slots).max();
            old.user = old.user.take().or(new.user.clone());
            old.port = old.port.or(new.port);
            old.binding = old.binding.take().or(new.binding.clone());
            let if_empty = view.if_empty.contains(&index);
            candidates.push(Candidate { node, slots: new.slots, if_empty });
        }
        let sequence =
            view.sequence.iter().map(|&(at, count)| (candidates[at].node, count)).collect();
        Ok(Choice { candidates, empty_wanted: view.empty_wanted, sequence, dialect: view.dialect })
    }

    fn finish(self, grant: Option<&Grant>) -> Vec<Node> {
        let with_slots = |(node, (listed, other)): (Node, (u32, Option<u32>))| {
            let granted = grant.and_then(|Grant { pool, .. }| {
                pool.position(&node.name).and_then(|at| pool.nodes[at].slots)
            });
            let slots = other.map(|other| other.max(listed).min(granted.unwrap_or(RANK_LIMIT)));
            Node { slots, ..node }
        };
        self.pool.nodes.into_iter().zip(self.slots).map(with_slots).collect()
    }
}
