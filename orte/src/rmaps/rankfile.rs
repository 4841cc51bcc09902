//! Rankfiles, which give each rank its host and its cores: `rank 0=a slot=1:0-2`.

use std::collections::BTreeMap;

use opal::help::Result;
use opal::mca::strip_comments;

use crate::error;
use crate::ras::Target;
use crate::sys::topology::{Cpus, Level, Topology, format_list, parse_ranges};
use crate::util::RANK_LIMIT;

/// Ranges of indexes, each as its first and last. `None` is `*`, which means all.
type Indexes = Option<Vec<(usize, usize)>>;

#[derive(Debug, Clone)]
pub struct Rankfile {
    file: String,
    /// Whether the file's numbers are the kernel's numbers of CPUs, and not indexes of cores.
    physical: bool,
    lines: BTreeMap<usize, Line>,
}

#[derive(Debug, Clone)]
struct Line {
    number: usize,
    host: Target,
    groups: Vec<Group>,
}

#[derive(Debug, Clone)]
struct Group {
    /// If given, cores are counted within each of these packages.
    packages: Option<Indexes>,
    cores: Indexes,
}

impl Rankfile {
    pub fn parse(text: &str, file: &str, physical: bool) -> Result<Self> {
        let mut lines = BTreeMap::new();
        for (number, text) in (1..).zip(strip_comments(text, file, true)?.lines()) {
            if text.trim().is_empty() {
                continue;
            }
            let read = parse_line(number, text, physical);
            let (rank, line) = read.map_err(|error| error.at(format_args!("{file}:{number}")))?;
            if let Some(Line { number: first, .. }) = lines.insert(rank, line) {
                return Err(error!("{file}:{number}: line {first} has rank {rank} too; keep one"));
            }
        }
        Ok(Self { file: file.into(), physical, lines })
    }

    /// The number of ranks in the job that the file describes.
    pub fn ranks(&self) -> usize {
        self.lines.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    pub fn node(&self, rank: usize, find: impl Fn(&Target) -> Result<usize>) -> Result<usize> {
        self.with_line(rank, |line| find(&line.host))
    }

    /// A rank's CPUs on its node, where `unit` is what counts as a core.
    pub fn cpus(&self, rank: usize, topology: &Topology, unit: Level) -> Result<Cpus> {
        self.with_line(rank, |line| {
            let mut cpus = Cpus::new();
            for Group { packages, cores } in &line.groups {
                if let Some(ranges) = cores.as_ref().filter(|_| self.physical) {
                    let mut named = ranges.iter().flat_map(|&(first, last)| first..=last);
                    if let Some(cpu) = named.clone().find(|cpu| !topology.cpus().contains(cpu)) {
                        let allowed = format_list(topology.cpus());
                        return Err(error!(
                            "this job may not use CPU {cpu}; choose from {allowed}"
                        ));
                    }
                    cpus.extend(&mut named);
                    continue;
                }
                let regions = match packages {
                    Some(chosen) => {
                        pick(topology.objects(Level::Package).iter(), chosen, "package")?
                    }
                    None => vec![topology.cpus()],
                };
                for region in regions {
                    let units = topology.objects(unit).iter();
                    let within = units.filter(|unit| region.binary_search(&unit[0]).is_ok());
                    cpus.extend(pick(within, cores, "core")?.into_iter().flatten());
                }
            }
            cpus.sort_unstable();
            cpus.dedup();
            Ok(cpus)
        })
    }

    fn with_line<T>(&self, rank: usize, work: impl FnOnce(&Line) -> Result<T>) -> Result<T> {
        let file = &self.file;
        let line = self.lines.get(&rank).ok_or_else(|| {
            error!("{file}: rank {rank} has no line; add \"rank {rank}=HOST slot=CORES\"")
        })?;
        work(line).map_err(|error| error.at(format_args!("{file}:{}", line.number)))
    }
}

fn pick<'a>(
    objects: impl Iterator<Item = &'a Cpus>,
    indexes: &Indexes,
    kind: &str,
) -> Result<Vec<&'a Cpus>> {
    let objects: Vec<_> = objects.collect();
    let Some(ranges) = indexes else { return Ok(objects) };
    let mut picked = Vec::new();
    for &(first, last) in ranges {
        picked.extend(objects.get(first..=last).ok_or_else(|| {
            error!("there is no {kind} {last}; choose from 0 to {}", objects.len().max(1) - 1)
        })?);
    }
    Ok(picked)
}

fn parse_line(number: usize, text: &str, physical: bool) -> Result<(usize, Line)> {
    let spaced = text.replace('=', " = ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let is = |word: &str, key| word.eq_ignore_ascii_case(key);
    let (rank, host, list) = match words[..] {
        [first, rank, "=", host, key, "=", ref list @ ..]
            if is(first, "rank") && (is(key, "slot") || is(key, "slots")) =>
        {
            (rank, host, list.join(" "))
        }
        _ => return Err(error!("cannot read the line; write rank N=HOST slot=CORES")),
    };
    let rank = rank.parse().ok().filter(|&rank| rank < RANK_LIMIT as usize).ok_or_else(|| {
        error!("\"{rank:.40}\" is no rank; write a number from 0 to {}", RANK_LIMIT - 1)
    })?;
    let groups = groups(&list).ok_or_else(|| {
        error!("\"{list:.40}\" is no list of cores; write 0-2,5 or PACKAGE:CORES, such as 1:0-2")
    })?;
    if physical && groups.iter().any(|group| group.packages.is_some()) {
        return Err(error!("a physical rankfile has no packages; write the numbers of the CPUs"));
    }
    let host = Target::parse(host.rsplit('@').next().unwrap_or(host))?;
    Ok((rank, Line { number, host, groups }))
}

/// Parses a list of cores such as `0:0,2,1:3;5`. A package applies until the next package or
/// semicolon.
fn groups(list: &str) -> Option<Vec<Group>> {
    let indexes =
        |text: &str| if text.trim() == "*" { Some(None) } else { parse_ranges(text).map(Some) };
    let mut groups = Vec::new();
    for part in list.split(';') {
        let mut packages = None;
        for mut item in part.split(',') {
            if let Some((package, cores)) = item.split_once(':') {
                (packages, item) = (Some(indexes(package)?), cores);
            }
            groups.push(Group { packages: packages.clone(), cores: indexes(item)? });
        }
    }
    Some(groups)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::topology::two_packages;

    #[test]
    fn lists_count_cores_within_the_host_or_a_package() {
        let topology = two_packages(&[0, 1, 2, 3, 4, 5, 6, 7], 8);
        let cpus = |list: &str, physical| {
            let file = Rankfile::parse(&format!("rank 0=a slot={list}"), "f", physical)?;
            file.cpus(0, &topology, Level::Core).map(|cpus| format_list(&cpus))
        };
        for (list, expected) in [
            ("1-2", "1-2,5-6"),
            ("0, 3", "0,3-4,7"),
            ("1:0", "2,6"),
            ("1:0,1", "2-3,6-7"),
            ("0:1,1:0", "1-2,5-6"),
            ("1:1;0", "0,3-4,7"),
            ("0:*", "0-1,4-5"),
            ("*", "0-7"),
        ] {
            assert_eq!(cpus(list, false).unwrap(), expected, "{list}");
        }
        assert_eq!(cpus("5,7", true).unwrap(), "5,7");
        for list in ["4", "2:0", "0:2", "", "1:", "1-", "2-1", "0 1"] {
            assert!(cpus(list, false).unwrap_err().to_string().starts_with("f:1: "), "{list}");
        }
        assert!(cpus("8", true).is_err() && cpus("0:0", true).is_err());
    }

    #[test]
    fn damaged_text_gives_cpus_of_the_host_or_an_error() {
        let topology = two_packages(&[1, 2, 3], 3);
        let sample = "rank 0=me@a slot=1:0-1 # x\n/* y */ rank 1 = +n0 slots = 0,2;0:*\n";
        for (text, physical) in
            crate::util::mutations(sample).zip([false, true].into_iter().cycle())
        {
            let file = Rankfile::parse(&text, "f", physical);
            match file.and_then(|file| file.cpus(1, &topology, Level::Core)) {
                Ok(cpus) => assert!(!cpus.is_empty() && cpus.iter().all(|c| (1..4).contains(c))),
                Err(error) => assert!(error.to_string().starts_with("f:")),
            }
        }
    }
}
