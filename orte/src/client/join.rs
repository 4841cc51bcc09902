//! Finds out which launcher started this process, and whether it is one of that launcher's ranks.

use std::env;

use opal::help::Result;
use opal::mca::Settings;

use super::native::Link;
use super::{Job, Launcher, direct, foreign, pmi, pmix, unexpected_reply};
use crate::error;
use crate::proto::name::JobId;
use crate::proto::nodes::Nodes;
use crate::proto::rank::{self, Reply, Request, Welcome};
use crate::proto::{self, Key};
use crate::sys::{self, ancestry};

/// Joins the launcher's job, or makes a new one if there is no launcher. Gives `None` for a process
/// that descends from a rank, whose inherited variables are not meant for it.
pub(super) fn find_job(settings: &Settings) -> Result<Option<(Job, Launcher)>> {
    let speaks_pmi = if let Ok(server) = env::var(rank::SERVER_VARIABLE) {
        let link = Link::connect(&server)?;
        // The PMI socket is for programs on other libraries, and a snapshot could not save it.
        pmi::decline_offer_of(ancestry::peer(&link));
        if let Some(job) = join(&link)? {
            return Ok(Some((job, Launcher::Mpirun(link))));
        }
        // The rank may have started another launcher, which has started us.
        let speaks_pmi = pmi::is_offered_by_an_ancestor();
        if !speaks_pmi && !pmix::is_offered() {
            return Ok(None);
        }
        speaks_pmi
    } else {
        // Hydra passes on the PMIx variables of the `srun` that started its proxies.
        pmi::is_offered() && !foreign::hides_pmi()
    };
    if speaks_pmi {
        let is_rank = !pmi::descends_from_a_rank();
        is_rank.then(|| joined(pmi::Session::join(settings)?)).transpose()
    } else if pmix::is_offered() && !foreign::is_alone() {
        let is_rank = !pmix::descends_from_a_rank();
        is_rank.then(|| joined(pmix::Session::join(settings)?)).transpose()
    } else {
        foreign::refuse()?;
        Ok(Some((singleton()?, Launcher::Singleton)))
    }
}

fn joined(
    (session, key, welcome): (impl direct::Session + 'static, Key, Welcome),
) -> Result<(Job, Launcher)> {
    Ok((Job::new(session.server().rank(), key, welcome)?, Launcher::Direct(Box::new(session))))
}

/// Whether `mpirun` has started this process, or another launcher has as one of several.
pub(crate) fn is_launched() -> bool {
    let is_offered = pmi::is_offered() || pmix::is_offered();
    env::var_os(rank::SERVER_VARIABLE).is_some()
        || !foreign::is_alone() && (is_offered || foreign::refuse().is_err())
}

/// Joins `mpirun`'s job. Returns `None` if `mpirun` says that this process only descends from a rank.
pub(super) fn join(link: &Link) -> Result<Option<Job>> {
    let lost = |name: &str| {
        error!(
            "{name} is missing or damaged; let the program inherit the variables that mpirun sets"
        )
    };
    let text = |name| env::var(name).unwrap_or_default();
    let rank = text(rank::RANK_VARIABLE).parse().map_err(|_| lost(rank::RANK_VARIABLE))?;
    let key = u128::from_str_radix(&text(rank::KEY_VARIABLE), 16);
    let key = key.map_err(|_| lost(rank::KEY_VARIABLE))?.to_be_bytes();

    match link.ask(&Request::Join { version: proto::VERSION, key, rank })? {
        Reply::Welcome(welcome) => Job::new(rank, key, welcome).map(Some),
        Reply::Alone => Ok(None),
        _ => Err(unexpected_reply()),
    }
}

/// A new job whose only rank is this process.
pub(super) fn singleton() -> Result<Job> {
    let welcome = Welcome {
        job: JobId::random()?,
        first: 0,
        parent: None,
        appnum: 0,
        universe_size: opal::cpus::usable() as u32,
        hostname: crate::sys::hostname(),
        nodes: Nodes::new(&[0]),
        oversubscribed: false,
        encrypts: false,
    };
    Job::new(0, sys::random()?, welcome)
}
