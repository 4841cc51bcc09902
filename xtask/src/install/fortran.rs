//! The Fortran part of the installed tree. Only the modules need a Fortran compiler.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::build::Build;
use super::tree::{Mode, Tree};
use super::{Abi, install_headers, install_library, install_scripts};
use crate::toolchain::Toolchain;
use crate::{shell, system};

const INTERFACE: Abi = Abi {
    title: "MPICH ABI",
    shim: &[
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

/// The first gfortran whose array descriptors the library can read.
const OLDEST: u32 = 8;

/// The Fortran modules, each after those that it uses.
const MODULES: [&str; 3] = ["skein_mpi_types", "mpi", "mpi_f08"];

const VARIABLE: &str = "SKEIN_FC";

/// A Fortran compiler's command, which may be several words.
struct Compiler(Vec<OsString>);

impl Compiler {
    /// Finds the compiler whose modules are installed.
    fn find(toolchain: &Toolchain) -> Compiler {
        let named = env::var(VARIABLE).unwrap_or_default();
        let mut words: Vec<OsString> = named.split_whitespace().map(OsString::from).collect();
        if words.is_empty() {
            words.push(toolchain.gfortran().map_or("gfortran".into(), OsString::from));
        }
        Compiler(words)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    /// Its major version, if it runs and is new enough.
    fn version(&self) -> Option<u32> {
        let text = shell::output(self.command().arg("-dumpversion")).ok()?;
        let major: String = text.chars().take_while(char::is_ascii_digit).collect();
        major.parse().ok().filter(|&major| major >= OLDEST)
    }
}

/// What `install` says about Fortran.
pub fn report(toolchain: &Toolchain) -> String {
    let compiler = Compiler::find(toolchain);
    match compiler.version() {
        Some(version) => format!("Fortran: the modules are for gfortran {version} and later"),
        None => format!(
            "Fortran: the modules mpi and mpi_f08 were left out, because `{}` does not run \
             or is older than version {OLDEST} ({VARIABLE} names another compiler). They need {}",
            shell::show(&compiler.command()),
            system::remedy(&[&system::FORTRAN])
        ),
    }
}

/// Installs the Fortran libraries, headers and modules. `shims` are the C libraries that the
/// Fortran ones call, in the order of their names.
pub fn install(tree: &Tree, build: &Build, shims: &[PathBuf]) -> Result<()> {
    let capi = shell::root().join("ompi/capi");
    let headers = HEADERS.map(|header| capi.join(header));
    let mut objects = Vec::new();
    for source in INTERFACE.shim {
        objects.push(c_object(build, &capi.join(source), &headers)?);
    }
    let compiler = Compiler::find(build.toolchain);
    let version = compiler.version();
    // What depends on the compiler is kept apart, so that a change of compiler finds nothing stale.
    let stage = format!("fortran{}", version.unwrap_or_default());
    if version.is_some() {
        let own = compile_modules(build, &compiler, &stage)?;
        for (module, object) in MODULES.iter().zip(&own) {
            tree.copy(&format!("include/{module}.mod"), &object.with_extension("mod"), Mode::Data)?;
        }
        // Our modules are the same on both architectures, and only their objects differ.
        objects.extend(match build.toolchain.cross_compiler("gfortran") {
            Some(cross) => compile_modules(build, &Compiler(vec![cross.into()]), "fortran-cross")?,
            None => own,
        });
    }
    objects.push(build.core());
    for (library, shim) in INTERFACE.libraries.iter().zip(shims) {
        install_library(tree, &INTERFACE, library, |soname| {
            build.link(&format!("{stage}/{soname}"), soname, &objects, shim)
        })?;
    }
    install_headers(tree, &INTERFACE)?;
    install_scripts(tree, &INTERFACE)
}

fn c_object(build: &Build, source: &Path, headers: &[PathBuf]) -> Result<PathBuf> {
    let name = format!("fortran/{}.o", source.file_stem().unwrap_or_default().display());
    let inputs: Vec<_> = headers.iter().map(PathBuf::as_path).chain([source]).collect();
    build.make(&name, &inputs, |output| {
        let mut cc = build.toolchain.cc();
        cc.args(["-c", "-fPIC", "-O1", "-foptimize-sibling-calls", "-fno-plt", "-o"]);
        cc.arg(output).arg(source);
        cc
    })
}

/// Gives the modules' objects. They hold only the tables that gfortran keeps for derived types.
fn compile_modules(build: &Build, compiler: &Compiler, stage: &str) -> Result<Vec<PathBuf>> {
    let from = shell::root().join("ompi/capi/generated/fortran");
    let mut objects: Vec<PathBuf> = Vec::new();
    for module in MODULES {
        let source = from.join(format!("{module}.f90"));
        let inputs: Vec<_> = objects.first().into_iter().chain([&source]).map(|p| &**p).collect();
        let object = build.make(&format!("{stage}/{module}.o"), &inputs, |output| {
            let mut fortran = compiler.command();
            fortran.args(["-c", "-fPIC", "-o"]).arg(output).arg(&source);
            fortran.current_dir(output.parent().unwrap_or(&from));
            fortran
        })?;
        objects.push(object);
    }
    Ok(objects)
}
