//! The control channel over datagrams: gives [`opal::datagram`] a clock and a [`Carrier`].

pub mod udp;
#[cfg(feature = "verbs")]
pub mod verbs;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Instant, SystemTime};

use opal::datagram::{self, Config, Endpoint, Loss};
use opal::help::Result;
use opal::net::PeerId;

use super::waiter::Waiter;
use super::{Event, Transport};
use crate::wire::Key;

/// The most datagrams that one poll takes.
const BATCH: usize = 40;

/// Moves datagrams, and may drop any. Its descriptor is readable for as long as one waits, so that
/// none is stranded behind a full batch.
pub trait Carrier: AsFd + Send {
    type Address: Clone + Display + Eq + Send;
    /// The length of the longest datagram.
    const DATAGRAM_SIZE: usize;

    /// Where we are, as one word.
    fn contact(&self) -> String;
    /// The addresses to try for another carrier's contact; at least one.
    fn resolve(&self, contact: &str) -> Result<Vec<Self::Address>>;
    fn send(&mut self, to: &Self::Address, datagram: &[u8]);
    /// Lends `take` up to [`BATCH`] datagrams with their return addresses, less those that failed.
    /// All their buffers can be used again afterwards.
    fn receive(&mut self, take: impl FnOnce(Vec<(Self::Address, &[u8])>));
}

pub struct Ud<C: Carrier> {
    job: u64,
    carrier: C,
    endpoint: Endpoint<C::Address>,
    /// Where each peer that we called was looked for.
    tried: BTreeMap<u32, String>,
    waiter: Waiter,
    started: Instant,
}

impl<C: Carrier> Ud<C> {
    pub fn open(carrier: C, key: Key, me: PeerId) -> Result<Self> {
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let incarnation = NonZeroU64::MIN.saturating_add(date.as_nanos() as u64);
        let config = Config { key, me, incarnation, datagram_size: C::DATAGRAM_SIZE };
        Ok(Self {
            job: me.0,
            waiter: Waiter::new(carrier.as_fd())?,
            carrier,
            endpoint: Endpoint::new(config),
            tried: BTreeMap::new(),
            started: Instant::now(),
        })
    }

    fn name(&self, peer: u32) -> PeerId {
        PeerId(self.job, peer.into())
    }

    fn flush(&mut self) {
        let now = self.started.elapsed();
        self.endpoint.transmit(now, |to, datagram| self.carrier.send(to, datagram));
        self.waiter.wake_in(self.endpoint.deadline().map(|deadline| deadline.saturating_sub(now)));
    }

    fn translate(&mut self, name: PeerId, event: datagram::Event) -> Option<Event> {
        let peer = name.1.try_into().ok().filter(|_| name.0 == self.job)?;
        Some(match event {
            datagram::Event::Message(bytes) => Event::Message { peer, bytes },
            datagram::Event::Closed => Event::Closed { peer },
            datagram::Event::Lost(loss) => {
                self.endpoint.abandon(name);
                let why = match self.tried.remove(&peer) {
                    Some(tried) if loss == Loss::Silent => format!("{loss} at {tried}"),
                    _ => loss.to_string(),
                };
                Event::Lost { peer, why }
            }
        })
    }
}

impl<C: Carrier> Transport for Ud<C> {
    fn contact(&self) -> String {
        self.carrier.contact()
    }

    fn connect(&mut self, peer: u32, contact: &str) -> Result<()> {
        let addresses = self.carrier.resolve(contact)?;
        self.tried
            .insert(peer, Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", "));
        self.endpoint.connect(self.name(peer), addresses);
        self.flush();
        Ok(())
    }

    fn send(&mut self, peer: u32, message: Vec<u8>) {
        self.endpoint.send(self.name(peer), message);
        self.flush();
    }

    fn backlog(&self, peer: u32) -> usize {
        self.endpoint.backlog(self.name(peer))
    }

    fn close(&mut self, peer: u32) {
        self.endpoint.close(self.name(peer));
        self.flush();
    }

    fn poll(&mut self) -> Vec<Event> {
        let now = self.started.elapsed();
        self.carrier.receive(|batch| self.endpoint.receive(now, batch));
        self.endpoint.expire(now);
        let events = self.endpoint.events().into_iter();
        let events = events.filter_map(|(name, event)| self.translate(name, event)).collect();
        self.flush();
        events
    }
}

impl<C: Carrier> AsFd for Ud<C> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.as_fd()
    }
}
