//! Makes a program ready to run on this host: finds its file, and completes its environment with
//! what only the host knows.

use std::env::split_paths;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use opal::mca::{PREFIX_VARIABLE, installed_prefix};

use crate::journal::lease::WATCHED_VARIABLE;
use crate::proto::host::{Failure, Launch, Program};
use crate::proto::snapc::RANK_PROGRAM;
use crate::proto::{Key, rank};
use crate::sstore::installation;
use crate::sys::host_variables::HostVariables;

/// The exit statuses that shells use for a program that cannot be run, and for one that is missing.
pub const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The library that makes programs built for another MPI load ours.
const AUDIT_LIBRARY: &str = "lib/libskein_audit.so";

const RANK_VARIABLES: [&str; 2] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK"];
const LOCAL_RANK_VARIABLES: [&str; 3] =
    ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"];

pub struct Prepared {
    pub file: CString,
    pub argv: Vec<CString>,
    /// Every variable except the [`rank_variables`].
    pub environment: Vec<CString>,
    pub directory: Option<CString>,
}

/// How a rank reaches its launcher.
pub struct Contacts<'a> {
    /// The name of the socket for our own library.
    pub server: &'a str,
    pub key: Key,
    /// The number of the inherited socket for other libraries.
    pub pmi: RawFd,
}

pub fn prepare(
    program: &Program,
    launch: &Launch,
    &Contacts { server, key, pmi }: &Contacts,
    host: &HostVariables,
) -> Result<Prepared, Failure> {
    let directory = program.directory.as_deref().map(working_directory).transpose()?;
    let file = locate(program, directory.as_deref())?;

    let mut variables = program.environment.clone();
    host.apply(&mut variables, &program.pinned);
    for name in RANK_VARIABLES.iter().chain(&LOCAL_RANK_VARIABLES).chain(&[rank::RANK_VARIABLE]) {
        variables.remove(OsStr::new(name));
    }
    let mut set = |name: &str, value: OsString| variables.insert(name.into(), value);
    set(rank::SERVER_VARIABLE, server.into());
    set(rank::KEY_VARIABLE, format!("{:032x}", u128::from_be_bytes(key)).into());
    if launch.watch.is_some() {
        set(WATCHED_VARIABLE, "1".into());
    }
    set("PMI_FD", pmi.to_string().into());
    set("OMPI_COMM_WORLD_LOCAL_SIZE", launch.processes.len().to_string().into());
    set("MPI_LOCALNRANKS", launch.processes.len().to_string().into());
    if let Some(directory) = &directory {
        set("PWD", directory.into());
    }
    if !launch.redirect
        && let Some(list) = program.environment.get(OsStr::new("LD_AUDIT"))
    {
        // An environment module may have put our library in the list.
        let others = split_paths(list).filter(|other| !other.ends_with(AUDIT_LIBRARY));
        set("LD_AUDIT", std::env::join_paths(others).unwrap_or_default());
    }
    if let Some(prefix) = installed_prefix() {
        let library = prefix.join(AUDIT_LIBRARY);
        if launch.redirect && library.exists() {
            let others = program.environment.get(OsStr::new("LD_AUDIT"));
            set("LD_AUDIT", audit_list(&library, others)?);
            // Under LD_AUDIT, valgrind would report invalid frees in glibc's exit code.
            if program.argv.iter().any(|word| Path::new(word).ends_with("valgrind")) {
                let mut options = OsString::from("--run-libc-freeres=no ");
                options.extend(program.environment.get(OsStr::new("VALGRIND_OPTS")).cloned());
                set("VALGRIND_OPTS", options);
            }
        }
        variables.entry(PREFIX_VARIABLE.into()).or_insert(prefix.into());
    }

    let entry = |(name, value): (OsString, OsString)| c_string([name, value].join("=".as_ref()));
    Ok(Prepared {
        file: c_string(file),
        argv: program.argv.iter().map(c_string).collect(),
        environment: variables.into_iter().map(entry).collect(),
        directory: directory.map(c_string),
    })
}

/// Changes to `mpirun`'s working directory, which may be missing here if no program starts in it.
pub fn enter<'a>(
    directory: &Path,
    mut programs: impl Iterator<Item = &'a Program>,
) -> Result<(), Failure> {
    let has_own =
        |program: &Program| program.directory.iter().any(|own| Path::new(own).is_absolute());
    match std::env::set_current_dir(directory) {
        Err(error) if !programs.all(has_own) => {
            let path = directory.display();
            let message = format!("cannot enter {path}: {error}; make it there, or give --wdir");
            Err(Failure::new(1, message))
        }
        _ => Ok(()),
    }
}

/// The variables that differ from rank to rank.
pub fn rank_variables(number: u32, rank: u32, local_rank: usize) -> Vec<CString> {
    let global = RANK_VARIABLES.map(|name| format!("{name}={rank}"));
    let local = LOCAL_RANK_VARIABLES.map(|name| format!("{name}={local_rank}"));
    let own = format!("{}={number}", rank::RANK_VARIABLE);
    global.into_iter().chain(local).chain([own]).map(c_string).collect()
}

fn audit_list(library: &Path, others: Option<&OsString>) -> Result<OsString, Failure> {
    let others = others.into_iter().flat_map(split_paths);
    let others = others.filter(|other| other != library && !other.as_os_str().is_empty());
    std::env::join_paths([library.to_owned()].into_iter().chain(others)).map_err(|_| {
        let path = library.display();
        Failure::new(1, format!("LD_AUDIT cannot hold the colon in {path}; move the installation, or add --no-redirect"))
    })
}

fn working_directory(given: &OsStr) -> Result<PathBuf, Failure> {
    let path = Path::new(given);
    // Looking up `.` under the path fails unless it is a directory that we may enter.
    let entered = access(&path.join("."), AccessFlags::X_OK).map_err(Into::into);
    entered.and_then(|()| std::path::absolute(path)).map_err(|error| {
        Failure::new(1, format!("--wdir: cannot enter {}: {error}; check the path", path.display()))
    })
}

/// Finds a program's file. A bare name is looked for in `--path` and `PATH`. Then any name is tried
/// in the rank's working directory, and in ours.
pub fn locate(program: &Program, directory: Option<&Path>) -> Result<PathBuf, Failure> {
    let name = Path::new(&program.argv[0]);
    let is_bare = !name.as_os_str().as_bytes().contains(&b'/');
    let path =
        program.environment.get(OsStr::new("PATH")).cloned().or_else(|| std::env::var_os("PATH"));
    let path = path.unwrap_or_else(|| "/usr/bin:/bin".into());
    let searched = program.path.iter().chain([&path]).flat_map(split_paths).filter(|_| is_bare);
    // A restart's appfile names no installation, since each host may have its own.
    let ours = (name == RANK_PROGRAM).then(std::env::current_exe).and_then(Result::ok);
    if ours.as_ref().is_some_and(|ours| !installation::is_running(&ours.with_file_name(name))) {
        // The installation may have been replaced, and only this build can resume the job's ranks.
        return Ok(installation::RUNNING.into());
    }
    let searched =
        ours.as_deref().and_then(Path::parent).map(Into::into).into_iter().chain(searched);
    let places = searched.chain(directory.map(Into::into)).chain([".".into()]);

    let mut unusable = None;
    for file in places.filter_map(|place| std::path::absolute(place.join(name)).ok()) {
        if file.is_file() && access(&file, AccessFlags::X_OK).is_ok() {
            return Ok(file);
        }
        unusable = unusable.or(file.exists().then_some(file));
    }
    let name = name.display();
    Err(match unusable {
        Some(file) if file.is_file() => Failure::new(
            NOT_EXECUTABLE,
            format!("cannot run \"{name}\": {} is not executable; try chmod +x", file.display()),
        ),
        Some(_) if !is_bare => Failure::new(
            NOT_EXECUTABLE,
            format!("cannot run \"{name}\": it is not a file; name the program"),
        ),
        _ => {
            let place = if is_bare { " in PATH or the working directory" } else { "" };
            Failure::new(
                NOT_FOUND,
                format!("program \"{name}\" not found{place}; check its name, or build it"),
            )
        }
    })
}

fn c_string(text: impl Into<OsString>) -> CString {
    // Arguments and variables cannot hold a NUL, and files that do are refused when they are read.
    CString::new(text.into().into_vec()).unwrap_or_default()
}
