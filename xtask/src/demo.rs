//! `cargo xtask demo`: from a fresh checkout to a running job, as a user would do it by hand.

use std::process::Command;

use anyhow::Result;

use crate::install::{self, Profile};
use crate::shell;

/// Installs under the target directory, then compiles and runs the example.
pub fn run() -> Result<()> {
    let prefix = shell::target_dir().join("skein");
    install::install(&prefix, Profile::Release)?;

    let source = shell::root().join("examples/pi.c");
    let program = shell::target_dir().join("pi");
    echo_and_run(Command::new(prefix.join("bin/mpicc")).arg(source).arg("-o").arg(&program))?;
    echo_and_run(Command::new(prefix.join("bin/mpirun")).args(["-n", "4"]).arg(&program))?;
    println!("\nTo use it: export PATH=\"{}:$PATH\"", prefix.join("bin").display());
    Ok(())
}

fn echo_and_run(command: &mut Command) -> Result<()> {
    println!("$ {}", shell::show(command));
    shell::run(command)
}
