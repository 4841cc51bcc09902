//! Notices that processes of other jobs have finalized or ended while this one still waits for them.
//!
//! A process that finalizes delivers all that it has sent, says goodbye on its connections, and
//! then stops listening. So a peer has departed if its connection ended after a goodbye, or if it
//! has no connection and all its addresses refuse a new one.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

use opal::btl::LinkId;
use opal::mca::Settings;
use opal::net::Network;
use orte::proto::name::Name;
use orte::proto::note::{self, DEADLOCK_STATUS, Ranks};

use super::OtherJobs;
use crate::core::Core;

/// How long a probe waits for an address to refuse the connection.
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);

const GONE: &str = "it has called MPI_Finalize or has ended, and takes no more messages";

/// Whether this process has met processes of other jobs.
pub(crate) fn knows_other_jobs(core: &Core) -> bool {
    !core.upper.get::<OtherJobs>().links.is_empty()
}

/// Why a link has failed, if it led to a process of another job that has departed.
pub(crate) fn explain_lost_link(core: &Core, link: LinkId) -> Option<&'static str> {
    let is_known = core.upper.get::<OtherJobs>().links.values().any(|&known| known == link);
    (is_known && has_departed(core, link)).then_some(GONE)
}

/// Removes the departed processes from `awaited_ranks`, those that could end this one's wait. If
/// nobody is left, the wait can never end. The job is then ended with a report, unless the program
/// handles errors and they may have died, which fails the wait as a lost link does.
pub(crate) fn without_departed(
    core: &mut Core,
    call: &str,
    awaited_ranks: Vec<Ranks>,
) -> Vec<Ranks> {
    if !knows_other_jobs(core) {
        return awaited_ranks;
    }
    let names = |(job, ranks): Ranks| ranks.map(move |rank| Name { job, rank });
    let (mut departed, mut others, mut is_probing) = (Vec::new(), Vec::new(), true);
    for name in awaited_ranks.into_iter().flat_map(names) {
        // One live process of another job is reason enough to wait, so the rest need no probe.
        let link = core.upper.get::<OtherJobs>().links.get(&name).copied().filter(|_| is_probing);
        if link.is_some_and(|link| has_departed(core, link)) {
            departed.push(name);
        } else {
            is_probing &= link.is_none();
            others.push(name);
        }
    }
    let me = core.job().name();
    let is_hopeless = others.iter().all(|&name| name == me);
    let links = departed.iter().map(|name| core.upper.get::<OtherJobs>().links[name]);
    let silent = Vec::from_iter(links.filter(|&link| !core.has_left(link)));
    if is_hopeless && !silent.is_empty() && core.returns_lost_links() {
        silent.into_iter().for_each(|link| core.lose_link(link, GONE.into()));
    } else if let [first, rest @ ..] = &departed[..]
        && is_hopeless
        && Settings::load().is_ok_and(|settings| settings.errmgr_detect_deadlock)
    {
        let peer = core.describe_rank(*first);
        let (more, have) = match rest.len() {
            0 => (String::new(), "has"),
            more => (format!(" and {more} more"), "have"),
        };
        let report = format!(
            "deadlock: rank {} waits in {call} for {peer}{more}, which {have} called \
             MPI_Finalize or ended; both sides must finish their messages before either does",
            me.rank
        );
        core.client.abort(DEADLOCK_STATUS.into(), &report);
    }
    note::runs(others)
}

fn has_departed(core: &Core, link: LinkId) -> bool {
    core.has_left(link) || refuses_connections(core, link)
}

fn refuses_connections(core: &Core, link: LinkId) -> bool {
    let tcp = core.transports.network.inter_job();
    let Some(contact) = tcp.and_then(|tcp| tcp.unconnected_contact(link)) else { return false };
    let network = Settings::load().and_then(|settings| Network::new(&settings));
    let addresses = network.map(|network| network.candidates(contact)).unwrap_or_default();
    let refuses = |address| {
        let call = TcpStream::connect_timeout(address, PROBE_TIMEOUT);
        call.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    !addresses.is_empty() && addresses.iter().all(refuses)
}
