//! How a rank is saved. A component captures an [`Image`] while the rank is at rest, and the image
//! is written while the rank runs on. Knows nothing of when, or of other ranks.

mod named;

use std::path::Path;

use opal::help::Result;

pub use self::named::Named;
use crate::name::Name;
use crate::sstore::Local;

/// A rank's state at one moment, apart from the rank's own memory.
pub trait Image: Send {
    /// Writes the local snapshot of the process `name` into a pending snapshot's `directory`.
    fn write(&self, directory: &Path, name: Name) -> Result<Local>;
}
