//! Command lines, variables and files that were written for Open MPI, Hydra and Intel MPI.

mod common;

use common::{prints, run, says};

/// `map` prints the host of each rank, and `cpus` its binding, in rank order.
const TOOLS: &str = r#"set -o pipefail
    dry() { mpiexec --do-not-launch "$@"; }
    map() { dry --display map "$@" | awk -F'[:, ]+' '/^[^ ]/ { host = $1; next } { print $3, host }' | sort -n | cut -d' ' -f2 | xargs; }
    cpus() { dry --report-bindings "$@" 2>&1 | sed 's/.* //' | xargs; }
    printf 'a:1\nb:2\n' > counts; printf 'a\nb\na\nc\n' > lines
"#;

#[track_caller]
fn gives(rows: &[(&str, &str)]) {
    rows.iter().for_each(|(script, expected)| prints(&format!("{TOOLS}{script}"), expected));
}

#[test]
fn a_spelling_that_both_have_is_hydras_where_open_mpi_would_refuse() {
    gives(&[
        ("mpiexec -n 2 -host localhost echo x", "x\nx"),
        ("map -host a:2,b -n 3 x; map -host a:2,b -n 7 x", "a a b\na a b a a b a"),
        ("map -machinefile counts -n 5 x", "a b b a b"),
        ("map -machinefile counts -n 5 --oversubscribe x", "a a b b b"),
        ("printf 'a\nb\n' > h; map -machinefile h -n 9999 x | cut -c-9", "a b a b a"),
        ("map -f lines -n 5 x; map -hosts a,b,a:2 x", "a b a c a\na b a a"),
    ]);
    says("echo a slots=1 > h; mpirun -hostfile h -n 2 --do-not-launch x", 1, &["--oversubscribe"]);
    says("mpirun -host localhost -n 2 --nooversubscribe true", 1, &["1 slot "]);
}

#[test]
fn flags_and_variables_place_ranks() {
    let slurm = "export SLURM_JOBID=1 SLURM_NODELIST=a,b,c SLURM_TASKS_PER_NODE='2(x3)';";
    gives(&[
        ("I_MPI_HYDRA_HOST_FILE=counts map x", "a b b"),
        (&format!("{slurm} I_MPI_HYDRA_HOST_FILE=counts map x"), "a b b"),
        (&format!("{slurm} map -rr -n 4 x; map -rmk user -hosts z x"), "a b c a\nz"),
        ("I_MPI_PERHOST=2 map -hosts a,b -n 5 x", "a a b b a"),
        ("I_MPI_PERHOST=2 map -hosts a,b -ppn 1 -n 3 x", "a b a"),
        ("I_MPI_PERHOST=1 map -H a:2,b:2 --map-by slot x", "a a b b"),
        (
            "printf 'a slots=1\nb' > h; OMPI_MCA_orte_set_default_slots=3 map --hostfile h x",
            "a b b b",
        ),
        ("map -genv I_MPI_PERHOST 2 -hosts-group 'n[08-09]' x", "n08 n08 n09 n09"),
        ("map -hosts a,b -rankmap '1,0x2,(0,2,1)' x", "b a a a b"),
        (
            "map -f counts -order-nodes descending x; map -machine counts --max-vm-size 1 x",
            "b b a\na",
        ),
        ("OMPI_MCA_rmaps_base_bynode=1 map -H a:2,b:2 x", "a b a b"),
        ("map --mca rmaps seq --hostfile lines x", "a b a c"),
        ("map --mca orte_default_dash_host a:3,b:3 --mca rmaps_ppr_n_pernode 2 x", "a a b b"),
        ("printf 'a slots=0\nb slots=1' > h; map --hostfile h x", "b"),
        ("diff <(map -H 'localhost:*' x) <(map x)", ""),
        ("dry -print-rank-map -hosts a,b -rr -n 3 x", "(a:0,2)\n(b:1)"),
    ]);
}

#[test]
fn files_of_defaults_are_read() {
    gives(&[
        (
            "mkdir .prte; echo 'rmaps_default_mapping_policy = node' > .prte/mca-params.conf
            map -H a:2,b:2 x",
            "a b a b",
        ),
        ("mkdir $PREFIX/etc; cp counts $PREFIX/etc/prte-default-hostfile; map x", "a b b"),
        ("echo --prtemca mapby node > t; map --tune t -H a:2,b:2 x", "a b a b"),
        (r"printf '\0\1\377' > t.dat; mpiexec -tune t.dat -n 1 echo x", "x"),
        (
            "echo '-ppn 2 # all' > .mpiexec.conf; map -hosts a,b x; map -noconf -hosts a,b x",
            "a a b b\na b",
        ),
        ("echo '-genv A 1' > c; HYDRA_CONFIG_FILE=c mpiexec -n 1 printenv A", "1"),
        ("echo '-n 2 echo x' > c; HYDRA_CONFIG_FILE=c mpiexec", "x\nx"),
        ("printf -- '-hosts a,b\n-n 1 x\n-n 2 y\n' > c; map -configfile c", "a b a"),
    ]);
    says("echo -frob > mpiexec.conf; mpiexec true", 1, &["mpiexec.conf: ", "-frob"]);
}

#[test]
fn variables_and_hostfiles_bind_ranks() {
    let all = opal::cpus::allowed();
    let (first, last) = (all[0], all[all.len() - 1]);
    let (one, both) = (last.to_string(), format!("{last} {first}"));
    gives(&[
        (&format!("I_MPI_PIN_PROCESSOR_LIST={last},{first} cpus -n 2 x"), &both),
        (&format!("cpus -genv I_MPI_PIN_PROCS={last} -n 1 x"), &one),
        (
            &format!(
                "cpus -n 1 -env I_MPI_PIN_PROCS {last} x : -n 1 -env I_MPI_PIN_PROCS {first} y"
            ),
            &both,
        ),
        (&format!("I_MPI_PIN_PROCS={last} cpus -n 1 --bind-to none x"), "bound"),
        (&format!("HYDRA_BINDING=user:{last} cpus -n 1 x"), &one),
        (&format!("printf 'a binding=user:{last}\nb binding=map={first}' > h; cpus -f h x"), &both),
        ("OMP_NUM_THREADS=1 cpus -n 1 -binding domain=omp x", &first.to_string()),
        ("I_MPI_PIN=off cpus x | tr ' ' '\n' | uniq", "bound"),
        ("diff <(cpus -n 1 --cpu-set 0 x) <(cpus -n 1 --mca hwloc_base_cpu_list 0 x)", ""),
    ]);
}

#[test]
fn what_would_place_bind_or_redirect_otherwise_is_refused_by_name() {
    for (script, name) in [
        ("I_MPI_PIN_DOMAIN=rack mpiexec", "domain=rack"),
        ("I_MPI_PIN_PROCESSOR_LIST=all:grain=2 mpiexec", "grain=2"),
        ("I_MPI_BIND_NUMA=0 mpiexec", "I_MPI_BIND_NUMA"),
        ("I_MPI_GTOOL=gdb:all mpiexec", "I_MPI_GTOOL"),
        ("SLURM_JOB_ID=1 SLURM_JOB_NODELIST_HET_GROUP_0=a mpirun", "heterogeneous"),
        ("HYDRA_MEMBIND=interleave:0 mpiexec", "HYDRA_MEMBIND"),
        ("mpiexec -bind-to gpu0", "gpu0: not supported"),
        ("mpirun --map-by dist:span", "dist: not supported"),
        ("mpirun -n 9999 --bind-to core:no-overload", "overload"),
        ("mpirun --mca orte_xterm 0", "orte_xterm"),
        ("mpirun --mca hwloc_base_mem_alloc_policy local_only", "hwloc_base_mem_alloc_policy"),
        ("echo localhost binding=frob > h; mpiexec -f h", "binding=: "),
    ] {
        assert_eq!(says(&format!("{script} echo ran"), 1, &[name]).stdout, "");
    }
}

#[test]
fn input_and_output_go_where_they_are_sent() {
    gives(&[
        ("echo x | mpiexec -l -n 3 -s 0,2 cat | sort", "[0] x\n[2] x"),
        ("echo x | mpiexec -n 2 -s all cat; mpirun -n 1 -s echo y", "x\nx\ny"),
        ("mpirun -n 2 --output file=log echo x; cat log.1.1.out log.1.1.err", "x\nx\nx"),
        ("mpirun -n 10 --output file=log:nocopy,rank echo x; cat log.1.09.out", "[9]<stdout>: x"),
        ("mpirun -n 1 --output-directory logs echo x; cat logs/1/rank.0/stdout", "x\nx"),
        ("mpirun -n 1 --mca orte_output_filename d:nocopy echo x; cat d/1/rank.0/stdout", "x"),
        (
            r"mpirun -n 1 --output tag-detailed sh -c 'echo $$' | grep -cE '^\[.*,0\]\[.*:([0-9]+)\]<stdout>: \1$'",
            "1",
        ),
        ("mpiexec -n 3 -output-from 1 printenv PMI_RANK", "1"),
        ("mpiexec -n 2 -print-all-exitcodes true | sed 's/.*] //'", "0,0"),
    ]);
}

#[test]
fn the_ranks_environment_and_command_are_as_asked() {
    gives(&[
        ("A=1 B=2 C=3 mpiexec -genvexcl A -n 1 -envexcl B sh -c 'echo $A$B$C'", "3"),
        ("A=1 HYDRA_ENV=none mpiexec -n 1 /bin/sh -c 'echo $A.'", "."),
        ("A=b mpirun --prepend-env A a --append-env 'A[;]' c -n 1 printenv A", "a:b;c"),
        (
            "mpirun --mca mca_base_env_list_delimiter + --mca mca_base_env_list 'A=1;+B=2' -n 1 printenv A B",
            "1;\n2",
        ),
        (
            "mkdir d; mpiexec -gwdir d -n 1 sh -c 'basename $PWD' : -n 1 sh -c 'basename $PWD'",
            "d\nd",
        ),
        ("mpirun --runtime-options 'exec-agent=env A=4' -n 1 printenv A", "4"),
        ("mpirun --tmpdir . -n 1 sh -c 'basename $OMPI_MCA_orte_tmpdir_base'", "home"),
    ]);
    let late = "sh -c 'test $PMI_RANK = 0 && exit 3; sleep .2; echo late'";
    let script = format!("mpirun -n 2 --runtime-options error-nonzero-status=false {late}");
    assert_eq!(says(&script, 3, &["rank 0"]).stdout, "late\n");
}

#[test]
fn hydras_variables_choose_the_remote_shell_and_its_arguments() {
    let script = r#"printf '#!/bin/sh\necho "$@" > said; exit 1' > agent; chmod +x agent
        I_MPI_HYDRA_BOOTSTRAP=rsh I_MPI_HYDRA_BOOTSTRAP_EXEC=$PWD/agent \
        I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS='--external-launcher -o Tries=9' \
        mpiexec -hosts far true 2> /dev/null; cut -d' ' -f-3 said"#;
    prints(script, "-o Tries=9 far");
}

#[test]
fn the_time_limit_shows_each_ranks_stack() {
    // This stands in for the debugger, and finds the ranks still alive.
    let script = r##"printf '#!/bin/sh\nsleep .3; echo "#0 in $(cat /proc/$2/comm)"' > eu-stack
        chmod +x eu-stack; PATH=$PWD:$PATH mpirun -n 2 --timeout 1 --get-stack-traces sleep 99"##;
    let outcome = run(script);
    let has_both = outcome.stderr.matches("#0 in sleep").count() == 2;
    assert!(outcome.status == 110 && has_both && outcome.stderr.contains("rank 1"), "{outcome:?}");
}
