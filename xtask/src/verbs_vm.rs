//! `cargo xtask verbs-vm COMMAND`: hands a command to the virtual machine in `tests/labs`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// Replaces this process with the VM's script, so that its exit status is ours.
pub fn run(command: &[&str]) -> Result<()> {
    let labs = shell::root().join("tests/labs");
    let inherited = env::var_os("PATH").unwrap_or_default();
    let dirs = [labs.join("verbs-commands")].into_iter().chain(env::split_paths(&inherited));
    let path = env::join_paths(dirs.chain(["/usr/sbin".into(), "/sbin".into()]))?;
    let error = Command::new(labs.join("verbs-vm")).args(command).env("PATH", path).exec();
    Err(error).context("cannot start tests/labs/verbs-vm")
}
