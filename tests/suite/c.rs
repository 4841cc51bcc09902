//! Runs every `c/*.c` on several numbers of ranks, through both ABIs.

use std::fs;

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, peer, source_dir, trial};

const RANKS: [usize; 4] = [1, 2, 3, 5];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for name in programs() {
        let mut add = |abi: Abi, variant: &str, ranks, settings| {
            let source = format!("c/{name}.c");
            let title = format!("c::{name}::{}::{variant}", abi.name());
            trials.push(trial(title, move || run(&source, abi, ranks, settings)));
        };
        for abi in Abi::ALL {
            for ranks in RANKS {
                add(abi, &format!("n{ranks}"), ranks, &[]);
            }
        }
        // Another MPI does not know our parameters.
        if peer().is_none() {
            add(Abi::Mpich, "no_single_copy", 3, &["--mca", "btl_sm_single_copy", "0"]);
            add(Abi::Mpich, "tcp", 3, &["--mca", "btl", "tcp,self"]);
        }
    }
    trials
}

pub fn programs() -> Vec<String> {
    programs_in("c")
}

pub fn programs_in(dir: &str) -> Vec<String> {
    let entries = fs::read_dir(source_dir().join(dir)).expect("the tests can be listed");
    let files = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> =
        files.filter_map(|file| Some(file.strip_suffix(".c")?.into())).collect();
    names.sort();
    names
}

fn run(source: &str, abi: Abi, ranks: usize, settings: &[&str]) -> Result<()> {
    let job = Job::mpirun(ranks)?.args(settings).arg(compile(source, abi)?);
    let job = if settings.contains(&"btl") { job.isolated()? } else { job };
    job.run()?.passed(ranks)
}
