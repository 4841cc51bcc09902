//! The PMI server that a process finds in its environment, and whether that is meant for it.

use std::env;
use std::fs::File;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::parent_id;
use std::sync::OnceLock;

use opal::sys::registry::Held;

use crate::sys::ancestry;

static ACCEPTED: OnceLock<RawFd> = OnceLock::new();

/// Whether a launcher has offered this process a server.
pub fn is_offered() -> bool {
    ["PMI_FD", "PMI_PORT"].iter().any(|name| env::var_os(name).is_some())
}

/// The descriptor that `PMI_FD` names and the process that serves it, if it is an open socket.
fn inherited() -> Option<(RawFd, u32)> {
    let named = || env::var("PMI_FD").ok()?.trim().parse().ok().filter(|&number| number >= 0);
    let number = accepted().or_else(named)?;
    // SAFETY: it is only asked about, which fails harmlessly if the number is not open.
    Some((number, ancestry::peer(unsafe { BorrowedFd::borrow_raw(number) })?))
}

/// A copy of the socket that `PMI_FD` names, if a process of our own user serves it.
pub fn offered_socket() -> Option<std::os::unix::net::UnixStream> {
    // SAFETY: it is open, and stays so until it is declined.
    let socket = unsafe { BorrowedFd::borrow_raw(inherited()?.0) };
    crate::sys::is_own_user(&socket).then(|| socket.try_clone_to_owned().ok())?.map(Into::into)
}

/// Closes the inherited socket and removes `PMI_FD`, unless a process other than `launcher` serves it.
/// A program on another MPI library that this one starts then runs as a job of its own.
pub fn decline_offer_of(launcher: Option<u32>) {
    match inherited() {
        Some((_, server)) if Some(server) != launcher => return,
        // SAFETY: the launcher left this socket for the MPI library, which we are.
        Some((number, _)) => _ = unsafe { libc::close(number) },
        None => {}
    }
    // SAFETY: the C library frees nothing when it removes a variable, so no reader is left with a
    // dangling pointer. Other MPI libraries also change the environment when they start.
    unsafe { env::remove_var("PMI_FD") };
}

/// Hides the socket's `number` from descendants, in which that number may be a file. Other MPI
/// libraries take -1 to mean that there is no server, and ours looks for a rank among the
/// ancestors.
pub(super) fn accept(number: RawFd) {
    ACCEPTED.get_or_init(|| number);
    // SAFETY: the variable exists, so the C library replaces one pointer and frees nothing.
    unsafe { env::set_var("PMI_FD", "-1") };
}

/// The number that `PMI_FD` had when this process first joined.
pub(super) fn accepted() -> Option<RawFd> {
    ACCEPTED.get().copied()
}

/// Whether this process has a socket to a server that is one of its ancestors.
pub fn is_offered_by_an_ancestor() -> bool {
    inherited().is_some_and(|(_, server)| ancestors().any(|pid| pid == server))
}

/// Whether a process between this one and the launcher has joined the job.
pub fn descends_from_a_rank() -> bool {
    let (server, mark) = (inherited().map(|(_, server)| server), mark_name());
    ancestors().take_while(|&pid| Some(pid) != server).any(|pid| ancestry::has_mark(pid, &mark))
}

/// Marks this process as a rank for as long as the file stays open.
pub(super) fn mark() -> Option<Held<File>> {
    ancestry::mark(&mark_name())
}

/// The name includes the port, which tells one launcher's ranks from those of a nested launcher.
fn mark_name() -> String {
    format!("pmi-rank-of-skein[{:.200}]", env::var("PMI_PORT").unwrap_or_default())
}

/// The ancestors, read lazily: a rank's parent is usually the launcher, which ends the search.
fn ancestors() -> impl Iterator<Item = u32> {
    let parent = parent_id();
    [parent].into_iter().chain([parent].into_iter().flat_map(ancestry::ancestors))
}
