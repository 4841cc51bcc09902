//! One-sided access to the memory of other processes, for OpenSHMEM and for windows.
//!
//! A [`Region`] says how each rank's part is reached. What is mapped needs nothing from here, and the
//! rest goes through `rma`. This layer knows no epochs and no symmetric addresses.

mod calls;
mod region;
mod scattered;

pub use calls::*;
pub use region::*;
pub use scattered::*;
