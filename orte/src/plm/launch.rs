//! Describes a mapped job to the hosts that run it: the programs, the part of their environment
//! that is the same on every host, and each host's processes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use opal::mca::Settings;

use crate::cli::{App, Environment, Options};
use crate::proto::host::{Launch, Process, Program};
use crate::rmaps::Map;
use crate::sys::host_variables::{self, Variables, is_named};
use crate::util::split_assignment;

/// The variables that would lead a rank to the launcher that started `mpirun` itself.
const OUTER_LAUNCHER: &[&str] =
    &["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_SPAWNED", "PMIX_RANK", "PMIX_NAMESPACE"];

/// Longer arguments are left out of `OMPI_ARGV`, since the kernel limits a variable's size.
const ARGV_LIMIT: usize = 32 << 10;

/// What the launches of all hosts have in common.
pub fn describe(
    options: &Options,
    apps: &[App],
    settings: &Settings,
    map: &Map,
    universe: u32,
) -> Launch {
    let size = map.ranks.len();
    let first = |app| map.ranks.partition_point(|placement| placement.app < app);
    let listed = |number: &dyn Fn(u32) -> usize| {
        (0..apps.len() as u32).map(|app| number(app).to_string()).collect::<Vec<_>>().join(" ")
    };
    let mut job: Vec<(String, String)> = settings.variables().map(|(n, v)| (n, v.into())).collect();
    job.extend(
        [
            ("OMPI_COMM_WORLD_SIZE", size.to_string()),
            ("PMI_SIZE", size.to_string()),
            ("OMPI_UNIVERSE_SIZE", universe.to_string()),
            ("OMPI_NUM_APP_CTX", apps.len().to_string()),
            ("OMPI_APP_CTX_NUM_PROCS", listed(&|app| first(app + 1) - first(app))),
            ("OMPI_FIRST_RANKS", listed(&first)),
        ]
        .map(|(name, value)| (name.into(), value)),
    );

    let own: Variables = std::env::vars_os().collect();
    let program = |app: &App| {
        let mut environment = inherit(&own, &options.environment, app, settings);
        let mut pinned = pinned(&options.environment, app, settings);
        host_variables::withhold(&mut environment, &mut pinned);
        environment.extend(job.iter().map(|(name, value)| (name.into(), value.into())));
        let arguments = Some(app.argv[1..].join(" ".as_ref())).filter(|all| all.len() < ARGV_LIMIT);
        let command = Path::new(&app.argv[0]).file_name().unwrap_or_default();
        environment.insert("OMPI_COMMAND".into(), command.into());
        environment.insert("OMPI_ARGV".into(), arguments.unwrap_or_default());
        let directory = app.directory.clone().map(Into::into);
        Program { argv: app.argv.clone(), environment, pinned, directory, path: app.path.clone() }
    };
    Launch {
        programs: apps.iter().map(program).collect(),
        input: options.input.clone(),
        terminal: settings.iof_base_use_pty,
        merge: options.output.merge,
        redirect: !options.no_redirect,
        ..Launch::default()
    }
}

/// The processes of each node that has any, numbered from `first`.
pub fn shares(map: &Map, first: u32) -> BTreeMap<u32, Vec<Process>> {
    let mut shares = BTreeMap::<_, Vec<_>>::new();
    for (rank, at) in (first..).zip(&map.ranks) {
        let process = Process { rank, program: at.app, cpus: at.cpus.clone() };
        shares.entry(at.node).or_default().push(process);
    }
    shares
}

/// A program's environment: `mpirun`'s own, changed by the parameters, the job's flags and its own.
fn inherit(own: &Variables, job: &Environment, app: &App, settings: &Settings) -> Variables {
    let mut variables = Variables::new();
    match (&job.only, &app.environment.only) {
        (None, None) => variables.clone_from(own),
        // `-envnone` overrides the job's list, and `-envlist` adds to it.
        (_, Some(none)) if none.is_empty() => {}
        (of_job, of_app) => {
            let names = of_job.iter().chain(of_app).flatten();
            names.for_each(|name| export(&mut variables, own, name.as_ref()));
        }
    }
    for entry in job.except.iter().chain(&app.environment.except) {
        variables.retain(|name, _| !is_named(entry.as_bytes(), name));
    }
    for entry in exports(job, app, settings) {
        export(&mut variables, own, entry);
    }
    variables.retain(|name, _| !OUTER_LAUNCHER.iter().any(|outer| name == outer));
    variables
}

/// The entries that the parameters and flags export. A later entry overrides an earlier one.
fn exports<'a>(
    job: &'a Environment,
    app: &'a App,
    settings: &'a Settings,
) -> impl Iterator<Item = &'a OsStr> {
    let flags = job.exports.iter().chain(&app.environment.exports).map(OsString::as_os_str);
    settings.exports().map(OsStr::new).chain(flags)
}

/// The variables that the user has set or excluded, which a host's own values must not override.
fn pinned(job: &Environment, app: &App, settings: &Settings) -> Vec<OsString> {
    let name = |entry: &OsStr| match split_assignment(entry) {
        (name, Some(_)) => Some(name.into()),
        _ => (std::env::var_os(entry).is_some() && host_variables::is_users(entry))
            .then(|| entry.into()),
    };
    let left_out = job.except.iter().chain(&app.environment.except).map(OsString::from);
    exports(job, app, settings).filter_map(name).chain(left_out).collect()
}

/// Applies `NAME=VALUE`, `NAME` or `PREFIX*`.
fn export(variables: &mut Variables, own: &Variables, entry: &OsStr) {
    if let (name, Some(value)) = split_assignment(entry) {
        variables.insert(name.into(), value.into());
        return;
    }
    let found = own.iter().filter(|(name, _)| is_named(entry.as_bytes(), name));
    variables.extend(found.map(|(name, value)| (name.clone(), value.clone())));
}
