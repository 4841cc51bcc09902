//! The command line: its grammar, its flags and their help. Knows nothing of hosts or processes.

mod flags;
mod options;
mod values;

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use opal::help::Result;

use self::flags::SECTIONS;
pub use self::options::{App, Environment, Hosts, Options, Output, Query, split_file};
use self::values::Values;
pub use self::values::{RANK_LIMIT, count, seconds};
use crate::error;
use crate::manual::{self, Chapter, Page};
use crate::restart::record;

pub const PAGE: Page = Page {
    name: "mpirun",
    summary: "start a parallel job",
    usage: "[FLAGS] PROGRAM [ARGUMENTS] [: [FLAGS] PROGRAM [ARGUMENTS]]...",
    about: "Starts a parallel job, as in: mpirun -n 4 ./solver input.dat",
    flags: &[],
};

/// Every flag, by topic.
pub fn chapters() -> Vec<Chapter> {
    SECTIONS.iter().map(|it| (it.title, it.flags.iter().map(|flag| flag.entry).collect())).collect()
}

/// Reads the arguments that follow the program's own name.
pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Options> {
    let mut options = Options::default();
    read(&mut options, words)?;
    Ok(options)
}

/// Adds the flags and programs of `words` to `options`.
pub fn read(options: &mut Options, words: impl IntoIterator<Item = OsString>) -> Result<()> {
    let mut words = words.into_iter();
    while options.query.is_none()
        && let Some(word) = words.next()
    {
        if word == ":" {
            return Err(error!(
                "no program comes before \":\"; write FLAGS PROGRAM : FLAGS PROGRAM"
            ));
        }
        if word != "--" && word.as_bytes().starts_with(b"-") {
            apply(options, &word, &mut words)?;
            continue;
        }
        let program = Some(word).filter(|word| word != "--");
        let arguments = words.by_ref().take_while(|word| word != ":");
        options.next.argv = program.into_iter().chain(arguments).collect();
        if !options.next.argv.is_empty() {
            options.apps.push(std::mem::take(&mut options.next));
        }
    }
    Ok(())
}

/// Applies one flag, which takes its values from after its `=` and from `rest`.
fn apply(options: &mut Options, word: &OsStr, rest: impl Iterator<Item = OsString>) -> Result<()> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let attached = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
    let flags = SECTIONS.iter().flat_map(|section| section.flags);
    let flag = manual::find(PAGE.name, &name, flags, |flag| &flag.entry)?;

    let wanted = flag.entry.values().count();
    if wanted == 0 && attached.is_some() {
        return Err(error!("{name} takes no value; write it alone"));
    }
    let values: Vec<_> = attached.into_iter().chain(rest).take(wanted).collect();
    if values.len() < wanted {
        return Err(error!("{name} lacks a value; write {name} {}", flag.entry.takes));
    }
    if let Some(usual) = flag.entry.names().next().filter(|usual| record::is_repeated(usual)) {
        options.repeated.push([&[usual.into()], &values[..]].concat().join("=".as_ref()));
    }
    (flag.apply)(options, &Values(values)).map_err(|error| error.at(name))
}

/// The text of `--help`, or with `full` that of `--help-all`.
pub fn help(full: bool) -> String {
    let mut text = PAGE.heading();
    for (title, flags) in chapters().into_iter().take(if full { usize::MAX } else { 1 }) {
        let _ = writeln!(text, "\n{title}:");
        for flag in flags {
            let mut names = flag.names();
            let usage = format!("{} {}", names.next().unwrap_or_default(), flag.takes);
            let _ = writeln!(text, "  {usage:<27} {}", flag.help);
            let others: Vec<_> = names.collect();
            if full && !others.is_empty() {
                let _ = writeln!(text, "      also {}", others.join(", "));
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Options> {
        parse(line.split(' ').map(OsString::from))
    }

    #[test]
    fn flags_end_at_the_program_and_resume_after_a_colon() {
        let options = parsed("--np=2 a -n 9 --help : -c 3 -- -b").unwrap();
        let [first, second] = &options.apps[..] else { panic!("{options:?}") };
        assert_eq!((first.count, second.count), (Some(2), Some(3)));
        assert_eq!(first.argv, ["a", "-n", "9", "--help"]);
        assert_eq!(second.argv, ["-b"]);
    }

    #[test]
    fn a_bad_flag_is_named_with_its_remedy() {
        for (line, expected) in [
            ("--hostfiel x a", "did you mean --hostfile?"),
            ("--mca btl", "write --mca NAME VALUE"),
            ("-n many a", "-n: \"many\""),
            ("-n 99999999999 a", "from 1 to 65536"),
            ("--timeout -1 a", "--timeout: "),
            ("--tag-output=1 a", "takes no value"),
            ("-n 2 : a", "no program comes before"),
        ] {
            let message = parsed(line).unwrap_err().to_string();
            assert!(message.contains(expected), "{line}: {message}");
        }
    }

    #[test]
    fn a_flag_that_a_restart_repeats_fits_one_word() {
        let flags = chapters().into_iter().flat_map(|chapter| chapter.1);
        for name in flags.filter(|flag| flag.values().count() > 1).flat_map(|f| f.names().next()) {
            assert!(!record::is_repeated(name), "{name}");
        }
        assert_eq!(
            parsed("-np 2 -binding none -q a").unwrap().repeated,
            ["--bind-to=none", "--quiet"]
        );
    }

    #[test]
    fn the_short_help_fits_a_screen() {
        let text = help(false);
        assert!(text.lines().count() <= 24 && text.lines().all(|line| line.len() <= 100), "{text}");
    }
}
