//! The component for programs that name their state: an image is a copy of their buffers.

use std::ops::Range;
use std::path::Path;

use opal::help::Result;

use super::Image;
use crate::error;
use crate::proto::name::Name;
use crate::sstore::{self, Local};

/// A copy of a rank's named buffers. The memory is kept from one snapshot to the next, since
/// faulting in new pages costs several times as much as the copy.
#[derive(Default)]
pub struct Named {
    memory: Vec<u8>,
    parts: Vec<(String, Range<usize>)>,
}

impl Named {
    /// Takes the page faults for an image of this size now, if there is memory for it.
    pub fn prepare(&mut self, bytes: usize) {
        let held = self.memory.len();
        if bytes > held && self.memory.try_reserve_exact(bytes - held).is_ok() {
            // Fill with ones, since an allocation of zeros might leave the pages untouched.
            self.memory.resize(bytes, 1);
        }
    }

    pub fn capture(&mut self, parts: &[(&str, &[u8])]) -> Result<()> {
        self.memory.clear();
        self.parts.clear();
        let total = parts.iter().map(|(_, bytes)| bytes.len()).sum();
        self.memory
            .try_reserve_exact(total)
            .map_err(|_| error!("there is no memory for a copy of its {total} bytes of state"))?;
        for &(name, bytes) in parts {
            let start = self.memory.len();
            self.memory.extend_from_slice(bytes);
            self.parts.push((name.into(), start..self.memory.len()));
        }
        Ok(())
    }
}

impl Image for Named {
    fn write(&mut self, directory: &Path, name: Name) -> Result<Local> {
        let parts = self.parts.iter().map(|(name, at)| (name.as_str(), &self.memory[at.clone()]));
        sstore::write_local(directory, name, &Vec::from_iter(parts))
    }
}
