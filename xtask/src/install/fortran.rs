//! The Fortran part of the installed tree. Only the modules need a Fortran compiler.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use super::build::Build;
use super::tree::{Mode, Tree};
use super::{Abi, install_headers, install_library, install_scripts};
use crate::{shell, system};

const INTERFACE: Abi = Abi {
    title: "MPICH ABI",
    face: &[
        "generated/fortran/entries.c",
        "generated/fortran/mpich.c",
        "src/fortran/arrays.c",
        "src/fortran/attributes.c",
        "src/fortran/blocks.S",
        "src/fortran/callbacks.c",
        "src/fortran/sentinels.c",
        "src/fortran/strings.c",
        "src/fortran/values.c",
    ],
    include: "include",
    headers: &["mpif.h"],
    libraries: &["mpifort", "mpichfort"],
    linked: &["mpifort", "mpi"],
    so_version: 12,
    wrappers: &[("mpifort", "Fortran"), ("mpif90", "Fortran"), ("mpif77", "Fortran")],
    pkg_config: &["skein-fort", "mpi-fort"],
};

/// What the sources of the libraries include.
const HEADERS: [&str; 5] = [
    "generated/include/mpi.h",
    "src/fortran/arrays.h",
    "src/fortran/fortran.h",
    "src/fortran/mpich.h",
    "src/fortran/sentinels.h",
];

/// The first gfortran that gives a BIND(C) routine the standard's array descriptors.
const OLDEST: u32 = 9;

/// Each comes after those that it uses.
const MODULES: [&str; 3] = ["skein_mpi_types", "mpi", "mpi_f08"];

const VARIABLE: &str = "SKEIN_FC";

/// The compiler's command, which may be several words.
fn compiler() -> String {
    env::var(VARIABLE).ok().filter(|name| !name.trim().is_empty()).unwrap_or("gfortran".into())
}

fn command(compiler: &str) -> Command {
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// The compiler's major version, if it runs and is new enough.
fn version() -> Option<String> {
    let output = command(&compiler()).arg("-dumpversion").stderr(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let major: String = text.chars().take_while(char::is_ascii_digit).collect();
    (output.status.success() && major.parse().is_ok_and(|it: u32| it >= OLDEST)).then_some(major)
}

/// What `install` says about Fortran.
pub fn report() -> String {
    let compiler = compiler();
    match version() {
        Some(version) => format!("Fortran: the modules are for {compiler} (version {version})"),
        None => format!(
            "Fortran: the modules mpi and mpi_f08 were left out, because `{compiler}` does not run \
             or is older than version {OLDEST} ({VARIABLE} names another compiler). They need {}",
            system::remedy(&[&system::FORTRAN])
        ),
    }
}

/// `faces` are the C libraries that the Fortran ones call, in the order of their names.
pub fn install(tree: &Tree, build: &Build, faces: &[PathBuf]) -> Result<()> {
    let capi = shell::root().join("ompi/capi");
    let headers = HEADERS.map(|header| capi.join(header));
    let mut objects = Vec::new();
    for source in INTERFACE.face {
        objects.push(c_object(build, &capi.join(source), &headers)?);
    }
    let version = version();
    if let Some(version) = &version {
        objects.extend(install_modules(tree, build, &capi.join("generated/fortran"), version)?);
    }
    objects.push(build.core());
    // What depends on the compiler is kept apart, so that a change of compiler finds nothing stale.
    let stage = format!("fortran{}", version.unwrap_or_default());
    for (library, face) in INTERFACE.libraries.iter().zip(faces) {
        install_library(tree, &INTERFACE, library, |soname| {
            build.link(&format!("{stage}/{soname}"), soname, &objects, face)
        })?;
    }
    install_headers(tree, &INTERFACE)?;
    install_scripts(tree, &INTERFACE)
}

fn c_object(build: &Build, source: &Path, headers: &[PathBuf]) -> Result<PathBuf> {
    let name = format!("fortran/{}.o", source.file_stem().unwrap_or_default().display());
    let inputs: Vec<_> = headers.iter().map(PathBuf::as_path).chain([source]).collect();
    build.make(&name, &inputs, |output| {
        let mut cc = Command::new("cc");
        cc.args(["-c", "-fPIC", "-O1", "-foptimize-sibling-calls", "-fno-plt", "-o"]);
        cc.arg(output).arg(source);
        cc
    })
}

/// Gives the modules' objects. They hold only the tables that gfortran keeps for derived types.
fn install_modules(tree: &Tree, build: &Build, from: &Path, version: &str) -> Result<Vec<PathBuf>> {
    let mut objects: Vec<PathBuf> = Vec::new();
    for module in MODULES {
        let source = from.join(format!("{module}.f90"));
        let inputs: Vec<_> = objects.first().into_iter().chain([&source]).map(|p| &**p).collect();
        let object = build.make(&format!("fortran{version}/{module}.o"), &inputs, |output| {
            let mut fortran = command(&compiler());
            fortran.args(["-c", "-fPIC", "-o"]).arg(output).arg(&source);
            fortran.current_dir(output.parent().unwrap_or(from));
            fortran
        })?;
        tree.copy(&format!("include/{module}.mod"), &object.with_extension("mod"), Mode::Data)?;
        objects.push(object);
    }
    Ok(objects)
}
