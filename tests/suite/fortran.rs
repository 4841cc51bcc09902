//! The three Fortran interfaces, with the programs in `fortran/`.

use std::path::Path;

use anyhow::{Result, ensure};
use skein_tests::outside::Package;
use skein_tests::{Job, Trial, install_command, missing, prefix, source_dir, trial};
use tempfile::TempDir;

/// Without interfaces, gfortran objects to one routine getting buffers of two types.
const LOOSE: &str = "-DMPIF_H -fallow-argument-mismatch -w";
const STRICT: &str = "-std=f2008 -Wall -Werror";

/// A test's name, its source and its flags.
const PROGRAMS: [(&str, &str, &str); 12] = [
    ("mpif_h_in_fixed_form", "fixed_form.F", STRICT),
    ("mpif_h_in_free_form", "classic.F90", LOOSE),
    ("use_mpi", "classic.F90", STRICT),
    ("use_mpi_f08", "f08.F90", STRICT),
    ("windows_files_sessions_and_spawn", "objects.F90", STRICT),
    ("sections_with_mpi_f08", "sections.F90", STRICT),
    ("sections_with_use_mpi", "sections.F90", "-DUSE_MPI -std=f2008 -Wall -Werror"),
    ("unusual_buffers_with_mpi_f08", "unusual_buffers.F90", "-Wall -Werror"),
    ("unusual_buffers_with_use_mpi", "unusual_buffers.F90", "-DUSE_MPI -Wall -Werror"),
    ("callbacks_get_the_extra_state", "extra_state.F90", STRICT),
    ("handle_types_with_use_mpi", "derived_types.F90", STRICT),
    ("mixed_with_c", "mixed.F90", r#"-Wall -Werror -I"$F/../include" "$F/mixed.c""#),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = skein_tests::trials![
        a_program_built_for_mpich_runs_on_ours,
        programs_built_on_mpichs_modules_run_on_ours,
        every_symbol_of_mpichs_modules_is_there,
        a_section_that_is_too_short_is_named,
        sentinels_work_from_every_library,
        sentinels_work_from_libraries_built_for_mpich,
        a_snapshot_is_restored,
        pkg_config_gives_working_flags,
        cmake_finds_all_three_interfaces,
        without_a_compiler_only_the_modules_are_left_out,
        c_programs_do_not_load_the_fortran_library,
    ];
    for (name, source, flags) in PROGRAMS {
        trials.push(trial(format!("fortran::programs::{name}"), move || {
            let text = format!("{}; mpirun -n 3 ./a.out", build("mpifort", source, flags));
            script(&text)?.run()?.passed(3)
        }));
    }
    trials
}

pub fn require_compiler() -> Result<()> {
    let version = Job::new("gfortran").arg("--version").run();
    version.map(drop).map_err(|_| missing("gfortran: sudo apt-get install gfortran"))
}

/// A script that has the directory of the sources in F, and the tree in PREFIX.
fn script(text: &str) -> Result<Job> {
    require_compiler()?;
    let job = Job::script(text)?.env("F", source_dir().join("fortran")).env("PREFIX", prefix()?);
    // conda's MPICH asks for conda's compiler, and sets no run path of its own.
    Ok(job.env("MPICH_FC", "gfortran").env("LD_RUN_PATH", prefix()?.join("lib")))
}

fn build(compiler: &str, source: &str, flags: &str) -> String {
    format!(r#"{compiler} -O2 "$F/{source}" "$F/check.F90" {flags}"#)
}

/// conda-forge's Fortran modules are for a newer gfortran, so these programs use its `mpif.h`.
fn a_program_built_for_mpich_runs_on_ours() -> Result<()> {
    let flags = format!(r#"{LOOSE} -DBUILT_FOR_MPICH -Wl,--disable-new-dtags,-rpath,"$MPICH/lib""#);
    for source in ["fixed_form.F", "classic.F90"] {
        let built = build(r#""$MPICH/bin/mpifort""#, source, &flags);
        let job = script(&format!("{built}; mpirun -n 2 ./a.out"))?;
        let outcome = job.env("MPICH", Package::Mpich.prefix()?).trace_loader().run()?;
        outcome.passed(2)?;
        outcome.loaded_skein(2)?;
    }
    Ok(())
}

/// A script that can build with Debian's MPICH, through the function `mpich_fortran`. The libraries
/// that MPICH itself needs are not there.
fn with_debians_mpich(text: &str) -> Result<Job> {
    let function = r#"mpich_fortran() {
        gfortran -I"$(echo "$MPICH"/usr/include/*/mpich)" -DBUILT_FOR_MPICH "$@" \
            "$MPICH"/usr/lib/*/libmpichfort.so.12 -Wl,--allow-shlib-undefined 2> warnings ||
            { cat warnings; false; }
    }"#;
    let job = script(&format!("{function}\n{text}"))?;
    Ok(job.env("MPICH", Package::Mpich4.prefix()?).env("LD_RUN_PATH", ""))
}

fn programs_built_on_mpichs_modules_run_on_ours() -> Result<()> {
    for source in ["f08.F90", "sections.F90", "extra_state.F90", "derived_types.F90"] {
        let built = build("mpich_fortran", source, "-O0 -fallow-argument-mismatch");
        let job = with_debians_mpich(&format!("{built}; mpirun -n 2 ./a.out"))?;
        let outcome = job.trace_loader().run()?;
        outcome.passed(2)?;
        outcome.loaded_skein(2)?;
    }
    Ok(())
}

/// The check leaves out MPICH's extensions, and two helpers that only MPICH's own library calls.
fn every_symbol_of_mpichs_modules_is_there() -> Result<()> {
    let text = r#"
        names() { nm -D --defined-only "$@" | awk '{ print $3 }' | sort -u; }
        names "$MPICH"/usr/lib/*/libmpichfort.so.12 "$MPICH5/lib/libmpifort.so.12" |
            grep -E '_f08|_MOD_|^MPIR_F08_MPI' | grep -Eiv 'mpix|stream|_glue_MOD_|^P?MPI_Status' > wanted
        test "$(wc -l < wanted)" -gt 1500
        names "$PREFIX/lib/libmpifort.so.12" | comm -23 wanted -"#;
    let outcome = with_debians_mpich(text)?.env("MPICH5", Package::Mpich.prefix()?).run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout.is_empty(), "no missing symbol")
}

fn a_section_that_is_too_short_is_named() -> Result<()> {
    let text = "echo 'use mpi_f08; integer grid(2, 3); type(MPI_Request) request; call MPI_Init()
        call MPI_Ibcast(grid(1, :), 4, MPI_INTEGER, 0, MPI_COMM_WORLD, request); end' > short.f90
        mpifort short.f90; ./a.out";
    let words = ["MPI_Ibcast", "`buffer` is an array section", "byte 16", "has 12 bytes"];
    script(text)?.run()?.failed_saying(&words)
}

/// A script that loads Fortran libraries into a C program.
const PLUGINS: &str = r#"
    mpicc -Wall -Wextra -Werror -I"$F/../include" "$F/plugins.c" -ldl -o plugins
    mpirun -n 2 ./plugins ./*.so"#;

/// The linker gold gives each library its own common blocks, while GNU ld binds them to ours.
fn sentinels_work_from_every_library() -> Result<()> {
    let text = r#"
        echo '{ global: use_sentinels; local: *; };' > exports
        for style in MPIF_H MPI MPI_F08; do
            mpifort -c -fPIC -DUSE_$style -fallow-argument-mismatch -w "$F/plugin.F90"
            mpifort -shared plugin.o -o plain_$style.so
            mpifort -shared plugin.o -Wl,-Bsymbolic,--version-script=exports -o hidden_$style.so
            mpifort -shared plugin.o -fuse-ld=gold -o gold_$style.so
        done"#;
    script(&format!("{text}{PLUGINS}"))?.run()?.passed(2)
}

fn sentinels_work_from_libraries_built_for_mpich() -> Result<()> {
    let text = r#"
        for style in MPIF_H MPI MPI_F08; do
            mpich_fortran -shared -fPIC -DUSE_$style -fallow-argument-mismatch "$F/plugin.F90" -o $style.so
            cp $style.so copy_$style.so
        done"#;
    with_debians_mpich(&format!("{text}{PLUGINS}"))?.run()?.passed(2)
}

fn a_snapshot_is_restored() -> Result<()> {
    let built = build("mpif90", "snapshots.F90", STRICT);
    let text = format!(
        "{built}; mpirun -n 2 --checkpoint-dir ck ./a.out > first; ompi-restart --rerun ck"
    );
    let outcome = script(&text)?.run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout.matches("restored 4 5 6").count() == 2, "the state on each rank")
}

fn pkg_config_gives_working_flags() -> Result<()> {
    let flags = r#"eval "set -- $(PKG_CONFIG_PATH="$PREFIX/lib/pkgconfig" pkg-config --cflags --libs mpi-fort)""#;
    let built = build("gfortran", "f08.F90", r#""$@""#);
    script(&format!("{flags}; {built}; ./a.out"))?.run()?.passed(1)
}

fn cmake_finds_all_three_interfaces() -> Result<()> {
    if Job::new("cmake").arg("--version").run().is_err() {
        return Err(missing("cmake: sudo apt-get install cmake make"));
    }
    script(r#"cmake -S "$F" -B . && cmake --build . && ./f08"#)?.run()?.passed(1)
}

fn without_a_compiler_only_the_modules_are_left_out() -> Result<()> {
    let dir = TempDir::new()?;
    let output = install_command(dir.path()).env("SKEIN_FC", "no-such-compiler").output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && said.contains("mpi_f08 were left out"), "{output:?}");
    ensure!(!dir.path().join("include/mpi.mod").exists(), "a module was installed");
    let built = build(r#""$BARE/bin/mpif77""#, "fixed_form.F", "");
    script(&format!("{built}; ./a.out"))?.env("BARE", dir.path()).run()?.passed(1)
}

fn c_programs_do_not_load_the_fortran_library() -> Result<()> {
    let needs = |library: &Path| Job::new("ldd").arg(library).run();
    let lib = prefix()?.join("lib");
    let c = needs(&lib.join("libmpi.so.12"))?;
    let has_fortran = ["libmpifort", "libgfortran"].iter().any(|it| c.stdout.contains(it));
    c.check(c.stdout.contains("libskein") && !has_fortran, "nothing of Fortran's")?;
    let fortran = needs(&lib.join("libmpifort.so.12"))?;
    let alone = fortran.stdout.contains("libmpi.so.12") && !fortran.stdout.contains("libgfortran");
    fortran.check(alone, "no need of the compiler's library")
}
