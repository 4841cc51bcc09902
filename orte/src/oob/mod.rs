//! The control channel: reliable, ordered, encrypted messages between the head, number 0, and its
//! daemons. Owns the choice of a transport; knows nothing of what a message means.
//!
//! Users of the channel never see resets, loss or reordering. A silent peer is noticed here only
//! while something is being sent to it.

mod tcp;
#[cfg(test)]
mod tests;
mod ud;

use std::time::Duration;

use opal::help::Result;
use opal::mca::Settings;
use opal::net::{Network, PeerId};

use self::tcp::Tcp;
use self::ud::Ud;
use self::ud::udp::Udp;
use crate::error;
use crate::proto::Key;
use crate::proto::name::JobId;
use crate::reactor::Reactor;

/// How a contact begins if its datagrams go over verbs.
const UD_ON_VERBS: &str = "ud/verbs";

/// An event of a peer. Each peer has at most one `Closed` or `Lost`, and no event after that.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Message {
        peer: u32,
        bytes: Vec<u8>,
    },
    /// One of the two ends called [`Oob::close`]. Both get this, after the other's last message.
    Closed {
        peer: u32,
    },
    Lost {
        peer: u32,
        why: String,
    },
}

/// One process's end of the channel. It never blocks. Its owner calls [`poll`](Self::poll) after
/// each wait of the reactor, and sleeps no longer than [`timeout`](Self::timeout).
pub struct Oob {
    name: &'static str,
    transport: Box<dyn Transport>,
}

/// One protocol's implementation of the methods of [`Oob`].
trait Transport {
    fn contact(&self) -> String;
    fn connect(&mut self, peer: u32, contact: &str) -> Result<()>;
    fn send(&mut self, peer: u32, message: Vec<u8>);
    fn backlog(&self, peer: u32) -> usize;
    fn close(&mut self, peer: u32);
    fn timeout(&self) -> Option<Duration>;
    fn poll(&mut self) -> Vec<Event>;
}

impl Oob {
    /// Starts to listen, as number `me` of `job`. A daemon passes the contact of its `head`, so
    /// that both choose the same carrier for datagrams.
    pub fn open(
        reactor: &Reactor,
        settings: &Settings,
        job: JobId,
        key: Key,
        me: u32,
        head: Option<&str>,
    ) -> Result<Self> {
        let me = PeerId(job.0, me.into());
        let udp = || {
            Ok(Self::new("ud", Ud::open(reactor, Udp::open(Network::new(settings)?)?, key, me)?))
        };
        let verbs = |near| {
            Self::on_verbs(reactor, settings, key, me, near).map_err(|why| {
                error!("{why}; for the control channel, --mca oob_ud_carrier udp needs no verbs")
            })
        };
        if settings.oob.allows("tcp") {
            return Ok(Self::new("tcp", Tcp::open(reactor, &Network::new(settings)?, key, me)?));
        } else if !settings.oob.allows("ud") {
            let error = error!("oob allows no control channel; write tcp or ud");
            return Err(error.at(settings.source("oob")));
        }
        match head.map(|contact| contact.split_once('-')) {
            Some(Some((UD_ON_VERBS, address))) => return verbs(Some(address)),
            Some(_) => return udp(),
            None => {}
        }
        match ["verbs", "udp"].map(|name| settings.oob_ud_carrier.allows(name)) {
            [true, true] => Self::on_verbs(reactor, settings, key, me, None).or_else(|why| {
                tracing::debug!("control channel: using UDP, since {why}");
                udp()
            }),
            [true, false] => verbs(None),
            [false, true] => udp(),
            [false, false] => Err(error!("oob_ud_carrier allows nothing; write verbs or udp")
                .at(settings.source("oob_ud_carrier"))),
        }
    }

    fn new(name: &'static str, transport: impl Transport + 'static) -> Self {
        Self { name, transport: Box::new(transport) }
    }

    #[cfg(feature = "verbs")]
    fn on_verbs(
        reactor: &Reactor,
        settings: &Settings,
        key: Key,
        me: PeerId,
        near: Option<&str>,
    ) -> Result<Self> {
        Ok(Self::new(
            UD_ON_VERBS,
            Ud::open(reactor, ud::verbs::Verbs::open(settings, near)?, key, me)?,
        ))
    }

    #[cfg(not(feature = "verbs"))]
    fn on_verbs(_: &Reactor, _: &Settings, _: Key, _: PeerId, _: Option<&str>) -> Result<Self> {
        Err(error!("the installation on {} was built without verbs", crate::sys::hostname()))
    }

    /// This end's address: one word that needs no quoting, and holds no secret.
    pub fn contact(&self) -> String {
        format!("{}-{}", self.name, self.transport.contact())
    }

    /// Starts to connect to `peer`, which learns of us from our first message and must not connect
    /// too.
    pub fn connect(&mut self, peer: u32, contact: &str) -> Result<()> {
        match contact.split_once('-') {
            Some((name, address)) if name == self.name => self.transport.connect(peer, address),
            _ => Err(error!(
                "\"{contact:.40}\" is not the address of an oob/{} control channel; \
                 give the parameter oob the same value on every host",
                self.name
            )),
        }
    }

    /// Queues a message. A message for a closed or lost peer is dropped, and one longer than about
    /// 256 MiB makes the peer count as lost.
    pub fn send(&mut self, peer: u32, message: Vec<u8>) {
        self.transport.send(peer, message);
    }

    /// The bytes that `peer` has not acknowledged. An empty message and a `close` count as one
    /// each, so that at 0 this process can exit and nothing is lost.
    pub fn backlog(&self, peer: u32) -> usize {
        self.transport.backlog(peer)
    }

    /// Ends the conversation, once what either side has queued is delivered.
    pub fn close(&mut self, peer: u32) {
        self.transport.close(peer);
    }

    /// How long until [`poll`](Self::poll) has work, even if no socket becomes ready.
    pub fn timeout(&self) -> Option<Duration> {
        self.transport.timeout()
    }

    /// Does a bounded amount of the work that is ready.
    pub fn poll(&mut self) -> Vec<Event> {
        self.transport.poll()
    }
}

fn cannot_watch(why: std::io::Error) -> opal::help::Error {
    error!("cannot open the control channel: {why}; check `ulimit -n`")
}
