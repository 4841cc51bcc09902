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
    again() { ompi-restart "$@" 2> err | sort | xargs; }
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
        is "$(again ck)" '2 2'; is "$(< err)" "*resuming $PWD/ck/new from snapshot 1, *"
        is "$(again --seq -1 --fork ck/new/)" '4 4'; is "$(cd ck/new; echo [0-9]*)" '4 5'
        is "$(again -s 4 ck)" '5 5'
        is "$(again "$old")" 3
        refused 'has no snapshot 0; it has 6, 7' ompi-restart --seq=0 ck
        refused 'with --seq 7' ompi-restart ck/new/7

        is "$(ompi-restart --info ck)" "Job: *ck/new*rank state save save (2 ranks)*Snapshot:   6,*Snapshot:   7,*"
        is "$(ompi-restart -i -s 6 ck | grep -c ^Snapshot)" 1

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
        is "$(wc -l < run/log/1/rank.0/stdout)" 2
        is "$(again -v --mca btl self,tcp --mpirun_opts "-prepend-pattern 'x '" run/ck)" 'x 1 2 * self,tcp 77 *'
        is "$(< err)" '*mpirun -l * --app *'
        grep -q -- "-am $PWD/run/am -tune ft-enable-cr " run/ck/*/restart-appfile
        rm run/am; is "$(again run/ck)" '\[0\] 1 2 *'; is "$(< err)" "*stands in for the -am file $PWD/run/am*"
        "#,
    );
}

fn the_appfile_has_an_entry_for_each_rank() {
    passes(
        r#"
        job -n 2 --mca sstore_base_global_snapshot_ref j $SELF rank state save
        is "$(ompi-restart --apponly ck 2> err)" $PWD/ck/j/restart-appfile
        is "$(< err)" 'ompi-restart: the job had no -am or -tune file, so ft-enable-cr stands in'
        id=$(sed -n 's/^# Job: //p' ck/j/global_snapshot_meta.data)
        for rank in 0 1; do
            local=opal_snapshot_$rank.ckpt
            printf '#\n# Old Process Name: %s\n#\n' $id.$rank
            echo "-np 1 --sstore-load $PWD/ck:j:$local:::0 -am ft-enable-cr -tune ft-enable-cr" \
                "opal-restart -l $PWD/ck -m j/0/manifest.data -r $local"
        done | cmp - ck/j/restart-appfile
        is "$(stat -c %a ck/j/restart-* | sort -u)" 600

        command=$(ompi-restart --showme ck 2> err); cp ck/j/restart-appfile good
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
        is "$(eval "$(ompi-restart --showme "$odd" 2> err)" | xargs)" '2 2'
        # Neither program needs to be on the path.
        is "$(PATH=/nowhere $PREFIX/bin/ompi-restart "$odd" 2> err | xargs)" '3 3'
        "#,
    );
}

fn programs_keep_their_numbers() {
    passes(
        r#"
        job -n 2 -env A a $SELF rank who save 'echo $A' : -n 3 -env A b $SELF rank who save 'echo $A'
        expected='0/5:0 1/5:0 2/5:1 3/5:1 4/5:1 a a b b b'
        is "$(again ck)" "$expected"
        command=$(ompi-restart --showme ck 2> err); sed -i '4s/opal-restart/nice &/' ck/*/restart-appfile
        is "$(eval "$command" | sort | xargs)" "$expected"
        "#,
    );
}

fn hosts_are_the_old_ones_unless_there_are_new_ones() {
    passes(
        r#"
        map() { ompi-restart --mpirun_opts '--do-not-launch --display-allocation' "$@" 2>&1; }
        show='echo ${SLURM_JOB_ID-none}:${SLURM_OLD-none}'
        echo 'rank 0=localhost slot=0
              rank 1=localhost slot=0' > ranks
        printf 'localhost slots=2\nspare slots=3 port=2222\n' > hosts
        SLURM_OLD=1 job -n 2 --hostfile hosts --rankfile ranks $SELF rank save "$show"; rm hosts
        is "$(map ck)" '*spare*'; is "$(< ck/*/restart-hostfile)" '*spare slots=3 port=2222'

        rm ranks; mkdir sub; echo 'other slots=2' > sub/new
        is "$(cd sub; map --hostfile new ../ck | grep -c 'other\|spare')" 1
        echo 'localhost slots=1' > small
        refused 'add --oversubscribe' ompi-restart --machinefile small ck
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
        is "$(ompi-restart --info ck)" '*Snapshot:   0,*Unusable:   snapshot 1 is damaged*'
        refused 'snapshot 1 is damaged' ompi-restart --seq 1 ck
        is "$(again ck)" '1 1'; is "$(< err)" '*snapshot 1 is damaged*opal_snapshot_1.ckpt*from snapshot 0*'

        rm copy/*/1/manifest.data copy/*/0/opal_snapshot_0.ckpt/image
        refused 'is good*snapshot 1 is incomplete*snapshot 0 is damaged' ompi-restart copy
        refused 'is good' ompi-restart --info copy
        "#,
    );
}

fn a_running_job_is_refused() {
    passes(
        r#"
        job -n 1 $SELF rank state save wait & await 'ompi-restart --info ck &> /dev/null'
        refused 'still runs' ompi-restart ck
        touch go; wait $!; rm go
        ompi-restart ck > /dev/null 2>&1 & await '[ -e ck/*/1/manifest.data ]'
        refused 'still runs' ompi-restart --apponly ck
        kill -KILL $!; wait $! 2> err || true
        touch go; is "$(again ck)" 2
        "#,
    );
}

fn a_resumed_job_still_recovers() {
    passes(
        r#"
        touch go; job -n 1 --max-restarts 2 $SELF rank state 'echo $PPID > pid' save save save wait
        rm go pid; ompi-restart ck > out 2> err & await '[ -s pid -a -e ck/*/5/manifest.data ]'
        # The snapshot that the appfile names is gone by now.
        await '[ ! -e ck/*/2 ]'; kill -KILL $(< pid); await 'grep -q restarted err'; touch go; wait $!
        is "$(xargs < out)" '3 6'; is "$(< err)" '*restarted from snapshot 5 in * (restart 1 of 2)'
        "#,
    );
}

fn what_is_gone_is_named() {
    passes(
        r#"
        mkdir -p run/in; ln -s $SELF run/solver
        (cd run; mpirun --checkpoint-dir ../ck -n 1 --wdir in ./solver rank save)
        rm run/solver; ompi-restart ck 2> err || is "$? $(< err)" '127 *"./solver" not found*'
        is "$(< err)" '*not found*'
        rmdir run/in; refused "cannot enter $PWD/run/in, where the rank ran" ompi-restart ck
        mv run/../ck kept; rmdir run; refused "cannot enter $PWD/run, where the job ran" ompi-restart kept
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
