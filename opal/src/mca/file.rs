//! The syntax of parameter files and tune files. Knows no parameter's name or type.

use crate::help::{Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Entry {
    Parameter {
        name: String,
        value: String,
    },
    /// `-x NAME[=VALUE]`.
    Export(String),
}

/// The entries of a file, each with its line number.
pub(super) fn parse(text: &str, file: &str) -> Result<Vec<(usize, Entry)>> {
    let mut entries = Vec::new();
    // A value runs to the end of its line, so only a comment that starts a line is one.
    for (number, line) in (1..).zip(strip_comments(text, file, false)?.lines()) {
        let found = parse_line(line.trim()).map_err(|e| e.at(format_args!("{file}:{number}")))?;
        entries.extend(found.into_iter().map(|entry| (number, entry)));
    }
    Ok(entries)
}

fn parse_line(line: &str) -> Result<Vec<Entry>> {
    if line.is_empty() {
        return Ok(Vec::new());
    }
    if line.starts_with('-') {
        return parse_flags(line);
    }
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    match line.split_once('=') {
        Some((name, value)) if is_name(name.trim()) => {
            Ok(vec![Entry::Parameter { name: name.trim().into(), value: value.trim().into() }])
        }
        _ => Err(Error::new(format_args!("cannot read \"{line:.60}\"; write NAME = VALUE"))),
    }
}

fn sets_parameter(flag: &str) -> bool {
    let name = flag.strip_prefix('-').map(|name| name.trim_start_matches('-'));
    matches!(name, Some("mca" | "gmca" | "omca" | "gomca" | "prtemca" | "pmixmca"))
}

fn parse_flags(line: &str) -> Result<Vec<Entry>> {
    let words = shlex::split(line).ok_or(Error::new("a quote is not closed; close it"))?;
    let mut entries = Vec::new();
    let mut rest = words.as_slice();
    while let [flag, after @ ..] = rest {
        rest = match (flag.as_str(), after) {
            (flag, [name, value, after @ ..]) if sets_parameter(flag) => {
                entries.push(Entry::Parameter { name: name.clone(), value: value.clone() });
                after
            }
            ("-x" | "--x", [variable, after @ ..]) => {
                entries.push(Entry::Export(variable.clone()));
                after
            }
            _ => {
                return Err(Error::new(format_args!(
                    "cannot read \"{flag:.60}\"; write --mca NAME VALUE or -x NAME[=VALUE]"
                )));
            }
        };
    }
    Ok(entries)
}

/// Removes `#`, `//` and `/* */` comments and keeps every line break, so that line numbers hold.
/// Unless `trailing` is set, a comment cannot follow other text on its line.
pub fn strip_comments(text: &str, file: &str, trailing: bool) -> Result<String> {
    let mut kept = String::with_capacity(text.len());
    let mut line_is_blank = true;
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let may_comment = trailing || line_is_blank;
        if may_comment && (next == '#' || rest.starts_with("//")) {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        } else if may_comment && let Some(opened) = rest.strip_prefix("/*") {
            let Some((comment, after)) = opened.split_once("*/") else {
                let line = kept.matches('\n').count() + 1;
                return Err(Error::new("a comment is not closed; end it with */")
                    .at(format_args!("{file}:{line}")));
            };
            kept.push(' ');
            kept.extend(comment.matches('\n'));
            rest = after;
        } else {
            line_is_blank = next == '\n' || (line_is_blank && next.is_whitespace());
            kept.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parameter(name: &str, value: &str) -> Entry {
        Entry::Parameter { name: name.into(), value: value.into() }
    }

    #[test]
    fn both_syntaxes_share_a_file() {
        let text = "# a\n/* b\n*/ a.b = \"x\" # y\n// c\n\t-mca b 'p q' -x N=1\n";
        let expected = [
            (3, parameter("a.b", "\"x\" # y")),
            (5, parameter("b", "p q")),
            (5, Entry::Export("N=1".into())),
        ];
        assert_eq!(parse(text, "f").unwrap(), expected);
    }

    #[test]
    fn errors_name_the_line() {
        for text in ["\nbtl self", "\n/* open", "\n--mca btl", "\n-x 'A"] {
            assert!(parse(text, "f").unwrap_err().to_string().starts_with("f:2: "), "{text}");
        }
    }
}
