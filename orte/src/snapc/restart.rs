//! The commands that resume a job: the one that the user is told, and the one that each rank runs.

use std::ffi::OsString;
use std::path::Path;

use crate::proto::snapc::RANK_PROGRAM;
use crate::sstore;

/// A pattern for the name of a rank's local snapshot, in which each rank fills in its own number.
pub const OWN_REFERENCE: &str = "opal_snapshot_%d.ckpt";

/// The command line with which the user resumes the job in the directory `global`.
pub fn restart_command(global: &Path) -> String {
    let path = global.to_string_lossy();
    let flag = if sstore::finished::is_marked(global) { "--rerun " } else { "" };
    format!("ompi-restart {flag}{}", shlex::try_quote(&path).unwrap_or_default())
}

/// The command with which any rank restarts from a sequence directory.
pub fn rank_command(sequence: &Path) -> Vec<OsString> {
    let words = [RANK_PROGRAM.as_ref(), "-l".as_ref(), sequence.as_os_str()];
    let rest = ["-m", sstore::MANIFEST, "-r", OWN_REFERENCE].map(OsString::from);
    words.into_iter().map(Into::into).chain(rest).collect()
}
