//! Dynamic processes: spawning, ports, and published names.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::time::Duration;

use ompi::dpm::SpawnApp;

use super::attributes::delete_attributes;
use super::communicators::publish_comm;
use super::groups::unsigned;
use super::info::hints;
use crate::abi::codes;
use crate::prelude::*;
use crate::raise;

thread_local! {
    /// Why this thread's last spawn failed. The causes lie outside the program, which could not guess them.
    static REFUSAL: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What MPI_Error_string adds for MPI_ERR_SPAWN.
pub(super) fn last_refusal() -> String {
    let told = REFUSAL.try_with(|why| why.borrow().as_ref().map(|why| format!(": {why}")));
    told.ok().flatten().unwrap_or_default()
}

fn rank_of(root: Root) -> Result<u32> {
    match root {
        Root::Rank(rank) => Ok(rank),
        Root::Here | Root::Null => Err(Error::new(ErrorClass::Root, "root must be a rank")),
    }
}

fn app(command: &[u8], argv: Argv, maxprocs: i32, info: Option<InfoId>) -> Result<SpawnApp> {
    let count = unsigned(maxprocs, ErrorClass::Arg, "maxprocs")?;
    let info = hints(info)?;
    let pair = |key| Some((String::from_utf8_lossy(key).into_owned(), info.get(key)?));
    let keys = Vec::from_iter((0..info.len()).filter_map(|n| pair(info.nth_key(n)?)));
    let hint = |name: &str| {
        let found = keys.iter().find(|(key, _)| SpawnApp::plain_key(key) == name);
        found.map(|(_, value)| OsStr::from_bytes(value))
    };
    let directory = path::absolute(hint("wdir").unwrap_or(".".as_ref())).map_err(|error| {
        Error::new(ErrorClass::Spawn, format_args!("cannot find the working directory: {error}"))
    })?;
    // The children may start elsewhere, but the program has named its files from where it is.
    let from_here = |name: &Path| path::absolute(name).unwrap_or(name.into());
    let name = Path::new(OsStr::from_bytes(command));
    let is_only_here = command.contains(&b'/') && name.exists() && !directory.join(name).exists();
    let program = if is_only_here { from_here(name) } else { name.into() };
    let path = hint("path").map(|list| {
        let places = std::env::split_paths(list).map(|place| from_here(&place));
        std::env::join_paths(places).unwrap_or(list.into())
    });
    let arguments = argv.strings().map(|word| OsStr::from_bytes(word).into());
    // The hostfiles are read here, because the program may have written them on its own host.
    let hostfile = |name: &OsStr| {
        let text = opal::help::read_text(name.as_ref());
        Ok((name.to_string_lossy().into(), text.map_err(|why| Error::new(ErrorClass::Spawn, why))?))
    };
    let hostfiles = ["hostfile", "add_hostfile"].into_iter().filter_map(hint).map(hostfile);
    Ok(SpawnApp {
        argv: [program.into()].into_iter().chain(arguments).collect(),
        count,
        directory: directory.into(),
        path,
        hostfiles: hostfiles.collect::<Result<_>>()?,
        keys: keys
            .iter()
            .map(|(key, value)| (key.clone(), OsStr::from_bytes(value).into()))
            .collect(),
    })
}

fn spawn(
    mpi: &mut Mpi,
    apps: impl FnOnce() -> Result<Vec<SpawnApp>>,
    root: Root,
    comm: CommId,
    intercomm: Out<CommId>,
    errcodes: Unsized<i32>,
) -> Result<()> {
    intercomm.set_null();
    let (count, children) = dpm::spawn(mpi, comm, rank_of(root)?, apps);
    let _ = REFUSAL.try_with(|why| why.replace(children.as_ref().err().map(Error::to_string)));
    if !errcodes.is_null() {
        let code = if children.is_ok() { MPI_SUCCESS } else { codes::of_class(ErrorClass::Spawn) };
        errcodes.with_len(count)?.fill(std::iter::repeat(code.of(mpi.abi)));
    }
    publish_comm(mpi, Some(children?), comm, intercomm)
}

pub fn comm_spawn(
    mpi: &mut Mpi,
    command: RootString,
    argv: Argv,
    maxprocs: i32,
    info: Option<InfoId>,
    root: Root,
    comm: CommId,
    intercomm: Out<CommId>,
    array_of_errcodes: Unsized<i32>,
) -> Result<()> {
    let apps = || Ok(vec![app(command.read()?, argv, maxprocs, info)?]);
    spawn(mpi, apps, root, comm, intercomm, array_of_errcodes)
}

pub fn comm_spawn_multiple(
    mpi: &mut Mpi,
    count: i32,
    array_of_commands: Argv,
    array_of_argv: Argvs,
    array_of_maxprocs: Unsized<i32>,
    array_of_info: Unsized<InfoId>,
    root: Root,
    comm: CommId,
    intercomm: Out<CommId>,
    array_of_errcodes: Unsized<i32>,
) -> Result<()> {
    let apps = || {
        let len = usize::try_from(count).unwrap_or(0);
        let commands: Vec<_> = array_of_commands.strings().take(len).collect();
        if len == 0 || commands.len() < len {
            let message =
                format_args!("count is {count}; it must be positive, with a command for each");
            return Err(Error::new(ErrorClass::Arg, message));
        }
        let (counts, infos) = (array_of_maxprocs.with_len(len)?, array_of_info.with_len(len)?);
        let each = |at| {
            app(commands[at], array_of_argv.at(at), counts.get(at)?, infos.at(at).get_option())
        };
        (0..len).map(each).collect()
    };
    spawn(mpi, apps, root, comm, intercomm, array_of_errcodes)
}

pub fn comm_get_parent(mpi: &mut Mpi, parent: Out<CommId>) -> Result<()> {
    let comm = dpm::parent_comm(mpi);
    if let Some(comm) = comm.filter(|&comm| mpi.comm_record(comm).is_err()) {
        mpi.adopt_comm(comm, comm);
        mpi.comm_record(comm)?.name = "MPI_COMM_PARENT".into();
    }
    parent.set_option(comm);
    Ok(())
}

pub fn open_port(mpi: &mut Mpi, info: Option<InfoId>, port_name: Text) -> Result<()> {
    hints(info)?;
    write_port(mpi, &port_name, b"")?;
    let name = dpm::open_port(mpi)?;
    write_port(mpi, &port_name, name.as_bytes())
}

fn write_port(mpi: &Mpi, port_name: &Text, name: &[u8]) -> Result<()> {
    port_name.write(name, MPI_MAX_PORT_NAME.of(mpi.abi) as usize).map(drop)
}

pub fn close_port(mpi: &mut Mpi, port_name: &[u8]) -> Result<()> {
    dpm::close_port(mpi, port_name)
}

fn seconds(name: &str, text: &[u8]) -> Result<Duration> {
    let text = String::from_utf8_lossy(text);
    text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or_else(|| {
        let message = format_args!("{name} is \"{text:.40}\"; give a number of seconds");
        Error::new(ErrorClass::InfoValue, message)
    })
}

fn timeout(info: Option<InfoId>) -> Result<Option<Duration>> {
    hints(info)?.get("timeout").map(|text| seconds("timeout", text)).transpose()
}

/// The standard says that a connection which nobody accepts must time out. The default, and the
/// variables that change it, are MPICH's. A variable of 0 means no limit.
fn connect_timeout(info: Option<InfoId>) -> Result<Option<Duration>> {
    const DEFAULT: Duration = Duration::from_secs(180);
    const VARIABLES: [&str; 2] =
        ["MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT", "MPIR_CVAR_CH3_COMM_CONNECT_TIMEOUT"];
    if let Some(given) = timeout(info)? {
        return Ok(Some(given));
    }
    let read = |name| Some(seconds(name, std::env::var_os(name)?.as_bytes()));
    let limit = VARIABLES.into_iter().find_map(read).unwrap_or(Ok(DEFAULT))?;
    Ok(Some(limit).filter(|limit| !limit.is_zero()))
}

pub fn comm_accept(
    mpi: &mut Mpi,
    port_name: RootString,
    info: Option<InfoId>,
    root: Root,
    comm: CommId,
    newcomm: Out<CommId>,
) -> Result<()> {
    newcomm.set_null();
    let clients =
        dpm::accept(mpi, comm, rank_of(root)?, || Ok((port_name.read()?, timeout(info)?)))?;
    publish_comm(mpi, Some(clients), comm, newcomm)
}

pub fn comm_connect(
    mpi: &mut Mpi,
    port_name: RootString,
    info: Option<InfoId>,
    root: Root,
    comm: CommId,
    newcomm: Out<CommId>,
) -> Result<()> {
    newcomm.set_null();
    let port_and_timeout = || Ok((port_name.read()?, connect_timeout(info)?));
    let servers = dpm::connect(mpi, comm, rank_of(root)?, port_and_timeout)?;
    publish_comm(mpi, Some(servers), comm, newcomm)
}

pub fn comm_join(mpi: &mut Mpi, fd: i32, intercomm: Out<CommId>) -> Result<()> {
    intercomm.set_null();
    let pair = dpm::join(mpi, fd)?;
    publish_comm(mpi, Some(pair), CommId::SELF, intercomm)
}

pub fn comm_disconnect(mpi: &mut Mpi, comm: Out<CommId>) -> Result<()> {
    let id = comm.get()?;
    disconnect(mpi, id).inspect_err(|_| raise::route_to(id))?;
    comm.set_null();
    Ok(())
}

fn disconnect(mpi: &mut Mpi, comm: CommId) -> Result<()> {
    if comm == CommId::WORLD || comm == CommId::SELF {
        let message = "MPI_COMM_WORLD and MPI_COMM_SELF cannot be disconnected";
        return Err(Error::new(ErrorClass::Comm, message));
    }
    delete_attributes(mpi, comm)?;
    let partings = interjob::disconnect_comm(mpi, comm)?;
    mpi.forget_comm(comm);
    interjob::close_links(mpi, partings)?;
    Ok(())
}

pub fn publish_name(
    mpi: &mut Mpi,
    service_name: &[u8],
    info: Option<InfoId>,
    port_name: &[u8],
) -> Result<()> {
    hints(info)?;
    dpm::publish_name(mpi, service_name, port_name)
}

pub fn unpublish_name(
    mpi: &mut Mpi,
    service_name: &[u8],
    info: Option<InfoId>,
    port_name: &[u8],
) -> Result<()> {
    hints(info)?;
    dpm::unpublish_name(mpi, service_name, port_name)
}

pub fn lookup_name(
    mpi: &mut Mpi,
    service_name: &[u8],
    info: Option<InfoId>,
    port_name: Text,
) -> Result<()> {
    hints(info)?;
    let name = dpm::lookup_name(mpi, service_name)?;
    write_port(mpi, &port_name, &name)
}
