//! What a job says about itself: what each rank is doing, whether ranks are deadlocked, and where
//! their time went. Ranks describe themselves in [`note`]s, and the head puts those together.
//! Nothing here knows MPI: a call is a name, and a wait is a list of ranks.

pub mod note;

pub(crate) mod desk;
pub(crate) mod inquiry;
pub(crate) mod mpir;
pub(crate) mod picture;
pub(crate) mod profile;
pub(crate) mod ps;
pub(crate) mod timeline;

mod knot;
#[cfg(test)]
mod tests;
mod text;

/// The exit status of a job that is deadlocked. It is `EDEADLK`, as that of a time limit is `ETIMEDOUT`.
pub const DEADLOCK_STATUS: u8 = 35;
