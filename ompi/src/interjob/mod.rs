//! The processes of other jobs as peers: exchanging addresses with them, disconnecting from them,
//! and noticing that they have ended. Messages between jobs travel over TCP. This layer does not
//! know how two jobs find each other.

mod addresses;
mod departed;
mod disconnect;

use opal::btl::LinkId;
use opal::class::FastMap;
use opal::progress::handover::Borrower;
use opal::progress::service::Service;
use orte::proto::name::Name;

pub(crate) use addresses::*;
pub(crate) use departed::*;
pub use disconnect::*;

use crate::core::Core;

#[derive(Default)]
pub(crate) struct OtherJobs {
    /// The service thread's access to the core, in case the network is opened later.
    pub borrower: Option<Borrower<Core>>,
    /// Whether the network is open only for other jobs' sake.
    pub has_opened_network: bool,
    /// The key with which this process admits processes of other jobs, once it accepts any.
    pub key: Option<[u8; 16]>,
    service: Option<Service>,
    /// The link to each process of another job whose address is known.
    links: FastMap<Name, LinkId>,
}
