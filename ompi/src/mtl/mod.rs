//! Tagged messages: matching and transfer.

mod native;

pub(crate) use native::{
    Fault, Finding, Growth, Limits, Mismatch, Mtl, Packet, Reply, Survey, Tree, Tuning, Unmatched,
    Waiting, neighbours, primitive_name,
};
