//! What a job says about itself: what each rank is doing, whether ranks are deadlocked, and where
//! their time went. Ranks describe themselves in notes, and this module puts those together.
//! Nothing here knows MPI: a call is a name, and a wait is a list of ranks.

mod deadlock;
pub(crate) mod mpir;
pub(crate) mod profile;
pub mod requests;
pub mod status;
pub mod survey;
pub mod text;
pub(crate) mod timeline;

#[cfg(test)]
mod tests;
