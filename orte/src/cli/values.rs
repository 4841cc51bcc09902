//! The values that follow a flag, and how each kind is read. Errors leave naming the flag to the
//! caller.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use opal::help::{Error, Result, read_text};

use super::Load;
use super::options::{Dialect, Hosts, Options};
use super::page::Entry;
use crate::error;
use crate::proto::host::Input;
use crate::proto::rank::INFINITE_UNIVERSE;
use crate::sys::topology::parse_list;
use crate::util::{count, nodelist};

/// Open MPI's tag for a line of output.
pub(super) const TAG: &str = "[1,%r]<%s>:";

/// Reads a time limit in seconds or as `[[DAYS:]HOURS:]MINUTES:SECONDS`, where 0 means none.
pub fn seconds(text: &str) -> Result<Option<Duration>> {
    let mut units = [1.0, 60.0, 3600.0, 86400.0].into_iter();
    let part = |part: &str| Some(part.parse::<f64>().ok().filter(|it| *it >= 0.0)? * units.next()?);
    match text.trim().rsplit(':').map(part).sum() {
        Some(0.0) => Ok(None),
        Some(seconds @ 0.0..1e10) => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(error!("\"{text:.40}\" is no time; write a number of seconds, such as 90 or 0.5")),
    }
}

/// The error for a feature that only another launcher has.
pub fn unsupported(remedy: &str) -> Error {
    error!("not supported; {remedy}")
}

/// Reads who gets standard input.
pub(super) fn input(text: &str) -> Option<Input> {
    match text {
        "all" => Some(Input::All),
        "none" => Some(Input::Nobody),
        list => match parse_list(list)?[..] {
            [rank] => Some(Input::Rank(rank as u32)),
            ref ranks => Some(Input::Ranks(ranks.iter().map(|&rank| rank as u32).collect())),
        },
    }
}

/// The words after a flag, as many as its row in the table asks for.
pub(super) struct Values {
    pub words: Vec<OsString>,
    pub flag: Entry,
    /// Whether the flag was written as Hydra would write it.
    pub is_hydras: bool,
}

impl Values {
    pub fn word(&self) -> OsString {
        self.words[0].clone()
    }

    pub fn path(&self) -> PathBuf {
        self.word().into()
    }

    pub fn text(&self) -> String {
        self.words[0].to_string_lossy().into_owned()
    }

    pub fn list(&self) -> Vec<String> {
        self.text().split(',').map(|item| item.trim().into()).collect()
    }

    pub fn count(&self) -> Result<u32> {
        count(&self.text())
    }

    pub fn rank(&self) -> Result<u32> {
        let text = self.text();
        text.parse().map_err(|_| error!("\"{text:.40}\" is no rank; write a number"))
    }

    pub fn absolute_path(&self) -> Result<String> {
        let path = std::path::absolute(self.path()).ok();
        let text = path.and_then(|path| path.into_os_string().into_string().ok());
        text.ok_or_else(|| error!("{:?} is empty or not UTF-8; name another path", self.word()))
    }

    /// Which of the blank-separated `words` the value is, ignoring case.
    pub fn one_of(&self, words: &'static str) -> Result<&'static str> {
        let text = self.text();
        let found = words.split(' ').find(|word| word.eq_ignore_ascii_case(&text));
        found.ok_or_else(|| {
            error!("cannot use \"{text:.40}\"; write {}", words.replace(' ', " or "))
        })
    }

    /// Refuses all but these words, which ask for what happens anyway.
    pub fn only(&self, words: &'static str, remedy: &str) -> Result<()> {
        self.one_of(words).map(drop).map_err(|_| unsupported(remedy).at(self.text()))
    }

    /// Whether the file is one in which Intel's `-tune` finds its choice of algorithms.
    pub fn names_tuning_data(&self) -> bool {
        let path = self.path();
        let has_ending = path.extension().is_some_and(|it| it == "dat" || it == "json");
        let is_text = |text: String| !text.trim_start().starts_with('{');
        has_ending && path.is_file() && !read_text(&path).is_ok_and(is_text)
    }

    /// The dialect for a host flag that Open MPI has, and that Hydra may have too.
    pub fn dialect(&self) -> Dialect {
        if self.is_hydras { Dialect::Either } else { Dialect::OpenMpi }
    }

    pub fn hosts(&self, dialect: Dialect) -> Hosts<String> {
        Hosts { given: self.text(), dialect }
    }

    pub fn host_ranges(&self) -> Result<Hosts<String>> {
        Ok(Hosts { given: nodelist::expand(&self.text())?.join(","), dialect: Dialect::Hydra })
    }

    pub fn hostfile(&self, dialect: Dialect) -> Hosts<PathBuf> {
        Hosts { given: self.path(), dialect }
    }

    pub fn parameter(&self) -> Result<(String, String)> {
        let name = self.text();
        if name.is_empty() || name.contains('=') || name.starts_with('-') {
            return Err(error!(
                "\"{name}\" is no parameter's name; write NAME VALUE, with a blank"
            ));
        }
        Ok((name, self.words[1].to_string_lossy().into_owned()))
    }

    /// `NAME[=VALUE]`, from one word or two.
    pub fn export(&self) -> Result<OsString> {
        let export = self.words.join("=".as_ref());
        if matches!(export.as_bytes(), [] | [b'=' | b'-', ..]) {
            return Err(error!("\"{}\" is no variable; write its name first", export.display()));
        }
        Ok(export)
    }

    pub fn input(&self) -> Result<Input> {
        input(&self.text()).ok_or(error!("write a rank, a list such as 0,2-3, all or none"))
    }
}

impl Options {
    /// Chooses the launcher by Hydra's name for it. A shell named by `-launcher-exec` overrides it.
    pub(super) fn launcher(&mut self, name: &str) {
        let agent = match name {
            "rsh" => "rsh",
            "lsf" | "blaunch" => "blaunch : ssh",
            "sge" | "qrsh" => "qrsh -inherit -V : ssh",
            "pbs" | "pbsdsh" => "pbs_tmrsh : ssh",
            "ll" => "llspawn.stdio : ssh",
            "pdsh" => "ssh",
            "srun" => return self.set("plm", "slurm".into()),
            _ => return self.set("plm", name.into()),
        };
        self.parameters.insert(0, ("plm_rsh_agent".into(), agent.into()));
        self.set("plm", "rsh".into());
    }

    /// Sets a parameter as `--mca` would.
    pub(super) fn set(&mut self, name: &str, value: String) {
        self.parameters.push((name.into(), value));
    }

    /// Adds to the list that a parameter holds.
    pub(super) fn append(&mut self, name: &str, separator: &str, item: String) {
        let Some((_, list)) = self.parameters.iter_mut().rfind(|(known, _)| known == name) else {
            return self.set(name, item);
        };
        // Each line of an appfile may repeat the item, which must be added only once.
        if !item.split(separator).all(|new| list.split(separator).any(|old| old == new)) {
            list.extend([separator, &item]);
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
        // A parameter's value is trimmed, so blanks at the ends of the path need protection.
        let before = if directory.starts_with(char::is_whitespace) { "./" } else { "" };
        let after = if directory.ends_with(char::is_whitespace) { "/" } else { "" };
        self.set("sstore_base_global_snapshot_dir", [before, directory, after].concat());
        Ok(())
    }

    /// Sets the snapshot to load. Each line of a restart's appfile repeats it, and all must agree.
    pub(super) fn load(&mut self, text: &OsStr) -> Result<()> {
        let load = Load::parse(text)?;
        if *self.sstore_load.get_or_insert_with(|| load.clone()) != load {
            return Err(error!("two snapshots are named; all ranks must restart from the same"));
        }
        Ok(())
    }

    pub(super) fn bind(&mut self, binding: String) {
        self.report_bindings |= binding.to_ascii_lowercase().contains(":report");
        self.bind_to = Some(binding);
    }

    /// Applies `-ppn`. Intel MPI also takes `all` for a host's CPUs and `allcores` for its cores.
    pub(super) fn deal_out(&mut self, each: &str) -> Result<()> {
        match each {
            "all" => (self.per_cpu, self.hwthreads) = (true, true),
            "allcores" => self.per_cpu = true,
            _ => (self.per_cpu, self.per_node) = (false, Some(count(each)?)),
        }
        Ok(())
    }

    pub(super) fn size_universe(&mut self, size: &str) -> Result<()> {
        self.universe_size = match size.to_ascii_lowercase().as_str() {
            "system" => None,
            "infinite" => {
                self.oversubscribe.get_or_insert(true);
                Some(INFINITE_UNIVERSE)
            }
            _ => Some(count(size)?),
        };
        Ok(())
    }

    pub(super) fn restart_at_most(&mut self, times: &str) -> Result<()> {
        let wrong = |_| error!("\"{times}\" is not a number of restarts; give 0 or more");
        self.max_restarts = Some(times.trim().parse().map_err(wrong)?);
        Ok(())
    }

    pub(super) fn start_within(&mut self, time: &str) -> Result<()> {
        if let Some(limit) = seconds(time)? {
            self.set("orte_startup_timeout", limit.as_secs_f64().ceil().to_string());
        }
        Ok(())
    }

    /// Adds to the list in a variable. `NAME[;]` names another separator than a colon.
    pub(super) fn extend_variable(&mut self, values: &Values, in_front: bool) -> Result<()> {
        let (name, item) = values.parameter()?;
        let bracketed = name.strip_suffix(']').and_then(|name| name.split_once('['));
        let (name, separator) = bracketed.unwrap_or((&name, ":"));
        let mut items = Vec::from_iter(self.variable(None, name));
        items.insert(if in_front { 0 } else { items.len() }, item);
        self.export(format!("{name}={}", items.join(separator)).into(), true);
        Ok(())
    }
}

/// The name under which the journal knows a path: absolute, and through no symbolic link.
pub fn kept_path(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).map_err(|error| error!("{error}; name a file"))?;
    // The path may no longer exist, and if it is itself a symbolic link, that link is meant.
    let real =
        |above: &Path| Some(above.canonicalize().ok()?.join(absolute.strip_prefix(above).ok()?));
    let real = absolute.ancestors().skip(usize::from(absolute.is_symlink())).find_map(real);
    Ok(real.unwrap_or(absolute).components().collect())
}
