//! Intel's pinning: the words of `-binding "KEY=VALUE;..."`, and the CPUs that they give the ranks
//! of one host. A host is cut into *domains*, which are put in an order and get a rank each.

use opal::help::Result;

use crate::cli::{boolean, unsupported};
use crate::error;
use crate::sys::topology::{Cpus, Level, Topology, parse_list, parse_sequence};
use crate::util::count;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Pinning {
    is_off: bool,
    /// Whether sizes count cores, and not hardware threads.
    counts_cores: bool,
    excluded: Cpus,
    domains: Domains,
    order: Option<Order>,
    /// How many domains are passed over.
    offset: usize,
    /// The value of `OMP_NUM_THREADS`.
    threads: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Domains {
    Objects(Level),
    /// The first CPU of each such object.
    Firsts(Level),
    /// Cores or, if those are too few, hardware threads.
    Cells,
    Sized(Size, Layout),
    /// The kernel's CPUs for each rank in turn. An empty set leaves its rank unbound.
    Listed(Vec<Cpus>),
}

impl Default for Domains {
    fn default() -> Self {
        Self::Sized(Size::Auto, Layout::Compact)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Size {
    /// An equal part for each rank.
    Auto,
    Threads,
    Fixed(usize),
}

/// Which CPUs make up a domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Layout {
    Compact,
    Scatter,
    /// CPUs whose numbers are consecutive.
    Platform,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Order {
    Compact,
    /// By the kernel's numbers.
    Range,
    /// Neighbouring ranks share as little hardware as possible.
    Scatter,
    /// In order, with even gaps.
    Spread,
    /// Each package gets its part of the ranks, next to each other.
    Bunch,
}

impl Pinning {
    pub fn parse(text: &str) -> Result<Self> {
        let mut pinning = Self::default();
        let pairs = text.trim_matches(['"', '\'']).split(';').map(str::trim);
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            pinning.set(pair).map_err(|error| error.at(format_args!("{pair:.60}")))?;
        }
        Ok(pinning)
    }

    fn set(&mut self, pair: &str) -> Result<()> {
        match pair.split_once('=').unwrap_or((pair, "")) {
            ("pin", value) => self.is_off = !boolean(value)?,
            ("cell", "core") => self.counts_cores = true,
            ("cell", "unit") => self.counts_cores = false,
            ("cell", _) => return Err(error!("write core or unit")),
            ("order", value) => self.order = Some(order(value)?),
            ("offset", value) => self.offset = number(value)?,
            ("exclude", list) => self.excluded = parse_list(list).ok_or_else(no_list)?,
            // `OMP_NUM_THREADS` may list the sizes of nested teams; the outermost one counts.
            ("threads", list) => {
                self.threads = Some(count(list.split(',').next().unwrap_or(list))? as usize)
            }
            ("domain" | "map" | "list", list) if list.starts_with('[') => {
                let masks = list.trim_matches(['[', ']']).split(',').map(mask);
                self.domains = Domains::Listed(masks.collect::<Result<_>>()?);
            }
            ("domain", value) => self.domains = domains(value)?,
            ("map", value) if value.starts_with(char::is_alphabetic) => {
                (self.domains, self.order) = (Domains::Cells, Some(order(value)?))
            }
            ("map", list) => {
                let set = |item| if item == "-1" { Some(Vec::new()) } else { parse_list(item) };
                let sets = list.split(',').map(set).collect::<Option<_>>();
                self.domains = Domains::Listed(sets.ok_or_else(no_list)?);
            }
            ("list", list) if list.starts_with(|c: char| c.is_ascii_digit()) => {
                let cpus = parse_sequence(list).ok_or_else(no_list)?;
                self.domains = Domains::Listed(cpus.into_iter().map(|cpu| vec![cpu]).collect());
            }
            ("list", words) => {
                self.domains = Domains::Firsts(Level::Core);
                words.split([':', ',']).try_for_each(|word| self.set_subset(word))?;
            }
            _ => return Err(error!("there is no such key; write pin, cell, domain, map or order")),
        }
        Ok(())
    }

    /// One word of a processor list such as `allcores:map=scatter`.
    fn set_subset(&mut self, word: &str) -> Result<()> {
        match word.split_once('=').unwrap_or((word, "")) {
            ("" | "allcores", "") => {}
            ("all", "") => self.domains = Domains::Firsts(Level::Hwthread),
            ("allsocks" | "allsockets", "") => self.domains = Domains::Firsts(Level::Package),
            ("map", value) => self.order = Some(order(value)?),
            ("offset" | "preoffset" | "postoffset", value) => self.offset += number(value)?,
            ("grain" | "shift", _) => return Err(unsupported("list the CPUs, such as 0,4,1,5")),
            _ => return Err(error!("write a list of CPUs, all, allcores or allsocks")),
        }
        Ok(())
    }

    /// The CPUs of the first `ranks` of the `sharers` ranks that divide the host among them.
    /// Domains avoid the `taken` CPUs, unless no others are left.
    pub fn pin(
        &self,
        ranks: usize,
        sharers: usize,
        host: &Topology,
        taken: &[usize],
    ) -> Result<Vec<Option<Cpus>>> {
        if self.is_off {
            return Ok(vec![None; ranks]);
        }
        let allowed = host.retain(|cpu| !self.excluded.contains(&cpu)).ok_or_else(|| {
            error!("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST leaves no CPU; exclude fewer")
        })?;
        let topology = &allowed.retain(|cpu| !taken.contains(&cpu)).unwrap_or(allowed);
        let cell = if self.counts_cores { Level::Core } else { Level::Hwthread };
        let (domains, usual) = match self.domains {
            Domains::Listed(ref sets) => {
                let mut sets = sets.clone();
                sets.retain(|set| {
                    set.is_empty() || set.iter().any(|it| !self.excluded.contains(it))
                });
                return super::bind::listed(ranks, &sets, host);
            }
            Domains::Objects(Level::Hwthread) => (topology.objects(cell).to_vec(), Order::Bunch),
            Domains::Objects(level) => (topology.objects(level).to_vec(), Order::Bunch),
            Domains::Firsts(level) => {
                let first = |cpus: &Cpus| topology.object_of(cell, cpus[0]).clone();
                (topology.objects(level).iter().map(first).collect(), Order::Compact)
            }
            Domains::Cells => {
                let fits = sharers <= topology.objects(Level::Core).len();
                (topology.objects(if fits { Level::Core } else { cell }).to_vec(), Order::Bunch)
            }
            Domains::Sized(size, layout) => {
                let mut cells = topology.objects(cell).to_vec();
                let size = match size {
                    Size::Auto => cells.len() / sharers.max(1),
                    Size::Threads => self.threads.unwrap_or(cells.len()),
                    Size::Fixed(size) => size,
                };
                match layout {
                    Layout::Compact => {}
                    Layout::Scatter => cells = scattered(cells, topology, &NESTING),
                    Layout::Platform => cells.sort_unstable(),
                }
                let whole = cells.chunks_exact(size.clamp(1, cells.len()));
                (whole.map(|cells| sorted(cells.concat())).collect(), Order::Bunch)
            }
        };
        let domains =
            arrange(domains, self.order.unwrap_or(usual), sharers + self.offset, topology);
        Ok(domains.into_iter().cycle().skip(self.offset).take(ranks).map(Some).collect())
    }
}

/// The objects that CPUs share, from the largest.
const NESTING: [Level; 5] = [Level::Package, Level::Numa, Level::L3, Level::L2, Level::Core];

fn sorted(mut cpus: Cpus) -> Cpus {
    cpus.sort_unstable();
    cpus
}

/// The domains in the order in which `ranks` ranks take them.
fn arrange(mut domains: Vec<Cpus>, order: Order, ranks: usize, topology: &Topology) -> Vec<Cpus> {
    let total = domains.len();
    match order {
        Order::Range => domains.sort_unstable(),
        Order::Scatter => return scattered(domains, topology, &NESTING),
        Order::Spread if ranks < total => {
            return (0..ranks).map(|rank| domains[rank * total / ranks].clone()).collect();
        }
        Order::Bunch if ranks < total => {
            let (mut chosen, mut seen) = (Vec::new(), 0);
            for package in grouped(domains, topology, Level::Package) {
                seen += package.len();
                let part = (ranks * seen).div_ceil(total) - chosen.len();
                chosen.extend(package.into_iter().take(part));
            }
            return chosen;
        }
        Order::Compact | Order::Spread | Order::Bunch => {}
    }
    domains
}

/// Groups sets of CPUs by the object of `level` that holds the first CPU of each.
fn grouped(sets: Vec<Cpus>, topology: &Topology, level: Level) -> Vec<Vec<Cpus>> {
    let within = |object: &Cpus| {
        Vec::from_iter(sets.iter().filter(|set| object.binary_search(&set[0]).is_ok()).cloned())
    };
    topology.objects(level).iter().map(within).filter(|group| !group.is_empty()).collect()
}

/// Orders sets of CPUs so that the objects of the first of `levels` take turns, and within each
/// object those of the next level, and so on.
fn scattered(sets: Vec<Cpus>, topology: &Topology, levels: &[Level]) -> Vec<Cpus> {
    let Some((&level, inner)) = levels.split_first().filter(|_| sets.len() > 1) else {
        return sets;
    };
    let groups = grouped(sets, topology, level).into_iter();
    let turns = groups.flat_map(|group| scattered(group, topology, inner).into_iter().enumerate());
    let mut turns = Vec::from_iter(turns);
    turns.sort_by_key(|&(turn, _)| turn);
    turns.into_iter().map(|(_, set)| set).collect()
}

fn domains(text: &str) -> Result<Domains> {
    let (shape, layout) = text.split_once(':').unwrap_or((text, "compact"));
    let layout = match layout {
        "compact" => Layout::Compact,
        "scatter" => Layout::Scatter,
        "platform" => Layout::Platform,
        _ => return Err(error!("there is no such layout; write compact, scatter or platform")),
    };
    Ok(match shape {
        "cell" | "unit" => Domains::Objects(Level::Hwthread),
        "core" => Domains::Objects(Level::Core),
        "cache1" => Domains::Objects(Level::L1),
        "cache2" => Domains::Objects(Level::L2),
        "cache3" | "cache" => Domains::Objects(Level::L3),
        "numa" => Domains::Objects(Level::Numa),
        "socket" | "sock" => Domains::Objects(Level::Package),
        "node" => Domains::Objects(Level::Node),
        "auto" => Domains::Sized(Size::Auto, layout),
        "omp" => Domains::Sized(Size::Threads, layout),
        _ => {
            let wrong = |_| error!("write omp, auto, a size, core, cache, numa, socket or node");
            Domains::Sized(Size::Fixed(count(shape).map_err(wrong)? as usize), layout)
        }
    })
}

fn order(text: &str) -> Result<Order> {
    Ok(match text {
        "compact" => Order::Compact,
        "range" => Order::Range,
        "scatter" => Order::Scatter,
        "spread" => Order::Spread,
        "bunch" => Order::Bunch,
        _ => return Err(error!("write bunch, compact, range, scatter or spread")),
    })
}

/// The CPUs whose bits are set in a hexadecimal number of any length.
fn mask(text: &str) -> Result<Cpus> {
    let digits = text.trim().trim_start_matches("0x").chars().rev().map(|c| c.to_digit(16));
    let digits = digits.collect::<Option<Vec<_>>>().unwrap_or_default();
    let cpus =
        Vec::from_iter((0..digits.len() * 4).filter(|at| digits[at / 4] >> (at % 4) & 1 == 1));
    if cpus.is_empty() {
        return Err(error!("write hexadecimal masks of CPUs, such as [0f,f0]"));
    }
    Ok(cpus)
}

fn number(text: &str) -> Result<usize> {
    text.parse::<u16>().map(usize::from).map_err(|_| error!("write a number, from 0"))
}

fn no_list() -> opal::help::Error {
    error!("write a list of CPUs, such as 0-3,8")
}
