//! One-sided access to the memory of other processes, for OpenSHMEM and for windows.
//!
//! A [`Region`] says how each rank's part is reached. A part that is mapped into this process is
//! accessed with loads and stores, and the others through `rma`. This layer knows no epochs and no
//! symmetric addresses.

mod calls;
mod region;
mod scattered;

pub use calls::*;
pub use region::*;
pub use scattered::*;
