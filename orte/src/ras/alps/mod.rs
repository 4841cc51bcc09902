//! The nodes of a Cray ALPS reservation: finding its id, and the `appinfo` file that describes it.

mod appinfo;
mod layout;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use opal::help::{Result, read_text};
use opal::mca::installed_prefix;

use self::appinfo::{Fault, SlotsByNode};
use self::layout::Layout;
use super::pool::Pool;
use super::select::{Context, Grant};
use super::{Node, Scheduler};
use crate::error;

const RESERVATION: &[&str] = &["OMPI_ALPS_RESID", "BASIL_RESERVATION_ID", "BATCH_PARTITION_ID"];
const BATCH_JOB: &[&str] = &["PBS_JOBID", "COBALT_JOBID"];

/// The files that may name ALPS's shared directory, each with its key.
const CONFIGURATIONS: [(&str, &str); 3] = [
    ("etc/sysconfig/alps", "ALPS_SHARED_DIR_PATH"),
    ("etc/alps.conf", "sharedDir"),
    ("etc/opt/cray/alps/alps.conf", "sharedDir"),
];

/// The size of the largest `appinfo` file.
const FILE_LIMIT: u64 = 256 << 20;

/// The wait after the first attempt to read the file, and how much longer each further wait is.
const PAUSE: Duration = Duration::from_millis(50);

pub fn query(job: &Context) -> Result<(), String> {
    let is_cray_job = job.first(BATCH_JOB).is_some() && appinfo_file(job).is_some();
    if is_cray_job || job.first(RESERVATION).is_some() {
        return Ok(());
    }
    Err("there is no reservation id".into())
}

pub fn allocate(job: &Context) -> Result<Option<Grant>> {
    let Some(reservation) = reservation(job)? else { return Ok(None) };
    let file = appinfo_file(job).ok_or_else(|| {
        error!("no ALPS configuration names the shared directory; set ras_alps_appinfo_file")
    })?;
    let installed = installed_prefix().unwrap_or_default().join("etc/alps-layout.conf");
    let layout = job.settings.ras_alps_layout_file.as_ref().map_or(installed, PathBuf::from);
    if !layout.exists() {
        return Err(error!(
            "{}: the layout of ALPS's records is missing; make it with share/skein/alps-layout.c",
            layout.display()
        ));
    }
    let layout = Layout::parse(&read_text(&layout)?, &layout.to_string_lossy())?;
    let attempts = job.settings.ras_alps_appinfo_read_attempts;
    let places = retry(attempts, std::thread::sleep, || read(&file, &layout, reservation));

    let mut pool = Pool::default();
    let place = format!("ALPS reservation {reservation}");
    for (id, slots) in places.map_err(|error| error.at(file.display()))? {
        // A login program would take the bare number for an IPv4 address.
        let node = job.names.node(&format!("nid{id:05}"), &place)?;
        pool.add(&Node { name: id.to_string(), slots: Some(slots), ..node })?;
    }
    Ok(Some(Grant::new(Scheduler::Alps, pool)))
}

fn reservation(job: &Context) -> Result<Option<u64>> {
    if let Some((variable, text)) = job.first(RESERVATION) {
        let unreadable =
            |_| error!("{variable}: \"{text:.40}\" is no reservation; write its number");
        return text.parse().map(Some).map_err(unreadable);
    }
    let (_, id) = job.first(BATCH_JOB).unwrap_or_default();
    let program = job.settings.ras_alps_apstat_cmd.as_deref().unwrap_or("apstat");
    let failed =
        |why: String| error!("{program} -r: {why}; set OMPI_ALPS_RESID to the reservation");
    let output = Command::new(program).arg("-r").stdin(Stdio::null()).output();
    let output = output.map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(output.status.to_string()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).lines().find_map(|line| reserved_for(&id, line)))
}

/// Reads a line such as `A 41 977 batch:123.sdb XT 64`: flags, reservation, application and owner.
fn reserved_for(job: &str, line: &str) -> Option<u64> {
    let mut words = line.split_whitespace();
    let reservation = words.find_map(|word| word.parse().ok())?;
    let owner = words.nth(1)?.rsplit(':').next()?;
    (owner.split('.').next() == job.split('.').next()).then_some(reservation)
}

fn appinfo_file(job: &Context) -> Option<PathBuf> {
    let given = job.settings.ras_alps_appinfo_file.as_ref().map(PathBuf::from);
    given.or_else(|| Some(shared_directory(Path::new("/"))?.join("appinfo")))
}

fn shared_directory(root: &Path) -> Option<PathBuf> {
    CONFIGURATIONS.iter().find_map(|(file, key)| {
        read_text(&root.join(file)).ok()?.lines().find_map(|line| {
            let (name, value) = line.trim().split_once(['=', ' ', '\t'])?;
            let value = value.split('#').next()?.trim().trim_matches(['"', '\'']);
            (name == *key && !value.is_empty()).then(|| value.into())
        })
    })
}

fn read(file: &Path, layout: &Layout, reservation: u64) -> Result<SlotsByNode, Fault> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| Fault::Transient(format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > FILE_LIMIT {
        return Err(Fault::Permanent("it is larger than the limit of 256 MiB".into()));
    }
    appinfo::places(&bytes, layout, reservation)
}

/// Calls `read` until it succeeds, at most `attempts` times. ALPS rewrites the file while jobs read
/// it, so a file that is missing or short is read again.
fn retry(
    attempts: u32,
    mut sleep: impl FnMut(Duration),
    mut read: impl FnMut() -> Result<SlotsByNode, Fault>,
) -> Result<SlotsByNode> {
    const REMEDY: &str = "check the reservation, the file's path and the layout file";
    let mut attempt = 1;
    loop {
        match read() {
            Ok(places) => return Ok(places),
            Err(Fault::Transient(_)) if attempt < attempts => sleep(PAUSE * attempt),
            Err(Fault::Transient(why)) => {
                return Err(error!("{why}, at attempt {attempt}; {REMEDY}"));
            }
            Err(Fault::Permanent(why)) => return Err(error!("{why}; {REMEDY}")),
        }
        attempt += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pause_is_longer_and_only_transient_faults_are_retried() {
        let pauses = |fault: fn(String) -> Fault| {
            let mut pauses = Vec::new();
            let outcome =
                retry(4, |pause| pauses.push(pause.as_millis()), || Err(fault("".into())));
            assert!(outcome.is_err());
            pauses
        };
        assert_eq!(pauses(Fault::Transient), [50, 100, 150]);
        assert_eq!(pauses(Fault::Permanent), []);
    }

    #[test]
    fn the_first_configuration_that_names_a_directory_wins() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(shared_directory(root.path()), None);
        for (file, text, expected) in [
            ("etc/opt/cray/alps/alps.conf", "apsched\n\tsharedDir\t/c # here\n", "/c"),
            ("etc/alps.conf", "#sharedDir /old\nsharedDirs /x\nsharedDir /b\n", "/b"),
            ("etc/sysconfig/alps", "ALPS_SHARED_DIR_PATH=\"/a a\"\n", "/a a"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
            assert_eq!(shared_directory(root.path()), Some(expected.into()));
        }
    }
}
