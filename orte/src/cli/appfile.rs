//! Appfiles, which have one program on each line, after its flags. This module owns their quoting
//! and comments, and does not know what the flags mean.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use opal::help::{Result, read_text};

use super::{App, Options, Word};
use crate::{cli, error};

/// Adds the programs of the appfile that `options` names, if it names one.
pub fn expand(options: &mut Options) -> Result<()> {
    let Some(path) = options.appfile.clone() else { return Ok(()) };
    if let Some(app) = options.apps.first() {
        let program = app.argv[0].display();
        return Err(error!("--app names the programs already; move \"{program}\" into its file"));
    }
    // Each line starts from what the command line says.
    let mut shared = std::mem::take(&mut options.next);
    let (mut words, mut first_line) = (Vec::new(), None);
    let place = |number| format!("{}:{number}", path.display());
    for (number, line) in (1..).zip(read_text(&path)?.lines()) {
        let line = Line::read(line).map_err(|error| error.at(place(number)))?;
        // As in Hydra, blank lines and comments may stand between continued lines.
        if line.words.is_empty() {
            continue;
        }
        words.extend(line.words);
        let first = *first_line.get_or_insert(number);
        if !line.is_continued {
            first_line = None;
            add(options, &mut shared, std::mem::take(&mut words))
                .map_err(|it| it.at(place(first)))?;
        }
    }
    if let Some(number) = first_line {
        return Err(error!("{}: no line follows the backslash; remove it", place(number)));
    }
    if options.apps.is_empty() {
        return Err(error!("{}: it names no program; write -n 2 ./program", path.display()));
    }
    options.next = Default::default();
    Ok(())
}

/// Adds the programs of one line, each of which starts from the flags in `shared`.
fn add(options: &mut Options, shared: &mut App, words: Vec<Word>) -> Result<()> {
    let appfile = options.appfile.clone();
    cli::read(options, shared, words)?;
    if options.appfile != appfile {
        return Err(error!("an appfile cannot name another; copy its lines here"));
    }
    if options.query.is_some() {
        return Err(error!("an appfile cannot ask for help or the version; remove that flag"));
    }
    // Hydra's host flags apply to all programs, and may stand on the first lines with no program.
    if options.apps.is_empty() {
        (shared.hosts, shared.hostfile) =
            (options.next.hosts.clone(), options.next.hostfile.clone());
    }
    if options.next != *shared {
        return Err(error!("these flags have no program; name it on the same line"));
    }
    Ok(())
}

/// The words of a text that is quoted like a line of an appfile.
pub fn split(text: &str) -> Result<Vec<OsString>> {
    match Line::read(text)? {
        Line { is_continued: true, .. } => Err(error!("a backslash ends the text; remove it")),
        Line { words, .. } => Ok(words.into_iter().map(Word::into_text).collect()),
    }
}

/// One line, without its comment. A comment is a whole line that begins with `//`, or the rest of a
/// line from an unquoted word that begins with `#`.
#[derive(Default)]
struct Line {
    words: Vec<Word>,
    /// Whether its last word is a lone backslash, which joins the next line to it.
    is_continued: bool,
}

impl Line {
    fn read(text: &str) -> Result<Self> {
        let (mut line, mut rest) = (Self::default(), text.trim_ascii_start());
        if rest.starts_with("//") {
            return Ok(line);
        }
        while !rest.is_empty() && !rest.starts_with('#') {
            if rest.trim_ascii_end() == "\\" {
                line.is_continued = true;
                break;
            }
            let (word, after) = first_word(rest).ok_or_else(|| {
                error!(
                    "a quote is not closed, $'...' holds more than \\xHH, or a backslash ends a \
                     word; close the quote on its line, or put a backslash before it"
                )
            })?;
            let written = &rest[..rest.len() - after.len()];
            if written.contains(char::REPLACEMENT_CHARACTER) {
                return Err(error!(
                    "{written} is not UTF-8; save the file as UTF-8, or write a byte as $'\\xe9'"
                ));
            }
            line.words.push(if written == ":" { Word::Colon } else { Word::Text(word) });
            rest = after.trim_ascii_start();
        }
        Ok(line)
    }
}

/// The word that `text` begins with, without its quotes, and the text after it.
fn first_word(text: &str) -> Option<(OsString, &str)> {
    // The word as written, but with the bytes of each `$'\xHH...'` in ordinary quotes.
    let (mut plain, mut rest, mut quote) = (Vec::new(), text.as_bytes(), None);
    loop {
        if rest.first().is_none_or(|next| quote.is_none() && next.is_ascii_whitespace()) {
            let after = &text[text.len() - rest.len()..];
            return Some((OsString::from_vec(shlex::bytes::split(&plain)?.pop()?), after));
        }
        let length = match (quote, rest) {
            (None, [b'$', b'\'', after @ ..]) => {
                rest = after;
                plain.extend(b"''");
                while let [b'\\', b'x', high, low, after @ ..] = rest {
                    let digit = |digit: &u8| char::from(*digit).to_digit(16);
                    match (digit(high)? * 16 + digit(low)?) as u8 {
                        0 => return None,
                        b'\'' => plain.extend(b"\\'"),
                        byte => plain.extend([b'\'', byte, b'\'']),
                    }
                    rest = after;
                }
                rest = rest.strip_prefix(b"'")?;
                continue;
            }
            (None, [b'\\', after @ ..]) if !after.is_empty() && !needs_quoting(after, &plain) => {
                plain.push(b'\\');
                1
            }
            (None | Some(b'"'), [b'\\', _, ..]) => 2,
            (None, [open @ (b'"' | b'\''), ..]) => {
                quote = Some(*open);
                1
            }
            _ => {
                quote = quote.filter(|&open| open != rest[0]);
                1
            }
        };
        plain.extend(&rest[..length]);
        rest = &rest[length..];
    }
}

/// Whether the first character of `text` would have a meaning of its own after the `start` of a word.
/// Before any other character a backslash is text, as in the appfiles of other launchers.
fn needs_quoting(text: &[u8], start: &[u8]) -> bool {
    match text {
        // The comment marks may be quoted anywhere in a word.
        [b'\\' | b'\'' | b'"' | b'#', ..] | [b'$', b'\'', ..] | [b'/', b'/', ..] => true,
        [b'/', after @ ..] => start.ends_with(b"/") || after.starts_with(b"\\/"),
        [b':', after @ ..] => start.is_empty() && after.first().is_none_or(u8::is_ascii_whitespace),
        _ => text.first().is_some_and(u8::is_ascii_whitespace),
    }
}

/// Quotes a word so that an appfile, or bash, reads it back unchanged. The result is valid UTF-8 on
/// one line.
pub fn quote(word: &OsStr) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,=+@%".contains(c);
    if let Some(text) = word.to_str()
        && !["", ":"].contains(&text)
        && !text.contains("//")
        && text.chars().all(is_plain)
    {
        return text.into();
    }
    let coded = |byte: &u8| format!("'$'\\x{byte:02x}''");
    let mut quoted = String::from("'");
    for chunk in word.as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\'' => quoted.push_str("'\\''"),
                _ if character.is_ascii_control() => quoted.push_str(&coded(&(character as u8))),
                _ => quoted.push(character),
            }
        }
        quoted.extend(chunk.invalid().iter().map(coded));
    }
    quoted + "'"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_hide_blanks_and_comments() {
        let words = split("-n\t2 'a #b' \"d#\\\"\" \\#e f\\ #g ''#h #it's a comment \\").unwrap();
        assert_eq!(words, ["-n", "2", "a #b", "d#\"", "#e", "f #g", "#h"]);
        assert!(split("a \\").is_err());
        assert!(split("  // nothing").unwrap().is_empty());
        assert!(split("a 'b").is_err());
    }

    #[test]
    fn comment_marks_within_a_line_are_text() {
        let words = ["echo", "s3://b/m", "run#1", "//host/share", "//", "a#", "50"];
        assert_eq!(split(&words.join(" ")).unwrap(), words);
    }

    #[test]
    fn only_ascii_blanks_separate_words() {
        let words = ["\u{a0}a", "b\u{a0}c", "d\u{3000}e\u{85}", "\u{2003}"];
        assert_eq!(split(&words.join(" ")).unwrap(), words);
    }

    #[test]
    fn a_backslash_is_text_unless_it_quotes() {
        let words = [r"\d+\.\w", r"C:\in\é", r"s/\$x/a\/b", r"a\:"];
        assert_eq!(split(&words.join(" ")).unwrap(), words);
        let quoted = split(r#"a\ b \\ \'\" e\#f \: \$'x' s:\/\/b s:/\/b s:\//b "\d""#).unwrap();
        assert_eq!(
            quoted,
            ["a b", r"\", "'\"", "e#f", ":", "$x", "s://b", "s://b", "s://b", r"\d"]
        );
    }

    #[test]
    fn any_word_survives_quoting() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes = b"a:/ \t\r\n#$'\"\\\xc3\xa9\xff";
        for _ in 0..5000 {
            let word = (0..random.usize(..8)).map(|_| bytes[random.usize(..bytes.len())]);
            let word = OsString::from_vec(word.collect());
            let line = format!("a {} b", quote(&word));
            assert!(!line.contains(['\n', '\r']));
            assert_eq!(split(&line).unwrap(), ["a".into(), word, "b".into()], "{line}");
        }
        assert!(split("$'\\x00'").is_err() && split("$'a'").is_err());
    }
}
