//! Which processes a process descends from, as `/proc` tells.
//!
//! A rank's children inherit its variables. So a process that has joined a job keeps a nameless file
//! open as a mark, and a process that finds the mark in one of its ancestors is not the rank.

use std::fs::File;
use std::os::fd::AsFd;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use opal::sys::registry::Held;

/// The parent of `pid`, then that one's parent, and so on for as far as they can be seen.
pub fn ancestors(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(parent(pid), |&pid| parent(pid))
}

fn parent(pid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent.trim().parse().ok().filter(|&parent| parent != 0)
}

/// The process that made the other end of a Unix socket. It is 0 if that is outside our namespace.
pub fn peer(socket: impl AsFd) -> Option<u32> {
    getsockopt(&socket, PeerCredentials).ok().map(|peer| peer.pid() as u32)
}

/// Marks this process for as long as the file stays open.
pub fn mark(name: &str) -> Option<Held<File>> {
    Some(Held::new(File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC).ok()?)))
}

pub fn has_mark(pid: u32, name: &str) -> bool {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
    let mut files = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    files.any(|file| file.to_string_lossy().contains(name))
}
