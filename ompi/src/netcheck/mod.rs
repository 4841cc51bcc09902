//! One rank of `skein-check`: it meets its partners of the `schedule`, has `probe` measure each
//! pair, and on rank 0 prints the `report`.
//!
//! The ranks keep in step and pool their findings through the launcher, so that neither depends on
//! the network under test.

mod probe;
mod report;
mod schedule;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use opal::help::Error;
pub use orte::tools::skein_check::Limits;

use self::probe::Prober;
use self::report::{Findings, Report};
use self::schedule::Schedule;
use crate::Mpi;
use crate::engine::Engine;

/// The keys under which the ranks publish. They include the version of the format.
const TIME_IS_UP: &str = "check.1.time-is-up";
const FINDINGS: &str = "check.1.findings";

/// Runs this rank's part of the check, and returns its exit status.
pub fn run(limits: &Limits) -> u8 {
    let mpi = match crate::init() {
        Ok(mpi) => mpi,
        Err(error) => {
            let _ = io::stderr().write_all(format!("skein-check: {error}\n").as_bytes());
            return 1;
        }
    };
    // SAFETY: only this thread uses the engine, and only in calls that give it no memory.
    let engine = unsafe { mpi.engine() };
    // A finalize would wait for ranks that this one cannot reach.
    let passed = check(&mpi, engine, limits)
        .and_then(|passed| engine.leave().map(|()| passed).map_err(Error::new))
        .unwrap_or_else(|error| mpi.abort(1, error));
    std::mem::forget(mpi);
    u8::from(!passed)
}

/// Returns whether every pair has passed. Only rank 0 finds out; the others return true.
fn check(mpi: &Mpi, engine: &Engine, limits: &Limits) -> Result<bool, Error> {
    let (job, client) = (engine.job(), &engine.client);
    let me = job.name().rank;
    if job.size() == 1 {
        return Err(Error::new("one rank has no pair to check; start two or more"));
    }
    let schedule = Schedule::new((0..job.size()).map(|rank| job.node_of(rank)), limits.rounds);
    let partners = schedule.partners(me);
    let mut prober = Prober::new(mpi, engine);
    let mut outcomes = prober.greet(partners.iter().flatten().copied());

    let deadline = Instant::now() + Duration::from_secs(limits.seconds.into());
    let mut rounds = 0;
    for &partner in &partners {
        if me == 0 && Instant::now() > deadline {
            client.put(TIME_IS_UP, &[])?;
        }
        client.fence()?;
        if client.get(0, TIME_IS_UP)?.is_some() {
            break;
        }
        if let Some(partner) = partner {
            outcomes.entry(partner).or_insert_with(|| prober.measure(partner));
        }
        rounds += 1;
    }

    let findings = Findings { host: job.hostname().into(), node: job.node_of(me), outcomes };
    client.put(FINDINGS, &postcard::to_stdvec(&findings).map_err(Error::new)?)?;
    client.fence()?;
    let mut passed = true;
    if me == 0 {
        let read = |rank| {
            let bytes = client.get(rank, FINDINGS)?.unwrap_or_default();
            postcard::from_bytes(&bytes).map_err(|_| {
                Error::new(format_args!("rank {rank} does not run this version of skein-check"))
            })
        };
        let all = (0..job.size()).map(read).collect::<Result<Vec<Findings>, _>>()?;
        let report = Report::new(&all, limits, partners.len() - rounds);
        io::stdout().write_all(report.to_string().as_bytes()).map_err(Error::new)?;
        passed = report.has_passed();
    }
    // A host's findings may be gone once its ranks have left.
    client.fence()?;
    Ok(passed)
}
