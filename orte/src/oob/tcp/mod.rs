//! The control channel over TCP: moves each peer's [`Session`] over whichever connection there is.
//!
//! The side that was given the other's contact dials again when a connection breaks, and the other
//! side waits for that. The wait is counted in ticks and not in elapsed time, so a process that was
//! stopped for long has used up only one tick.

mod session;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use opal::help::Result;
use opal::net::{self, Connector, Contact, Network, PeerId, Socket};

use self::session::{Delivery, Session};
use super::{Event, Transport, cannot_watch};
use crate::proto::Key;
use crate::reactor::{Group, Interest, Reactor, Watched};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(250);
/// How many ticks a connection that was reset has in which to be replaced.
const TICKS_AFTER_RESET: u32 = 80;
/// The wait after an orderly close is short: the peer has exited, or has a new connection already.
const TICKS_AFTER_EXIT: u32 = 4;
/// How much is read from one peer before the others get a turn.
const READS_PER_POLL: usize = 16;

pub struct Tcp {
    job: u64,
    connector: Watched<Connector>,
    /// The connections, by the numbers of their peers.
    group: Group<u32>,
    peers: BTreeMap<u32, Peer>,
    /// The peers that are closed or lost for good.
    gone: BTreeSet<u32>,
    next_tick: Option<Instant>,
    buffer: Box<[u8]>,
    events: Vec<Event>,
}

#[derive(Default)]
struct Peer {
    session: Session,
    /// The peer's contact, if this side is the one that dials.
    contact: Option<Contact>,
    generation: u64,
    stream: Option<Watched<Socket>>,
    /// Set from a break until the peer has sent something on a new connection.
    outage: Option<Outage>,
}

struct Outage {
    ticks_left: u32,
    why: String,
}

/// Why a connection is of no more use.
enum Break {
    Reset(io::Error),
    Exit,
    Fatal(String),
}

impl Tcp {
    pub fn open(reactor: &Reactor, network: &Network, key: Key, me: PeerId) -> Result<Self> {
        let connector = Connector::open(network, key, me, DIAL_TIMEOUT)?;
        Ok(Self {
            job: me.0,
            connector: reactor.watch(connector, Interest::Read).map_err(cannot_watch)?,
            group: reactor.group(),
            peers: BTreeMap::new(),
            gone: BTreeSet::new(),
            next_tick: None,
            buffer: vec![0; session::HEADER + session::PIECE].into(),
            events: Vec::new(),
        })
    }

    /// The record of a peer that is not gone, made on first use.
    fn peer(&mut self, number: u32) -> Option<&mut Peer> {
        (!self.gone.contains(&number)).then(|| self.peers.entry(number).or_default())
    }

    fn number_of(&self, PeerId(job, number): PeerId) -> Option<u32> {
        number.try_into().ok().filter(|_| job == self.job)
    }

    fn dial(&mut self, number: u32) {
        if let Some(Peer { contact: Some(contact), stream: None, generation, .. }) =
            self.peers.get(&number)
        {
            self.connector.dial(PeerId(self.job, number.into()), contact, *generation);
        }
    }

    fn connected(&mut self, number: u32, generation: u64, stream: Socket) {
        if self.gone.contains(&number) {
            return;
        }
        tracing::debug!("control channel: connection {generation} with {number}");
        let peer = self.peers.entry(number).or_default();
        peer.session.reconnected();
        peer.generation = generation;
        match self.group.watch(stream, number, Interest::Read) {
            Ok(stream) => peer.stream = Some(stream),
            Err(error) => return self.broken(number, Break::Reset(error)),
        }
        self.serve(number);
    }

    fn dial_failed(&mut self, number: u32, tried: &str) {
        let Some(peer @ Peer { stream: None, .. }) = self.peers.get_mut(&number) else { return };
        match &mut peer.outage {
            Some(outage) => {
                outage.why = format!("its connection broke, and a new one failed: {tried}")
            }
            None => self.retire(number, format!("it cannot be reached: {tried}")),
        }
    }

    fn serve(&mut self, number: u32) {
        match self.read(number) {
            Ok(()) => self.write(number),
            Err(cause) => self.broken(number, cause),
        }
    }

    fn read(&mut self, number: u32) -> Result<(), Break> {
        let Some(peer) = self.peers.get_mut(&number) else { return Ok(()) };
        let read = peer.read(&mut self.buffer, |delivery| {
            self.events.push(match delivery {
                Delivery::Message(bytes) => Event::Message { peer: number, bytes },
                Delivery::End => Event::Closed { peer: number },
            });
        });
        if peer.stream.is_some() && peer.session.heard() {
            peer.outage = None;
        }
        read
    }

    fn write(&mut self, number: u32) {
        if let Some(peer) = self.peers.get_mut(&number)
            && let Err(error) = peer.write()
        {
            // The peer's last messages may still be waiting to be read.
            match self.read(number) {
                Err(fatal @ Break::Fatal(_)) => self.broken(number, fatal),
                // This is a reset that came after the peer had closed.
                _ if error.kind() == ErrorKind::BrokenPipe => self.broken(number, Break::Exit),
                _ => self.broken(number, Break::Reset(error)),
            }
        }
    }

    fn broken(&mut self, number: u32, cause: Break) {
        let Some(peer) = self.peers.get_mut(&number) else { return };
        peer.stream = None;
        let (ticks_left, why) = match cause {
            Break::Fatal(why) => return self.retire(number, why),
            Break::Exit => (TICKS_AFTER_EXIT, "it closed its connection without a word".into()),
            Break::Reset(error) => {
                (TICKS_AFTER_RESET, format!("its connection broke and was not made again: {error}"))
            }
        };
        if peer.session.finished() {
            return self.retire(number, why);
        }
        tracing::debug!("control channel: connection {} with {number} ended", peer.generation);
        // Only the first break dials at once. During an outage, the next attempt waits for a tick.
        if peer.outage.is_none() {
            peer.outage = Some(Outage { ticks_left, why });
            self.next_tick.get_or_insert_with(|| Instant::now() + TICK);
            self.dial(number);
        }
    }

    /// Forgets a peer, which is lost unless it has closed.
    fn retire(&mut self, number: u32, why: String) {
        let Some(peer) = self.peers.remove(&number) else { return };
        self.gone.insert(number);
        if !peer.session.peer_ended() {
            self.events.push(Event::Lost { peer: number, why });
        }
    }

    fn tick(&mut self) {
        self.next_tick = None;
        for number in self.peers.keys().copied().collect::<Vec<_>>() {
            let Some(Peer { outage: Some(outage), .. }) = self.peers.get_mut(&number) else {
                continue;
            };
            outage.ticks_left -= 1;
            if outage.ticks_left == 0 {
                let why = std::mem::take(&mut outage.why);
                self.retire(number, why);
            } else {
                self.next_tick = Some(Instant::now() + TICK);
                self.dial(number);
            }
        }
    }
}

impl Transport for Tcp {
    fn contact(&self) -> String {
        self.connector.contact().to_string()
    }

    fn connect(&mut self, number: u32, contact: &str) -> Result<()> {
        if let Some(peer) = self.peer(number) {
            peer.contact = Some(contact.parse()?);
            self.dial(number);
        }
        Ok(())
    }

    fn send(&mut self, number: u32, message: Vec<u8>) {
        let Some(peer) = self.peer(number) else { return };
        match peer.session.send(message) {
            Ok(()) => self.write(number),
            Err(why) => self.retire(number, why),
        }
    }

    fn backlog(&self, number: u32) -> usize {
        self.peers.get(&number).map_or(0, |peer| peer.session.backlog())
    }

    fn close(&mut self, number: u32) {
        let Some(peer) = self.peer(number) else { return };
        peer.session.close();
        self.write(number);
    }

    fn timeout(&self) -> Option<Duration> {
        let tick = self.next_tick.map(|tick| tick.saturating_duration_since(Instant::now()));
        if self.events.is_empty() { tick } else { Some(Duration::ZERO) }
    }

    fn poll(&mut self) -> Vec<Event> {
        for event in self.connector.poll() {
            let (net::Event::Connected { peer, .. } | net::Event::Failed { peer, .. }) = &event;
            let Some(number) = self.number_of(*peer) else { continue };
            match event {
                net::Event::Connected { generation, stream, .. } => {
                    self.connected(number, generation, stream);
                }
                net::Event::Failed { tried, .. } => self.dial_failed(number, &tried),
            }
        }
        while let Some(number) = self.group.next_ready() {
            self.serve(number);
        }
        if self.next_tick.is_some_and(|tick| tick <= Instant::now()) {
            self.tick();
        }
        std::mem::take(&mut self.events)
    }
}

impl Peer {
    fn read(&mut self, buffer: &mut [u8], mut deliver: impl FnMut(Delivery)) -> Result<(), Break> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let mut reads = 0;
        while reads < READS_PER_POLL || stream.has_input() {
            reads += usize::from(!stream.has_input());
            match stream.read(buffer) {
                Ok(0) => return Err(Break::Exit),
                Ok(n) => self.session.input(&buffer[..n], &mut deliver).map_err(Break::Fatal)?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(Break::Reset(error)),
            }
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let full = loop {
            let output = self.session.output();
            if output.is_empty() {
                break false;
            }
            match stream.write(output) {
                Ok(count) => self.session.wrote(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break true,
                Err(error) => return Err(error),
            }
        };
        stream.set_interest(if full { Interest::ReadWrite } else { Interest::Read })
    }
}
