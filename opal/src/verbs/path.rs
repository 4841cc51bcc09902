//! The way from a local port to a remote one.

use std::io;
use std::sync::Arc;

use rdma_sys::*;

use super::raw::Owned;
use super::{Domain, Gid};

/// The way to a remote port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path {
    /// The local port, from 1.
    pub port: u8,
    /// The remote port's LID: zero on Ethernet.
    pub lid: u16,
    /// The global route header, which routed InfiniBand and some ports need.
    pub global: Option<Global>,
    /// The service level, below 16.
    pub service_level: u8,
    /// What is added to the local port's base LID.
    pub path_bits: u8,
    /// An `ibv_rate`. Zero is the port's full rate.
    pub rate: u8,
}

/// What goes in a global route header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Global {
    /// The remote port's GID.
    pub gid: Gid,
    /// The index of our own GID in the local port's table.
    pub source_index: u8,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// On RoCE v2, the IP header's type of service.
    pub traffic_class: u8,
}

impl Global {
    /// A header for `gid` that crosses any number of routers, in the default class.
    pub fn new(gid: Gid, source_index: u8) -> Self {
        Self { gid, source_index, hop_limit: u8::MAX, traffic_class: 0 }
    }
}

impl Path {
    pub(super) fn to_raw(self) -> ibv_ah_attr {
        let none = Global { hop_limit: 0, ..Global::new(Gid::default(), 0) };
        let global = self.global.unwrap_or(none);
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: ibv_gid { raw: global.gid.0 },
                flow_label: 0,
                sgid_index: global.source_index,
                hop_limit: global.hop_limit,
                traffic_class: global.traffic_class,
            },
            dlid: self.lid,
            sl: self.service_level,
            src_path_bits: self.path_bits,
            static_rate: self.rate,
            is_global: self.global.is_some().into(),
            port_num: self.port,
        }
    }

    pub(super) fn from_raw(raw: &ibv_ah_attr) -> Self {
        Self {
            port: raw.port_num,
            lid: raw.dlid,
            global: (raw.is_global != 0).then_some(Global {
                // SAFETY: any bytes are a GID.
                gid: Gid(unsafe { raw.grh.dgid.raw }),
                source_index: raw.grh.sgid_index,
                hop_limit: raw.grh.hop_limit,
                traffic_class: raw.grh.traffic_class,
            }),
            service_level: raw.sl,
            path_bits: raw.src_path_bits,
            rate: raw.static_rate,
        }
    }
}

/// The path that a connection migrates to when its own fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alternate {
    /// The alternate path itself, with its local port.
    pub path: Path,
    /// The partition key's index on that port.
    pub pkey_index: u16,
    /// The timeout on it, coded as in [`super::Sending`].
    pub timeout: u8,
}

/// A path that datagrams can be sent on. It must outlive their completions.
#[derive(Debug)]
pub struct AddressHandle {
    pub(super) raw: Owned<ibv_ah>,
    _domain: Arc<Domain>,
}

impl AddressHandle {
    /// Prepares `path`. On RoCE this resolves the neighbour, and can take a second to fail.
    pub fn new(domain: &Arc<Domain>, path: &Path) -> io::Result<Self> {
        let api = domain.device().api;
        let mut path = path.to_raw();
        // SAFETY: the domain is alive, and we keep it so.
        let raw =
            unsafe { Owned::new(|| (api.create_ah)(domain.raw.get(), &mut path), api.destroy_ah) }?;
        Ok(Self { raw, _domain: domain.clone() })
    }
}
