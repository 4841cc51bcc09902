//! The control channel over datagrams: gives [`opal::datagram`] a clock and a [`Carrier`], and
//! encrypts its messages.

mod encryption;
pub mod udp;
#[cfg(feature = "verbs")]
pub mod verbs;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use opal::datagram::{self, Config, Endpoint, Loss};
use opal::help::Result;
use opal::net::{Forged, PeerId};

use self::encryption::Encryption;
use super::{Event, Transport, cannot_watch};
use crate::proto::Key;
use crate::reactor::{Interest, Reactor, Watched};

/// The most datagrams that one poll takes.
const BATCH: usize = 40;

/// Moves datagrams, and may drop any. Its descriptor is readable for as long as one waits, so that
/// none is stranded behind a full batch.
pub trait Carrier: AsFd {
    type Address: Clone + Display + Eq;
    /// The length of the longest datagram.
    const DATAGRAM_SIZE: usize;

    /// This carrier's address, as one word.
    fn contact(&self) -> String;
    /// The addresses to try for another carrier's contact; at least one.
    fn resolve(&self, contact: &str) -> Result<Vec<Self::Address>>;
    fn send(&mut self, to: &Self::Address, datagram: &[u8]);
    /// Lends `take` up to [`BATCH`] datagrams with their senders' addresses, and leaves out any
    /// whose receipt failed. All the buffers can be used again afterwards.
    fn receive(&mut self, take: impl FnOnce(Vec<(Self::Address, &[u8])>));
}

pub struct Ud<C: Carrier> {
    me: PeerId,
    key: Key,
    carrier: Watched<C>,
    endpoint: Endpoint<C::Address>,
    /// Each peer's encryption, or `None` for a peer that is closed or lost.
    peers: BTreeMap<u32, Option<Encryption>>,
    /// For each peer that we have connected to, the addresses that were tried.
    tried: BTreeMap<u32, String>,
    started: Instant,
}

impl<C: Carrier> Ud<C> {
    pub fn open(reactor: &Reactor, carrier: C, key: Key, me: PeerId) -> Result<Self> {
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let incarnation = NonZeroU64::MIN.saturating_add(date.as_nanos() as u64);
        let config = Config { key, me, incarnation, datagram_size: C::DATAGRAM_SIZE };
        Ok(Self {
            me,
            key,
            carrier: reactor.watch(carrier, Interest::Read).map_err(cannot_watch)?,
            endpoint: Endpoint::new(config),
            peers: BTreeMap::new(),
            tried: BTreeMap::new(),
            started: Instant::now(),
        })
    }

    fn name(&self, peer: u32) -> PeerId {
        PeerId(self.me.0, peer.into())
    }

    /// Runs `change` for a peer that is not gone, and then passes on what may be sent to it.
    fn with_peer<T>(&mut self, peer: u32, change: impl FnOnce(&mut Encryption) -> T) -> Option<T> {
        let name = self.name(peer);
        let encryption =
            self.peers.entry(peer).or_insert_with(|| Some(Encryption::default())).as_mut()?;
        let outcome = change(encryption);
        if encryption.transmit(|bytes| self.endpoint.send(name, bytes)) {
            self.endpoint.close(name);
        }
        Some(outcome)
    }

    fn flush(&mut self) {
        let now = self.started.elapsed();
        self.endpoint.transmit(now, |to, datagram| self.carrier.send(to, datagram));
    }

    fn translate(&mut self, name: PeerId, event: datagram::Event) -> Option<Event> {
        let peer = name.1.try_into().ok().filter(|_| name.0 == self.me.0)?;
        let (key, names) = (self.key, (self.me, name));
        let why = match event {
            datagram::Event::Message(bytes) => {
                match self.with_peer(peer, |encryption| encryption.receive(&key, names, &bytes))? {
                    Ok(message) => return message.map(|bytes| Event::Message { peer, bytes }),
                    Err(Forged) => "it sent a message that cannot be decrypted".into(),
                }
            }
            datagram::Event::Closed => return self.retire(peer, Event::Closed { peer }),
            datagram::Event::Lost(loss) => match self.tried.remove(&peer) {
                Some(tried) if loss == Loss::Silent => format!("{loss} at {tried}"),
                _ => loss.to_string(),
            },
        };
        self.endpoint.abandon(name);
        self.retire(peer, Event::Lost { peer, why })
    }

    /// Forgets a peer's keys, and returns its `last` event unless it has been retired before.
    fn retire(&mut self, peer: u32, last: Event) -> Option<Event> {
        (!matches!(self.peers.insert(peer, None), Some(None))).then_some(last)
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
        let (key, me, name) = (self.key, self.me, self.name(peer));
        self.endpoint.connect(name, addresses);
        self.with_peer(peer, |encryption| encryption.call(&key, me, name));
        self.flush();
        Ok(())
    }

    fn send(&mut self, peer: u32, message: Vec<u8>) {
        self.with_peer(peer, |encryption| encryption.send(message));
        self.flush();
    }

    fn backlog(&self, peer: u32) -> usize {
        let waiting = self.peers.get(&peer).and_then(Option::as_ref).map_or(0, Encryption::backlog);
        waiting + self.endpoint.backlog(self.name(peer))
    }

    fn close(&mut self, peer: u32) {
        self.with_peer(peer, Encryption::close);
        self.flush();
    }

    fn timeout(&self) -> Option<Duration> {
        self.endpoint.deadline().map(|deadline| deadline.saturating_sub(self.started.elapsed()))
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
