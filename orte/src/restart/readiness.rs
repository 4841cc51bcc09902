//! Whether a job can go back to a snapshot, as far as one host can tell, and that host's part in
//! taking the files back.

use std::path::{Path, PathBuf};

use opal::help::Result;

use crate::crs::whole::restore;
use crate::error;
use crate::iof::{Inherited, Position};
use crate::journal::{Checked, Rollback, System};
use crate::plm::message::{Findings, Restore, Step};
use crate::ras::Names;
use crate::sstore::{Saved, Snapshot, local_directory, marks};

/// Carries out a step. An error is the reason for a refusal.
pub fn on_this_host(Restore { rollback, epoch, step }: &Restore) -> Result<Findings, String> {
    match step {
        Step::Check { sequence, ranks } => {
            let checked = rollback.fence_and_check(*epoch)?;
            if let Some(sequence) = sequence {
                let ranks = check_ranks(sequence.as_ref(), ranks.iter().copied(), &checked, true);
                ranks.map_err(|why| why.to_string())?;
            }
            Ok(Findings { has_changes: checked.has_changes(), notices: checked.notices })
        }
        Step::Refresh => {
            rollback.refresh();
            Ok(Findings::default())
        }
        Step::Undo { aside } => {
            let has_changes = rollback.undo(*epoch, aside.as_ref())?;
            Ok(Findings { has_changes, notices: Vec::new() })
        }
    }
}

fn check_ranks(
    sequence: &Path,
    mut ranks: impl Iterator<Item = u32>,
    checked: &Checked,
    runs_here: bool,
) -> Result<()> {
    let is_shared = |path: &Path| System::around(path) == Some(System::Network);
    let is_exempt = |path: &Path| checked.covers(path) || !runs_here && !is_shared(path);
    let is_refilled = |path: &Path| checked.refills(path);
    let mut checker = restore::Checker::new(&is_exempt, &is_refilled, runs_here);
    ranks.try_for_each(|rank| {
        let saved = Saved::open(&local_directory(sequence, rank))
            .map_err(|error| error!("{error}; all hosts must share the checkpoint directory"))?;
        let checked = if saved.is_whole() { checker.check(&saved) } else { Ok(()) };
        checked.map_err(|why| error!("rank {rank} cannot be restored: {why}"))
    })
}

/// Whether all the job's ranks ran on this host.
fn has_run_here(snapshot: &Snapshot) -> bool {
    let names = Names::new(&crate::hostname(), false);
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
        marks::require_output(&sequence, keep)?;
    }
    let rollback = Rollback {
        job: snapshot.global.clone().into(),
        cut: position.cut,
        takes_shared: true,
        hosts: None,
        keep: keep.iter().map(Into::into).collect(),
        is_lenient: !snapshot.is_whole(),
        has_gap: false,
    };
    let checked = rollback.check().map_err(|why| error!("{why}"))?;
    check_ranks(&sequence, 0..snapshot.locals.len() as u32, &checked, runs_here)?;
    let unchecked =
        (!runs_here).then(|| "Unchecked:  the processors and own disks of other hosts".into());
    Ok(checked.notices.iter().map(|line| format!("Left:       {line}")).chain(unchecked).collect())
}
