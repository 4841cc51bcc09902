//! Appfiles: one program on each line, after its flags. Owns their quoting and comments; what the
//! flags mean is `cli`'s business.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use opal::help::{Result, read_text};

use crate::cli::{self, Options};
use crate::error;

/// Adds the programs of the appfile that `options` names, if it names one.
pub fn expand(options: &mut Options) -> Result<()> {
    let Some(path) = options.appfile.clone() else { return Ok(()) };
    if let Some(app) = options.apps.first() {
        let program = app.argv[0].display();
        return Err(error!("--app names the programs already; move \"{program}\" into its file"));
    }
    // Each line starts from what the command line says.
    let shared = std::mem::take(&mut options.next);
    for (number, line) in (1..).zip(read_text(&path)?.lines()) {
        let mut add = || {
            let words = split(line)?;
            if words.is_empty() {
                return Ok(());
            }
            options.next = shared.clone();
            let before = options.apps.len();
            cli::read(options, words)?;
            if options.appfile.as_ref() != Some(&path) {
                return Err(error!("an appfile cannot name another; copy its lines here"));
            }
            if options.apps.len() == before && shared != options.next {
                return Err(error!("these flags have no program; name it on the same line"));
            }
            Ok(())
        };
        add().map_err(|error| error.at(format_args!("{}:{number}", path.display())))?;
    }
    if options.apps.is_empty() {
        return Err(error!("{}: it names no program; write -n 2 ./program", path.display()));
    }
    options.next = Default::default();
    Ok(())
}

/// The words of a line. Outside quotes, `#` and `//` start a comment even within a word.
pub fn split(line: &str) -> Result<Vec<OsString>> {
    let words = plain(line).and_then(|plain| shlex::bytes::split(&plain));
    let words = words.filter(|_| !line.ends_with(" \\")).ok_or_else(|| {
        error!(
            "a quote is not closed, $'...' holds more than \\xHH, or a backslash ends the line; \
             keep a program on one line"
        )
    })?;
    Ok(words.into_iter().map(OsString::from_vec).collect())
}

/// A line without its comment, and with the bytes of each `$'\xHH...'` in ordinary quotes.
fn plain(line: &str) -> Option<Vec<u8>> {
    let (mut plain, mut rest, mut quote) = (Vec::new(), line.as_bytes(), None);
    loop {
        let length = match (quote, rest) {
            (_, []) | (None, [b'#', ..] | [b'/', b'/', ..]) => return Some(plain),
            (None, [b'$', b'\'', after @ ..]) => {
                rest = after;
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
            (None | Some(b'"'), [b'\\', _, ..]) => 2,
            (None, [open @ (b'"' | b'\''), ..]) => {
                quote = Some(*open);
                1
            }
            (_, [byte, ..]) => {
                quote = quote.filter(|open| open != byte);
                1
            }
        };
        plain.extend(&rest[..length]);
        rest = &rest[length..];
    }
}

/// A word as an appfile, or bash, reads it back. The result is text on one line.
pub fn quote(word: &OsStr) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,=+@%".contains(c);
    if let Some(text) = word.to_str()
        && !text.is_empty()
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
        let words = split("-n\t2 'a b//c' \"d#\\\"\" e\\#f g# it's a comment").unwrap();
        assert_eq!(words, ["-n", "2", "a b//c", "d#\"", "e#f", "g"]);
        assert!(split("  // nothing").unwrap().is_empty());
        assert!(split("a 'b").is_err());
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
