//! Job scripts written for other launchers. What needs no MPI program and no other host is tested
//! in `orte/tests/launchers.rs`.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, trials};

use crate::launch::PRELUDE;

pub fn trials() -> Vec<Trial> {
    trials![other_launchers_lines_run_an_mpi_program, keys_and_flags_reach_other_hosts]
}

fn script(text: &str) -> Result<Job> {
    let job = Job::script(&[PRELUDE, text].concat())?;
    Ok(job.env("app", compile("programs/spawn_keys.c", Abi::Mpich)?))
}

fn other_launchers_lines_run_an_mpi_program() -> Result<()> {
    let text = r#"
        for flags in '--mca pml ucx --mca btl ^vader,tcp,openib,uct' '--output file=log' \
            '--output tag-detailed' '--output-directory logs' '--timeout 30 --get-stack-traces' \
            '--runtime-options error-nonzero-status=false' '--tmpdir .' '-host localhost' \
            '--map-by pe-list=0:ordered' '-bind-to hwthread:1 -map-by hwthread:1' '-rr' '-s all' \
            '-localhost 127.0.0.1' '-print-rank-map' '-binding domain=omp' '-genvexcl SECRET'
        do
            mpirun -n 2 $flags "$app" > out
            is "$flags $(grep -c 'universe [1-9]' out)" "$flags 2"
        done
        is "$(mpiexec -n 1 -usize INFINITE "$app")" 'universe -1'
        "#;
    script(text)?.isolated()?.run()?.exited(0)
}

fn keys_and_flags_reach_other_hosts() -> Result<()> {
    let text = r#"
        spawn() { mpirun -n 1 --host node0,node1:2,node2:2 --mca btl_tcp_eager_limit 8k "$app" "$@"; }
        printf 'node2 slots=1\nnode1 slots=1\n' > hosts
        spawn 2 hostfile hosts env $'A=1\nB=x=y' ompi_param btl_tcp_eager_limit=9k > out
        is "$(sort out | xargs)" '0 node2 1 x=y 9k 1 node1 1 x=y 9k'
        spawn 1 hostfile absent | grep 'absent: cannot read'

        printf 'node1:2\nnode2:1\n' > hosts
        is "$(echo x | I_MPI_HYDRA_HOST_FILE=hosts mpiexec -l -s 1-2 sh -c 'read x && hostname; :' | sort | xargs)" \
            '[1] node1 [2] node2'
        "#;
    script(text)?.on_cluster()?.run()?.exited(0)
}
