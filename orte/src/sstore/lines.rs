//! The syntax of every metadata file: `# Key: value` lines between a version and a checksum.
//! Knows no other key.

use std::ffi::{OsStr, OsString};
use std::fmt::{Display, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use opal::help::{Result, read_text};

use super::disk;
use crate::error;

pub const VERSION: u32 = 1;
const VERSION_KEY: &str = "Skein Snapshot Format";
const CHECKSUM_KEY: &str = "Checksum";
/// Nothing is written that `read_text` would refuse.
const SIZE_LIMIT: usize = 16 << 20;

pub struct Writer(String);

impl Writer {
    pub fn new() -> Self {
        let mut writer = Self(String::new());
        writer.put(VERSION_KEY, VERSION);
        writer
    }

    pub fn put(&mut self, key: &str, value: impl Display) {
        self.put_bytes(key, value.to_string());
    }

    /// Writes a value that the format fixes, without escaping it.
    pub fn put_literal(&mut self, key: &str, value: &str) {
        let _ = writeln!(self.0, "# {key}: {value}");
    }

    pub fn put_hex(&mut self, key: &str, value: u32) {
        self.put(key, format_args!("{value:08x}"));
    }

    pub fn put_bytes(&mut self, key: &str, value: impl AsRef<OsStr>) {
        let value = value.as_ref().as_bytes();
        let _ = write!(self.0, "# {key}:{}", if value.is_empty() { "" } else { " " });
        for (at, &byte) in value.iter().enumerate() {
            let inner_space = byte == b' ' && at != 0 && at != value.len() - 1;
            if inner_space || (byte.is_ascii_graphic() && byte != b'%') {
                self.0.push(byte.into());
            } else {
                let _ = write!(self.0, "%{byte:02X}");
            }
        }
        self.0.push('\n');
    }

    /// The text, and the checksum that closes it.
    pub fn finish(mut self) -> Result<(String, u32)> {
        let checksum = crc32fast::hash(self.0.as_bytes());
        self.put_hex(CHECKSUM_KEY, checksum);
        if self.0.len() > SIZE_LIMIT {
            return Err(error!(
                "the snapshot's metadata would pass the limit of 16 MiB; use a smaller \
                 environment, or fewer programs or named buffers"
            ));
        }
        Ok((self.0, checksum))
    }
}

/// The lines of a file whose version and checksum are right, to be taken in order.
pub struct Reader<'a> {
    /// The lines not yet taken, with their numbers, in reverse order.
    lines: Vec<(usize, &'a str)>,
    /// The number of the line last looked at.
    number: usize,
    pub checksum: u32,
}

/// Reads the whole of a metadata file with `parse`. Errors name the file.
pub fn read<T>(path: &Path, parse: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
    disk::inspect(path)?;
    let text = read_text(path)?;
    let whole = Reader::new(&text).and_then(|mut reader| {
        let value = parse(&mut reader)?;
        match reader.lines.last() {
            Some((number, _)) => Err(error!("line {number} does not belong there")),
            None => Ok(value),
        }
    });
    whole.map_err(|error| error.at(path.display()))
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Result<Self> {
        let numbered = (1..).zip(text.lines().map(str::trim_ascii));
        let mut lines: Vec<_> = numbered.filter(|(_, line)| !line.is_empty()).collect();
        let first = lines.first().and_then(|(_, line)| value(line, VERSION_KEY));
        match first.and_then(|version| version.parse::<u32>().ok()) {
            Some(VERSION) => {}
            Some(other) => {
                return Err(error!(
                    "it has format {other}, and this release reads format {VERSION}; use the \
                     release that wrote it"
                ));
            }
            None => return Err(error!("it does not begin with \"# {VERSION_KEY}: {VERSION}\"")),
        }
        let stated = lines.pop().and_then(|(_, line)| value(line, CHECKSUM_KEY));
        let stated = stated.ok_or_else(|| error!("it does not end with its checksum"))?;
        let mut hasher = crc32fast::Hasher::new();
        for (_, line) in &lines {
            hasher.update(line.as_bytes());
            hasher.update(b"\n");
        }
        let checksum = hasher.finalize();
        if stated != format!("{checksum:08x}") {
            return Err(error!("its checksum is wrong, so it has changed since it was written"));
        }
        lines.reverse();
        lines.pop();
        Ok(Self { lines, number: 1, checksum })
    }

    fn next_is(&self, key: &str) -> bool {
        self.lines.last().is_some_and(|(_, line)| value(line, key).is_some())
    }

    fn take(&mut self, key: &str) -> Result<&'a str> {
        let (number, line) = self.lines.pop().ok_or_else(|| error!("\"{key}\" is missing"))?;
        self.number = number;
        value(line, key).ok_or_else(|| error!("line {number} should be \"{key}\""))
    }

    pub fn literal(&mut self, key: &str, expected: &str) -> Result<()> {
        if self.take(key)? == expected { Ok(()) } else { Err(self.invalid(key)) }
    }

    pub fn bytes(&mut self, key: &str) -> Result<OsString> {
        unescape(self.take(key)?).ok_or_else(|| self.invalid(key))
    }

    /// The next line's value, as `convert` understands it.
    pub fn with<T>(&mut self, key: &str, convert: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.bytes(key)?.to_str().and_then(convert).ok_or_else(|| self.invalid(key))
    }

    pub fn get<T: FromStr>(&mut self, key: &str) -> Result<T> {
        self.with(key, |text| text.parse().ok())
    }

    pub fn hex(&mut self, key: &str) -> Result<u32> {
        self.with(key, |text| u32::from_str_radix(text, 16).ok())
    }

    /// Calls `one` if the next line has this key.
    pub fn optional<T>(
        &mut self,
        key: &str,
        one: impl FnOnce(&mut Self, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.next_is(key).then(|| one(self, key)).transpose()
    }

    /// Calls `one` for as long as the next line has this key.
    pub fn each<T, C: FromIterator<T>>(
        &mut self,
        key: &str,
        mut one: impl FnMut(&mut Self, &str) -> Result<T>,
    ) -> Result<C> {
        std::iter::from_fn(|| self.optional(key, &mut one).transpose()).collect()
    }

    fn invalid(&self, key: &str) -> opal::help::Error {
        error!("line {} has an impossible \"{key}\"", self.number)
    }
}

fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    Some(line.strip_prefix("# ")?.strip_prefix(key)?.strip_prefix(':')?.trim_ascii())
}

fn unescape(text: &str) -> Option<OsString> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Some(OsString::from_vec(bytes))
}

/// The time since 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A time since 1970 as `ctime` writes it, in UTC: `Thu Jan  1 00:00:00 1970`.
pub fn timestamp(time: Duration) -> String {
    const MONTHS: [&str; 12] =
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    let (mut day, second) = (time.as_secs() / 86400, time.as_secs() % 86400);
    let weekday = ["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"][(day % 7) as usize];
    let (mut year, mut month) = (1970, 0);
    loop {
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = [31, 28 + u64::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if day < length {
            break;
        }
        day -= length;
        month = (month + 1) % 12;
        year += u32::from(month == 0);
    }
    let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
    format!("{weekday} {} {:2} {hour:02}:{minute:02}:{second:02} {year}", MONTHS[month], day + 1)
}
