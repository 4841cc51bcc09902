//! The libraries compared: how each is obtained, linked and tuned. It knows no case.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::cases::Shape;
use super::route::Route;
use crate::install::{self, Profile};
use crate::shell;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Skein,
    OpenMpi,
    Mpich,
    Intel,
}

impl Kind {
    pub const PEERS: [Kind; 3] = [Kind::OpenMpi, Kind::Mpich, Kind::Intel];

    /// Its name in `--peers`, and its directory's.
    pub fn key(self) -> &'static str {
        match self {
            Kind::Skein => "skein",
            Kind::OpenMpi => "openmpi",
            Kind::Mpich => "mpich",
            Kind::Intel => "impi",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Kind::Skein => "Skein MPI",
            Kind::OpenMpi => "Open MPI",
            Kind::Mpich => "MPICH",
            Kind::Intel => "Intel MPI",
        }
    }

    pub fn has_shmem(self) -> bool {
        matches!(self, Kind::Skein | Kind::OpenMpi)
    }
}

/// An installed library, and the benchmark built for it.
pub struct Library {
    pub kind: Kind,
    pub program: PathBuf,
    pub prefix: PathBuf,
    /// Whether the program uses OpenSHMEM, and not MPI.
    shmem: bool,
}

impl Library {
    /// Installs the library if need be, and builds the benchmark under `work`.
    pub fn prepare(kind: Kind, work: &Path) -> Result<Library> {
        let prefix = if kind == Kind::Skein {
            let prefix = work.join("tree");
            install::install(&prefix, Profile::Release)?;
            prefix
        } else {
            find_peer(kind)?
        };
        let program = work.join(format!("bench-{}", kind.key()));
        let library = Library { kind, program, prefix, shmem: false };
        library.compile("bench.c", &library.program)?;
        Ok(library)
    }

    /// The same installation, with another program of `tests/bench` built under `work`.
    pub fn with_program(&self, name: &str, work: &Path) -> Result<Library> {
        let program = work.join(format!("{name}-{}", self.kind.key()));
        let shmem = name == "shmem";
        let library = Library { kind: self.kind, program, prefix: self.prefix.clone(), shmem };
        library.compile(&format!("{name}.c"), &library.program)?;
        Ok(library)
    }

    /// How its answer to `MPI_Get_library_version` or `shmem_info_get_name` starts.
    pub fn banner(&self) -> &'static str {
        match self.kind {
            Kind::Intel => "Intel(R) MPI",
            Kind::OpenMpi if self.shmem => "https://www.open-mpi.org",
            kind => kind.title(),
        }
    }

    /// Builds a source in `tests/bench`.
    pub fn compile(&self, source: &str, program: &Path) -> Result<()> {
        // One compiler with one set of flags for all, which the libraries' wrappers would not give.
        let lib = self.prefix.join("lib");
        let mut cc = Command::new("cc");
        cc.args(["-O3", "-pthread", "-Wall", "-Wextra", "-Werror", "-o"]).arg(program);
        cc.arg(shell::root().join("tests/bench").join(source));
        cc.arg("-isystem").arg(self.prefix.join("include")).arg("-L").arg(&lib);
        let shmem = if self.kind == Kind::Skein { "-lskein_shmem" } else { "-loshmem" };
        cc.args(self.shmem.then_some(shmem));
        shell::run(cc.args(["-lmpi", "-Xlinker", "-rpath", "-Xlinker"]).arg(&lib))
    }

    /// Appends the launcher and its best settings for `shape` to a command.
    pub fn add_launcher(&self, command: &mut Command, shape: Shape, route: &Route) {
        let shared = shape.ranks() > 2;
        command.arg(self.prefix.join(if self.shmem { "bin/oshrun" } else { "bin/mpiexec" }));
        match self.kind {
            Kind::Skein => {
                command.args(shared.then_some("--oversubscribe"));
            }
            Kind::OpenMpi => {
                command.env("OMPI_ALLOW_RUN_AS_ROOT", "1");
                command.env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
                // Without this setting Open MPI's OpenSHMEM gets are ten times slower.
                command.envs(self.shmem.then_some(("UCX_ZCOPY_THRESH", "inf")));
                if shared {
                    command.args(["--oversubscribe", "--bind-to", "none"]);
                    command.args(["--mca", "mpi_yield_when_idle", "1"]);
                } else {
                    // Two CPUs may be one core's threads, which would otherwise be one slot.
                    command.args(["--use-hwthread-cpus", "--bind-to", "hwthread"]);
                }
            }
            Kind::Mpich if shared => {
                command.env("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1");
            }
            Kind::Mpich => {
                command.args(["-bind-to", "core"]);
            }
            Kind::Intel => {
                let (lib, path) = (self.prefix.join("lib"), env::var("PATH").unwrap_or_default());
                command.env("PATH", format!("{}/bin:{path}", self.prefix.display()));
                command.env("I_MPI_ROOT", &self.prefix).env("I_MPI_FABRICS", "shm");
                command.env("LD_LIBRARY_PATH", &lib).env("FI_PROVIDER_PATH", &lib);
                if shared {
                    command.env("I_MPI_PIN", "0");
                    command.env("I_MPI_THREAD_YIELD", "2").env("I_MPI_SPIN_COUNT", "1");
                }
            }
        }
        if shape == Shape::Tcp || route.spans_hosts() && !route.verbs {
            self.use_tcp(command, !route.spans_hosts());
        }
        route.direct(self.kind, command);
        command.args(["-n", &shape.ranks().to_string()]);
    }

    fn use_tcp(&self, command: &mut Command, loopback: bool) {
        command.env("FI_PROVIDER", "tcp").envs(loopback.then_some(("FI_TCP_IFACE", "lo")));
        match self.kind {
            Kind::Skein => command.args(["--mca", "btl", "tcp,self"]),
            Kind::OpenMpi => command
                .args(["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"])
                .args(["--mca", "btl_tcp_if_include", "lo"].iter().filter(|_| loopback)),
            Kind::Mpich => command.env("MPIR_CVAR_NOLOCAL", "1").env("MPIR_CVAR_CH4_NETMOD", "ofi"),
            Kind::Intel => command.env("I_MPI_FABRICS", "ofi"),
        };
    }
}

/// Our part of the user's cache directory.
pub fn cache() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no cache directory; set XDG_CACHE_HOME")?;
    Ok(cache.join("skein-mpi"))
}

/// The peer's prefix: under `SKEIN_PEERS` if that is set, otherwise fetched into the user's cache.
fn find_peer(kind: Kind) -> Result<PathBuf> {
    if let Some(peers) = env::var_os("SKEIN_PEERS") {
        let prefix = std::path::absolute(peers)?.join(kind.key());
        let launcher = prefix.join("bin/mpiexec");
        ensure!(launcher.exists(), "SKEIN_PEERS is set, but {} is missing", launcher.display());
        return Ok(prefix);
    }
    let prefix = cache()?.join("peers").join(kind.key());
    let complete = prefix.join(".complete");
    if !complete.exists() {
        eprintln!("Installing {} in {}", kind.title(), prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        fetch(kind, &prefix)?;
        fs::write(complete, "")?;
    }
    Ok(prefix)
}

fn fetch(kind: Kind, prefix: &Path) -> Result<()> {
    // Standard output is kept for the table.
    let run = |command: &mut Command| shell::run(command.stdout(std::io::stderr()));
    if kind == Kind::Intel {
        run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
        let packages = ["install", "--quiet", "impi-rt", "impi-devel"];
        return run(Command::new(prefix.join("bin/pip")).args(packages));
    }
    let packages: &[&str] = if kind == Kind::Mpich { &["mpich=5"] } else { &["openmpi=5", "ucx"] };
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"]);
    run(micromamba.arg(prefix).args(packages))
}
