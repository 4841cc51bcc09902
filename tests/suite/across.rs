//! MPI programs on the three hosts of the cluster lab, started over ssh.

use std::path::PathBuf;

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, trial, trials};

/// Flags for `mpirun`, and the ranks that they start.
type Placement = (&'static str, usize);

const UNEVEN: Placement = ("-n 6 --host node0:2,node1:1,node2:3", 6);
const BY_NODE: Placement = ("-n 5 --host node0:2,node1:2,node2:2 --map-by node", 5);
const WITHOUT_SM: Placement = ("-n 5 --host node0:1,node1:2,node2:2 --mca btl tcp,self", 5);

/// Programs with the same name prefix run in one lab. The last family takes all the remaining ones.
const FAMILIES: [(&str, &str); 4] =
    [("p2p", "p2p_"), ("collectives", "coll_"), ("communicators", "comm_"), ("others", "")];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![only_leaders_talk_between_hosts];
    let mut left = crate::c::programs();
    for (family, start) in FAMILIES {
        let names: Vec<_> = left.extract_if(.., |name| name.starts_with(start)).collect();
        let mut add = |variant: &str, placement| {
            let names = names.clone();
            trials.push(trial(format!("across::{family}::{variant}"), move || {
                let programs = names.iter().map(|name| compile(&format!("c/{name}.c"), Abi::Mpich));
                run(&programs.collect::<Result<Vec<_>>>()?, "", &[placement])
            }));
        };
        add("uneven", UNEVEN);
        if family == "collectives" {
            add("by_node", BY_NODE);
            add("without_sm", WITHOUT_SM);
        }
    }
    trials
}

/// Runs each program with each placement, in one lab. Every rank must pass.
fn run(programs: &[PathBuf], arguments: &str, placements: &[Placement]) -> Result<()> {
    let jobs = placements.iter().map(|(flags, _)| {
        format!(r#"echo "${{program##*/}} {flags}"; mpirun {flags} "$program" {arguments};"#)
    });
    let script = format!("for program; do {} done", jobs.collect::<String>());
    let outcome = Job::script(&script)?.args(programs).timeout(600).on_cluster()?.run()?;
    outcome.exited(0)?;
    let passes = programs.len() * placements.iter().map(|(_, ranks)| ranks).sum::<usize>();
    let passed = outcome.stdout.matches("passed on Skein MPI").count();
    outcome.check(passes > 0 && passed == passes, format_args!("{passes} passes, not {passed}"))?;
    outcome.check(outcome.stderr.is_empty(), "nothing on standard error")
}

/// The program also tries truncation on each rank, and `MPI_Comm_split_type`.
fn only_leaders_talk_between_hosts() -> Result<()> {
    // With more than nine ranks on a host, the tree in its collective segment has inner members.
    let crowded = ("-n 13 --host node0:1,node1:11,node2:1", 13);
    run(&[compile("programs/leaders.c", Abi::Mpich)?], "3", &[UNEVEN, BY_NODE, crowded])
}
