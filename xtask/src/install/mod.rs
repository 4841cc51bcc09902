//! `cargo xtask install`: what the installed tree holds.
//!
//! No installed file names the prefix, so the tree can be moved or copied.

mod build;
mod fortran;
mod manual;
mod tree;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::toolchain::Toolchain;
use crate::verbs::Support;
use crate::{shell, system};
use build::Build;
use tree::{Mode, Tree};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const CORE: &str = concat!("libskein.so.", env!("CARGO_PKG_VERSION"));
const AUDIT: &str = "libskein_audit.so";

/// The other programs that `mpirun` is, when it is started under their names.
const LAUNCHER_NAMES: &[&str] = &[
    "mpiexec",
    "oshrun",
    "orted",
    "ompi-restart",
    "opal-restart",
    "ompi-checkpoint",
    "ompi-ps",
    "ompi_info",
    "skein-check",
];

/// How the Rust code is compiled.
#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// Optimised, for use.
    Release,
    /// Quick to build, with debug assertions.
    Debug,
}

/// One of the interfaces that the tree offers, with its libraries, headers and compiler wrappers.
struct Abi {
    title: &'static str,
    /// The sources of its libraries, under `ompi/capi`.
    shim: &'static [&'static str],
    /// The directory of its headers, under the prefix and under `generated/` alike.
    include: &'static str,
    headers: &'static [&'static str],
    /// Library names without `lib` and `.so`.
    libraries: &'static [&'static str],
    /// The libraries that the wrappers link.
    linked: &'static [&'static str],
    so_version: u32,
    /// Wrapper names, each with its language.
    wrappers: &'static [(&'static str, &'static str)],
    pkg_config: &'static [&'static str],
}

const ABIS: [Abi; 3] = [
    Abi {
        title: "MPICH ABI",
        shim: &["generated/shim_mpich.S"],
        include: "include",
        headers: &["mpi.h"],
        libraries: &["mpi", "mpich"],
        linked: &["mpi"],
        so_version: 12,
        wrappers: &[("mpicc", "C"), ("mpicxx", "C++"), ("mpic++", "C++")],
        pkg_config: &["skein", "mpi", "mpi-c", "mpi-cxx"],
    },
    Abi {
        title: "MPI standard ABI",
        shim: &["generated/shim_abi.S"],
        include: "include/mpi_abi",
        headers: &["mpi.h"],
        libraries: &["mpi_abi"],
        linked: &["mpi_abi"],
        so_version: 1,
        wrappers: &[("mpicc_abi", "C"), ("mpicxx_abi", "C++")],
        pkg_config: &["mpi_abi"],
    },
    Abi {
        title: "OpenSHMEM interface",
        shim: &["generated/shim_shmem.S", "src/shmem/long_double.c"],
        include: "include",
        headers: &[
            "shmem.h",
            "shmem_generic.h",
            "pshmem.h",
            "shmemx.h",
            "mpp/shmem.h",
            "mpp/pshmem.h",
            "mpp/shmemx.h",
        ],
        libraries: &["skein_shmem"],
        linked: &["skein_shmem", "mpi"],
        so_version: 1,
        wrappers: &[("oshcc", "C"), ("oshc++", "C++"), ("oshcxx", "C++")],
        pkg_config: &["skein-shmem"],
    },
];

/// What a command that builds the tree was asked for.
pub struct Options<'a> {
    pub directory: &'a str,
    pub profile: Profile,
    /// The architecture, if a portable tree was asked for.
    pub portable: Option<&'a str>,
}

/// Runs the command with the options that follow its name.
pub fn run(options: &[&str]) -> Result<()> {
    const USAGE: &str =
        "usage: cargo xtask install --prefix DIR [--debug] [--portable] [--arch ARCH]";
    let Options { directory: prefix, profile, portable } =
        parse("install", "--prefix", options).map_err(|it| anyhow!("{it}; {USAGE}"))?;
    let toolchain = portable.map(Toolchain::portable).transpose()?.unwrap_or_default();
    install_with(&toolchain, Path::new(prefix), profile)?;
    println!("Installed Skein MPI {VERSION} in {prefix}");
    report(&toolchain)
}

/// Reads the options of a command that builds the tree. Its directory comes after `flag`.
pub fn parse<'a>(command: &str, flag: &str, words: &[&'a str]) -> Result<Options<'a>> {
    let mut options = Options { directory: "", profile: Profile::Release, portable: None };
    let mut words = words.iter().copied();
    while let Some(word) = words.next() {
        let (name, joined) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
        let mut value = || joined.or_else(|| words.next()).unwrap_or_default();
        match word {
            "--debug" => options.profile = Profile::Debug,
            "--portable" => options.portable = options.portable.or(Some(ARCH)),
            _ if name == "--arch" => options.portable = Some(value()),
            _ if name == flag => options.directory = value(),
            _ => bail!("{command} has no option `{word}`"),
        }
    }
    if options.directory.is_empty() {
        bail!("{command} needs a directory");
    }
    Ok(options)
}

/// Says which of the optional parts a tree has.
pub fn report(toolchain: &Toolchain) -> Result<()> {
    println!("{}\n{}", Support::find()?.report(), fortran::report(toolchain));
    Ok(())
}

/// Builds what is out of date, and brings the tree at `prefix` up to date with it.
pub fn install(prefix: &Path, profile: Profile) -> Result<()> {
    install_with(&Toolchain::default(), prefix, profile)
}

/// Builds with `toolchain`, and brings the tree at `prefix` up to date.
pub fn install_with(toolchain: &Toolchain, prefix: &Path, profile: Profile) -> Result<()> {
    system::require(&[system::C])?;
    let verbs = Support::find()?;
    let tree = Tree::create(prefix)?;
    let build = Build::compile(toolchain, profile, &verbs)?;

    tree.copy(&format!("lib/{CORE}"), &build.core(), Mode::Program)?;
    tree.copy(&format!("lib/{AUDIT}"), &build.audit()?, Mode::Program)?;
    let [mpich, others @ ..] = &ABIS;
    fortran::install(&tree, &build, &install_abi(&tree, &build, mpich)?)?;
    for abi in others {
        install_abi(&tree, &build, abi)?;
    }
    tree.copy("bin/mpirun", &build.program("mpirun"), Mode::Program)?;
    for name in LAUNCHER_NAMES {
        tree.link(&format!("bin/{name}"), "mpirun")?;
    }
    manual::install(&tree, toolchain)?;
    let module = fill("modulefile", mpich)?;
    tree.write(&format!("share/modulefiles/skein-mpi/{VERSION}"), module.as_bytes(), Mode::Data)?;
    let alps = shell::root().join("orte/share/alps-layout.c");
    tree.copy("share/skein/alps-layout.c", &alps, Mode::Data)?;
    let devices = shell::root().join("opal/share/mca-btl-openib-device-params.ini");
    tree.copy("share/openmpi/mca-btl-openib-device-params.ini", &devices, Mode::Data)?;
    tree.copy("share/doc/skein/LICENSE", &shell::root().join("LICENSE"), Mode::Data)
}

/// Installs one interface, and gives the paths of its libraries in the staging directory.
fn install_abi(tree: &Tree, build: &Build, abi: &Abi) -> Result<Vec<PathBuf>> {
    install_headers(tree, abi)?;
    install_scripts(tree, abi)?;
    let capi = shell::root().join("ompi/capi");
    let sources: Vec<_> = abi.shim.iter().map(|source| capi.join(source)).collect();
    let link = |soname: &str| build.shim(soname, &sources);
    abi.libraries.iter().map(|library| install_library(tree, abi, library, link)).collect()
}

fn install_headers(tree: &Tree, abi: &Abi) -> Result<()> {
    let generated = shell::root().join("ompi/capi/generated");
    for header in abi.headers {
        let header = format!("{}/{header}", abi.include);
        tree.copy(&header, &generated.join(&header), Mode::Data)?;
    }
    Ok(())
}

/// Installs and gives the file that `link` makes for a soname.
fn install_library(
    tree: &Tree,
    abi: &Abi,
    library: &str,
    link: impl Fn(&str) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let soname = format!("lib{library}.so.{}", abi.so_version);
    let file = link(&soname)?;
    tree.copy(&format!("lib/{soname}"), &file, Mode::Program)?;
    tree.link(&format!("lib/lib{library}.so"), &soname)?;
    Ok(file)
}

/// The wrappers and the files for pkg-config.
fn install_scripts(tree: &Tree, abi: &Abi) -> Result<()> {
    for (name, language) in abi.wrappers {
        let script = fill("wrapper.sh", abi)?.replace("@LANGUAGE@", language);
        tree.write(&format!("bin/{name}"), script.as_bytes(), Mode::Program)?;
    }
    for name in abi.pkg_config {
        let text = fill("package.pc", abi)?;
        tree.write(&format!("lib/pkgconfig/{name}.pc"), text.as_bytes(), Mode::Data)?;
    }
    Ok(())
}

fn fill(template: &str, abi: &Abi) -> Result<String> {
    let path = shell::root().join("ompi/capi/templates").join(template);
    let text =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text
        .replace("@VERSION@", VERSION)
        .replace("@ABI@", abi.title)
        .replace("@INCLUDE@", abi.include)
        .replace("@LIBRARIES@", &abi.linked.join(" "))
        .replace("@LINK@", &format!("-l{}", abi.linked.join(" -l"))))
}
