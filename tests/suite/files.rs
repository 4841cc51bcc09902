//! Files on a disk that fails, what they cost in system calls, and what a snapshot does to them.
//! `tests/programs/files.c` has the scenarios, and `nfs.c` those for NFS.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_full_disk_fails_every_rank,
        a_size_limit_is_an_error_and_no_signal,
        a_fatal_error_names_the_missing_file,
        strided_pieces_become_few_large_writes,
        a_snapshot_syncs_what_was_written,
        lost_pages_of_a_mapping_raise_no_signal,
        leases_pipes_and_own_locks_do_not_block,
        hosts_may_not_write_behind_caches,
        nfs_loses_no_byte,
    ]
}

/// A script whose `$1` is the program.
fn script(text: &str) -> Result<Job> {
    Ok(Job::script(text)?.arg(compile("programs/files.c", Abi::Mpich)?))
}

fn a_full_disk_fails_every_rank() -> Result<()> {
    let text = r#"mkdir small; mount -t tmpfs -o size=256k tmpfs small; mpirun -n 3 "$1" full"#;
    script(text)?.isolated()?.run()?.passed(3)
}

fn a_size_limit_is_an_error_and_no_signal() -> Result<()> {
    script(r#"mpirun -n 3 "$1" limit"#)?.run()?.passed(3)
}

fn a_fatal_error_names_the_missing_file() -> Result<()> {
    let outcome = script(r#"mpirun -n 2 "$1" missing"#)?.run()?;
    outcome.failed_saying(&["MPI_File_open", "`no/such/file`", "No such file"])
}

fn strided_pieces_become_few_large_writes() -> Result<()> {
    [2, 3].into_iter().try_for_each(|ranks| {
        script(r#"mpirun -n $2 "$1" calls"#)?.arg(ranks.to_string()).run()?.passed(ranks)
    })
}

fn lost_pages_of_a_mapping_raise_no_signal() -> Result<()> {
    let text = r#"mkdir small; mount -t tmpfs -o size=2m tmpfs small; mpirun -n 1 "$1" mapped"#;
    script(text)?.isolated()?.run()?.passed(1)
}

fn leases_pipes_and_own_locks_do_not_block() -> Result<()> {
    script(r#"mpirun -n 2 "$1" awkward"#)?.timeout(30).run()?.passed(2)
}

fn hosts_may_not_write_behind_caches() -> Result<()> {
    script(r#"mpirun -n 2 --host node0,node1 "$1" cached"#)?.on_cluster()?.run()?.passed(2)
}

fn nfs_loses_no_byte() -> Result<()> {
    let job = Job::mpirun(3)?.arg("--oversubscribe").arg(compile("programs/nfs.c", Abi::Mpich)?);
    let mounts = ["client0,client1,client0", "export,client1,client0", "nolock0,nostatd1,client1"];
    job.args(mounts).in_nfs_lab()?.run()?.passed(3)
}

fn a_snapshot_syncs_what_was_written() -> Result<()> {
    let text = r#"trap 'cat told >&2' EXIT
        mpirun -n 2 --checkpoint-dir snapshots "$1" snapshot 2> told
        grep -q 'pending request' told
        grep -q 'may have lost.*`log`' told
        ompi-restart --rerun snapshots"#;
    let outcome = script(text)?.run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout.matches("resumed and passed").count() == 2, "a restart")
}
