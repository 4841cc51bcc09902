//! Finds out which launcher started this process, and whether it is one of that launcher's ranks.

use std::env;

use opal::help::Result;
use opal::mca::Settings;

use super::link::Link;
use super::{Job, Launcher, foreign, out_of_turn};
use crate::name::JobId;
use crate::nodes::Nodes;
use crate::wire::{self, Reply, Request, Welcome};
use crate::{ancestry, error, pmi};

/// Joins the launcher's job, or makes a new one if there is no launcher. Gives `None` for a process
/// that descends from a rank, whose inherited variables are not meant for it.
pub(super) fn find_job(settings: &Settings) -> Result<Option<(Job, Launcher)>> {
    if let Ok(server) = env::var(wire::SERVER_VARIABLE) {
        let link = Link::connect(&server)?;
        // The socket is for programs on other libraries, and a snapshot could not save it.
        pmi::decline_offer_of(ancestry::peer(&link));
        if let Some(job) = join(&link)? {
            return Ok(Some((job, Launcher::Mpirun(link))));
        }
        // The rank may have started another launcher, which has started us.
        if !pmi::is_offered_by_an_ancestor() {
            return Ok(None);
        }
    } else if !pmi::is_offered() || foreign::hides_pmi() {
        foreign::refuse()?;
        return Ok(Some((singleton()?, Launcher::Singleton)));
    }
    if pmi::descends_from_a_rank() {
        return Ok(None);
    }
    let (session, key, facts) = pmi::Session::join(settings)?;
    Ok(Some((Job::new(session.rank(), key, facts)?, Launcher::Pmi(session))))
}

/// Joins `mpirun`'s job, unless it answers that this process descends from the rank.
pub(super) fn join(link: &Link) -> Result<Option<Job>> {
    let lost = |name: &str| {
        error!(
            "{name} is missing or damaged; let the program inherit the variables that mpirun sets"
        )
    };
    let text = |name| env::var(name).unwrap_or_default();
    let rank = text(wire::RANK_VARIABLE).parse().map_err(|_| lost(wire::RANK_VARIABLE))?;
    let key = u128::from_str_radix(&text(wire::KEY_VARIABLE), 16);
    let key = key.map_err(|_| lost(wire::KEY_VARIABLE))?.to_be_bytes();

    match link.ask(&Request::Join { version: wire::VERSION, key, rank })? {
        Reply::Welcome(facts) => Job::new(rank, key, facts).map(Some),
        Reply::Alone => Ok(None),
        _ => Err(out_of_turn()),
    }
}

/// A new job whose only rank is this process.
pub(super) fn singleton() -> Result<Job> {
    let facts = Welcome {
        job: JobId(u64::from_le_bytes(wire::random()?)),
        first: 0,
        parent: None,
        appnum: 0,
        universe_size: opal::cpus::usable() as u32,
        hostname: crate::hostname(),
        nodes: Nodes::new(&[0]),
        oversubscribed: false,
    };
    Job::new(0, wire::random()?, facts)
}
