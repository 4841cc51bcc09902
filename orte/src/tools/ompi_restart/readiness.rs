//! The checks of `ompi-restart --info`: whether a job that does not run could go back to a snapshot,
//! as far as this host can tell.

use std::path::PathBuf;

use opal::help::Result;

use crate::error;
use crate::iof::{Inherited, Position};
use crate::journal::Rollback;
use crate::odls::restore::check_ranks;
use crate::proto::host::RollbackSpec;
use crate::ras::Names;
use crate::sstore::{Snapshot, cut};

/// Whether all the job's ranks ran on this host.
fn has_run_here(snapshot: &Snapshot) -> bool {
    let names = Names::new(&crate::sys::hostname(), false);
    let lines = snapshot.description.programs.iter().flat_map(|program| &program.hosts);
    lines.filter_map(|line| line.split_whitespace().next()).all(|host| names.is_here(host))
}

/// Makes the checks of a restart that one host can make for a job that does not run. It gives lines
/// for `--info` about what the restart would leave, and what has not been checked.
pub fn from_here(snapshot: &Snapshot, keep: &[PathBuf]) -> Result<Vec<String>> {
    let (sequence, runs_here) = (snapshot.directory(), has_run_here(snapshot));
    let position = Position::read(&sequence)?;
    position.inherited.iter().for_each(Inherited::reopen);
    position.check_resumable(&snapshot.global)?;
    if snapshot.is_whole() {
        cut::require_output(&sequence, keep)?;
    }
    let spec = &RollbackSpec {
        job: snapshot.global.clone().into(),
        cut: position.cut,
        takes_shared: true,
        hosts: None,
        keep: keep.iter().map(Into::into).collect(),
        is_lenient: !snapshot.is_whole(),
        has_gap: false,
    };
    let checked = Rollback { spec }.check().map_err(|why| error!("{why}"))?;
    check_ranks(&sequence, 0..snapshot.locals.len() as u32, &checked, runs_here)?;
    let unchecked =
        (!runs_here).then(|| "Unchecked:  the processors and own disks of other hosts".into());
    Ok(checked.notices.iter().map(|line| format!("Left:       {line}")).chain(unchecked).collect())
}
