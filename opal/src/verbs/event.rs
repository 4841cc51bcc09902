//! A device's asynchronous events: reading them, naming them, and acknowledging each exactly once.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;

use rdma_sys::*;

use super::raw::{self, named_numbers};
use super::{Device, Id};

/// The number of an event, which may be one that we have never heard of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventKind(pub u32);

named_numbers! {
    EventKind: ibv_event_type, "event";
    CQ_ERR = IBV_EVENT_CQ_ERR,
    QP_FATAL = IBV_EVENT_QP_FATAL,
    QP_REQ_ERR = IBV_EVENT_QP_REQ_ERR,
    QP_ACCESS_ERR = IBV_EVENT_QP_ACCESS_ERR,
    COMM_EST = IBV_EVENT_COMM_EST,
    SQ_DRAINED = IBV_EVENT_SQ_DRAINED,
    PATH_MIG = IBV_EVENT_PATH_MIG,
    PATH_MIG_ERR = IBV_EVENT_PATH_MIG_ERR,
    DEVICE_FATAL = IBV_EVENT_DEVICE_FATAL,
    PORT_ACTIVE = IBV_EVENT_PORT_ACTIVE,
    PORT_ERR = IBV_EVENT_PORT_ERR,
    LID_CHANGE = IBV_EVENT_LID_CHANGE,
    PKEY_CHANGE = IBV_EVENT_PKEY_CHANGE,
    SM_CHANGE = IBV_EVENT_SM_CHANGE,
    SRQ_ERR = IBV_EVENT_SRQ_ERR,
    SRQ_LIMIT_REACHED = IBV_EVENT_SRQ_LIMIT_REACHED,
    QP_LAST_WQE_REACHED = IBV_EVENT_QP_LAST_WQE_REACHED,
    CLIENT_REREGISTER = IBV_EVENT_CLIENT_REREGISTER,
    GID_CHANGE = IBV_EVENT_GID_CHANGE,
    WQ_FATAL = IBV_EVENT_WQ_FATAL,
}

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// The whole device, or something that we do not know.
    Device,
    /// The port of this number.
    Port(u8),
    /// A completion queue.
    CompletionQueue(Id),
    /// A shared receive queue.
    SharedQueue(Id),
    /// A queue pair.
    QueuePair {
        /// Its identity in this process.
        id: Id,
        /// Its number on the device.
        number: u32,
        /// Whether it is the receiving end of an XRC connection.
        xrc: bool,
    },
}

/// An event, which is acknowledged when it is dropped. Until then, dropping the queue that it is
/// about blocks, so the thread that holds the event must not do that.
pub struct Event<'a> {
    device: &'a Device,
    /// The event is never read as a whole, because rdma-sys types its number as an enum, for which
    /// an unknown number would be invalid.
    raw: MaybeUninit<ibv_async_event>,
}

impl Device {
    /// The next event, if one waits. It never blocks.
    pub fn next_event(&self) -> io::Result<Option<Event<'_>>> {
        let mut event = MaybeUninit::zeroed();
        // SAFETY: the context is open, and the event is writable.
        let read = || unsafe { (self.api.get_async_event)(self.context(), event.as_mut_ptr()) };
        Ok(raw::take_event(read)?.then(|| Event { device: self, raw: event }))
    }
}

impl Event<'_> {
    /// What happened.
    pub fn kind(&self) -> EventKind {
        // SAFETY: the field is a C enum that has been written.
        EventKind(unsafe { (&raw const (*self.raw.as_ptr()).event_type).cast::<u32>().read() })
    }

    /// What it happened to.
    pub fn element(&self) -> Element {
        use EventKind as K;
        // SAFETY: the kind says which member of the union is set. A queue pair cannot be destroyed
        // before its event is acknowledged.
        unsafe {
            let element = &raw const (*self.raw.as_ptr()).element;
            match self.kind() {
                K::CQ_ERR => Element::CompletionQueue(Id((*element).cq.addr())),
                K::SRQ_ERR | K::SRQ_LIMIT_REACHED => {
                    Element::SharedQueue(Id((*element).srq.addr()))
                }
                K::QP_FATAL
                | K::QP_REQ_ERR
                | K::QP_ACCESS_ERR
                | K::COMM_EST
                | K::SQ_DRAINED
                | K::PATH_MIG
                | K::PATH_MIG_ERR
                | K::QP_LAST_WQE_REACHED => {
                    let pair = (*element).qp;
                    let xrc = (*pair).qp_type == ibv_qp_type::IBV_QPT_XRC_RECV;
                    Element::QueuePair { id: Id(pair.addr()), number: (*pair).qp_num, xrc }
                }
                K::PORT_ACTIVE
                | K::PORT_ERR
                | K::LID_CHANGE
                | K::PKEY_CHANGE
                | K::SM_CHANGE
                | K::CLIENT_REREGISTER
                | K::GID_CHANGE => Element::Port(element.cast::<c_int>().read() as u8),
                _ => Element::Device,
            }
        }
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the event came from this device, and this is its only acknowledgement.
        unsafe { (self.device.api.ack_async_event)(self.raw.as_mut_ptr()) }
    }
}
