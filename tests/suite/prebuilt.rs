//! Programs built for another MPI, which `mpirun` gives our library.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile_with};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        mpich_programs_run_on_ours_despite_their_rpath,
        the_redirect_reaches_behind_a_script,
        a_library_loaded_late_by_its_full_path_is_redirected,
        the_redirect_can_be_turned_off,
        an_open_mpi_program_is_told_to_rebuild,
        large_thread_local_storage_still_loads,
    ]
}

/// Builds with MPICH's header and library, and the old kind of run path that beats LD_LIBRARY_PATH.
fn built_for_mpich(source: &str, abi: Abi) -> Result<PathBuf> {
    let mpich = Package::Mpich.prefix()?;
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}/lib", mpich.display());
    let variant = format!("prebuilt-{}", abi.name());
    compile_with(&mpich.join("bin").join(abi.wrapper()), &variant, source, &[&rpath])
}

fn plain(variant: &str, source: &str, flags: &[&str]) -> Result<PathBuf> {
    compile_with(Path::new("cc"), variant, source, flags)
}

fn mpich_programs_run_on_ours_despite_their_rpath() -> Result<()> {
    for abi in Abi::ALL {
        for source in ["c/p2p_completion.c", "c/p2p_modes.c", "c/errors_arguments.c"] {
            let outcome =
                Job::mpirun(3)?.arg(built_for_mpich(source, abi)?).trace_loader().run()?;
            outcome.passed(3)?;
            outcome.loaded_skein(3)?;
        }
    }
    Ok(())
}

fn the_redirect_reaches_behind_a_script() -> Result<()> {
    let program = built_for_mpich("programs/hello.c", Abi::Mpich)?;
    Job::mpirun(2)?.args(["sh", "-c", r#""$0" && true"#]).arg(program).run()?.passed(2)
}

fn load_late(flags: &[&str], library: &str, expected: &str) -> Result<()> {
    let program = plain("plain", "programs/late_load.c", &["-ldl"])?;
    let library = Package::Mpich.prefix()?.join("lib").join(library);
    let outcome = Job::mpirun(1)?.args(flags).arg(program).arg(library).isolated()?.run()?;
    outcome.check(outcome.stdout.starts_with(expected), expected)
}

fn a_library_loaded_late_by_its_full_path_is_redirected() -> Result<()> {
    load_late(&[], "libmpi.so.12", "Skein MPI")?;
    load_late(&[], "libmpi_abi.so.1", "Skein MPI")
}

fn the_redirect_can_be_turned_off() -> Result<()> {
    load_late(&["--no-redirect"], "libmpi.so.12", "MPICH")
}

fn an_open_mpi_program_is_told_to_rebuild() -> Result<()> {
    // Only the library's name matters, so any library can stand in for Open MPI's.
    let source = "programs/thread_locals.c";
    let flags = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libmpi.so.40"];
    let library = plain("open-mpi-library", source, &flags)?;
    let program = plain("open-mpi", source, &["-fopenmp", &library.to_string_lossy()])?;
    Job::mpirun(2)?.arg(program).run()?.failed_saying(&["built for Open MPI", "mpicc"])
}

/// A variable must be in the static block if its library says so, or if the program uses it.
fn large_thread_local_storage_still_loads() -> Result<()> {
    let source = "programs/thread_locals.c";
    for (model, define) in [("initial-exec", "-UIMPORT"), ("global-dynamic", "-DIMPORT")] {
        let flags = ["-DLIBRARY", "-shared", "-fPIC", &format!("-ftls-model={model}")];
        let library = plain(&format!("{model}-library"), source, &flags)?;
        let program = plain(model, source, &["-fopenmp", define, &library.to_string_lossy()])?;
        let outcome = Job::mpirun(2)?.arg(program).arg("a b").run()?;
        outcome.exited(0)?;
        outcome
            .check(outcome.stdout == "sum 3, last argument <a b>\n".repeat(2), "one run each")?;
    }
    Ok(())
}
