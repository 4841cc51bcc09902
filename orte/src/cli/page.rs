//! The description of a program and its flags. Each program has one [`Page`], from which come its
//! `--help`, its manual page and its shell completions.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;

use opal::help::{Result, nearest};

use crate::error;

#[derive(Clone, Copy)]
pub struct Page {
    pub name: &'static str,
    /// What the program does, in a few words.
    pub summary: &'static str,
    /// What follows the program's name on a command line.
    pub usage: &'static str,
    pub about: &'static str,
    pub flags: &'static [Entry],
}

/// One flag of a program.
#[derive(Clone, Copy)]
pub struct Entry {
    /// The flag's spellings, separated by blanks, with the usual one first.
    spellings: &'static str,
    /// A placeholder for each value, separated by blanks.
    pub takes: &'static str,
    pub help: &'static str,
}

/// Flags under a title.
pub type Chapter = (&'static str, Vec<Entry>);

impl Entry {
    pub const VERSION: Self = Self::new("--version", "", "print the version");
    pub const HELP: Self = Self::new("--help -h", "", "print this text");

    pub const fn new(spellings: &'static str, takes: &'static str, help: &'static str) -> Self {
        Self { spellings, takes, help }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.spellings.split_whitespace()
    }

    pub fn usual_name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    pub fn values(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.takes.split_whitespace()
    }
}

/// The flag that has this name, whether that is written with one dash or two.
pub fn find<'a, T>(
    program: &str,
    name: &str,
    flags: impl Iterator<Item = &'a T> + Clone,
    entry: impl Fn(&T) -> &Entry,
) -> Result<&'a T> {
    let bare = |name: &'static str| name.trim_start_matches('-');
    let wanted = name.trim_start_matches('-');
    if let Some(flag) = flags.clone().find(|it| entry(it).names().any(|it| bare(it) == wanted)) {
        return Ok(flag);
    }
    let names = || flags.clone().flat_map(|flag| entry(flag).names());
    let meant = nearest(wanted, names().map(bare).filter(|known| known.len() > 1))
        .and_then(|near| names().find(|known| bare(known) == near));
    Err(match meant {
        Some(meant) => error!("there is no flag {name}; did you mean {meant}?"),
        None => error!("there is no flag {name}; {program} --help lists them"),
    })
}

impl Page {
    /// The usual spelling of the flag that `word` is, or `None` if it does not look like one.
    pub fn flag(&self, word: &str) -> Result<Option<&'static str>> {
        let found =
            word.starts_with('-').then(|| find(self.name, word, self.flags.iter(), |it| it));
        Ok(found.transpose()?.map(Entry::usual_name))
    }

    /// The lines that every help begins with.
    pub fn heading(&self) -> String {
        format!("Usage: {} {}\n{}\n", self.name, self.usage, self.about)
    }

    pub fn help(&self) -> String {
        let mut text = self.heading() + "\n";
        for flag in self.flags {
            let names = flag.names().enumerate().filter(|(at, name)| *at == 0 || name.len() == 2);
            let usage =
                format!("{} {}", Vec::from_iter(names.map(|it| it.1)).join(", "), flag.takes);
            let _ = writeln!(text, "  {usage:<25} {}", flag.help);
        }
        text
    }

    /// Answers `--version` or `--help`.
    pub fn answer(&self, flag: &str) -> ExitCode {
        let text = match flag {
            "--version" => format!("{} (Skein MPI) {}\n", self.name, env!("CARGO_PKG_VERSION")),
            _ => self.help(),
        };
        let _ = io::stdout().write_all(text.as_bytes());
        ExitCode::SUCCESS
    }
}
