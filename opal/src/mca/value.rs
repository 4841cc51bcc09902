//! The types that a parameter can have, and how each is written. Knows no parameter's name.

use crate::help::nearest;

/// A type that parameters can have.
pub(super) trait Value: Sized {
    /// The type's name in the manual.
    const KIND: &'static str;

    /// Reads trimmed text. The error says what to write instead.
    fn parse(text: &str) -> Result<Self, String>;
}

impl Value for bool {
    const KIND: &'static str = "boolean";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" | "enabled" => Ok(true),
            "false" | "f" | "no" | "n" | "off" | "disabled" => Ok(false),
            other => other.parse::<i64>().map(|n| n != 0).or(Err("write true or false".into())),
        }
    }
}

/// Reads a boolean as parameters write it.
pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    bool::parse(text)
}

/// Reads an integer with C's base prefixes and a suffix for a power of 1024.
pub(crate) fn integer(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (digits, shift) = [("k", 10), ("m", 20), ("g", 30)]
        .into_iter()
        .find_map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)))
        .unwrap_or((&text, 0));
    let number = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
        None if digits.starts_with('0') => u64::from_str_radix(digits, 8),
        None => digits.parse(),
    };
    number.ok()?.checked_mul(1 << shift)
}

impl Value for u32 {
    const KIND: &'static str = "integer";

    fn parse(text: &str) -> Result<Self, String> {
        let number = integer(text).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| format!("write a whole number from 0 to {}", u32::MAX))
    }
}

impl Value for i32 {
    const KIND: &'static str = "integer";

    fn parse(text: &str) -> Result<Self, String> {
        let (digits, sign) = text.strip_prefix('-').map_or((text, 1), |digits| (digits, -1));
        let number = integer(digits).and_then(|number| Self::try_from(number).ok());
        number.map(|number| sign * number).ok_or_else(|| "write a whole number, or -1".into())
    }
}

impl Value for usize {
    const KIND: &'static str = "size";

    fn parse(text: &str) -> Result<Self, String> {
        let number = integer(text).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| "write a number of bytes, such as 4096, 64k or 2m".into())
    }
}

impl Value for String {
    const KIND: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl<T: Value> Value for Option<T> {
    const KIND: &'static str = T::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Ok(None) } else { T::parse(text).map(Some) }
    }
}

fn items(list: &str) -> impl Iterator<Item = String> {
    list.split(',').map(|item| item.trim().to_ascii_lowercase()).filter(|item| !item.is_empty())
}

/// A choice among components: all of them, only those listed, or all but those listed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Components {
    names: Vec<String>,
    excluded: bool,
}

impl Components {
    /// Whether the component may be used.
    pub fn allows(&self, name: &str) -> bool {
        self.names.is_empty() || self.lists(name) != self.excluded
    }

    /// Whether the user asked for the component by name, so that failing to open it is an error.
    pub fn demands(&self, name: &str) -> bool {
        !self.excluded && self.lists(name)
    }

    fn lists(&self, name: &str) -> bool {
        self.names.iter().any(|listed| listed == name)
    }
}

impl Value for Components {
    const KIND: &'static str = "list";

    fn parse(text: &str) -> Result<Self, String> {
        let list = text.strip_prefix('^');
        let excluded = list.is_some();
        let names = items(list.unwrap_or(text)).map(|name| component(&name, excluded));
        Ok(Self { names: names.collect::<Result<_, _>>()?, excluded })
    }
}

/// The usual name of a component. A name that we do not know is kept, because job scripts list the
/// components of other MPI libraries.
fn component(name: &str, excluded: bool) -> Result<String, String> {
    if name.contains('^') && !excluded {
        return Err("put one ^ before the whole list, as in ^a,b".into());
    }
    let name = name.trim_start_matches('^');
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("write names separated by commas, such as self,sm".into());
    }
    match nearest(name, ["self", "sm", "vader", "loopback", "openib", "tm", "slurm"]) {
        Some(ours) if ours != name => Err(format!("there is no \"{name}\"; did you mean {ours}?")),
        Some("vader") => Ok("sm".into()),
        Some("loopback") => Ok("self".into()),
        _ => Ok(name.into()),
    }
}

/// Which parameters to print, by where their values came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Shown {
    pub(super) defaults: bool,
    pub(super) files: bool,
    pub(super) api: bool,
    pub(super) environment: bool,
}

impl Value for Shown {
    const KIND: &'static str = "list";

    fn parse(text: &str) -> Result<Self, String> {
        let mut shown = Self::default();
        for item in items(text) {
            match item.as_str() {
                "all" | "1" => {
                    shown = Self { defaults: true, files: true, api: true, environment: true }
                }
                "default" => shown.defaults = true,
                "file" => shown.files = true,
                "enviro" | "env" | "environment" => shown.environment = true,
                "api" => shown.api = true,
                "0" => {}
                _ => return Err("write a list of all, default, file, api and enviro".into()),
            }
        }
        Ok(shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_take_c_prefixes_and_binary_suffixes() {
        for (text, value) in [("0", 0), ("010", 8), ("0x1F", 31), ("64K", 65536), ("2g", 2 << 30)] {
            assert_eq!(integer(text), Some(value), "{text}");
        }
        for text in ["", "-1", "1.5k", "k", "09", "99999999999999g"] {
            assert_eq!(integer(text), None, "{text}");
        }
    }

    #[test]
    fn component_lists_include_or_exclude() {
        let all = Components::parse("").unwrap();
        assert!(all.allows("sm") && !all.demands("sm"));
        let listed = Components::parse("Vader, tcp").unwrap();
        assert!(listed.demands("sm") && !listed.allows("self"));
        let excluded = Components::parse("^openib,sm").unwrap();
        assert!(excluded.allows("self") && !excluded.allows("sm") && !excluded.demands("sm"));
        assert!(Components::parse("self,^sm").is_err());
        assert!(Components::parse("slef").unwrap_err().contains("did you mean self"));
    }
}
