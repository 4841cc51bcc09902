//! The effects of the calls that make, move or delete names.

use std::ffi::OsStr;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::super::caller::name_behind;
use super::{CWD, Call, Effect};
use crate::journal::record::Node;
use crate::journal::recorder::NameChange;

impl Call {
    pub(super) fn open(&mut self, from: RawFd, index: usize, flags: i32) -> io::Result<()> {
        self.effects.push(Effect::Open);
        let has = |flag| flags & flag == flag;
        if !has(libc::O_CREAT) && !has(libc::O_TRUNC) || has(libc::O_PATH) {
            return Ok(());
        }
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        let path = self.path(from, index, !is_exclusive && !has(libc::O_NOFOLLOW))?;
        match Node::at(&path)?.0 {
            Node::Absent if has(libc::O_CREAT) => {
                self.effects.push(Effect::Name(path, NameChange::Create))
            }
            _ if is_exclusive => self.fail(Errno::EEXIST)?,
            _ if has(libc::O_TRUNC) => self.resize(path, 0)?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn make(&mut self, from: RawFd, index: usize) -> io::Result<()> {
        let path = self.path(from, index, false)?;
        if Node::at(&path)?.0 != Node::Absent {
            return self.fail(Errno::EEXIST);
        }
        self.effects.push(Effect::Name(path, NameChange::Other));
        Ok(())
    }

    pub(super) fn bind(&mut self, address: u64, len: u64) -> io::Result<()> {
        let bytes = self
            .caller
            .bytes(address, (len as u32 as usize).min(size_of::<libc::sockaddr_un>()))?;
        let rest = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
        if let Some(path) = rest.split(|&byte| byte == 0).next().filter(|it| !it.is_empty()) {
            let path = self.caller.resolve(CWD, OsStr::from_bytes(path).as_ref(), false)?;
            self.effects.push(Effect::Name(path, NameChange::Other));
        }
        Ok(())
    }

    /// Resolves a path argument that must exist, and returns what is there.
    fn existing(
        &mut self,
        (from, index): (RawFd, usize),
        follows: bool,
    ) -> io::Result<(PathBuf, Node)> {
        let path = self.path(from, index, follows)?;
        match Node::at(&path)?.0 {
            Node::Absent => self.fail(Errno::ENOENT),
            node => Ok((path, node)),
        }
    }

    pub(super) fn link(
        &mut self,
        old: (RawFd, usize),
        new: (RawFd, usize),
        follows: bool,
    ) -> io::Result<()> {
        let (old, _) = self.existing(old, follows)?;
        self.make(new.0, new.1)?;
        match name_behind(&old)? {
            // The history needs the old name to find the file once the new name has gone.
            Some(old) => self.effects.push(Effect::Name(old, NameChange::Link)),
            None => self.invalidate(0..=RawFd::MAX),
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, from: RawFd, index: usize) -> io::Result<()> {
        let (path, _) = self.existing((from, index), false)?;
        self.effects.push(Effect::Name(path, NameChange::Delete));
        Ok(())
    }

    pub(super) fn rename(
        &mut self,
        old: (RawFd, usize),
        new: (RawFd, usize),
        flags: u32,
    ) -> io::Result<()> {
        let ((old, node), new) = (self.existing(old, false)?, self.path(new.0, new.1, false)?);
        let exchanges = flags & libc::RENAME_EXCHANGE != 0;
        let how = if flags == 0 { NameChange::Replace } else { NameChange::Other };
        let left = if exchanges { NameChange::Other } else { NameChange::MoveAway };
        self.effects.extend([Effect::Name(old.clone(), left), Effect::Name(new.clone(), how)]);
        if node.is_directory() {
            self.rename_contents(&old, &new)?;
        }
        if exchanges && Node::at(&new)?.0.is_directory() {
            self.rename_contents(&new, &old)?;
        }
        Ok(())
    }

    fn rename_contents(&mut self, old: &Path, new: &Path) -> io::Result<()> {
        let unlisted = |error| io::Error::other(format!("cannot list {}: {error}", old.display()));
        for entry in old.read_dir().map_err(unlisted)? {
            let entry = entry.map_err(unlisted)?;
            let (old, new) = (entry.path(), new.join(entry.file_name()));
            self.effects
                .extend([&old, &new].map(|path| Effect::Name(path.clone(), NameChange::Other)));
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.rename_contents(&old, &new)?;
            }
        }
        Ok(())
    }
}
