//! Operations on other PEs' memory, the ordering of those operations, and waits for other PEs'
//! operations on this PE's memory.

mod atomic;
mod lock;
mod order;
mod rma;
mod strided;
mod wait;
mod watch;

pub use atomic::{Amo, Word};
pub(super) use order::Traffic;
pub use rma::{Completion, SignalOp};
pub use watch::{Comparison, Values, Watch, Watched};
