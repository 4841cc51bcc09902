//! Checks whether a job can go back to a snapshot, as far as one host can tell, and carries out
//! that host's part in taking the files back.

use std::path::Path;

use opal::help::Result;

use crate::crs::whole::restore;
use crate::error;
use crate::journal::{Checked, FileSystem, Rollback};
use crate::proto::host::{Findings, Restore, Step};
use crate::sstore::{Saved, local_directory};

/// Carries out a step. An error is the reason for a refusal.
pub fn on_this_host(Restore { rollback, epoch, step }: &Restore) -> Result<Findings, String> {
    let rollback = Rollback { spec: rollback };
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

/// Fails unless each of these ranks could be restored once the files are undone.
pub fn check_ranks(
    sequence: &Path,
    mut ranks: impl Iterator<Item = u32>,
    checked: &Checked,
    runs_here: bool,
) -> Result<()> {
    let is_shared = |path: &Path| FileSystem::around(path) == Some(FileSystem::Network);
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
