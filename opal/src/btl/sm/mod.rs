//! The shared-memory transport, between the ranks of one host. It carries frames, and knows nothing
//! of what they mean.
//!
//! A rank polls only the rings that it watches, which are at most about [`MOST_WATCHED`]. The
//! writer of any other ring rings the reader's doorbell, which also wakes the reader. So a rank
//! that goes to sleep first marks all its rings as not watched.

mod cells;
pub mod coll_segment;
mod contact;
mod doorbell;
#[cfg(all(test, feature = "loom"))]
mod loom_models;
mod namespaces;
mod port;
mod ring;
mod segment;
mod stores;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use contact::{Address, Contact};
pub use doorbell::Doorbell;
pub use port::Port;
pub use ring::Offer;

use super::frame::Frame;
use crate::buffer::Buffer;
use crate::sys::job_socket::JobSocket;
use crate::sys::registry::Held;
use crate::sys::sync::fence;
use crate::sys::{cma, memfd};
use segment::{Layout, Segment};

/// Once a rank watches more rings than this, it stops watching empty ones.
pub const MOST_WATCHED: usize = 32;

/// The number of polls between two looks at the rings that are no longer watched.
const SWEEP_EVERY: u32 = 1024;

/// The label under which the segment is passed.
const SEGMENT: u64 = 0;

/// How long a rank waits for shared memory that a peer is passing.
pub const FILE_TIMEOUT: Duration = Duration::from_secs(60);

/// The transport. The default one has no peers.
#[derive(Default)]
pub struct Sm {
    /// The ports, by their links' local index. An entry is empty if another transport reaches that
    /// process.
    ports: Vec<Option<Port>>,
    /// The index in `ports` of each of this host's ranks.
    port_indices: Vec<u32>,
    /// The indices of the ports that each poll looks at.
    watched: Vec<u32>,
    /// The position in `watched` at which `unwatch_idle` last looked.
    last_unwatched: usize,
    polls: u32,
    doorbell: Option<Doorbell>,
    memory: Range<usize>,
    /// Present only if this host has other ranks.
    contact: Option<Contact>,
}

impl Sm {
    /// Joins the ranks of this host, which all call this with the same addresses. The first rank
    /// makes the memory and passes it on. `single_copy` allows [`Btl::pull`](super::Btl::pull).
    /// The ranks' links are [`LinkId::local`](super::LinkId::local) of their `port_indices`, which
    /// ascend.
    ///
    /// # Safety
    /// Each address must be that of a rank which makes this call once, with its own index as `me`.
    /// Two writers of one ring would overwrite frames that its reader has borrowed.
    pub unsafe fn connect(
        mut contact: Contact,
        me: usize,
        addresses: &[Address],
        port_indices: Vec<u32>,
        single_copy: bool,
    ) -> io::Result<Self> {
        let addresses = contact.share_namespace(me, addresses)?;
        let layout = Layout::new(addresses.len());
        let file = if me == 0 {
            let file = memfd::create(layout.len())?;
            for peer in &addresses[1..] {
                contact.retry(1, |it| it.send_file(peer, SEGMENT, Some(&file)))?;
            }
            file
        } else {
            contact.retry(1000, |it| it.take_file(SEGMENT))?
        };
        let segment = Segment::map(&file, layout)?;
        if single_copy {
            cma::allow_siblings();
        }
        let mut ports = Vec::new();
        for (peer, (address, &index)) in addresses.iter().zip(&port_indices).enumerate() {
            ports.resize_with(index as usize, || None);
            ports.push(Some(Port::new(&segment, me, peer, *address, single_copy)));
        }
        Ok(Self {
            ports,
            port_indices,
            memory: segment.addresses(),
            doorbell: Some(segment.doorbell(me)),
            contact: Some(contact),
            ..Self::default()
        })
    }

    /// A transport that has no peers, but has a doorbell on which the rank can sleep.
    pub fn alone() -> io::Result<Self> {
        let layout = Layout::new(1);
        let segment = Segment::map(&*memfd::create(layout.len())?, layout)?;
        let doorbell = Some(segment.doorbell(0));
        Ok(Self { doorbell, memory: segment.addresses(), ..Self::default() })
    }

    /// The socket on which peers wake our service thread, if there are peers.
    pub fn wake_socket(&self) -> Option<Arc<JobSocket>> {
        self.contact.as_ref().map(Contact::wake_socket)
    }

    /// The addresses of the shared memory that holds the rings and the doorbells.
    pub fn memory(&self) -> Range<usize> {
        self.memory.clone()
    }

    #[inline(always)]
    pub(super) fn has_peers(&self) -> bool {
        self.contact.is_some()
    }

    /// The port to the rank whose link has this local index.
    #[inline(always)]
    pub fn port(&mut self, index: usize) -> Option<&mut Port> {
        self.ports.get_mut(index)?.as_mut()
    }

    #[inline]
    pub(super) fn poll(&mut self, mut deliver: impl FnMut(usize, Frame<'_>)) -> bool {
        if self.doorbell.as_ref().is_some_and(Doorbell::is_rung) {
            self.on_doorbell();
        }
        if self.watched.len() >= MOST_WATCHED {
            self.polls += 1;
            if self.polls >= SWEEP_EVERY {
                self.sweep();
            }
        }
        let mut any = false;
        for &index in &self.watched {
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
    fn on_doorbell(&mut self) {
        if let Some(doorbell) = self.doorbell() {
            self.unwatch_idle();
            doorbell.take_senders(|peer| self.watch(self.port_indices[peer] as usize));
        }
    }

    /// Looks for frames in the rings that are no longer watched. A writer runs no fence, so it can
    /// see its ring as watched, and not ring the doorbell, just as we stop watching that ring.
    #[cold]
    fn sweep(&mut self) {
        self.polls = 0;
        self.unwatch_idle();
        for peer in 0..self.port_indices.len() {
            let index = self.port_indices[peer] as usize;
            if self.port(index).is_some_and(|it| it.has_sent && !it.watched && it.has_frame()) {
                self.watch(index);
            }
        }
    }

    fn watch(&mut self, index: usize) {
        let Some(port) = self.port(index).filter(|port| !port.watched) else { return };
        (port.has_sent, port.watched) = (true, true);
        port.consumer.set_watched(true);
        self.watched.push(index as u32);
    }

    /// Stops watching empty rings while there are too many.
    fn unwatch_idle(&mut self) {
        for _ in 0..self.watched.len() {
            if self.watched.len() <= MOST_WATCHED {
                return;
            }
            self.last_unwatched = (self.last_unwatched + 1) % self.watched.len();
            let port = self.ports[self.watched[self.last_unwatched] as usize].as_mut();
            if let Some(port) = port.filter(|port| !port.has_frame()) {
                port.consumer.set_watched(false);
                fence(Ordering::SeqCst);
                port.watched = port.has_frame();
                match port.watched {
                    true => port.consumer.set_watched(true),
                    false => _ = self.watched.swap_remove(self.last_unwatched),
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
        for port in self.watched.iter().flat_map(|&index| &self.ports[index as usize]) {
            port.consumer.set_watched(!asleep);
        }
    }

    /// Asks peers to wake this rank. The caller then polls once more, and calls [`Doorbell::sleep`]
    /// and [`Sm::finish_sleep`].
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
        self.port(index).is_some_and(|port| port.pull(address, into))
    }

    /// # Safety
    /// The caller must meet the conditions of [`Btl::push`](crate::btl::Btl::push).
    pub(super) unsafe fn push(&mut self, index: usize, address: u64, from: &Buffer) -> bool {
        // SAFETY: the caller's promise.
        self.port(index).is_some_and(|port| unsafe { port.push(address, from) })
    }

    /// Wakes a peer's service thread, unless the peer sleeps in the library. There, a new frame or
    /// new room in a ring wakes it anyway.
    pub(super) fn wake_service_thread(&self, index: usize) {
        if let (Some(contact), Some(Some(port))) = (&self.contact, self.ports.get(index))
            && !port.doorbell.is_asleep()
        {
            contact.wake_service_thread(&port.address);
        }
    }

    /// Wakes the service threads of the peers that hold frames for us which found no room.
    pub fn wake_backlogged(&self) {
        for index in self.port_indices.iter().map(|&index| index as usize) {
            let port = self.ports[index].as_ref();
            if port.is_some_and(|it| it.has_sent && it.consumer.writer_has_backlog()) {
                self.wake_service_thread(index);
            }
        }
    }

    fn contact(&mut self) -> io::Result<&mut Contact> {
        self.contact.as_mut().ok_or(io::ErrorKind::NotConnected.into())
    }

    pub(super) fn send_file(
        &mut self,
        index: usize,
        label: u64,
        file: Option<&File>,
    ) -> io::Result<()> {
        let peer = self.port(index).ok_or(io::ErrorKind::NotConnected)?.address;
        self.contact()?.send_file(&peer, label, file)
    }

    /// Takes the file that a peer has passed under `label`. The error is `WouldBlock` until it has
    /// come.
    pub fn take_file(&mut self, label: u64) -> io::Result<Held<File>> {
        self.contact()?.take_file(label)
    }
}
