//! How a host's CPUs are grouped into cores, caches, packages and NUMA nodes, as `/sys` tells it.
//! It holds only CPUs that the job may use, and knows nothing of ranks.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use opal::help::Result;
use serde::{Deserialize, Serialize};

use crate::error;

/// A kind of object that holds CPUs.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Hwthread,
    Core,
    L1,
    L2,
    L3,
    Numa,
    Package,
    Node,
}

impl Level {
    /// The first CPU of the one object of this kind that holds all of our affinity mask.
    pub fn confinement(self) -> Option<usize> {
        let cpus = opal::cpus::allowed();
        let Some(&first) = cpus.first() else { return (self == Self::Node).then_some(0) };
        let directory = Path::new(CPUS).join(format!("cpu{first}"));
        let Some(shared) = siblings(&directory, self) else { return Some(0) };
        let confined = cpus[1..].iter().all(|cpu| shared.contains(cpu));
        confined.then(|| shared.first().copied().unwrap_or(first))
    }
}

const CPUS: &str = "/sys/devices/system/cpu";

const LEVELS: [Level; 8] = {
    use Level::*;
    [Hwthread, Core, L1, L2, L3, Numa, Package, Node]
};

/// CPUs by the kernel's numbers, ascending.
pub(crate) type Cpus = Vec<usize>;

/// One host's CPUs. A daemon sends its own to the head.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Topology {
    /// For each level, the CPUs of each object. Objects are in the order of the tree, as in hwloc:
    /// package by package, and within each by NUMA node, cache and core.
    levels: [Vec<Cpus>; LEVELS.len()],
    /// How many CPUs can run at once under the cgroup's quota.
    pub usable: usize,
}

impl Topology {
    /// The CPUs of our affinity mask.
    pub fn of_this_host() -> Self {
        let usable = opal::cpus::usable();
        let mut cpus = opal::cpus::allowed();
        if cpus.is_empty() {
            cpus.extend(0..usable);
        }
        Self::read(Path::new(CPUS), &cpus, usable)
    }

    /// `root` is the directory of `cpu0`, `cpu1` and so on.
    fn read(root: &Path, cpus: &[usize], usable: usize) -> Self {
        // Finds the objects of a level. Each comes with its lowest CPU, even if the job may not use
        // that CPU.
        let group = |level| {
            let mut objects = Vec::new();
            let mut left = cpus.to_vec();
            while let Some(&first) = left.first() {
                let shared = siblings(&root.join(format!("cpu{first}")), level);
                let (object, rest): (Cpus, Cpus) = left.iter().partition(|&&cpu| {
                    cpu == first || shared.as_ref().is_none_or(|shared| shared.contains(&cpu))
                });
                objects
                    .push((shared.map_or(0, |all| all.first().copied().unwrap_or(first)), object));
                left = rest;
            }
            objects
        };
        let levels = LEVELS.map(group);
        // A CPU's place in the tree: its package, and then each smaller object that holds it.
        let mut places: HashMap<usize, Vec<usize>> = HashMap::new();
        for (lowest, object) in levels.iter().rev().flatten() {
            object.iter().for_each(|&cpu| places.entry(cpu).or_default().push(*lowest));
        }
        let in_order = |mut objects: Vec<(usize, Cpus)>| {
            objects.sort_by_key(|(_, object)| &places[&object[0]]);
            objects.into_iter().map(|(_, object)| object).collect()
        };
        Self { levels: levels.map(in_order), usable }
    }

    /// This topology with only the `chosen` objects of the kind `unit`, which are renumbered in
    /// that order.
    pub fn only(&self, chosen: &[usize], unit: Level) -> Result<Self> {
        let units = self.objects(unit);
        let missing = |index| {
            error!("--cpu-set: there is no core {index}; this job may use 0 to {}", units.len() - 1)
        };
        let chosen =
            chosen.iter().map(|&index| units.get(index).cloned().ok_or_else(|| missing(index)));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let kept = chosen.concat();
        let mut narrow = self.retain(|cpu| kept.contains(&cpu)).ok_or_else(|| missing(0))?;
        narrow.levels[unit as usize] = chosen;
        Ok(narrow)
    }

    /// This topology with only the CPUs that are kept, or `None` if no CPU is.
    pub fn retain(&self, is_kept: impl Fn(usize) -> bool) -> Option<Self> {
        let narrow = |level| {
            let mut objects = self.objects(level).to_vec();
            objects.iter_mut().for_each(|cpus| cpus.retain(|&cpu| is_kept(cpu)));
            objects.retain(|cpus| !cpus.is_empty());
            objects
        };
        let levels = LEVELS.map(narrow);
        let usable = self.usable.min(levels[Level::Node as usize].first()?.len());
        Some(Self { levels, usable })
    }

    /// The object of a kind that holds one of this host's CPUs.
    pub fn object_of(&self, level: Level, cpu: usize) -> &Cpus {
        let holder = self.objects(level).iter().find(|cpus| cpus.binary_search(&cpu).is_ok());
        holder.unwrap_or(self.cpus())
    }

    pub fn cpus(&self) -> &Cpus {
        &self.objects(Level::Node)[0]
    }

    /// The slots of a host that nobody gave a count for.
    pub fn slots(&self, unit: Level) -> u32 {
        self.objects(unit).len().min(self.usable) as u32
    }

    /// The CPUs of each object of a kind.
    pub fn objects(&self, level: Level) -> &[Cpus] {
        &self.levels[level as usize]
    }
}

/// The CPUs that share an object with the CPU whose `/sys` directory is given; `None` means all.
/// Where the system does not say, a CPU is a core of its own and shares every larger object.
fn siblings(directory: &Path, level: Level) -> Option<Cpus> {
    let list = |path: PathBuf| parse_list(&fs::read_to_string(path).ok()?);
    let cache = |wanted: usize| {
        // Caches are numbered in the order of their levels, with one or two on each.
        let caches = (wanted - 1..2 * wanted).map(|at| directory.join(format!("cache/index{at}")));
        let found = caches.rev().find(|cache| list(cache.join("level")) == Some(vec![wanted]))?;
        list(found.join("shared_cpu_list"))
    };
    match level {
        Level::Hwthread => Some(Vec::new()),
        Level::Core => {
            Some(list(directory.join("topology/thread_siblings_list")).unwrap_or_default())
        }
        Level::L1 => cache(1),
        Level::L2 => cache(2),
        Level::L3 => cache(3),
        Level::Numa => (fs::read_dir(directory).ok()?.flatten())
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("node"))
            .find_map(|node| list(node.path().join("cpulist"))),
        Level::Package => list(directory.join("topology/core_siblings_list")),
        Level::Node => None,
    }
}

/// Reads a list such as `0-3,8`, as the first and last of each range.
pub(crate) fn parse_ranges(text: &str) -> Option<Vec<(usize, usize)>> {
    let ranges = text.split(',').map(str::trim).map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.parse::<u16>().ok()?, last.parse::<u16>().ok()?);
        (first <= last).then_some((first.into(), last.into()))
    });
    ranges.collect()
}

/// Reads a list such as `0-3,8`.
pub(crate) fn parse_list(text: &str) -> Option<Cpus> {
    let mut cpus = parse_sequence(text)?;
    cpus.sort_unstable();
    Some(cpus)
}

/// Reads a list such as `8,0-3` in the order in which it is written, keeping each number once.
pub(crate) fn parse_sequence(text: &str) -> Option<Vec<usize>> {
    let mut seen = HashSet::new();
    let numbers = parse_ranges(text)?.into_iter().flat_map(|(first, last)| first..=last);
    Some(numbers.filter(|&number| seen.insert(number)).collect())
}

/// Writes a list such as `0-3,8`.
pub(crate) fn format_list(cpus: &[usize]) -> String {
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

/// These `cpus` of two packages of two cores, where core N has the threads N and N + 4.
#[cfg(test)]
pub(crate) fn two_packages(cpus: &[usize], usable: usize) -> Topology {
    numbered(cpus, usable, |cpu| if cpu % 4 < 2 { "0-1,4-5\n" } else { "2-3,6-7\n" })
}

/// The cores of [`two_packages`], in the packages that `package_of` lists.
#[cfg(test)]
pub(crate) fn numbered(
    cpus: &[usize],
    usable: usize,
    package_of: fn(usize) -> &'static str,
) -> Topology {
    let root = tempfile::tempdir().unwrap();
    for cpu in 0..8 {
        let directory = root.path().join(format!("cpu{cpu}/topology"));
        let core = format!("{},{}\n", cpu % 4, cpu % 4 + 4);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("thread_siblings_list"), core).unwrap();
        fs::write(directory.join("core_siblings_list"), package_of(cpu)).unwrap();
    }
    Topology::read(root.path(), cpus, usable)
}
