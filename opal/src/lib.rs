//! The lowest layer of Skein MPI: containers, parameters, datatypes, reductions, progress and
//! transports. It knows nothing of jobs, ranks or MPI.

// Containers and the operating system.
pub mod class;
#[doc(hidden)]
pub mod sys;

// Parameters and messages to the user.
pub mod cpus;
pub mod help;
pub mod mca;
pub mod trace;

// Data.
pub mod datatype;
pub mod op;

// Moving it.
#[doc(hidden)]
pub mod btl;
#[doc(hidden)]
pub mod buffer;
#[doc(hidden)]
pub mod datagram;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod progress;
#[cfg(feature = "verbs")]
#[doc(hidden)]
pub mod rcache;
#[cfg(feature = "verbs")]
#[doc(hidden)]
pub mod verbs;
