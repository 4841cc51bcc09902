//! Joins the transports over a network to the protocol: their frames, the news of their links, and
//! what the user is told when a peer is lost.

use opal::btl::{Frame, Header, LinkEvent, LinkId, Sink, Transports};
use opal::buffer::Buffer;
use opal::net::PeerId;
use orte::proto::name::{JobId, Name};

use super::State;
use crate::mtl::{Fault, Mtl};
use crate::osc::Osc;
use crate::runtime::wireup;

struct Receiver<'a> {
    mtl: &'a mut Mtl,
    osc: &'a mut Osc,
    fault: Option<(LinkId, Fault)>,
    arrivals: &'a mut u64,
}

impl Sink for Receiver<'_> {
    #[inline]
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) {
        *self.arrivals += 1;
        if self.fault.is_none() {
            let outcome = match frame {
                Frame::Full(header, bytes) if Osc::owns(&header) => {
                    self.osc.receive(link, &header, bytes)
                }
                _ => self.mtl.receive(link, frame),
            };
            self.fault = outcome.err().map(|fault| (link, fault));
        }
    }

    fn destination(&mut self, link: LinkId, header: &Header) -> Option<Buffer> {
        self.mtl.destination(link, header)
    }

    fn on_placed(&mut self, link: LinkId, header: &Header, len: usize) {
        *self.arrivals += 1;
        self.mtl.on_placed(link, header, len);
    }
}

impl State {
    fn receiver(&mut self) -> (Receiver<'_>, &mut Transports) {
        let Self { mtl, osc, arrivals, transports, .. } = self;
        (Receiver { mtl, osc, fault: None, arrivals }, transports)
    }

    /// As [`State::poll`], but it looks everywhere, and counts every frame among the arrivals.
    pub(crate) fn poll_and_count(&mut self) -> bool {
        let (mut receiver, transports) = self.receiver();
        let received = transports.poll(|link, frame| receiver.frame(link, frame));
        if let Some((link, fault)) = receiver.fault {
            self.give_up(link, fault);
        }
        self.transports.network.request_full_poll();
        received | self.poll_network()
    }

    /// Takes what the network has brought, sends the answers, and says if anything moved.
    #[inline(never)]
    pub(super) fn poll_network(&mut self) -> bool {
        let (mut receiver, transports) = self.receiver();
        let moved = transports.poll_network(&mut receiver);
        if let Some((link, fault)) = receiver.fault {
            self.give_up(link, fault);
        }
        self.wait_policy.network_polls += u64::from(moved.is_some());
        while let Some((link, event)) = self.transports.network.next_event() {
            self.on_event(link, event);
        }
        let moved =
            moved.is_some_and(|moved| moved | (self.channel.is_some() && self.poll_channel()));
        let moved = moved | self.mtl.flush(&mut self.transports) | self.flush_one_sided();
        self.transports.network.flush();
        moved
    }

    #[inline(never)]
    fn poll_channel(&mut self) -> bool {
        let moved = self.channel.as_mut().is_some_and(|channel| channel.poll());
        while let Some(channel) = &mut self.channel
            && let Some((link, event)) = channel.next_event()
        {
            let peer = channel.transports.network.peer(link);
            match (event, peer) {
                (LinkEvent::Unreachable, Some((peer, _))) => self.on_second_silence(peer),
                (LinkEvent::Unreachable | LinkEvent::FailedOver(_), _) => {}
                (event, peer) => {
                    let main = peer.and_then(|(peer, _)| self.transports.network.link(peer));
                    self.on_event(main.unwrap_or(LinkId::NONE), event);
                }
            }
        }
        moved
    }

    #[inline(never)]
    fn on_event(&mut self, link: LinkId, event: LinkEvent) {
        self.mtl.add_link(link, self.transports.network.kind(link));
        let outcome = match event {
            LinkEvent::Connected { epoch, leads } => {
                self.mtl.on_connected(&mut self.transports, link, epoch, leads)
            }
            LinkEvent::Signal(signal) => self.mtl.on_signal(&mut self.transports, link, signal),
            LinkEvent::Transferred(token) if Osc::owns_token(token) => {
                return self.osc.on_transferred(token);
            }
            LinkEvent::Transferred(token) => return self.mtl.on_transferred(link, token),
            LinkEvent::Ready => return self.mtl.on_met(link),
            LinkEvent::Unreachable => return self.on_silence(link),
            LinkEvent::FailedOver(why) => return self.on_move(link, why),
            LinkEvent::TransferAborted(token) if Osc::owns_token(token) => {
                return self.osc.on_returned(token);
            }
            LinkEvent::TransferAborted(token) => return self.mtl.on_returned(link, token),
            LinkEvent::Fetched(token, Some(old)) => return self.osc.on_fetched(token, old),
            LinkEvent::Fetched(_, None) => {
                let peer = self.describe_peer(link);
                self.fail(format_args!(
                    "lost its link to {peer} during an atomic operation, and cannot tell whether \
                     it was done; to survive that, leave atomics out of btl_openib_flags"
                ))
            }
            LinkEvent::Failed(_) if self.has_left(link) && !self.mtl.has_sends(link) => return,
            LinkEvent::Failed(why) if self.lost_peers.is_some() => {
                let peer = self.name_behind(link);
                return self.lost_peers.iter_mut().for_each(|it| _ = it.insert(peer, why.clone()));
            }
            LinkEvent::Failed(why) => {
                let why = self.explain_loss(link, why);
                let (own, peer) = (self.describe_self(), self.describe_peer(link));
                self.client.abort_stranded(&format!("{own} cannot reach {peer}: {why}"))
            }
        };
        if let Err(fault) = outcome {
            self.give_up(link, fault);
        }
    }

    /// The process behind a link.
    pub(crate) fn name_behind(&mut self, link: LinkId) -> Name {
        if let Some((PeerId(job, rank), _)) = self.transports.network.peer(link) {
            return Name { job: JobId(job), rank: rank as u32 };
        }
        let (me, local) = (self.job().name(), link.0.wrapping_sub(LinkId::local(0).0) as usize);
        wireup::rank_at(&self.client, local).map_or(me, |rank| Name { rank, ..me })
    }

    /// The rank behind a link, and its host.
    pub(super) fn describe_peer(&mut self, link: LinkId) -> String {
        let name = self.name_behind(link);
        let rank = self.rank_words(name);
        match self.transports.network.peer(link) {
            Some((_, Some(host))) => format!("{rank} on {host}"),
            Some((_, None)) => rank,
            None => format!("{rank} on {}", self.job().hostname()),
        }
    }

    pub(super) fn describe_self(&self) -> String {
        format!("rank {} on {}", self.job().name().rank, self.job().hostname())
    }

    pub(super) fn fail(&self, what: std::fmt::Arguments<'_>) -> ! {
        self.client.abort(1, &format!("{} {what}", self.describe_self()))
    }

    #[cold]
    pub(super) fn give_up(&mut self, link: LinkId, Fault(what): Fault) -> ! {
        let peer = self.describe_peer(link);
        self.fail(format_args!("cannot go on: it received {what} from {peer}"))
    }
}
