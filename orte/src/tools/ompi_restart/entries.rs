//! The files that a restart is launched from: `restart-appfile`, with an entry for each rank, and
//! the hostfiles of the job's old hosts. Owns how they are written, and how `mpirun` merges the
//! entries back into the job's programs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use opal::help::Result;

use crate::cli::appfile::quote;
use crate::cli::{App, Options};
use crate::error;
use crate::proto::snapc::RANK_PROGRAM;
use crate::snapc::restart::OWN_REFERENCE;
use crate::sstore::{self, Snapshot, local_reference};

/// The parameter file that stands in for a missing one.
const DEFAULT_SET: &str = "ft-enable-cr";

/// Writes the appfile. Gives its path, and a notice if a parameter file of the job is gone.
pub fn write_appfile(snapshot: &Snapshot) -> Result<(PathBuf, Option<String>)> {
    let job = &snapshot.description;
    let mut missing = Vec::new();
    let sets = [("-am", &job.am, ":"), ("-tune", &job.tune, ",")].map(|(flag, list, between)| {
        let files = list.iter().flat_map(|list| list.split(between));
        let is_there = |file: &&str| Path::new(file).is_relative() || Path::new(file).exists();
        let (kept, gone): (Vec<_>, Vec<_>) = files.filter(|f| !f.is_empty()).partition(is_there);
        missing.extend(gone.iter().map(|file| format!("the {flag} file {file}, which is gone")));
        let list = if kept.is_empty() { DEFAULT_SET.into() } else { kept.join(between) };
        format!("{flag} {}", quote(list.as_ref()))
    });
    let notice = (!missing.is_empty())
        .then(|| format!("the job goes on without {}", missing.join(", and without ")));

    let (base, metadata) = (snapshot.base(), snapshot.metadata());
    let global = snapshot.global.file_name().unwrap_or_default();
    let metadata = quote(metadata.strip_prefix(base).unwrap_or(&metadata).as_os_str());
    let (sets, location) = (sets.join(" "), quote(base.as_os_str()));
    let entry = |local: &sstore::Local| {
        let reference = local_reference(local.name.rank);
        let rest = OsString::from(format!("{reference}:::{}", snapshot.seq));
        let load = quote(&[base.as_os_str(), global, &rest].join(":".as_ref()));
        format!(
            "#\n# Old Process Name: {}\n#\n-np 1 --sstore-load {load} {sets} \
             {RANK_PROGRAM} -l {location} -m {metadata} -r {reference}\n",
            local.name
        )
    };
    let path = snapshot.global.join("restart-appfile");
    sstore::replace(&path, &snapshot.locals.iter().map(entry).collect::<String>())?;
    Ok((path, notice))
}

/// Writes the old hosts of each program that has its own. Gives the first program's file.
pub fn write_hostfiles(snapshot: &Snapshot) -> Result<Option<PathBuf>> {
    let programs = &snapshot.description.programs;
    for (number, program) in programs.iter().enumerate().filter(|(_, p)| !p.hosts.is_empty()) {
        sstore::replace(&hostfile(&snapshot.global, number), &(program.hosts.join("\n") + "\n"))?;
    }
    Ok((!programs[0].hosts.is_empty()).then(|| hostfile(&snapshot.global, 0)))
}

fn hostfile(global: &Path, program: usize) -> PathBuf {
    match program {
        0 => global.join("restart-hostfile"),
        _ => global.join(format!("restart-hostfile-{program}")),
    }
}

/// In a restart, gives each entry the number of its rank's program, and joins neighbours that
/// differ only in their ranks. So the job is mapped as it first was, and a host is sent one
/// environment for each program and not for each rank.
pub fn fold(options: &mut Options) -> Result<()> {
    let Some(load) = &options.sstore_load else { return Ok(()) };
    let is_entry = |app: &App| app.argv.iter().any(|word| word == RANK_PROGRAM);
    if !options.apps.iter().any(is_entry) {
        return Ok(());
    }
    let job = sstore::description(&load.sequence())?;
    let ranks: u64 = options.apps.iter().map(|app| u64::from(app.count.unwrap_or(1))).sum();
    if ranks != u64::from(job.size()) {
        return Err(error!(
            "the appfile starts {ranks} ranks, and the snapshot has {}; let ompi-restart write it anew",
            job.size()
        ));
    }
    let numbered = job.programs.iter().enumerate();
    let numbers = Vec::from_iter(numbered.flat_map(|(n, p)| (0..p.count).map(move |_| n)));

    let (mut folded, mut rank) = (Vec::<App>::new(), 0);
    for mut app in std::mem::take(&mut options.apps) {
        let (count, number) = (app.count.unwrap_or(1), numbers[rank as usize]);
        if let Some(reference) = app.argv.last_mut()
            && *reference == *local_reference(rank)
        {
            *reference = OWN_REFERENCE.into();
        }
        if let Some(file) = &mut app.hostfile
            && file.given == hostfile(&load.global, 0)
            && !job.programs[number].hosts.is_empty()
        {
            file.given = hostfile(&load.global, number);
        }
        app.number = Some(number as u32);
        app.count = folded.last().and_then(|last| last.count);
        match folded.last_mut() {
            Some(last) if *last == app => last.count = last.count.map(|before| before + count),
            _ => folded.push(App { count: Some(count), ..app }),
        }
        rank += count;
    }
    options.apps = folded;
    Ok(())
}
