//! The values that follow a flag, and how each kind is read. Errors leave naming the flag to the
//! caller.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use opal::help::Result;

use super::options::{Hosts, Options, Output};
use crate::error;
use crate::plm::message::Input;
use crate::snapc::config::Load;

/// The most ranks in a job, and the most slots on a host.
pub const RANK_LIMIT: u32 = 1 << 16;

/// Open MPI's tag for a line of output.
pub(super) const TAG: &str = "[1,%r]<%s>:";

/// Reads a number of ranks, slots or CPUs.
pub fn count(text: &str) -> Result<u32> {
    let number = text.trim().parse().ok().filter(|number| (1..=RANK_LIMIT).contains(number));
    number
        .ok_or_else(|| error!("\"{text:.40}\" is no count; write a number from 1 to {RANK_LIMIT}"))
}

/// Reads a time limit, where 0 means none.
pub fn seconds(text: &str) -> Result<Option<Duration>> {
    match text.trim().parse::<f64>() {
        Ok(0.0) => Ok(None),
        Ok(seconds @ 0.0..1e10) => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(error!("\"{text:.40}\" is no time; write a number of seconds, such as 90 or 0.5")),
    }
}

/// As many words as the flag's row in the table asks for.
pub(super) struct Values(pub Vec<OsString>);

impl Values {
    pub fn word(&self) -> OsString {
        self.0[0].clone()
    }

    pub fn path(&self) -> PathBuf {
        self.word().into()
    }

    pub fn text(&self) -> String {
        self.0[0].to_string_lossy().into_owned()
    }

    pub fn list(&self) -> Vec<String> {
        self.text().split(',').map(|item| item.trim().into()).collect()
    }

    pub fn count(&self) -> Result<u32> {
        count(&self.text())
    }

    pub fn hosts(&self, hydra: bool) -> Hosts<String> {
        Hosts { given: self.text(), hydra }
    }

    pub fn hostfile(&self, hydra: bool) -> Hosts<PathBuf> {
        Hosts { given: self.path(), hydra }
    }

    pub fn parameter(&self) -> Result<(String, String)> {
        let name = self.text();
        if name.is_empty() || name.contains('=') || name.starts_with('-') {
            return Err(error!(
                "\"{name}\" is no parameter's name; write NAME VALUE, with a blank"
            ));
        }
        Ok((name, self.0[1].to_string_lossy().into_owned()))
    }

    /// `NAME[=VALUE]`, from one word or two.
    pub fn export(&self) -> Result<OsString> {
        let export = self.0.join("=".as_ref());
        if matches!(export.as_bytes(), [] | [b'=' | b'-', ..]) {
            return Err(error!("\"{}\" is no variable; write its name first", export.display()));
        }
        Ok(export)
    }

    pub fn input(&self) -> Result<Input> {
        match self.text().as_str() {
            "all" => Ok(Input::All),
            "none" => Ok(Input::Nobody),
            rank => rank.parse().map(Input::Rank).or(Err(error!("write a rank, all or none"))),
        }
    }
}

impl Options {
    /// Hydra's name for a launcher. A remote shell named by `-launcher-exec` is the stronger.
    pub(super) fn launcher(&mut self, name: &str) {
        if name == "rsh" {
            self.parameters.insert(0, ("plm_rsh_agent".into(), name.into()));
        }
        self.set("plm", name.into());
    }

    /// Sets a parameter as `--mca` would.
    pub(super) fn set(&mut self, name: &str, value: String) {
        self.parameters.push((name.into(), value));
    }

    /// Adds to the list that a parameter holds.
    pub(super) fn append(&mut self, name: &str, separator: &str, item: String) {
        match self.parameters.iter_mut().rfind(|(known, _)| known == name) {
            // Each line of an appfile may repeat it.
            Some((_, list))
                if item.split(separator).all(|new| list.split(separator).any(|old| old == new)) => {
            }
            Some((_, list)) => list.extend([separator, &item]),
            None => self.set(name, item),
        }
    }

    /// `-x` before the command line's first program holds for all programs.
    pub(super) fn export(&mut self, export: OsString, for_all: bool) {
        let environment = if for_all { &mut self.environment } else { &mut self.next.environment };
        environment.exports.push(export);
    }

    pub(super) fn checkpoint_in(&mut self, directory: OsString) -> Result<()> {
        let Some(directory) = directory.to_str().filter(|text| !text.trim().is_empty()) else {
            return Err(error!("{directory:?} is empty or not UTF-8; name another directory"));
        };
        // A parameter loses the blanks at its ends.
        let before = if directory.starts_with(char::is_whitespace) { "./" } else { "" };
        let after = if directory.ends_with(char::is_whitespace) { "/" } else { "" };
        self.set("sstore_base_global_snapshot_dir", [before, directory, after].concat());
        Ok(())
    }

    /// Each line of a restart's appfile repeats this.
    pub(super) fn load(&mut self, text: &OsStr) -> Result<()> {
        let load = Load::parse(text)?;
        if *self.sstore_load.get_or_insert_with(|| load.clone()) != load {
            return Err(error!("two snapshots are named; all ranks must restart from the same"));
        }
        Ok(())
    }

    pub(super) fn display(&mut self, items: &[String]) -> Result<()> {
        for item in items {
            match item.to_ascii_lowercase().as_str() {
                "map" | "map-devel" => self.display_map = true,
                "allocation" | "alloc" => self.display_allocation = true,
                "bind" | "bindings" => self.report_bindings = true,
                _ => {
                    return Err(error!("\"{item}\" is unknown; write map, allocation or bindings"));
                }
            }
        }
        Ok(())
    }
}

impl Output {
    /// Lays the files out as Open MPI does. `:nocopy` after the name keeps output off the screen.
    pub(super) fn use_directory(&mut self, directory: &str) {
        let quiet = directory.strip_suffix(":nocopy");
        let directory = quiet.unwrap_or(directory).replace('%', "%%");
        self.files = [0, 1].map(|_| Some(format!("{directory}/1/rank.%r/%s")));
        self.copy = quiet.is_none();
    }

    pub(super) fn choose(&mut self, items: &[String]) -> Result<()> {
        for item in items {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            match (name.to_ascii_lowercase().as_str(), value) {
                ("tag", "") => self.tag = Some(TAG.into()),
                ("rank", "") => self.tag = Some("[%r]<%s>: ".into()),
                ("timestamp", "") => self.timestamp = true,
                ("merge" | "merge-stderr-to-stdout", "") => self.merge = true,
                ("dir" | "directory", directory) if !directory.is_empty() => {
                    self.use_directory(directory);
                }
                _ => {
                    return Err(error!(
                        "\"{item}\" is unknown; write tag, rank, timestamp, merge or dir=PATH"
                    ));
                }
            }
        }
        Ok(())
    }
}
