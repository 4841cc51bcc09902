//! Identifies the file system under a descriptor, and says which of its features are reliable.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use nix::sys::stat::{major, minor};
use nix::sys::statfs::fstatfs;

// The numbers by which `statfs` names file systems.
const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
const TMPFS: u32 = 0x0102_1994;
const BTRFS: u32 = 0x9123_683e;
const ZFS: u32 = 0x2fc1_2fc1;
const F2FS: u32 = 0xf2f5_2010;
const OVERLAY: u32 = 0x794c_7630;
const GPFS: u32 = 0x4750_4653;
const CEPH: u32 = 0x00c3_6400;
const LUSTRE: u32 = 0x0bd0_0bd0;
const NFS: u32 = 0x6969;
const CIFS: u32 = 0xff53_4d42;
const SMB2: u32 = 0xfe53_4d42;
const V9FS: u32 = 0x0102_1997;
const OPENAFS: u32 = 0x5346_414f;
const KAFS: u32 = 0x6b41_4653;
const FUSE: u32 = 0x6573_5546;

/// The types of FUSE mounts whose data lies on this host.
const LOCAL_FUSE: [&str; 5] =
    ["fuseblk", "fuse.fuse-overlayfs", "fuse.squashfuse", "fuse.squashfuse_ll", "fuse.ext4"];

/// How hosts that share a file see each other's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The data lies on this host.
    Local,
    /// A parallel file system, which keeps its clients' caches coherent, or an unknown one.
    Parallel,
    /// Each client caches pages without telling the others, and may write whole pages back. That
    /// would overwrite what another client has written to the rest of such a page.
    Network,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct System {
    pub kind: Kind,
    /// Whether the file system keeps mappings and writes coherent, and rewrites blocks in place.
    pub allows_mapped_writes: bool,
    /// Whether `fcntl` locks are advisory and exclude the processes of every host.
    pub has_locks: bool,
}

impl System {
    pub fn of(file: &File, about: &Metadata) -> Self {
        // A device or a pipe belongs to this host, wherever its name is.
        let number = match about.is_file() {
            true => fstatfs(file).map_or(0, |it| it.filesystem_type().0 as u32),
            false => {
                return Self { kind: Kind::Local, allows_mapped_writes: false, has_locks: true };
            }
        };
        Self::numbered(number, || {
            let table = fs::read("/proc/self/mountinfo").ok()?;
            Mount::find(&String::from_utf8_lossy(&table), about.dev())
        })
    }

    fn numbered(number: u32, mount: impl FnOnce() -> Option<Mount>) -> Self {
        const LOCAL_LOCKS: [&str; 3] = ["nolock", "local_lock=all", "local_lock=posix"];
        let (kind, has_locks) = match number {
            EXT4 | XFS | TMPFS | BTRFS | ZFS | F2FS | OVERLAY => (Kind::Local, true),
            GPFS | CEPH => (Kind::Parallel, true),
            LUSTRE => (Kind::Parallel, mount().is_some_and(|it| it.has_any(&["flock"]))),
            NFS => (Kind::Network, mount().is_some_and(|it| !it.has_any(&LOCAL_LOCKS))),
            FUSE if mount().is_some_and(|it| LOCAL_FUSE.contains(&it.type_name.as_str())) => {
                (Kind::Local, false)
            }
            // SMB's locks are mandatory, and the others' may reach no further than one host.
            CIFS | SMB2 | V9FS | OPENAFS | KAFS | FUSE => (Kind::Network, false),
            _ => (Kind::Parallel, false),
        };
        Self { kind, allows_mapped_writes: matches!(number, EXT4 | XFS | TMPFS), has_locks }
    }
}

/// The end of a line of `/proc/self/mountinfo`.
struct Mount {
    type_name: String,
    options: String,
}

impl Mount {
    fn find(table: &str, device: u64) -> Option<Self> {
        let device = format!("{}:{}", major(device), minor(device));
        let line = table.lines().find(|line| line.split(' ').nth(2) == Some(&device))?;
        let mut fields = line.split_once(" - ")?.1.split(' ');
        Some(Self { type_name: fields.next()?.into(), options: fields.nth(1)?.into() })
    }

    fn has_any(&self, options: &[&str]) -> bool {
        self.options.split(',').any(|option| options.contains(&option))
    }
}

/// Whether this host's NFS server exports a directory that holds the file `name`.
pub(super) fn is_exported(name: &Path) -> bool {
    fn identity(path: &Path) -> Option<(u64, u64)> {
        fs::metadata(path).ok().map(|about| (about.dev(), about.ino()))
    }
    static EXPORTS: LazyLock<Vec<(u64, u64)>> = LazyLock::new(|| {
        let table = fs::read("/var/lib/nfs/etab").unwrap_or_default();
        let paths = table.split(|&byte| byte == b'\n').map(exported_path);
        paths.filter_map(|path| identity(OsStr::from_bytes(&path).as_ref())).collect()
    });
    !EXPORTS.is_empty()
        && name
            .canonicalize()
            .is_ok_and(|path| path.ancestors().filter_map(identity).any(|it| EXPORTS.contains(&it)))
}

/// The first field of a line of `etab`, where a backslash and three octal digits stand for a byte.
fn exported_path(line: &[u8]) -> Vec<u8> {
    let field = line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    path
}

#[cfg(test)]
mod tests {
    use nix::sys::stat::makedev;

    use super::*;

    const TABLE: &str = "\
        30 1 0:40 / /a rw shared:1 - nfs4 server:/ rw,vers=4.2,local_lock=none\n\
        31 1 0:41 / /b\\040c rw - nfs server:/b rw,vers=3,nolock,local_lock=all\n\
        32 1 0:42 / /d rw - nfs server:/d rw,vers=3,local_lock=posix\n\
        33 1 0:43 / /e rw - lustre server@tcp:/e rw,localflock\n\
        34 1 0:44 / /f rw - lustre server@tcp:/f rw,flock,lazystatfs\n\
        35 1 0:45 / /g rw - fuse.sshfs server: rw,user_id=0\n\
        36 1 0:46 / /h rw - fuseblk /dev/sdb1 rw,user_id=0\n";

    #[test]
    fn locks_are_trusted_only_if_the_mount_says_that_they_reach_the_server() {
        use Kind::*;
        for (number, minor, expected) in [
            (NFS, 40, (Network, true)),
            (NFS, 41, (Network, false)),
            (NFS, 42, (Network, false)),
            (NFS, 4, (Network, false)),
            (LUSTRE, 43, (Parallel, false)),
            (LUSTRE, 44, (Parallel, true)),
            (FUSE, 45, (Network, false)),
            (FUSE, 46, (Local, false)),
        ] {
            let system = System::numbered(number, || Mount::find(TABLE, makedev(0, minor)));
            assert_eq!((system.kind, system.has_locks), expected, "device 0:{minor}");
        }
    }

    #[test]
    fn an_exported_path_is_unescaped() {
        assert_eq!(exported_path(b"/srv/my\\040data\t10.0.0.0/8(rw)"), b"/srv/my data");
    }
}
