//! The Intel MPI Benchmarks and NetPIPE, as their packages ship them. Only NetPIPE checks data.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Trial, trial};

use super::{Place, run};

pub fn trials() -> Vec<Trial> {
    let mut trials = skein_tests::trials![netpipe_passes_36_checks];
    for (name, sections) in [("IMB-MPI1", 19), ("IMB-NBC", 13), ("IMB-RMA", 26)] {
        trials.push(trial(format!("workloads::benchmarks::{name}"), move || imb(name, sections)));
    }
    trials
}

fn imb(name: &str, sections: usize) -> Result<()> {
    let program = Package::Imb.prefix()?.join("bin").join(name);
    let job = Place::OneHost.mpirun(2)?.arg(program).args(["-msglog", "3:10", "-iter", "20"]);
    let outcome = run(job, 2)?;
    let found = outcome.stdout.matches("# Benchmarking ").count();
    outcome.check(found == sections, format_args!("{sections} sections, not {found}"))?;
    outcome.check(outcome.stdout.contains("All processes entering MPI_Finalize"), "its last line")
}

fn netpipe_passes_36_checks() -> Result<()> {
    let program = Package::Netpipe.prefix()?.join("usr/bin/NPmpich2");
    let job = Place::OneHost.mpirun(2)?.arg(program).args(["-i", "-n", "20", "-u", "1048576"]);
    let outcome = run(job, 2)?;
    outcome.check(outcome.stderr.matches("Integrity check passed").count() == 36, "36 passes")
}
