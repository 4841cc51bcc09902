//! Builds Rust's standard library for a target that rustup has not installed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::conda::Environment;
use crate::shell;

/// conda-forge's package of the library's source, unless rustc has the library for `triple`.
pub fn source_package(triple: &str) -> Result<Option<String>> {
    let dir = shell::output(shell::rustc().args(["--print=target-libdir", "--target", triple]))?;
    if Path::new(&dir).is_dir() {
        return Ok(None);
    }
    let about = shell::output(shell::rustc().arg("--version"))?;
    let version = about.split(' ').nth(1).context("rustc does not tell its version")?;
    Ok(Some(format!("rust-src={version}")))
}

/// Builds the source in the environment, once. Gives the value for rustc's `--sysroot`.
pub fn build(environment: &Environment, triple: &str) -> Result<PathBuf> {
    let prefix = &environment.prefix;
    let lock = File::create(prefix.join("std.lock"))?;
    lock.lock()?;
    let (libraries, work) = (prefix.join(format!("lib/rustlib/{triple}")), prefix.join("std"));
    if libraries.exists() {
        return Ok(prefix.into());
    }
    let mut cargo = shell::cargo(["build", "--locked", "--release", "--features=backtrace"]);
    cargo.args(["--target", triple, "--manifest-path"]);
    cargo.arg(prefix.join("lib/rustlib/src/rust/library/sysroot/Cargo.toml"));
    // The library uses unstable features, and must keep its bitcode for link-time optimisation.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", &work);
    let linker = format!("-Clinker={}", environment.tool("gcc").display());
    let flags =
        [&linker, "-Zforce-unstable-if-unmarked", "-Cembed-bitcode=yes", "--cap-lints=allow"];
    shell::run(cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))).with_context(|| {
        format!("cannot build Rust's library; try `rustup target add {triple}`")
    })?;
    let built = work.join(triple).join("release");
    fs::rename(built.join("deps"), built.join("lib"))?;
    fs::rename(built, libraries)?;
    Ok(prefix.into())
}
