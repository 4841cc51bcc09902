//! Completes the log of a watcher that was killed, so that a later change by somebody else is not
//! taken for the job's.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::layout::Journal;
use super::lease::read_notes;
use super::log::{Log, Writer, path_of, store_of};
use super::record::{Node, Record};
use super::recorder::find;

/// The writes that ranks have noted under the leases that an unsealed log has left open.
pub fn leased_writes(journal: &Journal, log: &Log) -> Vec<Record> {
    let noted = |record: &Record| {
        let &Record::Leased { file, ref table, grant } = record else { return None };
        let (range, appended) = read_notes(&journal.leases().join(table), grant)?;
        Some(Record::Writes { file, range, appended })
    };
    // Of the leases in one slot, only the last can be open.
    let mut slots = HashSet::new();
    let is_last = |record: &&Record| match record {
        Record::Leased { table, grant, .. } => slots.insert((table.clone(), *grant as u32)),
        _ => false,
    };
    log.records().rev().filter(is_last).filter_map(noted).collect()
}

/// Seals the newest log called `name`. The processes that it records must have ended.
pub fn seal(journal: &Journal, name: &str) -> io::Result<()> {
    let paths = journal.epochs()?.into_iter().map(|epoch| (epoch, path_of(journal, epoch, name)));
    let Some((epoch, path)) = paths.rev().find(|(_, path)| path.exists()) else { return Ok(()) };
    let Some(log) = Log::read(&path, epoch)?.filter(|log| !log.is_sealed()) else { return Ok(()) };

    let (mut names, mut files) = (HashSet::new(), HashSet::new());
    let mut places: HashMap<_, Vec<PathBuf>> = HashMap::new();
    for record in log.records() {
        match record {
            Record::Naming { path, .. } => drop(names.insert(path)),
            Record::Named { path, after } => {
                names.remove(path);
                if let Node::File(file) = after {
                    places.entry(*file).or_default().push(path.into());
                }
            }
            Record::Changing { file, path, .. } => {
                files.insert(*file);
                places.entry(*file).or_default().extend(path.iter().map(Into::into));
            }
            Record::Changed { file, .. } => drop(files.remove(file)),
            &Record::Kept { file, store: Some(store), .. } => {
                places.entry(file).or_default().push(store_of(&log.path, store));
            }
            _ => {}
        }
    }
    let mut writer = Writer::resume(&log)?;
    leased_writes(journal, &log).into_iter().for_each(|record| writer.push(record));
    for &path in &names {
        writer.push(Record::Named { path: path.clone(), after: Node::at(path.as_ref())?.0 });
    }
    for file in files {
        let places = places[&file].iter().map(PathBuf::as_path).chain(names.iter().map(Path::new));
        if let Some(status) = find(file, places) {
            writer.push(Record::Changed { file, after: status.into() });
        }
    }
    super::copy::sync(writer.seal()?.into_iter().collect())
}
