//! The collective calls that give two groups an intercommunicator. What only the root knows is
//! passed as a closure, which only the root runs, and its error is every member's.

use std::collections::HashSet;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orte::client::{Spawn, SpawnApp};
use orte::proto::name::Name;

use super::failure;
use super::line::{Lent, Line};
use super::port::bad_port;
use super::talk::{decode, encode};
use crate::engine::{CommId, Context, Inside};
use crate::group::Group;
use crate::{Error, ErrorClass, Result};

/// A group's half of the context, and its members.
type Roster = (u64, Vec<Name>);

/// A port's name, and how long to wait for the other side.
type Appointment<'a> = (&'a [u8], Option<Duration>);

fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

impl Inside<'_> {
    /// Waits for a group that connects to a port of the root's.
    pub fn accept<'a>(
        &mut self,
        comm: CommId,
        root: u32,
        port: impl FnOnce() -> Result<Appointment<'a>>,
    ) -> Result<CommId> {
        self.meet_group(comm, root, ErrorClass::Port, |inside, roster| {
            let (name, timeout) = port()?;
            let deadline = deadline(timeout);
            loop {
                // A caller may have given up while it waited. So it is asked first.
                let mut caller = inside.answer(name, deadline)?;
                let asked = inside.converse(&mut caller, Some(&[]), false, None);
                if let Ok(theirs) =
                    asked.and_then(|_| inside.converse(&mut caller, Some(roster), true, None))
                {
                    return Ok((caller, theirs));
                }
            }
        })
    }

    /// Connects to a group that accepts at a port.
    pub fn connect<'a>(
        &mut self,
        comm: CommId,
        root: u32,
        port: impl FnOnce() -> Result<Appointment<'a>>,
    ) -> Result<CommId> {
        self.meet_group(comm, root, ErrorClass::Port, |inside, roster| {
            let (name, timeout) = port()?;
            let deadline = deadline(timeout);
            let mut line = inside.call(name, deadline)?;
            let asked = inside.converse(&mut line, None, true, deadline);
            let theirs = asked.and_then(|_| inside.converse(&mut line, Some(roster), true, None));
            let theirs = theirs
                .map_err(|why| bad_port(format_args!("nobody has accepted at the port: {why}")))?;
            Ok((line, theirs))
        })
    }

    /// An intercommunicator with the process at the other end of a socket, which makes the same call.
    pub fn join(&mut self, socket: RawFd) -> Result<CommId> {
        self.meet_group(CommId::SELF, 0, ErrorClass::Other, |inside, roster| {
            let theirs = inside.converse(&mut Lent(socket), Some(roster), true, None);
            let theirs = theirs
                .map_err(|why| failure(format_args!("cannot join over fd {socket}: {why}")))?;
            Ok((Lent(socket), theirs))
        })
    }

    /// Starts a job and connects to it. Also gives how many processes were asked for, if that is known.
    pub fn spawn(
        &mut self,
        comm: CommId,
        root: u32,
        apps: impl FnOnce() -> Result<Vec<SpawnApp>>,
    ) -> (usize, Result<CommId>) {
        let mut asked = Vec::new();
        let count = self.check_root(comm, root).and_then(|()| {
            self.at_root((comm, root), ErrorClass::Spawn, |_| {
                asked = apps()?;
                Ok(asked.iter().map(|app| app.count as usize).sum())
            })
        });
        (*count.as_ref().unwrap_or(&0), count.and_then(|_| self.start_job(comm, root, asked)))
    }

    fn start_job(&mut self, comm: CommId, root: u32, apps: Vec<SpawnApp>) -> Result<CommId> {
        let refused = |why: &dyn std::fmt::Display| Error::new(ErrorClass::Spawn, why);
        // Children that could not reach us would fail, and the whole job with them.
        self.cards(comm)?.map_err(|why| refused(&why))?;
        let mut port = None;
        let started = self.at_root((comm, root), ErrorClass::Spawn, |inside| {
            let parent = port.insert(inside.open_port().map_err(|why| refused(&why))?).clone();
            let client = Arc::clone(&inside.client);
            inside.outside(|| client.spawn(Spawn { apps, parent })).map_err(|why| refused(&why))
        });
        let name = port.as_deref().map(str::as_bytes);
        let children =
            started.and_then(|()| self.accept(comm, root, || Ok((name.unwrap_or_default(), None))));
        name.map_or(Ok(()), |name| self.close_port(name)).and(children)
    }

    /// Connects a spawned job to its parents.
    pub(crate) fn meet_parents(&mut self) -> Result<()> {
        let Some(port) = self.job().parent().map(String::from) else { return Ok(()) };
        let parent = self.connect(CommId::WORLD, 0, || Ok((port.as_bytes(), None)));
        let parent =
            parent.map_err(|why| failure(format_args!("cannot reach the parents: {why}")))?;
        self.dpm.parent = Some((parent, self.comm(parent)?.context()));
        Ok(())
    }

    fn check_root(&self, comm: CommId, root: u32) -> Result<()> {
        self.check_intra(comm)?;
        match self.comm(comm)?.size() {
            size if root < size => Ok(()),
            size => Err(Error::new(
                ErrorClass::Root,
                format_args!("the root {root} is outside a communicator of {size}"),
            )),
        }
    }

    /// `greet` gets the root a line to the other root, and trades rosters over it.
    fn meet_group<L: Line>(
        &mut self,
        comm: CommId,
        root: u32,
        class: ErrorClass,
        greet: impl FnOnce(&mut Self, &[u8]) -> Result<(L, Vec<u8>)>,
    ) -> Result<CommId> {
        self.check_root(comm, root)?;
        let group = self.comm(comm)?.group().clone();
        let mut line = None;
        let (context, members): Roster = self.at_root((comm, root), class, |inside| {
            let ours = inside.coin_context().to_bits();
            let (opened, roster) = greet(inside, &encode(&(ours, Vec::from_iter(group.names()))))?;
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
        self.dpm.has_met = true;
        let (context, remote) = (Context::from_bits(context), Group::new(members));
        self.introduce(context, (comm, root), remote, |inside, cards| {
            let line = line.as_mut().expect("the root has a line");
            let theirs = inside.converse(line, Some(cards), true, None);
            theirs.map_err(|why| failure(format_args!("the other group is lost: {why}")))
        })
    }
}
