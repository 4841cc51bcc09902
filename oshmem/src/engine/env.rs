//! The environment variables of the specification.

use std::fmt::Write;

/// The version of the specification.
pub const VERSION: (u32, u32) = (1, 5);

/// The name of the implementation.
pub const VENDOR: &str = "Skein MPI";

/// A variable, which is read as `SHMEM_name`, or else under its deprecated name `SMA_name`.
struct Variable {
    name: &'static str,
    default: Option<&'static str>,
    help: &'static str,
}

const SIZE: Variable = Variable {
    name: "SYMMETRIC_SIZE",
    default: Some("256M"),
    help: "The bytes in each PE's symmetric heap: a number, with an optional K, M, G or T",
};
const PRINT_VERSION: Variable =
    Variable { name: "VERSION", default: None, help: "If set, start-up prints the version" };
const INFO: Variable =
    Variable { name: "INFO", default: None, help: "If set, start-up prints this list" };
const DEBUG: Variable = Variable {
    name: "DEBUG",
    default: None,
    help: "If set, each PE says where its symmetric memory is, and how it reaches the others'",
};
const VARIABLES: [Variable; 4] = [SIZE, PRINT_VERSION, INFO, DEBUG];

impl Variable {
    /// The name under which it is set, and its value.
    fn find(&self, lookup: impl Fn(&str) -> Option<String>) -> Option<(String, String)> {
        ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
            let name = format!("{prefix}{}", self.name);
            lookup(&name).map(|value| (name, value))
        })
    }
}

/// The values of the variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Environment {
    pub symmetric_size: Option<usize>,
    pub version: bool,
    pub info: bool,
    pub debug: bool,
}

impl Environment {
    pub fn load() -> Result<Self, String> {
        Self::read(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let size = SIZE.find(|name| lookup(name).filter(|value| !value.trim().is_empty()));
        let size = size.map(|(name, value)| {
            parse_size(&value).map_err(|why| {
                format!("{name} is {value:?}, which {why}; give a size such as 512M or 1.5G")
            })
        });
        let [version, info, debug] =
            [PRINT_VERSION, INFO, DEBUG].map(|flag| flag.find(&lookup).is_some());
        Ok(Self { symmetric_size: size.transpose()?, version, info, debug })
    }

    /// Combines the settings of two PEs, since the variables may have reached only one of them.
    pub fn merge(self, other: Self) -> Self {
        Self {
            symmetric_size: self.symmetric_size.max(other.symmetric_size),
            version: self.version | other.version,
            info: self.info | other.info,
            debug: self.debug | other.debug,
        }
    }

    pub fn heap_size(&self) -> usize {
        let default = || parse_size(SIZE.default?).ok();
        self.symmetric_size.or_else(default).expect("the default is a size")
    }

    /// The text that PE 0 prints at start-up.
    pub fn banner(&self) -> String {
        let mut text = String::new();
        if self.version || self.info {
            let (ours, (major, minor)) = (env!("CARGO_PKG_VERSION"), VERSION);
            _ = writeln!(text, "{VENDOR} {ours}, OpenSHMEM {major}.{minor}");
        }
        if self.info {
            let flag = |set| if set { "set" } else { "not set" }.to_owned();
            let values =
                [describe_size(self.heap_size()), flag(self.version), flag(true), flag(self.debug)];
            for (Variable { name, default, help }, value) in VARIABLES.iter().zip(values) {
                let default = default.unwrap_or("not set");
                _ = writeln!(text, "SHMEM_{name}: {value} (default: {default})\n    {help}");
            }
        }
        text
    }
}

/// Reads a number with an optional fraction and suffix, and rounds it up. As the specification
/// demands, whatever follows the suffix is ignored.
fn parse_size(text: &str) -> Result<usize, &'static str> {
    let text = text.trim();
    let numeric = |c: char| c.is_ascii_digit() || ".eE+-".contains(c);
    let (number, suffix) = text.split_at(text.find(|c| !numeric(c)).unwrap_or(text.len()));
    let number: f64 = number.parse().map_err(|_| "is not a number of bytes")?;
    let shift = match suffix.trim_start().chars().next().map(|c| c.to_ascii_uppercase()) {
        None => 0,
        Some('K') => 10,
        Some('M') => 20,
        Some('G') => 30,
        Some('T') => 40,
        Some(_) => return Err("has something other than K, M, G or T after its number"),
    };
    match (number * (1_u64 << shift) as f64).ceil() {
        _ if number < 0.0 => Err("is negative"),
        bytes if bytes >= (isize::MAX / 2) as f64 => Err("is more than an address space holds"),
        bytes => Ok(bytes as usize),
    }
}

/// A size in the largest unit that keeps it whole.
pub(super) fn describe_size(bytes: usize) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(shift, _)| bytes != 0 && bytes.trailing_zeros() >= shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Environment, String> {
        Environment::read(|name| Some(variables.iter().find(|set| set.0 == name)?.1.into()))
    }

    #[test]
    fn sizes_take_fractions_and_one_suffix() {
        let sizes = [
            ("0", 0),
            ("4097", 4097),
            ("20m", 20 << 20),
            ("3.1M", 3_250_586),
            (".5m", 1 << 19),
            ("20kk", 20 << 10),
            (" 2 GiB\r", 2 << 30),
            ("1e6", 1_000_000),
            ("1T", 1 << 40),
        ];
        for (text, bytes) in sizes {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in
            ["M", "-1", "-0.1", "1,5G", "1 000", "12X", "0x10", "inf", "nan", "1.2.3", "1e30"]
        {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_current_name_beats_the_deprecated_one() {
        let (old, new) = (("SMA_SYMMETRIC_SIZE", "1M"), ("SHMEM_SYMMETRIC_SIZE", "2M"));
        assert_eq!(read(&[]).unwrap().heap_size(), 256 << 20);
        assert_eq!(read(&[old]).unwrap().heap_size(), 1 << 20);
        assert_eq!(read(&[old, new]).unwrap().heap_size(), 2 << 20);
        assert!(read(&[("SMA_DEBUG", "")]).unwrap().debug);
    }

    #[test]
    fn a_bad_size_is_named_with_its_variable() {
        let error = read(&[("SMA_SYMMETRIC_SIZE", "lots")]).unwrap_err();
        assert!(error.starts_with("SMA_SYMMETRIC_SIZE is \"lots\""), "{error}");
    }

    #[test]
    fn a_size_that_is_set_beats_the_default_of_another_pe() {
        let small = read(&[("SHMEM_SYMMETRIC_SIZE", "1M"), ("SHMEM_INFO", "1")]).unwrap();
        let banner = Environment::default().merge(small).banner();
        assert!(banner.contains("SHMEM_SYMMETRIC_SIZE: 1 MiB (default: 256M)"), "{banner}");
        assert_eq!(Environment::default().banner(), "");
    }
}
