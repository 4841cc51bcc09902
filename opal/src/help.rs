//! Messages for the person running a job. Owns their shape, spelling suggestions and the reading of
//! the text files that people write; knows nothing of what the messages are about.

use std::fmt::{self, Display};
use std::path::Path;

/// One message for the user: what went wrong, where, and the remedy.
///
/// ```
/// let error = opal::help::Error::new("no such host; check its name").at("hosts:3");
/// assert_eq!(error.to_string(), "hosts:3: no such host; check its name");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    /// An error that reads as `message`.
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    /// The same error, led by the place (a file and line, a flag) that caused it.
    pub fn at(self, place: impl Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// A result whose error is ready to show to the user.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The candidate that `word` most probably misspells, if any is close.
///
/// ```
/// assert_eq!(opal::help::nearest("hostfiel", ["host", "hostfile"]), Some("hostfile"));
/// ```
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = if word.len() < 7 { 1 } else { 2 };
    let word = word.to_ascii_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&word, candidate), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

const TEXT_LIMIT: u64 = 16 << 20;

/// Reads a text file as editors save it: UTF-8, or UTF-16 with a byte-order mark, and any line
/// ending. Lines of the result end in `\n`.
#[doc(hidden)]
pub fn read_text(path: &Path) -> Result<String> {
    use std::io::Read;

    let refuse = |why: &dyn Display| Error::new(why).at(path.display());
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(TEXT_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&format_args!("cannot read it: {error}; check the path")))?;
    if bytes.len() as u64 > TEXT_LIMIT {
        return Err(refuse(&"it is larger than the limit of 16 MiB; check the path"));
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(refuse(&"it is not text; check the path, or save it as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_close_words_are_suggested() {
        assert_eq!(nearest("hostfiel", ["host", "hostfile"]), Some("hostfile"));
        assert_eq!(nearest("SLOTS", ["slots"]), Some("slots"));
        assert_eq!(nearest("tcp", ["sm", "self"]), None);
    }

    #[test]
    fn text_reads_the_same_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in [&b"\xef\xbb\xbfa\r\nb"[..], b"a\rb", b"\xff\xfea\0\r\0\n\0b\0"] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(read_text(file.path()).unwrap(), "a\nb");
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = read_text(Path::new("/dev/zero")).unwrap_err();
        assert!(error.to_string().contains("16 MiB"));
    }
}
