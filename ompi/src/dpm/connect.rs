//! The collective calls that give two groups an intercommunicator. What only the root knows is
//! passed as a closure, which only the root runs, and its error is every member's.

use std::collections::HashSet;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orte::client::{Spawn, SpawnApp};

use super::Dpm;
use super::port::{self, bad_port};
use super::stream::{self, BorrowedSocket, Stream};
use crate::coll::serialized;
use crate::core::{Core, CoreGuard};
use crate::error::failure;
use crate::group::Group;
use crate::request::{CommId, Context};
use crate::{Error, ErrorClass, Result, comm, interjob};

/// A port's name, and how long to wait for the other side.
type PortAndTimeout<'a> = (&'a [u8], Option<Duration>);

fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

/// Waits for a group that connects to a port of the root's.
pub fn accept<'a>(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    port: impl FnOnce() -> Result<PortAndTimeout<'a>>,
) -> Result<CommId> {
    connect_groups(core, comm, root, ErrorClass::Port, |core, ours| {
        let (name, timeout) = port()?;
        let deadline = deadline(timeout);
        loop {
            // A client may have given up while it waited in the queue. So it gets an empty message
            // first, which only a client that is still there answers.
            let mut client = port::next_client(core, name, deadline)?;
            let asked = stream::exchange(core, &mut client, Some(&[]), false, None);
            if let Ok(theirs) =
                asked.and_then(|_| stream::exchange(core, &mut client, Some(ours), true, None))
            {
                return Ok((client, theirs));
            }
        }
    })
}

/// Connects to a group that accepts at a port.
pub fn connect<'a>(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    port: impl FnOnce() -> Result<PortAndTimeout<'a>>,
) -> Result<CommId> {
    connect_groups(core, comm, root, ErrorClass::Port, |core, ours| {
        let (name, timeout) = port()?;
        let deadline = deadline(timeout);
        let mut stream = port::dial_port(core, name, deadline)?;
        let asked = stream::exchange(core, &mut stream, None, true, deadline);
        let theirs =
            asked.and_then(|_| stream::exchange(core, &mut stream, Some(ours), true, None));
        let theirs = theirs
            .map_err(|why| bad_port(format_args!("nobody has accepted at the port: {why}")))?;
        Ok((stream, theirs))
    })
}

/// An intercommunicator with the process at the other end of a socket, which makes the same call.
pub fn join(core: &mut CoreGuard, socket: RawFd) -> Result<CommId> {
    connect_groups(core, CommId::SELF, 0, ErrorClass::Other, |core, ours| {
        let theirs = stream::exchange(core, &mut BorrowedSocket(socket), Some(ours), true, None);
        let theirs =
            theirs.map_err(|why| failure(format_args!("cannot join over fd {socket}: {why}")))?;
        Ok((BorrowedSocket(socket), theirs))
    })
}

/// Starts a job and connects to it. Also gives how many processes were asked for, if that is known.
pub fn spawn(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    apps: impl FnOnce() -> Result<Vec<SpawnApp>>,
) -> (usize, Result<CommId>) {
    let mut asked = Vec::new();
    let count = check_root(core, comm, root).and_then(|()| {
        serialized::run_at_root(core, (comm, root), ErrorClass::Spawn, |_| {
            asked = apps()?;
            Ok(asked.iter().map(|app| app.count as usize).sum())
        })
    });
    (*count.as_ref().unwrap_or(&0), count.and_then(|_| start_job(core, comm, root, asked)))
}

fn start_job(core: &mut CoreGuard, comm: CommId, root: u32, apps: Vec<SpawnApp>) -> Result<CommId> {
    let refused = |why: &dyn std::fmt::Display| Error::new(ErrorClass::Spawn, why);
    // Children that could not reach us would fail, and the whole job with them.
    interjob::gather_addresses(core, comm)?.map_err(|why| refused(&why))?;
    let mut port = None;
    let started = serialized::run_at_root(core, (comm, root), ErrorClass::Spawn, |core| {
        let parent = port.insert(port::open_port(core).map_err(|why| refused(&why))?).clone();
        let client = Arc::clone(&core.client);
        core.unlocked(|| client.spawn(Spawn { apps, parent })).map_err(|why| refused(&why))
    });
    let name = port.as_deref().map(str::as_bytes);
    let children =
        started.and_then(|()| accept(core, comm, root, || Ok((name.unwrap_or_default(), None))));
    name.map_or(Ok(()), |name| port::close_port(core, name)).and(children)
}

/// Connects a spawned job to its parents.
pub(crate) fn connect_to_parents(core: &mut CoreGuard) -> Result<()> {
    let Some(port) = core.job().parent().map(String::from) else { return Ok(()) };
    let parent = connect(core, CommId::WORLD, 0, || Ok((port.as_bytes(), None)));
    let parent = parent.map_err(|why| failure(format_args!("cannot reach the parents: {why}")))?;
    core.upper.get_mut::<Dpm>().parent = Some((parent, core.comm(parent)?.context()));
    Ok(())
}

fn check_root(core: &Core, comm: CommId, root: u32) -> Result<()> {
    comm::check_intra(core, comm)?;
    let size = core.comm(comm)?.size();
    let why = format_args!("the root {root} is outside a communicator of {size}");
    if root < size { Ok(()) } else { Err(Error::new(ErrorClass::Root, why)) }
}

/// Makes the intercommunicator with another group. At the root, `handshake` opens a stream to the
/// other root, sends the given description of this group, and returns the stream and the other
/// group's description.
fn connect_groups<L: Stream>(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    class: ErrorClass,
    handshake: impl FnOnce(&mut CoreGuard, &[u8]) -> Result<(L, Vec<u8>)>,
) -> Result<CommId> {
    check_root(core, comm, root)?;
    let group = core.comm(comm)?.group().clone();
    let mut stream = None;
    let (context, members) = serialized::run_at_root(core, (comm, root), class, |core| {
        let (context, members) = comm::exchange_groups(core, &group, |core, ours| {
            let (opened, theirs) = handshake(core, ours)?;
            stream = Some(opened);
            Ok(theirs)
        })?;
        let mut seen: HashSet<_> = group.names().collect();
        if members.is_empty() || !members.iter().all(|&name| seen.insert(name)) {
            let why = "the two groups of an intercommunicator must not overlap";
            return Err(Error::new(class, why));
        }
        Ok((context, members))
    })?;
    core.upper.get_mut::<Dpm>().has_connected = true;
    let (context, remote) = (Context::from_bits(context), Group::new(members));
    interjob::add_intercomm(core, context, (comm, root), remote, |core, addresses| {
        let stream = stream.as_mut().expect("the root has a line");
        let theirs = stream::exchange(core, stream, Some(addresses), true, None);
        theirs.map_err(|why| failure(format_args!("the other group is lost: {why}")))
    })
}
