//! The shared-memory transport, between the ranks of one host.
//!
//! A rank polls only the rings that it watches, about [`MOST_WATCHED`] at most. The writer of any other
//! ring rings the reader's doorbell, which also wakes it; so a rank goes to sleep by watching none.

mod cells;
pub mod coll_segment;
mod contact;
mod port;
mod rendezvous;
mod ring;
mod segment;
mod stores;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

pub use contact::{Address, Contact};
pub use port::Port;
pub use ring::Offer;
pub use segment::Doorbell;

use super::frame::Frame;
use crate::buffer::Buffer;
use crate::sys::job_socket::JobSocket;
use crate::sys::registry::Held;
use crate::sys::{cma, memfd};
use segment::{Layout, Segment};

/// Past this many watched rings, empty ones are no longer watched.
pub const MOST_WATCHED: usize = 32;

/// Polls between two looks at the rings that are no longer watched.
const SWEEP_EVERY: u32 = 1024;

/// The label under which the segment is passed.
const SEGMENT: u64 = 0;

/// How long a rank waits for shared memory that a peer is passing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// What exists only while there are peers.
struct Open {
    contact: Contact,
    single_copy: bool,
}

/// The transport. The default one has no peers.
#[derive(Default)]
pub struct Sm {
    /// By place. A place is empty if another transport reaches the process that has it.
    ports: Vec<Option<Port>>,
    /// The place of each of this host's ranks.
    places: Vec<u32>,
    active: Vec<u32>,
    /// The place in `active` that was last considered for shedding.
    last_shed: usize,
    polls: u32,
    doorbell: Option<Doorbell>,
    memory: Range<usize>,
    open: Option<Open>,
}

impl Sm {
    /// Joins the ranks of this host, which all call this with the same addresses. The first makes
    /// the memory and passes it on. `single_copy` allows [`Btl::pull`](super::Btl::pull).
    /// The ranks' links are [`LinkId::local`](super::LinkId::local) of their `places`, which ascend.
    ///
    /// # Safety
    /// Each address must be that of a rank which makes this call once, with its own index as `me`.
    /// Two writers of one ring would overwrite frames that its reader has borrowed.
    pub unsafe fn connect(
        mut contact: Contact,
        me: usize,
        addresses: &[Address],
        places: Vec<u32>,
        single_copy: bool,
    ) -> io::Result<Self> {
        let addresses = contact.meet(me, addresses)?;
        let layout = Layout::new(addresses.len());
        let file = if me == 0 {
            let file = memfd::create(layout.len())?;
            for peer in &addresses[1..] {
                contact
                    .persist((1u8.into(), PATIENCE), |it| it.give(peer, SEGMENT, Some(&file)))?;
            }
            file
        } else {
            contact.persist((1000u16.into(), PATIENCE), |it| it.take(SEGMENT))?
        };
        let segment = Segment::map(&file, layout)?;
        if single_copy {
            cma::admit_siblings();
        }
        let mut ports = Vec::new();
        for (peer, (address, &place)) in addresses.iter().zip(&places).enumerate() {
            ports.resize_with(place as usize, || None);
            ports.push(Some(Port::new(&segment, me, peer, *address)));
        }
        Ok(Self {
            ports,
            places,
            memory: segment.addresses(),
            doorbell: Some(segment.doorbell(me)),
            open: Some(Open { contact, single_copy }),
            ..Self::default()
        })
    }

    /// A transport with no peers, but with a doorbell to sleep behind.
    pub fn alone() -> io::Result<Self> {
        let layout = Layout::new(1);
        let segment = Segment::map(&*memfd::create(layout.len())?, layout)?;
        Ok(Self {
            doorbell: Some(segment.doorbell(0)),
            memory: segment.addresses(),
            ..Self::default()
        })
    }

    /// Where nudges arrive, if there are peers, for the service thread to watch.
    pub fn wake_socket(&self) -> Option<Arc<JobSocket>> {
        self.open.as_ref().map(|open| open.contact.wake_socket())
    }

    /// Where its rings and doorbells lie.
    pub fn memory(&self) -> Range<usize> {
        self.memory.clone()
    }

    #[inline(always)]
    pub(super) fn has_peers(&self) -> bool {
        self.open.is_some()
    }

    /// The port to the rank that has this place.
    #[inline(always)]
    pub fn port(&mut self, index: usize) -> Option<&mut Port> {
        self.ports.get_mut(index)?.as_mut()
    }

    #[inline]
    pub(super) fn poll(&mut self, mut deliver: impl FnMut(usize, Frame<'_>)) -> bool {
        if self.doorbell.as_ref().is_some_and(Doorbell::is_rung) {
            self.answer_doorbell();
        }
        if self.active.len() >= MOST_WATCHED {
            self.polls += 1;
            if self.polls >= SWEEP_EVERY {
                self.sweep();
            }
        }
        let mut any = false;
        for &index in &self.active {
            let Some(Some(port)) = self.ports.get_mut(index as usize) else { continue };
            let offer = port.offer(
                #[inline(always)]
                |frame| {
                    deliver(index as usize, frame);
                    true
                },
            );
            any |= offer == Offer::Taken;
        }
        any
    }

    #[cold]
    fn answer_doorbell(&mut self) {
        if let Some(doorbell) = self.doorbell() {
            self.shed();
            doorbell.answer(|caller| self.watch(self.places[caller] as usize));
        }
    }

    /// A writer runs no fence, so it can take its ring for watched just as we stop watching it.
    #[cold]
    fn sweep(&mut self) {
        self.polls = 0;
        self.shed();
        for peer in 0..self.places.len() {
            let index = self.places[peer] as usize;
            if self.port(index).is_some_and(|port| port.known && !port.active && port.has_frame()) {
                self.watch(index);
            }
        }
    }

    fn watch(&mut self, index: usize) {
        let Some(port) = self.port(index).filter(|port| !port.active) else { return };
        (port.known, port.active) = (true, true);
        port.consumer.set_watched(true);
        self.active.push(index as u32);
    }

    /// Stops watching empty rings while there are too many.
    fn shed(&mut self) {
        for _ in 0..self.active.len() {
            if self.active.len() <= MOST_WATCHED {
                return;
            }
            self.last_shed = (self.last_shed + 1) % self.active.len();
            let port = self.ports[self.active[self.last_shed] as usize].as_mut();
            if let Some(port) = port.filter(|port| !port.has_frame()) {
                port.consumer.set_watched(false);
                fence(Ordering::SeqCst);
                port.active = port.has_frame();
                match port.active {
                    true => port.consumer.set_watched(true),
                    false => _ = self.active.swap_remove(self.last_shed),
                }
            }
        }
    }

    /// This rank's own doorbell.
    pub fn doorbell(&self) -> Option<Doorbell> {
        self.doorbell.clone()
    }

    fn set_asleep(&mut self, asleep: bool) {
        if let Some(doorbell) = &self.doorbell {
            doorbell.set_asleep(asleep);
        }
        for port in self.active.iter().flat_map(|&index| &self.ports[index as usize]) {
            port.consumer.set_watched(!asleep);
        }
    }

    /// Asks peers to wake this rank. Poll once more, then [`Doorbell::sleep`], then [`Sm::finish_sleep`].
    pub fn prepare_to_sleep(&mut self) {
        self.sweep();
        self.set_asleep(true);
        fence(Ordering::SeqCst);
    }

    /// Whether this rank has asked to be woken, and has not been yet.
    pub fn is_about_to_sleep(&self) -> bool {
        self.doorbell.as_ref().is_some_and(Doorbell::is_asleep)
    }

    /// Undoes [`Sm::prepare_to_sleep`].
    pub fn finish_sleep(&mut self) {
        self.set_asleep(false);
    }

    pub(super) fn pull(&mut self, index: usize, address: u64, into: &Buffer) -> bool {
        self.open.as_ref().is_some_and(|open| open.single_copy)
            && self.port(index).is_some_and(|port| port.pull(address, into))
    }

    /// # Safety
    /// As for [`Btl::push`](crate::btl::Btl::push).
    pub(super) unsafe fn push(&mut self, index: usize, address: u64, from: &Buffer) -> bool {
        self.open.as_ref().is_some_and(|open| open.single_copy)
            // SAFETY: the caller's promise.
            && self.port(index).is_some_and(|port| unsafe { port.push(address, from) })
    }

    /// A peer that sleeps in the library needs no nudge: frames and room wake it.
    pub(super) fn wake_service_thread(&self, index: usize) {
        if let (Some(open), Some(Some(port))) = (&self.open, self.ports.get(index))
            && !port.doorbell.is_asleep()
        {
            open.contact.wake_service_thread(&port.address);
        }
    }

    /// Nudges the peers that hold frames for us.
    pub fn wake_backlogged(&self) {
        for index in self.places.iter().map(|&place| place as usize) {
            if self.ports[index]
                .as_ref()
                .is_some_and(|it| it.known && it.consumer.writer_has_backlog())
            {
                self.wake_service_thread(index);
            }
        }
    }

    fn contact(&mut self) -> io::Result<&mut Contact> {
        self.open.as_mut().map(|open| &mut open.contact).ok_or(io::ErrorKind::NotConnected.into())
    }

    pub(super) fn give(&mut self, index: usize, label: u64, file: Option<&File>) -> io::Result<()> {
        let peer = self.port(index).ok_or(io::ErrorKind::NotConnected)?.address;
        self.contact()?.give(&peer, label, file)
    }

    /// Takes the file that a peer has passed under `label`. It would block until that has come.
    pub fn take(&mut self, label: u64) -> io::Result<Held<File>> {
        self.contact()?.take(label)
    }
}
