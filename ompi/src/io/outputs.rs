//! The files that a job with snapshots has open for writing.
//!
//! A restarted program relies on what it wrote before the snapshot. That data must reach the device
//! first, or a host that dies would lose it while the snapshot survives.

use std::sync::Arc;

use super::disk::Disk;
use crate::core::CoreGuard;

#[derive(Default)]
pub(crate) struct Outputs(Vec<Arc<Disk>>);

impl Outputs {
    pub(super) fn add(&mut self, disk: &Arc<Disk>) {
        self.0.push(Arc::clone(disk));
    }

    pub(super) fn remove(&mut self, disk: &Arc<Disk>) {
        self.0.retain(|it| !Arc::ptr_eq(it, disk));
    }
}

/// Syncs every output file. Returns the reason why no snapshot can be taken, if a sync fails.
pub(crate) fn sync_outputs(core: &mut CoreGuard) -> Option<String> {
    let disks = core.upper.get::<Outputs>().0.clone();
    let error = core.unlocked(|| disks.into_iter().try_for_each(|disk| disk.sync())).err()?;
    Some(format!("may have lost what it wrote to a file: {error}"))
}
