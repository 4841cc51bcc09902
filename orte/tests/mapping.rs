//! Which host each rank goes to. Nothing is launched.

mod common;

use common::{prints, says};

/// `map` prints the host of each rank, in rank order.
const TOOLS: &str = r#"set -o pipefail
    dry() { mpirun --do-not-launch "$@"; }
    map() { dry --display map "$@" | awk -F'[:, ]+' '/^[^ ]/ { host = $1; next } { print $3, host }' | sort -n | cut -d' ' -f2 | xargs; }
    printf 'a slots=2\nb slots=3\nc slots=1\n' > h; printf 'b\na\nb\nc\n' > lines
    printf 'a slots=1 max_slots=2\nb slots=1 max_slots=4\n' > capped
    printf 'rank 1=a slot=0\nrank 0=b slot=*\nrank 2 = b slots=0:0 # last\n' > Ranks
"#;

#[test]
fn ranks_go_where_the_flags_say() {
    for (flags, expected) in [
        ("--hostfile h x", "a a b b b c"),
        ("--hostfile h -n 3 --map-by core x", "a a b"),
        ("--hostfile h --map-by node x", "a b c a b b"),
        ("--hostfile h -n 4 --bynode --rank-by slot x", "a a b c"),
        ("--hostfile h -n 4 --rank-by node x", "a b a b"),
        ("--hostfile h -n 8 --oversubscribe x", "a a a b b b b c"),
        ("--hostfile capped -n 6 --oversubscribe x", "a a b b b b"),
        ("--hostfile h --pernode x", "a b c"),
        ("--hostfile h -N 2 -n 3 x", "a a b"),
        ("--hostfile lines --map-by seq -n 1 x : --hostfile lines y", "b a b c"),
        ("--map-by seq:file=lines x", "b a b c"),
        ("-hosts a,b -ppn 2 -n 7 x", "a a b b a a b"),
        ("-hosts a:2,b -n 7 x", "a a b a a b a"),
        ("-hosts a,b -rankmap '(vector,(1,1,2),(0,2,1))' -n 5 x", "b b a b b"),
        ("-H localhost,a,b --nolocal x", "a b"),
        ("-H b -n 1 x : -H a:2 y : -H b z", "b a a b"),
        ("--hostfile h x : -n 2 y", "a a b b b c"),
        ("-H a:2,b:2 x : -n 1 y", "a a b b"),
        ("--default-hostfile h -n 1 x : -H +e:1 y : -H +e z", "a b b b c"),
        ("--rankfile Ranks x", "b a b"),
        ("--hostfile h --map-by rankfile:file=Ranks -n 1 x : y", "b a b"),
        ("--hostfile h -rf <(echo rank 0=+n2 slot=0) x", "c"),
    ] {
        prints(&format!("{TOOLS} map {flags}"), expected);
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    for (flags, expected) in [
        ("--hostfile h -n 7 x", "3 hosts have 6 slots"),
        ("--hostfile h -N 2 x", "c has 1 slot (from h:3)"),
        ("--hostfile h -N 1 -n 4 x", "places only 3"),
        ("--hostfile capped -n 7 --oversubscribe x", "max_slots=6"),
        ("--hostfile lines --map-by seq -n 5 x", "1 too few"),
        ("-H a -n 2 x : -H a:3 -n 1 y", "--oversubscribe"),
        ("--nolocal x", "--nolocal leaves no host"),
        ("-rf Ranks -n 4 x", "Ranks: rank 3 has no line"),
        ("-rf Ranks -H a x", "Ranks:2: b is not among"),
        ("-rf h x", "h:1: "),
        ("--map-by rankfile x", "rankfile:file=FILE"),
        ("-H a:65536,b x", "at most 65536 ranks"),
    ] {
        says(&format!("{TOOLS} dry {flags}"), 1, &[expected]);
    }
}

#[test]
fn a_rankfile_binds_real_ranks() {
    let cpu = *opal::cpus::allowed().last().unwrap();
    let script = format!(
        "echo rank 0=localhost slot={cpu} > r
        mpirun -rf r --mca rmaps_rank_file_physical 1 grep Cpus_allowed_list /proc/self/status | cut -f2"
    );
    prints(&script, &cpu.to_string());
}

#[test]
fn the_largest_job_is_mapped_on_few_hosts_and_on_many() {
    for (nodes, tasks) in [("n[1-512]", "128(x512)"), ("n[1-65536]", "1(x65536)")] {
        let script = format!(
            "SLURM_JOBID=1 SLURM_NODELIST='{nodes}' SLURM_TASKS_PER_NODE='{tasks}' mpirun \
             --do-not-launch --display-map --map-by node --bind-to core x | grep -c '^  rank'"
        );
        prints(&script, "65536");
    }
}
