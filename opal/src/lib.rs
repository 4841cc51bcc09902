//! The lowest layer of Skein MPI: containers, parameters, datatypes, reductions, progress and
//! transports. It knows nothing of jobs, ranks or MPI.

// Containers and the operating system.
pub mod class;
#[doc(hidden)]
pub mod sys;

// Parameters, what they configure, and messages to the user.
pub mod cpus;
pub mod help;
pub mod mca;
#[doc(hidden)]
pub mod scratch;
pub mod trace;

// Data.
pub mod datatype;
pub mod op;

// Moving data between processes.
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
#[doc(hidden)]
pub mod replay;
#[cfg(feature = "verbs")]
#[doc(hidden)]
pub mod verbs;
