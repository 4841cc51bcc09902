//! Replaces the component `whole` on architectures where it does not work, and refuses every call.

use std::os::fd::RawFd;
use std::path::Path;

use opal::help::Result;

use super::{Capture, Image, Library};
use crate::proto::name::Name;
use crate::sstore::Local;

pub const TIES: &str = "ties";

const WHY: &str = "is not on x86-64, the only architecture where a whole process can be saved; \
                   name its state with MPIX_Checkpoint_protect";

pub enum Whole {}

impl Image for Whole {
    fn write(&mut self, _: &Path, _: Name) -> Result<Local> {
        match *self {}
    }
}

pub struct Saver;

impl Saver {
    pub fn new() -> Self {
        Self
    }

    pub fn capture(
        &mut self,
        _: Library,
        _: (RawFd, &[u32]),
        _: &mut dyn FnMut(bool) -> bool,
        _: Option<&mut dyn FnMut(&mut Whole)>,
    ) -> Capture {
        Capture::Failed(WHY.into())
    }

    pub fn has_run_on() -> bool {
        true
    }

    pub fn reclaim(image: Whole) -> Self {
        match image {}
    }
}

pub mod restore {
    use std::convert::Infallible;
    use std::path::Path;

    use crate::crs::NewJob;
    use crate::sstore::Saved;

    const WHY: &str = "it was saved on x86-64; restart it there";

    pub fn become_saved(_: &Saved, _: &NewJob, _: bool, _: Vec<u8>) -> super::Result<Infallible> {
        Err(crate::error!("{WHY}"))
    }

    pub struct Checker;

    impl Checker {
        pub fn new(_: &dyn Fn(&Path) -> bool, _: &dyn Fn(&Path) -> bool, _: bool) -> Self {
            Self
        }

        pub fn check(&mut self, _: &Saved) -> super::Result<()> {
            Err(crate::error!("{WHY}"))
        }
    }
}
