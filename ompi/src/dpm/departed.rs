//! Notices that processes of other jobs have finalized or ended while this one still waits for them.
//!
//! A process that finalizes delivers all that it has sent, says farewell on its connections, and
//! then stops listening. So a peer has departed if its connection ended after a farewell, or if it has
//! none and all its addresses refuse a call.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

use opal::btl::LinkId;
use opal::mca::Settings;
use opal::net::Network;
use orte::proto::name::Name;
use orte::proto::note::DEADLOCK_STATUS;
use orte::proto::note::{self, Ranks};

use crate::engine::State;

/// How long an address gets to refuse a call.
const PROBE_PATIENCE: Duration = Duration::from_millis(100);

impl State {
    /// Whether this process has met processes of other jobs.
    pub(crate) fn has_met_guests(&self) -> bool {
        !self.dpm.guests.is_empty()
    }

    /// Why a link has failed, given what the transport has to say.
    pub(crate) fn explain_loss(&self, link: LinkId, why: String) -> String {
        match self.dpm.guests.values().any(|&known| known == link) && self.has_departed(link) {
            true => "it has called MPI_Finalize or has ended, and takes no more messages".into(),
            false => why,
        }
    }

    /// Takes those that have departed out of the processes that could end this one's wait. If nobody
    /// is left, the wait can never end, and the job is ended with a report.
    pub(crate) fn without_departed(&self, call: &str, helpers: Vec<Ranks>) -> Vec<Ranks> {
        if !self.has_met_guests() {
            return helpers;
        }
        let names = |(job, ranks): Ranks| ranks.map(move |rank| Name { job, rank });
        let (mut departed, mut others, mut is_probing) = (Vec::new(), Vec::new(), true);
        for name in helpers.into_iter().flat_map(names) {
            // One live guest is reason enough to wait, so the others need not be called.
            let link = self.dpm.guests.get(&name).copied().filter(|_| is_probing);
            if link.is_some_and(|link| self.has_departed(link)) {
                departed.push(name);
            } else {
                is_probing &= link.is_none();
                others.push(name);
            }
        }
        let me = self.job().name();
        if let [first, rest @ ..] = &departed[..]
            && others.iter().all(|&name| name == me)
            && Settings::load().is_ok_and(|settings| settings.errmgr_detect_deadlock)
        {
            let peer = self.rank_words(*first);
            let (more, have) = match rest.len() {
                0 => (String::new(), "has"),
                more => (format!(" and {more} more"), "have"),
            };
            let report = format!(
                "deadlock: rank {} waits in {call} for {peer}{more}, which {have} called \
                 MPI_Finalize or ended; both sides must finish their messages before either does",
                me.rank
            );
            self.client.abort(DEADLOCK_STATUS.into(), &report);
        }
        note::runs(others)
    }

    fn has_departed(&self, link: LinkId) -> bool {
        self.has_left(link) || self.refuses_calls(link)
    }

    fn refuses_calls(&self, link: LinkId) -> bool {
        let tcp = self.transports.network.tcp.as_ref();
        let Some(contact) = tcp.and_then(|tcp| tcp.unconnected_contact(link)) else { return false };
        let network = Settings::load().and_then(|settings| Network::new(&settings));
        let addresses = network.map(|network| network.candidates(contact)).unwrap_or_default();
        let refuses = |address| {
            let call = TcpStream::connect_timeout(address, PROBE_PATIENCE);
            call.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        };
        !addresses.is_empty() && addresses.iter().all(refuses)
    }
}
