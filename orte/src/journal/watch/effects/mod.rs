//! Works out what a held system call would do to files.

mod attributes;
mod names;

use std::ffi::c_long;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::os::fd::RawFd;
use std::path::PathBuf;

use nix::errno::Errno;

use super::caller::Caller;
use super::filter::{
    ARCHITECTURE, FOREIGN_CALLS, SYS_FCHMODAT2, SYS_REMOVEXATTRAT, SYS_SETXATTRAT,
};
use crate::journal::lease::ATTACH;
use crate::journal::recorder::NameChange;
use crate::sys::inode::Status;

/// The kernel's limits on the bytes and on the buffers of one write.
const LONGEST_WRITE: u64 = 0x7fff_f000;
const BUFFERS: u64 = 1024;

const CWD: RawFd = libc::AT_FDCWD;

/// The place in a file at which a write begins.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    At(u64),
    /// At the descriptor's offset, which has this value unless another write comes first.
    Current(u64),
    End,
}

#[derive(Debug)]
pub enum Effect {
    Name(PathBuf, NameChange),
    /// The file behind this path changes, in this range of its bytes.
    Change(PathBuf, Range<u64>),
    /// The mode, owner or times of the file behind this path are set.
    Set(PathBuf),
    /// With `may_lease`, later writes through the descriptor are like this one.
    Write {
        descriptor: RawFd,
        place: Place,
        len: u64,
        may_lease: bool,
    },
    /// A write to a pipe, a socket or anything else that is not a named regular file.
    Stream(RawFd),
    /// These bytes of the file behind this path may change until they are unmapped.
    Map(PathBuf, Range<u64>),
    /// The mapping at this address comes to have this length.
    Remap(u64, u64),
    /// The extended attributes or the flags of the file behind this path change.
    Attributes(PathBuf),
    /// These descriptors may now lead elsewhere or have other flags, so their leases must end.
    Invalidate(RangeInclusive<RawFd>),
    /// A descriptor is created. Closing is not watched, so its number may still have a lease.
    Open,
    Attach,
    /// The call must fail with this error. In the kernel it might succeed after all, unrecorded.
    Fail(Errno),
}

struct Call {
    caller: Caller,
    arguments: [u64; 6],
    effects: Vec<Effect>,
}

/// The effects of a held call. An error means that they cannot be known.
pub fn of(caller: Caller, data: &libc::seccomp_data) -> io::Result<Vec<Effect>> {
    use Errno::*;
    if data.arch != ARCHITECTURE || data.nr as u32 >= FOREIGN_CALLS {
        return Err(io::Error::other("it has run a 32-bit program"));
    }
    let mut call = Call { caller, arguments: data.args, effects: Vec::new() };
    let Err(error) = call.decode(data.nr.into()) else { return Ok(call.effects) };
    // The call will fail with the same error, unless the caller sees other files than we do.
    let fails_anyway = match error.raw_os_error().map(Errno::from_raw) {
        Some(EFAULT | ELOOP) => true,
        Some(ENOENT | ENOTDIR | ESTALE | EACCES | ENAMETOOLONG) => caller.shares_our_root(),
        _ => false,
    };
    if fails_anyway || caller.is_dead() { Ok(call.effects) } else { Err(error) }
}

impl Call {
    fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    fn has(&self, index: usize, flag: i32) -> bool {
        self.int(index) & flag != 0
    }

    /// Whether the flags in the argument with this index let the call follow a symbolic link.
    fn follows(&self, index: usize) -> bool {
        !self.has(index, libc::AT_SYMLINK_NOFOLLOW)
    }

    fn decode(&mut self, number: c_long) -> io::Result<()> {
        let ([_, b, c, d, e, _], first) = (self.arguments, self.int(0));
        let own = self.caller.handle(first);
        match number {
            libc::SYS_write if first == ATTACH => self.effects.push(Effect::Attach),
            libc::SYS_write => self.write(first, None, c, Some(0))?,
            libc::SYS_pwrite64 => self.write(first, Some(d), c, Some(0))?,
            libc::SYS_writev => self.write(first, None, self.total(b, c)?, Some(0))?,
            libc::SYS_pwritev => self.write(first, Some(d), self.total(b, c)?, Some(0))?,
            libc::SYS_pwritev2 => {
                let offset = Some(d).filter(|&it| it != u64::MAX);
                self.write(first, offset, self.total(b, c)?, Some(self.int(5)))?;
            }
            libc::SYS_sendfile => self.write(first, None, d, None)?,
            libc::SYS_copy_file_range | libc::SYS_splice => {
                let offset = (d != 0).then(|| self.caller.words(d, 1)).transpose()?;
                self.write(self.int(2), offset.map(|words| words[0]), e, None)?;
            }
            libc::SYS_io_submit => self.submit(b, c)?,
            libc::SYS_ioctl if b as u32 == libc::FICLONE as u32 => self.change(own, 0..u64::MAX),
            libc::SYS_ioctl if b as u32 == libc::FS_IOC_SETFLAGS as u32 => {
                if attributes::flags(&own).ok() != Some(self.caller.bytes(c, size_of::<u32>())?) {
                    self.effects.push(Effect::Attributes(own));
                }
            }
            libc::SYS_ioctl => {
                let [_, _, len, offset] = self.caller.words(c, 4)?[..] else { return Ok(()) };
                let end = if len == 0 { u64::MAX } else { offset.saturating_add(len) };
                self.change(own, offset..end);
            }
            libc::SYS_fallocate
                if self.has(1, libc::FALLOC_FL_COLLAPSE_RANGE | libc::FALLOC_FL_INSERT_RANGE) =>
            {
                self.change(own, c..u64::MAX);
            }
            libc::SYS_fallocate
                if self.has(1, !(libc::FALLOC_FL_KEEP_SIZE | libc::FALLOC_FL_UNSHARE_RANGE)) =>
            {
                self.change(own, c..c.saturating_add(d));
            }
            libc::SYS_fallocate => {
                let len = Status::behind(&own)?.stamp.len;
                let grows = !self.has(1, libc::FALLOC_FL_KEEP_SIZE);
                self.change(own, len..if grows { c.saturating_add(d).max(len) } else { len });
            }
            libc::SYS_ftruncate => self.resize(own, b)?,
            libc::SYS_truncate => self.path(CWD, 0, true).and_then(|path| self.resize(path, b))?,
            libc::SYS_mmap => self.map()?,
            libc::SYS_mremap => self.effects.push(Effect::Remap(self.arguments[0], c)),

            libc::SYS_openat => self.open(first, 1, self.int(2))?,
            libc::SYS_openat2 => self.open(first, 1, self.caller.words(c, 1)?[0] as i32)?,
            libc::SYS_mknodat | libc::SYS_mkdirat => self.make(first, 1)?,
            libc::SYS_symlinkat => self.make(self.int(1), 2)?,
            libc::SYS_bind => self.bind(b, c)?,
            libc::SYS_linkat => {
                self.link((first, 1), (self.int(2), 3), self.has(4, libc::AT_SYMLINK_FOLLOW))?
            }
            libc::SYS_unlinkat => self.delete(first, 1)?,
            libc::SYS_renameat => self.rename((first, 1), (self.int(2), 3), 0)?,
            libc::SYS_renameat2 => self.rename((first, 1), (self.int(2), 3), e as u32)?,

            libc::SYS_fchmod | libc::SYS_fchown => self.set(own)?,
            libc::SYS_fchmodat => self.set_at(first, 1, true)?,
            SYS_FCHMODAT2 | libc::SYS_utimensat => self.set_at(first, 1, self.follows(3))?,
            libc::SYS_fchownat => self.set_at(first, 1, self.follows(4))?,
            libc::SYS_fsetxattr => self.attribute(own, b, Some((c, d)))?,
            libc::SYS_fremovexattr => self.attribute(own, b, None)?,
            libc::SYS_setxattr
            | libc::SYS_lsetxattr
            | libc::SYS_removexattr
            | libc::SYS_lremovexattr => {
                let follows = matches!(number, libc::SYS_setxattr | libc::SYS_removexattr);
                let sets = matches!(number, libc::SYS_setxattr | libc::SYS_lsetxattr);
                let path = self.path(CWD, 0, follows)?;
                self.attribute(path, b, sets.then_some((c, d)))?;
            }
            SYS_SETXATTRAT | SYS_REMOVEXATTRAT => {
                let path = self.path(first, 1, self.follows(2))?;
                let value =
                    (number == SYS_SETXATTRAT).then(|| self.caller.words(e, 2)).transpose()?;
                self.attribute(path, d, value.map(|words| (words[0], (words[1] as u32).into())))?;
            }

            libc::SYS_fcntl if self.int(1) == libc::F_SETFL => self.invalidate(0..=RawFd::MAX),
            libc::SYS_fcntl | libc::SYS_dup => self.effects.push(Effect::Open),
            libc::SYS_dup3 => self.invalidate(self.int(1)..=self.int(1)),
            libc::SYS_close_range => {
                self.invalidate(first..=(b as u32).min(RawFd::MAX as u32) as RawFd)
            }
            #[cfg(target_arch = "x86_64")]
            _ => self.decode_older(number)?,
            #[cfg(not(target_arch = "x86_64"))]
            _ => {}
        }
        Ok(())
    }

    /// Decodes the calls that x86-64 has and newer architectures lack.
    #[cfg(target_arch = "x86_64")]
    fn decode_older(&mut self, number: c_long) -> io::Result<()> {
        match number {
            libc::SYS_open => self.open(CWD, 0, self.int(1)),
            libc::SYS_creat => self.open(CWD, 0, libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC),
            libc::SYS_mknod | libc::SYS_mkdir => self.make(CWD, 0),
            libc::SYS_symlink => self.make(CWD, 1),
            libc::SYS_link => self.link((CWD, 0), (CWD, 1), false),
            libc::SYS_unlink | libc::SYS_rmdir => self.delete(CWD, 0),
            libc::SYS_rename => self.rename((CWD, 0), (CWD, 1), 0),
            libc::SYS_chmod | libc::SYS_chown | libc::SYS_utime | libc::SYS_utimes => {
                self.set_at(CWD, 0, true)
            }
            libc::SYS_lchown => self.set_at(CWD, 0, false),
            libc::SYS_futimesat => self.set_at(self.int(0), 1, true),
            libc::SYS_dup2 => self.decode(libc::SYS_dup3),
            _ => Ok(()),
        }
    }

    fn invalidate(&mut self, descriptors: RangeInclusive<RawFd>) {
        self.effects.push(Effect::Invalidate(descriptors));
    }

    fn change(&mut self, handle: PathBuf, range: Range<u64>) {
        self.effects.push(Effect::Change(handle, range));
    }

    /// Makes the call fail with `errno`. The returned `EFAULT` ends the decoding, and marks no gap.
    fn fail<T>(&mut self, errno: Errno) -> io::Result<T> {
        if self.caller.shares_our_root() {
            self.effects = vec![Effect::Fail(errno)];
        }
        Err(Errno::EFAULT.into())
    }

    /// Resolves the path in the argument with this index. A null pointer stands for `from` itself.
    fn path(&mut self, from: RawFd, index: usize, follows: bool) -> io::Result<PathBuf> {
        let address = Some(self.arguments[index]).filter(|&it| it != 0);
        let path = address.map(|it| self.caller.string(it)).transpose()?.unwrap_or_default();
        match self.caller.resolve(from, &path, follows) {
            _ if from == CWD && path.as_os_str().is_empty() => Err(Errno::EFAULT.into()),
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && self.caller.shares_our_root() =>
            {
                self.fail(Errno::ENOENT)
            }
            outcome => outcome,
        }
    }

    /// The sum of the lengths in an array of `iovec`.
    fn total(&self, address: u64, count: u64) -> io::Result<u64> {
        let words = self.caller.words(address, 2 * count.min(BUFFERS) as usize)?;
        Ok(words.iter().skip(1).step_by(2).fold(0, |sum, &len| len.saturating_add(sum)))
    }

    /// Adds a write's effect. `flags` are those of `pwritev2`, or `None` if no lease covers the call.
    fn write(
        &mut self,
        descriptor: RawFd,
        offset: Option<u64>,
        len: u64,
        flags: Option<i32>,
    ) -> io::Result<()> {
        let status = Status::cached(&self.caller.handle(descriptor))?;
        if !status.is_file() || status.links == 0 {
            self.effects.extend(flags.map(|_| Effect::Stream(descriptor)));
            return Ok(());
        }
        let description = self.caller.description(descriptor)?;
        let has = |flag| flags.is_some_and(|flags| flags & flag != 0);
        let appends = description.flags & libc::O_APPEND != 0 && !has(libc::RWF_NOAPPEND);
        let place = match offset {
            _ if appends || has(libc::RWF_APPEND) => Place::End,
            offset => offset.map_or(Place::Current(description.offset), Place::At),
        };
        if description.flags & libc::O_ACCMODE != libc::O_RDONLY {
            let (len, may_lease) = (len.min(LONGEST_WRITE), flags == Some(0));
            self.effects.push(Effect::Write { descriptor, place, len, may_lease });
        }
        Ok(())
    }

    /// Adds the writes of an `io_submit`, whose array of pointers to requests is at `address`.
    fn submit(&mut self, count: u64, address: u64) -> io::Result<()> {
        const WRITE: u16 = 1;
        const GATHER: u16 = 8;
        for request in self.caller.words(address, count.min(1 << 16) as usize)? {
            let [_, _, what, buffer, len, offset] = self.caller.words(request, 6)?[..] else {
                break;
            };
            let len = match what as u16 {
                WRITE => len,
                GATHER => self.total(buffer, len)?,
                _ => continue,
            };
            self.write((what >> 32) as RawFd, Some(offset), len, None)?;
        }
        Ok(())
    }

    fn resize(&mut self, handle: PathBuf, len: u64) -> io::Result<()> {
        let now = Status::behind(&handle)?.stamp.len;
        self.change(handle, len.min(now)..len.max(now));
        Ok(())
    }

    /// Adds the effect of an `mmap`. Even a read-only mapping counts if its descriptor is writable,
    /// since `mprotect` can change it unseen.
    fn map(&mut self) -> io::Result<()> {
        let ([_, len, .., offset], descriptor) = (self.arguments, self.int(4));
        if self.caller.description(descriptor)?.flags & libc::O_ACCMODE == libc::O_RDWR {
            let range = offset..offset.saturating_add(len);
            self.effects.push(Effect::Map(self.caller.handle(descriptor), range));
        }
        Ok(())
    }
}
