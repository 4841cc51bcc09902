//! The ways to get Skein MPI, each outside the checkout and as a user who is not root.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use skein_tests::outside::{self, Package};
use skein_tests::{Job, Trial, is_optimised, missing, scratch_dir, source_dir, toolchain, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        cargo_installs_packages_and_depends_on_the_crates,
        the_wheel_runs_mpi4py,
        build_systems_find_the_tarball,
        manual_pages_and_completions_work,
        the_tarball_and_the_wheel_run_on_glibc_2_28,
        dist_says_what_it_needs,
    ]
}

/// The directory that `cargo xtask dist` has filled, once in a run.
fn dist() -> Result<PathBuf> {
    static MADE: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    toolchain()?;
    let make = || {
        let out = scratch_dir()?.join("dist");
        let _ = fs::remove_dir_all(&out);
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(source_dir()).args(["xtask", "dist", "--out"]).arg(&out);
        let output = cargo.args((!is_optimised()).then_some("--debug")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(out)
    };
    MADE.get_or_init(|| make().map_err(|error| format!("{error:#}")))
        .clone()
        .map_err(|it| anyhow!(it))
}

/// A script that can read the directories `kept`, which are its arguments.
fn as_user(kept: &[PathBuf], needs: &[&str], text: &str) -> Result<Job> {
    for need in needs {
        let found = Job::new("sh").args(["-c", "command -v $0", need]).run()?;
        if !found.status.success() {
            return Err(missing(format_args!("the program {need}")));
        }
    }
    let text = [crate::launch::PRELUDE, "[ $(id -u) != 0 ]\n", text].concat();
    let job = Job::new(source_dir().join("labs/as-user")).args(kept);
    let job = job.args(["--", "bash", "-ec", &text, "script"]).args(kept);
    job.env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin").timeout(1200).isolated()
}

fn said(program: &str, words: &[&str]) -> Result<PathBuf> {
    let output = Command::new(program).args(words).output().with_context(|| program.to_owned())?;
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

fn cargo_installs_packages_and_depends_on_the_crates() -> Result<()> {
    let text = r#"
        export PATH=$1/bin:$PATH CARGO_HOME=$HOME/cargo CARGO_TARGET_DIR=$HOME/target
        export CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0
        mkdir cargo
        printf '[source.crates-io]\nreplace-with = "kept"\n[source.kept]\ndirectory = "%s"\n' "$2" > cargo/config.toml
        git -C source init -q && git -C source add . && git -C source -c user.name=a -c user.email=a@b commit -qm all
        url=file://$HOME/source

        cp -r source/tests/programs/rust-user user; cd user
        printf '[package]\nname = "user"\nedition = "2024"\n[dependencies]\n' > Cargo.toml
        for crate in opal orte ompi oshmem; do echo "$crate.git = \"$url\""; done >> Cargo.toml
        cargo test -q 2>&1 | tee ../tested >&2; grep -q '1 passed' ../tested
        cargo build -q; cp ../target/debug/user ../program; cd ..

        cargo install -q --debug --locked --git "$url" --root tools orte
        PATH=$HOME/tools/bin:$PATH
        for crate in orte ompi oshmem; do is "$(mpirun -n 2 ./program $crate | xargs)" '2 2'; done
        mpiexec -n 2 ./program mistake 2> err || grep -q 'rank 1: in MPI_Recv from rank 0, tag 4' err
        for tool in ompi-ps ompi_info ompi-checkpoint ompi-restart; do
            is "$($tool --version | cut -d ' ' -f 1)" $tool
        done
        [ -x tools/bin/orted -a -x tools/bin/opal-restart ]

        cd source
        # Cargo cannot lay the packages over a directory of crates, as it does over a registry.
        for crate in bindgen:opal/bindgen opal:opal orte:orte ompi-derive:ompi/derive ompi:ompi; do
            printf '[patch.crates-io.%s]\npath = "%s"\n' ${crate%:*} "$PWD/${crate#*:}"
        done >> ../cargo/config.toml
        cargo package -q --registry crates-io -p opal -p orte -p ompi-derive -p ompi -p oshmem
        is $(ls ../target/package/*.crate | wc -l) 5
    "#;
    // The private network reaches no registry.
    let crates = scratch_dir()?.join("crates");
    let mut vendor = Command::new(env!("CARGO"));
    vendor.current_dir(source_dir()).args(["vendor", "--locked", "--respect-source-config"]);
    let output = vendor.arg(&crates).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rust =
        said(&env::var("RUSTC").unwrap_or_else(|_| "rustc".into()), &["--print", "sysroot"])?;
    as_user(&[rust, crates], &["git"], text)?.run()?.exited(0)
}

fn the_wheel_runs_mpi4py() -> Result<()> {
    let text = r#"
        "$3/bin/python3" -m venv 'my env'; . 'my env/bin/activate'
        pip install -q --no-index "$1"/skein_mpi-*-manylinux_2_28_*.whl "$2"/mpi4py-*.whl
        echo 'from mpi4py import MPI
print(MPI.COMM_WORLD.allreduce(1), MPI.Get_library_version()[:9])' > app.py
        is "$(mpiexec -n 2 python app.py | xargs)" '2 Skein MPI 2 Skein MPI'
        is "$(python app.py)" '1 Skein MPI'
        mpicc source/tests/programs/project/count.c
        is "$(mpirun -n 2 ./a.out | xargs)" '2 2'
        is "$(ompi-ps --version | cut -d ' ' -f 1)" ompi-ps
        grep -q 'glibc 2\.28 or later' 'my env'/lib/python*/site-packages/skein_mpi-*/METADATA
        pip uninstall -q -y skein-mpi
        [ ! -e 'my env/bin/mpirun' ]
    "#;
    let python = said("python3", &["-c", "import sys; print(sys.base_prefix)"])?;
    if said("python3", &["-c", "import ensurepip; print(1)"])?.as_os_str().is_empty() {
        return Err(missing("the package python3-venv"));
    }
    let wheels = Package::Mpi4py.prefix()?.join("download");
    as_user(&[dist()?, wheels, python], &[], text)?.run()?.exited(0)
}

const UNPACK: &str = r#"
    mkdir unpacked; tar -C unpacked -xf "$1"/skein-mpi-*-glibc2.28.tar.gz
    mv unpacked/* skein; rmdir unpacked
    grep -q 'glibc 2\.28 or later' skein/share/doc/skein/README.md
    PATH=$HOME/skein/bin:$PATH
"#;

fn build_systems_find_the_tarball() -> Result<()> {
    let text = r#"
        project=$HOME/source/tests/programs/project
        cmake -S $project -B cmake && cmake --build cmake
        meson setup meson $project && ninja -C meson
        (cd $project && autoconf)
        mkdir autoconf; (cd autoconf && $project/configure CC=mpicc CXX=mpicxx FC=mpifort && make)
        export PKG_CONFIG_PATH=$HOME/skein/lib/pkgconfig
        mkdir pkg-config
        cc $project/count.c $(pkg-config --cflags --libs mpi-c) -o pkg-config/in_c
        c++ $project/count.cpp $(pkg-config --cflags --libs mpi-cxx) -o pkg-config/in_cxx
        gfortran $project/count.f90 $(pkg-config --cflags --libs mpi-fort) -o pkg-config/in_fortran
        for program in {cmake,meson,autoconf,pkg-config}/in_{c,cxx,fortran}; do
            is "$program $(mpirun -n 2 $program | xargs) $($program)" "$program 2 2 1"
        done
    "#;
    let needs = ["cmake", "make", "meson", "ninja", "autoconf", "gfortran", "pkg-config"];
    as_user(&[dist()?], &needs, &[UNPACK, text].concat())?.run()?.exited(0)
}

/// The job's directory becomes a root that has nothing of this machine's but a static shell. The
/// programs are built there too, by the GCC of RHEL 8.
fn the_tarball_and_the_wheel_run_on_glibc_2_28() -> Result<()> {
    let enter = r#"
        mkdir bin usr tmp; cp "$(command -v busybox)" bin
        for tool in sh env readlink sed grep tar xargs mv; do ln -s busybox bin/$tool; done
        lend() { mkdir -p ".$2"; mount --rbind "$1" ".$2"; }
        for kept in "${@:3}" /proc /sys /dev; do lend "$kept" "$kept"; done
        lend "$2/lib64" /lib64; ln -s lib64 lib; ln -s ../lib64 usr
        exec chroot . /bin/env -i PATH=/bin /bin/sh -exc "$1" script "${@:3}"
    "#;
    let inside = r#"
        dist=$1 tests=$2 gcc=$(echo "$3"/bin/*-conda-linux-gnu-gcc) python=$4/bin/python
        export SKEIN_CC=$gcc SKEIN_CXX=${gcc%gcc}g++ SKEIN_FC=${gcc%gcc}gfortran
        "$python" -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION"))' | grep -x 'glibc 2.28'
        passes() { mpirun -n 2 "$@" ./a.out > out; [ $(grep -c 'passed on Skein' out) = 2 ]; }

        tar -xzf "$dist"/*.tar.gz; mv skein-mpi-* skein; PATH=/skein/bin:/bin
        mpicc_abi -pthread -I"$tests/include" "$tests/c/p2p_modes.c"; passes; passes --mca btl tcp,self
        oshcc -I"$tests/include" "$tests/shmem/with_mpi.c"; passes
        mpicxx "$tests/programs/project/count.cpp"; [ "$(mpirun -n 2 ./a.out | xargs)" = '2 2' ]
        mpifort -c "$tests/fortran/check.F90"
        for source in fixed_form.F classic.F90 f08.F90; do
            mpifort "$tests/fortran/$source" check.o; passes
        done

        mv skein unused; PATH=/env/bin:/bin
        "$python" -m pip -q --disable-pip-version-check install --no-index --prefix /env "$dist"/*.whl
        mpiexec -n 2 "$python" -c 'from mpi4py import MPI
assert MPI.COMM_WORLD.allreduce(1) == 2 and MPI.Get_library_version().startswith("Skein")'
        mpifort "$tests/fortran/sections.F90" check.o; passes
        mpifort "$tests/fortran/snapshots.F90" check.o; mpirun -n 2 --checkpoint-dir saved ./a.out
        ompi-restart --rerun saved | grep 'restored 4 5 6'
    "#;
    if !cfg!(target_arch = "x86_64") || Job::new("busybox").arg("true").run().is_err() {
        return Err(missing("x86-64, and the package busybox-static"));
    }
    let (toolchain, python) = (toolchain()?, Package::H5pyPetsc.prefix()?);
    let job = Job::new("bash").args(["-ec", enter, "script", inside]);
    let job = job.args([outside::system_root(&toolchain), dist()?, source_dir().into()]);
    job.args([toolchain, python]).isolated()?.run()?.exited(0)
}

fn dist_says_what_it_needs() -> Result<()> {
    let text = r#"
        mkdir bin; ln -s "$(command -v readelf)" bin
        PATH=$PWD/bin CARGO_TARGET_DIR=target exec "$0" dist --out out"#;
    dist()?;
    let job = Job::new("bash").args(["-ec", text]).arg(scratch_dir()?.join("../../debug/xtask"));
    job.run()?.failed_saying(&["Install micromamba", "cargo xtask install"])
}

fn manual_pages_and_completions_work() -> Result<()> {
    let text = r#"
        for page in skein/share/man/man1/*; do is "$(groff -man -ww -z $page 2>&1)" ''; done
        for tool in mpirun ompi-ps ompi_info ompi-checkpoint ompi-restart skein-check; do
            MANWIDTH=200 man $tool > page
            flags=$($tool --help$([ $tool != mpirun ] || echo -all) | grep -oE '^  -[-a-zA-Z_]+')
            for flag in $flags; do grep -qF -- $flag page; done
        done

        . skein/share/bash-completion/completions/mpirun
        offered() { COMP_WORDS=(mpirun "$@") COMP_CWORD=$#; _skein_mpirun; echo "${COMPREPLY[@]}"; }
        is "$(offered --prof)" --profile
        is "$(offered --mca mpi_che)" mpi_check
        is "$(offered --wdir ske)" skein
        export XDG_DATA_DIRS=$HOME/skein/share
        is "$(fish -c 'complete -C "ompi-ps --js"' | cut -f 1)" --json
        zsh -fc 'fpath=(skein/share/zsh/site-functions $fpath); autoload compinit; compinit -u -D
            [[ $_comps[mpirun] = _mpirun ]]
            _arguments() { print -rl -- "$@"; }; autoload _mpirun; _mpirun' > arguments
        grep -qxF '*--hostfile[take hosts and their slots from FILE]:FILE:_files' arguments
    "#;
    let needs = ["man", "groff", "fish", "zsh"];
    as_user(&[dist()?], &needs, &[UNPACK, text].concat())?.run()?.exited(0)
}
