//! Counts, lists and text that every layer shares. Knows nothing of jobs or of the host.

pub mod nodelist;
pub mod samples;

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use opal::help::Result;

use crate::error;

/// The most ranks in a job, and the most slots on a host.
pub const RANK_LIMIT: u32 = 1 << 16;
/// The most hosts in an allocation.
pub const NODE_LIMIT: usize = 1 << 16;

/// Reads a number of ranks, slots or CPUs.
pub fn count(text: &str) -> Result<u32> {
    let number = text.trim().parse().ok().filter(|number| (1..=RANK_LIMIT).contains(number));
    number
        .ok_or_else(|| error!("\"{text:.40}\" is no count; write a number from 1 to {RANK_LIMIT}"))
}

/// A count with its noun: "1 slot", "2 slots".
pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes a line to standard error after the name of `program`. It takes one write, so that the
/// lines of several processes do not mix.
pub fn say(program: &str, message: impl Display) {
    let _ = io::stderr().write_all(format!("{program}: {message}\n").as_bytes());
}

/// Seeded damage to the input of parsers.
#[cfg(test)]
pub fn mutations(sample: &str) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(sample.len() as u64);
    let letters: Vec<char> = sample.chars().chain("é\0-09 \n".chars()).collect();
    (0..1500).map(move |_| {
        let mut text: Vec<char> = sample.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=text.len());
            match random.u8(..8) {
                0 => text.truncate(at),
                1 => drop(text.splice(at..at, "4294967295".chars())),
                2..5 if at < text.len() => drop(text.remove(at)),
                _ => text.insert(at, letters[random.usize(..letters.len())]),
            }
        }
        text.into_iter().collect()
    })
}

/// Locks a mutex, even if a thread has panicked while it held the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Splits `NAME=VALUE` at its first `=`. A word without one is a name with no value.
pub fn split_assignment(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}
