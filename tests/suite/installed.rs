//! The installed tree as users' build systems meet it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use skein_tests::{Abi, Job, Outcome, Trial, compile_with, install, missing, prefix, source_dir};
use tempfile::TempDir;

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        a_moved_tree_works_at_a_path_with_spaces,
        installing_again_replaces_only_what_differs,
        nothing_needs_the_verbs_libraries_or_holds_the_simulator,
        wrappers_answer_queries,
        wrappers_refuse_unknown_queries,
        wrappers_take_the_compiler_from_the_environment,
        wrappers_compile_and_link_separately_through_a_link,
        pkg_config_gives_working_flags,
        cmake_finds_a_tree_at_a_path_with_spaces,
        cxx_programs_build_and_run,
        the_readme_s_example_finds_pi,
        openshmem_s_headers_are_clean_c_and_cpp,
        openshmem_exports_what_it_declares,
        openshmem_and_mpi_run_one_after_the_other,
    ]
}

/// Runs a script that has the tree's `bin` first in PATH, and the `tests` directory in TESTS.
fn script(tree: &Path, text: &str) -> Result<Outcome> {
    let path = format!("{}/bin:{}", tree.display(), std::env::var("PATH")?);
    Job::new("sh").args(["-ec", text]).env("PATH", path).env("TESTS", source_dir()).run()
}

fn moved_tree(dir: &TempDir) -> Result<PathBuf> {
    let (first, second) = (dir.path().join("first place"), dir.path().join("second place"));
    install(&first)?;
    fs::rename(first, &second)?;
    Ok(second)
}

fn a_moved_tree_works_at_a_path_with_spaces() -> Result<()> {
    let dir = TempDir::new()?;
    let tree = moved_tree(&dir)?;
    for wrapper in Abi::ALL.map(Abi::wrapper) {
        let build = format!(r#"{wrapper} -I"$TESTS/include" "$TESTS/programs/hello.c" -o hello"#);
        script(&tree, &format!("{build}; mpiexec -n 2 ./hello"))?.passed(2)?;
        let shown = build.replacen(' ', " -show ", 1);
        script(&tree, &format!(r#"eval "$({shown})"; ./hello"#))?.passed(1)?;
    }
    Ok(())
}

fn installing_again_replaces_only_what_differs() -> Result<()> {
    let dir = TempDir::new()?;
    let inode = |name| fs::metadata(dir.path().join(name)).map(|file| file.ino());
    install(dir.path())?;
    fs::write(dir.path().join("include/mpi.h"), "damaged")?;
    let before = (inode("bin/mpirun")?, inode("include/mpi.h")?);
    install(dir.path())?;
    ensure!(inode("bin/mpirun")? == before.0, "an unchanged file was replaced");
    ensure!(inode("include/mpi.h")? != before.1, "a file was rewritten in place, or not at all");
    Ok(())
}

fn nothing_needs_the_verbs_libraries_or_holds_the_simulator() -> Result<()> {
    let tree = prefix()?;
    let needed = script(&tree, &each_binary(&tree, r#"readelf -d "$file" | grep NEEDED || :"#))?;
    needed.exited(0)?;
    needed.check(needed.stdout.contains("libc.so"), "libc among the needed libraries")?;
    for library in ["libibverbs", "librdmacm"] {
        needed.check(!needed.stdout.contains(library), format!("no need of {library}"))?;
    }

    // A module shows in mangled names, in those of its impls, and in the places of its panics.
    let search = r#"grep -aoE '4opal3btl|5verbs3sim|verbs(\.\.|::|/)sim' "$file" | sort -u"#;
    let modules = script(&tree, &each_binary(&tree, search))?;
    modules.exited(0)?;
    modules.check(modules.stdout.contains("4opal3btl"), "names that show the modules")?;
    modules.check(!modules.stdout.contains("sim"), "no simulator")
}

/// A script that runs `command` with each ELF file of the tree in `$file`.
fn each_binary(tree: &Path, command: &str) -> String {
    let tree = tree.display().to_string().replace('\'', r"'\''");
    format!(
        r#"export LC_ALL=C
        find '{tree}' -type f | while read -r file; do
            if head -c 4 "$file" | grep -q ELF; then {command}; fi
        done"#
    )
}

fn wrappers_answer_queries() -> Result<()> {
    let tree = prefix()?.canonicalize()?;
    let compile = "-I@/include";
    let link = "-L@/lib -Wl,-rpath -Wl,@/lib -lmpi";
    let whole = &*format!("cc {compile} {link}");
    for (query, expected) in [
        ("mpicc -show", whole),
        ("mpicc --showme", whole),
        ("mpicc -link-info", whole),
        ("mpicc -compile-info", "cc -I@/include"),
        ("mpicc -show -c a.c", "cc -I@/include -c a.c"),
        ("mpicc -showme:compile", compile),
        ("mpicc --showme:compile", compile),
        ("mpicc -show-compile-info", compile),
        ("mpicc -showme:link", link),
        ("mpicc -show-link-info", link),
        ("mpicc -showme:incdirs", "@/include"),
        ("mpicc -showme:libdirs", "@/lib"),
        ("mpicc_abi -showme:compile", "-I@/include/mpi_abi"),
        ("mpicc_abi -showme:libs", "mpi_abi"),
        ("mpic++ -showme:command", "c++"),
        ("mpifort -show", "gfortran -I@/include -L@/lib -Wl,-rpath -Wl,@/lib -lmpifort -lmpi"),
        ("oshcc -show", "cc -I@/include -L@/lib -Wl,-rpath -Wl,@/lib -lskein_shmem -lmpi"),
        ("oshc++ -showme:command", "c++"),
        (
            "mpicc --showme:version",
            concat!("mpicc: Skein MPI ", env!("CARGO_PKG_VERSION"), " (Language: C)"),
        ),
    ] {
        let outcome = script(&tree, query)?;
        outcome.exited(0)?;
        let answer = outcome.stdout.replace(&*tree.to_string_lossy(), "@").replace('"', "");
        outcome.check(answer.trim_end() == expected, expected)?;
    }
    let version = script(&tree, "mpicc -v")?;
    version.check(version.status.success() && version.stdout.contains("Skein MPI"), "our version")
}

fn wrappers_refuse_unknown_queries() -> Result<()> {
    for query in ["-showme:colour", "-show-everything", "--cray-print-opts=cflags"] {
        script(&prefix()?, &format!("mpicc {query}"))?.failed_saying(&[query])?;
    }
    Ok(())
}

fn wrappers_take_the_compiler_from_the_environment() -> Result<()> {
    for command in [
        "OMPI_CC='echo chosen' mpicc",
        "OMPI_CC=false MPICH_CC='echo chosen' mpicc",
        "MPICH_CC=false SKEIN_CC='echo chosen' mpicc_abi",
        "SKEIN_CC=false OMPI_CXX='echo chosen' mpicxx",
        "SKEIN_CC=false MPICH_FC='echo chosen' mpif90",
        "OMPI_CC=false OSHMEM_CC='echo chosen' oshcc",
        "OSHMEM_CC=false OMPI_CC='echo chosen' mpicc",
    ] {
        let outcome = script(&prefix()?, &format!("{command} a.c"))?;
        outcome.check(outcome.stdout.starts_with("chosen -I"), "the chosen compiler to run")?;
    }
    script(&prefix()?, "SKEIN_CC=no-such-cc mpicc a.c")?.failed_saying(&["no-such-cc", "SKEIN_CC"])
}

fn wrappers_compile_and_link_separately_through_a_link() -> Result<()> {
    let dir = TempDir::new()?;
    fs::create_dir(dir.path().join("bin"))?;
    symlink(prefix()?.join("bin/mpicc"), dir.path().join("bin/mpicc"))?;
    let text = r#"mpicc -c -I"$TESTS/include" "$TESTS/programs/hello.c" -o 'a *.o'
                  mpicc 'a *.o' && ./a.out"#;
    script(dir.path(), text)?.passed(1)
}

fn pkg_config_gives_working_flags() -> Result<()> {
    for package in ["skein", "mpi", "mpi_abi"] {
        let text = format!(
            r#"export PKG_CONFIG_PATH="$(mpicc -showme:libdirs | tr -d '"')/pkgconfig"
               eval "set -- $(pkg-config --cflags --libs {package})"
               cc -I"$TESTS/include" "$TESTS/programs/hello.c" "$@" && ./a.out"#
        );
        script(&prefix()?, &text)?.passed(1)?;
    }
    Ok(())
}

fn cmake_finds_a_tree_at_a_path_with_spaces() -> Result<()> {
    if Job::new("cmake").arg("--version").run().is_err() {
        return Err(missing("cmake: sudo apt-get install cmake make"));
    }
    let dir = TempDir::new()?;
    let text = r#"cmake -S "$TESTS/programs" -B . && cmake --build . && ./hello"#;
    script(&moved_tree(&dir)?, text)?.passed(1)
}

fn cxx_programs_build_and_run() -> Result<()> {
    for wrapper in ["mpicxx", "mpicxx_abi"] {
        let compiler = prefix()?.join("bin").join(wrapper);
        let program = compile_with(&compiler, wrapper, "programs/hello.cpp", &[])?;
        Job::mpirun(3)?.arg(program).run()?.passed(3)?;
    }
    Ok(())
}

fn the_readme_s_example_finds_pi() -> Result<()> {
    let text = r#"mpicc -Wall -Wextra -Werror "$TESTS/../examples/pi.c" && mpirun -n 4 ./a.out"#;
    let outcome = script(&prefix()?, text)?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout.contains("3.1415926536, says Skein MPI"), "pi")
}

fn openshmem_s_headers_are_clean_c_and_cpp() -> Result<()> {
    let text = r#"for language in '-xc -std=c99' '-xc -std=c17' '-xc++ -std=c++11'; do
        oshcc $language -Wall -Wextra -Werror -pedantic "$TESTS/programs/shmem_generic.c"
        ./a.out
    done"#;
    script(&prefix()?, text)?.exited(0)
}

/// Each name must be weak, and at the address of its profiling name.
fn openshmem_exports_what_it_declares() -> Result<()> {
    let tree = prefix()?;
    let text = r#"nm -D --defined-only "$(oshcc -showme:libdirs | tr -d '"')/libskein_shmem.so""#;
    let listing = script(&tree, text)?;
    listing.exited(0)?;
    let symbols: HashMap<_, _> = (listing.stdout.lines())
        .filter_map(|line| line.rsplit_once(' ').map(|(place, name)| (name, place)))
        .collect();

    let header = fs::read_to_string(tree.join("include/shmem.h"))?;
    let prototypes = header.lines().filter_map(|line| line.strip_prefix("SKEIN_SHMEM_API "));
    let names: Vec<_> =
        prototypes.filter_map(|line| line.split('(').next()?.rsplit([' ', '*']).next()).collect();
    ensure!(names.len() > 1600, "only {} functions are declared", names.len());
    for name in &names {
        let profiled = symbols.get(&*format!("p{name}")).map(|place| place.replace('T', "W"));
        ensure!(profiled.is_some() && profiled.as_deref() == symbols.get(name).copied(), "{name}");
    }
    ensure!(symbols.len() == 2 * names.len(), "it exports names that are not declared");
    Ok(())
}

fn openshmem_and_mpi_run_one_after_the_other() -> Result<()> {
    let text = r#"export PKG_CONFIG_PATH="$(oshcc -showme:libdirs | tr -d '"')/pkgconfig"
        eval "set -- $(pkg-config --cflags --libs skein-shmem)"
        cc -Wall -Wextra -Werror "$TESTS/programs/shmem_in_turn.c" "$@"
        oshrun -np 3 ./a.out mpi
        oshrun -np 3 ./a.out shmem"#;
    let outcome = script(&prefix()?, text)?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout.matches("3 and 3\n").count() == 6, "both counts from each PE")
}
