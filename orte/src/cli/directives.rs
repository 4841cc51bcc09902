//! The lists of Open MPI 5's `--output`, `--display` and `--runtime-options`.

use opal::help::Result;

use super::options::{Options, Output};
use super::values::{TAG, seconds, unsupported};
use crate::error;

/// Finds `word` in the blank-separated `names`, ignoring case: an exact match, or else a prefix.
pub fn keyword(word: &str, names: &'static str) -> Option<&'static str> {
    let word = word.to_ascii_lowercase();
    let mut begun = names.split_whitespace().filter(|name| name.starts_with(&word));
    begun.clone().find(|name| *name == word).or(begun.next()).filter(|_| !word.is_empty())
}

pub fn boolean(text: &str) -> Result<bool> {
    match (keyword(text, "true yes on enabled false no off disabled"), text.parse::<i64>()) {
        (Some(word), _) => Ok(matches!(word, "true" | "yes" | "on" | "enabled")),
        (None, Ok(number)) => Ok(number != 0),
        (None, Err(_)) => Err(error!("cannot read \"{text:.40}\"; write true or false")),
    }
}

impl Options {
    pub(super) fn display(&mut self, items: &[String]) -> Result<()> {
        for item in items {
            if item.contains(':') {
                return Err(unsupported("leave out the qualifier").at(item));
            }
            let name = item.split('=').next().unwrap_or_default();
            match keyword(name, "allocation bindings map map-devel topo cpus") {
                Some("allocation") => self.display_allocation = true,
                Some("bindings") => self.report_bindings = true,
                Some(_) => self.display_map = true,
                None => {
                    return Err(error!("\"{item}\" is unknown; write map, allocation or bindings"));
                }
            }
        }
        Ok(())
    }

    pub(super) fn runtime_options(&mut self, items: &[String]) -> Result<()> {
        items.iter().try_for_each(|item| self.runtime_option(item).map_err(|error| error.at(item)))
    }

    fn runtime_option(&mut self, item: &str) -> Result<()> {
        const NAMES: &str = "error-nonzero-status abort-nonzero-status donotlaunch max-restarts \
            exec-agent default-exec-agent timeout spawn-timeout get-stack-traces show-progress \
            report-state-on-timeout aggregate-help-messages fwd-environment notifyerrors \
            recoverable autorestart continuous report-child-jobs-separately output-proctable \
            stop-on-exec stop-in-init stop-in-app";
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let is_on = || if value.is_empty() { Ok(true) } else { boolean(value) };
        let Some(name) = keyword(name, NAMES) else {
            return Err(error!(
                "there is no such option; write error-nonzero-status, timeout, max-restarts, \
                 exec-agent or donotlaunch"
            ));
        };
        match name {
            "error-nonzero-status" | "abort-nonzero-status" => {
                self.set("orte_abort_on_non_zero_status", is_on()?.to_string())
            }
            "donotlaunch" => self.do_not_launch = is_on()?,
            "max-restarts" => self.restart_at_most(value)?,
            "exec-agent" => self.exec_agent = Some(value.into()),
            "default-exec-agent" => self.exec_agent = None,
            "timeout" => self.timeout = Some(seconds(value)?.unwrap_or_default()),
            "spawn-timeout" => self.start_within(value)?,
            "get-stack-traces" => self.stack_traces = is_on()?,
            "show-progress" | "report-state-on-timeout" => {}
            "aggregate-help-messages" | "fwd-environment" => {}
            _ if is_on() == Ok(false) => {}
            "notifyerrors" | "recoverable" | "autorestart" | "continuous" => {
                return Err(unsupported("--max-restarts restarts the whole job after a fault"));
            }
            flag => return super::apply_named(self, &format!("--{flag}"), ""),
        }
        Ok(())
    }
}

impl Output {
    /// Lays the files out as Open MPI does. `:nocopy` after the name keeps output off the screen.
    pub(super) fn use_directory(&mut self, directory: &str) {
        self.copy = true;
        let directory = self.qualify(directory).replace('%', "%%");
        self.files = [0, 1].map(|_| Some(format!("{directory}/1/rank.%r/%s")));
    }

    /// Applies the qualifiers at the end of `text`, and returns the text before them.
    fn qualify<'a>(&mut self, mut text: &'a str) -> &'a str {
        while let Some((rest, last)) = text.rsplit_once(':') {
            match last.to_ascii_lowercase().as_str() {
                "nocopy" => self.copy = false,
                "copy" => self.copy = true,
                // `raw` needs nothing, since an unfinished line is always shown after a moment.
                "raw" => {}
                _ => break,
            }
            text = rest;
        }
        text
    }

    pub(super) fn choose(&mut self, items: &[String]) -> Result<()> {
        const NAMES: &str = "tag tag-detailed tag-fullname rank timestamp xml \
            merge-stderr-to-stdout directory filename nocopy copy raw";
        // A qualifier holds for the whole list, wherever it stands.
        let had_files = self.files != [None, None];
        self.copy |= !had_files;
        for item in items {
            let item = self.qualify(item);
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let (path, is_bare) = (value.replace('%', "%%"), value.is_empty());
            match (keyword(name, NAMES), is_bare) {
                (Some("tag"), true) => self.tag = Some(TAG.into()),
                (Some("tag-fullname"), true) => self.tag = Some("[%J,%r]<%s>: ".into()),
                (Some("tag-detailed"), true) => self.tag = Some("[%J,%r][%h:%P]<%s>: ".into()),
                (Some("rank"), true) => self.tag = Some("[%r]<%s>: ".into()),
                (Some("timestamp"), true) => self.timestamp = true,
                (Some("merge-stderr-to-stdout"), true) => self.merge = true,
                (Some("directory"), false) => {
                    self.files = [0, 1].map(|_| Some(format!("{path}/1/rank.%r/%s")));
                }
                (Some("filename"), false) => {
                    self.files = ["out", "err"].map(|end| Some(format!("{path}.1.%R.{end}")));
                }
                (Some(copy @ ("nocopy" | "copy")), true) => self.copy = copy == "copy",
                (Some("raw"), true) => {}
                (None, true) if name.is_empty() => {}
                (Some("xml"), true) => return Err(unsupported("write tag").at(item)),
                _ => {
                    return Err(error!(
                        "\"{item}\" is unknown; write tag, tag-detailed, rank, timestamp, merge, \
                         dir=PATH or file=PATH"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Sends a stream to files instead of the screen, as Hydra's patterns do.
    pub(super) fn use_pattern(&mut self, stream: usize, pattern: String) {
        (self.files[stream], self.copy) = (Some(pattern), false);
    }
}
