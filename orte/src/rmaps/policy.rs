//! Parses `--map-by`, `--rank-by`, `--bind-to` and their relatives into a policy. Knows no host.

use opal::help::{Result, read_text};
use opal::mca::Settings;

use super::pinning::Pinning;
use super::rankfile::Rankfile;
use crate::cli::{Options, is_pinning, keyword, split_file, unsupported};
use crate::error;
use crate::sys::topology::{Level, parse_sequence};
use crate::util::{RANK_LIMIT, count};

/// How ranks are distributed over nodes.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub enum Spread {
    /// Each node is filled before the next.
    #[default]
    Slot,
    /// One to each node in turn.
    Node,
    /// One for each line of the hostfile.
    Sequence,
    /// Hydra's `-rankmap`: the index of each rank's node, over and over.
    Vector(Vec<usize>),
}

/// How ranks are numbered once they are mapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// All ranks of the first node, then those of the second.
    Slot,
    /// One rank of each node in turn.
    Node,
    /// All ranks of the first object, then those of the second.
    Fill,
    /// One rank of each object in turn, node after node.
    Objects,
    /// One rank of each object of all nodes in turn.
    Span,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Binding {
    None,
    To(Level),
    /// Hydra's `user:0+1,2`: CPUs for each rank in turn.
    Listed(Vec<Vec<usize>>),
    /// Hydra's `rr`: one CPU each, by the kernel's numbers.
    ByNumber,
    Pinned(Pinning),
}

/// All that the user asks of placement. `None` leaves the choice to us.
#[derive(Debug, Default, Clone)]
pub struct Policy {
    pub spread: Spread,
    /// A rankfile overrides everything else that places or binds ranks.
    pub rankfile: Option<Rankfile>,
    /// Whether objects take turns across all nodes, and not within each.
    pub span: bool,
    /// Whether `mpirun`'s own host gets no ranks.
    pub no_local: bool,
    pub map_by: Option<Level>,
    /// The N of Hydra's `-map-by OBJECT:N`.
    pub map_width: Option<u32>,
    /// The N of Hydra's `-bind-to OBJECT:N`, for objects that are larger than a core.
    pub bind_width: Option<u32>,
    /// The N of `-N` beside a mapping by objects.
    pub per_host: Option<u32>,
    /// The N of `ppr:N:OBJECT`.
    pub per_object: Option<u32>,
    /// Hydra's `-ppn`, which stands in for the slot count.
    pub per_node: Option<u32>,
    /// Whether `-ppn` asks for as many ranks as the node has cores.
    pub per_cpu: bool,
    /// The slots of a node that has been given none, in place of one for each core.
    pub default_slots: Option<u32>,
    /// How many nodes are used, from the first, and whether they are sorted by their slots.
    pub most_hosts: Option<u32>,
    pub largest_first: Option<bool>,
    pub order: Option<Order>,
    pub binding: Option<Binding>,
    /// Each program's binding, if they differ.
    pub pinnings: Vec<Option<Pinning>>,
    /// The job's `OMP_NUM_THREADS`, for a hostfile's `binding=domain=omp`.
    pub threads: Option<String>,
    /// Whether bound ranks must not outnumber their CPUs.
    pub no_overload: bool,
    pub cpus_per_rank: Option<u32>,
    pub cpu_set: Option<Vec<usize>>,
    /// Whether `cpu_set` comes from `pe-list`, which also says how many ranks a node gets.
    pub is_cpu_list: bool,
    /// Whether each rank takes the next core of the set as it was written.
    pub is_ordered: bool,
    pub hwthreads: bool,
    pub oversubscribe: Option<bool>,
}

/// What errors call a binding in Intel's form.
const PINNING: &str = "-binding or I_MPI_PIN_*";

type Reader = fn(&mut Policy, &str) -> Result<()>;

impl Policy {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        let mut policy = Self {
            oversubscribe: (settings.rmaps_base_oversubscribe.then_some(true))
                .or(settings.rmaps_base_no_oversubscribe.then_some(false)),
            no_local: options.no_local || settings.rmaps_base_no_schedule_local,
            per_node: options.per_node,
            per_cpu: options.per_cpu,
            threads: options.variable(None, "OMP_NUM_THREADS"),
            default_slots: options.default_slots,
            most_hosts: options.most_hosts,
            largest_first: options.largest_first,
            ..Self::default()
        };
        let defaults: [(Reader, _, _); 3] = [
            (Self::read_map, "rmaps_base_mapping_policy", &settings.rmaps_base_mapping_policy),
            (Self::read_order, "rmaps_base_ranking_policy", &settings.rmaps_base_ranking_policy),
            (Self::read_binding, "hwloc_base_binding_policy", &settings.hwloc_base_binding_policy),
        ];
        for (reader, name, text) in defaults {
            let read = policy.read(reader, text.as_deref());
            read.map_err(|error| error.at(name).at(settings.source(name)))?;
        }
        // A flag replaces only what it mentions: a default's `:oversubscribe` outlives `-N 4`.
        if options.per_host.is_some() {
            policy.read(Self::read_map, Some("slot"))?;
        }
        for text in &options.map_by {
            policy.read(Self::read_map, Some(text)).map_err(|error| error.at("--map-by"))?;
        }
        let order = policy.read(Self::read_order, options.rank_by.as_deref());
        order.map_err(|error| error.at("--rank-by"))?;
        if let Some(text) = &options.bind_to {
            let place = if is_pinning(text) { PINNING } else { "--bind-to" };
            policy.read(Self::read_binding, Some(text)).map_err(|error| error.at(place))?;
        }
        let pinning = |text: &String| match text.is_empty() {
            true => Ok(None),
            false => Pinning::parse(&text.to_ascii_lowercase()).map(Some),
        };
        let pinnings = options.pinnings.iter().map(pinning).collect::<Result<_>>();
        policy.pinnings = pinnings.map_err(|error| error.at(PINNING))?;
        match (options.per_host, policy.map_by) {
            (None, _) => {}
            (each, None) => (policy.map_by, policy.per_object) = (Some(Level::Node), each),
            (each, Some(_)) => policy.per_host = each,
        }
        if let Some(list) = &options.cpu_set {
            policy.cpu_set = Some(cpu_list(list).map_err(|error| error.at("--cpu-set"))?);
        }
        if let Some(text) = &options.rankmap {
            policy.spread = Spread::Vector(vector(text).ok_or_else(|| {
                error!("-rankmap: write numbers of hosts, or blocks (FIRST_HOST,HOSTS,RANKS_ON_EACH), for at most {RANK_LIMIT} ranks")
            })?);
        }
        if let Some(path) = options.rankfile(settings) {
            let physical = settings.rmaps_rank_file_physical;
            policy.rankfile =
                Some(Rankfile::parse(&read_text(&path)?, &path.to_string_lossy(), physical)?);
        } else if options.mapping(settings).to_ascii_lowercase().starts_with("rankfile") {
            return Err(error!("--map-by: the rankfile is not named; write rankfile:file=FILE"));
        }
        policy.cpus_per_rank = options.cpus_per_rank.or(policy.cpus_per_rank);
        policy.oversubscribe = options.oversubscribe.or(policy.oversubscribe);
        policy.hwthreads |= options.hwthreads
            || policy.map_by == Some(Level::Hwthread)
            || matches!(policy.binding, Some(Binding::To(Level::Hwthread) | Binding::ByNumber));
        if policy.is_cpu_list && policy.binding.is_none() {
            let is_each_own = policy.is_ordered || policy.cpus_per_rank.is_some();
            policy.binding =
                Some(if is_each_own { Binding::To(policy.unit()) } else { Binding::None });
        }
        if !policy.is_ordered {
            policy.cpu_set.iter_mut().for_each(|set| set.sort_unstable());
        }
        Ok(policy)
    }

    /// This policy, with a hostfile's `binding=` in the place of the job's binding.
    pub fn with_binding(&self, text: &str) -> Result<Self> {
        let mut policy = Self { bind_width: None, pinnings: Vec::new(), ..self.clone() };
        let text = match self.threads.as_ref().filter(|_| text.contains("=omp")) {
            Some(threads) => format!("{text};threads={threads}"),
            None => text.into(),
        };
        policy.read(Self::read_binding, Some(&text)).map_err(|error| error.at("binding="))?;
        policy.hwthreads |= policy.binding == Some(Binding::To(Level::Hwthread));
        Ok(policy)
    }

    /// Whether the user has said how ranks are bound.
    pub fn binds(&self) -> bool {
        self.binding.is_some()
            || self.cpus_per_rank.is_some()
            || self.map_by.is_some_and(|level| level != Level::Node)
    }

    /// Whether the user has said how many ranks a node gets.
    pub fn is_counted(&self) -> bool {
        self.is_capped() || self.takes_turns()
    }

    /// Whether `-N` or `ppr` fixes the ranks of each node, so that no node may take more.
    pub fn is_capped(&self) -> bool {
        self.per_object.or(self.per_host).is_some()
    }

    /// Whether nodes take a count of ranks in turn, whatever their slots, as with Hydra's `-ppn`.
    pub fn takes_turns(&self) -> bool {
        self.per_node.is_some() || self.per_cpu
    }

    /// What counts as one CPU.
    pub fn unit(&self) -> Level {
        if self.hwthreads { Level::Hwthread } else { Level::Core }
    }

    /// Whether the ranks that a node gets, or their numbers, depend on how many objects it has.
    pub fn counts_objects(&self) -> bool {
        let by_objects = self.per_object.is_some() || self.span || self.order == Some(Order::Span);
        self.per_cpu || by_objects && self.map_by.is_some_and(|level| level != Level::Node)
    }

    fn read(&mut self, reader: Reader, text: Option<&str>) -> Result<()> {
        text.map_or(Ok(()), |text| reader(self, &text.to_ascii_lowercase()))
    }

    fn read_map(&mut self, text: &str) -> Result<()> {
        const MAPPERS: &str = "slot node none sequential rankfile ppr";
        let (text, file) = split_file(text);
        let mut parts = text.split(':').peekable();
        let is_object = |word: &&str| {
            keyword(word, MAPPERS).is_some() || level(word).is_ok() || modifier(word).is_none()
        };
        let object =
            parts.next_if(|it| !it.contains('=') && is_object(it)).filter(|it| !it.is_empty());
        let mapper = object.filter(|&word| word == "node" || level(word).is_err());
        let mapper = mapper.and_then(|word| keyword(word, MAPPERS));
        if file.is_some() && !matches!(mapper, Some("sequential" | "rankfile")) {
            return Err(error!("only seq and rankfile take a file; write rankfile:file=FILE"));
        }
        if object.is_some() {
            (self.spread, self.map_by, self.per_object) = (Spread::Slot, None, None);
            (self.span, self.map_width) = (false, None);
        }
        match (mapper, object) {
            (Some("node"), _) => self.spread = Spread::Node,
            (Some("sequential"), _) => self.spread = Spread::Sequence,
            (Some("ppr"), _) => {
                let (Some(ranks), Some(object)) = (parts.next(), parts.next()) else {
                    return Err(error!("write ppr:N:OBJECT, such as ppr:2:package"));
                };
                let (object, modifiers) = object.split_once(',').unwrap_or((object, ""));
                (self.map_by, self.per_object) = (Some(level(object)?), Some(count(ranks)?));
                modifiers.split(',').try_for_each(|modifier| self.modify(modifier))?;
            }
            (None, Some(object)) => {
                self.map_by = Some(level(object)?);
                let width = parts.next_if(|it| it.starts_with(|c: char| c.is_ascii_digit()));
                self.map_width = width.map(count).transpose()?;
            }
            _ => {}
        }
        for part in parts {
            match part.strip_prefix("pe-list=") {
                Some(list) => (self.cpu_set, self.is_cpu_list) = (Some(cpu_list(list)?), true),
                None => part.split(',').try_for_each(|modifier| self.modify(modifier))?,
            }
        }
        Ok(())
    }

    fn modify(&mut self, word: &str) -> Result<()> {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        match (modifier(name), value) {
            (Some("pe"), cpus) => self.cpus_per_rank = Some(count(cpus)?),
            (Some("oversubscribe"), "") => self.oversubscribe = Some(true),
            (Some("nooversubscribe"), "") => self.oversubscribe = Some(false),
            (Some("hwtcpus"), "") => self.hwthreads = true,
            (Some("corecpus"), "") => self.hwthreads = false,
            (Some("span"), "") => self.span = true,
            (Some("nolocal"), "") => self.no_local = true,
            (Some("ordered"), "") => self.is_ordered = true,
            (Some("noinherit"), "") => {}
            (Some("inherit"), "") => {
                return Err(unsupported("give each spawn the info key map_by").at("inherit"));
            }
            _ if word.is_empty() => {}
            _ => {
                return Err(error!(
                    "cannot use \"{word}\"; write pe=N, oversubscribe, nooversubscribe, nolocal, \
                     hwtcpus or span"
                ));
            }
        }
        Ok(())
    }

    fn read_order(&mut self, text: &str) -> Result<()> {
        self.order = Some(match text.split_once(':').unwrap_or((text, "")) {
            ("slot", _) => Order::Slot,
            ("node", _) => Order::Node,
            ("fill", "") | ("core" | "hwthread", "") => Order::Fill,
            ("span", "") => Order::Span,
            (object, "") => level(object).map(|_| Order::Objects)?,
            (object, "fill") => level(object).map(|_| Order::Fill)?,
            (object, "span") => level(object).map(|_| Order::Span)?,
            (_, other) => return Err(error!("cannot use \"{other}\"; write span or fill")),
        });
        Ok(())
    }

    fn read_binding(&mut self, text: &str) -> Result<()> {
        if is_pinning(text) {
            self.binding = Some(Binding::Pinned(Pinning::parse(text)?));
            return Ok(());
        }
        let (object, modifiers) = text.split_once(':').unwrap_or((text, ""));
        self.binding = Some(match object {
            "none" => Binding::None,
            "cpu-list" | "cpulist" | "slot" => Binding::To(Level::Core),
            "rr" => Binding::ByNumber,
            "user" => {
                self.binding = Some(Binding::Listed(user_sets(modifiers)?));
                return Ok(());
            }
            _ => Binding::To(level(object)?),
        });
        const MODIFIERS: &str = "overload-allowed ordered no-overload if-supported report";
        for modifier in modifiers.split([',', ':']).filter(|modifier| !modifier.is_empty()) {
            match (keyword(modifier, MODIFIERS), count(modifier), &self.binding) {
                (Some("ordered"), ..) => self.is_ordered = true,
                (Some("no-overload"), ..) => self.no_overload = true,
                // The others need no action: binding always wraps around, and is done if possible.
                (Some(_), ..) => {}
                (None, Ok(cpus), Some(Binding::To(Level::Core | Level::Hwthread))) => {
                    self.cpus_per_rank = Some(cpus)
                }
                (None, Ok(objects), Some(Binding::To(_))) => self.bind_width = Some(objects),
                _ => {
                    return Err(error!(
                        "cannot use \"{modifier}\"; write a count, overload-allowed or if-supported"
                    ));
                }
            }
        }
        Ok(())
    }
}

fn modifier(word: &str) -> Option<&'static str> {
    const NAMES: &str =
        "pe span oversubscribe nooversubscribe nolocal hwtcpus corecpus ordered inherit noinherit";
    keyword(word, NAMES)
}

fn level(name: &str) -> Result<Level> {
    const NAMES: &str = "hwthread core l1cache l2cache l3cache package socket skt numa numanode \
        node board machine l1dcache l1icache l1ucache l2dcache l2icache l2ucache l3dcache \
        l3icache l3ucache";
    const DEVICES: [&str; 8] = ["dist", "gpu", "pci", "ib", "en", "eth", "hfi", "hsn"];
    Ok(match keyword(name, NAMES).filter(|_| name.len() > 1) {
        Some("hwthread") => Level::Hwthread,
        Some("core") => Level::Core,
        Some(cache) if cache.starts_with("l1") => Level::L1,
        Some(cache) if cache.starts_with("l2") => Level::L2,
        Some(cache) if cache.starts_with("l3") => Level::L3,
        Some("socket" | "skt" | "package") => Level::Package,
        Some("numa" | "numanode") => Level::Numa,
        Some(_) => Level::Node,
        None if DEVICES.iter().any(|device| name.starts_with(device)) => {
            return Err(unsupported("use numa, or name the cores in a rankfile").at(name));
        }
        None => {
            return Err(error!(
                "there is no object \"{name}\"; write core, hwthread, l1cache, l2cache, l3cache, \
                 package, numa or node"
            ));
        }
    })
}

/// The node of each rank in `0,0,1` or `(vector,(FIRST,NODES,EACH),...)`. `xN` repeats an item.
fn vector(text: &str) -> Option<Vec<usize>> {
    let text: String = text.split_whitespace().collect();
    let inner = text.strip_prefix("(vector,").and_then(|inner| inner.strip_suffix(')'));
    let mut depth = 0;
    let ends_item = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    let mut nodes = Vec::new();
    for item in inner.unwrap_or(&text).split(ends_item) {
        let (block, times) = item.split_once('x').unwrap_or((item, "1"));
        let numbers = block.trim_matches(['(', ')']).split(',').map(|n| n.parse::<u32>().ok());
        let (first, hosts, each) = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [node] => (node, 1, 1),
            [first, hosts @ (1..), each @ (1..)] => (first, hosts, each),
            _ => return None,
        };
        let ranks = hosts.checked_mul(each)?.checked_mul(count(times).ok()?)?;
        if ranks > RANK_LIMIT - nodes.len() as u32 {
            return None;
        }
        nodes.extend((0..ranks).map(|rank| first as usize + (rank / each % hosts) as usize));
    }
    Some(nodes)
}

/// Parses the CPU sets of Hydra's `-bind-to user:0+1,2-3x2`.
fn user_sets(text: &str) -> Result<Vec<Vec<usize>>> {
    let mut sets = Vec::new();
    for item in text.split(',') {
        let (set, times) = item.split_once('x').unwrap_or((item, "1"));
        let mut cpus = cpu_list(&set.replace('+', ","))?;
        cpus.sort_unstable();
        let room = (RANK_LIMIT as usize).saturating_sub(sets.len());
        sets.extend(std::iter::repeat_n(cpus, room.min(count(times)? as usize)));
    }
    Ok(sets)
}

fn cpu_list(text: &str) -> Result<Vec<usize>> {
    let wrong = || error!("\"{text}\" is no list of CPUs; write one such as 0-3,8");
    parse_sequence(text).ok_or_else(wrong)
}
