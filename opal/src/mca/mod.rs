//! Typed parameters, set as in Open MPI: `--mca NAME VALUE`, `OMPI_MCA_NAME`, and parameter files.
//! Owns their sources and precedence; knows nothing of what a parameter does.
//!
//! ```
//! let settings = opal::mca::Settings::load_with(&[("btl".into(), "^vader".into())])?;
//! assert!(!settings.btl.allows("sm"));
//! # Ok::<(), opal::help::Error>(())
//! ```

mod catalog;
mod file;
mod settings;
mod sources;
mod value;

pub use catalog::Settings;
#[doc(hidden)]
pub use file::strip_comments;
pub use settings::Parameter;
pub use sources::Source;
#[doc(hidden)]
pub use sources::{PREFIX_VARIABLE, installed_prefix};
pub use value::{Components, Shown};
pub(crate) use value::{boolean, integer};
