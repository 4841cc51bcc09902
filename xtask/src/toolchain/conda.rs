//! Environments of conda-forge's compilers and system roots, under the target directory.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::GLIBC;
use crate::{shell, system};

/// Programs that make an environment. They all take the same arguments.
const MANAGERS: [&str; 3] = ["micromamba", "mamba", "conda"];

const REMEDY: &str = "\
a portable build fetches an old glibc from conda-forge, and none of micromamba, mamba and conda is on PATH
Install micromamba, which is one file and needs no root: https://mamba.readthedocs.io
`cargo xtask install --prefix DIR` needs none of them, and builds for this machine's glibc";

/// The libraries that GCC's programs need besides glibc.
const RUNTIME: [&str; 5] =
    ["libgcc_s.so.1", "libstdc++.so.6", "libgfortran.so.5", "libquadmath.so.0", "libgomp.so.1"];

/// Whether an environment that is missing can be fetched.
pub fn can_fetch() -> bool {
    MANAGERS.into_iter().any(system::on_path)
}

/// GCC and the old glibc, for one architecture.
pub struct Environment {
    pub prefix: PathBuf,
    pub arch: &'static str,
}

impl Environment {
    /// Makes the environment, unless it exists with the same packages. `gcc` restricts the version
    /// of GCC.
    pub fn fetch(arch: &'static str, gcc: &str, others: &[String]) -> Result<Environment> {
        let platform = if arch == "x86_64" { "64" } else { arch };
        let mut packages = vec![format!("sysroot_linux-{platform}={}.{}", GLIBC.0, GLIBC.1)];
        packages.extend(
            ["gcc", "gxx", "gfortran"].map(|it| format!("{it}_impl_linux-{platform}{gcc}")),
        );
        packages.extend_from_slice(others);

        let all = shell::target_dir().join("toolchains");
        fs::create_dir_all(&all)?;
        let lock = File::create(all.join(format!("{arch}.lock")))?;
        lock.lock()?;
        let environment = Environment { prefix: all.join(arch), arch };
        let (prefix, listed) = (&environment.prefix, packages.join(" "));
        let marker = prefix.join(".complete");
        if fs::read_to_string(&marker).is_ok_and(|held| held == listed) {
            return Ok(environment);
        }
        let manager = MANAGERS.into_iter().find_map(system::find).context(REMEDY)?;
        eprintln!("Fetching {listed} into {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(prefix)?;
        }
        let mut create = Command::new(manager);
        create.args(["create", "--quiet", "--yes", "--prefix"]).arg(prefix).stdout(Stdio::null());
        shell::run(
            create.args(["--override-channels", "--channel", "conda-forge"]).args(packages),
        )?;
        environment.complete_system_root()?;
        if arch != ARCH {
            environment.drop_run_path()?;
        }
        fs::write(marker, listed)?;
        Ok(environment)
    }

    /// The path of one of GCC's own files, if GCC has that file.
    fn gcc_file(&self, name: &str) -> Result<Option<PathBuf>> {
        let path =
            shell::output(Command::new(self.tool("gcc")).arg(format!("-print-file-name={name}")))?;
        Ok(Some(PathBuf::from(path)).filter(|path| path.is_absolute()))
    }

    /// Stops conda's GCC from adding the environment to the run path of everything that it links.
    fn drop_run_path(&self) -> Result<()> {
        let Some(specs) = self.gcc_file("specs")? else { return Ok(()) };
        let flag = format!("-rpath {}/lib", self.prefix.display());
        let text = fs::read_to_string(&specs)?.replace(&flag, "");
        // The file may be a hard link into the cache of packages.
        fs::remove_file(&specs)?;
        Ok(fs::write(specs, text)?)
    }

    /// Lets programs run with the system root alone.
    fn complete_system_root(&self) -> Result<()> {
        for library in RUNTIME {
            let link = self.system_root().join("lib64").join(library);
            if let Some(found) = self.gcc_file(library)?.filter(|_| !link.exists()) {
                symlink(found.canonicalize()?, link)?;
            }
        }
        Ok(())
    }

    /// A compiler, or one of the binutils.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.prefix.join(format!("bin/{}-conda-linux-gnu-{name}", self.arch))
    }

    /// Where its glibc is.
    pub fn system_root(&self) -> PathBuf {
        self.prefix.join(format!("{}-conda-linux-gnu/sysroot", self.arch))
    }
}
