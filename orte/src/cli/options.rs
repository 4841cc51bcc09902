//! What a command line asks for, before any of it is checked against a host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use opal::help::Result;
use opal::mca::Settings;

use crate::error;
use crate::proto::host::Input;
use crate::sys::absolute;

/// A question that is answered instead of running a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Query {
    Help,
    FullHelp,
    Version,
}

/// The options that hold for the whole job.
#[derive(Debug, Default)]
pub struct Options {
    pub query: Option<Query>,
    pub apps: Vec<App>,
    /// The program whose flags are being read.
    pub next: App,
    pub appfile: Option<PathBuf>,
    pub parameters: Vec<(String, String)>,
    pub environment: Environment,
    /// Whether a flag says that all variables are inherited.
    pub inherits_all: bool,
    pub no_configuration: bool,
    /// The directory and the search path of programs that have none of their own.
    pub directory: Option<PathBuf>,
    pub path: Option<OsString>,
    /// The command that goes before each program.
    pub exec_agent: Option<String>,

    /// The `--map-by` policies in order. Each overrides only the parts that it mentions.
    pub map_by: Vec<String>,
    pub most_hosts: Option<u32>,
    pub default_slots: Option<u32>,
    /// How hosts are sorted by their slots, if they are.
    pub largest_first: Option<bool>,
    pub rankfile: Option<PathBuf>,
    pub rankmap: Option<String>,
    pub no_local: bool,
    pub rank_by: Option<String>,
    pub bind_to: Option<String>,
    /// Each program's binding in Intel's form, if they differ.
    pub pinnings: Vec<String>,
    /// Open MPI's `-N`: the most ranks on each host.
    pub per_host: Option<u32>,
    /// Hydra's `-ppn`: how many ranks each host gets in each round over the hosts.
    pub per_node: Option<u32>,
    /// Whether a host gets one rank for each of its cores in each such round.
    pub per_cpu: bool,
    pub cpus_per_rank: Option<u32>,
    pub cpu_set: Option<String>,
    pub hwthreads: bool,
    pub oversubscribe: Option<bool>,
    pub universe_size: Option<u32>,

    /// Where other hosts have the installation. If empty, their `PATH` says.
    pub prefix: Option<PathBuf>,
    pub launcher_arguments: Option<String>,

    pub sstore_load: Option<Load>,
    /// Whether older snapshots are tried if the one in `sstore_load` is refused.
    pub falls_back: bool,
    /// The files whose changes no restart undoes.
    pub kept_files: Vec<PathBuf>,
    /// The flags that a restart repeats, each as `FLAG` or `FLAG=VALUE`.
    pub repeated: Vec<OsString>,

    pub input: Input,
    pub output: Output,
    pub timeout: Option<Duration>,
    pub stack_traces: bool,
    /// Whether the job is restarted after a fault, if a flag says.
    pub recovery: Option<bool>,
    pub max_restarts: Option<u32>,
    pub no_redirect: bool,
    pub report_pid: Option<PathBuf>,
    pub report_bindings: bool,
    pub display_allocation: bool,
    pub display_map: bool,
    pub display_ranks: bool,
    pub do_not_launch: bool,
    pub quiet: bool,
}

/// One of the programs that `:` separates.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct App {
    /// The program, then its arguments.
    pub argv: Vec<OsString>,
    pub count: Option<u32>,
    /// The program's `MPI_APPNUM`, if that is not its place in the list.
    pub number: Option<u32>,
    pub hosts: Vec<Hosts<String>>,
    pub hostfile: Option<Hosts<PathBuf>>,
    pub directory: Option<PathBuf>,
    pub path: Option<OsString>,
    pub environment: Environment,
}

/// A list or a file of hosts, with the dialect of the flag that named it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Hosts<T> {
    pub given: T,
    pub dialect: Dialect,
}

/// Which launcher's rules apply to a list or a file of hosts.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dialect {
    #[default]
    OpenMpi,
    /// Counts are no limit, and a bare host has one slot.
    Hydra,
    /// Both launchers have the flag. Open MPI's rules apply, or Hydra's if the ranks would not fit.
    Either,
}

impl App {
    pub fn names_hosts(&self) -> bool {
        self.hostfile.is_some() || !self.hosts.is_empty()
    }
}

/// Changes to the environment that ranks inherit from `mpirun`.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Environment {
    /// If set, only these variables are inherited.
    pub only: Option<Vec<String>>,
    /// `NAME` or `PREFIX*` for the variables that are not inherited.
    pub except: Vec<String>,
    /// `NAME=VALUE`, or `NAME` or `PREFIX*` for `mpirun`'s own values. The last wins.
    pub exports: Vec<OsString>,
}

/// What becomes of the ranks' output.
#[derive(Debug, Default, Clone)]
pub struct Output {
    /// A pattern put before each line.
    pub tag: Option<String>,
    pub timestamp: bool,
    pub merge: bool,
    /// Patterns for the names of files that receive standard output and standard error.
    pub files: [Option<String>; 2],
    /// Whether output that goes to a file is shown as well.
    pub copy: bool,
    /// If set, the output of all other ranks is dropped.
    pub only: Option<u32>,
    /// Whether each rank's exit status is printed at the end of the job.
    pub exit_codes: bool,
}

/// A mapping policy without its `:file=PATH`, and that path.
pub fn split_file(policy: &str) -> (String, Option<&str>) {
    let is_file = |part: &&str| part.get(..5).is_some_and(|key| key.eq_ignore_ascii_case("file="));
    let (files, rest): (Vec<_>, Vec<_>) = policy.split(':').partition(is_file);
    (rest.join(":"), files.last().map(|file| &file[5..]))
}

impl Options {
    /// The mapping policy: the last flag's that has more than modifiers, or else the parameter's.
    pub fn mapping<'a>(&'a self, settings: &'a Settings) -> &'a str {
        let flag = self.map_by.iter().rfind(|text| !text.starts_with(':'));
        flag.or(settings.rmaps_base_mapping_policy.as_ref()).map_or("", String::as_str)
    }

    /// The value of a variable in the environment of `app`, or of all programs. A blank one is
    /// `None`.
    pub fn variable(&self, app: Option<&App>, name: &str) -> Option<String> {
        let own = app.iter().flat_map(|app| &app.environment.exports);
        let mut exports = self.environment.exports.iter().chain(own).rev();
        let set = exports.find_map(|it| it.to_str()?.strip_prefix(name)?.strip_prefix('='));
        let value = set.map(String::from).or_else(|| std::env::var(name).ok())?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The rankfile, however it is named.
    pub fn rankfile(&self, settings: &Settings) -> Option<PathBuf> {
        let parameter = settings.rmaps_rank_file_path.as_ref().map(PathBuf::from);
        self.rankfile.clone().or(self.mapping_file("rankfile", settings)).or(parameter)
    }

    /// The file of `--map-by seq:file=PATH`.
    pub fn sequence_file(&self, settings: &Settings) -> Option<PathBuf> {
        self.mapping_file("sequential", settings)
    }

    fn mapping_file(&self, mapper: &'static str, settings: &Settings) -> Option<PathBuf> {
        let (rest, file) = split_file(self.mapping(settings));
        super::keyword(rest.split(':').next()?, mapper).and(file).map(Into::into)
    }

    /// Fails if no program is named, or if flags follow the last program.
    pub fn require_programs(&self) -> Result<()> {
        if self.apps.is_empty() || self.next != App::default() {
            return Err(error!("no program is named; try mpirun -n 4 ./program, or mpirun --help"));
        }
        Ok(())
    }
}

/// The value of `--sstore-load`.
#[derive(Debug, Clone, PartialEq)]
pub struct Load {
    pub global: PathBuf,
    pub seq: u64,
}

impl Load {
    /// The snapshot's directory.
    pub fn sequence(&self) -> PathBuf {
        self.global.join(self.seq.to_string())
    }

    /// Reads `LOCATION:GLOBAL_REF:LOCAL_REF:COMPRESSOR:POSTFIX:SEQ`. The first two may hold colons.
    pub fn parse(text: &OsStr) -> Result<Self> {
        let form = || error!("write LOCATION:GLOBAL_REF:LOCAL_REF:::SEQ, or use ompi-restart");
        let fields: Vec<_> = text.as_bytes().rsplitn(5, |&byte| byte == b':').collect();
        let [seq, _, _, _, both] = fields[..] else { return Err(form()) };
        let seq = String::from_utf8_lossy(seq).parse().map_err(|_| form())?;
        let part = |bytes| Path::new(OsStr::from_bytes(bytes));
        let colons = (0..both.len()).rev().filter(|&at| both[at] == b':');
        let paths = Vec::from_iter(colons.map(|at| part(&both[..at]).join(part(&both[at + 1..]))));
        let global = match &paths[..] {
            [] => return Err(form()),
            [only] => only,
            [last, ..] => paths.iter().find(|path| path.is_dir()).unwrap_or(last),
        };
        Ok(Self { global: absolute(global)?, seq })
    }
}
