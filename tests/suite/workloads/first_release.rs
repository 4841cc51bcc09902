//! Snapshots that the first release takes, built from this repository's history.

use std::path::PathBuf;

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, missing, scratch_dir, source_dir, trial};

const COMMIT: &str = "2385c27";

pub fn trials() -> Vec<Trial> {
    let is_listed = super::all() && cfg!(target_arch = "x86_64");
    Vec::from_iter(is_listed.then(|| trial("workloads::first_release::its_jobs_resume", resume)))
}

/// That release's installation, which is built once.
fn installation() -> Result<PathBuf> {
    let text = r#"
        [ ! -e "$3/built" ] || exit 0
        git -C "$1" cat-file -e $2 || exit 77
        mkdir -p "$3/source"; git -C "$1" archive $2 | tar -xC "$3/source"; cd "$3/source"
        CARGO_TARGET_DIR=$3/target SKEIN_BUILD_VERBS=0 "$4" xtask install --debug --prefix "$3/tree"
        rm -r "$3/target"; touch "$3/built"
    "#;
    let dir = scratch_dir()?.join("first-release");
    let job = Job::script(text)?.arg(source_dir().join("..")).arg(COMMIT).arg(&dir);
    let outcome = job.arg(env!("CARGO")).timeout(1800).run()?;
    if outcome.status.code() == Some(77) {
        return Err(missing(format_args!("a checkout whose history has the commit {COMMIT}")));
    }
    outcome.exited(0).map(|()| dir.join("tree"))
}

fn resume() -> Result<()> {
    let text = r#"
        cp -a "$2" site; start -n 2; suspend
        ompi-restart --info ck > out 2> err; grep -q 'Snapshot:   0' out
        ompi-restart --mca btl tcp,self ck > out 2> err & suspend
        grep -q "$PWD/site/bin/ompi-restart takes over" err

        touch go; install site 2
        status 1 site/bin/ompi-restart ck 2> err
        grep -q "back in $PWD/site, on every host" err; grep -q 'libskein.so.0.1.0 has changed' err
        rm -r site; status 1 ompi-restart ck 2> err; grep -q 'libskein.so.0.1.0 is missing' err
        cp -a "$2" site; ompi-restart ck > out 2> err; is "$(< out)" 'sum 14'

        site/bin/mpirun -n 2 --checkpoint-dir named "$3" save > out 2> err; rm -r site
        ompi-restart named > out 2> err; is "$(xargs < out)" 'from 1 done'
    "#;
    let job = crate::upgrades::script(text)?.arg(installation()?);
    job.arg(compile("programs/snapshots.c", Abi::Mpich)?).run()?.exited(0)
}
