//! The collective calls that give two groups an intercommunicator. What only the root knows is
//! passed as a closure, which only the root runs, and its error is every member's.

use std::collections::HashSet;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orte::client::{Spawn, SpawnApp};
use orte::proto::name::Name;

use super::Dpm;
use super::line::{self, Lent, Line};
use super::port::{self, bad_port};
use crate::coll::serialized::{self, decode, encode};
use crate::core::{Core, CoreGuard};
use crate::error::failure;
use crate::group::Group;
use crate::request::{CommId, Context};
use crate::{Error, ErrorClass, Result, comm, interjob};

/// A group's half of the context, and its members.
type Roster = (u64, Vec<Name>);

/// A port's name, and how long to wait for the other side.
type Appointment<'a> = (&'a [u8], Option<Duration>);

fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

/// Waits for a group that connects to a port of the root's.
pub fn accept<'a>(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    port: impl FnOnce() -> Result<Appointment<'a>>,
) -> Result<CommId> {
    meet_group(core, comm, root, ErrorClass::Port, |core, roster| {
        let (name, timeout) = port()?;
        let deadline = deadline(timeout);
        loop {
            // A caller may have given up while it waited. So it is asked first.
            let mut caller = port::answer(core, name, deadline)?;
            let asked = line::converse(core, &mut caller, Some(&[]), false, None);
            if let Ok(theirs) =
                asked.and_then(|_| line::converse(core, &mut caller, Some(roster), true, None))
            {
                return Ok((caller, theirs));
            }
        }
    })
}

/// Connects to a group that accepts at a port.
pub fn connect<'a>(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    port: impl FnOnce() -> Result<Appointment<'a>>,
) -> Result<CommId> {
    meet_group(core, comm, root, ErrorClass::Port, |core, roster| {
        let (name, timeout) = port()?;
        let deadline = deadline(timeout);
        let mut line = port::call(core, name, deadline)?;
        let asked = line::converse(core, &mut line, None, true, deadline);
        let theirs = asked.and_then(|_| line::converse(core, &mut line, Some(roster), true, None));
        let theirs = theirs
            .map_err(|why| bad_port(format_args!("nobody has accepted at the port: {why}")))?;
        Ok((line, theirs))
    })
}

/// An intercommunicator with the process at the other end of a socket, which makes the same call.
pub fn join(core: &mut CoreGuard, socket: RawFd) -> Result<CommId> {
    meet_group(core, CommId::SELF, 0, ErrorClass::Other, |core, roster| {
        let theirs = line::converse(core, &mut Lent(socket), Some(roster), true, None);
        let theirs =
            theirs.map_err(|why| failure(format_args!("cannot join over fd {socket}: {why}")))?;
        Ok((Lent(socket), theirs))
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
pub(crate) fn meet_parents(core: &mut CoreGuard) -> Result<()> {
    let Some(port) = core.job().parent().map(String::from) else { return Ok(()) };
    let parent = connect(core, CommId::WORLD, 0, || Ok((port.as_bytes(), None)));
    let parent = parent.map_err(|why| failure(format_args!("cannot reach the parents: {why}")))?;
    core.upper.get_mut::<Dpm>().parent = Some((parent, core.comm(parent)?.context()));
    Ok(())
}

fn check_root(core: &Core, comm: CommId, root: u32) -> Result<()> {
    comm::check_intra(core, comm)?;
    match core.comm(comm)?.size() {
        size if root < size => Ok(()),
        size => Err(Error::new(
            ErrorClass::Root,
            format_args!("the root {root} is outside a communicator of {size}"),
        )),
    }
}

/// `greet` gets the root a line to the other root, and trades rosters over it.
fn meet_group<L: Line>(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    class: ErrorClass,
    greet: impl FnOnce(&mut CoreGuard, &[u8]) -> Result<(L, Vec<u8>)>,
) -> Result<CommId> {
    check_root(core, comm, root)?;
    let group = core.comm(comm)?.group().clone();
    let mut line = None;
    let (context, members): Roster = serialized::run_at_root(core, (comm, root), class, |core| {
        let ours = comm::coin_context(core).to_bits();
        let (opened, roster) = greet(core, &encode(&(ours, Vec::from_iter(group.names()))))?;
        line = Some(opened);
        let (theirs, members): Roster = decode(&roster)?;
        let mut seen: HashSet<_> = group.names().collect();
        if members.is_empty() || !members.iter().all(|&name| seen.insert(name)) {
            return Err(Error::new(
                class,
                "the two groups of an intercommunicator must not overlap",
            ));
        }
        Ok((Context::from_bits(ours.min(theirs)).derive(ours.max(theirs)).to_bits(), members))
    })?;
    core.upper.get_mut::<Dpm>().has_met = true;
    let (context, remote) = (Context::from_bits(context), Group::new(members));
    interjob::add_intercomm(core, context, (comm, root), remote, |core, cards| {
        let line = line.as_mut().expect("the root has a line");
        let theirs = line::converse(core, line, Some(cards), true, None);
        theirs.map_err(|why| failure(format_args!("the other group is lost: {why}")))
    })
}
