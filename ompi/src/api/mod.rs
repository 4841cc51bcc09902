//! The safe Rust API: types and lifetimes over the core. It holds no protocol and no algorithm.
//!
//! Three rules keep it sound. Any bytes make a valid `Element`, so no peer can forge a value. The
//! core gets a pointer only for one blocking call, or from a `Stable` buffer. And every way into
//! the core is `Mpi::call`, which neither a panic nor a second call can cross.

mod checkpoint;
mod collective;
mod comm;
mod data;
mod datatype;
mod element;
mod file;
mod group;
mod held;
mod immediate;
mod mpi;
mod op;
mod point_to_point;
mod probe;
mod request;
mod scope;
mod status;
mod testing;
mod value;
mod window;

pub use collective::{InPlace, Input, Output};
pub use comm::Comm;
pub use data::{Data, DataMut, pack, unpack};
pub use datatype::{Datatype, View};
pub use element::{Element, Located};
pub use file::{File, FileOptions};
pub use group::Group;
pub use held::{Held, StableInput, StableOutput};
pub use mpi::{Mpi, init, run, wtick, wtime};
/// Makes a `Copy` struct an [`Element`](trait@Element). Each field must be an element, or an array of
/// them. Padding is not sent.
///
/// ```
/// #[derive(Clone, Copy, Default, ompi::Element)]
/// struct Particle {
///     position: [f64; 3],
///     kind: u8,
/// }
///
/// # ompi::run(|world| {
/// let mut particles = [Particle::default(); 8];
/// particles[7].kind = world.rank() as u8 + 1;
/// world.bcast(&mut particles, 0)?;
/// assert_eq!(particles[7].kind, 1);
/// # Ok(()) }).unwrap();
/// ```
///
/// Any bytes may arrive, so a field cannot have invalid bit patterns, or be an address:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, ompi::Element)]
/// struct Flagged { id: u32, alive: bool }
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, ompi::Element)]
/// struct Named(u32, &'static str);
/// ```
///
/// ```compile_fail
/// #[derive(Clone, Copy, ompi::Element)]
/// enum Kind { Ion, Electron }
/// ```
///
/// For a generic struct, apply [`element!`](crate::element) to each instance that is sent.
pub use ompi_derive::Element;
pub use op::{Op, Operation, UserOp};
pub use point_to_point::Sender;
pub use probe::Message;
pub use request::{Persistent, Request};
pub use scope::{Lent, LentMut, Scope, Stable, StableMut};
pub use status::Status;
pub use window::{Epoch, Window};

pub use crate::io::Position;
pub use crate::request::Mode;

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use opal::datatype::Datatype;

    pub use super::element::{Field, field, structure};
    pub use super::testing::{become_launcher, test_on};
}

/// Keeps other crates from implementing a trait, so that it can grow.
mod sealed {
    pub trait Sealed {}
}
