//! How a daemon learns who it is and where the head listens, and how it reports an error before it
//! has reached the head. Knows nothing of ssh or Slurm.
//!
//! A launcher runs `/bin/sh` with a script on its standard input, so no login shell parses our
//! paths, and no command line shows the key. A launcher that passes no input needs an `invitation`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use opal::help::Result;
use opal::net::hex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::proto;
use crate::proto::Key;
use crate::proto::name::JobId;

/// The release, and the version of the ticket and of the messages between head and daemon.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/7");
const NUMBER_VARIABLE: &str = "SKEIN_DAEMON";
const TICKET_VARIABLE: &str = "SKEIN_TICKET";
/// The prefix of a daemon's error lines, which sets them apart from a login script's output.
const MARK: &str = "skein-orted ";

/// What all the daemons of a job start with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub job: JobId,
    pub key: Key,
    pub head: String,
    /// How long either end may be silent.
    pub silence: Duration,
    /// The parameters that do not come from a host's own files. A later one overrides an earlier one.
    pub parameters: Vec<(String, String)>,
    /// The daemon's command.
    pub orted: Vec<OsString>,
    /// The signals that a daemon tells the head of.
    pub signals: Vec<i32>,
    /// Whether `mpirun` runs in a scheduler's job.
    pub is_scheduled: bool,
}

impl Ticket {
    /// The script that starts daemon `number`, and reports if it dies.
    pub fn script_for(&self, number: u32) -> Vec<u8> {
        let epilogue = format!(" || echo \"{MARK}$n: the daemon ended with status $?\" >&2");
        self.script(format!("n={number}").as_bytes(), "", &epilogue)
    }

    /// The script that becomes the daemon of whichever of these hosts the shell's `variable` names.
    pub fn script_by_name<'a>(
        &self,
        variable: &str,
        hosts: impl Iterator<Item = (u32, &'a str)>,
    ) -> Vec<u8> {
        let mut choice = format!("case ${variable} in\n").into_bytes();
        for (number, name) in hosts {
            let (name, arm) = (quoted(name.as_ref()), format!(".*) n={number};;\n"));
            choice.extend([&name[..], b"|", &name, arm.as_bytes()].concat());
        }
        choice.extend(
            format!("*) echo \"${variable} is not in the job\" >&2; exit 1;; esac").bytes(),
        );
        self.script(&choice, "exec ", "")
    }

    fn script(&self, choose_number: &[u8], before: &str, after: &str) -> Vec<u8> {
        let word = to_word(self);
        let words: Vec<_> = self.orted.iter().map(|word| quoted(word)).collect();
        let middle = format!(
            "\ncommand -v \"$1\" >/dev/null || {{ printf '{MARK}%s: %s is not there; install Skein \
             MPI at that path, or name its place with --prefix\\n' $n \"$1\" >&2; exit 127; }}\n\
             export {NUMBER_VARIABLE}=$n {TICKET_VARIABLE}={word}\n\
             {before}\"$@\"{after}\nexit; }}\n"
        );
        // The braces make the shell read the whole script before it runs any, and nothing after it.
        [b"{ set -- ", &words.join(&b' ')[..], b"\n", choose_number, middle.as_bytes()].concat()
    }

    /// The ticket that the script gave this process.
    pub fn received() -> Result<Self> {
        from_word(&std::env::var(TICKET_VARIABLE).unwrap_or_default(), TICKET_VARIABLE)
    }
}

/// A value and our version, as one word that needs no quotes.
pub fn to_word(value: &impl Serialize) -> String {
    format!("{VERSION}:{}", hex::encode(&proto::to_bytes(value)))
}

/// Decodes a word from [`to_word`]. `place` names its source in an error.
pub fn from_word<T: DeserializeOwned>(word: &str, place: &str) -> Result<T> {
    let damaged = || error!("{place} is damaged; the launch agent must pass it on");
    let (version, digits) = word.split_once(':').ok_or_else(damaged)?;
    if version != VERSION {
        return Err(error!(
            "orted is version {VERSION} and mpirun {version}; install one release on all hosts"
        ));
    }
    hex::decode(digits).and_then(|bytes| postcard::from_bytes(&bytes).ok()).ok_or_else(damaged)
}

/// This daemon's number, if a script started it.
pub fn own_number() -> Option<u32> {
    std::env::var(NUMBER_VARIABLE).ok()?.parse().ok()
}

/// The line that daemon `number` writes to standard error when it gives up.
pub fn error_line(number: u32, why: impl std::fmt::Display) -> String {
    format!("{MARK}{number}: {why}\n")
}

/// Finds the first `error_line` in a launcher's output, and returns its daemon's number and reason.
pub fn find_error_line(said: &str) -> Option<(u32, &str)> {
    said.lines().find_map(|line| {
        let (number, why) = line.split_once(MARK)?.1.split_once(": ")?;
        Some((number.parse().ok()?, why))
    })
}

/// Quotes any bytes as one word for `sh`.
pub fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_foreign_ticket_is_refused() {
        let parse = |word: &str| from_word::<Ticket>(word, "it");
        assert!(parse("9.9/9:00").unwrap_err().to_string().contains("one release"));
        for text in ["", ":", &format!("{VERSION}:"), &format!("{VERSION}:ffé0")] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_complaint_is_found_among_chatter() {
        let said = format!("Welcome\nquota: 9%{}{}", error_line(7, "a: b"), error_line(7, "later"));
        assert_eq!(find_error_line(&said), Some((7, "a: b")));
        assert_eq!(find_error_line("Welcome\n"), None);
    }
}
