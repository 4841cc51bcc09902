//! The words of `--map-by`, `--rank-by` and `--bind-to`. Knows no host.

use opal::help::{Result, read_text};
use opal::mca::Settings;

use super::rankfile::Rankfile;
use super::topology::{Level, parse_list};
use crate::cli::{Options, RANK_LIMIT, count, split_file};
use crate::error;

/// How ranks are dealt out to nodes.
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
    /// All those of the first node, then those of the second.
    Slot,
    /// One of each node in turn.
    Node,
    /// All those of the first object, then those of the second.
    Fill,
    /// One of each object in turn, node after node.
    Objects,
    /// One of each object of all nodes in turn.
    Span,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Binding {
    None,
    To(Level),
    /// Hydra's `user:0+1,2`: CPUs for each rank in turn.
    Listed(Vec<Vec<usize>>),
}

/// All that the user asks of placement. `None` leaves the choice to us.
#[derive(Debug, Default, Clone)]
pub struct Policy {
    pub spread: Spread,
    /// It overrides all else that places or binds.
    pub rankfile: Option<Rankfile>,
    /// Whether objects take turns across all nodes, and not within each.
    pub span: bool,
    /// Whether `mpirun`'s own host gets no ranks.
    pub no_local: bool,
    pub map_by: Option<Level>,
    /// The N of `ppr:N:OBJECT`.
    pub per_object: Option<u32>,
    /// Hydra's `-ppn`, which stands in for the slot count.
    pub per_node: Option<u32>,
    pub order: Option<Order>,
    pub binding: Option<Binding>,
    pub cpus_per_rank: Option<u32>,
    pub cpu_set: Option<Vec<usize>>,
    pub hwthreads: bool,
    pub oversubscribe: Option<bool>,
}

type Reader = fn(&mut Policy, &str) -> Result<()>;

impl Policy {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        let mut policy = Self {
            oversubscribe: (settings.rmaps_base_oversubscribe.then_some(true))
                .or(settings.rmaps_base_no_oversubscribe.then_some(false)),
            no_local: options.no_local || settings.rmaps_base_no_schedule_local,
            per_node: options.per_node,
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
        let flags: [(Reader, _, _); 3] = [
            (Self::read_map, "--map-by", &options.map_by),
            (Self::read_order, "--rank-by", &options.rank_by),
            (Self::read_binding, "--bind-to", &options.bind_to),
        ];
        for (reader, flag, text) in flags {
            policy.read(reader, text.as_deref()).map_err(|error| error.at(flag))?;
        }
        if let Some(list) = &options.cpu_set {
            policy.cpu_set = Some(cpu_list(list).map_err(|error| error.at("--cpu-set"))?);
        }
        if let Some(text) = &options.rankmap {
            policy.spread = Spread::Vector(vector(text).ok_or_else(|| {
                error!("-rankmap: write (vector,(FIRST_HOST,HOSTS,RANKS_ON_EACH),...), for at most {RANK_LIMIT} ranks")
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
            || policy.binding == Some(Binding::To(Level::Hwthread));
        Ok(policy)
    }

    /// What counts as one CPU.
    pub fn unit(&self) -> Level {
        if self.hwthreads { Level::Hwthread } else { Level::Core }
    }

    /// Whether the ranks that a node gets, or their numbers, depend on how many objects it has.
    pub fn counts_objects(&self) -> bool {
        let by_objects = self.per_object.is_some() || self.span || self.order == Some(Order::Span);
        by_objects && self.map_by.is_some_and(|level| level != Level::Node)
    }

    fn read(&mut self, reader: Reader, text: Option<&str>) -> Result<()> {
        text.map_or(Ok(()), |text| reader(self, &text.to_ascii_lowercase()))
    }

    fn read_map(&mut self, text: &str) -> Result<()> {
        let (text, file) = split_file(text);
        let mut parts = text.split(':').peekable();
        let is_modifier =
            |word: &str| word.contains('=') || word.ends_with("subscribe") || word == "nolocal";
        let object = parts.next_if(|first| !is_modifier(first)).filter(|first| !first.is_empty());
        if file.is_some() && !matches!(object, Some("seq" | "rankfile")) {
            return Err(error!("only seq and rankfile take a file; write rankfile:file=FILE"));
        }
        if object.is_some() {
            (self.spread, self.map_by, self.per_object, self.span) =
                (Spread::Slot, None, None, false);
        }
        match object {
            None | Some("slot" | "rankfile") => {}
            Some("node") => self.spread = Spread::Node,
            Some("seq") => self.spread = Spread::Sequence,
            Some("ppr") => {
                let (Some(ranks), Some(object)) = (parts.next(), parts.next()) else {
                    return Err(error!("write ppr:N:OBJECT, such as ppr:2:package"));
                };
                (self.map_by, self.per_object) = (Some(level(object)?), Some(count(ranks)?));
            }
            Some(object) => self.map_by = Some(level(object)?),
        }
        for part in parts {
            match part.strip_prefix("pe-list=") {
                Some(list) => self.cpu_set = Some(cpu_list(list)?),
                None => part.split(',').try_for_each(|modifier| self.modify(modifier))?,
            }
        }
        Ok(())
    }

    fn modify(&mut self, modifier: &str) -> Result<()> {
        match modifier.split_once('=').unwrap_or((modifier, "")) {
            ("pe", cpus) => self.cpus_per_rank = Some(count(cpus)?),
            ("oversubscribe", "") => self.oversubscribe = Some(true),
            ("nooversubscribe", "") => self.oversubscribe = Some(false),
            ("hwtcpus", "") => self.hwthreads = true,
            ("corecpus", "") => self.hwthreads = false,
            ("span", "") => self.span = true,
            ("nolocal", "") => self.no_local = true,
            // Listed CPUs are always used in order.
            ("ordered" | "", "") => {}
            _ => {
                return Err(error!(
                    "cannot use \"{modifier}\"; write pe=N, oversubscribe, nooversubscribe, \
                     nolocal, hwtcpus or span"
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
        let (object, modifiers) = text.split_once(':').unwrap_or((text, ""));
        self.binding = Some(match object {
            "none" => Binding::None,
            "cpu-list" => Binding::To(Level::Core),
            "rr" => Binding::To(Level::Hwthread),
            "user" => {
                let sets = modifiers.split(',').map(|set| cpu_list(&set.replace('+', ",")));
                self.binding = Some(Binding::Listed(sets.collect::<Result<_>>()?));
                return Ok(());
            }
            _ => Binding::To(level(object)?),
        });
        for modifier in modifiers.split([',', ':']) {
            match (modifier, count(modifier)) {
                // We always wrap around, and bind wherever the system lets us.
                ("" | "overload-allowed" | "if-supported" | "ordered", _) => {}
                (_, Ok(cpus)) if matches!(object, "core" | "hwthread") => {
                    self.cpus_per_rank = Some(cpus)
                }
                _ => {
                    return Err(error!(
                        "cannot use \"{modifier}\"; write overload-allowed or if-supported"
                    ));
                }
            }
        }
        Ok(())
    }
}

fn level(name: &str) -> Result<Level> {
    Ok(match name {
        "hwthread" => Level::Hwthread,
        "core" => Level::Core,
        "l1cache" => Level::L1,
        "l2cache" => Level::L2,
        "l3cache" => Level::L3,
        "socket" | "package" => Level::Package,
        "numa" => Level::Numa,
        "node" | "board" | "machine" => Level::Node,
        _ => {
            return Err(error!(
                "there is no object \"{name}\"; write core, hwthread, l1cache, l2cache, l3cache, \
                 package, numa or node"
            ));
        }
    })
}

/// The node of each rank in `(vector,(FIRST,NODES,EACH),...)`.
fn vector(text: &str) -> Option<Vec<usize>> {
    let text: String = text.split_whitespace().collect();
    let mut nodes = Vec::new();
    for block in text.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(") {
        let numbers: Option<Vec<u32>> = block.split(',').map(|n| n.parse().ok()).collect();
        let [first, hosts @ (1..), each @ (1..)] = numbers?[..] else { return None };
        if hosts.checked_mul(each)? > RANK_LIMIT - nodes.len() as u32 {
            return None;
        }
        nodes.extend((0..hosts * each).map(|rank| first as usize + (rank / each) as usize));
    }
    Some(nodes)
}

fn cpu_list(text: &str) -> Result<Vec<usize>> {
    parse_list(text).ok_or_else(|| error!("\"{text}\" is no list of CPUs; write one such as 0-3,8"))
}
