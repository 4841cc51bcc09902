//! `cargo xtask aarch64`: builds the tree for aarch64, and runs a sample of the tests on it under
//! QEMU, with each size of page that Arm hosts commonly have.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::install::{self, Profile};
use crate::toolchain::Toolchain;
use crate::{shell, system};

const USAGE: &str = "\
Usage: cargo xtask aarch64 [WORD...]

Builds for aarch64 without optimisation, and runs a sample of the tests under QEMU, or those whose
names contain one of the words. An aarch64 machine runs `cargo xtask test-all` instead.";

/// Each size of page, with words from the names of the tests that run with it.
const SAMPLES: [(u32, &str); 2] = [
    (
        4 << 10,
        "c::coll_move::mpich::n3 c::op_predefined::standard::n2 c::p2p_sizes::mpich::n2 \
         c::p2p_order::mpich::tcp c::threads::mpich::n2 c::win_sync::mpich::n2 shmem::atomics::n2 \
         fortran::programs::use_mpi fortran::programs::sections_with_mpi_f08 installed::cxx_ \
         endings::unsupported prebuilt::an_open_mpi prebuilt::large_thread fortran::a_snapshot",
    ),
    (
        64 << 10,
        "c::coll_move::mpich::n3 c::io_calls::mpich::n2 c::p2p_sizes::mpich::n2 \
         c::win_objects::mpich::n3 shmem::rma::n2 shmem::refusals::the_heap_has \
         fortran::programs::use_mpi_f08",
    ),
];

/// The names that the wrappers and the tests use for GCC's compilers.
const COMPILERS: [(&str, &str); 3] = [("cc", "gcc"), ("c++", "g++"), ("gfortran", "gfortran")];

/// Runs the command with the words that follow its name.
pub fn run(words: &[&str]) -> Result<()> {
    ensure!(words.iter().all(|word| !word.starts_with('-')), "aarch64 takes no option\n\n{USAGE}");
    system::require(&[system::UNSHARE, system::IP, system::READELF])?;
    let toolchain = Toolchain::portable("aarch64")?;
    let (emulator, root) = toolchain.emulation().context(USAGE)?;
    let work = toolchain.target_dir().join("emulated");
    let (tree, compilers) = (work.join("tree"), work.join("bin"));
    install::install_with(&toolchain, &tree, Profile::Debug)?;
    install::report(&toolchain)?;

    let _ = fs::remove_dir_all(&compilers);
    fs::create_dir_all(&compilers)?;
    for (name, tool) in COMPILERS {
        symlink(toolchain.cross_compiler(tool).context(USAGE)?, compilers.join(name))?;
    }
    // The suite itself is a program for this machine, which cargo starts in the lab.
    let lab = shell::root().join("tests/labs/emulated");
    let runner: [&Path; 4] = [&lab, emulator, &root, &work];
    let runner = format!("target.{}-unknown-linux-gnu.runner={runner:?}", env::consts::ARCH);
    let mut failures = Vec::new();
    for (page, sample) in SAMPLES {
        eprintln!("==> tests on aarch64, with pages of {} KiB", page >> 10);
        let mut suite =
            shell::cargo(["test", "-pskein-tests", "--test=suite", "--config", &runner]);
        suite.env("SKEIN_TEST_TREE", &tree).env("SKEIN_TEST_DEBUG", "1");
        suite
            .env("SKEIN_TEST_ONLY", if words.is_empty() { sample.into() } else { words.join(" ") });
        if !suite.env("QEMU_PAGESIZE", page.to_string()).status()?.success() {
            failures.push(format!("{} KiB", page >> 10));
        }
    }
    ensure!(failures.is_empty(), "tests failed with pages of {}", failures.join(" and "));
    Ok(())
}
