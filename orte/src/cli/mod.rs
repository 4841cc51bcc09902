//! The command line: its grammar, its flags and their help. Knows nothing of hosts or processes. It
//! lies below `ras` and `rmaps`, which read its options and apply a spawn's info keys as flags.

pub mod appfile;
mod defaults;
mod directives;
mod flags;
mod foreign;
#[cfg(test)]
mod manuals;
mod options;
pub mod page;
mod values;

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use opal::help::Result;

pub use self::defaults::{complete, is_pinning, parse_configured};
pub use self::directives::{boolean, keyword};
use self::flags::{Flag, Section};
pub use self::options::{
    App, Dialect, Environment, Hosts, Load, Options, Output, Query, split_file,
};
use self::page::{Chapter, Page};
use self::values::Values;
pub use self::values::{kept_path, seconds, unsupported};
use crate::error;
use crate::util::split_assignment;

pub const PAGE: Page = Page {
    name: "mpirun",
    summary: "start a parallel job",
    usage: "[FLAGS] PROGRAM [ARGUMENTS] [: [FLAGS] PROGRAM [ARGUMENTS]]...",
    about: "Starts a parallel job, as in: mpirun -n 4 ./solver input.dat",
    flags: &[],
};

fn sections() -> impl Iterator<Item = &'static Section> + Clone {
    flags::SECTIONS.iter().chain(foreign::SECTIONS)
}

/// Every flag, by topic.
pub fn chapters() -> Vec<Chapter> {
    sections().map(|it| (it.title, it.flags.iter().map(|flag| flag.entry).collect())).collect()
}

/// Reads the arguments that follow the program's own name.
pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Options> {
    let mut options = Options::default();
    let word = |word| if word == ":" { Word::Colon } else { Word::Text(word) };
    read(&mut options, &App::default(), words.into_iter().map(word))?;
    Ok(options)
}

/// A word of a command line or of an appfile.
#[derive(PartialEq)]
pub enum Word {
    /// The `:` between two programs. In an appfile, a quoted colon is text.
    Colon,
    Text(OsString),
}

impl Word {
    pub fn into_text(self) -> OsString {
        match self {
            Self::Colon => ":".into(),
            Self::Text(text) => text,
        }
    }
}

/// Adds the flags and programs of `words` to `options`. Each program starts from `shared`.
pub fn read(
    options: &mut Options,
    shared: &App,
    words: impl IntoIterator<Item = Word>,
) -> Result<()> {
    let mut words = words.into_iter().peekable();
    options.next = shared.clone();
    while options.query.is_none()
        && let Some(word) = words.next()
    {
        let Word::Text(word) = word else {
            return Err(error!(
                "no program comes before \":\"; write FLAGS PROGRAM : FLAGS PROGRAM"
            ));
        };
        if word != "--" && word.as_bytes().starts_with(b"-") {
            let word = respell(word, words.peek());
            apply(options, &word, words.by_ref().map(Word::into_text))?;
            continue;
        }
        let program = Some(word).filter(|word| word != "--");
        let arguments = words.by_ref().take_while(|word| *word != Word::Colon).map(Word::into_text);
        options.next.argv = program.into_iter().chain(arguments).collect();
        if !options.next.argv.is_empty() {
            options.apps.push(std::mem::replace(&mut options.next, shared.clone()));
        }
    }
    Ok(())
}

/// Rewrites a flag into a spelling that the table has. `next` is the word after the flag.
fn respell(word: OsString, next: Option<&Word>) -> OsString {
    let Some(text) = word.to_str() else { return word };
    let (name, digits) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let is_input = |next: &OsString| next.to_str().and_then(values::input).is_some();
    match (name, next) {
        ("-n" | "-np" | "-N" | "-c", _) if !digits.is_empty() => format!("{name}={digits}").into(),
        // Intel's `-s` says who gets the input, and Open MPI's takes no value.
        ("-s", Some(Word::Text(next))) if is_input(next) => word,
        ("-s", _) if digits.is_empty() => "--preload-binary".into(),
        _ => word,
    }
}

/// Applies a flag that takes at most one value.
pub fn apply_named(options: &mut Options, flag: &str, value: &str) -> Result<()> {
    apply(options, flag.as_ref(), [value.into()].into_iter())
}

/// Applies one flag, which takes its values from after its `=` and from `rest`.
fn apply(options: &mut Options, word: &OsStr, rest: impl Iterator<Item = OsString>) -> Result<()> {
    let (name, attached) = split_assignment(word);
    let (name, attached) = (name.to_string_lossy(), attached.map(OsStr::to_owned));
    let all = sections().flat_map(|section| section.flags);
    let flag: &Flag = page::find(PAGE.name, &name, all, |flag| &flag.entry)?;

    let (usual, wanted) = (flag.entry.usual_name(), flag.entry.values().count());
    if wanted == 0 && attached.is_some() {
        return Err(error!("{name} takes no value; write it alone"));
    }
    let mut words = attached.into_iter().chain(rest);
    let mut values: Vec<_> = words.by_ref().take(wanted.min(1)).collect();
    // Hydra's `-env` and `-genv` take `NAME=VALUE` in one word as well as in two.
    let is_whole =
        matches!(usual, "-env" | "-genv") && values.iter().any(|it| it.as_bytes().contains(&b'='));
    let wanted = if is_whole { 1 } else { wanted };
    values.extend(words.take(wanted - values.len()));
    if values.len() < wanted {
        return Err(error!("{name} lacks a value; write {name} {}", flag.entry.takes));
    }
    if flags::is_repeated(usual) {
        options.repeated.push([&[usual.into()], &values[..]].concat().join("=".as_ref()));
    }
    let is_hydras = !name.starts_with("--") && name != "-H";
    (flag.apply)(options, &Values { words: values, flag: flag.entry, is_hydras })
        .map_err(|error| error.at(name))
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
    fn a_variable_is_set_by_one_word_or_two() {
        let line = "-genv A=3 -genv B c=d --genv=C= -genv=D -1 -env E=f=g -env F : nice printenv A";
        let options = parsed(line).unwrap();
        assert_eq!(options.environment.exports, ["A=3", "B=c=d", "C=", "D=-1"]);
        assert_eq!(options.apps[0].environment.exports, ["E=f=g", "F=:"]);
        assert_eq!(options.apps[0].argv, ["nice", "printenv", "A"]);
    }

    #[test]
    fn repeated_lists_of_variables_add_up() {
        let options = parsed("-genvlist A,B -genvlist C -envlist D -envlist E a").unwrap();
        assert_eq!(options.environment.only.unwrap(), ["A", "B", "C"]);
        assert_eq!(options.apps[0].environment.only.clone().unwrap(), ["D", "E"]);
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
            assert!(!flags::is_repeated(name), "{name}");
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
