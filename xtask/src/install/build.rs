//! Builds the binaries of the installed tree, under the target directory. Knows no prefix.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{AUDIT, Profile};
use crate::shell;
use crate::toolchain::Toolchain;
use crate::verbs::{self, Support};

/// A finished cargo build, and the directory for what cargo cannot build.
pub struct Build<'a> {
    pub toolchain: &'a Toolchain,
    cargo_output: PathBuf,
    stage: PathBuf,
    /// Keeps two installs from linking into the stage at once.
    _lock: File,
}

impl<'a> Build<'a> {
    /// Compiles the launcher and the core library.
    pub fn compile(toolchain: &'a Toolchain, profile: Profile, verbs: &Support) -> Result<Self> {
        let (name, dir) = match profile {
            Profile::Release => ("release", "release"),
            Profile::Debug => ("dev", "debug"),
        };
        let cargo_output = toolchain.target_dir().join(dir);
        let stage = cargo_output.join("stage");
        fs::create_dir_all(&stage)?;
        let lock = File::create(stage.join("lock"))?;
        lock.lock()?;
        let mut cargo = shell::cargo(["build", "--profile", name, "-porte", "-pompi-capi"]);
        cargo.args(["--lib", "--bin=mpirun"]);
        toolchain.configure(&mut cargo, verbs.is_on())?;
        if verbs.is_on() {
            shell::run(cargo.arg("--features=orte/verbs,ompi-capi/verbs")).with_context(|| {
                format!("cannot build (if rdma-sys failed, {}=0 leaves it out)", verbs::VARIABLE)
            })?;
        } else {
            shell::run(&mut cargo)?;
        }
        Ok(Build { toolchain, cargo_output, stage, _lock: lock })
    }

    /// A program that cargo built.
    pub fn program(&self, name: &str) -> PathBuf {
        self.cargo_output.join(name)
    }

    /// The library that holds all the code.
    pub fn core(&self) -> PathBuf {
        self.cargo_output.join("libskein.so")
    }

    /// Links a public library: a table of jumps into the core, which it finds beside itself.
    pub fn shim(&self, soname: &str, sources: &[PathBuf]) -> Result<PathBuf> {
        self.link(soname, soname, sources, &self.core())
    }

    /// Links the file `name` of the stage: a library that finds the one `below` it beside itself.
    pub fn link(
        &self,
        name: &str,
        soname: &str,
        sources: &[PathBuf],
        below: &Path,
    ) -> Result<PathBuf> {
        let inputs: Vec<&Path> = sources.iter().map(PathBuf::as_path).chain([below]).collect();
        self.make(name, &inputs, |output| {
            let mut cc = self.toolchain.cc();
            cc.args(["-shared", "-fPIC", "-O2", "-o"]).arg(output).args(&inputs);
            cc.arg(format!("-Wl,-soname,{soname}"));
            cc.args(["-Wl,-rpath,$ORIGIN", "-Wl,--enable-new-dtags"]);
            cc.args(["-Wl,-z,defs", "-Wl,-z,noexecstack", "-Wl,-z,nodelete"]);
            // Before glibc 2.34, dlopen has a library of its own.
            cc.args(["-Wl,--as-needed", "-ldl"]);
            cc
        })
    }

    /// Compiles the LD_AUDIT library. Cargo cannot: it needs its own panic strategy, and no libc.
    pub fn audit(&self) -> Result<PathBuf> {
        let sources = shell::root().join("ompi/capi/audit/src");
        let files = fs::read_dir(&sources)?.map(|entry| Ok(entry?.path()));
        let files = files.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
        self.make(AUDIT, &inputs, |output| {
            let mut rustc = self.toolchain.rustc();
            rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=skein_audit"]);
            rustc.args(["-Cpanic=abort", "-Copt-level=s", "-Clto"]);
            rustc.args(["-Cstrip=symbols", "-Clink-args=-nostdlib -Wl,-z,defs"]);
            rustc.arg(sources.join("lib.rs")).arg("-o").arg(output);
            rustc
        })
    }

    /// Runs the recipe unless the file is newer than its inputs, and than the recipes themselves.
    pub fn make(
        &self,
        name: &str,
        inputs: &[&Path],
        recipe: impl FnOnce(&Path) -> Command,
    ) -> Result<PathBuf> {
        let output = self.stage.join(name);
        let recipes = ["build.rs", "fortran.rs", "../toolchain/mod.rs"]
            .map(|file| shell::root().join(file!()).with_file_name(file));
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        let fresh = modified(&output).is_some_and(|built| {
            let mut inputs = inputs.iter().copied().chain(recipes.iter().map(PathBuf::as_path));
            inputs.all(|input| modified(input).is_some_and(|changed| changed < built))
        });
        if !fresh {
            // An interrupted link must not leave a file that passes for a fresh one.
            let partial = output.with_file_name("partial.so");
            fs::create_dir_all(partial.parent().unwrap_or(&self.stage))?;
            shell::run(&mut recipe(&partial))?;
            fs::rename(&partial, &output)?;
        }
        Ok(output)
    }
}
