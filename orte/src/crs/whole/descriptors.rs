//! Decides how each open descriptor is to be restored, or says why it cannot be.

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use opal::help::{Error, Result};
use opal::sys::registry::Resource;

use super::files::{DIRECTORY_END, Use};
use super::gather::{Gathered, OpenDescriptor};
use super::maps;
use super::objects::Objects;
use super::record::{Descriptor, Kind, Lock, OpenFile, Source, Target};
use crate::crs::Library;
use crate::error;

/// `/dev/null`, `zero`, `full`, `random` and `urandom`.
const STATELESS: [(u32, u32); 5] = [(1, 3), (1, 5), (1, 7), (1, 8), (1, 9)];

/// The descriptors that the launcher has passed down, each with its device and inode.
pub type Inherited = Vec<(RawFd, (u64, u64))>;

/// Lists the descriptors that this process has inherited from its parent. The standard streams
/// count as inherited unless they are regular files.
pub fn inherited() -> Inherited {
    let parent = nix::unistd::getppid();
    let given = |number: RawFd| {
        let about = |process: &str| Path::new(&format!("/proc/{process}/fd/{number}")).metadata();
        let ours = about("self").ok()?;
        let key = (ours.dev(), ours.ino());
        let is_given = match number {
            ..3 => !ours.is_file(),
            // All eventfds, timerfds and the like have one inode, so they cannot be compared.
            _ if ours.mode() & libc::S_IFMT == 0 => false,
            _ => about(&parent.to_string()).is_ok_and(|it| (it.dev(), it.ino()) == key),
        };
        is_given.then_some((number, key))
    };
    crate::sys::open_numbers().into_iter().filter_map(given).collect()
}

/// What is needed to tell the library's and the launcher's descriptors from the program's.
pub struct Owners<'a> {
    pub library: &'a Library,
    /// The descriptors and mappings in the library's registry.
    pub held: &'a [Resource],
    /// The library's connection to the launcher.
    pub link: RawFd,
    pub given: &'a Inherited,
}

pub fn describe(
    gathered: &Gathered,
    owners: &Owners,
    objects: &mut Objects,
) -> Result<Vec<Descriptor>> {
    let mut all = Vec::new();
    for found in gathered.descriptors.iter() {
        let info = String::from_utf8_lossy(gathered.text(found.info));
        let name = gathered.text(found.name);
        let is_verbs =
            name.starts_with(b"/dev/infiniband/") || name.ends_with(b"[infinibandevent]");
        if is_verbs && owners.library.has_verbs {
            continue;
        }
        // A deleted file may be open under several of the names that it had.
        let is_alike =
            |it: &&OpenDescriptor| it.status.key() == found.status.key() && it.status.is_file();
        let first = gathered.descriptors.iter().find(is_alike).map(|it| gathered.text(it.name));
        if let Some(first) = first.filter(|&first| first != name && maps::is_nameless(name)) {
            objects.link(found.status.identity().inode, first, name);
        }
        let field = |key: &str| info.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let flags = field("flags:").and_then(|it| i32::from_str_radix(it, 8).ok()).unwrap_or(0);
        let offset = field("pos:").and_then(|it| it.parse().ok()).unwrap_or(0);
        let offset = if found.is_exhausted { DIRECTORY_END } else { offset };
        let source = match unopened_source(found, owners) {
            Some(source) => source,
            None if maps::is_name_cache(name) => Source::Library,
            None => Source::Opened {
                target: target(found, name, (flags, offset), objects)?,
                flags: flags & !libc::O_CLOEXEC,
                offset,
                locks: info.lines().filter_map(lock).collect(),
            },
        };
        let closes_on_exec = found.closes_on_exec;
        all.push(Descriptor { number: found.number, closes_on_exec, source });
    }
    objects.end_descriptors();
    Ok(all)
}

/// The source of a descriptor that a restore does not open by name: one that belongs to the library
/// or the launcher, or that duplicates another.
fn unopened_source(found: &OpenDescriptor, owners: &Owners) -> Option<Source> {
    let OpenDescriptor { number, status, .. } = *found;
    let is_stateless = status.kind == libc::S_IFCHR && STATELESS.contains(&status.device);
    let mut given = owners.given.iter().filter(|(_, key)| *key == status.key()).map(|it| it.0);
    Some(match () {
        () if number == owners.link => Source::Link,
        () if owners.held.contains(&Resource::Descriptor(number)) && !status.is_file() => {
            Source::Library
        }
        () if is_stateless && number != 0 => return None,
        () if given.clone().any(|it| it == number) => Source::Launcher(number),
        () => given
            .find(|&it| it < 3)
            .map(Source::Launcher)
            .or(found.original.map(Source::Duplicate))?,
    })
}

fn target(
    found: &OpenDescriptor,
    name: &[u8],
    (flags, offset): (i32, u64),
    objects: &mut Objects,
) -> Result<Target> {
    let OpenDescriptor { number, status, .. } = *found;
    let path = Path::new(OsStr::from_bytes(name));
    let is_special = !path.is_absolute() || path.starts_with("/proc") || path.starts_with("/sys");
    let what = match status.kind {
        libc::S_IFREG if maps::is_nameless(name) && !is_special => {
            let (inode, len) = (status.stamp.identity.inode, status.stamp.len);
            return Ok(Target::Object(objects.add(inode, name, len, Kind::Stored)));
        }
        libc::S_IFREG if !is_special => {
            let how = Use::of(flags, offset, status.stamp.len);
            let noted = OpenFile::note(path, status.stamp, how).map(Target::File);
            return noted
                .map_err(|error| error!("cannot save its open file {}: {error}", path.display()));
        }
        libc::S_IFDIR if !is_special && !maps::is_nameless(name) => {
            return Ok(Target::Path(path.into()));
        }
        libc::S_IFCHR if STATELESS.contains(&status.device) => {
            return Ok(Target::Path(path.into()));
        }
        libc::S_IFSOCK => "a socket".into(),
        libc::S_IFIFO => "a pipe".into(),
        _ => describe_device(name),
    };
    Err(unrestorable(format_args!("has {what} open as descriptor {number}")))
}

/// Describes, for an error message, the device or kernel object that has this name in `/proc`.
pub fn describe_device(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    let gpus = ["/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel/", "/dev/dxg"];
    match name.strip_prefix("anon_inode:") {
        _ if gpus.iter().any(|start| name.starts_with(start)) => format!("a GPU, {name},"),
        _ if name.starts_with("/SYSV") => "System V shared memory".into(),
        Some(kind) => format!("the kernel's {}", kind.trim_matches(['[', ']'])),
        None => name.into(),
    }
}

/// The error for a rank that cannot be restored. `reason` completes a sentence that starts "it".
pub fn unrestorable(reason: impl std::fmt::Display) -> Error {
    error!(
        "it {reason}, which a restart cannot bring back; a program that needs that must name its \
         state with MPIX_Checkpoint_protect"
    )
}

/// Whether the process has a POSIX record lock, which closing any descriptor of the file releases.
pub fn has_posix_lock(gathered: &Gathered) -> bool {
    gathered.descriptors.iter().any(|found| {
        let info = String::from_utf8_lossy(gathered.text(found.info));
        info.lines().filter_map(lock).any(|lock| lock.command == Some(libc::F_SETLK))
    })
}

/// Parses a line of `fdinfo` such as `lock: 1: POSIX ADVISORY WRITE 812 08:01:77 0 EOF`.
fn lock(line: &str) -> Option<Lock> {
    let words = Vec::from_iter(line.strip_prefix("lock:")?.split_whitespace());
    let [_, kind, _, mode, _, _, start, last] = words[..] else { return None };
    let command = match kind {
        "FLOCK" => None,
        "POSIX" => Some(libc::F_SETLK),
        "OFDLCK" => Some(libc::F_OFD_SETLK),
        _ => return None,
    };
    let start: i64 = start.parse().ok()?;
    let len = last.parse().map_or(0, |last: i64| last - start + 1);
    Some(Lock { command, is_exclusive: mode == "WRITE", start, len })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_called_one() {
        assert_eq!(describe_device(b"/dev/nvidia0"), "a GPU, /dev/nvidia0,");
        assert_eq!(describe_device(b"anon_inode:[eventpoll]"), "the kernel's eventpoll");
    }
}
