//! The virtual machine with verbs devices and NFS in `tests/labs`: whether it can run here, and how a job
//! is put inside it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{missing, outside, prefix, scratch_dir, source_dir};

/// The script that runs inside the VM. The VM empties `/tmp`, where the checkout or a cache may be,
/// so the directories before `--` are brought back.
pub(crate) const INSIDE: &str = r#"
    PATH=$1:$PATH:/usr/sbin:/sbin
    export TMPDIR=/tmp/job SKEIN_TEST_VERBS_VM=1
    mkdir $TMPDIR /run/host
    while shift; [ "$1" != -- ]; do
        [ -e "$1" ] || { mount --bind / /run/host; mkdir -p "$1"; mount --bind "/run/host$1" "$1"; }
    done
    shift
    "$@"
    status=$?
    nothing-left && exit $status
"#;

fn script() -> PathBuf {
    source_dir().join("labs/verbs-vm")
}

/// Skips the test unless the virtual machine starts.
fn require_vm() -> Result<()> {
    static BOOTED: OnceLock<Result<(), String>> = OnceLock::new();
    // The first start ever makes the snapshot, which no job's time limit should have to allow for.
    let booted = BOOTED.get_or_init(|| {
        match Command::new(script()).arg("true").current_dir(source_dir()).output() {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
            Err(error) => Err(error.to_string()),
        }
    });
    booted.clone().map_err(|why| missing(format_args!("the verbs VM ({why})")))
}

/// The words to put before a command, or the error that skips the test.
pub(crate) fn words() -> Result<Vec<OsString>> {
    let launcher = fs::read(prefix()?.join("bin/mpirun"))?;
    if !String::from_utf8_lossy(&launcher).contains("libibverbs.so") {
        return Err(missing("a build with verbs; `cargo xtask install` says what that lacks"));
    }
    require_vm()?;
    with_inside(vec![script().into()])
}

/// The words to put before a command that is to run in the NFS lab, or the error that skips the test.
pub(crate) fn nfs_words() -> Result<Vec<OsString>> {
    require_vm()?;
    // The namespace hides the server's processes from the search for leftovers.
    let mut words = vec![source_dir().join("labs/nfs").into()];
    words.extend(["unshare", "--pid", "--fork", "--mount-proc"].map(OsString::from));
    with_inside(words)
}

/// Adds [`INSIDE`] and its arguments to the words that start a lab.
fn with_inside(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let checkout = source_dir().parent().context("the tests are in a checkout")?;
    let target = scratch_dir()?.join("../..").canonicalize()?;
    words.extend(["bash", "-c", INSIDE, "verbs-vm"].map(OsString::from));
    words.push(source_dir().join("labs/verbs-commands").into());
    let shown = [checkout.into(), target].into_iter().chain(outside::cache());
    words.extend(shown.filter(|dir| dir.exists()).map(OsString::from));
    words.push("--".into());
    Ok(words)
}

/// Where the snapshot is kept, for a job that has a `HOME` of its own.
pub(crate) fn cache_home() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = || Some(variable("HOME")?.join(".cache"));
    variable("XDG_CACHE_HOME").or_else(home).context("HOME is not set")
}

/// Whether the VM said that it failed, ran out of time, or found something left.
pub(crate) fn reported_fault(stderr: &str) -> bool {
    stderr.lines().any(|line| line.starts_with("verbs-vm: "))
}
