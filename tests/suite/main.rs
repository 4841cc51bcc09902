//! The tests that go through an installed tree. Each module is one topic and lists its own tests.

mod abi;
mod across;
mod adapters;
mod budgets;
mod c;
mod control;
mod devices;
mod diagnosis;
mod direct;
mod endings;
mod files;
mod floods;
mod fortran;
mod installed;
mod lab;
mod launch;
mod manual;
mod packages;
mod pmix;
mod prebuilt;
mod process_state;
mod processes;
mod recovery;
mod replay;
mod resources;
mod restart;
mod scale;
mod schedulers;
mod scripts;
mod secrets;
mod shmem;
mod site;
mod startup;
mod tcp;
mod undo;
mod upgrades;
mod verbs;
mod whole;
mod workloads;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    // The first test is the longest, and keeps the CPUs busy. Those that mostly wait run beside it.
    let mut workloads = workloads::trials();
    let groups = [
        vec![workloads.remove(0)],
        launch::trials(),
        control::trials(),
        diagnosis::trials(),
        floods::trials(),
        tcp::trials(),
        schedulers::trials(),
        pmix::trials(),
        secrets::trials(),
        adapters::trials(),
        workloads,
        scale::trials(),
        abi::trials(),
        across::trials(),
        budgets::trials(),
        c::trials(),
        devices::trials(),
        diagnosis::right_programs(),
        direct::trials(),
        endings::trials(),
        files::trials(),
        fortran::trials(),
        installed::trials(),
        lab::trials(),
        manual::trials(),
        packages::trials(),
        prebuilt::trials(),
        process_state::trials(),
        processes::trials(),
        recovery::trials(),
        replay::trials(),
        resources::trials(),
        restart::trials(),
        scripts::trials(),
        shmem::trials(),
        site::trials(),
        startup::trials(),
        undo::trials(),
        upgrades::trials(),
        verbs::trials(),
        whole::trials(),
    ];
    let only = std::env::var("SKEIN_TEST_ONLY").unwrap_or_default();
    let is_chosen = |trial: &Trial| {
        only.is_empty() || only.split_whitespace().any(|part| trial.name().contains(part))
    };
    let trials = groups.into_iter().flatten().filter(is_chosen).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
