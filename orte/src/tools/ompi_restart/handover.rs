//! Gives a restart to the build of Skein MPI that a snapshot of whole processes holds. So no launch
//! protocol and no record of a process has to stay compatible from one release to the next.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use opal::help::Result;
use opal::mca::{PREFIX_VARIABLE, installed_prefix};

use super::first_release;
use super::request::{PAGE, Request};
use crate::error;
use crate::sstore::Snapshot;
use crate::sstore::installation::InstallationCopy;
use crate::util::say;

/// Replaces this process by the `ompi-restart` that `snapshot` needs, unless ours can resume it.
pub fn if_needed(snapshot: &Snapshot, request: &Request, mpirun: &Path) -> Result<()> {
    let mut request = Request { directory: snapshot.global.clone(), ..request.clone() };
    // `site` is the installation whose parameter files apply, if that is not the one of `program`.
    let (program, site) = match InstallationCopy::of(&snapshot.directory()) {
        Ok(Some(carried)) if !carried.has_launcher(mpirun) => {
            let top = runnable(carried, snapshot)?;
            // Replace the job's own --prefix, which would start another build's daemons.
            request.flags.splice(..0, ["--prefix".into(), top.clone().into()]);
            (top.join("bin").join(PAGE.name), installed_prefix())
        }
        Ok(None) => {
            let Some(program) = first_release::restarter(snapshot, mpirun)? else { return Ok(()) };
            // The first release reruns even a finished job, and has no flag for that.
            request.rerun = false;
            (program, None)
        }
        // A damaged list is named when the snapshot is verified.
        _ => return Ok(()),
    };
    let shown = program.display();
    say(PAGE.name, format_args!("another build saved this job, so {shown} takes over"));
    let mut command = Command::new(&program);
    if let Some(site) = site.filter(|_| env::var_os(PREFIX_VARIABLE).is_none()) {
        command.env(PREFIX_VARIABLE, site);
    }
    let error = command.args(request.words()).exec();
    Err(error!("cannot run {shown}: {error}; restart on a host like those that the job ran on"))
}

/// The top of the job's copy of Skein MPI, or of a copy in the cache if it cannot run in place.
fn runnable(carried: InstallationCopy, snapshot: &Snapshot) -> Result<PathBuf> {
    carried.verify().map_err(|why| {
        error!(
            "snapshot {} needs the job's copy of Skein MPI {}, and {why}; put back {}, or use the \
             ompi-restart of the installation that ran the job",
            snapshot.seq,
            carried.release,
            carried.top.display()
        )
    })?;
    if carried.can_run() {
        return Ok(carried.top);
    }
    let refusal = |why: &dyn std::fmt::Display| {
        error!(
            "the job's copy of Skein MPI cannot run in {}, and {why}; set XDG_CACHE_HOME to a \
             directory that all hosts share and that allows programs",
            carried.top.display()
        )
    };
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.ok_or_else(|| refusal(&"there is no home directory"))?.join("skein");
    let unpacked = carried.unpack(&cache).map_err(|why| refusal(&why))?;
    match unpacked.can_run() {
        true => Ok(unpacked.top),
        false => Err(refusal(&format_args!("not in {} either", cache.display()))),
    }
}
