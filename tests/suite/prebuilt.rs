//! Programs built for another MPI, which `mpirun` gives our library.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile, compile_with};

use crate::launch::PRELUDE;

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        mpich_programs_run_on_ours_despite_their_rpath,
        the_redirect_reaches_behind_a_script,
        a_library_loaded_late_by_its_full_path_is_redirected,
        the_redirect_can_be_turned_off,
        an_open_mpi_program_is_told_to_rebuild,
        large_thread_local_storage_still_loads,
        a_program_beyond_the_redirect_runs_as_one_job_on_its_own_library,
        such_a_job_spans_hosts,
        a_tool_that_a_rank_runs_on_its_own_library_writes_to_no_file,
        a_missing_symbol_is_named_with_the_remedy,
    ]
}

/// Builds with MPICH's header and library, and a `DT_RPATH`, which overrides LD_LIBRARY_PATH.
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

/// A thread-local variable must be in the loader's static TLS block if its library has the model
/// `initial-exec`, or if the program itself uses the variable.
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

fn with_own_library(text: &str) -> Result<Job> {
    with_program("programs/own_library.c", text)
}

/// A script in which `$own` is built for MPICH, and `$ours` is the same program built for us.
fn with_program(source: &str, text: &str) -> Result<Job> {
    let job = Job::script(&[PRELUDE, "set -o pipefail\n", text].concat())?;
    Ok(job
        .env("own", built_for_mpich(source, Abi::Mpich)?)
        .env("ours", compile(source, Abi::Mpich)?))
}

fn a_program_beyond_the_redirect_runs_as_one_job_on_its_own_library() -> Result<()> {
    let text = r#"
        mpirun -usize 5 -n 1 env -u LD_AUDIT "$own" : -n 1 env -u LD_AUDIT "$own" 2> err | sort > out
        is "$(xargs < out)" 'MPICH 0/2 app 0 universe 5 near 2 MPICH 1/2 app 1 universe 5 near 2'
        is "$(grep -c 'mpirun: this job runs on its own MPI library.*mpicc' err)" 1

        in_turn='"$own" && "$ours" && "$own"'
        mpirun -q --no-redirect -n 2 sh -c "$in_turn" | cut -c1-5,8,9 | sort | uniq -c > out
        is "$(xargs < out)" '4 MPICH/2 2 Skein/2'

        ends() { local status=0; mpirun --timeout 30 --no-redirect "${@:3}" 2> err || status=$?; is $status $1; grep "$2" err; }
        ends 7 'rank 1 on .* aborted with code 7' -n 2 "$own" abort
        ends 1 'rank 1 on .* without calling MPI_Finalize' -n 2 "$own" leave
        ends 1 'rank 1 on .* without calling MPI_Init' -n 1 "$own" : -n 1 true
        ends 1 'rank 0 on .* its own MPI library and rank 1' -n 1 "$own" : -n 1 "$ours"
    "#;
    with_own_library(text)?.isolated()?.run()?.exited(0)
}

fn such_a_job_spans_hosts() -> Result<()> {
    let text = r#"
        flags='--no-redirect --mca orte_direct_modex_cutoff 1 --map-by node'
        mpirun $flags --host node1:2,node2 "$own" 2> err | cut -d' ' -f2,8 | sort > out
        is "$(xargs < out) $(grep -c 'its own MPI library' err)" '0/3 2 1/3 1 2/3 2 1'
        mpirun $flags --encrypt --host node1,node2 "$own" > out 2> err || grep -q 'would not encrypt' err
        is "$(< out)" ''
    "#;
    with_own_library(text)?.on_cluster()?.run()?.exited(0)
}

fn a_tool_that_a_rank_runs_on_its_own_library_writes_to_no_file() -> Result<()> {
    let text = r#"
        is "$(mpirun --no-redirect -n 2 "$ours" '"$own"' | xargs)" 'MPICH 0/1 MPICH 0/1'
        is "$("$HYDRA" -n 2 "$ours" '"$own"' | xargs)" 'MPICH 0/1 MPICH 0/1'
        # With the old environment the tool finds no server, under a low limit as well.
        mpirun --no-redirect -n 1 "$ours" '! PMI_FD=$OLD_PMI_FD "$own"'
        (ulimit -n 512; mpirun --no-redirect -n 1 "$ours" '! PMI_FD=$OLD_PMI_FD "$own"')
        is "$(cat data-* | wc -c)" 0
    "#;
    let hydra = Package::Mpich.prefix()?.join("bin/mpiexec.hydra");
    with_program("programs/tool_runner.c", text)?.env("HYDRA", hydra).isolated()?.run()?.exited(0)
}

fn a_missing_symbol_is_named_with_the_remedy() -> Result<()> {
    let source = "programs/lacking.c";
    let flags = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libmpi.so.12"];
    let library = plain("lacking-library", source, &flags)?;
    let linked = |variant, flags: &[&str]| {
        plain(variant, source, &[flags, &["-fPIC", &library.to_string_lossy()]].concat())
    };
    let (lazy, eager) = (linked("lazy", &["-Wl,-z,lazy"])?, linked("eager", &["-Wl,-z,now"])?);
    let (loader, module) =
        (plain("loader", source, &["-DLOADER", "-ldl"])?, linked("module", &["-shared"])?);
    for command in [vec![&eager], vec![&lazy, &lazy], vec![&loader, &module]] {
        let outcome = Job::mpirun(2)?.args(command).run()?;
        outcome.failed_saying(&["needs the symbol MPIX_Not_in_skein", "mpicc", "--no-redirect"])?;
    }
    let outcome = Job::mpirun(2)?.arg(lazy).run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stderr.is_empty(), "no word about imports that are weak or never called")
}
