//! The device files: values for each vendor and part. Owns their format and precedence; knows
//! nothing of open devices.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::config::{self, MAX_INLINE};
use super::queues::{self, Queue};
use crate::help::{Error, Result, nearest, read_text};
use crate::mca::{boolean, installed_prefix, integer, strip_comments};

/// Where the default file is in the installation.
const INSTALLED: &str = "share/openmpi/mca-btl-openib-device-params.ini";
const BUILT_IN: &str = include_str!("../../../share/mca-btl-openib-device-params.ini");

/// The most pairs of a vendor and a part that one file's sections cover between them.
const MAX_PAIRS: usize = 65536;
const MAX_WARNINGS: usize = 10;

const KEYS: [&str; 8] = [
    "vendor_id",
    "vendor_part_id",
    "mtu",
    "use_eager_rdma",
    "receive_queues",
    "max_inline_data",
    "rdmacm_reject_causes_connect_error",
    "ignore_device",
];

/// What the files say of one kind of device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Values {
    /// Whether any section covers it. If not, these are the values of the pair 0,0.
    pub listed: bool,
    /// The largest packet, in bytes.
    pub mtu: u32,
    /// Whether it should use eager RDMA.
    pub use_eager_rdma: bool,
    /// The most bytes to copy into a work request.
    pub max_inline_data: u32,
    /// Its receive queues, and the file and line that give them.
    pub receive_queues: Option<(Vec<Queue>, String)>,
    /// Whether to leave it unused.
    pub ignore_device: bool,
}

/// The keys that some sections set.
#[derive(Clone, Debug, Default)]
struct Keys {
    mtu: Option<u32>,
    use_eager_rdma: Option<bool>,
    max_inline_data: Option<u32>,
    receive_queues: Option<(Vec<Queue>, String)>,
    ignore_device: Option<bool>,
}

impl Keys {
    fn or(self, weaker: Self) -> Self {
        Self {
            mtu: self.mtu.or(weaker.mtu),
            use_eager_rdma: self.use_eager_rdma.or(weaker.use_eager_rdma),
            max_inline_data: self.max_inline_data.or(weaker.max_inline_data),
            receive_queues: self.receive_queues.or(weaker.receive_queues),
            ignore_device: self.ignore_device.or(weaker.ignore_device),
        }
    }
}

/// The contents of some device files.
#[derive(Debug, Default)]
pub struct DeviceFiles {
    pairs: BTreeMap<(u32, u32), Keys>,
    /// Keys that were ignored, each with its file and line.
    pub warnings: Vec<String>,
}

impl DeviceFiles {
    /// Reads `files`, of which the leftmost that sets a key wins. With none, it reads the
    /// installation's file, or else the built-in copy.
    pub fn load(files: &[PathBuf]) -> Result<Self> {
        let read = |file: &Path| Self::parse(&read_text(file)?, &file.display().to_string());
        if files.is_empty() {
            return match installed_prefix().map(|prefix| prefix.join(INSTALLED)) {
                Some(file) if file.exists() => read(&file),
                _ => Self::parse(BUILT_IN, "the built-in device file"),
            };
        }
        let mut all = Self::default();
        for file in files.iter().rev() {
            let Self { pairs, warnings } = read(file)?;
            pairs.into_iter().for_each(|(pair, keys)| all.overlay(pair, keys));
            all.warnings.splice(..0, warnings);
        }
        Ok(all)
    }

    /// Reads the text of one file. Its messages call it `file`.
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let mut parsed = Self::default();
        let mut section = None::<Section>;
        let mut room = MAX_PAIRS;
        for (line, number) in strip_comments(text, file, true)?.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with(';') {
                continue;
            }
            let place = format!("{file}:{number}");
            let refuse = |why: &str| Error::new(why).at(&place);
            if let Some(rest) = line.strip_prefix('[') {
                if rest.strip_suffix(']').is_none_or(|name| name.contains(['[', ']'])) {
                    return Err(refuse("write a section's name alone on its line, as [name]"));
                }
                parsed
                    .close(section.replace(Section { place, ..Section::default() }), &mut room)?;
                continue;
            }
            let Some((key, value)) = line.split_once('=') else {
                return Err(refuse(&format!("cannot read \"{line:.60}\"; write key = value")));
            };
            let key = key.trim().to_ascii_lowercase();
            let Some(section) = &mut section else {
                return Err(refuse(&format!("{key:.60} is in no section; put [name] above it")));
            };
            let known = section.set(&key, value.trim(), &place);
            if !known.map_err(|why| Error::new(why).at(&key).at(&place))?
                && parsed.warnings.len() < MAX_WARNINGS
            {
                let hint = nearest(&key, KEYS).map(|meant| format!("; did you mean {meant}?"));
                let hint = hint.unwrap_or_default();
                parsed
                    .warnings
                    .push(format!("{place}: {key:.60} is not a key and is ignored{hint}"));
            }
        }
        parsed.close(section, &mut room)?;
        Ok(parsed)
    }

    /// The values for a device. The pair 0,0 gives those that its own sections leave out.
    pub fn lookup(&self, vendor: u32, part: u32) -> Values {
        let keys = |pair| self.pairs.get(&pair).cloned().unwrap_or_default();
        let found = keys((vendor, part)).or(keys((0, 0)));
        let listed = self.pairs.contains_key(&(vendor, part));
        Values {
            listed,
            mtu: found.mtu.unwrap_or(1024),
            use_eager_rdma: found.use_eager_rdma.unwrap_or(false),
            max_inline_data: found.max_inline_data.unwrap_or(128),
            receive_queues: found.receive_queues,
            ignore_device: found.ignore_device.unwrap_or(false),
        }
    }

    fn overlay(&mut self, pair: (u32, u32), stronger: Keys) {
        let keys = self.pairs.entry(pair).or_default();
        *keys = stronger.or(std::mem::take(keys));
    }

    fn close(&mut self, section: Option<Section>, room: &mut usize) -> Result<()> {
        let Some(Section { place, vendors, parts, keys }) = section else { return Ok(()) };
        if vendors.is_empty() || parts.is_empty() {
            let missing = if vendors.is_empty() { "vendor_id" } else { "vendor_part_id" };
            let why = format!("this section has no {missing}; add the one that ibv_devinfo prints");
            return Err(Error::new(why).at(place));
        }
        *room = room.checked_sub(vendors.len().saturating_mul(parts.len())).ok_or_else(|| {
            let why = format!("the limit is {MAX_PAIRS} pairs of vendor and part; list fewer");
            Error::new(why).at(place)
        })?;
        for &vendor in &vendors {
            parts.iter().for_each(|&part| self.overlay((vendor, part), keys.clone()));
        }
        Ok(())
    }
}

#[derive(Default)]
struct Section {
    place: String,
    vendors: Vec<u32>,
    parts: Vec<u32>,
    keys: Keys,
}

impl Section {
    /// Sets a key of the section. False if there is no such key.
    fn set(&mut self, key: &str, value: &str, place: &str) -> Result<bool, String> {
        let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
        let value = unquoted('"').or(unquoted('\'')).unwrap_or(value).trim();
        let flag =
            || boolean(value).map_err(|_| format!("it cannot be \"{value:.60}\"; write 0 or 1"));
        let list = || config::items(value).map(number).collect::<Result<Vec<_>, _>>();
        match key {
            "vendor_id" => self.vendors.extend(list()?),
            "vendor_part_id" => self.parts.extend(list()?),
            "mtu" => self.keys.mtu = Some(config::mtu(number(value)?)?),
            "use_eager_rdma" => self.keys.use_eager_rdma = Some(flag()?),
            "ignore_device" => self.keys.ignore_device = Some(flag()?),
            "max_inline_data" if value == "-1" => self.keys.max_inline_data = None,
            "max_inline_data" => match number(value)? {
                bytes @ ..=MAX_INLINE => self.keys.max_inline_data = Some(bytes),
                bytes => return Err(format!("it cannot be {bytes}; write 0 to {MAX_INLINE}")),
            },
            "receive_queues" => {
                let queues = queues::parse(value).map_err(|why| why.to_string())?;
                self.keys.receive_queues = Some((queues, place.into()));
            }
            // Open MPI's files have this one, for a connection manager that we do not use.
            "rdmacm_reject_causes_connect_error" => _ = flag()?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn number(text: &str) -> Result<u32, String> {
    integer(text).and_then(|number| number.try_into().ok()).ok_or_else(|| {
        format!("\"{text:.60}\" is not a number of 32 bits; write one such as 4096 or 0x2c9")
    })
}
