//! Which processes a process descends from, as `/proc` tells.

use std::os::fd::AsFd;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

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
