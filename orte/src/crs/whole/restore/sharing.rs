//! Makes shared memory anew, and passes it among the ranks that had it.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use opal::btl::sm::{Address, Contact, FILE_TIMEOUT};
use opal::help::Result;
use serde::{Deserialize, Serialize};

use crate::crs::NewJob;
use crate::crs::whole::record::{Kind, Object, Record};
use crate::error;
use crate::proto::to_bytes;

const KEY: &str = "crs.whole.1";

/// What a rank publishes: its socket's address, and by the inode and name of each object, the
/// object's index and length.
#[derive(Serialize, Deserialize)]
struct RankInfo {
    address: Vec<u8>,
    objects: BTreeMap<(u64, OsString), (u64, u64)>,
}

fn is_nameless(object: &Object) -> bool {
    !matches!(object.kind, Kind::Named(_))
}

fn nameless_in(directory: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options.clone().custom_flags(libc::O_TMPFILE).open(directory).or_else(|_| {
        // Network file systems lack `O_TMPFILE`.
        let unique = u64::from_le_bytes(crate::sys::random().map_err(io::Error::other)?);
        let path = directory.join(format!(".skein-{unique:016x}"));
        let file = options.create_new(true).open(&path)?;
        std::fs::remove_file(path).map(|()| file)
    })
}

fn create(object: &Object, len: u64) -> io::Result<File> {
    let name = object.name.as_bytes();
    let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
    // A deleted file is made again on its own file system if possible, since it may outgrow memory.
    let directory = Path::new(OsStr::from_bytes(name)).ancestors().skip(1).find(|it| it.is_dir());
    let directory =
        directory.filter(|it| !["/", "/dev", ""].iter().any(|not| *it == Path::new(not)));
    let file = match directory.and_then(|directory| nameless_in(directory).ok()) {
        Some(file) => file,
        None => {
            let name = name.strip_prefix(b"/memfd:").unwrap_or(name);
            let name = CString::new(&name[..name.len().min(200)])?;
            File::from(memfd_create(name.as_c_str(), MFdFlags::MFD_CLOEXEC)?)
        }
    };
    file.set_len(len).map(|()| file)
}

fn retry_while_blocked<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock && began.elapsed() < FILE_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_micros(100));
            }
            outcome => return outcome,
        }
    }
}

/// An object's new memory, which is still empty.
pub struct Made {
    pub file: File,
    /// Whether other ranks shared the object, and now each have a copy of their own.
    pub is_detached: bool,
}

/// Makes or receives the memory for each object that has no name. The call is collective, with one
/// fence. Unless `may_share` is set, each rank gets its own copy of a divisible object.
pub fn make(record: &Record, job: &NewJob, may_share: bool) -> Result<Vec<Option<Made>>> {
    let me = job.rank;
    let failed = |error| error!("cannot share memory again: {error}; check ulimit -n and -f");
    let mut contact = Contact::open(job.key).map_err(failed)?;
    let nameless = (0..).zip(&record.objects).filter(|(_, object)| is_nameless(object));
    let objects = nameless.map(|(at, it)| ((it.inode, it.name.clone()), (at, it.len))).collect();
    (job.put)(KEY, &to_bytes(&RankInfo { address: contact.address().to_bytes(), objects }))?;
    (job.fence)()?;
    let info = |&rank: &u32| {
        let info = (job.get)(rank, KEY)?.and_then(|it| postcard::from_bytes::<RankInfo>(&it).ok());
        let info = info.and_then(|info| Some((rank, Address::from_bytes(&info.address)?, info)));
        info.ok_or_else(|| error!("rank {rank} does not restore a whole process"))
    };
    let infos = record.neighbours.iter().map(info).collect::<Result<Vec<_>>>()?;

    let mut made = Vec::new();
    for object in &record.objects {
        let key = (object.inode, object.name.clone());
        let holders =
            infos.iter().filter_map(|(rank, at, it)| Some((*rank, at, it.objects.get(&key)?)));
        let holders = Vec::from_iter(holders);
        let absent = holders.iter().find(|(rank, ..)| job.nodes.of(*rank) != job.nodes.of(me));
        let is_detached = object.kind == Kind::Divisible && (absent.is_some() || !may_share);
        if let Some((rank, ..)) = absent.filter(|_| !is_detached) {
            return Err(error!("it shares memory with rank {rank}; restart the two on one host"));
        }
        if !is_nameless(object) || (holders[0].0 != me && !is_detached) {
            made.push(None);
            continue;
        }
        let len = holders.iter().map(|(.., (_, len))| *len).max().unwrap_or(0);
        let file = create(object, len).map_err(failed)?;
        for (_, address, (index, _)) in holders.iter().skip(1).filter(|_| !is_detached) {
            retry_while_blocked(|| contact.send_file(address, *index, Some(&file)))
                .map_err(failed)?;
        }
        made.push(Some(Made { file, is_detached }));
    }
    for (index, (object, made)) in (0..).zip(record.objects.iter().zip(&mut made)) {
        if made.is_none() && is_nameless(object) {
            let file =
                retry_while_blocked(|| contact.take_file(index)).and_then(|file| file.try_clone());
            *made = Some(Made { file: file.map_err(failed)?, is_detached: false });
        }
    }
    Ok(made)
}
