//! Which hosts and slots a job gets, from schedulers, hostfiles and lists. Nothing is launched.

mod common;

use common::{prints, run, says};

/// `dry` is `mpirun --do-not-launch`, and `hosts` prints the allocation as `name:slots` words.
const TOOLS: &str = r#"set -o pipefail
    dry() { mpirun --do-not-launch "$@"; }
    hosts() { dry --display-allocation "$@" true | sed -nE 's/^  ([^ ]+) ([0-9]+) .*/\1\2/p' | xargs; }
"#;
const SLURM: &str =
    "export SLURM_JOBID=1 SLURM_NODELIST='n[08-10],big' SLURM_TASKS_PER_NODE='2(x3),4';";
const PBS: &str = r"printf 'a.site\na.site\nb\na.site\n' > 7.srv
    export PBS_ENVIRONMENT=PBS_BATCH PBS_JOBID=7.srv PBS_NODEFILE=$PWD/7.srv;";

#[track_caller]
fn gives(setup: &str, script: &str, expected: &str) {
    prints(&format!("{TOOLS}{setup} {script}"), expected);
}

#[track_caller]
fn refuses(setup: &str, script: &str, parts: &[&str]) {
    assert_eq!(says(&format!("{TOOLS}{setup} {script}"), 1, parts).stdout.trim(), "");
}

#[test]
fn slurm_gives_a_slot_for_each_task() {
    gives(SLURM, "SLURM_CPUS_PER_TASK=4 hosts", "n08:2 n09:2 n10:2 big:4");
    let entire = "SLURM_JOB_CPUS_PER_NODE='8(x4)' hosts --mca ras_slurm_use_entire_allocation 1";
    gives(SLURM, entire, "n08:8 n09:8 n10:8 big:8");
    gives(SLURM, "SLURM_STEP_NODELIST=n09 SLURM_TASKS_PER_NODE=1 hosts", "n09:1");
    refuses(SLURM, "SLURM_CPUS_PER_TASK=x hosts", &["SLURM_CPUS_PER_TASK"]);
    refuses(SLURM, "SLURM_TASKS_PER_NODE=2 hosts", &["4 hosts", "counts 1"]);
    refuses(SLURM, "SLURM_NODELIST='a[0-99999]b[0-99999]' hosts", &["limit of 65536"]);
}

#[test]
fn a_slurm_job_of_one_task_refuses_four_ranks_with_the_remedy() {
    let one = "export SLURM_JOB_ID=1 SLURM_JOB_NODELIST=localhost SLURM_TASKS_PER_NODE=1;";
    refuses(one, "mpirun -np 4 echo ran", &["1 slot ", "SLURM_TASKS_PER_NODE", "--oversubscribe"]);
    gives(one, "mpirun --oversubscribe -np 4 echo ran | wc -l", "4");
}

#[test]
fn the_other_schedulers_are_read() {
    gives(PBS, "hosts; PBS_NODEFILE=$PWD/absent hosts", "a:3 b:1\na:3 b:1");
    gives(PBS, "hosts --mca orte_keep_fqdn_hostnames 1", "a.site:3 b:1");
    gives(PBS, r"printf 'a\nb\n' > 7.srv; PBS_PPN=8 hosts --mca ras_tm_smp 1", "a:8 b:8");
    refuses(PBS, "printf 'n1\nn1' > 7.srv; hosts", &["7.srv:2", "cut off"]);
    let lsf = r"export LSB_JOBID=1; printf 'c\nc\n' > f;";
    let sources =
        "LSB_MCPU_HOSTS='a 4 b 2 ' hosts; LSB_HOSTS='a b a' hosts; LSB_DJOB_HOSTFILE=f hosts";
    gives(lsf, sources, "a:4 b:2\na:2 b:1\nc:2");
    gives("echo c > f;", "LOADL_HOSTFILE=f hosts; COBALT_NODEFILE=f hosts | cut -c1", "c:1\nc");
    let sge = r"printf 'a 2 q@a UNDEFINED\nb 1 q@b <NULL>\na 3 r@a 0,0\n' > f
        export SGE_ROOT=/ ARC=lx PE_HOSTFILE=f JOB_ID=1;";
    gives(sge, "hosts", "a:5 b:1");
}

#[test]
fn lsf_binds_ranks_through_its_affinity_file() {
    let cpu = *opal::cpus::allowed().last().unwrap();
    let script = "LSB_JOBID=1 LSB_HOSTS=a LSB_AFFINITY_HOSTFILE=f dry --report-bindings true 2>&1";
    gives(&format!("echo a {cpu} > f;"), script, &format!("[a] rank 0 is bound to CPU {cpu}"));
}

#[test]
fn allocators_are_tried_by_priority_and_each_answer_is_shown() {
    let both = format!("{SLURM}{PBS}");
    gives(&both, "hosts", "a:3 b:1");
    for flags in ["ras_slurm_priority 101", "ras ^tm", "ras slurm,sge"] {
        gives(&both, &format!("hosts --mca {flags}"), "n08:2 n09:2 n10:2 big:4");
    }
    gives(&both, "hosts --mca ras hostfile -H x", "x:1");
    let script =
        format!("{TOOLS}{SLURM} LSB_JOBID=1 hosts --mca ras ^sge --mca ras_base_verbose 1");
    let said = run(&script).stderr;
    for answer in [
        "slurm: applies, with priority 50",
        "pbs: does not apply, as PBS_ENVIRONMENT is not set",
        "sge: left out",
        "lsf: names no hosts",
        "slurm: chosen",
    ] {
        assert!(said.contains(answer), "{answer}: {said}");
    }
}

#[test]
fn files_and_lists_filter_a_schedulers_nodes() {
    for (flags, expected) in [
        ("-H big,N08:1", "big:4 n08:1"),
        ("-H big:9", "big:4"),
        ("-H +n1,+n3:3", "n09:2 big:3"),
        ("-H ^n08,n09,other", "n10:2 big:4"),
        ("--hostfile h", "big:3 n10:2"),
        ("--hostfile h -H +n0", "big:3"),
    ] {
        gives(SLURM, &format!("printf 'big slots=3\n+n2' > h; hosts {flags}"), expected);
    }
    refuses(SLURM, "echo far > h; hosts --hostfile h", &["h:1: far is not in", "n08, n09"]);
    refuses(SLURM, "hosts -H +n4", &["+n0 to +n3"]);
    refuses(SLURM, "hosts -H +e:5", &["4 empty hosts"]);
}

#[test]
fn without_a_scheduler_they_supply_the_nodes() {
    let file = "printf 'me@a.site slots=2 max_slots=3 port=2222\nb\nB\nc\n^c' > h;";
    let shown = "Allocation: 2 hosts, 4 slots\n  a: 2 slots (from h:1), at most 3, user me, \
                 port 2222, at a.site\n  b: 2 slots (from h:2)";
    gives(file, "dry --hostfile h --display allocation true", shown);
    gives(
        file,
        "hosts --default-hostfile h; hosts --default-hostfile h -H +n1,z",
        "a:2 b:2\nb:2 z:1",
    );
    gives(file, "hosts --hostfile h -H a -n 1 true : -H a", "a:2");
    gives("", "hosts -H a,b:4,a", "a:2 b:4");
    refuses(file, "hosts --hostfile h -H z", &["z is not in h"]);
    refuses("printf 'a slots=1\na slots=2' > h;", "hosts --hostfile h", &["h:2: ", "h:1"]);
    refuses("echo '# none' > h;", "hosts --hostfile h", &["h: ", "no host"]);
    refuses("seq -f n%g 0 65536 > h;", "hosts --hostfile h", &["at most 65536 hosts"]);
}

/// Makes `appinfo` and the installed layout file from the mock header.
fn alps(version: u32) -> String {
    format!(
        r#"c() {{ cc -Wall -Wextra -Werror -DALPS_APPINFO_VERSION={version} -I '{0}/tests/mock' '{0}'/$1 && ./a.out; }}
        mkdir $PREFIX/etc; c share/alps-layout.c > $PREFIX/etc/alps-layout.conf; c tests/mock/appinfo.c > appinfo
        export OMPI_MCA_ras_alps_appinfo_file=appinfo;"#,
        env!("CARGO_MANIFEST_DIR")
    )
}

#[test]
fn alps_is_read_in_each_form() {
    for version in [0, 1, 3] {
        gives(&alps(version), "BASIL_RESERVATION_ID=7 hosts", "9:3 20:1 100:2");
    }
}

#[test]
fn alps_finds_its_reservation_and_waits_for_its_file() {
    let script = r#"printf '#!/bin/sh\necho ResId ApId From; echo 7 12 batch:123; echo A 6 9 batch:12.sdb' > apstat
        chmod +x apstat; PATH=$PWD:$PATH PBS_JOBID=12.sdb hosts
        export OMPI_ALPS_RESID=6; mv appinfo whole; head -c 50 whole > appinfo
        dry --mca ras_alps_appinfo_read_attempts 2 true 2>&1 | grep -o 'shorter.*attempt 2'
        (sleep .2; mv whole appinfo) & hosts --mca ras_alps_appinfo_read_attempts 40
        OMPI_ALPS_RESID=8 dry true 2>&1 | grep -o 'reservation 8 is not in it'; true"#;
    let expected =
        "1:5\nshorter than its counts say, at attempt 2\n1:5\nreservation 8 is not in it";
    gives(&alps(3), script, expected);
}
