//! The sources of a flag that the command line lacks: Hydra's and Intel's files of flags, their
//! environment variables, and Open MPI's parameters.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use opal::help::{Result, read_text};
use opal::mca::{Settings, Source};

use super::directives::boolean;
use super::options::{App, Options};
use super::values::unsupported;
use super::{appfile, apply_named, parse};
use crate::error;
use crate::util::count;

/// Reads a command line, after the flags in the configuration files of Hydra and Intel MPI.
pub fn parse_configured(words: Vec<OsString>) -> Result<Options> {
    let options = parse(words.iter().cloned())?;
    if options.query.is_some() || options.no_configuration {
        return Ok(options);
    }
    let at_home = |name| Some(PathBuf::from(std::env::var_os("HOME")?).join(name));
    let named = std::env::var_os("HYDRA_CONFIG_FILE").map(PathBuf::from);
    let hydra = [named, at_home(".mpiexec.hydra.conf")].into_iter().flatten();
    let hydra = hydra.filter(|_| options.appfile.is_none()).find(|path| path.is_file());
    let intel = [at_home(".mpiexec.conf"), Some("mpiexec.conf".into())].into_iter().flatten();

    let mut all = Vec::new();
    for path in hydra.into_iter().chain(intel.filter(|path| path.is_file())) {
        let mut flags = Vec::new();
        for (number, line) in (1..).zip(read_text(&path)?.lines()) {
            let place = format!("{}:{number}", path.display());
            let line = appfile::split(line.trim_end().trim_end_matches('\\'));
            flags.extend(line.map_err(|error| error.at(place))?);
        }
        let said = parse(flags.iter().cloned()).map_err(|error| error.at(path.display()))?;
        match (said.apps.first(), options.apps.is_empty() && options.appfile.is_none()) {
            (None, _) => all.extend(flags),
            (Some(_), true) => all.extend(["--app".into(), path.into()]),
            (Some(app), false) => {
                let (path, program) = (path.display(), app.argv[0].display());
                return Err(error!(
                    "{path} names the program \"{program}\"; keep only flags there"
                ));
            }
        }
    }
    if all.is_empty() { Ok(options) } else { parse(all.into_iter().chain(words)) }
}

/// What a parameter's or a variable's value does.
enum Meaning {
    /// The value becomes the value of this flag.
    Value(&'static str),
    /// A true value turns this flag on.
    Switch(&'static str),
    Custom(fn(&mut Options, &str) -> Result<()>),
}
use Meaning::{Custom, Switch, Value};

/// A default: its names with the strongest first, a test that no flag overrides it, and its
/// meaning. Names in capitals are environment variables, and the others are parameters.
type Row = (&'static str, fn(&Options, &Settings) -> bool, Meaning);

const ALWAYS: fn(&Options, &Settings) -> bool = |_, _| true;
const UNMAPPED: fn(&Options, &Settings) -> bool =
    |o, _| o.map_by.iter().all(|text| text.starts_with(':')) && o.per_host.or(o.per_node).is_none();
const UNCOUNTED: fn(&Options, &Settings) -> bool =
    |o, _| o.per_host.or(o.per_node).is_none() && !o.per_cpu && !o.map_by.concat().contains("ppr");
const UNBOUND: fn(&Options, &Settings) -> bool = |o, _| o.bind_to.is_none();
const HOSTLESS: fn(&Options, &Settings) -> bool = |o, _| !o.apps.iter().any(App::names_hosts);
const UNTAGGED: fn(&Options, &Settings) -> bool = |o, _| o.output.tag.is_none();

fn is_unset(settings: &Settings, name: &str) -> bool {
    settings.source(name) == Source::Default
}

fn refuse(remedy: &str) -> Result<()> {
    Err(unsupported(&format!("unset it, and {remedy}")))
}

const ROWS: &[Row] = &[
    ("orte_default_dash_host prte_default_dash_host", HOSTLESS, Value("--host")),
    ("I_MPI_HYDRA_HOSTS_GROUP", HOSTLESS, Value("-hosts-group")),
    ("rmaps_ppr_n_pernode rmaps_base_n_pernode", UNCOUNTED, Value("-N")),
    ("rmaps_ppr_pernode rmaps_base_pernode", UNCOUNTED, Switch("--pernode")),
    ("I_MPI_PERHOST", |o, s| UNCOUNTED(o, s) && UNMAPPED(o, s), Value("-ppn")),
    ("HYDRA_PPN", UNCOUNTED, Value("-ppn")),
    ("rmaps_ppr_n_persocket rmaps_base_n_persocket", UNMAPPED, Value("--npersocket")),
    ("rmaps_ppr_pattern rmaps_base_pattern", UNMAPPED, Value("--ppr")),
    ("rmaps_base_bynode", UNMAPPED, Switch("--bynode")),
    ("rmaps_base_byslot", UNMAPPED, Switch("--byslot")),
    ("rmaps_base_bycore", UNMAPPED, Switch("--bycore")),
    (
        "rmaps",
        UNMAPPED,
        Custom(|o, mapper| match mapper {
            "seq" => apply_named(o, "--map-by", "seq"),
            "mindist" => refuse("map by numa"),
            _ => Ok(()),
        }),
    ),
    ("HYDRA_MAPPING", |o, _| o.map_by.is_empty(), Value("--map-by")),
    ("orte_max_vm_size prte_max_vm_size", |o, _| o.most_hosts.is_none(), Value("--max-vm-size")),
    (
        "orte_set_default_slots prte_set_default_slots",
        ALWAYS,
        Custom(|o, unit| match unit {
            "cores" => Ok(()),
            "hwthreads" => apply_named(o, "--use-hwthread-cpus", ""),
            _ if unit.starts_with(char::is_numeric) => {
                count(unit).map(|slots| o.default_slots = Some(slots))
            }
            _ => refuse("give the hosts their slots in a hostfile"),
        }),
    ),
    ("hwloc_base_bind_to_core", UNBOUND, Switch("--bind-to-core")),
    ("hwloc_base_bind_to_socket", UNBOUND, Switch("--bind-to-socket")),
    ("HYDRA_BINDING", UNBOUND, Value("--bind-to")),
    (
        "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank",
        |o, _| o.cpus_per_rank.is_none() && !o.map_by.concat().to_lowercase().contains("pe="),
        Value("--cpus-per-rank"),
    ),
    (
        "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list",
        |o, _| o.cpu_set.is_none(),
        Value("--cpu-set"),
    ),
    ("hwloc_base_use_hwthreads_as_cpus", ALWAYS, Switch("--use-hwthread-cpus")),
    (
        "hwloc_base_mem_alloc_policy hwloc_default_mem_alloc_policy HYDRA_MEMBIND",
        ALWAYS,
        Value("-membind"),
    ),
    (
        "I_MPI_BIND_NUMA I_MPI_HBW_POLICY",
        ALWAYS,
        Custom(|_, _| refuse("run the program under numactl")),
    ),
    (
        "I_MPI_OFFLOAD_DEVICES I_MPI_OFFLOAD_DEVICE_LIST I_MPI_OFFLOAD_CELL_LIST \
         I_MPI_OFFLOAD_DOMAIN",
        ALWAYS,
        Custom(|_, _| refuse("let a wrapper script choose a GPU by MPI_LOCALRANKID")),
    ),
    (
        "hwloc_base_topo_file hwloc_use_topo_file orte_daemon_cores prte_daemon_cores",
        ALWAYS,
        Custom(|_, _| refuse("choose the ranks' cores with --cpu-set")),
    ),
    ("I_MPI_GTOOL", ALWAYS, Custom(|_, _| refuse("put the tool before the program"))),
    ("HYDRA_TOPO_DEBUG", ALWAYS, Switch("--report-bindings")),
    ("rmaps_base_display_map rmaps_base_display_devel_map", ALWAYS, Switch("--display-map")),
    ("orte_display_alloc ras_base_display_alloc", ALWAYS, Switch("--display-allocation")),
    ("display prte_display", ALWAYS, Value("--display")),
    ("orte_do_not_launch", ALWAYS, Switch("--do-not-launch")),
    ("orte_tag_output", UNTAGGED, Switch("--tag-output")),
    ("orte_timestamp_output", ALWAYS, Switch("--timestamp-output")),
    ("orte_output_filename", |o, _| o.output.files == [None, None], Value("--output-filename")),
    (
        "output prte_output",
        |o, s| UNTAGGED(o, s) && o.output.files == [None, None],
        Value("--output"),
    ),
    ("iof_base_redirect_app_stderr_to_stdout", ALWAYS, Switch("--merge-stderr-to-stdout")),
    ("orte_xml_output", ALWAYS, Switch("--xml")),
    ("orte_xml_file", ALWAYS, Value("--xml-file")),
    ("orte_xterm", ALWAYS, Value("--xterm")),
    ("orte_execute_quiet prte_execute_quiet", ALWAYS, Switch("--quiet")),
    ("orte_fork_agent odls_base_exec_agent", |o, _| o.exec_agent.is_none(), Value("--exec-agent")),
    (
        "rtos prte_runtime_options",
        |o, _| !o.repeated.iter().any(|it| it.as_bytes().starts_with(b"--runtime-options")),
        Value("--runtime-options"),
    ),
    ("I_MPI_JOB_TIMEOUT I_MPI_MPIEXEC_TIMEOUT", |o, _| o.timeout.is_none(), Value("--timeout")),
    ("MPIEXEC_UNIVERSE_SIZE", |o, _| o.universe_size.is_none(), Value("-usize")),
    (
        "I_MPI_HYDRA_ENV HYDRA_ENV",
        |o, _| o.environment.only.is_none() && !o.inherits_all,
        Custom(|o, which| if which == "all" { Ok(()) } else { apply_named(o, "-genvnone", "") }),
    ),
    ("I_MPI_HYDRA_RMK HYDRA_RMK", |_, s| is_unset(s, "ras"), Value("-rmk")),
    (
        "I_MPI_HYDRA_BOOTSTRAP HYDRA_LAUNCHER HYDRA_BOOTSTRAP",
        |_, s| is_unset(s, "plm") && is_unset(s, "plm_rsh_agent"),
        // Slurm sets this variable in every job, where `srun` is the default launcher anyway.
        Custom(|o, name| if is_slurm(name) { Ok(()) } else { apply_named(o, "-launcher", name) }),
    ),
    (
        "I_MPI_HYDRA_BOOTSTRAP_EXEC HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC",
        |_, s| is_unset(s, "plm_rsh_agent"),
        Value("-launcher-exec"),
    ),
    (
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
        |_, s| is_unset(s, "plm_rsh_args") && is_unset(s, "plm_slurm_args"),
        Custom(|o, words| launcher_arguments(o, words, &["I_MPI_HYDRA_BOOTSTRAP"])),
    ),
    (
        "HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS",
        |_, s| is_unset(s, "plm_rsh_args") && is_unset(s, "plm_slurm_args"),
        Custom(|o, words| launcher_arguments(o, words, &["HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP"])),
    ),
];

fn is_slurm(launcher: &str) -> bool {
    matches!(launcher, "slurm" | "srun")
}

/// Gives `words` to the launcher that the flags choose, or else the first of these `variables`.
fn launcher_arguments(options: &mut Options, words: &str, variables: &[&str]) -> Result<()> {
    // Slurm adds this flag for `srun`, and it stays in the variable when a script chooses ssh.
    let words = words.replace("--external-launcher", "");
    let flag = options.parameters.iter().rfind(|(name, _)| name == "plm").map(|it| it.1.clone());
    let launcher = flag.or_else(|| variables.iter().find_map(|name| options.variable(None, name)));
    let in_slurm = || std::env::var_os("SLURM_JOB_ID").is_some();
    let is_for_srun = launcher.map_or_else(in_slurm, |it| is_slurm(&it));
    if !words.trim().is_empty() {
        options.set(if is_for_srun { "plm_slurm_args" } else { "plm_rsh_args" }, words);
    }
    Ok(())
}

/// Applies the defaults to options that have their programs, and returns the job's parameters.
pub fn complete(options: &mut Options) -> Result<Settings> {
    let (settings, given) = (Settings::load_with(&options.parameters)?, options.parameters.len());
    for (names, has_room, meaning) in ROWS {
        let found = names.split_whitespace().find_map(|name| {
            if name.starts_with(char::is_uppercase) {
                return Some((name.to_owned(), options.variable(None, name)?));
            }
            let value = settings.given(name)?;
            Some((format!("{}: {name}", settings.source(name)), value.to_owned()))
        });
        let Some((place, value)) = found.filter(|_| has_room(options, &settings)) else { continue };
        let applied = match meaning {
            Value(flag) => apply_named(options, flag, &value),
            Switch(flag) => boolean(&value)
                .and_then(|is_on| if is_on { apply_named(options, flag, "") } else { Ok(()) }),
            Custom(apply) => apply(options, &value),
        };
        applied.map_err(|error| error.at(place))?;
        let hosts = std::mem::take(&mut options.next).hosts;
        options.apps.iter_mut().for_each(|app| app.hosts.extend(hosts.iter().cloned()));
    }
    if let Some(words) = options.launcher_arguments.take() {
        launcher_arguments(options, &words, &["I_MPI_HYDRA_BOOTSTRAP"])?;
    }
    gather_pinning(options);

    // A snapshot has the agent in its programs' commands already.
    let agent = options.exec_agent.as_deref().filter(|_| options.sstore_load.is_none());
    let agent = appfile::split(agent.unwrap_or_default()).map_err(|it| it.at("--exec-agent"))?;
    for app in &mut options.apps {
        app.argv.splice(..0, agent.iter().cloned());
        app.directory = app.directory.take().or(options.directory.clone());
        app.path = app.path.take().or(options.path.clone());
    }
    match options.parameters.len() == given {
        true => Ok(settings),
        false => Settings::load_with(&options.parameters),
    }
}

/// Intel's variables for pinning, with their keys in `-binding`. Of two that clash, the later wins.
const PINNING: [(&str, &str); 7] = [
    ("I_MPI_PIN", "pin"),
    ("I_MPI_PIN_CELL", "cell"),
    ("I_MPI_PIN_ORDER", "order"),
    ("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", "exclude"),
    ("I_MPI_PIN_PROCS", "list"),
    ("I_MPI_PIN_PROCESSOR_LIST", "list"),
    ("I_MPI_PIN_DOMAIN", "domain"),
];

/// Whether a binding is in Intel's form, `KEY=VALUE;...`.
pub fn is_pinning(binding: &str) -> bool {
    binding.split_once('=').is_some_and(|(key, _)| !key.contains(':'))
}

/// Combines the pinning flags and variables into one binding, or one for each program if they
/// differ. The variables are ignored if the command line binds in Open MPI's or Hydra's way.
fn gather_pinning(options: &mut Options) {
    let binds_otherwise = match &options.bind_to {
        Some(binding) => !is_pinning(binding),
        None => {
            let has_cores = options.cpus_per_rank.is_some() || options.rankfile.is_some();
            has_cores || options.map_by.iter().any(|text| !text.starts_with(':'))
        }
    };
    if binds_otherwise {
        return;
    }
    let of_app = |app: &App| {
        let pair = |(name, key)| Some(format!("{key}={}", options.variable(Some(app), name)?));
        let mut pairs = Vec::from_iter(PINNING.into_iter().filter_map(pair));
        pairs.extend(options.bind_to.clone());
        let threads = options.variable(Some(app), "OMP_NUM_THREADS");
        let threads = threads.filter(|_| pairs.iter().any(|pair| pair.contains("omp")));
        pairs.extend(threads.map(|threads| format!("threads={threads}")));
        pairs.join(";")
    };
    let all = Vec::from_iter(options.apps.iter().map(of_app));
    if all.iter().any(|text| *text != all[0]) {
        options.pinnings = all;
    } else if let Some(text) = all.into_iter().next().filter(|text| !text.is_empty()) {
        options.repeated.push(format!("--bind-to={text}").into());
        options.bind_to = Some(text);
    }
}
