//! A program on the crate `mpi`, whose build asks our `mpicc` for the header and the library.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Job, Trial, scratch_dir, source_dir};

use super::{Place, all, run};

pub fn trials() -> Vec<Trial> {
    if all() { skein_tests::trials![builds_with_our_mpicc_and_runs] } else { Vec::new() }
}

/// The bindings are made afresh, since cargo does not see that `mpi.h` has changed.
const BUILD: &str = r#"export MPICC=mpicc CARGO_TARGET_DIR=$4
    cargo=("$1" --quiet --offline --locked --config 'source.crates-io.replace-with="fetched"'
        --config "source.fetched.directory='$2'")
    "${cargo[@]}" clean --manifest-path "$3" --package mpi-sys
    "${cargo[@]}" build --manifest-path "$3""#;

fn builds_with_our_mpicc_and_runs() -> Result<()> {
    let crates = Package::Rsmpi.prefix()?.join("crates");
    let manifest = source_dir().join("programs/rsmpi/Cargo.toml");
    let target = scratch_dir()?.join("rsmpi");
    let build = Job::script(BUILD)?.arg(env!("CARGO")).args([&crates, &manifest, &target]);
    build.timeout(1200).run()?.exited(0)?;
    for ranks in [1, 3] {
        let job = Place::OneHost.mpirun(ranks)?.arg(target.join("debug/on-rsmpi"));
        run(job, ranks)?.passed(ranks)?;
    }
    Ok(())
}
