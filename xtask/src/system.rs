//! The system programs and libraries that the commands need, and how to get those that are missing.

use std::env;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, bail};

use crate::shell;

/// A program or library, and the package that has it on each family of distributions.
pub struct Need {
    program: &'static str,
    apt: &'static str,
    dnf: &'static str,
}

impl Need {
    /// Whether it is a program that can be run by its name.
    pub fn on_path(&self) -> bool {
        on_path(self.program)
    }
}

/// Links the libraries and compiles users' programs.
pub const C: Need = Need { program: "cc", apt: "gcc libc6-dev", dnf: "gcc" };
/// Runs behind `mpicxx`.
pub const CXX: Need = Need { program: "c++", apt: "g++", dnf: "gcc-c++" };
/// Compiles the Fortran modules, and runs behind `mpifort`.
pub const FORTRAN: Need = Need { program: "gfortran", apt: "gfortran", dnf: "gcc-gfortran" };
/// Reads the installed `.pc` files.
pub const PKG_CONFIG: Need =
    Need { program: "pkg-config", apt: "pkg-config", dnf: "pkgconf-pkg-config" };
/// Gives a test job namespaces of its own.
pub const UNSHARE: Need = Need { program: "unshare", apt: "util-linux", dnf: "util-linux" };
/// Brings up loopback in a new network namespace.
pub const IP: Need = Need { program: "ip", apt: "iproute2", dnf: "iproute" };

/// Lists the libraries that an installed file needs.
pub const READELF: Need = Need { program: "readelf", apt: "binutils", dnf: "binutils" };

/// Runs the programs of another architecture.
pub const QEMU_USER: Need =
    Need { program: "QEMU's static emulators", apt: "qemu-user-static", dnf: "qemu-user-static" };

/// The headers of verbs.
pub const IBVERBS: Need =
    Need { program: "libibverbs", apt: "libibverbs-dev", dnf: "libibverbs-devel" };
/// Headers that rdma-sys reads too, though we use none of them.
pub const RDMACM: Need =
    Need { program: "librdmacm", apt: "librdmacm-dev", dnf: "librdmacm-devel" };
/// Lets bindgen read the headers of verbs.
pub const LIBCLANG: Need = Need { program: "libclang", apt: "libclang-dev", dnf: "clang-devel" };

/// Confines a benchmark to two CPUs.
pub const TASKSET: Need = Need { program: "taskset", apt: "util-linux", dnf: "util-linux" };
/// Counts instructions for the benchmark.
pub const VALGRIND: Need = Need { program: "valgrind", apt: "valgrind", dnf: "valgrind" };

/// Fails, with the command that installs them, if any of the programs is missing.
pub fn require(needs: &[Need]) -> Result<()> {
    let missing: Vec<&Need> = needs.iter().filter(|need| !need.on_path()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    bail!("not on PATH: {}", remedy(&missing))
}

/// The names of what is missing, and on a second line the command that installs them.
pub fn remedy(missing: &[&Need]) -> String {
    let list = |field: fn(&Need) -> &'static str| {
        missing.iter().map(|need| field(need)).collect::<Vec<_>>().join(" ")
    };
    let remedy = if on_path("dnf") {
        format!("sudo dnf install {}", list(|need| need.dnf))
    } else {
        format!("sudo apt-get install {}", list(|need| need.apt))
    };
    format!("{}\nInstall with: {remedy}", list(|need| need.program))
}

/// Fails, with the command that installs it, if `cargo SUBCOMMAND` is missing.
pub fn require_component(subcommand: &str, component: &str) -> Result<()> {
    let mut probe = shell::cargo([subcommand, "--version"]);
    if !probe.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success() {
        bail!("`cargo {subcommand}` is missing\nInstall with: rustup component add {component}");
    }
    Ok(())
}

/// Whether a program can be run by its name.
pub fn on_path(program: &str) -> bool {
    find(program).is_some()
}

/// The file that a program's name stands for.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file())
}
