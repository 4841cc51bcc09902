//! What stands for the transport in a build without the `verbs` feature: a type with no values.

use super::Unusable;
use crate::btl::tcp::Tcp;
use crate::btl::transport::NetworkTransport;
use crate::btl::{Capabilities, FrameKey, Header, LinkEvent, LinkId, Numbering, Rdma};
use crate::btl::{Signal, Sink, Watched};
use crate::buffer::Buffer;
use crate::help::Error;
use crate::mca::Settings;
use crate::net::PeerId;

/// The transport, which this build lacks.
pub enum Openib {}

macro_rules! never {
    ($($vis:vis fn $name:ident(&$($mut:ident)?; $($type:ty),*) $(-> $result:ty)?;)+) => {
        $(never!(@one $vis $name [$($mut)?] ($($type),*) $($result)?);)+
    };
    (@one $vis:vis $name:ident [$($mut:ident)?] ($($type:ty),*) $($result:ty)?) => {
        #[allow(missing_docs, reason = "the real transport has them")]
        $vis fn $name(&$($mut)? self, $(_: $type),*) $(-> $result)? {
            match *self {}
        }
    };
}

impl Openib {
    /// Says why there is no transport.
    ///
    /// # Safety
    /// Nothing is required. The function has the signature of the one that opens devices.
    pub unsafe fn open(
        _: &Settings,
        _: [u8; 16],
        _: PeerId,
        host: &str,
        _: Numbering,
    ) -> Result<Self, Unusable> {
        Err(Unusable::Absent(Error::new(format_args!(
            "Skein MPI on {host} was built without verbs; install libibverbs-dev, librdmacm-dev \
             and libclang-dev, and run cargo xtask install again"
        ))))
    }

    never! {
        pub fn warnings(&;) -> &[String];
        pub fn share_devices(&mut; u32);
        pub(in crate::btl) fn numbering(&mut;) -> &mut Numbering;
        pub(in crate::btl) fn allow_failover(&mut; bool);
        pub(in crate::btl) fn force_failover(&mut; LinkId) -> bool;
        pub(in crate::btl) fn on_tcp_failure(&mut; LinkId) -> bool;
        pub(in crate::btl) fn probe(&mut; LinkId);
        pub(in crate::btl) fn on_failover_message(&mut; LinkId, &Header, &[u8], &mut dyn Sink);
        pub(in crate::btl) fn has_failover_messages(&;) -> bool;
        pub(in crate::btl) fn send_failover_messages(&mut; &mut Tcp) -> bool;
    }
}

impl Rdma for Openib {}

impl NetworkTransport for Openib {
    never! {
        fn capabilities(&;) -> Capabilities;
        fn watched(&;) -> Watched;
        fn index(&; LinkId) -> Option<usize>;
        fn address(&;) -> &[u8];
        fn link(&; PeerId) -> Option<LinkId>;
        fn add(&mut; PeerId, &[u8]) -> Option<LinkId>;
        fn peer(&; usize) -> (PeerId, Option<String>);
        fn devices(&; usize) -> Vec<String>;
        fn connect(&mut; usize) -> bool;
        fn abandon(&mut; PeerId);
        fn next_event(&mut;) -> Option<(LinkId, LinkEvent)>;
        fn send_short(&mut; usize, FrameKey, &Buffer) -> bool;
        fn send(&mut; usize, &Header, (&Buffer, usize), bool) -> Option<usize>;
        fn traffic(&;) -> Vec<(PeerId, u64, u64)>;
        fn received(&mut; usize) -> u64;
        fn signal(&mut; usize, Signal);
        fn replay(&mut; usize, u64) -> bool;
    }

    fn poll(&mut self, _: bool, _: &mut impl Sink) -> bool {
        match *self {}
    }
}
