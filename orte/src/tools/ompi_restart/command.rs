//! The arguments of the `mpirun` that resumes a job, and the choice of its hosts.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use opal::help::Result;
use opal::mca::Settings;

use super::entries;
use crate::cli::{self, Options, split_file};
use crate::proto::snapc;
use crate::sstore::{Description, Snapshot};
use crate::util::split_assignment;
use crate::{error, ras};

/// The parameters that a restart drops, since its appfile and hostfiles already have their effect.
const SPENT: &[&str] = &[
    "orte_default_dash_host",
    "mca_base_param_file_prefix",
    "mca_base_envar_file_prefix",
    "orte_default_hostfile",
    "rmaps",
];
/// The flags and parameters that put each rank on a host that they name.
const PLACING: [&str; 3] = ["--rankfile", "-rankmap", "rmaps_rank_file_path"];
const MAPPING: [&str; 2] = ["--map-by", "rmaps_base_mapping_policy"];

/// Reads the flags that the user adds to the job's own.
pub fn check(added: &[OsString]) -> Result<Options> {
    let options = cli::parse(added.iter().cloned())?;
    if !options.apps.is_empty() || options.appfile.is_some() || options.next.count.is_some() {
        return Err(error!(
            "--mpirun_opts: the snapshot has the programs and their counts; give only other flags"
        ));
    }
    Ok(options)
}

/// All of `mpirun`'s arguments. Writes the hostfiles if they are needed.
pub fn arguments(snapshot: &Snapshot, appfile: &Path, added: &[OsString]) -> Result<Vec<OsString>> {
    let job = &snapshot.description;
    let mut words = repeated(job, false);
    if !has_new_hosts(&words, added)? {
        words = repeated(job, true);
        if let Some(hostfile) = entries::write_hostfiles(snapshot)? {
            words.extend(["--hostfile".into(), hostfile.into()]);
        }
    }
    words.extend(added.iter().cloned().chain(["--app".into(), appfile.into()]));
    Ok(words)
}

/// The files that the job's own flags exempt from the undo. This changes the working directory to
/// the job's, since their paths are relative to it.
pub fn kept(job: &Description) -> Vec<PathBuf> {
    let _ = std::env::set_current_dir(job.directory.as_ref().unwrap_or(&job.programs[0].directory));
    cli::parse(job.flags.iter().cloned()).map(|options| options.kept_files).unwrap_or_default()
}

fn has_new_hosts(repeated: &[OsString], added: &[OsString]) -> Result<bool> {
    let Options { next, rankfile, .. } = check(added)?;
    if next.hostfile.is_some() || !next.hosts.is_empty() || rankfile.is_some() {
        return Ok(true);
    }
    let words = repeated.iter().chain(added).cloned();
    let options = cli::parse(words.chain([snapc::RANK_PROGRAM.into()]))?;
    let settings = Settings::load_with(&options.parameters)?;
    Ok(ras::allocate(&options, &settings)?.scheduler.is_some())
}

/// The job's own flags and parameters, less those that cannot hold on these hosts.
fn repeated(job: &Description, on_old_hosts: bool) -> Vec<OsString> {
    let adapt = |name: &str, value: &OsStr| -> Option<OsString> {
        if SPENT.contains(&name) || (!on_old_hosts && PLACING.contains(&name)) {
            return None;
        }
        let (policy, _) = split_file(&value.to_string_lossy());
        let mapper = policy.split(':').next().unwrap_or_default().to_ascii_lowercase();
        match mapper.as_str() {
            _ if !MAPPING.contains(&name) => Some(value.into()),
            "seq" | "sequential" | "rankfile" if !on_old_hosts => {
                Some(format!("slot{}", &policy[mapper.len()..]).into())
            }
            // The old hosts are listed in sequence.
            "seq" | "sequential" => Some(policy.into()),
            _ => Some(value.into()),
        }
    };
    let mut words = Vec::new();
    for word in &job.flags {
        match split_assignment(word) {
            (flag, Some(value)) => {
                let value = adapt(&flag.to_string_lossy(), value);
                words.extend(value.map(|value| [flag, &value].join("=".as_ref())));
            }
            _ => words.push(word.clone()),
        }
    }
    for (name, value) in &job.parameters {
        let value = adapt(name, value.as_ref());
        words.extend(value.into_iter().flat_map(|value| ["--mca".into(), name.into(), value]));
    }
    words
}
