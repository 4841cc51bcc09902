//! The virtual machine with verbs devices and NFS in `tests/labs`: whether it can run here, and how a job
//! is put inside it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{Job, missing, outside, prefix, scratch_dir, source_dir, tree};

/// Runs inside. The VM empties `/tmp`, where the checkout or a cache may be, so the directories
/// before `--` are brought back.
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

/// The error that skips the test, unless the machine starts.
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

impl Job {
    /// Runs the job in the virtual machine, with the mounts that `tests/labs/nfs` lists.
    pub fn in_nfs_lab(self) -> Result<Job> {
        // Emulation needs both CPUs, and is several times slower beside another test's ranks.
        const SECONDS: u64 = 1200;
        require_vm()?;
        // The namespace hides the server's processes from the search for leftovers.
        let mut words = vec![source_dir().join("labs/nfs").into()];
        words.extend(["unshare", "--pid", "--fork", "--mount-proc"].map(OsString::from));
        let job = self.under(with_inside(words)?).env("XDG_CACHE_HOME", cache_home()?);
        Ok(job.env("VERBS_VM_TIMEOUT", SECONDS.to_string()).timeout(SECONDS + 120))
    }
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
pub(crate) fn complained(stderr: &str) -> bool {
    stderr.lines().any(|line| line.starts_with("verbs-vm: "))
}

/// Runs opal's own tests inside the VM, one at a time and `#[ignore]`d ones too.
///
/// `program` is `opal` for its unit tests, or the name of one in `opal/tests`. It is built
/// with the feature `verbs`. At least one test must match `filters`.
pub fn crate_tests_in_verbs_vm(program: &str, filters: &[&str]) -> Result<()> {
    words()?;
    let job =
        Job::new(tree::test_program(program)?).args(["--include-ignored", "--test-threads=1"]);
    let outcome = job.args(filters).timeout(300).in_verbs_vm()?.run()?;
    outcome.exited(0)?;
    outcome.check(!outcome.stdout.contains("ok. 0 passed"), "a test that matches")
}
