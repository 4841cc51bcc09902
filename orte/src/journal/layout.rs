//! The layout of a journal's directory, and the marker files that it holds besides the logs.
//!
//! ```text
//! journal/EPOCH/NAME.log     what one host has done to files between two cuts
//! journal/EPOCH/NAME.N       that log's stores: old contents, and deleted files
//! journal/leases/NAME.N      a rank's table of leases
//! journal/fence              the lowest epoch in which files may still be changed
//! journal/broken.EPOCH       a log of that epoch could not be written
//! ```

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statfs::statfs;

/// An empty file that can be renamed to mark a broken epoch when the disk is full.
const SPARE: &str = "spare";
const BROKEN: &str = "broken.";
const FENCE: &str = "fence";

/// The magic numbers of NFS, Lustre, GPFS, BeeGFS, Ceph, CIFS, SMB 2, FUSE, 9P, PanFS, AFS, OCFS2,
/// GFS2, Weka, OrangeFS and Cray's DVS.
const NETWORK_SYSTEMS: [u32; 16] = [
    0x6969,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0xff53_4d42,
    0xfe53_4d42,
    0x6573_5546,
    0x0102_1997,
    0xaad7_aaea,
    0x5346_414f,
    0x7461_636f,
    0x0116_1970,
    0x1803_1977,
    0x2003_0528,
    0x3e3f,
];

/// The magic numbers of proc, sysfs, both cgroups, debugfs, tracefs, devpts, mqueue and resctrl.
const KERNEL_SYSTEMS: [u32; 9] = [
    0x9fa0,
    0x6265_6572,
    0x0027_e0eb,
    0x6367_7270,
    0x6462_6720,
    0x7472_6163,
    0x1cd1,
    0x1980_0202,
    0x0765_5821,
];

/// What kind of file system holds a file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileSystem {
    Local,
    Network,
    /// The files are the kernel's controls, as in `/proc`, and hold no data.
    Kernel,
}

impl FileSystem {
    /// The kind of file system at `path`, or at its nearest ancestor that exists.
    pub fn around(path: &Path) -> Option<Self> {
        path.ancestors().find_map(|it| Self::of(it).ok())
    }

    pub fn is_local(path: &Path) -> bool {
        Self::around(path) == Some(Self::Local)
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(match statfs(path)?.filesystem_type().0 as u32 {
            magic if NETWORK_SYSTEMS.contains(&magic) => Self::Network,
            magic if KERNEL_SYSTEMS.contains(&magic) => Self::Kernel,
            _ => Self::Local,
        })
    }
}

/// Creates a directory and its missing ancestors, accessible to the owner only.
pub fn make_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

/// Opens a marker file, and creates it for the owner only if it is missing.
pub fn open_mark(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

#[derive(Debug, Clone)]
pub struct Journal {
    pub job: PathBuf,
    path: PathBuf,
}

impl Journal {
    pub fn of(job: &Path) -> Self {
        Self { job: job.into(), path: job.join("journal") }
    }

    /// Creates the journal if it is missing. The job's directory must exist.
    pub fn create(&self) -> io::Result<()> {
        self.job.metadata()?;
        make_directories(&self.leases())?;
        for name in [SPARE, FENCE] {
            open_mark(&self.path.join(name))?;
        }
        // Writing the fence now reserves its space, so that it can be raised on a full disk.
        self.raise_fence(self.fence()?).map(drop)
    }

    pub fn exists(&self) -> bool {
        self.path.join(FENCE).exists()
    }

    pub fn epoch(&self, epoch: u64) -> PathBuf {
        self.path.join(epoch.to_string())
    }

    pub fn leases(&self) -> PathBuf {
        self.path.join("leases")
    }

    /// The file that an undo locks. Hosts that share a kernel share it, since they may share disks.
    pub fn lock(&self, boot: &str) -> PathBuf {
        self.path.join(format!("lock.{boot}"))
    }

    /// The numbers that follow `prefix` in the names of the journal's entries, ascending.
    fn numbered(&self, prefix: &str) -> io::Result<Vec<u64>> {
        let names = self.path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        let number = |it: fs::DirEntry| it.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
        let mut numbers = Vec::from_iter(names.into_iter().filter_map(number));
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The epochs in which something has been recorded, in order.
    pub fn epochs(&self) -> io::Result<Vec<u64>> {
        self.numbered("")
    }

    /// The highest epoch that a log, a mark or the fence has used.
    pub fn last_epoch(&self) -> u64 {
        let recorded = self.epochs().unwrap_or_default().pop();
        recorded.max(self.last_broken()).unwrap_or(0).max(self.fence().unwrap_or(0))
    }

    pub fn last_broken(&self) -> Option<u64> {
        self.numbered(BROKEN).ok()?.pop()
    }

    /// Notes that the record of an epoch has a gap.
    pub fn mark_broken(&self, epoch: u64) -> io::Result<()> {
        let mark = self.path.join(format!("{BROKEN}{epoch}"));
        open_mark(&mark).map(drop).or_else(|_| fs::rename(self.path.join(SPARE), &mark))
    }

    /// The lowest epoch in which files may still be changed.
    pub fn fence(&self) -> io::Result<u64> {
        Ok(fs::read_to_string(self.path.join(FENCE))?.trim().parse().unwrap_or(0))
    }

    /// Forbids hosts in an earlier epoch to change files. Returns the file system's present time.
    pub fn raise_fence(&self, epoch: u64) -> io::Result<i64> {
        use std::os::fd::AsFd;
        use std::os::unix::fs::FileExt;
        let file = File::options().write(true).open(self.path.join(FENCE))?;
        file.write_all_at(format!("{epoch:020}\n").as_bytes(), 0)?;
        Ok(crate::sys::inode::Status::of(file.as_fd())?.stamp.modified)
    }

    /// Removes the epochs before `oldest`. Errors are ignored, since leftovers only cost space.
    pub fn prune(&self, oldest: u64) {
        let is_old = |epoch: &u64| *epoch < oldest;
        for epoch in self.epochs().unwrap_or_default().into_iter().filter(is_old) {
            let _ = fs::remove_dir_all(self.epoch(epoch));
        }
    }
}
