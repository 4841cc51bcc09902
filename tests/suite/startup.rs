//! How a rank finds its job, or finds that it has none.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        a_program_started_alone_is_a_singleton,
        a_scheduler_s_task_count_alone_leaves_a_singleton,
        another_launcher_is_named_and_refused,
        both_abis_share_one_job,
        thread_multiple_is_granted,
    ]
}

fn hello() -> Result<Job> {
    Ok(Job::new(compile("programs/hello.c", Abi::Mpich)?))
}

fn a_program_started_alone_is_a_singleton() -> Result<()> {
    Abi::ALL
        .into_iter()
        .try_for_each(|abi| Job::new(compile("c/p2p_modes.c", abi)?).run()?.passed(1))
}

fn a_scheduler_s_task_count_alone_leaves_a_singleton() -> Result<()> {
    hello()?.env("SLURM_NTASKS", "4").run()?.passed(1)
}

fn another_launcher_is_named_and_refused() -> Result<()> {
    let open_mpi = hello()?.env("OMPI_COMM_WORLD_SIZE", "4").env("OMPI_COMM_WORLD_RANK", "1");
    open_mpi.run()?.failed_saying(&["Open MPI"])?;
    hello()?.env("PMI_SIZE", "4").env("PMI_RANK", "1").run()?.failed_saying(&["PMI"])
}

fn both_abis_share_one_job() -> Result<()> {
    let first = Job::mpirun(2)?.arg(compile("c/p2p_envelopes.c", Abi::Mpich)?);
    first.args([":", "-n", "1"]).arg(compile("c/p2p_envelopes.c", Abi::Standard)?).run()?.passed(3)
}

fn thread_multiple_is_granted() -> Result<()> {
    for abi in Abi::ALL {
        Job::mpirun(2)?.arg(compile("programs/hello.c", abi)?).arg("multiple").run()?.passed(2)?;
    }
    Ok(())
}
