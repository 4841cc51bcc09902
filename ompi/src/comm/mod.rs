//! Communicators: their records in the engine, and the collective calls that make them.

mod create;
mod distributed;
mod exchange;
mod from_group;
mod hardware;
mod inter;
mod record;
mod shaped;

pub use from_group::Side;
pub use hardware::Resource;
pub use inter::Bridge;
pub use record::Comm;
