//! Jobs whose ranks use the client. Started as `$SELF rank STEP...`, this program is such a rank.

mod common;

use common::{prints, run, says};
use libtest_mimic::{Arguments, Trial};
use opal::help::Result;
use opal::mca::Settings;
use orte::client::Client;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let Some((first, steps)) = arguments.split_first()
        && first == "rank"
    {
        if let Err(error) = rank(steps) {
            eprintln!("{error}");
            std::process::exit(2);
        }
        return;
    }
    macro_rules! trials {
        ($($test:ident),+ $(,)?) => {
            vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),+]
        };
    }
    let trials = trials![
        a_fence_delivers_every_value,
        get_and_abort_do_not_wait_for_a_fence,
        a_large_job_fits_a_small_soft_limit,
        a_program_alone_is_a_singleton,
        other_launchers_are_named,
        an_abort_gives_its_code_and_message_once,
        leaving_without_finalizing_fails_the_job,
        a_rank_that_never_joins_fails_the_job,
        programs_run_in_turn_are_separate_jobs,
        a_rank_joins_once_and_with_the_key,
        ranks_know_when_they_outnumber_the_cpus,
        each_source_of_a_parameter_beats_the_weaker_ones,
        parameters_of_others_pass_and_mistakes_are_named,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn rank(steps: &[String]) -> Result<()> {
    let settings = Settings::load()?;
    let client = Client::start(&settings)?;
    let job = client.job();
    for step in steps {
        match step.as_str() {
            "exchange" => exchange(&client, 40)?,
            "exchange-much" => exchange(&client, 900_000)?,
            "who" => println!("{}/{} app {}", job.name().rank, job.size(), job.appnum()),
            "job" => println!("{}", job.name().job),
            "oversubscribed" => println!("{}", job.oversubscribed()),
            "limit" => println!("{}", settings.btl_sm_eager_limit),
            "abort" => client.abort(7, "giving up"),
            "abort-in-fence" => std::thread::scope(|scope| {
                scope.spawn(|| client.fence());
                std::thread::sleep(std::time::Duration::from_millis(200));
                assert!(client.get(1, "value").unwrap().is_some());
                client.abort(7, "giving up")
            }),
            "sleep" => std::thread::sleep(std::time::Duration::from_secs(999)),
            "leave" => return Ok(()),
            "twin" => {
                let twin = std::process::Command::new(std::env::current_exe().unwrap())
                    .args(["rank", "exchange", "who"])
                    .status();
                assert!(twin.unwrap().success());
            }
            _ => panic!("there is no step {step}"),
        }
    }
    client.finalize()
}

fn exchange(client: &Client, bytes: usize) -> Result<()> {
    let value = |rank: u32| rank.to_le_bytes().repeat(bytes / 4);
    client.put("value", &value(client.job().name().rank))?;
    client.fence()?;
    for rank in 0..client.job().size() {
        assert!(client.get(rank, "value")? == Some(value(rank)));
        assert_eq!(client.get(rank, "absent")?, None);
    }
    Ok(())
}

fn a_fence_delivers_every_value() {
    let program = "$SELF rank exchange exchange-much who";
    prints(
        &format!("mpirun -n 2 {program} : -n 1 {program} | sort"),
        "0/3 app 0\n1/3 app 0\n2/3 app 1",
    );
}

fn get_and_abort_do_not_wait_for_a_fence() {
    let rank = "-n 1 $SELF rank exchange";
    says(&format!("mpirun {rank} abort-in-fence : {rank} sleep"), 7, &["giving up"]);
}

fn a_large_job_fits_a_small_soft_limit() {
    let script = "ulimit -Sn 1024; mpirun -n 512 sh -c 'ulimit -n; exec $SELF rank exchange' | uniq -c | xargs";
    prints(script, "512 1024");
}

fn a_program_alone_is_a_singleton() {
    prints(
        "$SELF rank exchange who; SLURM_NTASKS=4 $SELF rank who; PMI_SIZE=1 $SELF rank who",
        &["0/1 app 0"; 3].join("\n"),
    );
    says("$SELF rank abort", 7, &["giving up"]);
}

fn other_launchers_are_named() {
    says("OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=1 $SELF rank who", 2, &["Open MPI"]);
    says("PMI_SIZE=4 PMI_RANK=1 $SELF rank who", 2, &["PMI_SIZE=4", "MPICH"]);
    says("SLURM_STEP_NUM_TASKS=4 $SELF rank who", 2, &["srun --mpi=pmi2"]);
    says("PMIX_RANK=1 $SELF rank who", 2, &["PMIx", "PMIX_NAMESPACE"]);
    let stale = "SLURM_STEP_NUM_TASKS=4 SLURM_STEP_ID=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.9.0";
    says(&format!("{stale} $SELF rank who"), 2, &["srun without PMI", "srun --mpi=pmix"]);
    for (library, lack) in
        [("/absent.so", "/absent.so: cannot open"), ("libc.so.6", "no PMIx_Init")]
    {
        let offer = format!("PMIX_RANK=1 PMIX_NAMESPACE=job OMPI_MCA_orte_pmix_library={library}");
        says(
            &format!("{offer} $SELF rank who"),
            2,
            &["libpmix cannot be loaded", lack, "--mpi=pmi2"],
        );
    }
    says("PMI_SIZE=4 PALS_RANKID=1 $SELF rank who", 2, &["Cray", "mpirun"]);
    says("PMI_SIZE=4 PMI_RANK=1 PMI_FD=99 $SELF rank who", 2, &["cannot reach", "PMI_FD=99"]);
    says("PMI_SIZE=4 PMI_RANK=1 PMI_FD=9 $SELF rank who 9> file", 2, &["PMI_FD=9", "non-socket"]);
    says("PMI_SIZE=4 PMI_FD=99 $SELF rank who", 2, &["PMI_RANK is missing"]);
    says("PMI_ID=1 PMI_PORT=no-port $SELF rank who", 2, &["cannot reach", "PMI_PORT=no-port"]);
}

fn an_abort_gives_its_code_and_message_once() {
    says("mpirun -n 2 $SELF rank exchange : -n 3 $SELF rank abort", 7, &["giving up"]);
}

fn leaving_without_finalizing_fails_the_job() {
    let others = "mpirun -n 2 $SELF rank exchange exchange : -n 1";
    says(&format!("{others} $SELF rank exchange leave"), 1, &["rank 2", "MPI_Finalize"]);
    says(&format!("{others} sh -c '$SELF rank leave; sleep 999'"), 1, &["rank 2", "MPI_Finalize"]);
    prints("mpirun --mca orte_allowed_exit_without_sync 1 -n 2 $SELF rank exchange leave", "");
}

fn a_rank_that_never_joins_fails_the_job() {
    says("mpirun -n 2 $SELF rank exchange : -n 1 true", 1, &["rank 2", "MPI_Init"]);
    says("mpirun -n 2 $SELF rank exchange : -n 1 sleep .3", 1, &["rank 2", "MPI_Init"]);
}

fn programs_run_in_turn_are_separate_jobs() {
    let script =
        "mpirun -n 3 sh -c 'for i in 1 2 3 4; do $SELF rank exchange job; done' | sort | uniq -c";
    prints(&format!("{script} | awk '{{ print $1 }}' | xargs"), "3 3 3 3");
}

fn a_rank_joins_once_and_with_the_key() {
    prints("mpirun -n 2 $SELF rank twin exchange", "0/1 app 0\n0/1 app 0");
    let side_by_side =
        "$SELF rank who sleep > out & until [ -s out ]; do sleep .02; done; $SELF rank";
    let outcome = run(&format!("mpirun -n 1 sh -c '{side_by_side}'"));
    assert!(
        outcome.status == 2 && outcome.stderr.contains("another process is rank 0"),
        "{outcome:?}"
    );
    says("mpirun -n 1 sh -c 'SKEIN_JOB_KEY=1 $SELF rank; $SELF rank exchange'", 0, &["key"]);
}

fn ranks_know_when_they_outnumber_the_cpus() {
    let job = format!("taskset -c {} mpirun", opal::cpus::allowed()[0]);
    prints(
        &format!("{job} -n 1 $SELF rank oversubscribed; {job} -n 2 $SELF rank oversubscribed"),
        "false\ntrue\ntrue",
    );
}

fn each_source_of_a_parameter_beats_the_weaker_ones() {
    let script = r#"mkdir $PREFIX/etc .openmpi elsewhere; name=btl_sm_eager_limit
        show() { mpirun -n 1 --wdir elsewhere "$@" $SELF rank limit; }
        echo "$name = 1" > $PREFIX/etc/openmpi-mca-params.conf; show
        echo "$name = 2" > .openmpi/mca-params.conf; show
        echo "$name = 3" > am; show -am am
        echo "--mca $name 4" > tune; show -am am --tune tune
        show --mca mca_base_param_files am,tune
        export OMPI_MCA_$name=5; show --tune tune
        show --mca btl_vader_eager_limit 6
        echo "$name = 7" > $PREFIX/etc/openmpi-mca-params-override.conf; show --mca $name 6"#;
    let outcome = says(script, 0, &["--mca: btl_sm_eager_limit is ignored", "override.conf:1"]);
    assert_eq!(outcome.stdout, "1\n2\n3\n4\n3\n5\n6\n7\n");
}

fn parameters_of_others_pass_and_mistakes_are_named() {
    prints("mpirun --mca pml ob1 --mca btl ^openib --mca coll_hcoll_enable 0 -n 1 $SELF rank", "");
    prints("echo '-x A=tuned' > t; mpirun --tune t -n 1 printenv A", "tuned");
    says(
        "mpirun --mca btl_sm_eager_limt 1 -n 2 $SELF rank",
        0,
        &["did you mean btl_sm_eager_limit"],
    );
    says("echo 'btl_sm_eager_limit = big' > f; mpirun -am f -n 2 $SELF rank", 1, &["f:1: ", "64k"]);
    let shown = run(
        "echo 'btl = self,sm' > f; mpirun -am f --mca mpi_show_mca_params file -n 2 $SELF rank",
    );
    assert!(
        shown.stderr.starts_with("btl=self,sm (") && shown.stderr.ends_with("/f:1)\n"),
        "{shown:?}"
    );
}
