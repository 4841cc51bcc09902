//! C arguments as safe types. All reading and writing of a program's memory is here.
//!
//! The unsafe constructors are for the generated entry points. Each trusts the program that the
//! argument is what the MPI standard says it is, for as long as the standard says.

mod memory;
mod pointer;
pub(crate) mod section;
mod status;
mod text;
mod value;

use std::fmt::Display;

use ompi::{Error, ErrorClass};

pub use memory::*;
pub use pointer::*;
pub use status::*;
pub use text::*;
pub use value::*;

/// The name of a parameter. It is one word wide, to cost the message path little.
pub type Name = &'static &'static str;

/// An argument as C passed it.
#[derive(Clone, Copy)]
pub struct Arg<T> {
    pub raw: T,
    pub name: Name,
}

#[cold]
#[inline(never)]
fn invalid(class: ErrorClass, name: Name, problem: impl Display) -> Error {
    Error::new(class, format_args!("argument `{name}` {problem}"))
}

#[cold]
#[inline(never)]
fn null_pointer(name: Name) -> Error {
    invalid(ErrorClass::Arg, name, "is a null pointer")
}
