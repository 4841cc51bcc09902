//! How the processes of different jobs learn to reach each other.
//!
//! Whenever two groups form an intercommunicator that spans jobs, every member gets every other's
//! card. So the members of any communicator that is derived from it have met.

use opal::btl::sm::Sm;
use opal::mca::Settings;
use opal::progress::service::Service;
use orte::proto::name::Name;
use serde::{Deserialize, Serialize};

use super::failure;
use super::talk::{decode, encode};
use crate::engine::{Bridge, CommId, Context, Inside, State};
use crate::group::Group;
use crate::runtime::{service, wireup};
use crate::{ErrorClass, Result};

/// Where a process listens, and the key that admits other jobs there. That is not its job's key.
#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    name: Name,
    address: Vec<u8>,
    key: [u8; 16],
}

/// A group's cards, or why a member has none.
pub(super) type Cards = Result<Vec<Card>, String>;

impl State {
    fn has_guests(&self, group: &Group) -> bool {
        let job = self.job().name().job;
        group.names().any(|name| name.job != job)
    }

    fn card(&mut self) -> Result<Card> {
        if self.transports.network.tcp.is_none() {
            self.open_for_guests()?;
        }
        let key = match self.dpm.guest_key {
            Some(key) => key,
            None => *self.dpm.guest_key.insert(orte::sys::random().map_err(failure)?),
        };
        let tcp = self.transports.network.tcp.as_mut().expect("it has been opened");
        let address = tcp.admit_guests(key).to_vec();
        Ok(Card { name: self.job().name(), address, key })
    }

    fn open_for_guests(&mut self) -> Result<()> {
        let settings = Settings::load().map_err(failure)?;
        if !settings.btl.allows("tcp") {
            return Err(failure(
                "the btl parameter leaves no transport between jobs; add tcp to it",
            ));
        }
        let tcp = wireup::open_tcp(&self.client, &settings)?;
        let system = |error| failure(format_args!("cannot prepare for other jobs: {error}"));
        if self.transports.sm().doorbell().is_none() {
            *self.transports.sm() = Sm::alone().map_err(system)?;
        }
        let borrower = self.dpm.borrower.clone().expect("the engine has started");
        let watch = Service::start().map_err(system)?;
        service::watch_tcp(&watch, &tcp, borrower, self.wait_policy.oversubscribed)
            .map_err(system)?;
        self.dpm.service = Some(watch);
        self.dpm.has_opened_network = !self.transports.network.is_open();
        self.transports.network.tcp = Some(Box::new(tcp));
        Ok(())
    }

    fn learn(&mut self, Card { name, address, key }: Card) -> Result<()> {
        if name.job != self.job().name().job {
            let tcp = self.transports.network.tcp.as_mut().expect("we have a card of our own");
            let link = tcp.add_guest(wireup::peer_id(name), &address, key).ok_or_else(|| {
                failure("the other job's addresses cannot be read; run both with one release of Skein MPI")
            })?;
            self.mtl.add_link(link, Some(opal::btl::Kind::Tcp));
            self.dpm.guests.insert(name, link);
        }
        Ok(())
    }
}

impl Inside<'_> {
    /// Has every member of `comm` open itself to other jobs.
    pub(super) fn cards(&mut self, comm: CommId) -> Result<Cards> {
        let own = self.card().map_err(|error| error.to_string());
        Ok(self.pool(comm, &own)?.into_iter().collect())
    }

    /// Adds the intercommunicator of `comm` and `remote`, whose members make the same call. Unless
    /// all are of one job, they first learn each other's cards, for which the roots `trade` bytes.
    pub(super) fn introduce(
        &mut self,
        context: Context,
        (comm, root): (CommId, u32),
        remote: Group,
        trade: impl FnOnce(&mut Self, &[u8]) -> Result<Vec<u8>>,
    ) -> Result<CommId> {
        let group = self.comm(comm)?.group().clone();
        if !self.has_guests(&group) && !self.has_guests(&remote) {
            return self.add_comm(context, group, Some(remote));
        }
        let ours = self.cards(comm)?;
        let theirs = self.at_root((comm, root), ErrorClass::Other, |inside| {
            decode::<Cards>(&trade(inside, &encode(&ours))?)
        })?;
        let cards = ours.and_then(|ours| Ok(ours.into_iter().chain(theirs?).collect()));
        let inter = self.add_comm(context, group, Some(remote))?;
        self.tie(inter, cards)
    }

    /// The same for two groups whose leaders have a bridge.
    pub(crate) fn introduce_over(
        &mut self,
        context: Context,
        local: (CommId, u32),
        remote: Group,
        bridge: Option<Bridge>,
    ) -> Result<CommId> {
        self.introduce(context, local, remote, |inside, bytes| {
            inside.trade_over(bridge.expect("the leader has one"), bytes)
        })
    }

    /// Ties the members of a new intracommunicator again, since they may have parted.
    pub(crate) fn reunite(&mut self, comm: CommId) -> Result<CommId> {
        if !self.has_guests(self.comm(comm)?.group()) {
            return Ok(comm);
        }
        let cards = self.cards(comm)?;
        self.tie(comm, cards)
    }

    /// Learns the cards of a new communicator's members, or else frees it.
    fn tie(&mut self, comm: CommId, cards: Cards) -> Result<CommId> {
        let cards = cards.map_err(failure);
        let learnt = cards.and_then(|all| all.into_iter().try_for_each(|card| self.learn(card)));
        // Learning a card takes back a farewell, so nobody may say one before all have learnt. The
        // barrier also connects the jobs, so that each notices the other's death from now on.
        match learnt.and_then(|()| self.barrier(comm)) {
            Ok(()) => Ok(comm),
            Err(error) => self.free_comm(comm).and(Err(error)),
        }
    }
}
