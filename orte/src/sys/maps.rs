//! Reads the kernel's lists of a process's mappings. Only [`path_of`] allocates.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Whole processes are saved on x86-64 alone, where a page has no other size.
pub const PAGE: usize = 4096;

/// A line of `maps`, with what `smaps` adds to it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Area<'a> {
    pub range: Range<usize>,
    /// The `PROT_*` bits, as `mmap` takes them.
    pub protection: i32,
    pub is_shared: bool,
    pub offset: u64,
    pub inode: u64,
    pub name: &'a [u8],
    details: &'a [u8],
}

impl<'a> Area<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let (start, end) = field()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let (mode, offset, _device, inode) = (field()?, field()?, field()?, field()?);
        let bit = |letter, bit| if mode.contains(letter) { bit } else { 0 };
        Some(Self {
            range,
            protection: bit('r', libc::PROT_READ)
                | bit('w', libc::PROT_WRITE)
                | bit('x', libc::PROT_EXEC),
            is_shared: mode.ends_with('s'),
            offset: u64::from_str_radix(offset, 16).ok()?,
            inode: inode.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start(),
            details: &[],
        })
    }

    fn detail(&self, key: &str) -> Option<&'a str> {
        let value = |line: &'a [u8]| str::from_utf8(line.strip_prefix(key.as_bytes())?).ok();
        self.details.split(|&byte| byte == b'\n').find_map(value)
    }

    /// Whether `smaps` lists this two-letter flag.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.detail("VmFlags:").is_some_and(|flags| flags.split(' ').any(|it| it == flag))
    }

    /// False if `smaps` shows that no page of the area was ever written.
    pub fn may_be_written(&self) -> bool {
        ["Anonymous:", "Swap:"]
            .iter()
            .any(|key| self.detail(key).is_none_or(|it| it.trim() != "0 kB"))
    }

    /// Whether the kernel gives this area to every process.
    pub fn is_kernels(&self) -> bool {
        self.name.starts_with(b"[v") || self.name == b"[uprobes]"
    }

    /// Whether the area maps a device, or some other object of the kernel that is not a file.
    pub fn is_special(&self) -> bool {
        let is_memory = self.name.starts_with(b"/dev/shm/") || self.name.starts_with(b"/dev/zero");
        (self.name.starts_with(b"/dev/") && !is_memory)
            || [&b"/SYSV"[..], b"/[aio]", b"/sys/", b"anon_inode:", b"socket:"]
                .iter()
                .any(|start| self.name.starts_with(start))
    }
}

/// The path that `maps` has for a file.
pub fn path_of(name: &[u8]) -> PathBuf {
    let mut parts = name.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        path.extend(part.strip_prefix(b"012").map_or([b"\\", part], |rest| [b"\n", rest]).concat());
    }
    OsStr::from_bytes(&path).into()
}

/// Whether the file of this name in `/proc` is in no directory, or in one only because NFS keeps
/// it there until it is closed.
pub fn is_nameless(name: &[u8]) -> bool {
    let last = name.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_kept = last
        .strip_prefix(b".nfs")
        .is_some_and(|it| it.len() == 24 && it.iter().all(u8::is_ascii_hexdigit));
    is_kept || name.ends_with(b" (deleted)") || name.starts_with(b"[anon_shmem:")
}

/// Whether this is a cache of users' names that a daemon keeps changing. glibc goes on with an old
/// copy, and asks the daemon once that has expired.
pub fn is_name_cache(name: &[u8]) -> bool {
    let places = ["/var/lib/sss/mc/", "/var/db/nscd/", "/var/cache/nscd/", "/var/lib/nscd/"];
    places.iter().any(|place| name.starts_with(place.as_bytes()))
}

/// The areas in the text of `maps` or `smaps`.
pub fn areas(mut text: &[u8]) -> impl Iterator<Item = Area<'_>> + Clone {
    let line_len = |text: &[u8]| text.iter().position(|&byte| byte == b'\n');
    std::iter::from_fn(move || {
        let len = line_len(text)?;
        let (area, rest) = (Area::parse(&text[..len])?, &text[len + 1..]);
        text = rest;
        while text.first().is_some_and(u8::is_ascii_uppercase) {
            text = &text[line_len(text)? + 1..];
        }
        Some(Area { details: &rest[..rest.len() - text.len()], ..area })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_spaces_and_details_stay_with_their_area() {
        let text = b"1000-3000 r-xp 00002000 08:01 77      /a \xff b (deleted)\n\
            Anonymous:   0 kB\nSwap:  0 kB\nSwapPss: 4 kB\nVmFlags: rd ex \n\
            a000-b000 rw-s 00000000 00:00 0 \nAnonymous: 4 kB\nSwap: 0 kB\nVmFlags: rd gd \n";
        let [file, other] = &Vec::from_iter(areas(text))[..] else { panic!("not two areas") };
        assert_eq!((&file.range, file.offset, file.inode), (&(0x1000..0x3000), 0x2000, 77));
        assert_eq!(file.name, b"/a \xff b (deleted)");
        assert!(is_nameless(file.name) && !file.may_be_written() && !file.has_flag("gd"));
        assert!(is_nameless(b"/d/.nfs000000000012ab3400000007") && !is_nameless(b"/d/.nfsrc"));
        assert!(other.name.is_empty() && other.is_shared);
        assert!(other.may_be_written() && other.has_flag("gd"));
    }
}
