//! A wheel that puts the installed tree under Python's prefix, where mpi4py looks for an MPI.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::install::VERSION;
use crate::shell;
use crate::toolchain::{GLIBC, Toolchain};

/// Builds the program that stands in for the links to `mpirun`.
pub fn compile_alias(toolchain: &Toolchain, work: &Path) -> Result<PathBuf> {
    let (source, alias) = (shell::root().join("xtask/src/dist/alias.c"), work.join("alias"));
    let mut cc = toolchain.cc();
    shell::run(
        cc.args(["-Os", "-s", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&alias).arg(source),
    )?;
    Ok(alias)
}

pub struct Contents<'a> {
    pub tree: &'a Path,
    pub alias: &'a Path,
    pub about: &'a str,
    pub arch: &'a str,
}

impl Contents<'_> {
    fn tag(&self) -> String {
        format!("py3-none-manylinux_{}_{}_{}", GLIBC.0, GLIBC.1, self.arch)
    }

    pub fn name(&self) -> String {
        format!("skein_mpi-{VERSION}-{}.whl", self.tag())
    }

    pub fn write(&self, file: File) -> Result<()> {
        let (mut archive, mut record) = (ZipWriter::new(file), String::new());
        let mut add = |name: &str, bytes: &[u8], mode| {
            let hash = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes));
            writeln!(record, "{name},sha256={hash},{}", bytes.len())?;
            archive.start_file(name, SimpleFileOptions::default().unix_permissions(mode))?;
            anyhow::Ok(archive.write_all(bytes)?)
        };
        for name in super::files(self.tree)? {
            // Other links lead to small libraries, which are copied.
            let path = self.tree.join(&name);
            let is_alias = path.read_link().is_ok_and(|target| target == Path::new("mpirun"));
            let path = if is_alias { self.alias } else { &path };
            let name = format!("skein_mpi-{VERSION}.data/data/{}", name.display());
            add(&name, &fs::read(path)?, path.metadata()?.permissions().mode())?;
        }
        let info = |name| format!("skein_mpi-{VERSION}.dist-info/{name}");
        let metadata = format!(
            "Metadata-Version: 2.1\nName: skein-mpi\nVersion: {VERSION}\n\
             Summary: An MPI library, an OpenSHMEM library and mpirun\nLicense: BSD-3-Clause\n\
             Description-Content-Type: text/markdown\n\n{}",
            self.about
        );
        let wheel = format!(
            "Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {}\n",
            self.tag()
        );
        add(&info("METADATA"), metadata.as_bytes(), 0o644)?;
        add(&info("WHEEL"), wheel.as_bytes(), 0o644)?;
        add(&info("LICENSE"), &fs::read(shell::root().join("LICENSE"))?, 0o644)?;
        archive.start_file(info("RECORD"), SimpleFileOptions::default().unix_permissions(0o644))?;
        writeln!(archive, "{record}{},,", info("RECORD"))?;
        archive.finish()?;
        Ok(())
    }
}
