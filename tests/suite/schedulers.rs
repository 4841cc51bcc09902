//! Jobs under schedulers and their launch agents.
//!
//! Each script makes its own assertions, and stops at the first that fails.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, trials};

use crate::launch::PRELUDE;

pub fn trials() -> Vec<Trial> {
    trials![
        slurm_gives_each_host_its_gpus,
        slurms_signals_reach_each_rank_once,
        agents_need_no_input_and_signals_reach_every_host,
        ranks_get_the_descriptors_that_tcp_needs,
    ]
}

fn script(text: &str, program: &str) -> Result<Job> {
    Ok(Job::script(&[PRELUDE, text].concat())?.arg(compile(program, Abi::Mpich)?))
}

/// `batch OPTIONS SCRIPT` runs a batch job to its end, with its output in the file `out`.
/// `sbatch --wait` would look only every few seconds.
const BATCH: &str = r#"
    batch() {
        rm -f status; printf '#!/bin/bash\n(%s) > out 2>&1; echo $? > status\n' "$2" > job
        sbatch -Q -o /dev/null $1 job; await '[ -s status ]'
    }
"#;

fn slurm_gives_each_host_its_gpus() -> Result<()> {
    let text = r#"
        echo 'echo $(hostname):$SLURMD_NODENAME:$SLURM_NODEID:$CUDA_VISIBLE_DEVICES:$SLURM_JOB_GPUS:$SLURM_CPUS_ON_NODE' > show
        shows() { is "$(sort -u out | xargs)" "$*"; }
        batch '-N2 -n4 --gpus-per-task=2 --mem-per-cpu=10' 'mpirun sh show'
        shows node0:node0:0:0,1,2,3:0,1,2,3:2 node1:node1:1:0,1,2,3:0,1,2,3:2
        batch '-N3 -c2 --gpus=7' 'mpirun sh show'
        shows node0:node0:0:0,1,2,3:0,1,2,3:2 node1:node1:1:0,1:0,1:2 node2:node2:2:0:0:2
        batch '-N2 -n4 --ntasks-per-gpu=1' 'mpirun sh show'
        shows node0:node0:0:0,1,2:0,1,2:2 node1:node1:1:0:0:2
        batch '-N2 --exclusive --gres=gpu:1' 'mpirun sh show'
        shows node0:node0:0:0,1,2,3:0,1,2,3:2 node1:node1:1:0,1,2,3:0,1,2,3:2
        batch '-N2 --gres=gpu:4' 'CUDA_VISIBLE_DEVICES=3,2 mpirun printenv CUDA_VISIBLE_DEVICES; :'
        shows 3,2
        # If Slurm refuses the GPUs, the step repeats the job's request.
        batch '-N2 -n4' 'SLURM_GPUS_ON_NODE=1 mpirun sh show'
        shows node0:node0:0:::2 node1:node1:1:::2

        # Another job has the first GPU of node1.
        salloc -Q --no-shell -w node1 --gres=gpu:1 --mem=10 -J other
        salloc -Q -w node0,node1 --gres=gpu:1 --mem=10 bash -c 'mpirun sh show
            mpirun -x CUDA_VISIBLE_DEVICES=9 printenv CUDA_VISIBLE_DEVICES' > out
        shows 9 node0:node0:0:0:0:1 node1:node1:1:1:1:1

        # Whole processes that are resumed by another job have its GPUs.
        scancel -n other
        salloc -Q -w node0,node1 --gres=gpu:1 bash -c '
            mpirun --checkpoint-dir saved --checkpoint-on-signal USR1 "$0" CUDA_VISIBLE_DEVICES SLURMD_NODENAME > out 2> err &
            until [ "$(grep -c ready out)" = 2 ]; do sleep .02; done
            scancel --signal=USR1 $SLURM_JOB_ID; wait $!' "$1" || echo $? > status
        is "$(< status)" 75
        touch go
        salloc -Q -w node1,node2 --gres=gpu:2 ompi-restart saved > out
        shows node1:0,1:node1 node2:0,1:node2
    "#;
    script(&[BATCH, text].concat(), "programs/whole/surroundings.c")?
        .on_slurm_cluster()?
        .run()?
        .exited(0)
}

fn slurms_signals_reach_each_rank_once() -> Result<()> {
    let text = r#"
        mkfifo never
        cat > rank <<'END'
            for signal in USR1 USR2 ALRM TERM; do trap "echo $signal" $signal; done
            trap exit XCPU; echo ready
            while :; do read -t .05 <> never; done
END
        # The last signal follows any second copy of the others.
        cat > sender <<'END'
            count() { until [ "$(grep -c $1 out)" -ge $SLURM_NTASKS ]; do sleep .02; done; }
            count ready
            for signal in USR1 ALRM TERM; do scancel --signal=$signal $SLURM_JOB_ID; done
            scancel --full --signal=USR2 $SLURM_JOB_ID
            count USR2; kill -XCPU $(< pid)
END
        run='(trap "" USR2; . ./sender) & exec mpirun --report-pid pid bash rank'
        for way in '2 slurm' '4 slurm' '4 ssh'; do
            ranks=${way% *}; export OMPI_MCA_plm=${way#* }
            rm -f status; printf '#!/bin/bash\ntrap : USR2; (%s) > out 2>&1 & until wait $!; do [ $? = 140 ] || break; done; echo > status\n' "$run" > job
            sbatch -Q -o /dev/null -N $((ranks / 2)) -n $ranks job; await '[ -s status ]'
            is "$(sort out | uniq -c | xargs)" "$(echo $ranks\ {ALRM,TERM,USR1,USR2,ready})"
        done
        unset OMPI_MCA_plm

        batch '-N1 -n2' "(until grep -q ready out; do sleep .02; done; scancel --signal=TERM \$SLURM_JOB_ID) &
            mpirun --checkpoint-dir saved --checkpoint-on-signal TERM $1"
        is "$(< status)" 75

        # A job goes on after the steps have been stopped, and after all of it has been suspended.
        cat > sender <<'END'
            state() { until ps -o stat= -p $(< pid.0) | grep -q "^$1"; do sleep .02; done; }
            until [ -s pid.0 ]; do sleep .02; done; sleep .2
            scancel --signal=TSTP $SLURM_JOB_ID; state T
            scancel --signal=CONT $SLURM_JOB_ID; state '[RS]'
            echo $SLURM_JOB_ID > id
END
        (await '[ -s id ]'; scontrol suspend $(< id); scontrol resume $(< id); touch resumed) &
        batch '-N1 -n1' '. ./sender & mpirun bash -c "echo \$\$ > pid.0; until [ -e resumed ]; do read -t .05 <> never; done; :"'
        is "$(< status)" 0

        # Under another launcher too, ranks in network namespaces of their own share memory.
        touch go
        is "$(srun --mpi=pmi2 -w node1 -n 2 unshare --net "$1" | sort | xargs)" 'node1 node1 ready ready'
    "#;
    script(&[BATCH, text].concat(), "programs/whole/surroundings.c")?
        .on_slurm_cluster()?
        .run()?
        .exited(0)
}

fn agents_need_no_input_and_signals_reach_every_host() -> Result<()> {
    let text = r#"
        # Like PBS's own, this takes its words as they are, returns no output, and sets the host's variables.
        mkdir pbs 'a b' && cat > pbs/pbs_tmrsh <<'END'
#!/bin/bash
exec on $1 env -i PBS_JOBID=$PBS_JOBID PBS_NODENUM=${1#node} ROCR_VISIBLE_DEVICES=${1#node} "${@:2}" &> /dev/null < /dev/null
END
        chmod +x pbs/*; cp "$bin/orted" 'a b'; printf '%s\n' node{0,1,2} > nodes
        pbs="env HOME=$PWD PBS_ENVIRONMENT=PBS_BATCH PBS_JOBID=1 PBS_NODEFILE=nodes PBS_NODENUM=0 ROCR_VISIBLE_DEVICES=7 OMPI_MCA_plm=tm"
        show='echo $(hostname):$PBS_NODENUM:$ROCR_VISIBLE_DEVICES'
        is "$(PATH=$PWD/pbs:$PATH $pbs mpirun --launch-agent "'$PWD/a b/orted'" sh -c "$show" | sort | xargs)" \
            'node0:0:7 node1:1:1 node2:2:2'
        # Over ssh the scheduler's values are not passed on, and the script's are.
        is "$($pbs sh -c 'HIP_VISIBLE_DEVICES=5 mpirun --mca plm_rsh_agent no-such-shell:ssh --host node1 sh -c "$0"; :' \
            "$show:\$HIP_VISIBLE_DEVICES")" node1:::5

        # With no directory to share, the daemon answers through the agent.
        mkdir /dev/shm/own
        is "$(cd /dev/shm/own; HOME=$PWD mpirun --mca plm_rsh_agent 'ssh -n' --host node1 --wdir / hostname)" node1
        rmdir /dev/shm/own

        mkfifo never
        traps='for s in ALRM URG WINCH; do trap "echo $s" $s; done; echo $SKEIN_JOB_KEY > key; echo $$ > pid.$PMI_RANK
            until [ -e go ]; do read -t .05 <> never; done; true'
        HOME=$PWD mpirun $all --mca plm_rsh_agent 'ssh -n' --forward-signals SIGWINCH bash -c "$traps" > out & started
        is "$(cat /proc/[0-9]*/cmdline 2> /dev/null | grep -acFf key)$(ls -A | grep skein-key)" 0
        for signal in ALRM URG WINCH; do kill -$signal $!; await "[ \$(grep -c $signal out) = 3 ]"; done
        touch go; wait $!
        fails 1 '*SIGTERM*cannot be forwarded*' mpirun --forward-signals TERM true

        # Ranks of one host, each in a network namespace of its own.
        apart=$(printf '%s/3 app 0: one of 3 on node0\n' 0 1 2)
        is "$(mpirun --oversubscribe -n 3 unshare --net "$1" | sort)" "$apart"
        is "$(mpirun --oversubscribe -n 1 "$1" : -n 2 unshare --net --user --map-root-user "$1" | sort | cut -d: -f2 | uniq)" \
            ' one of 3 on node0'
    "#;
    script(text, "programs/whereabouts.c")?.on_cluster()?.run()?.exited(0)
}

fn ranks_get_the_descriptors_that_tcp_needs() -> Result<()> {
    let text = r#"
        job=(mpirun --oversubscribe --mca btl self,tcp --mca btl_tcp_if_include lo --mca btl_tcp_connect_timeout)
        "${job[@]}" 15 -n 16 sh -c 'ulimit -Sn 24; exec "$0" 5000' "$1" > /dev/null
        ! "${job[@]}" 1 -n 1 sh -c 'ulimit -n 24; exec "$0" 5000' "$1" : -n 15 "$1" 5000 2> err
        grep 'rank 0 .*hard limit of 24 is reached' err
    "#;
    script(text, "programs/everyone.c")?.run()?.exited(0)
}
