//! `ompi-restart` and `opal-restart`. Started as `$SELF rank STEP...`, this program is a rank whose
//! state is the number of snapshots that it has taken.

mod common;

use std::path::Path;
use std::time::Duration;

use common::{run, says};
use libtest_mimic::{Arguments, Trial};
use opal::help::Result;
use opal::mca::Settings;
use orte::client::Client;

fn main() {
    let arguments = Vec::from_iter(std::env::args_os().map(|word| word.display().to_string()));
    if arguments.get(1).is_some_and(|first| first == "rank") {
        return rank(&arguments[2..]).unwrap();
    }
    macro_rules! trials {
        ($($test:ident),+ $(,)?) => {
            vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),+]
        };
    }
    let trials = trials![
        the_newest_job_goes_on_where_it_was,
        the_snapshot_knows_the_command_environment_and_flags,
        the_appfile_has_an_entry_for_each_rank,
        any_path_survives,
        programs_keep_their_numbers,
        hosts_are_the_old_ones_unless_there_are_new_ones,
        damage_is_named_and_never_starts_afresh,
        a_running_job_is_refused,
        a_resumed_job_still_recovers,
        a_finished_job_runs_again_only_when_told_to,
        only_a_job_that_ends_well_has_finished,
        a_finished_job_hides_the_older_ones,
        the_first_release_s_images_go_to_its_installation,
        what_is_gone_is_named,
        bad_arguments_are_named,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn rank(steps: &[String]) -> Result<()> {
    let client = Client::start(&Settings::load()?)?;
    let (job, checkpointer) = (client.job(), client.checkpointer().unwrap());
    let mut state = [0];
    if let Some(saved) = checkpointer.saved()? {
        saved.read("state", &mut state)?;
        checkpointer.restored();
    }
    for step in steps {
        match step.as_str() {
            "save" => {
                state[0] += 1;
                assert!(checkpointer.save(&[("state", &state)]));
            }
            "state" => println!("{}", state[0]),
            "who" => println!("{}/{}:{}", job.name().rank, job.size(), job.appnum()),
            "wait" => {
                while !Path::new("go").exists() {
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
            script => {
                let shell = std::process::Command::new("sh").args(["-c", script]).status();
                assert!(shell.unwrap().success());
            }
        }
    }
    client.finalize()
}

const PRELUDE: &str = r#"
    set -eE; trap 'echo "failed: $BASH_COMMAND"; cat err' ERR
    is() { [[ $1 = $2 ]] || { printf 'wanted: %s\n   got: %s\n' "$2" "$1"; cat err; exit 1; }; }
    job() { mpirun --checkpoint-dir ck "$@" > /dev/null 2>&1; }
    again() { ompi-restart --rerun "$@" 2> err | sort | xargs; }
    # ends STATUS COMMAND...: it ends so, and leaves what it printed in out and err.
    ends() { local status=0; "${@:2}" > out 2> err || status=$?; is $status $1; }
    # refused PATTERN COMMAND...: it fails, starts no rank, and its last words match.
    refused() { local status=0; "${@:2}" > out 2> err || status=$?; is "$status $(< out)$(< err)" "1 *$1*"; }
"#;

#[track_caller]
fn passes(script: &str) {
    common::prints(&[PRELUDE, script].concat(), "");
}

fn the_newest_job_goes_on_where_it_was() {
    passes(
        r#"
        job -n 1 $SELF rank state save save save; old=$(echo $PWD/ck/*)
        job -n 2 --mca sstore_base_global_snapshot_ref new $SELF rank state save save
        is "$(again ck)" '2 2'; is "$(< err)" "ompi-restart: resuming $PWD/ck/new from snapshot 1, * UTC"
        is "$(again --seq -1 --fork ck/new/)" '4 4'; is "$(cd ck/new; echo [0-9]*)" '4 5'
        is "$(again -s 4 ck)" '5 5'
        is "$(again "$old")" 3
        refused 'has no snapshot 0; it has 6, 7' ompi-restart --rerun --seq=0 ck
        refused 'with --seq 7' ompi-restart --rerun ck/new/7

        is "$(ompi-restart --rerun --info ck)" "Job: *ck/new*rank state save save (2 ranks)*Snapshot:   6,*Snapshot:   7,*"
        is "$(ompi-restart --rerun -i -s 6 ck | grep -c ^Snapshot)" 1

        mpirun -am ft-enable-cr -n 1 --mca sstore_base_global_snapshot_ref home $SELF rank state save > out
        mkdir elsewhere; is "$(cd elsewhere; again home)" 1
        "#,
    );
}

fn the_snapshot_knows_the_command_environment_and_flags() {
    passes(
        r#"
        mkdir -p run/in; cd run; ln -s $SELF solver; echo 'btl_sm_eager_limit = 999' > am
        show='echo "$A $B ${C-unset} $PWD $OMPI_MCA_btl $OMPI_MCA_snapc_base_period $OMPI_COMMAND"'
        A=1 OMPI_MCA_btl=self job -n 1 -x B=2 --wdir in -l -am am --checkpoint-every 77 \
            --output-filename log ./solver rank save "$show"
        cd ..
        is "$(A=9 B=9 C=9 again run/ck)" "\[0\] 1 2 unset $PWD/run/in self 77 solver"
        is "$(wc -l < run/log/1/rank.0/stdout)" 1
        is "$(again -v --mca btl self,tcp --mpirun_opts "-prepend-pattern 'x '" run/ck)" 'x 1 2 * self,tcp 77 *'
        is "$(< err)" '*mpirun -l * --app *'
        grep -q -- "-am $PWD/run/am -tune ft-enable-cr " run/ck/*/restart-appfile
        rm run/am; is "$(again run/ck)" '\[0\] 1 2 *'; is "$(< err)" "*goes on without the -am file $PWD/run/am, which is gone*"
        "#,
    );
}

fn the_appfile_has_an_entry_for_each_rank() {
    passes(
        r#"
        job -n 2 --mca sstore_base_global_snapshot_ref j $SELF rank state save
        is "$(ompi-restart --rerun --apponly ck 2> err)" $PWD/ck/j/restart-appfile
        is "$(< err)" ''
        id=$(sed -n 's/^# Job: //p' ck/j/global_snapshot_meta.data)
        for rank in 0 1; do
            local=opal_snapshot_$rank.ckpt
            printf '#\n# Old Process Name: %s\n#\n' $id.$rank
            echo "-np 1 --sstore-load $PWD/ck:j:$local:::0 -am ft-enable-cr -tune ft-enable-cr" \
                "opal-restart -l $PWD/ck -m j/0/manifest.data -r $local"
        done | cmp - ck/j/restart-appfile
        is "$(stat -c %a ck/j/restart-* | sort -u)" 600

        command=$(ompi-restart --rerun --showme ck 2> err); cp ck/j/restart-appfile good
        head -4 good > ck/j/restart-appfile; refused 'starts 1 ranks, and the snapshot has 2' eval "$command"
        tac good > ck/j/restart-appfile; refused 'keep the appfile*in order' eval "$command"
        sed '$s/opal-restart/nice &/' good > ck/j/restart-appfile; is "$(eval "$command" | xargs)" '1 1'
        "#,
    );
}

fn any_path_survives() {
    passes(
        r#"
        job -n 2 $SELF rank state save
        odd=$'a  b:\'" #c $HOME`x`\\ *\n\xff'; mkdir "$odd"; mv ck/* "$odd/j: #k"
        is "$(again "$odd")" '1 1'
        is "$(eval "$(ompi-restart --rerun --showme "$odd" 2> err)" | xargs)" '2 2'
        # Neither program needs to be on the path.
        is "$(PATH=/nowhere $PREFIX/bin/ompi-restart --rerun "$odd" 2> err | xargs)" '3 3'
        "#,
    );
}

fn programs_keep_their_numbers() {
    passes(
        r#"
        job -n 2 -env A a $SELF rank who save 'echo $A' : -n 3 -env A b $SELF rank who save 'echo $A'
        expected='0/5:0 1/5:0 2/5:1 3/5:1 4/5:1 a a b b b'
        is "$(again ck)" "$expected"
        command=$(ompi-restart --rerun --showme ck 2> err); sed -i '4s/opal-restart/nice &/' ck/*/restart-appfile
        is "$(eval "$command" | sort | xargs)" "$expected"
        "#,
    );
}

fn hosts_are_the_old_ones_unless_there_are_new_ones() {
    passes(
        r#"
        map() { ompi-restart --rerun --mpirun_opts '--do-not-launch --display-allocation' "$@" 2>&1; }
        show='echo ${SLURM_JOB_ID-none}:${SLURM_OLD-none}'
        echo 'rank 0=localhost slot=0
              rank 1=localhost slot=0' > ranks
        printf 'localhost slots=2\nspare slots=3 port=2222\n' > hosts
        SLURM_OLD=1 job -n 2 --hostfile hosts --rankfile ranks $SELF rank save "$show"; rm hosts
        is "$(map ck)" '*spare*'; is "$(< ck/*/restart-hostfile)" '*spare slots=3 port=2222'

        rm ranks; mkdir sub; echo 'other slots=2' > sub/new
        is "$(cd sub; map --hostfile new ../ck | grep -c 'other\|spare')" 1
        echo 'localhost slots=1' > small
        refused 'add --oversubscribe' ompi-restart --rerun --machinefile small ck
        is "$(again --hostfile small --oversubscribe ck)" 'none:1 none:1'

        slurm() { SLURM_JOB_ID=$1 SLURM_JOB_NODELIST=$2 SLURM_TASKS_PER_NODE=2 "${@:3}"; }
        rm -r ck; SLURM_OLD=1 slurm 1 localhost job $SELF rank save "$show"
        is "$(slurm 2 granted map ck)" '*granted*'
        is "$(slurm 2 localhost again ck)" '2:none 2:none'
        is "$(again ck)" 'none:none none:none'
        "#,
    );
}

fn damage_is_named_and_never_starts_afresh() {
    passes(
        r#"
        job -n 2 $SELF rank state save save; cp -a ck copy
        printf x > $(echo ck/*/1/opal_snapshot_1.ckpt/image)
        is "$(ompi-restart --rerun --info ck)" '*Snapshot:   0,*Unusable:   snapshot 1 is damaged*'
        refused 'snapshot 1 is damaged' ompi-restart --rerun --seq 1 ck
        is "$(again ck)" '1 1'; is "$(< err)" '*snapshot 1 is damaged*opal_snapshot_1.ckpt*from snapshot 0*'

        rm copy/*/1/manifest.data copy/*/0/opal_snapshot_0.ckpt/image
        refused 'is good*snapshot 1 is incomplete*snapshot 0 is damaged' ompi-restart --rerun copy
        refused 'is good' ompi-restart --rerun --info copy
        "#,
    );
}

fn a_running_job_is_refused() {
    passes(
        r#"
        job -n 1 $SELF rank state save wait & await 'ompi-restart --rerun --info ck &> /dev/null'
        refused 'still runs' ompi-restart --rerun ck
        touch go; wait $!; rm go
        ompi-restart --rerun ck > /dev/null 2>&1 & await '[ -e ck/*/1/manifest.data ]'
        refused 'still runs' ompi-restart --rerun --apponly ck
        kill -KILL $!; wait $! 2> err || true
        touch go; is "$(again ck)" 2
        "#,
    );
}

fn a_resumed_job_still_recovers() {
    passes(
        r#"
        touch go; job -n 1 --max-restarts 2 $SELF rank state 'echo $PPID > pid' save save save wait
        rm go pid; ompi-restart --rerun ck > out 2> err & await '[ -s pid -a -e ck/*/5/manifest.data ]'
        # The snapshot that the appfile names is gone by now.
        await '[ ! -e ck/*/2 ]'; kill -KILL $(< pid); await 'grep -q restarted err'; touch go; wait $!
        is "$(xargs < out)" '3 6'; is "$(< err)" '*restarted from snapshot 5 in * (restart 1 of 2)'
        "#,
    );
}

fn a_finished_job_runs_again_only_when_told_to() {
    passes(
        r#"
        touch go; job -n 2 $SELF rank state save wait; rm go
        for flag in --fork --seq=0 --showme --apponly; do
            ends 69 ompi-restart $flag ck
            is "$(< out)$(< err)" "ompi-restart: the job in $PWD/ck/* finished on * UTC, so nothing was started*--rerun*"
        done
        ends 69 ompi-restart --info ck; is "$(< out)" 'Job:*Snapshot:   0,*Finished:   on * UTC*'
        ends 0 ompi-restart --info --rerun ck; is "$(< out)" 'Job:*Snapshot:   0,*Finished:   on * UTC*'
        ends 0 ompi-restart --rerun --showme ck; ends 69 ompi-restart ck

        # Once it runs again it is an unfinished job like any other.
        ompi-restart --rerun ck > /dev/null 2>&1 & await '[ -e ck/*/1/manifest.data ]'
        kill -KILL $!; wait $! 2> err || true
        ends 0 ompi-restart --info ck; is "$(sed -n /Finished/p out)" ''
        touch go; ends 0 ompi-restart ck; is "$(xargs < out)" '2 2'

        # The answer needs neither a readable mark nor a snapshot.
        : > $(echo ck/*/finished.data); rm -r ck/*/[0-9]
        ends 69 ompi-restart ck; is "$(< err)" '*finished at an unknown time*'
        ends 69 ompi-restart --info ck; is "$(< out)" 'Job:*Unusable:*Finished:*'
        "#,
    );
}

fn only_a_job_that_ends_well_has_finished() {
    passes(
        r#"
        ends 3 job -n 1 sh -c "$SELF rank save; exit 3"; ends 0 ompi-restart --info ck; rm -r ck
        mpirun --checkpoint-dir ck -n 1 sh -c "trap 'exit 0' TERM; $SELF rank save; touch saved; sleep 60 & wait" 2> err &
        await '[ -e saved ]'; kill -TERM $!; ends 143 wait $!
        ends 0 ompi-restart --info ck
        "#,
    );
}

fn a_finished_job_hides_the_older_ones() {
    passes(
        r#"
        job -n 1 $SELF rank state; [ ! -e ck ]
        ends 3 job -n 1 sh -c "$SELF rank save; exit 3"; old=$(echo ck/*)
        job -n 1 $SELF rank save; ends 69 ompi-restart ck
        rm -r $(dirname ck/*/finished.data)
        # So does one that has taken no snapshot.
        job -n 1 $SELF rank state; ends 69 ompi-restart ck; ends 69 ompi-restart --info ck
        refused 'no snapshot has been taken' ompi-restart --rerun ck
        ends 0 ompi-restart --info $old
        "#,
    );
}

/// The fixture's one rank has a record in that release's encoding, and no memory. It names the
/// library `old/lib/libskein.so.0.1.0`, which held one line.
fn the_first_release_s_images_go_to_its_installation() {
    let script = r#"
        mkdir -p old/{bin,lib}; library=old/lib/libskein.so.0.1.0; echo library > $library
        printf '#!/bin/sh\nprintf "<%%s>" "$@"; exit 42\n' > old/bin/mpirun
        chmod +x old/bin/mpirun; ln -s mpirun old/bin/ompi-restart
        ends 42 ompi-restart --rerun -s 0 --mca a 'b c' ck
        is "$(< out)" "<--seq=0><--mpirun_opts><--mca a 'b c'><$PWD/ck/job>"
        is "$(< err)" '*old/bin/ompi-restart takes over'
        ends 42 ompi-restart --info ck; is "$(< out)" "<--info><$PWD/ck/job>"

        remedy="Skein MPI 0.1.0*put that very build's bin and lib back in old, on every host"
        echo LIBRARY > $library; ln -f $PREFIX/bin/mpirun old/bin/mpirun
        refused "$remedy*$library has changed (it had 8 bytes*old/bin/mpirun is of a later release" ompi-restart ck
        rm -r old
        refused "$remedy*$library is missing*old/bin/ompi-restart is missing" ompi-restart ck
        refused "$remedy" ompi-restart --info ck
    "#;
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/first-release");
    passes(&format!("cp -r '{fixture}' ck\n{script}"));
}

fn what_is_gone_is_named() {
    passes(
        r#"
        mkdir -p run/in; ln -s $SELF run/solver
        (cd run; mpirun --checkpoint-dir ../ck -n 1 --wdir in ./solver rank save)
        rm run/solver; ompi-restart --rerun ck 2> err || is "$? $(< err)" '127 *"./solver" not found*'
        is "$(< err)" '*not found*'
        rmdir run/in; refused "cannot enter $PWD/run/in, where the rank ran" ompi-restart --rerun ck
        mv run/../ck kept; rmdir run; refused "cannot enter $PWD/run, where the job ran" ompi-restart --rerun kept
        "#,
    );
}

fn bad_arguments_are_named() {
    for (arguments, expected) in [
        ("", "no directory is named"),
        ("a b", "\"b\" is a second directory"),
        ("nowhere", "nowhere is missing"),
        (".", "holds no snapshots"),
        ("--hostfiel x .", "did you mean --hostfile?"),
        ("--zzzzzz .", "--help lists them"),
        (". --seq", "--seq lacks a value"),
        ("--seq -2 .", "\"-2\" is no snapshot's number"),
        ("--info=1 .", "takes no value"),
        ("--mpirun_opts '-n 3' .", "give only other flags"),
        ("--mpirun_opts '\"' .", "--mpirun_opts: a quote is not closed"),
    ] {
        says(&format!("ompi-restart {arguments}"), 1, &["ompi-restart: ", expected]);
    }
    says("opal-restart -l a", 1, &["opal-restart: write -l LOCATION"]);
    says("opal-restart -l a -m b -r c", 1, &["mpirun starts this program"]);
    says("SKEIN_RANK=0 opal-restart -l a -m b -r opal_snapshot_0.ckpt", 1, &["must share"]);
    let answers = run("ompi-restart -h; opal-restart -h; ompi-restart --version").stdout;
    assert!(answers.matches("Usage: ").count() == 2 && answers.contains("(Skein MPI)"));
}
