//! What the cluster lab in `tests/labs` needs of this machine, and how it reports a fault.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{missing, source_dir};

/// The lab's script, or the error that skips the test.
pub fn cluster() -> Result<PathBuf> {
    let mut probe = Command::new("unshare");
    probe.args(["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "true"]);
    if !nix::unistd::geteuid().is_root() || !probe.output().is_ok_and(|it| it.status.success()) {
        return Err(missing("root, with the right to make namespaces, for the cluster lab"));
    }
    require_programs(&[
        ("ss", "iproute2"),
        ("nft", "nftables"),
        ("sshd", "openssh-server"),
        ("ssh", "openssh-client"),
    ])?;
    Ok(source_dir().join("labs/cluster"))
}

/// Skips the test unless Slurm is installed.
pub fn require_slurm() -> Result<()> {
    require_programs(&[
        ("slurmctld", "slurmctld"),
        ("slurmd", "slurmd"),
        ("srun", "slurm-client"),
        ("munged", "munge"),
    ])
}

/// Whether the lab said that it did not come up, was misused, or found something left on a host.
pub fn reported_fault(stderr: &str) -> bool {
    stderr.lines().any(|line| line.starts_with("cluster: "))
}

/// Skips the test unless each program is installed. Each pair is a program and the package that has
/// it.
pub fn require_programs(programs: &[(&str, &str)]) -> Result<()> {
    let installed = |program| {
        ["/usr/bin", "/usr/sbin", "/bin"].iter().any(|dir| Path::new(dir).join(program).exists())
    };
    match programs.iter().find(|(program, _)| !installed(program)) {
        Some((_, package)) => Err(missing(format_args!("the package {package}"))),
        None => Ok(()),
    }
}
