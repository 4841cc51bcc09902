//! Jobs that outlive the installation that started them, and the manual's batch script.

use std::fs;

use anyhow::{Context, Result};
use skein_tests::{Abi, Job, Trial, compile, source_dir, trials};

pub fn trials() -> Vec<Trial> {
    if !cfg!(target_arch = "x86_64") {
        return vec![skein_tests::trial("upgrades::all", || Err(skein_tests::missing("x86-64")))];
    }
    trials![
        a_job_outlives_its_installation,
        a_running_job_recovers_after_an_upgrade,
        a_job_on_several_hosts_outlives_its_installation,
        the_checkpoint_directory_may_forbid_programs,
        a_damaged_copy_is_named,
        named_state_needs_no_copy,
        a_named_snapshot_of_format_1_opens,
        the_manual_s_batch_script_resumes_only_unfinished_jobs,
    ]
}

/// Shell functions for scripts whose `$1` is the program `patient`. `$!` is the running job.
const PRELUDE: &str = r#"
    trap 'tail -n 20 out err >&2' EXIT
    touch out err; cp "$1" solver; echo 7 > input.dat
    export XDG_CACHE_HOME=$PWD/cache
    status() { local status=0; "${@:2}" || status=$?; is $status $1; }
    # install DIR MARK: an installation whose files differ from those with any other mark.
    install() {
        rm -rf $1; mkdir $1; cp -a "$bin" "$bin/../lib" $1
        for file in $1/bin/mpirun $1/lib/lib*.so*; do [ -L $file ] || echo $2 >> $file; done
    }
    # start FLAG...: a job of the installation in `site`, once it is at work.
    start() {
        : > out; site/bin/mpirun --oversubscribe --checkpoint-dir ck "$@" ./solver input.dat > out 2> err &
        await 'grep -q ready out'
    }
    save() { await "ompi-checkpoint $* $! > answer 2>&1"; }
    suspend() { save --term; status 75 wait $!; }
    ranks() { for it in $(< /proc/$!/task/$!/children); do ! grep -qsz ^PMI_RANK= /proc/$it/environ || echo $it; done; }
    # recover N: a rank is killed, and the job has its Nth restart.
    recover() { kill -KILL $(ranks | tail -n 1); await "grep -q 'restarted from snapshot.*restart $1 of' err"; }
"#;

pub fn script(text: &str) -> Result<Job> {
    let job = Job::script(&[crate::launch::PRELUDE, PRELUDE, text].concat())?;
    Ok(job.arg(compile("programs/whole/patient.c", Abi::Mpich)?).timeout(300))
}

fn check(text: &str) -> Result<()> {
    script(text)?.run()?.exited(0)
}

fn a_job_outlives_its_installation() -> Result<()> {
    check(
        r#"
        install site 1; start -n 2
        grep -q "$PWD/site/lib/libskein.so" /proc/$(ranks | tail -n 1)/maps
        save; copy=$(stat -c %i ck/*/skein/*/bin/mpirun); suspend
        is "$(find ck -perm /077 ! -type l)" ''

        # The same build resumes it without a word.
        site/bin/ompi-restart ck > out 2> err & suspend
        is "$(grep -cv 'resuming\|ended the job' err)" 0

        install site 2; mv ck 'new place'
        site/bin/ompi-restart --info 'new place' > out 2> err
        grep -q 'Snapshot:   2' out; grep -q 'new place/.*/bin/ompi-restart takes over' err
        site/bin/ompi-restart --mca btl tcp,self 'new place' > out 2> err & save
        [ /proc/$!/exe -ef 'new place'/*/skein/*/bin/mpirun ]
        recover 1; suspend

        rm -r site; mv 'new place' ck
        is "$(stat -c %i ck/*/skein/*/bin/mpirun)" $copy
        touch go; ompi-restart ck > out 2> err; is "$(< out)" 'sum 14'
        status 69 ompi-restart ck 2> err
        ompi-restart --rerun ck > out 2> err; is "$(< out)" 'sum 14'
        "#,
    )
}

fn a_running_job_recovers_after_an_upgrade() -> Result<()> {
    check(
        r#"
        # It is replaced before the first snapshot.
        install site 1; start -n 2; install site 2; ln -sf /bin/false site/bin/opal-restart
        save; is "$(tail -c 2 ck/*/skein/*/bin/mpirun)" 1
        recover 1; suspend
        touch go; site/bin/ompi-restart ck > out 2> err; is "$(< out)" 'sum 14'

        # Its library is overwritten in place after one, and then it is removed.
        rm -r go ck; install site 1; start -n 2; save
        for library in site/lib/libskein.so.*; do echo junk > $library; done
        await "grep -q 'restarted from snapshot 0' err"
        save; rm -r site; recover 2
        touch go; wait $!; is "$(xargs < out)" 'ready sum 14'
        "#,
    )
}

fn a_job_on_several_hosts_outlives_its_installation() -> Result<()> {
    let text = r#"
        # lose HOST: its daemon is killed, and its rank moves to a host that has had none.
        lose() {
            for it in /proc/[0-9]*; do
                [ $it/ns/net -ef /proc/$(< /run/cluster/$1.host)/ns/net ] || continue
                ! grep -qsz '/orted$' $it/cmdline || kill -KILL ${it#/proc/} || true
            done
            await "grep -q '$1.*restarted from snapshot' err"
        }
        install site 1; start -n 2 $all --prefix $PWD/site; save
        rm -r site; lose node1; suspend

        printf '%s\n' node1:1 node2:1 > hosts
        ompi-restart --hostfile hosts ck > out 2> err & save
        lose node2; touch go; wait $!; is "$(< out)" 'sum 14'
        nothing-left
    "#;
    script(text)?.on_cluster()?.run()?.exited(0)
}

fn the_checkpoint_directory_may_forbid_programs() -> Result<()> {
    let text = r#"
        mkdir ck; mount -t tmpfs -o noexec none ck
        install site 1; start -n 2; save; rm -r site; recover 1; suspend
        XDG_CACHE_HOME=$PWD/ck/cache status 1 ompi-restart ck 2> err
        grep -q 'cannot run in .*set XDG_CACHE_HOME' err; rm -r ck/cache
        ompi-restart ck > out 2> err & suspend; grep -q "$PWD/cache/skein/.* takes over" err
        is $(ls ck/*/skein | wc -l) 1
        touch go; ompi-restart ck > out 2> err; is "$(< out)" 'sum 14'
    "#;
    script(text)?.isolated()?.run()?.exited(0)
}

fn a_damaged_copy_is_named() -> Result<()> {
    check(
        r#"
        install site 1; start -n 2; save; suspend; touch go
        library=$(echo ck/*/skein/*/lib/libmpi.so.12); cp $library kept; echo >> $library
        status 1 ompi-restart ck 2> err; grep -q "$library has changed; put back" err
        status 1 ompi-restart --info ck 2> err; grep -q "$library has changed" err
        cp kept $library

        # A snapshot whose list is damaged is passed over, and lost modes and links do no harm.
        rm -r site; echo '# File: x' >> $(echo ck/*/1/installation.data)
        find ck -type l -delete; chmod -x ck/*/skein/*/bin/mpirun
        ompi-restart ck > out 2> err; is "$(< out)" 'sum 14'
        grep -q 'snapshot 1 is damaged.*installation.data' err; grep -q 'from snapshot 0' err
        "#,
    )
}

fn named_state_needs_no_copy() -> Result<()> {
    let text = r#"
        install site 1; site/bin/mpirun -n 2 --checkpoint-dir ck "$2" save > out 2> err
        is "$(find ck -name skein -o -name installation.data)" ''
        rm -r site; ompi-restart --rerun ck > out 2> err; is "$(xargs < out)" 'from 1 done'
        is "$(grep -c 'takes over' err)" 0
    "#;
    script(text)?.arg(compile("programs/snapshots.c", Abi::Mpich)?).run()?.exited(0)
}

fn a_named_snapshot_of_format_1_opens() -> Result<()> {
    let text = r#"
        cp -r "$2" ck; ompi-restart --info ck > out 2> err; grep -aq '^Snapshot:   0' out
        is "$(grep -c '^-np 1' "$(ompi-restart --apponly ck 2> err)")" 2; is "$(< err)" ''
    "#;
    script(text)?.arg(source_dir().join("../orte/tests/fixtures/snapshot-1")).run()?.exited(0)
}

fn the_manual_s_batch_script_resumes_only_unfinished_jobs() -> Result<()> {
    let manual = fs::read_to_string(source_dir().join("../docs/checkpoints.md"))?;
    let batch = manual.split("```").find(|block| block.contains("#SBATCH"));
    let batch = batch.and_then(|it| it.strip_prefix("sh\n")).context("there is no batch script")?;
    let text = r#"
        printf %s "$2" > batch; echo 'localhost slots=2' > hosts
        export OMPI_MCA_orte_default_hostfile=$PWD/hosts
        submit() { bash batch > out 2> err; }
        interrupted() {
            rm -f go; : > out; bash batch > out 2> err & await 'grep -q ready out'
            kill -USR1 $!; status 75 wait $!; touch go
        }
        interrupted; submit; is "$(xargs < out)" 'sum 14'
        echo 8 > input.dat; submit; is "$(xargs < out)" 'ready sum 16'
        echo 9 > input.dat; interrupted; submit; is "$(xargs < out)" 'sum 18'

        # An unfinished job is not resumed from behind a finished one.
        echo 10 > input.dat; interrupted
        mpirun --checkpoint-dir snapshots ./solver input.dat > out 2> err
        echo 11 > input.dat; submit; is "$(xargs < out)" 'ready sum 22'

        # Damage is no reason to begin again.
        rm -r snapshots; interrupted; rm snapshots/*/0/opal_snapshot_0.ckpt/image
        status 1 submit; is "$(< out)" ''; grep -q 'snapshot 0 is damaged' err
    "#;
    script(text)?.arg(batch).run()?.exited(0)
}
